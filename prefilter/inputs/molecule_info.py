"""The name and source organism of each molecule, from the header of a PDB or mmCIF file. gemmi's model omits them."""

import re
from collections import defaultdict
from contextlib import suppress

import gemmi

from prefilter.inputs.parsed import MoleculeInfo

type InfoByChain = dict[str, MoleculeInfo]

_HEADER_RECORD = re.compile(rb"\n(?:COMPND|SOURCE).{4}(.{0,70})")
_SPECIFICATION = re.compile(r"(?:^|;) *(MOL_ID|MOLECULE|CHAIN|ORGANISM_SCIENTIFIC|ORGANISM_TAXID): *([^;]*)")
_TAXON_ID = re.compile(r"\s*([0-9]{1,18})\b")

_ORGANISM_COLUMNS = {
    "_entity_src_gen.": ["entity_id", "pdbx_gene_src_scientific_name", "?pdbx_gene_src_ncbi_taxonomy_id"],
    "_entity_src_nat.": ["entity_id", "pdbx_organism_scientific", "?pdbx_ncbi_taxonomy_id"],
    "_pdbx_entity_src_syn.": ["entity_id", "organism_scientific", "?ncbi_taxonomy_id"],
    "_ma_target_ref_db_details.": ["target_entity_id", "organism_scientific", "?ncbi_taxonomy_id"],
}
"""By mmCIF category. gemmi treats a column that starts with `?` as optional."""


def parse_pdb_info(text: bytes) -> InfoByChain:
    """Read the COMPND and SOURCE records that precede the atoms in `text`."""
    header = b"\n" + text[: text.find(b"\nATOM  ") + 1 or None]
    joined = ""
    for match in _HEADER_RECORD.finditer(header):
        is_first_line = match[0][7:11].isspace()
        separator = ";" if is_first_line else "" if joined.endswith("-") else " "
        joined += separator + match[1].decode(errors="replace").strip()
    molecules: dict[str, dict[str, str]] = defaultdict(dict)
    molecule_id = ""
    for key, value in _SPECIFICATION.findall(joined):
        if key == "MOL_ID":
            molecule_id = value.strip()
        else:
            molecules[molecule_id].setdefault(key, value)
    return {
        chain_id.strip(): _make_info(
            *(values.get(key, "") for key in ("MOLECULE", "ORGANISM_SCIENTIFIC", "ORGANISM_TAXID"))
        )
        for values in molecules.values()
        for chain_id in values.get("CHAIN", "").split(",")
    }


def parse_mmcif_info(block: gemmi.cif.Block) -> InfoByChain:
    """Read the entity tables of `block`. A chimera gets its first organism."""
    names = dict(_read_rows(block, "_entity.", ["id", "pdbx_description"]))
    organisms: dict[str, list[str]] = {}
    for category, columns in _ORGANISM_COLUMNS.items():
        for entity_id, *organism in _read_rows(block, category, columns):
            if any(organism):
                organisms.setdefault(entity_id, organism)
    return {
        chain_id.strip(): _make_info(names.get(entity_id, ""), *organisms.get(entity_id, ["", ""]))
        for entity_id, chain_ids in _read_rows(block, "_entity_poly.", ["entity_id", "pdbx_strand_id"])
        for chain_id in chain_ids.split(",")
    }


def _read_rows(block: gemmi.cif.Block, category: str, columns: list[str]) -> list[list[str]]:
    """A missing value is an empty string. A table that is not UTF-8 has no rows."""
    with suppress(UnicodeDecodeError):
        rows = block.find(category, columns)
        return [[row.str(index) if row.has(index) else "" for index in range(len(columns))] for row in rows]
    return []


def _make_info(name: str, organism: str, taxon_text: str) -> MoleculeInfo:
    match = _TAXON_ID.match(taxon_text)
    return MoleculeInfo(" ".join(name.split()), " ".join(organism.split()), int(match[1]) if match else None)
