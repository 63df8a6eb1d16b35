"""Progressive multiple alignment from pairwise structural alignments, with consistency.

A column's *support* holds, for each residue of the set, the summed weight of the pairwise alignments that pair one of
the column's residues with it. Two columns score the inner product of their supports, which counts each direct pairing
and each pairing through a third chain. The subtrees of the guide tree are merged by the collinear set of column pairs
with the highest total score, without gap penalties.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.sparse import csr_array

from dali_wrappers.alignment import expand_blocks
from prefilter.outputs.tree import Tree

PAIRWISE_COLUMNS = ("target", "z", "blocks")
"""The columns of the hit table that `align_subtrees` reads."""


class MultipleAlignment(NamedTuple):
    """An alignment of some chains of a set."""

    columns: dict[int, NDArray[np.intp]]
    """By chain index, the ascending column of each residue."""
    column_count: int

    def format_rows(self, sequences: Sequence[str]) -> dict[int, str]:
        """Return the gapped row of each chain, by its index into `sequences`.

        A residue that is aligned with no other is in lower case. To keep the rows short, such residues of different
        chains share columns, in which no residue is in upper case.
        """
        is_shared = np.bincount(np.concatenate(list(self.columns.values())), minlength=self.column_count) > 1
        # A segment is a run of unaligned residues and the shared column after it. The last has no such column.
        segment_by_column = is_shared.cumsum() - is_shared
        insertion_widths = np.zeros(is_shared.sum() + 1, int)
        for columns in self.columns.values():
            counts = np.bincount(segment_by_column[columns[~is_shared[columns]]], minlength=len(insertion_widths))
            np.maximum(insertion_widths, counts, out=insertion_widths)
        segment_ends = (insertion_widths + 1).cumsum() - 1
        segment_starts = segment_ends - insertion_widths
        rows = {}
        for index, columns in self.columns.items():
            segments = segment_by_column[columns]
            offsets = np.arange(len(columns)) - np.searchsorted(segments, segments)
            upper, lower = (np.frombuffer(text.encode(), "S1") for text in (sequences[index], sequences[index].lower()))
            is_aligned = is_shared[columns]
            row = np.full(segment_ends[-1], b"-")
            row[segment_ends[segments[is_aligned]]] = upper[is_aligned]
            row[(segment_starts[segments] + offsets)[~is_aligned]] = lower[~is_aligned]
            rows[index] = row.tobytes().decode()
        return rows


class _Profile(NamedTuple):
    alignment: MultipleAlignment
    support: csr_array
    """Shape (columns, residues of all chains)."""


def align_subtrees(
    tree: Tree,
    nodes: Collection[int],
    ids: Sequence[str],
    lengths: Sequence[int],
    read_hits: Callable[[list[str]], Iterator[pa.Table]],
) -> Iterator[tuple[int, MultipleAlignment]]:
    """Yield each node in the subtrees of `nodes`, children first, with the alignment of its leaves.

    Args:
        tree: The guide tree. At most log2 of its leaf count profiles are in memory at a time.
        nodes: Nodes of `tree`, which may be nested.
        ids: The id of each leaf.
        lengths: The residue count of each leaf.
        read_hits: Yields the `PAIRWISE_COLUMNS` of the hits of each given id against all of `ids`, itself included.
    """
    # A parent has a higher number than its children, so nested subtrees are visited as part of the outermost.
    order = list(dict.fromkeys(node for root in sorted(nodes, reverse=True) for node in tree.list_postorder(root)))
    hit_tables = read_hits([ids[node] for node in order if node < len(ids)])
    id_array = pa.array(ids)
    offsets = np.r_[0, np.cumsum(lengths)]
    parents = {child: node for node in order for child in tree.get_children(node)}
    profiles: dict[int, _Profile] = {}
    for node in order:
        if node < len(ids):
            profile = _build_leaf_profile(node, next(hit_tables), id_array, offsets)
        else:
            profile = _merge_profiles(*map(profiles.pop, tree.get_children(node)))
        if node in parents:
            profiles[node] = profile
        yield node, profile.alignment


def find_heaviest_matching(scores: csr_array) -> NDArray[np.intp]:
    """Return the strictly increasing row and column indices, shape (2, pairs), with the highest sum of `scores`.

    `scores` has positive entries and no duplicates. Memory is linear in their number.
    """
    if scores.shape[0] > scores.shape[1]:  # The loop runs over the rows.
        return find_heaviest_matching(scores.T.tocsr())[::-1]
    positions = np.arange(scores.shape[1] + 1)
    best_sums = np.zeros(len(positions))  # Of a matching within the rows so far and the columns before each position.
    last_entries = np.full(len(positions), -1)
    previous_entries = np.empty(scores.nnz, np.intp)
    row_sizes = np.diff(scores.indptr)
    for row in np.flatnonzero(row_sizes):
        entries = np.arange(scores.indptr[row], scores.indptr[row + 1])
        columns = scores.indices[entries]
        previous_entries[entries] = last_entries[columns]
        sums = best_sums[columns] + scores.data[entries]
        is_better = sums > best_sums[columns + 1]
        improved_positions = columns[is_better] + 1
        best_sums[improved_positions] = sums[is_better]
        last_entries[improved_positions] = entries[is_better]
        running_maxima = np.maximum.accumulate(best_sums)
        last_entries = last_entries[np.maximum.accumulate(positions * (best_sums == running_maxima))]
        best_sums = running_maxima
    path = []
    entry = last_entries[-1]
    while entry >= 0:
        path.append(entry)
        entry = previous_entries[entry]
    return np.stack([np.repeat(np.arange(len(row_sizes)), row_sizes), scores.indices])[:, path[::-1]]


def _build_leaf_profile(index: int, hits: pa.Table, ids: pa.Array, offsets: NDArray[np.int64]) -> _Profile:
    """Weight each pairwise alignment by its Z. `offsets` is where each chain starts among all residues."""
    length = int(offsets[index + 1] - offsets[index])
    block_lists = hits["blocks"].combine_chunks()
    hit_by_block = pc.list_parent_indices(block_lists).to_numpy()
    blocks = block_lists.flatten().flatten().to_numpy().reshape(-1, 3).copy()
    blocks[:, 1] += offsets[pc.index_in(hits["target"], ids).to_numpy()][hit_by_block]
    weights = np.repeat(hits["z"].to_numpy().astype(np.float32)[hit_by_block], blocks[:, 2])
    support = csr_array((weights, tuple(expand_blocks(blocks))), shape=(length, offsets[-1]))
    return _Profile(MultipleAlignment({index: np.arange(length)}, length), support)


def _merge_profiles(*profiles: _Profile) -> _Profile:
    left, right = sorted(profiles, key=lambda profile: -profile.support.nnz)  # The smaller one is transposed.
    matches = find_heaviest_matching(left.support @ right.support.T)
    column_count = left.alignment.column_count + right.alignment.column_count - matches.shape[1]
    # Between two matches, the unmatched columns of `left` precede those of `right`.
    left_columns = np.arange(left.alignment.column_count)
    match_counts = np.searchsorted(matches[0], left_columns, side="right")
    left_columns += np.r_[0, matches[1] + 1][match_counts] - match_counts
    is_right = np.ones(column_count, bool)
    is_right[np.delete(left_columns, matches[0])] = False
    columns: dict[int, NDArray[np.intp]] = {}
    supports = []
    for profile, new_columns in (left, left_columns), (right, np.flatnonzero(is_right)):
        columns |= {index: new_columns[old_columns] for index, old_columns in profile.alignment.columns.items()}
        row_sizes = np.zeros(column_count + 1, profile.support.indptr.dtype)
        row_sizes[new_columns + 1] = np.diff(profile.support.indptr)
        arrays = profile.support.data, profile.support.indices, row_sizes.cumsum(dtype=row_sizes.dtype)
        supports.append(csr_array(arrays, shape=(column_count, profile.support.shape[1])))
    return _Profile(MultipleAlignment(columns, column_count), supports[0] + supports[1])
