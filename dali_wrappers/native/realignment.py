"""One refinement step: the best alignment under the match scores that a previous alignment defines."""

from typing import NamedTuple

import numpy as np

from dali_wrappers.compiled.jit import kernel, kernel_no_refcount
from dali_wrappers.compiled.simd import LANES, broadcast_scalar, store_lanes
from dali_wrappers.native.chain_features import ChainFeatures
from dali_wrappers.native.dynamic_programming import (
    COMPLETE,
    UNREACHABLE,
    PathBuffers,
    advance_row,
    allocate_path_buffers,
    compute_band,
    initialize_columns,
    trace_back_path,
)
from dali_wrappers.native.match_scores import (
    TILE_ROWS,
    TermBuffers,
    allocate_term_buffers,
    compute_column_terms,
    compute_row_terms,
    compute_tile_scores,
    select_anchors,
)
from dali_wrappers.native.schedule import Round
from dali_wrappers.score import Blocks


class PairWorkspace(NamedTuple):
    """A pair of chains and the working memory for realigning them."""

    query: ChainFeatures
    target: ChainFeatures
    terms: TermBuffers
    paths: PathBuffers


@kernel
def allocate_workspace(query: ChainFeatures, target: ChainFeatures) -> PairWorkspace:
    """Allocate the working memory for `query` and `target`."""
    terms = allocate_term_buffers(query.length, target.length)
    return PairWorkspace(query, target, terms, allocate_path_buffers(query.length, target.length))


@kernel_no_refcount
def realign_blocks(pair: PairWorkspace, blocks: Blocks, parameters: Round, result: Blocks) -> int:
    """Write to `result` the best alignment against anchors from `blocks`, and return its number of blocks."""
    query, target, terms, paths = pair
    anchor_count = select_anchors(query, target, blocks, parameters, terms)
    start_tile, stop_tile = compute_band(blocks, query.length, target.length, parameters, paths)
    next_vector = max(paths.band[start_tile, 0] - 1, 0)
    active_count = 0
    terms_row = -1
    for tile in range(start_tile, stop_tile):
        start_vector = paths.band[tile, 0]
        stop_vector = paths.band[tile, 1]
        row = tile * TILE_ROWS
        complete_score = paths.states[COMPLETE, next_vector * LANES - 1] if tile > start_tile else np.float32(0)
        for vector in range(next_vector, stop_vector):
            initialize_columns(vector, complete_score, paths)
        next_vector = stop_vector
        if start_vector == stop_vector:
            continue
        if row - row % LANES != terms_row:
            terms_row = row - row % LANES
            active_count = compute_row_terms(query, anchor_count, terms_row, parameters, terms)
        for vector in range(start_vector, stop_vector):
            if paths.band[tile, 2] <= vector < paths.band[tile, 3]:
                for tile_row in range(TILE_ROWS):
                    store_lanes(terms.scores, (tile_row, vector * LANES), broadcast_scalar(UNREACHABLE))
                continue
            if not terms.has_columns[vector]:
                compute_column_terms(target, anchor_count, vector, terms)
            compute_tile_scores(anchor_count, active_count, row % LANES, vector, parameters.match_bonus, terms)
        for i in range(row, min(row + TILE_ROWS, query.length)):
            advance_row(i, terms.scores, parameters.block_penalty, paths)
    last_row = min(stop_tile * TILE_ROWS, query.length) - 1
    return trace_back_path(start_tile * TILE_ROWS, last_row, target.length - 1, paths, result)
