"""Geometric features of a C-alpha trace: the input of the contact network."""

import math

import numpy as np
from numba import types
from numpy.typing import NDArray

from dali_wrappers.compiled.jit import jit_entry_point, kernel, kernel_no_refcount, make_readonly_type
from dali_wrappers.compiled.vectors import (
    cross_vectors,
    dot_vectors,
    get_row_vector,
    normalize_vector,
    subtract_vectors,
)
from dali_wrappers.constants import MAX_BOND_LENGTH

MAX_CONTACT_DISTANCE = 10.0
"""In Å between C-alpha atoms. More distant residues account for 0.8% of the atomic contacts."""

MAX_NEIGHBORS = 48
"""The maximum number of later residues paired with one residue. Real chains have under 30; this bounds the work."""


SIDE_CHAIN_OFFSETS = (1.8, 1.2)
"""In Å: the offsets of the virtual side chain atom along the outward bisector and along the normal of the backbone."""

FEATURE_COUNT = 28


@kernel_no_refcount
def _compute_distance(points: NDArray[np.float32], a: int, b: int) -> float:
    x = points[a, 0] - points[b, 0]
    y = points[a, 1] - points[b, 1]
    z = points[a, 2] - points[b, 2]
    return math.sqrt(x * x + y * y + z * z)


@kernel
def _compute_reference_points(ca: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return four rows for each residue: its C-alpha, the previous and next (itself at a break), and its side chain."""
    points = np.empty((4 * len(ca), 3), np.float32)
    for i in range(len(ca)):
        before = i - 1 if i > 0 and _compute_distance(ca, i, i - 1) < MAX_BOND_LENGTH else i
        after = i + 1 if i + 1 < len(ca) and _compute_distance(ca, i, i + 1) < MAX_BOND_LENGTH else i
        center = get_row_vector(ca, i)
        incoming = subtract_vectors(center, get_row_vector(ca, before))
        outgoing = subtract_vectors(get_row_vector(ca, after), center)
        bisector = normalize_vector(subtract_vectors(incoming, outgoing))
        normal = normalize_vector(cross_vectors(outgoing, incoming))
        for k in range(3):
            points[4 * i, k] = center[k]
            points[4 * i + 1, k] = ca[before, k]
            points[4 * i + 2, k] = ca[after, k]
            points[4 * i + 3, k] = center[k] + SIDE_CHAIN_OFFSETS[0] * bisector[k] + SIDE_CHAIN_OFFSETS[1] * normal[k]
    return points


@jit_entry_point(make_readonly_type(types.float32, 2))
def compute_pair_features(ca: NDArray[np.float32]) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """Find the residue pairs within `MAX_CONTACT_DISTANCE`, and compute their features.

    Args:
        ca: C-alpha coordinates in Å, shape (residues, 3).

    Returns:
        Residue indices, shape (pairs, 2), and features scaled to about unit size, shape (pairs, 28).
    """
    pairs = np.empty((MAX_NEIGHBORS * len(ca), 2), np.int32)
    count = 0
    for i in range(len(ca)):
        limit = count + MAX_NEIGHBORS
        for j in range(i + 1, len(ca)):
            offset = subtract_vectors(get_row_vector(ca, j), get_row_vector(ca, i))
            if dot_vectors(offset, offset) < MAX_CONTACT_DISTANCE**2 and count < limit:
                pairs[count, 0] = i
                pairs[count, 1] = j
                count += 1
    points = _compute_reference_points(ca)
    features = np.empty((count, FEATURE_COUNT), np.float32)
    for pair in range(count):
        i = pairs[pair, 0]
        j = pairs[pair, 1]
        distance = _compute_distance(ca, i, j)
        features[pair, 0] = (distance - 7) / 2
        for column in range(1, 16):
            features[pair, column] = (_compute_distance(points, 4 * i + column // 4, 4 * j + column % 4) - distance) / 2
        for separation in range(1, 7):
            features[pair, 15 + separation] = j - i == separation
        for end, residue in enumerate((i, j)):
            features[pair, 22 + 3 * end] = max(_compute_distance(points, 4 * residue + 1, 4 * residue + 2) - 6, -2) * 2
            features[pair, 23 + 3 * end] = _compute_distance(ca, max(residue - 2, 0), min(residue + 1, len(ca) - 1))
            features[pair, 24 + 3 * end] = _compute_distance(ca, max(residue - 1, 0), min(residue + 2, len(ca) - 1))
            for column in range(23 + 3 * end, 25 + 3 * end):
                features[pair, column] = (min(features[pair, column], 12) - 8) / 2
    return pairs[:count], features
