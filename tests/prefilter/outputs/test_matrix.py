import csv
import io
import itertools

import numpy as np
import pandas as pd
import pytest
from Bio import AlignIO, Phylo

import prefilter
from dali_wrappers.alignment import expand_blocks
from prefilter.outputs.tree import Tree


def test_tree_matches_the_example_in_dalilites_manual():
    ids = ["1a87A", "1allA", "1binA", "101mA", "1a00A"]
    z = np.diag([48.7, 29.7, 30.8, 31.7, 30.5])
    z[np.triu_indices(5, 1)] = 7.4, 3.1, 6.4, 5.6, 8.1, 9.0, 8.7, 15.2, 13.6, 20.6
    expected_newick = "((((1a00A:9.9,101mA:11.1):6.2,1binA:16.4):5.8,1allA:21.1):2.975,1a87A:43.075);"
    expected = Phylo.read(io.StringIO(expected_newick), "newick")
    actual = Phylo.read(io.StringIO(Tree.from_scores(z).format_newick(ids)), "newick")
    for pair in itertools.combinations(ids, 2):
        assert actual.distance(*pair) == pytest.approx(expected.distance(*pair))


def test_matrix_has_the_better_direction_of_each_pair(special_matrix, special_run, special_ids):
    hit_z = special_run.hits.set_index(["query", "target"])["z"]
    z = special_matrix.z
    assert sorted(z.index) == sorted(special_ids)
    for row_id, column_id in itertools.product(special_ids, repeat=2):
        assert z.loc[row_id, column_id] == max(hit_z[row_id, column_id], hit_z[column_id, row_id])


def test_notebook_shows_the_heat_map(special_matrix):
    assert special_matrix._repr_png_().startswith(b"\x89PNG")
    assert repr(special_matrix) == f"Matrix(folder={special_matrix.folder!r})"


def test_ids_are_escaped_in_the_files(special_matrix):
    directory = special_matrix.folder
    z = special_matrix.z
    leaves = Phylo.read(io.StringIO((directory / "tree.nwk").read_text("utf-8")), "newick").get_terminals()
    assert [leaf.name for leaf in leaves] == list(z.index)
    header, *rows = csv.reader((directory / "z.tsv").read_text("utf-8").splitlines(), delimiter="\t")
    assert header[1:] == [row[0] for row in rows] == ["'=1+1" if name == "=1+1" else name for name in z.index]
    assert np.array([row[1:] for row in rows], float) == pytest.approx(z.to_numpy(), abs=0.005)
    assert (directory / "heatmap.png").read_bytes().startswith(b"\x89PNG")


def test_families_form_clades_and_clusters(targets, tmp_path, cli):
    families = [["1a5z_A", "1emd_A", "5mdh_A"], ["1A0L_A", "1OS8_A"], ["d1crj__", "d1m60a_"]]
    paths = [targets / f"{name}.pdb.gz" for family in families for name in family]
    printed = cli("matrix", *paths, "-o", tmp_path, "--workers", 1, "--set", "min_z=60").stdout
    assert "7 chains in 3 clusters" in printed
    assert "leaves out 4 chains" in printed
    assert "finished" in cli("status", tmp_path).stdout
    tree = Phylo.read(tmp_path / "tree.nwk", "newick")
    for family in families:
        assert sorted(leaf.name for leaf in tree.common_ancestor(family).get_terminals()) == family
    clusters = pd.read_csv(tmp_path / "clusters.tsv", sep="\t")
    assert sorted(sorted(rows["id"]) for _, rows in clusters.groupby("cluster")) == sorted(families)
    z = pd.read_csv(tmp_path / "z.tsv", sep="\t", index_col="id")
    for number, rows in clusters.groupby("cluster"):
        sums = {name: z.loc[name, rows["id"]].drop(name).sum() for name in rows["id"]}
        (representative,) = set(rows["representative"])
        assert sums[representative] == max(sums.values())
        assert list(rows["z"]) == list(z.loc[representative, rows["id"]])
        records = AlignIO.read(tmp_path / "clusters" / f"cluster_{number}.fasta", "fasta")
        assert {record.id for record in records} == set(rows["id"])
    assert (tmp_path / "alignment.fasta").read_text() == (tmp_path / "clusters" / "cluster_1.fasta").read_text()

    assert prefilter.matrix(paths, tmp_path, cluster_z=100, workers=1).clusters["cluster"].nunique() == 7
    assert list((tmp_path / "clusters").iterdir()) == []


@pytest.mark.parametrize("cluster_z", [1.9, float("nan")])
def test_invalid_cluster_z_is_rejected(targets, tmp_path, cluster_z):
    with pytest.raises(prefilter.InputError, match="must be 2 or more"):
        prefilter.matrix(targets, tmp_path, cluster_z=cluster_z)


def test_multiple_alignment_agrees_with_the_pairwise_alignments(targets, tmp_path):
    paths = [targets / f"{name}_A.pdb.gz" for name in ("1a5z", "1emd", "5mdh", "1b8p", "1hyh", "1smk")]
    result = prefilter.matrix(paths, tmp_path, workers=1)
    rows = {record.id: str(record.seq) for record in AlignIO.read(tmp_path / "alignment.fasta", "fasta")}
    assert rows == result.alignment
    assert list(rows) == list(result.z.index)
    assert {name: row.replace("-", "").upper() for name, row in rows.items()} == {
        chain.id: chain.sequence for chain in prefilter.info(paths)
    }
    columns = {name: np.flatnonzero(np.array(list(row)) != "-") for name, row in rows.items()}
    for hit in prefilter.Run.open(tmp_path / "search").table.to_pylist():
        query_indices, target_indices = expand_blocks(np.array(hit["blocks"]))
        assert np.mean(columns[hit["query"]][query_indices] == columns[hit["target"]][target_indices]) > 0.85


def test_too_many_structures_are_rejected_before_any_work(targets, tmp_path, monkeypatch):
    monkeypatch.setattr("prefilter.api.matrix.MAX_STRUCTURES", 10)
    with pytest.raises(prefilter.InputError, match="46 structures are too many"):
        prefilter.matrix(targets, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def cytochrome_run(exhaustive, tmp_path_factory):
    return prefilter.filter(exhaustive, "query == 'd1cih__' and z > 22", tmp_path_factory.mktemp("cytochromes"))


def test_run_stands_for_its_queries_and_hits(cytochrome_run, tmp_path):
    result = prefilter.matrix(cytochrome_run, tmp_path, workers=1)
    assert result.ids == [*cytochrome_run.named(None), "d1crj__", "d1yeb__", "d1kyow_"]
    for hit in cytochrome_run.table.to_pylist():
        assert result.z.loc[hit["query"], hit["target"]] == pytest.approx(hit["z"], abs=0.3)
    assert len(list(prefilter.export(tmp_path / "search", "pdb", top=1).glob("*/hit_*"))) == len(result.ids)


def test_database_gives_the_same_matrix_as_its_files(special_matrix, special_run, tmp_path):
    assert prefilter.matrix(special_run.folder / "db", tmp_path, workers=1).z.equals(special_matrix.z)


def test_database_entries_files_and_chains_can_be_mixed(database, queries, targets, tmp_path):
    inputs = [f"{database.folder}:d1crj__", queries / "d1cih__.pdb.gz", *prefilter.info(targets / "d1kyow_.pdb.gz")]
    inputs.append(f"{database.folder}:d1yeb__:1-80")
    assert prefilter.matrix(inputs, tmp_path, workers=1).ids == ["d1crj__", "d1cih__", "d1kyow_", "d1yeb__:1-80"]


def test_hits_can_be_cut_to_their_regions(queries, targets, tmp_path):
    relatives = [targets / f"{name}_A.pdb.gz" for name in ("1a5z", "1emd", "5mdh")]
    run = prefilter.search(f"{queries}/1ldm_A.pdb.gz:20-160", relatives, tmp_path / "run", exhaustive=True, workers=1)
    result = prefilter.matrix(f"{run.folder}:regions", tmp_path / "matrix", workers=1, top=1)
    expected = [hit["target_alignment"].replace("-", "").upper() for hit in run.table.to_pylist()]
    assert [result.alignment[chain_id].replace("-", "").upper() for chain_id in result.ids] == expected
    assert (result.z > 10).all(axis=None)


def test_large_database_or_run_is_rejected_before_any_work(database, exhaustive, tmp_path, monkeypatch):
    monkeypatch.setattr("prefilter.api.matrix.MAX_STRUCTURES", 10)
    for inputs in database, exhaustive:
        with pytest.raises(prefilter.InputError, match="structures are too many"):
            prefilter.matrix(inputs, tmp_path / "out")
    assert not (tmp_path / "out").exists()
