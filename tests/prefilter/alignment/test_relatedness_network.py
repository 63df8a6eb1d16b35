from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from benchmarks import datasets
from dali_wrappers import NativeEngine, evaluate, prepare
from prefilter import inputs
from prefilter.alignment.relatedness_network import AMINO_ACIDS, CODE_COUNT, compute_log_odds, describe_hit
from prefilter.shipped import DEMO
from prefilter.training.chain_variants import select_residues

IDENTITY_SCORES = np.eye(CODE_COUNT, dtype=np.float32)


@pytest.fixture(scope="module")
def prepared_pair():
    paths = [DEMO / "queries" / "1ldm_A.pdb.gz", DEMO / "targets" / "1emd_A.pdb.gz"]
    return tuple(datasets.load_chains(inputs.find_sources(paths)).values())


@pytest.fixture(scope="module")
def hit(prepared_pair):
    query, target = prepared_pair
    return query.chain, target.chain, next(NativeEngine().align([prepared_pair]))


def test_contact_features_equal_the_numpy_reference(hit):
    *chains, alignment = hit
    sides = []
    for chain, residues in zip(chains, alignment.pairs, strict=True):
        is_local = abs(residues[:, None] - np.arange(len(chain))) <= 10
        distances = np.where(is_local, np.inf, cdist(chain.ca[residues], chain.ca))
        contacts = np.stack([distances < 10, distances < 15])
        counts = contacts.sum(axis=2)
        sides.append(np.vstack([counts**0.5, (contacts[..., residues].sum(axis=2) + 1) / (counts + 1)]).T)
    columns = describe_hit(*hit, IDENTITY_SCORES).columns
    assert columns[:, [7, 8, 10, 11]] == pytest.approx(sides[0] + sides[1], abs=1e-4)
    assert columns[:, [19, 20, 22, 23]] == pytest.approx(abs(sides[0] - sides[1]), abs=1e-4)


def test_neighbor_features_equal_the_numpy_reference(hit):
    query, target, alignment = hit
    a, b = (cdist(chain.ca[rows], chain.ca[rows]) for chain, rows in zip(hit[:2], alignment.pairs, strict=True))
    separations = abs(np.subtract.outer(np.arange(len(a)), np.arange(len(a))))
    is_near = (np.minimum(a, b) < 10) & (separations > 4)
    is_identical = np.array([query.sequence[i] == target.sequence[j] for i, j in alignment.pairs.T])
    expected = np.stack([(is_near / (1 + (a - b) ** 2)).sum(axis=1), (is_near * is_identical).sum(axis=1)])
    columns = describe_hit(*hit, IDENTITY_SCORES).columns
    assert columns[:, 28:30] == pytest.approx((expected / (is_near.sum(axis=1) + 1)).T, abs=1e-4)


def test_log_odds_ignore_position_and_distant_domains(hit):
    query, target, alignment = hit
    moved = Rotation.random(rng=0).apply(np.vstack([target.ca, query.ca + 500])).astype(np.float32)
    extended = replace(target, ca=moved, sequence=target.sequence + query.sequence)
    assert compute_log_odds(query, extended, alignment) == pytest.approx(compute_log_odds(*hit), abs=0.1)


def test_log_odds_are_symmetric(prepared_pair, hit):
    query, target, alignment = hit
    swapped = evaluate(*prepared_pair[::-1], alignment.blocks[:, [1, 0, 2]].copy())
    assert compute_log_odds(target, query, swapped) == pytest.approx(compute_log_odds(*hit), abs=1e-2)


def test_alignment_without_units_is_scored_on_whole_chains(hit):
    query, target, alignment = hit
    assert compute_log_odds(query, target, replace(alignment, unit_pair=None)) == pytest.approx(
        compute_log_odds(*hit), rel=0.1
    )


def test_log_odds_fall_with_each_step_of_mutation(prepared_pair):
    query = prepared_pair[0]
    alignment = next(NativeEngine().align([(query, query)]))
    rng = np.random.default_rng(0)
    ranks = rng.random(len(query.chain))
    substitutes = rng.choice(list(AMINO_ACIDS), len(ranks))
    sequences = ["".join(np.where(ranks < rate, substitutes, list(query.chain.sequence))) for rate in np.r_[0:1:6j]]
    log_odds = [compute_log_odds(query.chain, replace(query.chain, sequence=text), alignment)[0] for text in sequences]
    assert log_odds == sorted(log_odds, reverse=True)
    assert log_odds[-1] > 3


def test_scattered_residues_without_types_have_finite_log_odds(prepared_pair):
    query = prepared_pair[0]
    pocket = select_residues(query.chain, np.flatnonzero(cdist(query.chain.ca[[140]], query.chain.ca)[0] < 14))
    alignment = next(NativeEngine().align([(prepare(pocket), query)]))
    assert alignment.z > 2
    assert np.isfinite(compute_log_odds(replace(pocket, sequence="X" * len(pocket)), query.chain, alignment)).all()
