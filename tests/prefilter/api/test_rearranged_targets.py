"""`--circular` and `--max-alignments` through a prefiltered search."""

import gemmi
import numpy as np
import pytest

import prefilter

pytestmark = pytest.mark.usefixtures("inline")


def write_model(path, sequence, ca):
    lines = [
        f"ATOM  {number:5d}  CA  {gemmi.expand_one_letter(letter, gemmi.ResidueKind.AA)} A{number:4d}    "
        f"{x:8.3f}{y:8.3f}{z:8.3f}  1.00  0.00\n"
        for number, (letter, (x, y, z)) in enumerate(zip(sequence, ca, strict=True), start=1)
    ]
    path.write_text("".join(lines))
    return path


@pytest.fixture
def rearranged_database(targets, tmp_path, inline):
    """A permuted elastase, a fusion of two cytochromes, and some other chains."""
    elastase, first, second = prefilter.info([targets / f"{name}.pdb.gz" for name in ("1HNE_E", "d1crj__", "d1lfma_")])
    sequence = elastase.sequence[100:] + elastase.sequence[:100]
    paths = [write_model(tmp_path / "permutant.pdb", sequence, np.roll(elastase.ca, -100, axis=0))]
    fused_ca = np.vstack([first.ca - first.ca[-1], second.ca - second.ca[0] + [0, 0, 15]])
    paths.append(write_model(tmp_path / "fusion.pdb", first.sequence + second.sequence, fused_ca))
    return prefilter.createdb([*paths, *targets.glob("1[e-o]*")], tmp_path / "db")


def test_a_search_finds_a_permutant_and_reports_its_cut(rearranged_database, queries, tmp_path):
    query = queries / "1TRN_A.pdb.gz"
    sequential = prefilter.search(query, rearranged_database).top("1TRN_A", 1)[0]
    run = prefilter.search(query, rearranged_database, tmp_path / "run", circular=True, sites="H57,D102,S195")
    (hit,) = run.top("1TRN_A", 1)
    assert (hit["target"], hit["from_audit"], hit["site_residues"]) == ("permutant", False, "HDS")
    assert hit["lali"] > 1.5 * sequential["lali"]
    assert hit["query_ranges"].startswith(hit["permutation_start"] + "..")
    assert run.summary["share_removed"] > 0
    assert "permutation_start" not in sequential


@pytest.mark.parametrize("exhaustive", [False, True])
def test_a_search_lists_both_copies_in_a_fusion(rearranged_database, queries, exhaustive):
    run = prefilter.search(queries / "d1cih__.pdb.gz", rearranged_database, max_alignments=3, exhaustive=exhaustive)
    hits = run.hits.query("target == 'fusion'")
    assert hits["alignment_number"].tolist() == [1, 2]
    assert sorted(blocks[-1][1] >= 100 for blocks in hits["blocks"]) == [False, True]
    assert (hits["p_superfamily"] > 0.9).all()


def test_listed_pairs_have_a_row_for_each_match(rearranged_database, targets, tmp_path):
    (tmp_path / "pairs.csv").write_text("query,target\nd1crj__,fusion\nd1crj__,permutant\n")
    inputs = [rearranged_database, targets / "d1crj__.pdb.gz"]
    table = prefilter.align_pairs(tmp_path / "pairs.csv", inputs, tmp_path / "hits.tsv", max_alignments=2)
    assert table["target"].to_pylist() == ["fusion", "fusion", "permutant"]
    assert table["alignment_number"].to_pylist() == [1, 2, 1]


def test_dalilite_takes_neither_option(queries, targets):
    with pytest.raises(prefilter.PrefilterError, match="are for --engine native"):
        prefilter.search(queries, targets, engine="dalilite", circular=True)
