"""Databases, runs and Python objects as inputs."""

import shutil
import tarfile
from dataclasses import replace

import numpy as np
import pytest

import prefilter
from dali_wrappers import prepare
from prefilter import InputError
from prefilter.ingest.queries import load_queries
from prefilter.inputs.regions import find_matched_runs
from prefilter.settings import Settings


def load_entries(*names):
    return load_queries(names, Settings(), None).entries


@pytest.mark.parametrize("ranges", ["", ":-3-30,41-90"])
def test_an_entry_gives_the_same_query_as_its_file(database, targets, ranges):
    (actual,) = load_entries(f"{database.folder}:d1crj__{ranges}")
    (expected,) = load_entries(f"{targets / 'd1crj__.pdb.gz'}{ranges}")
    assert actual.chain.id == expected.chain.id
    assert actual.chain.sequence == expected.chain.sequence
    assert actual.origin == expected.origin
    assert np.array_equal(actual.chain.ca, expected.chain.ca)
    assert actual.chain.atoms() == expected.chain.atoms()


def test_a_range_of_a_stored_range_has_the_right_atoms(targets, tmp_path, inline):
    path = shutil.copy(targets / "d1crj__.pdb.gz", tmp_path / "AF-P00044-F1-model_v4.pdb.gz")
    db_path = prefilter.createdb(f"{path}:5-30,41-90", tmp_path / "a:db", embed=False).folder
    (actual,) = load_entries(f"{db_path}:AF-P00044-F1-model_v4:5-30,41-90:20-80")
    (expected,) = load_entries(f"{path}:20-30,41-80")
    assert actual.chain.atoms() == expected.chain.atoms()
    with pytest.raises(InputError, match="did you mean 'AF-P00044-F1-model_v4"):
        load_entries(f"{db_path}:p00044")


def test_an_entry_can_be_the_query_of_a_search(database, queries, tmp_path, inline):
    names = [f"{database.folder}:1emd_A", queries / "1ldm_A.pdb.gz"]
    run = prefilter.search(names, database.folder, tmp_path, exhaustive=True)
    assert run.named(None) == ["1emd_A", "1ldm_A"]
    assert run.top("1emd_A", 1)[0]["identical"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("1EMD_A", "did you mean '1emd_A'"),
        ("other:1-50", "'other' is not among"),
        ("1emd_A:1-10", "has 10 residues"),
        ("1emd_A:900-999", "has no residues in 900-999"),
    ],
)
def test_a_name_that_selects_no_chain_is_rejected(database, name, message):
    with pytest.raises(InputError, match=message):
        load_entries(f"{database.folder}:{name}")


def test_two_queries_cannot_have_one_id(database, targets, tmp_path):
    with pytest.raises(InputError, match="is also that of a query"):
        load_entries(f"{database.folder}:1emd_A", shutil.copy(targets / "1paa.pdb.gz", tmp_path / "1emd_A.pdb.gz"))


def load_ids(*names):
    return [entry.chain.id for entry in load_entries(*names)]


def test_queries_keep_the_order_given_in_arguments_and_lists(database, queries, targets, tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name in ("1sp2.pdb.gz", "3znf.pdb.gz"):
            archive.add(targets / name, name)
    names = [f"{tmp_path}/a.tar:3znf", f"{database.folder}:1emd_A:5-90", f"{queries}/1ldm_A.pdb.gz"]
    names += [f"{database.folder}:1A0L_A", f"{tmp_path}/a.tar:1sp2"]
    expected_ids = ["3znf", "1emd_A:5-90", "1ldm_A", "1A0L_A", "1sp2"]
    (tmp_path / "list.txt").write_text("\n".join(names))
    assert load_ids(*names) == load_ids(tmp_path / "list.txt") == expected_ids


def test_a_run_stands_for_its_queries_hits_or_matched_regions(exhaustive):
    query_ids = exhaustive.named(None)
    target_ids = exhaustive.table["target"].unique().to_pylist()
    assert load_ids(f"{exhaustive.folder}:queries") == query_ids
    assert load_ids(f"{exhaustive.folder}:HITS") == target_ids
    assert load_ids(exhaustive) == query_ids + target_ids
    hit = exhaustive.top(query_ids[0], 1)[0]
    first, *_, last = hit["target_ranges"].split("..")
    region = load_entries(f"{exhaustive.folder}:regions")[0].chain
    assert region.id == f"{hit['target']}:{first}-{last}"
    assert region.sequence == hit["target_alignment"].replace("-", "").upper()
    assert region.atoms().count(" CA ") == len(region)
    with pytest.raises(InputError, match="the parts of a run are queries, hits, regions"):
        load_ids(f"{exhaustive.folder}:best")


def test_a_region_omits_only_long_insertions():
    assert find_matched_runs([(0, 5, 10), (10, 94, 6), (20, 180, 20)]) == [(5, 100), (180, 200)]


def test_stored_entries_are_inputs_of_createdb_and_info(database, exhaustive, queries, tmp_path, inline):
    names = [f"{database.folder}:1emd_A", f"{database.folder}:d1crj__:1-50", queries / "1ldm_A.pdb.gz"]
    new_database = prefilter.createdb(names, tmp_path / "db", embed=False)
    chains = {chain.id: chain for chain in prefilter.info(new_database)}
    assert chains.keys() == {"1emd_A", "d1crj__:1-50", "1ldm_A"}
    (expected,) = prefilter.info(names[1])
    assert chains[expected.id].atoms() == expected.atoms()
    assert len(prefilter.createdb(exhaustive, tmp_path / "run-db", embed=False)) == len(load_ids(exhaustive))
    with pytest.raises(InputError, match="holds the inputs"):
        prefilter.createdb([*names, f"{new_database.folder}:1ldm_A:1-90"], new_database.folder, embed=False)


def test_a_chain_object_is_the_same_query_as_its_file(targets):
    path = f"{targets / 'd1crj__.pdb.gz'}:1-60"
    (expected,) = load_entries(path)
    for item in (expected.chain, prepare(expected.chain)):
        (actual,) = load_queries(item, Settings(), None).entries
        assert actual.origin == expected.origin
    (moved,) = load_entries(replace(expected.chain, ca=(expected.chain.ca + 1).tolist()))
    assert not moved.origin.has_atoms
    assert moved.chain.ca == pytest.approx(expected.chain.ca + 1, abs=1e-3)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"sequence": "ACD"}, r"ca has the shape \(\d+, 3\); a sequence of 3 residues"),
        ({"id": ""}, "id must be a non-empty string"),
        ({"plddt": [90]}, "plddt has the shape"),
    ],
)
def test_an_inconsistent_chain_object_is_rejected(targets, fields, message):
    (entry,) = load_entries(targets / "d1crj__.pdb.gz")
    with pytest.raises(InputError, match=message):
        load_entries(replace(entry.chain, **fields))


def test_an_object_of_another_type_is_rejected():
    with pytest.raises(InputError, match="got a float object"):
        load_entries(1.5)
