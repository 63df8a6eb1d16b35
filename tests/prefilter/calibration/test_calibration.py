import logging
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import prefilter
from prefilter import InputError, Run
from prefilter.calibration.file_format import read_calibration, write_calibration
from prefilter.calibration.loading import open_calibration
from prefilter.calibration.query_categories import QUERY_CATEGORIES
from prefilter.calibration.thresholds import ScoreCurves, TrueHitScores
from prefilter.conformal import ThresholdPath
from prefilter.settings import Settings
from prefilter.storage import parquet

FORMAT_2_CALIBRATION = Path(__file__).parents[1] / "format-1" / "calibration.parquet"


def load_calibration(path):
    return open_calibration(Settings(calibration=path)).calibration


@pytest.mark.parametrize(
    ("name", "embedder"), [("dali-hits", "graph"), ("scope-family", "graph"), ("scope-family", "esm2")]
)
def test_shipped_calibration_matches_the_filters_and_reaches_its_rate(name, embedder):
    """It fails when the weights or the aligner's version change; `python -m benchmarks calibrations` renews them."""
    calibration = open_calibration(Settings(calibration=name, embedder=embedder)).calibration
    assert calibration.provenance["engine"] in ("native", None)
    for result in calibration.group_hits(4).check_rates([0.01, 0.05, 0.1], 50):
        assert result.requested_rate - 0.02 < result.mean <= result.requested_rate + 2 * result.standard_error


def test_default_calibration_has_thresholds_for_every_category():
    calibration = open_calibration(Settings()).calibration
    for thresholds in calibration.compute_thresholds(0.01, 4), calibration.compute_top_thresholds(0.01, 2, 1000, 2):
        assert [name for name in QUERY_CATEGORIES if not thresholds[name].drops_nothing] == list(QUERY_CATEGORIES)


@pytest.fixture(scope="module")
def sampled(database, tmp_path_factory):
    directory = tmp_path_factory.mktemp("sampled")
    return directory, prefilter.calibrate(directory, database.folder, sample=32, name="the demo", splits=5, workers=1)


def test_sample_is_labeled_with_the_exhaustive_hits_less_copies(sampled, database, targets, tmp_path):
    directory, summary = sampled
    calibration = load_calibration(directory)
    assert (summary["queries"], summary["engine"], summary["true_hit"]) == (32, "native", "DALI hit")
    hits = prefilter.search(targets, database.folder, tmp_path, exhaustive=True, thorough=True, workers=1).table
    for query_id, true_hits in calibration.queries.items():
        z = [hit["z"] for hit in hits.to_pylist() if hit["query"] == query_id and not hit["identical"]]
        np.testing.assert_array_equal(true_hits.z, np.float32(z))
    assert calibration.group_hits(15).hits.hit_counts.sum() < calibration.group_hits(2).hits.hit_counts.sum()


def test_search_gives_the_calibrated_scores_and_names_the_database(sampled, database, targets, tmp_path):
    options = {"calibration": sampled[0], "fnr": 0.1, "target_z": 12, "audit": 0, "workers": 1}
    run = prefilter.search(targets, database.folder, tmp_path, **options)
    hits = [hit for hit in run.table.to_pylist() if not hit["identical"]]
    losses = []
    for query_id, true_hits in load_calibration(sampled[0]).queries.items():
        actual = {
            (hit["prefilter_score"], hit["screen_score"]) for hit in hits if hit["query"] == query_id and hit["covered"]
        }
        expected = set(map(tuple, true_hits.scores[true_hits.z >= 12].tolist()))
        assert actual <= expected
        if expected:
            losses.append(1 - len(actual) / len(expected))
    assert 0 < np.mean(losses) <= 0.1
    assert all(hit["covered"] == (hit["z"] >= 12) for hit in hits)
    calibration = run.summary["calibration"]
    assert not calibration["carried_over"]
    assert "at most 10% of a query's hits with Z ≥ 12, as calibrated on the demo" in calibration["statement"]
    assert "audit was off" in run.summary["audit"]["statement"]


def test_calibrating_again_aligns_nothing(sampled, database):
    def list_work_files():
        return {path: path.stat().st_mtime_ns for path in sampled[0].glob("work/[rl]*/*")}

    before = list_work_files()
    assert prefilter.calibrate(sampled[0], database.folder, sample=32, name="the demo", splits=5) == sampled[1]
    assert list_work_files() == before != {}


def test_too_few_calibration_queries_drop_nothing_and_say_why(sampled, queries, database, tmp_path):
    summary = prefilter.search(queries, database.folder, tmp_path, calibration=sampled[0]).summary
    assert summary["pairs_aligned"] == 138
    assert "needs 99 calibration queries" in summary["calibration"]["statement"]


def test_range_is_not_filtered_by_a_calibration_on_whole_chains(sampled, queries, database, tmp_path):
    inputs = [queries / "1TRN_A.pdb.gz", f"{queries}/1ldm_A.pdb.gz:20-160"]
    summary = prefilter.search(inputs, database.folder, tmp_path, calibration=sampled[0], fnr=0.1).summary
    whole, part = summary["queries"].values()
    assert (part["kind"], part["candidates"]) == ("range", 46)
    assert whole["candidates"] < 46
    assert "too few range queries" in summary["calibration"]["statement"]


@pytest.mark.parametrize("part", ["tokens", "screen", "anatomy version"])
def test_calibration_of_other_filters_is_refused_with_the_renewal_command(sampled, queries, database, tmp_path, part):
    calibration = load_calibration(sampled[0])
    provenance = calibration.provenance | {"filters": calibration.provenance["filters"] | {part: "other"}}
    write_calibration(replace(calibration, provenance=provenance), tmp_path / "other")
    label = part.replace("anatomy", "preprocessing")
    with pytest.raises(InputError, match=f"was made with the {label} 'other'.*dali-prefilter calibrate --db DB -o"):
        prefilter.search(queries, database.folder, tmp_path / "run", calibration=tmp_path / "other")


def test_calibration_of_an_earlier_aligner_keeps_only_its_tokens(tmp_path, caplog):
    shipped = open_calibration(Settings()).calibration
    provenance = shipped.provenance | {"filters": shipped.provenance["filters"] | {"aligner version": 1}}
    write_calibration(replace(shipped, provenance=provenance), tmp_path / "calibration.parquet")
    calibration = load_calibration(tmp_path)
    assert (calibration.filter_names, calibration.provenance["engine"]) == (["tokens"], "native, version 1")
    assert f"Renew it with: dali-prefilter calibrate --db DB -o {tmp_path}\n" in caplog.text


def test_format_2_calibration_opens_whole():
    calibration = read_calibration(FORMAT_2_CALIBRATION)
    stored = parquet.read_table(FORMAT_2_CALIBRATION).to_pylist()
    assert calibration.filter_names == ["embedding", "screen"]
    assert len(stored) == len(calibration.queries) > 0
    for row in stored:
        query = calibration.queries[row["query"]]
        assert (query.category, query.z.tolist()) == (row["kind"], row["z"])
        assert query.scores.T.tolist() == [row["similarity"], row["screen"]]


def test_format_2_calibration_searches_with_its_embedding_and_gives_the_renewal_command(
    queries, database, tmp_path, caplog
):
    with caplog.at_level(logging.WARNING):
        run = prefilter.search(queries, database.folder, tmp_path, calibration=FORMAT_2_CALIBRATION, fnr=0.2)
    assert "Renew it with: dali-prefilter calibrate --db DB -o" in caplog.text
    thresholds = run.summary["queries"]["1TRN_A"]["audit"]["thresholds"]
    assert thresholds["embedding"] > 0
    assert thresholds["screen"] is None
    assert run.top("1TRN_A", 1)[0]["z"] > 30


def test_scope_family_calibration_searches_with_the_embedding(queries, database, tmp_path):
    run = prefilter.search(queries, database.folder, tmp_path, calibration="scope-family", top=5)
    assert run.summary["share_removed_by_embedding"] > 0.3
    assert [query["hits"] for query in run.summary["queries"].values()] == [5] * 3
    assert not any(run.table["covered"].to_pylist())
    assert {query["audit"]["missed_expected"] for query in run.summary["queries"].values()} == {None}


def test_queries_must_not_also_tune(queries, database, tmp_path):
    with pytest.raises(InputError, match="among both --queries and --tuning"):
        prefilter.calibrate(tmp_path, database.folder, queries=queries, tuning=queries / "1ldm_A.pdb.gz")


def test_queries_are_read_with_the_settings(request, targets, tmp_path):
    id_table = tmp_path / "ids.tsv"
    id_table.write_text("P1\t1lfm\n")
    query = request.config.rootpath / "tests/prefilter/inputs/recorded/dat/1lfmA.dat"
    with pytest.raises(InputError, match="P1: is among both"):
        prefilter.calibrate(tmp_path / "out", targets, queries=query, tuning=query, id_table=id_table)


def test_families_count_only_other_members_of_complete_labels(database, exhaustive, tmp_path):
    rows = [f"{hit['target']},{hit['query']}\n" for hit in exhaustive.table.to_pylist() if hit["z"] > 10]
    rows += ["3znf,NA\n5znf,NA\n1zaa1,3.2.-.-\n2drp1,3.2.-.-\n", "1adz_model1,g.37\n2sdf_model1,g.37\n"]
    (tmp_path / "labels.csv").write_text("".join(["id,label\n", *rows, "1paa,g.37.1.0\n1sp2,g.37.1.0\n1zfd,g.3.1.1\n"]))
    summary = prefilter.calibrate(tmp_path / "out", database.folder, tmp_path / "labels.csv", splits=20)
    true_hits = load_calibration(tmp_path / "out").queries
    assert (summary["queries"], len(true_hits["1ABI_H"].z), len(true_hits["d1crj__"].z)) == (36, 15, 5)
    for row in summary["check"]:
        assert (row["thresholds"]["short"]["embedding"] is None) == (row["asked"] < 1 / 37)
    assert (tmp_path / "out" / "check.png").read_bytes().startswith(b"\x89PNG")


def test_query_that_fails_the_audit_is_searched_again_and_gets_all_hits(sampled, queries, targets, cli, tmp_path):
    """The calibration's hits all have a screen score of 60, which none of this database's 64 has."""
    inputs = tmp_path / "in"
    inputs.mkdir()
    for copy in range(4):
        for path in targets.iterdir():
            shutil.copy(path, inputs / f"{copy}-{path.name}")
    true_hits = TrueHitScores("short", np.float32([60]), np.float32([[0, 60]]), np.zeros(2, np.float32))
    strict = replace(
        load_calibration(sampled[0]),
        path=ThresholdPath([[-1, 59], [0, 60]]),
        separate_categories=[],
        queries=dict.fromkeys(map(str, range(99)), true_hits),
    )
    write_calibration(strict, tmp_path / "strict")
    options = ["--db", inputs, "-o", tmp_path / "run", "--calibration", tmp_path / "strict"]
    assert "1 of 1 queries failed the audit" in cli("search", queries / "1TRN_A.pdb.gz", *options).stdout
    run = Run(tmp_path / "run")
    audit = run.summary["queries"]["1TRN_A"]["audit"]
    assert (audit["rung"], audit["hits_kept"], audit["missed_upper_bound"]) == (3, 64, 0)
    assert [level["failed"] for level in audit["earlier_rungs"]] == [True, True]
    assert run.summary["pairs_aligned"] == 184
    assert len(set(run.table["target"].to_pylist())) == len(run.table) >= 64
    assert not any(run.table["from_audit"].to_pylist())


def test_top_thresholds_are_no_stricter_for_a_database_smaller_than_the_calibrations():
    settings = Settings(top=1)
    filters = open_calibration(settings)
    assert filters.compute_thresholds(settings, 0.01, 50) == filters.compute_thresholds(settings, 0.01, 1000)


@pytest.mark.parametrize(("top_count", "expected"), [(3, 1 / 3), (11, 1 / 11), (10_000, 1 / 41)])
def test_last_hit_of_a_sample_has_the_weight_of_the_last_in_the_search(top_count, expected):
    scores = np.float32([[9], [8], [1], [0]])
    query = TrueHitScores("short", np.float32([20, 10, 5, 3]), scores, np.zeros(1, np.float32))
    margins = ScoreCurves([2.0, 5.0], [[0.0], [2.0]]).compute_scaled_margins(query, 3, top_count, 2)
    assert set(margins.ravel()) == {7, 6, -1}
    assert np.mean(margins < 0) == pytest.approx(expected)
