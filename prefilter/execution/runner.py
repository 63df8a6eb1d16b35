"""The task loop: runs the tasks of a stage whose outputs are missing, on either executor."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from math import inf
from pathlib import Path
from queue import Empty, SimpleQueue
from types import TracebackType
from typing import TYPE_CHECKING, Self

from prefilter import blas
from prefilter.cluster.settings import ALIGN_POOL, ClusterSettings
from prefilter.errors import PrefilterError
from prefilter.execution.executors import BatchFuture, DaskExecutor, Executor, InProcessExecutor, TaskBatch
from prefilter.execution.status_writer import StageProgress, StatusWriter
from prefilter.execution.tasks import Task
from prefilter.progress import Progress, notebook_progress

if TYPE_CHECKING:
    from prefilter.cluster.workers import Workers

log = logging.getLogger(__name__)

MAX_BATCH_SECONDS = 5.0
"""Short tasks are batched up to this duration, because each Dask submission costs the driver milliseconds."""

MIN_BATCHES_PER_WORKER = 8
"""Batches stay small enough for the workers of a stage to finish at about the same time."""

MAX_PENDING_PER_WORKER = 4
"""Limits the unfinished batches, so that the driver's memory does not grow with the number of tasks."""

MAX_ATTEMPTS = 5

POLL_INTERVAL = 1.0
"""Seconds between polls of the workers and updates of the status file."""

STARTUP_POLL_INTERVAL = 0.05
"""Seconds between polls while local workers start."""

WAITING_LOG_INTERVAL = 60.0
"""Seconds between log messages while no worker is connected."""


class Runner:
    """Runs and times the stages of one command. As a context manager, it owns the workers and the status file.

    The cluster starts when a stage first needs it. Until then, a stage that is estimated to take less than
    `quick_seconds` of CPU time runs in threads of this process.

    Args:
        cluster_settings: Where tasks run.
        progress: Receives each stage's progress; None selects the notebook progress bar.
        output_directory: Must stay locked by the caller while the runner is entered.

    Attributes:
        wall_seconds: Wall time by stage.
        cpu_seconds: CPU time of the tasks, by stage.
        task_counts: The numbers of tasks `run` and `reused`, by stage.
    """

    def __init__(self, cluster_settings: ClusterSettings, progress: Progress | None, output_directory: Path) -> None:
        self.settings = cluster_settings
        self.progress = progress or notebook_progress
        self.wall_seconds: dict[str, float] = defaultdict(float)
        self.cpu_seconds: dict[str, float] = defaultdict(float)
        self.task_counts: dict[str, Counter[str]] = defaultdict(lambda: Counter(run=0, reused=0))
        self._output_directory = output_directory
        self._status_writer = StatusWriter(output_directory)
        self._in_process_limit = cluster_settings.quick_seconds if cluster_settings.uses_local_workers else 0
        self._in_process_executor: InProcessExecutor | None = None
        self._cluster_stack = ExitStack()
        self._workers: Workers | None = None
        self._timed_stage: str | None = None
        self._timer_start = time.perf_counter()
        self._next_poll_time = 0.0

    def __enter__(self) -> Self:
        if self._status_writer.was_interrupted():
            self._in_process_limit = 0  # A structure may have crashed the driver; workers survive that.
        self._status_writer.write_status()
        return self

    def __exit__(self, error_type: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._in_process_executor is not None:
            self._in_process_executor.close()
        self.release_workers()
        if error is None:
            self._status_writer.finish_command("finished")
        else:
            with suppress(OSError):  # A full disk may be the cause of `error`.
                self._status_writer.finish_command(
                    f"failed: {error}" if isinstance(error, Exception) else "interrupted"
                )

    @contextmanager
    def time_stage(self, name: str) -> Iterator[None]:
        """Add the block's wall time, less that of nested stages, to `wall_seconds[name]`."""
        outer_stage = self._switch_timer(name)
        try:
            yield
        finally:
            self._switch_timer(outer_stage)

    def should_run_in_process(self, cpu_seconds: float) -> bool:
        """Return whether a stage with an estimated cost of `cpu_seconds` runs without Dask workers."""
        return self._workers is None and cpu_seconds < self._in_process_limit

    def start_workers(self, task_count: int, pool: str = ALIGN_POOL) -> None:
        """Request workers in `pool` for `task_count` concurrent tasks, without waiting for them."""
        self._open_workers().request_workers(pool, task_count)

    def release_workers(self) -> None:
        """Stop the cluster. A later stage starts a new one if it needs workers."""
        with self.time_stage("stop"):
            self._workers = None
            self._cluster_stack.close()

    def run_stage(self, stage: str, tasks: Iterable[Task], total_item_count: int, pool: str = ALIGN_POOL) -> None:
        """Run the `tasks` that have no finished output.

        Args:
            stage: The name in progress reports, timings and the trace.
            tasks: Consumed lazily. The cost of the first unfinished task selects the executor for all.
            total_item_count: The sum of the tasks' `item_count`.
            pool: The worker pool, if the stage runs on workers.

        Raises:
            PrefilterError: If no worker can start, or `MAX_ATTEMPTS` workers die on one task.
        """
        with self.time_stage(stage):
            progress = self._status_writer.begin_stage(stage, total_item_count)
            self.progress(stage, 0, total_item_count)
            unfinished_tasks = self._skip_finished(tasks, progress)
            first_task = next(unfinished_tasks, None)
            if first_task is not None:
                executor = self._select_executor(first_task, total_item_count, pool)
                with blas.limit_to_one_thread():
                    self._run_tasks(chain([first_task], unfinished_tasks), executor, progress)
            self._status_writer.flush_trace()

    def _open_workers(self) -> "Workers":
        if self._workers is None:
            with self.time_stage("start"):
                from prefilter.cluster.workers import open_workers

                context = open_workers(self.settings, self._output_directory, self._status_writer.get_status)
                self._workers = self._cluster_stack.enter_context(context)
        return self._workers

    def _select_executor(self, task: Task, total_item_count: int, pool: str) -> Executor:
        if task.cost is None or not self.should_run_in_process(task.cost * total_item_count):
            return DaskExecutor(self._open_workers(), pool, self.settings.task_timeout)
        if self._in_process_executor is None:
            self._in_process_executor = InProcessExecutor(self.settings.local_worker_count, self.settings.task_timeout)
        return self._in_process_executor

    def _skip_finished(self, tasks: Iterable[Task], progress: StageProgress) -> Iterator[Task]:
        for task in tasks:
            metadata = task.read_finished_metadata()
            if metadata is None:
                yield task
            else:
                self.task_counts[progress.name]["reused"] += 1
                self._status_writer.record_reused_task(task, metadata)
                self.progress(progress.name, progress.done_count, progress.total_count)

    def _run_tasks(self, tasks: Iterable[Task], executor: Executor, progress: StageProgress) -> None:
        pending: dict[BatchFuture, TaskBatch] = {}
        finished: SimpleQueue[BatchFuture] = SimpleQueue()
        retries: list[TaskBatch] = []
        batches = _batch_tasks(tasks, executor, progress)
        try:
            while True:
                while len(pending) <= MAX_PENDING_PER_WORKER * max(executor.worker_count, 1):
                    batch = retries.pop() if retries else next(batches, None)
                    if batch is None:
                        break
                    backlog = max(len(pending) + 1, progress.remaining_count // max(batch.item_count, 1))
                    future = executor.submit_batch(batch, backlog)
                    pending[future] = batch
                    future.add_done_callback(finished.put)
                if not pending:
                    return
                future = self._wait_for_batch(executor, finished, progress.name)
                retries += self._record_batch(pending.pop(future), future, executor, progress)
        finally:
            for future in pending:
                future.cancel()  # An external cluster would otherwise keep running them.

    def _record_batch(
        self, batch: TaskBatch, future: BatchFuture, executor: Executor, progress: StageProgress
    ) -> list[TaskBatch]:
        """Record a finished batch. If its worker died, return a new batch for each of its unfinished tasks."""
        batch_metrics = executor.collect_metrics(future)
        if batch_metrics is None:
            if batch.attempt == MAX_ATTEMPTS:
                raise PrefilterError(
                    f"{MAX_ATTEMPTS} workers died on one task of the {batch.stage} stage, possibly out of memory;"
                    " finished tasks are saved, so run the command again with more memory or fewer --workers"
                )
            unfinished_tasks = self._skip_finished(batch.tasks, progress)
            return [TaskBatch(batch.stage, [task], batch.attempt + 1) for task in unfinished_tasks]
        for task, metrics in zip(batch.tasks, batch_metrics, strict=True):
            self.cpu_seconds[batch.stage] += metrics.cpu_seconds
            self.task_counts[batch.stage]["run"] += 1
            self._status_writer.record_finished_task(task, batch.attempt, metrics)
        self._status_writer.flush_trace()
        self.progress(batch.stage, progress.done_count, progress.total_count)
        return []

    def _wait_for_batch(self, executor: Executor, finished: SimpleQueue[BatchFuture], stage: str) -> BatchFuture:
        """Poll the workers until a batch finishes. Time without any worker counts as the `start` stage."""
        next_log_time = time.monotonic() + WAITING_LOG_INTERVAL
        while True:
            now = time.monotonic()
            if now >= self._next_poll_time:
                self._next_poll_time = now + POLL_INTERVAL
                self._status_writer.worker_description = executor.poll_workers()
                self._status_writer.write_status()
            elif not executor.worker_count:
                executor.poll_workers()
            if executor.worker_count:
                next_log_time = now + WAITING_LOG_INTERVAL
            elif now >= next_log_time:
                next_log_time = now + WAITING_LOG_INTERVAL
                log.info("Waiting. %s", self._status_writer.worker_description)
            timeout = POLL_INTERVAL if executor.worker_count or self.settings.pools else STARTUP_POLL_INTERVAL
            with self.time_stage(stage if executor.worker_count else "start"), suppress(Empty):
                return finished.get(timeout=timeout)

    def _switch_timer(self, stage: str | None) -> str | None:
        """Start timing `stage`, and return the stage that was being timed."""
        now = time.perf_counter()
        previous_stage = self._timed_stage
        if previous_stage is not None:
            self.wall_seconds[previous_stage] += now - self._timer_start
        self._timed_stage = stage
        self._timer_start = now
        return previous_stage


def _batch_tasks(tasks: Iterable[Task], executor: Executor, progress: StageProgress) -> Iterator[TaskBatch]:
    """Group consecutive tasks, by their measured duration once a task has finished and by `cost` until then."""
    batch_tasks: list[Task] = []
    item_count = 0
    for task in tasks:
        batch_tasks.append(task)
        item_count += task.item_count
        seconds_per_item = progress.seconds_per_item or task.cost
        seconds = inf if seconds_per_item is None else item_count * seconds_per_item
        min_batch_count = MIN_BATCHES_PER_WORKER * executor.max_worker_count
        if seconds >= MAX_BATCH_SECONDS or item_count * min_batch_count >= progress.total_count:
            yield TaskBatch(progress.name, batch_tasks)
            batch_tasks = []
            item_count = 0
    if batch_tasks:
        yield TaskBatch(progress.name, batch_tasks)
