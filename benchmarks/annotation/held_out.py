"""SCOPe's test queries, annotated from all other domains and calibrated on the calibrate split."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import prefilter
from benchmarks import datasets, foldseek
from prefilter.api.annotate import Annotations
from prefilter.database import Database
from prefilter.embedders import data_split
from prefilter.storage import tsv
from prefilter.storage.files import open_text_atomically

SHIFTED_QUERY_COUNT = 500


def get_work_directory(options: Namespace) -> Path:
    """Return the directory of this benchmark's cached results."""
    return options.out.absolute() / "annotation"


def build_database(options: Namespace) -> Database:
    """Return the database of all SCOPe domains, which is built on first use."""
    scope_directory = datasets.unpack_scope(options.data, options.out)
    return prefilter.createdb(scope_directory, get_work_directory(options) / "db", workers=options.workers)


def read_superfamilies(options: Namespace) -> dict[str, str]:
    """Return each domain's superfamily, by id."""
    return {
        domain_id: label.rpartition(".")[0] for domain_id, label in datasets.read_scope_labels(options.data).items()
    }


def select_shifted_queries(superfamilies: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    """Return random test queries, and the labels that remain when half of the queries' superfamilies are removed."""
    rng = np.random.default_rng(0)
    test_ids = data_split.list_ids("scope40", data_split.TEST)
    removed = {name for name in sorted({superfamilies[domain_id] for domain_id in test_ids}) if rng.random() < 0.5}
    labels = {domain_id: name for domain_id, name in superfamilies.items() if name not in removed}
    sizes = Counter(labels.values())
    has_relative = np.array([sizes[superfamilies[domain_id]] > 1 for domain_id in test_ids])
    groups = np.compress(has_relative, test_ids), np.compress(~has_relative, test_ids)
    query_ids = np.concatenate([rng.choice(group, SHIFTED_QUERY_COUNT // 2, replace=False) for group in groups])
    return query_ids.tolist(), labels


def annotate_domains(
    options: Namespace,
    run_name: str,
    query_ids: list[str],
    labels: dict[str, str],
    scores_path: Path | None = None,
    **arguments: Any,
) -> Annotations:
    """Annotate into the subdirectory `run_name`.

    Args:
        options: The benchmark's options.
        run_name: The name of the output directory.
        query_ids: The domains to annotate.
        labels: The superfamily of each labeled entry, by id.
        scores_path: A table with the scores of these queries and of the calibrate split. By default they are aligned.
        **arguments: For `annotate`. Without `calibration`, the calibrate split makes one.
    """
    work_directory = get_work_directory(options)
    labels_path = work_directory / f"{run_name}-labels.tsv"
    _write_tsv(labels_path, [("id", "label"), *labels.items()])
    calibration_ids = []
    if "calibration" not in arguments:
        calibration_ids = data_split.list_ids("scope40", data_split.CALIBRATE)
        arguments["calibrate_on"] = work_directory / "calibrate.tsv"
        _write_tsv(arguments["calibrate_on"], [("id",), *zip(calibration_ids)])
    if scores_path is None:
        scope_directory = datasets.unpack_scope(options.data, options.out)
        arguments["queries"] = [scope_directory / f"{domain_id}.pdb" for domain_id in query_ids]
        arguments["db"] = build_database(options).folder
    else:
        arguments["scores"] = work_directory / f"{run_name}-scores.tsv"
        scores = pd.read_csv(scores_path, sep="\t")
        scores[scores["query"].isin(query_ids + calibration_ids)].to_csv(arguments["scores"], sep="\t", index=False)
    return prefilter.annotate(labels=labels_path, out=work_directory / run_name, workers=options.workers, **arguments)


def run_foldseek(options: Namespace) -> Path:
    """Return the path of a cached table with the bit scores of Foldseek's default search.

    Raises:
        FileNotFoundError: If Foldseek is needed and not installed.
    """
    path = get_work_directory(options) / "foldseek.tsv"
    if not path.exists():
        query_ids = data_split.list_ids("scope40", (data_split.CALIBRATE, data_split.TEST))
        target_ids = list(data_split.read_splits("scope40"))
        scope_directory = datasets.unpack_scope(options.data, options.out)
        executable = foldseek.find_executable()
        bits = foldseek.run_search(executable, scope_directory, query_ids, target_ids, exhaustive=False).scores
        rows = [
            (query_ids[row], target_ids[column], bits[row, column]) for row, column in np.argwhere(np.isfinite(bits))
        ]
        _write_tsv(path, [("query", "target", "bits"), *rows])
    return path


def _write_tsv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    with open_text_atomically(path) as file:
        tsv.write_rows(file, rows)
