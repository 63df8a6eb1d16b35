"""The array functions of the networks, in NumPy. `torch_backend` has the same ones, and `backends` selects."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial, reduce
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy import arange, asarray, bincount, concatenate, cos, exp, log, roll, sign, stack, tanh, where  # noqa: F401
from numpy.linalg import cross, vector_norm  # noqa: F401
from numpy.typing import NDArray

from prefilter.blas import limit_to_one_thread  # noqa: F401

type Floats = NDArray[np.float32]
type Indices = NDArray[np.int64]

_LAYER_NORM_EPSILON = 1e-5
"""The default of `torch.nn.LayerNorm`."""

disable_autocast = nullcontext


def build_layers(weights: Mapping[str, NDArray[np.floating]]) -> Any:
    """Return the equivalent of the torch module whose state dictionary is `weights`.

    A `Linear` or `LayerNorm` becomes a function, a `ModuleList` a list, and any other module a namespace.
    """
    if "weight" in weights:
        arrays = {name: np.ascontiguousarray(array.T, np.float32) for name, array in weights.items()}
        return partial(_apply_linear if weights["weight"].ndim == 2 else _apply_layer_norm, **arrays)
    weights_by_child: dict[str, dict[str, NDArray[np.floating]]] = defaultdict(dict)
    for name, array in weights.items():
        child_name, _, suffix = name.partition(".")
        weights_by_child[child_name][suffix] = array
    children = {name: build_layers(child_weights) for name, child_weights in weights_by_child.items()}
    if "0" in children:
        return [children.get(str(index)) for index in range(max(map(int, children)) + 1)]
    return SimpleNamespace(**children)


def _apply_linear(values: Floats, weight: Floats, bias: Floats | None = None) -> Floats:
    result = values.reshape(-1, len(weight)) @ weight
    if bias is not None:
        result += bias
    return result.reshape(*values.shape[:-1], -1)


def _apply_layer_norm(values: Floats, weight: Floats, bias: Floats) -> Floats:
    result = values - values.mean(1, keepdims=True)
    result /= np.sqrt(np.vecdot(result, result)[:, None] / len(weight) + _LAYER_NORM_EPSILON)
    result *= weight
    result += bias
    return result


def to_float(values: NDArray[Any]) -> Floats:
    """Convert `values` to float32."""
    return values.astype(np.float32, copy=False)


def to_numpy(values: Floats) -> Floats:
    """Return `values` as a NumPy array."""
    return values


def apply_relu(values: Floats) -> Floats:
    """Set the negative `values` to 0 in place, and return them."""
    return np.maximum(values, 0, out=values)


def apply_gelu(values: Floats) -> Floats:
    """Multiply `values` by their standard normal distribution function."""
    from scipy.special import ndtr

    return values * ndtr(values)


def apply_sigmoid(values: Floats) -> Floats:
    """Return the logistic function of `values`."""
    from scipy.special import expit

    return expit(values)


def round_values(values: Floats) -> Floats:
    """Round `values` to integers."""
    return np.rint(values)


def take_rows(values: Floats, indices: Indices) -> Floats:
    """Return `values[indices]`."""
    return values.take(indices, axis=0)


def append_row(values: Floats, fill_value: float) -> Floats:
    """Return the matrix `values` with a further row of `fill_value`."""
    return np.vstack([values, np.full_like(values[0], fill_value)])


def list_run_indices(sizes: Indices) -> Indices:
    """Return each index of `sizes` as many times as its size."""
    return np.arange(len(sizes)).repeat(sizes)


def average_runs(values: Floats, sizes: Indices) -> Floats:
    """Return the mean of each consecutive run of rows of `values`. The runs have `sizes`."""
    return np.array([values[run].mean(0) for run in _slice_runs(sizes)])


def sum_weighted_runs(values: Floats, rows: Indices, weights: Floats, sizes: Indices) -> Floats:
    """Sum `values[rows]` over consecutive runs of `sizes`, once for each column of `weights`, and join the sums."""
    return np.array([(weights[run].T @ values[rows[run]]).ravel() for run in _slice_runs(sizes)])


def sum_by_index(values: Floats, indices: Indices, count: int) -> Floats:
    """Return, for each index below `count`, the sum of the rows of `values` that have it in `indices`."""
    sums = np.zeros((count, values.shape[1]), np.float32)
    np.add.at(sums, indices, values)
    return sums


def minimize_by_index(values: Indices, indices: Indices, count: int) -> Indices:
    """Return, for each index below `count`, the least of the `values` that have it in `indices`."""
    minima = np.full(count, values.max())
    np.minimum.at(minima, indices, values)
    return minima


def find_neighbors(points: Floats, sizes: Indices, neighbor_count: int) -> tuple[Floats, Indices]:
    """Return the distances and indices of each point's `neighbor_count` nearest other points in its run.

    `points` has shape (points, 3), in consecutive runs of `sizes`. A missing neighbor has an infinite distance.
    """
    distances = np.full((len(points), neighbor_count), np.inf, np.float32)
    neighbors = np.zeros(distances.shape, np.int64)
    for run in _slice_runs(sizes):
        squares = reduce(np.add, (np.square(column[:, None] - column) for column in points[run].T.copy()))
        np.fill_diagonal(squares, np.inf)
        count = min(neighbor_count, len(squares))
        nearest = squares.argpartition(count - 1)[:, :count]
        distances[run, :count] = np.sqrt(np.take_along_axis(squares, nearest, 1))
        neighbors[run, :count] = nearest + run.start
    return distances, neighbors


def _slice_runs(sizes: Indices) -> list[slice]:
    return [slice(*bounds) for bounds in pairwise([0, *sizes.cumsum().tolist()])]
