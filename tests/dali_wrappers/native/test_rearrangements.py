"""Circular permutations and further matches."""

from dataclasses import replace

import numpy as np
import pytest

from dali_wrappers import NativeEngine, evaluate

CIRCULAR = NativeEngine(circular=True)


def assert_is_scored_exactly(query, target, alignment):
    expected = evaluate(query, target, alignment.blocks)
    assert (alignment.z, alignment.rmsd) == pytest.approx((expected.z, expected.rmsd), abs=2e-3)
    assert alignment.unit_pair.query_ranges.tolist() == expected.unit_pair.query_ranges.tolist()
    assert alignment.unit_pair.lali == expected.unit_pair.lali


@pytest.mark.parametrize("fraction", [0.12, 0.3, 0.5, 0.85])
@pytest.mark.parametrize("name", ["d1crj__", "1TRN_A", "1ldm_A"])
def test_a_permutant_is_aligned_whole(demo_chains, factory, name, fraction):
    query = demo_chains[name]
    length = len(query.chain)
    cut = int(fraction * length)
    target = factory.prepare_coordinates(factory.transform_randomly(np.roll(query.chain.ca, -cut, axis=0), seed=0))
    (alignment,) = CIRCULAR.align([(query, target)])
    assert alignment.blocks.tolist() == [[cut, 0, length - cut], [0, length - cut, cut]]
    assert_is_scored_exactly(query, target, alignment)


@pytest.mark.parametrize("names", [("1TRN_A", "1HNE_E"), ("1ldm_A", "1emd_A")])
def test_a_permuted_relative_regains_its_alignment(demo_chains, factory, names):
    query, relative = map(demo_chains.get, names)
    target = factory.prepare_coordinates(np.roll(relative.chain.ca, -90, axis=0))
    expected, alignment = CIRCULAR.align([(query, relative), (query, target)])
    assert alignment.lali >= 0.95 * expected.lali
    assert (np.diff(alignment.pairs[1]) > 0).all()
    assert (np.diff(alignment.pairs[0]) < 0).sum() == 1
    assert_is_scored_exactly(query, target, alignment)


def test_pairs_that_are_not_permuted_keep_their_alignment(demo_chains):
    pairs = [(demo_chains[name], target) for name in ("1TRN_A", "1ldm_A", "3znf") for target in demo_chains.values()]
    for actual, expected in zip(CIRCULAR.align(pairs), NativeEngine().align(pairs), strict=True):
        assert (actual.z, actual.blocks.tolist()) == (expected.z, expected.blocks.tolist())


@pytest.mark.parametrize(("max_alignments", "expected_count"), [(1, 0), (2, 1), (9, 2)])
def test_each_copy_of_a_domain_is_a_match(demo_chains, factory, max_alignments, expected_count):
    query = demo_chains["d1crj__"]
    copies = [demo_chains[name].chain.ca for name in ("d1cih__", "d1crj__", "d1cih__")]
    target = factory.prepare_coordinates(np.vstack([ca - ca.mean(axis=0) + 50 * i for i, ca in enumerate(copies)]))
    pairs = [(query, demo_chains["d1cih__"]), (query, target), (query, demo_chains["3znf"])]
    single, alignment, unrelated = NativeEngine(max_alignments=max_alignments).align(pairs)
    assert (single.further, len(alignment.further), unrelated.further) == ((), expected_count, ())
    matches = [alignment, *alignment.further]
    residues = np.concatenate([match.pairs[1] for match in matches])
    assert len(set(residues)) == len(residues) >= 0.95 * len(matches) * len(query.chain)
    for match in matches:
        assert_is_scored_exactly(query, target, match)


def test_the_settings_are_in_the_fingerprint():
    engines = [NativeEngine(), CIRCULAR, NativeEngine(max_alignments=2), replace(CIRCULAR, max_alignments=3)]
    assert len({engine.fingerprint for engine in engines}) == len(engines)
