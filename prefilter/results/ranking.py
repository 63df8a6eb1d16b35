"""Merging alignment results into the hit table: ranked, with each query's elbow."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dali_wrappers import HIT_Z, Failure
from prefilter.alignment import hit_table
from prefilter.alignment.result_file import expand_further_rows, format_failure
from prefilter.conformal.sampling import compute_inclusion_probabilities
from prefilter.results import relatedness
from prefilter.results.elbow import find_elbow
from prefilter.results.summary_schema import ChainFailure
from prefilter.storage import parquet, tsv
from prefilter.storage.files import open_text_atomically, write_atomically
from prefilter.storage.merge import group_rows_by_query

MAX_ROWS_IN_MEMORY = 100_000


class HitOutputOptions(NamedTuple):
    """Which hits are written, and how they are marked."""

    min_z: float
    covered_z: float
    """The Z from which the guarantee covers a hit."""
    max_hits: int | None
    """The maximum number of rows for each query in `hits.tsv`. It does not limit `hits.parquet`."""
    top: int | None = None
    """The maximum number of rows for each query in both files."""
    has_elbow: bool = True
    """False if too few weak hits were aligned to estimate it."""
    rank_by: str = "z"
    optional_columns: Sequence[str] = ()
    """Any of `alignment_number`, which also lists further alignments, and `permutation_start`."""


class HitExtension(Protocol):
    """Adds the columns of one option to the hit table."""

    @property
    def fields(self) -> Sequence[pa.Field]:
        """The columns that it appends."""

    def extend_hits(self, query_id: str, hits: pa.Table) -> pa.Table:
        """Return the listed `hits` of the query `query_id`, or some of them, with `fields` appended."""


type BlockResults = tuple[Sequence[str], Sequence[Path]]
"""The ids of a block's queries, and the paths of their alignment results."""


class QueryRanking(NamedTuple):
    """The elbow and the counts of one query."""

    elbow: float | None
    hit_count: int
    above_elbow_count: int
    failed_count: int


class RankingSummary(NamedTuple):
    """The parts of `summary.json` that ranking determines."""

    queries: dict[str, QueryRanking]
    failures: list[ChainFailure]


def write_ranked_hits(
    blocks: Iterable[BlockResults],
    last_levels: Mapping[str, int],
    options: HitOutputOptions,
    output_directory: Path,
    extensions: Sequence[HitExtension] = (),
) -> RankingSummary:
    """Write `hits.parquet` and `hits.tsv`.

    Args:
        blocks: The results of each block of queries.
        last_levels: By query id, the relaxation level that it ended on; by default 1.
        options: Which hits to write.
        output_directory: The run directory.
        extensions: Applied in order to each query's hits.
    """
    rankings = {}
    failure_counts: Counter[tuple[str, str]] = Counter()
    added_schema = pa.schema([field for extension in extensions for field in extension.fields])
    schema = pa.schema(
        [*hit_table.HIT_SCHEMA, *map(hit_table.OPTIONAL_SCHEMA.field, options.optional_columns), *added_schema]
    )
    with (
        write_atomically(output_directory / "hits.parquet") as table_path,
        open_text_atomically(output_directory / "hits.tsv") as tsv_file,
        pq.ParquetWriter(table_path, schema, compression="zstd", write_page_checksum=True) as writer,
    ):
        tsv.write_rows(tsv_file, [schema.names])
        for block in blocks:
            failures_by_message = _read_failures(block[1])
            for query_id, results in read_query_results(block, last_levels, hit_table.PAIR_RESULT_SCHEMA.names):
                messages = results["failure"].drop_null().to_pylist()
                failure_counts.update(failures_by_message[message] for message in messages)
                table, elbow_z = _rank_query_hits(results, options)
                for extension in extensions:
                    table = extension.extend_hits(query_id, table)
                above_elbow_count = pc.sum(table["above_elbow"], min_count=0).as_py()
                rankings[query_id] = QueryRanking(elbow_z, len(table), above_elbow_count, len(messages))
                writer.write_table(table)
                hit_table.write_tsv_rows(tsv_file, table.slice(0, options.max_hits), added_schema.names)
    failures = [
        ChainFailure(chain_id=chain_id, reason=reason, pair_count=pair_count)
        for (chain_id, reason), pair_count in sorted(failure_counts.items())
    ]
    return RankingSummary(rankings, failures)


def read_query_results(
    block: BlockResults, last_levels: Mapping[str, int], columns: Sequence[str]
) -> Iterator[tuple[str, pa.Table]]:
    """Yield the id of each query in `block` with one row for each of its aligned targets, in no particular order.

    Args:
        block: The results to read.
        last_levels: By query id, the relaxation level that it ended on; by default 1.
        columns: Those of `PAIR_RESULT_SCHEMA` that are needed.
    """
    names = dict.fromkeys(["query", "target", "audit_rate", "relaxation_level", *columns])
    schema = pa.schema(map(hit_table.PAIR_RESULT_SCHEMA.field, names))
    for query_id, results in group_rows_by_query(*block, schema, MAX_ROWS_IN_MEMORY):
        yield query_id, _merge_levels(results, last_levels.get(query_id, 1))


def _read_failures(result_paths: Sequence[Path]) -> dict[str, tuple[str, str]]:
    """Return the chain and the reason behind each value of the column `failure`."""
    failures = (Failure(*failure) for path in result_paths for failure in parquet.read_metadata(path)["failures"])
    return {format_failure(failure): failure for failure in failures}


def _merge_levels(results: pa.Table, last_level: int) -> pa.Table:
    """Keep each target's row from its latest relaxation level, and add the columns `from_audit` and `weight`.

    The weight is the number of targets that a row represents. A hit that only an earlier level's audit found has 0.
    """
    for level in range(last_level, 1, -1):
        superseded = pc.is_in(results["target"], results.filter(pc.field("relaxation_level") == level)["target"])
        results = results.filter(~superseded.to_numpy() | (results["relaxation_level"].to_numpy() >= level))
    is_current = results["relaxation_level"].fill_null(1).to_numpy() == last_level
    audit_rates = results["audit_rate"].fill_null(np.inf).to_numpy()
    results = results.append_column("from_audit", pa.array(results["audit_rate"].is_valid().to_numpy() | ~is_current))
    return results.append_column("weight", pa.array(is_current / compute_inclusion_probabilities(audit_rates)))


def _rank_query_hits(results: pa.Table, options: HitOutputOptions) -> tuple[pa.Table, float | None]:
    """Return the listed hits among one query's alignment `results`, best first, and the Z of its elbow."""
    table = results.filter(results["failure"].is_null()).sort_by(hit_table.RANK_ORDER)
    z = table["z"].to_numpy()
    elbow_z = find_elbow(z, table["weight"].to_numpy() * ~table["identical"].to_numpy()) if options.has_elbow else None
    table = table.slice(0, len(z[z >= options.min_z][: options.top]))
    is_first_alignment = np.True_
    if "alignment_number" in options.optional_columns:
        table = expand_further_rows(table, options.min_z).sort_by(hit_table.RANK_ORDER)
        is_first_alignment = table["alignment_number"].to_numpy() == 1
    z = table["z"].to_numpy()
    columns = {
        "above_elbow": pa.array(z >= HIT_Z if elbow_z is None else z > elbow_z),
        "covered": pa.array((z >= options.covered_z) & is_first_alignment),
        **relatedness.compute_probabilities(table),
    }
    for name, column in columns.items():
        table = table.append_column(name, column)
    if options.rank_by == "probability":
        table = table.take(np.argsort(-relatedness.compute_scores(table), kind="stable"))
    return table.select([*hit_table.HIT_SCHEMA.names, *options.optional_columns]), elbow_z
