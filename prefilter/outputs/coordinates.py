"""Chains as structure files, at their original coordinates or superposed on a query."""

from collections.abc import Sequence
from pathlib import Path
from string import ascii_uppercase
from typing import NamedTuple, Self

import gemmi
import numpy as np

from dali_wrappers import Chain
from dali_wrappers.alignment import expand_blocks
from prefilter.outputs.atom_table import AtomTable, ResidueLabel, format_mmcif
from prefilter.outputs.query_hits import Hit
from prefilter.storage.files import open_text_atomically
from prefilter.storage.tsv import escape_control_characters

STRUCTURE_SUFFIXES = (".pdb", ".cif")

_CHAIN_NAMES = [first + second for first in ["", *ascii_uppercase] for second in ascii_uppercase]

_PDB_PREDICTION_RECORD = "PARENT N/A"
_MMCIF_PLDDT_METRIC = """
_ma_qa_metric.id 1
_ma_qa_metric.name pLDDT
_ma_qa_metric.type pLDDT
_ma_qa_metric.mode local
"""


class Model(NamedTuple):
    """One chain with its atoms, ready to be written."""

    name: str
    """The stem of its file, and the name of its object in a viewer."""
    chain: Chain
    atoms: AtomTable
    labels: list[ResidueLabel]
    """The author's numbering, or one from 1 if that repeats a label, since readers merge such residues."""
    aligned_indices: Sequence[int]
    """The aligned residues; all residues for a chain that is not superposed."""
    warning: str | None
    """Why only C-alpha atoms are available, if its source file cannot be read."""

    @classmethod
    def from_chain(cls, name: str, chain: Chain) -> Self:
        """Return `chain` with all its heavy atoms if its source file still has them."""
        atoms = None
        warning = None
        try:
            atoms = AtomTable.from_pdb(chain.atoms()) if chain.atoms else None
        except (OSError, ValueError) as error:
            warning = f"{chain.id} is written with its C-alpha atoms alone: {error}"
        labels = list(zip(chain.numbers.tolist(), chain.insertions, strict=True))
        if len(set(labels)) < len(labels):
            labels = [(number, " ") for number in range(1, len(chain) + 1)]
        return cls(name, chain, atoms or AtomTable.from_trace(chain), labels, range(len(chain)), warning)

    @property
    def is_ca_only(self) -> bool:
        return bool(np.diff(self.atoms.residue_indices).all())

    @property
    def aligned_labels(self) -> list[str]:
        """The number and insertion code of each aligned residue."""
        return ["{}{}".format(*self.labels[index]).rstrip() for index in self.aligned_indices]

    def superpose_as_target(self, hit: Hit) -> Self:
        """Return the model moved onto the query of `hit`, a row of the hit table whose target it is."""
        positions = self.atoms.positions @ np.reshape(hit["rotation"], (3, 3)).T + hit["translation"]
        _, target_indices = expand_blocks(np.array(hit["blocks"], np.int32).reshape(-1, 3))
        return self._replace(atoms=self.atoms._replace(positions=positions), aligned_indices=target_indices.tolist())


def write_models(models: Sequence[Model], path: Path, header: str = "") -> None:
    """Write `header`, then `models` as the chains A, B and so on: as PDB if `path` ends in `.pdb`, else as mmCIF."""
    title = "; ".join(dict.fromkeys(_format_title(model.chain) for model in models))
    text, *other_texts = (
        format_mmcif(model.name, title, model.atoms, model.chain.sequence, model.labels) for model in models
    )
    is_pdb = path.suffix.lower() == ".pdb"
    if other_texts or is_pdb:
        structure = _parse_mmcif(text)
        for chain_name, other_text in zip(_CHAIN_NAMES[1:], other_texts, strict=False):
            structure[0].add_chain(_parse_mmcif(other_text)[0][0]).name = chain_name
        structure.entities.clear()
        structure.assign_subchains(force=True)
        structure.setup_entities()
        if is_pdb:
            text = structure.make_pdb_string(gemmi.PdbWriteOptions(cryst1_record=False))
        else:
            text = structure.make_mmcif_document(gemmi.MmcifOutputGroups(True, cell=False, symmetry=False)).as_string()
    if all(model.chain.plddt is not None for model in models):
        text = _declare_prediction(text, is_pdb=is_pdb)
    with open_text_atomically(path) as file:
        file.write(header + text)


def _declare_prediction(text: str, *, is_pdb: bool) -> str:
    """Add the record by which `inputs.plddt.is_predicted` reads the B-factors in `text` as pLDDT."""
    return text.replace("\nATOM", f"\n{_PDB_PREDICTION_RECORD}\nATOM", 1) if is_pdb else text + _MMCIF_PLDDT_METRIC


def _parse_mmcif(text: str) -> gemmi.Structure:
    return gemmi.make_structure_from_block(gemmi.cif.read_string(text).sole_block())


def _format_title(chain: Chain) -> str:
    title = chain.id if chain.description == chain.id else f"{chain.id} {chain.description}".strip()
    return ascii(escape_control_characters(title))[1:-1]
