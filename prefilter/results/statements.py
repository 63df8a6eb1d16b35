"""The `statement` texts that `summary.json` stores: what a search guarantees, and what its audit did."""

from collections.abc import Mapping

from prefilter.calibration.loading import CalibratedFilters
from prefilter.conformal import count_required_queries
from prefilter.results.summary_schema import SearchAudit
from prefilter.settings import Settings


def format_guarantee(
    calibrated: CalibratedFilters, settings: Settings, unfiltered_counts: Mapping[str, int], *, is_carried_over: bool
) -> str:
    """Return what a search with `calibrated` and `settings` guarantees.

    Args:
        calibrated: The filters and their calibration.
        settings: Those of the search.
        unfiltered_counts: By category, the number of queries for which the calibration had too few like them.
        is_carried_over: Whether the calibration was made on another database.
    """
    provenance = calibrated.calibration.provenance
    database = provenance["database"]
    bound = f"The prefilter is set to drop on average at most {100 * settings.fnr:g}% of a query's"
    if not calibrated.calibration.is_on_dali_hits:
        sentences = [f"{bound} family members in {database}. That is no bound on DALI hits: it drops more."]
    elif calibrated.is_top_search(settings):
        sentences = [f"{bound} best {settings.top:,} hits, as calibrated on {database}."]
    else:
        sentences = [
            f"{bound} hits with Z ≥ {settings.target_z:g}, as calibrated on {database}. Weaker hits are not covered."
        ]
    if provenance["engine"] not in (None, settings.engine_name):
        sentences.append(
            f"The calibration's hits are those of the engine {provenance['engine']}, not of {settings.engine_name}."
        )
    if is_carried_over:
        sentences.append("The thresholds are carried over to this database; calibrate --db makes them for it.")
    for category, count in unfiltered_counts.items():
        sentences.append(f"It has too few {category} queries, so nothing was dropped for {count:,} of that category.")
    return " ".join(sentences)


def format_brief_guarantee(calibrated: CalibratedFilters, settings: Settings, *, is_carried_over: bool) -> str:
    """Return the bound of `format_guarantee`, and what limits it, in one line."""
    provenance = calibrated.calibration.provenance
    if not calibrated.calibration.is_on_dali_hits:
        subject = "family members, and more of the DALI hits"
    elif calibrated.is_top_search(settings):
        subject = f"the best {settings.top:,} hits"
    else:
        subject = f"hits with Z ≥ {settings.target_z:g}"
    source = f"{'carried over from' if is_carried_over else 'calibrated on'} {provenance['database']}"
    if provenance["engine"] not in (None, settings.engine_name):
        source += f", for the engine {provenance['engine']}"
    return f"Guarantee: on average the prefilter drops at most {100 * settings.fnr:g}% of {subject} ({source})."


def format_too_few_queries(database_name: str, fnr: float) -> str:
    """Return why a calibration on `database_name` drops nothing at the rate `fnr`."""
    return (
        f"Nothing was dropped: a false-negative rate of {100 * fnr:g}% needs {count_required_queries(fnr):,}"
        f" calibration queries of one category with a true hit, and that on {database_name} has fewer."
    )


def format_audit(audit: SearchAudit, query_count: int, *, is_enabled: bool) -> str:
    """Return what the `audit` of a search with `query_count` queries did."""
    if not is_enabled:
        return "The audit was off: nothing checks that these queries are like the calibration's."
    text = (
        f"The audit aligned a sample of {audit.aligned_pair_count:,} rejected pairs, and {audit.relaxed_query_count:,}"
        f" of {query_count:,} queries were searched again with looser thresholds. It detects gross failures only."
    )
    if audit.unaudited_query_count:
        text += f" For {audit.unaudited_query_count:,} queries the search was too small for a sample."
    return text
