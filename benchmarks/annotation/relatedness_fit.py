"""Fits the shipped relatedness network to weighted samples of hits.

The hyperparameters were chosen on the tune split and on train superfamilies that were held out for the purpose.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from safetensors.torch import save_file
from scoring_matrices import ScoringMatrix
from torch import Tensor, nn
from torch.nn import functional

from prefilter.alignment import relatedness_network
from prefilter.alignment.relatedness_network import AMINO_ACIDS, CODE_COUNT, HitFeatures

COLUMN_WIDTH = 32
POOLED_WIDTH = 24
HIDDEN_WIDTH = 24
PAIR_RANK = 8
"""The rank of the part of a column's bias that depends on both residue types."""

EPOCH_COUNT = 6
QUERIES_PER_STEP = 12
LEARNING_RATE = 1e-2
WEIGHT_DECAY = 0.3

LEVEL_WEIGHTS = (0.5, 1.0, 0.3)
"""Of the relatives of the same family, of the same superfamily only, and of the same fold only, in the ranking loss."""

FAMILY_WEIGHT = 0.25
"""Of the loss that puts a query's family above the rest of its superfamily, which orders the strong hits."""

LOGISTIC_WEIGHT = 0.005
"""Of the logistic loss of each hit, which makes the outputs probabilities."""

UNKNOWN_SEQUENCE_RATE = 0.03
"""The fraction of the training hits whose residue types are hidden."""

UNKNOWN_RESIDUE_SCORE = -0.5


class _QueryHits(NamedTuple):
    """The hits of one query."""

    features: HitFeatures
    weights: Tensor
    levels: Tensor
    """0 for another fold; otherwise 1, 2 or 3 for the deepest shared level of fold, superfamily and family."""


class _Network(nn.Module):
    """The trainable form of the weights. Its inputs are standardized like those of `sample`."""

    def __init__(self, sample: HitFeatures) -> None:
        super().__init__()
        self.column_statistics = torch.std_mean(sample.columns.float(), dim=0)
        summary_scales, summary_means = torch.std_mean(sample.summaries, dim=0)
        self.input_statistics = (
            functional.pad(summary_scales, (0, 2 * POOLED_WIDTH), value=1),
            functional.pad(summary_means, (0, 2 * POOLED_WIDTH)),
        )
        self.column = nn.Linear(sample.columns.shape[1], COLUMN_WIDTH)
        self.residue_biases = nn.Parameter(torch.randn(CODE_COUNT, COLUMN_WIDTH) * 0.02)
        self.residue_factors = nn.Parameter(torch.randn(CODE_COUNT, PAIR_RANK) * 0.3)
        self.pair_projection = nn.Parameter(torch.randn(PAIR_RANK, COLUMN_WIDTH) * 0.05)
        self.pooled = nn.Linear(COLUMN_WIDTH, POOLED_WIDTH)
        self.hidden = nn.Linear(len(summary_means) + 2 * POOLED_WIDTH, HIDDEN_WIDTH)
        self.linear = nn.Linear(self.hidden.in_features, 2)
        self.output = nn.Linear(HIDDEN_WIDTH, 2, bias=False)

    def compute_weights(self) -> dict[str, Tensor]:
        """Return the argument of `run_network`, with the standardization folded into the layers."""
        weights = {"pooled": self.pooled.weight.T, "pooled.bias": self.pooled.bias, "output": self.output.weight.T}
        statistics = {
            "column": self.column_statistics,
            "hidden": self.input_statistics,
            "linear": self.input_statistics,
        }
        for name, (scales, means) in statistics.items():
            layer = getattr(self, name)
            weights[name] = (layer.weight / scales).T
            weights[f"{name}.bias"] = layer.bias - means @ weights[name]
        products = self.residue_factors[:, None] * self.residue_factors
        pair_biases = self.residue_biases[:, None] + self.residue_biases + products @ self.pair_projection
        return weights | {"column.bias": weights["column.bias"] + pair_biases.flatten(0, 1)}

    def forward(self, features: HitFeatures) -> Tensor:
        hit_indices = torch.repeat_interleave(features.column_counts[:, 0].long())
        zeros = torch.zeros(len(features.summaries), POOLED_WIDTH)
        return relatedness_network.run_network(
            self.compute_weights(),
            features._replace(columns=features.columns.float()),
            lambda values: zeros.index_add(0, hit_indices, values),
            torch,
        )


def fit_shipped_model(samples: Sequence[pd.DataFrame]) -> None:
    """Fit the network to `samples` from `search_hits.load_hits`, and write its weights into the package."""
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    blosum62 = np.array(ScoringMatrix.from_name("BLOSUM62").shuffle(AMINO_ACIDS), np.float32)
    substitution_scores = np.pad(blosum62, (0, 1), constant_values=UNKNOWN_RESIDUE_SCORE)
    queries = [
        _describe_query_hits(hits, substitution_scores, rng)
        for sample in samples
        for _, hits in sample.groupby([query.id for query in sample["query"]])
    ]
    network = _Network(_concatenate_features([query.features for query in queries[::20]]))
    order = np.concatenate([rng.permutation(len(queries)) for _ in range(EPOCH_COUNT)])
    batches = np.array_split(order, len(order) // QUERIES_PER_STEP)
    optimizer = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.98), weight_decay=WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, LEARNING_RATE, len(batches), pct_start=0.1, anneal_strategy="linear", cycle_momentum=False
    )
    for indices in batches:
        batch = [queries[index] for index in indices]
        log_odds = network(_concatenate_features([query.features for query in batch]))
        parts = log_odds.split([len(query.levels) for query in batch])
        optimizer.zero_grad()
        torch.stack(list(map(_compute_loss, batch, parts))).mean().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    weights = {name: tensor.detach().contiguous() for name, tensor in network.compute_weights().items()}
    save_file(
        weights | {"substitution_scores": torch.from_numpy(substitution_scores)}, relatedness_network.WEIGHTS_PATH
    )


def _describe_query_hits(
    hits: pd.DataFrame, substitution_scores: NDArray[np.float32], rng: np.random.Generator
) -> _QueryHits:
    parts = []
    for query, target, alignment in zip(hits["query"], hits["target"], hits["alignment"], strict=True):
        if rng.random() < UNKNOWN_SEQUENCE_RATE:
            target = replace(target, sequence="X" * len(target))
        parts.append(relatedness_network.describe_hit(query, target, alignment, substitution_scores))
    features = HitFeatures._make(torch.from_numpy(np.concatenate(arrays)) for arrays in zip(*parts, strict=True))
    levels = hits[["p_fold", "p_superfamily", "same_family"]].to_numpy().sum(axis=1)
    weights = torch.tensor(hits["weight"].to_numpy(), dtype=torch.float32)
    return _QueryHits(features._replace(columns=features.columns.half()), weights, torch.from_numpy(levels))


def _concatenate_features(parts: Sequence[HitFeatures]) -> HitFeatures:
    return HitFeatures._make(map(torch.cat, zip(*parts, strict=True)))


def _compute_loss(query: _QueryHits, log_odds: Tensor) -> Tensor:
    """Return the loss of the network's outputs `log_odds` for the hits of `query`."""
    outcomes = torch.stack([query.levels >= 2, query.levels >= 1], dim=1).float()
    losses = functional.binary_cross_entropy_with_logits(log_odds, outcomes, reduction="none")
    loss = LOGISTIC_WEIGHT * (query.weights @ losses).sum()
    scores = log_odds[:, 0]
    for level, level_weight in zip((3, 2, 1), LEVEL_WEIGHTS, strict=True):
        loss = loss + level_weight * _compute_ranking_loss(query, scores, level, rival_level=0)
    return loss + FAMILY_WEIGHT * _compute_ranking_loss(query, scores / 2, level=3, rival_level=2)


def _compute_ranking_loss(query: _QueryHits, scores: Tensor, level: int, rival_level: int) -> Tensor:
    """Return the mean loss of the hits of `level` for not scoring above all those of `rival_level`.

    It grows only logarithmically with a hit's deficit, since many relatives cannot be detected at all.
    """
    rival_score = (scores + query.weights.log()).masked_fill(query.levels != rival_level, -100).logsumexp(dim=0)
    weights = query.weights * (query.levels == level)
    return weights @ functional.softplus(rival_score - scores).log1p() / weights.sum().clamp(min=1)
