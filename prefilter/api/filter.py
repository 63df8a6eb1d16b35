"""`filter`: derive a run from those hits of a finished search that meet a condition."""

import shutil
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq

from prefilter.alignment.hit_table import write_tsv_rows
from prefilter.errors import InputError
from prefilter.execution.status_writer import STATUS_FILE_NAME
from prefilter.execution.trace import TRACE_FILE_NAME
from prefilter.outputs.report import write_report
from prefilter.outputs.run_writer import format_database_path
from prefilter.outputs.targets import open_run_database
from prefilter.progress import Progress, track_progress
from prefilter.results.conditions import parse_condition
from prefilter.results.earlier_results import preserve_earlier_results
from prefilter.results.run import (
    HITS_FILE,
    HITS_TSV_FILE,
    QUERIES_FILE,
    REPORT_FILE,
    RUN_DIRECTORY_TYPE,
    SUMMARY_FILE,
    Run,
    read_hit_schema,
    read_summary,
)
from prefilter.results.summary_schema import HitSelection, RunSummary
from prefilter.storage import tsv
from prefilter.storage.files import StrPath, open_text_atomically, write_atomically, write_json
from prefilter.storage.output_directory import lock_output_directory
from prefilter.storage.user_paths import expand_path_arguments


@expand_path_arguments
def filter(
    run: StrPath, where: str, out: StrPath, *, db: StrPath | None = None, progress: Progress | None = None
) -> Run:
    """Write a new run with only those hits of `run` that meet a condition, and return it.

    Args:
        run: A `Run`, or the output directory of a finished search.
        where: A condition on the columns of the hit table, such as `qcov >= 0.5 and z >= 6`. It is never executed.
        out: The output directory: new, empty, or written by an earlier `filter`.
        db: The run's database, if it was moved.
        progress: Called with each stage's name, completed count and total.

    Raises:
        InputError: If `where` is invalid, or `out` is `run` itself or holds a search.
    """
    source = Run.open(run)
    condition = parse_condition(where, read_hit_schema(source))
    database = open_run_database(source, db)
    summary = read_summary(source)
    _check_output_directory(Path(out), source)
    with lock_output_directory(out, RUN_DIRECTORY_TYPE) as output_directory:
        input_hit_count = summary.count_hits()
        with preserve_earlier_results(output_directory, [source.folder / QUERIES_FILE], database):
            _write_matching_hits(source, condition, summary, output_directory, progress)
        (output_directory / REPORT_FILE).unlink(missing_ok=True)
        for name in (QUERIES_FILE, TRACE_FILE_NAME, STATUS_FILE_NAME):
            (output_directory / name).unlink(missing_ok=True)
            if (source.folder / name).exists():
                shutil.copyfile(source.folder / name, output_directory / name)
        selection = HitSelection(
            condition=where, input_hit_count=input_hit_count, output_hit_count=summary.count_hits()
        )
        summary.selections.append(selection)
        summary.database.path = format_database_path(database.folder.resolve(), output_directory.resolve())
        write_json(output_directory / SUMMARY_FILE, summary.model_dump())
        result = Run(output_directory)
        write_report(result, database, progress)
    return result


def _check_output_directory(output_directory: Path, source: Run) -> None:
    if output_directory.exists() and output_directory.samefile(source):
        raise InputError(output_directory, "is the run that is filtered; give another output directory")
    has_summary = (output_directory / SUMMARY_FILE).exists()
    if has_summary and not read_summary(Run.open(output_directory)).selections:
        raise InputError(output_directory, "holds a search, which filter does not replace; give a new directory")


def _write_matching_hits(
    source: Run, condition: pc.Expression, summary: RunSummary, output_directory: Path, progress: Progress | None
) -> None:
    """Write `hits.parquet` and `hits.tsv`, one query at a time, and update the hit counts in `summary`."""
    schema = read_hit_schema(source)
    with (
        write_atomically(output_directory / HITS_FILE) as table_path,
        open_text_atomically(output_directory / HITS_TSV_FILE) as tsv_file,
        pq.ParquetWriter(table_path, schema, compression="zstd", write_page_checksum=True) as writer,
    ):
        tsv.write_rows(tsv_file, [schema.names])
        tables = zip(summary.queries.values(), source.per_query(summary.queries), strict=True)
        for query, hits in track_progress(tables, "filter", len(summary.queries), progress):
            matching_hits = hits.filter(condition)
            writer.write_table(matching_hits)
            write_tsv_rows(tsv_file, matching_hits.slice(0, summary.settings.max_hits), summary.metadata_columns)
            query.hit_count = len(matching_hits)
            query.above_elbow_count = pc.sum(matching_hits["above_elbow"], min_count=0).as_py()
