"""Scored pairs, each query's best hit (its call), and the score margin of each level of that hit's label."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from prefilter.inputs.labels import MISSING_INDEX, Labels


class Pairs(NamedTuple):
    """Indices into a list of queries and a list of targets, with scores. A higher score is better."""

    query: NDArray[np.intp]
    target: NDArray[np.intp]
    score: NDArray[np.float64]

    @classmethod
    def from_parts(cls, parts: Sequence["Pairs"]) -> Self:
        """Concatenate `parts`, which may be empty."""
        empty = np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0)
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))

    def select_rows(self, rows: NDArray[np.bool_] | NDArray[np.intp]) -> "Pairs":
        """Return the pairs selected by a mask or by indices."""
        return Pairs(self.query[rows], self.target[rows], self.score[rows])

    def rank_by_query(self, max_per_query: int | None = None) -> "Pairs":
        """Sort by query, descending score and target, and keep at most `max_per_query` pairs of each query."""
        ranked = self.select_rows(np.lexsort((self.target, -self.score, self.query)))
        if max_per_query is None:
            return ranked
        ranks = np.arange(len(ranked.query)) - np.searchsorted(ranked.query, ranked.query)
        return ranked.select_rows(ranks < max_per_query)

    def group_targets(self, query_count: int) -> list[NDArray[np.intp]]:
        """Return each query's targets. The pairs must be sorted by query."""
        return np.split(self.target, np.searchsorted(self.query, np.arange(1, query_count)))

    def select_queries(self, query_mask: NDArray[np.bool_]) -> "Pairs":
        """Return the pairs of the queries in `query_mask`, which are renumbered from 0."""
        selected = self.select_rows(query_mask[self.query])
        return selected._replace(query=(np.cumsum(query_mask) - 1)[selected.query])

    def resample_queries(self, query_indices: NDArray[np.intp]) -> tuple["Pairs", NDArray[np.intp]]:
        """Return the renumbered pairs of `query_indices`, which may repeat, and their rows in these pairs.

        The pairs must be sorted by query.
        """
        starts = np.searchsorted(self.query, query_indices)
        counts = np.searchsorted(self.query, query_indices, side="right") - starts
        rows = np.arange(counts.sum()) + np.repeat(starts + counts - np.cumsum(counts), counts)
        return self.select_rows(rows)._replace(query=np.repeat(np.arange(len(query_indices)), counts)), rows


class PlainScores(NamedTuple):
    """The Z or the similarity that went into the combined scores of some pairs."""

    name: str
    pairs: Pairs

    def look_up_scores(self, query: NDArray[np.intp], target: NDArray[np.intp]) -> NDArray[np.float64]:
        """Return the score of each pair of `query` and `target`; -inf where `target` is `MISSING_INDEX`."""
        stride = self.pairs.target.max(initial=0) + 1
        keys, rows = np.unique(self.pairs.query * stride + self.pairs.target, return_index=True)
        scores = np.full(len(query), -np.inf)
        is_present = target != MISSING_INDEX
        scores[is_present] = self.pairs.score[rows[np.searchsorted(keys, (query * stride + target)[is_present])]]
        return scores


class QueryHits(NamedTuple):
    """The best hits of some queries among the labeled entries."""

    query_ids: list[str]
    target_ids: list[str]
    hits: Pairs
    """In the order of `Pairs.rank_by_query`."""
    plain_scores: PlainScores | None = None
    """Only for combined evidence."""


class Calls(NamedTuple):
    """The best hit of each query."""

    target: NDArray[np.intp]
    """Index of the best hit, or `MISSING_INDEX`; shape (queries,)."""
    score: NDArray[np.float64]
    """Its score, or -inf; shape (queries,)."""
    rival_scores: NDArray[np.float64]
    """The best score of a hit that contradicts it at or above each level, or -inf; shape (queries, levels)."""

    @classmethod
    def from_hits(cls, query_hits: QueryHits, labels: Labels) -> Self:
        """Find each query's best hit and its rivals."""
        hits = query_hits.hits
        query_count = len(query_hits.query_ids)
        target = np.full(query_count, MISSING_INDEX, np.intp)
        score = np.full(query_count, -np.inf)
        queries_with_hits, first_rows = np.unique(hits.query, return_index=True)
        target[queries_with_hits] = hits.target[first_rows]
        score[queries_with_hits] = hits.score[first_rows]
        consistent_levels = _count_consistent_levels(query_hits, target, labels)
        return cls(target, score, find_best_wrong_scores(hits, consistent_levels, query_count, labels.depth))

    def compute_score_margins(self, min_rival_score: float) -> NDArray[np.float64]:
        """Return the calibrated statistic: the best score minus its rival's, shape (queries, levels).

        A high score alone does not make a label correct: in a large fold, several superfamilies have one. The margin
        does not increase with the level.

        Args:
            min_rival_score: Used for a level without a rival.
        """
        return self.score[:, None] - np.maximum(self.rival_scores, min_rival_score)

    def find_rivals(self, query_hits: QueryHits, labels: Labels) -> NDArray[np.intp]:
        """Return each query's best target that contradicts its call, or `MISSING_INDEX`."""
        is_rival = _count_consistent_levels(query_hits, self.target, labels) < labels.depth
        rivals = query_hits.hits.select_rows(is_rival).rank_by_query(1)
        targets = np.full(len(self.target), MISSING_INDEX, np.intp)
        targets[rivals.query] = rivals.target
        return targets

    def compute_hit_margins(self, query_hits: QueryHits, labels: Labels, min_rival_score: float) -> NDArray[np.float64]:
        """Return, for each hit, the best score of its label minus the best score that contradicts that label."""
        query, target, score = query_hits.hits
        query_label_keys = query * len(labels.label_sets) + labels.get_label_indices(query_hits.target_ids)[target]
        _, first_rows, inverse = np.unique(query_label_keys, return_index=True, return_inverse=True)
        agrees_with_call = _count_consistent_levels(query_hits, self.target, labels) == labels.depth
        call_rival_scores = np.maximum(self.rival_scores[query, -1], min_rival_score)
        return score[first_rows][inverse] - np.where(agrees_with_call, call_rival_scores, self.score[query])


def _count_consistent_levels(query_hits: QueryHits, best_targets: NDArray[np.intp], labels: Labels) -> NDArray[np.int8]:
    """Return the number of leading levels at which each hit does not contradict its query's best hit."""
    label_indices = labels.get_label_indices(query_hits.target_ids)
    best_labels = label_indices[best_targets[query_hits.hits.query]]
    hit_labels = label_indices[query_hits.hits.target]
    return np.maximum(
        labels.count_correct_levels(best_labels, hit_labels), labels.count_correct_levels(hit_labels, best_labels)
    )


def find_best_wrong_scores(
    hits: Pairs, correct_levels: NDArray[np.int8], query_count: int, depth: int
) -> NDArray[np.float64]:
    """Return each query's best score among the hits that are wrong at or above each level, or -inf.

    Args:
        hits: The scored pairs.
        correct_levels: The number of correct leading levels of each hit, from 0 to `depth`.
        query_count: The number of rows of the result.
        depth: The number of levels, and of columns of the result.
    """
    best_scores = np.full((query_count, depth + 1), -np.inf)
    np.maximum.at(best_scores, (hits.query, correct_levels), hits.score)
    return np.maximum.accumulate(best_scores[:, :depth], axis=1)
