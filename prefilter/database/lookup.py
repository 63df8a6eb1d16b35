"""Looking up a database's entries by id."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from prefilter.database.catalog import iterate_skipped
from prefilter.database.manifest import Database, Shard
from prefilter.database.metadata import apply_metadata
from prefilter.database.shards import read_entries, read_ids
from prefilter.errors import InputError
from prefilter.inputs.ranges import is_range_list
from prefilter.inputs.reading import Entry, select_residue_ranges
from prefilter.inputs.source import strip_extensions
from prefilter.storage.files import StrPath

MAX_SUGGESTED_IDS = 5


def locate_ids(database: Database, ids: Collection[str]) -> dict[str, tuple[Shard, int]]:
    """Return the shard and row of each of `ids` that `database` has, in database order."""
    locations: dict[str, tuple[Shard, int]] = {}
    for shard in database.shards:
        if len(locations) == len(ids):
            break
        shard_ids = read_ids(database.get_shard_path(shard))
        locations |= {entry_id: (shard, row) for row, entry_id in enumerate(shard_ids) if entry_id in ids}
    return locations


def read_named_entries(database: Database, names: Sequence[str]) -> Iterator[Entry]:
    """Yield the entry of `database` for each of `names`, which have the form `ID` or `ID:RANGES`.

    Raises:
        InputError: An id is unknown, or its ranges select too few residues.
    """
    resolved_names = resolve_names(database, names)
    rows_by_shard = defaultdict(list)
    for _, _, shard, row in resolved_names:
        rows_by_shard[shard].append(row)
    entries = {
        shard: apply_metadata(database, read_entries(database.get_shard_path(shard), rows))
        for shard, rows in rows_by_shard.items()
    }
    for _, ranges, shard, row in resolved_names:
        entry = entries[shard][row]
        yield entry if ranges is None else select_residue_ranges(entry, ranges)


def resolve_names(database: Database, names: Sequence[str]) -> list[tuple[str, str | None, Shard, int]]:
    """Return the id, ranges, shard and row of each of `names`, which have the form `ID` or `ID:RANGES`.

    Raises:
        InputError: An id is not in `database`.
    """
    split_names = {name: _split_ranges(name) for name in names}
    locations = locate_ids(database, {*names, *(entry_id for entry_id, _ in split_names.values())})
    resolved_names = []
    for name in names:
        # A stored id may itself end in ranges.
        entry_id, ranges = (name, None) if name in locations else split_names[name]
        if entry_id not in locations:
            raise InputError(database.folder, f"{entry_id!r} {explain_missing_id(database, entry_id)}")
        resolved_names.append((entry_id, ranges, *locations[entry_id]))
    return resolved_names


def open_run_database_at(path: StrPath) -> Database:
    """Open the database at `path`, which a run searched. Raises `InputError`, with the remedy, if there is none."""
    try:
        return Database.open(path)
    except InputError as error:
        raise InputError(path, f"the run's database cannot be opened ({error.cause}); name it with --db") from None


def iterate_skip_reasons(database: Database) -> Iterator[tuple[str, str]]:
    """Yield the id and reason of each file or chain that was left out of `database`."""
    if database.skipped_count:
        for item in iterate_skipped(database, database.all_shards):
            yield item.id, item.cause


def explain_missing_id(database: Database, entry_id: str) -> str:
    """Build the error message for an `entry_id` that `database` lacks: why it was skipped, and similar ids."""
    message = "is not among the database's searchable ids"
    file_id = entry_id.rpartition(":")[0] or entry_id
    for skipped_id, reason in iterate_skip_reasons(database):
        if skipped_id in (entry_id, file_id) or skipped_id.rpartition(":")[0] == entry_id:
            message += f"; {skipped_id!r} was skipped: {reason}"
            break
    search_terms = {entry_id.lower(), strip_extensions(file_id).lower()}
    stored_ids = (name for shard in database.shards for name in read_ids(database.get_shard_path(shard)))
    matches = (name for name in stored_ids if _list_short_forms(name.lower()) & search_terms)
    suggestions = list(islice(matches, MAX_SUGGESTED_IDS))
    if suggestions:
        message += f"; did you mean {' or '.join(map(repr, suggestions))}?"
    return message


def _split_ranges(name: str) -> tuple[str, str | None]:
    entry_id, _, suffix = name.rpartition(":")
    return (entry_id, suffix) if entry_id and is_range_list(suffix) else (name, None)


def _list_short_forms(entry_id: str) -> set[str]:
    """Return a lowercase id, the same without its chain, and the accession in an AlphaFold DB id."""
    return {entry_id, entry_id.rpartition(":")[0], entry_id.removeprefix("af-").partition("-f")[0]}
