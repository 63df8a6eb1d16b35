"""EC numbers of New-392 and Price-149 from each kind of evidence for FASTA, and from MMseqs2."""

import shutil
import subprocess
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import precision_recall_fscore_support
from sklearn.preprocessing import MultiLabelBinarizer

import prefilter
from benchmarks import tables
from prefilter.api.annotate import Annotations
from prefilter.embedders import data_split
from prefilter.embedders.esm import Esm2
from prefilter.inputs.fasta import Record
from prefilter.inputs.labels import MISSING_INDEX, Labels, split_levels
from prefilter.storage.files import write_atomically

TEST_SETS = {"New-392": "new", "Price-149": "price"}
LOOKUP_SET = "split10"
ERROR_TARGETS = {"--fdr 0.1": {"fdr": 0.1}, "--fdr 0.3": {"fdr": 0.3}, "--max-loss 0.5": {"max_loss": 0.5}}
EC_LEVEL_COUNT = 4

CALIBRATION_SIZE = 500


def run_benchmark(options: Namespace) -> None:
    """Compare the combined evidence, each of its two terms alone, and a head on ESM-2, with MMseqs2."""
    work_directory = options.out.absolute() / "enzymes"
    entry_sets = write_entry_sets(options.data, work_directory)
    entries = pd.concat(entry_sets.values()).drop_duplicates("id")
    vectors_path = embed_with_esm2(entries, work_directory)
    equal_vectors_path = work_directory / "equal.npz"  # They remove the embedding from the combined score.
    if not equal_vectors_path.exists():
        np.savez(equal_vectors_path, ids=entries["id"].tolist(), vectors=np.ones((len(entries), 1)))
    prefilter.train(
        work_directory / "train.fasta",
        labels=work_directory / "train.tsv",
        embedder=vectors_path,
        hold_out=0,
        out=work_directory / "head",
        workers=options.workers,
    )
    methods: dict[str, dict[str, Any]] = {
        "Combined": {"embedder": vectors_path, "evidence": "combined"},
        "Alignment": {"embedder": equal_vectors_path, "evidence": "combined"},
        "ESM-2": {"embedder": vectors_path},
        "Head": {"embedder": work_directory / "head"},
    }
    compare_methods(methods, entry_sets, work_directory, options.workers)


def compare_methods(
    methods: dict[str, dict[str, Any]], entry_sets: dict[str, pd.DataFrame], work_directory: Path, worker_count: int
) -> None:
    """Print a table for each of `TEST_SETS`, with a column for MMseqs2 and for each of `methods`' arguments."""
    common_arguments = {
        "labels": work_directory / f"{LOOKUP_SET}.tsv",
        "calibrate_on": work_directory / "calibrate.tsv",
        "sample": CALIBRATION_SIZE,
        "match": "partial",
        "workers": worker_count,
    }
    lookup_numbers = set(entry_sets[LOOKUP_SET]["label"].str.split(";").explode())
    for title, set_name in TEST_SETS.items():
        fasta_paths = {"queries": work_directory / f"{set_name}.fasta", "db": work_directory / f"{LOOKUP_SET}.fasta"}
        runs = {name: fasta_paths | arguments for name, arguments in methods.items()}
        if shutil.which("mmseqs"):
            runs["MMseqs2"] = {"scores": run_mmseqs(work_directory, ["calibrate", set_name])}
        else:
            tables.print_skipped("MMseqs2", "mmseqs is not on PATH")
        columns: dict[str, dict[str, str]] = {name: {} for name in runs}
        for method_name, arguments in runs.items():
            output_directory = work_directory / f"run-{method_name}"
            for target_name, error_target in ERROR_TARGETS.items():
                run = prefilter.annotate(**arguments, **common_arguments, **error_target, out=output_directory)
                columns[method_name] |= summarize_accuracy(run, entry_sets[set_name], target_name)
        coverage = np.mean([not lookup_numbers.isdisjoint(label.split(";")) for label in entry_sets[set_name]["label"]])
        entry_count = len(entry_sets[LOOKUP_SET])
        tables.print_table(f"{title}: {entry_count:,} entries, with a correct number for {coverage:.0%}", columns)


def write_entry_sets(data_directory: Path, work_directory: Path) -> dict[str, pd.DataFrame]:
    """Write `NAME.fasta` and `NAME.tsv` for the test sets, the lookup set and its splits, and return them by name."""
    work_directory.mkdir(parents=True, exist_ok=True)
    entry_sets = {
        name: pd.read_csv(
            data_directory / "ec" / f"{name}.tsv.gz", sep="\t", header=0, names=["id", "label", "sequence"]
        )
        for name in (*TEST_SETS.values(), LOOKUP_SET)
    }
    lookup = entry_sets[LOOKUP_SET]
    splits = lookup["id"].map(data_split.read_splits(f"ec-{LOOKUP_SET}"))
    entry_sets["train"] = lookup[splits == data_split.TRAIN]
    entry_sets["calibrate"] = lookup[splits.isin([data_split.CALIBRATE, data_split.TEST])]
    for name, entries in entry_sets.items():
        fasta = "".join(f">{row.id}\n{row.sequence}\n" for row in entries.itertuples())
        (work_directory / f"{name}.fasta").write_text(fasta)
        entries[["id", "label"]].to_csv(work_directory / f"{name}.tsv", sep="\t", index=False)
    return entry_sets


def embed_with_esm2(entries: pd.DataFrame, work_directory: Path) -> Path:
    """Return the path of a cached file of ESM-2 vectors, so that each sequence is embedded once for all runs."""
    path = work_directory / "esm2.npz"
    if not path.exists():
        vectors = [Esm2().embed_record(Record(row.id, row.sequence)) for row in entries.itertuples()]
        with write_atomically(path) as temporary_path:
            np.savez(temporary_path, ids=entries["id"].tolist(), vectors=vectors)
    return path


def run_mmseqs(work_directory: Path, set_names: list[str]) -> Path:
    """Search the sets `set_names` against the lookup set, and return the path of one table with all their hits."""
    lookup_path = work_directory / f"{LOOKUP_SET}.fasta"
    contents = []
    for name in set_names:
        hits_path = work_directory / f"{name}.m8"
        if not hits_path.exists():
            with TemporaryDirectory() as scratch, write_atomically(hits_path) as temporary_path:
                command = ["mmseqs", "easy-search", work_directory / f"{name}.fasta", lookup_path, temporary_path]
                subprocess.run([*command, scratch, "-s", "7.5", "--threads", "1", "-v", "1"], check=True)
        contents.append(hits_path.read_bytes())
    output_path = work_directory / "mmseqs.m8"
    output_path.write_bytes(b"".join(contents))
    return output_path


def summarize_accuracy(run: Annotations, entries: pd.DataFrame, target_name: str) -> dict[str, str]:
    """Return table cells for one run. Precision, recall and F1 are weighted means over EC numbers, as in CLEAN."""
    calls = run.calls.set_index("query").reindex(entries["id"])
    true_labels = entries["label"].tolist()
    best_labels = calls["best_label"].fillna("").tolist()
    assigned_labels = calls["label"].fillna("").tolist()
    true_sets = [label.split(";") for label in true_labels]
    best_sets = [label.split(";") for label in best_labels]
    binarizer = MultiLabelBinarizer().fit(true_sets + best_sets)
    precision, recall, f1, _ = precision_recall_fscore_support(
        binarizer.transform(true_sets), binarizer.transform(best_sets), average="weighted", zero_division=0
    )
    is_labeled = np.array(assigned_labels) != ""
    losses = np.where(is_labeled, compute_losses(true_labels, assigned_labels), 0)
    has_two_levels = np.array([len(split_levels(label.partition(";")[0])) >= 2 for label in assigned_labels])
    return {
        "Best hit: precision": f"{precision:.3f}",
        "Best hit: recall": f"{recall:.3f}",
        "Best hit: F1": f"{f1:.3f}",
        "Best hit: hierarchical loss": f"{compute_losses(true_labels, best_labels).mean():.2f}",
        f"{target_name}: labeled": f"{is_labeled.sum()}",
        f"{target_name}: wrong": f"{np.count_nonzero(losses)}",
        f"{target_name}: mean loss": f"{losses.mean():.2f}",
        f"{target_name}: correct, with two or more levels": f"{np.count_nonzero(has_two_levels & (losses == 0))}",
        "Novel fraction allowed for": f"{run.summary['exchangeability']['novel_fraction'] or 0:.2f}",
    }


def compute_losses(true_labels: list[str], predicted_labels: list[str]) -> NDArray[np.integer]:
    """Return the number of levels of each prediction that are not correct; all of them for an empty prediction."""
    labels = Labels([(text, text) for text in true_labels + predicted_labels], "partial")
    predicted_indices = labels.get_label_indices(predicted_labels)
    correct_levels = labels.count_correct_levels(labels.get_label_indices(true_labels), predicted_indices.clip(min=0))
    return EC_LEVEL_COUNT - np.where(predicted_indices == MISSING_INDEX, 0, correct_levels)
