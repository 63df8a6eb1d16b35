"""An ordered sequence of filters, and the stage in which each runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import dali_wrappers
from prefilter import __version__
from prefilter.database import Database, FeatureExtractor, Shard
from prefilter.filters.base import PairFilter, ShardFiles
from prefilter.filters.screen import ScreenFilter
from prefilter.storage.files import compute_cache_key


@dataclass(frozen=True)
class FilterSequence:
    """The filters of a search or a calibration. With none, a search is exhaustive."""

    filters: Sequence[PairFilter] = ()
    aligns_natively: bool = True
    """Whether the search's engine is the native one, whose work a final screen can share."""

    def __len__(self) -> int:
        return len(self.filters)

    @property
    def names(self) -> list[str]:
        return [pair_filter.name for pair_filter in self.filters]

    @property
    def exit_filter(self) -> ScreenFilter | None:
        """The last filter, if it runs inside the `align` stage as early exits."""
        last = self.filters[-1]
        return last if self.aligns_natively and isinstance(last, ScreenFilter) else None

    @property
    def selection_filters(self) -> Sequence[PairFilter]:
        """The filters that run in the `select` stage."""
        return self.filters if self.exit_filter is None else self.filters[:-1]

    @property
    def fingerprints(self) -> dict[str, str]:
        return {pair_filter.name: pair_filter.fingerprint for pair_filter in self.filters}

    @property
    def cache_key(self) -> str:
        """Changes whenever a score could, also through the code of the aligner."""
        keys = {pair_filter.name: pair_filter.cache_key for pair_filter in self.filters}
        return compute_cache_key(__version__, keys, dali_wrappers.NativeEngine().fingerprint)

    @property
    def target_extractors(self) -> list[FeatureExtractor]:
        return _deduplicate([pair_filter.target_extractor for pair_filter in self.filters])

    @property
    def query_extractors(self) -> list[FeatureExtractor]:
        return _deduplicate([pair_filter.query_extractor for pair_filter in self.filters])

    def was_trained_on(self, ids: Sequence[str], sequences: Sequence[str]) -> NDArray[np.bool_]:
        """Return which of the chains with these `ids` and `sequences` any filter was trained on."""
        return np.any([pair_filter.was_trained_on(ids, sequences) for pair_filter in self.filters], axis=0)

    def list_query_files(self, queries: Database, block: Shard) -> ShardFiles:
        """Return the chain and feature files of one `block` of `queries`."""
        return ShardFiles.from_shard(queries, block, self.query_extractors)

    def list_target_files(self, targets: Database, shard: Shard) -> ShardFiles:
        """Return the chain and feature files of one `shard` of `targets`."""
        return ShardFiles.from_shard(targets, shard, self.target_extractors)

    def compute_threshold_offsets(self, queries: Database, block: Shard) -> NDArray[np.float32]:
        """Return the offsets of the queries in one `block` of `queries`, shape (queries, filters)."""
        files = self.list_query_files(queries, block)
        columns = [pair_filter.compute_threshold_offsets(files) for pair_filter in self.filters]
        return np.column_stack([np.broadcast_to(column, block.entry_count) for column in columns]).astype(np.float32)


def _deduplicate(extractors: Sequence[FeatureExtractor | None]) -> list[FeatureExtractor]:
    return list({extractor.fingerprint: extractor for extractor in extractors if extractor is not None}.values())
