"""The records that every format's parser returns."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

STEPS_PER_ANGSTROM = 1000
"""Coordinates are rounded to the precision of the PDB format, so that a file and a database give the same chain."""


class MoleculeInfo(NamedTuple):
    """What a file says about one molecule. An unknown name or organism is an empty string."""

    name: str = ""
    organism: str = ""
    taxon_id: int | None = None


class ParsedChain(NamedTuple):
    """The C-alpha atoms of one chain.

    Attributes:
        sequence: One letter per residue.
        ca: Coordinates in Å, shape (residues, 3).
        numbers: The author's residue numbers, shape (residues,).
        insertions: One insertion code per residue; a space for none.
        b_factors: Shape (residues,), or None unless the values may be pLDDT.
        error_message: Why the residues cannot be used as one molecule, or None.
        info: The molecule's name and organism.
    """

    sequence: str
    ca: NDArray[np.float64]
    numbers: NDArray[np.int32]
    insertions: str
    b_factors: NDArray[np.float64] | None = None
    error_message: str | None = None
    info: MoleculeInfo = MoleculeInfo()

    def select_residues(self, indices: NDArray[np.intp]) -> Self:
        """Return the chain reduced to the residues at the zero-based `indices`."""
        return self._replace(
            sequence="".join([self.sequence[index] for index in indices.tolist()]),
            ca=self.ca[indices],
            numbers=self.numbers[indices],
            insertions="".join([self.insertions[index] for index in indices.tolist()]),
            b_factors=None if self.b_factors is None else self.b_factors[indices],
        )


class ParsedFile(NamedTuple):
    """The content of one file or database record.

    Attributes:
        chains: The protein chains by name.
        title: The title, or an empty string.
        has_atoms: False for formats that store only C-alpha atoms.
    """

    chains: dict[str, ParsedChain]
    title: str
    has_atoms: bool = True


def round_coordinates(coordinates: NDArray[np.float64]) -> NDArray[np.float32]:
    """Round coordinates in Å to the values that a database stores."""
    with np.errstate(over="ignore", invalid="ignore"):
        return (np.rint(coordinates * STEPS_PER_ANGSTROM) / STEPS_PER_ANGSTROM).astype(np.float32)
