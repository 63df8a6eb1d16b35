"""Running the token network on chains."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from dali_wrappers import PreparedChain
from prefilter.embedders.backends import Layers, select_backend
from prefilter.embedders.batches import map_in_batches
from prefilter.embedders.contact_graph import STRIDE, Trace, build_graph
from prefilter.tokens.forward import encode_graph
from prefilter.tokens.layout import ROW_WIDTH, TOKEN_WIDTH
from prefilter.tokens.token_set import TokenSet

FIRST_NODE_OFFSET = 1
"""The residue index of a chain's first token."""


def encode_chains(network: Layers, chains: Sequence[PreparedChain], device: str, *, as_queries: bool) -> TokenSet:
    """Encode `chains` with `network`, which is on `device` and in its backend."""
    encode = partial(_encode_together, network, device=device, as_queries=as_queries)
    with select_backend(device).limit_to_one_thread():
        return TokenSet.from_arrays(map_in_batches(encode, chains, [len(chain.chain) for chain in chains], device))


def _encode_together(
    network: Layers, chains: Sequence[PreparedChain], device: str, *, as_queries: bool
) -> list[NDArray[np.int8]]:
    """Return each chain's array, as `layout` describes it, from one forward pass."""
    backend = select_backend(device)
    traces = [Trace.with_states(chain, None) for chain in chains]
    counts = np.array([len(range(FIRST_NODE_OFFSET, len(chain.chain), STRIDE)) for chain in chains])
    graph = build_graph(traces, [FIRST_NODE_OFFSET] * len(traces), backend, device)
    tokens = encode_graph(network, graph, backend.asarray(counts, device=device), as_queries=as_queries)
    headers = np.zeros((len(chains), ROW_WIDTH), np.int8)
    headers[:, :TOKEN_WIDTH] = backend.to_numpy(tokens.headers)
    rows = np.split(backend.to_numpy(tokens.rows).astype(np.int8), counts.cumsum()[:-1])
    return [np.vstack(parts) for parts in zip(headers, rows, strict=True)]
