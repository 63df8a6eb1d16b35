"""Local sequence alignment, and the detection of close homologs by it."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

GAP_OPEN = 12
GAP_EXTEND = 1
"""BLAST's costs for BLOSUM62. `GAP_OPEN` includes the first residue of a gap."""

MIN_SCORE_PER_IDENTITY = 2
"""Homologs score more than this per identical residue, so identities are counted only for targets that do."""

_ALPHABET = "ARNDCQEGHILKMFPSTWYVBZX"
_CODES = bytes(_ALPHABET.find(chr(byte)) % len(_ALPHABET) for byte in range(256))
"""Translation table from ASCII to indices in `_ALPHABET`. Any other letter is X."""

_MAX_INT16_SCORE = 32_000
_SCORE_SCALE = 2**24
"""Scores are multiplied by this, and each identity adds 1, so one maximization yields both."""


class LocalAligner:
    """Computes Smith-Waterman scores of queries against the sequences `targets`.

    Attributes:
        lengths: The length of each target.
    """

    def __init__(self, targets: Sequence[str]) -> None:
        self.lengths = np.array([len(target) for target in targets], np.intp)
        self._order = np.argsort(-self.lengths)
        self._targets = _encode_sequences([targets[index] for index in self._order])

    def compute_scores(self, query: str) -> NDArray[np.int16]:
        """Return the score of each target. One that overflows is at least `_MAX_INT16_SCORE`."""
        from prefilter.annotation.smith_waterman import score_targets_int16  # Imports Numba.

        query_codes, _ = _encode_sequences([query])
        scores = np.empty(len(self._order), np.int16)
        scores[self._order] = score_targets_int16(query_codes, *self._targets, _load_blosum62(), GAP_OPEN, GAP_EXTEND)
        return scores


def detect_close_homologs(query: str, targets: Sequence[str], min_identity: float) -> NDArray[np.bool_]:
    """Return whether each target is a close homolog of the query.

    Args:
        query: Amino acid sequence.
        targets: Amino acid sequences.
        min_identity: Minimum number of identical residues in the best local alignment, in percent of the length of
            the shorter sequence.
    """
    aligner = LocalAligner(targets)
    min_identity_counts = np.minimum(len(query), aligner.lengths) * min_identity / 100
    min_scores = np.minimum(MIN_SCORE_PER_IDENTITY * min_identity_counts, _MAX_INT16_SCORE)
    is_close = np.array([target == query for target in targets], bool)

    indices = np.flatnonzero((aligner.compute_scores(query) >= min_scores) & ~is_close)
    if len(indices):
        identity_counts = count_identities(query, [targets[index] for index in indices.tolist()])
        is_close[indices] = identity_counts >= min_identity_counts[indices]
    return is_close


def count_identities(query: str, targets: Sequence[str]) -> NDArray[np.int64]:
    """Return the number of identical residues in each target's best local alignment; of tied ones, the maximum."""
    from prefilter.annotation.smith_waterman import score_targets_int64

    matrix = _load_blosum62().astype(np.int64) * _SCORE_SCALE + np.eye(len(_ALPHABET), dtype=np.int64)
    gap_costs = GAP_OPEN * _SCORE_SCALE, GAP_EXTEND * _SCORE_SCALE
    query_codes, _ = _encode_sequences([query])
    return score_targets_int64(query_codes, *_encode_sequences(targets), matrix, *gap_costs) % _SCORE_SCALE


@cache
def _load_blosum62() -> NDArray[np.int16]:
    from scoring_matrices import ScoringMatrix

    return np.array(ScoringMatrix.from_name("BLOSUM62").shuffle(_ALPHABET), np.int16)


def _encode_sequences(sequences: Sequence[str]) -> tuple[NDArray[np.uint8], NDArray[np.intp]]:
    """Return the concatenated codes of `sequences`, and their offsets."""
    text = "".join(sequences).encode("ascii", "replace")
    return np.frombuffer(text.translate(_CODES), np.uint8), np.cumsum([0, *map(len, sequences)])
