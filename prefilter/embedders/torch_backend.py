"""The array functions of the networks, in torch. `numpy_backend` documents those that both have."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from threading import Lock

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, arange, asarray, bincount, concatenate, cos, exp, log, roll, sign, stack, tanh, where  # noqa: F401
from torch.linalg import cross, vector_norm  # noqa: F401
from torch.nn import functional

_THREAD_LOCK = Lock()
_saved_thread_counts: list[int] = []
"""torch's original thread count, once for each thread that is inside `limit_to_one_thread`."""

apply_gelu = functional.gelu
apply_relu = torch.relu_
apply_sigmoid = torch.sigmoid
list_run_indices = torch.repeat_interleave
to_float = Tensor.float


@contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """Make torch single-threaded in the block, so that it rounds as on a worker. The block is reentrant."""
    with _THREAD_LOCK:
        _saved_thread_counts.append(_saved_thread_counts[0] if _saved_thread_counts else torch.get_num_threads())
        torch.set_num_threads(1)
    try:
        yield
    finally:
        with _THREAD_LOCK:
            thread_count = _saved_thread_counts.pop()
            if not _saved_thread_counts:
                torch.set_num_threads(thread_count)


def disable_autocast(values: Tensor) -> AbstractContextManager[object]:
    """Return a context in which the device of `values` computes in single precision."""
    return torch.autocast(values.device.type, enabled=False)


def to_numpy(values: Tensor) -> NDArray[np.float32]:
    return values.numpy(force=True)


def round_values(values: Tensor) -> Tensor:
    """Round `values` to integers, with the gradient of the identity."""
    return values.detach().round() + (values - values.detach())


def take_rows(values: Tensor, indices: Tensor) -> Tensor:
    return values.index_select(0, indices.flatten()).unflatten(0, indices.shape)


def append_row(values: Tensor, fill_value: float) -> Tensor:
    return functional.pad(values, (0, 0, 0, 1), value=fill_value)


def average_runs(values: Tensor, sizes: Tensor) -> Tensor:
    return torch.segment_reduce(values, "mean", lengths=sizes, unsafe=True)


def sum_weighted_runs(values: Tensor, rows: Tensor, weights: Tensor, sizes: Tensor) -> Tensor:
    starts = sizes.cumsum(0) - sizes
    sums = [
        functional.embedding_bag(rows, values, starts, mode="sum", per_sample_weights=column)
        for column in weights.T.contiguous()
    ]
    return torch.cat(sums, dim=1)


def sum_by_index(values: Tensor, indices: Tensor, count: int) -> Tensor:
    return values.new_zeros(count, values.shape[1]).index_add(0, indices, values)


def minimize_by_index(values: Tensor, indices: Tensor, count: int) -> Tensor:
    return values.new_zeros(count).scatter_reduce(0, indices, values, "amin", include_self=False)


def find_neighbors(points: Tensor, sizes: Tensor, neighbor_count: int) -> tuple[Tensor, Tensor]:
    """Search all runs in a fixed number of operations, each padded to the largest with points at infinity."""
    runs = torch.repeat_interleave(sizes, output_size=len(points))
    starts = (sizes.cumsum(0) - sizes)[runs]
    positions = torch.arange(len(points), device=points.device) - starts
    padded = points.new_full((3, len(sizes), max(int(sizes.max()), neighbor_count)), torch.inf)
    padded[:, runs, positions] = points.T
    squares = points.new_zeros(len(points), padded.shape[2])
    for axis, coordinates in enumerate(padded):
        squares += coordinates[runs].sub_(points[:, axis, None]).square_()
    nearest = squares.scatter_(1, positions[:, None], torch.inf).topk(neighbor_count, largest=False)
    return nearest.values.sqrt(), nearest.indices.where(nearest.values.isfinite(), 0) + starts[:, None]
