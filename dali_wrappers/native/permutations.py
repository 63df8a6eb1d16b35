"""Alignments in which the query is circularly permuted.

The sequential alignment of a permuted pair covers one side of the cut, and its superposition shows where the other side
lies. If it shows no cut, the query is also tried rotated by half: wherever the cut is, three quarters of the query are
in sequence order in one of the two.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from dali_wrappers.alignment import Alignment, UnitPair
from dali_wrappers.chain import Pair, PreparedChain
from dali_wrappers.constants import HIT_Z
from dali_wrappers.native.permutation_cut import find_cut
from dali_wrappers.native.rearrangement import AlignFunction, take_residues

MIN_PARTIAL_Z = 1.0
"""The superposition of a weaker alignment is not examined for a cut."""

MIN_SEGMENT_LENGTH = 8
"""The minimum number of aligned residues on each side of a cut."""

MIN_Z_GAIN = 1.0
MIN_RELATIVE_Z_GAIN = 0.03
"""A permuted alignment wins if its Z is higher by both. Its freedom also raises the Z of chance matches a little."""

MIN_LALI_GAIN = 0.05
RMSD_TOLERANCE = 0.1
Z_TOLERANCE = 1e-3
"""It also wins with this fraction more residues at no worse RMSD and Z, as when the cut is outside the best units."""

MAX_COVERAGE = 0.8
"""A query is not rotated by half if its sequential alignment has this fraction of the shorter chain."""


def align_permutations(pairs: Sequence[Pair], align: AlignFunction) -> Iterator[Alignment]:
    """Yield the alignment of each (query, target) pair: a permuted one if that is clearly the better.

    The blocks of a permuted alignment ascend in the target, and the query's index jumps back once.

    Args:
        pairs: Grouped by query.
        align: Gives sequential alignments.
    """
    for _, group in groupby(pairs, key=lambda pair: id(pair[0])):
        queries, targets = zip(*group, strict=True)
        yield from _align_targets(queries[0], targets, align)


def _align_targets(query: PreparedChain, targets: Sequence[PreparedChain], align: AlignFunction) -> Iterator[Alignment]:
    length = len(query.chain)
    by_cut = [{0: alignment} for alignment in align([(query, target) for target in targets])]
    cuts = [_choose_cut(query, target, alignments[0], 0) for target, alignments in zip(targets, by_cut, strict=True)]
    unresolved_indices = [
        index
        for index, target in enumerate(targets)
        if not cuts[index] and by_cut[index][0].lali < MAX_COVERAGE * min(length, len(target.chain))
    ]
    if unresolved_indices:
        middle = length // 2
        rotated_query = _rotate_chain(query, middle)
        rotated_alignments = align([(rotated_query, targets[index]) for index in unresolved_indices])
        for index, alignment in zip(unresolved_indices, rotated_alignments, strict=True):
            by_cut[index][middle] = alignment
            if alignment.z > by_cut[index][0].z:
                cuts[index] = _choose_cut(query, targets[index], alignment, middle)
    for target, alignments, cut in zip(targets, by_cut, cuts, strict=True):
        if cut not in alignments:
            (alignments[cut],) = align([(_rotate_chain(query, cut), target)])
        yield _select_alignment(alignments, length)


def _choose_cut(query: PreparedChain, target: PreparedChain, alignment: Alignment, aligned_cut: int) -> int:
    return find_cut(query.chain, target.chain, alignment, aligned_cut) if alignment.z >= MIN_PARTIAL_Z else 0


def _rotate_chain(prepared: PreparedChain, cut: int) -> PreparedChain:
    length = len(prepared.chain)
    return take_residues(prepared, np.arange(cut, cut + length) % length)


def _select_alignment(by_cut: dict[int, Alignment], length: int) -> Alignment:
    """`by_cut` has the alignment of each rotation of a query of `length`, by the index of its first residue."""
    for cut, alignment in sorted(by_cut.items(), key=lambda item: -item[1].z):
        if cut and alignment.unit_pair and _is_improvement(alignment, by_cut[0]):
            blocks = [
                (start, target_start + offset, stop - start)
                for rotated_start, target_start, block_length in alignment.blocks.tolist()
                for start, stop, offset in _restore_range(rotated_start, rotated_start + block_length, cut, length)
            ]
            wrapped_count = sum(size for start, _, size in blocks if start < cut)
            lali = sum(size for _, _, size in blocks)
            if MIN_SEGMENT_LENGTH <= wrapped_count <= lali - MIN_SEGMENT_LENGTH:
                return replace(
                    alignment,
                    blocks=np.array(blocks, np.int32),
                    unit_pair=_restore_units(alignment.unit_pair, cut, length),
                )
    return by_cut[0]


def _restore_range(start: int, stop: int, cut: int, length: int) -> list[tuple[int, int, int]]:
    """Return the original start and stop, and the offset from `start`, of each piece of a rotated range."""
    junction = length - cut
    pieces = [
        (start + cut, min(stop, junction) + cut, 0),
        (max(start - junction, 0), stop - junction, max(junction - start, 0)),
    ]
    return [piece for piece in pieces if piece[0] < piece[1]]


def _restore_units(unit_pair: UnitPair, cut: int, length: int) -> UnitPair:
    pieces = [
        piece for start, stop in unit_pair.query_ranges.tolist() for piece in _restore_range(start, stop, cut, length)
    ]
    bounds = sorted(bound for start, stop, _ in pieces for bound in (start, stop))
    if bounds.count(cut) == 2:  # The unit spans the cut.
        bounds = [bound for bound in bounds if bound != cut]
    return unit_pair._replace(query_ranges=np.array(bounds, np.int32).reshape(-1, 2))


def _is_improvement(permuted: Alignment, sequential: Alignment) -> bool:
    z_gain = permuted.z - sequential.z
    has_higher_z = z_gain >= max(MIN_Z_GAIN, MIN_RELATIVE_Z_GAIN * sequential.z)
    has_more_residues = permuted.lali >= (1 + MIN_LALI_GAIN) * sequential.lali
    is_no_worse = z_gain >= -Z_TOLERANCE and permuted.rmsd <= sequential.rmsd + RMSD_TOLERANCE
    return permuted.z >= HIT_Z and (has_higher_z or (has_more_residues and is_no_worse))
