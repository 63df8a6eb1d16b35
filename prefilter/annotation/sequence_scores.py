"""The relatedness of two sequences: their local alignment score, combined with the similarity of their embeddings."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from prefilter.annotation.homologs import LocalAligner

METHOD = "smith-waterman 2"
"""Calibrations store this. Increment it whenever the scores change."""

BITS_PER_SCORE = 0.385
BIT_OFFSET = 4.6
"""From the Karlin-Altschul parameters of BLOSUM62 with BLAST's gap costs: lambda = 0.267 and K = 0.041."""

LINEAR_BITS = 4.0
"""The alignment's term is linear up to about this many bits above chance, and logarithmic beyond."""

DISTANCE_WEIGHT = 0.5
"""Of the logarithm of the cosine distance. Chosen for ESM-2 on the train and tune splits of the enzymes."""

MIN_DISTANCE = 0.002
"""Added to the cosine distance, which a database's rounding cannot resolve near 0."""


class SequenceScorer:
    """Scores queries against the sequences `targets`."""

    def __init__(self, targets: Sequence[str]) -> None:
        self._aligner = LocalAligner(targets)

    def compute_scores(self, query: str, similarities: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the relatedness of `query` to each target, given its embedding `similarities`, shape (targets,)."""
        bits = BITS_PER_SCORE * self._aligner.compute_scores(query) + BIT_OFFSET
        excess_bits = bits - np.log2(len(query) * self._aligner.lengths)
        distances = np.maximum(1 - similarities, 0) + MIN_DISTANCE
        return (np.arcsinh(excess_bits / LINEAR_BITS) - DISTANCE_WEIGHT * np.log(distances)).astype(np.float32)
