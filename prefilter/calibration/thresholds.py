"""From the filters' scores of true hits to thresholds with a bounded false-negative rate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from math import inf
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from prefilter.calibration.query_categories import PARTIAL_CATEGORIES, QUERY_CATEGORIES, WHOLE_CATEGORIES
from prefilter.conformal import GroupedHits, HitScores, ThresholdPath, find_high_loss_groups
from prefilter.errors import InputError

DALI_HIT = "DALI hit"
SAME_FAMILY = "same family"
"""The two meanings of a true hit."""

CURVE_Z_LEVELS = (2.0, 2.5, 3.0, 4.0, 5.0, 6.5, 8.0, 10.0, 13.0, 17.0, 22.0, 30.0)
CURVE_BIN_RATIO = 1.2
CURVE_QUANTILE = 0.15
MIN_CURVE_BIN_SIZE = 20
"""A top-N curve passes through this quantile of the scores of the hits within this ratio of each level."""

TUNING_TOP_FRACTION = 0.005
"""The top-N path is fitted for an N of this fraction of the database."""

MAX_TOP_REPEATS = 20
"""Limits the memory of `compute_scaled_margins`. Fewer repeats than are due make a threshold more conservative."""


class TrueHitScores(NamedTuple):
    """The true hits of one calibration query, in descending order of Z."""

    category: str
    z: NDArray[np.float32]
    """Shape (hits,). Infinity for a family member, which is a true hit at any level."""
    scores: NDArray[np.float32]
    """Shape (hits, filters)."""
    offsets: NDArray[np.float32]
    """The query's threshold offsets, shape (filters,)."""

    @classmethod
    def from_unordered(
        cls, category: str, z: NDArray[np.float32], scores: NDArray[np.float32], offsets: NDArray[np.float32]
    ) -> Self:
        """Build from hits in any order. Ties in `z` are ordered by `scores`, so that sharding has no effect."""
        order = np.lexsort((*scores.T, -z))
        return cls(category, z[order], scores[order], offsets)

    def compute_margins(self, target_z: float) -> NDArray[np.float32]:
        """Return the scores less the offsets, for the hits with a Z of `target_z` or more."""
        return self.scores[self.z >= target_z] - self.offsets


class ScoreCurves(NamedTuple):
    """For each filter, a low quantile of a hit's score less its query's offset, as a non-decreasing function of Z."""

    z_levels: list[float]
    scores: list[list[float]]
    """Shape (levels, filters)."""

    @classmethod
    def fit_to_hits(cls, queries: Sequence[TrueHitScores]) -> Self:
        """Fit to the tuning `queries`, each with the same total weight in a bin. With too few hits they are flat."""
        z_levels = []
        quantiles = []
        for level in CURVE_Z_LEVELS:
            bins = [
                query.scores[np.abs(np.log(query.z / level)) <= np.log(CURVE_BIN_RATIO)] - query.offsets
                for query in queries
            ]
            if sum(map(len, bins)) >= MIN_CURVE_BIN_SIZE:
                z_levels.append(level)
                quantiles.append([hits.compute_quantiles(CURVE_QUANTILE) for hits in _split_by_filter(bins)])
        if not z_levels:
            return cls([CURVE_Z_LEVELS[0]], [[0.0] * len(queries[0].offsets)])
        return cls(z_levels, np.minimum.accumulate(quantiles[::-1])[::-1].tolist())

    def compute_offsets(self, z: float) -> NDArray[np.float32]:
        """Return the threshold offsets of a query whose N-th best hit has this `z`, shape (filters,)."""
        return np.array([np.interp(z, self.z_levels, column) for column in np.transpose(self.scores)], np.float32)

    def compute_margins(self, query: TrueHitScores, top_count: int, min_z: float) -> NDArray[np.float32]:
        """Return the scores less the offsets, for the best `top_count` hits of `query` with a Z of `min_z` or more."""
        hit_count = min(top_count, int(np.count_nonzero(query.z >= min_z)))
        level = float(query.z[hit_count - 1]) if hit_count == top_count else min_z
        return query.scores[:hit_count] - query.offsets - self.compute_offsets(level)

    def compute_scaled_margins(
        self, query: TrueHitScores, sample_count: int, top_count: int, min_z: float
    ) -> NDArray[np.float32]:
        """Return margins that stand for the best `top_count` hits in a larger database, from the best `sample_count`.

        The last hit of a list sets its level, and is the likeliest to be missed. Given that level, the others are a
        random sample of the hits above it. So they are repeated until the last has its weight in the longer list.
        """
        margins = self.compute_margins(query, sample_count, min_z)
        if len(margins) < sample_count or sample_count == 1:
            return margins
        repeat_count = min((top_count - 1) // (sample_count - 1), MAX_TOP_REPEATS)
        return np.vstack([margins[:-1].repeat(repeat_count, axis=0), margins[-1]])


class TopRule(NamedTuple):
    """How thresholds follow the N-th best Z: a position on `path`, the query's offsets, and `curves` at that Z."""

    curves: ScoreCurves
    path: ThresholdPath


class CategoryThresholds(NamedTuple):
    """The calibrated thresholds of one category of query, before each query's offsets are added."""

    values: tuple[float, ...]
    """One for each filter; minus infinity if the calibration has too few queries."""
    missed_per_kept: float
    """Over the calibration queries of the category's group, the hits missed for each hit kept."""

    @property
    def drops_nothing(self) -> bool:
        return max(self.values) == -inf


@dataclass(frozen=True)
class Calibration:
    """It stores scores and not thresholds, so it serves any false-negative rate, level of Z and N."""

    provenance: dict[str, Any]
    """As summary.json shows it: the `filters`, the `engine`, the `database` and the meaning of a `true_hit`."""
    filter_names: list[str]
    path: ThresholdPath
    separate_categories: list[str]
    """The categories of whole chains that have thresholds of their own. The others share theirs."""
    queries: dict[str, TrueHitScores]
    top_rule: TopRule | None = None

    @property
    def is_on_dali_hits(self) -> bool:
        """Whether its true hits are DALI's, and not the members of a family."""
        return self.provenance["true_hit"] == DALI_HIT

    def select_filters(self, names: Sequence[str]) -> "Calibration":
        """Return the calibration of the subsequence of filters with these `names`, which then share the whole rate."""
        columns = [self.filter_names.index(name) for name in names]

        def select_columns(rows: list[list[float]]) -> list[list[float]]:
            return np.array(rows)[:, columns].tolist()

        top_rule = None
        if self.top_rule is not None:
            curves, top_path = self.top_rule
            curves = curves._replace(scores=select_columns(curves.scores))
            top_rule = TopRule(curves, ThresholdPath(select_columns(top_path.knots)))
        queries = {
            query_id: query._replace(scores=query.scores[:, columns], offsets=query.offsets[columns])
            for query_id, query in self.queries.items()
        }
        path = ThresholdPath(select_columns(self.path.knots))
        return Calibration(self.provenance, list(names), path, self.separate_categories, queries, top_rule)

    def group_hits(self, target_z: float) -> GroupedHits:
        """Return the path positions of the hits with a Z of `target_z` or more, grouped by category."""
        return self._group_margins(self.path, [query.compute_margins(target_z) for query in self.queries.values()])

    def compute_thresholds(self, fnr: float, target_z: float) -> dict[str, CategoryThresholds]:
        """Return, by category, thresholds that drop on average at most `fnr` of the hits with Z >= `target_z`."""
        return self._find_thresholds(self.path, self.group_hits(target_z), fnr)

    def compute_top_thresholds(
        self, fnr: float, top_count: int, target_count: int, min_z: float
    ) -> dict[str, CategoryThresholds]:
        """Return, by category, thresholds that drop on average at most `fnr` of a query's best N hits.

        Args:
            fnr: The false-negative rate.
            top_count: N.
            target_count: The size of the searched database. The calibration takes the same fraction of its own,
                rounded down, but at least 2 hits and at most N.
            min_z: The lowest Z of a hit.
        """
        if self.top_rule is None:
            raise ValueError("this calibration has no top-N rule")
        curves, path = self.top_rule
        sample_count = min(max(2, top_count * self.provenance["database_entries"] // target_count), top_count)
        margins = [
            curves.compute_scaled_margins(query, sample_count, top_count, min_z) for query in self.queries.values()
        ]
        return self._find_thresholds(path, self._group_margins(path, margins), fnr)

    @property
    def _groups(self) -> dict[str, int]:
        """The group of each category. Group 0 is that of the whole chains that share their thresholds."""
        numbers = {name: number for number, name in enumerate([*self.separate_categories, *PARTIAL_CATEGORIES], 1)}
        return {category: numbers.get(category, 0) for category in QUERY_CATEGORIES}

    def _group_margins(self, path: ThresholdPath, margins: Sequence[NDArray[np.float32]]) -> GroupedHits:
        groups = self._groups
        query_groups = np.array([groups[query.category] for query in self.queries.values()], np.intp)
        is_isolated = np.arange(max(groups.values()) + 1) > len(self.separate_categories)
        has_hits = np.array([len(margin) > 0 for margin in margins])
        return GroupedHits(_find_positions(path, margins), query_groups[has_hits], is_isolated)

    def _find_thresholds(self, path: ThresholdPath, grouped: GroupedHits, fnr: float) -> dict[str, CategoryThresholds]:
        positions = np.maximum(grouped.compute_thresholds(fnr), 0).astype(int)
        hit_groups = grouped.groups[grouped.hits.query_indices]
        is_missed = grouped.hits.scores < positions[hit_groups]
        missed_counts = np.bincount(hit_groups[is_missed], minlength=len(positions))
        kept_counts = np.bincount(hit_groups[~is_missed], minlength=len(positions))
        ratios = (missed_counts / np.maximum(kept_counts, 1)).tolist()
        values = path.compute_steps()[positions].tolist()
        return {name: CategoryThresholds(tuple(values[group]), ratios[group]) for name, group in self._groups.items()}


class Tuning(NamedTuple):
    """What the tuning queries determine. They must not be among the calibration queries."""

    path: ThresholdPath
    separate_categories: list[str]
    top_rule: TopRule | None


def fit_tuning(
    queries: Mapping[str, TrueHitScores], loss_weights: Sequence[float], target_z: float, target_count: int
) -> Tuning:
    """Fit the paths and curves, and choose the categories that are calibrated separately.

    Args:
        queries: The tuning queries' true hits, by id.
        loss_weights: One for each filter.
        target_z: The level of Z for which the path is fitted.
        target_count: The number of targets that the queries were aligned with.

    Raises:
        InputError: If no query has a hit with a Z of `target_z` or more.
    """
    tuning = list(queries.values())
    margins = [query.compute_margins(target_z) for query in tuning]
    if not any(map(len, margins)):
        raise InputError("tuning queries", f"none has a hit with a Z of {target_z:g} or more; give more of them")
    path = ThresholdPath.fit_to_hits(_split_by_filter(margins), loss_weights)

    is_compared = [
        len(margin) > 0 and query.category in WHOLE_CATEGORIES for query, margin in zip(tuning, margins, strict=True)
    ]
    groups = np.array([QUERY_CATEGORIES.index(query.category) for query in compress(tuning, is_compared)], np.intp)
    high_loss_groups = find_high_loss_groups(_find_positions(path, list(compress(margins, is_compared))), groups)

    curves = ScoreCurves.fit_to_hits(tuning)
    top_count = max(1, int(TUNING_TOP_FRACTION * target_count))
    top_margins = [curves.compute_margins(query, top_count, CURVE_Z_LEVELS[0]) for query in tuning]
    top_rule = TopRule(curves, ThresholdPath.fit_to_hits(_split_by_filter(top_margins), loss_weights))
    return Tuning(path, [QUERY_CATEGORIES[group] for group in high_loss_groups], top_rule)


def _split_by_filter(scores_by_query: Sequence[NDArray[np.float32]]) -> list[HitScores]:
    """Hits that a filter could not score are left out: they pass at any threshold."""
    return [
        HitScores.from_scores(scores[np.isfinite(scores[:, column]), column] for scores in scores_by_query)
        for column in range(scores_by_query[0].shape[1])
    ]


def _find_positions(path: ThresholdPath, margins: Sequence[NDArray[np.float32]]) -> HitScores:
    positions = path.find_positions(np.concatenate([np.empty((0, len(path.knots[0])), np.float32), *margins]))
    return HitScores.from_scores(np.split(positions, np.cumsum([len(margin) for margin in margins[:-1]], dtype=int)))


def serialize_thresholds(filter_names: Sequence[str], thresholds: Sequence[float]) -> dict[str, float | None]:
    """Return `thresholds` by filter name, as summaries show them: None for a filter that drops nothing.

    The keys `embedding` and `screen` are always present.
    """
    values = {name: value if value > -inf else None for name, value in zip(filter_names, thresholds, strict=True)}
    return {"embedding": None} | values | {"screen": values.get("screen")}
