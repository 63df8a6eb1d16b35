"""The risk that each threshold of a label calibration has on queries that it was not set on."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from prefilter.annotation.calibration import LabelCalibration, count_supported_levels
from prefilter.annotation.calibration_file import load_calibration
from prefilter.annotation.calls import find_best_wrong_scores
from prefilter.api.annotate import Annotations

CONFIDENCE = 0.9


class Method(NamedTuple):
    """A method of error control, and the risk that it bounds."""

    bound: float
    compute_threshold: Callable[[LabelCalibration, float], float]
    """Takes the calibration queries and `bound`."""
    compute_risk: Callable[[LabelCalibration, float], float]
    """Takes the test queries and the threshold."""


def _compute_call_fdr(outcomes: LabelCalibration, threshold: float) -> float:
    is_labeled = count_supported_levels(outcomes.call_margins, threshold) == outcomes.depth
    return float((outcomes.call_correct_levels[is_labeled] < outcomes.depth).sum() / max(is_labeled.sum(), 1))


def _compute_hit_fdr(outcomes: LabelCalibration, threshold: float) -> float:
    return float(outcomes.compute_false_fractions(threshold).mean())


def _compute_hit_fnr(outcomes: LabelCalibration, threshold: float) -> float:
    return float(outcomes.true_hit_scores.compute_losses(threshold).mean())


def _compute_call_loss(outcomes: LabelCalibration, threshold: float) -> float:
    has_wrong_level = count_supported_levels(outcomes.call_margins, threshold) > outcomes.call_correct_levels
    return float(np.where(has_wrong_level, outcomes.depth - outcomes.call_correct_levels, 0).mean())


def _compute_hit_loss(outcomes: LabelCalibration, threshold: float) -> float:
    scores = find_best_wrong_scores(outcomes.hits, outcomes.hit_correct_levels, outcomes.query_count, outcomes.depth)
    return float(count_supported_levels(scores, threshold).mean())


METHODS = {
    "--fdr 0.1, labels": Method(
        0.1, partial(LabelCalibration.compute_call_fdr_threshold, confidence=CONFIDENCE), _compute_call_fdr
    ),
    "--fdr 0.1, hits": Method(
        0.1, partial(LabelCalibration.compute_hit_fdr_threshold, confidence=CONFIDENCE), _compute_hit_fdr
    ),
    "--fnr 0.1": Method(0.1, LabelCalibration.compute_hit_fnr_threshold, _compute_hit_fnr),
    "--max-loss 0.1, labels": Method(0.1, LabelCalibration.compute_call_loss_threshold, _compute_call_loss),
    "--max-loss 0.1, hits": Method(0.1, LabelCalibration.compute_hit_loss_threshold, _compute_hit_loss),
}


def measure_risks(
    population: LabelCalibration, trial_count: int, *, with_replacement: bool
) -> dict[str, NDArray[np.float64]]:
    """Return the risk of each of `METHODS` in each trial, when it is calibrated on half as many queries.

    Args:
        population: The queries to sample from.
        trial_count: The number of random samples.
        with_replacement: If false, a trial is a split into halves, and the risk is that on the other half. If true,
            it is the risk on all of `population`, which is the sampled distribution itself, so the risk is exact.
    """
    rng = np.random.default_rng(0)
    query_count = population.query_count
    risks = {name: np.empty(trial_count) for name in METHODS}
    for trial in range(trial_count):
        if with_replacement:
            calibration = population.resample_queries(rng.integers(query_count, size=query_count // 2))
            test_queries = population
        else:
            halves = np.array_split(rng.permutation(query_count), 2)
            calibration, test_queries = map(population.resample_queries, halves)
        for name, method in METHODS.items():
            risks[name][trial] = method.compute_risk(test_queries, method.compute_threshold(calibration, method.bound))
    return risks


def select_unadapted_calls(run: Annotations) -> pd.Series:
    """Return, by query id, whether `run` would give a label at its `--fdr` if the calibration were never adapted."""
    calibration = load_calibration(run.folder)
    calls = run.calls.set_index("query")
    rival_scores = calls[f"rival_{calibration.score_name}"].fillna(-np.inf).clip(lower=calibration.min_rival_score)
    threshold = calibration.compute_call_fdr_threshold(run.summary["settings"]["fdr"], CONFIDENCE)
    return calls[calibration.score_name] - rival_scores >= threshold
