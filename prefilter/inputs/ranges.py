"""Residue ranges in the author's numbering, such as `20-180` or `-3-52A,90-140`."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from dali_wrappers import Chain
from prefilter.inputs.parsed import ParsedChain

_RANGE = re.compile(r"(-?\d{1,9})([A-Za-z]?)(?:-|\.\.)(-?\d{1,9})([A-Za-z]?)")
_AFTER_ALL_INSERTION_CODES = "~"


def is_range_list(text: str) -> bool:
    """Return whether `text` is a comma-separated list of residue ranges."""
    return all(map(_RANGE.fullmatch, text.split(",")))


def format_range_list(chain: Chain, runs: Iterable[Sequence[int]], separator: str = "-") -> str:
    """Return the inclusive ranges of `runs` of `chain`, each a zero-based start and stop, in the author's numbering."""
    get_number = chain.numbers.item
    codes = chain.insertions
    texts = [f"{get_number(i)}{codes[i]}{separator}{get_number(j - 1)}{codes[j - 1]}" for i, j in runs]
    return ",".join(texts).replace(" ", "")


def compute_range_mask(chain: ParsedChain, range_list: str) -> NDArray[np.bool_]:
    """Return a mask, shape (residues,), of the residues of `chain` within the inclusive ranges of `range_list`.

    A bound without an insertion code includes all residues with its number.

    Raises:
        ValueError: A range contains no residue.
    """
    labels = list(zip(chain.numbers.tolist(), chain.insertions.upper(), strict=True))
    selected_mask = np.zeros(len(labels), bool)
    for match in _RANGE.finditer(range_list):
        first = int(match[1]), match[2].upper()
        last = int(match[3]), match[4].upper() or _AFTER_ALL_INSERTION_CODES
        range_mask = np.array([first <= label <= last for label in labels])
        if not range_mask.any():
            raise ValueError(f"has no residues in {match[0]}; they are numbered {min(labels)[0]} to {max(labels)[0]}")
        selected_mask |= range_mask
    return selected_mask
