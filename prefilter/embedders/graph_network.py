"""The graph embedder's layers in torch, and its weights file. `graph_forward` has the forward pass."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from prefilter.embedders import esm
from prefilter.embedders.contact_graph import EDGE_FEATURES, NODE_FEATURES, Graph
from prefilter.embedders.graph_forward import MOMENT_COUNT, embed_graph
from prefilter.embedders.weights import METADATA_KEY, METHOD_VERSION, TRAINED_ON
from prefilter.storage.files import write_atomically

WIDTH = 128
EDGE_WIDTH = 48
LAYER_COUNT = 3
HEAD_WIDTH = 384
DIMENSIONS = 64

# The attribute names of `Layer` and `Network` are the tensor names in stored weights, so they must not change.


def create_mlp(*layers: nn.Module | None) -> nn.ModuleList:
    """Return `layers` as the argument of `backends.apply_mlp`, in which None stands for the activation."""
    return nn.ModuleList(layers)  # type: ignore[arg-type]


class Layer(nn.Module):
    """One round of message passing."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.edge = nn.Linear(EDGE_WIDTH, EDGE_WIDTH, bias=False)
        self.ends = nn.Linear(WIDTH, 2 * EDGE_WIDTH)
        self.update = create_mlp(nn.Linear(WIDTH + EDGE_WIDTH, WIDTH), None, nn.Linear(WIDTH, WIDTH))


class Network(nn.Module):
    """Message passing, pooling over each unit, and a residual head."""

    def __init__(self, language: bool) -> None:
        """If `language` is true, the node features include ESM-2's states."""
        super().__init__()
        self.node = nn.Linear(NODE_FEATURES + (esm.HIDDEN_SIZE if language else 0), WIDTH)
        self.edge = nn.Linear(EDGE_FEATURES, EDGE_WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYER_COUNT))
        self.norm = nn.LayerNorm(WIDTH)
        self.detect = nn.Linear(WIDTH, 2 * WIDTH)
        self.size = nn.Linear(2, HEAD_WIDTH)
        self.gather = nn.Linear(MOMENT_COUNT * 2 * WIDTH, HEAD_WIDTH)
        self.mix = create_mlp(
            nn.LayerNorm(HEAD_WIDTH), nn.Linear(HEAD_WIDTH, HEAD_WIDTH), None, nn.Linear(HEAD_WIDTH, HEAD_WIDTH)
        )
        self.out = nn.Linear(HEAD_WIDTH, DIMENSIONS)

    def forward(self, graph: Graph) -> Tensor:
        """Return a vector of length 1 for each unit of `graph`, shape (units, DIMENSIONS)."""
        return embed_graph(self, graph)


def save_network(network: Network, path: Path, metadata: dict[str, Any], trained_on: NDArray[np.uint64]) -> None:
    """Write `network` to `path` in half precision, with JSON `metadata` and the sequence hashes `trained_on`."""
    from safetensors.torch import save

    weights = {name: tensor.cpu().half() for name, tensor in network.state_dict().items()}
    weights[TRAINED_ON] = torch.from_numpy(trained_on)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(weights, {METADATA_KEY: json.dumps({"method": METHOD_VERSION} | metadata)}))


def load_network(path: Path, language: bool) -> Network:
    """Read the network at `path`. `language` says whether it was trained with ESM-2's states."""
    from safetensors.torch import load_file

    network = Network(language)
    network.load_state_dict({name: tensor for name, tensor in load_file(path).items() if name != TRAINED_ON})
    return network
