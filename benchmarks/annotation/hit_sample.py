"""Weighted samples of the hits among SCOPe domains, and among multi-domain chains that are joined from them."""

from collections.abc import Mapping, Sequence
from statistics import mode
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from dali_wrappers import HIT_Z, Alignment, Chain, NativeEngine, PreparedChain, prepare
from prefilter.tokens.model import TokenModel

CERTAIN_RANK = 20
RANK_EXPONENT = 1.5
"""A target of another fold is sampled with probability (CERTAIN_RANK / its rank by token score) ** RANK_EXPONENT."""

RELATIVE_COUNTS = {1: 8, 2: 16}
"""The expected number of sampled targets that share the query's fold only (1), and its superfamily (2)."""

MIN_DOMAIN_DISTANCE = 5.0
"""In Å, between the C-alpha atoms of two joined domains."""

DOCKING_TRIAL_COUNT = 8


class ChainSet(NamedTuple):
    """Chains that consist of SCOPe domains."""

    chains: list[PreparedChain]
    domain_ids: list[NDArray[np.str_]]
    """For each chain, the domain of each residue."""

    @classmethod
    def from_domains(cls, domains: Sequence[PreparedChain]) -> "ChainSet":
        """Return each of `domains` as a chain."""
        return cls(list(domains), [np.repeat(chain.id, len(chain)) for chain, _, _ in domains])


def join_domains(domains: Sequence[PreparedChain], chain_count: int, rng: np.random.Generator) -> ChainSet:
    """Return `chain_count` chains of one to three random `domains` each, which are in contact."""
    chains = []
    domain_ids = []
    for index in range(chain_count):
        parts = [domains[row].chain for row in rng.choice(len(domains), rng.choice([1, 2, 2, 3]), replace=False)]
        ca = parts[0].ca
        for part in parts[1:]:
            trials = [_dock_domain(ca, part.ca, rng) for _ in range(DOCKING_TRIAL_COUNT)]
            ca = np.vstack([ca, trials[np.linalg.norm([trial[0] for trial in trials] - ca[-1], axis=1).argmin()]])
        chain_id = "+".join([str(index), *(part.id for part in parts)])
        sequence = "".join(part.sequence for part in parts)
        chains.append(prepare(Chain(chain_id, sequence, ca, np.arange(len(ca), dtype=np.int32), " " * len(ca))))
        domain_ids.append(np.repeat([part.id for part in parts], list(map(len, parts))))
    return ChainSet(chains, domain_ids)


def sample_hits(
    queries: ChainSet, targets: ChainSet, labels: Mapping[str, str], rng: np.random.Generator
) -> pd.DataFrame:
    """Align a sample of the pairs, and return a row for each with Z ≥ 2. `labels` has each domain's SCOPe label.

    The columns are the `query` and the `target` as a `Chain`, their `alignment`, its `z`, `weight`, the inverse of the
    sampling probability, and `query_domain` and `target_domain`, the two domains with the most aligned residue pairs
    inside the units that gave Z.
    """
    model = TokenModel()
    token_scores = model.score_all(
        model.encode_batch(queries.chains, as_queries=True), model.encode_batch(targets.chains)
    )
    shared_levels = sum(_mark_shared_groups(queries, targets, labels, level).astype(np.int8) for level in (2, 3))
    rows = []
    for query, query_domains, scores, levels in zip(*queries, token_scores, shared_levels, strict=True):
        ranks = 1 + np.argsort(np.argsort(np.where(levels, np.inf, -scores)))
        probabilities = (CERTAIN_RANK / ranks) ** RANK_EXPONENT
        for level, count in RELATIVE_COUNTS.items():
            probabilities[levels == level] = count / max(np.count_nonzero(levels == level), 1)
        indices = np.flatnonzero(rng.random(len(probabilities)) < probabilities)
        alignments = NativeEngine().align([(query, targets.chains[index]) for index in indices])
        rows += [
            {"query": query.chain, "target": targets.chains[index].chain, "alignment": alignment, "z": alignment.z}
            | _find_matched_domains(alignment, query_domains, targets.domain_ids[index])
            | {"weight": 1 / min(probabilities[index], 1)}
            for index, alignment in zip(indices, alignments, strict=True)
            if alignment.z >= HIT_Z
        ]
    return pd.DataFrame(rows).query("query_domain != target_domain").reset_index(drop=True)


def truncate_label(label: str, level: int) -> str:
    """Return the first `level` levels of a SCOPe label: 2 for the fold, and 3 for the superfamily."""
    return ".".join(label.split(".")[:level])


def _mark_shared_groups(
    queries: ChainSet, targets: ChainSet, labels: Mapping[str, str], level: int
) -> NDArray[np.bool_]:
    """Return whether any two domains of each pair agree to `level`, shape (queries, targets)."""
    query_groups, target_groups = (
        [{truncate_label(labels[domain_id], level) for domain_id in set(ids)} for ids in chains.domain_ids]
        for chains in (queries, targets)
    )
    return np.array([[not groups.isdisjoint(others) for others in target_groups] for groups in query_groups])


def _dock_domain(
    fixed: NDArray[np.float32], moving: NDArray[np.float32], rng: np.random.Generator
) -> NDArray[np.float32]:
    """Rotate `moving` at random, and slide it from a random direction until it touches `fixed`."""
    moving = Rotation.random(rng=rng).apply(moving - moving.mean(axis=0)) + fixed.mean(axis=0)
    axes = Rotation.random(rng=rng).as_matrix()
    squared_offsets = cdist(fixed @ axes[1:].T, moving @ axes[1:].T, "sqeuclidean")
    shifts = np.subtract.outer(fixed @ axes[0], moving @ axes[0])
    shifts += np.sqrt(np.maximum(MIN_DOMAIN_DISTANCE**2 - squared_offsets, 0))
    shift = shifts.max(where=squared_offsets < MIN_DOMAIN_DISTANCE**2, initial=0)
    return (moving + shift * axes[0]).astype(np.float32)


def _find_matched_domains(
    alignment: Alignment, query_domains: NDArray[np.str_], target_domains: NDArray[np.str_]
) -> dict[str, str]:
    assert alignment.unit_pair is not None
    query_residues, target_residues = alignment.pairs
    is_inside = np.searchsorted(alignment.unit_pair.query_ranges.ravel(), query_residues, side="right") % 2 == 1
    is_inside &= np.searchsorted(alignment.unit_pair.target_ranges.ravel(), target_residues, side="right") % 2 == 1
    pairs = zip(query_domains[query_residues[is_inside]], target_domains[target_residues[is_inside]], strict=True)
    query_domain, target_domain = mode(pairs)
    return {"query_domain": str(query_domain), "target_domain": str(target_domain)}
