"""The exchangeability test: are the queries distributed like the calibration's?

Boger et al. compare the loss distributions of the two sets. That requires true labels, so it is done only for the
queries that have one. The best hit's score and margin, which decide each call, are compared for all queries.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import kolmogorov

from prefilter.annotation.calibration import LabelCalibration
from prefilter.annotation.calls import Calls

SIGNIFICANCE_LEVEL = 0.01
"""The false alarm probability of all comparisons together."""

MIN_QUERY_COUNT = 10
"""With fewer queries, a test that does not reject is inconclusive."""

BEST_SCORE = "best score"
SCORE_MARGIN = "sureness"
FALSE_FRACTION = "false share of hits"
"""The compared statistics, by their keys in summary.json."""


class SamplePair(NamedTuple):
    """The values of one statistic for the calibration's queries and for the user's. A query with no hit has -inf."""

    calibration: NDArray[np.float64]
    queries: NDArray[np.float64]


class KolmogorovSmirnovResult(NamedTuple):
    """The outcome of `compare_distributions`."""

    signed_distance: float
    """Positive if the user's queries have higher values."""
    p_value: float


class ExchangeabilityResult(NamedTuple):
    """The outcome of `check_exchangeability`."""

    is_exchangeable: bool | None
    """None if there are too few queries to tell."""
    has_score_shift: bool
    """Whether the test rejects for a statistic that needs no true labels."""
    p_value: float
    """Bonferroni-corrected."""
    distances: dict[str, float]
    """The Kolmogorov-Smirnov distance of each statistic."""
    query_count: int
    most_shifted_statistic: str
    is_shifted_up: bool
    """Whether that statistic is higher for the user's queries."""


def collect_samples(
    calibration: LabelCalibration,
    calls: Calls,
    known_outcomes: LabelCalibration | None = None,
    min_hit_score: float = 0,
) -> dict[str, SamplePair]:
    """Return the samples to compare, by the name of their statistic.

    Args:
        calibration: The reference sample.
        calls: The calls of the user's queries.
        known_outcomes: The outcomes of those of the user's queries that have a true label, if any.
        min_hit_score: The minimum score of a listed hit.
    """
    margins = calls.compute_score_margins(calibration.min_rival_score)
    samples = {
        BEST_SCORE: SamplePair(calibration.calls.score, calls.score),
        SCORE_MARGIN: SamplePair(calibration.call_margins[:, -1], margins[:, -1]),
    }
    if known_outcomes is not None:
        samples[FALSE_FRACTION] = SamplePair(
            calibration.compute_false_fractions(min_hit_score), known_outcomes.compute_false_fractions(min_hit_score)
        )
    return samples


def compare_distributions(pair: SamplePair) -> KolmogorovSmirnovResult:
    """Run the two-sample test, with the p-value of Stephens (1970). `scipy.stats` is slow to import."""
    values = np.concatenate(pair)
    calibration_cdf, query_cdf = (
        np.searchsorted(np.sort(sample), values, side="right") / len(sample) for sample in pair
    )
    differences = calibration_cdf - query_cdf
    distance = float(differences[np.abs(differences).argmax()])
    root_count = (len(pair.calibration) * len(pair.queries) / len(values)) ** 0.5
    return KolmogorovSmirnovResult(distance, float(kolmogorov((root_count + 0.12 + 0.11 / root_count) * abs(distance))))


def check_exchangeability(samples: dict[str, SamplePair]) -> ExchangeabilityResult:
    """Run a two-sample Kolmogorov-Smirnov test on each of `samples`, which must include `SCORE_MARGIN`."""
    tests = {name: compare_distributions(pair) for name, pair in samples.items()}
    most_shifted = min(tests, key=lambda name: tests[name].p_value)
    p_value = min(1.0, len(tests) * tests[most_shifted].p_value)
    query_count = len(samples[SCORE_MARGIN].queries)
    is_exchangeable: bool | None = p_value >= SIGNIFICANCE_LEVEL
    if is_exchangeable and query_count < MIN_QUERY_COUNT:
        is_exchangeable = None
    return ExchangeabilityResult(
        is_exchangeable=is_exchangeable,
        has_score_shift=any(
            len(tests) * test.p_value < SIGNIFICANCE_LEVEL for name, test in tests.items() if name != FALSE_FRACTION
        ),
        p_value=p_value,
        distances={name: abs(test.signed_distance) for name, test in tests.items()},
        query_count=query_count,
        most_shifted_statistic=most_shifted,
        is_shifted_up=tests[most_shifted].signed_distance > 0,
    )
