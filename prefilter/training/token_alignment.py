"""The token alignment of `prefilter.tokens.layout`, differentiable along each pair's best path."""

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

from prefilter.tokens.forward import TokenTensors
from prefilter.tokens.layout import (
    DOT_OFFSET,
    DOT_SHIFT,
    EXTEND_COLUMN,
    GAP_OPENING,
    INDEX_BITS,
    MATCH,
    OPEN_COLUMN,
    QUERY_GAP,
    TARGET_GAP,
    TOKEN_WIDTH,
)

MAX_PATH_STEPS = 768
"""Steps beyond this many from a path's end get no gradient."""


@njit(nogil=True)
def find_best_paths(
    dots: NDArray[np.float32],
    query_costs: NDArray[np.int32],
    target_costs: NDArray[np.int32],
    extents: NDArray[np.int64],
    max_steps: int,
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """The CPU counterpart of `prefilter.tokens.triton_alignment.align_pairs`, with the same arguments and results."""
    scores = np.empty(len(extents), np.int32)
    paths = np.full((len(extents), max_steps), -1, np.int32)
    for pair in range(len(extents)):
        first_row, row_count, first_column, column_count = extents[pair]
        rows = query_costs[first_row:]
        columns = target_costs[first_column:]
        match = np.zeros((row_count + 1, column_count + 1), np.int32)
        gap = np.zeros_like(match)
        for i in range(row_count):
            for j in range(column_count):
                substitution = (np.int32(dots[first_row + i, first_column + j]) + DOT_OFFSET) >> DOT_SHIFT
                match[i + 1, j + 1] = max(match[i, j], gap[i, j]) + substitution
                opened = match[i + 1, j + 1] - rows[i, 1] - columns[j, 1]
                gap[i + 1, j + 1] = max(0, opened, gap[i, j + 1] - rows[i, 0], gap[i + 1, j] - columns[j, 0])
        i, j = divmod(match[1:, 1:].argmax(), column_count)
        scores[pair] = match[i + 1, j + 1]
        step_type = MATCH
        for step in range(max_steps):
            paths[pair, step] = (((step_type << INDEX_BITS) + i) << INDEX_BITS) + j
            i -= step_type in (MATCH, QUERY_GAP)
            j -= step_type in (MATCH, TARGET_GAP)
            value = gap[i + 1, j + 1]
            if step_type == GAP_OPENING or (step_type == MATCH and match[i + 1, j + 1] > value):
                step_type = MATCH
            elif value == 0:
                break
            elif value == match[i + 1, j + 1] - rows[i, 1] - columns[j, 1]:
                step_type = GAP_OPENING
            else:
                step_type = QUERY_GAP if value == gap[i, j + 1] - rows[i, 0] else TARGET_GAP
    return scores, paths


def align_tokens(queries: TokenTensors, targets: TokenTensors, pairs: Tensor) -> Tensor:
    """Return the alignment score of `pairs`, shape (2, pairs): indices into `queries` and `targets`."""
    max_steps = MAX_PATH_STEPS if torch.is_grad_enabled() else 0
    with torch.no_grad():
        dots = queries.rows[:, :TOKEN_WIDTH] @ targets.rows[:, :TOKEN_WIDTH].T
        costs = [side.rows[:, TOKEN_WIDTH:].int().contiguous() for side in (queries, targets)]
        spans = [torch.stack([side.counts.cumsum(0) - side.counts, side.counts], dim=1) for side in (queries, targets)]
        extents = torch.cat([spans[0][pairs[0]], spans[1][pairs[1]]], dim=1)
    if dots.is_cuda:
        from prefilter.tokens.triton_alignment import align_pairs

        scores, paths = align_pairs(dots, costs[0], costs[1], extents, max_steps)
    else:
        arrays = find_best_paths(dots.numpy(), costs[0].numpy(), costs[1].numpy(), extents.numpy(), max_steps)
        scores, paths = map(torch.from_numpy, arrays)

    pair_indices, step_indices = (paths >= 0).nonzero(as_tuple=True)
    steps = paths[pair_indices, step_indices]
    step_types = steps >> 2 * INDEX_BITS
    query_rows = queries.rows.index_select(0, extents[pair_indices, 0] + (steps >> INDEX_BITS) % 2**INDEX_BITS)
    target_rows = targets.rows.index_select(0, extents[pair_indices, 2] + steps % 2**INDEX_BITS)
    terms_by_type = [
        (query_rows * target_rows)[:, :TOKEN_WIDTH].sum(1) / 2**DOT_SHIFT,
        -query_rows[:, EXTEND_COLUMN],
        -target_rows[:, EXTEND_COLUMN],
        -query_rows[:, OPEN_COLUMN] - target_rows[:, OPEN_COLUMN],
    ]
    terms = torch.stack(terms_by_type, dim=1).gather(1, step_types[:, None].long())[:, 0]
    path_sums = terms.new_zeros(len(scores)).index_add(0, pair_indices, terms)
    return scores.clamp(min=0) + (path_sums - path_sums.detach())
