"""Adaptation of a calibration to queries that fail the exchangeability test.

The queries are modeled as a mixture of queries like the calibration's and of novel ones, whose label no entry has. The
first may have close homologs. The scores bound their weight, and all the remaining weight goes to the novel ones. The
mixture is then reweighted to the queries' score margins. docs/annotation-methods.md gives the measured rates.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefilter.annotation.calibration import LabelCalibration
from prefilter.annotation.calls import Calls
from prefilter.annotation.exchangeability import (
    SIGNIFICANCE_LEVEL,
    SamplePair,
    check_exchangeability,
    collect_samples,
    compare_distributions,
)

MAX_NOVEL_FRACTION = 0.9
"""At 1, the mixture would have no correct call, however far a query's margin exceeds those of all novel queries."""

HOMOLOG_FRACTIONS = np.linspace(0, 1, 11)
"""The fractions of the calibration's queries whose close homologs may be restored."""

MIN_FITTED_P_VALUE = 0.1
"""Close homologs explain a shift only from this p-value. Their fraction is fitted to the queries, which inflates it."""

MIXTURE_QUANTILES = (0.25, 0.5, 0.75)
"""The edges of the bins in which the queries are counted to bound the mixture weight."""

WEIGHTING_QUANTILES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
"""The edges of the bins of the score margin within which the importance weight is constant."""


class AdaptedCalibration(NamedTuple):
    """A sample of calibration queries that is distributed like the user's queries."""

    calibration: LabelCalibration
    novel_fraction: float
    """The weight of the queries whose label was hidden from the entries."""


def adapt_calibration(calibration: LabelCalibration, calls: Calls) -> AdaptedCalibration:
    """Resample `calibration` and its novel queries so that they resemble the queries with `calls`."""
    margins = calls.compute_score_margins(calibration.min_rival_score)[:, -1]
    calibration = _restore_homologs(calibration, calls.score)
    samples = collect_samples(calibration, calls)
    if check_exchangeability(samples).p_value >= MIN_FITTED_P_VALUE:
        return AdaptedCalibration(calibration, novel_fraction=0.0)
    novel = calibration.get_novel_outcomes()
    familiar_fraction = min(
        _bound_familiar_fraction(calibration.calls.score, novel.calls.score, calls.score),
        _bound_familiar_fraction(calibration.call_margins[:, -1], novel.call_margins[:, -1], margins),
    )
    novel_fraction = min(1 - familiar_fraction, MAX_NOVEL_FRACTION)
    if any(_is_shifted_up(pair) for pair in samples.values()):
        novel_fraction = MAX_NOVEL_FRACTION  # Novel queries only lower the scores, so no mixture explains these.

    mixture = calibration.append_queries(novel)
    query_counts = np.array([calibration.query_count, novel.query_count])
    weights = np.repeat([1 - novel_fraction, novel_fraction] / query_counts, query_counts)
    edges = _compute_bin_edges(calibration.call_margins[:, -1], WEIGHTING_QUANTILES)
    bins = np.searchsorted(edges, mixture.call_margins[:, -1])
    weights *= _compute_bin_fractions(margins, edges)[bins] / np.bincount(bins, weights)[bins]
    order = np.argsort(mixture.call_margins[:, -1], kind="stable")
    order = order[np.argsort(mixture.call_correct_levels[order], kind="stable")]
    return AdaptedCalibration(mixture.resample_queries(order[_sample_systematically(weights[order])]), novel_fraction)


def _is_shifted_up(pair: SamplePair) -> bool:
    signed_distance, p_value = compare_distributions(pair)
    return signed_distance > 0 and p_value < SIGNIFICANCE_LEVEL


def _restore_homologs(calibration: LabelCalibration, best_scores: NDArray[np.float64]) -> LabelCalibration:
    """Give a fraction of the queries their close homologs back: the one that best explains the user's `best_scores`."""
    if calibration.with_homologs is None:
        return calibration
    query_count = calibration.query_count
    both = calibration.append_queries(calibration.with_homologs)
    order = np.random.default_rng(0).permutation(query_count)
    samples = [
        order + query_count * (np.arange(query_count) < fraction * query_count) for fraction in HOMOLOG_FRACTIONS
    ]
    distances = [
        abs(compare_distributions(SamplePair(both.calls.score[rows], best_scores)).signed_distance) for rows in samples
    ]
    return both.resample_queries(samples[np.argmin(distances)])


def _bound_familiar_fraction(
    familiar: NDArray[np.float64], novel: NDArray[np.float64], queries: NDArray[np.float64]
) -> float:
    """Return the highest weight of `familiar` in a mixture that the `queries` allow, from one statistic of each.

    In a bin where novel queries are rarer than familiar ones, they are assumed to take up their part of the count.
    """
    edges = _compute_bin_edges(familiar, MIXTURE_QUANTILES)
    expected, background, observed = (_compute_bin_fractions(values, edges) for values in (familiar, novel, queries))
    background = np.where(background < expected / 2, background, 0)
    return float(np.clip((observed - background) / (expected - background), 0, 1).min())


def _compute_bin_edges(values: NDArray[np.float64], quantiles: tuple[float, ...]) -> NDArray[np.float64]:
    """Return the inclusive upper edges of all bins but the last. Every bin contains at least one of `values`."""
    edges = np.unique(np.quantile(values, quantiles, method="lower"))
    return edges[edges < values.max()]


def _compute_bin_fractions(values: NDArray[np.float64], edges: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.bincount(np.searchsorted(edges, values), minlength=len(edges) + 1) / len(values)


def _sample_systematically(weights: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return evenly spaced indices in proportion to `weights`, as many as Kish's effective sample size."""
    sample_size = round(weights.sum() ** 2 / (weights**2).sum())
    return np.searchsorted(np.cumsum(weights), (np.arange(sample_size) + 0.5) / sample_size * weights.sum())
