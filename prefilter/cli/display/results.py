"""Print search and calibration results. Users' text is never interpreted as markup."""

import shutil
import sys
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from prefilter.outputs import summary_text
from prefilter.storage import tsv

if TYPE_CHECKING:
    from prefilter.results.run import Run
    from prefilter.results.summary_schema import QuerySummary

MAX_QUERIES_SHOWN = 10
MAX_HITS_SHOWN = 5
MAX_FAILURES_SHOWN = 5
MAX_TEXT_WIDTH = 50
LOG_WIDTH = 200
"""The width of a table that is not written to a terminal."""

_PADDING = 2
_TEXT_COLUMNS = ("description", "organism")
_NUMBER_FORMATS = {"z": ".1f", "rmsd": ".1f", "lali": "", "identity": ".0f", "qcov": ".2f"}


def print_line(text: str = "") -> None:
    """Print `text` with its control characters escaped."""
    print(tsv.escape_control_characters(text))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], left_aligned: Collection[str] = ()) -> None:
    """Print a table without borders.

    Args:
        header: The column names.
        rows: The formatted cells of each row.
        left_aligned: The columns that are aligned to the left, in addition to the first.
    """
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [Column(name, justify="left" if name in (header[0], *left_aligned) else "right") for name in header]
    columns[0].overflow = "fold"
    table = Table(*columns, box=None)
    for row in rows:
        table.add_row(*(Text(tsv.escape_control_characters(cell)) for cell in row))
    Console(width=_get_table_width()).print(table)


def print_run(run: "Run") -> None:
    """Print the best hits of the first queries of `run`, its summary, and the paths of its main files."""
    from prefilter.results.run import read_summary

    summary = read_summary(run)
    queries = summary.queries
    shown_ids = [query_id for query_id, query in queries.items() if query.hit_count or not query.path]
    query_ids = shown_ids[:MAX_QUERIES_SHOWN]
    for query_id, hits in zip(query_ids, run.per_query(query_ids, top=MAX_HITS_SHOWN), strict=True):
        _print_query(query_id, queries[query_id], hits.to_pylist())
    if len(shown_ids) > MAX_QUERIES_SHOWN:
        print_line(f"... and {len(shown_ids) - MAX_QUERIES_SHOWN:,} more queries")
    print_line()
    for text in summary_text.format_search_summary(summary, is_brief=True):
        print_line(text)
    for failure in summary.failures[:MAX_FAILURES_SHOWN]:
        print_line(f"  {failure.chain_id}: {failure.reason}")
    print_line(f"All hits: {run.folder / 'hits.tsv'}")
    print_line(f"Report:   {run.folder / 'report.html'}")


def _print_query(query_id: str, summary: "QuerySummary", hits: list[dict[str, Any]]) -> None:
    print_line()
    print_line(f"{' > '.join(summary.path) or query_id}: {summary_text.format_query_summary(summary)}")
    if not hits:
        return
    columns = {
        "target": [hit["target"] for hit in hits],
        **{name: [_format_cell(hit.get(name), spec) for hit in hits] for name, spec in _NUMBER_FORMATS.items()},
        "".join(site.letter for site in summary.sites) + " sites": [hit.get("site_residues", "") for hit in hits],
        "description": ["" if hit["target"].startswith(hit["description"]) else hit["description"] for hit in hits],
        "organism": [hit.get("organism") or "" for hit in hits],
    }
    columns = _fit_text_columns({name: cells for name, cells in columns.items() if any(cells)})
    print_table(list(columns), zip(*columns.values(), strict=True), left_aligned=columns.keys() - _NUMBER_FORMATS)


def _fit_text_columns(columns: dict[str, list[str]]) -> dict[str, list[str]]:
    """Shorten the description and the organism to the width that the other columns leave, or drop the organism."""
    fitted = {name: cells for name, cells in columns.items() if name not in _TEXT_COLUMNS}
    for name in filter(columns.__contains__, _TEXT_COLUMNS):
        used_width = sum(max(map(len, [header, *cells])) + _PADDING for header, cells in fitted.items())
        width = min(_get_table_width() - used_width - _PADDING, MAX_TEXT_WIDTH)
        if width >= len(_TEXT_COLUMNS[0]) or name == _TEXT_COLUMNS[0]:
            width = max(width, len(name))
            fitted[name] = [text if len(text) <= width else text[: width - 1] + "…" for text in columns[name]]
    return fitted


def _get_table_width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else LOG_WIDTH


def _format_cell(value: float | None, format_spec: str) -> str:
    return "" if value is None else format(value, format_spec)


def print_calibration(summary: dict[str, Any], output_directory: str) -> None:
    """Print the held-out check in the `summary` of a filter calibration that was written to `output_directory`."""
    print_line(
        f"{summary['queries_with_hits']:,} queries with a true hit in {summary['database']},"
        f" {summary['splits']} random splits into halves"
    )
    rows = [
        (f"{check['asked']:g}", f"{check['mean']:.4f} ± {check['standard_error']:.4f}") for check in summary["check"]
    ]
    header = ["--fnr", "reached on held-out queries"]
    print_table(header, rows, left_aligned=header)
    print_line(f"Search with --calibration {output_directory}; the thresholds and a plot are there too.")
