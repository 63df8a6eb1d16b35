"""The triage: the native engine's Z as the last filter in front of DaliLite."""

from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

import dali_wrappers
from dali_wrappers import Failure, Pairs, PreparedChain
from prefilter.database import read_pairs
from prefilter.errors import InputError
from prefilter.execution.isolation import map_pairs_isolated
from prefilter.filters.base import PairBatch, PairFilter
from prefilter.inputs.dat_preprocessing import read_prepared_chain

if TYPE_CHECKING:
    from dali_wrappers import DaliLiteEngine


@dataclass(frozen=True)
class TriageFilter(PairFilter):
    """The two engines differ mostly in their units, so each pair is aligned natively with both kinds of units."""

    dalilite: "DaliLiteEngine"
    """It must have a cache, which keeps the imported chains for the alignment stage."""

    name = "triage"
    score_column = "screen_score"
    relaxation_step = 1.0
    loss_weight = 2.0
    seconds_per_pair = inf  # DaliLite's import cannot be interrupted in a thread, so it always runs on workers.

    @property
    def fingerprint(self) -> str:
        return "triage-1"

    def score_pairs(self, batch: PairBatch) -> NDArray[np.float32]:
        """Return `compute_best_z` of each pair in `batch`, shape (pairs,)."""
        pairs = read_pairs(batch.queries.chains, batch.query_rows, batch.targets.chains, batch.target_rows)
        return self.compute_best_z(pairs)

    def compute_best_z(self, pairs: Pairs) -> NDArray[np.float32]:
        """Return the higher of each pair's two native Z-scores, shape (pairs,).

        A pair with a chain that DaliLite cannot import scores infinity, so that the alignment stage reports it.
        """
        imported = self._import_chains(list({id(chain): chain for pair in pairs for chain in pair}.values()))
        indices = [index for index, (query, target) in enumerate(pairs) if {id(query), id(target)} <= imported.keys()]
        native_pairs = [pairs[index] for index in indices]
        dalilite_pairs = [(imported[id(query)], imported[id(target)]) for query, target in native_pairs]
        scores = np.full(len(pairs), np.inf, np.float32)
        scores[indices] = np.maximum(_compute_native_z(native_pairs), _compute_native_z(dalilite_pairs))
        return scores

    def _import_chains(self, chains: list[PreparedChain]) -> dict[int, PreparedChain]:
        """Return the chains with DaliLite's secondary structure and units, by the `id()` of the given chain."""
        imported = {}
        for prepared, dat_path in zip(chains, self.dalilite.preload_chains(chains), strict=True):
            if not isinstance(dat_path, Failure):
                with suppress(InputError):
                    imported[id(prepared)] = read_prepared_chain(dat_path, prepared.chain.id)
        return imported


def _compute_native_z(pairs: Pairs) -> list[float]:
    results = map_pairs_isolated(dali_wrappers.NativeEngine(thorough=True).align, pairs)
    return [inf if isinstance(result, Failure) else result.z for result in results]
