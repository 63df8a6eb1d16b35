"""The relatedness of a search's hits: fitted on the train superfamilies of SCOPe, and evaluated on the test ones."""

import pickle
from argparse import Namespace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks import datasets
from benchmarks.annotation import held_out, hit_sample
from benchmarks.annotation.calibration_error import Reliability
from benchmarks.annotation.hit_sample import ChainSet
from dali_wrappers import PreparedChain
from prefilter.alignment.relatedness_network import compute_log_odds
from prefilter.database import Database
from prefilter.embedders import data_split
from prefilter.results import relatedness
from prefilter.storage.files import write_atomically

LEVEL_BY_COLUMN = dict(zip(relatedness.PROBABILITY_COLUMNS, (3, 2), strict=True))
"""The number of SCOPe levels that a hit must share with its query: superfamily and fold."""


class SampleDesign(NamedTuple):
    """Which chains are searched against which."""

    query_split: str
    target_splits: tuple[str, ...]
    query_count: int
    joined_target_count: int | None = None
    """The number of multi-domain targets. If None, queries and targets are single domains."""


TRAINING_DESIGNS = {
    "train-domains": SampleDesign(data_split.TRAIN, (data_split.TRAIN,), 4585),
    "train-chains": SampleDesign(data_split.TRAIN, (data_split.TRAIN,), 800, 1000),
}
TEST_DESIGNS = {
    "domains": SampleDesign(data_split.TEST, data_split.SPLITS, 300),
    "chains": SampleDesign(data_split.TEST, data_split.SPLITS, 200, 600),
}


def load_hits(options: Namespace, name: str, design: SampleDesign) -> pd.DataFrame:
    """Return the sample of hits that is cached as `name`. Each probability column has the true outcome.

    The weights give relatives the frequency that they have among all domains, whichever splits the targets are of.
    """
    labels = datasets.read_scope_labels(options.data)
    path = held_out.get_work_directory(options) / f"hits-{name}.pickle"
    if not path.exists():
        with write_atomically(path) as temporary_path:
            sample = _align_sample(held_out.build_database(options).folder, design, labels)
            temporary_path.write_bytes(pickle.dumps(sample))
    hits = pickle.loads(path.read_bytes())
    for column, level in LEVEL_BY_COLUMN.items():
        groups = {domain_id: hit_sample.truncate_label(label, level) for domain_id, label in labels.items()}
        hits[column] = hits["query_domain"].map(groups) == hits["target_domain"].map(groups)
    hits["same_family"] = hits["query_domain"].map(labels) == hits["target_domain"].map(labels)
    target_fraction = len(data_split.list_ids("scope40", design.target_splits)) / len(labels)
    return hits.assign(weight=hits["weight"] / np.where(hits["p_superfamily"], 1, target_fraction))


def measure_reliability(hits: pd.DataFrame, min_z: float) -> dict[str, Reliability]:
    """Return the reliability of each probability column on the `hits` with Z ≥ `min_z`."""
    hits = hits[hits["z"] >= min_z]
    log_odds = list(map(compute_log_odds, hits["query"], hits["target"], hits["alignment"]))
    probabilities = relatedness.compute_probabilities(pa.table({"log_odds": log_odds}))
    return {
        column: Reliability.from_predictions(probabilities[column].to_numpy(), hits[column], hits["weight"])
        for column in LEVEL_BY_COLUMN
    }


def _align_sample(database_directory: Path, design: SampleDesign, labels: dict[str, str]) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    splits = data_split.read_splits("scope40")
    domains = read_domains(database_directory)
    query_domains = [domain for domain in domains if splits[domain.chain.id] == design.query_split]
    target_domains = [domain for domain in domains if splits[domain.chain.id] in design.target_splits]
    if design.joined_target_count is None:
        indices = rng.permutation(len(query_domains))[: design.query_count]
        queries = ChainSet.from_domains([query_domains[index] for index in indices])
        targets = ChainSet.from_domains(target_domains)
    else:
        queries = hit_sample.join_domains(query_domains, design.query_count, rng)
        targets = hit_sample.join_domains(target_domains, design.joined_target_count, rng)
    return hit_sample.sample_hits(queries, targets, labels, rng)


@cache
def read_domains(database_directory: Path) -> list[PreparedChain]:
    """Return all domains of the SCOPe database at `database_directory`."""
    return datasets.read_all_chains(Database.open(database_directory))
