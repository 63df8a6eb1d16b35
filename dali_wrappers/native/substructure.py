"""Detection of a chain that is a copy of residues of another, such as a pocket, a residue range or a trimmed model.

The segments of a pocket can be too short to contain a helix or a strand, or to form a block, so seeding can miss it.
"""

import numpy as np
from numpy.typing import NDArray

from dali_wrappers.compiled.jit import kernel, kernel_no_refcount
from dali_wrappers.native.blocks import set_block
from dali_wrappers.native.chain_features import ChainFeatures, compute_distance
from dali_wrappers.score import MIN_BLOCK_LENGTH, Blocks

MAX_DISTANCE_ERROR = 0.2
"""In Å: the largest difference between corresponding distances of two copies. It allows for rounded coordinates."""

REFERENCE_COUNT = 4
"""The number of residues whose distances locate another residue."""


@kernel_no_refcount
def _find_longest_segment(chain: ChainFeatures) -> tuple[int, int]:
    """Return the start and the length of the longest segment of `chain` without a break."""
    best_start = 0
    best_length = 0
    start = 0
    for index in range(len(chain.breaks) + 1):
        stop = int(chain.breaks[index]) if index < len(chain.breaks) else chain.length
        if stop - start > best_length:
            best_start = start
            best_length = stop - start
        start = stop
    return best_start, best_length


@kernel_no_refcount
def _match_residues(
    part: NDArray[np.float32],
    whole: NDArray[np.float32],
    segment: tuple[int, int],
    indices: NDArray[np.int64],
    stop: int,
) -> bool:
    """Extend the match of one segment to all residues, and return whether that succeeds.

    Args:
        part: Coordinates of the shorter chain.
        whole: Coordinates of the longer chain.
        segment: The start and the length of a segment of `part`.
        indices: The residue of `whole` for each residue of `part`. Those outside `segment` are written.
        stop: The length of `whole`.
    """
    start, length = segment
    for step in (1, -1):
        i = start + length if step == 1 else start - 1
        while 0 <= i < len(indices):
            # The matched residues are a contiguous range, from `farthest` to the neighbor of `i`.
            farthest = start if step == 1 else len(indices) - 1
            j = indices[i - step] + step
            reference = 0
            while reference < REFERENCE_COUNT:
                if not 0 <= j < stop:
                    return False
                other = farthest + (i - step - farthest) * reference // (REFERENCE_COUNT - 1)
                error = compute_distance(part, other, i) - compute_distance(whole, indices[other], j)
                if abs(error) > MAX_DISTANCE_ERROR:
                    j += step
                    reference = 0
                else:
                    reference += 1
            indices[i] = j
            i += step
    return True


@kernel_no_refcount
def _locate_segment(part: ChainFeatures, whole: ChainFeatures, segment: tuple[int, int]) -> int:
    """Return the offset from the residues of `segment` of `part` to their closest copy in `whole`, or -1 if none."""
    start, length = segment
    best_offset = -1
    best_error = MAX_DISTANCE_ERROR
    for offset in range(whole.length - part.length + 1):
        error = 0.0
        for first in range(start, start + length):
            for last in (start + length - 1, start + length // 2):
                distance = compute_distance(whole.chain.xyz, first + offset, last + offset)
                error = max(error, abs(distance - compute_distance(part.chain.xyz, first, last)))
            if error >= best_error:
                break
        if error < best_error:
            best_offset = offset
            best_error = error
    return best_offset


@kernel_no_refcount
def _find_copy_indices(part: ChainFeatures, whole: ChainFeatures, indices: NDArray[np.int64]) -> bool:
    """Write to `indices` the residue of `whole` that each residue of `part` copies, and return whether all have one."""
    start, length = _find_longest_segment(part)
    half = (length + 1) // 2
    # A segment has an undetected break if the residues on its two sides are in contact, so also try each half.
    for segment in ((start, length), (start, half), (start + length - half, half)):
        offset = _locate_segment(part, whole, segment)
        if offset >= 0:
            for i in range(part.length):
                indices[i] = i + offset
            if _match_residues(part.chain.xyz, whole.chain.xyz, segment, indices, whole.length):
                return True
    return False


@kernel
def find_copy_alignment(query: ChainFeatures, target: ChainFeatures) -> Blocks:
    """Return the blocks that pair each residue of the shorter chain with its copy in the other; none if one has none.

    These blocks can be shorter than `MIN_BLOCK_LENGTH`.
    """
    is_query_shorter = query.length <= target.length
    part = query if is_query_shorter else target
    whole = target if is_query_shorter else query
    blocks = np.empty((part.length, 3), np.int32)
    indices = np.empty(part.length, np.int64)
    if part.length < MIN_BLOCK_LENGTH or not _find_copy_indices(part, whole, indices):
        return blocks[:0]
    count = 0
    for i, j in enumerate(indices):
        if i and j == indices[i - 1] + 1:
            blocks[count - 1, 2] += 1
        else:
            set_block(blocks, count, i if is_query_shorter else j, j if is_query_shorter else i, 1)
            count += 1
    return blocks[:count]
