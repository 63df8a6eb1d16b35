"""Which targets of one query are candidates, and which of the others the audit samples.

The audit has two samples, each with known inclusion probabilities. One is of the targets that the selection stage
rejects, and is densest just below the threshold. The other is of the selected targets, which are aligned without early
exits and so show what those lose. Together they hold on average at most `audit` times as many pairs as are selected.
"""

from math import ceil, inf
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefilter.conformal import sampling

MIN_SELECTED_COUNT = 50
MIN_SELECTED_FRACTION = 0.05
"""The samples are sized for at least the smaller of this count and this fraction of the database.

A filter that passes nothing for some query would otherwise leave the audit no sample to detect that. Except in a top-N
search, the last selection filter's threshold is also lowered until that many targets reach it.
"""

MAX_SAMPLE_SIZE = 2000
"""For one query. Detecting a gross failure takes no larger a sample in a larger database."""

FIRST_STRATUM_RATIO = 0.5
MAX_STRATUM_COUNT = 6
"""Rejected targets are stratified by rank. The first stratum has this ratio to the number selected, each further one is
twice as large, and the last takes the remainder. All strata have the same expected sample size."""


class TargetScores(NamedTuple):
    """The selection filters' scores of some targets of one query."""

    scores: NDArray[np.float32]
    """Shape (targets, selection filters); NaN where an earlier filter rejected the target."""
    contains_query: NDArray[np.bool_]
    id_hashes: NDArray[np.uint64]

    @property
    def rank_scores(self) -> NDArray[np.float32]:
        """The last filter's scores, with minus infinity for NaN."""
        return np.where(np.isnan(self.scores[:, -1]), -np.inf, self.scores[:, -1])

    def apply_thresholds(self, thresholds: tuple[float, ...]) -> NDArray[np.bool_]:
        """Return which targets pass `thresholds`. Those after the selection filters' are ignored."""
        limits = np.array(thresholds[: self.scores.shape[1]], np.float32)
        return (self.scores >= limits).all(axis=1) | self.contains_query


class SelectionRequest(NamedTuple):
    """The parameters of a query's next alignment pass that do not depend on its targets' scores."""

    seed: str
    thresholds: tuple[float, ...]
    """One for each filter in the sequence."""
    previous_thresholds: tuple[tuple[float, ...], ...] = ()
    """Those of the earlier passes of a top-N search, whose targets are not aligned again."""
    max_selected_count: int | None = None
    """Limits a pass of a top-N search, with the earlier passes, to about this many of the best-scoring targets."""
    min_z: float = -inf
    """The N-th best Z of those earlier passes. A weaker alignment cannot be listed, so it is not stored."""


class SamplingPlan(NamedTuple):
    """One alignment pass of one query. It decides each target from that target's scores alone."""

    seed: str
    thresholds: tuple[float, ...]
    previous_thresholds: tuple[tuple[float, ...], ...]
    exemption_rate: float
    """The sampling rate at which selected targets are exempt from early exits."""
    min_z: float = -inf
    stratum_edges: tuple[float, ...] = ()
    """The rank scores that separate the strata of rejected targets, in ascending order."""
    stratum_rates: tuple[float, ...] = (0.0,)

    def assign_targets(self, targets: TargetScores) -> "Assignment":
        """Decide what this pass does with each of `targets`."""
        is_done = np.zeros(len(targets.scores), bool)
        for thresholds in self.previous_thresholds:
            is_done |= targets.apply_thresholds(thresholds)
        is_selected = targets.apply_thresholds(self.thresholds) & ~is_done
        strata = np.searchsorted(np.array(self.stratum_edges, np.float32), targets.rank_scores, side="right")
        rates = np.where(is_selected, self.exemption_rate, np.array(self.stratum_rates)[strata])
        is_sampled = (sampling.generate_exponential_keys(self.seed, targets.id_hashes) <= rates) & ~is_done
        return Assignment(is_selected, is_sampled, rates)


class Assignment(NamedTuple):
    """Arrays of shape (targets,)."""

    is_selected: NDArray[np.bool_]
    is_sampled: NDArray[np.bool_]
    """Aligned without early exits, for the audit."""
    rates: NDArray[np.float64]

    @property
    def is_aligned(self) -> NDArray[np.bool_]:
        return self.is_selected | self.is_sampled


def plan_sampling(request: SelectionRequest, targets: TargetScores, audit: float) -> tuple[SamplingPlan, bool]:
    """Fix the thresholds and sampling rates of one pass.

    Args:
        request: The calibrated thresholds, and the limit of a top-N pass.
        targets: All targets in the database.
        audit: The expected size of the samples, as a fraction of the number of selected targets.

    Returns:
        The plan, and whether it is the query's last pass. Only the last samples the rejected targets.
    """
    last = targets.scores.shape[1] - 1
    thresholds = list(request.thresholds)
    rank_scores = targets.rank_scores
    is_last_pass = True
    min_count = min(MIN_SELECTED_COUNT, ceil(MIN_SELECTED_FRACTION * len(rank_scores)))
    if request.max_selected_count is not None:
        cutoff = _find_kth_highest(rank_scores, request.max_selected_count)
        is_last_pass = cutoff <= thresholds[last]
        thresholds[last] = max(thresholds[last], cutoff)
    elif audit:
        thresholds[last] = min(thresholds[last], _find_kth_highest(rank_scores, min_count))

    is_selected = targets.apply_thresholds(tuple(thresholds))
    for previous in request.previous_thresholds:
        is_selected |= targets.apply_thresholds(previous)
    selected_count = max(int(is_selected.sum()), min_count)
    sample_size = min(audit * selected_count, MAX_SAMPLE_SIZE)
    exemption_rate = inf
    if max(thresholds[last + 1 :], default=-inf) > -inf:
        sample_size /= 2
        exemption_rate = float(sampling.compute_sampling_rates(sample_size / selected_count))
    plan = SamplingPlan(request.seed, tuple(thresholds), request.previous_thresholds, exemption_rate, request.min_z)
    if is_last_pass and sample_size and not is_selected.all():
        edges, rates = _stratify(rank_scores[~is_selected], selected_count, sample_size)
        plan = plan._replace(stratum_edges=edges, stratum_rates=rates)
    return plan, is_last_pass


def _find_kth_highest(scores: NDArray[np.float32], rank: int) -> float:
    return float(np.partition(scores, -rank)[-rank]) if rank <= len(scores) else -inf


def _stratify(
    rejected_scores: NDArray[np.float32], selected_count: int, sample_size: float
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    ranks = np.ceil(FIRST_STRATUM_RATIO * selected_count * (2 ** np.arange(1, MAX_STRATUM_COUNT) - 1)).astype(int)
    ranks = ranks[2 * ranks <= len(rejected_scores)]
    edges = np.unique(np.sort(rejected_scores)[-ranks])
    edges = edges[edges > rejected_scores.min()]  # No stratum is empty.
    sizes = np.bincount(np.searchsorted(edges, rejected_scores, side="right"))
    rates = sampling.compute_sampling_rates(sample_size / len(sizes) / sizes)
    return tuple(edges.tolist()), tuple(rates.tolist())
