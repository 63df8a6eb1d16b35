"""The `align` stage of a prefiltered search: the selected targets, with early exits, and the audit's samples."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import dali_wrappers
from dali_wrappers import Alignment, Engine, Failure, Pair, PreparedChain
from prefilter.alignment.result_file import ResultFile
from prefilter.cascade.audit_sampling import SamplingPlan, TargetScores
from prefilter.cascade.scoring import read_scores
from prefilter.database import read_chains
from prefilter.execution.isolation import map_pairs_isolated
from prefilter.filters.sequence import FilterSequence

EXITED = "exited"
AUDITED = "audited"
"""Counters of the selected pairs that fail the screen: those that were stopped, and those that the audit completed."""

_Z_MARGIN = 0.01
"""A pair this close to the `min_z` of its plan is stored, so that rounding cannot drop a tie."""


class CandidateBatch(NamedTuple):
    """Some queries of a block against a range of the targets in one file of scores."""

    queries: Path
    scores: Path
    shards: Sequence[tuple[Path, int]]
    """The path and the number of targets of each shard that the file of scores covers."""
    targets: range
    """Indices into the file of scores."""
    plans: Mapping[int, SamplingPlan]
    """By query row."""
    relaxation_level: int


class _Pairs(NamedTuple):
    """Arrays with one row for each pair, grouped by query."""

    query_rows: NDArray[np.intp]
    target_indices: NDArray[np.intp]
    scores: NDArray[np.float32]
    screen_thresholds: NDArray[np.float32]
    is_selected: NDArray[np.bool_]
    is_sampled: NDArray[np.bool_]
    rates: NDArray[np.float64]


def align_candidates(
    engine: Engine, sequence: FilterSequence, batch: CandidateBatch, min_z: float, output_path: Path
) -> None:
    """Align the pairs that the plans of `batch` choose, and write those with a Z of `min_z` or more.

    If `output_path` exists, only its failed pairs are aligned again.
    """
    results = ResultFile(output_path, min_z)
    pairs = _list_pairs(batch, sequence)
    chains = _read_pair_chains(batch, pairs)
    pending = np.array([index for index, pair in enumerate(chains) if results.is_pending(pair)], np.intp)
    pairs = _Pairs._make(array[pending] for array in pairs)
    chains = [chains[index] for index in pending]

    scores = {item.name: column for item, column in zip(sequence.selection_filters, pairs.scores.T, strict=True)}
    is_rejected = ~pairs.is_selected
    answers: Sequence[Alignment | Failure | None]
    if sequence.exit_filter is None:
        answers = list(map_pairs_isolated(engine.align, chains))
    else:
        exit_thresholds = np.where(pairs.is_sampled, -np.inf, pairs.screen_thresholds)
        answers, screen_scores = sequence.exit_filter.align_pairs(chains, scores, exit_thresholds)
        scores[sequence.exit_filter.name] = screen_scores
        is_rejected |= pairs.is_sampled & (screen_scores < pairs.screen_thresholds)

    counts: Counter[tuple[str, str]] = Counter()
    listed: dict[int, Alignment | Failure] = {}
    for index, ((query, _), answer) in enumerate(zip(chains, answers, strict=True)):
        if answer is None:
            counts[query.chain.id, EXITED] += 1
            continue
        if is_rejected[index] and pairs.is_selected[index]:
            counts[query.chain.id, AUDITED] += 1
        if isinstance(answer, Failure) or answer.z >= batch.plans[pairs.query_rows[index]].min_z - _Z_MARGIN:
            listed[index] = answer
    if sequence.exit_filter is not None:
        listed |= _add_further_matches(engine, chains, listed)

    columns = {item.score_column: scores[item.name] for item in sequence.filters if item.score_column}
    for index, answer in listed.items():
        values = {name: float(column[index]) for name, column in columns.items() if np.isfinite(column[index])}
        if is_rejected[index]:
            values["audit_rate"] = float(pairs.rates[index])
        results.add_pair(chains[index], answer, values | {"relaxation_level": batch.relaxation_level})
    results.write_rows(counts)


def _add_further_matches(
    engine: Engine, pairs: Sequence[Pair], answers: Mapping[int, Alignment | Failure]
) -> dict[int, Alignment]:
    """Return the screen's alignments among `answers`, by index in `pairs`, with the further matches of `engine`."""
    if not isinstance(engine, dali_wrappers.NativeEngine) or engine.max_alignments == 1:
        return {}
    alignments = {index: answer for index, answer in answers.items() if isinstance(answer, Alignment)}
    extended = engine.add_further_matches([pairs[index] for index in alignments], list(alignments.values()))
    return dict(zip(alignments, extended, strict=True))


def _list_pairs(batch: CandidateBatch, sequence: FilterSequence) -> _Pairs:
    parts = []
    target_count = sum(size for _, size in batch.shards)
    window = slice(batch.targets.start, batch.targets.stop)
    for row, all_targets in read_scores(
        [batch.scores], list(batch.plans), len(sequence.selection_filters), target_count
    ):
        targets = TargetScores._make(array[window] for array in all_targets)
        assignment = batch.plans[row].assign_targets(targets)
        indices = np.flatnonzero(assignment.is_aligned)
        screen_thresholds = np.where(targets.contains_query[indices], -np.inf, batch.plans[row].thresholds[-1])
        parts.append(
            _Pairs(
                np.full(len(indices), row),
                indices + window.start,
                targets.scores[indices],
                screen_thresholds.astype(np.float32),
                assignment.is_selected[indices],
                assignment.is_sampled[indices],
                assignment.rates[indices],
            )
        )
    return _Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def _read_pair_chains(batch: CandidateBatch, pairs: _Pairs) -> list[Pair]:
    """Only the rows that are aligned are read, each once."""
    queries = read_chains(batch.queries, np.unique(pairs.query_rows).tolist())
    indices = np.unique(pairs.target_indices)
    targets: dict[int, PreparedChain] = {}
    start = 0
    for path, size in batch.shards:
        rows = indices[(indices >= start) & (indices < start + size)] - start
        targets |= {start + row: chain for row, chain in read_chains(path, rows.tolist()).items()}
        start += size
    rows_and_indices = zip(pairs.query_rows.tolist(), pairs.target_indices.tolist(), strict=True)
    return [(queries[row], targets[index]) for row, index in rows_and_indices]
