"""The two output tables of an annotation. docs/annotate.md describes their columns."""

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from prefilter.annotation.calls import Calls, Pairs, QueryHits
from prefilter.annotation.rules import DecisionThresholds
from prefilter.annotation.score_tables import restore_score_scale
from prefilter.conformal.probability import Probability
from prefilter.inputs.labels import MISSING_INDEX, Labels


def build_call_table(query_hits: QueryHits, calls: Calls, labels: Labels, thresholds: DecisionThresholds) -> pa.Table:
    """Return the rows of annotations.tsv: one for each query, in their order."""
    calibration = thresholds.calibration
    depths = thresholds.count_assigned_levels(calls)
    has_no_hit = calls.target == MISSING_INDEX
    target_labels = labels.get_label_indices(query_hits.target_ids)
    label_indices = np.where(has_no_hit, MISSING_INDEX, target_labels[calls.target]).tolist()
    assigned_labels = [
        labels.format_label(index, depth) if depth else None for index, depth in zip(label_indices, depths, strict=True)
    ]
    best_labels = [None if index == MISSING_INDEX else labels.format_label(index) for index in label_indices]
    probabilities = calibration.predict_call_probabilities(calls, depths, thresholds.min_call_margin)
    score_name = calibration.score_name
    plain_columns = {}
    if query_hits.plain_scores is not None:
        name = query_hits.plain_scores.name
        for column_name, targets in (name, calls.target), (f"rival_{name}", calls.find_rivals(query_hits, labels)):
            scores = query_hits.plain_scores.look_up_scores(np.arange(len(targets)), targets)
            plain_columns[column_name] = _build_score_column(name, scores)
    columns = {
        "query": pa.array(query_hits.query_ids),
        "label": pa.array(assigned_labels, pa.string()),
        **_build_probability_columns(probabilities, has_no_hit),
        "best_hit": pa.array(query_hits.target_ids).take(pa.array(calls.target, mask=has_no_hit)),
        "best_label": pa.array(best_labels, pa.string()),
        **plain_columns,
        score_name: _build_score_column(score_name, calls.score),
        f"rival_{score_name}": _build_score_column(score_name, calls.rival_scores[:, -1]),
    }
    return pa.table(columns)


def build_hit_table(
    query_hits: QueryHits, calls: Calls, pairs: Pairs, labels: Labels, thresholds: DecisionThresholds
) -> pa.Table:
    """Return the rows of hits.tsv: the `pairs` that reach the hit threshold, best first within each query.

    Probabilities are calibrated on each query's best candidates, so a pair outside `query_hits` has none.
    """
    calibration = thresholds.calibration
    hits = pairs.select_rows((pairs.score >= thresholds.min_hit_score) & (pairs.score > -np.inf))
    target_labels = labels.get_label_indices(query_hits.target_ids)
    label_indices, inverse = np.unique(target_labels[hits.target], return_inverse=True)
    label_texts = pa.array([labels.format_label(index) for index in label_indices.tolist()], pa.string())

    target_count = len(query_hits.target_ids)
    candidate_keys = pd.Index(query_hits.hits.query * target_count + query_hits.hits.target)
    candidate_rows = candidate_keys.get_indexer(hits.query * target_count + hits.target)
    candidate_margins = calls.compute_hit_margins(query_hits, labels, calibration.min_rival_score)
    margins = np.append(candidate_margins, 0)[candidate_rows]  # Row -1 selects the appended placeholder.
    probabilities = calibration.predict_hit_probabilities(margins, thresholds.min_hit_score)
    columns = {
        "query": pa.array(query_hits.query_ids).take(hits.query),
        "target": pa.array(query_hits.target_ids).take(hits.target),
        "label": label_texts.take(inverse),
        **_build_probability_columns(probabilities, candidate_rows < 0),
    }
    if query_hits.plain_scores is not None:
        name = query_hits.plain_scores.name
        columns[name] = _build_score_column(name, query_hits.plain_scores.look_up_scores(hits.query, hits.target))
    columns[calibration.score_name] = _build_score_column(calibration.score_name, hits.score)
    return pa.table(columns)


def _build_probability_columns(probabilities: Probability, null_mask: NDArray[np.bool_]) -> dict[str, pa.Array]:
    return {
        "probability": pa.array(probabilities.value, mask=null_mask),
        "probability_low": pa.array(probabilities.low, mask=null_mask),
        "probability_high": pa.array(probabilities.high, mask=null_mask),
    }


def _build_score_column(score_name: str, scores: NDArray[np.float64]) -> pa.Array:
    return pa.array(restore_score_scale(score_name, scores), mask=scores == -np.inf)
