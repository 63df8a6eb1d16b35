"""Reading and writing the prepared chains of a shard."""

import os
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dali_wrappers import Chain, PreparedChain, Units
from prefilter.database.shard_format import ADDED_COLUMN_DEFAULTS, Row, read_rows, write_rows
from prefilter.inputs import Entry, Origin, Skipped
from prefilter.inputs.parsed import STEPS_PER_ANGSTROM
from prefilter.inputs.reading import AtomReader
from prefilter.storage import parquet

ARCHIVE_INDEX_DIRECTORY = "archives"
"""The subdirectory of a database that holds the seek indexes of gzipped archives."""


def write_shard(path: Path, entries: Iterable[tuple[PreparedChain, Origin]], skipped: Sequence[Skipped]) -> None:
    """Write `entries` as the rows of a shard at `path`, and `skipped` to its footer."""
    write_rows(path, [_serialize_entry(*entry) for entry in entries], _serialize_skipped(skipped))


def copy_rows(locations: Iterable[tuple[Path, int]], output_path: Path) -> None:
    """Write a shard of the rows at `locations`, each a shard's path and a row, to `output_path`."""
    rows = []
    for path, run in groupby(locations, itemgetter(0)):
        rows += read_rows(path, [index for _, index in run])
    write_rows(output_path, rows, [])


def skip_rows(path: Path, reasons: Mapping[str, str], output_path: Path) -> None:
    """Copy the shard at `path` to `output_path`, moving the entries in `reasons` (by id) to its skipped list."""
    rows = []
    skipped = read_skipped(path)
    for row in read_rows(path):
        if row["id"] in reasons:
            skipped.append(Skipped(row["id"], _deserialize_origin(row["origin"]).path, reasons[row["id"]]))
        else:
            rows.append(row)
    write_rows(output_path, rows, _serialize_skipped(skipped))


def replace_preprocessing(path: Path, chains: Sequence[PreparedChain], output_path: Path) -> None:
    """Copy the shard at `path` to `output_path`, with the secondary structure and units of `chains`, one a row."""
    rows = [row | _serialize_preprocessing(chain) for row, chain in zip(read_rows(path), chains, strict=True)]
    write_rows(output_path, rows, _serialize_skipped(read_skipped(path)))


def read_ids(path: Path) -> list[str]:
    """Read the id in each row of the shard at `path`."""
    return parquet.read_table(path, ["id"])["id"].to_pylist()


def read_origins(path: Path) -> list[tuple[str, Origin]]:
    """Read the id and origin in each row of the shard at `path`."""
    rows = parquet.read_table(path, ["id", "origin"]).to_pylist()
    return [(row["id"], _deserialize_origin(row["origin"])) for row in rows]


def read_skipped(path: Path) -> list[Skipped]:
    """Read the files and chains that were left out of the shard at `path`."""
    return [Skipped(entry_id, source, reason) for entry_id, source, reason in parquet.read_metadata(path)["skipped"]]


def read_chains(path: Path, rows: Iterable[int]) -> dict[int, PreparedChain]:
    """Read the chains in `rows` of the shard at `path`, keyed by row."""
    rows = list(rows)
    if not rows:
        return {}
    index_directory = str(get_archive_index_directory(path))
    chains = (_deserialize_chain(row, index_directory) for row in read_rows(path, rows))
    return dict(zip(rows, chains, strict=True))


def read_chains_by_id(path: Path, ids: Container[str]) -> dict[str, PreparedChain]:
    """Read those of `ids` that the shard at `path` holds, keyed by id."""
    rows = [row for row, entry_id in enumerate(read_ids(path)) if entry_id in ids]
    return {prepared.chain.id: prepared for prepared in read_chains(path, rows).values()}


def read_entries(path: Path, rows: Sequence[int]) -> dict[int, Entry]:
    """Read the chains in `rows` of the shard at `path` with their origins, keyed by row."""
    index_directory = str(get_archive_index_directory(path))
    return {
        index: Entry(_deserialize_chain(row, index_directory).chain, _deserialize_origin(row["origin"]))
        for index, row in zip(rows, read_rows(path, rows), strict=True)
    }


def read_pairs(
    query_path: Path, query_rows: NDArray[np.integer], target_path: Path, target_rows: NDArray[np.integer]
) -> list[tuple[PreparedChain, PreparedChain]]:
    """Read the (query, target) chains of pairs. A chain in several pairs is one object.

    Args:
        query_path: The queries' shard.
        query_rows: The query row of each pair, shape (pairs,).
        target_path: The targets' shard.
        target_rows: The target row of each pair, shape (pairs,).
    """
    queries = read_chains(query_path, np.unique(query_rows).tolist())
    targets = read_chains(target_path, np.unique(target_rows).tolist())
    pairs = zip(query_rows.tolist(), target_rows.tolist(), strict=True)
    return [(queries[query_row], targets[target_row]) for query_row, target_row in pairs]


def get_archive_index_directory(shard_path: Path) -> Path:
    """Return the directory of archive indexes in the database that holds `shard_path`."""
    return shard_path.parent.parent / ARCHIVE_INDEX_DIRECTORY


def _serialize_skipped(skipped: Iterable[Skipped]) -> list[list[str]]:
    return [[item.id, item.source, item.cause] for item in skipped]


def _serialize_entry(prepared: PreparedChain, origin: Origin) -> Row:
    chain = prepared.chain
    return _serialize_preprocessing(prepared) | {
        "id": chain.id,
        "description": chain.description,
        "sequence": chain.sequence,
        "insertions": chain.insertions,
        "ca": np.rint(chain.ca.T.astype(np.float64) * STEPS_PER_ANGSTROM).astype(np.int32).ravel(),
        "numbers": chain.numbers,
        "origin": _serialize_origin(origin),
        "organism": chain.organism,
        "taxon_id": chain.taxon_id,
        "plddt": ADDED_COLUMN_DEFAULTS["plddt"] if chain.plddt is None else chain.plddt,
    }


def _serialize_preprocessing(prepared: PreparedChain) -> dict[str, Any]:
    return {"secondary": prepared.secondary, "leaves": prepared.units.leaves, "spans": prepared.units.spans.ravel()}


def _serialize_origin(origin: Origin) -> dict[str, Any]:
    return {
        "path": os.fsencode(origin.path),
        "offset": origin.offset,
        "size": origin.size,
        "chain": origin.chain,
        "checksum": origin.checksum,
        "container": origin.container,
        "member": os.fsencode(origin.member),
        "extra": origin.extra,
        "has_atoms": origin.has_atoms,
        "kept": origin.residue_runs,
        "min_plddt": origin.min_plddt,
    }


def _deserialize_origin(stored: dict[str, Any]) -> Origin:
    return Origin(
        path=os.fsdecode(stored["path"]),
        offset=stored["offset"],
        size=stored["size"],
        chain=stored["chain"],
        checksum=stored["checksum"],
        container=stored["container"],
        member=os.fsdecode(stored["member"]),
        extra=tuple(stored["extra"]),
        has_atoms=stored["has_atoms"],
        residue_runs=tuple(stored["kept"]),
        min_plddt=stored["min_plddt"],
    )


def _deserialize_chain(row: Row, index_directory: str) -> PreparedChain:
    ca = (row["ca"].reshape(3, -1) / STEPS_PER_ANGSTROM).T.astype(np.float32, order="C")
    origin = _deserialize_origin(row["origin"])
    chain = Chain(
        id=row["id"],
        sequence=row["sequence"],
        ca=ca,
        numbers=row["numbers"],
        insertions=row["insertions"],
        description=row["description"],
        atoms=AtomReader(origin, row["sequence"], ca, index_directory) if origin.has_atoms else None,
        plddt=row["plddt"] if len(row["plddt"]) else None,
        organism=row["organism"],
        taxon_id=row["taxon_id"],
    )
    return PreparedChain(chain, row["secondary"], Units(row["leaves"], row["spans"].reshape(-1, 2)))
