"""`--iterations`: choosing the hits to search from next, and the hits that each later query adds."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dali_wrappers import MIN_RESIDUES
from prefilter.alignment.hit_table import OPTIONAL_SCHEMA, RANK_ORDER
from prefilter.database import Database, lookup
from prefilter.ingest.stored_sources import make_entry_source, read_stored_sources, select_region
from prefilter.inputs import Entry
from prefilter.inputs.regions import find_matched_runs
from prefilter.results.summary_schema import Site
from prefilter.settings import Settings

RESULT_COLUMNS = ("target", "z", "score", "identical", "blocks", "target_length")
"""What `Iterations.record_results` reads."""

PATH_SEPARATOR = " > "


class _NewHit(NamedTuple):
    z: float
    target_id: str
    query_id: str
    blocks: list[list[int]]
    target_length: int


class Iterations:
    """The state of an iterated search, and the `HitExtension` that lists only its new hits.

    Each of the user's queries is expanded separately. A target is new to it until one of its searches gives that target
    `target_z` or more.

    Args:
        sites: The sites of each of the user's queries, by id. Those of each later query are added to it.
        database: The database that holds the targets.
        settings: Supplies `target_z`, `iteration_z` and `iteration_queries`.

    Attributes:
        paths: By query id, the ids of the queries that led to it, from the user's to its own.
    """

    fields = (OPTIONAL_SCHEMA.field("iteration"), OPTIONAL_SCHEMA.field("path"))

    def __init__(self, sites: dict[str, list[Site]], database: Database, settings: Settings) -> None:
        self.paths = {query_id: [query_id] for query_id in sites}
        self._sites = sites
        self._database = database
        self._settings = settings
        self._known_targets: dict[str, set[str]] = defaultdict(set)
        self._new_targets: dict[str, list[str]] = defaultdict(list)
        self._next_hits: list[_NewHit] = []

    def record_results(self, results: Iterable[tuple[str, pa.Table]]) -> None:
        """Record one iteration from each query's id and `RESULT_COLUMNS`. A new target goes to its best query."""
        hits_by_origin: dict[str, dict[str, _NewHit]] = defaultdict(dict)
        for query_id, table in results:
            origin_id = self.paths[query_id][0]
            known_targets = self._known_targets[origin_id]
            best_hits = hits_by_origin[origin_id]
            # A hit that `min_z` or `top` keeps out of the hit table is neither known nor searched from.
            hits = table.filter(pc.field("z") >= max(self._settings.target_z, self._settings.min_z))
            for row in hits.sort_by(RANK_ORDER).slice(0, self._settings.top).to_pylist():
                target_id = row["target"]
                best_hit = best_hits.get(target_id)
                if target_id not in known_targets and (best_hit is None or row["z"] > best_hit.z):
                    is_expandable = row["z"] >= self._settings.iteration_z and not row["identical"]
                    blocks = row["blocks"] if is_expandable else []
                    best_hits[target_id] = _NewHit(row["z"], target_id, query_id, blocks, row["target_length"])
        self._next_hits = []
        for origin_id, best_hits in hits_by_origin.items():
            self._known_targets[origin_id].update(best_hits)
            for hit in best_hits.values():
                self._new_targets[hit.query_id].append(hit.target_id)
            self._next_hits += _choose_hits(best_hits.values(), self._settings.iteration_queries)

    def read_next_queries(self) -> list[Entry]:
        """Return the queries of the next iteration: the matched regions of strong new hits."""
        locations = lookup.locate_ids(self._database, {hit.target_id for hit in self._next_hits})
        sources = []
        for hit in self._next_hits:
            source = make_entry_source(self._database, hit.target_id, *locations[hit.target_id])
            sources.append(select_region(source, hit.blocks, hit.target_length))
        regions = read_stored_sources(sources)
        queries = []
        for hit, source in zip(self._next_hits, sources, strict=True):
            region = regions[source]
            if isinstance(region, Entry):
                query_id = region.chain.id
                while query_id in self.paths:
                    query_id += f" (from {self.paths[hit.query_id][0]})"
                self.paths[query_id] = [*self.paths[hit.query_id], query_id]
                self._sites[query_id] = _transfer_sites(self._sites[hit.query_id], hit.blocks)
                queries.append(region._replace(chain=replace(region.chain, id=query_id)))
        return queries

    def extend_hits(self, query_id: str, hits: pa.Table) -> pa.Table:
        """Return the `hits` of the query `query_id` with their path. A later query keeps only its new targets."""
        path = self.paths[query_id]
        if len(path) > 1:
            hits = hits.filter(pc.is_in(hits["target"], pa.array(self._new_targets[query_id], pa.string())))
            hits = hits.set_column(hits.schema.get_field_index("covered"), "covered", pa.repeat(False, len(hits)))
        for field, value in zip(self.fields, (len(path), PATH_SEPARATOR.join(path)), strict=True):
            hits = hits.append_column(field, pa.repeat(pa.scalar(value, field.type), len(hits)))
        return hits


def _choose_hits(hits: Iterable[_NewHit], max_count: int) -> list[_NewHit]:
    """Take hits at evenly spaced ranks, since the best alone are mostly near copies of the query."""
    usable_hits = [hit for hit in hits if _count_region_residues(hit.blocks) >= MIN_RESIDUES]
    usable_hits.sort(key=lambda hit: (-hit.z, hit.target_id))
    ranks = np.linspace(len(usable_hits) - 1, 0, min(max_count, len(usable_hits))).round().astype(int)
    return [usable_hits[rank] for rank in reversed(ranks.tolist())]


def _count_region_residues(blocks: list[list[int]]) -> int:
    return sum(stop - start for start, stop in find_matched_runs(blocks))


def _transfer_sites(sites: Sequence[Site], blocks: list[list[int]]) -> list[Site]:
    """Return `sites` with the indices of their aligned residues in the matched region of `blocks`."""
    region_indices = [index for start, stop in find_matched_runs(blocks) for index in range(start, stop)]
    ranks = {target_index: rank for rank, target_index in enumerate(region_indices)}
    indices: dict[int | None, int] = {i + step: ranks[j + step] for i, j, length in blocks for step in range(length)}
    return [site.model_copy(update={"index": indices.get(site.index)}) for site in sites]
