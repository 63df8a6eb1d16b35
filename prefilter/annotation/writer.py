"""The writer of an annotation's output directory."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from prefilter import __version__
from prefilter.alignment.hit_table import write_tsv_rows
from prefilter.annotation import summary
from prefilter.annotation.calibration import LabelCalibration
from prefilter.annotation.calibration_file import save_calibration
from prefilter.annotation.calls import Calls, Pairs, QueryHits
from prefilter.annotation.exchangeability import check_exchangeability, collect_samples
from prefilter.annotation.plots import plot_distributions
from prefilter.annotation.report import write_report
from prefilter.annotation.rules import DecisionThresholds
from prefilter.annotation.schema import AnnotationSummary, KnownLabelSection, Provenance
from prefilter.annotation.statements import STATISTIC_NAMES
from prefilter.annotation.tables import build_call_table, build_hit_table
from prefilter.inputs.labels import Labels
from prefilter.storage import parquet, tsv
from prefilter.storage.files import open_text_atomically, write_json

SUMMARY_FILE = "summary.json"
REPORT_FILE = "report.html"
PLOT_FILE = "exchangeability.png"
CALLS_FILE = "annotations.parquet"
HITS_FILE = "hits.parquet"
"""Each table also has a TSV copy."""


def write_annotations(
    query_hits: QueryHits,
    pairs: Pairs,
    labels: Labels,
    thresholds: DecisionThresholds,
    provenance: Provenance,
    settings: dict[str, Any],
    output_directory: Path,
) -> None:
    """Write all files of an annotation. summary.json is written last, and marks the run as finished.

    Args:
        query_hits: The candidates of each query, which determine its call.
        pairs: The pairs that hits.tsv lists if they reach the threshold.
        labels: The labels of the targets, and of any queries whose label is known.
        thresholds: The thresholds, with their calibration.
        provenance: The method and entries of this run. The calibration may have been made on other entries.
        settings: Stored in summary.json.
        output_directory: An existing directory.
    """
    (output_directory / SUMMARY_FILE).unlink(missing_ok=True)
    calibration = thresholds.calibration
    save_calibration(calibration, output_directory)
    calls = Calls.from_hits(query_hits, labels)
    known_outcomes = _evaluate_known_queries(query_hits, labels, provenance)
    samples = collect_samples(calibration, calls, known_outcomes, thresholds.min_hit_score)
    exchangeability = check_exchangeability(samples)
    if exchangeability.has_score_shift:
        thresholds = thresholds.adapt_to_queries(calls)
    call_table = build_call_table(query_hits, calls, labels, thresholds)
    hit_table = build_hit_table(query_hits, calls, pairs, labels, thresholds)
    _write_table(call_table, output_directory / CALLS_FILE, calibration)
    _write_table(hit_table, output_directory / HITS_FILE, calibration)

    known_labels: KnownLabelSection | None = None
    if known_outcomes is not None:
        known_labels = summary.summarize_known_labels(thresholds.evaluate_calls(known_outcomes))
    plot_distributions({STATISTIC_NAMES[key]: pair for key, pair in samples.items()}, output_directory / PLOT_FILE)

    is_carried_over = calibration.provenance.entries_hash != provenance.entries_hash
    annotation_summary = AnnotationSummary(
        query_count=len(query_hits.query_ids),
        labeled_count=int(np.count_nonzero(thresholds.count_assigned_levels(calls))),
        hit_count=len(hit_table),
        calls=summary.summarize_call_threshold(thresholds),
        hits=summary.summarize_hit_threshold(thresholds),
        exchangeability=summary.summarize_exchangeability(exchangeability, thresholds),
        known_labels=known_labels,
        calibration=summary.summarize_calibration(calibration, is_carried_over=is_carried_over),
        settings=settings,
        versions={"dali-prefilter": __version__},
    )
    write_report(annotation_summary, call_table, output_directory / PLOT_FILE, output_directory / REPORT_FILE)
    write_json(output_directory / SUMMARY_FILE, annotation_summary.model_dump())


def _evaluate_known_queries(query_hits: QueryHits, labels: Labels, provenance: Provenance) -> LabelCalibration | None:
    """Return the outcomes of the queries that have a complete label in `labels`, or None if none has."""
    is_known = labels.has_all_levels(labels.get_label_indices(query_hits.query_ids))
    if not is_known.any():
        return None
    known_ids = np.compress(is_known, query_hits.query_ids).tolist()
    known_hits = QueryHits(known_ids, query_hits.target_ids, query_hits.hits.select_queries(is_known))
    return LabelCalibration.from_hits(provenance, known_hits, Pairs.from_parts([]), labels)


def _write_table(table: pa.Table, path: Path, calibration: LabelCalibration) -> None:
    parquet.write_table(path, table, {})
    with open_text_atomically(path.with_suffix(".tsv")) as file:
        tsv.write_rows(file, [table.column_names])
        if calibration.is_from_table:
            # A column's name selects its precision, which does not suit another program's scores of the same name.
            score_columns = [name for name in table.column_names if name.endswith(calibration.score_name)]
            table = table.rename_columns({name: f"external {name}" for name in score_columns})
        write_tsv_rows(file, table)
