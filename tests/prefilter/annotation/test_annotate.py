import re
from functools import partial

import numpy as np
import pytest

import prefilter
from prefilter import InputError, PrefilterError
from prefilter.annotation.calibration_file import load_calibration
from prefilter.embedders.training_set import make_training_set_test
from prefilter.inputs.fasta import read_fasta
from prefilter.inputs.tables import read_table
from prefilter.shipped import DEMO
from prefilter.storage import parquet


def annotate_dataset(client, dataset, output_directory, queries="queries.fasta", db="db.fasta", **options):
    options = {"embedder": dataset / "vectors.npz", "labels": dataset / "labels.tsv", "client": client} | options
    return prefilter.annotate(dataset / queries, dataset / db, out=output_directory, **options)


@pytest.fixture(scope="module")
def annotator(client, annotation_dataset):
    """`annotate_dataset` on the shared dataset."""
    return partial(annotate_dataset, client, annotation_dataset)


@pytest.fixture(scope="module")
def default_run(annotator, tmp_path_factory):
    return annotator(tmp_path_factory.mktemp("default"))


def read_calls(run):
    return parquet.read_table(run.folder / "annotations.parquet").to_pylist()


def read_true_labels(dataset):
    return dict(read_table(dataset / "labels.tsv", ["id", "label"]).values())


def compute_wrong_fraction(run, dataset):
    true_labels = read_true_labels(dataset)
    return np.mean([row["label"] != true_labels[row["query"]] for row in read_calls(run) if row["label"]])


def compute_best_hit_accuracy(run, dataset):
    true_labels = read_true_labels(dataset)
    return np.mean([row["best_label"] == true_labels[row["query"]] for row in read_calls(run)])


def compute_mean_loss(run, dataset):
    true_labels = read_true_labels(dataset)
    losses = []
    for row in read_calls(run):
        levels = zip((row["label"] or "-").split("."), true_labels[row["query"]].split("."), strict=False)
        wrong_levels = [level for level, (actual, expected) in enumerate(levels) if actual not in ("-", expected)]
        losses.append(4 - min(wrong_levels, default=4))
    return np.mean(losses)


def get_family(protein_id):
    return protein_id.partition("-")[0]


def test_uncertain_queries_get_no_label_and_the_rest_meet_the_fdr(default_run, annotation_dataset):
    rows = read_calls(default_run)
    summary = default_run.summary
    wrong_fraction = compute_wrong_fraction(default_run, annotation_dataset)
    assert 1 - compute_best_hit_accuracy(default_run, annotation_dataset) > 0.14
    assert wrong_fraction <= 0.1
    assert 40 < summary["labelled"] == sum(row["label"] is not None for row in rows)
    assert summary["known"]["wrong"] == round(wrong_fraction * summary["labelled"])
    assert summary["exchangeability"]["alike"] is True
    assert all(row["probability_low"] <= row["probability"] <= row["probability_high"] for row in rows)
    tsv_rows = read_table(default_run.folder / "annotations.tsv", ["query", "label"]).values()
    assert list(tsv_rows) == [(row["query"], row["label"] or "") for row in rows]


def test_close_homologs_in_the_database_do_not_invalidate_the_bound(client, dataset_writer, tmp_path):
    dataset = dataset_writer(tmp_path, entry_count=250, homolog_count=2)
    annotate_queries = partial(annotate_dataset, client, dataset, tmp_path / "run", sample=450, candidates=30)
    run = annotate_queries()
    assert run.summary["labelled"] > 20
    assert compute_wrong_fraction(run, dataset) <= 0.1
    families = list(map(get_family, load_calibration(run.folder).query_ids))
    assert len(set(families)) == len(families) > 200

    assert 0 < compute_mean_loss(annotate_queries(max_loss=0.1), dataset) <= 0.1
    unhidden_run = annotate_queries(max_loss=0.1, hide_identity=100)
    assert compute_mean_loss(unhidden_run, dataset) <= 0.1
    assert unhidden_run.summary["exchangeability"]["novel_fraction"] > 0.5
    assert unhidden_run.summary["exchangeability"]["alike"] is False
    assert "is lower" in unhidden_run.summary["exchangeability"]["statement"]
    assert 'class="alarm">The queries do not look like' in (unhidden_run.folder / "report.html").read_text()


def test_max_loss_assigns_only_the_supported_levels(annotator, default_run, annotation_dataset, tmp_path):
    run = annotator(tmp_path, db=default_run.folder / "db", calibration=default_run.folder, max_loss=0.1)
    assert 0 < compute_mean_loss(run, annotation_dataset) <= 0.16
    patterns = {re.sub(r"\d+", "n", row["label"] or "") for row in read_calls(run)}
    assert {"n.n.n.n", "n.n.n.-"} < patterns <= {"n.n.n.n", "n.n.n.-", "n.n.-.-", "n.-.-.-", ""}


def test_fnr_lists_hits_beyond_the_candidates(annotator, annotation_dataset, tmp_path):
    run = annotator(tmp_path, fnr=0.1, candidates=5)
    true_labels = read_true_labels(annotation_dataset)
    ids = list(true_labels)
    listed_pairs = set(zip(run.hits["query"], run.hits["target"], strict=True))
    missed_fractions = []
    for query_id in ids[400:]:
        relatives = [entry_id for entry_id in ids[:400] if true_labels[entry_id] == true_labels[query_id]]
        if relatives:
            missed_fractions.append(np.mean([(query_id, entry_id) not in listed_pairs for entry_id in relatives]))
    assert 0.05 < np.mean(missed_fractions) < 0.14
    assert 200 * 5 < len(listed_pairs) < 200 * 400 / 2


def test_notebook_html_shows_the_labels_and_the_guarantee(default_run):
    html = default_run._repr_html_()
    assert f"<td>{default_run.calls['query'][0]}</td>" in html
    assert "with 90% confidence" in html


def test_second_call_runs_no_task(annotator, default_run, monkeypatch):
    expected = (default_run.folder / "annotations.tsv").read_text()
    task_outputs = sorted((default_run.folder / "work" / "nearest").iterdir())
    modification_times = [path.stat().st_mtime_ns for path in task_outputs]
    monkeypatch.setattr("prefilter.execution.runner.Runner.start_workers", None)
    assert (annotator(default_run.folder).folder / "annotations.tsv").read_text() == expected
    assert [path.stat().st_mtime_ns for path in task_outputs] == modification_times != []


def test_combined_evidence_finds_homologs_that_the_embedding_misses(client, dataset_writer, tmp_path):
    dataset = dataset_writer(tmp_path, entry_count=60, query_count=1, homolog_count=1, noise=0)
    with np.load(dataset / "vectors.npz") as arrays:
        ids = arrays["ids"]
    vectors = np.random.default_rng(0).normal(size=(len(ids), 16))
    np.savez(dataset / "vectors.npz", ids=ids, vectors=vectors)
    options = {"queries": "db.fasta", "candidates": 10, "hide_identity": 100}
    calls = annotate_dataset(client, dataset, tmp_path / "run", evidence="combined", **options).calls
    assert (calls["best_hit"].map(get_family) == calls["query"].map(get_family)).all()
    directions = dict(zip(ids, vectors / np.linalg.norm(vectors, axis=1, keepdims=True), strict=True))
    cosines = [directions[row.query] @ directions[row.best_hit] for row in calls.itertuples()]
    assert calls["similarity"].tolist() == pytest.approx(cosines, abs=0.002)
    assert compute_best_hit_accuracy(annotate_dataset(client, dataset, tmp_path / "run", **options), dataset) < 0.2


def test_head_improves_accuracy_and_is_not_calibrated_on_its_training_set(client, dataset_writer, tmp_path):
    dataset = dataset_writer(tmp_path, entry_count=200, homolog_count=1, noise=1)
    options = {"labels": dataset / "labels.tsv", "embedder": dataset / "vectors.npz", "client": client}
    head = prefilter.train(dataset / "db.fasta", out=tmp_path / "head", steps=30, **options)
    base_run = annotate_dataset(client, dataset, tmp_path / "base", sample=50)
    head_run = annotate_dataset(client, dataset, tmp_path / "run", embedder=tmp_path / "head")
    assert compute_best_hit_accuracy(head_run, dataset) > compute_best_hit_accuracy(base_run, dataset) + 0.1

    ids, sequences = zip(*read_fasta([str(dataset / "db.fasta")]), strict=True)
    trained_families = set(map(get_family, np.compress(make_training_set_test(head)(ids, sequences), ids)))
    calibration_families = set(map(get_family, load_calibration(head_run.folder).query_ids))
    assert (len(trained_families), len(calibration_families)) == (160, 40)
    assert trained_families.isdisjoint(calibration_families)


def test_structures_are_labeled_from_their_alignments(client, database, queries, exhaustive, tmp_path):
    superfamilies = {"1TRN_A": "b.47.1", "1ldm_A": "c.2.1", "d1cih__": "a.3.1"}
    strong_hits = exhaustive.hits.query("z > 8").to_dict("records")
    labels_path = tmp_path / "labels.csv"
    label_lines = [f"{hit['target']},{superfamilies[hit['query']]}\n" for hit in strong_hits]
    labels_path.write_text("".join(["id,label\n", *label_lines]))
    options = {"labels": labels_path, "out": tmp_path / "run", "client": client, "hide_identity": 100, "thorough": True}
    z_run = prefilter.annotate(queries, database.folder, candidates=8, fnr=0.2, evidence="z", **options)
    assert z_run.calls["z"].tolist() == [exhaustive.top(query_id, 1)[0]["z"] for query_id in superfamilies]
    reused_run = prefilter.annotate(queries, database.folder, candidates=8, calibration=z_run.folder, **options)
    assert list(reused_run.calls)[-2:] == ["z", "rival_z"]

    run = prefilter.annotate(queries, database.folder, candidates=8, fnr=0.2, **options)
    assert {row["query"]: row["label"] for row in read_calls(run)} == superfamilies
    assert list(run.calls)[-4:] == ["z", "rival_z", "relatedness", "rival_relatedness"]
    search_hits = exhaustive.hits.set_index(["query", "target"])
    for rows in run.calls.set_index(["query", "best_hit"]), run.hits.set_index(["query", "target"]):
        assert rows["z"].tolist() == search_hits["z"][rows.index].tolist()
        assert -np.expm1(-rows["relatedness"].to_numpy()) == pytest.approx(search_hits["p_superfamily"][rows.index])
    assert run.summary["exchangeability"]["alike"] is None
    assert len(run.hits) > 8
    assert (exhaustive.hits.query("z > 25")["p_superfamily"] > 0.9).all()

    entry_run = prefilter.annotate(DEMO / "targets" / "1a5z_A.pdb.gz", database.folder, sample=10, **options)
    (row,) = read_calls(entry_run)
    assert (row["label"], row["best_label"]) == (None, "c.2.1")
    assert row["best_hit"] != "1a5z_A"
    assert "needs 22 calibration queries" in entry_run.summary["calls"]["statement"]


def test_tokens_select_the_candidates_from_the_embedders_shortlist(database, queries, run, tmp_path, monkeypatch):
    def list_candidates(name, **options):
        options |= {"labels": DEMO / "labels.tsv", "candidates": 3, "sample": 5, "quick_seconds": 1e9}
        prefilter.annotate(queries / "1ldm_A.pdb.gz", database.folder, out=tmp_path / name, **options)
        tables = map(parquet.read_table, (tmp_path / name / "work" / "results").glob("*.parquet"))
        return {row["target"] for table in tables for row in table.to_pylist() if row["query"] == "1ldm_A"}

    by_tokens = list_candidates("tokens")
    assert by_tokens == set(run.hits.query("query == '1ldm_A'").nlargest(3, "prefilter_score")["target"])
    by_embedding = list_candidates("embedding", embedder="graph")
    assert by_embedding != by_tokens
    for module in "annotation.nearest", "api.annotate":
        monkeypatch.setattr(f"prefilter.{module}.SHORTLIST_SIZE", 3)
    assert list_candidates("shortlist") == by_embedding


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fdr": 0.1, "max_loss": 1}, "give one"),
        ({"fdr": 10}, "fdr = 10: Input should be less than 1"),
        ({"evidence": "Z"}, "needs structures"),
        ({"embedder": "graph"}, "graph: needs structures"),
        ({"match": "some"}, "'exact' or 'partial'"),
        ({"calibration": DEMO}, "is not a label calibration"),
        ({"queries": "absent.fasta"}, "no such file"),
    ],
)
def test_bad_input_is_rejected_before_any_work(annotator, tmp_path, options, message):
    with pytest.raises(PrefilterError, match=message):
        annotator(tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_calibration_holds_only_for_its_method(annotator, default_run, annotation_dataset, tmp_path):
    with pytest.raises(
        InputError, match="made with levels = 4, but this run has levels = 3; to renew it, run this annotate"
    ):
        annotator(tmp_path, calibration=default_run.folder, level=3)

    labels_path = annotation_dataset / "labels.tsv"
    scores_path = tmp_path / "other.tsv"
    scores_path.write_text("query\ttarget\tsimilarity\nq\tp0-0\t0.9\n")
    with pytest.raises(InputError, match="made from a database, and does not hold for a table"):
        prefilter.annotate(scores=scores_path, labels=labels_path, calibration=default_run.folder, out=tmp_path / "run")

    subset_path = tmp_path / "subset.tsv"
    subset_path.write_text("\n".join(labels_path.read_text().splitlines()[:100]))
    run = annotator(tmp_path / "run", db=default_run.folder / "db", calibration=default_run.folder, labels=subset_path)
    assert "carried over" in run.summary["calibration"]["statement"]
    assert "carried over" not in default_run.summary["calibration"]["statement"]


def test_other_sequences_with_the_same_ids_are_other_entries(annotator, default_run, annotation_dataset, tmp_path):
    fasta_path = tmp_path / "db.fasta"
    fasta_path.write_text((annotation_dataset / "db.fasta").read_text().replace("W", ""))
    run = annotator(tmp_path / "run", db=fasta_path, calibration=default_run.folder)
    assert "carried over" in run.summary["calibration"]["statement"]


def test_labels_of_other_ids_are_rejected(annotator, default_run, tmp_path):
    labels_path = tmp_path / "other.tsv"
    labels_path.write_text("id\tlabel\nP12345\t1.1.1.1\n")
    with pytest.raises(InputError, match="such as 'P12345', is that of an entry, such as 'p0-0'"):
        annotator(tmp_path / "run", db=default_run.folder / "db", labels=labels_path)
