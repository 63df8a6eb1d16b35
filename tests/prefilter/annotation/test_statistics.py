"""The methods on plain arrays: against independent implementations, and on simulations whose risk is known exactly."""

import numpy as np
import pytest
from scipy.stats import binom, ks_2samp
from sklearn.isotonic import IsotonicRegression

from benchmarks.annotation.calibration_error import Reliability
from prefilter.annotation.exchangeability import (
    SCORE_MARGIN,
    SIGNIFICANCE_LEVEL,
    SamplePair,
    check_exchangeability,
    compare_distributions,
)
from prefilter.conformal.fdr_control import (
    compute_call_threshold,
    compute_hoeffding_bentkus_p_value,
    compute_min_call_count,
    compute_set_threshold,
)
from prefilter.conformal.probability import VennAbers
from prefilter.conformal.risk import compute_loss_threshold

TRIAL_COUNT = 200
MAX_VIOLATIONS = binom.ppf(0.99, TRIAL_COUNT, 0.1)


def compute_false_fractions(scores, is_false, threshold):
    is_listed = scores >= threshold
    return (is_listed & is_false).sum(axis=1) / is_listed.sum(axis=1).clip(min=1)


@pytest.mark.parametrize("value_count", [8, 1000])
@pytest.mark.parametrize("top_error_rate", [0, 0.15])
def test_calls_meet_the_fdr_with_the_stated_confidence(value_count, top_error_rate):
    """Few distinct values create ties. Errors among the highest scores make the risk non-monotone."""
    rng = np.random.default_rng(0)
    values = np.arange(value_count) / value_count
    error_rates = 0.6 * (1 - values) ** 3 + top_error_rate * (values > 0.85)
    risks = []
    called_fractions = []
    for _ in range(TRIAL_COUNT):
        sample = rng.integers(value_count, size=600)
        is_called = values >= compute_call_threshold(values[sample], rng.random(600) < error_rates[sample], 0.1, 0.9)
        risks.append(error_rates[is_called].mean() if is_called.any() else 0)
        called_fractions.append(is_called.mean())
    assert (np.array(risks) > 0.1).sum() <= MAX_VIOLATIONS
    assert np.mean(called_fractions) > (0.1 if top_error_rate else 0.6)


def test_unreachable_fdr_rarely_gets_a_threshold():
    rng = np.random.default_rng(0)
    thresholds = [
        compute_call_threshold(rng.random(300), rng.random(300) < 0.101, 0.1, 0.9) for _ in range(TRIAL_COUNT)
    ]
    assert np.less(thresholds, np.inf).sum() <= MAX_VIOLATIONS


def test_threshold_requires_the_minimum_call_count():
    assert compute_min_call_count(0.1, 0.9) == 22
    thresholds = [compute_call_threshold(np.arange(count), np.zeros(count), 0.1, 0.9) for count in (0, 21, 22, 100)]
    assert thresholds == [np.inf, np.inf, 0, 0]


def test_call_threshold_matches_mapie_fixed_sequence_from_the_last_start():
    from mapie.risk_control import methods
    from mapie.risk_control.fwer_control import control_fwer

    rng = np.random.default_rng(1)
    call_counts = np.arange(750, 1001)
    is_wrong = rng.random(1000) < np.linspace(0, 1, 1000) ** 6
    risks = (np.cumsum(is_wrong)[call_counts - 1] - 1e-9) / call_counts
    p_values = methods.compute_hoeffding_bentkus_p_value(risks, call_counts, 0.1, binary=True)
    passing_indices = control_fwer(p_values[:, 0], 0.1, "fixed_sequence")
    assert 0 < len(passing_indices) < len(call_counts)
    assert compute_call_threshold(-np.arange(1, 1001), is_wrong, 0.1, 0.9) == -call_counts[max(passing_indices)]


def test_set_threshold_matches_mapie_learn_then_test():
    from mapie.risk_control import methods
    from mapie.risk_control.fwer_control import control_fwer

    rng = np.random.default_rng(0)
    scores = rng.integers(40, size=(300, 8))
    is_false = rng.random(scores.shape) > scores / 30
    grid = np.arange(40)[::-1]
    risks = np.array([compute_false_fractions(scores, is_false, threshold).mean() for threshold in grid])
    expected_p_values = methods.compute_hoeffding_bentkus_p_value(risks, 300, 0.1)[:, 0]
    p_values = [compute_hoeffding_bentkus_p_value(300 * risk, 300, 0.1) for risk in risks]
    assert p_values == pytest.approx(expected_p_values.tolist())
    threshold = compute_set_threshold(scores.ravel(), is_false.ravel(), np.repeat(np.arange(300), 8), 300, 0.1, 0.9)
    assert np.ceil(threshold) == grid[max(control_fwer(expected_p_values, 0.1, "fixed_sequence"))]


def test_sets_meet_the_fdr_with_ties_and_queries_without_relatives():
    rng = np.random.default_rng(0)
    is_true = (rng.random((5000, 6)) < 0.4) & (rng.random((5000, 1)) < 0.7)
    scores = np.round(4 * rng.normal(2.0 * is_true))
    query_indices = np.repeat(np.arange(300), 6)
    risks = []
    for _ in range(TRIAL_COUNT):
        sample = rng.integers(5000, size=300)
        threshold = compute_set_threshold(
            scores[sample].ravel(), ~is_true[sample].ravel(), query_indices, 300, 0.1, 0.9
        )
        risks.append(compute_false_fractions(scores, ~is_true, threshold).mean())
    assert (np.array(risks) > 0.1).sum() <= MAX_VIOLATIONS
    assert np.mean(risks) > 0.04
    assert compute_set_threshold([1], [False], [0], 21, 0.1, 0.9) == np.inf


def test_loss_control_needs_the_true_maximum_loss():
    """Each query loses 4 at thresholds up to its uniform score, so the risk at a threshold is known."""
    rng = np.random.default_rng(0)

    def estimate_risk(max_loss):
        return np.mean(
            [4 - 4 * compute_loss_threshold(rng.random(19), [4] * 19, 19, 0.5, max_loss) for _ in range(2000)]
        )

    assert estimate_risk(4) == pytest.approx(0.4, abs=0.02)
    assert estimate_risk(1) > 0.55
    assert compute_loss_threshold([], [], 6, 0.5, 4) == np.inf


def test_loss_control_matches_mapie():
    from mapie.risk_control.methods import find_best_predict_param, get_r_hat_plus

    grid = np.arange(50)[::-1]
    scores = np.random.default_rng(0).integers(50, size=(200, 4))
    losses = (scores[..., None] >= grid).sum(axis=1)
    _, bounds = get_r_hat_plus(losses / 4, grid, "crc", None, None, None)
    expected = find_best_predict_param(grid, bounds, np.array([0.9 / 4]))[0]
    assert np.ceil(compute_loss_threshold(scores.ravel(), np.ones(800), 200, 0.9, 4)) == expected


@pytest.mark.parametrize("count", [1, 2, 7, 40])
def test_venn_abers_equals_two_isotonic_regressions(count):
    rng = np.random.default_rng(count)
    new_scores = np.arange(-1, 13, 0.5)
    scores = rng.integers(12, size=count)
    outcomes = rng.random(count) < scores / 12
    value, low, high = VennAbers.fit(scores, outcomes).predict(new_scores)
    isotonic = IsotonicRegression(out_of_bounds="clip").fit(scores, outcomes).predict(new_scores)
    width = high - low
    assert value == pytest.approx((1 - width) * isotonic + width * (low + high) / 2)
    for added_outcome, actual in enumerate([low, high]):
        expected = [
            IsotonicRegression().fit(np.r_[scores, score], np.r_[outcomes, added_outcome]).predict([score])[0]
            for score in new_scores
        ]
        assert actual.tolist() == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning:mapie")
def test_venn_abers_matches_mapie():
    from mapie._venn_abers import VennAbers as MapieVennAbers

    rng = np.random.default_rng(0)
    scores = rng.random(1500).round(3)
    new_scores = rng.random(300).round(4)
    outcomes = rng.random(1500) < scores**2
    reference = MapieVennAbers()
    reference.fit(np.c_[1 - scores, scores], outcomes)
    _, expected = reference.predict_proba(np.c_[1 - new_scores, new_scores])
    assert np.transpose(VennAbers.fit(scores, outcomes).predict(new_scores)[1:]) == pytest.approx(expected)


def test_probabilities_are_calibrated_and_their_intervals_bracket_the_truth():
    rng = np.random.default_rng(0)
    values = np.arange(30) / 30
    biases = []
    for _ in range(TRIAL_COUNT):
        scores = rng.choice(values, 200)
        biases.append(np.mean(VennAbers.fit(scores, rng.random(200) < scores**2).predict(values) - values**2, axis=1))
    value_bias, low_bias, high_bias = np.mean(biases, axis=0)
    assert low_bias < 0 < high_bias
    assert abs(value_bias) < 0.02


def test_score_outside_the_calibrated_range_has_the_widest_interval():
    assert np.ravel(VennAbers.fit([1, 2, 3], [0, 0, 0]).predict([9])).tolist() == [0.5, 0, 1]


def test_reliability_of_a_known_case():
    reliability = Reliability.from_predictions(np.repeat([0.1, 0.8], 50), np.repeat([0, 1], 50))
    actual = reliability.calibration_error, reliability.brier_score, reliability.baseline_brier_score
    assert actual == pytest.approx((0.15, 0.025, 0.25))


def test_exchangeability_test_keeps_its_level_and_detects_a_shift():
    rng = np.random.default_rng(0)

    def sample_margins(mean):
        return np.where(rng.random(150) < 0.1, -np.inf, rng.normal(mean, size=150).round(1))

    def is_exchangeable(shift):
        return check_exchangeability(
            {SCORE_MARGIN: SamplePair(sample_margins(0), sample_margins(shift))}
        ).is_exchangeable

    false_alarm_count = sum(not is_exchangeable(0) for _ in range(TRIAL_COUNT))
    assert false_alarm_count <= binom.ppf(0.99, TRIAL_COUNT, SIGNIFICANCE_LEVEL)
    assert not any(is_exchangeable(-1) for _ in range(20))


@pytest.mark.parametrize(("query_count", "shift"), [(15, 1), (200, -0.2)])
def test_kolmogorov_smirnov_test_matches_scipy(query_count, shift):
    rng = np.random.default_rng(0)
    pair = SamplePair(rng.normal(size=500), rng.normal(shift, size=query_count))
    expected = ks_2samp(*pair)
    distance, p_value = compare_distributions(pair)
    assert distance == pytest.approx(expected.statistic * expected.statistic_sign)
    assert p_value == pytest.approx(expected.pvalue, rel=0.15, abs=1e-4)
