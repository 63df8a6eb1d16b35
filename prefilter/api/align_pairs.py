"""The `align --pairs` command."""

import logging
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Unpack

import pyarrow as pa

import dali_wrappers
from dali_wrappers import HIT_Z
from prefilter.alignment import hit_table
from prefilter.alignment.batches import BlockShardPair, SearchSpace
from prefilter.alignment.result_file import expand_further_rows
from prefilter.database import Database, Shard, lookup, read_ids
from prefilter.errors import InputError
from prefilter.execution.runner import Runner
from prefilter.ingest.builder import open_or_build_database
from prefilter.ingest.database_input import resolve_database_input
from prefilter.ingest.query_blocks import copy_blocks
from prefilter.inputs import Inputs
from prefilter.inputs.tables import read_table
from prefilter.option_types import Options
from prefilter.progress import Progress, report_step
from prefilter.settings import Settings
from prefilter.storage import parquet, tsv
from prefilter.storage.files import StrPath, compute_cache_key, is_replaceable, open_text_atomically
from prefilter.storage.output_directory import MARKER_FILE, lock_output_directory
from prefilter.storage.user_paths import expand_path_arguments

log = logging.getLogger(__name__)


@expand_path_arguments
def align_pairs(
    pairs: StrPath,
    db: Inputs,
    out: StrPath,
    *,
    config: StrPath | None = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> pa.Table:
    """Align listed pairs of a database's entries, and write them as TSV.

    Args:
        pairs: A table with ids in the columns `query` and `target`.
        db: A database from `createdb`, or plain inputs.
        out: The TSV file to write. Only an empty file or an earlier output of this function is replaced.
        config: A TOML profile.
        progress: A progress callback.
        **options: Settings, which override the profile.

    Returns:
        One row for each pair, in the order of `pairs` and whatever its Z-score. Further alignments follow it.
    """
    settings = Settings.load(config, **options)
    pairs_by_line = read_table(pairs, ["query", "target"])
    source = resolve_database_input(db)
    output_path = Path(out).absolute()
    _check_replaceable(output_path, pairs)
    with _open_work_directory(output_path) as work_directory, Runner(settings, progress, work_directory) as runner:
        engine = settings.make_engine(work_directory)
        dali_wrappers.warm_up()
        database = open_or_build_database(source, work_directory / "db", [], runner, settings, warn_skipped=False)
        locations = _locate_entries(database, pairs_by_line, pairs)
        unique_pairs = sorted(set(pairs_by_line.values()))
        search_space, block_shard_pairs = _group_pairs(database, unique_pairs, locations, work_directory)
        result_paths = search_space.align_pairs(block_shard_pairs, engine, None, runner, batch_size=settings.batch_size)
        table = pa.concat_tables(
            parquet.read_table(path) for block, shard, *_ in block_shard_pairs for path in result_paths[block][shard]
        )
    optional_columns = hit_table.list_alignment_columns(
        max_alignments=settings.max_alignments, circular=settings.circular
    )
    table = expand_further_rows(table, HIT_Z).select([*hit_table.PAIR_COLUMNS, *optional_columns])
    row_indices = defaultdict(list)
    for index, pair in enumerate(zip(table["query"].to_pylist(), table["target"].to_pylist(), strict=True)):
        row_indices[pair].append(index)
    table = table.take([index for query, target in pairs_by_line.values() for index in row_indices[query, target]])
    with report_step("write", progress), open_text_atomically(output_path) as file:
        tsv.write_rows(file, [table.column_names])
        hit_table.write_tsv_rows(file, table)
    failures = table["failure"].drop_null()
    if failures:
        log.warning("%d pairs could not be compared; see the column failure. The first: %s", len(failures), failures[0])
    return table


@contextmanager
def _open_work_directory(output_path: Path) -> Iterator[Path]:
    """Lock a temporary directory beside `output_path`. If the process is killed, the next call resumes from it."""
    path = output_path.with_name(f"{MARKER_FILE}-{compute_cache_key(output_path.name)}")
    with ExitStack() as cleanup, lock_output_directory(path, "scratch") as work_directory:
        cleanup.callback(shutil.rmtree, work_directory)
        yield work_directory


def _check_replaceable(output_path: Path, pairs_path: StrPath) -> None:
    """Raise `InputError` unless `output_path` is missing, empty or an earlier output."""
    columns = hit_table.PAIR_COLUMNS
    header = "\t".join(columns[: columns.index("failure") + 1])  # Later columns depend on the release.
    if not is_replaceable(output_path, header) or (output_path.exists() and output_path.samefile(pairs_path)):
        raise InputError(output_path, "exists and is not an earlier output of align --pairs; give a new file")


def _locate_entries(
    database: Database, pairs_by_line: dict[int, tuple[str, ...]], pairs_path: StrPath
) -> dict[str, tuple[Shard, int]]:
    """Return the shard and row of each id, or raise `InputError` for the first id that `database` lacks."""
    locations = lookup.locate_ids(database, {entry_id for pair in pairs_by_line.values() for entry_id in pair})
    for line_number, pair in pairs_by_line.items():
        for entry_id in pair:
            if entry_id not in locations:
                reason = lookup.explain_missing_id(database, entry_id)
                raise InputError(pairs_path, f"line {line_number}: {entry_id!r} {reason}")
    return locations


def _group_pairs(
    database: Database, pairs: list[tuple[str, ...]], locations: dict[str, tuple[Shard, int]], work_directory: Path
) -> tuple[SearchSpace, list[BlockShardPair]]:
    """Copy the queries into blocks, and write the row indices of the pairs of each block and shard."""
    target_locations = defaultdict(list)
    for query_id, target_id in pairs:
        target_locations[query_id].append(locations[target_id])
    queries = copy_blocks(database, sorted(locations[query_id] for query_id in target_locations), work_directory)
    block_shard_pairs = []
    for block in queries.shards:
        rows_by_shard = defaultdict(list)
        for query_row, query_id in enumerate(read_ids(queries.get_shard_path(block))):
            for shard, target_row in target_locations[query_id]:
                rows_by_shard[shard].append({"query": query_row, "target": target_row})
        for shard, rows in rows_by_shard.items():
            path = work_directory / f"{compute_cache_key(block.key, shard.key, rows)}.parquet"
            parquet.write_table(path, pa.Table.from_pylist(rows), {})
            block_shard_pairs.append(BlockShardPair(block, shard, len(rows), path))
    return SearchSpace(queries, database, work_directory), block_shard_pairs
