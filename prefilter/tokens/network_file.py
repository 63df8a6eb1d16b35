"""Writing a token model's weights file from a torch network, and reading it back into one."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save

from dali_wrappers import PreparedChain
from prefilter.devices import CPU
from prefilter.embedders.numpy_backend import build_layers
from prefilter.embedders.weights import METADATA_KEY, TRAINED_ON
from prefilter.storage.files import write_atomically
from prefilter.tokens.encoding import encode_chains
from prefilter.tokens.network import TokenNetwork
from prefilter.tokens.weights import BACKGROUND_ROWS, BACKGROUND_STARTS, METHOD_KEY, METHOD_VERSION


def load_network(path: Path) -> TokenNetwork:
    """Load the network of a file that `save_model` wrote."""
    network = TokenNetwork()
    weights = load_file(path)
    network.load_state_dict({name: weights[name] for name in network.state_dict()})
    return network


def save_model(
    network: TokenNetwork,
    path: Path,
    metadata: dict[str, Any],
    sequence_hashes: NDArray[np.uint64],
    background_chains: Sequence[PreparedChain],
) -> None:
    """Write the file of a `TokenModel` atomically.

    Args:
        network: Its weights are stored in float16.
        path: The output file.
        metadata: JSON-serializable values that describe the training run.
        sequence_hashes: Becomes `TokenModel.sequence_hashes`.
        background_chains: The chains whose tokens become `TokenModel.background`.
    """
    tensors = {name: value.cpu().half() for name, value in network.state_dict().items()}
    rounded_network = build_layers({name: tensor.numpy() for name, tensor in tensors.items()})
    background = encode_chains(rounded_network, background_chains, CPU, as_queries=False)
    arrays = {
        TRAINED_ON: sequence_hashes,
        BACKGROUND_ROWS: background.rows,
        BACKGROUND_STARTS: background.starts,
    }
    tensors |= {name: torch.from_numpy(array) for name, array in arrays.items()}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(tensors, {METADATA_KEY: json.dumps({METHOD_KEY: METHOD_VERSION} | metadata)}))
