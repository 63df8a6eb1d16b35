"""The Python interface of the native aligner."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched, groupby
from typing import ClassVar, NamedTuple

import numpy as np
from numba import from_dtype, types
from numpy.typing import NDArray

from dali_wrappers.alignment import Alignment
from dali_wrappers.chain import Pairs
from dali_wrappers.compiled.jit import compute_source_checksum, jit_entry_point, kernel, make_readonly_type
from dali_wrappers.native.beam_search import Checkpoints, run_beam_search
from dali_wrappers.native.blocks import count_pairs, merge_blocks, split_blocks
from dali_wrappers.native.chain_features import ChainFeatures, compute_chain_features
from dali_wrappers.native.further_matches import find_further_matches
from dali_wrappers.native.lookup_grid import SseLookupGrid, build_lookup_grid
from dali_wrappers.native.postprocessing import prefer_identity_alignment, remove_outlier_blocks
from dali_wrappers.native.schedule import CHECKPOINT_COUNT, ROUND_DTYPE, ROUNDS, THOROUGH_ROUNDS, Round
from dali_wrappers.native.substructure import find_copy_alignment
from dali_wrappers.score import (
    PACKED_CHAINS_TYPE,
    Blocks,
    PackedChains,
    ScoredAlignment,
    get_chain_view,
    pack_chains,
    score_alignment,
    score_blocks,
    superpose_alignments,
)

BATCH_SIZE = 256
"""The maximum number of targets in one compiled call, which sets up the query once and cannot be interrupted."""


@kernel
def _unpack_features(chains: PackedChains, secondary: NDArray[np.uint8], index: int) -> ChainFeatures:
    start = chains.offsets[index, 0]
    stop = chains.offsets[index + 1, 0]
    return compute_chain_features(get_chain_view(chains, index), secondary[start:stop])


@kernel
def _align_pair(
    query: ChainFeatures, grid: SseLookupGrid, target: ChainFeatures, rounds: NDArray[np.void], checkpoints: Checkpoints
) -> Blocks:
    """Return the best alignment, or no blocks after an early exit. The arguments are those of `run_beam_search`."""
    blocks = find_copy_alignment(query, target)
    if len(blocks):
        checkpoints.progress[:] = score_blocks(query.chain, target.chain, blocks)[1]
        checkpoints.progress[0] = count_pairs(blocks)
        return blocks
    blocks = run_beam_search(query, grid, target, rounds, checkpoints)
    if len(blocks):
        blocks = prefer_identity_alignment(query.chain, target.chain, blocks)
        # The parts of a block on the two sides of a chain break need not be near each other.
        for side, breaks in enumerate((query.breaks, target.breaks)):
            blocks = split_blocks(blocks, side, breaks)
        blocks = merge_blocks(remove_outlier_blocks(query.chain, target.chain, blocks))
    return blocks


@jit_entry_point(
    PACKED_CHAINS_TYPE,
    make_readonly_type(types.uint8),
    make_readonly_type(from_dtype(ROUND_DTYPE)),
    types.float32[:, ::1],
    types.float32[:, ::1],
)
def _align_batch(
    chains: PackedChains,
    secondary: NDArray[np.uint8],
    rounds: NDArray[np.void],
    min_progress: NDArray[np.float32],
    progress: NDArray[np.float32],
) -> list[ScoredAlignment]:
    """Align the first of `chains`, the query, with each of the others. The last two arrays have a row for each."""
    query = _unpack_features(chains, secondary, np.int64(0))
    grid = build_lookup_grid(query)
    results = []
    for row in range(len(progress)):
        target = _unpack_features(chains, secondary, row + 1)
        blocks = _align_pair(query, grid, target, rounds, Checkpoints(min_progress[row], progress[row]))
        results.append(score_alignment(query.chain, target.chain, blocks))
    return results


def _align_in_batches(
    pairs: Pairs, rounds: Sequence[Round], min_progress: NDArray[np.float32]
) -> Iterator[tuple[Alignment, NDArray[np.float32]]]:
    round_records = np.array(list(rounds), ROUND_DTYPE)
    for _, indices in groupby(range(len(pairs)), key=lambda index: id(pairs[index][0])):
        for batch in batched(indices, BATCH_SIZE):
            chains = [pairs[batch[0]][0], *(pairs[index][1] for index in batch)]
            secondary = np.frombuffer("".join(chain.secondary for chain in chains).encode("ascii"), np.uint8)
            progress = np.empty((len(batch), CHECKPOINT_COUNT), np.float32)
            results = _align_batch(pack_chains(chains), secondary, round_records, min_progress[list(batch)], progress)
            yield from zip(superpose_alignments(results), progress, strict=True)


@dataclass(frozen=True)
class NativeEngine:
    """The built-in aligner. It needs only C-alpha atoms, and never fails on a prepared chain."""

    thorough: bool = False
    """If true, run every round for every pair, including pairs whose early rounds are far from a hit."""
    circular: bool = False
    """If true, also try circular permutations of the query."""
    max_alignments: int = 1
    """The maximum number of non-overlapping matches of a pair. Those after the first are its `further`."""

    name: ClassVar[str] = "native"

    @property
    def fingerprint(self) -> str:
        """A cache key that covers the source code and the settings."""
        suffix = "-thorough" if self.thorough else ""
        suffix += "-circular" if self.circular else ""
        suffix += f"-{self.max_alignments}" if self.max_alignments > 1 else ""
        return f"native-{compute_source_checksum()}{suffix}"

    def align(self, pairs: Pairs) -> Iterator[Alignment]:
        """Yield the best alignment of each (query, target) pair of `pairs`, in order. Group the pairs by query."""
        if self.max_alignments == 1:
            yield from self._align_best(pairs)
            return
        for batch in batched(pairs, BATCH_SIZE):
            yield from self.add_further_matches(batch, list(self._align_best(batch)))

    def add_further_matches(self, pairs: Pairs, alignments: Sequence[Alignment]) -> list[Alignment]:
        """Return `alignments`, the best of each of `pairs`, with `further` filled as far as `max_alignments` allows."""
        matches = find_further_matches(pairs, alignments, self.max_alignments - 1, self._align_best)
        return [
            replace(alignment, further=tuple(further)) if further else alignment
            for alignment, further in zip(alignments, matches, strict=True)
        ]

    def _align_best(self, pairs: Pairs) -> Iterator[Alignment]:
        if not self.circular:
            return self._align_sequential(pairs)
        from dali_wrappers.native.permutations import align_permutations  # Other searches never load its kernel.

        return align_permutations(pairs, self._align_sequential)

    def _align_sequential(self, pairs: Pairs) -> Iterator[Alignment]:
        rounds = THOROUGH_ROUNDS if self.thorough else ROUNDS
        no_exits = np.full((len(pairs), CHECKPOINT_COUNT), -np.inf, np.float32)
        for alignment, _ in _align_in_batches(pairs, rounds, no_exits):
            yield alignment


class CheckpointResult(NamedTuple):
    """What `align_with_exits` gives for one pair."""

    alignment: Alignment | None
    """None if the pair failed a checkpoint."""
    progress: NDArray[np.float32]
    """Shape (CHECKPOINT_COUNT,): the best seed's score, then the best Z at each further checkpoint that was reached."""


def align_with_exits(pairs: Pairs, min_progress: NDArray[np.floating]) -> Iterator[CheckpointResult]:
    """Align as the thorough engine does, but stop a pair at the first checkpoint where it has made too little progress.

    Args:
        pairs: (query, target) pairs, grouped by query.
        min_progress: The progress that each pair needs at each checkpoint, shape (pairs, CHECKPOINT_COUNT).

    Yields:
        The result of each pair, in order. An alignment is the same as that of `NativeEngine(thorough=True)`.
    """
    limits = np.asarray(min_progress, np.float32).reshape(len(pairs), CHECKPOINT_COUNT)
    for (alignment, progress), limit in zip(_align_in_batches(pairs, THOROUGH_ROUNDS, limits), limits, strict=True):
        yield CheckpointResult(None if (progress < limit).any() else alignment, progress)


def screen(pairs: Pairs) -> NDArray[np.float32]:
    """Return the best Z of each (query, target) pair after the first two rounds, or -2 if there is no alignment."""
    no_exits = np.full((len(pairs), CHECKPOINT_COUNT), -np.inf, np.float32)
    return np.array([progress[-1] for _, progress in _align_in_batches(pairs, ROUNDS[:2], no_exits)], np.float32)
