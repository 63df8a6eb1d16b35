"""Hits in the formats of sequence search tools, which cannot represent unaligned residues opposite each other."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import TextIO

from dali_wrappers import Chain
from prefilter.alignment.hit_rows import format_identity_marks
from prefilter.outputs.query_hits import Hit, QueryHits, split_collinear_blocks
from prefilter.storage import tsv

_UNALIGNED_RESIDUES = re.compile("[a-z]+")


def write_m8(file: TextIO, result: QueryHits) -> None:
    """Write the hits of `result` to `file` in BLAST's twelve columns, with no E-value and with Z as the bit score."""
    sequence = result.query.chain.sequence
    parts = ((hit, blocks) for hit in result.hits for blocks in split_collinear_blocks(hit["blocks"]))
    tsv.write_rows(file, (_build_m8_row(hit, blocks, sequence) for hit, blocks in parts))


def write_fasta_rows(file: TextIO, rows: Iterable[tuple[Chain, str]]) -> None:
    """Write each chain's row of an alignment to `file` as a FASTA record."""
    file.writelines(f"{_format_header(chain.id, chain.description)}\n{row}\n" for chain, row in rows)


def write_stacked_alignment(file: TextIO, result: QueryHits, *, keep_insertions: bool) -> None:
    """Write the query and each hit as FASTA records with one column for each query residue.

    Args:
        file: Open for writing.
        result: Its targets need not be loaded.
        keep_insertions: Whether to keep the targets' unaligned residues in lower case, which gives A3M.
    """
    query = result.query.chain
    write_fasta_rows(file, [(query, query.sequence)])
    for hit in result.hits:
        row = "".join(_format_a3m_segments(hit, len(query)))
        number = hit.get("alignment_number") or 1
        record_id = hit["target"] if number == 1 else f"{hit['target']}#{number}"  # Readers need distinct ids.
        header = _format_header(record_id, f"Z={hit['z']:.1f} {hit['description']}")
        file.write(f"{header}\n{row if keep_insertions else _UNALIGNED_RESIDUES.sub('', row)}\n")


def _build_m8_row(hit: Hit, blocks: list[list[int]], query_sequence: str) -> list[object]:
    """Identity and length count aligned pairs only, since an alignment may skip whole domains between its blocks."""
    gap_count = sum(right[side] > left[side] + left[2] for left, right in pairwise(blocks) for side in (0, 1))
    letters, offset = _get_target_letters(hit)
    query_row = "".join([query_sequence[start : start + length] for start, _, length in blocks])
    target_row = "".join([letters[start - offset : start - offset + length] for _, start, length in blocks])
    identical_count = format_identity_marks(query_row, target_row).count("|")
    identity = round(100 * identical_count / len(query_row), 3)
    counts = len(query_row), len(query_row) - identical_count, gap_count
    ends = [end for side in (0, 1) for end in (blocks[0][side] + 1, blocks[-1][side] + blocks[-1][2])]
    return [hit["query"], hit["target"], identity, *counts, *ends, "nan", round(hit["z"], 2)]


def _get_target_letters(hit: Hit) -> tuple[str, int]:
    """Return the target from its first aligned residue to its last, unaligned in lower case, and the first's index."""
    return hit["target_alignment"].replace("-", ""), hit["blocks"][0][1]


def _format_a3m_segments(hit: Hit, query_length: int) -> Iterator[str]:
    """Yield the blocks in the query's order, each followed by the target's residues up to its next block."""
    letters, offset = _get_target_letters(hit)
    stops = [*(start - offset for _, start, _ in hit["blocks"][1:]), len(letters)]
    query_end = 0
    for (query_start, target_start, length), stop in sorted(zip(hit["blocks"], stops, strict=True)):
        yield "-" * (query_start - query_end) + letters[target_start - offset : stop]
        query_end = query_start + length
    yield "-" * (query_length - query_end)


def _format_header(chain_id: str, description: str) -> str:
    """FASTA readers take the first word as the id, so whitespace in `chain_id` becomes `_`."""
    return f">{'_'.join(chain_id.split())} {tsv.escape_control_characters(description)}".rstrip()
