"""Reading the cut of a circular permutation from a superposition."""

import numpy as np
from numba import types
from numpy.typing import NDArray

from dali_wrappers.alignment import Alignment
from dali_wrappers.chain import Chain
from dali_wrappers.compiled.jit import jit_entry_point, kernel, make_readonly_type
from dali_wrappers.score import Blocks

MAX_MATCH_DISTANCE = 5.0
"""In Å, between a superposed target residue and the nearest query residue, with which it may be aligned."""

MIN_RUN_LENGTH = 3
MAX_RUN_COUNT = 64
"""A cut is chosen from at most so many diagonal runs of close residue pairs: the longest."""

MIN_CUT_GAIN = 0.08
"""A cut must put this fraction more of the close pairs in sequence order than the cuts that were already aligned."""


def find_cut(query: Chain, target: Chain, alignment: Alignment, aligned_cut: int) -> int:
    """Return the index of the residue with which the query should start, or 0 if no new cut is worth aligning.

    Args:
        query: The original query.
        target: The target.
        alignment: Supplies the superposition.
        aligned_cut: The cut with which `alignment` was found; 0 for a sequential one.
    """
    superposed = (target.ca @ alignment.rotation.T + alignment.translation).astype(np.float32)
    return _find_cut(np.ascontiguousarray(query.ca.T, np.float32), superposed, aligned_cut)


@kernel
def _find_close_runs(query_xyz: NDArray[np.float32], target_ca: NDArray[np.float32]) -> Blocks:
    """Pair each target residue with the nearest of the query, and return the diagonal runs in target order."""
    runs = np.empty((len(target_ca), 3), np.int32)
    distances = np.empty(query_xyz.shape[1], np.float32)
    count = 0
    for j in range(len(target_ca)):
        x, y, z = target_ca[j, 0], target_ca[j, 1], target_ca[j, 2]
        for i in range(len(distances)):
            distances[i] = (query_xyz[0, i] - x) ** 2 + (query_xyz[1, i] - y) ** 2 + (query_xyz[2, i] - z) ** 2
        nearest = -1
        min_distance = np.float32(MAX_MATCH_DISTANCE**2)
        for i in range(len(distances)):
            if distances[i] < min_distance:
                nearest = i
                min_distance = distances[i]
        if nearest < 0:
            continue
        if count and nearest - runs[count - 1, 0] == j - runs[count - 1, 1] == runs[count - 1, 2]:
            runs[count - 1, 2] += 1
        else:
            runs[count, 0] = nearest
            runs[count, 1] = j
            runs[count, 2] = 1
            count += 1
    return runs[:count]


@kernel
def _keep_long_runs(runs: Blocks) -> Blocks:
    """Overwrite `runs` with at most `MAX_RUN_COUNT` of its longest, in the same order."""
    min_length = MIN_RUN_LENGTH
    while min_length == MIN_RUN_LENGTH or len(runs) > MAX_RUN_COUNT:
        count = 0
        for run in range(len(runs)):
            for column in range(3):
                runs[count, column] = runs[run, column]
            count += runs[run, 2] >= min_length
        runs = runs[:count]
        min_length += 1
    return runs


@kernel
def _chain_runs(runs: Blocks, cut: int, length: int) -> tuple[int, int]:
    """Return the most pairs of `runs` that ascend in a query of `length` rotated to `cut`, and the last such run."""
    stops = np.empty(len(runs), np.int64)
    totals = np.empty(len(runs), np.int64)
    best_run = 0
    for run in range(len(runs)):
        start = (runs[run, 0] - cut) % length
        stops[run] = min(start + runs[run, 2], length)
        previous_total = 0
        for previous in range(run):
            if stops[previous] <= start + 1:
                previous_total = max(previous_total, totals[previous])
        totals[run] = previous_total + stops[run] - start
        if totals[run] > totals[best_run]:
            best_run = run
    return totals[best_run], best_run


@jit_entry_point(make_readonly_type(types.float32, 2), make_readonly_type(types.float32, 2), types.int64)
def _find_cut(query_xyz: NDArray[np.float32], target_ca: NDArray[np.float32], aligned_cut: int) -> int:
    length = query_xyz.shape[1]
    runs = _keep_long_runs(_find_close_runs(query_xyz, target_ca))
    if len(runs) == 0:
        return 0
    aligned_total = max(_chain_runs(runs, np.int64(0), length)[0], _chain_runs(runs, aligned_cut, length)[0])
    best_total = (1 + MIN_CUT_GAIN) * aligned_total
    cut = 0
    for first in range(len(runs)):
        total, last = _chain_runs(runs, np.int64(runs[first, 0]), length)
        if total > best_total:
            best_total = total
            # The query residues between the last run and the first are shared as the target's two ends can take them.
            gap = max(length - (runs[last, 0] - runs[first, 0]) % length - runs[last, 2], 0)
            head = runs[first, 1] + 1
            tail = len(target_ca) - runs[last, 1] - runs[last, 2] + 1
            cut = (runs[first, 0] - gap * head // (head + tail)) % length
    return cut
