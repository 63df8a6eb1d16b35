"""Average-linkage clustering of a matrix of Z-scores, as in DALI's dendrograms."""

import re
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from prefilter.storage.tsv import escape_control_characters


class Tree(NamedTuple):
    """A dendrogram and the scores that it was built from."""

    z: NDArray[np.float64]
    """Shape (chains, chains), symmetric, with each chain's Z against itself on the diagonal."""
    linkage: NDArray[np.float64]
    """SciPy's linkage matrix, shape (chains - 1, 4), of the distances `z.max() - z`."""

    @classmethod
    def from_scores(cls, z: NDArray[np.float64]) -> Self:
        """Cluster by `z`, shape (chains, chains). Each pair takes the higher Z of its two directions."""
        from scipy.cluster.hierarchy import linkage

        z = np.maximum(z, z.T)
        return cls(z, linkage(z.max() - z[np.triu_indices(len(z), 1)], "average"))

    @property
    def order(self) -> list[int]:
        """The indices of the leaves, from left to right."""
        from scipy.cluster.hierarchy import leaves_list

        return leaves_list(self.linkage).tolist()

    @property
    def root(self) -> int:
        """The last node. Nodes are numbered as in SciPy: the leaves, and then the rows of `linkage`."""
        return 2 * len(self.linkage)

    def get_children(self, node: int) -> list[int]:
        """Return the two children of `node`, the one with fewer leaves first, or none for a leaf."""
        if node < len(self.z):
            return []
        return sorted(map(int, self.linkage[node - len(self.z), :2]), key=self.count_leaves)

    def count_leaves(self, node: int) -> int:
        """Return the number of leaves in the subtree of `node`."""
        return 1 if node < len(self.z) else int(self.linkage[node - len(self.z), 3])

    def list_postorder(self, root: int) -> list[int]:
        """Return the nodes of the subtree of `root`, each after its children, of which the larger comes first."""
        nodes = []
        stack = [root]
        while stack:
            nodes.append(stack.pop())
            stack += reversed(self.get_children(nodes[-1]))
        return nodes[::-1]

    def find_clusters(self, min_z: float) -> list[int]:
        """Return the roots of the maximal subtrees whose two halves have a mean Z of `min_z` or more, largest first."""
        max_distance = self.z.max() - min_z
        roots = []
        stack = [self.root]
        while stack:
            node = stack.pop()
            if node < len(self.z) or self.linkage[node - len(self.z), 2] <= max_distance:
                roots.append(node)
            else:
                stack += self.get_children(node)
        return sorted(roots, key=lambda node: (-self.count_leaves(node), node))

    def format_newick(self, labels: Sequence[str]) -> str:
        """Return the tree in Newick format, with `labels` naming the rows of `z`.

        A branch's length is the decrease in Z along it, from a leaf's self-score to the mean Z between clusters.
        """
        max_z = self.z.max()
        subtrees = dict(enumerate(zip(map(_quote_label, labels), self.z.diagonal().tolist(), strict=True)))
        for node, (left, right, distance, _) in enumerate(self.linkage.tolist(), start=len(subtrees)):
            node_z = max_z - distance
            children = (subtrees.pop(int(left)), subtrees.pop(int(right)))
            branches = ",".join(f"{text}:{round(max(child_z - node_z, 0), 3):g}" for text, child_z in children)
            subtrees[node] = (f"({branches})", node_z)
        ((text, _),) = subtrees.values()
        return f"{text};\n"


def _quote_label(label: str) -> str:
    if re.fullmatch(r"[\w.-]+", label, re.ASCII):
        return label
    return "'" + escape_control_characters(label).replace("'", "''") + "'"
