"""DaliLite's fixed-width text format."""

from collections.abc import Callable, Collection, Iterator
from functools import cache
from typing import TextIO

import gemmi

from dali_wrappers import Chain, PreparedChain
from prefilter.alignment.hit_rows import format_gapped_rows, format_identity_marks, format_residue_label
from prefilter.outputs.query_hits import QueryHits, split_collinear_blocks
from prefilter.storage.tsv import escape_control_characters

LINE_WIDTH = 60
"""Alignment columns on one line."""

type CodeLookup = Callable[[str], str]


def write_dali(file: TextIO, result: QueryHits, get_code: CodeLookup, title: str, sections: Collection[str]) -> None:
    """Write one query's hits as `dali.pl` does.

    Args:
        file: Open for writing.
        result: With its targets loaded.
        get_code: Maps an id to DaliLite's five characters. Where the two differ, the description starts with the id.
        title: The job title.
        sections: Keys of `SECTIONS`.
    """
    file.write(f"# Job: {escape_control_characters(title)}\n# Query: {get_code(result.query.chain.id)}\n")
    for name, format_section in SECTIONS.items():
        if name in sections:
            file.writelines(f"{line}\n" for line in format_section(result, get_code))


def _format_summary(result: QueryHits, get_code: CodeLookup) -> Iterator[str]:
    yield "# No:  Chain   Z    rmsd lali nres  %id PDB  Description"
    for rank, hit in enumerate(result.hits, start=1):
        code = get_code(hit["target"])
        description = hit["description"] if code == hit["target"] else f"{hit['target']} {hit['description']}"
        identity = int(hit["identity"] + 0.5)
        values = f"{hit['z']:5.1f}{hit['rmsd']:5.1f}{hit['lali']:5}{hit['target_length']:6}{identity:5}"
        yield f"{rank:4}:  {_hyphenate_code(code)}{values}   {escape_control_characters(description):<69}"
    yield ""


def _format_alignments(result: QueryHits, get_code: CodeLookup) -> Iterator[str]:
    query = result.query
    yield "# Pairwise alignments\n"
    for rank, (hit, target) in enumerate(zip(result.hits, result.targets, strict=True), start=1):
        yield f"No {rank}: Query={get_code(query.chain.id)} Sbjct={get_code(target.chain.id)} Z-score={hit['z']:.1f}\n"
        for blocks in split_collinear_blocks(hit["blocks"]):
            yield from _format_alignment_rows(query, target, blocks)
        yield ""


def _format_alignment_rows(query: PreparedChain, target: PreparedChain, blocks: list[list[int]]) -> Iterator[str]:
    # Empty blocks at both ends extend the rows over the whole chains.
    blocks = [[0, 0, 0], *blocks, [len(query.chain), len(target.chain), 0]]
    query_row, target_row = format_gapped_rows(query.chain.sequence, target.chain.sequence, blocks)
    query_states, target_states = format_gapped_rows(query.secondary, target.secondary, blocks)
    identity_row = format_identity_marks(query_row, target_row)
    for start in range(0, len(query_row), LINE_WIDTH):
        stop = min(start + LINE_WIDTH, len(query_row))
        yield (
            f"DSSP  {query_states[start:stop]}\n"
            f"Query {query_row[start:stop]}{stop - query_row.count('-', 0, stop):5}\n"
            f"ident {identity_row[start:stop]}\n"
            f"Sbjct {target_row[start:stop]}{stop - target_row.count('-', 0, stop):5}\n"
            f"DSSP  {target_states[start:stop]}\n"
        )


def _format_equivalences(result: QueryHits, get_code: CodeLookup) -> Iterator[str]:
    query = result.query.chain
    yield "# Structural equivalences"
    for rank, (hit, target) in enumerate(zip(result.hits, result.targets, strict=True), start=1):
        codes = _format_code_pair(query.id, hit["target"], get_code)
        for query_start, target_start, length in hit["blocks"]:
            query_range = f"{query_start + 1:6} -{query_start + length:4}"
            target_range = f"{target_start + 1:5} -{target_start + length:4}"
            query_span = _format_span(query, query_start, length)
            target_span = _format_span(target.chain, target_start, length)
            residues = f"({query_span}  <=> {target_span} )"
            yield f"{rank:4}: {codes}{query_range} <=>{target_range}   {residues:<75}"
    yield ""


def _format_transformations(result: QueryHits, get_code: CodeLookup) -> Iterator[str]:
    yield "# Translation-rotation matrices"
    for hit in result.hits:
        codes = _format_code_pair(result.query.chain.id, hit["target"], get_code)
        for row, shift in enumerate(hit["translation"]):
            rotation = "".join(f"{value:10.6f}" for value in hit["rotation"][3 * row : 3 * row + 3])
            yield f'-matrix  "{codes}  U({row + 1},.) {rotation}{shift:20.6f}"'
    yield ""


def _hyphenate_code(code: str) -> str:
    return f"{code[:4]}-{code[4:]}"


def _format_code_pair(query_id: str, target_id: str, get_code: CodeLookup) -> str:
    return f"{_hyphenate_code(get_code(query_id))} {_hyphenate_code(get_code(target_id))}"


def _format_span(chain: Chain, start: int, length: int) -> str:
    return f"{_format_residue(chain, start)}  - {_format_residue(chain, start + length - 1)}"


def _format_residue(chain: Chain, index: int) -> str:
    return get_residue_name(chain.sequence[index]) + format_residue_label(chain, index).rjust(5)


@cache
def get_residue_name(letter: str) -> str:
    """Return the three-letter name of the amino acid with the one-letter code `letter`, or `UNK`."""
    return gemmi.expand_one_letter(letter, gemmi.ResidueKind.AA) or "UNK"


SECTIONS = {
    "summary": _format_summary,
    "alignments": _format_alignments,
    "equivalences": _format_equivalences,
    "transrot": _format_transformations,
}
