"""The thorough Z and the filters' scores of every pair of held-out queries and targets."""

import logging
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from benchmarks import datasets
from benchmarks.cascade import held_out
from dali_wrappers import HIT_Z, PreparedChain
from dali_wrappers.native import CHECKPOINT_COUNT, VERSION, align_with_exits
from prefilter.calibration.query_categories import classify_block
from prefilter.calibration.thresholds import TrueHitScores
from prefilter.database import Database
from prefilter.execution.runner import Runner
from prefilter.filters import score_with_filters, screen
from prefilter.filters.containment import SequencePattern
from prefilter.filters.registry import create_sequence, list_default_filters
from prefilter.filters.sequence import FilterSequence
from prefilter.ingest.features import extract_query_features
from prefilter.ingest.query_blocks import import_blocks
from prefilter.inputs import Entry
from prefilter.settings import Settings
from prefilter.storage.files import compute_cache_key, write_atomically

log = logging.getLogger(__name__)

TARGET_Z = Settings().target_z


def get_cascade_directory(options: Namespace) -> Path:
    """Return where the cascade's benchmarks keep their intermediate results."""
    return options.out.absolute() / "cascade"


@contextmanager
def open_runner(options: Namespace) -> Iterator[Runner]:
    """Yield a task runner with `options.workers` workers."""
    directory = get_cascade_directory(options)
    directory.mkdir(parents=True, exist_ok=True)
    with Runner(Settings(workers=options.workers), None, directory) as runner:
        yield runner


@dataclass(frozen=True)
class Labels:
    """Arrays have the shape (queries, targets) unless stated. Alignments are cached, in one file for each query."""

    queries: Database
    targets: Database
    sequence: FilterSequence
    directory: Path

    @classmethod
    def from_split(cls, split: str, options: Namespace) -> Self:
        """Prepare the held-out queries of `split` and their targets."""
        return cls.from_entries(
            held_out.list_queries(options.data, split), held_out.list_targets(options.data, split), options
        )

    @classmethod
    def from_entries(cls, queries: list[Entry], targets: list[Entry], options: Namespace) -> Self:
        """Prepare any `queries` and `targets`, with the features of the default filters."""
        directory = get_cascade_directory(options)
        sequence = create_sequence(list_default_filters(Settings()), Settings())
        with open_runner(options) as runner:
            query_blocks = import_blocks(queries, directory / "queries", runner)
            target_blocks = import_blocks(targets, directory / "targets", runner)
            extract_query_features(query_blocks, sequence.query_extractors, runner)
            extract_query_features(target_blocks, sequence.target_extractors, runner)
        return cls(query_blocks, target_blocks, sequence, directory)

    @cached_property
    def query_chains(self) -> list[PreparedChain]:
        return datasets.read_all_chains(self.queries)

    @cached_property
    def target_chains(self) -> list[PreparedChain]:
        return datasets.read_all_chains(self.targets)

    @cached_property
    def categories(self) -> NDArray[np.str_]:
        """Shape (queries,)."""
        return np.array(
            [name for block in self.queries.shards for name in classify_block(self.queries, block).values()]
        )

    @cached_property
    def contains_query(self) -> NDArray[np.bool_]:
        sequences = pa.chunked_array([[target.chain.sequence for target in self.target_chains]])
        return np.array(
            [SequencePattern.from_chain(query.chain).match_sequences(sequences) for query in self.query_chains]
        )

    @cached_property
    def alignments(self) -> NDArray[np.float32]:
        """Shape (queries, targets, checkpoints + 1): the progress at each checkpoint, then the final Z."""
        targets_key = compute_cache_key(VERSION, [target.chain.id for target in self.target_chains])
        rows = []
        for query in self.query_chains:
            path = self.directory / "alignments" / targets_key / f"{query.chain.id}.npy"
            if not path.exists():
                log.info("Aligning %s", query.chain.id)
                no_exits = np.full((len(self.target_chains), CHECKPOINT_COUNT), -np.inf, np.float32)
                results = align_with_exits([(query, target) for target in self.target_chains], no_exits)
                with write_atomically(path) as temporary:
                    np.save(temporary, np.float32([[*result.progress, result.alignment.z] for result in results]))
            rows.append(np.load(path))
        return np.array(rows)

    @cached_property
    def z(self) -> NDArray[np.float32]:
        """0 for a target that contains the query, which counts in no figure."""
        return np.where(self.contains_query, 0, self.alignments[..., -1])

    @cached_property
    def cell_counts(self) -> NDArray[np.int64]:
        return np.outer(*([len(item.chain) for item in chains] for chains in (self.query_chains, self.target_chains)))

    @cached_property
    def token_scores(self) -> NDArray[np.float32]:
        def score_block(block, shard) -> NDArray[np.float32]:
            files = (
                self.sequence.list_query_files(self.queries, block),
                self.sequence.list_target_files(self.targets, shard),
            )
            rows = np.indices((block.entry_count, shard.entry_count))
            return score_with_filters(self.sequence.filters[:1], *files, rows.reshape(2, -1)).reshape(rows[0].shape)

        return np.block([[score_block(block, shard) for shard in self.targets.shards] for block in self.queries.shards])

    @cached_property
    def scores(self) -> NDArray[np.float32]:
        """Shape (queries, targets, 2): the token filter's score and the screen's."""
        rows = zip(self.token_scores, self.cell_counts, self.alignments, strict=True)
        screen_scores = [
            screen.compute_screen_scores(screen.compute_intercepts(token_scores, cell_counts), alignments[:, :-1])
            for token_scores, cell_counts, alignments in rows
        ]
        return np.stack([self.token_scores, screen_scores], axis=2)

    @cached_property
    def offsets(self) -> NDArray[np.float32]:
        """Shape (queries, 2)."""
        return np.vstack(
            [self.sequence.compute_threshold_offsets(self.queries, block) for block in self.queries.shards]
        )

    def collect_true_hits(self) -> dict[str, TrueHitScores]:
        """Return what `calibrate` finds for these queries and targets, by query id."""
        rows = zip(self.query_chains, self.categories.tolist(), self.z, self.scores, self.offsets, strict=True)
        return {
            query.chain.id: TrueHitScores.from_unordered(category, z[z >= HIT_Z], scores[z >= HIT_Z], offsets)
            for query, category, z, scores, offsets in rows
        }
