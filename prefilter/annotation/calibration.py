"""A label calibration: the calls and hits of queries with known labels. It yields thresholds for any error rate."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import Self

import numpy as np
from numpy.typing import NDArray

from prefilter.annotation.calls import Calls, Pairs, QueryHits, find_best_wrong_scores
from prefilter.annotation.schema import DatabaseScoringMethod, Provenance
from prefilter.conformal import HitScores
from prefilter.conformal.fdr_control import compute_call_threshold, compute_set_threshold
from prefilter.conformal.probability import Probability, VennAbers
from prefilter.conformal.risk import compute_loss_threshold
from prefilter.inputs.labels import MISSING_INDEX, Labels

_UNSCORED = np.finfo(np.float64).min
"""A finite substitute for the score -inf."""


@dataclass(frozen=True)
class LabelCalibration:
    """The outcomes of the calibration's queries. Rates and confidences are fractions between 0 and 1."""

    provenance: Provenance
    query_ids: list[str]
    calls: Calls
    call_correct_levels: NDArray[np.int8]
    """The number of correct leading levels of each query's call."""
    hits: Pairs
    hit_correct_levels: NDArray[np.int8]
    hit_margins: NDArray[np.float64]
    relatives: Pairs
    """Each query's true hits, or a random sample of them, whether in `hits` or not. An unscored one has -inf."""
    min_rival_score: float
    """The lowest score of any hit, which substitutes for a missing rival."""
    novel: "LabelCalibration | None" = None
    """The outcomes of the same queries without the hits that have their label. Release 0.1.0 did not store them."""
    with_homologs: "LabelCalibration | None" = None
    """The outcomes of the same queries with their close homologs, if any were hidden."""

    @classmethod
    def from_hits(cls, provenance: Provenance, query_hits: QueryHits, relatives: Pairs, labels: Labels) -> Self:
        """Compare the calls and hits of `query_hits` with the queries' true labels, which must be complete."""
        outcomes = cls._compare_with_novel(provenance, query_hits, labels, get_min_score(query_hits.hits))
        return replace(outcomes, relatives=relatives.rank_by_query())

    def add_homolog_outcomes(self, query_hits: QueryHits, homologs: Pairs, labels: Labels) -> Self:
        """Return a copy with `with_homologs`, from its own `query_hits` and the scored pairs hidden from them."""
        if not len(homologs.query):
            return self
        hits = Pairs.from_parts([query_hits.hits, homologs]).rank_by_query(self.provenance.method.candidate_count)
        outcomes = self._compare_with_novel(
            self.provenance, query_hits._replace(hits=hits), labels, self.min_rival_score
        )
        return replace(self, with_homologs=outcomes)

    @classmethod
    def _compare_with_novel(
        cls, provenance: Provenance, query_hits: QueryHits, labels: Labels, min_rival_score: float
    ) -> Self:
        outcomes = cls._compare_labels(provenance, query_hits, labels, min_rival_score)
        wrong_hits = query_hits._replace(hits=outcomes.hits.select_rows(outcomes.hit_correct_levels < labels.depth))
        return replace(outcomes, novel=cls._compare_labels(provenance, wrong_hits, labels, min_rival_score))

    @classmethod
    def _compare_labels(
        cls, provenance: Provenance, query_hits: QueryHits, labels: Labels, min_rival_score: float
    ) -> Self:
        query_labels = labels.get_label_indices(query_hits.query_ids)
        target_labels = labels.get_label_indices(query_hits.target_ids)
        hits = query_hits.hits
        calls = Calls.from_hits(query_hits, labels)
        correct_levels = labels.count_correct_levels(query_labels, target_labels[calls.target])
        return cls(
            provenance=provenance,
            query_ids=query_hits.query_ids,
            calls=calls,
            call_correct_levels=np.where(calls.target == MISSING_INDEX, 0, correct_levels).astype(np.int8),
            hits=hits,
            hit_correct_levels=labels.count_correct_levels(query_labels[hits.query], target_labels[hits.target]),
            hit_margins=calls.compute_hit_margins(query_hits, labels, min_rival_score),
            relatives=Pairs.from_parts([]),
            min_rival_score=min_rival_score,
        )

    def get_novel_outcomes(self) -> "LabelCalibration":
        """Return the outcomes of queries whose label no entry has.

        Without stored ones, these are the queries with no correct hit; if there are none, all queries, as if wrong.
        """
        if self.novel is not None:
            return self.novel
        novel_indices = np.setdiff1d(
            np.arange(self.query_count), self.hits.query[self.hit_correct_levels == self.depth]
        )
        if len(novel_indices):
            return self.resample_queries(novel_indices)
        return replace(
            self, call_correct_levels=0 * self.call_correct_levels, hit_correct_levels=0 * self.hit_correct_levels
        )

    def append_queries(self, other: "LabelCalibration") -> "LabelCalibration":
        """Return the outcomes of these queries, followed by those of `other`."""

        def join_pairs(first: Pairs, second: Pairs) -> Pairs:
            return Pairs.from_parts([first, second._replace(query=second.query + self.query_count)])

        return LabelCalibration(
            provenance=self.provenance,
            query_ids=self.query_ids + other.query_ids,
            calls=Calls._make(map(np.concatenate, zip(self.calls, other.calls, strict=True))),
            call_correct_levels=np.concatenate([self.call_correct_levels, other.call_correct_levels]),
            hits=join_pairs(self.hits, other.hits),
            hit_correct_levels=np.concatenate([self.hit_correct_levels, other.hit_correct_levels]),
            hit_margins=np.concatenate([self.hit_margins, other.hit_margins]),
            relatives=join_pairs(self.relatives, other.relatives),
            min_rival_score=self.min_rival_score,
            novel=self.novel and other.novel and self.novel.append_queries(other.novel),
        )

    def resample_queries(self, query_indices: NDArray[np.intp]) -> "LabelCalibration":
        """Return the calibration of the queries at `query_indices`, which may repeat."""
        hits, hit_rows = self.hits.resample_queries(query_indices)
        return LabelCalibration(
            provenance=self.provenance,
            query_ids=[self.query_ids[index] for index in query_indices],
            calls=Calls._make(array[query_indices] for array in self.calls),
            call_correct_levels=self.call_correct_levels[query_indices],
            hits=hits,
            hit_correct_levels=self.hit_correct_levels[hit_rows],
            hit_margins=self.hit_margins[hit_rows],
            relatives=self.relatives.resample_queries(query_indices)[0],
            min_rival_score=self.min_rival_score,
            novel=self.novel and self.novel.resample_queries(query_indices),
            with_homologs=self.with_homologs and self.with_homologs.resample_queries(query_indices),
        )

    @property
    def query_count(self) -> int:
        return len(self.query_ids)

    @property
    def score_name(self) -> str:
        """`relatedness`, `z`, `similarity`, or the column of a table of scores."""
        return self.provenance.method.score_name

    @property
    def is_from_table(self) -> bool:
        """Whether the scores come from another program."""
        return not isinstance(self.provenance.method, DatabaseScoringMethod)

    @property
    def depth(self) -> int:
        """The number of levels of the labels."""
        return self.calls.rival_scores.shape[1]

    @property
    def has_call(self) -> NDArray[np.bool_]:
        return self.calls.target != MISSING_INDEX

    @cached_property
    def call_margins(self) -> NDArray[np.float64]:
        """Shape (queries, levels)."""
        return self.calls.compute_score_margins(self.min_rival_score)

    @cached_property
    def true_hit_scores(self) -> HitScores:
        query_starts = np.flatnonzero(np.diff(self.relatives.query)) + 1
        return HitScores.from_scores(np.split(np.maximum(self.relatives.score, _UNSCORED), query_starts))

    @property
    def unscored_fraction(self) -> float:
        """The mean fraction of a query's true hits that have no score, and so pass no threshold."""
        if not self.true_hit_scores.query_count:
            return 0.0
        return float(self.true_hit_scores.compute_losses(_UNSCORED / 2).mean())

    def compute_call_fdr_threshold(self, fdr: float, confidence: float) -> float:
        """Return the minimum margin of a full label that controls the false discovery rate, or inf."""
        is_wrong = self.call_correct_levels[self.has_call] < self.depth
        return compute_call_threshold(self.call_margins[self.has_call, -1], is_wrong, fdr, confidence)

    def compute_call_loss_threshold(self, max_loss: float) -> float:
        """Return the minimum margin of a level that controls the mean loss, or inf.

        A call that includes a wrong level loses the number of levels that are not correct.
        """
        wrong_rows = np.flatnonzero(self.has_call & (self.call_correct_levels < self.depth))
        correct_levels = self.call_correct_levels[wrong_rows]
        first_wrong_margins = self.call_margins[wrong_rows, correct_levels]
        return compute_loss_threshold(
            first_wrong_margins, self.depth - correct_levels, self.query_count, max_loss, self.depth
        )

    def compute_hit_fdr_threshold(self, fdr: float, confidence: float) -> float:
        """Return the minimum score of a hit that controls the mean false fraction of a query's hits, or inf."""
        is_false = self.hit_correct_levels < self.depth
        return compute_set_threshold(self.hits.score, is_false, self.hits.query, self.query_count, fdr, confidence)

    def compute_hit_loss_threshold(self, max_loss: float) -> float:
        """Return the minimum score of a hit that controls the mean loss of a query's worst hit, or inf."""
        scores = find_best_wrong_scores(self.hits, self.hit_correct_levels, self.query_count, self.depth)
        scores = scores[scores > -inf]
        return compute_loss_threshold(scores, np.ones(len(scores)), self.query_count, max_loss, self.depth)

    def compute_hit_fnr_threshold(self, fnr: float) -> float:
        """Return the minimum score of a hit that controls the false-negative rate, or -inf."""
        threshold = self.true_hit_scores.compute_threshold(fnr)
        return threshold if threshold > _UNSCORED else -inf

    def compute_false_fractions(self, min_score: float) -> NDArray[np.float64]:
        """Return the false fraction of each query's hits that score at least `min_score`; 0 if there are none."""
        is_listed = self.hits.score >= min_score
        is_false = self.hit_correct_levels < self.depth
        false_counts = np.bincount(self.hits.query[is_listed & is_false], minlength=self.query_count)
        return false_counts / np.bincount(self.hits.query[is_listed], minlength=self.query_count).clip(min=1)

    def predict_call_probabilities(self, calls: Calls, depths: NDArray[np.intp], min_margin: float) -> Probability:
        """Return the probability that each call is correct.

        Args:
            calls: The calls of new queries.
            depths: The number of levels assigned to each. For 0, the probability is that of the full label.
            min_margin: The threshold that gave `depths`. A truncated call is compared only with the calibration's
                calls that this threshold truncates at the same level.
        """
        margins = calls.compute_score_margins(self.min_rival_score)
        calibration_depths = count_supported_levels(self.call_margins, min_margin)
        depths = np.where(depths, depths, self.depth)
        probabilities = np.empty((3, len(depths)))
        for depth in np.unique(depths).tolist():
            is_comparable = self.has_call if depth == self.depth else calibration_depths == depth
            is_correct = self.call_correct_levels[is_comparable] >= depth
            predictor = VennAbers.fit(self.call_margins[is_comparable, depth - 1], is_correct)
            probabilities[:, depths == depth] = predictor.predict(margins[depths == depth, depth - 1])
        return Probability(*probabilities)

    def predict_hit_probabilities(self, margins: NDArray[np.float64], min_score: float) -> Probability:
        """Return the probability that each hit has its query's label, among hits that score at least `min_score`."""
        is_listed = self.hits.score >= min_score
        is_correct = self.hit_correct_levels[is_listed] == self.depth
        return VennAbers.fit(self.hit_margins[is_listed], is_correct).predict(margins)


def get_min_score(hits: Pairs) -> float:
    """Return the lowest score of `hits`, or 0 if there are none."""
    return float(hits.score.min()) if len(hits.score) else 0.0


def count_supported_levels(margins: NDArray[np.float64], min_margin: float) -> NDArray[np.intp]:
    """Return the number of finite values of at least `min_margin` in each row of `margins`, shape (queries, levels)."""
    return ((margins >= min_margin) & (margins > -inf)).sum(axis=1)
