"""Further matches of a query in one target, such as the second of two copies of a domain."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dali_wrappers.alignment import Alignment
from dali_wrappers.chain import MIN_RESIDUES, Pair
from dali_wrappers.constants import HIT_Z
from dali_wrappers.native.rearrangement import AlignFunction, take_residues
from dali_wrappers.score import MIN_BLOCK_LENGTH, evaluate


def find_further_matches(
    pairs: Sequence[Pair], alignments: Sequence[Alignment], max_count: int, align: AlignFunction
) -> list[list[Alignment]]:
    """Align each query again with what its earlier matches leave of the target, until that is no hit.

    A match is scored with the units of the whole target, so that its Z is comparable with the first's.

    Args:
        pairs: (query, target) pairs, grouped by query.
        alignments: The first alignment of each pair. One that is no hit has no further matches.
        max_count: The maximum number of further matches of a pair.
        align: Aligns the queries with the remaining residues.

    Returns:
        The further matches of each pair, best first. No two matches of a pair share a target residue.
    """
    matches = [[alignment] for alignment in alignments]
    active_indices = [index for index, alignment in enumerate(alignments) if alignment.z >= HIT_Z]
    for _ in range(max_count):
        residues = {index: _list_free_residues(len(pairs[index][1].chain), matches[index]) for index in active_indices}
        residues = {index: free for index, free in residues.items() if len(free) >= MIN_RESIDUES}
        remainders = [(pairs[index][0], take_residues(pairs[index][1], free)) for index, free in residues.items()]
        active_indices = []
        for (index, free), result in zip(residues.items(), align(remainders), strict=True):
            if result.z >= HIT_Z:
                query_indices, remainder_indices = result.pairs
                blocks = _collect_blocks(query_indices, free[remainder_indices])
                match = evaluate(*pairs[index], blocks[blocks[:, 2] >= MIN_BLOCK_LENGTH])
                if match.z >= HIT_Z:
                    matches[index].append(match)
                    active_indices.append(index)
    return [sorted(further, key=lambda match: -match.z) for _, *further in matches]


def _list_free_residues(length: int, matches: Sequence[Alignment]) -> NDArray[np.intp]:
    """A match takes its aligned residues and the loops between them, but no insertion that could be a chain."""
    is_free = np.ones(length, bool)
    for match in matches:
        previous_stop = -MIN_RESIDUES
        for _, start, block_length in match.blocks.tolist():
            first = previous_stop if start - previous_stop < MIN_RESIDUES else start
            previous_stop = start + block_length
            is_free[first:previous_stop] = False
    return np.flatnonzero(is_free)


def _collect_blocks(query_indices: NDArray[np.integer], target_indices: NDArray[np.integer]) -> NDArray[np.int32]:
    """Return the blocks, shape (blocks, 3), of residue pairs in the order given. It reverses `expand_blocks`."""
    is_start = np.ones(len(query_indices), bool)
    is_start[1:] = (np.diff(query_indices) != 1) | (np.diff(target_indices) != 1)
    starts = np.flatnonzero(is_start)
    lengths = np.diff(starts, append=len(is_start))
    return np.column_stack([query_indices[starts], target_indices[starts], lengths]).astype(np.int32)
