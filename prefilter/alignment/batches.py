"""Cutting the pairs of a search space into alignment tasks."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import dali_wrappers
from dali_wrappers import Engine
from prefilter import __version__
from prefilter.alignment.result_file import compute_row_key
from prefilter.alignment.tasks import Batch, align_batch
from prefilter.database import Database, Shard
from prefilter.execution import costs
from prefilter.execution.runner import Runner
from prefilter.execution.tasks import Task
from prefilter.storage.files import compute_cache_key

PAIRS_PER_TASK = 10_000
"""With many queries a batch has fewer targets, so that workers finish together and an interruption loses little."""

SMALL_STAGE_PAIR_COUNT = 80_000
PAIRS_PER_SMALL_TASK = {"native": 2000, "dalilite": 100}
"""A stage with fewer pairs has smaller tasks, by engine, or it would leave most of a laptop's cores idle."""


def get_pairs_per_task(engine_name: str, pair_count: float) -> int:
    """Return the maximum size of a task in a stage of `pair_count` pairs for the engine `engine_name`."""
    return PAIRS_PER_SMALL_TASK[engine_name] if pair_count < SMALL_STAGE_PAIR_COUNT else PAIRS_PER_TASK


def create_alignment_task(
    function: Callable[..., None], arguments: tuple[Any, ...], output_path: Path, pair_count: int, engine: Engine
) -> Task:
    """Return the task `function(*arguments, output_path)`, which aligns `pair_count` pairs with `engine`."""
    is_native = engine.name == "native"
    # A thread that waits for DaliLite could not be stopped, so DaliLite always runs on workers.
    cost = costs.CANDIDATE * costs.ALIGN["native"] if is_native else None
    setup = dali_wrappers.warm_up
    return Task(function, arguments, output_path, pair_count, cost=cost, setup=setup, handles_failures=not is_native)


class BlockShardPair(NamedTuple):
    """A block of queries, a shard of targets, and which of their pairs are aligned."""

    block: Shard
    shard: Shard
    pair_count: int
    pair_table: Path | None = None
    """As in `Batch`."""


class SearchSpace(NamedTuple):
    """Blocks of queries against a database, and the directory for the tasks' files."""

    queries: Database
    targets: Database
    work_directory: Path

    def list_all_pairs(self) -> list[BlockShardPair]:
        """Return every block with every shard."""
        return [
            BlockShardPair(block, shard, block.entry_count * shard.entry_count)
            for block in self.queries.shards
            for shard in self.targets.shards
        ]

    def align_pairs(
        self,
        block_shard_pairs: Sequence[BlockShardPair],
        engine: Engine,
        min_z: float | None,
        runner: Runner,
        stage: str = "align",
        *,
        batch_size: int,
    ) -> dict[Shard, dict[Shard, list[Path]]]:
        """Run the alignments, and return the paths of the result files by block and shard.

        Args:
            block_shard_pairs: What to align.
            engine: The aligner.
            min_z: The lowest Z of a pair that is written, or None for all.
            runner: It runs the tasks.
            stage: The name under which they are timed and shown.
            batch_size: The maximum number of targets in a task.
        """
        result_paths: dict[Shard, dict[Shard, list[Path]]] = {block: {} for block in self.queries.shards}
        method_key = compute_cache_key(__version__, compute_row_key(), engine.fingerprint, min_z)
        total_count = sum(item.pair_count for item in block_shard_pairs)
        task_size = get_pairs_per_task(engine.name, total_count)

        def generate_tasks() -> Iterator[Task]:
            for block, shard, pair_count, pair_table in block_shard_pairs:
                if not pair_count:
                    continue
                row_count = max(1, min(batch_size, task_size * shard.entry_count // pair_count))
                input_key = compute_cache_key(
                    method_key, block.checksum, shard.checksum, pair_table and pair_table.name
                )
                paths = self.queries.get_shard_path(block), self.targets.get_shard_path(shard)
                for start in range(0, shard.entry_count, row_count):
                    stop = min(start + row_count, shard.entry_count)
                    output_path = (
                        self.work_directory / "results" / f"{compute_cache_key(input_key, start, stop)}.parquet"
                    )
                    result_paths[block].setdefault(shard, []).append(output_path)
                    arguments = engine, Batch(*paths, range(start, stop), pair_table), min_z
                    item_count = pair_count * stop // shard.entry_count - pair_count * start // shard.entry_count
                    yield create_alignment_task(align_batch, arguments, output_path, item_count, engine)

        runner.run_stage(stage, generate_tasks(), total_count)
        return result_paths
