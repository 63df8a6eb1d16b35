import pytest

import prefilter
from prefilter import InputError

pytestmark = pytest.mark.usefixtures("inline")


def test_later_iterations_add_only_new_targets_with_their_path(database, targets, tmp_path):
    """A bacterial trypsin reaches Z 31 with few of its family, which reach it with the others."""
    query = targets / "1OS8_A.pdb.gz"
    options = {"exhaustive": True, "target_z": 31, "iteration_z": 31, "iteration_queries": 2, "sites": "H57,D102,S195"}
    first = prefilter.search(query, database, **options).hits
    run = prefilter.search(query, database, tmp_path, iterations=3, **options)
    hits = run.hits
    assert hits[hits["iteration"] == 1].drop(columns=["iteration", "path"]).astype(str).equals(first.astype(str))
    later_hits = hits[hits["iteration"] > 1]
    known_targets = set(first[first["z"] >= 31]["target"])
    assert len(later_hits) > 0
    assert later_hits["target"].is_unique
    assert known_targets.isdisjoint(later_hits["target"])
    assert (later_hits["z"] >= 31).all()
    assert not later_hits["covered"].any()
    assert set(later_hits["site_residues"]) == {"HDS"}
    for hit in later_hits.itertuples():
        path = hit.path.split(" > ")
        assert (path[0], path[-1], len(path)) == ("1OS8_A", hit.query, hit.iteration)
        assert run.summary["queries"][hit.query]["path"] == path
        assert hit.query.partition(":")[0] in set(hits[hits["query"] == path[-2]]["target"])
    assert sum(len(query.get("path", [])) == 2 for query in run.summary["queries"].values()) == 2
    assert prefilter.search(query, database, tmp_path, iterations=3, **options).table == run.table
    assert not (tmp_path / "earlier").exists()


def test_each_query_is_expanded_as_if_it_were_alone(database, targets):
    options = {"exhaustive": True, "target_z": 31, "iteration_z": 31, "iterations": 2}
    paths = [targets / "1OS8_A.pdb.gz", targets / "1QNJ_A.pdb.gz"]
    hits = prefilter.search(paths, database, **options).hits
    alone = prefilter.search(paths[1], database, **options).hits
    assert sorted(hits[hits["path"].str.startswith("1QNJ_A")]["target"]) == sorted(alone["target"])


def test_later_iterations_search_only_the_listed_targets(database, targets):
    ids = ["1QNJ_A", "1PPF_E"]
    options = {"exhaustive": True, "target_z": 31, "iteration_z": 31, "min_z": 31}
    hits = prefilter.search(targets / "1OS8_A.pdb.gz", database, only=ids, iterations=2, **options).hits
    assert (hits["target"].tolist(), hits["iteration"].tolist()) == (ids, [1, 2])


def test_a_prefiltered_search_states_that_later_hits_are_not_covered(database, queries, tmp_path, cli):
    arguments = ["--iterations", 2, "--sites", "57,102,195", "--workers", 1, "--set", "iteration_queries=2"]
    result = cli("search", queries / "1TRN_A.pdb.gz", "--db", database.folder, "-o", tmp_path, *arguments)
    assert "Later iterations searched from 2 hits" in result.stdout
    assert result.stdout.count("Guarantee:") == 1
    assert "HDS sites" in result.stdout


@pytest.mark.parametrize("count", [0, 21, 1.5])
def test_an_invalid_count_is_rejected(database, queries, count):
    with pytest.raises(InputError, match="must be an integer from 1 to 20"):
        prefilter.search(queries, database, iterations=count)
