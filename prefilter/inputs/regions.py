"""The region of a target that a hit matches."""

from collections.abc import Iterable, Sequence

MIN_REMOVED_INSERTION = 80
"""In residues. An insertion this long can be a domain of its own, and is not part of the region."""


def find_matched_runs(blocks: Iterable[Sequence[int]]) -> list[tuple[int, int]]:
    """Return the target's residues from the first aligned one to the last, less long insertions.

    Args:
        blocks: The query start, target start and length of each block, counting residues from 0.

    Returns:
        The zero-based start and stop of each run, in ascending order.
    """
    runs: list[tuple[int, int]] = []
    for start, stop in sorted((start, start + length) for _, start, length in blocks):
        if runs and start - runs[-1][1] < MIN_REMOVED_INSERTION:
            start = runs.pop()[0]
        runs.append((start, stop))
    return runs
