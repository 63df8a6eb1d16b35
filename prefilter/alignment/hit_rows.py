"""Converting an alignment to a row of the hit table."""

from itertools import pairwise
from math import isnan, nan
from typing import Any

import numpy as np

import dali_wrappers
from dali_wrappers import Alignment, Chain
from dali_wrappers.alignment import UnitPair
from prefilter.inputs.ranges import format_range_list

IDENTICAL_RMSD = 0.2
"""In Å. Up to this RMSD, a target with all the query's residues is `identical`. Foldcomp moves atoms by 0.06 Å."""

_MARK_BY_CODE = np.array([ord("|" if chr(code).isupper() and chr(code) != "X" else " ") for code in range(128)], "u1")


def build_hit_row(query: Chain, target: Chain, alignment: Alignment) -> dict[str, Any]:
    """Return the columns of the hit table that follow from `alignment` of `query` with `target`, by name."""
    blocks = alignment.blocks.tolist()
    query_row, target_row = format_gapped_rows(query.sequence, target.sequence, blocks)
    lali = sum([length for _, _, length in blocks])
    identity = 100 * format_identity_marks(query_row, target_row).count("|") / max(lali, 1)
    tm_score, lddt = dali_wrappers.compute_quality(query, target, alignment.blocks) if lali else (0.0, nan)
    query_runs = [(start, start + length) for start, _, length in blocks]
    target_runs = [(start, start + length) for _, start, length in blocks]
    is_permuted = any(previous > following for previous, following in pairwise(query_runs))
    has_all_residues = query.sequence == target.sequence or (identity == 100 and lali == len(query))
    return {
        "query": query.id,
        "target": target.id,
        "z": alignment.z,
        "score": alignment.score,
        "rmsd": alignment.rmsd if blocks else None,
        "lali": lali,
        "identity": identity,
        "query_length": len(query),
        "target_length": len(target),
        "identical": bool(blocks and has_all_residues and not is_permuted and alignment.rmsd <= IDENTICAL_RMSD),
        "query_ranges": format_range_list(query, query_runs, ".."),
        "target_ranges": format_range_list(target, target_runs, ".."),
        "query_alignment": query_row,
        "target_alignment": target_row,
        "blocks": blocks,
        "rotation": alignment.rotation.ravel().tolist(),
        "translation": alignment.translation.tolist(),
        "description": target.description,
        "qcov": lali / len(query),
        "tcov": lali / len(target),
        "tm_score": tm_score,
        "lddt": None if isnan(lddt) else lddt,
        "query_plddt": _compute_mean_plddt(query, query_runs),
        "target_plddt": _compute_mean_plddt(target, target_runs),
        **_describe_unit_pair(query, target, alignment.unit_pair),
        "organism": target.organism or None,
        "taxon_id": target.taxon_id,
        "permutation_start": format_residue_label(query, blocks[0][0]) if is_permuted else None,
    }


def format_residue_label(chain: Chain, index: int) -> str:
    """Return the author's number and insertion code of the residue at `index` of `chain`, such as `52A`."""
    return f"{chain.numbers.item(index)}{chain.insertions[index]}".rstrip()


def _compute_mean_plddt(chain: Chain, runs: list[tuple[int, int]]) -> float | None:
    """This runs for every hit, and slicing bytes is several times as fast as indexing the array."""
    if chain.plddt is None or not runs:
        return None
    values = chain.plddt.tobytes()
    aligned_values = b"".join([values[start:stop] for start, stop in runs])
    return sum(aligned_values) / len(aligned_values)


def _describe_unit_pair(query: Chain, target: Chain, unit_pair: UnitPair | None) -> dict[str, Any]:
    if unit_pair is None:
        return {}
    query_runs = unit_pair.query_ranges.tolist()
    target_runs = unit_pair.target_ranges.tolist()
    return {
        "query_unit_ranges": format_range_list(query, query_runs, ".."),
        "target_unit_ranges": format_range_list(target, target_runs, ".."),
        "query_unit_length": sum([stop - start for start, stop in query_runs]),
        "target_unit_length": sum([stop - start for start, stop in target_runs]),
        "unit_lali": unit_pair.lali,
        "unit_rmsd": unit_pair.rmsd,
    }


def format_gapped_rows(query_letters: str, target_letters: str, blocks: list[list[int]]) -> tuple[str, str]:
    """Return the two rows of an alignment from its first block to its last, with unaligned residues in lower case.

    Args:
        query_letters: One upper-case letter for each residue of the query.
        target_letters: The same for the target.
        blocks: Query start, target start and length of each block, counting residues from 0. Where the query's index
            jumps back, in a circular permutation, its unaligned residues are left out.
    """
    query_row = ""
    target_row = ""
    query_end, target_end = blocks[0][:2] if blocks else (0, 0)
    for query_start, target_start, length in blocks:
        gap_width = max(query_start - query_end, target_start - target_end)
        query_row += query_letters[query_end:query_start].lower().rjust(gap_width, "-")
        target_row += target_letters[target_end:target_start].lower().rjust(gap_width, "-")
        query_end = query_start + length
        target_end = target_start + length
        query_row += query_letters[query_start:query_end]
        target_row += target_letters[target_start:target_end]
    return query_row, target_row


def format_identity_marks(query_row: str, target_row: str) -> str:
    """Return `|` for each column of two alignment rows that aligns the same known residue type, and else a space."""
    query_codes = np.frombuffer(query_row.encode(), np.uint8)
    target_codes = np.frombuffer(target_row.encode(), np.uint8)
    return np.where(query_codes == target_codes, _MARK_BY_CODE[query_codes], _MARK_BY_CODE[0]).tobytes().decode()
