"""Atomic file writes, checksums and content-addressed file names."""

import errno
import hashlib
import json
import os
import re
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

StrPath = str | os.PathLike[str]

KEY_DIGITS = 24
"""Hexadecimal digits in a cache key or checksum."""

TEMPORARY_NAME_PATTERN = re.compile(r"\.[0-9a-f]{32}(\.\w+)?")
"""Matches the names of the temporary files of `write_atomically`."""


def compute_cache_key(*parts: object) -> str:
    """Hash the JSON-serializable `parts` that a result depends on, for use as its file name."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:KEY_DIGITS]


def compute_checksum(path: Path) -> str:
    """Return the truncated SHA-256 of the content of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:KEY_DIGITS]


def delete_unlisted_files(directory: Path, listed_keys: Collection[str], suffix: str = ".parquet") -> None:
    """Delete each file with `suffix` in `directory` whose name starts with a hash that is not in `listed_keys`."""
    for path in directory.glob(f"*{suffix}"):
        match = re.match(f"[0-9a-f]{{{KEY_DIGITS}}}", path.name)
        if match and match[0] not in listed_keys:
            path.unlink()


@contextmanager
def name_file_if_disk_is_full(path: Path) -> Iterator[None]:
    """Add `path` to a full-disk or quota error in the block. A failed `write` names no file, or a temporary one."""
    try:
        yield
    except OSError as error:
        names_a_file = error.filename and not TEMPORARY_NAME_PATTERN.fullmatch(Path(error.filename).name)
        if error.errno not in (errno.ENOSPC, errno.EDQUOT) or names_a_file:
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from error


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block exits without an exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        with name_file_if_disk_is_full(path):
            yield temporary_path
            temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def open_text_atomically(path: Path) -> Iterator[TextIO]:
    """Yield a UTF-8 text file open for writing, which replaces `path` if the block exits without an exception."""
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8", newline="") as file:
        yield file


def write_json(path: Path, content: Any) -> None:
    """Write `content` to `path` atomically, as indented JSON. NaN and infinity raise `ValueError`."""
    with open_text_atomically(path) as file:
        file.write(json.dumps(content, indent=2, allow_nan=False) + "\n")


def is_replaceable(path: Path, header: str) -> bool:
    """Return whether `path` is missing, empty, or a file that starts with `header`, as an earlier output does."""
    if not path.is_file():
        return not path.exists()
    expected = header.encode()
    with path.open("rb") as file:
        return file.read(len(expected)) in (b"", expected)
