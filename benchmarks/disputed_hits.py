"""The native engine's hits in the recorded searches: their RMSD, and those that DaliLite does not report."""

import logging
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import measures, recorded, tables
from dali_wrappers import HIT_Z, Alignment, DaliLiteEngine, Failure, NativeEngine, PreparedChain
from prefilter.storage.files import write_json

log = logging.getLogger(__name__)

SEARCH_SETS = ("E. coli searches", "Eukaryotic searches")
MAX_RMSD_EXCESS = 2.0
"""In Å."""


class Hit(NamedTuple):
    """A native alignment with Z >= 4, and DaliLite's recorded one-way answer for its pair."""

    query: PreparedChain
    target: PreparedChain
    alignment: Alignment
    answer: Mapping[str, Any]


def run_benchmark(options: Namespace) -> None:
    try:
        dalilite = DaliLiteEngine(two_way=True, cache=options.out / "dalilite-imports")
    except FileNotFoundError as error:
        tables.print_skipped("disputed hits", error)
        return
    columns = {}
    confirmed: list[Hit] = []
    disputed: list[Hit] = []
    for set_name in SEARCH_SETS:
        hits = _list_hits(set_name, options)
        reported = [hit for hit in hits if hit.answer["z"] >= HIT_Z]
        unreported = [hit for hit in hits if hit.answer["z"] < HIT_Z]
        absent = [hit for hit in unreported if _align_two_way(dalilite, hit, options.out / "two-way") < HIT_Z]
        strong = [hit for hit in reported if hit.answer["z"] >= measures.STRONG_Z]
        columns[set_name] = {
            "Under 2 for DaliLite, one-way": tables.format_fraction(len(unreported), len(hits)),
            "Under 2 for it two-way as well": tables.format_fraction(len(absent), len(hits)),
            "RMSD over 2 Å above its one-way hit's": _format_rmsd_excess(reported),
            "The same, where its Z is also 4 or more": _format_rmsd_excess(strong),
        }
        confirmed += reported
        disputed += absent
    tables.print_table("Native hits with Z ≥ 4", columns, "disputed")
    groups = {"DaliLite reports them one-way": confirmed, "Under 2 for it two-way": disputed}
    tables.print_table(
        "Medians of those hits", {name: _describe_hits(hits) for name, hits in groups.items()}, "disputed-medians"
    )


def _list_hits(set_name: str, options: Namespace) -> list[Hit]:
    answers = [row for row in recorded.read_answers(options.data, set_name) if row["query"] != row["target"]]
    chains = recorded.load_chains(options.data, options.out, answers)
    pairs = [(chains[answer["query"]], chains[answer["target"]]) for answer in answers]
    rows = zip(pairs, NativeEngine(thorough=options.thorough).align(pairs), answers, strict=True)
    return [Hit(*pair, alignment, answer) for pair, alignment, answer in rows if alignment.z >= measures.STRONG_Z]


def _align_two_way(dalilite: DaliLiteEngine, hit: Hit, cache_directory: Path) -> float:
    """Return DaliLite's Z, or 0 if it fails."""
    path = cache_directory / f"{hit.query.chain.id} {hit.target.chain.id}.json"
    if not path.exists():
        log.info("DaliLite: %s", path.stem)
        (answer,) = dalilite.align([(hit.query, hit.target)])
        write_json(path, 0.0 if isinstance(answer, Failure) else answer.z)
    return float(path.read_text())


def _format_rmsd_excess(hits: Sequence[Hit]) -> str:
    count = sum(hit.alignment.rmsd > hit.answer["rmsd"] + MAX_RMSD_EXCESS for hit in hits)
    return tables.format_fraction(count, len(hits))


def _describe_hits(hits: Sequence[Hit]) -> dict[str, str]:
    rows = []
    for query, target, alignment, _ in hits:
        query_rows, target_rows = alignment.pairs
        rows.append(
            {
                "Z": alignment.z,
                "Aligned residues": alignment.lali,
                "RMSD, Å": alignment.rmsd,
                "Aligned residues in helices, %": 100 * np.mean([query.secondary[row] == "H" for row in query_rows]),
                "Mean pLDDT of the aligned residues, in the less confident chain": min(
                    query.chain.plddt[query_rows].mean(), target.chain.plddt[target_rows].mean()
                ),
                "Residues in the longer chain": max(len(query.chain), len(target.chain)),
            }
        )
    return {"Hits": str(len(rows))} | {name: f"{np.median([row[name] for row in rows]):.3g}" for name in rows[0]}
