"""The schema of the hit table, and its TSV representation."""

from collections.abc import Collection
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefilter.storage import tsv

_ADDED_COLUMNS = {
    "qcov": pa.float64(),
    "tcov": pa.float64(),
    "tm_score": pa.float64(),
    "lddt": pa.float64(),
    "query_plddt": pa.float64(),
    "target_plddt": pa.float64(),
    "query_unit_ranges": pa.string(),
    "target_unit_ranges": pa.string(),
    "query_unit_length": pa.int32(),
    "target_unit_length": pa.int32(),
    "unit_lali": pa.int32(),
    "unit_rmsd": pa.float64(),
    "organism": pa.string(),
    "taxon_id": pa.int64(),
}
"""A run of version 0.1.0 lacks them. They follow its columns in every table, so that those keep their positions."""

HIT_SCHEMA = pa.schema(
    {
        "query": pa.string(),
        "target": pa.string(),
        "z": pa.float64(),
        "score": pa.float64(),
        "rmsd": pa.float64(),
        "lali": pa.int32(),
        "identity": pa.float64(),
        "query_length": pa.int32(),
        "target_length": pa.int32(),
        "above_elbow": pa.bool_(),
        "covered": pa.bool_(),
        "from_audit": pa.bool_(),
        "identical": pa.bool_(),
        "p_superfamily": pa.float64(),
        "p_fold": pa.float64(),
        "prefilter_score": pa.float64(),
        "screen_score": pa.float64(),
        "query_ranges": pa.string(),
        "target_ranges": pa.string(),
        "query_alignment": pa.string(),
        "target_alignment": pa.string(),
        "blocks": pa.list_(pa.list_(pa.int32())),
        "rotation": pa.list_(pa.float64()),
        "translation": pa.list_(pa.float64()),
        "description": pa.string(),
        **_ADDED_COLUMNS,
    }
)
"""The columns of `hits.parquet` and `hits.tsv`. docs/outputs.md defines each."""

OPTIONAL_SCHEMA = pa.schema(
    {
        "alignment_number": pa.int32(),
        "permutation_start": pa.string(),
        "iteration": pa.int32(),
        "path": pa.string(),
        "site_residues": pa.string(),
        "sites_conserved": pa.int32(),
    }
)
"""The columns that follow those of `HIT_SCHEMA` if an option asks for them."""

PROBABILITY_COLUMNS = ("p_superfamily", "p_fold")
_RANKING_COLUMNS = ("above_elbow", "covered", "from_audit", *PROBABILITY_COLUMNS)
_INTERNAL_COLUMNS = ("prefilter_score", "screen_score", "audit_rate", "relaxation_level", "log_odds", "further_rows")

PAIR_RESULT_SCHEMA = pa.schema(
    [
        *(field for field in HIT_SCHEMA if field.name not in (*_RANKING_COLUMNS, *_ADDED_COLUMNS)),
        ("failure", pa.string()),
        ("audit_rate", pa.float64()),
        ("relaxation_level", pa.int8()),
        *_ADDED_COLUMNS.items(),
        OPTIONAL_SCHEMA.field("permutation_start"),
        ("log_odds", pa.list_(pa.float64())),
        ("further_rows", pa.string()),
    ]
)
"""The columns that an alignment task writes: those that do not depend on the other pairs of the search.

A pair that the engine could not align has only its ids, filter scores and `failure`. `audit_rate` is the sampling rate
of a pair that the filters rejected and the audit aligned. `log_odds` has those of the `PROBABILITY_COLUMNS`, for a hit.
`further_rows` has the rows of the pair's further alignments as JSON, so that other readers see one row for each pair.
"""

PAIR_COLUMNS = [name for name in PAIR_RESULT_SCHEMA.names if name not in (*_INTERNAL_COLUMNS, *OPTIONAL_SCHEMA.names)]
"""Those that `align --pairs` always writes."""

RANK_ORDER = [("z", "descending"), ("score", "descending"), ("target", "ascending")]

_COLUMN_DECIMALS = {
    "z": 2,
    "score": 1,
    "rmsd": 2,
    "identity": 1,
    "p_superfamily": 3,
    "p_fold": 3,
    "prefilter_score": 4,
    "screen_score": 2,
    "rotation": 6,
    "translation": 3,
    **dict.fromkeys(["qcov", "tcov", "tm_score", "lddt"], 3),
    "query_plddt": 1,
    "target_plddt": 1,
    "unit_rmsd": 2,
    # The tables of `annotate`.
    "probability": 4,
    "probability_low": 4,
    "probability_high": 4,
    "similarity": 4,
    "rival_similarity": 4,
    "rival_z": 2,
    "relatedness": 4,
    "rival_relatedness": 4,
}
_ROWS_PER_BATCH = 1000
_SPECIAL_TEXT_PATTERN = r"^[^0-9A-Za-z]|[^ !#-~]"
"""Text that starts with a symbol, or has a quote or anything but printable ASCII."""


def list_alignment_columns(*, max_alignments: int, circular: bool) -> list[str]:
    """Return the columns of `OPTIONAL_SCHEMA` that the settings `max_alignments` and `circular` ask for."""
    return ["alignment_number"] * (max_alignments > 1) + ["permutation_start"] * circular


def write_tsv_rows(file: TextIO, table: pa.Table, exact_columns: Collection[str] = ()) -> None:
    """Write `table` to `file` as TSV without a header: lists as JSON, numbers rounded except in `exact_columns`."""
    decimals = {name: count for name, count in _COLUMN_DECIMALS.items() if name not in exact_columns}
    for batch in table.to_batches(max_chunksize=_ROWS_PER_BATCH):
        columns = [_format_cells(batch[name], decimals.get(name)) for name in batch.column_names]
        lines = pc.binary_join_element_wise(*columns, "\t", null_handling="replace")
        file.write("\n".join([*lines.to_pylist(), ""]))


def _format_cells(column: pa.Array, decimals: int | None) -> pa.Array:
    """Return the text of each cell. Python formats only the rare strings that may need escaping or quoting."""
    if not pa.types.is_string(column.type):
        return _format_values(column, decimals)
    special_mask = pc.match_substring_regex(column, _SPECIAL_TEXT_PATTERN).fill_null(False)
    cells = [tsv.format_text_cell(text) for text in column.filter(special_mask).to_pylist()]
    return pc.replace_with_mask(column, special_mask, pa.array(cells, pa.string()))


def _format_values(column: pa.Array, decimals: int | None) -> pa.Array:
    """Return numbers, booleans or nested lists of them as a string array."""
    if pa.types.is_list(column.type):
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        items = _format_values(column.flatten(), decimals)
        lists = pa.ListArray.from_arrays(np.r_[0, lengths.cumsum()], items, mask=column.is_null())
        return pc.binary_join_element_wise("[", pc.binary_join(lists, ","), "]", "")
    if decimals is not None:
        column = pc.round(column, decimals)
    return column.cast(pa.string())
