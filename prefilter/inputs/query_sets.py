"""Collecting the chains of several sources into one set with distinct ids."""

import logging
from collections.abc import Iterable
from typing import Any, NamedTuple

from prefilter.errors import InputError
from prefilter.inputs.discovery import Inputs
from prefilter.inputs.reading import Entry, Skipped, is_same_structure, read_searchable_chains, warn_untrimmed
from prefilter.inputs.source import Source
from prefilter.inputs.source_index import find_sources
from prefilter.progress import Progress, track_progress

log = logging.getLogger(__name__)


class Queries(NamedTuple):
    """The usable query chains, and the other chains of the same files."""

    entries: list[Entry]
    skipped: list[Skipped]


def read_queries(inputs: Inputs, progress: Progress | None = None, **options: Any) -> Queries:
    """Read the chains of `inputs` that can be aligned, and log those that are skipped.

    Args:
        inputs: Files, directories, path lists, archives, databases or public ids.
        progress: Called as the sources are read.
        **options: `min_plddt` and `id_table`, as for `SourceIndex`.

    Raises:
        InputError: A structure file has no chain that can be aligned, or two queries have the same id.
    """
    sources = list(find_sources(inputs, keep_order=True, **options))
    contents = ((source, Queries(*read_searchable_chains([source]))) for source in sources)
    return collect_queries(
        track_progress(contents, "read queries", len(sources), progress), options.get("min_plddt", 0)
    )


def collect_queries(contents: Iterable[tuple[Source | None, Queries]], min_plddt: float) -> Queries:
    """Merge what was read from each source, dropping repeated chains, and log what was skipped.

    Args:
        contents: Each source with its content. A chain that was given as an object has no source.
        min_plddt: The threshold that the sources were read with; 0 for none.

    Raises:
        InputError: A source has no chain that can be aligned, or two different chains have the same id.
    """
    queries: dict[str, Entry] = {}
    all_skipped: list[Skipped] = []
    for source, (entries, skipped) in contents:
        if source and not entries and not source.skip_reason:
            raise InputError(source, skipped[0].cause)
        all_skipped += skipped
        for entry in entries:
            first = queries.setdefault(entry.chain.id, entry)
            if first is not entry and not is_same_structure(first.chain, entry.chain):
                reason = f"its id {entry.chain.id!r} is also that of a query in {first.origin.path}"
                raise InputError(source or entry.origin.path, reason)
    if not queries and all_skipped:
        raise InputError(all_skipped[0].source, all_skipped[0].cause)
    if not queries:
        raise InputError("queries", "none given")
    for item in all_skipped:
        log.warning("Skipped %s (%s): %s", *item)
    if min_plddt:
        warn_untrimmed(sum(not entry.origin.min_plddt for entry in queries.values()), len(queries), "queries")
    return Queries(list(queries.values()), all_skipped)
