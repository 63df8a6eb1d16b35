"""DALI's score and Z (Holm and Sander 1993, 1998), and the superposition of an alignment."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from dali_wrappers.alignment import NO_ALIGNMENT, Alignment, UnitPair
from dali_wrappers.chain import PreparedChain
from dali_wrappers.compiled.jit import jit_entry_point, kernel, kernel_no_refcount
from dali_wrappers.compiled.simd import (
    LANES,
    Float32x16,
    allocate_aligned,
    allocate_zeros,
    broadcast_scalar,
    load_lanes,
    load_scalar,
    make_ramp,
    select_greater,
    sqrt_lanes,
    store_lanes,
)
from dali_wrappers.compiled.vectors import Vector

TOLERANCE = 0.2
"""The relative difference between two distances at which their score is zero."""

ENVELOPE = 400.0
"""In Å². A pair of distances with mean m is weighted by exp(-m² / ENVELOPE)."""

MIN_BLOCK_LENGTH = 4
"""The minimum number of residue pairs in a block of an alignment."""

MIN_Z = -2.0
"""The Z of a score of zero. Lower values are clipped to it."""

type Blocks = NDArray[np.int32]
"""Rows of query start, target start and length, in sequence order, shape (blocks, 3)."""


class PackedChains(NamedTuple):
    """Concatenated arrays of several chains: the input of compiled code."""

    ca: NDArray[np.float32]
    leaves: NDArray[np.int16]
    spans: NDArray[np.int16]
    offsets: NDArray[np.int64]
    """Each chain's first residue index and first unit index, then the totals, shape (chains + 1, 2)."""


PACKED_CHAINS_TYPE = types.NamedTuple(
    [types.float32[:, ::1], types.int16[::1], types.int16[:, ::1], types.int64[:, ::1]], PackedChains
)


class PackedChainView(NamedTuple):
    """The coordinates and units of one chain of a `PackedChains`."""

    xyz: NDArray[np.float32]
    """C-alpha coordinates in Å, shape (3, padded residues). The padding repeats the last residue."""
    leaves: NDArray[np.int16]
    spans: NDArray[np.int16]
    unit_sizes: NDArray[np.int32]
    """The number of residues in each unit."""


class ScoredAlignment(NamedTuple):
    """An alignment as compiled code returns it, before superposition."""

    blocks: Blocks
    score: float
    z: float
    moments: NDArray[np.float64]
    """The result of `compute_moments`."""
    query_unit_ranges: NDArray[np.int32]
    target_unit_ranges: NDArray[np.int32]


def pack_chains(chains: Sequence[PreparedChain]) -> PackedChains:
    """Concatenate the arrays of `chains`.

    Raises:
        ValueError: A chain's arrays have inconsistent shapes. Compiled code does no bounds checking.
    """
    for chain, secondary, (leaves, spans) in chains:
        if not (chain.ca.shape == (len(secondary), 3) and len(secondary) == len(leaves) > 0 and len(spans)):
            raise ValueError(
                f"{chain.id}: inconsistent chain: ca has shape {chain.ca.shape}, secondary has length "
                f"{len(secondary)}, units.leaves has length {len(leaves)} and units.spans has length {len(spans)}"
            )
    return PackedChains(
        np.ascontiguousarray(np.concatenate([prepared.chain.ca for prepared in chains]), np.float32),
        np.concatenate([prepared.units.leaves for prepared in chains], dtype=np.int16),
        np.ascontiguousarray(np.concatenate([prepared.units.spans for prepared in chains]), np.int16),
        np.cumsum([(0, 0), *((len(units.leaves), len(units.spans)) for _, _, units in chains)], axis=0),
    )


@kernel
def get_chain_view(chains: PackedChains, index: int) -> PackedChainView:
    """Extract chain number `index` from `chains`."""
    start = chains.offsets[index, 0]
    stop = chains.offsets[index + 1, 0]
    ca = chains.ca[start:stop]
    leaves = chains.leaves[start:stop]
    spans = chains.spans[chains.offsets[index, 1] : chains.offsets[index + 1, 1]]
    xyz = allocate_zeros(3, len(ca) + LANES)
    for axis in range(3):
        for residue in range(xyz.shape[1]):
            xyz[axis, residue] = ca[min(residue, len(ca) - 1), axis]
    unit_sizes = np.empty(len(spans), np.int32)
    for unit in range(len(spans)):
        start_leaf = spans[unit, 0]
        stop_leaf = spans[unit, 1]
        size = 0
        for residue in range(len(leaves)):
            size += (leaves[residue] >= start_leaf) & (leaves[residue] < stop_leaf)
        unit_sizes[unit] = size
    return PackedChainView(xyz, leaves, spans, unit_sizes)


@kernel_no_refcount
def compute_z_score(score: float, query_size: int, target_size: int) -> float:
    """Return the Z of `score` for two units of `query_size` and `target_size` residues (Holm and Sander 1998)."""
    length = math.sqrt(float(query_size) * target_size)
    x = min(length, 400.0)
    mean = 7.9494 + x * (0.70852 + x * (2.5895e-4 - x * 1.9156e-6)) + length - x
    return (score - mean) / max(1.0, 0.5 * mean)


@kernel_no_refcount
def compute_squared_distances(xyz: NDArray[np.float32], start: int, point: Vector) -> Float32x16:
    """Return the squared distances from `point` to the 16 columns of `xyz` that begin at `start`."""
    dx = load_lanes(xyz, (0, start)) - point[0]
    dy = load_lanes(xyz, (1, start)) - point[1]
    dz = load_lanes(xyz, (2, start)) - point[2]
    return dx * dx + dy * dy + dz * dz


@kernel_no_refcount
def compute_elastic_score(a: Float32x16, b: Float32x16) -> Float32x16:
    """Return the score of query distances `a` against target distances `b`, both in Å, to float32 precision."""
    mean = (a + b) * 0.5 + 1e-12
    # exp(8 t) is the eighth power of the Taylor series of exp(t). Where that is inaccurate, the weight is under 1e-4.
    t = min(mean * mean * (1 / (8 * ENVELOPE)), 8.0)
    root = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t * (1 / 720))))))
    root = root * root
    root = root * root
    return (TOLERANCE * mean - abs(a - b)) / (mean * root * root)


@kernel
def _gather_aligned_runs(
    query: PackedChainView, target: PackedChainView, blocks: Blocks
) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.int32]]:
    """Return the aligned coordinates of both chains, and the runs of pairs that stay within one leaf of each chain.

    A run is a row of its first pair index, query leaf and target leaf. A final row holds the number of pairs.
    """
    pair_count = 0
    for block in range(len(blocks)):
        pair_count += blocks[block, 2]
    query_xyz = allocate_zeros(3, pair_count + LANES)
    target_xyz = allocate_zeros(3, pair_count + LANES)
    runs = np.empty((pair_count + 1, 3), np.int32)
    pair = 0
    run = 0
    for block in range(len(blocks)):
        i = blocks[block, 0]
        j = blocks[block, 1]
        length = blocks[block, 2]
        for step in range(0, length, LANES):
            for axis in range(3):
                store_lanes(query_xyz, (axis, pair + step), load_lanes(query.xyz, (axis, i + step)))
                store_lanes(target_xyz, (axis, pair + step), load_lanes(target.xyz, (axis, j + step)))
        for step in range(length):
            query_leaf = query.leaves[i + step]
            target_leaf = target.leaves[j + step]
            if run == 0 or query_leaf != runs[run - 1, 1] or target_leaf != runs[run - 1, 2]:
                runs[run, 0] = pair + step
                runs[run, 1] = query_leaf
                runs[run, 2] = target_leaf
                run += 1
        pair += length
    runs[run, 0] = pair_count
    return query_xyz, target_xyz, runs[: run + 1]


@kernel_no_refcount
def _compute_distance_rows(
    xyz: NDArray[np.float32], start: int, first_row: int, stop_row: int, distances: NDArray[np.float32]
) -> None:
    """Write to `distances` a vector for each point from `first_row` to `stop_row`, against 16 points from `start`."""
    for row in range(first_row, stop_row):
        point = (load_scalar(xyz, (0, row)), load_scalar(xyz, (1, row)), load_scalar(xyz, (2, row)))
        store_lanes(distances, (row - first_row) * LANES, sqrt_lanes(compute_squared_distances(xyz, start, point)))


@kernel
def _score_run_pairs(
    query_xyz: NDArray[np.float32], target_xyz: NDArray[np.float32], runs: NDArray[np.int32]
) -> NDArray[np.float64]:
    """Return a lower triangular matrix: the score between two runs, in both orders, or within a run on the diagonal."""
    scores = np.empty((len(runs) - 1, len(runs) - 1))
    sums = np.empty(query_xyz.shape[1], np.float32)
    query_distances = allocate_aligned(query_xyz.shape[1] * LANES)
    target_distances = allocate_aligned(query_xyz.shape[1] * LANES)
    for run in range(len(runs) - 1):
        first = runs[run, 0]
        stop = runs[run + 1, 0]
        for start in range(0, stop, LANES):
            # Separate short loops overlap their square roots and divisions better than one long loop.
            first_row = max(first, start)
            _compute_distance_rows(query_xyz, start, first_row, stop, query_distances)
            _compute_distance_rows(target_xyz, start, first_row, stop, target_distances)
            column_sums = broadcast_scalar(0)
            for row in range(first_row, stop):
                a = load_lanes(query_distances, (row - first_row) * LANES)
                b = load_lanes(target_distances, (row - first_row) * LANES)
                # A term counts twice, unless the loop also visits its transpose: in the same run and the same vector.
                weight = select_greater(first, make_ramp(start), 2, 1) if row < start + LANES else broadcast_scalar(2)
                column_sums += weight * compute_elastic_score(a, b)
            store_lanes(sums, start, column_sums)
        for other in range(run + 1):
            score = 0.0
            for pair in range(runs[other, 0], runs[other + 1, 0]):
                score += load_scalar(sums, pair)
            scores[run, other] = score
    return scores


@kernel
def score_block_pairs(query: PackedChainView, target: PackedChainView, blocks: Blocks) -> NDArray[np.float64]:
    """Return the lower triangular matrix of the score between each two of `blocks`, and within each."""
    query_xyz, target_xyz, _ = _gather_aligned_runs(query, target, blocks)
    runs = np.zeros((len(blocks) + 1, 3), np.int32)
    for block in range(len(blocks)):
        runs[block + 1, 0] = runs[block, 0] + blocks[block, 2]
    return _score_run_pairs(query_xyz, target_xyz, runs)


@kernel
def score_blocks(query: PackedChainView, target: PackedChainView, blocks: Blocks) -> tuple[float, float]:
    """Return the score and Z of `blocks`. Z is the maximum over pairs of units, of the aligned pairs inside both."""
    score, z, _, _ = find_best_units(query, target, blocks)
    return score, z


@kernel
def find_best_units(query: PackedChainView, target: PackedChainView, blocks: Blocks) -> tuple[float, float, int, int]:
    """Return the score and Z of `blocks`, and the indices of the query's and the target's unit that give that Z."""
    query_xyz, target_xyz, runs = _gather_aligned_runs(query, target, blocks)
    scores = _score_run_pairs(query_xyz, target_xyz, runs)
    query_runs = np.empty(len(scores), np.int32)
    shared_runs = np.empty(len(scores), np.int32)
    total_score = 0.0
    best_z = MIN_Z
    best_query_unit = 0
    best_target_unit = 0
    for query_unit in range(len(query.spans)):
        query_run_count = 0
        for run in range(len(scores)):
            query_runs[query_run_count] = run
            leaf = runs[run, 1]
            query_run_count += (leaf >= query.spans[query_unit, 0]) & (leaf < query.spans[query_unit, 1])
        for target_unit in range(len(target.spans) if query_run_count else 0):
            shared_count = 0
            for index in range(query_run_count):
                shared_runs[shared_count] = query_runs[index]
                leaf = runs[query_runs[index], 2]
                shared_count += (leaf >= target.spans[target_unit, 0]) & (leaf < target.spans[target_unit, 1])
            if shared_count:
                score = 0.0
                for row in range(shared_count):
                    for column in range(row + 1):
                        score += load_scalar(scores, (shared_runs[row], shared_runs[column]))
                z = compute_z_score(score, query.unit_sizes[query_unit], target.unit_sizes[target_unit])
                if z > best_z:
                    best_z = z
                    best_query_unit = query_unit
                    best_target_unit = target_unit
                if query_unit == 0 and target_unit == 0:
                    total_score = score
    return total_score, best_z, best_query_unit, best_target_unit


@kernel_no_refcount
def _is_in_unit(chain: PackedChainView, unit: int, residue: int) -> bool:
    return (chain.leaves[residue] >= chain.spans[unit, 0]) & (chain.leaves[residue] < chain.spans[unit, 1])


@kernel
def _list_unit_ranges(chain: PackedChainView, unit: int) -> NDArray[np.int32]:
    """Return the half-open ranges of residue indices that `unit` consists of, shape (ranges, 2)."""
    length = len(chain.leaves)
    bounds = np.empty(length + 1, np.int32)
    count = 0
    for residue in range(length + 1):
        if (residue < length and _is_in_unit(chain, unit, residue)) != (count % 2 == 1):
            bounds[count] = residue
            count += 1
    ranges = np.empty((count // 2, 2), np.int32)
    for index in range(count):
        ranges[index // 2, index % 2] = bounds[index]
    return ranges


@kernel
def compute_moments(
    query: PackedChainView, target: PackedChainView, blocks: Blocks, query_unit: int, target_unit: int
) -> NDArray[np.float64]:
    """Return the sums of v vᵀ, with v = (1, query xyz, target xyz), shape (2, 7, 7).

    The first sum is over the pairs of `blocks` that lie outside one of the two units, and the second over the others.
    """
    sums = np.zeros((2, 7, 7))
    v = np.ones(7)
    for block in range(len(blocks)):
        for step in range(blocks[block, 2]):
            i = blocks[block, 0] + step
            j = blocks[block, 1] + step
            part = int(_is_in_unit(query, query_unit, i) & _is_in_unit(target, target_unit, j))
            for axis in range(3):
                v[1 + axis] = query.xyz[axis, i]
                v[4 + axis] = target.xyz[axis, j]
            for row in range(7):
                for column in range(7):
                    sums[part, row, column] += v[row] * v[column]
    return sums


@kernel
def score_alignment(query: PackedChainView, target: PackedChainView, blocks: Blocks) -> ScoredAlignment:
    """Return a copy of `blocks` with its score, Z, moments and best units."""
    score, z, query_unit, target_unit = find_best_units(query, target, blocks)
    moments = compute_moments(query, target, blocks, query_unit, target_unit)
    return ScoredAlignment(
        blocks.copy(), score, z, moments, _list_unit_ranges(query, query_unit), _list_unit_ranges(target, target_unit)
    )


def superpose_alignments(results: Sequence[ScoredAlignment]) -> list[Alignment]:
    """Add the superposition and the unit pair to each of `results`, in one batched computation."""
    moments = np.array([result.moments for result in results])
    rotations, translations, rmsds = _fit_superpositions(moments.sum(axis=1))
    unit_rmsds = _fit_superpositions(moments[:, 1])[2]
    unit_lalis = moments[:, 1, 0, 0].astype(int).tolist()
    return [
        Alignment(
            result.blocks,
            result.z,
            result.score,
            rmsds[index],
            rotations[index],
            translations[index],
            UnitPair(result.query_unit_ranges, result.target_unit_ranges, unit_lalis[index], unit_rmsds[index]),
        )
        if len(result.blocks)
        else NO_ALIGNMENT
        for index, result in enumerate(results)
    ]


def _fit_superpositions(moments: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64], list[float]]:
    """Return the least-squares rotations, translations and RMSDs (Kabsch 1976) for `moments` of shape (n, 7, 7)."""
    moments = moments / np.maximum(moments[:, :1, :1], 1)
    centers = moments[:, 0, 1:]
    covariance = moments[:, 1:, 1:] - centers[:, :, None] * centers[:, None, :]
    left, singular_values, right = np.linalg.svd(covariance[:, :3, 3:])
    handedness = np.sign(np.linalg.det(left @ right))
    left[:, :, 2] *= handedness[:, None]
    singular_values[:, 2] *= handedness
    rotations = left @ right
    translations = centers[:, :3] - (rotations @ centers[:, 3:, None])[:, :, 0]
    rmsds = np.sqrt(np.maximum(np.trace(covariance, axis1=1, axis2=2) - 2 * singular_values.sum(axis=1), 0))
    return rotations, translations, rmsds.tolist()


@jit_entry_point(PACKED_CHAINS_TYPE, types.int32[:, ::1])
def _score_packed_pair(chains: PackedChains, blocks: Blocks) -> ScoredAlignment:
    # A literal index would make Numba compile `get_chain_view` once for each value.
    return score_alignment(get_chain_view(chains, np.int64(0)), get_chain_view(chains, np.int64(1)), blocks)


def evaluate(query: PreparedChain, target: PreparedChain, blocks: Blocks) -> Alignment:
    """Score and superpose a given alignment.

    Args:
        query: The chain that stays fixed.
        target: The chain that is superposed on `query`.
        blocks: Rows of query start, target start and length, shape (blocks, 3). Residue indices start at 0.

    Raises:
        ValueError: A block does not lie inside both chains.
    """
    blocks = np.array(blocks, np.int32, order="C").reshape(-1, 3)
    stops = blocks[:, :2].astype(np.int64) + blocks[:, 2:]
    if (blocks < 0).any() or (stops > (len(query.chain.ca), len(target.chain.ca))).any():
        raise ValueError(f"a block lies outside {query.chain.id} or {target.chain.id}")
    return superpose_alignments([_score_packed_pair(pack_chains([query, target]), blocks)])[0]
