"""Match scores: what each residue pair would add to an alignment's score, estimated against anchors taken from it.

A match score is a sum of terms, each of which compares a distance in the query with one in the target. There is a
local term for each of `LOCAL_SPANS`, which approximate the pair's neighbors in its block, and a term for each anchor.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dali_wrappers.compiled.jit import kernel, kernel_no_refcount
from dali_wrappers.compiled.simd import (
    LANES,
    Float32x16,
    allocate_aligned,
    allocate_zeros,
    broadcast_scalar,
    compare_greater,
    load_lanes,
    load_scalar,
    make_ramp,
    pad_count,
    store_lanes,
)
from dali_wrappers.compiled.vectors import get_row_vector
from dali_wrappers.native.approximate_score import compute_log_and_weight
from dali_wrappers.native.blocks import count_pairs
from dali_wrappers.native.chain_features import LOCAL_SPANS, ChainFeatures
from dali_wrappers.native.schedule import Round
from dali_wrappers.score import MIN_BLOCK_LENGTH, TOLERANCE, Blocks, compute_squared_distances

TILE_ROWS = 4
"""Query rows whose match scores are summed together, sharing each load of the target's terms."""

MAX_ANCHORS = 512
"""Longer alignments use a wider anchor spacing. Every block still has at least one anchor."""

MIN_ANCHOR_WEIGHT = 0.2
"""An anchor is skipped for a group of 16 query rows if its distance weight exceeds this in none of them."""

LOCAL_TERM_COUNT = len(LOCAL_SPANS)


class TermBuffers(NamedTuple):
    """Working memory for the match scores of a pair of chains."""

    anchors: NDArray[np.float32]
    """Shape (anchors, 3, 3): the query point; the target point; and the weight, followed by the center and radius of
    the query rows that the anchor excludes."""
    rows: NDArray[np.float32]
    """The log distances and weights of the current 16 query rows, shape (active terms, 2, 16)."""
    active_terms: NDArray[np.int32]
    """The term index of each entry of `rows`."""
    columns: NDArray[np.float32]
    """The log distances and weights of the target: a flattened array of shape (column vectors, terms, 2, 16)."""
    has_columns: NDArray[np.bool_]
    """Whether each column vector of `columns` is up to date."""
    scores: NDArray[np.float32]
    """The match scores of the current tile, shape (TILE_ROWS, padded target residues)."""


@kernel
def allocate_term_buffers(query_length: int, target_length: int) -> TermBuffers:
    """Allocate buffers for any alignment of chains of `query_length` and `target_length` residues."""
    max_terms = LOCAL_TERM_COUNT + MAX_ANCHORS + min(query_length, target_length) // MIN_BLOCK_LENGTH + 1
    return TermBuffers(
        np.empty((max_terms, 3, 3), np.float32),
        allocate_aligned(max_terms * 2 * LANES).reshape((max_terms, 2, LANES)),
        np.empty(max_terms, np.int32),
        allocate_aligned(max_terms * 2 * pad_count(target_length)),
        np.empty(pad_count(target_length) // LANES, np.bool_),
        allocate_zeros(TILE_ROWS, target_length),
    )


@kernel_no_refcount
def select_anchors(
    query: ChainFeatures, target: ChainFeatures, blocks: Blocks, parameters: Round, terms: TermBuffers
) -> int:
    """Write to `terms.anchors` evenly spaced centroids of consecutive pairs of `blocks`, and return their number."""
    for vector in range(len(terms.has_columns)):
        terms.has_columns[vector] = False
    anchors = terms.anchors
    spacing = max(parameters.anchor_spacing, count_pairs(blocks) / MAX_ANCHORS)
    count = 0
    for block in range(len(blocks)):
        i = blocks[block, 0]
        j = blocks[block, 1]
        length = blocks[block, 2]
        segment_count = max(1, int(length / spacing + 0.5))
        width = min(parameters.anchor_width, length)
        for segment in range(segment_count):
            first = min(max(((2 * segment + 1) * length // segment_count - width + 1) // 2, 0), length - width)
            for k in range(3):
                query_sum = np.float32(0)
                target_sum = np.float32(0)
                for offset in range(first, first + width):
                    query_sum += load_scalar(query.chain.xyz, (k, i + offset))
                    target_sum += load_scalar(target.chain.xyz, (k, j + offset))
                anchors[count, 0, k] = query_sum / width
                anchors[count, 1, k] = target_sum / width
            # An anchor would fix the register of its sequence neighbors, so it excludes their rows.
            center = i + first + (width - 1) / 2
            low = center - parameters.exclusion_radius
            high = center + parameters.exclusion_radius
            low = max(min(low, i - 0.5), low - parameters.block_exclusion)
            high = min(max(high, i + length - 0.5), high + parameters.block_exclusion)
            anchors[count, 2, 0] = 2 * length / segment_count
            anchors[count, 2, 1] = (low + high) / 2
            anchors[count, 2, 2] = (high - low) / 2
            count += 1
    return count


@kernel_no_refcount
def compute_column_terms(target: ChainFeatures, anchor_count: int, vector: int, terms: TermBuffers) -> None:
    """Write to `terms.columns` the target's factor of every term, for column vector number `vector`."""
    terms.has_columns[vector] = True
    start = vector * LANES
    offset = vector * (LOCAL_TERM_COUNT + anchor_count) * 2 * LANES
    for term in range(LOCAL_TERM_COUNT + anchor_count):
        if term < LOCAL_TERM_COUNT:
            logs = load_lanes(target.local_logs, (term, start))
            weights = load_lanes(target.local_weights, (term, start))
        else:
            point = get_row_vector(terms.anchors[term - LOCAL_TERM_COUNT], 1)
            logs, weights = compute_log_and_weight(compute_squared_distances(target.chain.xyz, start, point))
        store_lanes(terms.columns, offset + term * 2 * LANES, logs)
        store_lanes(terms.columns, offset + term * 2 * LANES + LANES, weights)


@kernel_no_refcount
def compute_row_terms(
    query: ChainFeatures, anchor_count: int, start: int, parameters: Round, terms: TermBuffers
) -> int:
    """Write to `terms.rows` the query's factor of the active terms of 16 rows from `start`, and return their number."""
    rows = terms.rows
    count = LOCAL_TERM_COUNT if parameters.local_weight else 0
    for term in range(count):
        store_lanes(rows, (term, 0, 0), load_lanes(query.local_logs, (term, start)))
        store_lanes(rows, (term, 1, 0), load_lanes(query.local_weights, (term, start)) * parameters.local_weight)
        terms.active_terms[term] = term
    taper_slope = 1 / parameters.anchor_width
    for anchor in range(anchor_count):
        anchor_weight, center, radius = get_row_vector(terms.anchors[anchor], 2)
        point = get_row_vector(terms.anchors[anchor], 0)
        logs, weights = compute_log_and_weight(compute_squared_distances(query.chain.xyz, start, point))
        taper = min(max((abs(make_ramp(start) - center) - radius) * taper_slope + 0.5, 0), 1)
        store_lanes(rows, (count, 0, 0), logs)
        store_lanes(rows, (count, 1, 0), weights * taper * anchor_weight)
        terms.active_terms[count] = LOCAL_TERM_COUNT + anchor
        count += compare_greater(weights, MIN_ANCHOR_WEIGHT) != 0
    return count


@kernel_no_refcount
def _compute_term(logs: Float32x16, weights: Float32x16, rows: NDArray[np.float32], term: int, row: int) -> Float32x16:
    return (weights * TOLERANCE - abs(logs - rows[term, 0, row]) * weights) * rows[term, 1, row]


@kernel_no_refcount
def compute_tile_scores(
    anchor_count: int, active_count: int, row: int, vector: int, bonus: float, terms: TermBuffers
) -> None:
    """Write to `terms.scores` `bonus` plus the sum of the active terms, for one tile and one column vector.

    Args:
        anchor_count: The result of `select_anchors`.
        active_count: The result of `compute_row_terms`.
        row: Index of the tile's first row among the 16 rows of `terms.rows`.
        vector: Index of the column vector.
        bonus: Constant added to every match score.
        terms: The buffers.
    """
    rows = terms.rows
    scores0 = broadcast_scalar(bonus)
    scores1 = broadcast_scalar(bonus)
    scores2 = broadcast_scalar(bonus)
    scores3 = broadcast_scalar(bonus)
    for term in range(active_count):
        offset = (vector * (LOCAL_TERM_COUNT + anchor_count) + terms.active_terms[term]) * 2 * LANES
        logs = load_lanes(terms.columns, offset)
        weights = load_lanes(terms.columns, offset + LANES)
        scores0 += _compute_term(logs, weights, rows, term, row)
        scores1 += _compute_term(logs, weights, rows, term, row + 1)
        scores2 += _compute_term(logs, weights, rows, term, row + 2)
        scores3 += _compute_term(logs, weights, rows, term, row + 3)
    for tile_row, scores in enumerate((scores0, scores1, scores2, scores3)):
        store_lanes(terms.scores, (tile_row, vector * LANES), scores)
