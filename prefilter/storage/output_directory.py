"""Output directories: each is marked with its type, and locked by one command at a time."""

import _thread
import logging
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prefilter.errors import InputError
from prefilter.storage.files import TEMPORARY_NAME_PATTERN, StrPath, open_text_atomically

if TYPE_CHECKING:
    from filelock import SoftFileLease

log = logging.getLogger(__name__)

MARKER_FILE = ".dali-prefilter"
"""The file in each output directory that holds the directory's type."""

DATABASE_DIRECTORY_TYPE = "database"
"""The type of a directory written by `createdb`."""

EXTRACT_DIRECTORY_TYPE = "extract"
"""The type of a directory written by `extract`."""

PRIVATE_DIRECTORY = ".private"
"""The subdirectory for the running command's TLS keys and dashboard token."""

LOG_DIRECTORY = "logs"
"""The subdirectory for job scripts and logs."""

LEASE_SECONDS = 30
"""A lock held on another node expires when it has not been renewed for this long."""


def read_directory_type(directory: Path) -> str | None:
    """Return the type in the marker file of `directory`, or None if it has no marker."""
    marker_path = directory / MARKER_FILE
    # Unlike `Path.is_file` before Python 3.14, this returns False for a name that is too long.
    if not os.path.isfile(marker_path):  # noqa: PTH113
        return None
    return marker_path.read_text().strip()


def is_database_directory(path: StrPath) -> bool:
    """Return whether `path` is a directory written by `createdb`, finished or not."""
    return read_directory_type(Path(path)) == DATABASE_DIRECTORY_TYPE


@contextmanager
def lock_output_directory(path: StrPath, directory_type: str) -> Iterator[Path]:
    """Create or reopen an output directory, lock it, and yield its absolute path.

    Args:
        path: A directory that is missing, empty or already marked with `directory_type`.
        directory_type: The content of the marker file, such as "run".

    Raises:
        InputError: `path` holds other files, or another command holds its lock.
    """
    from filelock import Timeout

    directory = Path(path).absolute()
    if read_directory_type(directory) != directory_type:
        if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
            raise InputError(path, f"exists and is not a {directory_type} folder; give a new or empty folder")
        with open_text_atomically(directory / MARKER_FILE) as file:
            file.write(f"{directory_type}\n")
    # A driver loses its lock only if it stalls for a whole lease. It then stops, as on Ctrl-C, when it resumes.
    lease = _create_lease(directory, on_compromise=lambda _: _thread.interrupt_main())
    owner = lease.owner
    timeout = 0.2
    if owner is not None and owner.hostname != socket.gethostname():
        log.info("Waiting up to %d s to see whether the command on %s still runs", LEASE_SECONDS, owner.hostname)
        timeout = 1.2 * LEASE_SECONDS
    try:
        lock = lease.acquire(timeout=timeout, poll_interval=0.05)
    except Timeout:
        raise InputError(path, "another dali-prefilter command is writing to this folder") from None
    with lock:
        _delete_temporary_files(directory)
        yield directory


def is_locked(directory: Path) -> bool:
    """Return whether a running command holds the lock of `directory`, without waiting for a lease to expire."""
    import psutil

    lease = _create_lease(directory)
    owner = lease.owner
    if owner is None:
        return False
    if owner.hostname == socket.gethostname():
        return psutil.pid_exists(owner.pid)
    return time.time() - Path(lease.lock_file).stat().st_mtime < 4 * LEASE_SECONDS


def _delete_temporary_files(directory: Path) -> None:
    """Delete the temporary files of killed commands, except in nested output directories, which have their own lock."""
    for parent, subdirectories, file_names in directory.walk():
        if MARKER_FILE in file_names and parent != directory:
            subdirectories.clear()
            continue
        for name in filter(TEMPORARY_NAME_PATTERN.fullmatch, file_names):
            (parent / name).unlink(missing_ok=True)


def _create_lease(directory: Path, **options: Any) -> "SoftFileLease":
    """Use a lock file that is created exclusively: on many Lustre mounts `flock` is disabled or node-local."""
    from filelock import SoftFileLease

    return SoftFileLease(directory / f"{MARKER_FILE}.lock", lease_duration=LEASE_SECONDS, **options)
