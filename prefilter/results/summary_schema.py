"""The schema of a run's `summary.json`. Aliases are the stored keys, so a Python field can be renamed freely."""

from operator import not_

from pydantic import BaseModel, ConfigDict, Field

from prefilter.storage.run_files import RUN_FORMAT

type FilterThresholds = dict[str, float | None]
"""The threshold of each filter, by filter name. None if the filter rejects nothing."""


class StoredRecord(BaseModel):
    """A JSON object of `summary.json`. Build it by field name; keys that are not declared are preserved."""

    model_config = ConfigDict(extra="allow", validate_by_name=True, serialize_by_alias=True, defer_build=True)


class LevelAudit(StoredRecord):
    """Candidate selection and audit result of one query at one relaxation level. Counts are numbers of targets."""

    level: int = Field(alias="rung")
    thresholds: FilterThresholds
    min_z: float | None = None
    """The lowest Z that counted as a hit. None in a summary that does not record it: it is then `target_z`."""
    selected_count: int = Field(alias="selected")
    """Targets that passed the first filter."""
    candidate_count: int = Field(alias="candidates")
    """Targets that passed every filter."""
    rejected_count: int = Field(alias="rejected")
    scored_sample_size: int = Field(alias="audit_screened")
    """Targets in the audit's sample that were rejected before the alignment stage."""
    aligned_sample_size: int = Field(alias="audit_aligned")
    """Rejected targets that the audit aligned."""
    candidate_hit_count: int = Field(alias="hits_kept")
    sampled_hit_count: int = Field(alias="hits_sampled")
    missed_estimate: float | None
    """None if targets were rejected and none was sampled."""
    missed_upper_bound: int
    failed: bool


class QueryAudit(LevelAudit):
    """The audit of one query at its last relaxation level, and at each level that failed before it."""

    missed_expected: float | None = None
    """The hits missed if the query is like the calibration's. None if there is no such estimate."""
    earlier_levels: list[LevelAudit] = Field(alias="earlier_rungs")


class Site(StoredRecord):
    """One position of `--sites` in one query."""

    label: str
    """The author's number and insertion code in the user's query."""
    letter: str
    """The residue type in the user's query."""
    index: int | None
    """The zero-based index in this query. None in a later query of `--iterations` that does not align the site."""


class QuerySummary(StoredRecord):
    """The counts of one query. `category` and `audit` are None if nothing was filtered."""

    category: str | None = Field(alias="kind")
    selected_count: int = Field(alias="selected")
    candidate_count: int = Field(alias="candidates")
    audit: QueryAudit | None
    elbow: float | None
    set_aside_count: int = Field(default=0, alias="set_aside")
    hit_count: int = Field(alias="hits")
    above_elbow_count: int = Field(alias="hits_above_elbow")
    failed_count: int = Field(alias="failed")
    sites: list[Site] = Field(default=[], exclude_if=not_)
    path: list[str] = Field(default=[], exclude_if=not_)
    """For a later query of `--iterations`: the ids of the queries that led to it, from the user's to its own."""


class TaskCounts(StoredRecord):
    """The numbers of tasks of one stage that were run, and whose stored result was reused."""

    run_count: int = Field(alias="run")
    reused_count: int = Field(alias="reused")


class SkippedQuery(StoredRecord):
    """A file or chain among the queries that was not searched."""

    id: str
    source: str
    reason: str = Field(alias="cause")


class ChainFailure(StoredRecord):
    """A chain that the engine could not align, and the number of pairs affected."""

    chain_id: str = Field(alias="chain")
    reason: str = Field(alias="cause")
    pair_count: int = Field(alias="pairs")


class DatabaseSummary(StoredRecord):
    """The database that was searched. `path` is absolute, or relative to the run directory."""

    path: str
    entry_count: int = Field(alias="entries")
    skipped_count: int = Field(alias="skipped")


class SubsetSummary(StoredRecord):
    """The id list of `--only`, and the number of targets that it selected. `path` is None for a Python list."""

    path: str | None
    entry_count: int = Field(alias="entries")


class CalibrationSummary(StoredRecord):
    """The provenance of the calibration, and the thresholds that the search took from it."""

    true_hit: str
    embedder: str
    filters: dict[str, object]
    """Everything that the filters' scores depend on."""
    engine: str | None
    database_name: str = Field(alias="database")
    database_entry_count: int = Field(alias="database_entries")
    database_identity: str
    query_count: int = Field(alias="queries")
    name: str
    fnr: float
    target_z: float
    thresholds: dict[str, FilterThresholds]
    """By query category."""
    carried_over: bool
    """True if the calibration was made on another database."""
    statement: str
    brief_statement: str | None = Field(default=None, exclude_if=not_)
    """The guarantee in one line."""


class SearchAudit(StoredRecord):
    """The totals of the audit over all queries and relaxation levels."""

    scored_pair_count: int = Field(alias="pairs_screened")
    aligned_pair_count: int = Field(alias="pairs_aligned")
    relaxed_query_count: int = Field(alias="queries_moved_down")
    unaudited_query_count: int = Field(alias="queries_not_audited")
    statement: str


class RecordedSettings(StoredRecord):
    """Every profile key of the search. Only those that readers of a run need are declared."""

    engine: str
    target_z: float
    audit: float
    max_hits: int | None
    rank_by: str = "z"


class Versions(StoredRecord):
    """The versions of the package, the engine and the preprocessing."""

    package: str = Field(alias="dali-prefilter")
    engine: str
    preprocessing: int = Field(alias="anatomy")


class HitSelection(StoredRecord):
    """One call of `filter`: its condition, and the numbers of hits before and after it."""

    condition: str = Field(alias="where")
    input_hit_count: int = Field(alias="hits_before")
    output_hit_count: int = Field(alias="hits_after")


class RunSummary(StoredRecord):
    """The content of `summary.json`. docs/outputs.md defines each key."""

    format: int = RUN_FORMAT
    pair_count: int = Field(alias="pairs_total")
    aligned_pair_count: int = Field(alias="pairs_aligned")
    failed_pair_count: int = Field(alias="pairs_failed")
    set_aside_pair_count: int = Field(default=0, alias="pairs_set_aside")
    fraction_removed: float = Field(alias="share_removed")
    fraction_removed_by_embedding: float = Field(alias="share_removed_by_embedding")
    queries: dict[str, QuerySummary]
    """By query id, in the order of the input."""
    wall_seconds: dict[str, float] = Field(alias="seconds")
    """By stage, and the `total`."""
    cpu_seconds: dict[str, float]
    tasks: dict[str, TaskCounts]
    skipped_queries: list[SkippedQuery] = Field(alias="queries_left_out")
    failures: list[ChainFailure]
    database: DatabaseSummary
    subset: SubsetSummary | None = Field(alias="only")
    calibration: CalibrationSummary | None
    audit: SearchAudit | None
    selections: list[HitSelection] = Field(default=[], alias="filtered", exclude_if=not_)
    """The calls of `filter` that derived this run from a search, in order."""
    metadata_columns: list[str] = Field(default=[], exclude_if=not_)
    """The columns of the hit table that come from the database's metadata."""
    settings: RecordedSettings
    versions: Versions

    def count_hits(self) -> int:
        """Return the number of rows in the hit table."""
        return sum(query.hit_count for query in self.queries.values())
