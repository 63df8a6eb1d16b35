"""The `verify` command."""

import logging
from pathlib import Path

from prefilter.database import Database, catalog
from prefilter.errors import InputError
from prefilter.progress import Progress, track_progress
from prefilter.storage.files import StrPath
from prefilter.storage.user_paths import expand_path_arguments

log = logging.getLogger(__name__)


@expand_path_arguments
def verify(db: StrPath, *, progress: Progress | None = None) -> list[Path]:
    """Compare every file of a database (shards, features, sources and metadata) with its checksum in the manifest.

    Args:
        db: The database directory.
        progress: Called with the stage, the files done and the total.

    Returns:
        The files that were checked.

    Raises:
        InputError: A file is missing or has changed.
    """
    database = Database.open(db)
    paths = list(database.get_checksums())
    damaged_paths = []
    for path, error_message in track_progress(catalog.verify_files(database), "verify", len(paths), progress):
        if error_message:
            log.warning("%s %s", path, error_message)
            damaged_paths.append(path)
    if damaged_paths:
        needs_inputs = not set(damaged_paths).isdisjoint(map(database.get_shard_path, database.all_shards))
        command = "createdb with all its inputs" if needs_inputs else f"createdb -o {db}"
        reason = f"{len(damaged_paths):,} of {len(paths):,} files are damaged, such as {damaged_paths[0].name}"
        raise InputError(db, f"{reason}; {command} makes them again")
    return paths
