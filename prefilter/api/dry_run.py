"""The `--dry-run` option: the job scripts of a command and its estimated cost."""

from collections.abc import Iterable, Sequence
from math import ceil, isfinite
from pathlib import Path
from typing import NamedTuple, Unpack

from prefilter.alignment.batches import get_pairs_per_task
from prefilter.calibration.loading import open_calibration
from prefilter.database import SHARD_SIZE, FeatureExtractor
from prefilter.execution import costs
from prefilter.ingest.builder import count_sources
from prefilter.ingest.database_features import check_features, has_features, select_extractors
from prefilter.ingest.database_input import resolve_database_input
from prefilter.ingest.features import get_stage_name
from prefilter.ingest.queries import ChainInputs, load_queries
from prefilter.ingest.query_blocks import QUERY_BLOCK_SIZE
from prefilter.ingest.subset import read_id_selection
from prefilter.inputs import Inputs
from prefilter.option_types import Options
from prefilter.progress import Progress
from prefilter.settings import Settings
from prefilter.storage.files import StrPath
from prefilter.storage.output_directory import LOG_DIRECTORY, PRIVATE_DIRECTORY
from prefilter.storage.user_paths import expand_path_arguments

BYTES_PER_ITEM = {"import": 4500, "embed": 500, "tokenize": 2500, "select": 2}
"""Bytes that each stage writes for one structure or pair of typical length."""

HIT_FRACTION = 0.13
"""The fraction of random pairs that are hits."""

BYTES_PER_HIT = 2000
"""The size of one hit in all output files together."""

ALIGNED_FRACTION = 0.2
"""The fraction of all pairs that enter the aligner at the default settings, including the audit."""


class Cost(NamedTuple):
    """The estimated cost of one stage."""

    tasks: int
    cpu_hours: float
    gigabytes: float


class Forecast(NamedTuple):
    """The estimated cost of a command, and the job scripts that it would submit.

    Attributes:
        queries: The number of query chains.
        targets: The number of target structures.
        stages: The `tasks`, `cpu_hours` and `gigabytes` of each stage, by stage name.
        scripts: The job script of each worker pool, with placeholders for the scheduler's address and key files.
    """

    queries: int
    targets: int
    stages: dict[str, Cost]
    scripts: dict[str, str]

    @property
    def total(self) -> Cost:
        """The `tasks`, `cpu_hours` and `gigabytes` of all stages."""
        return Cost(*map(sum, zip(Cost(0, 0, 0), *self.stages.values(), strict=True)))


@expand_path_arguments
def dry_run(
    db: Inputs,
    out: StrPath,
    queries: ChainInputs | None = None,
    *,
    embed: bool = True,
    only: StrPath | Iterable[str] | None = None,
    config: StrPath | None = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Forecast:
    """Estimate the cost of `search(queries, db, out)` or, without `queries`, of `createdb(db, out)`.

    Nothing is submitted or written, and invalid input raises the error that the command would raise. Times are for a
    recent server core and targets like the models of *E. coli*; expect a factor of two or three either way.

    Args:
        db: A database from `createdb`, or plain inputs.
        out: The command's output directory.
        queries: The queries of the search.
        embed: Whether `createdb` would embed the structures.
        only: The ids of the only targets to search, or a file that lists them.
        config: A TOML profile.
        progress: A progress callback.
        **options: Settings, which override the profile.
    """
    settings = Settings.load(config, **options)
    source = resolve_database_input(db)
    entries = [] if queries is None else load_queries(queries, settings, progress).entries
    query_lengths = [len(entry.chain) for entry in entries]
    target_count = count_sources(source.paths, progress) if source.database is None else len(source.database)
    shard_count = ceil(target_count / SHARD_SIZE) if source.database is None else len(source.database.shards)
    is_filtered = embed and not settings.exhaustive and settings.fnr > 0
    extractors: Sequence[FeatureExtractor] = []
    if query_lengths:
        settings.make_engine()
    if is_filtered and query_lengths:
        extractors = open_calibration(settings).sequence.target_extractors
    elif is_filtered:
        extractors = select_extractors(settings, None)
    stages = {}
    if source.database is None:
        stages["import"] = _estimate_cost(shard_count, target_count, costs.IMPORT, BYTES_PER_ITEM["import"])
    elif query_lengths:
        check_features(source.database, extractors)
    for extractor in extractors:
        if source.database is None or not has_features(source.database, extractor):
            stage = get_stage_name(extractor)
            seconds = extractor.seconds_per_chain if isfinite(extractor.seconds_per_chain) else costs.EMBED
            stages[stage] = _estimate_cost(shard_count, target_count, seconds, BYTES_PER_ITEM[stage])
    if only is not None:
        target_count = len(read_id_selection(only).positions)
        shard_count = ceil(target_count / SHARD_SIZE)
    if query_lengths:
        stages |= _estimate_search_stages(settings, query_lengths, target_count, shard_count, is_filtered=is_filtered)
    return Forecast(len(query_lengths), target_count, stages, _render_job_scripts(settings, Path(out).absolute()))


def _estimate_search_stages(
    settings: Settings, query_lengths: list[int], target_count: int, shard_count: int, *, is_filtered: bool
) -> dict[str, Cost]:
    pair_count = len(query_lengths) * target_count
    relative_length = sum(query_lengths) / len(query_lengths) / costs.TYPICAL_LENGTH
    task_count = ceil(len(query_lengths) / QUERY_BLOCK_SIZE) * shard_count
    direction_count = 2 if settings.two_way else 1
    alignment_seconds = relative_length * costs.ALIGN[settings.engine] * direction_count
    aligned_fraction = ALIGNED_FRACTION if is_filtered else 1
    stages = {}
    if is_filtered:
        stages["select"] = _estimate_cost(task_count, pair_count, costs.SELECT, BYTES_PER_ITEM["select"])
        alignment_seconds *= costs.CANDIDATE
    alignment_count = aligned_fraction * pair_count
    batches_per_shard = ceil(min(target_count, SHARD_SIZE) / settings.batch_size)
    max_task_size = get_pairs_per_task(settings.engine, alignment_count)
    batch_count = max(task_count * batches_per_shard, ceil(alignment_count / max_task_size))
    bytes_per_alignment = min(HIT_FRACTION / aligned_fraction, 1) * BYTES_PER_HIT
    stages["align"] = _estimate_cost(batch_count, alignment_count, alignment_seconds, bytes_per_alignment)
    return stages


def _estimate_cost(task_count: int, item_count: float, seconds_per_item: float, bytes_per_item: float) -> Cost:
    return Cost(task_count, item_count * seconds_per_item / 3600, item_count * bytes_per_item / 1e9)


def _render_job_scripts(settings: Settings, run_directory: Path) -> dict[str, str]:
    if not settings.pools:
        return {}
    from prefilter.cluster.queues import SchedulerEndpoint, build_job_script

    key_directory = run_directory / PRIVATE_DIRECTORY
    endpoint = SchedulerEndpoint("tls://DRIVER:PORT", key_directory / "certificate.pem", key_directory / "key.pem")
    return {
        name: build_job_script(settings, pool, name, endpoint, run_directory / LOG_DIRECTORY / f"{name}.log")
        for name, pool in settings.pools.items()
    }
