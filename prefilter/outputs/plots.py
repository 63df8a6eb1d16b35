"""Figures of results. They use no global Matplotlib state, and never parse ids as mathtext."""

import io
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from prefilter.outputs.tree import Tree
from prefilter.storage.files import write_atomically
from prefilter.storage.tsv import escape_control_characters

MAX_LABEL_COUNT = 150
MAX_LABEL_LENGTH = 40


class Plot(Figure):
    """A figure of `width` by `height` inches that a notebook displays without pyplot."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__((width, height), layout="constrained")

    def _repr_png_(self) -> bytes:
        with io.BytesIO() as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # Characters that the font lacks are drawn as boxes.
            self.savefig(file, format="png", dpi=130)
            return file.getvalue()

    def write_png(self, path: Path) -> None:
        """Write the figure to `path` as PNG, atomically."""
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(self._repr_png_())


def plot_z_curve(query_id: str, z: NDArray[np.float64], elbow: float | None) -> Plot:
    """Plot the descending Z-scores `z`, shape (hits,), against rank, with a line at `elbow` unless it is None."""
    plot = Plot(5, 3.4)
    axes = plot.subplots()
    axes.plot(np.arange(len(z)) + 1, z, ".-", markersize=3)
    if elbow is not None:
        axes.axhline(elbow, color="C1", linestyle="--", label=f"elbow, Z {elbow:.1f}")
        axes.legend(frameon=False)
    axes.set(xlabel="Rank", ylabel="Z")
    axes.set_title(_format_label(query_id), parse_math=False)
    return plot


def plot_query_coverage(query_id: str, hits: Sequence[Mapping[str, Any]]) -> Plot:
    """Plot the query residues that each of `hits`, rows of the hit table, aligns."""
    plot = Plot(7, 1.2 + 0.15 * min(len(hits), MAX_LABEL_COUNT))
    axes = plot.subplots()
    for row, hit in enumerate(hits):
        axes.broken_barh([(start + 0.5, length) for start, _, length in hit["blocks"]], (row - 0.35, 0.7))
    labeled_hits = hits if len(hits) <= MAX_LABEL_COUNT else []
    labels = [f"{_format_label(hit['target'])}  Z {hit['z']:.1f}" for hit in labeled_hits]
    axes.set_yticks(range(len(labels)), labels, fontsize=7, parse_math=False)
    axes.set(xlabel="Residue of the query", ylim=(max(len(hits), 1) - 0.5, -0.5))
    axes.set_xlim(0.5, hits[0]["query_length"] + 0.5 if hits else 1)
    axes.set_title(_format_label(query_id), parse_math=False)
    return plot


def plot_heat_map(tree: Tree, ids: Sequence[str], descriptions: Sequence[str]) -> Plot:
    """Plot the Z matrix of `tree` in leaf order beside its dendrogram. `ids` and `descriptions` label its rows."""
    order = tree.order
    height = float(np.clip(0.12 * len(ids) + 2, 5, 20))
    names = ["" if ids[leaf].startswith(descriptions[leaf]) else _format_label(descriptions[leaf]) for leaf in order]
    plot = Plot(1.3 * height + 0.06 * max(map(len, names)), height)
    tree_axes, axes = plot.subplots(1, 2, width_ratios=[1, 6], sharey=True)
    nodes = [(0.0, row) for row in np.argsort(order).tolist()]
    for left, right, distance, _ in tree.linkage:
        left_x, left_y = nodes[int(left)]
        right_x, right_y = nodes[int(right)]
        tree_axes.plot([left_x, distance, distance, right_x], [left_y, left_y, right_y, right_y], "k", linewidth=0.6)
        nodes.append((distance, (left_y + right_y) / 2))
    tree_axes.invert_xaxis()
    tree_axes.axis("off")
    image = axes.imshow(tree.z[np.ix_(order, order)], cmap="YlGnBu", vmin=0, aspect="auto")
    labels = [_format_label(ids[leaf]) for leaf in order] if len(ids) <= MAX_LABEL_COUNT else []
    axes.tick_params(labelright=True, left=False)
    axes.set_xticks(range(len(labels)), labels, fontsize=7, rotation=90, parse_math=False)
    row_labels = [f"{label}  {name}".rstrip() for label, name in zip(labels, names, strict=False)]
    axes.set_yticks(range(len(labels)), row_labels, fontsize=7, parse_math=False)
    plot.colorbar(image, label="Z", shrink=0.5)
    return plot


def plot_trade_off(rows: Sequence[Mapping[str, Any]]) -> Plot:
    """Plot recall against the fraction of pairs removed. `rows` is `plot_trade_off` in a comparison's summary."""
    plot = Plot(5, 3.6)
    axes = plot.subplots()
    points = {row["fnr"]: (100 * row["removed"], 100 * row["kept"]) for row in rows if row["kept"] is not None}
    axes.plot([x for x, _ in points.values()], [y for _, y in points.values()], "o-")
    for fnr, point in points.items():
        axes.annotate(f"{fnr:g}", point, xytext=(4, 4), textcoords="offset points", fontsize=8)
    axes.set(xlabel="Pairs removed (%)", ylabel="Hits kept (%)", title="At each --fnr")
    return plot


def _format_label(text: str) -> str:
    return escape_control_characters(text if len(text) <= MAX_LABEL_LENGTH else f"{text[: MAX_LABEL_LENGTH - 1]}…")
