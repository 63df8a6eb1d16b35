"""The Parquet file of a label calibration."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prefilter.annotation.calibration import LabelCalibration, get_min_score
from prefilter.annotation.calls import Calls, Pairs
from prefilter.annotation.schema import (
    CALIBRATION_FORMAT,
    CALIBRATION_SCHEMA,
    VARIANT_PREFIXES,
    CalibrationMetadata,
    Provenance,
)
from prefilter.errors import InputError
from prefilter.storage import parquet
from prefilter.storage.files import StrPath

LABEL_CALIBRATION_FILE = "label-calibration.parquet"


def save_calibration(calibration: LabelCalibration, output_directory: Path) -> None:
    """Write `calibration` to `LABEL_CALIBRATION_FILE` in `output_directory`."""
    metadata = CalibrationMetadata(format_version=CALIBRATION_FORMAT, provenance=calibration.provenance)
    table = pa.table(_build_columns(calibration))
    parquet.write_table(output_directory / LABEL_CALIBRATION_FILE, table, metadata.model_dump())


def load_calibration(location: StrPath) -> LabelCalibration:
    """Read the output directory of `annotate` or `calibrate --scores`, or the calibration file in it.

    Raises:
        InputError: If `location` is not a label calibration.
    """
    path = Path(location)
    if path.is_dir():
        path /= LABEL_CALIBRATION_FILE
    metadata = parquet.read_metadata(path) if path.exists() else {}
    if metadata.get("label_calibration_format") != CALIBRATION_FORMAT:
        raise InputError(location, "is not a label calibration; give the output of annotate or calibrate --scores")
    table = parquet.read_table(path)
    columns = dict(zip(table.column_names, table.columns, strict=True))
    return _parse_columns(columns, CalibrationMetadata.model_validate(metadata).provenance)


def _build_columns(calibration: LabelCalibration) -> dict[str, pa.ChunkedArray]:
    def group_by_query(pairs: Pairs, values: NDArray[Any]) -> pa.Array:
        offsets = np.searchsorted(pairs.query, np.arange(calibration.query_count + 1))
        return pa.LargeListArray.from_arrays(offsets, values)

    hits = calibration.hits
    relatives = calibration.relatives
    columns = {
        "query": calibration.query_ids,
        "target": calibration.calls.target,
        "score": calibration.calls.score,
        "right": calibration.call_correct_levels,
        "rivals": calibration.calls.rival_scores.tolist(),
        "hits_right": group_by_query(hits, calibration.hit_correct_levels),
        "hits_sureness": group_by_query(hits, calibration.hit_margins),
        "hits": group_by_query(hits, hits.score),
        "hits_targets": group_by_query(hits, hits.target),
        "relatives": group_by_query(relatives, relatives.score),
        "relatives_targets": group_by_query(relatives, relatives.target),
    }
    table = pa.table(columns, schema=CALIBRATION_SCHEMA)
    arrays = dict(zip(table.column_names, table.columns, strict=True))
    for field, prefix in VARIANT_PREFIXES.items():
        variant = getattr(calibration, field)
        if variant is not None:
            arrays |= {prefix + name: array for name, array in _build_columns(variant).items()}
    return arrays


def _parse_columns(
    columns: dict[str, pa.ChunkedArray], provenance: Provenance, prefix: str = "", min_rival_score: float | None = None
) -> LabelCalibration:
    """Read the `columns` with `prefix`. A variant has the `min_rival_score` of the calibration that it belongs to."""

    def flatten_column(name: str) -> NDArray[Any]:
        return columns[prefix + name].combine_chunks().flatten().to_numpy()

    def read_pairs(score_column: str, target_column: str) -> Pairs:
        query_indices = columns[prefix + score_column].combine_chunks().value_parent_indices().to_numpy()
        return Pairs(query_indices, flatten_column(target_column), flatten_column(score_column))

    hits = read_pairs("hits", "hits_targets")
    if min_rival_score is None:
        min_rival_score = get_min_score(hits)
    targets, scores, correct_levels = (columns[prefix + name].to_numpy() for name in ("target", "score", "right"))
    return LabelCalibration(
        provenance=provenance,
        query_ids=columns[f"{prefix}query"].to_pylist(),
        calls=Calls(targets, scores, flatten_column("rivals").reshape(len(targets), -1)),
        call_correct_levels=correct_levels,
        hits=hits,
        hit_correct_levels=flatten_column("hits_right"),
        hit_margins=flatten_column("hits_sureness"),
        relatives=read_pairs("relatives", "relatives_targets"),
        min_rival_score=min_rival_score,
        **{
            field: _parse_columns(columns, provenance, prefix + variant_prefix, min_rival_score)
            for field, variant_prefix in VARIANT_PREFIXES.items()
            if f"{prefix}{variant_prefix}query" in columns
        },
    )
