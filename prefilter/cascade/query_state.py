"""The thresholds of one query, from pass to pass and from one relaxation level to the next."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prefilter.calibration.loading import CalibratedFilters
from prefilter.calibration.thresholds import CategoryThresholds, ScoreCurves
from prefilter.cascade.audit import RELAXATION_LEVEL_COUNT, AuditResult, TargetCounts
from prefilter.cascade.audit_sampling import SelectionRequest
from prefilter.cascade.candidate_alignment import AUDITED, EXITED
from prefilter.cascade.candidate_selection import CandidateSelection
from prefilter.settings import Settings

FIRST_PASS_RATIO = 1.5
MIN_FIRST_PASS_SIZE = 8
PASS_GROWTH = 2.5
"""A top-N search first aligns FIRST_PASS_RATIO * N targets, and each further pass multiplies the total by this."""


class TopTarget(NamedTuple):
    """What a top-N search needs beyond the thresholds."""

    hit_count: int
    curves: ScoreCurves


class SearchTarget(NamedTuple):
    """Which hits the search must find, and how they are audited. It is the same for all queries."""

    fnr: float
    min_z: float
    """The lowest Z of a true hit."""
    top: TopTarget | None
    seed: int
    relaxation_steps: Sequence[float]
    target_count: int
    is_calibrated_on_hits: bool
    """Whether the calibration's true hits are DALI's, and not family members."""

    @classmethod
    def from_settings(cls, settings: Settings, filters: CalibratedFilters, target_count: int) -> Self:
        """Describe a search of `target_count` targets with these `settings` and `filters`."""
        top_rule = filters.calibration.top_rule
        top = None if settings.top is None or top_rule is None else TopTarget(settings.top, top_rule.curves)
        steps = [pair_filter.relaxation_step for pair_filter in filters.sequence.filters]
        is_on_hits = filters.calibration.is_on_dali_hits
        return cls(settings.fnr, filters.get_min_z(settings), top, settings.seed, steps, target_count, is_on_hits)


class LevelResult(NamedTuple):
    """The outcome of one relaxation level of one query."""

    thresholds: tuple[float, ...]
    counts: TargetCounts
    audit: AuditResult
    min_z: float
    """The lowest Z that counted as a hit: in a top-N search, that of the N-th best."""


@dataclass
class QueryState:
    """One query's progress. It alternates `build_request` and `record_pass` until `is_finished`."""

    id: str
    category: str
    calibrated: CategoryThresholds
    offsets: NDArray[np.float32]
    """From the filters, shape (filters,)."""
    target: SearchTarget
    levels: list[LevelResult] = field(default_factory=list)
    passes: list[CandidateSelection] = field(default_factory=list)
    """Those of the current level."""
    pass_rows: list[pa.Table] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    """With `pass_rows`, what `record_pass` was given for them."""
    top_z: float = -np.inf
    """The N-th best Z found at the current level."""

    @property
    def is_finished(self) -> bool:
        return bool(self.levels) and not self.levels[-1].audit.has_failed

    @property
    def relaxation_level(self) -> int:
        """The current level, from 1."""
        return len(self.levels) + 1

    def compute_thresholds(self) -> tuple[float, ...]:
        """Return the threshold of each filter, given the current level and the hits found."""
        thresholds = np.array(self.calibrated.values, np.float32) + self.offsets
        if self.target.top is not None:
            thresholds += self.target.top.curves.compute_offsets(max(self.top_z, self.target.min_z))
        if self.relaxation_level == RELAXATION_LEVEL_COUNT:
            thresholds[:] = -np.inf
        elif self.levels:
            thresholds -= np.array(self.target.relaxation_steps, np.float32)
        return tuple(thresholds.tolist())

    def compute_expected_missed_count(self) -> float | None:
        """Return the hits missed if this query is like the calibration's. Call it once a level is complete.

        It is None if the calibration's true hits are not DALI's, or after a failed audit.
        """
        level = self.levels[-1]
        if not level.counts.rejected_count:
            return 0.0
        if len(self.levels) > 1 or not self.target.is_calibrated_on_hits:
            return None
        return round(self.calibrated.missed_per_kept * level.audit.kept_count, 2)

    def build_request(self) -> SelectionRequest:
        """Return the request for the next pass. Each query and level has a fresh audit sample."""
        request = SelectionRequest(f"{self.target.seed} {self.relaxation_level} {self.id}", self.compute_thresholds())
        if self.target.top is None:
            return request
        first_pass_size = max(FIRST_PASS_RATIO * self.target.top.hit_count, MIN_FIRST_PASS_SIZE)
        return request._replace(
            previous_thresholds=tuple(selection.plan.thresholds for selection in self.passes),
            max_selected_count=round(first_pass_size * PASS_GROWTH ** len(self.passes)),
            min_z=self.top_z,
        )

    def record_pass(self, selection: CandidateSelection, rows: pa.Table, counts: Counter[tuple[str, str]]) -> None:
        """Record an aligned pass, and audit the level if that was its last.

        Args:
            selection: The pass.
            rows: The query's `z`, `identical` and `audit_rate` in that pass.
            counts: The counters of that pass's result files, by query id and name.
        """
        self.passes.append(selection)
        self.pass_rows.append(rows)
        self.counts.update({name: counts[self.id, name] for name in (EXITED, AUDITED)})
        rows = pa.concat_tables(self.pass_rows)
        z = rows["z"].to_numpy()
        audit_rates = rows["audit_rate"].to_numpy()
        top = self.target.top
        if top is not None:
            ranked_z = np.sort(z[~np.isnan(z)])[::-1]
            if len(ranked_z) >= top.hit_count:
                self.top_z = float(ranked_z[top.hit_count - 1])
        if not selection.is_last_pass:
            return
        totals = TargetCounts.from_passes(
            self.passes, self.counts[EXITED], self.counts[AUDITED], self.target.target_count
        )
        min_z = max(self.top_z, self.target.min_z)
        is_other = ~rows["identical"].fill_null(False).to_numpy()
        audit = AuditResult.from_alignments(
            self.passes, totals, z[is_other], audit_rates[is_other], min_z, self.target.fnr
        )
        self.levels.append(LevelResult(selection.plan.thresholds, totals, audit, min_z))
        self.passes = []
        self.pass_rows = []
        self.counts.clear()
        self.top_z = -np.inf
