"""Storing chains that are in memory as a database, for an all-against-all search."""

from collections.abc import Sequence
from pathlib import Path

from prefilter.database import Database, Shard
from prefilter.database.manifest import build_shard_path
from prefilter.ingest.database_input import get_preprocessing_version
from prefilter.ingest.import_tasks import store_entries
from prefilter.inputs import Entry
from prefilter.storage.files import compute_cache_key, compute_checksum
from prefilter.storage.output_directory import DATABASE_DIRECTORY_TYPE, lock_output_directory


def write_database(entries: Sequence[Entry], directory: Path) -> None:
    """Write `entries` to `directory` as a database of one shard, replacing any earlier one."""
    version = get_preprocessing_version()
    shard_key = compute_cache_key(version, [(chain.id, origin) for chain, origin in entries])
    with lock_output_directory(directory, DATABASE_DIRECTORY_TYPE):
        shard_path = build_shard_path(directory, shard_key)
        store_entries(entries, shard_path)
        database = Database(directory, [Shard(shard_key, compute_checksum(shard_path), len(entries))], [], 0, version)
        database.write_manifest()
        database.delete_stale_files()
