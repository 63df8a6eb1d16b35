"""Building the content of `summary.json` from a finished search."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dali_wrappers import Engine
from prefilter import __version__
from prefilter.calibration.loading import CalibratedFilters
from prefilter.calibration.thresholds import serialize_thresholds
from prefilter.cascade.query_state import QueryState
from prefilter.cascade.runner import CascadeResult
from prefilter.database import Database
from prefilter.execution.runner import Runner
from prefilter.filters.sequence import FilterSequence
from prefilter.filters.triage import TriageFilter
from prefilter.ingest.subset import IdSelection
from prefilter.inputs import Skipped
from prefilter.results import statements
from prefilter.results.ranking import RankingSummary
from prefilter.results.summary_schema import (
    CalibrationSummary,
    DatabaseSummary,
    LevelAudit,
    QueryAudit,
    QuerySummary,
    RecordedSettings,
    RunSummary,
    SearchAudit,
    SkippedQuery,
    SubsetSummary,
    TaskCounts,
    Versions,
)
from prefilter.settings import Settings


def summarize_calibration(
    calibrated: CalibratedFilters, result: CascadeResult, targets: Database, settings: Settings
) -> CalibrationSummary:
    """Return the provenance of the calibration, and the thresholds and guarantee of its search of `targets`."""
    provenance = calibrated.calibration.provenance
    thresholds = calibrated.compute_thresholds(settings, settings.fnr, len(targets))
    is_same_database = provenance["database_entries"] == len(targets) and targets.matches_identity(
        provenance["database_identity"]
    )
    if result.queries:
        unfiltered = Counter(state.category for state in result.queries.values() if state.calibrated.drops_nothing)
        statement = statements.format_guarantee(calibrated, settings, unfiltered, is_carried_over=not is_same_database)
        brief_statement = statements.format_brief_guarantee(calibrated, settings, is_carried_over=not is_same_database)
    else:
        brief_statement = None
        statement = statements.format_too_few_queries(provenance["database"], settings.fnr)
    names = calibrated.sequence.names
    return CalibrationSummary.model_validate(
        provenance
        | {
            "fnr": settings.fnr,
            "target_z": settings.target_z,
            "thresholds": {name: serialize_thresholds(names, category.values) for name, category in thresholds.items()},
            "carried_over": not is_same_database,
            "statement": statement,
            "brief_statement": brief_statement,
        }
    )


class SearchRecord(NamedTuple):
    """What a search used and found."""

    settings: Settings
    engine: Engine
    sequence: FilterSequence
    result: CascadeResult
    ranking: RankingSummary
    database: Database
    target_count: int
    """The entries of `database` that were searched."""
    only: IdSelection | None
    skipped_queries: Sequence[Skipped]

    def build_summary(self, calibration: CalibrationSummary | None, runner: Runner, total_seconds: float) -> RunSummary:
        """Return the summary, with the times and task counts of `runner` and the wall time `total_seconds`."""
        queries = {query_id: self._summarize_query(query_id) for query_id in self.ranking.queries}
        pair_count = len(queries) * self.target_count
        candidate_count = sum(query.candidate_count for query in queries.values())
        sample_size = sum(query.audit.aligned_sample_size for query in queries.values() if query.audit)
        failed_count = sum(query.failed_count for query in queries.values())
        subset = None
        if self.only is not None:
            subset = SubsetSummary(
                path=None if self.only.path is None else str(self.only.path.absolute()), entry_count=self.target_count
            )
        return RunSummary(
            pair_count=pair_count,
            aligned_pair_count=candidate_count + sample_size - failed_count,
            failed_pair_count=failed_count,
            set_aside_pair_count=sum(query.set_aside_count for query in queries.values()),
            fraction_removed=1 - candidate_count / pair_count,
            fraction_removed_by_embedding=1 - sum(query.selected_count for query in queries.values()) / pair_count,
            queries=queries,
            wall_seconds=_round_seconds(runner.wall_seconds | {"total": total_seconds}),
            cpu_seconds=_round_seconds(runner.cpu_seconds),
            tasks={stage: TaskCounts.model_validate(counts) for stage, counts in runner.task_counts.items()},
            skipped_queries=[
                SkippedQuery(id=name, source=source, reason=reason) for name, source, reason in self.skipped_queries
            ],
            failures=self.ranking.failures,
            database=DatabaseSummary(
                path=str(self.database.folder),
                entry_count=len(self.database),
                skipped_count=self.database.skipped_count,
            ),
            subset=subset,
            calibration=calibration,
            audit=self._summarize_audit() if self.result.queries else None,
            settings=RecordedSettings.model_validate(self.settings.model_dump(mode="json")),
            versions=Versions(
                package=__version__, engine=self.engine.fingerprint, preprocessing=self.database.preprocessing_version
            ),
        )

    def _summarize_query(self, query_id: str) -> QuerySummary:
        ranking = self.ranking.queries[query_id]
        summary = QuerySummary(
            category=None,
            selected_count=self.target_count,
            candidate_count=self.target_count,
            audit=None,
            elbow=ranking.elbow,
            hit_count=ranking.hit_count,
            above_elbow_count=ranking.above_elbow_count,
            failed_count=ranking.failed_count,
        )
        state = self.result.queries.get(query_id)
        if state is not None:
            *earlier_levels, last_level = (self._summarize_level(state, index) for index in range(len(state.levels)))
            summary.category = state.category
            summary.selected_count = last_level.selected_count
            summary.candidate_count = last_level.candidate_count
            summary.audit = QueryAudit(
                **dict(last_level),
                missed_expected=state.compute_expected_missed_count(),
                earlier_levels=earlier_levels,
            )
            if self.sequence.names[-1] == TriageFilter.name:
                summary.set_aside_count = state.levels[-1].counts.last_filter_rejected_count
        return summary

    def _summarize_level(self, state: QueryState, index: int) -> LevelAudit:
        thresholds, counts, audit, min_z = state.levels[index]
        return LevelAudit(
            level=index + 1,
            thresholds=serialize_thresholds(self.sequence.names, thresholds),
            min_z=round(min_z, 2),
            selected_count=counts.first_filter_count,
            candidate_count=counts.candidate_count,
            rejected_count=counts.rejected_count,
            scored_sample_size=counts.unselected_sample_size,
            aligned_sample_size=counts.sample_size,
            candidate_hit_count=audit.kept_count,
            sampled_hit_count=audit.sampled_count,
            missed_estimate=audit.missed_estimate,
            missed_upper_bound=audit.missed_upper_bound,
            failed=audit.has_failed,
        )

    def _summarize_audit(self) -> SearchAudit:
        states = self.result.queries.values()
        counts = [level.counts for state in states for level in state.levels]
        summary = SearchAudit(
            scored_pair_count=sum(item.unselected_sample_size for item in counts),
            aligned_pair_count=sum(item.sample_size for item in counts),
            relaxed_query_count=sum(len(state.levels) > 1 for state in states),
            unaudited_query_count=sum(state.levels[-1].audit.missed_estimate is None for state in states),
            statement="",
        )
        summary.statement = statements.format_audit(summary, len(states), is_enabled=self.settings.audit > 0)
        return summary


def _round_seconds(seconds: Mapping[str, float]) -> dict[str, float]:
    return {stage: round(value, 3) for stage, value in seconds.items()}
