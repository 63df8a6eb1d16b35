"""Index the sources of a set of inputs, without duplicates and with unique names."""

import logging
import os
import pickle
import re
import weakref
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import batched, groupby
from operator import itemgetter
from tempfile import SpooledTemporaryFile
from typing import Any, Self

import numpy as np

from prefilter.inputs import foldcomp_database
from prefilter.inputs.dat import IdTable
from prefilter.inputs.decompression import EXTENSION_PATTERN
from prefilter.inputs.discovery import Inputs, StoredLister, discover_sources, locate_inputs
from prefilter.inputs.plddt import ALPHAFOLD_NAME
from prefilter.inputs.source import Source
from prefilter.storage.files import StrPath

log = logging.getLogger(__name__)

_DAT_EXTENSION = re.compile(rf"\.dat({EXTENSION_PATTERN})?$", re.IGNORECASE)
_BATCH_SIZE = 1000
_MAX_SPOOLED_BYTES = 2**20


class SourceIndex:
    """An iterable of sources, backed by a temporary file. Memory holds 8 bytes per source, and colliding names.

    Args:
        inputs: Files, directories, path lists, archives, databases or public ids.
        min_plddt: The pLDDT threshold to record in each source; 0 for none.
        id_table: A table of names for DaliLite's `.dat` files.
        list_stored: Lists the sources of a database or run. Without it, such an input is an error.
        keep_order: List the sources in the order of `inputs`, which holds them all in memory. By default plain files
            come first.

    Raises:
        InputError: An input, archive or database cannot be listed.
    """

    def __init__(
        self,
        inputs: Inputs,
        *,
        min_plddt: float = 0,
        id_table: StrPath | None = None,
        list_stored: StoredLister | None = None,
        keep_order: bool = False,
    ) -> None:
        self._file = SpooledTemporaryFile(_MAX_SPOOLED_BYTES)  # noqa: SIM115 - it outlives this call
        self._close_file = weakref.finalize(self, self._file.close)
        self._batch_count = 0
        self.stored_directories: set[str] = set()
        """The resolved paths of the databases and runs whose rows are among the sources."""
        self._replacements: dict[int, Source | None] = {}
        indexed_sources: Iterable[tuple[int, Source]] = discover_sources(locate_inputs(inputs), list_stored)
        if keep_order:
            indexed_sources = sorted(indexed_sources, key=itemgetter(0))
        sources = _pair_adjacent_formats(source for _, source in indexed_sources)
        if id_table is not None:
            sources = _rename_dat_files(sources, id_table)
        if min_plddt:
            sources = (source._replace(min_plddt=min_plddt) for source in sources)
        name_hashes = array("q")
        for batch in batched(sources, _BATCH_SIZE):
            name_hashes.extend(hash(source.name) for source in batch)
            self.stored_directories.update(source.path for source in batch if source.container == "shard")
            pickle.dump(batch, self._file)
            self._batch_count += 1
        sorted_hashes = np.sort(name_hashes)
        repeated_hashes = set(sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]].tolist())
        if repeated_hashes:
            self._replacements = _resolve_collisions(
                (index, source) for index, source in enumerate(self) if hash(source.name) in repeated_hashes
            )
        self._source_count = len(name_hashes) - sum(source is None for source in self._replacements.values())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_file()

    def __len__(self) -> int:
        return self._source_count

    def __iter__(self) -> Iterator[Source]:
        offset = 0
        for batch_index in range(self._batch_count):
            self._file.seek(offset)
            batch = pickle.load(self._file)
            offset = self._file.tell()
            for index, source in enumerate(batch, start=batch_index * _BATCH_SIZE):
                replacement = self._replacements.get(index, source)
                if replacement is not None:
                    yield replacement


def find_sources(inputs: Inputs, **options: Any) -> Iterator[Source]:
    """Yield the sources of `SourceIndex(inputs, **options)`."""
    with SourceIndex(inputs, **options) as source_index:
        yield from source_index


def _rename_dat_files(sources: Iterable[Source], id_table: StrPath) -> Iterator[Source]:
    table = None
    unlisted_count = 0
    first_unlisted = None
    for source in sources:
        if _DAT_EXTENSION.search(source.file_name):
            table = table or IdTable(id_table)
            name = table.find_name(source.name)
            if name:
                source = source._replace(name=name)
            else:
                unlisted_count += 1
                first_unlisted = first_unlisted or source.file_name
        yield source
    if unlisted_count:
        message = "%s has no name for %s .dat files, such as %s; their file names are used as ids"
        log.warning(message, id_table, unlisted_count, first_unlisted)


def _pair_adjacent_formats(sources: Iterable[Source]) -> Iterator[Source]:
    """A proteome archive stores each model's two files adjacently. Pairing them while streaming saves memory."""
    for _, adjacent in groupby(sources, lambda source: source.name if source.member else object()):
        group = dict(enumerate(adjacent))
        if len(group) > 1:
            group = _pair_formats(group)
        yield from group.values()


def _resolve_collisions(indexed_sources: Iterable[tuple[int, Source]]) -> dict[int, Source | None]:
    """Map the index of each source with a colliding name to its replacement, or to None if it is dropped."""
    groups: dict[str, dict[int, Source]] = defaultdict(dict)
    replacements: dict[int, Source | None] = {}
    for index, source in indexed_sources:
        groups[source.name][index] = source
        replacements[index] = None
    for group in groups.values():
        replacements |= _join_foldcomp_pieces(_disambiguate_names(_pair_formats(_drop_duplicates(group))))
    return replacements


def _drop_duplicates(group: dict[int, Source]) -> dict[int, Source]:
    """Drop repeated sources, and single chains of files that are also read whole."""
    first_indices: dict[Source, int] = {}
    for index, source in group.items():
        first_indices.setdefault(source, index)
    return {
        index: source
        for source, index in first_indices.items()
        if not (source.skip_reason and source._replace(skip_reason=None) in first_indices)
        and not (source.chain is not None and source._replace(chain=None) in first_indices and not source.residues)
    }


def _pair_formats(group: dict[int, Source]) -> dict[int, Source]:
    """Pair two formats of one name in one directory, if they are archive members or have AlphaFold DB names."""
    paired = dict(group)
    unpaired_indices: dict[tuple[str | None, ...], int] = {}
    for index, source in group.items():
        if source.skip_reason or source.alternate_format_source or source.is_record:
            continue
        if not (source.member or ALPHAFOLD_NAME.fullmatch(source.name)):
            continue
        identity = _get_location(source).rpartition("/")[0], source.chain, source.residues
        if identity in unpaired_indices and paired[unpaired_indices[identity]].file_name != source.file_name:
            first_index = unpaired_indices.pop(identity)
            paired[first_index] = paired[first_index]._replace(alternate_format_source=paired.pop(index))
        else:
            unpaired_indices[identity] = index
    return paired


def _disambiguate_names(group: dict[int, Source]) -> dict[int, Source]:
    """Name files by their paths below their common directory, and number repeats within one archive or database."""
    locations = {_get_location(source) for source in group.values() if not source.skip_reason and not source.is_record}
    common_directory = os.path.commonpath(locations) if len(locations) > 1 else None
    renamed = dict(group)
    occurrences: Counter[tuple[str | None, ...]] = Counter()
    for index, source in group.items():
        if source.skip_reason or source.container == "shard":
            continue
        name = source.name
        if common_directory is not None and not source.is_record:
            name = os.path.relpath(_get_location(source), common_directory)
        identity = source.path, name, source.chain, source.residues
        occurrences[identity] += 1
        if occurrences[identity] > 1:
            name = f"{name}#{occurrences[identity]}"
        renamed[index] = source._replace(
            name=name,
            alternate_format_source=source.alternate_format_source
            and source.alternate_format_source._replace(name=name),
        )
    return renamed


def _join_foldcomp_pieces(group: dict[int, Source]) -> dict[int, Source | None]:
    """Replace the first piece of each chain in a Foldcomp database with the whole chain, and the others with None."""
    indices_by_database = defaultdict(list)
    for index, source in group.items():
        if source.container == "foldcomp" and source.chain is None and source.residues is None and not source.extra:
            indices_by_database[source.path].append(index)
    joined: dict[int, Source | None] = dict(group)
    for indices in indices_by_database.values():
        joined.update(zip(indices, foldcomp_database.join_pieces([group[index] for index in indices]), strict=True))
    return joined


def _get_location(source: Source) -> str:
    return f"{source.path}/{source.member}" if source.member else source.path
