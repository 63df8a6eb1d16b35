"""Searches replayed on known scores, through the product's own selection and audit."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from benchmarks.cascade.labels import Labels
from prefilter.calibration.loading import CalibratedFilters
from prefilter.cascade.audit_sampling import TargetScores
from prefilter.cascade.candidate_alignment import AUDITED, EXITED
from prefilter.cascade.candidate_selection import CandidateSelection
from prefilter.cascade.query_state import QueryState, SearchTarget
from prefilter.conformal import sampling
from prefilter.settings import Settings


class Replay(NamedTuple):
    """The first relaxation level of each query. Arrays have the shape (queries, targets)."""

    states: list[QueryState]
    is_selected: NDArray[np.bool_]
    is_candidate: NDArray[np.bool_]
    weights: NDArray[np.float64]
    """1 for a candidate, the inverse inclusion probability for an audited target, and 0 for any other."""


def replay_search(
    labels: Labels,
    filters: CalibratedFilters,
    settings: Settings,
    target_count: int | None = None,
    scores: NDArray[np.float32] | None = None,
) -> Replay:
    """Replay a search with `settings` of the first `target_count` targets. `scores` replace those of `labels`."""
    scores = (labels.scores if scores is None else scores)[:, :target_count]
    target_count = scores.shape[1]
    thresholds = filters.compute_thresholds(settings, settings.fnr, target_count)
    target = SearchTarget.from_settings(settings, filters, target_count)
    id_hashes = sampling.hash_ids(item.chain.id for item in labels.target_chains[:target_count])
    replay = Replay([], *np.zeros((2, *scores.shape[:2]), bool), np.zeros(scores.shape[:2]))
    for row, (query, category) in enumerate(zip(labels.query_chains, labels.categories, strict=True)):
        state = QueryState(query.chain.id, category, thresholds[category], labels.offsets[row], target)
        targets = TargetScores(scores[row, :, :1], labels.contains_query[row, :target_count], id_hashes)
        z = labels.z[row, :target_count]
        rates = np.full(target_count, np.nan)
        while not state.levels:
            selection = CandidateSelection.from_scores(state.build_request(), targets, settings.audit)
            assignment = selection.plan.assign_targets(targets)
            passes_screen = (scores[row, :, 1] >= selection.plan.thresholds[1]) | targets.contains_query
            fails_screen = assignment.is_selected & ~passes_screen
            is_audited = assignment.is_sampled & (fails_screen | ~assignment.is_selected)
            replay.is_selected[row] |= assignment.is_selected
            replay.is_candidate[row] |= assignment.is_selected & passes_screen
            rates[is_audited] = assignment.rates[is_audited]
            masks = {EXITED: fails_screen & ~is_audited, AUDITED: fails_screen & is_audited}
            counts = Counter({(state.id, name): int(mask.sum()) for name, mask in masks.items()})
            rows = pa.table({"z": z.astype(float), "identical": targets.contains_query, "audit_rate": rates})
            state.record_pass(selection, rows.filter((assignment.is_selected & passes_screen) | is_audited), counts)
        inverse_probabilities = np.nan_to_num(1 / sampling.compute_inclusion_probabilities(rates))
        replay.weights[row] = np.where(replay.is_candidate[row], 1, inverse_probabilities)
        replay.states.append(state)
    return replay
