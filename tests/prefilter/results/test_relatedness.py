import numpy as np
import pyarrow as pa
import pytest

from benchmarks import datasets
from benchmarks.annotation import hit_sample
from dali_wrappers import NativeEngine
from prefilter import inputs
from prefilter.alignment.hit_table import PAIR_RESULT_SCHEMA
from prefilter.alignment.result_file import build_result_row
from prefilter.results import relatedness
from prefilter.shipped import DEMO


@pytest.fixture(scope="module")
def chains():
    return datasets.load_chains(inputs.find_sources([DEMO / "queries", DEMO / "targets"]))


def build_table(pairs):
    rows = [
        build_result_row(query.chain, target.chain, alignment)
        for (query, target), alignment in zip(pairs, NativeEngine().align(pairs), strict=True)
    ]
    return pa.Table.from_pylist(rows, PAIR_RESULT_SCHEMA)


def test_probabilities_follow_the_score_and_the_hierarchy(chains):
    table = build_table([(chains["1ldm_A"], target) for target in chains.values()])
    scores = relatedness.compute_scores(table)
    p_superfamily, p_fold = (
        column.to_numpy(zero_copy_only=False) for column in relatedness.compute_probabilities(table).values()
    )
    z = table["z"].to_numpy()
    assert (np.isnan(p_superfamily) == (z < 2)).all()
    assert scores[z < 2].max() <= 0 < scores[z >= 2].min()
    assert p_superfamily[z >= 2] == pytest.approx(-np.expm1(-scores[z >= 2]))
    assert (p_superfamily <= p_fold)[z >= 2].all()
    assert p_superfamily[z > 25].min() > 0.95
    assert [relatedness.compute_scores(table[row : row + 1])[0] for row in range(len(table))] == scores.tolist()
    assert [len(column) for column in relatedness.compute_probabilities(table[:0]).values()] == [0, 0]


def test_other_domains_of_the_target_hardly_change_the_probability(chains):
    domain = chains["d1crj__"]
    domains = [domain, chains["1ldm_A"], chains["1TRN_A"]]
    joined = hit_sample.join_domains(domains, 8, np.random.default_rng(0))
    targets = [chain for chain, ids in zip(joined.chains, joined.domain_ids, strict=True) if "d1crj__" in ids]
    assert max(len(target.chain) for target in targets) > 4 * len(domain.chain)
    table = build_table([(chains["d1m60a_"], target) for target in targets])
    assert min(relatedness.compute_probabilities(table)["p_fold"].to_pylist()) > 0.9
