"""The stored formats of an annotation: the label calibration's file, and summary.json.

Every stored key is an explicit alias, so renaming a Python field changes no file.
"""

from typing import Annotated, Any

import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field

from prefilter.inputs.labels import Match

CALIBRATION_FORMAT = 1

CALIBRATION_SCHEMA = pa.schema(
    {
        "query": pa.string(),
        "target": pa.int64(),
        "score": pa.float64(),
        "right": pa.int8(),
        "rivals": pa.list_(pa.float64()),
        "hits_right": pa.large_list(pa.int8()),
        "hits_sureness": pa.large_list(pa.float64()),
        "hits": pa.large_list(pa.float64()),
        "hits_targets": pa.large_list(pa.int64()),
        "relatives": pa.large_list(pa.float64()),
        "relatives_targets": pa.large_list(pa.int64()),
    }
)
"""One row per calibration query. `save_calibration` maps the fields of `LabelCalibration` to these columns."""

VARIANT_PREFIXES = {"novel": "novel.", "with_homologs": "homologs."}
"""For each of these fields of `LabelCalibration` that is set, the same columns follow with this prefix."""


class StoredModel(BaseModel):
    """A JSON object whose keys are the aliases of its fields."""

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True, defer_build=True)


class ScoringMethod(StoredModel):
    """The parameters that determine a calibration's scores and outcomes, if the scores come from a table."""

    score_name: Annotated[str, Field(alias="evidence")]
    match: Annotated[Match, Field(alias="match")]
    level_count: Annotated[int, Field(alias="levels")]
    candidate_count: Annotated[int, Field(alias="candidates")]


class DatabaseScoringMethod(ScoringMethod):
    """The same, if the scores are computed against a database."""

    embedder_fingerprint: Annotated[str | None, Field(alias="embedder")]
    engine_name: Annotated[str | None, Field(alias="engine")]


class Provenance(StoredModel):
    """How and on what a calibration was made."""

    method: Annotated[DatabaseScoringMethod | ScoringMethod, Field(alias="method")]
    source_name: Annotated[str, Field(alias="database")]
    entries_hash: Annotated[str | None, Field(alias="labels")]
    """Hash of the labeled entries. None for a table of scores, which does not say which entries were searched."""
    hide_identity: Annotated[float | None, Field(alias="hide_identity")]
    """Percent identity from which homologs were hidden. None for a table without identities."""


class CalibrationMetadata(StoredModel):
    """The Parquet footer of a label calibration."""

    format_version: Annotated[int, Field(alias="label_calibration_format")]
    provenance: Annotated[Provenance, Field(alias="about")]


class SummarySection(StoredModel):
    """A part of summary.json, with a sentence that describes it."""

    statement: Annotated[str, Field(alias="statement")]


class ThresholdSection(SummarySection):
    """The threshold for calls or for hits; None if it is infinite."""

    threshold: Annotated[float | None, Field(alias="threshold")]


class CalibrationSection(SummarySection, Provenance):
    """The calibration that set the thresholds."""

    query_count: Annotated[int, Field(alias="queries")]


class ExchangeabilitySection(SummarySection):
    """An `ExchangeabilityResult`."""

    is_exchangeable: Annotated[bool | None, Field(alias="alike")]
    p_value: Annotated[float, Field(alias="p_value")]
    distances: Annotated[dict[str, float], Field(alias="distances")]
    novel_fraction: Annotated[float | None, Field(alias="novel_fraction")] = None
    """As in `DecisionThresholds`."""


class KnownLabelSection(SummarySection):
    """The `CallCounts` of the queries whose true labels are in the label table."""

    query_count: Annotated[int, Field(alias="queries")]
    labeled_count: Annotated[int, Field(alias="labelled")]
    wrong_count: Annotated[int, Field(alias="wrong")]


class CrossValidationSection(StoredModel):
    """The `CallCounts` of held-out halves of the calibration's queries, as fractions."""

    split_count: Annotated[int, Field(alias="splits")]
    labeled_fraction: Annotated[float, Field(alias="share_labelled")]
    observed_fdr: Annotated[float, Field(alias="fdr_reached")]


class CalibrationSummary(StoredModel):
    """summary.json of `calibrate --scores`."""

    calls: Annotated[ThresholdSection, Field(alias="calls")]
    hits: Annotated[ThresholdSection, Field(alias="hits")]
    calibration: Annotated[CalibrationSection, Field(alias="calibration")]
    cross_validation: Annotated[CrossValidationSection, Field(alias="check")]


class AnnotationSummary(StoredModel):
    """summary.json of `annotate`."""

    query_count: Annotated[int, Field(alias="queries")]
    labeled_count: Annotated[int, Field(alias="labelled")]
    hit_count: Annotated[int, Field(alias="hits_listed")]
    calls: Annotated[ThresholdSection, Field(alias="calls")]
    hits: Annotated[ThresholdSection, Field(alias="hits")]
    exchangeability: Annotated[ExchangeabilitySection, Field(alias="exchangeability")]
    known_labels: Annotated[KnownLabelSection | None, Field(alias="known")]
    calibration: Annotated[CalibrationSection, Field(alias="calibration")]
    settings: Annotated[dict[str, Any], Field(alias="settings")]
    versions: Annotated[dict[str, str], Field(alias="versions")]
