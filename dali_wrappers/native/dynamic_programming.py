"""Dynamic programming for the blocks of at least four pairs, in sequence order, with the highest total match score.

Gaps are free, whatever their length. Only a band around a previous alignment is searched. Rows are query residues, and
columns are target residues.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dali_wrappers.compiled.jit import kernel, kernel_no_refcount
from dali_wrappers.compiled.simd import (
    LANES,
    allocate_zeros,
    broadcast_scalar,
    compare_greater,
    compute_prefix_max,
    load_lanes,
    load_scalar,
    pad_count,
    shift_lanes,
    store_lanes,
    store_scalar,
)
from dali_wrappers.native.blocks import reverse_blocks, set_block
from dali_wrappers.native.match_scores import TILE_ROWS
from dali_wrappers.native.schedule import Round
from dali_wrappers.score import MIN_BLOCK_LENGTH, Blocks

UNREACHABLE = -1e9

# The states of a cell: the best complete path up to it, and the best paths that end in it with an open block of one,
# two, or at least three pairs.
COMPLETE = 0
OPEN_1 = 1
OPEN_2 = 2
OPEN_3 = 3
STATE_COUNT = 4

# The traceback flags of a cell: the complete path does not come from above; it comes from the left; the best open block
# of at least three pairs has more than three.
NOT_FROM_ABOVE = 0
FROM_LEFT = 1
EXTENDS_BLOCK = 2
FLAG_COUNT = 3


class PathBuffers(NamedTuple):
    """Working memory for the dynamic programming of a pair of chains."""

    band: NDArray[np.int32]
    """For each tile of rows, the half-open range of its column vectors, then that of the vectors among them in which no
    pair may be aligned; shape (tiles, 4)."""
    states: NDArray[np.float32]
    """The states of the latest row, shape (STATE_COUNT, padded columns)."""
    flags: NDArray[np.uint16]
    """Traceback bitmasks with a bit for each cell, shape (rows, column vectors, FLAG_COUNT)."""


@kernel
def allocate_path_buffers(query_length: int, target_length: int) -> PathBuffers:
    """Allocate buffers for `query_length` rows and `target_length` columns."""
    return PathBuffers(
        np.empty((query_length // TILE_ROWS + 1, 4), np.int32),
        allocate_zeros(STATE_COUNT, target_length),
        np.empty((query_length, pad_count(target_length) // LANES, FLAG_COUNT), np.uint16),
    )


@kernel_no_refcount
def _find_gap_interior(blocks: Blocks, previous: int, following: int, tile: int, extension: int) -> tuple[int, int]:
    """Return the half-open range of column vectors of `tile` that lie beyond `extension` from both ends of a gap.

    The gap extends from the end of block number `previous` to the start of block number `following`.
    """
    start = 0
    stop = pad_count(blocks[-1, 1] + blocks[-1, 2]) // LANES
    if tile * TILE_ROWS < blocks[previous, 0] + blocks[previous, 2] + extension:
        start = pad_count(blocks[previous, 1] + blocks[previous, 2] + extension) // LANES
    if (tile + 1) * TILE_ROWS > blocks[following, 0] - extension:
        stop = (blocks[following, 1] - extension) // LANES
    return start, stop


@kernel_no_refcount
def compute_band(
    blocks: Blocks, query_length: int, target_length: int, parameters: Round, paths: PathBuffers
) -> tuple[int, int]:
    """Write `paths.band`, and return its half-open range of tiles.

    The band covers the cells within `parameters.max_shift` of `blocks`, `parameters.gap_extension` residues into each
    gap from both sides, and `parameters.max_extension` residues beyond each end.
    """
    top = max(blocks[0, 0] - parameters.max_extension, 0)
    left = max(blocks[0, 1] - parameters.max_extension, 0)
    bottom = min(blocks[-1, 0] + blocks[-1, 2] + parameters.max_extension, query_length)
    right = min(blocks[-1, 1] + blocks[-1, 2] + parameters.max_extension, target_length)
    start_tile = top // TILE_ROWS
    stop_tile = (bottom + TILE_ROWS - 1) // TILE_ROWS
    above = 0
    below = 0
    start = 0
    stop = 0
    was_excluded = False
    for tile in range(start_tile, stop_tile):
        first = tile * TILE_ROWS - parameters.max_shift
        last = tile * TILE_ROWS + TILE_ROWS - 1 + parameters.max_shift
        while above < len(blocks) and blocks[above, 0] <= first:
            above += 1
        while below < len(blocks) and blocks[below, 0] + blocks[below, 2] <= last:
            below += 1
        low = blocks[above - 1, 1] + min(first - blocks[above - 1, 0], blocks[above - 1, 2] - 1) if above else left
        high = blocks[below, 1] + max(last - blocks[below, 0], 0) + 1 if below < len(blocks) else right
        tile_start = low // LANES
        tile_stop = pad_count(high) // LANES
        excluded_start = tile_stop
        excluded_stop = tile_stop
        if 0 < above <= below < len(blocks):
            excluded_start, excluded_stop = _find_gap_interior(blocks, below - 1, above, tile, parameters.gap_extension)
        is_excluded = excluded_start <= tile_start and excluded_stop >= tile_stop
        if excluded_start < excluded_stop:
            if excluded_stop >= tile_stop:
                tile_stop = min(max(excluded_start, tile_start + 1), tile_stop)
            elif excluded_start <= tile_start:
                tile_start = max(excluded_stop, tile_start)
        start = max(start, tile_start)
        stop = max(stop, tile_stop)
        # The first of consecutive excluded tiles closes every open block, so the others need no cells.
        paths.band[tile, 0] = stop if is_excluded and was_excluded else start
        paths.band[tile, 1] = stop
        paths.band[tile, 2] = excluded_start
        paths.band[tile, 3] = excluded_stop
        was_excluded = is_excluded
    return start_tile, stop_tile


@kernel_no_refcount
def initialize_columns(vector: int, complete_score: float, paths: PathBuffers) -> None:
    """Initialize the states of column vector number `vector`, when the band first reaches it."""
    for state in range(STATE_COUNT):
        score = complete_score if state == COMPLETE else UNREACHABLE
        store_lanes(paths.states, (state, vector * LANES), broadcast_scalar(score))


@kernel_no_refcount
def advance_row(row: int, tile_scores: NDArray[np.float32], block_penalty: float, paths: PathBuffers) -> None:
    """Update `paths.states` from the previous row to `row`, and write that row's traceback flags.

    Args:
        row: Query residue index.
        tile_scores: Match scores of the tile that contains `row`, shape (TILE_ROWS, padded columns).
        block_penalty: Cost of opening a block.
        paths: The buffers.
    """
    states = paths.states
    first = paths.band[row // TILE_ROWS, 0]
    stop = paths.band[row // TILE_ROWS, 1]
    best = load_lanes(states, (COMPLETE, (first - 1) * LANES)) if first else broadcast_scalar(0)
    left_complete = best
    left_open1 = broadcast_scalar(UNREACHABLE)
    left_open2 = broadcast_scalar(UNREACHABLE)
    left_open3 = broadcast_scalar(UNREACHABLE)
    for vector in range(first, stop):
        start = vector * LANES
        scores = load_lanes(tile_scores, (row % TILE_ROWS, start))
        complete = load_lanes(states, (COMPLETE, start))
        open1 = load_lanes(states, (OPEN_1, start))
        open2 = load_lanes(states, (OPEN_2, start))
        open3 = load_lanes(states, (OPEN_3, start))
        third = scores + shift_lanes(left_open2, open2)
        extended = scores + shift_lanes(left_open3, open3)
        best = compute_prefix_max(best, max(extended, complete))
        store_lanes(states, (COMPLETE, start), best)
        store_lanes(states, (OPEN_1, start), scores + shift_lanes(left_complete, complete) - block_penalty)
        store_lanes(states, (OPEN_2, start), scores + shift_lanes(left_open1, open1))
        store_lanes(states, (OPEN_3, start), max(third, extended))
        store_scalar(paths.flags, (row, vector, NOT_FROM_ABOVE), compare_greater(best, complete))
        store_scalar(paths.flags, (row, vector, FROM_LEFT), compare_greater(best, extended))
        store_scalar(paths.flags, (row, vector, EXTENDS_BLOCK), compare_greater(extended, third))
        left_complete = complete
        left_open1 = open1
        left_open2 = open2
        left_open3 = open3


@kernel_no_refcount
def _has_flag(flags: NDArray[np.uint16], i: int, j: int, flag: int) -> bool:
    return load_scalar(flags, (i, j // LANES, flag)) >> (j % LANES) & 1 != 0


@kernel_no_refcount
def trace_back_path(first_row: int, i: int, j: int, paths: PathBuffers, blocks: Blocks) -> int:
    """Write to `blocks` the best path from `first_row` up to cell (`i`, `j`), and return its number of blocks."""
    band = paths.band
    flags = paths.flags
    count = 0
    while i >= first_row and j >= 0:
        j = min(j, band[i // TILE_ROWS, 1] * LANES - 1)
        if j < band[i // TILE_ROWS, 0] * LANES or not _has_flag(flags, i, j, NOT_FROM_ABOVE):
            i -= 1
        elif _has_flag(flags, i, j, FROM_LEFT):
            j -= 1
        else:
            length = MIN_BLOCK_LENGTH
            while _has_flag(flags, i - length + MIN_BLOCK_LENGTH - 1, j - length + MIN_BLOCK_LENGTH - 1, EXTENDS_BLOCK):
                length += 1
            is_adjacent = count > 0 and blocks[count - 1, 0] == i + 1 and blocks[count - 1, 1] == j + 1
            i -= length
            j -= length
            if is_adjacent:
                count -= 1
                length += blocks[count, 2]
            set_block(blocks, count, i + 1, j + 1, length)
            count += 1
    reverse_blocks(blocks[:count])
    return count
