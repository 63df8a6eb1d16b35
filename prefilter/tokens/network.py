"""The token network's layers in torch, and the differentiable pair score. `forward` has the forward pass."""

import torch
from torch import Tensor, nn

from prefilter.embedders.contact_graph import Graph
from prefilter.embedders.graph_network import DIMENSIONS, EDGE_WIDTH, WIDTH, Network, create_mlp
from prefilter.tokens.forward import TokenTensors, encode_graph
from prefilter.tokens.layout import (
    ALIGNMENT_SCALE,
    HIDDEN_WIDTH,
    LOG_SCORE_CENTER,
    MAX_HEADER,
    ROW_WIDTH,
    TOKEN_WIDTH,
    TYPICAL_TOKEN_COUNT,
)

LAYER_COUNT = 2
"""Message-passing layers after those of the trunk."""

INITIAL_GAP_LOGITS = (-3.5, -1.26)
"""An extension cost of 4 and an opening cost of 28."""


def _make_zero_linear(input_width: int, output_width: int) -> nn.Linear:
    layer = nn.Linear(input_width, output_width)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class _MessageLayer(nn.Module):
    """Message passing over spatial neighbors, then an MLP that also reads the two sequence neighbors."""

    def __init__(self) -> None:
        super().__init__()
        self.message_norm = nn.LayerNorm(WIDTH)
        self.endpoints = nn.Linear(WIDTH, 2 * EDGE_WIDTH)
        self.edge = nn.Linear(EDGE_WIDTH, EDGE_WIDTH, bias=False)
        self.message_output = nn.Linear(EDGE_WIDTH, WIDTH)
        self.mlp_norm = nn.LayerNorm(WIDTH)
        self.sequence = nn.Linear(WIDTH, 2 * EDGE_WIDTH, bias=False)
        self.mlp_input = nn.Linear(WIDTH + 2 * EDGE_WIDTH, 2 * WIDTH)
        self.mlp_output = nn.Linear(2 * WIDTH, WIDTH)


class _Tower(nn.Module):
    """The output layers of one side, query or target: from node states to tokens and headers."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.output = nn.Linear(WIDTH, TOKEN_WIDTH)
        self.gap_costs = _make_zero_linear(WIDTH, ROW_WIDTH - TOKEN_WIDTH)
        self.header = create_mlp(nn.Linear(WIDTH, WIDTH), None, nn.Linear(WIDTH, TOKEN_WIDTH))
        self.gap_costs.bias.data = torch.tensor(INITIAL_GAP_LOGITS)


class PairScore(nn.Module):
    """A one-layer MLP from an alignment score, two token counts and two headers to ln(predicted Z)."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(4, 1)
        self.hidden = nn.Linear(4, HIDDEN_WIDTH)
        self.output = _make_zero_linear(HIDDEN_WIDTH, 1)
        self.linear.weight.data = torch.tensor([[1.0, 0.0, -0.03, -0.03]])
        self.linear.bias.data = torch.tensor([1.45])

    def forward(self, alignment_scores: Tensor, queries: TokenTensors, targets: TokenTensors, pairs: Tensor) -> Tensor:
        """Score `pairs`, shape (2, pairs): indices into `queries` and `targets`."""
        query_headers = queries.headers[pairs[0]] / MAX_HEADER
        target_headers = targets.headers[pairs[1]] / MAX_HEADER
        columns = [
            (alignment_scores / ALIGNMENT_SCALE).log1p() - LOG_SCORE_CENTER,
            (query_headers * target_headers)[:, HIDDEN_WIDTH:].sum(1),
            (queries.counts[pairs[0]] / TYPICAL_TOKEN_COUNT).log(),
            (targets.counts[pairs[1]] / TYPICAL_TOKEN_COUNT).log(),
        ]
        features = torch.stack(columns, dim=1)
        hidden = self.hidden(features) + (query_headers + target_headers)[:, :HIDDEN_WIDTH]
        return (self.linear(features) + self.output(hidden.relu()))[:, 0]


class TokenNetwork(nn.Module):
    """A graph embedder's network, whose node states and unit vectors feed further layers and a tower for each side."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = Network(language=False)
        self.unit_context = nn.Linear(2 * DIMENSIONS + 3, WIDTH)
        self.layers = nn.ModuleList(_MessageLayer() for _ in range(LAYER_COUNT))
        self.query_tower = _Tower()
        self.target_tower = _Tower()
        self.pair_score = PairScore()

    def forward(self, graph: Graph, counts: Tensor, *, as_queries: bool) -> TokenTensors:
        """Encode `graph`, whose chains have `counts` nodes each."""
        return encode_graph(self, graph, counts, as_queries=as_queries)
