import numpy as np
import pytest

import prefilter
from dali_wrappers import Chain
from dali_wrappers.alignment import expand_blocks
from prefilter import InputError
from prefilter.results.sites import locate_sites

CHAIN = Chain("q", "ACDEF", np.zeros((5, 3), np.float32), np.array([-2, 1, 1, 7, 7]), "  A  ")


@pytest.mark.parametrize("sites", ["-2,1A,1", " a-2; D1a  c1 ,", [-2, "1A", np.int64(1), -2]])
def test_sites_are_the_authors_numbers(sites):
    assert [(site.label, site.letter, site.index) for site in locate_sites(CHAIN, sites)] == [
        ("-2", "A", 0),
        ("1A", "D", 2),
        ("1", "C", 1),
    ]


@pytest.mark.parametrize(
    ("sites", "message"),
    [
        ("", "lists 0 positions"),
        ("1-7", "'1-7' is not a residue number"),
        (3, "q has no residue 3; they are numbered -2 to 7"),
        ("W1", "residue 1 of q is C, not W"),
        ("7", "has 2 residues numbered 7"),
    ],
)
def test_an_invalid_site_is_rejected(sites, message):
    with pytest.raises(InputError, match=message):
        locate_sites(CHAIN, sites)


def test_site_residues_are_the_aligned_residues_of_each_target(database, queries, tmp_path, inline):
    (query,) = prefilter.info(queries / "1TRN_A.pdb.gz")
    options = {"exhaustive": True, "min_z": -2}
    prefilter.search(query, database, tmp_path, **options)
    aligned_count = inline["align"]
    run = prefilter.search(query, database, tmp_path, sites="H57,D102,S195,16,246", **options)
    assert inline["align"] == aligned_count
    sites = run.summary["queries"][query.id]["sites"]
    sequences = {chain.id: chain.sequence for chain in prefilter.info(database)}
    hits = run.table.to_pylist()
    for hit in hits:
        target_indices = dict(expand_blocks(np.array(hit["blocks"], np.int32).reshape(-1, 3)).T.tolist())
        indices = [target_indices.get(site["index"]) for site in sites]
        expected = ["-" if index is None else sequences[hit["target"]][index] for index in indices]
        assert hit["site_residues"] == "".join(expected)
        assert hit["sites_conserved"] == sum(map(str.__eq__, expected, (site["letter"] for site in sites)))
    assert hits[0]["site_residues"].startswith("HDS")
    assert any("-" in hit["site_residues"] for hit in hits)


def test_a_query_without_hits_has_the_columns(database, queries, inline):
    run = prefilter.search(queries / "1TRN_A.pdb.gz", database, sites=[57], exhaustive=True, min_z=99)
    assert (len(run.table), run.table.column_names[-2:]) == (0, ["site_residues", "sites_conserved"])
