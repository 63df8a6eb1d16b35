"""`--only`: copying some entries of a database, with their features, into a database of their own."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from prefilter.database import SHARD_SIZE, Database, FeatureExtractor, Shard, lookup
from prefilter.database.manifest import build_shard_path
from prefilter.database.shards import copy_rows
from prefilter.errors import InputError
from prefilter.execution.runner import Runner
from prefilter.execution.tasks import Task
from prefilter.inputs.tables import read_id_list
from prefilter.storage.files import StrPath, compute_cache_key, compute_checksum

log = logging.getLogger(__name__)

COPY_SECONDS_PER_ENTRY = 250e-6
"""The approximate CPU time to copy one entry's row, or its features, where few entries share a shard."""

type RowsByShard = dict[Shard, list[int]]


class IdSelection(NamedTuple):
    """The value of `only`."""

    positions: Mapping[str, int]
    """The line number of each id in `path`, or its index in the caller's list."""
    path: Path | None


def read_id_selection(only: StrPath | Iterable[str]) -> IdSelection:
    """Read the ids in the file `only`, or take those of the iterable `only`. Raises `InputError` if there are none."""
    if isinstance(only, str | os.PathLike):
        return IdSelection(read_id_list(only), Path(only))
    positions: dict[str, int] = {}
    for index, entry_id in enumerate(only):
        if not isinstance(entry_id, str):
            raise InputError("only", f"item {index} is a {type(entry_id).__name__} object; expected an id")
        positions.setdefault(entry_id, index)
    if not positions:
        raise InputError("only", "lists no ids")
    return IdSelection(positions, None)


def select_subset(database: Database, ids: Mapping[str, int], source: StrPath | None) -> list[RowsByShard]:
    """Locate the listed entries, and group them into new shards.

    Args:
        database: The database to select from.
        ids: The line number of each id in `source`, or its index in a Python list.
        source: The file that lists the ids, for messages; None for a Python list.

    Raises:
        InputError: An id is neither stored nor skipped at import, or none is stored.
    """
    locations = lookup.locate_ids(database, ids)
    missing_ids = ids.keys() - locations.keys()
    if missing_ids:
        unknown_ids = missing_ids.difference(entry_id for entry_id, _ in lookup.iterate_skip_reasons(database))
        first_id = min(unknown_ids or missing_ids, key=ids.__getitem__)
        position = f"{'line' if source else 'item'} {ids[first_id]}"
        source = source or "only"
        reason = f"{position}: {first_id!r} {lookup.explain_missing_id(database, first_id)}"
        if unknown_ids or not locations:
            raise InputError(source, f"{reason} ({len(missing_ids):,} of {len(ids):,} ids are not)")
        log.warning("%s: %s of its ids were skipped at import, as in %s", source, f"{len(missing_ids):,}", reason)
    groups = []
    for batch in batched(locations.values(), SHARD_SIZE):
        group: RowsByShard = {}
        for shard, row in batch:
            group.setdefault(shard, []).append(row)
        groups.append(group)
    return groups


def copy_subset(
    database: Database,
    groups: Sequence[RowsByShard],
    extractors: Sequence[FeatureExtractor],
    directory: Path,
    runner: Runner,
) -> Database:
    """Write a database of selected entries. No manifest is written.

    Args:
        database: The database to copy from.
        groups: The result of `select_subset`: the entries of each new shard.
        extractors: The features to copy, which `database` must have.
        directory: The new database's directory.
        runner: Runs the tasks.
    """
    tasks = []
    for group in groups:
        locations = [(database.get_shard_path(shard), row) for shard, rows in group.items() for row in rows]
        path = build_shard_path(directory, compute_cache_key([(shard.checksum, rows) for shard, rows in group.items()]))
        tasks.append(Task(copy_rows, (locations,), path, len(locations), cost=COPY_SECONDS_PER_ENTRY))
    runner.run_stage("copy", tasks, sum(task.item_count for task in tasks))
    shards = [
        Shard(task.output_path.stem, compute_checksum(task.output_path), task.item_count, part_size=task.item_count)
        for task in tasks
    ]
    subset = replace(
        database,
        folder=directory,
        shards=shards,
        empty_shards=[],
        features={},
        sources=None,
        external_feature_directories={},
    )
    tasks = []
    for extractor in extractors:
        fingerprint = extractor.fingerprint
        for new_shard, group in zip(shards, groups, strict=True):
            selections = [(database.get_feature_paths(shard, fingerprint), rows) for shard, rows in group.items()]
            (path,) = subset.get_feature_paths(new_shard, fingerprint)
            entry_count = new_shard.entry_count
            tasks.append(Task(extractor.copy_features, (selections,), path, entry_count, cost=COPY_SECONDS_PER_ENTRY))
    if tasks:
        runner.run_stage("copy vectors", tasks, len(subset) * len(extractors))
    return subset
