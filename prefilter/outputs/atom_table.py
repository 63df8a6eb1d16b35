"""A chain's atoms as arrays, and as mmCIF text.

Parsing and writing through gemmi takes longer than decompressing a Foldcomp record, and an export has thousands.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import gemmi
import numpy as np
from numpy.typing import NDArray

from dali_wrappers import Chain
from prefilter.outputs.dali_text import get_residue_name

_PDB_ATOM_RECORD = np.dtype(
    {
        "names": ["type", "name", "residue", "position", "occupancy", "b_factor", "element"],
        "formats": ["S4", "S4", "u4", ("u1", (3, 8)), "S6", "S6", "S2"],
        "offsets": [0, 12, 22, 30, 54, 60, 76],
        "itemsize": 81,
    }
)
_ATOM_SITE_TAGS = (
    *("group_PDB", "id", "type_symbol", "label_atom_id", "label_alt_id", "label_comp_id", "label_asym_id"),
    *("label_entity_id", "label_seq_id", "pdbx_PDB_ins_code", "Cartn_x", "Cartn_y", "Cartn_z", "occupancy"),
    *("B_iso_or_equiv", "auth_seq_id", "auth_asym_id", "pdbx_PDB_model_num"),
)

type ResidueLabel = tuple[int, str]
"""A residue's number, and its insertion code or a space."""


class AtomTable(NamedTuple):
    """The atoms of one chain. Each array has one item for each atom, and the text is as in a PDB file."""

    residue_indices: NDArray[np.intp]
    names: NDArray[np.bytes_]
    elements: NDArray[np.bytes_]
    occupancies: NDArray[np.bytes_]
    b_factors: NDArray[np.bytes_]
    positions: NDArray[np.float64]
    """In Å, shape (atoms, 3)."""

    @classmethod
    def from_pdb(cls, text: str) -> Self:
        """Parse the PDB text that `Chain.atoms` returns, whose lines have 80 columns."""
        records = np.frombuffer(text.encode("latin-1"), _PDB_ATOM_RECORD, len(text) // _PDB_ATOM_RECORD.itemsize)
        records = records.compress(records["type"] == b"ATOM")
        residue_indices = np.r_[0, np.cumsum(records["residue"][1:] != records["residue"][:-1])]
        positions = _parse_numbers(records["position"])
        return cls(
            residue_indices, records["name"], records["element"], records["occupancy"], records["b_factor"], positions
        )

    @classmethod
    def from_trace(cls, chain: Chain) -> Self:
        """Return the C-alpha atoms of `chain`, with its pLDDT, if any, as B-factors."""
        names, elements, occupancies = (np.full(len(chain), text) for text in (b"CA", b"C", b"1"))
        b_factors = np.full(len(chain), b"0") if chain.plddt is None else chain.plddt.astype("S3")
        return cls(np.arange(len(chain)), names, elements, occupancies, b_factors, chain.ca.astype(float))

    def select_residues(self, runs: Iterable[tuple[int, int]]) -> Self:
        """Return the atoms of the residues within `runs`, which are half-open ranges of residue indices."""
        mask = np.any([(start <= self.residue_indices) & (self.residue_indices < stop) for start, stop in runs], axis=0)
        return self._replace(**{name: column[mask] for name, column in self._asdict().items()})


def format_mmcif(name: str, title: str, atoms: AtomTable, sequence: str, labels: Sequence[ResidueLabel]) -> str:
    """Return an mmCIF file of `atoms` as chain A.

    Args:
        name: The name of the data block, without whitespace.
        title: The structure's title, in printable ASCII.
        atoms: The atoms.
        sequence: One letter for each residue.
        labels: The author's label of each residue.
    """
    codes = {code: _quote_value(code) for code in {code for _, code in labels}}
    residue_cells = [
        f". {get_residue_name(letter)} A 1 {serial} {codes[code]} "
        for serial, (letter, (_, code)) in enumerate(zip(sequence, labels, strict=True), start=1)
    ]
    atom_count = len(atoms.names)
    spaces = np.full(atom_count, b" ")
    columns = [
        np.full(atom_count, b"ATOM "),
        _format_numbers(np.arange(1, atom_count + 1), decimals=0),
        atoms.elements,
        spaces,
        _quote_names(atoms.names),
        np.array(residue_cells, "S")[atoms.residue_indices],
        _format_numbers(atoms.positions, decimals=3),
        atoms.occupancies,
        spaces,
        atoms.b_factors,
        np.array([f" {number} A 1\n" for number, _ in labels], "S")[atoms.residue_indices],
    ]
    padded_rows = np.hstack([column.reshape(atom_count, -1).copy().view(np.uint8) for column in columns])
    header = [
        f"data_{name}",
        f"_entry.id {_quote_value(name)}",
        f"_struct.entry_id {_quote_value(name)}",
        "_struct.title",
        _quote_value(title),
        "_entity.id 1",
        "_entity.type polymer",
        "_entity_poly.entity_id 1",
        "_entity_poly.type polypeptide(L)",
        "loop_",
        *(f"_atom_site.{tag}" for tag in _ATOM_SITE_TAGS),
    ]
    return "\n".join([*header, padded_rows.tobytes().translate(None, b"\0").decode("latin-1")])


def _quote_value(text: str) -> str:
    return gemmi.cif.quote(text.strip()) if text.strip() else "?"


def _quote_names(names: NDArray[np.bytes_]) -> NDArray[np.bytes_]:
    """Return each atom name quoted and followed by a space. Each distinct name is quoted once."""
    codes = names.astype("S4").view(np.uint32)
    distinct_codes = np.unique(codes)
    texts = [_quote_value(name.decode("ascii", "ignore")) for name in distinct_codes.view("S4").tolist()]
    return np.array([f"{text} " for text in texts], "S")[np.searchsorted(distinct_codes, codes)]


def _parse_numbers(characters: NDArray[np.uint8]) -> NDArray[np.float64]:
    """Parse right-justified decimal numbers, whose characters lie along the last axis."""
    integers = np.zeros(characters.shape[:-1], np.int32)
    divisors = np.ones(integers.shape, np.int32)
    is_negative = np.zeros(integers.shape, bool)
    for position, column in enumerate(np.moveaxis(characters, -1, 0).copy(), start=1):
        integers = np.where(column >= ord("0"), 10 * integers + (column - ord("0")), integers)
        divisors[column == ord(".")] = 10 ** (characters.shape[-1] - position)
        is_negative |= column == ord("-")
    return np.where(is_negative, -integers, integers) / divisors


def _format_numbers(values: NDArray[np.floating | np.integer], decimals: int) -> NDArray[np.uint8]:
    """Return the characters of each of `values` along a new last axis, padded with NUL and followed by a space."""
    remainders = np.rint(np.abs(values) * 10**decimals).astype(np.uint32)
    characters = [np.full(values.shape, ord(" "), np.uint8)]
    for position in range(max(len(str(remainders.max())), decimals + 1)):
        if position and position == decimals:
            characters.append(np.full(values.shape, ord("."), np.uint8))
        digits = (remainders % 10 + ord("0")).astype(np.uint8)
        characters.append(digits if position <= decimals else digits * (remainders > 0))
        remainders //= 10
    characters.append((values < 0) * np.uint8(ord("-")))
    return np.stack(characters[::-1], axis=-1)
