"""The stored form of a shard: a Parquet file with one chain in each row.

Parquet decodes a whole column to reach one row, and small row groups make every read slow. So each row is stored
twice: in typed columns, for reading one column or most rows, and as a self-contained record in the column `packed`,
for reading a few rows by their byte offsets. Shards of release 0.1.0 lack that column, and those of
`ADDED_COLUMN_DEFAULTS`.
"""

import json
import os
import struct
import zlib
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from prefilter.errors import InputError
from prefilter.storage import parquet

type Row = dict[str, Any]
"""The values of `SCHEMA` by column name, with NumPy arrays for its lists."""

_ORIGIN_TYPE = pa.struct(
    {
        "path": pa.binary(),
        "offset": pa.int64(),
        "size": pa.int64(),
        "chain": pa.string(),
        "checksum": pa.uint32(),
        "container": pa.string(),
        "member": pa.binary(),
        "extra": pa.list_(pa.int64()),
        "has_atoms": pa.bool_(),
        "kept": pa.list_(pa.int32()),
        "min_plddt": pa.float64(),
    }
)
SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "description": pa.string(),
        "sequence": pa.string(),
        "insertions": pa.string(),
        "secondary": pa.string(),
        "ca": pa.list_(pa.int32()),  # all x, then all y, then all z, in steps of 0.001 Å
        "numbers": pa.list_(pa.int32()),
        "leaves": pa.list_(pa.int16()),
        "spans": pa.list_(pa.int16()),
        "origin": _ORIGIN_TYPE,
        "organism": pa.string(),
        "taxon_id": pa.int64(),
        "plddt": pa.list_(pa.uint8()),  # empty if unknown
    }
)
ADDED_COLUMN_DEFAULTS: Row = {"organism": "", "taxon_id": None, "plddt": np.empty(0, np.uint8)}
"""The values in a shard that lacks these columns."""

_PACKED_FIELD = pa.field("packed", pa.binary(), nullable=False)

_ARRAY_COLUMNS = {"ca": np.int32, "numbers": np.int32, "leaves": np.int16, "spans": np.int16, "plddt": np.uint8}
_JSON_COLUMNS = ("id", "description", "sequence", "insertions", "secondary", "origin", "organism", "taxon_id")

_RECORD_HEADER = struct.Struct("<II")
"""The uncompressed sizes of a record's body and of the JSON in it. The compressed body and a CRC-32 follow."""

_CHECKSUM_BYTES = 4

_LENGTH_PREFIX_BYTES = 4
"""Parquet's plain encoding puts this before each binary value."""

_MAX_ROWS_PER_PAGE = 20_000
"""pyarrow's limit. Records can be located only if their column is a single page."""

_MAX_PACKED_FRACTION = 0.3
"""Above this fraction of a shard's rows, decoding the typed columns is faster than unpacking records."""

# Adjacent residues have similar coordinates and numbers, so their differences pack into few bits.
_COLUMN_ENCODING = {f"{name}.list.element": "DELTA_BINARY_PACKED" for name in ["ca", "numbers"]}
_COMPRESSED_COLUMNS = [
    *(name for name in _JSON_COLUMNS if name != "origin"),
    *(f"{name}.list.element" for name in [*_ARRAY_COLUMNS, "origin.extra", "origin.kept"]),
    *(f"origin.{field.name}" for field in _ORIGIN_TYPE),
]


def write_rows(path: Path, rows: Sequence[Row], skipped: Sequence[Sequence[str]]) -> None:
    """Write a shard of `rows` to `path`. `skipped` has the id, source and reason of each input that was left out."""
    records = pa.array(list(map(_pack_row, rows)), _PACKED_FIELD.type)
    _write_table(path, pa.Table.from_pylist(rows, SCHEMA).append_column(_PACKED_FIELD, records), skipped)


def concatenate_shards(paths: Sequence[Path], output_path: Path) -> None:
    """Write the rows and skipped lists of the shards that `write_rows` made at `paths` to `output_path`."""
    skipped = [item for path in paths for item in parquet.read_metadata(path)["skipped"]]
    table = pa.concat_tables(map(parquet.read_table, paths)).combine_chunks()
    # Reading renames the lists' child fields. Restoring them gives the same bytes as one call of `write_rows`.
    _write_table(output_path, pa.table(table.columns, schema=SCHEMA.append(_PACKED_FIELD)), skipped)


def read_rows(path: Path, indices: Sequence[int] | None = None) -> list[Row]:
    """Read the rows at `indices` (by default all) of the shard at `path`. Raises `InputError` if it is damaged."""
    with parquet.open_file(path) as file:
        row_count = file.metadata.num_rows
        max_record_count = _MAX_PACKED_FRACTION * row_count if row_count <= _MAX_ROWS_PER_PAGE else 0
        if indices is not None and len(indices) < max_record_count:
            record_sizes = parquet.get_metadata(file, path).get("record_sizes")
            if record_sizes is not None:
                return _read_records(path, file.metadata, np.array(record_sizes), indices)
        table = file.read([name for name in SCHEMA.names if name in file.schema_arrow.names], use_threads=False)
    if indices is not None:
        # Converting a NumPy array or a list would make Arrow import pandas, which takes 0.35 s.
        index_buffer = pa.py_buffer(np.ascontiguousarray(indices, np.int64))
        table = table.take(pa.Array.from_buffers(pa.int64(), len(indices), [None, index_buffer]))
    columns = {
        name: _split_list_column(table[name]) if name in _ARRAY_COLUMNS else table[name].to_pylist()
        for name in table.column_names
    }
    rows = (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))
    return [ADDED_COLUMN_DEFAULTS | row for row in rows]


def _write_table(path: Path, table: pa.Table, skipped: Sequence[Sequence[str]]) -> None:
    metadata = {
        "entries": len(table),
        "skipped": skipped,
        "with_plddt": int(np.count_nonzero(pc.struct_field(table["origin"], "min_plddt"))),
        "record_sizes": pc.binary_length(table[_PACKED_FIELD.name]).to_pylist(),
    }
    parquet.write_table(
        path,
        table,
        metadata,
        compression=dict.fromkeys(_COMPRESSED_COLUMNS, "zstd"),
        column_encoding=_COLUMN_ENCODING,
        use_dictionary=False,
        write_statistics=False,
        data_page_size=2**31 - 1,
    )


def _split_list_column(column: pa.ChunkedArray) -> list[NDArray[Any]]:
    """`to_numpy` would import pandas. The copy is writable: to Numba, a read-only array is another type."""
    lists = column.combine_chunks()
    values = np.from_dlpack(lists.values).copy()
    return [values[start:stop] for start, stop in pairwise(lists.offsets.to_pylist())]


def _read_records(path: Path, footer: pq.FileMetaData, sizes: NDArray[np.int64], indices: Sequence[int]) -> list[Row]:
    """The last column is one uncompressed, plain-encoded page, so its values are the last bytes of its chunk."""
    chunk = footer.row_group(0).column(footer.num_columns - 1)
    stops = (sizes + _LENGTH_PREFIX_BYTES).cumsum()
    starts = stops - sizes + (chunk.data_page_offset + chunk.total_compressed_size - stops[-1])
    with path.open("rb", buffering=0) as file:
        return [_unpack_record(os.pread(file.fileno(), sizes[index], starts[index]), path) for index in indices]


def _pack_row(row: Row) -> bytes:
    """The body is JSON, then the differences of all the arrays' values, grouped by byte so that they compress well."""
    arrays = [row[name] for name in _ARRAY_COLUMNS]
    fields = [[row[name] for name in _JSON_COLUMNS], list(map(len, arrays))]
    text = json.dumps(fields, separators=(",", ":"), default=os.fsdecode).encode()
    values = np.concatenate([[0], *arrays], dtype=np.int32, casting="same_kind")
    differences = values[1:] - values[:-1]
    zigzag = ((differences << 1) ^ (differences >> 31)).astype("<i4", copy=False)
    body = text + zigzag.view(np.uint8).reshape(-1, 4).T.tobytes()
    content = _RECORD_HEADER.pack(len(body), len(text)) + pa.compress(body, "zstd", asbytes=True)
    return content + zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)


def _unpack_record(record: bytes, path: Path) -> Row:
    content = record[:-_CHECKSUM_BYTES]
    if zlib.crc32(content).to_bytes(_CHECKSUM_BYTES) != record[-_CHECKSUM_BYTES:]:
        raise InputError(path, "is missing or damaged (a row's checksum does not match)")
    body_size, text_size = _RECORD_HEADER.unpack_from(content)
    body = pa.decompress(content[_RECORD_HEADER.size :], body_size, "zstd", asbytes=True)
    fields, lengths = json.loads(body[:text_size])
    row = ADDED_COLUMN_DEFAULTS | dict(zip(_JSON_COLUMNS, fields, strict=False))
    row["origin"] |= {name: os.fsencode(row["origin"][name]) for name in ("path", "member")}
    zigzag = np.frombuffer(body, np.uint8, offset=text_size).reshape(4, -1).T.copy().view("<u4").ravel()
    values = ((zigzag >> 1) ^ -(zigzag & 1)).view(np.int32).cumsum(dtype=np.int32)
    start = 0
    for (name, dtype), length in zip(_ARRAY_COLUMNS.items(), lengths, strict=False):
        row[name] = values[start : start + length].astype(dtype, copy=False)
        start += length
    return row
