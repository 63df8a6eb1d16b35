"""What a hit's columns cost: the quality measures, metadata, sites, and hits as inputs."""

import resource
import shutil
import subprocess
import sys
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import psutil
import pyarrow as pa

import dali_wrappers
import prefilter
from benchmarks import tables
from benchmarks.cascade import held_out
from benchmarks.cli_search import POLL_INTERVAL
from benchmarks.search import open_diverse_database
from prefilter.alignment import hit_rows, result_file
from prefilter.database import DATABASE_TYPE, SHARD_SIZE, Database
from prefilter.database.metadata import Metadata
from prefilter.database.sequences import store_sequences
from prefilter.embedders import data_split
from prefilter.ingest.queries import load_queries
from prefilter.inputs.fasta import Record
from prefilter.results.run import Run
from prefilter.results.sites import SiteColumns
from prefilter.results.summary_schema import Site
from prefilter.settings import Settings
from prefilter.storage.output_directory import lock_output_directory

QUERY_COUNT = 10
SMALL_DATABASE_SIZE = 3000
HIT_COUNTS = (100, 60_000)
CLUSTER_TABLE = "2-repId_isDark_nMem_repLen_avgLen_repPlddt_avgPlddt_LCAtaxId.tsv"

_TIMED_FUNCTIONS = [
    ("`tm_score` and `lddt`", dali_wrappers, "compute_quality"),
    ("pLDDT and the unit pair", hit_rows, "_compute_mean_plddt"),
    ("pLDDT and the unit pair", hit_rows, "_describe_unit_pair"),
    ("`p_superfamily` and `p_fold`", result_file, "compute_log_odds"),
]


def run_benchmark(options: Namespace) -> None:
    database = open_diverse_database(options)
    test_ids = held_out.shuffle_ids(data_split.list_ids(held_out.DIVERSE, data_split.TEST), f"hits {options.seed}")
    queries = [f"{database.folder}:{name}" for name in test_ids[:QUERY_COUNT]]
    with TemporaryDirectory(dir=options.out) as directory_name:
        directory = Path(directory_name)
        prefilter.search(queries[0], database, directory / "warm-up", top=1, workers=1, quick_seconds=1e9)
        run = _measure_columns(queries, database, directory / "run")
        _measure_hit_operations(run)
        sizes = SMALL_DATABASE_SIZE, options.size
        columns = {f"{size:,} entries": _measure_metadata(size, directory / str(size)) for size in sizes}
        tables.print_table("Metadata: a cluster table with a row for each entry", columns, "metadata")


def _measure_columns(queries: list[str], database: Database, run_directory: Path) -> Run:
    """Time the functions inside one default search, which runs in this process."""
    seconds: Counter[str] = Counter()

    def call_timed(label: str, function: Callable[..., Any], *arguments: Any) -> Any:
        start_time = time.thread_time()
        result = function(*arguments)
        seconds[label] += time.thread_time() - start_time  # type: ignore[assignment]
        return result

    with ExitStack() as stack:
        for label, module, name in _TIMED_FUNCTIONS:
            stack.enter_context(patch.object(module, name, partial(call_timed, label, getattr(module, name))))
        start_time = time.process_time()
        run = prefilter.search(queries, database, run_directory, workers=1, quick_seconds=1e9)
        total_seconds = time.process_time() - start_time
    title = f"{len(queries)} queries against afdb-diverse: {len(run.table):,} hits in {total_seconds:.1f} CPU seconds"
    cells = {label: f"{value / total_seconds:.1%}" for label, value in seconds.items()}
    tables.print_table(title, {"Fraction of the search": cells}, "hit-columns")
    return run


def _measure_hit_operations(run: Run) -> None:
    sites = SiteColumns({"query": [Site(label=str(index), letter="D", index=index) for index in (10, 58, 60)]})
    hits = run.table
    cells = {}
    for count in HIT_COUNTS:
        table = hits.take(np.arange(count) % len(hits))
        cells[f"Three sites of {count:,} hits"] = _time_call(partial(sites.extend_hits, "query", table))
    for part in ("hits", "regions"):
        read_part = partial(load_queries, f"{run.folder}:{part}", Settings(), None)
        cells[f"Reading `RUN:{part}`, {len(read_part().entries):,} chains"] = _time_call(read_part)
    tables.print_table("Working with hits", {"CPU time": cells}, "hit-operations")


def _measure_metadata(size: int, directory: Path) -> dict[str, str]:
    """The database has only ids, which are all that attaching a table reads."""
    with lock_output_directory(directory / "db", DATABASE_TYPE) as database_directory:
        records = (Record(_format_id(index), "") for index in range(size))
        store_sequences(records, SHARD_SIZE, database_directory).write_manifest()
    with (directory / CLUSTER_TABLE).open("w") as file:
        file.writelines(f"A{index:09d}\t0\t{index % 977}\t300\t301.5\t80.25\t79.5\t{index}\n" for index in range(size))
    command = [sys.executable, "-m", "prefilter", "createdb", "-o", database_directory]
    with subprocess.Popen([*command, "--metadata", directory / CLUSTER_TABLE], stdout=subprocess.DEVNULL) as process:
        start_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        peak_bytes = _wait_for_peak_memory(process)
    attach_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_seconds
    cells = {"Attaching it": f"{attach_seconds:.1f} s, {peak_bytes / 1e6:,.0f} MB"}
    database = Database.open(database_directory)
    for count in HIT_COUNTS:
        ids = pa.chunked_array([list(map(_format_id, np.random.default_rng(0).integers(size, size=count)))])
        cells[f"Looking up {count:,} hits"] = _time_call(lambda ids=ids: Metadata(database).get_rows(ids))  # type: ignore[misc]
    shutil.rmtree(directory)
    return cells


def _wait_for_peak_memory(process: subprocess.Popen[bytes]) -> int:
    peak_bytes = 0
    monitor = psutil.Process(process.pid)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak_bytes = max(peak_bytes, monitor.memory_info().rss)
        time.sleep(POLL_INTERVAL)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, "createdb")
    return peak_bytes


def _format_id(index: int) -> str:
    return f"AF-A{index:09d}-F1-model_v4"


def _time_call(function: Callable[[], object]) -> str:
    start_time = time.process_time()
    function()
    return f"{1000 * (time.process_time() - start_time):,.1f} ms"
