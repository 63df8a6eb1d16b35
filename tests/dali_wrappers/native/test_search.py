"""The native engine on difficult inputs."""

from itertools import product

import numpy as np
import pytest

from benchmarks import datasets
from dali_wrappers import NativeEngine, native, preprocessing, screen
from dali_wrappers.native.engine import BATCH_SIZE


def align_pair(query, target, **options):
    (alignment,) = NativeEngine(**options).align([(query, target)])
    return alignment


def compute_recall(alignment, rows, columns):
    aligned = set(map(tuple, alignment.pairs.T.tolist()))
    return np.mean([pair in aligned for pair in zip(rows, columns, strict=True)])


def add_coordinate_noise(ca, seed, noise=0.25):
    return ca + np.random.default_rng(seed).normal(0, noise, ca.shape)


@pytest.fixture(scope="module")
def degenerate_chains(factory):
    """Valid chains with extreme lengths or geometry."""
    rng = np.random.default_rng(0)
    shapes = [factory.make_helix(length) for length in (1, 3, 4, 7, 16, 17, 64)]
    shapes += [factory.make_coil(90, 1), np.zeros((85, 3)), np.arange(100)[:, None] * [3.8, 0, 0]]
    shapes += [rng.normal(0, scale, (120, 3)) for scale in (1, 8, 2e4)]
    return [factory.prepare_coordinates(ca) for ca in shapes]


@pytest.mark.parametrize("thorough", [False, True])
def test_every_alignment_is_valid_and_its_score_exact(demo_chains, degenerate_chains, reference_score, thorough):
    pairs = list(product([*demo_chains.values(), *degenerate_chains], repeat=2))
    for (query, target), alignment in zip(pairs, NativeEngine(thorough).align(pairs), strict=True):
        if not alignment.lali:
            assert alignment.z == alignment.score == 0
            continue
        assert (alignment.blocks[:, 2] >= 4).all()
        assert (np.diff(alignment.pairs, prepend=-1, append=[[len(query.chain)], [len(target.chain)]]) > 0).all()
        expected = reference_score(query, target, alignment.pairs)
        assert (alignment.score, alignment.z) == pytest.approx(expected, rel=1e-5, abs=5e-3)


def test_result_is_invariant_to_rigid_motion(demo_chains, factory):
    pairs = list(product(demo_chains.values(), repeat=2))
    transformed = {
        (chain.chain.id, side): factory.prepare_coordinates(
            factory.transform_randomly(chain.chain.ca.astype(float), 2 * seed + side)
        )
        for (seed, chain), side in product(enumerate(demo_chains.values()), (0, 1))
    }
    moved_pairs = [(transformed[query.chain.id, 0], transformed[target.chain.id, 1]) for query, target in pairs]
    for before, after in zip(NativeEngine().align(pairs), NativeEngine().align(moved_pairs), strict=True):
        assert (after.z, after.score) == pytest.approx((before.z, before.score), abs=0.01)


def test_result_does_not_depend_on_batch_index(demo_chains):
    targets = list(demo_chains.values()) * (BATCH_SIZE // len(demo_chains) + 2)
    z = [alignment.z for alignment in NativeEngine().align([(demo_chains["1emd_A"], target) for target in targets])]
    assert z == [align_pair(demo_chains["1emd_A"], target).z for target in demo_chains.values()] * (
        len(targets) // len(demo_chains)
    )


def test_both_sides_of_a_hinge_are_aligned(demo_chains, factory):
    def join_domains(first, second, shift, seed):
        return factory.prepare_coordinates(
            np.vstack(
                [
                    factory.transform_randomly(first.chain.ca, seed),
                    factory.transform_randomly(second.chain.ca, seed + 1) + shift,
                ]
            )
        )

    query = join_domains(demo_chains["1ldm_A"], demo_chains["1TRN_A"], 80, 0)
    target = join_domains(demo_chains["1emd_A"], demo_chains["1HNE_E"], -70, 2)
    alignment = align_pair(query, target)
    assert compute_recall(alignment, *align_pair(demo_chains["1ldm_A"], demo_chains["1emd_A"]).pairs) > 0.9
    rows, columns = align_pair(demo_chains["1TRN_A"], demo_chains["1HNE_E"]).pairs
    assert (
        compute_recall(alignment, rows + len(demo_chains["1ldm_A"].chain), columns + len(demo_chains["1emd_A"].chain))
        > 0.85
    )


@pytest.mark.parametrize(("query_length", "target_length"), [(0, 300), (300, 0), (150, 300), (301, 77)])
def test_both_sides_of_a_long_insertion_are_aligned(demo_chains, factory, query_length, target_length):
    def insert_coil(name, index, length):
        ca = demo_chains[name].chain.ca
        return factory.prepare_coordinates(np.vstack([ca[:index], factory.make_coil(length, length) + 200, ca[index:]]))

    rows, columns = align_pair(demo_chains["1ldm_A"], demo_chains["1emd_A"]).pairs
    middle = len(rows) // 2
    query = insert_coil("1ldm_A", rows[middle], query_length)
    target = insert_coil("1emd_A", columns[middle], target_length)
    rows[middle:] += query_length
    columns[middle:] += target_length
    assert compute_recall(align_pair(query, target), rows, columns) > 0.9


def test_outlier_helix_is_removed(demo_chains, factory):
    """Only one chain has a linker, so the helices would be a separate block."""

    def append_helix(name, shift, linker):
        ca = demo_chains[name].chain.ca
        line = ca[-1] + np.arange(1, linker + 1)[:, None] * [3.8, 0, 0]
        return factory.prepare_coordinates(np.vstack([ca, line, factory.make_helix(16) + ca.mean(axis=0) + shift]))

    alignment = align_pair(append_helix("d1cih__", 40, 0), append_helix("d1crj__", -70, 6))
    assert alignment.pairs.max() < len(demo_chains["d1cih__"].chain)
    assert alignment.rmsd < 1


def test_repetitive_models_and_weak_seeds(shared_data):
    """The first two can align with themselves out of register. The pair has only weak seeds."""
    names = [f"AF-{accession}-F1-model_v4" for accession in ("P00644", "P02647", "P21645", "P75697")]
    chains = datasets.load_chains(
        source
        for group in datasets.find_alphafold_models(shared_data).values()
        for source in group
        if source.name in names
    )
    *repetitive, query, target = map(chains.__getitem__, names)
    for chain in repetitive:
        assert align_pair(chain, chain).blocks.tolist() == [[0, 0, len(chain.chain)]]
    assert align_pair(query, target).z == align_pair(query, target, thorough=True).z > 15


def test_domain_is_aligned_between_long_disordered_tails(demo_chains, factory):
    core = demo_chains["d1crj__"].chain.ca
    with_tails = factory.prepare_coordinates(
        np.vstack([core[0] - factory.make_coil(600, 0)[::-1], core, core[-1] + factory.make_coil(400, 1)])
    )
    core_alignment = align_pair(demo_chains["d1cih__"], demo_chains["d1crj__"])
    assert (
        compute_recall(
            align_pair(demo_chains["d1cih__"], with_tails), core_alignment.pairs[0], core_alignment.pairs[1] + 600
        )
        > 0.95
    )
    assert align_pair(with_tails, demo_chains["d1cih__"]).score == pytest.approx(core_alignment.score, rel=0.02)


def test_repeats_align_in_register(demo_chains, factory):
    def make_repeat_protein(copies, seed):
        unit = demo_chains["2sdf_model1"].chain.ca[10:60]
        return factory.prepare_coordinates(
            add_coordinate_noise(np.vstack([unit + np.array([22 * copy, 0, 0]) for copy in range(copies)]), seed)
        )

    alignment = align_pair(make_repeat_protein(4, 0), make_repeat_protein(9, 1))
    assert alignment.lali > 190
    assert (np.diff(alignment.pairs, axis=0) % 50 == 0).mean() > 0.97


def test_single_helices_align(factory):
    alignment = align_pair(
        factory.prepare_coordinates(add_coordinate_noise(factory.make_helix(50), 0, 0.1)),
        factory.prepare_coordinates(factory.make_helix(70)),
    )
    assert alignment.lali == 50
    assert alignment.z > 4


@pytest.mark.parametrize("names", [("1TRN_A", "1HNE_E"), ("1ldm_A", "1emd_A"), ("3znf", "5znf")])
def test_homologs_align_without_secondary_structure(demo_chains, names):
    pair = [demo_chains[name] for name in names]
    loops = [prepared._replace(secondary="L" * len(prepared.chain)) for prepared in pair]
    assert align_pair(*loops).z == pytest.approx(align_pair(*pair).z, rel=0.05)


def test_a_chain_of_5000_residues_aligns_with_a_noisy_copy(demo_chains, factory):
    parts = [
        factory.transform_randomly(demo_chains["1ldm_A"].chain.ca, seed) + 60 * np.array(cell)
        for seed, cell in enumerate(np.ndindex(2, 2, 4))
    ]
    ca = np.vstack(parts)[:5000]
    alignment = align_pair(factory.prepare_coordinates(ca), factory.prepare_coordinates(add_coordinate_noise(ca, 0)))
    assert alignment.z > 40
    assert compute_recall(alignment, range(5000), range(5000)) > 0.95


def test_screen_approximates_z_from_below(demo_chains):
    pairs = list(product(demo_chains.values(), repeat=2))
    screen_scores, z = screen(pairs), np.array([alignment.z for alignment in NativeEngine(thorough=True).align(pairs)])
    assert (screen_scores[z >= 4] > 0.7 * z[z >= 4]).all()
    assert (screen_scores < np.maximum(z, 0) + 1).all()
    assert screen(pairs[::-1]).tolist() == screen_scores[::-1].tolist()


def test_pair_that_passes_its_checkpoints_gets_the_thorough_alignment(demo_chains):
    pairs = list(product(demo_chains.values(), repeat=2))[::5]
    no_exits = np.full((len(pairs), native.CHECKPOINT_COUNT), -np.inf)
    progress = np.array([result.progress for result in native.align_with_exits(pairs, no_exits)])
    assert (np.diff(progress[:, 1:]) >= 0).all()
    results = native.align_with_exits(pairs, progress)
    for result, expected in zip(results, NativeEngine(thorough=True).align(pairs), strict=True):
        assert (result.alignment.z, result.alignment.blocks.tolist()) == (expected.z, expected.blocks.tolist())


@pytest.mark.parametrize("checkpoint", range(native.CHECKPOINT_COUNT))
def test_pair_stops_at_the_checkpoint_that_it_fails(demo_chains, checkpoint):
    pairs = [(demo_chains["1ldm_A"], demo_chains["1emd_A"])]
    min_progress = np.full((1, native.CHECKPOINT_COUNT), -np.inf)
    (complete,) = native.align_with_exits(pairs, min_progress)
    min_progress[0, checkpoint] = complete.progress[checkpoint] + 0.01
    (stopped,) = native.align_with_exits(pairs, min_progress)
    assert stopped.alignment is None
    assert stopped.progress[: checkpoint + 1].tolist() == complete.progress[: checkpoint + 1].tolist()
    assert stopped.progress[checkpoint:].max() == complete.progress[checkpoint]


def test_early_exits_preserve_hits(demo_chains):
    pairs = list(product(demo_chains.values(), repeat=2))
    for default, thorough in zip(NativeEngine().align(pairs), NativeEngine(thorough=True).align(pairs), strict=True):
        assert thorough.z < 2 or default.z == pytest.approx(thorough.z, abs=0.5)


def test_early_exits_preserve_a_beta_hit_whose_first_round_is_weak(shared_data):
    names = "AF-P76017-F1-model_v4", "AF-P21645-F1-model_v4"  # DaliLite gives Z 14; the first round reaches 0.3.
    chains = datasets.load_chains(
        item for item in datasets.find_alphafold_models(shared_data)["E. coli"] if item.name in names
    )
    assert align_pair(*map(chains.get, names)).z > 4


def test_results_match_recorded_version(demo_chains):
    """Databases and calibrations store the versions. On failure, increment them and regenerate the calibrations."""
    pairs = [(demo_chains[query], demo_chains[target]) for query, target in EXPECTED_Z]
    actual = [
        (alignment.z, screen_scores)
        for alignment, screen_scores in zip(NativeEngine().align(pairs), screen(pairs), strict=True)
    ]
    assert (preprocessing.VERSION, native.VERSION) == (3, 3)
    assert np.array(actual) == pytest.approx(np.array(list(EXPECTED_Z.values())), abs=0.02)


EXPECTED_Z = {
    ("1ldm_A", "1emd_A"): (33.97, 33.92),
    ("1TRN_A", "1HNE_E"): (33.5, 33.5),
    ("1ldm_A", "d1cih__"): (-0.76, -0.94),
    ("1smk_A", "1TRN_A"): (-0.94, -0.94),
    ("1s40_model1", "1HNE_E"): (-1.13, -1.65),
    ("2sdf_model1", "1s40_model1"): (-0.52, -0.98),
    ("3znf", "5znf"): (2.87, 2.87),
}
"""Z, and the screen's score."""
