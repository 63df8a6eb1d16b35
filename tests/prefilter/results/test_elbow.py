import numpy as np
import pytest
from kneed import KneeLocator

from prefilter.results.elbow import find_elbow


def find_reference_elbow(z, weights):
    """The score furthest below the chord from the first point to the last rank, written out."""
    points = sorted(zip(z, weights, strict=True), key=lambda point: -point[0])
    mid_ranks = [sum(weight for _, weight in points[:index]) + points[index][1] / 2 for index in range(len(points))]
    slope = (points[-1][0] - points[0][0]) / (sum(weights) - 0.5 - mid_ranks[0])
    depths = [
        points[0][0] + slope * (rank - mid_ranks[0]) - score for rank, (score, _) in zip(mid_ranks, points, strict=True)
    ]
    return points[depths.index(max(depths))][0]


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_elbow_is_the_score_furthest_below_the_chord(seed, is_weighted):
    random = np.random.default_rng(seed)
    z = np.r_[2 + random.exponential(1, 300), random.uniform(8, 40, 15), [45] * 3].round(1)
    weights = random.uniform(1, 30, len(z)) if is_weighted else np.ones(len(z))
    expected = find_reference_elbow(z, weights)
    assert find_elbow(np.r_[z, np.zeros(500)], np.r_[weights, np.ones(500)]) == expected


def test_weights_give_the_elbow_of_the_whole_list_from_a_sample():
    random = np.random.default_rng(0)
    strong_z = random.uniform(4, 30, 60)
    weak_z = np.repeat(2 + random.exponential(0.5, 100), 20)
    expected = find_elbow(np.r_[strong_z, weak_z])
    sample = np.r_[strong_z, weak_z[::20], 90]
    assert find_elbow(sample, np.r_[np.ones(60), np.full(100, 20), 0]) == pytest.approx(expected, abs=0.2)


def test_chord_ends_at_the_last_rank_that_the_lowest_score_represents():
    z = [30, 20, 10, 4, 3, 2]
    weights = [1, 1, 1, 1, 1, 35]
    assert find_elbow(z, weights) == 3  # A chord to its middle rank would give 4.


@pytest.mark.parametrize("z", [[], [30], [40, 30, 3, 2], [5] * 20, np.linspace(2, 30, 17), [40, 40, 39, 38, 30, 3]])
def test_short_flat_and_concave_lists_have_no_elbow(z):
    assert find_elbow(z) is None


@pytest.mark.parametrize("seed", range(10))
def test_elbow_is_the_maximum_of_kneeds_difference_curve(seed):
    z = np.sort(2 + np.random.default_rng(seed).pareto(1.5, 200))[::-1]
    locator = KneeLocator(np.arange(len(z)), z, curve="convex", direction="decreasing")
    assert find_elbow(z) == z[locator.y_difference.argmax()]
