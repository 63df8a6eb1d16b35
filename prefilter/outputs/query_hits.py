"""The input of every export format's writer."""

from itertools import pairwise
from typing import Any, NamedTuple

from dali_wrappers import PreparedChain

type Hit = dict[str, Any]
"""A row of the hit table, by column name."""


def split_collinear_blocks(blocks: list[list[int]]) -> list[list[list[int]]]:
    """Split `blocks` where the query's index jumps back: into two lists for a circular permutation, and else one."""
    jumps = [index for index in range(1, len(blocks)) if blocks[index][0] < blocks[index - 1][0]]
    return [blocks[start:stop] for start, stop in pairwise([0, *jumps, len(blocks)])]


class QueryHits(NamedTuple):
    """A query and its hits, best first."""

    query: PreparedChain
    hits: list[Hit]
    targets: list[PreparedChain]
    """The target of each hit. Empty until `load_targets` has read them."""

    def take_best(self, count: int) -> "QueryHits":
        """Return the query with only its first `count` hits."""
        return QueryHits(self.query, self.hits[:count], self.targets[:count])
