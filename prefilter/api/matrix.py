"""`matrix`: align all against all of a set of structures."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dali_wrappers import HIT_Z, Chain
from prefilter.api.search import search
from prefilter.errors import InputError
from prefilter.ingest.queries import ChainInputs, load_queries
from prefilter.option_types import Options
from prefilter.outputs.chain_database import write_database
from prefilter.outputs.clusters import CLUSTER_COLUMNS, Cluster, build_clusters, generate_cluster_rows
from prefilter.outputs.multiple_alignment import PAIRWISE_COLUMNS, align_subtrees
from prefilter.outputs.sequences import write_fasta_rows
from prefilter.outputs.tree import Tree
from prefilter.progress import Progress, report_step
from prefilter.results.run import RUN_DIRECTORY_TYPE, Run, read_summary
from prefilter.settings import Settings
from prefilter.storage import tsv
from prefilter.storage.files import StrPath, open_text_atomically
from prefilter.storage.output_directory import lock_output_directory
from prefilter.storage.user_paths import expand_path_arguments

if TYPE_CHECKING:
    import pandas as pd

    from prefilter.outputs.plots import Plot

HEAT_MAP_FILE = "heatmap.png"
ALIGNMENT_FILE = "alignment.fasta"
CLUSTER_DIRECTORY = "clusters"

DEFAULT_CLUSTER_Z = 8.0
"""From this Z, nearly all hits among SCOPe domains share a fold (docs/z.md)."""

MAX_STRUCTURES = 3000
"""Time and disk space grow with the square of the number of structures."""


@dataclass(frozen=True)
class Matrix:
    """The result of `matrix`."""

    folder: Path
    """The absolute path of the output directory."""
    ids: list[str] = field(repr=False)
    """The ids of the chains, in input order."""
    tree: Tree = field(repr=False)
    """The Z matrix in the order of `ids`, and its average-linkage clustering."""
    alignment: dict[str, str] = field(repr=False)
    """The rows of alignment.fasta, by id."""
    _cluster_rows: list[list[object]] = field(repr=False)

    @property
    def clusters(self) -> "pd.DataFrame":
        """The content of clusters.tsv."""
        import pandas as pd

        return pd.DataFrame(self._cluster_rows, columns=CLUSTER_COLUMNS)

    @property
    def z(self) -> "pd.DataFrame":
        """The Z of every pair, in the tree's leaf order; 0 where a pair is not a hit."""
        import pandas as pd

        return pd.DataFrame(self.tree.z, self.ids, self.ids).iloc[self.tree.order, self.tree.order]

    @property
    def newick(self) -> str:
        """The content of tree.nwk."""
        return self.tree.format_newick(self.ids)

    def plot(self) -> "Plot":
        """Plot the heat map of Z beside the tree."""
        from prefilter.outputs.plots import plot_heat_map

        return plot_heat_map(self.tree, self.ids, self.clusters.set_index("id")["description"][self.ids].tolist())

    def _repr_png_(self) -> bytes:
        return (self.folder / HEAT_MAP_FILE).read_bytes()


@expand_path_arguments
def matrix(
    inputs: ChainInputs,
    out: StrPath,
    *,
    cluster_z: float = DEFAULT_CLUSTER_Z,
    db: StrPath | None = None,
    config: StrPath | None = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Matrix:
    """Align every chain with every other, and write the Z matrix, a tree, clusters and a multiple alignment.

    A second call resumes.

    Args:
        inputs: At most 3,000 structures: files, chains, `DB:ID`, databases, runs, `RUN:hits` or `RUN:regions`.
        out: The output directory. Its subdirectory `search` is the run that holds the alignments.
        cluster_z: The lowest mean Z at which two groups of chains form one cluster; 2 or more.
        db: The database of a run among `inputs`, if it was moved.
        config: The path of a profile.
        progress: Called with each stage's name, completed count and total.
        **options: Profile keys, which override those in `config`.

    Raises:
        InputError: If there are too many or too few structures, or the engine cannot align one of them.
    """
    settings = Settings.load(config, **options)
    if not cluster_z >= HIT_Z:
        raise InputError(f"--cluster-z {cluster_z:g}", f"must be {HIT_Z:g} or more")
    queries = load_queries(inputs, settings, progress, moved_database=db, check_count=_check_size)
    _check_size(len(queries.entries))  # A file can hold many chains.
    if len(queries.entries) < 2:
        raise InputError(queries.entries[0].origin.path, "holds one chain; a matrix needs two or more")
    options |= {"exhaustive": True, "min_z": HIT_Z, "top": MAX_STRUCTURES, "max_alignments": 1, "rank_by": "z"}
    with lock_output_directory(out, "matrix") as output_directory:
        with lock_output_directory(output_directory / "search", RUN_DIRECTORY_TYPE) as run_directory:
            write_database(queries.entries, run_directory / "db")
        run = search(queries, run_directory / "db", run_directory, config=config, progress=progress, **options)
        summary = read_summary(run)
        if summary.failures:
            failure = summary.failures[0]
            raise InputError(failure.chain_id, f"{failure.reason}; a matrix needs every pair, so leave it out")
        ids = list(summary.queries)
        with report_step("tree and multiple alignment", progress):
            chains = [entry.chain for entry in queries.entries]
            tree = Tree.from_scores(_read_z_matrix(run, ids))
            clusters = build_clusters(tree, cluster_z)
            alignment = _write_alignments(run, chains, tree, clusters, output_directory)
            result = Matrix(output_directory, ids, tree, alignment, list(generate_cluster_rows(tree, clusters, chains)))
            _write_matrix_files(result)
    return result


def _check_size(structure_count: int) -> None:
    if structure_count > MAX_STRUCTURES:
        raise InputError("inputs", f"{structure_count:,} structures are too many; a matrix takes {MAX_STRUCTURES:,}")


def _write_matrix_files(result: Matrix) -> None:
    order = result.tree.order
    with open_text_atomically(result.folder / "z.tsv") as file:
        tsv.write_rows(file, [["id", *(result.ids[leaf] for leaf in order)]])
        tsv.write_rows(file, ([result.ids[leaf], *result.tree.z[leaf, order].round(2).tolist()] for leaf in order))
    with open_text_atomically(result.folder / "tree.nwk") as file:
        file.write(result.newick)
    with open_text_atomically(result.folder / "clusters.tsv") as file:
        tsv.write_rows(file, [CLUSTER_COLUMNS, *result._cluster_rows])
    result.plot().write_png(result.folder / HEAT_MAP_FILE)


def _write_alignments(
    run: Run, chains: Sequence[Chain], tree: Tree, clusters: Sequence[Cluster], output_directory: Path
) -> dict[str, str]:
    """Write the alignment of each cluster and that of the largest group of related chains, and return the latter."""
    for stale_path in (output_directory / CLUSTER_DIRECTORY).glob("cluster_*.fasta"):
        stale_path.unlink()
    paths = {
        output_directory / CLUSTER_DIRECTORY / f"cluster_{number}.fasta": cluster.node
        for number, cluster in enumerate(clusters, start=1)
        if len(cluster.members) > 1
    }
    paths[output_directory / ALIGNMENT_FILE] = tree.find_clusters(HIT_Z)[0]
    nodes = set(paths.values())
    ids = [chain.id for chain in chains]
    sequences = [chain.sequence for chain in chains]
    read_hits = partial(run.per_query, columns=PAIRWISE_COLUMNS)
    rows_by_node = {
        node: alignment.format_rows(sequences)
        for node, alignment in align_subtrees(tree, nodes, ids, list(map(len, chains)), read_hits)
        if node in nodes
    }
    order = tree.order
    for path, node in paths.items():
        rows = {leaf: rows_by_node[node][leaf] for leaf in order if leaf in rows_by_node[node]}
        with open_text_atomically(path) as file:
            write_fasta_rows(file, ((chains[leaf], row) for leaf, row in rows.items()))
    return {ids[leaf]: row for leaf, row in rows.items()}


def _read_z_matrix(run: Run, ids: list[str]) -> NDArray[np.float64]:
    z = np.zeros((len(ids), len(ids)))
    id_array = pa.array(ids)
    for row, hits in zip(z, run.per_query(ids, ["target", "z"]), strict=True):
        row[pc.index_in(hits["target"], id_array).to_numpy()] = hits["z"].to_numpy()
    return z
