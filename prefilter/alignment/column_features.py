"""The features of each aligned residue pair, which the relatedness network reads.

All are symmetric in the two chains, and none depends on residues that are far from the alignment.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from dali_wrappers.compiled.jit import jit_entry_point, kernel, kernel_no_refcount, make_readonly_type
from dali_wrappers.compiled.simd import (
    LANES,
    Float32x16,
    allocate_zeros,
    broadcast_scalar,
    compare_greater,
    load_lanes,
    make_ramp,
    select_greater,
    sqrt_lanes,
    sum_lanes,
)
from dali_wrappers.compiled.vectors import (
    Vector,
    cross_vectors,
    dot_vectors,
    get_column_vector,
    normalize_vector,
    subtract_vectors,
)
from dali_wrappers.score import compute_squared_distances

NEAR_RADIUS = 10.0
FAR_RADIUS = 15.0
"""In Å, between two C-alpha atoms in contact."""

MAX_LOCAL_SEPARATION = 10
"""Residues up to this far apart in the sequence are not a contact."""

WINDOW_RADIUS = 4
"""The number of columns on each side that are a column's sequence neighbors."""

MAX_COORDINATE = 8.0
"""In Å. The position of a residue's second neighbor is clipped to this, which only a chain break exceeds."""

_RESIDUE_WIDTH = 12
_NEIGHBOR_WIDTH = 12
_GAP_WIDTH = 3
FEATURE_COUNT = 2 * _RESIDUE_WIDTH + _NEIGHBOR_WIDTH + _GAP_WIDTH + 2


class _Side(NamedTuple):
    """The aligned residues of one chain. Each array has a column for each, padded to a multiple of `LANES`."""

    positions: NDArray[np.float32]
    """Shape (3, columns)."""
    axes: NDArray[np.float32]
    """The three axes of the local frame, shape (9, columns). The first points approximately along the side chain."""
    features: NDArray[np.float32]
    """The local shape and the contacts, shape (_RESIDUE_WIDTH, columns)."""


@kernel_no_refcount
def _load_offsets(xyz: NDArray[np.float32], start: int, origin: Vector) -> tuple[Float32x16, Float32x16, Float32x16]:
    return (
        load_lanes(xyz, (0, start)) - origin[0],
        load_lanes(xyz, (1, start)) - origin[1],
        load_lanes(xyz, (2, start)) - origin[2],
    )


@kernel_no_refcount
def _project_offsets(offsets: tuple[Float32x16, Float32x16, Float32x16], axis: Vector) -> Float32x16:
    return offsets[0] * axis[0] + offsets[1] * axis[1] + offsets[2] * axis[2]


@kernel_no_refcount
def _describe_shape(xyz: NDArray[np.float32], length: int, residue: int, side: _Side, column: int) -> None:
    """Set the frame, and the first seven features: the bond angle, and the two second neighbors in that frame."""
    center = max(min(residue, length - 2), min(1, length - 1))
    origin = get_column_vector(xyz, 0, center)
    incoming = normalize_vector(subtract_vectors(origin, get_column_vector(xyz, 0, max(center - 1, 0))))
    outgoing = normalize_vector(subtract_vectors(get_column_vector(xyz, 0, min(center + 1, length - 1)), origin))
    outward = normalize_vector(subtract_vectors(incoming, outgoing))
    normal = normalize_vector(cross_vectors(incoming, outgoing))
    side.features[0, column] = dot_vectors(incoming, outgoing)
    for index, axis in enumerate((outward, normal, cross_vectors(outward, normal))):
        for coordinate in range(3):
            side.axes[3 * index + coordinate, column] = axis[coordinate]
        for end, neighbor in enumerate((max(center - 2, 0), min(center + 2, length - 1))):
            value = dot_vectors(subtract_vectors(get_column_vector(xyz, 0, neighbor), origin), axis)
            side.features[1 + 2 * index + end, column] = min(max(value, -MAX_COORDINATE), MAX_COORDINATE)


@kernel_no_refcount
def _describe_contacts(chain: NDArray[np.float32], residue: int, side: _Side, column: int) -> None:
    """Set the last five features: three contact counts, and the aligned fractions of the near and the far contacts.

    `chain` has rows of x, y and z, then 1 for each residue, then 1 for each aligned residue.
    """
    origin = get_column_vector(chain, 0, residue)
    outward = get_column_vector(side.axes, 0, column)
    near = far = facing = aligned_near = aligned_far = broadcast_scalar(0)
    for start in range(0, chain.shape[1], LANES):
        squares = compute_squared_distances(chain, start, origin)
        if not compare_greater(broadcast_scalar(FAR_RADIUS**2), squares):
            continue
        is_close = select_greater(FAR_RADIUS**2, squares, load_lanes(chain, (3, start)), 0)
        is_far = select_greater(abs(make_ramp(start - residue)), MAX_LOCAL_SEPARATION, is_close, 0)
        is_near = select_greater(NEAR_RADIUS**2, squares, is_far, 0)
        facing += select_greater(_project_offsets(_load_offsets(chain, start, origin), outward), 0, is_close, 0)
        near += is_near
        far += is_far
        aligned_near += is_near * load_lanes(chain, (4, start))
        aligned_far += is_far * load_lanes(chain, (4, start))
    near_count = sum_lanes(near)
    far_count = sum_lanes(far)
    side.features[7, column] = math.sqrt(near_count)
    side.features[8, column] = math.sqrt(far_count)
    side.features[9, column] = math.sqrt(sum_lanes(facing))
    side.features[10, column] = (sum_lanes(aligned_near) + 1) / (near_count + 1)
    side.features[11, column] = (sum_lanes(aligned_far) + 1) / (far_count + 1)


@kernel
def _describe_side(ca: NDArray[np.float32], residues: NDArray[np.int32]) -> _Side:
    chain = allocate_zeros(5, len(ca))
    for residue in range(len(ca)):
        for coordinate in range(3):
            chain[coordinate, residue] = ca[residue, coordinate]
        chain[3, residue] = 1
    for residue in residues:
        if not 0 <= residue < len(ca):
            raise ValueError("an aligned residue lies outside its chain")
        chain[4, residue] = 1
    count = len(residues)
    side = _Side(allocate_zeros(3, count), allocate_zeros(9, count), allocate_zeros(_RESIDUE_WIDTH, count))
    for column in range(count):
        residue = int(residues[column])
        for coordinate in range(3):
            side.positions[coordinate, column] = ca[residue, coordinate]
        _describe_shape(chain, len(ca), residue, side, column)
        _describe_contacts(chain, residue, side, column)
    return side


@kernel_no_refcount
def _compare_neighbors(
    query: _Side, target: _Side, scores: NDArray[np.float32], count: int, column: int, output: NDArray[np.float32]
) -> None:
    """Write how well the other columns agree, as seen from `column`: those in its window, near it, and far from it.

    Two columns agree in their distance, and in the position of one in the other's frame. `scores` are the columns'
    substitution scores, of shape (1, padded columns).
    """
    query_origin = get_column_vector(query.positions, 0, column)
    target_origin = get_column_vector(target.positions, 0, column)
    local = local_frame = local_distance = local_score = broadcast_scalar(0)
    near = near_frame = near_distance = near_score = near_angle = broadcast_scalar(0)
    far = far_frame = far_distance = broadcast_scalar(0)
    for start in range(0, count, LANES):
        q = _load_offsets(query.positions, start, query_origin)
        t = _load_offsets(target.positions, start, target_origin)
        a = sqrt_lanes(compute_squared_distances(query.positions, start, query_origin))
        b = sqrt_lanes(compute_squared_distances(target.positions, start, target_origin))
        squared_error = broadcast_scalar(0)
        for row in range(0, 9, 3):
            error = _project_offsets(q, get_column_vector(query.axes, row, column))
            error = error - _project_offsets(t, get_column_vector(target.axes, row, column))
            squared_error += error * error
        angle_error = broadcast_scalar(0)
        for row in range(3):
            angle_error += load_lanes(query.axes, (row, start)) * query.axes[row, column]
            angle_error = angle_error - load_lanes(target.axes, (row, start)) * target.axes[row, column]
        distance = min(a, b)
        tolerance = 1 + distance * distance * 0.06
        frame_agreement = tolerance / (tolerance + squared_error)
        distance_agreement = broadcast_scalar(1) / (1 + (a - b) * (a - b))

        separation = abs(make_ramp(start - column))
        is_other = select_greater(count, make_ramp(start), min(separation, 1.0), 0)
        is_nonlocal = select_greater(separation, WINDOW_RADIUS, is_other, 0)
        is_local = is_other - is_nonlocal
        is_near = select_greater(NEAR_RADIUS, distance, is_nonlocal, 0)
        is_far = select_greater(2 * NEAR_RADIUS, distance, is_nonlocal, 0) - is_near
        local += is_local
        local_frame += is_local * frame_agreement
        local_distance += is_local * distance_agreement
        local_score += is_local * load_lanes(scores, (0, start))
        near += is_near
        near_frame += is_near * frame_agreement
        near_distance += is_near * distance_agreement
        near_score += is_near * load_lanes(scores, (0, start))
        near_angle += is_near * abs(angle_error)
        far += is_far
        far_frame += is_far * frame_agreement
        far_distance += is_far * distance_agreement

    local_count, near_count, far_count = sum_lanes(local) + 1, sum_lanes(near) + 1, sum_lanes(far) + 1
    for index, total in enumerate((local_frame, local_distance, local_score)):
        output[index] = sum_lanes(total) / local_count
    for index, total in enumerate((near_frame, near_distance, near_score, near_angle)):
        output[3 + index] = sum_lanes(total) / near_count
    output[7] = sum_lanes(far_frame) / far_count
    output[8] = sum_lanes(far_distance) / far_count
    output[9] = math.sqrt(near_count)
    output[10] = math.sqrt(far_count)
    output[11] = scores[0, column]


@kernel_no_refcount
def _describe_gaps(pairs: NDArray[np.int32], output: NDArray[np.float32]) -> None:
    """Add the gaps at both ends of each column's block, weighted by closeness: presence, size and length difference."""
    count = pairs.shape[1]
    for step in (1, -1):
        first = 0 if step == 1 else count - 1
        gap_column = first
        size = difference = 0.0
        for column in range(first, first + step * count, step):
            if column != first:
                query_gap = abs(pairs[0, column] - pairs[0, column - step]) - 1
                target_gap = abs(pairs[1, column] - pairs[1, column - step]) - 1
                if query_gap or target_gap:
                    gap_column = column
                    size = math.log(1 + min(query_gap, target_gap))
                    difference = math.log(1 + abs(query_gap - target_gap))
            weight = 1 / (1 + abs(column - gap_column))
            output[column, 0] += weight
            output[column, 1] += weight * size
            output[column, 2] += weight * difference


@kernel_no_refcount
def _is_in_ranges(residue: int, ranges: NDArray[np.int32]) -> bool:
    is_inside = False
    for index in range(len(ranges)):
        is_inside |= ranges[index, 0] <= residue < ranges[index, 1]
    return is_inside


@kernel
def _list_pairs(blocks: NDArray[np.int32]) -> NDArray[np.int32]:
    """The compiled form of `expand_blocks`, whose NumPy calls would add a quarter to this module's time."""
    pairs = np.empty((2, blocks[:, 2].sum()), np.int32)
    column = 0
    for block in range(len(blocks)):
        for step in range(blocks[block, 2]):
            pairs[0, column] = blocks[block, 0] + step
            pairs[1, column] = blocks[block, 1] + step
            column += 1
    return pairs


_MATRIX_TYPE = make_readonly_type(types.float32, 2)
_INDEX_TYPE = make_readonly_type(types.int32, 2)
_CHAIN_TYPES = _MATRIX_TYPE, make_readonly_type(types.uint8), _INDEX_TYPE


@jit_entry_point(*_CHAIN_TYPES, *_CHAIN_TYPES, _INDEX_TYPE, _MATRIX_TYPE)
def compute_column_features(
    query_ca: NDArray[np.float32],
    query_codes: NDArray[np.uint8],
    query_ranges: NDArray[np.int32],
    target_ca: NDArray[np.float32],
    target_codes: NDArray[np.uint8],
    target_ranges: NDArray[np.int32],
    blocks: NDArray[np.int32],
    substitution_scores: NDArray[np.float32],
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Describe each column of an alignment.

    Args:
        query_ca: The query's coordinates, shape (residues, 3).
        query_codes: The index of each of its residues in `substitution_scores`.
        query_ranges: The residue ranges of its unit that gave Z, shape (ranges, 2).
        target_ca: The same for the target.
        target_codes: The same for the target.
        target_ranges: The same for the target.
        blocks: Rows of query start, target start and length.
        substitution_scores: The score of each two residue types.

    Returns:
        The features, shape (columns, FEATURE_COUNT), and each column's flat index in `substitution_scores`.

    Raises:
        ValueError: If a block lies outside its chain.
    """
    pairs = _list_pairs(blocks)
    count = pairs.shape[1]
    query = _describe_side(query_ca, pairs[0])
    target = _describe_side(target_ca, pairs[1])
    scores = allocate_zeros(1, count)
    code_pairs = np.empty(count, np.int64)
    features = np.zeros((count, FEATURE_COUNT), np.float32)
    for column in range(count):
        i, j = pairs[0, column], pairs[1, column]
        code_pairs[column] = query_codes[i] * len(substitution_scores) + target_codes[j]
        scores[0, column] = substitution_scores[query_codes[i], target_codes[j]]
        features[column, -2] = query_codes[i] == target_codes[j] and scores[0, column] > 0
        features[column, -1] = _is_in_ranges(i, query_ranges) and _is_in_ranges(j, target_ranges)
    for column in range(count):
        for row in range(_RESIDUE_WIDTH):
            features[column, row] = query.features[row, column] + target.features[row, column]
            features[column, _RESIDUE_WIDTH + row] = abs(query.features[row, column] - target.features[row, column])
        _compare_neighbors(query, target, scores, count, column, features[column, 2 * _RESIDUE_WIDTH :])
    _describe_gaps(pairs, features[:, 2 * _RESIDUE_WIDTH + _NEIGHBOR_WIDTH :])
    return features, code_pairs
