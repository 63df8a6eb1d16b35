import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import prefilter
from prefilter.outputs import report, timeline


def test_report_shows_the_hits_of_a_query_and_a_selected_pair(report_opener, run):
    page = report_opener(run)
    hits = run.top("1ldm_A", 25)
    query = run.summary["queries"]["1ldm_A"]
    page.select_query(run.named(None).index("1ldm_A"))
    assert page.get_column("Target") == [hit["target"] for hit in hits]
    assert list(map(float, page.get_column("Z"))) == pytest.approx([hit["z"] for hit in hits], abs=0.06)
    counts = [46, *(query[key] for key in ("selected", "candidates", "hits", "hits_above_elbow"))]
    assert page.get_texts("#query-funnel b") == list(map(str, counts))
    assert f"elbow, Z {query['elbow']:.1f}" in page.get_texts("#curve text")
    assert run.summary["calibration"]["statement"] in page.get_texts("#run-summary p")
    assert any(text.startswith("align: 1 in") for text in page.get_texts("#timeline title"))

    page[f"#columns th:nth-child({page.get_column_number('RMSD')})"].click()
    rmsd_cells = page.get_column("RMSD")
    assert rmsd_cells == sorted(rmsd_cells, key=float) != sorted(rmsd_cells, reverse=True)
    page["#hit-filter"].send_keys("5MDH")
    assert page.get_column("Target") == ["5mdh_A"]
    page["#hits .z"].click()
    (hit,) = (hit for hit in hits if hit["target"] == "5mdh_A")
    assert len(page.get_texts("#hits .query-coverage rect")) == len(hit["blocks"])
    assert page["#pair-name a"].get_attribute("href") == "https://www.rcsb.org/structure/5MDH"
    lines = page.get_texts("#alignment")[0].splitlines()
    assert "".join(line[13:].split()[0] for line in lines[3::6]) == hit["target_alignment"]
    assert lines[1].split()[1] == hit["query_ranges"].partition("..")[0]
    assert set("".join(lines[4::6])) == set("HEL ")
    query_ca, target_ca = (page.get_ca_atoms(model, aligned=True)[["x", "y", "z"]] for model in (0, 1))
    assert np.linalg.norm(query_ca - target_ca) / np.sqrt(hit["lali"]) == pytest.approx(hit["rmsd"], abs=0.02)


def test_first_page_lists_the_best_hit_of_each_query(report_opener, special_run):
    page = report_opener(special_run)
    assert not page["#hits"].is_displayed()
    hits = special_run.hits
    expected = hits[~hits["identical"]].drop_duplicates("query")
    assert page.get_column("Query", "#queries", "#query-columns") == special_run.named(None)
    assert page.get_column("Best hit", "#queries", "#query-columns") == list(expected["target"])
    page["#query-filter"].send_keys("QUIT")
    matches = expected[(expected["query"] + expected["target"]).str.contains("quit")]
    assert page.get_column("Query", "#queries", "#query-columns") == list(matches["query"])
    page["#queries tr"].click()
    assert page["#query-name"].text == matches["query"].iloc[0]
    assert not page["#queries"].is_displayed()


def test_numeric_filters_and_text_search_combine(report_opener, exhaustive):
    page = report_opener(exhaustive)
    page.select_query(exhaustive.named(None).index("1TRN_A"))
    hits = exhaustive.of_query("1TRN_A").to_pandas()
    for column, text, condition in [("z", "33", ">="), ("rmsd", "1.42", "<="), ("tm_score", "0.93", ">=")]:
        page[f"#filter-{column}"].send_keys(text)
        matches = hits.query(f"{column} {condition} {text}")
        assert 0 < len(matches) < len(hits)
        assert page.get_column("Target") == list(matches["target"])
        hits = matches
    page["#hit-filter"].send_keys("_a 1")
    assert page.get_column("Target") == [name for name in hits["target"] if "_A" in name and "1" in name]
    page["#filter-tcov"].send_keys("2")
    assert page["#hits-range"].text == "No hits"


def test_target_bar_shows_the_aligned_residues(report_opener, exhaustive):
    page = report_opener(exhaustive)
    page.select_query(0)
    (hit,) = exhaustive.top(exhaustive.named(None)[0], 1)
    bar = page["#hits .target-coverage svg"]
    assert bar.get_dom_attribute("viewBox") == f"0 0 {hit['target_length']} 1"
    spans = [
        [int(rect.get_dom_attribute(name)) for name in ("x", "width")] for rect in bar.find_elements("tag name", "rect")
    ]
    assert spans == [block[1:] for block in hit["blocks"]]


def test_selected_hits_of_several_queries_are_downloaded(report_opener, special_run, tmp_path):
    page = report_opener(special_run)
    page.select_query(1)
    page["#select-matching"].click()
    page["#hits tr:last-child input"].click()
    page.select_query(0)
    page["#hits tr:nth-child(2) input"].click()
    page.select_query(1)
    assert page["#selection-count"].text == "6 selected"
    assert len(page.get_texts("#hits input:checked")) == 5
    actual = page.download_selection(tmp_path)
    expected = pd.read_csv(special_run.folder / "hits.tsv", sep="\t").loc[[1, 6, 7, 8, 9, 10], actual.columns]
    assert {"query", "target", "z", "qcov", "tm_score"} <= set(actual.columns)
    assert "'=1+1" in {*actual["query"], *actual["target"]}
    pd.testing.assert_frame_equal(actual, expected.reset_index(drop=True), atol=0.0011, check_dtype=False)
    page["#clear-selection"].click()
    assert not page["#download-table"].is_enabled()


def test_run_without_quality_columns_shows_the_others(report_opener, tmp_path):
    run = prefilter.Run.open(shutil.copytree(Path(__file__).parents[1] / "format-1" / "audited-run", tmp_path / "run"))
    prefilter.report(run)
    page = report_opener(run)
    page.select_query(1)
    assert "TM" not in page.get_texts("#columns th")
    page["#filter-qcov"].send_keys("1")
    hits = run.of_query("d1cih__").to_pandas()
    assert page.get_column("Target") == list(hits["target"][hits["lali"] == hits["query_length"]])


def test_ids_and_descriptions_are_not_parsed_as_markup(report_opener, special_run, special_ids):
    page = report_opener(special_run)
    for index, query_id in enumerate(special_run.named(None)):
        page.select_query(index)
        assert page.get_texts("#query-name") == [query_id]
    assert sorted(page.get_column("Target")) == sorted(special_ids)
    assert set(page.get_texts("#hits .caption")) == {"</script><img src=x onerror=document.title=1>"}
    assert page.browser.title == "search · dali-prefilter"
    assert (page.get_texts("img"), len(page.get_texts("script"))) == ([], 3)


def test_only_database_ids_get_links(report_opener, special_run):
    expected = {
        "AF-A0A024R1R8-F1-model_v4": ["A0A024R1R8"] * 2,
        "P0A8E1:-3-52A,90-140": ["P0A8E1"] * 2,
        "2xyz:B:20-180": ["2XYZ"],
        "1abcA": ["1ABC"],
        "d1dan.1": ["1DAN"],
        "pdb1gdr": ["1GDR"],
        "2024": [],
        "query": [],
        "P0A8E1'": [],
    }
    script = "return arguments[0].map((id) => createLinks(id).map((link) => link.href.split('/').at(-1)))"
    assert report_opener(special_run).browser.execute_script(script, list(expected)) == list(expected.values())


def test_report_states_its_truncation(report_opener, mutable_run, monkeypatch):
    for name, value in {"MAX_QUERIES": 2, "MAX_ROWS": 8, "MAX_STRUCTURES": 4}.items():
        monkeypatch.setattr(report, name, value)
    monkeypatch.setattr(timeline, "MAX_BARS", 0)
    prefilter.report(mutable_run.folder)
    page = report_opener(mutable_run)
    page.select_query(0)
    assert page["#truncation"].text.startswith("This table has the best 4 of 6 hits")
    assert "The best 2 have an alignment" in page["#truncation"].text
    assert "first 2 of 6 queries" in page["#run-summary"].text
    page["#hits tr:last-child .z"].click()
    assert "is in hits.parquet" in page["#pair-caption"].text


def test_report_of_50_queries_and_60000_hits(report_opener, queries, targets, database, tmp_path):
    """Each query's hits are repeated to 1,200 rows, since aligning that many pairs would take minutes."""
    inputs = [queries, targets, f"{queries}/1ldm_A.pdb.gz:20-160"]
    run = prefilter.search(inputs, database, tmp_path / "run", exhaustive=True, workers=1)
    tables = [table.take(np.arange(1200) * len(table) // 1200) for table in run.per_query(run.named(None))]
    with pq.ParquetWriter(run.folder / "hits.parquet", tables[0].schema) as writer:
        for table in tables:
            writer.write_table(table)
    prefilter.report(run)
    page = report_opener(run)
    assert page["#queries-range"].text == "1\u201325 of 50"
    page["#queries-next"].click()
    page["#queries tr:last-child"].click()
    assert page["#hits-range"].text.endswith("of 1,200")
    assert page["#stack-range"].text.endswith("of 100")
    page["#filter-z"].send_keys("17")
    page["#select-matching"].click()
    expected = tables[-1].to_pandas().query("z >= 16.995")
    assert 0 < len(expected) < 1200
    assert list(page.download_selection(tmp_path)["target"]) == list(expected["target"])


def test_threads_of_one_process_get_separate_lanes():
    tasks = [{"stage": "align", "worker": "a", "start": start, "seconds": 2} for start in (0, 1, 2)]
    lanes = {name: [bar[1] for bar in bars] for name, bars in timeline.build_timeline(tasks)["lanes"]}
    assert lanes == {"a": [0, 2], "a (2)": [1]}


def test_query_without_hits_is_reported_exported_and_plotted(report_opener, targets, tmp_path):
    run = prefilter.search(targets / "1emd_A.pdb.gz", targets / "3znf.pdb.gz", tmp_path, exhaustive=True, workers=1)
    assert report_opener(run)["#hits-range"].text == "No hits"
    assert (prefilter.export(run.folder, "m8,dali,fasta,pymol") / "hits.m8").read_text() == ""
    assert run.plot_z()._repr_png_() != run.plot_coverage()._repr_png_()


def test_run_and_database_can_be_moved(mutable_run, tmp_path, cli):
    expected = prefilter.report(mutable_run.folder).read_bytes()
    shutil.rmtree(mutable_run.folder / "work")
    shutil.move(mutable_run.folder / "db", tmp_path / "elsewhere")
    assert "name it with --db" in cli("report", mutable_run.folder).stderr
    assert prefilter.report(mutable_run.folder, tmp_path / "elsewhere").read_bytes() == expected
