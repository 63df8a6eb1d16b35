"""One step of the token model's training, and the selection of the pairs that are worth labeling."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from prefilter.devices import CUDA
from prefilter.embedders import torch_backend
from prefilter.embedders.contact_graph import STRIDE, Trace, build_graph
from prefilter.tokens.forward import TokenTensors
from prefilter.tokens.layout import MAX_TOKEN, TOKEN_WIDTH
from prefilter.tokens.network import TokenNetwork
from prefilter.training.checkpoints import ResumableTrainer
from prefilter.training.muon import Muon
from prefilter.training.token_alignment import align_tokens
from prefilter.training.token_data import (
    MIN_SAMPLED_Z,
    QUERY_FRACTIONS,
    TARGET_FRACTIONS,
    BlockPlan,
    LabeledBlock,
    TrainingChains,
    compute_draw_probabilities,
)

Z_LEVELS = {2.0: 0.5, 2.8: 1.0, 4.0: 2.0, 5.6: 1.5, 8.0: 1.5, 11.0: 1.0, 16.0: 1.0, 22.0: 0.7, 30.0: 0.5}
"""Each Z at which the ordinal loss separates pairs, and its weight."""

POSITIVE_WEIGHT = 3.0
"""A pair above a level weighs this many times as much as one below. The logits are shifted to cancel the bias."""

COORDINATE_NOISE = 0.1
"""In Å."""

FULL_QUERY_COUNT = 256
LEARNING_RATE = 2e-3
"""For blocks of `FULL_QUERY_COUNT` queries. It is scaled down in proportion for smaller blocks."""

WEIGHT_DECAY = 0.1
WARM_UP_STEPS = 100
RESIDUE_LOSS_WEIGHTS = (0.05, 0.015)
"""At the start and at the end of training."""

MAX_RESIDUE_PAIRS = 16384
RESIDUE_WINDOW = 24
"""In tokens, to either side of the aligned one."""

LABELED_RANKS = 8
"""A query's target of rank r (from 1) by the current score is labeled with probability LABELED_RANKS / r."""

POOL_FACTOR = 3
"""Each query's best target is mined from this many times as many chains as a block has targets."""

PARENT_FRACTION = 0.1
"""The fraction of a block's queries whose source chain is among its targets."""


class TokenTrainer(ResumableTrainer):
    """The token network, its loss's slopes and their optimizers, for blocks of `query_count` queries from `data`."""

    def __init__(self, network: TokenNetwork, data: TrainingChains, query_count: int, device: str) -> None:
        super().__init__()
        self.network = network
        self.log_slopes = nn.Parameter(torch.full((len(Z_LEVELS),), 1.9))
        self.to(device)
        self.data = data
        self.traces = [Trace.with_states(chain, None) for chain in data.chains]
        self.query_count = query_count
        self.device = device
        matrices = [value for value in self.parameters() if value.ndim == 2 and min(value.shape) > TOKEN_WIDTH]
        others = [value for value in self.parameters() if all(value is not matrix for matrix in matrices)]
        self.optimizers = [
            Muon(matrices, LEARNING_RATE, WEIGHT_DECAY, momentum=0.95),
            torch.optim.Adam(others, LEARNING_RATE, betas=(0.9, 0.98), fused=True),
        ]
        self._levels, self._level_weights = torch.tensor(list(Z_LEVELS.items()), device=device).T

    def _encode_chains(
        self,
        indices: NDArray[np.int64],
        offsets: NDArray[np.int64],
        noise_generator: torch.Generator | None,
        *,
        as_queries: bool,
    ) -> TokenTensors:
        """Encode the chains at `indices`, with first nodes at `offsets`, and noise if there is a `noise_generator`."""
        traces = [self.traces[index] for index in indices]
        lengths = [trace.ca.shape[0] for trace in traces]
        if noise_generator is not None:
            ca = torch.from_numpy(np.concatenate([trace.ca for trace in traces]))
            parts = torch.normal(ca, COORDINATE_NOISE, generator=noise_generator).split(lengths)
            traces = [trace._replace(ca=part.numpy()) for trace, part in zip(traces, parts, strict=True)]
        graph = build_graph(traces, offsets.tolist(), torch_backend, self.device)
        counts = torch.from_numpy((lengths - offsets + STRIDE - 1) // STRIDE).to(self.device)
        with torch.autocast(self.device, torch.bfloat16, enabled=self.device == CUDA):
            return self.network(graph, counts, as_queries=as_queries)

    @torch.no_grad()
    def _score_all(self, queries: NDArray[np.int64], targets: NDArray[np.int64]) -> NDArray[np.float32]:
        """Return the current score of every pair of these training chains, shape (queries, targets)."""
        query_tokens = self._encode_chains(queries, np.ones_like(queries), None, as_queries=True)
        target_tokens = self._encode_chains(targets, np.ones_like(targets), None, as_queries=False)
        pairs = torch.ones(len(queries), len(targets), device=self.device).nonzero().T
        scores = self.network.pair_score(
            align_tokens(query_tokens, target_tokens, pairs), query_tokens, target_tokens, pairs
        )
        return scores.view(len(queries), len(targets)).cpu().numpy()

    def plan_block(self, generator: np.random.Generator) -> BlockPlan:
        """Draw queries and twice as many targets, and select mostly the pairs that score best for each query."""
        _, categories, parents = self.data
        query_count = self.query_count
        target_count = 2 * query_count
        queries = generator.choice(
            len(categories), query_count, p=compute_draw_probabilities(categories, QUERY_FRACTIONS)
        )
        pool = generator.choice(
            len(categories), POOL_FACTOR * target_count, p=compute_draw_probabilities(categories, TARGET_FRACTIONS)
        )
        parent_count = round(PARENT_FRACTION * query_count)
        pool[:parent_count] = parents[queries[:parent_count]]
        scores = self._score_all(queries, pool)
        is_mined = np.isin(np.arange(len(pool)), [*range(parent_count), *scores.argmax(axis=1)])
        columns = np.argsort(~is_mined, kind="stable")[:target_count]
        ranks = (-scores[:, columns]).argsort(axis=1).argsort(axis=1) + 1
        return BlockPlan(
            queries, pool[columns], np.array(np.nonzero(generator.random(ranks.shape) * ranks < LABELED_RANKS))
        )

    def run_step(self, block: LabeledBlock, progress: float, generator: np.random.Generator) -> Tensor:
        """Take one optimizer step, at the fraction `progress` of the run, and return the ordinal and residue losses."""
        plan = block.plan
        noise_generator = torch.Generator().manual_seed(int(generator.integers(2**63)))
        query_offsets = generator.integers(STRIDE, size=len(plan.queries))
        target_offsets = generator.integers(STRIDE, size=len(plan.targets))
        pairs = torch.from_numpy(plan.pairs).to(self.device)
        z = torch.from_numpy(block.z).to(self.device)
        matches = _locate_matches(block, query_offsets, target_offsets).to(self.device)
        queries = self._encode_chains(plan.queries, query_offsets, noise_generator, as_queries=True)
        targets = self._encode_chains(plan.targets, target_offsets, noise_generator, as_queries=False)
        scores = self.network.pair_score(align_tokens(queries, targets, pairs), queries, targets, pairs)
        losses = torch.stack([self._compute_ordinal_loss(scores, z), _compute_residue_loss(queries, targets, matches)])
        self.zero_grad()
        (losses[0] + float(np.interp(progress, (0, 1), RESIDUE_LOSS_WEIGHTS)) * losses[1]).backward()
        nn.utils.clip_grad_norm_(self.parameters(), 1.0, foreach=True)
        self.step += 1
        rate_factor = self.query_count / FULL_QUERY_COUNT * min(self.step / WARM_UP_STEPS, 1) * (1 - progress)
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * rate_factor
            optimizer.step()
        return losses.detach()

    def _compute_ordinal_loss(self, scores: Tensor, z: Tensor) -> Tensor:
        """Return the logistic loss of `scores` >= ln(level) as a predictor of `z` >= level, averaged over levels."""
        is_above = ((z[:, None].clamp(min=0.1) / self._levels).log() * 20).sigmoid()
        logits = (scores[:, None] - self._levels.log()) * self.log_slopes.exp() + np.log(POSITIVE_WEIGHT)
        losses = POSITIVE_WEIGHT * is_above * functional.softplus(-logits) + (1 - is_above) * functional.softplus(
            logits
        )
        return (losses * self._level_weights).mean()


def _locate_matches(block: LabeledBlock, query_offsets: NDArray[np.int64], target_offsets: NDArray[np.int64]) -> Tensor:
    """Return the sampled residue pairs whose query residue is a node, shape (4, matches).

    The rows are the query, the target, the query's token, and the target's residue counted from its first node.
    """
    hits = np.flatnonzero(block.z >= MIN_SAMPLED_Z)
    queries, targets = block.plan.pairs[:, hits]
    query_residues = block.residue_pairs[hits, :, 0] - query_offsets[queries, None]
    target_residues = block.residue_pairs[hits, :, 1] - target_offsets[targets, None]
    samples, rows = (indices[:MAX_RESIDUE_PAIRS] for indices in np.nonzero(query_residues.T % STRIDE == 0))
    columns = [queries[rows], targets[rows], query_residues[rows, samples] // STRIDE, target_residues[rows, samples]]
    return torch.from_numpy(np.stack(columns))


def _compute_residue_loss(queries: TokenTensors, targets: TokenTensors, matches: Tensor) -> Tensor:
    """Return the cross-entropy of finding each aligned target token among its neighbors along the chain."""
    query, target, query_token, target_residue = matches
    window = target_residue[:, None] // STRIDE + torch.arange(
        -RESIDUE_WINDOW, RESIDUE_WINDOW + 2, device=matches.device
    )
    is_inside = (window >= 0) & (window < targets.counts[target, None])
    query_rows = (queries.counts.cumsum(0) - queries.counts)[query] + query_token
    target_rows = (targets.counts.cumsum(0) - targets.counts)[target, None] + window * is_inside
    candidates = targets.rows[:, :TOKEN_WIDTH].index_select(0, target_rows.flatten()).view(*window.shape, TOKEN_WIDTH)
    dots = (candidates * queries.rows[:, :TOKEN_WIDTH].index_select(0, query_rows)[:, None]).sum(-1)
    log_probabilities = (3 / MAX_TOKEN**2 * dots).masked_fill(~is_inside, -1e4).log_softmax(1)
    expected = (1 - (window - target_residue[:, None] / STRIDE).abs()).clamp(min=0) * is_inside
    return -(expected * log_probabilities).sum() / max(len(query), 1)
