"""Discontinuous queries against the chain that they were cut from."""

import numpy as np
import pytest

from dali_wrappers import NativeEngine, evaluate, native


def select_pocket(ca, center, radius):
    return np.flatnonzero(np.linalg.norm(ca - ca[center], axis=1) < radius)


@pytest.mark.parametrize("name", ["1ldm_A", "1TRN_A"])
def test_pocket_pairs_each_residue_with_its_copy(demo_chains, factory, name):
    parent = demo_chains[name]
    for center in range(0, len(parent.chain), 13):
        rows = select_pocket(parent.chain.ca, center, 14)
        pocket = factory.prepare_coordinates(factory.transform_randomly(parent.chain.ca[rows], center).round(2))
        forward, backward = NativeEngine().align([(pocket, parent), (parent, pocket)])
        assert forward.pairs.tolist() == backward.pairs[::-1].tolist() == [list(range(len(rows))), rows.tolist()]
        assert forward.rmsd < 0.02


def test_progress_of_a_copy_is_its_final_z(demo_chains, factory):
    parent = demo_chains["1ldm_A"]
    rows = select_pocket(parent.chain.ca, 140, 14)
    pocket = factory.prepare_coordinates(parent.chain.ca[rows])
    expected = evaluate(pocket, parent, np.column_stack([np.arange(len(rows)), rows, np.ones_like(rows)]))
    (result,) = native.align_with_exits([(pocket, parent)], np.full(native.CHECKPOINT_COUNT, expected.z - 0.01))
    assert result.alignment.z == pytest.approx(expected.z, abs=1e-3)
    assert result.progress[1:] == pytest.approx(expected.z, abs=1e-3)


def test_chain_with_one_displaced_segment_is_not_a_copy(demo_chains, factory):
    parent = demo_chains["1ldm_A"]
    query = factory.prepare_coordinates(np.vstack([parent.chain.ca[20:160], parent.chain.ca[200:202] + 5]))
    (alignment,) = NativeEngine().align([(query, parent)])
    assert alignment.pairs[:, :140].tolist() == [list(range(140)), list(range(20, 160))]
    assert (alignment.blocks[:, 2] >= 4).all()


def test_chain_without_loops_aligns_with_a_homolog(demo_chains, factory):
    parent = demo_chains["1ldm_A"]
    rows = np.flatnonzero([state != "L" for state in parent.secondary])
    query = factory.prepare_coordinates(parent.chain.ca[rows])
    whole, trimmed = NativeEngine().align([(parent, demo_chains["1emd_A"]), (query, demo_chains["1emd_A"])])
    expected_pairs = set(map(tuple, whole.pairs.T.tolist()))
    assert sum((rows[i], j) in expected_pairs for i, j in trimmed.pairs.T.tolist()) > 0.75 * len(rows)
