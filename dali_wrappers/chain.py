"""Protein chains, and the secondary structure and units that preprocessing adds to them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

MIN_RESIDUES = 30
"""The minimum chain length that DALI compares."""

MAX_RESIDUES = 10_000
"""The maximum chain length. Time and memory grow with the product of a pair's lengths."""

MAX_COORDINATE = 100_000
"""The maximum absolute coordinate, in Å. Beyond it, float32 resolution is coarser than 0.01 Å."""


@dataclass(frozen=True, eq=False)
class Chain:
    """One protein chain, reduced to its C-alpha trace."""

    id: str
    """The identifier that results and errors use."""
    sequence: str
    """One letter for each residue; X where the type is unknown."""
    ca: NDArray[np.float32]
    """C-alpha coordinates in Å, shape (residues, 3)."""
    numbers: NDArray[np.int32]
    """The author's number of each residue."""
    insertions: str
    """The insertion code of each residue; a space where it has none."""
    description: str = ""
    """The molecule name from the source file, or else its title."""
    atoms: Callable[[], str] | None = field(default=None, repr=False)
    """Returns all atoms of exactly these residues as PDB text, as chain A, numbered from 1.

    Only DaliLite needs them. It raises `OSError` or `ValueError` if the source file is missing or has changed.
    """
    plddt: NDArray[np.uint8] | None = field(default=None, repr=False)
    """The pLDDT of each residue, from 0 to 100. None unless the source file is a predicted model."""
    organism: str = ""
    """The scientific name of the source organism, if the source file has it."""
    taxon_id: int | None = None
    """The NCBI taxonomy id of the source organism, if the source file has it."""

    def __len__(self) -> int:
        return len(self.sequence)


class Units(NamedTuple):
    """A chain's structural units: a tree of nested residue sets, of which the first is the whole chain.

    The tree's leaves are numbered so that each unit is a range of consecutive leaves.
    """

    leaves: NDArray[np.int16]
    """The leaf index of each residue."""
    spans: NDArray[np.int16]
    """The half-open leaf range of each unit, shape (units, 2)."""

    @classmethod
    def from_ranges(cls, length: int, units: Sequence[Sequence[Sequence[int]]]) -> Self:
        """Build the tree from residue ranges. The whole chain is always a unit.

        Args:
            length: Number of residues in the chain.
            units: For each unit, its half-open ranges of residue indices.
        """
        masks = np.zeros((len(units) + 1, length), bool)
        masks[0] = True
        for mask, ranges in zip(masks[1:], units, strict=True):
            for start, stop in ranges:
                mask[start:stop] = True
        masks = np.unique(masks, axis=0)
        masks = masks[np.argsort(-masks.sum(axis=1), kind="stable")]
        # With the larger units first, sorting the residues by membership makes each unit contiguous.
        leaves = np.unique(masks.T, axis=0, return_inverse=True)[1]
        spans = [(leaves[mask].min(), leaves[mask].max() + 1) for mask in masks]
        return cls(leaves.astype(np.int16), np.array(spans, np.int16))

    def get_residue_masks(self) -> NDArray[np.bool_]:
        """Return a mask of each unit's residues, shape (units, residues)."""
        return (self.spans[:, :1] <= self.leaves) & (self.leaves < self.spans[:, 1:])


class PreparedChain(NamedTuple):
    """A chain that is ready for alignment. `dali_wrappers.prepare` creates one, and a database stores it."""

    chain: Chain
    secondary: str
    """H (helix), E (strand) or L (loop) for each residue."""
    units: Units


type Pair = tuple[PreparedChain, PreparedChain]
"""A query and a target."""

type Pairs = Sequence[Pair]
