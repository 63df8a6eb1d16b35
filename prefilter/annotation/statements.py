"""The English statements of an annotation's summary, each formatted from a typed record."""

from math import inf

from prefilter.annotation.calibration import LabelCalibration
from prefilter.annotation.exchangeability import BEST_SCORE, FALSE_FRACTION, SCORE_MARGIN, ExchangeabilityResult
from prefilter.annotation.rules import CallCounts, DecisionThresholds
from prefilter.conformal import count_required_queries
from prefilter.conformal.fdr_control import compute_min_call_count

STATISTIC_NAMES = {BEST_SCORE: "best score", SCORE_MARGIN: "score margin", FALSE_FRACTION: "false fraction of hits"}


def describe_call_threshold(thresholds: DecisionThresholds) -> str:
    """State the guarantee for the assigned labels, or why none is assigned."""
    fdr, confidence, max_loss, _ = thresholds.targets
    if max_loss is not None:
        return _describe_loss("A query's label", thresholds.min_call_margin, thresholds)
    is_adapted = bool(thresholds.novel_fraction)
    if thresholds.min_call_margin < inf:
        population = (
            "With the calibration adapted to these queries" if is_adapted else "For queries like the calibration's"
        )
        return (
            f"{population}, at most {_format_percent(fdr)} of the labels given are wrong, with"
            f" {_format_percent(confidence)} confidence."
        )
    if is_adapted:
        return (
            f"No label is given: no threshold is shown to meet --fdr {fdr:g} for queries like these. Try a higher rate,"
            " --max-loss or --level."
        )
    calibration = thresholds.calibration
    call_count = int(calibration.has_call.sum())
    min_call_count = compute_min_call_count(fdr, confidence)
    if call_count < min_call_count:
        return (
            f"No label is given: --fdr {fdr:g} needs {min_call_count} calibration queries with a hit, not {call_count}."
        )
    correct_count = int((calibration.call_correct_levels == calibration.depth).sum())
    return (
        f"No label is given: the best hit is correct for {correct_count:,} of {call_count:,} calibration queries, and"
        f" no threshold is shown to meet --fdr {fdr:g}. Try a higher rate, --max-loss or --level."
    )


def describe_hit_threshold(thresholds: DecisionThresholds) -> str:
    """State the guarantee for the listed hits, or why none or all are listed."""
    fdr, confidence, max_loss, fnr = thresholds.targets
    if fnr is not None:
        if thresholds.min_hit_score > -inf:
            return f"The hits lack at most {_format_percent(fnr)} of the entries with a query's label, on average."
        reason = (
            f"needs {count_required_queries(fnr):,} calibration queries with a relative" if fnr else "allows no loss"
        )
        return f"Every labeled entry is a hit: --fnr {fnr:g} {reason}."
    if max_loss is not None:
        return _describe_loss("A query's worst hit", thresholds.min_hit_score, thresholds)
    if thresholds.min_hit_score == inf:
        return f"No hit is listed: --fdr {fdr:g} needs more calibration queries."
    return (
        f"At most {_format_percent(fdr)} of a query's hits have another label, on average and with"
        f" {_format_percent(confidence)} confidence."
    )


def describe_calibration(calibration: LabelCalibration, *, is_carried_over: bool) -> str:
    """State how `calibration` was made, and whether it is applied to other entries or labels than it was made on."""
    provenance = calibration.provenance
    sentences = [f"Calibrated on {calibration.query_count:,} labeled queries in {provenance.source_name}."]
    if provenance.hide_identity is None:
        sentences.append("The table has no identities, so close homologs were not hidden from them.")
    else:
        sentences.append(f"Homologs of {provenance.hide_identity:g}% identity or more were hidden from them.")
    if is_carried_over:
        sentences.append("The entries or labels differ from the calibration's, so the thresholds are carried over.")
    return " ".join(sentences)


def describe_exchangeability(result: ExchangeabilityResult, novel_fraction: float | None) -> str:
    """State whether the queries resemble the calibration's and, if it was adapted, with which `novel_fraction`."""
    if result.is_exchangeable is None:
        return f"The queries are too few ({result.query_count}) to tell whether they are like the calibration's."
    if result.is_exchangeable:
        return f"The queries look like the calibration's (p = {result.p_value:.2g})."
    direction = "higher" if result.is_shifted_up else "lower"
    finding = (
        f"The queries do not look like the calibration's: their {STATISTIC_NAMES[result.most_shifted_statistic]} is"
        f" {direction} (p = {result.p_value:.1g})."
    )
    advice = "calibrate on entries like them, with --calibrate-on or --hide-identity."
    if novel_fraction is None:
        return f"{finding} Their scores do not show it, so the stated rates may not hold: {advice}"
    if not novel_fraction:
        return f"{finding} They do once its close homologs are restored, and the thresholds allow for that."
    return (
        f"{finding} The thresholds therefore allow for a further {novel_fraction:.0%} of queries whose label no entry"
        f" has. To label more, {advice}"
    )


def describe_known_labels(counts: CallCounts) -> str:
    """State the errors among the queries whose true labels are known."""
    return (
        f"{counts.query_count:,} of the queries have a known label. {counts.labeled_count:,} of those were given one,"
        f" {counts.wrong_count:,} wrongly."
    )


def describe_labeled_count(labeled_count: int, query_count: int) -> str:
    """State how many queries were assigned a label, without a final period."""
    return f"{labeled_count:,} of {query_count:,} queries have a label"


def _describe_loss(subject: str, threshold: float, thresholds: DecisionThresholds) -> str:
    max_loss = thresholds.targets.max_loss
    if threshold == inf:
        return f"{subject} is left out: --max-loss {max_loss:g} needs more calibration queries."
    depth = thresholds.calibration.depth
    return f"{subject} has a mean loss of at most {max_loss:g}, on a scale from 0 (nothing false) to {depth}."


def _format_percent(fraction: float) -> str:
    return f"{100 * fraction:g}%"
