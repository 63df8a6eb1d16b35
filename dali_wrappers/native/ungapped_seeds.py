"""Ungapped local alignments of similar local shape: seeds for long helices, and for chains with few or no SSEs."""

import numpy as np
from numpy.typing import NDArray

from dali_wrappers.compiled.jit import kernel
from dali_wrappers.compiled.simd import (
    LANES,
    allocate_zeros,
    broadcast_scalar,
    extract_lane,
    load_lanes,
    pad_count,
    select_greater,
)
from dali_wrappers.native.blocks import set_block
from dali_wrappers.native.chain_features import LOCAL_SPANS, ChainFeatures
from dali_wrappers.score import Blocks

QUERY_STRIDE = 2
"""The step between the query residues that are scored."""

LARGE_PAIR_CELL_COUNT = 50_000
"""The step is doubled if the product of the two chains' lengths exceeds this."""

MISMATCH_PENALTY = 4.0
"""The cost per unit of difference between log distances. A residue pair scores at most 1."""

DIAGONALS_PER_BAND = 8
"""Adjacent diagonals that yield one seed."""

SHORT_SPAN = LOCAL_SPANS.index(3)
LONG_SPAN = LOCAL_SPANS.index(6)


@kernel
def find_ungapped_seeds(query: ChainFeatures, target: ChainFeatures) -> tuple[NDArray[np.float32], Blocks]:
    """Return the score (0 if none) and the block of the best segment in each band of diagonals."""
    # The target's features, padded on both sides for diagonals that extend past its ends.
    columns = allocate_zeros(4, target.length + 2 * LANES)
    for j in range(target.length):
        columns[0, LANES + j] = target.local_logs[SHORT_SPAN, j]
        columns[1, LANES + j] = target.local_logs[LONG_SPAN, j]
        columns[2, LANES + j] = target.local_weights[LONG_SPAN, j]
        columns[3, LANES + j] = target.unit_weights[j]
    stride_factor = 2 if query.length * target.length > LARGE_PAIR_CELL_COUNT else 1
    stride = QUERY_STRIDE * stride_factor
    band_count = pad_count(query.length + target.length) // DIAGONALS_PER_BAND
    scores = np.zeros(band_count, np.float32)
    blocks = np.zeros((band_count, 3), np.int32)
    for offset in range(-query.length, target.length, LANES):
        running = broadcast_scalar(0)
        start = broadcast_scalar(0)
        best = broadcast_scalar(0)
        best_start = broadcast_scalar(0)
        best_stop = broadcast_scalar(0)
        for i in range(max(0, 1 - LANES - offset), min(query.length, target.length - offset), stride):
            column = LANES + i + offset
            mismatch = abs(load_lanes(columns, (0, column)) - query.local_logs[SHORT_SPAN, i])
            mismatch += abs(load_lanes(columns, (1, column)) - query.local_logs[LONG_SPAN, i])
            gain = load_lanes(columns, (2, column)) * query.local_weights[LONG_SPAN, i] - mismatch * MISMATCH_PENALTY
            start = select_greater(running, 0, start, i)
            running = max(running + gain * (load_lanes(columns, (3, column)) * query.unit_weights[i]), 0)
            best_start = select_greater(running, best, start, best_start)
            best_stop = select_greater(running, best, i + stride, best_stop)
            best = max(running, best)
        for lane in range(LANES):
            band = (offset + query.length + lane) // DIAGONALS_PER_BAND
            score = extract_lane(best, lane) * stride_factor
            if score > scores[band]:
                scores[band] = score
                diagonal = offset + lane
                first = int(extract_lane(best_start, lane))
                stop = min(int(extract_lane(best_stop, lane)), query.length, target.length - diagonal)
                set_block(blocks, band, first, first + diagonal, stop - first)
    return scores, blocks
