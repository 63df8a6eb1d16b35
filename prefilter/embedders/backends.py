"""The two array libraries on which the contact graph and its networks run.

A backend is the module `numpy_backend` or `torch_backend`. Both define the same functions, and shared code otherwise
uses only the operators and methods that both array types have. NumPy serves inference on a CPU, since importing torch
takes longer than a small search. torch serves GPUs and training.
"""

from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import numpy as np

from prefilter.devices import CPU
from prefilter.embedders import numpy_backend

type Array = Any
"""A NumPy array or a torch tensor. NumPy promotes a mix of float32 and int64 to float64, so cast the integers first."""

type Layers = Any
"""A torch module, or the equivalent from `numpy_backend.build_layers`."""


def select_backend(device: str) -> ModuleType:
    """Return the backend for inference on the torch device `device`."""
    return numpy_backend if device == CPU else _import_torch_backend()


def get_backend(array: Array) -> ModuleType:
    """Return the backend of `array`."""
    return numpy_backend if isinstance(array, np.ndarray) else _import_torch_backend()


def _import_torch_backend() -> ModuleType:
    from prefilter.embedders import torch_backend

    return torch_backend


def apply_mlp(layers: Iterable[Layers | None], activation: Callable[[Array], Array], values: Array) -> Array:
    """Apply `layers` to `values` in order. None stands for `activation`, which has an index but no weights."""
    for layer in layers:
        values = activation(values) if layer is None else layer(values)
    return values


def normalize_rows(vectors: Array, min_length: float = 1e-12) -> Array:
    """Divide each row of `vectors` by its length, or by `min_length` if that is greater."""
    return vectors / get_backend(vectors).vector_norm(vectors, axis=1, keepdims=True).clip(min=min_length)


def index_runs(sizes: Array) -> tuple[Array, Array]:
    """For items in consecutive runs of `sizes`, return each item's run and its position in that run."""
    backend = get_backend(sizes)
    runs = backend.list_run_indices(sizes)
    return runs, backend.arange(len(runs), device=runs.device) - compute_run_starts(sizes)[runs]


def compute_run_starts(sizes: Array) -> Array:
    """Return the index of the first item in each of the consecutive runs of `sizes`."""
    return sizes.cumsum(0) - sizes
