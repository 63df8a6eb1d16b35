"""The forward pass of `graph_network.Network`, from a contact graph to a vector for each unit, on either backend."""

from math import pi

from prefilter.embedders.backends import Array, Layers, apply_mlp, get_backend, index_runs, normalize_rows
from prefilter.embedders.contact_graph import Graph

MOMENT_COUNT = 3
"""A unit's nodes are pooled with this many cosine weightings along the chain, so that their order matters."""

POOLING_EXPONENT = 0.75
"""Sums over a unit are divided by its size to this power. At 1, a motif would be diluted in a large unit."""

TYPICAL_UNIT_LENGTH = 120
"""In residues."""

_MASKED_MESSAGE = -1e4
"""Added to the message of a padding edge, so that the ReLU makes it 0."""


def embed_graph(network: Layers, graph: Graph) -> Array:
    """Return a vector of length 1 for each unit of `graph`, shape (units, DIMENSIONS)."""
    return embed_units(network, encode_nodes(network, graph)[0], graph)


def encode_nodes(network: Layers, graph: Graph) -> tuple[Array, Array]:
    """Return the states of the nodes of `graph`, shape (nodes, WIDTH), and of its edges, (nodes, k, EDGE_WIDTH)."""
    backend = get_backend(graph.nodes)
    state = network.node(graph.nodes)
    edges = backend.apply_relu(network.edge(graph.edges))
    for layer in network.layers:
        normalized = layer.norm(state)
        messages = sum_messages(layer.edge(edges), layer.ends(normalized), graph)
        state = state + apply_mlp(layer.update, backend.apply_relu, backend.concatenate([normalized, messages], axis=1))
    return state, edges


def sum_messages(edge_terms: Array, node_terms: Array, graph: Graph) -> Array:
    """Return the sum of the messages that each node of `graph` receives, shape (nodes, EDGE_WIDTH).

    Args:
        edge_terms: Shape (nodes, NEIGHBOR_COUNT, EDGE_WIDTH). It is overwritten.
        node_terms: Each node's term as a receiver and then as a sender, shape (nodes, 2 * EDGE_WIDTH).
        graph: Supplies the edges.
    """
    backend = get_backend(edge_terms)
    width = edge_terms.shape[2]
    senders = backend.where(graph.joined, graph.neighbors, len(node_terms))
    edge_terms += backend.take_rows(backend.append_row(node_terms[:, width:], _MASKED_MESSAGE), senders)
    edge_terms += node_terms[:, None, :width]
    return backend.apply_relu(edge_terms).sum(1, dtype=edge_terms.dtype) / 4


def embed_units(network: Layers, state: Array, graph: Graph) -> Array:
    """Pool the node `state` of `graph` into a vector of length 1 for each unit, shape (units, DIMENSIONS)."""
    backend = get_backend(state)
    motifs = backend.apply_relu(network.detect(network.norm(state)))
    log_size = backend.log(backend.to_float(graph.residues) / TYPICAL_UNIT_LENGTH)
    pooled = network.gather(_pool_units(motifs, graph)) + network.size(backend.stack([log_size, log_size**2], axis=1))
    vectors = network.out(pooled + apply_mlp(network.mix, backend.apply_gelu, pooled))
    return normalize_rows(backend.to_float(vectors))


def _pool_units(state: Array, graph: Graph) -> Array:
    """Sum `state` over each unit's nodes, weighted by cosines of their position in the unit."""
    backend = get_backend(state)
    unit_indices, positions = index_runs(graph.sizes)
    sizes = backend.to_float(graph.sizes)[unit_indices, None]
    frequencies = backend.arange(MOMENT_COUNT, dtype=sizes.dtype, device=state.device)
    angles = pi * (backend.to_float(positions[:, None]) + 0.5) / sizes * frequencies
    weights = backend.cos(angles) / sizes**POOLING_EXPONENT
    return backend.sum_weighted_runs(backend.to_float(state), graph.members, weights, graph.sizes)
