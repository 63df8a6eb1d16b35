"""The results that an engine returns for a pair of chains."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class UnitPair(NamedTuple):
    """The units of the query and the target that give an alignment its Z."""

    query_ranges: NDArray[np.int32]
    """The half-open ranges of residue indices of the query's unit, aligned or not, shape (ranges, 2)."""
    target_ranges: NDArray[np.int32]
    """The same for the target's unit."""
    lali: int
    """The number of aligned residue pairs that lie inside both units."""
    rmsd: float
    """RMSD of those pairs after their own superposition, in Å."""


@dataclass(frozen=True, eq=False)
class Alignment:
    """Residue pairs in sequence order, with their DALI score. An empty alignment has no blocks and Z 0."""

    blocks: NDArray[np.int32]
    """Rows of query start, target start and length, shape (blocks, 3). Residue indices start at 0.

    In a circular permutation they ascend in the target, and the query's index jumps back once.
    """
    z: float
    """DALI's Z-score: the maximum over all pairs of units."""
    score: float
    """DALI's raw score of the whole alignment."""
    rmsd: float
    """RMSD of the aligned C-alpha atoms after superposition, in Å."""
    rotation: NDArray[np.float64]
    """Rotation matrix, shape (3, 3). `rotation @ x + translation` moves a target position `x` onto the query."""
    translation: NDArray[np.float64]
    """Translation in Å, shape (3,)."""
    unit_pair: UnitPair | None = None
    """None for an empty alignment."""
    further: "tuple[Alignment, ...]" = ()
    """The pair's other matches, best first, if the engine was asked for several."""

    @property
    def lali(self) -> int:
        """The number of aligned residue pairs."""
        return int(self.blocks[:, 2].sum())

    @property
    def pairs(self) -> NDArray[np.int32]:
        """The query and target residue indices of the aligned pairs, shape (2, lali)."""
        return expand_blocks(self.blocks)

    def identity(self, query: str, target: str) -> float:
        """Return the percentage of aligned pairs that have the same known residue type.

        Args:
            query: One-letter sequence of the query.
            target: One-letter sequence of the target.
        """
        identical_count = sum(query[i] == target[j] != "X" for i, j in self.pairs.T.tolist())
        return 100 * identical_count / max(self.lali, 1)


NO_ALIGNMENT = Alignment(np.empty((0, 3), np.int32), 0.0, 0.0, 0.0, np.eye(3), np.zeros(3))


class Failure(NamedTuple):
    """A pair that an engine could not compare. Callers must report it, and never treat it as a non-hit."""

    chain: str
    """The id of the chain that caused the failure."""
    cause: str
    """The error message."""


def expand_blocks(blocks: NDArray[np.int32]) -> NDArray[np.int32]:
    """Convert blocks to residue pairs.

    Args:
        blocks: Rows of query start, target start and length, shape (blocks, 3).

    Returns:
        Query and target residue indices, shape (2, pairs).
    """
    lengths = blocks[:, 2]
    starts = blocks[:, :2].T - (lengths.cumsum() - lengths)
    return (np.repeat(starts, lengths, axis=1) + np.arange(lengths.sum())).astype(np.int32, order="C")
