"""Conversion of requested error rates to decision thresholds, and the errors that those thresholds make."""

from math import inf
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from prefilter.annotation.calibration import LabelCalibration, count_supported_levels
from prefilter.annotation.calls import Calls
from prefilter.annotation.shift import adapt_calibration
from prefilter.conformal.fdr_control import compute_call_threshold
from prefilter.errors import InputError


class ErrorTargets(NamedTuple):
    """The requested error bounds. `max_loss` overrides `fdr`; for hits, `fnr` overrides both."""

    fdr: float
    confidence: float
    max_loss: float | None = None
    fnr: float | None = None


class CallCounts(NamedTuple):
    """The outcome of labeling queries whose true labels are known."""

    query_count: int
    labeled_count: int
    wrong_count: int


class DecisionThresholds(NamedTuple):
    """The thresholds that a calibration gives for some error targets."""

    calibration: LabelCalibration
    targets: ErrorTargets
    min_call_margin: float
    """The minimum score margin of an assigned label, or of a level of it."""
    min_hit_score: float
    """The minimum score of a listed hit."""
    novel_fraction: float | None = None
    """If `calibration` was adapted to shifted queries, the weight of its queries whose label no entry has."""

    @classmethod
    def from_calibration(cls, calibration: LabelCalibration, targets: ErrorTargets) -> Self:
        """Compute both thresholds.

        Raises:
            InputError: If too many of the calibration's true hits are unscored to meet `targets.fnr`.
        """
        if targets.max_loss is None:
            min_call_margin = calibration.compute_call_fdr_threshold(targets.fdr, targets.confidence)
        else:
            min_call_margin = calibration.compute_call_loss_threshold(targets.max_loss)

        if targets.fnr is not None:
            min_hit_score = calibration.compute_hit_fnr_threshold(targets.fnr)
            if min_hit_score == -inf and calibration.unscored_fraction:
                reason = f"{calibration.unscored_fraction:.1%} of the calibration queries' true hits have no score"
                raise InputError(f"--fnr {targets.fnr:g}", f"cannot be met: {reason}")
        elif targets.max_loss is None:
            min_hit_score = calibration.compute_hit_fdr_threshold(targets.fdr, targets.confidence)
        else:
            min_hit_score = calibration.compute_hit_loss_threshold(targets.max_loss)
        return cls(calibration, targets, min_call_margin, min_hit_score)

    def adapt_to_queries(self, calls: Calls) -> "DecisionThresholds":
        """Return the thresholds for shifted queries with `calls`. They are never looser, and `fnr`'s is unchanged."""
        calibration, novel_fraction = adapt_calibration(self.calibration, calls)
        adapted = self.from_calibration(calibration, self.targets._replace(fnr=None))
        min_call_margin = max(self.min_call_margin, adapted.min_call_margin)
        min_hit_score = self.min_hit_score
        if self.targets.fnr is None:
            min_hit_score = max(min_hit_score, adapted.min_hit_score)
        return DecisionThresholds(calibration, self.targets, min_call_margin, min_hit_score, novel_fraction)

    def count_assigned_levels(self, calls: Calls) -> NDArray[np.intp]:
        """Return the number of label levels assigned to each query: all or none, unless `max_loss` is set."""
        margins = calls.compute_score_margins(self.calibration.min_rival_score)
        depths = count_supported_levels(margins, self.min_call_margin)
        if self.targets.max_loss is None:
            depths[depths < self.calibration.depth] = 0
        return depths

    def evaluate_calls(self, outcomes: LabelCalibration) -> CallCounts:
        """Apply the thresholds to the queries of `outcomes`, and count the wrong labels."""
        depths = self.count_assigned_levels(outcomes.calls)
        wrong_count = np.count_nonzero(depths > outcomes.call_correct_levels)
        return CallCounts(len(depths), int(np.count_nonzero(depths)), int(wrong_count))


def cross_validate_calls(calibration: LabelCalibration, targets: ErrorTargets, split_count: int) -> CallCounts:
    """Set the threshold for `targets.fdr` on a random half of the calls, and apply it to the other half.

    Returns:
        The counts on the held-out halves, summed over `split_count` splits.
    """
    margins = calibration.call_margins[calibration.has_call, -1]
    is_wrong = calibration.call_correct_levels[calibration.has_call] < calibration.depth
    rng = np.random.default_rng(0)
    totals = np.zeros(3, np.intp)
    for _ in range(split_count):
        fit_mask = rng.permutation(len(is_wrong)) < len(is_wrong) // 2
        threshold = compute_call_threshold(margins[fit_mask], is_wrong[fit_mask], targets.fdr, targets.confidence)
        is_labeled = margins[~fit_mask] >= threshold
        totals += np.array([len(is_labeled), is_labeled.sum(), is_wrong[~fit_mask][is_labeled].sum()])
    return CallCounts(*totals.tolist())
