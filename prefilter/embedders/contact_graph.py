"""The contact graph of a C-alpha trace, on either backend.

A node stands for a few consecutive residues, and has edges to its nearest other nodes. Every feature is invariant to
rotation and translation; several change when the chain is mirrored or reversed.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dali_wrappers import PreparedChain
from prefilter.devices import CPU
from prefilter.embedders.backends import Array, compute_run_starts, get_backend, index_runs, normalize_rows
from prefilter.embedders.esm import Esm2

STRIDE = 4
"""Residues from one node to the next. A chain has this many graphs, one for each offset of the first node."""

NEIGHBOR_COUNT = 14

MAX_EDGE_LENGTH = 18.0
"""In Å. DALI's weight on a distance has fallen to a half by then."""

WINDOW_RADIUS = 4
"""A node's features cover the C-alpha atoms this many residues to either side."""

NODE_FEATURES = 48
EDGE_FEATURES = 32

_SMOOTHING_WEIGHTS = (0.125, 0.25, 0.25, 0.25, 0.125)
"""A moving average with these weights lies near a helix's axis, and removes a strand's pleat."""

_DISTANCE_BASIS_CENTERS = (4.5, 6.0, 7.5, 9.0, 11.0, 13.0, 16.0)
_DISTANCE_BASIS_WIDTH = 1.7
"""With the centers, the Gaussian basis in which an edge's length is expanded, in Å."""

_SEPARATION_SCALES = (1.5, 5.0, 20.0)
"""Decay lengths for the separation of two nodes along the chain, in nodes."""


class Trace(NamedTuple):
    """The network's input for one chain, as NumPy arrays."""

    ca: Array
    """Centered coordinates in Å, shape (residues, 3)."""
    secondary: Array
    """Whether each residue is in a helix, and whether in a strand; shape (residues, 2)."""
    leaves: Array
    spans: Array
    """With `leaves`, as in `Units`."""
    language: Array
    """A language model's state of each residue, shape (residues, width). The width may be 0."""

    @classmethod
    def from_chain(cls, prepared: PreparedChain, language: bool) -> Self:
        """Convert `prepared`. If `language` is true, ESM-2's states are computed on the CPU."""
        states = Esm2().compute_states([prepared.chain.sequence], CPU)[0] if language else None
        return cls.with_states(prepared, states)

    @classmethod
    def with_states(cls, prepared: PreparedChain, states: NDArray[np.float32] | None) -> Self:
        """Convert `prepared`, with a language model's `states` of shape (residues, width), if any."""
        ca = prepared.chain.ca
        letters = np.frombuffer(prepared.secondary.encode(), np.uint8)
        secondary = letters[:, None] == np.frombuffer(b"HE", np.uint8)
        language = np.empty((len(ca), 0), np.float16) if states is None else states.astype(np.float16)
        leaves = prepared.units.leaves.astype(np.int32)
        spans = prepared.units.spans.astype(np.int32)
        return cls(ca - ca.mean(axis=0), secondary, leaves, spans, language)


class Graph(NamedTuple):
    """The disjoint union of several chains' graphs."""

    nodes: Array
    """Shape (nodes, NODE_FEATURES + the language model's width)."""
    edges: Array
    """Shape (nodes, NEIGHBOR_COUNT, EDGE_FEATURES)."""
    neighbors: Array
    """The node at the other end of each edge, shape (nodes, NEIGHBOR_COUNT)."""
    joined: Array
    """False for a padding edge, shape (nodes, NEIGHBOR_COUNT)."""
    members: Array
    """The nodes of every unit in turn, in chain order."""
    sizes: Array
    """The number of nodes in each unit."""
    residues: Array
    """The number of residues in each unit."""
    chains: Array
    """The index of each unit's graph."""


def build_graph(traces: Sequence[Trace], offsets: Sequence[int], backend: ModuleType, device: str = CPU) -> Graph:
    """Build one graph for each offset.

    Args:
        traces: The chains. Graph `i` is of `traces[i % len(traces)]`.
        offsets: The residue of each graph's first node, below `STRIDE`.
        backend: The array library of the result.
        device: The device of the result.
    """
    merged = Trace(*(backend.asarray(np.concatenate(parts), device=device) for parts in zip(*traces, strict=True)))
    lengths, unit_counts = backend.asarray([(len(trace.ca), len(trace.spans)) for trace in traces], device=device).T
    first_residues = backend.asarray(offsets, device=device)
    graph_chains = backend.arange(len(offsets), device=device) % len(traces)
    node_counts = (lengths[graph_chains] - first_residues + STRIDE - 1) // STRIDE

    node_graphs, node_positions = index_runs(node_counts)
    node_chains = graph_chains[node_graphs]
    node_residues = first_residues[node_graphs] + STRIDE * node_positions
    window = (node_residues[:, None] + backend.arange(-WINDOW_RADIUS, WINDOW_RADIUS + 1, device=device)).clip(min=0)
    window = window.clip(max=lengths[node_chains, None] - 1) + compute_run_starts(lengths)[node_chains, None]
    nodes, edges, neighbors, joined = _compute_features(merged, window, node_counts)

    unit_graphs, unit_positions = index_runs(unit_counts[graph_chains])
    units = compute_run_starts(unit_counts)[graph_chains[unit_graphs]] + unit_positions
    node_leaves = merged.leaves[window[:, WINDOW_RADIUS]]
    members, sizes = _list_unit_members(merged.spans[units], unit_graphs, node_leaves, node_counts)
    residue_counts = _list_unit_members(merged.spans, backend.list_run_indices(unit_counts), merged.leaves, lengths)[1]
    return Graph(nodes, edges, neighbors, joined, members, sizes, residue_counts[units], unit_graphs)


def _convert_constants(values: Sequence[float], like: Array) -> Array:
    return get_backend(like).asarray(values, dtype=like.dtype, device=like.device)


def _compute_features(trace: Trace, window: Array, node_counts: Array) -> tuple[Array, Array, Array, Array]:
    """Return the first four fields of `Graph`. `window` holds the residues of `trace` around each node."""
    backend = get_backend(window)
    ca = backend.take_rows(trace.ca, window)
    secondary = backend.to_float(backend.take_rows(trace.secondary, window[:, 2:-2]))
    language = backend.to_float(backend.take_rows(trace.language, window[:, 2:-2])).mean(1)
    smoothed: Array = sum(weight * ca[:, start : start + 5] for start, weight in enumerate(_SMOOTHING_WEIGHTS))
    centers = smoothed[:, 2]

    distances, neighbors = backend.find_neighbors(centers, node_counts, NEIGHBOR_COUNT)
    joined = distances < MAX_EDGE_LENGTH
    distances = distances.clip(1, MAX_EDGE_LENGTH)
    directions = (backend.take_rows(centers, neighbors) - centers[:, None]) / distances[..., None]
    inward = (directions * (MAX_EDGE_LENGTH - distances)[..., None]).mean(1)
    frames = _compute_frames(smoothed[:, 3] - smoothed[:, 1], inward)

    local_shape = (backend.concatenate([ca, smoothed[:, ::4]], axis=1) - centers[:, None]) @ frames.mT
    extensions = backend.vector_norm(ca[:, :5] - ca[:, 4:], axis=-1) / 3 - 3
    parts = [local_shape.reshape(len(ca), -1) / 4, extensions, secondary.reshape(len(ca), -1), language]
    edges = _compute_edge_features(directions, distances, neighbors, frames, secondary.mean(1))
    return backend.concatenate(parts, axis=1), edges, neighbors, joined


def _list_unit_members(spans: Array, owners: Array, leaves: Array, item_counts: Array) -> tuple[Array, Array]:
    """Return the items of every unit in turn, and their number. Unit `i` lies in run `owners[i]` of `item_counts`."""
    units, positions = index_runs(item_counts[owners])
    items = compute_run_starts(item_counts)[owners][units] + positions
    member_mask = (spans[units, 0] <= leaves[items]) & (leaves[items] < spans[units, 1])
    return items[member_mask], get_backend(units).bincount(units[member_mask], minlength=len(spans))


def _compute_frames(tangents: Array, inward: Array) -> Array:
    """Return right-handed axes as rows: along the chain, then toward the neighbors. A degenerate axis shrinks to 0."""
    backend = get_backend(tangents)
    first = normalize_rows(tangents, min_length=0.5)
    second = normalize_rows(inward - (inward * first).sum(1)[:, None] * first, min_length=1.0)
    return backend.stack([first, second, backend.cross(first, second)], axis=1)


def _compute_edge_features(
    directions: Array, distances: Array, neighbors: Array, frames: Array, secondary: Array
) -> Array:
    """Encode each neighbor's direction, orientation, distance, separation along the chain and secondary structure."""
    backend = get_backend(frames)
    neighbor_frames = backend.take_rows(frames, neighbors)
    vectors = backend.concatenate([directions[:, :, None], neighbor_frames[:, :, :2]], axis=2)
    local = (vectors.reshape(len(frames), -1, 3) @ frames.mT).reshape(*neighbors.shape, 9)
    reverse = sum(neighbor_frames[..., axis] * directions[..., axis, None] for axis in range(3))
    twist = local[..., 1] * local[..., 5] - local[..., 2] * local[..., 4]
    scalars = backend.stack([twist, twist * local[..., 3], distances / 5 - 2], axis=-1)
    deviations = (distances[..., None] - _convert_constants(_DISTANCE_BASIS_CENTERS, frames)) / _DISTANCE_BASIS_WIDTH
    distance_basis = backend.exp((-(deviations**2)).clip(min=-20))
    separation = backend.to_float(neighbors - backend.arange(len(neighbors), device=frames.device)[:, None])[..., None]
    proximity = backend.exp(((1 - abs(separation)) / _convert_constants(_SEPARATION_SCALES, frames)).clip(min=-20))
    sign = backend.sign(separation)
    parts = [local, reverse, scalars, distance_basis, proximity, proximity * sign, sign, local[..., 3:4] ** 2]
    return backend.concatenate([*parts, backend.take_rows(secondary, neighbors)], axis=-1)
