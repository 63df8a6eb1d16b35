"""A chain with all its atoms, and the geometry of its backbone."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import gemmi
import numpy as np
from numpy.typing import NDArray

from prefilter.inputs.parsed import MoleculeInfo

MAX_BONDED_DISTANCE = 4.3
"""The largest distance, in Å, between the C-alpha atoms of bonded residues. A trans peptide gives 3.8."""

MAX_DUPLICATE_DISTANCE = 2.0
"""C-alpha atoms with the same number within this distance, in Å, are one residue. A cis peptide gives 2.9."""

_CONTACT_DISTANCE = 8.0  # Å, between C-alpha atoms
_CONTACT_WINDOW = 1000  # residues


class Protein(NamedTuple):
    """The amino acids of one chain, with all their atoms.

    Attributes:
        residues: The residues, in chain order.
        sequence: One letter per residue.
        ca: C-alpha coordinates in Å, shape (residues, 3).
        error_message: Why the residues cannot be used as one molecule, or None.
        info: The molecule's name and organism.
    """

    residues: list[gemmi.Residue]
    sequence: str
    ca: NDArray[np.float64]
    error_message: str | None = None
    info: MoleculeInfo = MoleculeInfo()

    def select_residues(self, indices: Sequence[int]) -> Self:
        """Return the protein reduced to the residues at the zero-based `indices`, in that order."""
        return self._replace(
            residues=[self.residues[index] for index in indices],
            sequence="".join([self.sequence[index] for index in indices]),
            ca=self.ca[list(indices)],
        )

    def get_numbers(self) -> NDArray[np.int32]:
        """Return the author's residue numbers, shape (residues,)."""
        return np.array([residue.seqid.num or 0 for residue in self.residues], np.int32)

    def compute_step_lengths(self) -> NDArray[np.float64]:
        """Return the distance in Å from each C-alpha atom to the next, shape (residues - 1,)."""
        with np.errstate(all="ignore"):
            return np.asarray(np.linalg.norm(np.diff(self.ca, axis=0), axis=1))

    def compute_max_step_lengths(self) -> NDArray[np.float64]:
        """Return the longest step in Å that the residues missing from the numbering allow, shape (residues - 1,)."""
        return MAX_BONDED_DISTANCE * np.maximum(np.diff(self.get_numbers()), 1)

    def has_contact(self, start: int, middle: int, stop: int) -> bool:
        """Return whether the residues `start:middle` touch `middle:stop`, looking at a window on each side."""
        before = self.ca[max(start, middle - _CONTACT_WINDOW) : middle]
        after = self.ca[middle : min(stop, middle + _CONTACT_WINDOW)]
        with np.errstate(all="ignore"):
            squared_distances = (before**2).sum(axis=1)[:, None] + (after**2).sum(axis=1) - 2 * before @ after.T
        return not (squared_distances > _CONTACT_DISTANCE**2).all()


def concatenate_proteins(proteins: Sequence[Protein]) -> Protein:
    """Return the residues of a non-empty sequence of proteins as one, with the first of their error messages."""
    return Protein(
        [residue for protein in proteins for residue in protein.residues],
        "".join(protein.sequence for protein in proteins),
        np.vstack([protein.ca for protein in proteins]),
        next((protein.error_message for protein in proteins if protein.error_message), None),
    )
