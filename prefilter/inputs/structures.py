"""Convert PDB or mmCIF text to protein chains."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

import gemmi
import numpy as np

from prefilter.inputs import mmcif, pdb_lines
from prefilter.inputs.molecule_info import InfoByChain, parse_pdb_info
from prefilter.inputs.molecules import extract_proteins
from prefilter.inputs.parsed import MoleculeInfo
from prefilter.inputs.protein import Protein, concatenate_proteins
from prefilter.inputs.residues import collect_amino_acids, get_parent_names


class _Part(NamedTuple):
    """A data block of an mmCIF file, or the records of a PDB file up to an END."""

    structure: gemmi.Structure
    numbers_after_ter: Collection[str]
    """The numbers of the residues that follow a TER and have no chain id."""
    info: InfoByChain


def parse_structure(data: bytes, *, join_chains: bool = False) -> tuple[dict[str, Protein], str]:
    """Parse the first model of a structure file.

    Args:
        data: PDB or mmCIF text, as `read_first_model` returns it.
        join_chains: Concatenate all chains, in file order, into one chain with an empty name.

    Returns:
        The protein chains by name, and the title.

    Raises:
        ValueError: `data` cannot be parsed or contains no protein.
    """
    is_mmcif = mmcif.is_mmcif(data)
    if not is_mmcif and b"\0" not in data[:-1]:
        pdb_lines.check_columns(data)
    parts = _parse_structures(data)
    if not parts:
        raise ValueError("has no atoms in PDB or mmCIF format")
    chains = [
        (structure.name, name, protein._replace(info=info.get(name.partition(".")[0], MoleculeInfo())))
        for structure, numbers_after_ter, info in parts
        for name, protein in (
            _join_chains(structure) if join_chains else extract_proteins(structure, numbers_after_ter)
        )
    ]
    if not chains:
        raise ValueError("has no protein chain")
    name_counts = Counter(name for _, name, _ in chains)
    proteins: dict[str, Protein] = {}
    for block_name, name, protein in chains:
        if is_mmcif and name_counts[name] > 1:
            name = f"{block_name}.{name}"
        if name in proteins:
            protein = protein._replace(error_message=f"two molecules have the chain id {name!r}; use distinct ids")
        proteins[name] = protein
    return proteins, _get_title(parts[0][0])


def parse_amino_acids(data: bytes) -> Protein:
    """Return every amino acid with a C-alpha atom in the text `data`, whichever molecule it belongs to."""
    return concatenate_proteins(
        [
            collect_amino_acids(chain, get_parent_names(structure))
            for structure, _, _ in _parse_structures(data)
            for chain in structure[0]
        ]
    )


def parse_title(header: bytes) -> str:
    """Return the title in `header`, the lines of a PDB file that precede its atoms."""
    return _get_title(gemmi.read_pdb_string(header)) if header else ""


def _parse_structures(data: bytes) -> list[_Part]:
    """Return each part of `data` that has atoms."""
    data = data.removesuffix(b"\0")  # A database record ends in one NUL.
    if not data or data.isspace():
        raise ValueError("the file is empty")
    if b"\0" in data:
        raise ValueError("contains NUL bytes, so it is not PDB or mmCIF text in UTF-8")
    is_mmcif = mmcif.is_mmcif(data)
    try:
        if is_mmcif:
            parts = [_Part(structure, (), info) for structure, info in mmcif.parse_mmcif(data)]
        else:
            # The header that precedes the first atom describes only the first part.
            pdb_parts = enumerate(pdb_lines.parse_pdb(data))
            parts = [_Part(*part, {} if index else parse_pdb_info(data)) for index, part in pdb_parts]
    except (RuntimeError, ValueError, IndexError) as error:
        hint = "" if data.endswith(b"\n") else "; it ends within a line, so it may be truncated"
        raise ValueError(f"cannot be parsed as {'mmCIF' if is_mmcif else 'PDB'} ({error}){hint}") from None
    return [part for part in parts if len(part[0]) and len(part[0][0])]


def _get_title(structure: gemmi.Structure) -> str:
    try:
        return " ".join(dict(structure.info).get("_struct.title", "").split())
    except UnicodeDecodeError:
        return ""


def _join_chains(structure: gemmi.Structure) -> Iterator[tuple[str, Protein]]:
    for index, residue in enumerate(residue for chain in structure[0] for residue in chain):
        residue.label_seq = index
    proteins = [protein for _, protein in extract_proteins(structure, ())]
    if proteins:
        # Chains are interleaved as in the file, and each keeps the order of its own residues.
        positions = [sorted(residue.label_seq or 0 for residue in protein.residues) for protein in proteins]
        file_order = np.argsort(np.concatenate(positions), kind="stable")
        yield "", concatenate_proteins(proteins).select_residues(file_order.tolist())
