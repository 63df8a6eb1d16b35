import pandas as pd
import pytest

import prefilter
from prefilter.cli.display.comparison import print_comparison
from prefilter.comparison.engines import match_engine_hits, summarize_engine_hits
from prefilter.storage.files import write_json


@pytest.mark.parametrize("target_ids", [None, ["1emd_A", "1paa"], ["1paa"]])
def test_hits_that_only_one_engine_lists_are_counted(exhaustive, tmp_path, target_ids):
    other = prefilter.filter(exhaustive, "z >= 30", tmp_path)
    summary = other.summary
    summary["settings"]["engine"] = "dalilite"
    write_json(tmp_path / "summary.json", summary)
    expected = exhaustive.hits.query("not identical")
    expected = expected if target_ids is None else expected[expected["target"].isin(target_ids)]
    hits = match_engine_hits([exhaustive, other], target_ids)
    assert hits["z_native"].tolist() == sorted(expected["z"], reverse=True)
    assert hits["z_dalilite"].isna().tolist() == (hits["z_native"] < 30).tolist()
    shared_count = (expected["z"] >= 30).sum()
    counts = summarize_engine_hits(hits, 4)["listed_by"]
    assert counts == {"both": shared_count, "native": len(expected) - shared_count, "dalilite": 0}


def test_compare_puts_dalilites_z_beside_ours(real_dalilite, targets, tmp_path, capsys):
    paths = [targets / f"{name}.pdb.gz" for name in ("d1crj__", "d1lfma_", "1paa")]
    comparison = prefilter.compare(paths[0], paths, tmp_path, full_engine="dalilite", workers=1)
    (row,) = pd.read_csv(tmp_path / "engines.tsv", sep="\t").itertuples()
    assert (row.target, row.listed_by) == ("d1lfma_", "both")
    assert row.z_native == pytest.approx(row.z_dalilite, abs=1)
    print_comparison(comparison)
    assert "only native" in capsys.readouterr().out
