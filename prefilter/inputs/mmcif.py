"""Parse mmCIF text with gemmi, including the incomplete tables and multiple data blocks that programs write."""

import re
from collections.abc import Iterator

import gemmi

from prefilter.inputs.molecule_info import InfoByChain, parse_mmcif_info

_START = re.compile(rb"(\s|#[^\r\n]*[\r\n])*+data_", re.IGNORECASE)
_REQUIRED_COLUMNS = (
    ("Cartn_x",),
    ("Cartn_y",),
    ("Cartn_z",),
    ("label_atom_id", "auth_atom_id"),
    ("label_comp_id", "auth_comp_id"),
    ("label_seq_id", "auth_seq_id"),
)
"""`_atom_site` must have at least one column of each group."""

_DEFAULT_VALUES = {"id": "0", "type_symbol": "X", "label_alt_id": ".", "label_asym_id": "."}
"""gemmi reads no atoms without these columns of `_atom_site`, although their values are not needed."""


def is_mmcif(head: bytes) -> bool:
    """Return whether text that starts with `head` is mmCIF."""
    return _START.match(head) is not None


def parse_mmcif(data: bytes) -> Iterator[tuple[gemmi.Structure, InfoByChain]]:
    """Yield a structure, named after its block, and its molecules' names for each data block that has atoms.

    Raises:
        ValueError: The syntax is invalid, or a required column is missing.
    """
    for block in gemmi.cif.read_string(data, check_level=0):
        atom_table = block.find_mmcif_category("_atom_site.")
        if not atom_table:
            continue
        for names in _REQUIRED_COLUMNS:
            if not any(block.find_values(f"_atom_site.{name}") for name in names):
                raise ValueError(f"the column _atom_site.{names[0]} is missing")
        atom_table.ensure_loop()
        for name, value in _DEFAULT_VALUES.items():
            if not block.find_values(f"_atom_site.{name}"):
                atom_table.loop.add_columns([f"_atom_site.{name}"], value)
        # gemmi fails if this unused table names a residue that any model lacks.
        block.find_mmcif_category("_pdbx_sifts_xref_db.").erase()
        yield gemmi.make_structure_from_block(block), parse_mmcif_info(block)
