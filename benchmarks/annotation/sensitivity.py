"""The sensitivity of the relatedness score beside that of Z, in exhaustive searches with SCOPe's test queries."""

from argparse import Namespace

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks import datasets, measures
from benchmarks.annotation import held_out, search_hits
from dali_wrappers import HIT_Z, NativeEngine, PreparedChain
from prefilter.alignment.relatedness_network import compute_log_odds
from prefilter.alignment.result_file import compute_row_key
from prefilter.embedders import data_split
from prefilter.results import relatedness
from prefilter.storage import parquet

QUERY_COUNT = 200


def measure_sensitivity(options: Namespace) -> dict[str, dict[str, str]]:
    """Return table columns with the sensitivity at each level, as `scope` defines it, and the paired difference."""
    chains = search_hits.read_domains(held_out.build_database(options).folder)
    ids = [prepared.chain.id for prepared in chains]
    labels = np.array([label.split(".") for label in pd.Series(datasets.read_scope_labels(options.data))[ids]])
    test_indices = np.flatnonzero(pd.Index(ids).isin(data_split.list_ids("scope40", data_split.TEST)))
    queries = [
        index
        for index in np.random.default_rng(0).permutation(test_indices).tolist()
        if measures.classify_relatives(labels, index).any(axis=1).all()
    ][:QUERY_COUNT]
    cache_directory = held_out.get_work_directory(options) / "exhaustive" / compute_row_key()
    sensitivities = []
    for query in queries:
        path = cache_directory / f"{ids[query]}.parquet"
        if not path.exists():
            parquet.write_table(path, _search_exhaustively(chains[query], chains), {})
        table = parquet.read_table(path)
        rankings = table["z"].to_numpy(), relatedness.compute_scores(table)
        masks = measures.classify_relatives(labels, query)
        sensitivities.append([measures.compute_sensitivity(values, masks) for values in rankings])
    by_z, by_relatedness = np.swapaxes(sensitivities, 0, 1)
    return {
        name: {
            level: f"{column.mean():.3f} ± {column.std() / len(column) ** 0.5:.3f}"
            for level, column in zip(measures.SCOPE_LEVELS, values.T, strict=True)
        }
        for name, values in {"Z": by_z, "Relatedness": by_relatedness, "Difference": by_relatedness - by_z}.items()
    }


def _search_exhaustively(query: PreparedChain, targets: list[PreparedChain]) -> pa.Table:
    alignments = NativeEngine().align([(query, target) for target in targets])
    z = []
    log_odds = []
    for target, alignment in zip(targets, alignments, strict=True):
        z.append(alignment.z)
        log_odds.append(compute_log_odds(query.chain, target.chain, alignment) if alignment.z >= HIT_Z else None)
    return pa.table({"z": z, "log_odds": log_odds})
