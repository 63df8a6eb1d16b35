"""Databases and runs as inputs: listing and reading the rows that `DB`, `DB:ID`, `RUN` and `RUN:PART` select."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import batched, chain
from pathlib import Path

from dali_wrappers import MIN_RESIDUES
from prefilter.database import Database, Shard, lookup, read_ids
from prefilter.database.metadata import apply_metadata
from prefilter.database.shards import read_entries
from prefilter.errors import InputError
from prefilter.inputs import Entry, Skipped, Source
from prefilter.inputs.reading import is_same_structure, select_residue_ranges, select_residue_runs
from prefilter.inputs.regions import find_matched_runs
from prefilter.inputs.selection import Selection
from prefilter.storage import parquet
from prefilter.storage.files import StrPath, compute_checksum
from prefilter.storage.output_directory import is_database_directory
from prefilter.storage.run_files import HITS_FILE, QUERIES_FILE, RUN_FORMAT, SUMMARY_FILE

RUN_PARTS = ("queries", "hits", "regions")


def list_stored_sources(
    path: str, selections: Sequence[Selection], moved_database: StrPath | None = None
) -> Iterator[tuple[Selection, Source]]:
    """Yield each of `selections` with each source that it selects from the database or run at `path`.

    Args:
        path: The directory.
        selections: Each is empty, for the whole input, or holds the text after the colon.
        moved_database: The database of a run, if it is no longer at its recorded path.

    Raises:
        InputError: The directory cannot be read, or a selection is invalid.
    """
    if is_database_directory(path):
        yield from _list_database_sources(Database.open(path), selections)
        return
    for selection in selections:
        for source in _list_run_sources(Path(path), selection, moved_database):
            yield selection, source


def read_stored_sources(sources: Iterable[Source]) -> dict[Source, Entry | Skipped]:
    """Read `sources` from `list_stored_sources`, opening each shard once."""
    results: dict[Source, Entry | Skipped] = {}
    sources_by_shard = defaultdict(list)
    for source in sources:
        sources_by_shard[source.path, source.member].append(source)
    directories = {directory for directory, member in sources_by_shard if member != QUERIES_FILE}
    databases = {directory: Database.open(directory) for directory in directories}
    for (directory, member), shard_sources in sources_by_shard.items():
        entries = read_entries(Path(directory, member), sorted({source.offset for source in shard_sources}))
        if directory in databases:
            entries = apply_metadata(databases[directory], entries)
        for source in shard_sources:
            try:
                results[source] = _select_part(entries[source.offset], source)
            except InputError as error:
                results[source] = Skipped(source.name, str(source), error.cause)
    return results


def _select_part(entry: Entry, source: Source) -> Entry:
    if source.skip_reason:
        raise InputError(source, source.skip_reason)
    if source.size not in (None, len(entry.chain)):
        raise InputError(source, "has changed since the search")
    entry = entry._replace(chain=replace(entry.chain, id=source.name))
    if source.extra:
        return select_residue_runs(entry, list(zip(source.extra[::2], source.extra[1::2], strict=True)))
    return entry if source.residues is None else select_residue_ranges(entry, source.residues)


def make_entry_source(database: Database, entry_id: str, shard: Shard, row: int) -> Source:
    """Return the source of the entry `entry_id`, which is in `row` of `shard` of `database`."""
    checksums = shard.checksum + (database.metadata or "")
    return _make_source(database.folder, f"shards/{shard.key}.parquet", checksums, entry_id, row)


def select_region(source: Source, blocks: Iterable[Sequence[int]], target_length: int) -> Source:
    """Restrict `source`, a target of `target_length` residues, to the region that the `blocks` of a hit match."""
    runs = find_matched_runs(blocks)
    residue_count = sum(stop - start for start, stop in runs)
    if residue_count < MIN_RESIDUES:
        return source._replace(
            skip_reason=f"its matched region has {residue_count} residues; DALI takes {MIN_RESIDUES}"
        )
    return source._replace(size=target_length, extra=tuple(chain.from_iterable(runs)))


def _make_source(directory: Path, member: str, checksum: str, entry_id: str, row: int) -> Source:
    signature = int(checksum, 16)
    return Source(str(directory), entry_id, offset=row, container="shard", member=member, file_signature=signature)


def _list_database_sources(database: Database, selections: Sequence[Selection]) -> Iterator[tuple[Selection, Source]]:
    if () in selections:
        for shard in database.shards:
            for row, entry_id in enumerate(read_ids(database.get_shard_path(shard))):
                yield (), make_entry_source(database, entry_id, shard, row)
    names = [selection[0] for selection in selections if selection]
    for name, (entry_id, ranges, shard, row) in zip(names, lookup.resolve_names(database, names), strict=True):
        yield (name,), make_entry_source(database, entry_id, shard, row)._replace(residues=ranges)


def _list_run_sources(run_directory: Path, selection: Selection, moved_database: StrPath | None) -> list[Source]:
    """A whole run is its queries, then its hits. A query that differs from a hit of its id is named `ID (query)`."""
    part = selection[0].lower() if selection else None
    if part not in (None, *RUN_PARTS):
        raise InputError(f"{run_directory}:{selection[0]}", f"the parts of a run are {', '.join(RUN_PARTS)}")
    database_path = _read_database_path(run_directory)
    if part == "queries":
        return _list_query_sources(run_directory)
    database = lookup.open_run_database_at(Path(moved_database or database_path).resolve())
    hits = parquet.read_table(
        run_directory / HITS_FILE, ["target", "blocks", "target_length"] if part == "regions" else ["target"]
    )
    if part and not len(hits):
        raise InputError(run_directory, "has no hits")
    target_ids = hits["target"].unique().to_pylist()
    locations = lookup.locate_ids(database, set(target_ids))
    for target_id in target_ids:
        if target_id not in locations:
            raise InputError(database.folder, f"{target_id!r} is gone since the search")
    targets = {target_id: make_entry_source(database, target_id, *locations[target_id]) for target_id in target_ids}
    if part == "regions":
        rows = (row for batch in hits.to_batches(1000) for row in batch.to_pylist())
        return [select_region(targets[row["target"]], row["blocks"], row["target_length"]) for row in rows]
    if part == "hits":
        return list(targets.values())
    return [*_merge_queries_with_targets(_list_query_sources(run_directory), targets), *targets.values()]


def _read_database_path(run_directory: Path) -> Path:
    try:
        summary = json.loads((run_directory / SUMMARY_FILE).read_bytes())
        if summary["format"] == RUN_FORMAT:
            return run_directory / summary["database"]["path"]
    except FileNotFoundError:
        raise InputError(run_directory, "the search is not finished") from None
    except (ValueError, KeyError, TypeError):
        pass
    raise InputError(run_directory / SUMMARY_FILE, f"is damaged, or not in run format {RUN_FORMAT}")


def _list_query_sources(run_directory: Path) -> list[Source]:
    query_ids = read_ids(run_directory / QUERIES_FILE)
    checksum = compute_checksum(run_directory / QUERIES_FILE)
    return [_make_source(run_directory, QUERIES_FILE, checksum, name, row) for row, name in enumerate(query_ids)]


def _merge_queries_with_targets(queries: Sequence[Source], targets: dict[str, Source]) -> Iterator[Source]:
    """Replace each query with the target of its id if that is the same structure, and rename it if it is not."""
    for batch in batched(queries, 1000):
        pairs = {query: targets[query.name] for query in batch if query.name in targets}
        entries = read_stored_sources([*pairs, *pairs.values()])
        for query in batch:
            match entries.get(query), entries.get(pairs.get(query, query)):
                case Entry(chain=first), Entry(chain=second) if is_same_structure(first, second):
                    yield pairs[query]
                case Entry(), _:
                    yield query._replace(name=f"{query.name} (query)")
                case _:
                    yield query
