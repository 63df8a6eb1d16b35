"""The format of an embedder's weights: a safetensors file with JSON metadata."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefilter.errors import InputError

WEIGHTS_FILE = "embedder.safetensors"
"""The name of the weights in the output directory of `train`."""

METADATA_KEY = "dali-prefilter"
"""The safetensors metadata key whose JSON value describes the weights."""

TRAINED_ON = "trained_on"
"""The name of the tensor that holds a hash of each training sequence."""

METHOD_VERSION = 1
"""The graph embedder's version. Increment it whenever the same weights would give other vectors."""


def read_weights_metadata(path: Path) -> dict[str, Any]:
    """Read the JSON metadata of the weights at `path`. Raises `InputError` if the file is damaged or has none."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            return json.loads((file.metadata() or {})[METADATA_KEY])
    except (OSError, SafetensorError, KeyError):
        raise InputError(path, "is damaged, or is not an embedder from `dali-prefilter train`") from None


def read_layer_weights(path: Path) -> dict[str, NDArray[np.floating]]:
    """Read the weights and biases at `path`, without the file's other tensors."""
    from safetensors import safe_open

    with safe_open(path, "numpy") as file:
        return {name: file.get_tensor(name) for name in list(file.keys()) if name.endswith((".weight", ".bias"))}
