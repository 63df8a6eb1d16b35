"""The guarantees on DALI's Z between SCOPe 2.01 domains (Fox, Brenner and Chandonia).

scope.parquet is the calibration of `python -m benchmarks annotation`, truncated to each query's 20 best hits and with
Z rounded to 0.1, which creates ties.
"""

from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binom

from benchmarks.annotation import guarantees
from benchmarks.annotation.calibration_error import Reliability
from prefilter.annotation.calibration_file import load_calibration

TRIAL_COUNT = 200


@pytest.fixture(scope="module")
def calibration():
    return load_calibration(Path(__file__).with_name("scope.parquet"))


@pytest.fixture(scope="module")
def risks(calibration):
    fraction_without_relatives = 1 - calibration.true_hit_scores.query_count / calibration.query_count
    assert fraction_without_relatives > 0.05
    return guarantees.measure_risks(calibration, TRIAL_COUNT, with_replacement=True)


@pytest.mark.parametrize("name", guarantees.METHODS)
def test_each_method_meets_its_bound_and_is_not_too_conservative(risks, name):
    bound = guarantees.METHODS[name].bound
    assert bound / 2 < risks[name].mean() <= bound + 2 * risks[name].std() / TRIAL_COUNT**0.5
    if "fdr" in name:
        assert (risks[name] > bound).sum() <= binom.ppf(0.99, TRIAL_COUNT, 1 - guarantees.CONFIDENCE)


def test_probabilities_hold_on_the_held_out_half(calibration):
    halves = np.array_split(np.random.default_rng(0).permutation(calibration.query_count), 2)
    fitted, held_out = map(calibration.resample_queries, halves)
    depths = np.zeros(held_out.query_count, int)
    call_probabilities = fitted.predict_call_probabilities(held_out.calls, depths, np.inf).value
    calls = call_probabilities[held_out.has_call], held_out.call_correct_levels[held_out.has_call] == 3
    hits = fitted.predict_hit_probabilities(held_out.hit_margins, -np.inf).value, held_out.hit_correct_levels == 3
    for probabilities, outcomes in (calls, hits):
        reliability = Reliability.from_predictions(probabilities, outcomes)
        assert reliability.calibration_error < 0.04
        assert reliability.brier_score < 0.7 * reliability.baseline_brier_score
