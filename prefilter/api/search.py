"""The `search` command: queries against a database, through every stage."""

import atexit
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Unpack

from prefilter.calibration.loading import open_calibration
from prefilter.database.metadata import Metadata
from prefilter.errors import InputError
from prefilter.execution import costs
from prefilter.execution.runner import Runner
from prefilter.filters import PairFilter
from prefilter.filters.sequence import FilterSequence
from prefilter.ingest import subset
from prefilter.ingest.builder import open_or_build_database
from prefilter.ingest.database_input import resolve_database_input
from prefilter.ingest.queries import ChainInputs, load_queries
from prefilter.inputs import Inputs, Queries
from prefilter.option_types import Options
from prefilter.outputs.run_writer import write_run_files
from prefilter.progress import Progress
from prefilter.results.earlier_results import preserve_earlier_results
from prefilter.results.iterations import Iterations
from prefilter.results.metadata_columns import MetadataColumns
from prefilter.results.run import Run
from prefilter.results.searcher import Searcher
from prefilter.results.sites import SiteColumns, SiteList, locate_sites
from prefilter.results.summary import SearchRecord, summarize_calibration
from prefilter.settings import Settings
from prefilter.storage.files import StrPath
from prefilter.storage.output_directory import lock_output_directory
from prefilter.storage.user_paths import expand_path_arguments

MAX_ITERATIONS = 20


@expand_path_arguments
def search(
    queries: ChainInputs | Queries,
    db: Inputs,
    out: StrPath | None = None,
    *,
    only: StrPath | Iterable[str] | None = None,
    sites: SiteList | None = None,
    iterations: int = 1,
    filters: Sequence[PairFilter] = (),
    config: StrPath | None = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Run:
    """Find the DALI hits of each query in a database. A second call does only what is missing.

    Args:
        queries: Structures, parts of them, `Chain` objects, or the chains of a database or run.
        db: A database from `createdb`, or other inputs.
        out: The run directory. By default it is a temporary one, which is deleted when Python exits.
        only: The ids of the only targets to search, or a file that lists them.
        sites: Positions in every query, such as `[11, 59]` or `"E11,D59"`, at which each hit's residues are listed.
        iterations: The number of searches. Each after the first starts from strong new hits of the one before.
        filters: Your own filters, if the calibration was made with any.
        config: A TOML profile.
        progress: A progress callback.
        **options: Settings such as `top=100` or `fnr=0.05`, which override the profile.

    Raises:
        InputError: Before any work, if a query, the database or a setting cannot be used.
    """
    start_time = time.perf_counter()
    settings = Settings.load(config, **options)
    if not isinstance(iterations, int) or not 1 <= iterations <= MAX_ITERATIONS:
        raise InputError("--iterations", f"must be an integer from 1 to {MAX_ITERATIONS}; got {iterations!r}")
    if isinstance(sites, Iterator):
        sites = list(sites)
    out = _create_temporary_directory(settings) if out is None else out
    work_directory = Path(out).absolute() / "work"
    runner = Runner(settings, progress, work_directory.parent)
    with runner.time_stage("read"):
        entries, skipped = queries if isinstance(queries, Queries) else load_queries(queries, settings, progress)
        query_sites = {query.id: [] if sites is None else locate_sites(query, sites) for query, _ in entries}
        source = resolve_database_input(db)
        metadata = None
        if source.database is not None and source.database.metadata is not None:
            metadata = MetadataColumns(Metadata(source.database))
        selection = None if only is None else subset.read_id_selection(only)
        # True hits are defined by the thorough engine, so that is the one whose hits the rate bounds.
        engine = settings.make_engine(work_directory, thorough=not settings.exhaustive)
        is_filtered = not settings.exhaustive and settings.fnr > 0
        calibrated = open_calibration(settings, work_directory, filters) if is_filtered else None
        sequence = FilterSequence() if calibrated is None else calibrated.sequence
    with lock_output_directory(out, "run") as run_directory, runner:
        if source.database is not None and not work_directory.exists():
            target_count = len(source.database if selection is None else selection.positions)
            relative_length = sum(len(entry.chain) for entry in entries) / costs.TYPICAL_LENGTH
            pair_cost = costs.FILTERED_SEARCH if settings.top is None else costs.TOP_SEARCH
            if not runner.should_run_in_process(relative_length * target_count * pair_cost):
                runner.start_workers(len(source.database.shards))  # They start while the queries are prepared.
        extractors = sequence.target_extractors
        database = open_or_build_database(source, run_directory / "db", extractors, runner, settings)
        targets = database
        if selection is not None:
            groups = subset.select_subset(database, *selection)
            targets = subset.copy_subset(database, groups, extractors, work_directory / "only", runner)
        searcher = Searcher(targets, work_directory, calibrated, engine, runner, settings)
        iteration_state = Iterations(query_sites, database, settings) if iterations > 1 else None
        blocks, result = searcher.search_queries(entries)
        if iteration_state is not None:
            blocks, result = searcher.iterate_search(blocks, result, iteration_state, iterations)
        runner.release_workers()
        extensions = [iteration_state, None if sites is None else SiteColumns(query_sites), metadata]
        query_paths = map(blocks.get_shard_path, blocks.shards)
        with runner.time_stage("score"), preserve_earlier_results(run_directory, query_paths, targets):
            ranking = searcher.rank_hits(blocks, result, [item for item in extensions if item is not None])
            calibration = None if calibrated is None else summarize_calibration(calibrated, result, targets, settings)
        record = SearchRecord(settings, engine, sequence, result, ranking, database, len(targets), selection, skipped)
        summary = record.build_summary(calibration, runner, time.perf_counter() - start_time)
        summary.metadata_columns = [] if metadata is None else [field.name for field in metadata.fields]
        for query_id, query in summary.queries.items():
            query.sites = query_sites[query_id]
            if iteration_state is not None and len(iteration_state.paths[query_id]) > 1:
                query.path = iteration_state.paths[query_id]
        write_run_files(run_directory, summary, blocks, progress)
        if summary.failed_pair_count and not summary.aligned_pair_count:
            failure = summary.failures[0]
            raise InputError(failure.chain_id, f"{failure.reason}; no pair of the search could be compared")
    return Run(run_directory)


def _create_temporary_directory(settings: Settings) -> Path:
    if settings.pools or settings.uses_external_cluster:
        raise InputError("out", "is required with a cluster, whose workers must see the run directory")
    directory = tempfile.mkdtemp(prefix="dali-prefilter-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)
