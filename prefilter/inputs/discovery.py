"""Expand input arguments (files, selectors, directories, lists, archives, databases, public ids) into sources."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from prefilter.errors import InputError
from prefilter.inputs import archives, foldcomp_database, foldseek, indexes, path_lists, streams
from prefilter.inputs.selection import Selection, apply_selectors, select_members
from prefilter.inputs.source import (
    FOLDSEEK_COORDINATES,
    NOT_A_STRUCTURE,
    Source,
    has_structure_extension,
    strip_extensions,
)
from prefilter.remote import entries
from prefilter.storage.files import StrPath
from prefilter.storage.output_directory import EXTRACT_DIRECTORY_TYPE, is_database_directory, read_directory_type
from prefilter.storage.run_files import is_run_directory

log = logging.getLogger(__name__)

Inputs = StrPath | Iterable[StrPath]

type StoredLister = Callable[[str, Sequence[Selection]], Iterator[tuple[Selection, Source]]]
"""Like `select_members`, for the directory of a database from `createdb` or of a run."""

DOWNLOAD_DIRECTORY_TYPE = "download"

_STRUCTURE_DIRECTORY_TYPES = (None, DOWNLOAD_DIRECTORY_TYPE, EXTRACT_DIRECTORY_TYPE)
"""The types of directory that are searched for structure files. None is any that dali-prefilter did not write."""

# The suffixes that Foldcomp and Foldseek append to a database's name to name its other files.
_SIDE_FILE_SUFFIX = re.compile(
    r"(?=.)(_(seq|ca|h|ss|id|clu|aln|mapping|taxonomy))*(\.idx)?(\.(index|lookup|dbtype|source|version|\d+))?"
)
_MAX_SELECTORS = 3  # entry, chain, ranges
_MIN_LOGGED_BYTES = 10**9  # Listing a larger archive or database takes long enough to announce.


class InputPath(NamedTuple):
    """An existing file or directory, and the colon-separated selectors that followed its name."""

    path: str
    selectors: tuple[str, ...] = ()


def to_path_list(inputs: Inputs) -> list[str]:
    """Return one input, or an iterable of inputs, as a list of strings."""
    is_single = isinstance(inputs, str | bytes | os.PathLike) or not isinstance(inputs, Iterable)
    paths = []
    for item in [inputs] if is_single else inputs:  # type: ignore[union-attr]
        if not isinstance(item, str | os.PathLike):
            raise InputError("inputs", f"expected a path or a name such as DB:ID; got a {type(item).__name__} object")
        paths.append(os.fspath(item))
    return paths


def locate_inputs(inputs: Inputs) -> list[InputPath]:
    """Resolve each input to an absolute path, fetching public ids and dropping duplicates.

    Raises:
        InputError: An input does not exist, is an empty directory, or is an output directory without structures.
    """
    input_paths = []
    for text in to_path_list(inputs):
        input_path = _parse_input(text) or _fetch_public_id(text)
        if input_path is None:
            raise InputError(text or "''", f"no such file or directory{entries.suggest_public_id(text)}")
        if Path(input_path.path).is_dir() and not _is_stored(input_path.path):
            directory_type = read_directory_type(Path(input_path.path))
            if directory_type not in _STRUCTURE_DIRECTORY_TYPES:
                raise InputError(text, f"is a dali-prefilter {directory_type} directory; expected structure files")
            if next(_walk_directory(input_path.path, set()), None) is None:
                raise InputError(text, "the directory contains no files")
        input_paths.append(input_path)
    return list(dict.fromkeys(input_paths))


def discover_sources(
    input_paths: Iterable[InputPath], list_stored: StoredLister | None
) -> Iterator[tuple[int, Source]]:
    """Yield the plain files, then the content of archives, databases and runs. Names and whole sources may repeat.

    Args:
        input_paths: From `locate_inputs`.
        list_stored: Lists the sources of a database or run. Without it, such an input is an error.

    Yields:
        The position of the input in `input_paths`, with lists and directories expanded, and one of its sources.
    """
    positions_by_path: dict[str, dict[Selection, int]] = defaultdict(dict)
    items = (item for input_path in input_paths for item in _expand_input(input_path))
    for position, item in enumerate(items):
        if isinstance(item, Source):
            yield position, _add_file_signature(item)
        else:
            positions_by_path[item.path].setdefault(item.selectors, position)
    for path, positions in positions_by_path.items():
        list_selected = list_stored if Path(path).is_dir() else _list_selected_members
        if list_selected is None:
            raise InputError(path, "is a dali-prefilter database or run directory; expected structure files")
        for selection, source in list_selected(path, list(positions)):
            yield positions[selection], source


def _list_selected_members(path: str, selections: Sequence[Selection]) -> Iterator[tuple[Selection, Source]]:
    data_files = [path] if Path(path).is_file() else indexes.find_data_files(path)
    if sum(Path(file).stat().st_size for file in data_files) > _MIN_LOGGED_BYTES:
        log.info("Listing %s", path)
    signatures = tuple(
        map(streams.get_file_signature, data_files + indexes.find_data_files(path + FOLDSEEK_COORDINATES))
    )
    signature = signatures[0] if len(signatures) == 1 else hash(signatures)
    for selection, source in select_members(path, _list_collection(path), selections):
        yield selection, source._replace(file_signature=signature)


def _is_stored(path: StrPath) -> bool:
    return is_database_directory(path) or is_run_directory(path)


def _add_file_signature(source: Source) -> Source:
    with suppress(OSError, ValueError):  # Reading the source reports the error.
        if os.access(source.path, os.R_OK):
            return source._replace(file_signature=streams.get_file_signature(source.path))
    return source


def _parse_input(text: str, base_directory: str = "") -> InputPath | None:
    """Split `text` into the longest existing path and its selectors."""
    for selector_count in range(min(text.count(":"), _MAX_SELECTORS) + 1):
        file_name, *selectors = text.rsplit(":", selector_count)
        with suppress(OSError, ValueError):  # The name may be too long for a path.
            path = Path(base_directory, file_name)
            if file_name and path.is_dir() and not selectors:
                return InputPath(str(path.resolve()))
            if file_name and not path.is_dir() and (path.exists() or _is_database(str(path))):
                # Links to directories are resolved, but a file keeps the name that the user gave it.
                return InputPath(str(path.parent.resolve() / path.name), tuple(selectors))
    for colon in re.finditer("(?<=.):", text):  # An id may contain any number of colons.
        path = Path(base_directory, text[: colon.start()])
        if _is_stored(path):
            return InputPath(str(path.resolve()), (text[colon.end() :],))
    return None


def _fetch_public_id(text: str) -> InputPath | None:
    service, _, remainder = text.partition(":")
    if not remainder or service.lower() not in entries.ID_PATTERNS:
        return None
    public_id, *selectors = remainder.split(":")
    return InputPath(str(entries.fetch_entry(service.lower(), public_id)), tuple(selectors))


def _expand_input(input_path: InputPath, *, in_list: bool = False) -> Iterator[Source | InputPath]:
    """Yield the plain files of one input as sources, and its archives, databases and runs unexpanded."""
    path, selectors = input_path
    is_directory = Path(path).is_dir()
    if is_directory and not _is_stored(path):
        yield from _walk_directory(path, set())
    elif is_directory or archives.is_archive(path) or _is_database(path):
        yield input_path
    elif not selectors and not in_list and path_lists.is_path_list(path):
        for text in path_lists.read_path_list(path):
            yield from _expand_list_item(text, path)
    else:
        yield apply_selectors(_make_file_source(path, is_explicit=True), selectors)


def _expand_list_item(text: str, list_path: str) -> Iterator[Source | InputPath]:
    """A relative path is resolved against the list's directory or the working directory, whichever contains it."""
    list_directory = str(Path(list_path).parent)
    from_list = _parse_input(text, list_directory)
    from_cwd = None if text.startswith("/") else _parse_input(text)
    if from_list and from_cwd and not _is_same_file(from_list.path, from_cwd.path):
        raise InputError(list_path, f"{text} may be {from_list.path} or {from_cwd.path}; write the full path")
    input_path = from_list or from_cwd or _fetch_public_id(text)
    if input_path is None:
        # Reading the source reports the error.
        yield Source(str(Path(list_directory, text)), strip_extensions(Path(text).name))
    elif Path(input_path.path).is_dir() and not input_path.selectors:
        yield from _expand_input(locate_inputs(input_path.path)[0])
    elif input_path.path != list_path:
        yield from _expand_input(input_path, in_list=True)


def _is_same_file(first: str, second: str) -> bool:
    return first == second or (Path(first).exists() and Path(second).exists() and Path(first).samefile(second))


def _walk_directory(directory: str, visited: set[str]) -> Iterator[Source | InputPath]:
    """Recursively yield everything but hidden files, output directories and the side files of databases."""
    if directory in visited or read_directory_type(Path(directory)) not in _STRUCTURE_DIRECTORY_TYPES:
        return
    visited.add(directory)
    names = sorted(name for name in os.listdir(directory) if not name.startswith("."))  # noqa: PTH208 - less memory
    candidates = {name.rpartition(".")[0] for name in names if name.endswith(indexes.SIDE_FILE_EXTENSIONS)}
    databases = {name for name in candidates if _is_database(f"{directory}/{name}")}
    if databases:
        names = sorted(databases.union(names))  # A database whose data is split has no file of its own name.
    for name in names:
        path = Path(directory, name)
        if path.is_dir():
            yield from _walk_directory(str(path.resolve()), visited)
        elif any(_is_side_file(name, database) for database in databases):
            continue
        elif name in databases or archives.is_archive(name):
            yield InputPath(str(path))
        else:
            yield _make_file_source(str(path), is_explicit=False)


def _is_side_file(name: str, database_name: str) -> bool:
    return name.startswith(database_name) and _SIDE_FILE_SUFFIX.fullmatch(name, len(database_name)) is not None


def _is_database(path: str) -> bool:
    """True also for a database that lacks some side files, but not for any other file with a stray side file."""
    if not any(Path(path + suffix).exists() for suffix in indexes.SIDE_FILE_EXTENSIONS):
        return False
    if not Path(path).is_file():
        return bool(indexes.find_data_files(path)) and foldseek.is_database(path)
    return foldseek.is_database(path) or foldcomp_database.is_database(path)


def _make_file_source(path: str, *, is_explicit: bool) -> Source:
    """A file that the user named explicitly is read whatever its extension."""
    file_name = path.rpartition("/")[2]
    skip_reason = None
    if not Path(path).is_file():
        skip_reason = "is not a regular file"
    elif not is_explicit and not has_structure_extension(file_name):
        skip_reason = NOT_A_STRUCTURE
    return Source(path, strip_extensions(file_name), skip_reason=skip_reason)


def _list_collection(path: str) -> Iterator[Source]:
    if archives.is_archive(path):
        return archives.list_members(path)
    return foldseek.list_records(path) if foldseek.is_database(path) else foldcomp_database.list_records(path)
