"""`report.html`: a run's data and the page that shows it, in one file."""

import base64
import gzip
from collections.abc import Mapping
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic_core import to_json

from dali_wrappers import PreparedChain
from prefilter.database import Database
from prefilter.execution.trace import read_trace
from prefilter.outputs import summary_text
from prefilter.outputs.query_hits import QueryHits
from prefilter.outputs.targets import VERIFIED_COLUMNS, load_targets
from prefilter.outputs.timeline import build_timeline
from prefilter.progress import Progress, report_step, track_progress
from prefilter.results.run import REPORT_FILE, Run, read_hit_schema, read_query_chains, read_summary
from prefilter.storage.files import open_text_atomically
from prefilter.storage.tsv import escape_control_characters

PAGE_DIRECTORY = Path(__file__).with_name("page")

# The limits of the page. Rows and structures are divided equally among the queries.
MAX_QUERIES = 2000
MAX_ROWS = 100_000
MAX_ROWS_PER_QUERY = 20_000
MAX_STRUCTURES = 5000
MAX_STRUCTURES_PER_QUERY = 250

CURVE_POINT_COUNT = 300
UNITS_PER_ANGSTROM = 10
"""Coordinates are stored as integers in this unit."""

MAX_TEXT_LENGTH = 300
"""A longer value of a metadata column is truncated."""

_ASSETS = {"style": "report.css", "viewer": "3Dmol-min.js", "license": "3Dmol-LICENSE.txt"}
_SCRIPTS = (
    *("elements", "chains", "figures", "pair", "superposition"),
    *("stack", "selection", "columns", "hit_table", "report"),
)
_ROW_COLUMNS = (
    *("target", "z", "rmsd", "lali", "identity", "target_length", "above_elbow", "covered", "from_audit", "identical"),
    *("p_superfamily", "p_fold", "description", "tm_score", "lddt", "query_plddt", "target_plddt", "organism"),
    *("taxon_id", "site_residues", "sites_conserved", "iteration", "path", "alignment_number", "permutation_start"),
)
"""The page has these columns, where the run does, for each hit in its tables."""
_COMPUTED_COLUMNS = ("query", "query_length", "qcov", "tcov")
"""The script derives these."""
_DETAIL_COLUMNS = ("rotation", "translation", "query_unit_ranges", "target_unit_ranges", "unit_lali", "unit_rmsd")
"""The page has these only for the hits whose targets it has."""
_COLUMN_DECIMALS = {"z": 2, "rmsd": 2, "identity": 1, "query_plddt": 1, "target_plddt": 1}
_COLUMN_DECIMALS |= dict.fromkeys(("p_superfamily", "p_fold", "tm_score", "lddt"), 3)


def write_report(run: Run, database: Database, progress: Progress | None = None, *, verify: bool = True) -> Path:
    """Write `report.html` in the directory of `run`, with targets from `database`, and return its path.

    Ids and descriptions enter the page only inside its compressed data, which the script never parses as markup.
    `verify` checks that each target is the structure that was aligned, which a search that just ended can skip.
    """
    data = _build_page_data(run, database, progress, verify=verify)
    with report_step("pack report", progress), open_text_atomically(run.folder / REPORT_FILE) as file:
        compressed = gzip.compress(to_json(data, inf_nan_mode="null"), compresslevel=1, mtime=0)
        assets = {key: (PAGE_DIRECTORY / name).read_text("utf-8") for key, name in _ASSETS.items()}
        assets["scripts"] = "".join((PAGE_DIRECTORY / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
        template = Template((PAGE_DIRECTORY / "report.html").read_text("utf-8"))
        file.write(template.substitute(assets, data=base64.b64encode(compressed).decode()))
    return run.folder / REPORT_FILE


def _build_page_data(run: Run, database: Database, progress: Progress | None, *, verify: bool) -> dict[str, Any]:
    summary = read_summary(run)
    query_ids = list(summary.queries)[:MAX_QUERIES]
    target_count = summary.pair_count // len(summary.queries)
    row_limit = min(MAX_ROWS // len(query_ids), MAX_ROWS_PER_QUERY, summary.settings.max_hits or MAX_ROWS)
    structure_limit = min(MAX_STRUCTURES // len(query_ids), MAX_STRUCTURES_PER_QUERY, row_limit)
    chains = read_query_chains(run, query_ids)
    schema = read_hit_schema(run)
    # The prefix keeps the names that users choose apart from the script's own properties.
    metadata_keys = {name: f"metadata-{name}" for name in summary.metadata_columns}
    row_keys = {name: name for name in _ROW_COLUMNS if name in schema.names} | metadata_keys
    detail_columns = [name for name in _DETAIL_COLUMNS if name in schema.names]
    tables = zip(
        query_ids,
        run.per_query(query_ids, ["z"]),
        run.per_query(query_ids, [*row_keys, "blocks"], row_limit),
        run.per_query(query_ids, sorted({*detail_columns, *VERIFIED_COLUMNS}), structure_limit),
        strict=True,
    )
    queries = []
    results = []
    for query_id, scores, rows, details in track_progress(tables, "report", len(query_ids), progress):
        query = summary.queries[query_id]
        best_hits = details.to_pylist()
        results.append(QueryHits(chains[query_id], best_hits, []))
        queries.append(
            {
                "id": query_id,
                "chain": _encode_chain(chains[query_id]),
                "sentences": [
                    f"{summary_text.format_query_summary(query)}.",
                    *summary_text.format_query_audit(query.audit, summary.settings.target_z),
                ],
                "sites": [{"label": site.label, "letter": site.letter, "index": site.index} for site in query.sites],
                "elbow": query.elbow,
                "funnel": summary_text.label_funnel_counts([query], target_count),
                "curve": _sample_z_curve(np.sort(scores["z"].to_numpy())[::-1]),
                "hitCount": query.hit_count,
                "rows": _encode_rows(rows, row_keys),
                "details": [{column: hit[column] for column in detail_columns} for hit in best_hits],
            }
        )
    results = load_targets(results, database, progress, verify=verify)
    targets = {target.chain.id: target for result in results for target in result.targets}
    return {
        "name": escape_control_characters(run.folder.name),
        "version": summary.versions.package,
        "engine": summary.settings.engine,
        "sentences": summary_text.format_search_summary(summary),
        "isExhaustive": summary.calibration is None,
        "queryCount": len(summary.queries),
        "funnel": summary_text.label_funnel_counts(summary.queries.values(), target_count),
        "timeline": build_timeline(task for task in read_trace(run.folder) if task["attempts"]),
        "columns": [{"name": name, "key": name} for name in schema.names if name in _ROW_COLUMNS + _COMPUTED_COLUMNS],
        "metadata": [
            {"name": name, "key": key, "isText": pa.types.is_string(schema.field(name).type)}
            for name, key in metadata_keys.items()
        ],
        "queries": queries,
        "targets": [[target_id, _encode_chain(target)] for target_id, target in targets.items()],
        "unitsPerAngstrom": UNITS_PER_ANGSTROM,
    }


def _encode_rows(table: pa.Table, keys: Mapping[str, str]) -> dict[str, list[Any]]:
    """Return the columns of `table` under their `keys`, and each hit's `blocks` as one flat list."""
    columns = {}
    for name, key in keys.items():
        column = table[name]
        if name in _COLUMN_DECIMALS:
            column = pc.round(column, _COLUMN_DECIMALS[name])
        elif key != name and pa.types.is_string(column.type):
            is_long = pc.greater(pc.utf8_length(column), MAX_TEXT_LENGTH)
            column = pc.if_else(is_long, pc.utf8_replace_slice(column, MAX_TEXT_LENGTH, 2**31, "…"), column)
        columns[key] = column
    blocks = table["blocks"].combine_chunks()
    offsets = np.r_[0, 3 * pc.list_value_length(blocks).to_numpy().cumsum()]
    columns["blocks"] = pa.ListArray.from_arrays(offsets, blocks.flatten().flatten())
    return {name: column.to_pylist() for name, column in columns.items()}


def _encode_chain(prepared: PreparedChain) -> dict[str, Any]:
    """Return a chain with delta-encoded coordinates and residue numbers, which compress well."""
    chain = prepared.chain
    deltas = np.diff(np.rint(chain.ca * UNITS_PER_ANGSTROM).astype(int), axis=0, prepend=0)
    return {
        "description": chain.description,
        "organism": chain.organism,
        "sequence": chain.sequence,
        "plddt": None if chain.plddt is None else chain.plddt.tolist(),
        "secondary": prepared.secondary,
        "ca": deltas.ravel().tolist(),
        "numbers": np.diff(chain.numbers, prepend=0).tolist(),
        "insertions": chain.insertions.rstrip(),
    }


def _sample_z_curve(z: NDArray[np.float64]) -> list[tuple[int, float]]:
    """Return geometrically spaced ranks, from 1, with their Z. `z` is in descending order."""
    if not len(z):
        return []
    ranks = np.unique(np.rint(np.geomspace(1, len(z), CURVE_POINT_COUNT)).astype(int))
    return list(zip(ranks.tolist(), z[ranks - 1].round(2).tolist(), strict=True))
