"""The default embedder: a network over the C-alpha contact graph, with a vector for each unit of a chain."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dali_wrappers import PreparedChain
from prefilter.devices import CPU
from prefilter.embedders import numpy_backend
from prefilter.embedders.backends import Layers, select_backend
from prefilter.embedders.base import Embedder
from prefilter.embedders.contact_graph import STRIDE, Trace, build_graph
from prefilter.embedders.esm import Esm2
from prefilter.embedders.graph_forward import embed_graph
from prefilter.embedders.weights import METHOD_VERSION, read_layer_weights, read_weights_metadata
from prefilter.errors import InputError
from prefilter.resources import DATA_DIRECTORY
from prefilter.storage.files import compute_checksum

SHIPPED_WEIGHTS = DATA_DIRECTORY / "graph.safetensors"

SECONDS_PER_CHAIN = 10e-3
"""The approximate CPU time for a chain of 300 residues, without the language model."""


@dataclass(frozen=True)
class GraphEmbedder(Embedder):
    """The graph network with the weights at `path`."""

    name: str = "graph"
    path: Path = SHIPPED_WEIGHTS
    runs_on_gpu = True

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """The training settings stored with the weights. Raises `InputError` if the weights cannot be used."""
        metadata = read_weights_metadata(self.path)
        if metadata["method"] != METHOD_VERSION:
            raise InputError(self.path, "was trained by another version of dali-prefilter; run train again")
        return metadata

    @property
    def uses_language_model(self) -> bool:
        return self.metadata["language_model"]

    @cached_property
    def fingerprint(self) -> str:
        fingerprint = f"graph-{METHOD_VERSION}-{compute_checksum(self.path)}"
        if self.uses_language_model:
            return f"{fingerprint}, on {Esm2.fingerprint}"
        return fingerprint

    @property
    def seconds_per_chain(self) -> float:
        return inf if self.uses_language_model else SECONDS_PER_CHAIN

    def fetch_weights(self) -> None:
        """Download ESM-2, if the network reads its states."""
        if self.uses_language_model:
            Esm2().fetch_weights()

    def embed_batch(self, batch: Sequence[PreparedChain], device: str) -> list[NDArray[np.float32]]:
        """Return the vectors of each chain in `batch`, shape (units, dimensions), computed on `device`.

        A unit's vector is the mean over its chain's `STRIDE` graphs.
        """
        backend = select_backend(device)
        traces = list(map(Trace.with_states, batch, self._compute_states(batch, device)))
        with backend.limit_to_one_thread():
            graph = build_graph(traces, np.arange(STRIDE).repeat(len(traces)).tolist(), backend, device)
            vectors = backend.to_numpy(embed_graph(_load_layers(self, self.fingerprint, device), graph))
        means = vectors.reshape(STRIDE, -1, vectors.shape[1]).mean(0)
        return np.split(means, np.cumsum([len(trace.spans) for trace in traces[:-1]], dtype=int))

    def _compute_states(self, batch: Sequence[PreparedChain], device: str) -> Sequence[NDArray[np.float32] | None]:
        if not self.uses_language_model:
            return [None] * len(batch)
        from prefilter.embedders.torch_backend import limit_to_one_thread

        with limit_to_one_thread():
            return Esm2().compute_states([prepared.chain.sequence for prepared in batch], device)


@lru_cache(maxsize=2)
def _load_layers(embedder: GraphEmbedder, fingerprint: str, device: str) -> Layers:
    """Load the network once for each process. `fingerprint` invalidates the cache when the file changes."""
    if device == CPU:
        return numpy_backend.build_layers(read_layer_weights(embedder.path))
    from prefilter.embedders.graph_network import load_network

    return load_network(embedder.path, embedder.uses_language_model).requires_grad_(False).to(device)
