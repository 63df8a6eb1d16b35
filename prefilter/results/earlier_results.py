"""Keeping the results that a run directory holds when new ones replace them."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from prefilter.database import Database, read_chains_by_id
from prefilter.database.lookup import locate_ids
from prefilter.errors import InputError
from prefilter.inputs.reading import is_same_structure
from prefilter.results.run import (
    EXPORT_DIRECTORY,
    HITS_FILE,
    HITS_TSV_FILE,
    QUERIES_FILE,
    REPORT_FILE,
    SUMMARY_FILE,
    Run,
    read_query_chains,
    read_summary,
    read_target_ids,
)
from prefilter.storage.files import compute_checksum, write_json

log = logging.getLogger(__name__)

EARLIER_DIRECTORY = "earlier"

_RESULT_NAMES = (EXPORT_DIRECTORY, REPORT_FILE, HITS_TSV_FILE, QUERIES_FILE, HITS_FILE, SUMMARY_FILE)
"""The summary is last, so that the next call moves what an interrupted one left."""


@contextmanager
def preserve_earlier_results(run_directory: Path, query_paths: Iterable[Path], targets: Database) -> Iterator[None]:
    """Wrap the writing of a new hit table, moving to `earlier/N` whatever that would lose or make stale.

    If the directory holds a finished run with a query or a hit that is outside the new search, the whole run is moved.
    Otherwise only its `export` is moved, and only if the hit table changes. On entry to the block the directory has
    no `summary.json`, which marks it as unfinished.

    Args:
        run_directory: The absolute path of the locked run directory.
        query_paths: The shards that hold the new queries.
        targets: The new targets.
    """
    if (run_directory / SUMMARY_FILE).exists() and not _is_within_search(run_directory, query_paths, targets):
        _move_run(run_directory)
    (run_directory / SUMMARY_FILE).unlink(missing_ok=True)
    exported_checksum = _compute_exported_checksum(run_directory)
    try:
        yield
    finally:
        if exported_checksum != _compute_exported_checksum(run_directory):
            _move_files(run_directory, [EXPORT_DIRECTORY], "The hits have changed, so their export was")


def _is_within_search(run_directory: Path, query_paths: Iterable[Path], targets: Database) -> bool:
    """Return whether the run can be read, and each of its hits is a pair of the new queries and `targets`."""
    try:
        run = Run.open(run_directory)
        earlier_queries = read_query_chains(run, run.named(None))
        target_ids = set(read_target_ids(run))
    except InputError:
        return False
    unchanged_ids = {
        query_id
        for path in query_paths
        for query_id, query in read_chains_by_id(path, earlier_queries).items()
        if is_same_structure(query.chain, earlier_queries[query_id].chain)
    }
    return unchanged_ids == earlier_queries.keys() and len(locate_ids(targets, target_ids)) == len(target_ids)


def _compute_exported_checksum(run_directory: Path) -> str | None:
    """Return the checksum of the hit table if both it and an export exist."""
    hits_path = run_directory / HITS_FILE
    return compute_checksum(hits_path) if hits_path.exists() and (run_directory / EXPORT_DIRECTORY).exists() else None


def _move_run(run_directory: Path) -> None:
    destination = _move_files(run_directory, _RESULT_NAMES, "The results of other queries or targets were")
    try:
        summary = read_summary(Run.open(destination))
    except InputError:  # A damaged run, or one of another format, is kept unmodified.
        return
    if not Path(summary.database.path).is_absolute():
        summary.database.path = os.path.relpath(run_directory / summary.database.path, destination)
        write_json(destination / SUMMARY_FILE, summary.model_dump())


def _move_files(run_directory: Path, names: Iterable[str], subject: str) -> Path:
    """Move those of `names` that exist to a new numbered directory, log that with `subject`, and return its path."""
    candidates = (run_directory / EARLIER_DIRECTORY / str(number) for number in count(1))
    destination = next(path for path in candidates if not path.exists())
    destination.mkdir(parents=True)
    for name in names:
        if (run_directory / name).exists():
            (run_directory / name).rename(destination / name)
    log.warning("%s moved to %s", subject, destination)
    return destination
