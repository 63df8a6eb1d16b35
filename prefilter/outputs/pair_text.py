"""One pairwise alignment as text for the terminal."""

from collections.abc import Iterator

from dali_wrappers import Alignment, Chain
from prefilter.alignment.hit_rows import build_hit_row, format_gapped_rows, format_identity_marks, format_residue_label
from prefilter.outputs.query_hits import split_collinear_blocks

LINE_WIDTH = 60
"""Alignment columns on one line."""


def format_pair_lines(query: Chain, target: Chain, alignment: Alignment) -> Iterator[str]:
    """Yield the scores, rows, residue ranges and transformation of `alignment` of `query` with `target`."""
    hit = build_hit_row(query, target, alignment)
    yield f"Query   {query.id} ({len(query)} residues)"
    yield f"Target  {target.id} ({len(target)} residues)"
    if not alignment.lali:
        yield "No alignment was found."
        return
    yield "Z {z:.1f}   score {score:.1f}   RMSD {rmsd:.2f} Å   aligned {lali}   identity {identity:.0f}%".format(**hit)
    lddt = "" if hit["lddt"] is None else f"   lDDT {hit['lddt']:.2f}"
    yield "TM-score {tm_score:.2f}{}   coverage {qcov:.0%} of the query, {tcov:.0%} of the target".format(lddt, **hit)
    parts = split_collinear_blocks(hit["blocks"])
    if len(parts) > 1:
        yield f"Circular permutation, with the query cut before residue {format_residue_label(query, parts[0][0][0])}"
    for blocks in parts:
        yield from _format_rows(query, target, blocks)
    yield ""
    yield f"Query ranges   {hit['query_ranges']}"
    yield f"Target ranges  {hit['target_ranges']}"
    yield "Rotation and translation that move the target onto the query:"
    for rotation, shift in zip(alignment.rotation, alignment.translation, strict=True):
        yield "".join(f"{value:11.6f}" for value in rotation) + f"{shift:12.3f}"


def _format_rows(query: Chain, target: Chain, blocks: list[list[int]]) -> Iterator[str]:
    """Yield the paragraphs of the collinear `blocks`."""
    query_row, target_row = format_gapped_rows(query.sequence, target.sequence, blocks)
    identity_row = format_identity_marks(query_row, target_row)
    query_start, target_start, _ = blocks[0]
    for column in range(0, len(query_row), LINE_WIDTH):
        yield ""
        yield _format_row_segment("Query", query, query_start, query_row, column)
        yield f"{'':13}{identity_row[column : column + LINE_WIDTH]}".rstrip()
        yield _format_row_segment("Target", target, target_start, target_row, column)


def _format_row_segment(label: str, chain: Chain, first_index: int, row: str, column: int) -> str:
    """Return one line of `row` from `column`, between its residue labels. `row` starts at residue `first_index`."""
    segment = row[column : column + LINE_WIDTH]
    start = first_index + len(row[:column].replace("-", ""))
    stop = start + len(segment.replace("-", ""))
    first_label = format_residue_label(chain, start) if start < stop else ""
    last_label = format_residue_label(chain, stop - 1) if start < stop else ""
    return f"{label:<6}{first_label:>6} {segment} {last_label}".rstrip()
