"""Listing and reading any input: structure files and collections, and the stored chains of databases and runs.

`stored_sources` is imported only when an input needs it, since `align A B` on two files must not load Arrow.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched
from typing import Any

from prefilter.inputs import Entry, Inputs, Skipped, Source, SourceIndex
from prefilter.inputs.selection import Selection
from prefilter.processes import map_in_processes
from prefilter.storage.files import StrPath

type SourceContent = tuple[list[Entry], list[Skipped]]

_BATCH_SIZE = 1000


def index_inputs(inputs: Inputs, *, moved_database: StrPath | None = None, **options: Any) -> SourceIndex:
    """List the sources of `inputs`, which may include databases and runs.

    Args:
        inputs: Any inputs that are given as text or paths.
        moved_database: The database of the runs among `inputs`, if it is no longer at its recorded path.
        **options: Further keyword arguments of `SourceIndex`.
    """

    def list_stored(path: str, selections: Sequence[Selection]) -> Iterator[tuple[Selection, Source]]:
        from prefilter.ingest.stored_sources import list_stored_sources

        return list_stored_sources(path, selections, moved_database)

    return SourceIndex(inputs, list_stored=list_stored, **options)


def read_sources(
    sources: Iterable[Source], read_file: Callable[[Source], SourceContent], max_process_count: int = 1
) -> Iterator[SourceContent]:
    """Yield the chains of each of `sources`, and what was skipped.

    `read_file` reads a source that is not a stored row, in one of up to `max_process_count` processes.
    """
    for batch in batched(sources, _BATCH_SIZE):
        stored_sources = [source for source in batch if source.container == "shard"]
        stored = {}
        if stored_sources:
            from prefilter.ingest.stored_sources import read_stored_sources

            stored = read_stored_sources(stored_sources)
        arguments = [(source,) for source in batch if source not in stored]
        file_contents = map_in_processes(read_file, arguments, max_process_count)
        for source in batch:
            item = stored.get(source)
            if item is None:
                yield next(file_contents)
            else:
                yield ([], [item]) if isinstance(item, Skipped) else ([item], [])
        next(file_contents, None)  # Exhausts it, so that the next batch reuses the processes.
