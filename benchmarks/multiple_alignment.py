"""Agreement of the multiple alignment of `matrix` with the pairwise alignments, on SCOPe superfamilies."""

from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import prefilter
from benchmarks import datasets, tables
from dali_wrappers.alignment import expand_blocks
from prefilter.outputs.clusters import build_clusters

SUPERFAMILY_COUNT = 20
DOMAIN_COUNT = 12
MIN_Z = 4

type Columns = Mapping[str, NDArray[np.intp]]
"""By id, the column of each residue; -1 where it is aligned with no other."""


def run_benchmark(options: Namespace) -> None:
    """Print the recall and precision of residue pairs, beside those of stacking on the best-connected chain."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for superfamily, paths in sample_superfamilies(options.data, options.out, options.seed):
        result = prefilter.matrix(paths, options.out / "multiple-alignment" / superfamily, workers=options.workers)
        hits = prefilter.Run.open(result.folder / "search").table.to_pylist()
        pairwise = {(hit["query"], hit["target"]): expand_blocks(np.array(hit["blocks"])) for hit in hits}
        progressive = {chain_id: parse_row(row) for chain_id, row in result.alignment.items()}
        center = result.ids[build_clusters(result.tree, 2)[0].members[0]]
        stacked = {chain_id: np.full(len(columns), -1) for chain_id, columns in progressive.items()}
        for chain_id, columns in stacked.items():
            center_indices, indices = pairwise.get((center, chain_id), ([], []))
            columns[indices] = center_indices
        z = {(hit["query"], hit["target"]): hit["z"] for hit in hits}
        for pair in combinations(progressive, 2):
            if z.get(pair, 0) >= MIN_Z and pair[::-1] in pairwise:
                expected = set(zip(*pairwise[pair].tolist(), strict=True))
                actual_by_method = {
                    "`alignment.fasta`": list_aligned_pairs(progressive, pair),
                    "Stacked on the representative": list_aligned_pairs(stacked, pair),
                    "The pair aligned in the other direction": set(zip(*pairwise[pair[::-1]][::-1], strict=True)),
                }
                for method, actual in actual_by_method.items():
                    counts[method].update(shared=len(actual & expected), actual=len(actual), expected=len(expected))
                    counts[method]["pairs"] += 1
    rows = {
        method: {
            "Pairs of chains": f"{count['pairs']:,}",
            "Recall": f"{count['shared'] / count['expected']:.1%}",
            "Precision": f"{count['shared'] / count['actual']:.1%}",
        }
        for method, count in counts.items()
    }
    tables.print_table(
        f"Residue pairs of the pairwise alignments with Z ≥ {MIN_Z}", tables.transpose_rows(rows), "multiple-alignment"
    )


def sample_superfamilies(data_directory: Path, cache_directory: Path, seed: int) -> Iterator[tuple[str, list[Path]]]:
    """Yield random superfamilies, each with the paths of `DOMAIN_COUNT` random domains."""
    rng = np.random.default_rng(seed)
    ids_by_superfamily = defaultdict(list)
    for domain_id, label in datasets.read_scope_labels(data_directory).items():
        ids_by_superfamily[label.rpartition(".")[0]].append(domain_id)
    eligible = sorted(name for name, ids in ids_by_superfamily.items() if len(ids) >= DOMAIN_COUNT)
    directory = datasets.unpack_scope(data_directory, cache_directory)
    for name in rng.permutation(eligible)[:SUPERFAMILY_COUNT]:
        ids = rng.permutation(ids_by_superfamily[name])[:DOMAIN_COUNT]
        yield name, [directory / f"{domain_id}.pdb" for domain_id in ids]


def parse_row(row: str) -> NDArray[np.intp]:
    """Return the column of each residue in a row of `alignment.fasta`, or -1 if it is in lower case."""
    return np.array([column if letter.isupper() else -1 for column, letter in enumerate(row) if letter != "-"])


def list_aligned_pairs(columns: Columns, pair: tuple[str, str]) -> set[tuple[int, int]]:
    """Return the residue indices of the two chains in `pair` that share a column."""
    first, second = (columns[chain_id] for chain_id in pair)
    return set(zip(*np.nonzero((first[:, None] == second) & (second >= 0)), strict=True))
