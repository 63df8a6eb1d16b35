"""`annotate` on SCOPe against Foldseek: its error control, its probabilities, and the time of a calibration."""

from argparse import Namespace
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks import tables
from benchmarks.annotation import guarantees, held_out, million, relatedness_fit, search_hits, sensitivity
from benchmarks.annotation.calibration_error import Reliability
from prefilter.annotation.calibration import LabelCalibration
from prefilter.annotation.calibration_file import load_calibration
from prefilter.api.annotate import Annotations
from prefilter.embedders import data_split

TRIAL_COUNT = 200


def run_benchmark(options: Namespace) -> None:
    """Print the SCOPe tables of docs/annotation-methods.md, and refit the shipped probabilities of a search's hits."""
    work_directory = held_out.get_work_directory(options)
    relatedness_fit.fit_shipped_model(
        [search_hits.load_hits(options, name, design) for name, design in search_hits.TRAINING_DESIGNS.items()]
    )
    run = compare_evidence(options)
    tables.print_table(f"Observed risk, over {TRIAL_COUNT} trials", summarize_risks(load_calibration(run.folder)))
    report_probabilities(options, run)
    tables.print_table("Sensitivity on test superfamilies", sensitivity.measure_sensitivity(options))
    tables.print_table("Calibrating on a million pairs", {"CPU time": million.time_calibration(work_directory)})


def compare_evidence(options: Namespace) -> Annotations:
    """Print the accuracy of each kind of evidence, without and with a shift, and return the default unshifted run."""
    superfamilies = held_out.read_superfamilies(options)
    methods: dict[str, dict[str, Any]] = {"z": {"evidence": "z"}, "combined": {}}
    try:
        methods["foldseek"] = {"scores_path": held_out.run_foldseek(options)}
    except FileNotFoundError as error:
        tables.print_skipped("Foldseek", error)
    test_ids = data_split.list_ids("scope40", data_split.TEST)
    shifted_ids, shifted_labels = held_out.select_shifted_queries(superfamilies)
    columns = {}
    for name, arguments in methods.items():
        run_name = name if "scores_path" in arguments else "aligned"  # Z and the combined score share their alignments.
        run = held_out.annotate_domains(options, run_name, test_ids, superfamilies, **arguments)
        columns[name] = summarize_accuracy(run, test_ids, superfamilies, superfamilies)
        shifted_run = held_out.annotate_domains(
            options, f"{run_name}-shifted", shifted_ids, shifted_labels, calibration=run.folder, **arguments
        )
        columns[f"{name}, shifted"] = summarize_accuracy(shifted_run, shifted_ids, superfamilies, shifted_labels)
    tables.print_table("Superfamilies of the test split at --fdr 0.1", columns)
    return Annotations(held_out.get_work_directory(options) / "aligned")


def report_probabilities(options: Namespace, run: Annotations) -> None:
    """Print and plot the reliability of the probabilities of `run`, and of a search's hits."""
    curves = measure_reliability(run, held_out.read_superfamilies(options))
    for name, design in search_hits.TEST_DESIGNS.items():
        hits = search_hits.load_hits(options, name, design)
        for min_z in 2, 4:
            curves |= {
                f"{column}, {name}, Z ≥ {min_z}": curve
                for column, curve in search_hits.measure_reliability(hits, min_z).items()
            }
    plotted_curves = {name.removesuffix(", Z ≥ 4"): curve for name, curve in curves.items() if name.endswith("4")}
    plot_reliability(plotted_curves, held_out.get_work_directory(options) / "reliability.png")
    rows = {
        name: {
            "Calibration error": f"{curve.calibration_error:.3f}",
            "Brier score": f"{curve.brier_score:.3f}",
            "Brier score of the base rate": f"{curve.baseline_brier_score:.3f}",
        }
        for name, curve in curves.items()
    }
    tables.print_table("Probabilities on the test split", tables.transpose_rows(rows))


def summarize_accuracy(
    run: Annotations, query_ids: list[str], true_labels: Mapping[str, str], entry_labels: Mapping[str, str]
) -> dict[str, str]:
    """Return a table column that compares the labels of `query_ids` with `true_labels`. Both maps are by id."""
    calls = run.calls.set_index("query").reindex(query_ids)
    expected = calls.index.map(true_labels)
    has_relative = expected.map(Counter(entry_labels.values())) > 1
    unadapted_mask = guarantees.select_unadapted_calls(run).reindex(query_ids, fill_value=False)
    is_best_correct = calls["best_label"] == expected
    is_labeled = calls["label"].notna()
    is_correct = calls["label"] == expected
    return {
        "Correct label, of queries with a relative": tables.format_fraction(is_correct.sum(), has_relative.sum()),
        "Correct best hit, of those": tables.format_fraction(is_best_correct.sum(), has_relative.sum()),
        "Wrong, of labels given": tables.format_fraction((is_labeled & ~is_correct).sum(), is_labeled.sum()),
        "Labeled, of queries with no relative": tables.format_fraction(
            is_labeled[~has_relative].sum(), (~has_relative).sum()
        ),
        "Without adaptation: correct": tables.format_fraction(
            (unadapted_mask & is_best_correct).sum(), has_relative.sum()
        ),
        "Without adaptation: wrong": tables.format_fraction(
            (unadapted_mask & ~is_best_correct).sum(), unadapted_mask.sum()
        ),
        "Novel fraction allowed for": f"{run.summary['exchangeability']['novel_fraction'] or 0:.2f}",
        "Calibration queries": f"{run.summary['calibration']['queries']:,}",
        "Exchangeability": run.summary["exchangeability"]["statement"].partition(". ")[0],
    }


def summarize_risks(calibration: LabelCalibration) -> dict[str, dict[str, str]]:
    """Return table columns with each method's mean held-out risk, and how often an FDR bound is exceeded."""
    held_out_risks = guarantees.measure_risks(calibration, TRIAL_COUNT, with_replacement=False)
    exact_risks = guarantees.measure_risks(calibration, TRIAL_COUNT, with_replacement=True)
    return {
        "Mean on the other half": {
            name: f"{risks.mean():.4f} ± {risks.std() / TRIAL_COUNT**0.5:.4f}" for name, risks in held_out_risks.items()
        },
        "Draws whose exact risk exceeds the bound": {
            name: f"{np.mean(risks > guarantees.METHODS[name].bound):.1%}"
            for name, risks in exact_risks.items()
            if "fdr" in name
        },
    }


def measure_reliability(run: Annotations, true_labels: Mapping[str, str]) -> dict[str, Reliability]:
    """Return the reliability of the probabilities of the run's calls, and of its hits."""
    calls = run.calls.dropna(subset="best_label")
    hits = run.hits
    is_correct_call = calls["best_label"] == calls["query"].map(true_labels)
    is_correct_hit = hits["label"] == hits["query"].map(true_labels)
    return {
        "annotate: best calls": Reliability.from_predictions(calls["probability"], is_correct_call),
        "annotate: listed hits": Reliability.from_predictions(hits["probability"], is_correct_hit),
    }


def plot_reliability(curves: Mapping[str, Reliability], output_path: Path) -> None:
    """Write a reliability diagram with one panel for each of `curves`."""
    figure = Figure(figsize=(2.6 * len(curves), 2.9), layout="constrained")
    for axes, (name, curve) in zip(figure.subplots(1, len(curves)), curves.items(), strict=True):
        axes.axline((curve.predicted[0],) * 2, slope=1, color="gray", linestyle=":")
        axes.plot(curve.predicted, curve.observed, "o-", markersize=4)
        axes.set(title=name, xlabel="Predicted probability")
    figure.axes[0].set_ylabel("Fraction correct")
    figure.savefig(output_path, dpi=100)
