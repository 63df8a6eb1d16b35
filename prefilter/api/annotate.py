"""`annotate`: label each query from its hits among labeled entries, with a bound on the fraction of wrong labels."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np

from prefilter.alignment import relatedness_network
from prefilter.annotation import sequence_scores
from prefilter.annotation.calibration import LabelCalibration
from prefilter.annotation.calibration_file import load_calibration
from prefilter.annotation.calls import Pairs, QueryHits
from prefilter.annotation.label_calibration import (
    build_table_provenance,
    calibrate_on_database,
    calibrate_on_table,
    read_scores_and_labels,
)
from prefilter.annotation.nearest import SHORTLIST_SIZE
from prefilter.annotation.reference_search import ReferenceSearch, read_labeled_entries
from prefilter.annotation.rules import DecisionThresholds, ErrorTargets
from prefilter.annotation.schema import AnnotationSummary, DatabaseScoringMethod, Provenance, ScoringMethod
from prefilter.annotation.statements import describe_labeled_count
from prefilter.annotation.writer import CALLS_FILE, HITS_FILE, REPORT_FILE, SUMMARY_FILE, write_annotations
from prefilter.database.sequences import store_sequences
from prefilter.embedders import EMBEDDERS, Embedder, SequenceEmbedder
from prefilter.errors import InputError, PrefilterError
from prefilter.execution.runner import Runner
from prefilter.ingest.builder import open_or_build_database
from prefilter.ingest.database_input import is_fasta_input, resolve_database_input
from prefilter.ingest.features import extract_query_features, require_features
from prefilter.ingest.queries import load_queries
from prefilter.ingest.query_blocks import QUERY_BLOCK_SIZE, import_blocks
from prefilter.inputs import Inputs, to_path_list
from prefilter.inputs.fasta import Record, extract_accession, read_fasta
from prefilter.inputs.labels import Labels
from prefilter.inputs.tables import read_id_list
from prefilter.option_types import AnnotateOptions
from prefilter.outputs import notebook
from prefilter.progress import Progress, report_step
from prefilter.settings import LabelSettings
from prefilter.storage import parquet
from prefilter.storage.files import StrPath, compute_checksum
from prefilter.storage.output_directory import lock_output_directory
from prefilter.storage.user_paths import expand_path_arguments
from prefilter.tokens.extractor import TokenExtractor

if TYPE_CHECKING:
    import pandas as pd

DIRECTORY_TYPE = "annotation"

COMBINED_SCORE_NAME = "relatedness"

MAX_SOURCE_NAMES = 3
"""The number of `db` inputs that a calibration's provenance names."""


@dataclass(frozen=True)
class Annotations:
    """A finished annotation.

    Attributes:
        folder: The output directory.
    """

    folder: Path

    @property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        return json.loads((self.folder / SUMMARY_FILE).read_bytes())

    @property
    def calls(self) -> "pd.DataFrame":
        """The rows of annotations.tsv: one for each query."""
        return parquet.read_table(self.folder / CALLS_FILE).to_pandas()

    @property
    def hits(self) -> "pd.DataFrame":
        """The rows of hits.tsv: one for each listed pair of a query and an entry."""
        return parquet.read_table(self.folder / HITS_FILE).to_pandas()

    @property
    def statements(self) -> list[str]:
        """Sentences that state how many queries have a label, and the guarantee for those labels."""
        summary = AnnotationSummary.model_validate(self.summary)
        sections = summary.calls, summary.calibration, summary.exchangeability, summary.known_labels
        headline = describe_labeled_count(summary.labeled_count, summary.query_count)
        return [f"{headline}.", *(section.statement for section in sections if section is not None)]

    def _repr_html_(self) -> str:
        return notebook.render_overview(self.calls, [*self.statements, f"See .calls, or {self.folder / REPORT_FILE}"])


class _Request(NamedTuple):
    """The validated arguments of `annotate`."""

    output_path: StrPath
    labels_path: StrPath
    settings: LabelSettings
    error_targets: ErrorTargets
    calibration: LabelCalibration | None
    calibration_ids: set[str] | None
    progress: Progress | None


@expand_path_arguments
def annotate(
    queries: Inputs = (),
    db: Inputs = (),
    *,
    labels: StrPath,
    out: StrPath,
    scores: StrPath | None = None,
    calibration: StrPath | None = None,
    calibrate_on: StrPath | None = None,
    fnr: float | None = None,
    config: StrPath | None = None,
    progress: Progress | None = None,
    **options: Unpack[AnnotateOptions],
) -> Annotations:
    """Label each query from its hits among labeled entries. A second call computes only what is missing.

    Args:
        queries: Structures or FASTA files.
        db: A database, structures or FASTA files. Only the entries with a label are searched.
        labels: A table with the columns `id` and `label`.
        out: The output directory.
        scores: A table of another program's scores, given instead of `queries` and `db`.
        calibration: The output of an earlier `annotate`, or of `calibrate` with `scores`. By default, a calibration
            is made from the labeled entries.
        calibrate_on: A list of ids. A new calibration uses only these as its queries.
        fnr: If given, hits.tsv misses on average at most this fraction of the entries with a query's label.
        config: A profile. Its `fnr` and `calibration` apply to `search`, and are ignored.
        progress: Receives progress reports.
        **options: `fdr`, `max_loss` and the other options of docs/annotate.md, and the keys of a profile.

    Returns:
        The finished annotation.
    """
    settings = LabelSettings.load(config, fnr=fnr, **options)
    inputs_given = [bool(to_path_list(queries)), bool(to_path_list(db))]
    has_valid_inputs = all(inputs_given) if scores is None else not any(inputs_given)
    if not has_valid_inputs:
        raise PrefilterError("give queries and --db, or else --scores")
    if settings.max_loss is not None and "fdr" in settings.model_fields_set:
        raise PrefilterError("--fdr and --max-loss each decide which labels are given; give one")
    if calibration is not None and calibrate_on is not None:
        raise PrefilterError("--calibrate-on applies to a new calibration, and cannot be combined with --calibration")
    request = _Request(
        output_path=out,
        labels_path=labels,
        settings=settings,
        error_targets=ErrorTargets(
            settings.fdr, settings.confidence, settings.max_loss, fnr=None if fnr is None else settings.fnr
        ),
        calibration=None if calibration is None else load_calibration(calibration),
        calibration_ids=None if calibrate_on is None else set(map(extract_accession, read_id_list(calibrate_on))),
        progress=progress,
    )
    if scores is not None:
        return _annotate_from_table(scores, request)
    return _annotate_from_database(queries, db, request, is_embedder_explicit=options.get("embedder") is not None)


def _annotate_from_table(scores_path: StrPath, request: _Request) -> Annotations:
    settings = request.settings
    with report_step("read scores", request.progress):
        table, labels = read_scores_and_labels(scores_path, request.labels_path, settings)
    provenance = build_table_provenance(table, labels, Path(scores_path).name, settings)
    _check_calibration_method(request.calibration, provenance.method)

    calibration = request.calibration
    query_mask = np.ones(len(table.query_ids), bool)
    if calibration is None:
        with report_step("calibrate", request.progress):
            calibration = calibrate_on_table(table, labels, request.calibration_ids, provenance, settings)
        query_mask = ~labels.has_all_levels(labels.get_label_indices(table.query_ids))
        if request.calibration_ids is not None:
            query_mask |= np.array([query_id not in request.calibration_ids for query_id in table.query_ids])
        if not query_mask.any():
            message = "all its queries have a label; calibrate --scores makes a calibration of them"
            raise InputError(scores_path, message)

    thresholds = DecisionThresholds.from_calibration(calibration, request.error_targets)
    query_hits = table.select_hits(query_mask, labels, settings.candidates)
    pairs = query_hits.hits
    if request.error_targets.fnr is not None:
        pairs = table.select_hits(query_mask, labels, max_hits=None).hits
    with lock_output_directory(request.output_path, DIRECTORY_TYPE) as output_directory:
        return _write_outputs(query_hits, pairs, labels, thresholds, provenance, request, output_directory)


def _annotate_from_database(
    queries: Inputs, db: Inputs, request: _Request, *, is_embedder_explicit: bool
) -> Annotations:
    settings = request.settings
    labels = Labels.from_table(request.labels_path, settings.match, settings.level)
    records = list(read_fasta(to_path_list(queries))) if is_fasta_input(queries) else []
    source = resolve_database_input(db, allow_sequences=True)
    entries = [] if records else load_queries(queries, settings, request.progress).entries
    has_structures = source.has_structures and not records
    uses_z = has_structures and settings.evidence != "embedding"
    if settings.evidence == "z" and not has_structures:
        raise InputError("--evidence z", "needs structures, both as queries and in --db")
    embedder = None
    if not (uses_z and settings.exhaustive):
        embedder = _select_embedder(settings, has_structures=has_structures, is_explicit=is_embedder_explicit)
    token_model = None
    if uses_z and embedder is EMBEDDERS["graph"] and not is_embedder_explicit:
        token_model = settings.make_token_model()
    engine = settings.make_engine(Path(request.output_path).absolute() / "work") if uses_z else None
    is_combined = _should_combine_evidence(request, None if uses_z else embedder)
    plain_score_name = "z" if uses_z else "similarity"
    method = DatabaseScoringMethod(
        score_name=COMBINED_SCORE_NAME if is_combined else plain_score_name,
        match=labels.match,
        level_count=labels.depth,
        candidate_count=settings.candidates,
        embedder_fingerprint=", then ".join(model.fingerprint for model in (embedder, token_model) if model) or None,
        engine_name=_format_engine_name(settings, uses_z=uses_z, is_combined=is_combined),
    )
    _check_calibration_method(request.calibration, method)
    if uses_z and len(labels.label_index_by_id) <= settings.candidates:
        embedder = token_model = None  # Every entry is a candidate.
    elif token_model is not None and len(labels.label_index_by_id) <= SHORTLIST_SIZE:
        embedder = None  # Every entry is on the shortlist.

    with (
        lock_output_directory(request.output_path, DIRECTORY_TYPE) as output_directory,
        Runner(settings, request.progress, output_directory) as runner,
    ):
        work_directory = output_directory / "work"
        extractors = [item for item in (embedder, token_model and TokenExtractor(token_model)) if item]
        database = open_or_build_database(source, output_directory / "db", extractors, runner, settings)
        labeled_entries = read_labeled_entries(database, labels, request.labels_path)
        search = ReferenceSearch(
            database, labeled_entries, embedder, engine, settings, runner, work_directory, is_combined, token_model
        )
        if isinstance(embedder, SequenceEmbedder) and not uses_z:
            records = records or [Record(entry.chain.id, entry.chain.sequence) for entry in entries]
            blocks = store_sequences(records, QUERY_BLOCK_SIZE, work_directory / "queries")
            require_features(blocks, embedder, runner, "embed queries")
        else:
            blocks = import_blocks(entries, work_directory / "queries", runner)
            if embedder is not None:
                extract_query_features(blocks, [embedder], runner)

        provenance = Provenance(
            method=method,
            source_name=", ".join(Path(text).resolve().name for text in to_path_list(db)[:MAX_SOURCE_NAMES]),
            entries_hash=search.hash_entries(labels),
            hide_identity=settings.hide_identity,
        )
        calibration = request.calibration
        if calibration is None:
            calibration = calibrate_on_database(search, labels, request.calibration_ids, provenance, settings)
        thresholds = DecisionThresholds.from_calibration(calibration, request.error_targets)
        min_score = None if request.error_targets.fnr is None else thresholds.min_hit_score
        query_hits, pairs = search.search_queries(blocks, min_score)
        runner.release_workers()
        return _write_outputs(query_hits, pairs, labels, thresholds, provenance, request, output_directory)


def _select_embedder(settings: LabelSettings, *, has_structures: bool, is_explicit: bool) -> Embedder:
    """Return the embedder of `settings`, or ESM-2 if that one needs structures and was not given as an option."""
    embedder = settings.make_embedder()
    if has_structures or isinstance(embedder, SequenceEmbedder):
        return embedder
    if is_explicit:
        raise InputError(embedder.name, "needs structures; for FASTA give esm2 or another sequence embedder")
    return EMBEDDERS["esm2"]


def _should_combine_evidence(request: _Request, scoring_embedder: Embedder | None) -> bool:
    """Return whether the evidence is combined: as the settings say, or as in the stored calibration, or by default.

    The weight of the similarity was fitted for ESM-2, so any other `scoring_embedder` is by default used alone.
    """
    if request.settings.evidence is not None:
        return request.settings.evidence == "combined"
    if request.calibration is not None:
        return request.calibration.score_name == COMBINED_SCORE_NAME
    return scoring_embedder in (None, EMBEDDERS["esm2"])


def _format_engine_name(settings: LabelSettings, *, uses_z: bool, is_combined: bool) -> str | None:
    """Return the name of the aligner and of the model that scores its alignments, as calibrations store it."""
    from dali_wrappers import native

    if not uses_z:
        return sequence_scores.METHOD if is_combined else None
    words = [settings.engine_name]
    if settings.engine == "native":
        words.append(str(native.VERSION))
    if settings.thorough:
        words.append("thorough")
    if is_combined:
        words.append(f"with relatedness {compute_checksum(relatedness_network.WEIGHTS_PATH)}")
    return " ".join(words)


def _check_calibration_method(calibration: LabelCalibration | None, method: ScoringMethod) -> None:
    """Raise `InputError` if `calibration` was made with another scoring method than `method`."""
    if calibration is None:
        return
    if type(calibration.provenance.method) is not type(method):
        stored_source, current_source = ("table", "database") if calibration.is_from_table else ("database", "table")
        raise InputError("--calibration", f"was made from a {stored_source}, and does not hold for a {current_source}")
    renewal = "to renew it, run this annotate command without --calibration"
    if calibration.is_from_table:
        renewal = "to renew it, run calibrate --scores with this run's options"
    stored_parameters = calibration.provenance.method.model_dump()
    for name, value in method.model_dump().items():
        if stored_parameters[name] != value:
            message = f"was made with {name} = {stored_parameters[name]}, but this run has {name} = {value}"
            raise InputError("--calibration", f"{message}; {renewal}")


def _write_outputs(
    query_hits: QueryHits,
    pairs: Pairs,
    labels: Labels,
    thresholds: DecisionThresholds,
    provenance: Provenance,
    request: _Request,
    output_directory: Path,
) -> Annotations:
    settings = request.settings.model_dump(mode="json") | {"fnr": request.error_targets.fnr, "calibration": None}
    with report_step("label", request.progress):
        write_annotations(query_hits, pairs, labels, thresholds, provenance, settings, output_directory)
    return Annotations(output_directory)
