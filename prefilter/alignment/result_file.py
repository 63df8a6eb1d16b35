"""The output file of one alignment task."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from heapq import nlargest
from pathlib import Path
from typing import Any

import pyarrow as pa

from dali_wrappers import HIT_Z, Alignment, Chain, Failure, Pair
from prefilter.alignment.hit_rows import build_hit_row
from prefilter.alignment.hit_table import PAIR_RESULT_SCHEMA
from prefilter.alignment.relatedness_network import WEIGHTS_PATH, compute_log_odds
from prefilter.execution.status_writer import BEST_HIT_COUNT
from prefilter.storage import parquet
from prefilter.storage.files import compute_cache_key, compute_checksum


class ResultFile:
    """Collects a task's rows. If the file exists, only its failed pairs are pending: a timeout may be transient.

    Args:
        path: The file to write.
        min_z: The lowest Z of a pair that gets a row, or None for all. A failed pair always gets one.
    """

    def __init__(self, path: Path, min_z: float | None) -> None:
        self._path = path
        self._min_z = min_z
        self._rows: list[dict[str, Any]] = []
        self._failures: list[Failure] = []
        self._counts: Counter[tuple[str, str]] = Counter()
        self._failed_pairs: set[tuple[str, str]] | None = None
        if parquet.is_complete(path):
            rows = parquet.read_table(path).to_pylist()
            self._rows = [row for row in rows if row["failure"] is None]
            self._failed_pairs = {(row["query"], row["target"]) for row in rows if row["failure"] is not None}
            self._counts = read_counts([path])

    def is_pending(self, pair: Pair) -> bool:
        """Return whether the (query, target) `pair` must be aligned."""
        return self._failed_pairs is None or (pair[0].chain.id, pair[1].chain.id) in self._failed_pairs

    def add_pair(self, pair: Pair, answer: Alignment | Failure, columns: Mapping[str, Any] | None = None) -> None:
        """Record the engine's `answer` for the (query, target) `pair`, with the values of other `columns`."""
        query, target = (prepared.chain for prepared in pair)
        row: dict[str, Any]
        if isinstance(answer, Failure):
            self._failures.append(answer)
            row = {"query": query.id, "target": target.id, "failure": format_failure(answer)}
        elif self._min_z is None or answer.z >= self._min_z:
            row = build_result_row(query, target, answer)
            if answer.further:
                row["further_rows"] = json.dumps([build_result_row(query, target, item) for item in answer.further])
        else:
            return
        self._rows.append({**row, **(columns or {})})

    def write_rows(self, counts: Mapping[tuple[str, str], int] | None = None) -> None:
        """Write the file atomically. `counts`, by query id and counter name, are added to those in its footer."""
        self._counts.update(counts)
        hits = (row for row in self._rows if not row.get("failure") and not row["identical"])
        metadata = {
            "rows": list(Counter(row["query"] for row in self._rows).items()),
            "failures": self._failures,
            "best": nlargest(BEST_HIT_COUNT, ((row["z"], row["query"], row["target"]) for row in hits)),
            "counts": list(self._counts.items()),
        }
        parquet.write_table(self._path, pa.Table.from_pylist(self._rows, PAIR_RESULT_SCHEMA), metadata)


def compute_row_key() -> str:
    """Return a cache key of what a result row depends on besides its alignment."""
    return compute_cache_key(PAIR_RESULT_SCHEMA.names, compute_checksum(WEIGHTS_PATH))


def build_result_row(query: Chain, target: Chain, alignment: Alignment) -> dict[str, Any]:
    """Return the result of `build_hit_row`, with the column `log_odds`."""
    log_odds = compute_log_odds(query, target, alignment) if alignment.z >= HIT_Z else None
    return build_hit_row(query, target, alignment) | {"log_odds": log_odds}


def expand_further_rows(table: pa.Table, min_z: float) -> pa.Table:
    """Append a row to `table` for each further alignment with `min_z` or more, and the column `alignment_number`.

    A new row repeats those columns of its pair's first row that do not follow from the alignment.
    """
    table = table.append_column("alignment_number", pa.repeat(pa.scalar(1, pa.int32()), len(table)))
    rows = [
        first_row | row | {"alignment_number": number}
        for first_row in table.filter(table["further_rows"].is_valid()).to_pylist()
        for number, row in enumerate(json.loads(first_row["further_rows"]), start=2)
        if row["z"] >= min_z
    ]
    return pa.concat_tables([table, pa.Table.from_pylist(rows, table.schema)])


def format_failure(failure: Failure) -> str:
    """Return the value of the column `failure`."""
    return f"{failure.chain}: {failure.cause}"


def read_counts(paths: Iterable[Path]) -> Counter[tuple[str, str]]:
    """Return the sums of the counters in the result files `paths`, by query id and counter name."""
    counts: Counter[tuple[str, str]] = Counter()
    for path in paths:
        counts.update({(query_id, name): count for (query_id, name), count in parquet.read_metadata(path)["counts"]})
    return counts
