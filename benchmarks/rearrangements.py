"""`--circular` and `--max-alignments` on synthetic permutants and repeats of held-out structures."""

import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import datasets, tables
from dali_wrappers import Alignment, Chain, NativeEngine, PreparedChain, prepare, warm_up
from prefilter.embedders import data_split
from prefilter.training.reference import read_table_chains

type Pair = tuple[PreparedChain, PreparedChain]

PAIR_COUNT = 200
UNRELATED_QUERY_COUNT = 20
UNRELATED_TARGET_COUNT = 50
REPEAT_COUNT = 2
MAX_LENGTH = 1000
TRUE_HIT_Z = 4
DOMAIN_DISTANCE = 60
"""In Å, between the centers of two joined domains."""


def run_benchmark(options: Namespace) -> None:
    warm_up()
    random = np.random.default_rng(options.seed)
    domains = _read_chains(options.data, "scope40", options.split, random)
    models = _read_chains(options.data, "afdb-diverse", options.split, random)[:PAIR_COUNT]
    labels = datasets.read_scope_labels(options.data)
    relatives = _find_relatives(domains, labels)
    queries = list(map(prepare, domains[:UNRELATED_QUERY_COUNT]))
    targets = list(map(prepare, domains[-UNRELATED_TARGET_COUNT:]))
    unrelated = [
        (query, target)
        for query in queries
        for target in targets
        if labels[query.chain.id].split(".")[:2] != labels[target.chain.id].split(".")[:2]
    ]
    columns = {
        "SCOPe domains and their permutants": _measure_permutants(
            [(prepare(chain),) * 2 for chain in domains[:PAIR_COUNT]], random
        ),
        "AlphaFold models and their permutants": _measure_permutants(
            [(prepare(chain),) * 2 for chain in models], random
        ),
        "Relatives, one permuted": _measure_permutants(relatives, random),
        "Relatives": _compare_engines(relatives)[0],
        "Other folds": _compare_engines(unrelated)[0],
    }
    tables.print_table("`--circular`", columns, "circular")
    tables.print_table("`--max-alignments 2`", {"Two joined relatives": _measure_repeats(relatives)}, "max-alignments")


def _read_chains(data_directory: Path, name: str, split: str, random: np.random.Generator) -> list[Chain]:
    chains = read_table_chains(data_directory / f"{name}.parquet", data_split.list_ids(name, split))
    short_chains = [chain for chain in chains if len(chain) <= MAX_LENGTH]
    return [short_chains[index] for index in random.permutation(len(short_chains))]


def _find_relatives(domains: Sequence[Chain], labels: dict[str, str]) -> list[Pair]:
    """Return disjoint pairs of one superfamily that are true hits."""
    by_superfamily = defaultdict(list)
    for domain in domains:
        by_superfamily[labels[domain.id].rpartition(".")[0]].append(domain)
    pairs = [pair for members in by_superfamily.values() for pair in zip(members[:10:2], members[1:10:2], strict=False)]
    prepared = [(prepare(query), prepare(target)) for query, target in pairs[:PAIR_COUNT]]
    alignments = NativeEngine(thorough=True).align(prepared)
    return [pair for pair, alignment in zip(prepared, alignments, strict=True) if alignment.z >= TRUE_HIT_Z]


def _make_chain(ca: np.ndarray) -> PreparedChain:
    return prepare(Chain("synthetic", "G" * len(ca), ca, np.arange(len(ca), dtype=np.int32), " " * len(ca)))


def _time_engines(pairs: Sequence[Pair], **settings: Any) -> tuple[list[Alignment], list[Alignment], str]:
    """Return the alignments without and with `settings`, and the ratio of their times. The two take turns by query."""
    engines = NativeEngine(thorough=True), NativeEngine(thorough=True, **settings)
    results: tuple[list[Alignment], list[Alignment]] = [], []
    seconds = [0.0, 0.0]
    for _, group in groupby(pairs, key=lambda pair: id(pair[0])):
        query_pairs = list(group)
        for index, engine in enumerate(engines):
            timings = []
            for _ in range(REPEAT_COUNT):
                start_time = time.process_time()
                alignments = list(engine.align(query_pairs))
                timings.append(time.process_time() - start_time)
            seconds[index] += min(timings)
            results[index].extend(alignments)
    return *results, f"{seconds[1] / seconds[0]:.1f}"


def _compare_engines(pairs: Sequence[Pair]) -> tuple[dict[str, str], list[Alignment], list[Alignment]]:
    sequential, circular, time_ratio = _time_engines(pairs, circular=True)
    hit_counts = [sum(alignment.z >= TRUE_HIT_Z for alignment in results) for results in (sequential, circular)]
    cells = {
        "Pairs": f"{len(pairs):,}",
        "Reported as permuted": f"{np.mean([(np.diff(item.blocks[:, 0]) < 0).any() for item in circular]):.1%}",
        f"With Z ≥ {TRUE_HIT_Z}: without, with": f"{hit_counts[0]:,}, {hit_counts[1]:,}",
        "CPU time, as a multiple": time_ratio,
    }
    return cells, sequential, circular


def _measure_permutants(pairs: Sequence[Pair], random: np.random.Generator) -> dict[str, str]:
    """Each target is cut at a random position in its middle 80%, and prepared again."""
    cuts = [int(random.uniform(0.1, 0.9) * len(target.chain)) for _, target in pairs]
    permutants = [
        (query, _make_chain(np.roll(target.chain.ca, -cut, axis=0)))
        for (query, target), cut in zip(pairs, cuts, strict=True)
    ]
    expected_lalis = [alignment.lali for alignment in NativeEngine(thorough=True).align(pairs)]
    cells, *results = _compare_engines(permutants)
    fractions = np.minimum(
        [[alignment.lali for alignment in result] for result in results] / np.array(expected_lalis), 1
    )
    return cells | {
        "Residues aligned, of those before permuting: without, with": "{:.1%}, {:.1%}".format(*fractions.mean(axis=1)),
        "Pairs that regain 90% of them": f"{np.mean(fractions[1] >= 0.9):.1%}",
    }


def _measure_repeats(relatives: Sequence[Pair]) -> dict[str, str]:
    """The target is the query followed by its relative."""
    pairs = []
    for query, relative in relatives:
        first, second = (prepared.chain.ca - prepared.chain.ca.mean(axis=0) for prepared in (query, relative))
        pairs.append((query, _make_chain(np.vstack([first, second + np.float32([DOMAIN_DISTANCE, 0, 0])]))))
    expected_z = [alignment.z for alignment in NativeEngine(thorough=True).align(relatives)]
    _, alignments, time_ratio = _time_engines(pairs, max_alignments=2)
    z = [alignment.further[0].z if alignment.further else 0 for alignment in alignments]
    return {
        "Pairs": f"{len(pairs):,}",
        "With a second match": f"{np.mean(np.array(z) > 0):.1%}",
        "Its Z over that of the relative alone, median": f"{np.median(np.divide(z, expected_z)):.2f}",
        "CPU time, as a multiple": time_ratio,
    }
