"""Assembly of the sections of summary.json from computed records and their statements."""

from math import isfinite

from prefilter.annotation import statements
from prefilter.annotation.calibration import LabelCalibration
from prefilter.annotation.exchangeability import ExchangeabilityResult
from prefilter.annotation.rules import CallCounts, DecisionThresholds, cross_validate_calls
from prefilter.annotation.schema import (
    CalibrationSection,
    CalibrationSummary,
    CrossValidationSection,
    ExchangeabilitySection,
    KnownLabelSection,
    ThresholdSection,
)


def summarize_call_threshold(thresholds: DecisionThresholds) -> ThresholdSection:
    """Return the section `calls`."""
    return _summarize_threshold(thresholds.min_call_margin, statements.describe_call_threshold(thresholds))


def summarize_hit_threshold(thresholds: DecisionThresholds) -> ThresholdSection:
    """Return the section `hits`."""
    return _summarize_threshold(thresholds.min_hit_score, statements.describe_hit_threshold(thresholds))


def summarize_calibration(calibration: LabelCalibration, *, is_carried_over: bool) -> CalibrationSection:
    """Return the section `calibration`."""
    statement = statements.describe_calibration(calibration, is_carried_over=is_carried_over)
    return CalibrationSection(**dict(calibration.provenance), query_count=calibration.query_count, statement=statement)


def summarize_exchangeability(result: ExchangeabilityResult, thresholds: DecisionThresholds) -> ExchangeabilitySection:
    """Return the section `exchangeability`."""
    return ExchangeabilitySection(
        is_exchangeable=result.is_exchangeable,
        p_value=result.p_value,
        distances=result.distances,
        novel_fraction=thresholds.novel_fraction,
        statement=statements.describe_exchangeability(result, thresholds.novel_fraction),
    )


def summarize_known_labels(counts: CallCounts) -> KnownLabelSection:
    """Return the section `known`."""
    return KnownLabelSection(
        query_count=counts.query_count,
        labeled_count=counts.labeled_count,
        wrong_count=counts.wrong_count,
        statement=statements.describe_known_labels(counts),
    )


def build_calibration_summary(thresholds: DecisionThresholds, split_count: int) -> CalibrationSummary:
    """Cross-validate the calibration over `split_count` splits, and return the summary of `calibrate --scores`."""
    counts = cross_validate_calls(thresholds.calibration, thresholds.targets, split_count)
    return CalibrationSummary(
        calls=summarize_call_threshold(thresholds),
        hits=summarize_hit_threshold(thresholds),
        calibration=summarize_calibration(thresholds.calibration, is_carried_over=False),
        cross_validation=CrossValidationSection(
            split_count=split_count,
            labeled_fraction=counts.labeled_count / max(counts.query_count, 1),
            observed_fdr=counts.wrong_count / max(counts.labeled_count, 1),
        ),
    )


def _summarize_threshold(threshold: float, statement: str) -> ThresholdSection:
    return ThresholdSection(threshold=threshold if isfinite(threshold) else None, statement=statement)
