"""The prefiltered search: the stages `select`, `draw`, `align` and `audit`, repeated after a failed audit."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from dali_wrappers import Engine
from prefilter.alignment.batches import SearchSpace, create_alignment_task, get_pairs_per_task
from prefilter.alignment.hit_table import PAIR_RESULT_SCHEMA
from prefilter.alignment.result_file import compute_row_key, read_counts
from prefilter.calibration.query_categories import classify_block
from prefilter.calibration.thresholds import CategoryThresholds
from prefilter.cascade.candidate_alignment import CandidateBatch, align_candidates
from prefilter.cascade.candidate_selection import CandidateSelection, read_selections, select_candidates
from prefilter.cascade.partitions import choose_task_size, partition_shards, split_targets
from prefilter.cascade.query_state import QueryState, SearchTarget
from prefilter.cascade.scoring import write_scores
from prefilter.cluster.settings import ALIGN_POOL, GPU_POOL
from prefilter.database import Shard
from prefilter.execution.runner import Runner
from prefilter.execution.tasks import Task
from prefilter.filters.sequence import FilterSequence
from prefilter.storage.files import compute_cache_key
from prefilter.storage.merge import group_rows_by_query

log = logging.getLogger(__name__)

DRAW_SECONDS_PER_PAIR = 2e-7
MAX_AUDIT_ROWS_IN_MEMORY = 1_000_000

_AUDIT_SCHEMA = pa.schema(map(PAIR_RESULT_SCHEMA.field, ["query", "z", "identical", "audit_rate"]))

ActiveQueries = dict[Shard, dict[int, QueryState]]
"""By block and row."""


class CascadeResult(NamedTuple):
    """The result files of each block, and the final state of each query by id."""

    result_paths: dict[Shard, list[Path]]
    queries: dict[str, QueryState]


class _Partition(NamedTuple):
    """Consecutive shards, and the file of their scores against one block."""

    shards: Sequence[Shard]
    scores: Path


@dataclass(frozen=True)
class Cascade:
    """Runs a prefiltered search of `space`. The features of its queries and targets must exist."""

    space: SearchSpace
    sequence: FilterSequence
    engine: Engine
    runner: Runner
    audit: float
    """The size of the audit's sample, as a fraction of the selected pairs."""
    batch_size: int
    min_stored_z: float
    """The lowest Z of a pair that is written to a result file."""

    def run_search(self, thresholds: Mapping[str, CategoryThresholds], target: SearchTarget) -> CascadeResult:
        """Search until each query has passed its audit, starting from the `thresholds` of its category."""
        with self.runner.time_stage("select"):
            active = {block: self._create_states(block, thresholds, target) for block in self.space.queries.shards}
        result = CascadeResult(
            defaultdict(list), {state.id: state for rows in active.values() for state in rows.values()}
        )
        level = 1
        while active:
            for block, paths in self._run_level(active, level).items():
                result.result_paths[block] += paths
            active = _drop_empty_blocks(
                {
                    block: {row: state for row, state in rows.items() if not state.is_finished}
                    for block, rows in active.items()
                }
            )
            level += 1
            if active:
                log.info("%d queries failed the audit, and are searched with looser thresholds", _count_queries(active))
        return result

    def _create_states(
        self, block: Shard, thresholds: Mapping[str, CategoryThresholds], target: SearchTarget
    ) -> dict[int, QueryState]:
        categories = classify_block(self.space.queries, block)
        offsets = self.sequence.compute_threshold_offsets(self.space.queries, block)
        return {
            row: QueryState(query_id, category, thresholds[category], offsets[row], target)
            for row, (query_id, category) in enumerate(categories.items())
        }

    def _run_level(self, active: ActiveQueries, level: int) -> dict[Shard, list[Path]]:
        """Run one relaxation level: one pass, or in a top-N search as many as each query needs."""
        suffix = "" if level == 1 else f", level {level}"
        partitions = self._run_select(active, f"select{suffix}")
        result_paths: dict[Shard, list[Path]] = defaultdict(list)
        while active:
            selections, pair_counts = self._run_draw(active, partitions, f"draw{suffix}")
            pass_paths = self._run_align(selections, pair_counts, partitions, level, f"align{suffix}")
            with self.runner.time_stage("audit"):
                for block, rows in active.items():
                    _record_passes(rows, selections[block], pass_paths[block])
                    result_paths[block] += pass_paths[block]
            active = _drop_empty_blocks(
                {block: {row: state for row, state in rows.items() if state.passes} for block, rows in active.items()}
            )
        return result_paths

    def _run_select(self, active: ActiveQueries, stage: str) -> dict[Shard, list[_Partition]]:
        filters = self.sequence.selection_filters
        seconds_per_pair = sum(pair_filter.seconds_per_pair for pair_filter in filters)
        targets = self.space.targets
        partitions: dict[Shard, list[_Partition]] = defaultdict(list)

        def generate_tasks() -> Iterator[Task]:
            for block, rows in active.items():
                # The last filter scores all that reaches it, since `draw` ranks by that score.
                thresholds = {
                    row: (*state.compute_thresholds()[: len(filters) - 1], -float("inf")) for row, state in rows.items()
                }
                block_key = compute_cache_key(self._method_key, block.checksum, thresholds)
                query_files = self.sequence.list_query_files(self.space.queries, block)
                for shards in partition_shards(targets.shards, len(rows), seconds_per_pair):
                    path = self._get_work_path("selected", block_key, [shard.checksum for shard in shards])
                    partitions[block].append(_Partition(shards, path))
                    target_files = [self.sequence.list_target_files(targets, shard) for shard in shards]
                    pair_count = len(rows) * sum(shard.entry_count for shard in shards)
                    arguments = filters, query_files, target_files, thresholds
                    yield Task(write_scores, arguments, path, pair_count, cost=seconds_per_pair)

        pool = GPU_POOL if any(pair_filter.uses_gpu for pair_filter in filters) else ALIGN_POOL
        self.runner.run_stage(stage, generate_tasks(), _count_queries(active) * len(targets), pool)
        return partitions

    def _run_draw(
        self, active: ActiveQueries, partitions: Mapping[Shard, list[_Partition]], stage: str
    ) -> tuple[dict[Shard, dict[int, CandidateSelection]], dict[Shard, dict[Shard, int]]]:
        """Return, for each block, the selection of each query row and the number of pairs to align in each shard."""
        shards = self.space.targets.shards
        shard_sizes = [shard.entry_count for shard in shards]
        tasks = {}
        for block, rows in active.items():
            score_paths = [partition.scores for partition in partitions[block]]
            requests = {row: state.build_request() for row, state in rows.items()}
            arguments = shard_sizes, len(self.sequence.selection_filters), requests, self.audit
            path = self._get_work_path("drawn", [path.name for path in score_paths], arguments)
            cost = DRAW_SECONDS_PER_PAIR * sum(shard_sizes)
            tasks[block] = Task(select_candidates, (score_paths, *arguments), path, len(rows), cost=cost)
        self.runner.run_stage(stage, tasks.values(), _count_queries(active))
        selections = {}
        pair_counts = {}
        for block, task in tasks.items():
            selections[block], counts = read_selections(task.output_path)
            pair_counts[block] = dict(zip(shards, counts.tolist(), strict=True))
        return selections, pair_counts

    def _run_align(
        self,
        selections: Mapping[Shard, dict[int, CandidateSelection]],
        pair_counts: Mapping[Shard, dict[Shard, int]],
        partitions: Mapping[Shard, list[_Partition]],
        level: int,
        stage: str,
    ) -> dict[Shard, list[Path]]:
        """Return the result files of each block."""
        total = sum(sum(counts.values()) for counts in pair_counts.values())
        outputs: dict[Shard, list[Path]] = defaultdict(list)

        def generate_tasks() -> Iterator[Task]:
            for block, rows in selections.items():
                plans = {row: selection.plan for row, selection in rows.items()}
                block_key = compute_cache_key(
                    self._method_key, self.engine.fingerprint, self.min_stored_z, plans, level
                )
                task_size = choose_task_size(total, len(rows), get_pairs_per_task(self.engine.name, total))
                for shards, score_path in partitions[block]:
                    sizes = [shard.entry_count for shard in shards]
                    counts = [pair_counts[block][shard] for shard in shards]
                    files = [(self.space.targets.get_shard_path(shard), shard.entry_count) for shard in shards]
                    for targets, pair_count in split_targets(sizes, counts, task_size, self.batch_size):
                        path = self._get_work_path("results", block_key, score_path.name, targets.start, targets.stop)
                        outputs[block].append(path)
                        batch = CandidateBatch(
                            self.space.queries.get_shard_path(block), score_path, files, targets, plans, level
                        )
                        arguments = self.engine, self.sequence, batch, self.min_stored_z
                        yield create_alignment_task(align_candidates, arguments, path, pair_count, self.engine)

        self.runner.run_stage(stage, generate_tasks(), total)
        return outputs

    @cached_property
    def _method_key(self) -> str:
        return compute_cache_key(compute_row_key(), self.sequence.cache_key)

    def _get_work_path(self, directory: str, *inputs: object) -> Path:
        return self.space.work_directory / directory / f"{compute_cache_key(*inputs)}.parquet"


def _record_passes(
    states: Mapping[int, QueryState], selections: Mapping[int, CandidateSelection], result_paths: Sequence[Path]
) -> None:
    counts = read_counts(result_paths)
    query_ids = [state.id for state in states.values()]
    tables = group_rows_by_query(query_ids, result_paths, _AUDIT_SCHEMA, MAX_AUDIT_ROWS_IN_MEMORY)
    for (row, state), (_, table) in zip(states.items(), tables, strict=True):
        state.record_pass(selections[row], table, counts)


def _drop_empty_blocks(active: ActiveQueries) -> ActiveQueries:
    return {block: rows for block, rows in active.items() if rows}


def _count_queries(active: ActiveQueries) -> int:
    return sum(map(len, active.values()))
