"""The HTML report of an annotation: one page that needs no network and runs no script."""

from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

import pyarrow as pa

from prefilter.annotation.schema import AnnotationSummary
from prefilter.annotation.statements import describe_labeled_count
from prefilter.storage.files import open_text_atomically
from prefilter.storage.tsv import escape_control_characters

MAX_QUERY_ROWS = 2000
MAX_LABEL_ROWS = 15

_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Annotations</title><style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 68rem; margin: 2rem auto; padding: 0 1rem; color: #1c2330 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .7rem; text-align: left; border-bottom: 1px solid #dde1e8; overflow-wrap: anywhere }
th { position: sticky; top: 0; background: #f2f4f8; overflow-wrap: normal }
img { max-width: 100% }
.alarm { padding: .6rem .9rem; background: #fdf0dc; border-left: 4px solid #c76b00 }
</style>"""


def write_report(summary: AnnotationSummary, call_table: pa.Table, plot_path: Path, output_path: Path) -> None:
    """Write the report.

    Args:
        summary: The content of summary.json.
        call_table: The rows of annotations.tsv.
        plot_path: The PNG plot of the exchangeability test, which is embedded.
        output_path: The HTML file.
    """
    encoded_plot = b64encode(plot_path.read_bytes()).decode()
    parts = [
        _HEAD,
        f"<h1>{describe_labeled_count(summary.labeled_count, summary.query_count)}</h1>",
        _format_paragraph(summary.calls.statement),
        _format_paragraph(summary.exchangeability.statement, is_alarm=summary.exchangeability.is_exchangeable is False),
        _format_paragraph(summary.calibration.statement),
    ]
    if summary.known_labels is not None:
        parts.append(_format_paragraph(summary.known_labels.statement))
    parts += [
        _format_paragraph(f"hits.tsv lists {summary.hit_count:,} hits. {summary.hits.statement}"),
        "<h2>The queries beside the calibration's</h2>",
        f'<img alt="Cumulative distributions" src="data:image/png;base64,{encoded_plot}">',
        _format_paragraph(
            "If the curves differ, the calibration is adapted. The score margin is the best score minus its rival's."
        ),
    ]

    label_counts = Counter(call_table["label"].drop_null().to_pylist()).most_common(MAX_LABEL_ROWS)
    if label_counts:
        parts += ["<h2>The most common labels</h2>", _format_table(["label", "queries"], label_counts)]

    rows = call_table.sort_by([("probability", "descending")])[:MAX_QUERY_ROWS].to_pylist()
    caption = (
        "The probability is that of the label or, where none is given, of the best hit's. The rival is the best hit"
        " with another label."
    )
    if len(rows) < len(call_table):
        caption += f" These are the {len(rows):,} most probable; annotations.tsv has all."
    header = [name.replace("_", " ") for name in call_table.column_names]
    parts += ["<h2>Queries</h2>", _format_paragraph(caption), _format_table(header, (row.values() for row in rows))]
    with open_text_atomically(output_path) as file:
        file.write("\n".join([*parts, "</html>"]))


def _format_value(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.3g}"
    return escape(escape_control_characters(str(value)))


def _format_paragraph(text: str, *, is_alarm: bool = False) -> str:
    opening_tag = '<p class="alarm">' if is_alarm else "<p>"
    return f"{opening_tag}{_format_value(text)}</p>"


def _format_table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    lines = ["".join(f"<th>{_format_value(name)}</th>" for name in header)]
    lines += ["".join(f"<td>{_format_value(cell)}</td>" for cell in row) for row in rows]
    return "<table>" + "\n".join(f"<tr>{line}</tr>" for line in lines) + "</table>"
