"""Shifted queries, through tables of simulated scores."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import prefilter
from prefilter.annotation.calibration_file import load_calibration, save_calibration
from prefilter.annotation.exchangeability import check_exchangeability, collect_samples
from prefilter.annotation.shift import adapt_calibration

LABEL_COUNT = 200
QUERY_COUNT = 600


def format_label(index):
    return f"1.{index // 10}.{index}"


def simulate_scores(rng, prefix, novel_fraction=0.05, homolog_fraction=0.0):
    """Return a table of scores and the queries' true labels. The entry `e7` has the label 7, and so has its homolog."""
    rows = []
    true_labels = {}
    for index in range(QUERY_COUNT):
        query = f"{prefix}{index}"
        label = rng.integers(LABEL_COUNT)
        wrong_labels = (label + rng.choice(np.arange(1, 20), 5, replace=False)) % LABEL_COUNT
        rows += [(query, f"e{other}", rng.exponential(2.5), 20) for other in wrong_labels]
        is_novel = rng.random() < novel_fraction
        true_labels[query] = f"1.{label // 10}.{label + LABEL_COUNT * is_novel}"
        if not is_novel:
            rows.append((query, f"e{label}", rng.normal(22, 7), 20))
            if rng.random() < homolog_fraction:
                rows.append((query, f"h{label}", rng.normal(60, 10), 80))
    return pd.DataFrame(rows, columns=["query", "target", "score", "pident"]), true_labels


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shift")
    scores, labels = simulate_scores(np.random.default_rng(0), "known", homolog_fraction=0.9)
    labels |= {f"{prefix}{index}": format_label(index) for prefix in "eh" for index in range(LABEL_COUNT)}
    pd.Series(labels, name="label").to_csv(directory / "labels.csv", index_label="id")
    scores.to_csv(directory / "known.csv", index=False)
    prefilter.calibrate(
        directory / "calibration", labels=directory / "labels.csv", scores=directory / "known.csv", splits=2
    )
    return directory


def annotate_scores(directory, scores, calibration="calibration", **options):
    scores.to_csv(directory / "new.csv", index=False)
    paths = {"labels": "labels.csv", "scores": "new.csv", "calibration": calibration, "out": "run"}
    return prefilter.annotate(**{key: directory / name for key, name in paths.items()}, **options)


def count_outcomes(run, true_labels):
    calls = run.calls.dropna(subset="label")
    correct_count = (calls["label"] == calls["query"].map(true_labels)).sum()
    return correct_count, len(calls) - correct_count


def test_unshifted_queries_keep_the_thresholds(directory):
    scores, true_labels = simulate_scores(np.random.default_rng(1), "q")
    run = annotate_scores(directory, scores)
    assert run.summary["exchangeability"]["novel_fraction"] is None
    assert count_outcomes(run, true_labels)[0] > 0.8 * QUERY_COUNT


@pytest.mark.parametrize("novel_fraction", [0.3, 0.5, 0.7])
def test_fdr_holds_for_labels_and_hits_when_many_queries_have_no_relative(directory, novel_fraction):
    scores, true_labels = simulate_scores(np.random.default_rng(2), "q", novel_fraction)
    run = annotate_scores(directory, scores)
    correct_count, wrong_count = count_outcomes(run, true_labels)
    assert wrong_count <= 0.1 * (correct_count + wrong_count)
    assert correct_count > 0.25 * (1 - novel_fraction) * QUERY_COUNT
    assert run.summary["exchangeability"]["novel_fraction"] == pytest.approx(novel_fraction, abs=0.15)
    hits = run.hits
    assert (hits["label"] != hits["query"].map(true_labels)).groupby(hits["query"]).mean().sum() <= 0.1 * QUERY_COUNT
    is_best_correct = run.calls["best_label"] == run.calls["query"].map(true_labels)
    assert run.calls["probability"].mean() == pytest.approx(is_best_correct.mean(), abs=0.1)


def test_max_loss_holds_with_shorter_labels(directory):
    scores, true_labels = simulate_scores(np.random.default_rng(3), "q", novel_fraction=0.5)
    calls = annotate_scores(directory, scores, max_loss=0.15).calls.dropna(subset="label")
    losses = [
        sum(
            actual not in ("-", expected)
            for actual, expected in zip(label.split("."), true_labels[query].split("."), strict=True)
        )
        for query, label in zip(calls["query"], calls["label"], strict=True)
    ]
    assert 0 < sum(losses) <= 0.15 * QUERY_COUNT
    assert calls["label"].str.endswith("-").sum() > 100


def test_queries_with_close_homologs_are_not_taken_for_novel_ones(directory):
    scores, true_labels = simulate_scores(np.random.default_rng(4), "q", homolog_fraction=0.7)
    run = annotate_scores(directory, scores)
    assert run.summary["exchangeability"]["alike"] is False
    assert run.summary["exchangeability"]["novel_fraction"] < 0.25
    assert count_outcomes(run, true_labels)[0] > 0.8 * QUERY_COUNT


def test_fdr_holds_when_novel_queries_score_higher_than_the_calibrations(directory):
    rng = np.random.default_rng(7)
    scores, true_labels = simulate_scores(rng, "q", novel_fraction=0.5)
    scores["score"] += 25 * (rng.random(QUERY_COUNT) < 0.8)[pd.factorize(scores["query"])[0]]
    run = annotate_scores(directory, scores)
    correct_count, wrong_count = count_outcomes(run, true_labels)
    assert run.summary["exchangeability"]["novel_fraction"] == 0.9
    assert wrong_count <= 0.1 * (correct_count + wrong_count)


def test_close_homologs_do_not_explain_a_shift_that_remains_nearly_significant(directory):
    calibration = load_calibration(directory / "calibration")
    calls = calibration.calls
    for shift in np.arange(0, 5, 0.05):
        shifted_calls = calls._replace(rival_scores=calls.rival_scores + shift)
        if check_exchangeability(collect_samples(calibration, shifted_calls)).p_value < 0.05:
            break
    assert check_exchangeability(collect_samples(calibration, shifted_calls)).is_exchangeable
    assert adapt_calibration(calibration, shifted_calls).novel_fraction > 0


def test_a_few_queries_with_close_homologs_get_their_labels(directory):
    scores, true_labels = simulate_scores(np.random.default_rng(4), "q", novel_fraction=0, homolog_fraction=1)
    run = annotate_scores(directory, scores[scores["query"].isin(["q0", "q1", "q2", "q3"])])
    assert (run.summary["exchangeability"]["alike"], count_outcomes(run, true_labels)) == (False, (4, 0))


def test_calibration_without_novel_outcomes_also_adapts(directory):
    """Release 0.1.0 stored only the outcomes with every label visible."""
    shutil.copytree(directory / "calibration", directory / "stored")
    save_calibration(
        replace(load_calibration(directory / "stored"), novel=None, with_homologs=None), directory / "stored"
    )
    scores, true_labels = simulate_scores(np.random.default_rng(5), "q", novel_fraction=0.5)
    correct_count, wrong_count = count_outcomes(annotate_scores(directory, scores, "stored"), true_labels)
    assert wrong_count <= 0.1 * (correct_count + wrong_count)
    assert correct_count > 50


def test_queries_that_all_lack_a_labeled_hit_get_no_label(directory):
    scores, _ = simulate_scores(np.random.default_rng(6), "q")
    scores.loc[1:, "target"] = "unlabeled"
    scores.loc[0, "score"] = 0
    run = annotate_scores(directory, scores)
    assert run.summary["labelled"] == 0
    assert "for queries like these" in run.summary["calls"]["statement"]
