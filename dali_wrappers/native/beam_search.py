"""Beam search for one pair's alignment: each round refines fewer candidates, with more closely spaced anchors."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dali_wrappers.compiled.jit import kernel, kernel_no_refcount
from dali_wrappers.native.blocks import compare_blocks, compute_overlap, copy_blocks
from dali_wrappers.native.chain_features import ChainFeatures
from dali_wrappers.native.lookup_grid import SseLookupGrid
from dali_wrappers.native.realignment import PairWorkspace, allocate_workspace, realign_blocks
from dali_wrappers.native.schedule import CHECKPOINT_COUNT, CHECKPOINT_REFINEMENT_COUNTS, CHECKPOINT_ROUND_COUNT, Round
from dali_wrappers.native.seeds import ELIMINATED, Candidates, find_seeds, find_top_indices
from dali_wrappers.score import Blocks, score_blocks

MIN_PROGRESS = -2.0
"""The Z of an empty alignment."""


class Checkpoints(NamedTuple):
    """The early exits of one pair. Both arrays have shape (CHECKPOINT_COUNT,)."""

    min_progress: NDArray[np.float32]
    """The search stops at the first checkpoint where the progress is lower than this."""
    progress: NDArray[np.float32]
    """Output: the best seed's rank score at the first checkpoint, and the best Z so far at the others."""


@kernel
def _pass_checkpoints(checkpoints: Checkpoints, first: int, stop: int, progress: float) -> bool:
    """Record `progress` at every checkpoint from `first`, and return whether it passes those before `stop`."""
    passes = True
    for index in range(first, CHECKPOINT_COUNT):
        checkpoints.progress[index] = progress
        if index < stop and progress < checkpoints.min_progress[index]:
            passes = False
    return passes


@kernel
def _select_beam(candidates: Candidates, parameters: Round) -> NDArray[np.int64]:
    """Return the slots that may enter a round, best first, without those far below the best or similar to a better."""
    blocks, block_counts, rank_scores, _ = candidates
    slots = find_top_indices(rank_scores, ELIMINATED, len(rank_scores))
    best_score = rank_scores[slots[0]] if len(slots) else ELIMINATED
    count = 0
    for slot in slots:
        if count == parameters.beam_width:
            break
        if rank_scores[slot] < best_score - parameters.score_margin * max(1.0, best_score / 4):
            break
        is_distinct = True
        for other in slots[:count]:
            overlap = compute_overlap(
                blocks[slot, : block_counts[slot]], blocks[other, : block_counts[other]], parameters.overlap_shift
            )
            if overlap >= parameters.max_overlap:
                is_distinct = False
                break
        if is_distinct:
            slots[count] = slot
            count += 1
    return slots[:count]


@kernel_no_refcount
def _find_scored_duplicate(candidates: Candidates, trial: Blocks) -> int:
    """Return the slot of a candidate with the blocks `trial` whose score and Z are known, or -1."""
    blocks, block_counts, rank_scores, scores = candidates
    for slot in range(len(scores)):
        is_scored = scores[slot] > -np.inf and rank_scores[slot] > ELIMINATED
        if is_scored and compare_blocks(trial, blocks[slot, : block_counts[slot]]):
            return slot
    return -1


@kernel
def _refine_candidate(
    pair: PairWorkspace, candidates: Candidates, slot: int, parameters: Round, buffer: Blocks
) -> None:
    """Realign the candidate in `slot` until its exact score converges. `buffer` is working memory."""
    blocks, block_counts, rank_scores, scores = candidates
    for iteration in range(parameters.max_iterations):
        trial = buffer[: realign_blocks(pair, blocks[slot, : block_counts[slot]], parameters, buffer)]
        duplicate = _find_scored_duplicate(candidates, trial)
        if duplicate >= 0:
            score = scores[duplicate]
            z = rank_scores[duplicate]
        else:
            score, z = score_blocks(pair.query.chain, pair.target.chain, trial)
        improvement = score - scores[slot]
        if not len(trial) or (improvement <= 0 and (parameters.require_improvement or iteration)):
            break
        block_counts[slot] = copy_blocks(blocks[slot], 0, trial)
        rank_scores[slot] = z
        scores[slot] = score
        if improvement < parameters.min_improvement * abs(score):
            break


@kernel
def run_beam_search(
    query: ChainFeatures, grid: SseLookupGrid, target: ChainFeatures, rounds: NDArray[np.void], checkpoints: Checkpoints
) -> Blocks:
    """Search for the alignment with the highest Z.

    Args:
        query: The query's features.
        grid: The query's lookup grid.
        target: The target's features.
        rounds: Records of `ROUND_DTYPE`.
        checkpoints: The early exits.

    Returns:
        The best candidate after the last round that any candidate entered; no blocks if there is none, or after an
        early exit.
    """
    candidates = find_seeds(query, grid, target)
    blocks, block_counts, rank_scores, scores = candidates
    buffer = np.empty(blocks.shape[1:], np.int32)
    checkpoints.progress[0] = max(rank_scores.max(), 0)
    checkpoints.progress[1:] = MIN_PROGRESS
    if checkpoints.progress[0] < checkpoints.min_progress[0]:
        return buffer[:0]
    pair = allocate_workspace(query, target)
    best_z = MIN_PROGRESS
    checkpoint = 1
    for round_index, parameters in enumerate(rounds):
        if best_z < parameters.min_best_z:
            continue
        is_refined = np.zeros(len(rank_scores), np.bool_)
        count = 0
        for slot in _select_beam(candidates, parameters):
            is_exempt = count < parameters.min_candidates or best_z >= parameters.bypass_z
            if rank_scores[slot] < parameters.min_rank_score and not is_exempt:
                break
            _refine_candidate(pair, candidates, slot, parameters, buffer)
            count += 1
            # A seed that no realignment has replaced has no score, and its blocks may be too short.
            if scores[slot] > -np.inf:
                is_refined[slot] = True
                best_z = max(best_z, rank_scores[slot])
            if round_index == 0 and count in CHECKPOINT_REFINEMENT_COUNTS:
                if not _pass_checkpoints(checkpoints, checkpoint, checkpoint + 1, best_z):
                    return buffer[:0]
                checkpoint += 1
        if not count:
            break
        if round_index < CHECKPOINT_ROUND_COUNT:
            stop = CHECKPOINT_COUNT - CHECKPOINT_ROUND_COUNT + round_index + 1
            if not _pass_checkpoints(checkpoints, checkpoint, stop, best_z):
                return buffer[:0]
            checkpoint = stop
        for slot in range(len(rank_scores)):
            if not is_refined[slot]:
                rank_scores[slot] = ELIMINATED
    best_slots = find_top_indices(rank_scores, ELIMINATED, 1)
    if not len(best_slots):
        return buffer[:0]
    return blocks[best_slots[0], : block_counts[best_slots[0]]]
