"""The network that gives a hit the log-odds of sharing its query's SCOPe superfamily and fold.

Two layers read each aligned residue pair. Their outputs are summed over the alignment, and a third layer reads the sums
with the hit's Z and sizes. `benchmarks/annotation/relatedness_fit.py` fits the weights.
"""

import math
from collections.abc import Callable, Mapping
from functools import cache
from operator import add
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from dali_wrappers import Alignment, Chain
from dali_wrappers.alignment import UnitPair
from prefilter.resources import DATA_DIRECTORY

WEIGHTS_PATH = DATA_DIRECTORY / "relatedness.safetensors"

AMINO_ACIDS = "ARNDCQEGHILKMFPSTWYV"
CODE_COUNT = len(AMINO_ACIDS) + 1
_CODES = bytes(AMINO_ACIDS.find(chr(byte)) % CODE_COUNT for byte in range(256))
"""Translation table from ASCII to indices in `AMINO_ACIDS`. Unknown residues have the last code."""

SUM_SCALE = 10.0
"""A sum over the alignment enters linearly up to about this value, and logarithmically beyond."""

type Tensor = Any
"""A NumPy array for inference, or a torch tensor for training."""


class HitFeatures(NamedTuple):
    """The network's input for one or more hits. Nothing in it depends on the length of a whole chain."""

    columns: Tensor
    """The result of `compute_column_features`, hit after hit."""
    code_pairs: Tensor
    """The two residue codes of each column, as a flat index."""
    summaries: Tensor
    """The features of whole alignments, shape (hits, features)."""
    column_counts: Tensor
    """Shape (hits, 1)."""


def describe_hit(
    query: Chain, target: Chain, alignment: Alignment, substitution_scores: NDArray[np.float32]
) -> HitFeatures:
    """Return the features of an `alignment` with a positive Z. `substitution_scores` is indexed by residue codes."""
    from prefilter.alignment.column_features import compute_column_features  # It imports Numba.

    units = alignment.unit_pair
    if units is None:  # An alignment from another engine need not name its units.
        units = UnitPair(np.array([[0, len(query)]]), np.array([[0, len(target)]]), alignment.lali, alignment.rmsd)
    arguments = []
    unit_lengths = []
    for chain, ranges in (query, units.query_ranges), (target, units.target_ranges):
        codes = np.frombuffer(chain.sequence.encode().translate(_CODES), np.uint8)
        arguments += [np.ascontiguousarray(chain.ca, np.float32), codes, np.ascontiguousarray(ranges, np.int32)]
        unit_lengths.append(sum([stop - start for start, stop in ranges.tolist()]))
    blocks = np.ascontiguousarray(alignment.blocks, np.int32)
    columns, code_pairs = compute_column_features(*arguments, blocks, substitution_scores)
    *starts_by_side, lengths = blocks.T.tolist()
    span = sum([max(map(add, starts, lengths)) - min(starts) for starts in starts_by_side])
    sizes = [alignment.z, alignment.z + 5, len(columns), units.lali, *sorted(unit_lengths), units.rmsd + 0.3, span]
    summary = [*map(math.log, sizes), math.asinh(alignment.score / len(columns))]
    values = np.array([[*summary, len(columns)]], np.float32)
    return HitFeatures(columns, code_pairs, values[:, :-1], values[:, -1:])


def run_network(
    weights: Mapping[str, Tensor], features: HitFeatures, sum_by_hit: Callable[[Tensor], Tensor], xp: ModuleType
) -> Tensor:
    """Return the log-odds of the same superfamily and of the same fold, shape (hits, 2).

    Args:
        weights: Each layer's matrix under its name, and its bias under `NAME.bias`.
        features: The hits.
        sum_by_hit: Converts values of shape (columns, width) to their sums, of shape (hits, width).
        xp: `numpy` or `torch`, whichever the tensors are of.
    """
    zero = xp.zeros((), dtype=xp.float32)
    states = xp.maximum(features.columns @ weights["column"] + weights["column.bias"][features.code_pairs], zero)
    sums = sum_by_hit(xp.maximum(states @ weights["pooled"] + weights["pooled.bias"], zero))
    inputs = xp.concat([features.summaries, xp.asinh(sums / SUM_SCALE), sums / features.column_counts], axis=1)
    hidden = xp.maximum(inputs @ weights["hidden"] + weights["hidden.bias"], zero)
    return hidden @ weights["output"] + inputs @ weights["linear"] + weights["linear.bias"]


def compute_log_odds(query: Chain, target: Chain, alignment: Alignment) -> list[float]:
    """Return the shipped network's two outputs for an `alignment` with a Z of 2 or more."""
    weights = _load_weights()
    features = describe_hit(query, target, alignment, weights["substitution_scores"])
    return run_network(weights, features, lambda values: np.ones((1, len(values)), np.float32) @ values, np)[0].tolist()


@cache
def _load_weights() -> Mapping[str, NDArray[np.float32]]:
    return load_file(WEIGHTS_PATH)
