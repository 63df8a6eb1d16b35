"""Building and updating a database, for `createdb` and for any other command's `--db`."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

import dali_wrappers
from prefilter.database import DATABASE_TYPE, SHARD_SIZE, Database, FeatureExtractor, Shard, catalog, sources
from prefilter.database.manifest import MANIFEST_FILE, build_metadata_path, build_shard_path
from prefilter.database.sequences import store_sequences
from prefilter.database.sources import SourceHashes
from prefilter.errors import InputError
from prefilter.execution.runner import Runner
from prefilter.execution.tasks import Task
from prefilter.ingest.database_features import add_external_features, store_features
from prefilter.ingest.database_input import SEQUENCE_DATABASE_TYPE, DatabaseInput, get_preprocessing_version
from prefilter.ingest.features import require_features
from prefilter.ingest.import_tasks import import_shards, repeat_preprocessing
from prefilter.ingest.input_sources import index_inputs
from prefilter.inputs import SourceIndex, locate_inputs
from prefilter.inputs.foldcomp_database import get_first_piece
from prefilter.inputs.reading import warn_untrimmed
from prefilter.progress import Progress, report_step
from prefilter.settings import Settings
from prefilter.storage.files import compute_cache_key
from prefilter.storage.output_directory import is_database_directory, lock_output_directory

log = logging.getLogger(__name__)

LIST_STAGE = "list inputs"


def open_or_build_database(
    source: DatabaseInput,
    directory: Path,
    extractors: Sequence[FeatureExtractor],
    runner: Runner,
    settings: Settings,
    *,
    warn_skipped: bool = True,
) -> Database:
    """Return the database that a command's `--db` stands for, with the features that the command needs.

    Args:
        source: The value of `--db`. A database from `createdb` is never written to.
        directory: Where plain inputs are imported. Features that a database from `createdb` lacks are written to
            `work/features` beside it.
        extractors: The features that are needed.
        runner: Runs the tasks.
        settings: Supplies `min_plddt` and `id_table`.
        warn_skipped: Whether to log the number of skipped inputs, with the path of their list.

    Raises:
        InputError: Nothing can be imported, or a database from `createdb` lacks an embedder's vectors.
    """
    if not source.has_structures:
        return _open_or_build_sequence_database(source, directory, extractors, runner)
    if source.database is not None:
        _warn_unused_options(source.database, settings)
        return add_external_features(source.database, extractors, directory.parent / "work" / "features", runner)
    if not source.paths:
        raise InputError("inputs", "none given")
    with runner.time_stage("import"), report_step(LIST_STAGE, runner.progress):
        source_index = index_inputs(source.paths, **settings.reader_options)
    with source_index, lock_output_directory(directory, DATABASE_TYPE):
        previous = None
        with suppress(InputError):
            previous = open_previous_database(directory)
        empty = create_empty_database(directory, resolve_input_paths(source.paths), settings.min_plddt)
        database = build_database(empty, previous, source_index, extractors, runner, add=False)
    if warn_skipped:
        log_import_warnings(database)
    return database


def create_empty_database(directory: Path, inputs: list[str], min_plddt: float) -> Database:
    """Describe a database of `inputs` in `directory`, trimmed at `min_plddt`, that has no shards yet."""
    return Database(directory, [], inputs, 0, get_preprocessing_version(), min_plddt=min_plddt)


def build_database(
    empty: Database,
    previous: Database | None,
    source_index: SourceIndex,
    extractors: Sequence[FeatureExtractor],
    runner: Runner,
    *,
    add: bool,
) -> Database:
    """Import new sources, compute missing features, and replace the manifest.

    Args:
        empty: The result of `create_empty_database`. The caller holds the lock of its directory.
        previous: The database that the directory holds, which stays complete until the last step.
        source_index: The sources to import.
        extractors: The features to store.
        runner: Runs the tasks.
        add: Whether to retain the entries of `previous` whose sources are not in `source_index`.
    """
    if str(empty.folder.resolve()) in source_index.stored_directories:
        raise InputError(empty.folder, "holds the inputs, so it cannot also be rebuilt; give another output directory")
    for extractor in extractors:
        extractor.fetch_weights()
    with runner.time_stage("start"):
        dali_wrappers.warm_up()
    with runner.time_stage("import"):
        listed_hashes = sources.hash_sources(source_index)
        shards: list[Shard] = []
        hashes: dict[str, SourceHashes] = {}
        if previous is not None:
            shards, hashes = _find_reusable_shards(previous, np.sort(listed_hashes), add=add)
            if previous.preprocessing_version != empty.preprocessing_version:
                shards = _upgrade_preprocessing(empty.folder, shards, hashes, runner)
        runner.task_counts["import"]["reused"] += len(shards)
        stored_hashes = np.sort(sources.concatenate_hashes(hashes.values()))
        new_mask = ~sources.is_in_sorted(listed_hashes, stored_hashes)
        if add:  # A database may hold a Foldcomp chain as separate pieces, which must not be imported again as a whole.
            first_pieces = map(get_first_piece, compress(source_index, new_mask))
            new_mask[new_mask] = ~sources.is_in_sorted(sources.hash_sources(first_pieces), stored_hashes)
        new_sources = compress(source_index, new_mask)
        new_hashes = import_shards(new_sources, listed_hashes[new_mask], SHARD_SIZE, empty.folder, runner)
        new_shards = [catalog.describe_shard(empty.folder, shard_key) for shard_key in new_hashes]
        if add and previous is not None:
            catalog.check_not_empty(empty, new_shards)
        features = {} if previous is None else previous.features
        database = catalog.replace_shards(replace(empty, features=features), shards + new_shards)
        if add and previous is not None:
            catalog.check_ids_unchanged(previous, new_shards)
    hashes |= new_hashes
    retained_shards = [shard for shard in database.shards if add and shard.key not in new_hashes]
    database = store_features(database, extractors, hashes, runner, retained_shards)
    with runner.time_stage("import"):
        sources_checksum = sources.write_source_hashes(database.folder, hashes)
        database = replace(database, sources=sources_checksum, metadata=_get_retained_metadata(previous))
        catalog.commit_database(database, previous)
    return database


def open_previous_database(directory: Path) -> Database | None:
    """Open the finished database in `directory`, or return None if there is none."""
    if is_database_directory(directory) and (directory / MANIFEST_FILE).exists():
        return Database.open(directory)
    return None


def count_sources(inputs: Sequence[str], progress: Progress | None) -> int:
    """Count the files and records in `inputs`, reporting to `progress`. Raises `InputError` if `inputs` is empty."""
    if not inputs:
        raise InputError("inputs", "none given")
    with report_step(LIST_STAGE, progress), index_inputs(inputs) as source_index:
        return len(source_index)


def resolve_input_paths(inputs: Sequence[str]) -> list[str]:
    """Make the path in each of `inputs` absolute, keeping any `:CHAIN` or `:RANGES` suffix."""
    return [":".join([str(Path(path).resolve()), *suffixes]) for path, suffixes in locate_inputs(inputs)]


def log_import_warnings(database: Database) -> None:
    """Log how many inputs of `database` were skipped, and how many had no pLDDT to be trimmed by."""
    if database.skipped_count:
        skipped_path = database.folder / catalog.SKIPPED_FILE
        log.warning("Skipped %s files or chains; the causes are in %s", f"{database.skipped_count:,}", skipped_path)
    if database.min_plddt:
        warn_untrimmed(len(database) - database.with_plddt, len(database), "entries")


def _open_or_build_sequence_database(
    source: DatabaseInput, directory: Path, extractors: Sequence[FeatureExtractor], runner: Runner
) -> Database:
    """A stored sequence database has no `createdb` of its own, so it gains any features that it lacks."""
    with ExitStack() as stack:
        database = source.database
        if database is None:
            stack.enter_context(lock_output_directory(directory, SEQUENCE_DATABASE_TYPE))
            database = store_sequences(source.records, SHARD_SIZE, directory)
            database.write_manifest()
            database.delete_stale_files()
        for extractor in extractors:
            require_features(database, extractor, runner, "embed")
    return database


def _get_retained_metadata(previous: Database | None) -> str | None:
    """Call this after `_find_reusable_shards`, which deletes a damaged file."""
    if previous is None or previous.metadata is None:
        return None
    if not build_metadata_path(previous.folder, previous.metadata).exists():
        log.warning("The metadata is missing or damaged, and is dropped; --metadata attaches a table again")
        return None
    return previous.metadata


def _warn_unused_options(database: Database, settings: Settings) -> None:
    directory = database.folder
    if settings.min_plddt not in (0, database.min_plddt):
        log.warning("--min-plddt applies to query files alone: %s was made with %g", directory, database.min_plddt)
    if settings.id_table:
        log.warning("--id-table applies to query files alone: %s keeps the ids that it was made with", directory)


def _find_reusable_shards(
    previous: Database, sorted_hashes: SourceHashes, *, add: bool
) -> tuple[list[Shard], dict[str, SourceHashes]]:
    """Delete the damaged files of `previous`, and return its reusable shards with their source hashes.

    With `add`, that is every shard. Otherwise it is the undamaged ones whose sources are all in `sorted_hashes`.
    """
    errors = {path: message for path, message in catalog.verify_files(previous) if message}
    damaged_shards = {shard for shard in previous.all_shards if previous.get_shard_path(shard) in errors}
    if add and damaged_shards:
        path = min(map(previous.get_shard_path, damaged_shards))
        raise InputError(path, f"{errors[path]}; run createdb with all the inputs to make it again")
    for path in errors:
        path.unlink(missing_ok=True)
    hashes = sources.read_source_hashes(previous)
    shards = previous.all_shards
    if not add:
        shards = [shard for shard in shards if shard not in damaged_shards and shard.key in hashes]
        shards = [shard for shard in shards if sources.is_in_sorted(hashes[shard.key], sorted_hashes).all()]
    return shards, {shard.key: hashes[shard.key] for shard in shards if shard.key in hashes}


def _upgrade_preprocessing(
    directory: Path, shards: list[Shard], hashes: dict[str, SourceHashes], runner: Runner
) -> list[Shard]:
    """Prepare `shards` again from their stored coordinates. `hashes` is updated in place with their new keys."""
    tasks = []
    for shard in shards:
        new_key = compute_cache_key(shard.key, get_preprocessing_version())
        arguments = (build_shard_path(directory, shard.key),)
        tasks.append(Task(repeat_preprocessing, arguments, build_shard_path(directory, new_key), shard.entry_count))
        if shard.key in hashes:
            hashes[new_key] = hashes.pop(shard.key)
    runner.run_stage("prepare", tasks, sum(task.item_count for task in tasks))
    return [catalog.describe_shard(directory, task.output_path.stem) for task in tasks]
