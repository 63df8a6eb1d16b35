"""The `calibrate` command: make a calibration, or open an existing one, and check it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

from prefilter.annotation import label_calibration
from prefilter.annotation.calibration_file import save_calibration
from prefilter.annotation.rules import DecisionThresholds, ErrorTargets
from prefilter.annotation.summary import build_calibration_summary
from prefilter.calibration.builder import CalibrationBuilder
from prefilter.calibration.check import check_calibration
from prefilter.calibration.loading import open_calibration
from prefilter.calibration.query_sampling import drop_trained_entries, sample_entries
from prefilter.errors import InputError, PrefilterError
from prefilter.execution.runner import Runner
from prefilter.filters import PairFilter
from prefilter.filters.embedding import EmbeddingFilter
from prefilter.filters.registry import create_sequence, list_default_filters
from prefilter.filters.sequence import FilterSequence
from prefilter.ingest.builder import open_or_build_database
from prefilter.ingest.database_input import resolve_database_input
from prefilter.ingest.queries import load_queries
from prefilter.ingest.query_blocks import copy_blocks, import_blocks
from prefilter.inputs import Entry, Inputs, to_path_list
from prefilter.inputs.labels import Labels
from prefilter.option_types import LabelOptions
from prefilter.progress import Progress, report_step
from prefilter.settings import LabelSettings, Settings
from prefilter.storage.files import StrPath, write_json
from prefilter.storage.output_directory import lock_output_directory
from prefilter.storage.user_paths import expand_path_arguments

CALIBRATION_TYPE = "calibration"

DEFAULT_SAMPLE_SIZE = 500


@expand_path_arguments
def calibrate(
    out: StrPath,
    db: Inputs | None = None,
    labels: StrPath | None = None,
    *,
    sample: int | None = None,
    queries: Inputs | None = None,
    tuning: Inputs | None = None,
    name: str | None = None,
    scores: StrPath | None = None,
    splits: int = 200,
    filters: Sequence[str | PairFilter] = (),
    config: StrPath | None = None,
    progress: Progress | None = None,
    **options: Unpack[LabelOptions],
) -> dict[str, Any]:
    """Calibrate the prefilter on a database, and check it over random splits. A second call does only what is missing.

    Args:
        out: The output directory, which a search then takes as its `calibration`.
        db: The database that holds the true hits. Without it, the calibration in the settings is checked.
        labels: A table with the columns `id` and `label`. True hits are then family members, not the engine's hits.
        sample: The number of random entries of `db` to use as queries; by default 500.
        queries: Your own queries instead.
        tuning: With `queries`, separate queries that fix the path of thresholds.
        name: What summaries call the database.
        scores: With `labels`, a table of any program's scores, to make a calibration for `annotate` instead.
        splits: The number of random splits in the check.
        filters: The sequence of filters, as instances of `PairFilter` or names of built-in ones.
        config: A TOML profile.
        progress: A progress callback.
        **options: Settings, which override the profile.

    Returns:
        The content of summary.json.
    """
    if scores is not None:
        if labels is None or any(value is not None for value in (db, sample, queries, tuning)) or splits < 2:
            raise PrefilterError("--scores needs --labels and 2 or more --splits, and takes no database or queries")
        with report_step("calibrate", progress):
            label_settings = LabelSettings.load(config, **options)
            fnr = options.get("fnr") and label_settings.fnr  # A profile's rate is the search's, and is not used.
            return _calibrate_annotation(scores, labels, name or Path(scores).name, splits, out, label_settings, fnr)
    settings = Settings.load(config, **options)
    _check_arguments(db, labels, sample, queries, tuning, splits)
    work_directory = Path(out).absolute() / "work"
    if db is None:
        instances = [item for item in filters if not isinstance(item, str)]
        calibration = open_calibration(settings, work_directory, instances).calibration
        with lock_output_directory(out, CALIBRATION_TYPE) as directory, report_step("check", progress):
            return check_calibration(calibration, settings.fnr, settings.target_z, splits, directory)

    if labels is not None and filters:
        raise PrefilterError("filters cannot be given with labels: families calibrate the embedding alone")
    engine = settings.make_engine(work_directory, thorough=True)
    default_filters = list_default_filters(settings) if labels is None else [EmbeddingFilter.name]
    sequence = create_sequence(filters or default_filters, settings, work_directory)
    families = None if labels is None else Labels.from_table(labels)
    source = resolve_database_input(db)
    query_sets = (
        [] if queries is None or tuning is None else _load_query_sets(queries, tuning, sequence, settings, progress)
    )
    with lock_output_directory(out, CALIBRATION_TYPE) as directory, Runner(settings, progress, directory) as runner:
        database = open_or_build_database(source, directory / "db", sequence.target_extractors, runner, settings)
        database_name = name or ", ".join(Path(text).resolve().name for text in to_path_list(db)[:3])
        builder = CalibrationBuilder(sequence, database, database_name, settings)
        if families is not None and labels is not None:
            calibration = builder.calibrate_on_families(families, labels)
        else:
            if query_sets:
                blocks = [import_blocks(entries, work_directory / "queries", runner) for entries in query_sets]
            else:
                samples = sample_entries(database, sequence, sample or DEFAULT_SAMPLE_SIZE, settings.seed)
                blocks = [copy_blocks(database, locations, work_directory / "queries") for locations in samples]
            calibration = builder.calibrate_on_alignments(blocks[0], blocks[1], engine, runner, work_directory)
        runner.release_workers()
        with report_step("check", progress):
            return check_calibration(calibration, settings.fnr, settings.target_z, splits, directory)


def _load_query_sets(
    queries: Inputs, tuning: Inputs, sequence: FilterSequence, settings: Settings, progress: Progress | None
) -> list[list[Entry]]:
    query_sets = [load_queries(inputs, settings, progress).entries for inputs in (queries, tuning)]
    shared_ids = set.intersection(*({entry.chain.id for entry in entries} for entries in query_sets))
    if shared_ids:
        raise InputError(min(shared_ids), "is among both --queries and --tuning, which must be separate")
    return [drop_trained_entries(entries, sequence) for entries in query_sets]


def _calibrate_annotation(
    scores: StrPath,
    labels: StrPath,
    name: str,
    split_count: int,
    out: StrPath,
    settings: LabelSettings,
    fnr: float | None,
) -> dict[str, Any]:
    table, known_labels = label_calibration.read_scores_and_labels(scores, labels, settings)
    provenance = label_calibration.build_table_provenance(table, known_labels, name, settings)
    calibration = label_calibration.calibrate_on_table(table, known_labels, None, provenance, settings)
    thresholds = DecisionThresholds.from_calibration(
        calibration, ErrorTargets(settings.fdr, settings.confidence, fnr=fnr)
    )
    summary = build_calibration_summary(thresholds, split_count).model_dump()
    with lock_output_directory(out, CALIBRATION_TYPE) as directory:
        save_calibration(calibration, directory)
        write_json(directory / "summary.json", summary)
    return summary


def _check_arguments(
    db: object, labels: object, sample: int | None, queries: object, tuning: object, split_count: int
) -> None:
    query_options = {"--labels": labels, "--sample": sample, "--queries": queries}
    given = [option for option, value in query_options.items() if value is not None]
    if len(given) > 1:
        raise PrefilterError(f"{' and '.join(given)} each choose the queries; give one")
    if given and db is None:
        raise PrefilterError(f"{given[0]} needs --db, the database that holds the true hits")
    if (queries is None) != (tuning is None):
        raise PrefilterError(
            "--queries and --tuning go together: --tuning is a separate set that fits the threshold path"
        )
    for option, value in {"--splits": split_count, "--sample": sample}.items():
        if value is not None and value < 2:
            raise PrefilterError(f"{option} must be 2 or more, not {value}")
