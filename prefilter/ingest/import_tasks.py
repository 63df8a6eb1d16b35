"""Importing sources into shards of prepared chains."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import batched
from math import ceil
from pathlib import Path

import dali_wrappers
from dali_wrappers import PreparedChain
from prefilter import __version__, blas
from prefilter.database import FORMAT_VERSION, read_chains, read_ids, write_shard
from prefilter.database.manifest import build_shard_path
from prefilter.database.shard_format import SCHEMA, concatenate_shards
from prefilter.database.shards import (
    ARCHIVE_INDEX_DIRECTORY,
    get_archive_index_directory,
    replace_preprocessing,
)
from prefilter.database.sources import SourceHashes
from prefilter.execution import costs
from prefilter.execution.isolation import map_isolated
from prefilter.execution.runner import Runner
from prefilter.execution.tasks import Task
from prefilter.ingest.database_input import get_preprocessing_version
from prefilter.ingest.stored_sources import read_stored_sources
from prefilter.inputs import Entry, Origin, Skipped, Source, read_searchable_chains, streams
from prefilter.storage import parquet
from prefilter.storage.files import compute_cache_key

MAX_SOURCES_TO_SPLIT = 32_000
SOURCES_PER_PART = 100
"""A small import has too few shards to occupy every worker, so each shard is imported in parts of this size."""

MIN_SOURCES_PER_THREAD = 250
"""In the driver process each part starts a subprocess, which takes about as long as importing this many sources."""

type ImportedSource = tuple[list[tuple[PreparedChain, Origin]], list[Skipped]]


def import_shards(
    sources: Iterable[Source], hashes: SourceHashes, shard_size: int, directory: Path, runner: Runner
) -> dict[str, SourceHashes]:
    """Import sources into shards.

    Args:
        sources: The files and records. They are iterated once, as tasks are submitted.
        hashes: The hash of each source, shape (sources,).
        shard_size: The number of sources in a shard.
        directory: The database's directory.
        runner: Runs the tasks.

    Returns:
        By the key of each shard, the hashes of its sources.
    """
    if not len(hashes):
        return {}
    part_size = _select_part_size(len(hashes), shard_size, runner)
    hashes_by_shard = {}
    parts_by_shard: dict[Path, list[Path]] = {}

    def create_task(batch: Sequence[Source]) -> Task:
        path = build_shard_path(directory, compute_import_key(batch))
        return Task(import_sources, (batch,), path, len(batch), cost=costs.IMPORT, isolate=True)

    def generate_tasks() -> Iterator[Task]:
        for index, batch in enumerate(batched(sources, shard_size)):
            for archive in {source.path for source in batch if source.container == "tar.gz"}:
                streams.save_gzip_index(archive, directory / ARCHIVE_INDEX_DIRECTORY)
            task = create_task(batch)
            hashes_by_shard[task.output_path.stem] = hashes[index * shard_size : (index + 1) * shard_size]
            if len(batch) > part_size and not parquet.is_complete(task.output_path):
                part_tasks = list(map(create_task, batched(batch, part_size)))
                parts_by_shard[task.output_path] = [part_task.output_path for part_task in part_tasks]
                yield from part_tasks
            else:
                yield task

    runner.run_stage("import", generate_tasks(), len(hashes))
    for path, part_paths in parts_by_shard.items():
        concatenate_shards(part_paths, path)  # The parts are deleted with the other files that no manifest lists.
    return hashes_by_shard


def compute_import_key(batch: Sequence[Source]) -> str:
    """Name the shard of `batch`. The key changes with the files' sizes and times, and with the import method."""
    return compute_cache_key(__version__, FORMAT_VERSION, SCHEMA.names, get_preprocessing_version(), batch)


def import_sources(sources: Sequence[Source], output_path: Path) -> None:
    """Write a shard to `output_path`, with each of `sources` in its rows or in its skipped list."""
    prepare_sources = partial(_prepare_sources, str(get_archive_index_directory(output_path)))
    entries = []
    skipped = []
    # Isolation takes one source at a time. Stored rows need none, and are read a shard at a time.
    file_sources = [source for source in sources if source.container != "shard"]
    imported_files = iter(map_isolated(prepare_sources, file_sources, _skip_source))
    stored_rows = read_stored_sources(source for source in sources if source.container == "shard")
    for source in sources:
        match stored_rows.get(source):
            case Entry() as entry:
                entries += _prepare_entries([entry])
            case Skipped() as item:
                skipped.append(item)
            case None:
                source_entries, source_skipped = next(imported_files)
                entries += source_entries
                skipped += source_skipped
    write_shard(output_path, entries, skipped)


def store_entries(entries: Iterable[Entry], output_path: Path) -> None:
    """Prepare `entries` and write them to `output_path` as a shard."""
    write_shard(output_path, _prepare_entries(entries), [])


def repeat_preprocessing(shard_path: Path, output_path: Path) -> None:
    """Copy the shard at `shard_path` to `output_path`, with secondary structure and units assigned again."""
    stored = read_chains(shard_path, range(len(read_ids(shard_path)))).values()
    replace_preprocessing(shard_path, [dali_wrappers.prepare(prepared.chain) for prepared in stored], output_path)


def _select_part_size(source_count: int, shard_size: int, runner: Runner) -> int:
    if source_count > MAX_SOURCES_TO_SPLIT:
        return shard_size
    if not runner.should_run_in_process(source_count * costs.IMPORT):
        return SOURCES_PER_PART
    thread_count = min(runner.settings.workers or os.cpu_count() or 1, source_count // MIN_SOURCES_PER_THREAD)
    return ceil(source_count / max(thread_count, 1))


def _prepare_sources(index_directory: str, sources: Sequence[Source]) -> Iterator[ImportedSource]:
    for source in sources:
        entries, skipped = read_searchable_chains([source], index_directory)
        yield _prepare_entries(entries), skipped


def _skip_source(source: Source, reason: str) -> ImportedSource:
    variants = (source, source.alternate_format_source)
    return [], [Skipped(variant.name, str(variant), reason) for variant in variants if variant]


def _prepare_entries(entries: Iterable[Entry]) -> list[tuple[PreparedChain, Origin]]:
    with blas.limit_to_one_thread():
        return [(dali_wrappers.prepare(chain), origin) for chain, origin in entries]
