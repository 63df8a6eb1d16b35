"""The elbow of a query's Z-scores, where the outstanding hits end and the background begins."""

import numpy as np
from numpy.typing import ArrayLike

from dali_wrappers import HIT_Z

MIN_HITS = 5
"""Fewer scores than this have no elbow."""

_LINEARITY_TOLERANCE = 1e-9
"""A normalized curve that falls no further than this below its chord is a straight line, up to rounding."""


def find_elbow(scores: ArrayLike, weights: ArrayLike = 1) -> float | None:
    """Find the maximum of Kneedle's difference curve (Satopää et al. 2011) over the scores of `HIT_Z` or more.

    That is the score furthest below the chord from the highest score to the lowest.

    Args:
        scores: Z-scores in any order, shape (hits,).
        weights: The number of hits that each score represents, shape (hits,) or scalar, so that a sample gives the
            curve of the whole database. A score with weight 0 is ignored.

    Returns:
        The Z at the elbow. None if there are fewer than `MIN_HITS` scores, or none lies below the chord.
    """
    z, counts = np.broadcast_arrays(np.asarray(scores, np.float64), weights)
    order = np.argsort(-z, kind="stable")
    order = order[(z[order] >= HIT_Z) & (counts[order] > 0)]
    z = z[order]
    counts = counts[order]
    if len(z) < MIN_HITS or z[0] == z[-1]:
        return None
    ranks = np.cumsum(counts) - counts / 2
    # The chord ends at the last of the ranks that the lowest score represents, as it would without sampling.
    last_rank = max(ranks[-1], counts.sum() - 0.5)
    difference = 1 - (z - z[-1]) / (z[0] - z[-1]) - (ranks - ranks[0]) / (last_rank - ranks[0])
    return float(z[difference.argmax()]) if difference.max() > _LINEARITY_TOLERANCE else None
