"""Postprocessing of the best alignment of the beam search.

Gaps are free and distant residues hardly interact, so any two unmatched helices add a little to the score, wherever
they lie. Such outlier blocks are meaningless, yet one of them can add 10 Å to the RMSD and distort the superposition,
and several can make a hit.
"""

import math

import numpy as np
from numpy.typing import NDArray

from dali_wrappers.compiled.jit import kernel
from dali_wrappers.compiled.vectors import dot_vectors, get_row_vector, subtract_vectors
from dali_wrappers.constants import HIT_Z
from dali_wrappers.native.blocks import copy_blocks, count_pairs, set_block
from dali_wrappers.score import Blocks, PackedChainView, compute_z_score, score_block_pairs, score_blocks

MAX_BLOCK_DEVIATION = 3.0
"""In Å. A block is outside the rigid core if its distances to the other blocks differ by this much on average."""

MIN_PACKING_SCORE = 2.0
"""A run of blocks outside the rigid core is retained if it scores this much, per residue, with the other blocks."""

MIN_DOMAIN_Z = 4.0
"""Such a run is also retained if its score gives this Z alone: it is a domain beyond a hinge."""

MIN_COMPACT_SCORE = 0.4
"""Blocks are a domain only if they score this much, per residue, with each other."""

MIN_DOMAIN_SIZE = 40
"""In residues."""

Z_TOLERANCE = 1e-4
"""Smaller differences in Z are rounding errors."""


@kernel
def _compute_deviations(query: PackedChainView, target: PackedChainView, blocks: Blocks) -> NDArray[np.float32]:
    """For each two blocks, return how much the distance between their centers differs between the chains, in Å."""
    centers = np.zeros((2, len(blocks), 3), np.float32)
    for block in range(len(blocks)):
        for side, xyz in enumerate((query.xyz, target.xyz)):
            for k in range(3):
                for step in range(blocks[block, 2]):
                    centers[side, block, k] += xyz[k, blocks[block, side] + step] / blocks[block, 2]
    deviations = np.empty((len(blocks), len(blocks)), np.float32)
    for block in range(len(blocks)):
        for other in range(len(blocks)):
            a = subtract_vectors(get_row_vector(centers[0], block), get_row_vector(centers[0], other))
            b = subtract_vectors(get_row_vector(centers[1], block), get_row_vector(centers[1], other))
            deviations[block, other] = abs(math.sqrt(dot_vectors(a, a)) - math.sqrt(dot_vectors(b, b)))
    return deviations


@kernel
def _find_rigid_core(query: PackedChainView, target: PackedChainView, blocks: Blocks) -> NDArray[np.bool_]:
    """Return a mask of the blocks that remain after repeatedly removing the block with the largest deviation."""
    deviations = _compute_deviations(query, target, blocks)
    core_mask = np.ones(len(blocks), np.bool_)
    pair_count = count_pairs(blocks)
    sums = np.zeros(len(blocks))
    for block in range(len(blocks)):
        for other in range(len(blocks)):
            sums[block] += deviations[block, other] * blocks[other, 2]
    for _ in range(len(blocks) - 1):
        worst = -1
        for block in range(len(blocks)):
            if core_mask[block] and (worst < 0 or sums[block] > sums[worst]):
                worst = block
        if sums[worst] < MAX_BLOCK_DEVIATION * (pair_count - blocks[worst, 2]):
            break
        core_mask[worst] = False
        pair_count -= blocks[worst, 2]
        for block in range(len(blocks)):
            sums[block] -= deviations[block, worst] * blocks[worst, 2]
    return core_mask


@kernel
def _is_compact(blocks: Blocks, scores: NDArray[np.float64], start: int, stop: int) -> bool:
    """Return whether the blocks from `start` to `stop` are one block, or lie against each other in both chains."""
    mutual_score = 0.0
    for block in range(start, stop):
        for other in range(start, block):
            mutual_score += scores[block, other]
    return stop - start == 1 or mutual_score >= MIN_COMPACT_SCORE * count_pairs(blocks[start:stop])


@kernel
def _mark_retained_blocks(
    blocks: Blocks, scores: NDArray[np.float64], core_mask: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Return a mask of the core, and of each run outside it that is packed against other blocks or is a domain."""
    mask = np.ones(len(blocks), np.bool_)
    stop = len(blocks)
    while stop > 0:
        start = stop
        while start > 0 and not core_mask[start - 1]:
            start -= 1
        inner_score = 0.0
        packing_score = 0.0
        for block in range(start, stop):
            for other in range(len(blocks)):
                if start <= other <= block:
                    inner_score += scores[block, other]
                elif mask[other] and not start <= other < stop:
                    packing_score += scores[max(block, other), min(block, other)]
        pair_count = count_pairs(blocks[start:stop])
        size = max(pair_count, MIN_DOMAIN_SIZE)
        is_domain = compute_z_score(inner_score + packing_score, size, size) >= MIN_DOMAIN_Z
        is_domain = is_domain and _is_compact(blocks, scores, start, stop)
        for block in range(start, stop):
            mask[block] = is_domain or packing_score >= MIN_PACKING_SCORE * pair_count
        stop = start - 1
    return mask


@kernel
def _select_blocks(blocks: Blocks, mask: NDArray[np.bool_], value: bool) -> Blocks:
    selected = blocks.copy()
    count = 0
    for block in range(len(blocks)):
        if mask[block] == value:
            count = copy_blocks(selected, count, blocks[block : block + 1])
    return selected[:count]


@kernel
def remove_outlier_blocks(query: PackedChainView, target: PackedChainView, blocks: Blocks) -> Blocks:
    """Return `blocks` without the scattered runs outside the rigid core, unless those alone are the better hit."""
    core_mask = _find_rigid_core(query, target, blocks)
    if core_mask.all():
        return blocks
    mask = _mark_retained_blocks(blocks, score_block_pairs(query, target, blocks), core_mask)
    retained = _select_blocks(blocks, mask, np.bool_(True))
    removed = _select_blocks(blocks, mask, np.bool_(False))
    _, removed_z = score_blocks(query, target, removed)
    if removed_z < HIT_Z or removed_z <= score_blocks(query, target, retained)[1]:
        return retained
    return (
        blocks
        if _is_compact(removed, score_block_pairs(query, target, removed), np.int64(0), len(removed))
        else retained
    )


@kernel
def prefer_identity_alignment(query: PackedChainView, target: PackedChainView, blocks: Blocks) -> Blocks:
    """Return the identity alignment if the chains are equally long and it scores as well as `blocks`, else `blocks`.

    Z depends on one pair of units only, so a copy of the query could otherwise be out of register in other units.
    """
    if len(query.leaves) != len(target.leaves):
        return blocks
    identity = np.empty((1, 3), np.int32)
    set_block(identity, 0, 0, 0, len(query.leaves))
    score, z = score_blocks(query, target, blocks)
    identity_score, identity_z = score_blocks(query, target, identity)
    return identity if identity_score >= score and identity_z > z - Z_TOLERANCE else blocks
