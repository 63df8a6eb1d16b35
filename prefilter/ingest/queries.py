"""Reading the chains that a command takes into memory: from files, databases, runs and Python objects."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from dali_wrappers import Chain, PreparedChain
from prefilter.ingest.input_sources import index_inputs, read_sources
from prefilter.inputs import Entry, Queries, Source, read_searchable_chains
from prefilter.inputs.chain_objects import make_object_entry
from prefilter.inputs.query_sets import collect_queries
from prefilter.progress import Progress, track_progress
from prefilter.settings import Settings
from prefilter.storage.files import StrPath

ChainInput = StrPath | Chain | PreparedChain
ChainInputs = ChainInput | Iterable[ChainInput]
"""A `Database` and a `Run` count as paths."""


def load_queries(
    inputs: ChainInputs,
    settings: Settings,
    progress: Progress | None,
    *,
    moved_database: StrPath | None = None,
    check_count: Callable[[int], None] | None = None,
) -> Queries:
    """Read the distinct chains of `inputs`, in the order given.

    Args:
        inputs: Structure inputs, chains, `DB`, `DB:ID`, `DB:ID:RANGES`, `RUN` or `RUN:PART`.
        settings: Supplies `min_plddt` and `id_table`, which apply to files only.
        progress: Receives the progress of reading.
        moved_database: The database of the runs among `inputs`, if it is no longer at its recorded path.
        check_count: Called with the number of structures before any is read.

    Raises:
        InputError: An input cannot be read, or two different chains have one id.
    """
    is_single = isinstance(inputs, PreparedChain | str | bytes | os.PathLike) or not isinstance(inputs, Iterable)
    items: list[Entry | Source] = []
    for is_object, group in groupby([inputs] if is_single else inputs, _is_chain_object):  # type: ignore[arg-type]
        if is_object:
            items += map(make_object_entry, group)  # type: ignore[arg-type]
        else:
            options = settings.reader_options
            with index_inputs(group, moved_database=moved_database, keep_order=True, **options) as sources:  # type: ignore[arg-type]
                items += sources
    if check_count is not None:
        check_count(len(items))
    return collect_queries(track_progress(_read_items(items), "read queries", len(items), progress), settings.min_plddt)


def _is_chain_object(item: object) -> bool:
    return isinstance(item, Chain | PreparedChain)


def _read_items(items: list[Entry | Source]) -> Iterator[tuple[Source | None, Queries]]:
    sources = [item for item in items if isinstance(item, Source)]
    contents = read_sources(sources, lambda source: read_searchable_chains([source]))
    for item in items:
        yield (item, Queries(*next(contents))) if isinstance(item, Source) else (None, Queries([item], []))
