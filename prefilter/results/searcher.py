"""The steps of a search between reading its inputs and summarizing it: aligning, iterating and ranking."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from math import inf
from pathlib import Path

from dali_wrappers import HIT_Z, Engine
from prefilter.alignment.batches import SearchSpace
from prefilter.alignment.hit_table import list_alignment_columns
from prefilter.calibration.loading import CalibratedFilters
from prefilter.cascade.query_state import SearchTarget
from prefilter.cascade.runner import Cascade, CascadeResult
from prefilter.database import Database, read_ids
from prefilter.execution.runner import Runner
from prefilter.ingest.features import extract_query_features
from prefilter.ingest.query_blocks import import_blocks
from prefilter.inputs import Entry
from prefilter.progress import track_progress
from prefilter.results.iterations import RESULT_COLUMNS, Iterations
from prefilter.results.ranking import (
    BlockResults,
    HitExtension,
    HitOutputOptions,
    RankingSummary,
    read_query_results,
    write_ranked_hits,
)
from prefilter.settings import Settings


@dataclass(frozen=True)
class Searcher:
    """Searches `targets`, whose features exist, and writes the hit table beside `work_directory`."""

    targets: Database
    work_directory: Path
    calibrated: CalibratedFilters | None
    """None if every pair is aligned."""
    engine: Engine
    runner: Runner
    settings: Settings

    def search_queries(self, entries: Sequence[Entry]) -> tuple[Database, CascadeResult]:
        """Align the queries `entries` with their candidates, and return their blocks and results."""
        settings = self.settings
        calibrated = self.calibrated
        blocks = import_blocks(entries, self.work_directory / "queries", self.runner)
        space = SearchSpace(blocks, self.targets, self.work_directory)
        min_stored_z = min(settings.min_z, HIT_Z)  # The elbow is that of all hits, whichever are listed.
        if calibrated is not None:
            thresholds = calibrated.compute_thresholds(settings, settings.fnr, len(self.targets))
            if not all(category.drops_nothing for category in thresholds.values()):
                extract_query_features(blocks, calibrated.sequence.query_extractors, self.runner)
                cascade = Cascade(
                    space,
                    calibrated.sequence,
                    self.engine,
                    self.runner,
                    settings.audit,
                    settings.batch_size,
                    min_stored_z,
                )
                return blocks, cascade.run_search(
                    thresholds, SearchTarget.from_settings(settings, calibrated, len(self.targets))
                )
        pairs = space.list_all_pairs()
        paths = space.align_pairs(pairs, self.engine, min_stored_z, self.runner, batch_size=settings.batch_size)
        result_paths = {block: list(chain.from_iterable(by_shard.values())) for block, by_shard in paths.items()}
        return blocks, CascadeResult(result_paths, {})

    def iterate_search(
        self, blocks: Database, result: CascadeResult, iterations: Iterations, iteration_count: int
    ) -> tuple[Database, CascadeResult]:
        """Continue from the `blocks` and `result` of the first iteration, and return those of all iterations.

        The search ends after `iteration_count` iterations, or when `iterations` has no strong new hit.
        """
        self._record_iteration(blocks, result, iterations)
        for _ in range(1, iteration_count):
            entries = iterations.read_next_queries()
            if not entries:
                break
            new_blocks, new_result = self.search_queries(entries)
            self._record_iteration(new_blocks, new_result, iterations)
            blocks = replace(blocks, shards=blocks.shards + new_blocks.shards)
            result = CascadeResult(result.result_paths | new_result.result_paths, result.queries | new_result.queries)
        return blocks, result

    def rank_hits(self, blocks: Database, result: CascadeResult, extensions: Sequence[HitExtension]) -> RankingSummary:
        """Write the hit table of the queries in `blocks` from their `result`, with the columns of `extensions`."""
        settings = self.settings
        covered_z = -inf
        has_elbow = True
        if self.calibrated is not None and result.queries:
            covered_z = self.calibrated.get_min_z(settings) if self.calibrated.calibration.is_on_dali_hits else inf
            has_elbow = not self.calibrated.is_top_search(settings)
        optional_columns = list_alignment_columns(max_alignments=settings.max_alignments, circular=settings.circular)
        return write_ranked_hits(
            track_progress(_list_block_results(blocks, result), "score", len(blocks.shards), self.runner.progress),
            _get_last_levels(result),
            HitOutputOptions(
                settings.min_z,
                covered_z,
                settings.max_hits,
                settings.top,
                has_elbow,
                settings.rank_by,
                optional_columns,
            ),
            self.work_directory.parent,
            extensions,
        )

    def _record_iteration(self, blocks: Database, result: CascadeResult, iterations: Iterations) -> None:
        last_levels = _get_last_levels(result)
        with self.runner.time_stage("score"):
            iterations.record_results(
                item
                for block in _list_block_results(blocks, result)
                for item in read_query_results(block, last_levels, RESULT_COLUMNS)
            )


def _list_block_results(blocks: Database, result: CascadeResult) -> Iterator[BlockResults]:
    return ((read_ids(blocks.get_shard_path(block)), result.result_paths[block]) for block in blocks.shards)


def _get_last_levels(result: CascadeResult) -> dict[str, int]:
    return {query_id: len(state.levels) for query_id, state in result.queries.items()}
