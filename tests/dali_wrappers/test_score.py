import dataclasses

import numpy as np
import pytest

from benchmarks import recorded
from dali_wrappers import Units, evaluate


def make_random_blocks(rng, query_length, target_length):
    blocks = []
    i, j = rng.integers(0, 8, 2)
    length = rng.integers(1, 40)
    while length <= min(query_length - i, target_length - j):
        blocks.append((i, j, length))
        i, j = rng.integers(0, 9, 2) + length + np.array([i, j])
        length = rng.integers(1, 40)
    return np.array(blocks or [(0, 0, 4)])


@pytest.mark.parametrize("seed", range(30))
def test_score_and_z_follow_the_formulas(demo_chains, reference_score, seed):
    rng = np.random.default_rng(seed)
    query, target = (demo_chains[name] for name in rng.choice(list(demo_chains), 2))
    alignment = evaluate(query, target, make_random_blocks(rng, len(query.chain), len(target.chain)))
    assert (alignment.score, alignment.z) == pytest.approx(reference_score(query, target, alignment.pairs), abs=5e-3)


def test_a_mirror_image_is_not_superposed_by_a_reflection(demo_chains, factory):
    query = demo_chains["d1cih__"]
    alignment = evaluate(query, factory.prepare_coordinates(-query.chain.ca), [(0, 0, len(query.chain))])
    assert np.linalg.det(alignment.rotation) == pytest.approx(1)
    assert alignment.rmsd > 5


def test_no_blocks_give_no_alignment(demo_chains):
    alignment = evaluate(demo_chains["3znf"], demo_chains["5znf"], [])
    assert (alignment.z, alignment.score, alignment.lali) == (0, 0, 0)


@pytest.mark.parametrize("blocks", [[(-1, 0, 4)], [(0, 28, 4)], [(0, 0, 31)], [(0, 0, -4)], [(0, 0, 2**31 - 1)]])
def test_out_of_bounds_blocks_are_rejected(demo_chains, blocks):
    with pytest.raises(ValueError, match="outside 3znf or 5znf"):
        evaluate(demo_chains["3znf"], demo_chains["5znf"], blocks)


def test_inconsistent_chain_is_rejected(demo_chains):
    with pytest.raises(ValueError, match=r"3znf: inconsistent chain: .* secondary has length 3,"):
        evaluate(demo_chains["3znf"]._replace(secondary="HHH"), demo_chains["5znf"], [(0, 0, 4)])


def test_units_from_ranges_contain_those_residues():
    ranges = [[(0, 10), (30, 50)], [(10, 30)], [(0, 5), (40, 50)]]
    expected = [range(60), *([i for start, stop in unit for i in range(start, stop)] for unit in ranges)]
    assert [np.flatnonzero(row).tolist() for row in Units.from_ranges(60, ranges).get_residue_masks()] == list(
        map(list, expected)
    )


def test_z_matches_dalilite_given_its_alignments_and_units(shared_data, tmp_path):
    hits = [row for title in recorded.SETS for row in recorded.read_answers(shared_data, title) if row["z"] > 0]
    chains = {
        name: prepared._replace(chain=dataclasses.replace(prepared.chain, ca=prepared.chain.ca.round(1)))
        for name, prepared in recorded.substitute_dalilite_units(
            shared_data, recorded.load_chains(shared_data, tmp_path, hits)
        ).items()
    }
    errors = np.array(
        [evaluate(chains[row["query"]], chains[row["target"]], row["blocks"]).z - row["z"] for row in hits]
    )
    print(f"{(np.abs(errors) <= 0.2).sum()} of {len(errors)} within 0.2; from {errors.min():.2f} to {errors.max():.2f}")
    assert len(errors) > 2000
    assert (np.abs(errors) <= 0.2).mean() >= 0.99


@pytest.mark.parametrize("seed", range(10))
def test_the_unit_pair_is_the_one_that_gives_z(demo_chains, seed):
    rng = np.random.default_rng(seed)
    query, target = (demo_chains[name] for name in rng.choice(list(demo_chains), 2))
    alignment = evaluate(query, target, make_random_blocks(rng, len(query.chain), len(target.chain)))
    unit_pair = alignment.unit_pair
    units = [Units.from_ranges(len(query.chain), [unit_pair.query_ranges])]
    units.append(Units.from_ranges(len(target.chain), [unit_pair.target_ranges]))
    query_mask, target_mask = (item.get_residue_masks()[-1] for item in units)
    pairs = alignment.pairs[:, query_mask[alignment.pairs[0]] & target_mask[alignment.pairs[1]]]
    inside = evaluate(query._replace(units=units[0]), target._replace(units=units[1]), [(*p, 1) for p in pairs.T])
    assert (unit_pair.lali, unit_pair.rmsd) == (inside.lali, pytest.approx(inside.rmsd, abs=1e-4))
    assert inside.z == pytest.approx(alignment.z, abs=5e-3)
