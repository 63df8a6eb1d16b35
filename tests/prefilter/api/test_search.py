import csv
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

import prefilter
from dali_wrappers import Failure
from prefilter import InputError
from prefilter.alignment import batches
from prefilter.calibration.thresholds import Calibration, CategoryThresholds
from prefilter.execution.runner import Runner
from prefilter.ingest import builder
from prefilter.tokens.forward import encode_graph

EXECUTOR_OPTIONS = {"in-process": {}, "dask": {"quick_seconds": 0, "workers": 2}}


def index_by_pair(run):
    return {(hit["query"], hit["target"]): hit for hit in run.table.to_pylist()}


@pytest.fixture(scope="module", params=EXECUTOR_OPTIONS)
def executor_options(request):
    return EXECUTOR_OPTIONS[request.param]


@pytest.fixture(scope="module")
def executor_run(executor_options, queries, database, tmp_path_factory):
    return prefilter.search(queries, database.folder, tmp_path_factory.mktemp("run"), **executor_options)


def test_relatives_are_found_best_first_and_other_folds_are_removed(executor_run):
    for query, relative, member_count in ("1ldm_A", "1i0z_A", 14), ("1TRN_A", "1AO5_A", 16), ("d1cih__", "d1crj__", 6):
        z = [hit["z"] for hit in executor_run.top(query, 100)]
        assert z == sorted(z, reverse=True)
        assert sum(value > 10 for value in z) == member_count
        assert index_by_pair(executor_run)[query, relative]["z"] > 15
    summary = executor_run.summary
    assert summary["pairs_total"] == 3 * 46
    candidate_count = sum(query["candidates"] for query in summary["queries"].values())
    assert summary["pairs_aligned"] == candidate_count + summary["audit"]["pairs_aligned"] < 3 * 46 / 2
    assert summary["audit"]["pairs_aligned"] > 0
    assert summary["calibration"]["carried_over"]
    assert summary["calibration"]["database"] in summary["calibration"]["statement"]


def test_prefilter_only_drops_pairs(executor_run, exhaustive):
    expected = index_by_pair(exhaustive)
    for pair, hit in index_by_pair(executor_run).items():
        thresholds = executor_run.summary["queries"][pair[0]]["audit"]["thresholds"]
        passes = hit["prefilter_score"] >= thresholds["tokens"] and hit["screen_score"] >= thresholds["screen"]
        assert passes != hit["from_audit"]
        assert (hit["z"], hit["blocks"]) == (expected[pair]["z"], expected[pair]["blocks"])
    assert exhaustive.summary["pairs_aligned"] == 3 * 46


def test_prefiltered_search_resumes_in_every_stage(executor_run, executor_options, queries, database, tmp_path):
    shutil.copytree(executor_run.folder, tmp_path / "run")
    for directory in "selected", "drawn", "results":
        next((tmp_path / "run" / "work" / directory).iterdir()).write_bytes(b"PAR1")
    for counter in "run", "reused":
        again = prefilter.search(queries, database.folder, tmp_path / "run", **executor_options)
        assert [again.summary["tasks"][stage][counter] for stage in ("select", "draw", "align")] == [1] * 3
        assert (again.table, again.summary["queries"]) == (executor_run.table, executor_run.summary["queries"])


def test_top_lists_the_best_hits_of_the_exhaustive_search(
    executor_options, run, exhaustive, queries, database, tmp_path
):
    top = prefilter.search(queries, database.folder, tmp_path, top=3, **executor_options)
    for query, summary in top.summary["queries"].items():
        assert [(hit["target"], hit["z"]) for hit in top.top(query, 100)] == [
            (hit["target"], hit["z"]) for hit in exhaustive.top(query, 3)
        ]
        assert (summary["elbow"], summary["audit"]["min_z"]) == (None, round(top.top(query, 3)[-1]["z"], 2))
    assert top.summary["pairs_aligned"] <= run.summary["pairs_aligned"]
    assert "at most 1% of a query's best 3 hits" in top.summary["calibration"]["statement"]


def test_top_beyond_the_number_of_hits_lists_weak_hits_too(exhaustive, queries, database, tmp_path):
    top = prefilter.search(queries, database.folder, tmp_path, top=1000)
    assert index_by_pair(top).keys() == index_by_pair(exhaustive).keys()


def test_target_that_contains_the_query_is_never_dropped(database, tmp_path, monkeypatch):
    def reject_everything(calibration, fnr, target_z):
        return dict.fromkeys(["range", "pocket"], CategoryThresholds((100.0, 100.0), 0))

    monkeypatch.setattr(Calibration, "compute_thresholds", reject_everything)
    parts = [f"{database.folder}:1emd_A:{ranges}" for ranges in ("20-140", "1-12,30-41,70-82,110-122,135-146")]
    run = prefilter.search(parts, database.folder, tmp_path, audit=0)
    assert run.table["target"].to_pylist() == ["1emd_A"] * 2
    assert [query["kind"] for query in run.summary["queries"].values()] == ["range", "pocket"]


def test_ranges_of_real_models_find_their_parents(shared_data, tmp_path):
    lines = (shared_data.parent / "failing-inputs" / "ranges.txt").read_text().split()[:12]
    models = shared_data / "afdb-ecoli" / "afdb_ecoli"
    database = prefilter.createdb(sorted({f"{models}:{line.partition(':')[0]}" for line in lines}), tmp_path / "db")
    parts = [f"{database.folder}:{line}" for line in lines]
    runs = [prefilter.search(parts, database.folder, tmp_path / str(fnr), fnr=fnr) for fnr in (0.01, 0)]
    actual, expected = ({pair for pair in index_by_pair(run) if pair[0].startswith(pair[1])} for run in runs)
    assert actual == expected
    assert len(expected) >= 10


def test_superposition_gives_the_rmsd(run, queries, targets):
    chains = {chain.id: chain for chain in prefilter.info([queries, targets])}
    for hit in run.table.to_pylist():
        i, j = np.array([(i + k, j + k) for i, j, length in hit["blocks"] for k in range(length)]).T
        moved = chains[hit["target"]].ca[j] @ np.reshape(hit["rotation"], (3, 3)).T + hit["translation"]
        rmsd = np.sqrt(((moved - chains[hit["query"]].ca[i]) ** 2).sum(1).mean())
        assert rmsd == pytest.approx(hit["rmsd"], abs=0.05)


@pytest.mark.parametrize("top", [None, 4])
def test_hits_do_not_depend_on_batches_shards_workers_or_order(top, queries, targets, database, tmp_path, monkeypatch):
    expected = prefilter.search(queries, database.folder, tmp_path / "expected", top=top)
    monkeypatch.setattr(builder, "SHARD_SIZE", 17)
    reversed_targets = sorted(targets.iterdir(), reverse=True)
    options = {"top": top, "batch_size": 3, "workers": 2, "quick_seconds": 0}
    actual = prefilter.search(queries, reversed_targets, tmp_path / "actual", **options)
    assert actual.summary["tasks"]["align"]["run"] > 10
    assert actual.table == expected.table
    assert actual.summary["queries"] == expected.summary["queries"]
    assert (actual.folder / "hits.tsv").read_bytes() == (expected.folder / "hits.tsv").read_bytes()


def test_small_stage_has_small_tasks(exhaustive, queries, database, tmp_path, monkeypatch):
    monkeypatch.setitem(batches.PAIRS_PER_SMALL_TASK, "native", 36)
    for limit, task_count in {139: 4, 138: 1}.items():
        monkeypatch.setattr(batches, "SMALL_STAGE_PAIR_COUNT", limit)
        run = prefilter.search(queries, database.folder, tmp_path / str(limit), exhaustive=True, thorough=True)
        assert (run.summary["tasks"]["align"]["run"], run.table) == (task_count, exhaustive.table)


def test_small_search_starts_no_cluster_and_limits_blas_threads(run, queries, targets, tmp_path, monkeypatch):
    monkeypatch.setattr(Runner, "start_workers", None)
    blas = ThreadpoolController().select(user_api="blas")
    thread_counts = set()

    def encode_and_record_threads(*arguments, **options):
        thread_counts.update(pool["num_threads"] for pool in blas.info() if "numpy" in pool["filepath"])
        return encode_graph(*arguments, **options)

    monkeypatch.setattr("prefilter.tokens.encoding.encode_graph", encode_and_record_threads)
    with blas.limit(limits=3):
        thread_pools = blas.info()
        actual = prefilter.search(queries, targets, tmp_path, batch_size=3)
        assert blas.info() == thread_pools
    assert thread_counts <= {1}
    assert actual.table == run.table


def test_second_call_does_only_what_is_missing_or_stale(exhaustive, queries, database, tmp_path):
    query_directory = shutil.copytree(queries, tmp_path / "queries")

    def search(**options):
        options = {"exhaustive": True, "thorough": True, "batch_size": 10, "workers": 1} | options
        run = prefilter.search(query_directory, database.folder, tmp_path / "run", **options)
        return run.table, run.summary["tasks"]["align"]

    assert search() == (exhaustive.table, {"run": 5, "reused": 0})
    assert search(min_z=20)[1] == {"run": 0, "reused": 5}
    deleted, truncated, *_ = (tmp_path / "run" / "work" / "results").iterdir()
    deleted.unlink()
    truncated.write_bytes(truncated.read_bytes()[:100])
    assert search() == (exhaustive.table, {"run": 2, "reused": 3})
    assert search(thorough=False)[1] == {"run": 5, "reused": 0}
    shutil.copy(query_directory / "d1cih__.pdb.gz", query_directory / "1ldm_A.pdb.gz")
    hits, _ = search()
    assert {hit["query_length"] for hit in hits.to_pylist() if hit["query"] == "1ldm_A"} == {108}


def test_listed_pairs_get_one_row_each_in_order(database, targets, tmp_path):
    pairs = [("d1crj__", "d1yeb__"), ("1paa", "1emd_A"), ("d1crj__", "d1yeb__"), ("1paa", "1paa")]
    pair_table = tmp_path / "pairs.csv"
    pair_table.write_text("query,target\n" + "".join(f"{query},{target}\n" for query, target in pairs))
    prefilter.align_pairs(pair_table, database.folder, tmp_path / "hits.tsv", workers=1)
    rows = list(csv.DictReader((tmp_path / "hits.tsv").read_text().splitlines(), delimiter="\t"))
    assert [(row["query"], row["target"]) for row in rows] == pairs
    single = prefilter.align(targets / "d1crj__.pdb.gz", targets / "d1yeb__.pdb.gz").alignment
    assert float(rows[0]["z"]) == round(single.z, 2)
    assert float(rows[1]["z"]) < 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["hits.tsv", "pairs.csv"]
    with pytest.raises(InputError, match="is not an earlier output"):
        prefilter.align_pairs(pair_table, database.folder, pair_table)
    pair_table.write_text("query,target\n1paa,1paa\n1paa,none\n")
    with pytest.raises(InputError, match="line 3: 'none' is not among"):
        prefilter.align_pairs(pair_table, database.folder, tmp_path / "hits.tsv")


def test_tilde_is_the_home_directory(queries, database, tmp_path, monkeypatch):
    shutil.copy(queries / "d1cih__.pdb.gz", tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    run = prefilter.search(["~/d1cih__.pdb.gz"], database.folder, out=Path("~/run"), exhaustive=True)
    assert run.folder == prefilter.Run.open("~/run").folder == tmp_path / "run"
    assert not (tmp_path / "~").exists()
    assert pickle.loads(pickle.dumps(prefilter.search)) is prefilter.search


def test_script_needs_no_main_guard_and_search_needs_no_download(queries, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, prefilter\nprint('once')\n"
        "print(prefilter.search(sys.argv[1], sys.argv[1], 'run', quick_seconds=0).summary['pairs_total'])\n"
    )
    offline = os.environ | {"HF_HOME": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    output = subprocess.check_output(
        [sys.executable, script, queries], cwd=tmp_path, env=offline, text=True, timeout=300
    )
    assert output.split() == ["once", "9"]


def test_dalilite_searches_a_database_and_its_failures_are_shown(real_dalilite, queries, cytochrome, cli, tmp_path):
    inputs = tmp_path / "in"
    inputs.mkdir()
    for name in "present", "deleted":
        (inputs / f"{name}.pdb").write_text(cytochrome)
    database = prefilter.createdb(inputs, tmp_path / "db", embed=False)
    (inputs / "deleted.pdb").unlink()
    options = ["--db", database.folder, "-o", tmp_path / "run", "--exhaustive", "--engine", "dalilite"]
    output = cli("search", queries / "d1cih__.pdb.gz", *options).stdout
    assert "1 pairs could not be compared" in output
    assert "deleted.pdb: No such file" in output
    assert (tmp_path / "run" / "hits.tsv").read_text().splitlines()[1].startswith("d1cih__\tpresent\t")


def test_search_in_which_every_pair_fails_is_an_error(queries, database, tmp_path, monkeypatch, inline):
    def fail_pairs(engine, pairs):
        return (Failure(query.chain.id, "has C-alpha atoms only") for query, _ in pairs)

    monkeypatch.setattr("dali_wrappers.NativeEngine.align", fail_pairs)
    with pytest.raises(prefilter.InputError, match="1TRN_A: has C-alpha atoms only; no pair"):
        prefilter.search(queries / "1TRN_A.pdb.gz", database.folder, tmp_path, exhaustive=True)
    assert prefilter.Run(tmp_path).summary["pairs_failed"] == 46
