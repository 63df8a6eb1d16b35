"""The token filter: local alignment of two chains' learned tokens, as a prediction of ln Z."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prefilter.database import FeatureExtractor
from prefilter.devices import CPU
from prefilter.filters.base import PairBatch, PairFilter, ShardFiles
from prefilter.tokens.extractor import TokenExtractor
from prefilter.tokens.model import TokenModel, TokenSet

HIT_SCORE = float(np.log(4))
HIT_SLOPE = 6.0
"""A query's hit density is the mean over the background chains of logistic(HIT_SLOPE * (score - HIT_SCORE))."""

TYPICAL_DENSITY_PER_TOKEN = 5e-4
OFFSET_WEIGHT = 0.1
"""The threshold offset for each unit of ln(hit density per query token); chosen by `python -m benchmarks tuning`."""


@dataclass(frozen=True)
class TokenFilter(PairFilter):
    """Scores pairs with a token model, on `device`."""

    model: TokenModel
    device: str = CPU
    circular: bool = False
    """Whether a pair's score is raised to that of the query's best circular permutation. A calibration still holds."""

    name = "tokens"
    score_column = "prefilter_score"
    relaxation_step = 0.4

    @property
    def uses_gpu(self) -> bool:
        return self.device != CPU

    @property
    def fingerprint(self) -> str:
        return f"{self.model.fingerprint}, offset weight {OFFSET_WEIGHT:g}"

    @property
    def cache_key(self) -> str:
        return f"{self.fingerprint}, circular" if self.circular else self.fingerprint

    @property
    def target_extractor(self) -> FeatureExtractor:
        return TokenExtractor(self.model)

    @property
    def query_extractor(self) -> FeatureExtractor:
        return TokenExtractor(self.model, as_queries=True)

    def score_pairs(self, batch: PairBatch) -> NDArray[np.float32]:
        """Return the predicted ln Z of each pair in `batch`, shape (pairs,)."""
        queries = self._read_queries(batch.queries)
        targets = TokenSet.read(batch.targets.features[self.target_extractor.fingerprint])
        if len(batch.query_rows) < len(queries) * len(targets) and not (self.uses_gpu or self.circular):
            return self.model.score_pairs(queries, targets, batch.query_rows, batch.target_rows)
        scores = self.model.score_all(queries, targets, self.device)
        if self.circular:
            scores = np.maximum(scores, self.model.score_all(queries, targets, self.device, circular=True))
        return scores[batch.query_rows, batch.target_rows]

    def compute_threshold_offsets(self, queries: ShardFiles) -> NDArray[np.float32]:
        """Return lower offsets for the queries with few expected hits and for long ones, shape (queries,).

        One missed hit is a large fraction of few, and the extra candidates are few. A long query has more hits that
        match a small part of it, which score low.
        """
        tokens = self._read_queries(queries)
        scores = self.model.score_all(tokens, self.model.background)
        densities = (1 / (1 + np.exp(HIT_SLOPE * (HIT_SCORE - scores.astype(np.float64))))).mean(axis=1)
        return (OFFSET_WEIGHT * np.log(densities / tokens.counts / TYPICAL_DENSITY_PER_TOKEN)).astype(np.float32)

    def was_trained_on(self, ids: Sequence[str], sequences: Sequence[str]) -> NDArray[np.bool_]:
        """Return which of the chains with these `ids` and `sequences` the model was trained on."""
        return self.model.was_trained_on(ids, sequences)

    def _read_queries(self, queries: ShardFiles) -> TokenSet:
        return TokenSet.read(queries.features[self.query_extractor.fingerprint])
