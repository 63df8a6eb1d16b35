"""The `createdb` command."""

import logging
from pathlib import Path
from typing import Unpack

from prefilter.database import DATABASE_TYPE, Database
from prefilter.errors import InputError
from prefilter.execution.runner import Runner
from prefilter.ingest import builder
from prefilter.ingest.database_features import select_extractors
from prefilter.ingest.input_sources import index_inputs
from prefilter.ingest.metadata_import import attach_metadata
from prefilter.inputs import Inputs, to_path_list
from prefilter.inputs.metadata_tables import MetadataRows, open_metadata_table
from prefilter.option_types import Options
from prefilter.progress import Progress, report_step
from prefilter.settings import Settings
from prefilter.storage.files import StrPath
from prefilter.storage.output_directory import lock_output_directory
from prefilter.storage.user_paths import expand_path_arguments

log = logging.getLogger(__name__)


@expand_path_arguments
def createdb(
    inputs: Inputs,
    out: StrPath,
    *,
    add: bool = False,
    embed: bool = True,
    metadata: Inputs = (),
    config: StrPath | None = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Database:
    """Import structures into a database, with their vectors and tokens. A second call does only what is missing.

    Args:
        inputs: Structure files, collections, databases or runs. With none, `out` gains `metadata` or, without that,
            the vectors and tokens that it lacks.
        out: The database directory.
        add: Keep every entry that `out` holds, without needing its inputs again.
        embed: If false, store no vectors or tokens. Such a database serves exhaustive searches and listed pairs.
        metadata: One or more tables with an `id` column, whose other columns then appear in the hits.
        config: A profile.
        progress: Called with the stage, the items done and the total.
        **options: Keys of a profile, such as `embedder`, `token_model` and `min_plddt`.

    Raises:
        InputError: Nothing can be imported, `out` holds entries that the call would drop, or a table is invalid.
    """
    settings = Settings.load(config, **options)
    paths = to_path_list(inputs)
    previous = builder.open_previous_database(Path(out))
    tables = [open_metadata_table(path) for path in to_path_list(metadata)]
    if previous is not None and tables and not paths and not {"embedder", "token_model"} & settings.model_fields_set:
        with lock_output_directory(out, DATABASE_TYPE) as directory:
            return _attach_tables(Database.open(directory), tables, progress)
    extractors = select_extractors(settings, previous) if embed else []
    if previous is None and not paths:
        raise InputError(out, "holds no database, and no inputs are given")
    add = add or not paths
    min_plddt = settings.min_plddt
    recorded_inputs = builder.resolve_input_paths(paths)
    if previous is not None and add:
        _check_min_plddt(previous, min_plddt)
        min_plddt = previous.min_plddt
        recorded_inputs = previous.inputs + recorded_inputs
    elif previous is not None:
        _check_inputs_retained(previous, recorded_inputs)
    with report_step(builder.LIST_STAGE, progress):
        source_index = index_inputs(paths, min_plddt=min_plddt, id_table=settings.id_table)
    with (
        source_index,
        lock_output_directory(out, DATABASE_TYPE) as directory,
        Runner(settings, progress, directory) as runner,
    ):
        if builder.open_previous_database(directory) != previous:
            raise InputError(out, "another command has changed it meanwhile; run this one again")
        empty = builder.create_empty_database(directory, list(dict.fromkeys(recorded_inputs)), min_plddt)
        database = builder.build_database(empty, previous, source_index, extractors, runner, add=add)
        builder.log_import_warnings(database)
        if tables:
            runner.release_workers()
            return _attach_tables(database, tables, progress)
    if database.metadata and previous is not None and not set(database.shards) <= set(previous.shards):
        log.warning("Any new entries have no metadata; `createdb -o DB --metadata TABLE` attaches it")
    return database


def _attach_tables(database: Database, tables: list[MetadataRows], progress: Progress | None) -> Database:
    with report_step("metadata", progress):
        database = attach_metadata(database, tables)
    return database


def _check_min_plddt(previous: Database, min_plddt: float) -> None:
    if min_plddt not in (0, previous.min_plddt):
        reason = f"was made with --min-plddt {previous.min_plddt:g}, which holds for what is added too"
        raise InputError(previous.folder, reason)


def _check_inputs_retained(previous: Database, inputs: list[str]) -> None:
    omitted_inputs = set(previous.inputs).difference(inputs)
    if omitted_inputs:
        reason = f"holds a database of other inputs, such as {min(omitted_inputs)}"
        raise InputError(previous.folder, f"{reason}; use --add to keep them, or give a new folder")
