import numpy as np
import pyarrow as pa
import pytest
from scipy.sparse import csr_array

from prefilter.outputs.multiple_alignment import MultipleAlignment, align_subtrees, find_heaviest_matching
from prefilter.outputs.tree import Tree


def compute_best_sum(scores):
    sums = np.zeros(np.add(scores.shape, 1))
    for (row, column), score in np.ndenumerate(scores):
        sums[row + 1, column + 1] = max(sums[row, column] + score, sums[row, column + 1], sums[row + 1, column])
    return sums[-1, -1]


def align_chains(lengths, pairwise, z):
    """Align all chains from `pairwise`, the residue pairs by query and target index, and return the alignment."""
    ids = list(map(str, range(len(lengths))))

    def read_hits(query_ids):
        for query in map(int, query_ids):
            targets = [target for target in range(len(ids)) if (query, target) in pairwise]
            blocks = [[[*pair, 1] for pair in pairwise[query, target]] for target in targets]
            yield pa.table(
                {
                    "target": list(map(str, targets)),
                    "z": z[query, targets],
                    "blocks": pa.array(blocks, pa.list_(pa.list_(pa.int32()))),
                }
            )

    tree = Tree.from_scores(z)
    return dict(align_subtrees(tree, [0, tree.root], ids, lengths, read_hits))[tree.root]


@pytest.mark.parametrize("seed", range(30))
def test_matching_has_the_best_sum(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 15, 2)
    scores = rng.integers(1, 4, shape) * (rng.random(shape) < rng.random())
    matches = find_heaviest_matching(csr_array(scores))
    assert (np.diff(matches) > 0).all()
    assert scores[*matches].all()
    assert scores[*matches].sum() == compute_best_sum(scores)


@pytest.mark.parametrize("seed", range(10))
def test_consistent_pairwise_alignments_are_reproduced(seed):
    """Each chain lacks random odd columns of 40, so that no chain has the columns of all the others."""
    rng = np.random.default_rng(seed)
    expected = [np.flatnonzero((rng.random(40) < 0.6) | (np.arange(40) % 2 == 0)) for _ in range(6)]

    def list_pairs(columns):
        return {
            (query, target): np.argwhere(columns[query][:, None] == columns[target]).tolist()
            for query, target in np.ndindex(6, 6)
        }

    alignment = align_chains(list(map(len, expected)), list_pairs(expected), rng.uniform(5, 20, (6, 6)))
    assert all((np.diff(columns) > 0).all() for columns in alignment.columns.values())
    assert list_pairs(alignment.columns) == list_pairs(expected)


def test_third_chains_correct_a_shifted_pairwise_alignment():
    pairwise = {pair: [[index, index] for index in range(10)] for pair in np.ndindex(6, 6)}
    pairwise[0, 1] = [[index, index + 1] for index in range(9)]
    pairwise[1, 0] = [pair[::-1] for pair in pairwise[0, 1]]
    z = np.full((6, 6), 10.0)
    z[0, 1] = 11  # These two are merged first.
    assert align_chains([10] * 6, pairwise, z).column_count == 10


def test_unaligned_residues_are_lower_case_and_share_columns():
    alignment = MultipleAlignment({0: np.array([0, 1, 3, 4, 5]), 1: np.array([2, 3, 5, 6]), 2: np.array([5])}, 7)
    assert alignment.format_rows(["ACDEF", "GHIK", "L"]) == {0: "acDeF-", 1: "g-H-Ik", 2: "----L-"}
