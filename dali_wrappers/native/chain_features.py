"""Features of one chain: its secondary structure elements (SSEs), their axes, its local shape and its unit weights."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dali_wrappers.compiled.jit import kernel, kernel_no_refcount
from dali_wrappers.compiled.simd import (
    LANES,
    allocate_zeros,
    broadcast_scalar,
    load_lanes,
    make_ramp,
    select_greater,
    sqrt_lanes,
    store_lanes,
)
from dali_wrappers.compiled.vectors import dot_vectors, get_column_vector, subtract_vectors
from dali_wrappers.constants import MAX_BOND_LENGTH
from dali_wrappers.native.approximate_score import compute_log_and_weight
from dali_wrappers.score import PackedChainView

LOOP = ord("L")
STRAND = ord("E")

MIN_HELIX_LENGTH = 4
MIN_STRAND_LENGTH = 3


LOCAL_SPANS = (2, 3, 4, 6)
"""The sequence separations whose C-alpha distances describe local shape."""


class ChainFeatures(NamedTuple):
    """What the search needs of one chain. Two-dimensional float arrays have a column for each residue, and padding."""

    chain: PackedChainView
    length: int
    breaks: NDArray[np.int32]
    """The index of each residue that follows a chain break."""
    sses: NDArray[np.int32]
    """The helices and strands: rows of start, stop and whether it is a strand."""
    sse_indices: NDArray[np.int32]
    """The SSE index of each residue; -1 in loops."""
    axis: NDArray[np.float32]
    """The smoothed backbone in Å (rows 0 to 2) and its unit direction (rows 3 to 5)."""
    local_logs: NDArray[np.float32]
    """The log distance across each of `LOCAL_SPANS`, centered on the residue."""
    local_weights: NDArray[np.float32]
    """The weight of that distance; 0 where the span extends past a break or an end of the chain."""
    unit_weights: NDArray[np.float32]
    """sqrt(100 / size of the residue's smallest unit): the same score gives a higher Z in a smaller unit."""


@kernel_no_refcount
def compute_distance(xyz: NDArray[np.float32], i: int, j: int) -> float:
    """Return the distance between columns `i` and `j` of `xyz`."""
    offset = subtract_vectors(get_column_vector(xyz, 0, i), get_column_vector(xyz, 0, j))
    return math.sqrt(dot_vectors(offset, offset))


@kernel
def _find_breaks(xyz: NDArray[np.float32], length: int) -> NDArray[np.int32]:
    breaks = np.empty(length, np.int32)
    count = 0
    for i in range(1, length):
        breaks[count] = i
        count += compute_distance(xyz, i - 1, i) > MAX_BOND_LENGTH
    return breaks[:count]


@kernel
def _find_sses(secondary: NDArray[np.uint8], breaks: NDArray[np.int32]) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    sses = np.empty((len(secondary), 3), np.int32)
    sse_indices = np.empty(len(secondary), np.int32)
    count = 0
    start = 0
    next_break = 0
    for stop in range(1, len(secondary) + 1):
        is_break = next_break < len(breaks) and breaks[next_break] == stop
        next_break += is_break
        if stop == len(secondary) or is_break or secondary[stop] != secondary[start]:
            is_strand = secondary[start] == STRAND
            min_length = MIN_STRAND_LENGTH if is_strand else MIN_HELIX_LENGTH
            is_sse = secondary[start] != LOOP and stop - start >= min_length
            for i in range(start, stop):
                sse_indices[i] = count if is_sse else -1
            if is_sse:
                sses[count, 0] = start
                sses[count, 1] = stop
                sses[count, 2] = is_strand
                count += 1
            start = stop
    return sses[:count], sse_indices


@kernel
def _compute_axis(
    xyz: NDArray[np.float32], length: int, breaks: NDArray[np.int32], sses: NDArray[np.int32]
) -> NDArray[np.float32]:
    axis = allocate_zeros(6, length + LANES)
    for k in range(3):
        # These smoothing weights cancel both the winding of a helix and the pleat of a strand.
        for i in range(2, length - 2, LANES):
            inner = load_lanes(xyz, (k, i - 1)) + load_lanes(xyz, (k, i)) + load_lanes(xyz, (k, i + 1))
            outer = load_lanes(xyz, (k, i - 2)) + load_lanes(xyz, (k, i + 2))
            store_lanes(axis, (k, i), inner * 0.25 + outer * 0.125)
        for i in range(min(2, length)):
            axis[k, i] = xyz[k, i]
            axis[k, length - 1 - i] = xyz[k, length - 1 - i]
        for residue in breaks:
            for i in range(max(residue - 2, 0), min(residue + 2, length)):
                axis[k, i] = xyz[k, i]
        for sse in range(len(sses)):
            start = sses[sse, 0]
            stop = sses[sse, 1]
            for i in range(start, stop):
                axis[3 + k, i] = axis[k, min(i + 2, stop - 1)] - axis[k, max(i - 2, start)]
    for i in range(0, length, LANES):
        x = load_lanes(axis, (3, i))
        y = load_lanes(axis, (4, i))
        z = load_lanes(axis, (5, i))
        scale = 1 / sqrt_lanes(x * x + y * y + z * z + 1e-6)
        for k in range(3, 6):
            store_lanes(axis, (k, i), load_lanes(axis, (k, i)) * scale)
    return axis


@kernel
def _compute_local_shape(
    xyz: NDArray[np.float32], length: int, breaks: NDArray[np.int32]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    local_logs = allocate_zeros(len(LOCAL_SPANS), length + LANES)
    local_weights = allocate_zeros(len(LOCAL_SPANS), length + LANES)
    for row, span in enumerate(LOCAL_SPANS):
        for i in range(0, length - span, LANES):
            squares = broadcast_scalar(0)
            for k in range(3):
                differences = load_lanes(xyz, (k, i + span)) - load_lanes(xyz, (k, i))
                squares += differences * differences
            logs, weights = compute_log_and_weight(squares)
            store_lanes(local_logs, (row, i + span // 2), logs)
            store_lanes(local_weights, (row, i + span // 2), select_greater(length - span, make_ramp(i), weights, 0))
        for residue in breaks:
            for i in range(max(residue - span, 0), residue):
                local_weights[row, i + span // 2] = 0
    return local_logs, local_weights


@kernel
def _compute_unit_weights(chain: PackedChainView) -> NDArray[np.float32]:
    leaf_weights = np.zeros(chain.spans[0, 1], np.float32)
    for unit in range(len(chain.spans)):
        for leaf in range(chain.spans[unit, 0], chain.spans[unit, 1]):
            leaf_weights[leaf] = max(leaf_weights[leaf], np.sqrt(100 / chain.unit_sizes[unit]))
    weights = np.empty(len(chain.leaves), np.float32)
    for residue in range(len(weights)):
        weights[residue] = leaf_weights[chain.leaves[residue]]
    return weights


@kernel
def compute_chain_features(chain: PackedChainView, secondary: NDArray[np.uint8]) -> ChainFeatures:
    """Compute the features of `chain`, given the ASCII code of H, E or L for each residue in `secondary`."""
    length = len(secondary)
    breaks = _find_breaks(chain.xyz, length)
    sses, sse_indices = _find_sses(secondary, breaks)
    axis = _compute_axis(chain.xyz, length, breaks, sses)
    logs, weights = _compute_local_shape(chain.xyz, length, breaks)
    return ChainFeatures(chain, length, breaks, sses, sse_indices, axis, logs, weights, _compute_unit_weights(chain))


@kernel
def sample_sse_residues(features: ChainFeatures, spacing: tuple[int, int]) -> NDArray[np.int32]:
    """Return evenly spaced residues of each SSE, about `spacing[0]` apart in helices and `spacing[1]` in strands."""
    sses = features.sses
    residues = np.empty(features.length, np.int32)
    count = 0
    for sse in range(len(sses)):
        start = sses[sse, 0]
        length = sses[sse, 1] - start
        segment_count = max(1, int(length / spacing[sses[sse, 2]] + 0.5))
        for segment in range(segment_count):
            residues[count] = start + (2 * segment + 1) * length // (2 * segment_count)
            count += 1
    return residues[:count]
