"""Reading the output directory of a finished search."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from dali_wrappers import PreparedChain
from prefilter.database import read_chains_by_id
from prefilter.errors import InputError
from prefilter.results.summary_schema import RunSummary
from prefilter.storage import parquet
from prefilter.storage.files import StrPath
from prefilter.storage.output_directory import read_directory_type
from prefilter.storage.run_files import HITS_FILE as HITS_FILE
from prefilter.storage.run_files import QUERIES_FILE as QUERIES_FILE
from prefilter.storage.run_files import RUN_DIRECTORY_TYPE as RUN_DIRECTORY_TYPE
from prefilter.storage.run_files import RUN_FORMAT
from prefilter.storage.run_files import SUMMARY_FILE as SUMMARY_FILE

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

HITS_TSV_FILE = "hits.tsv"
REPORT_FILE = "report.html"
EXPORT_DIRECTORY = "export"


@dataclass(frozen=True)
class Run:
    """A finished search. Any function that takes the path of a run also takes this object."""

    folder: Path
    """The absolute path of the run directory."""

    def __fspath__(self) -> str:
        return str(self.folder)

    @classmethod
    def open(cls, folder: StrPath) -> Self:
        """Open the run in the directory `folder`.

        Raises:
            InputError: If `folder` holds no finished search in a format that this release reads.
        """
        run = cls(Path(folder).expanduser().absolute())
        if not (run.folder / SUMMARY_FILE).is_file() or not (run.folder / HITS_FILE).is_file():
            if read_directory_type(run.folder) == RUN_DIRECTORY_TYPE:
                raise InputError(folder, "the search is not finished")
            raise InputError(folder, "is not the output directory of a search")
        try:
            content = run.summary
            version = content["format"]
            if version == RUN_FORMAT:
                RunSummary.model_validate(content)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(run.folder / SUMMARY_FILE, f"is damaged ({error!r}); run the search again") from None
        if version != RUN_FORMAT:
            raise InputError(folder, f"is in run format {version}; this dali-prefilter reads format {RUN_FORMAT}")
        return run

    @property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        return json.loads((self.folder / SUMMARY_FILE).read_bytes())

    @property
    def table(self) -> pa.Table:
        """All hits as an Arrow table, read into memory."""
        return parquet.read_table(self.folder / HITS_FILE)

    @property
    def hits(self) -> "pd.DataFrame":
        """All hits as a pandas DataFrame, with one row for each query and target."""
        return self.table.to_pandas()

    def top(self, query: str, count: int) -> list[dict[str, Any]]:
        """Read the best `count` hits of the query with the id `query`, as one dict for each row."""
        return next(self.per_query(self.named([query]), top=count)).to_pylist()

    def of_query(self, query: str) -> pa.Table:
        """Read all hits of the query with the id `query`, and no others."""
        return next(self.per_query(self.named([query])))

    def per_query(
        self, queries: Iterable[str], columns: Sequence[str] | None = None, top: int | None = None
    ) -> Iterator[pa.Table]:
        """Yield the hits of each query, best first.

        Args:
            queries: Query ids.
            columns: The columns to read. By default all.
            top: The maximum number of hits to read for each query. By default all.
        """
        with parquet.open_file(self.folder / HITS_FILE) as file:
            row_groups = defaultdict(list)  # No row group holds more than one query.
            for index in range(file.num_row_groups):
                for query_id in file.read_row_group(index, ["query"], use_threads=False)["query"][:1].to_pylist():
                    row_groups[query_id].append(index)
            for query_id in queries:
                if top and row_groups[query_id]:
                    yield pa.table(next(file.iter_batches(top, row_groups[query_id], columns, use_threads=False)))
                else:
                    yield file.read_row_groups(row_groups[query_id], columns, use_threads=False)[:top]

    def named(self, queries: Collection[str] | None) -> list[str]:
        """Return the distinct ids in `queries`, or all query ids if it is None.

        Raises:
            InputError: If an id is not a query of this run.
        """
        known_ids = read_summary(self).queries
        for query_id in queries or ():
            if query_id not in known_ids:
                raise InputError(self.folder, f"has no query {query_id!r}; its first is {next(iter(known_ids))!r}")
        return list(dict.fromkeys(queries or known_ids))

    def _repr_html_(self) -> str:
        from prefilter.outputs.notebook import render_run

        return render_run(self)

    def plot_z(self, query: str | None = None) -> "Figure":
        """Plot the Z-scores of `query` by rank, with the elbow. The default is the first query."""
        from prefilter.outputs import plots

        query_id = self.named(None if query is None else [query])[0]
        elbow = read_summary(self).queries[query_id].elbow
        return plots.plot_z_curve(query_id, self.of_query(query_id)["z"].sort("descending").to_numpy(), elbow)

    def plot_coverage(self, query: str | None = None, top: int = 50) -> "Figure":
        """Plot the residues of `query` that each of its best `top` hits aligns. The default is the first query."""
        from prefilter.outputs import plots

        query_id = self.named(None if query is None else [query])[0]
        return plots.plot_query_coverage(query_id, self.top(query_id, top))


def read_summary(run: Run) -> RunSummary:
    """Read the summary of `run` as a typed record."""
    return RunSummary.model_validate(run.summary)


def read_query_chains(run: Run, query_ids: Collection[str]) -> dict[str, PreparedChain]:
    """Read the queries of `run` with these ids, as they were searched."""
    return read_chains_by_id(run.folder / QUERIES_FILE, set(query_ids))


def read_target_ids(run: Run) -> list[str]:
    """Read the distinct target ids among the hits of `run`, in order of first appearance."""
    return parquet.read_table(run.folder / HITS_FILE, ["target"])["target"].unique().to_pylist()


def read_hit_schema(run: Run) -> pa.Schema:
    """Read the columns of the hit table of `run`. An earlier release may have written fewer than `HIT_SCHEMA`."""
    with parquet.open_file(run.folder / HITS_FILE) as file:
        return file.schema_arrow
