"""Construction of a label calibration from a database or from a table of scores, and its settings."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from prefilter.annotation import sampling
from prefilter.annotation.calibration import LabelCalibration
from prefilter.annotation.calls import Pairs
from prefilter.annotation.reference_search import ReferenceSearch
from prefilter.annotation.schema import Provenance, ScoringMethod
from prefilter.annotation.score_tables import ScoreTable, read_scores
from prefilter.embedders.training_set import make_training_set_test
from prefilter.errors import InputError
from prefilter.inputs.fasta import extract_accession
from prefilter.inputs.labels import MISSING_INDEX, Labels
from prefilter.settings import LabelSettings
from prefilter.storage.files import StrPath


def read_scores_and_labels(
    scores_path: StrPath, labels_path: StrPath, settings: LabelSettings
) -> tuple[ScoreTable, Labels]:
    """Read both tables.

    Raises:
        InputError: If no target has a label.
    """
    labels = Labels.from_table(labels_path, settings.match, settings.level)
    table = read_scores(scores_path, labels.label_index_by_id)
    if table.implicit_labels:
        labels = Labels.from_table(labels_path, settings.match, settings.level, table.implicit_labels)
    if (labels.get_label_indices(table.target_ids) == MISSING_INDEX).all():
        raise InputError(labels_path, f"labels none of the targets in {scores_path}, such as {table.target_ids[0]!r}")
    return table, labels


def build_table_provenance(table: ScoreTable, labels: Labels, source_name: str, settings: LabelSettings) -> Provenance:
    """Return the provenance of a calibration made from `table`, which summaries will call `source_name`."""
    method = ScoringMethod(
        score_name=table.score_name, match=labels.match, level_count=labels.depth, candidate_count=settings.candidates
    )
    hide_identity = None if table.identity is None else settings.hide_identity
    return Provenance(method=method, source_name=source_name, entries_hash=None, hide_identity=hide_identity)


def calibrate_on_database(
    search: ReferenceSearch,
    labels: Labels,
    allowed_ids: Collection[str] | None,
    provenance: Provenance,
    settings: LabelSettings,
) -> LabelCalibration:
    """Search a seeded sample of the labeled entries against all the others.

    Args:
        search: The labeled entries, and the method that scores them.
        labels: Their labels.
        allowed_ids: If given, only these entries can be queries.
        provenance: Stored in the calibration.
        settings: Supplies `seed`, `sample` and `hide_identity`.

    Raises:
        InputError: If no entry can be a query.
    """
    _check_allowed_ids(allowed_ids, search.ids, "a labeled entry")
    scoring_embedder = search.embedder if search.engine is None else None  # Z does not depend on any training set.
    is_trained_on = make_training_set_test(scoring_embedder)(search.ids, search.entries["sequence"].to_pylist())
    indices = sampling.shuffle_eligible_queries(search.ids, labels, allowed_ids, settings.seed)
    indices = indices[~is_trained_on[indices]][: settings.sample]
    if len(indices):
        query_hits, relatives, homologs = search.search_entries(
            indices, labels, settings.hide_identity, is_trained_on, settings.seed
        )
        if query_hits.query_ids:
            calibration = LabelCalibration.from_hits(provenance, query_hits, relatives, labels)
            return calibration.add_homolog_outcomes(query_hits, homologs, labels)
    message = "no entry can be a query: it needs a label with all its levels"
    if is_trained_on.any():
        message += ", and neither it nor a close homolog may be in the embedder's training set"
    raise InputError("calibration", message)


def calibrate_on_table(
    table: ScoreTable,
    labels: Labels,
    allowed_ids: Collection[str] | None,
    provenance: Provenance,
    settings: LabelSettings,
) -> LabelCalibration:
    """Calibrate on all of the table's queries that have a complete label, as `calibrate_on_database` does on a sample.

    Raises:
        InputError: If there is no such query.
    """
    _check_allowed_ids(allowed_ids, table.query_ids, "a query in the table")
    indices = sampling.shuffle_eligible_queries(table.query_ids, labels, allowed_ids, settings.seed)
    if not len(indices):
        message = f"none of the table's queries, such as {table.query_ids[0]!r}, has a label with all its levels"
        raise InputError("calibration", message)

    query_count = len(table.query_ids)
    hidden_mask = table.find_hidden_pairs(settings.hide_identity)
    hidden_pairs = table.pairs.select_rows(hidden_mask)
    query_pairs = hidden_pairs._replace(target=table.map_targets_to_queries()[hidden_pairs.target])
    homologs = query_pairs.select_rows(query_pairs.target != MISSING_INDEX).group_targets(query_count)
    query_mask = sampling.select_independent_queries(
        indices, [homologs[index] for index in indices], excluded_mask=np.zeros(query_count, bool)
    )
    query_hits = table.select_hits(query_mask, labels, settings.candidates, settings.hide_identity)
    relatives = _look_up_relatives(table, hidden_mask, query_mask, labels, settings.seed)
    calibration = LabelCalibration.from_hits(provenance, query_hits, relatives, labels)
    is_homolog = hidden_mask & ~table.find_hidden_pairs(hide_identity=None)
    is_homolog &= labels.get_label_indices(table.target_ids)[table.pairs.target] != MISSING_INDEX
    return calibration.add_homolog_outcomes(
        query_hits, table.pairs.select_rows(is_homolog).select_queries(query_mask), labels
    )


def _check_allowed_ids(allowed_ids: Collection[str] | None, ids: list[str], description: str) -> None:
    if allowed_ids is not None and not any(extract_accession(entry_id) in allowed_ids for entry_id in ids):
        message = f"none of its ids, such as {min(allowed_ids)!r}, is {description}, such as {ids[0]!r}"
        raise InputError("--calibrate-on", message)


def _look_up_relatives(
    table: ScoreTable, hidden_mask: NDArray[np.bool_], query_mask: NDArray[np.bool_], labels: Labels, seed: int
) -> Pairs:
    """Return a sample of the true hits of the queries in `query_mask`, with the table's scores or -inf.

    A labeled id that is absent from the table counts as a target that no query hit.
    """
    target_ids = table.target_ids
    if not table.implicit_labels:
        target_ids = target_ids + sorted(labels.label_index_by_id.keys() - {*table.query_ids, *table.target_ids})
    query_indices = np.flatnonzero(query_mask)
    samples = sampling.sample_relatives([table.query_ids[index] for index in query_indices], target_ids, labels, seed)
    query = np.repeat(query_indices, list(map(len, samples)))
    target = np.array([index for sample in samples for index in sample], np.intp)

    table_keys = table.pairs.query * len(target_ids) + table.pairs.target
    relative_keys = query * len(target_ids) + target
    rows = np.searchsorted(table_keys[:-1], relative_keys)
    is_in_table = table_keys[rows] == relative_keys
    relatives = Pairs(query, target, np.where(is_in_table, table.pairs.score[rows], -np.inf))
    return relatives.select_rows(~(is_in_table & hidden_mask[rows])).select_queries(query_mask)
