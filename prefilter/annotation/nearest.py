"""The task that finds each query's nearest labeled entries, excluding close homologs."""

from collections.abc import Sequence
from enum import IntEnum
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prefilter.annotation.homologs import detect_close_homologs
from prefilter.annotation.sequence_scores import SequenceScorer
from prefilter.database.vectors import Vectors
from prefilter.filters.embedding import compute_similarities
from prefilter.storage import parquet
from prefilter.tokens.model import TokenModel, TokenSet

SHORTLIST_SIZE = 10_000
"""The token model scores this many entries for each query: those with the highest embedding similarity."""

_SHORTLIST_PENALTY = 100
"""Puts an entry outside the shortlist below every token score."""


class PairRole(IntEnum):
    """The reason why a pair is in the task's output. A pair has one row for each of its roles."""

    CANDIDATE = 0
    RELATIVE = 1
    ABOVE_THRESHOLD = 2
    HIDDEN = 3
    HIDDEN_CANDIDATE = 4
    """A hidden entry that would otherwise be a candidate."""


class ReferenceFiles(NamedTuple):
    """The labeled entries of a database. An entry's index is its row in the table."""

    table_path: Path
    """The `id`, `sequence`, `shard` and `row` of each entry, in the database's order."""
    vector_paths: Sequence[Sequence[Path]]
    """The vector files of each shard. If there are none, all similarities are 0."""
    token_model: TokenModel | None = None
    """If given, it ranks the entries."""
    token_paths: Sequence[Sequence[Path]] = ()
    """Its files for each shard."""


class QueryFiles(NamedTuple):
    """The features of a block of queries."""

    vector_paths: Sequence[Path] = ()
    """If empty, the vectors of the queries' own entries are used, and the queries must be sorted by `self_index`."""
    token_paths: Sequence[Path] = ()


class NeighborQuery(NamedTuple):
    """One query of `find_nearest_entries`."""

    sequence: str
    self_index: int | None
    """The index of the query's own entry, which is never listed."""
    relative_indices: Sequence[int] = ()
    """Entries that are listed regardless of their similarity."""


class NeighborLimits(NamedTuple):
    """Which entries `find_nearest_entries` lists."""

    candidate_count: int | None
    """The number of nearest entries, or None for all."""
    hide_identity: float | None = None
    """The percent identity from which an entry is hidden."""
    min_score: float | None = None
    """The score from which an entry has the role `ABOVE_THRESHOLD`."""
    aligns_sequences: bool = False
    """Whether the score combines a sequence alignment with the similarity. If false, it is the similarity."""


def find_nearest_entries(
    reference: ReferenceFiles,
    queries: Sequence[NeighborQuery],
    query_files: QueryFiles,
    limits: NeighborLimits,
    output_path: Path,
) -> None:
    """Write a Parquet table with the columns `query`, `target`, `score`, `similarity` and `role`.

    Args:
        reference: The entries to search.
        queries: The queries. The column `query` has indices into these.
        query_files: Their features.
        limits: Which entries are listed.
        output_path: The Parquet file.
    """
    entries = parquet.read_table(reference.table_path)
    shards = entries["shard"].to_numpy()
    rows = entries["row"].to_numpy()
    spans = {shard: slice(*np.searchsorted(shards, [shard, shard + 1])) for shard in np.unique(shards).tolist()}
    similarity_matrix = np.zeros((len(queries), len(entries)), np.float32)
    if reference.vector_paths:
        if query_files.vector_paths:
            query_vectors = Vectors.read_files(query_files.vector_paths)
        else:
            self_indices = [query.self_index for query in queries]
            query_vectors = gather_vectors(reference, shards[self_indices], rows[self_indices])
        for span in spans.values():
            target_vectors = gather_vectors(reference, shards[span], rows[span])
            similarity_matrix[:, span] = compute_similarities(query_vectors, target_vectors)
    if reference.token_model is not None:
        query_tokens = TokenSet.read(query_files.token_paths)
        is_shortlisted = _mark_shortlists(similarity_matrix, max(SHORTLIST_SIZE, limits.candidate_count or 0))
        similarity_matrix -= _SHORTLIST_PENALTY
        for shard, span in spans.items():
            query_rows, offsets = np.nonzero(is_shortlisted[:, span])
            similarity_matrix[query_rows, span.start + offsets] = reference.token_model.score_pairs(
                query_tokens, TokenSet.read(reference.token_paths[shard]), query_rows, rows[span][offsets]
            )

    scorer = SequenceScorer(entries["sequence"].to_pylist()) if limits.aligns_sequences else None
    parts = []
    for query_index, (query, similarities) in enumerate(zip(queries, similarity_matrix, strict=True)):
        scores = similarities if scorer is None else scorer.compute_scores(query.sequence, similarities)
        for role, targets in _assign_roles(query, scores, entries["sequence"], limits).items():
            roles = np.full(len(targets), role, np.int8)
            parts.append((np.full(len(targets), query_index), targets, scores[targets], similarities[targets], roles))
    columns = list(map(np.concatenate, zip(*parts, strict=True)))
    table = pa.table(columns, names=["query", "target", "score", "similarity", "role"])
    parquet.write_table(output_path, table, {"queries": len(queries)})


def gather_vectors(reference: ReferenceFiles, shards: NDArray[np.integer], rows: NDArray[np.integer]) -> Vectors:
    """Return the vectors of the entries at `shards` and `rows`, in the database's order and renumbered from 0."""
    return Vectors.gather_rows(
        (reference.vector_paths[shard], rows[shards == shard]) for shard in np.unique(shards).tolist()
    )


def _mark_shortlists(similarities: NDArray[np.float32], size: int) -> NDArray[np.bool_]:
    """Return a mask of the `size` highest `similarities` in each row, and of those that tie with the last."""
    index = max(similarities.shape[1] - size, 0)
    return np.array([row >= np.partition(row, index)[index] for row in similarities])


def _assign_roles(
    query: NeighborQuery, scores: NDArray[np.float32], sequences: pa.ChunkedArray, limits: NeighborLimits
) -> dict[PairRole, NDArray[np.intp]]:
    """Return the entry indices of each role.

    Hidden entries do not count as candidates, so a redundant database leaves a query with as many candidates.
    """
    ranked = np.argsort(-scores, kind="stable")
    ranked = ranked[ranked != query.self_index]
    candidate_count = limits.candidate_count or len(ranked)
    hidden: set[int] = set()
    checked: set[int] = set()

    def hide_homologs(indices: Sequence[int]) -> None:
        unchecked = sorted(set(indices) - checked)
        if limits.hide_identity is not None and unchecked:
            checked.update(unchecked)
            target_sequences = sequences.take(unchecked).to_pylist()
            is_close = detect_close_homologs(query.sequence, target_sequences, limits.hide_identity)
            hidden.update(np.compress(is_close, unchecked).tolist())

    end = 0
    while end < min(candidate_count + len(hidden), len(ranked)):
        start = end
        end = candidate_count + 2 * len(hidden)
        hide_homologs(ranked[start:end].tolist())
    hide_homologs(query.relative_indices)

    above_threshold = []
    if limits.min_score is not None:
        above_threshold = ranked[scores[ranked] >= np.float64(limits.min_score)].tolist()
    visible = (index for index in ranked[:end].tolist() if index not in hidden)
    indices_by_role = {
        PairRole.CANDIDATE: list(islice(visible, candidate_count)),
        PairRole.RELATIVE: [index for index in query.relative_indices if index not in hidden],
        PairRole.ABOVE_THRESHOLD: above_threshold,
        PairRole.HIDDEN: sorted(hidden),
        PairRole.HIDDEN_CANDIDATE: sorted(hidden.intersection(ranked[:candidate_count].tolist())),
    }
    return {role: np.array(indices, np.intp) for role, indices in indices_by_role.items()}
