"""The search of a database's labeled entries, which is the same for a calibration's queries and for the user's."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dali_wrappers import HIT_Z, Engine
from prefilter import __version__
from prefilter.alignment.batches import BlockShardPair, SearchSpace
from prefilter.annotation import sampling, sequence_scores
from prefilter.annotation.calls import Pairs, PlainScores, QueryHits
from prefilter.annotation.nearest import (
    SHORTLIST_SIZE,
    NeighborLimits,
    NeighborQuery,
    PairRole,
    QueryFiles,
    ReferenceFiles,
    find_nearest_entries,
)
from prefilter.database import Database, FeatureExtractor, read_ids
from prefilter.database.sequences import read_records
from prefilter.embedders import Embedder
from prefilter.errors import InputError
from prefilter.execution import costs
from prefilter.execution.runner import Runner
from prefilter.execution.tasks import Task
from prefilter.ingest.features import extract_query_features
from prefilter.ingest.query_blocks import QUERY_BLOCK_SIZE, copy_blocks
from prefilter.inputs.fasta import Record
from prefilter.inputs.labels import MISSING_INDEX, Labels
from prefilter.results import relatedness
from prefilter.settings import LabelSettings
from prefilter.storage import parquet
from prefilter.storage.files import StrPath, compute_cache_key, compute_checksum
from prefilter.tokens.extractor import TokenExtractor
from prefilter.tokens.model import TokenModel

log = logging.getLogger(__name__)


def read_labeled_entries(database: Database, labels: Labels, labels_path: StrPath) -> pa.Table:
    """Return the `id`, `sequence`, `shard` and `row` of each entry of `database` that has a label.

    Raises:
        InputError: If there is none. The message names `labels_path`.
    """
    parts = []
    for shard_index, shard in enumerate(database.shards):
        table = parquet.read_table(database.get_shard_path(shard), ["id", "sequence"])
        table = table.append_column("shard", pa.array(np.full(len(table), shard_index)))
        table = table.append_column("row", pa.array(np.arange(len(table))))
        parts.append(table.filter(labels.get_label_indices(table["id"].to_pylist()) != MISSING_INDEX))
    entries = pa.concat_tables(parts)
    if not len(entries):
        label_id = next(iter(labels.label_index_by_id))
        entry_id = table["id"][0].as_py()
        raise InputError(
            labels_path, f"none of its ids, such as {label_id!r}, is that of an entry, such as {entry_id!r}"
        )
    if len(entries) < len(database):
        log.info("%s of the %s entries have a label", f"{len(entries):,}", f"{len(database):,}")
    return entries


class _ScoredPairs(NamedTuple):
    pairs: Pairs
    plain_pairs: Pairs
    """At least the same pairs, with their Z or similarity."""


@dataclass(frozen=True)
class ReferenceSearch:
    """Scores queries against the labeled entries of a database. An entry's index is its row in `entries`."""

    database: Database
    entries: pa.Table
    """From `read_labeled_entries`."""
    embedder: Embedder | None
    """Selects the candidates, or the shortlist of `token_model`. Without either, every entry is a candidate."""
    engine: Engine | None
    """Scores the candidates by Z. If None, their score is the embedder's similarity."""
    settings: LabelSettings
    runner: Runner
    work_directory: Path
    is_combined: bool = False
    """Whether Z is replaced by the alignment's relatedness, or the similarity combined with a sequence alignment."""
    token_model: TokenModel | None = None
    """Selects the candidates of `engine`."""

    @cached_property
    def ids(self) -> list[str]:
        return self.entries["id"].to_pylist()

    @cached_property
    def lookup(self) -> ReferenceFiles:
        """The entries as files that workers can read."""
        table_path = self.work_directory / "lookup.parquet"
        parquet.write_table(table_path, self.entries, {})
        token_extractor = TokenExtractor(self.token_model) if self.token_model else None
        vector_paths, token_paths = (
            _list_feature_paths(self.database, item) for item in (self.embedder, token_extractor)
        )
        return ReferenceFiles(table_path, vector_paths, self.token_model, token_paths)

    @cached_property
    def _index_by_id(self) -> dict[str, int]:
        return {entry_id: index for index, entry_id in enumerate(self.ids)}

    def hash_entries(self, labels: Labels) -> str:
        """Return a hash of the entries' ids, sequences and labels. Calibrations store it, so it must not change."""
        label_sets = (labels.label_sets[index] for index in labels.get_label_indices(self.ids))
        return compute_cache_key(sorted(zip(self.ids, self.entries["sequence"].to_pylist(), label_sets, strict=True)))

    def search_entries(
        self,
        sampled_indices: NDArray[np.intp],
        labels: Labels,
        hide_identity: float,
        is_trained_on: NDArray[np.bool_],
        seed: int,
    ) -> tuple[QueryHits, Pairs, Pairs]:
        """Search some entries against all others except their close homologs.

        Args:
            sampled_indices: The entries, in order of priority. Only the first of a group of close homologs is a query.
            labels: The entries' labels.
            hide_identity: The percent identity from which a pair are close homologs.
            is_trained_on: The entries in the embedder's training set, whose close homologs cannot be queries.
            seed: Selects the sample of true hits.

        Returns:
            The queries' hits, the scores of a sample of their true hits, and the hits that were hidden.
        """
        indices = np.sort(sampled_indices)
        query_ids = [self.ids[index] for index in indices]
        relative_indices = sampling.sample_relatives(query_ids, self.ids, labels, seed)
        queries = self._build_entry_queries(indices, relative_indices)
        blocks = None
        if self.engine is not None:
            entries = self.entries.take(indices).to_pylist()
            sources = [(self.database.shards[entry["shard"]], entry["row"]) for entry in entries]
            blocks = copy_blocks(self.database, sources, self.work_directory / "queries")
        token_paths = [] if blocks is None else self._encode_queries(blocks)
        paths = self._find_neighbors("compare entries", queries, token_paths=token_paths, hide_identity=hide_identity)
        homologs_by_index = dict(zip(indices.tolist(), _read_hidden_targets(paths), strict=True))
        homologs = [homologs_by_index[index] for index in sampled_indices.tolist()]
        query_mask = sampling.select_independent_queries(sampled_indices, homologs, is_trained_on)[indices]

        def score_role(stage: str, role: PairRole, min_z: float | None) -> Pairs:
            return self._score_pairs(stage, paths, role, query_mask, blocks, min_z=min_z).pairs.select_queries(
                query_mask
            )

        hits = score_role("align entries", PairRole.CANDIDATE, HIT_Z)
        relatives = score_role("align relatives", PairRole.RELATIVE, None)
        hidden_hits = score_role("align homologs", PairRole.HIDDEN_CANDIDATE, HIT_Z)
        return QueryHits(list(compress(query_ids, query_mask)), self.ids, hits), relatives, hidden_hits

    def find_homologs(self, indices: NDArray[np.intp], min_identity: float) -> list[NDArray[np.intp]]:
        """Return the close homologs among the nearest neighbors of each entry in `indices`, which must be sorted."""
        queries = self._build_entry_queries(indices, [[]] * len(indices))
        return _read_hidden_targets(self._find_neighbors("compare entries", queries, hide_identity=min_identity))

    def search_queries(self, blocks: Database, min_score: float | None) -> tuple[QueryHits, Pairs]:
        """Search the user's queries, which are stored in `blocks`.

        Returns:
            Each query's best candidates; and all pairs that score at least `min_score`, or those candidates again if
            `min_score` is None.
        """
        records = [record for block in blocks.shards for record in read_records(blocks.get_shard_path(block))]
        queries = [NeighborQuery(record.sequence, self._find_self_index(record)) for record in records]
        min_neighbor_score = min_score
        if min_score is not None and self.engine is not None:
            min_neighbor_score = -np.inf  # The threshold applies to alignments, so every pair must be aligned.
        paths = self._find_neighbors(
            "compare",
            queries,
            vector_paths=_list_feature_paths(blocks, self.embedder),
            token_paths=self._encode_queries(blocks),
            min_score=min_neighbor_score,
        )

        query_mask = np.ones(len(records), bool)
        hits, plain_pairs = self._score_pairs("align", paths, PairRole.CANDIDATE, query_mask, blocks, min_z=HIT_Z)
        pairs = hits
        if min_score is not None:
            min_z = min(min_score, 0) + HIT_Z if self.is_combined else min_score
            pairs, more_plain_pairs = self._score_pairs(
                "align all",
                paths,
                PairRole.ABOVE_THRESHOLD,
                query_mask,
                blocks,
                min_z=None if min_z == -np.inf else min_z,
            )
            plain_pairs = Pairs.from_parts([plain_pairs, more_plain_pairs])
        plain_scores = (
            PlainScores("similarity" if self.engine is None else "z", plain_pairs) if self.is_combined else None
        )
        return QueryHits([record.id for record in records], self.ids, hits, plain_scores), pairs

    def _encode_queries(self, blocks: Database) -> Sequence[Sequence[Path]]:
        """Run `token_model` on `blocks`, and return the files of each block; none without that model."""
        if self.token_model is None:
            return []
        extractor = TokenExtractor(self.token_model, as_queries=True)
        extract_query_features(blocks, [extractor], self.runner)
        return _list_feature_paths(blocks, extractor)

    def _find_self_index(self, record: Record) -> int | None:
        """Return the index of the entry with the same id and sequence, if there is one."""
        index = self._index_by_id.get(record.id)
        if index is not None and self.entries["sequence"][index].as_py() == record.sequence:
            return index
        return None

    def _build_entry_queries(
        self, indices: NDArray[np.intp], relative_indices: Sequence[list[int]]
    ) -> list[NeighborQuery]:
        sequences = self.entries["sequence"].take(indices).to_pylist()
        return list(map(NeighborQuery, sequences, indices.tolist(), relative_indices))

    def _find_neighbors(
        self,
        stage: str,
        queries: list[NeighborQuery],
        *,
        vector_paths: Sequence[Sequence[Path]] = (),
        token_paths: Sequence[Sequence[Path]] = (),
        hide_identity: float | None = None,
        min_score: float | None = None,
    ) -> list[Path]:
        """Run `find_nearest_entries` on each block of queries, and return the output paths. Features are by block."""
        aligns_sequences = self.is_combined and self.engine is None
        candidate_count = self.settings.candidates if self.embedder or self.token_model else None
        limits = NeighborLimits(candidate_count, hide_identity, min_score, aligns_sequences)
        shard_checksums = [shard.checksum for shard in self.database.shards]
        fingerprints = [model and model.fingerprint for model in (self.embedder, self.token_model)]
        method_key = compute_cache_key(
            __version__,
            shard_checksums,
            compute_checksum(self.lookup.table_path),
            fingerprints,
            limits,
            sequence_scores.METHOD,
        )
        cost = len(self.entries) * (costs.SELECT + aligns_sequences * costs.HOMOLOGY)
        if self.token_model is not None:
            cost += min(len(self.entries), SHORTLIST_SIZE) * costs.SELECT
        if hide_identity is not None:
            cost += (limits.candidate_count or len(self.entries)) * costs.HOMOLOGY

        tasks = []
        output_paths = []
        for block_index, start in enumerate(range(0, len(queries), QUERY_BLOCK_SIZE)):
            block_queries = queries[start : start + QUERY_BLOCK_SIZE]
            files = QueryFiles._make(paths[block_index] if paths else () for paths in (vector_paths, token_paths))
            task_key = compute_cache_key(method_key, block_queries, [path.name for paths in files for path in paths])
            output_paths.append(self.work_directory / "nearest" / f"{task_key}.parquet")
            arguments = self.lookup, block_queries, files, limits
            tasks.append(Task(find_nearest_entries, arguments, output_paths[-1], len(block_queries), cost=cost))
        self.runner.run_stage(stage, tasks, len(queries))
        return output_paths

    def _score_pairs(
        self,
        stage: str,
        paths: Sequence[Path],
        role: PairRole,
        query_mask: NDArray[np.bool_],
        blocks: Database | None,
        *,
        min_z: float | None,
    ) -> _ScoredPairs:
        """Return the ranked pairs with `role` of the queries in `query_mask`. Candidates are limited in number."""
        starts = range(0, len(query_mask), QUERY_BLOCK_SIZE)
        block_pairs: Iterator[_ScoredPairs] = (
            _read_pairs(path, role, query_mask[start:]) for path, start in zip(paths, starts, strict=True)
        )
        if self.engine is not None and blocks is not None:
            search_space = SearchSpace(blocks, self.database, self.work_directory)
            block_pairs = self._align_pairs(stage, search_space, self.engine, block_pairs, min_z)
        max_per_query = self.settings.candidates if role == PairRole.CANDIDATE else None
        parts = []
        plain_parts = []
        for (pairs, plain_pairs), start in zip(block_pairs, starts, strict=True):
            parts.append(pairs._replace(query=pairs.query + start).rank_by_query(max_per_query))
            plain_parts.append(plain_pairs._replace(query=plain_pairs.query + start))
        return _ScoredPairs(Pairs.from_parts(parts), Pairs.from_parts(plain_parts))

    def _align_pairs(
        self,
        stage: str,
        search_space: SearchSpace,
        engine: Engine,
        block_pairs: Iterator[_ScoredPairs],
        min_z: float | None,
    ) -> Iterator[_ScoredPairs]:
        """Yield each block's pairs, scored by alignment. A failed pair is dropped, or has -inf if `min_z` is None."""
        shards = self.entries["shard"].to_numpy()
        rows = self.entries["row"].to_numpy()
        block_shard_pairs = []
        for block, ((query, target, _), _) in zip(search_space.queries.shards, block_pairs, strict=True):
            order = np.lexsort((target, query, shards[target]))
            shard_indices, starts = np.unique(shards[target[order]], return_index=True)
            for shard_index, pair_rows in zip(shard_indices.tolist(), np.split(order, starts[1:]), strict=False):
                columns = {"query": query[pair_rows].tolist(), "target": rows[target[pair_rows]].tolist()}
                path = self.work_directory / "listed" / f"{compute_cache_key(columns)}.parquet"
                parquet.write_table(path, pa.table(columns), {})
                block_shard_pairs.append(BlockShardPair(block, self.database.shards[shard_index], len(pair_rows), path))

        result_paths = search_space.align_pairs(
            block_shard_pairs, engine, min_z, self.runner, stage, batch_size=self.settings.batch_size
        )
        for block, results in result_paths.items():
            query_ids = pa.array(read_ids(search_space.queries.get_shard_path(block)))
            parts = [self._read_alignments(path, query_ids) for paths in results.values() for path in paths]
            pairs = Pairs.from_parts([part.pairs for part in parts])
            z_pairs = Pairs.from_parts([part.plain_pairs for part in parts])
            yield _ScoredPairs(pairs if min_z is None else pairs.select_rows(z_pairs.score >= min_z), z_pairs)

    def _read_alignments(self, path: Path, query_ids: pa.Array) -> _ScoredPairs:
        failures = parquet.read_metadata(path)["failures"]
        if failures:
            log.warning("%d pairs could not be compared, such as %s: %s", len(failures), *failures[0])
        table = parquet.read_table(
            path, ["query", "target", *(relatedness.INPUT_COLUMNS if self.is_combined else ["z"])]
        )
        query = pc.index_in(table["query"], query_ids).to_numpy()
        target = np.array([self._index_by_id[target_id] for target_id in table["target"].to_pylist()], np.intp)
        z_pairs = Pairs(query, target, table["z"].fill_null(-np.inf).to_numpy())
        if not self.is_combined:
            return _ScoredPairs(z_pairs, z_pairs)
        return _ScoredPairs(z_pairs._replace(score=relatedness.compute_scores(table)), z_pairs)


def _list_feature_paths(database: Database, extractor: FeatureExtractor | None) -> Sequence[Sequence[Path]]:
    """Return the files of `extractor` for each shard of `database`; none if it is None."""
    return [database.get_feature_paths(shard, extractor.fingerprint) for shard in database.shards if extractor]


def _read_pairs(path: Path, role: PairRole, query_mask: NDArray[np.bool_] | None = None) -> _ScoredPairs:
    table = parquet.read_table(path)
    table = table.filter(pc.equal(table["role"], int(role)))
    if query_mask is not None:
        table = table.filter(query_mask[table["query"].to_numpy()])
    query, target, scores, similarities = (
        table[name].to_numpy() for name in ("query", "target", "score", "similarity")
    )
    return _ScoredPairs(Pairs(query, target, scores.astype(float)), Pairs(query, target, similarities.astype(float)))


def _read_hidden_targets(paths: Sequence[Path]) -> list[NDArray[np.intp]]:
    return [
        targets
        for path in paths
        for targets in _read_pairs(path, PairRole.HIDDEN).pairs.group_targets(parquet.read_metadata(path)["queries"])
    ]
