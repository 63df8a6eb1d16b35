"""The filter interface, and the one scoring routine that search, calibration and comparison share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from prefilter.database import Database, FeatureExtractor, Shard


class ShardFiles(NamedTuple):
    """The files of one shard of targets, or of one block of queries."""

    chains: Path
    features: Mapping[str, Sequence[Path]]
    """The feature files, in row order, by the extractor's fingerprint."""

    @classmethod
    def from_shard(cls, database: Database, shard: Shard, extractors: Iterable[FeatureExtractor | None]) -> Self:
        """List the files of `shard` in `database`, with the features of `extractors`."""
        features = {
            extractor.fingerprint: database.get_feature_paths(shard, extractor.fingerprint)
            for extractor in extractors
            if extractor is not None
        }
        return cls(database.get_shard_path(shard), features)


class PairBatch(NamedTuple):
    """Pairs of one block of queries and one shard of targets. All arrays have shape (pairs,), grouped by query."""

    queries: ShardFiles
    targets: ShardFiles
    query_rows: NDArray[np.integer]
    target_rows: NDArray[np.integer]
    previous_scores: Mapping[str, NDArray[np.float32]]
    """The scores from the earlier filters of the sequence, by filter name."""
    thresholds: NDArray[np.float32]
    """A filter may stop early, with any lower score, for a pair that cannot reach its threshold."""


class PairFilter(ABC):
    """One step of the prefilter. A pair passes if its score is at least the calibrated threshold.

    Instances are pickled to workers. A pair's score must not depend on the other pairs in its batch.
    """

    name: str
    """The key of its thresholds in calibrations and summaries."""
    score_column: str | None = None
    """The column of hits.parquet that receives its score: `prefilter_score`, `screen_score` or none."""
    relaxation_step: float
    """By how much its threshold is lowered for a query that fails the audit, in the units of its score."""
    loss_weight: float = 1.0
    """Its part of the allowed loss, relative to the other filters in the sequence."""
    seconds_per_pair: float = 1e-5
    """The approximate CPU time of scoring a pair, which sizes tasks."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Text that changes whenever the scores could. A calibration is valid for one fingerprint."""

    @property
    def cache_key(self) -> str:
        """The fingerprint, with any option that only raises scores and so leaves a calibration valid."""
        return self.fingerprint

    @property
    def uses_gpu(self) -> bool:
        """Whether `score_pairs` must run on a GPU worker."""
        return False

    @property
    def target_extractor(self) -> FeatureExtractor | None:
        """What computes the features that a database stores for this filter."""
        return None

    @property
    def query_extractor(self) -> FeatureExtractor | None:
        """What computes the features of the queries."""
        return self.target_extractor

    @abstractmethod
    def score_pairs(self, batch: PairBatch) -> NDArray[np.float32]:
        """Return the score of each pair in `batch`, shape (pairs,). Infinity passes a pair that cannot be scored."""

    def compute_threshold_offsets(self, queries: ShardFiles) -> NDArray[np.float32] | float:
        """Return what is added to the threshold of each query in a block, shape (queries,), or one value for all.

        An offset must depend on its query alone, so that calibration queries and new ones are exchangeable.
        """
        return 0.0

    def was_trained_on(self, ids: Sequence[str], sequences: Sequence[str]) -> NDArray[np.bool_]:
        """Return which of the chains with these `ids` and `sequences` must not be calibration queries."""
        return np.zeros(len(ids), bool)


def score_with_filters(
    filters: Sequence[PairFilter],
    queries: ShardFiles,
    targets: ShardFiles,
    pair_rows: tuple[NDArray[np.integer], NDArray[np.integer]],
    thresholds: NDArray[np.float32] | None = None,
) -> NDArray[np.float32]:
    """Score pairs with each filter in turn.

    Args:
        filters: The sequence, in order.
        queries: The block of queries.
        targets: The shard of targets.
        pair_rows: The query row and the target row of each pair, grouped by query.
        thresholds: Shape (pairs, filters). A pair below one is not scored by later filters. None scores every pair.

    Returns:
        The scores, shape (pairs, filters), with NaN where a pair was not scored.
    """
    query_rows, target_rows = pair_rows
    scores = np.full((len(query_rows), len(filters)), np.nan, np.float32)
    if thresholds is None:
        thresholds = np.full_like(scores, -np.inf)
    remaining = np.arange(len(scores))
    for index, pair_filter in enumerate(filters):
        if not len(remaining):
            break
        previous_scores = {earlier.name: scores[remaining, column] for column, earlier in enumerate(filters[:index])}
        min_scores = thresholds[remaining, index]
        batch = PairBatch(queries, targets, query_rows[remaining], target_rows[remaining], previous_scores, min_scores)
        scores[remaining, index] = pair_filter.score_pairs(batch)
        remaining = remaining[scores[remaining, index] >= min_scores]
    return scores
