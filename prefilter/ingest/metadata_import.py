"""Matching the rows of users' tables with a database's entries, and storing them as its metadata."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched, compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from prefilter.database import Database
from prefilter.database.manifest import build_metadata_path
from prefilter.database.metadata import ID_COLUMN, Metadata, write_metadata
from prefilter.errors import InputError
from prefilter.inputs.column_types import convert_numbers
from prefilter.inputs.metadata_tables import MetadataRows
from prefilter.storage import parquet
from prefilter.storage.files import compute_checksum

log = logging.getLogger(__name__)

_KEY_PATTERNS = (
    r"^(?P<key>.+?):-?\d+[A-Za-z]?(?:-|\.\.)-?\d[^:]*$",  # without its ranges
    r"^(?P<key>[^:]+):",  # without its chain
    r"^(?P<key>AF-[\w-]+?-F\d+)-model",  # AlphaFold DB's entry id
    r"^AF-(?P<key>[\w-]+?)-F\d+\b",  # the UniProt accession
)
"""The shorter forms of an entry's id that a row's key can have, from the most specific."""

_BATCH_SIZE = 20_000


def attach_metadata(database: Database, tables: Sequence[MetadataRows]) -> Database:
    """Add the columns of `tables` to the metadata of `database`, whose directory is locked, and save its manifest.

    A table's row replaces the values of its columns for its entries. Rows that match no entry are not stored.

    Raises:
        InputError: A table is malformed, matches no entry, or has two different rows for one entry.
    """
    shard_ids = [parquet.read_table(database.get_shard_path(shard), ["id"]) for shard in database.shards]
    ids = pa.concat_tables(shard_ids)["id"].cast(pa.large_string()).combine_chunks()
    del shard_ids
    entry_keys = [ids, *(pc.struct_field(pc.extract_regex(ids, pattern), "key") for pattern in _KEY_PATTERNS)]
    entry_keys = [keys for keys in entry_keys if keys.null_count < len(keys)]
    key_hashes = _hash_keys(entry_keys)
    columns = _read_stored_columns(database, ids)
    for table in tables:
        keys, rows = _read_matching_rows(table, key_hashes, ids[0].as_py())
        row_indices = pc.coalesce(*(pc.index_in(forms, keys) for forms in entry_keys))
        log.info("%s describes %s of %s entries", table.path, f"{len(ids) - row_indices.null_count:,}", f"{len(ids):,}")
        for name, values in zip(table.column_names, rows.columns, strict=True):
            values = values.take(row_indices)
            if name in columns:
                values = pc.if_else(row_indices.is_valid(), values, columns[name].cast(pa.large_string()))
            columns[name] = convert_numbers(values, name)
    database = replace(database, metadata=write_metadata(database.folder, pa.table({ID_COLUMN: ids, **columns})))
    database.write_manifest()
    database.delete_stale_files()
    return database


def _hash_keys(entry_keys: Sequence[pa.Array]) -> NDArray[np.int64]:
    """Return the sorted hashes of all keys. They take a tenth of the memory of a set of strings."""
    batches = (keys[start : start + _BATCH_SIZE] for keys in entry_keys for start in range(0, len(keys), _BATCH_SIZE))
    return np.sort(np.fromiter((hash(key) for batch in batches for key in batch.drop_null().to_pylist()), np.int64))


def _read_stored_columns(database: Database, ids: pa.Array) -> dict[str, pa.ChunkedArray]:
    """Return the present metadata with one row for each of `ids`."""
    if database.metadata is None:
        return {}
    path = build_metadata_path(database.folder, database.metadata)
    if not path.exists() or compute_checksum(path) != database.metadata:
        log.warning("The earlier metadata is missing or damaged, and is dropped")
        return {}
    stored = Metadata(database).table
    rows = stored.drop_columns(ID_COLUMN).take(pc.index_in(ids, stored[ID_COLUMN]))
    return dict(zip(rows.column_names, rows.columns, strict=True))


def _read_matching_rows(
    table: MetadataRows, key_hashes: NDArray[np.int64], example_id: str
) -> tuple[pa.ChunkedArray, pa.Table]:
    """Return the keys and the other cells of the rows whose key's hash is in `key_hashes`. An empty cell is null."""
    names = ["#line", "#key", *table.column_names]
    batches = []
    first_key = None
    for batch in batched(table.rows, _BATCH_SIZE):
        first_key = first_key or batch[0][1][0]
        hashes = np.array([hash(cells[0]) for _, cells in batch])
        rows = list(compress(batch, key_hashes.take(key_hashes.searchsorted(hashes), mode="clip") == hashes))
        if rows:
            line_numbers, cell_rows = zip(*rows, strict=True)
            texts = [
                pa.array([cell or None for cell in cells], pa.large_string()) for cells in zip(*cell_rows, strict=True)
            ]
            batches.append(pa.record_batch([pa.array(line_numbers), *texts], names))
    if first_key is None:
        raise InputError(table.path, "has no rows under its header")
    if not batches:
        reason = f"none of its ids, such as {first_key!r}, is among the database's, such as {example_id!r}"
        raise InputError(table.path, reason)
    matches = pa.Table.from_batches(batches)
    _check_repeated_keys(table, matches)
    return matches["#key"], matches.select(table.column_names)


def _check_repeated_keys(table: MetadataRows, matches: pa.Table) -> None:
    first_indices = pc.index_in(matches["#key"], matches["#key"]).to_numpy()
    repeat_indices = np.flatnonzero(first_indices != np.arange(len(matches)))
    repeats = matches.take(repeat_indices)
    originals = matches.take(first_indices[repeat_indices])
    for name in table.column_names:
        index = pc.index(pc.equal(repeats[name].fill_null(""), originals[name].fill_null("")), False).as_py()
        if index >= 0:
            lines = f"lines {originals['#line'][index]} and {repeats['#line'][index]}"
            raise InputError(table.path, f"{lines} give {repeats['#key'][index].as_py()!r} different values of {name}")
