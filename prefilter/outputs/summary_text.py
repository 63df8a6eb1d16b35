"""The sentences about a search that the terminal, the report and notebooks show, formatted from its summary."""

from collections.abc import Collection
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prefilter.results.summary_schema import QueryAudit, QuerySummary, RunSummary


def format_search_summary(summary: "RunSummary", *, is_brief: bool = False) -> list[str]:
    """Return the sentences on the pairs aligned, the guarantee, the audit and any failures.

    Args:
        summary: That of the run.
        is_brief: State the guarantee in one line, and the audit only if it failed or was off.
    """
    lines = [
        f"Aligned {summary.aligned_pair_count:,} of {summary.pair_count:,} pairs"
        f" ({summary.fraction_removed:.1%} removed) in {summary.wall_seconds['total']:.1f} s."
    ]
    reused_count = sum(counts.reused_count for counts in summary.tasks.values())
    if reused_count:
        lines.append(f"An earlier call had done {format_count(reused_count, 'task')}.")
    if is_brief:
        lines += _format_brief_guarantee(summary)
    else:
        lines += [section.statement for section in (summary.calibration, summary.audit) if section]
    later_queries = [query for query in summary.queries.values() if query.path]
    if later_queries:
        lines.append(
            f"Later iterations searched from {format_count(len(later_queries), 'hit')} and added"
            f" {sum(query.hit_count for query in later_queries):,}. No guarantee covers those."
        )
    lines += [
        f"Filtered by {selection.condition}: {selection.output_hit_count:,} of"
        f" {format_count(selection.input_hit_count, 'hit')} remain."
        for selection in summary.selections
    ]
    if summary.failures:
        lines.append(
            f"{summary.failed_pair_count:,} pairs could not be compared, and may be hits."
            " summary.json lists the causes."
        )
    return lines


def _format_brief_guarantee(summary: "RunSummary") -> list[str]:
    calibration = summary.calibration
    if calibration is None or summary.audit is None:
        return [] if calibration is None else [calibration.statement]
    lines = [calibration.brief_statement or calibration.statement]
    if summary.audit.relaxed_query_count:
        lines.append(
            f"{summary.audit.relaxed_query_count:,} of {len(summary.queries):,} queries failed the audit, and were"
            " searched again with looser thresholds."
        )
    elif not summary.settings.audit:
        lines.append(summary.audit.statement)
    return lines


def format_query_summary(query: "QuerySummary") -> str:
    """Return one phrase with the hit count, candidate count and elbow of `query`."""
    elbow = "no elbow" if query.elbow is None else f"elbow at Z {query.elbow:.1f}"
    source = format_count(query.candidate_count, "candidate")
    if query.audit and query.audit.aligned_sample_size:
        source += " and the audit"
    return f"{format_count(query.hit_count, 'hit')} from {source}, {elbow}"


def format_query_audit(audit: "QueryAudit | None", target_z: float) -> list[str]:
    """Return a sentence for each relaxation level of one query's audit.

    Args:
        audit: None if nothing was filtered, which gives no sentence.
        target_z: The Z from which the audit counts a hit, unless `audit` records that.
    """
    if audit is None:
        return []
    lines = [
        f"Audit failed on level {level.level}: {format_count(level.candidate_hit_count, 'hit')} kept and about"
        f" {level.missed_estimate:,.0f} dropped. Searched again with looser thresholds."
        for level in audit.earlier_levels
    ]
    if not audit.rejected_count:
        return [*lines, "Nothing was dropped."]
    hits = f"with Z ≥ {audit.min_z or target_z:g}"
    sentences = []
    if audit.missed_expected is not None:
        sentences.append(f"Expected to be missed, by the calibration: {audit.missed_expected:,.1f} hits {hits}.")
    if audit.missed_estimate is None:
        sentences.append(f"None of the {audit.rejected_count:,} dropped targets was audited.")
    else:
        sentences.append(
            f"The audit found {format_count(audit.sampled_hit_count, 'hit')} {hits} in a sample of"
            f" {audit.aligned_sample_size:,} of the {audit.rejected_count:,} dropped targets."
        )
    return [*lines, " ".join(sentences)]


def label_funnel_counts(queries: Collection["QuerySummary"], target_count: int) -> list[tuple[str, int]]:
    """Return the label and the number of pairs of each step from all pairs to the hits above the elbow.

    Args:
        queries: The queries whose counts are summed.
        target_count: The number of targets that each query was searched against.
    """
    is_filtered = any(query.audit for query in queries)
    steps = [("Targets" if len(queries) == 1 else "Pairs", target_count * len(queries))]
    if is_filtered:
        steps.append(("Passed the first filter", sum(query.selected_count for query in queries)))
        steps.append(("Passed all filters", sum(query.candidate_count for query in queries)))
    steps.append(("Hits, with the audit's" if is_filtered else "Hits", sum(query.hit_count for query in queries)))
    steps.append(("Above the elbow", sum(query.above_elbow_count for query in queries)))
    return steps


def format_count(count: int, noun: str) -> str:
    """Return `count` and the singular or regular plural of `noun`, such as `1 hit` or `1,200 hits`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
