"""The rounds of the beam search.

The values were tuned for Z and CPU time on AlphaFold models and SCOPe domains that the benchmarks do not use.
"""

from typing import NamedTuple

import numpy as np


class Round(NamedTuple):
    """Which candidates enter a round, and how each is realigned.

    A candidate's rank score is its seed score in the first round, and its Z in later rounds.
    """

    beam_width: int
    """The maximum number of candidates that enter."""
    min_rank_score: float
    """Candidates with a lower rank score do not enter. This is the early exit for pairs that are far from a hit."""
    score_margin: float
    """The maximum difference from the best rank score. It is scaled by best / 4 if the best exceeds 4."""
    min_best_z: float = -np.inf
    """The round is skipped unless some candidate has reached this Z. Not for rounds that end at a checkpoint."""
    min_candidates: int = 0
    """The number of candidates that are exempt from `min_rank_score`."""
    bypass_z: float = 1.5
    """`min_rank_score` no longer applies once any candidate has reached this Z."""
    max_overlap: float = 0.7
    """A candidate does not enter if a better one has at least this fraction of its pairs."""
    overlap_shift: int = 2
    """The register shift, in residues, up to which two pairs count as the same for `max_overlap`."""
    max_iterations: int = 1
    """The maximum number of realignments. Each after the first is accepted only if it raises the exact score."""
    require_improvement: int = 0
    """If 1, the first realignment must also raise the exact score."""
    min_improvement: float = 0.01
    """Iteration stops when the score rises by less than this fraction."""
    anchor_spacing: float = 4
    """Aligned pairs per anchor."""
    anchor_width: int = 4
    """The number of pairs averaged into an anchor. Four average out a helix turn, so that its register can change."""
    exclusion_radius: float = 6
    """An anchor does not contribute to query residues within this sequence distance."""
    block_exclusion: float = 6
    """Additional exclusion distance, in residues, added to `exclusion_radius` within the anchor's block."""
    local_weight: float = 2
    """The weight of the local shape terms, which replace the excluded contributions."""
    match_bonus: float = 0.4
    """A constant added to each pair's match score."""
    block_penalty: float = 1
    """The cost of opening a block."""
    max_shift: int = 3
    """The half-width of the band around each block, in residues."""
    max_extension: int = 16
    """The number of residues by which the band extends beyond each end of the alignment."""
    gap_extension: int = 16
    """The number of residues by which the band extends into a gap, from each of the two blocks that delimit it."""


ROUND_DTYPE = np.dtype(
    [(name, "i8" if annotation is int else "f4") for name, annotation in Round.__annotations__.items()], align=True
)
"""The record type of a `Round` in compiled code."""

ROUNDS = (
    # Refine many seeds with sparse anchors.
    Round(
        beam_width=20,
        min_rank_score=5,
        score_margin=2.2,
        min_candidates=1,
        max_overlap=0.8,
        anchor_spacing=6,
        match_bonus=0.7,
        block_penalty=4.7,
        max_extension=10,
    ),
    Round(beam_width=8, min_rank_score=-0.5, score_margin=1.5, overlap_shift=0, anchor_spacing=5, block_penalty=1.9),
    # Extend the best candidates along the chains and across hinges.
    Round(
        beam_width=4,
        min_rank_score=0.8,
        score_margin=1,
        max_overlap=0.8,
        max_iterations=8,
        min_improvement=0.1,
        max_shift=6,
        max_extension=40,
        gap_extension=28,
    ),
    # A strong hit is likely to continue in further domains, so search a wide band until it stops growing.
    Round(
        beam_width=2,
        min_rank_score=0.8,
        score_margin=0.5,
        min_best_z=6,
        max_iterations=8,
        min_improvement=0.03,
        max_shift=10,
        max_extension=200,
        gap_extension=200,
    ),
    # Optimize the register and the ends of each block.
    Round(
        beam_width=2,
        min_rank_score=0.95,
        score_margin=0.5,
        max_iterations=2,
        min_improvement=0.03,
        anchor_spacing=2,
        anchor_width=2,
        exclusion_radius=4,
        block_exclusion=0,
        local_weight=1.3,
        max_shift=2,
        max_extension=8,
        gap_extension=8,
    ),
    Round(
        beam_width=2,
        min_rank_score=1.3,
        score_margin=0.2,
        overlap_shift=1,
        max_iterations=3,
        require_improvement=1,
        min_improvement=0.005,
        anchor_spacing=2,
        anchor_width=2,
        exclusion_radius=0.5,
        block_exclusion=4.3,
        local_weight=0,
        match_bonus=0.1,
        max_shift=2,
        max_extension=4,
        gap_extension=4,
    ),
)

THOROUGH_ROUNDS = tuple(parameters._replace(min_rank_score=-np.inf) for parameters in ROUNDS)

CHECKPOINT_REFINEMENT_COUNTS = (1, 2, 4, 8)
CHECKPOINT_ROUND_COUNT = 3
CHECKPOINT_COUNT = 1 + len(CHECKPOINT_REFINEMENT_COUNTS) + CHECKPOINT_ROUND_COUNT
"""A caller can stop a pair after seeding, after these numbers of refinements in the first round, and after each of the
first rounds."""
