"""The screen: the native aligner's own first rounds, with early exits that depend on the token score.

At each checkpoint of an alignment, a linear model turns the progress so far and the token score into an optimistic
forecast of ln Z. The screen's score is the lowest forecast. In a search the aligner stops at the first forecast below
the threshold, and a pair that passes continues from its current state.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from dali_wrappers import Alignment, Failure, Pairs
from prefilter.database import FeatureExtractor, read_pairs
from prefilter.execution.isolation import map_pairs_isolated
from prefilter.filters.base import PairBatch, PairFilter, ShardFiles
from prefilter.filters.tokens import TokenFilter
from prefilter.storage.files import compute_cache_key

if TYPE_CHECKING:
    from dali_wrappers.native import CheckpointResult


COEFFICIENTS = np.array(
    [
        [0.187, 0.813, -0.013, 0.349],
        [0.256, 0.744, 0.018, 0.64],
        [0.389, 0.611, 0.018, 0.562],
        [0.551, 0.449, 0.015, 0.632],
        [0.714, 0.286, 0.007, 0.552],
        [0.801, 0.199, -0.002, 0.434],
        [0.929, 0.071, -0.001, 0.153],
        [0.974, 0.026, -0.001, -0.067],
    ]
)
"""For each checkpoint, the weights of ln(1 + progress), the token score, the size of the pair, and 1.

`python -m benchmarks tuning` fits them on the tuning queries.
"""

TYPICAL_CELL_COUNT = 1e5
"""The size of a pair is ln(query length * target length / TYPICAL_CELL_COUNT)."""


@dataclass(frozen=True)
class ScreenFilter(PairFilter):
    """It must follow `token_filter` in the sequence."""

    token_filter: TokenFilter

    name = "screen"
    score_column = "screen_score"
    relaxation_step = 0.3
    seconds_per_pair = 2e-3

    @property
    def fingerprint(self) -> str:
        return f"screen-{compute_cache_key(COEFFICIENTS.tolist())}"

    @property
    def query_extractor(self) -> FeatureExtractor:
        return self.token_filter.query_extractor

    def score_pairs(self, batch: PairBatch) -> NDArray[np.float32]:
        """Return the lowest forecast of ln Z for each pair in `batch`, shape (pairs,)."""
        pairs = read_pairs(batch.queries.chains, batch.query_rows, batch.targets.chains, batch.target_rows)
        return self.align_pairs(pairs, batch.previous_scores, batch.thresholds)[1]

    def compute_threshold_offsets(self, queries: ShardFiles) -> NDArray[np.float32]:
        """Return the token filter's offsets, shape (queries,): both scores are on the scale of ln Z."""
        return self.token_filter.compute_threshold_offsets(queries)

    def align_pairs(
        self, pairs: Pairs, previous_scores: Mapping[str, NDArray[np.float32]], thresholds: NDArray[np.float32]
    ) -> tuple[list[Alignment | Failure | None], NDArray[np.float32]]:
        """Align pairs with the thorough native engine, stopping those that fail the screen.

        Args:
            pairs: Grouped by query.
            previous_scores: The earlier filters' scores by name, each of shape (pairs,).
            thresholds: Shape (pairs,). Minus infinity completes a pair whatever its score.

        Returns:
            Each pair's alignment, or None after an early exit; and its score, shape (pairs,). A pair that crashed the
            aligner scores infinity.
        """
        cell_counts = np.array([len(query.chain) * len(target.chain) for query, target in pairs])
        intercepts = compute_intercepts(previous_scores[self.token_filter.name], cell_counts)
        min_progress = np.expm1((thresholds[:, None] - intercepts) / COEFFICIENTS[:, 0])
        min_progress[min_progress <= 0] = -np.inf  # Negative progress has the same forecast as 0.
        ids = [(query.chain.id, target.chain.id) for query, target in pairs]
        step = partial(_align_with_exits, dict(zip(ids, min_progress, strict=True)))
        results: list[Alignment | Failure | None] = []
        progress = np.full(intercepts.shape, np.inf)
        for index, result in enumerate(map_pairs_isolated(step, pairs)):
            if isinstance(result, Failure):
                results.append(result)
            else:
                results.append(result.alignment)
                progress[index] = result.progress
        return results, compute_screen_scores(intercepts, progress)


def compute_intercepts(token_scores: NDArray[np.floating], cell_counts: NDArray[np.integer]) -> NDArray[np.float64]:
    """Return the part of each forecast that is known before aligning, shape (pairs, checkpoints).

    Args:
        token_scores: Shape (pairs,).
        cell_counts: The product of the two chains' lengths, shape (pairs,).
    """
    features = np.column_stack([token_scores, np.log(cell_counts / TYPICAL_CELL_COUNT), np.ones(len(cell_counts))])
    return (features[:, None] * COEFFICIENTS[:, 1:]).sum(axis=2)


def compute_screen_scores(intercepts: NDArray[np.float64], progress: NDArray[np.floating]) -> NDArray[np.float32]:
    """Return each pair's lowest forecast, shape (pairs,), from two arrays of shape (pairs, checkpoints)."""
    forecasts = intercepts + COEFFICIENTS[:, 0] * np.log1p(np.maximum(progress, 0))
    return forecasts.min(axis=1).astype(np.float32)


def _align_with_exits(
    min_progress: Mapping[tuple[str, str], NDArray[np.float64]], pairs: Pairs
) -> "Iterator[CheckpointResult]":
    """Crash isolation also aligns a chain with itself; such a pair is not in `min_progress` and has no exits."""
    from dali_wrappers.native import align_with_exits

    no_exits = np.full(len(COEFFICIENTS), -np.inf)
    rows = [min_progress.get((query.chain.id, target.chain.id), no_exits) for query, target in pairs]
    return align_with_exits(pairs, np.array(rows, np.float32))
