"""A database's metadata: one row for each described entry, in a file that is memory-mapped and never read whole.

The file is uncompressed Arrow IPC, sorted by a hash of the id. A lookup is a binary search that touches only the pages
of the rows that it returns, so its cost does not depend on the size of the database.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from prefilter.database.manifest import Database, build_metadata_path
from prefilter.errors import InputError
from prefilter.inputs import Entry
from prefilter.storage.files import compute_cache_key, compute_checksum, write_atomically

ID_COLUMN = "#id"
_HASH_COLUMN = "#hash"

_OVERRIDING_COLUMNS = {
    "description": (pa.string(), "description", "protein_names"),
    "organism": (pa.string(), "organism"),
    "taxon_id": (pa.int64(), "taxon_id", "organism_id"),
}
"""By field of `Chain`: its type, then the columns that override it in order of preference. The last are UniProt's."""


class Metadata:
    """The open metadata file of `database`, which must have one.

    Attributes:
        table: The column `ID_COLUMN` and the users' columns, memory-mapped. Text has the type `large_string`.
        schema: The users' columns, as `get_rows` returns them.
        overrides: By field of `Chain`, the columns that override the value from its file, in order of preference.

    Raises:
        InputError: The file is missing or damaged.
    """

    def __init__(self, database: Database) -> None:
        path = build_metadata_path(database.folder, database.metadata or "")
        try:
            batch = pa.ipc.open_file(pa.memory_map(str(path))).get_batch(0)
        except (OSError, pa.ArrowInvalid) as error:
            advice = f"run createdb -o {database.folder} --metadata TABLE"
            raise InputError(path, f"is missing or damaged ({error}); {advice}") from None
        self._hashes = batch[_HASH_COLUMN].to_numpy()
        self.table = pa.table(batch).drop_columns(_HASH_COLUMN)
        fields = self.table.drop_columns(ID_COLUMN).schema
        self.schema = pa.schema(
            [field.with_type(pa.string()) if field.type == pa.large_string() else field for field in fields]
        )
        types = {field.name: field.type for field in self.schema}
        self.overrides = {
            field_name: [name for name in names if types.get(name) == data_type]
            for field_name, (data_type, *names) in _OVERRIDING_COLUMNS.items()
        }

    def get_rows(self, ids: pa.ChunkedArray) -> pa.Table:
        """Return one row for each of `ids`, with nulls for an entry that has no metadata."""
        indices = self._hashes.searchsorted(_hash_ids(ids.to_pylist())).clip(max=len(self._hashes) - 1)
        is_found = pc.equal(self.table[ID_COLUMN].take(indices), ids).to_numpy()
        return self.table.select(self.schema.names).take(pa.array(indices, mask=~is_found)).cast(self.schema)


def apply_metadata(database: Database, entries: dict[int, Entry]) -> dict[int, Entry]:
    """Return the `entries` of `database` with the description, organism and taxon id that its metadata gives them."""
    if database.metadata is None:
        return entries
    metadata = Metadata(database)
    rows = metadata.get_rows(pa.chunked_array([[chain.id for chain, _ in entries.values()]], pa.string()))
    named_entries = {}
    for (index, (chain, origin)), row in zip(entries.items(), rows.to_pylist(), strict=True):
        fields = {
            field_name: row[name]
            for field_name, names in metadata.overrides.items()
            for name in reversed(names)
            if row[name] is not None
        }
        named_entries[index] = Entry(replace(chain, **fields), origin)
    return named_entries


def write_metadata(directory: Path, table: pa.Table) -> str:
    """Write `table`, with the column `ID_COLUMN`, into the database at `directory`. Return the file's checksum."""
    batches = table.select([ID_COLUMN]).to_batches(max_chunksize=2**16)
    hashes = _hash_ids(entry_id for batch in batches for entry_id in batch[ID_COLUMN].to_pylist())
    table = table.append_column(_HASH_COLUMN, pa.array(hashes)).take(hashes.argsort()).combine_chunks()
    path = build_metadata_path(directory, compute_cache_key(table.column_names))
    with write_atomically(path) as temporary_path, pa.ipc.new_file(temporary_path, table.schema) as writer:
        writer.write_table(table)
    checksum = compute_checksum(path)
    path.replace(build_metadata_path(directory, checksum))
    return checksum


def _hash_ids(ids: Iterable[str]) -> NDArray[np.uint64]:
    digests = (hashlib.blake2b(entry_id.encode(), digest_size=8).digest() for entry_id in ids)
    return np.fromiter(map(int.from_bytes, digests), np.uint64)
