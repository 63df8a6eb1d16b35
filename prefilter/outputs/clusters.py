"""Flat clusters of a tree, and their representatives."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dali_wrappers import Chain
from prefilter.outputs.tree import Tree

CLUSTER_COLUMNS = ("cluster", "id", "representative", "z", "length", "description")
"""The columns of `clusters.tsv`."""


class Cluster(NamedTuple):
    """A subtree, and the chain that represents it."""

    node: int
    """The root of the subtree."""
    members: list[int]
    """The leaves: the representative, and then the others by descending Z with it."""


def build_clusters(tree: Tree, min_z: float) -> list[Cluster]:
    """Cut `tree` where the mean Z between two subtrees falls below `min_z`, and return the clusters, largest first.

    A cluster's representative is the member with the highest sum of Z with the other members.
    """
    clusters = []
    for root in tree.find_clusters(min_z):
        leaves = np.sort([node for node in tree.list_postorder(root) if node < len(tree.z)])
        z = tree.z[np.ix_(leaves, leaves)]
        np.fill_diagonal(z, 0)
        representative = z.sum(axis=1).argmax()
        z[representative, representative] = np.inf
        clusters.append(Cluster(root, leaves[np.argsort(-z[representative], kind="stable")].tolist()))
    return clusters


def generate_cluster_rows(tree: Tree, clusters: Sequence[Cluster], chains: Sequence[Chain]) -> Iterator[list[object]]:
    """Yield the `CLUSTER_COLUMNS` of each of `chains`, the leaves of `tree`. Clusters are numbered from 1."""
    for number, (_, members) in enumerate(clusters, start=1):
        for member in members:
            chain = chains[member]
            z = round(tree.z[members[0], member].item(), 2)
            yield [number, chain.id, chains[members[0]].id, z, len(chain), chain.description]
