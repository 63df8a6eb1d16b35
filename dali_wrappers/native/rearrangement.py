"""Chains whose residues are reordered or left out, and their alignments in terms of the original chains."""

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from dali_wrappers.alignment import Alignment
from dali_wrappers.chain import Chain, Pair, PreparedChain, Units

type AlignFunction = Callable[[Sequence[Pair]], Iterable[Alignment]]
"""Gives the best alignment of each (query, target) pair, in order."""


def take_residues(prepared: PreparedChain, indices: NDArray[np.intp]) -> PreparedChain:
    """Return the residues of `prepared` at `indices`, in that order, with their secondary structure and units."""
    chain, secondary, units = prepared
    take_letters = itemgetter(*indices.tolist())
    sequence, insertions, secondary = (
        "".join(take_letters(text)) for text in (chain.sequence, chain.insertions, secondary)
    )
    units = Units(units.leaves[indices], units.spans)
    if len(indices) < len(chain):
        units = Units(units.leaves, units.spans[units.get_residue_masks().any(axis=1)])
    return PreparedChain(
        Chain(chain.id, sequence, chain.ca[indices], chain.numbers[indices], insertions), secondary, units
    )
