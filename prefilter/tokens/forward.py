"""The forward pass of `network.TokenNetwork`, from a contact graph to tokens, on either backend."""

from typing import NamedTuple

from prefilter.embedders.backends import Array, Layers, apply_mlp, get_backend, index_runs
from prefilter.embedders.contact_graph import Graph
from prefilter.embedders.graph_forward import TYPICAL_UNIT_LENGTH, embed_units, encode_nodes, sum_messages
from prefilter.tokens.layout import MAX_GAP_COST, MAX_HEADER, MAX_TOKEN, TYPICAL_TOKEN_COUNT


class TokenTensors(NamedTuple):
    """The tokens of several chains, as float32 arrays with integer values."""

    rows: Array
    """Shape (tokens, ROW_WIDTH), chain after chain."""
    headers: Array
    """Shape (chains, TOKEN_WIDTH)."""
    counts: Array
    """The number of tokens in each chain."""


class _Topology(NamedTuple):
    graph: Graph
    edges: Array
    """Edge states, shape (nodes, neighbors, EDGE_WIDTH)."""
    has_next: Array
    """0 for the last node of a chain and otherwise 1, shape (nodes, 1)."""


def encode_graph(network: Layers, graph: Graph, counts: Array, *, as_queries: bool) -> TokenTensors:
    """Encode `graph`, whose chains have `counts` nodes each, for the query side if `as_queries` is true."""
    backend = get_backend(counts)
    node_chains, positions = index_runs(counts)
    chain_sizes = backend.to_float(counts)[node_chains]
    state, edges = encode_nodes(network.trunk, graph)
    context = _gather_unit_context(embed_units(network.trunk, state, graph), graph, chain_sizes)
    state = backend.to_float(network.trunk.norm(state)) + network.unit_context(context)
    topology = _Topology(graph, edges, backend.to_float(positions + 1 < chain_sizes)[:, None])
    for layer in network.layers:
        state = _apply_message_layer(layer, state, topology)
    return _apply_tower(network.query_tower if as_queries else network.target_tower, state, counts)


def _gather_unit_context(unit_vectors: Array, graph: Graph, chain_sizes: Array) -> Array:
    """Return for each node its smallest unit's vector, the mean vector of its units, and unit and chain sizes."""
    backend = get_backend(unit_vectors)
    node_count = len(graph.nodes)
    unit_count, dimensions = unit_vectors.shape
    unit_vectors = unit_vectors * dimensions**0.5
    member_units = backend.list_run_indices(graph.sizes)
    keys = graph.residues[member_units] * unit_count + member_units
    smallest_units = backend.minimize_by_index(keys, graph.members, node_count) % unit_count
    unit_sizes = backend.log(backend.to_float(graph.residues[smallest_units]) / TYPICAL_UNIT_LENGTH)
    sums = backend.sum_by_index(backend.take_rows(unit_vectors, member_units), graph.members, node_count)
    context = [
        backend.take_rows(unit_vectors, smallest_units),
        sums / backend.to_float(backend.bincount(graph.members, minlength=node_count))[:, None],
        backend.stack([unit_sizes, unit_sizes**2, backend.log(chain_sizes / TYPICAL_TOKEN_COUNT)], axis=1),
    ]
    return backend.concatenate(context, axis=1)


def _apply_message_layer(layer: Layers, state: Array, topology: _Topology) -> Array:
    backend = get_backend(state)
    messages = sum_messages(layer.edge(topology.edges), layer.endpoints(layer.message_norm(state)), topology.graph)
    state = state + layer.message_output(messages)
    normalized = layer.mlp_norm(state)
    sequence_terms = layer.sequence(normalized)
    width = sequence_terms.shape[1] // 2
    from_previous = backend.roll(sequence_terms[:, :width] * topology.has_next, 1, 0)
    from_next = backend.roll(sequence_terms[:, width:], -1, 0) * topology.has_next
    context = backend.concatenate([normalized, from_previous, from_next], axis=1)
    return state + layer.mlp_output(backend.apply_gelu(layer.mlp_input(context)))


def _apply_tower(tower: Layers, state: Array, counts: Array) -> TokenTensors:
    backend = get_backend(state)
    state = tower.norm(state)
    with backend.disable_autocast(state):
        tokens = MAX_TOKEN * backend.tanh(tower.output(state))
        gap_costs = MAX_GAP_COST * backend.apply_sigmoid(tower.gap_costs(state))
        means = backend.average_runs(state, counts)
        headers = MAX_HEADER * backend.tanh(apply_mlp(tower.header, backend.apply_gelu, means))
    rows = backend.concatenate([tokens, gap_costs], axis=1)
    return TokenTensors(backend.round_values(rows), backend.round_values(headers), counts)
