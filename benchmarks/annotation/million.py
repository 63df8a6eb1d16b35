"""The CPU time of `calibrate --scores` on a million simulated pairs."""

import time
from pathlib import Path

import numpy as np
import pandas as pd

from prefilter import calibrate
from prefilter.annotation.calibration_file import load_calibration

QUERY_COUNT = 10_000
HITS_PER_QUERY = 100
TRUE_HITS_PER_QUERY = 10
LABEL_COUNT = 500


def time_calibration(work_directory: Path) -> dict[str, str]:
    """Time the steps from the text file to the thresholds, their check, and the probability of every pair."""
    query = np.repeat(np.arange(QUERY_COUNT), HITS_PER_QUERY)
    true_offsets = LABEL_COUNT * np.arange(1, TRUE_HITS_PER_QUERY + 1)
    false_offsets = np.arange(1, HITS_PER_QUERY - TRUE_HITS_PER_QUERY + 1)
    target = (query + np.tile(np.r_[true_offsets, false_offsets], QUERY_COUNT)) % QUERY_COUNT
    score = np.random.default_rng(0).normal(np.where(query % LABEL_COUNT == target % LABEL_COUNT, 3.0, 0.0))
    scores_path = work_directory / "million.tsv"
    pd.DataFrame({"query": query, "target": target, "score": score}).to_csv(scores_path, sep="\t", index=False)
    labels = [f"{index % 5}.{index % 20}.{index % 100}.{index % LABEL_COUNT}" for index in range(QUERY_COUNT)]
    labels_path = work_directory / "million-labels.tsv"
    pd.DataFrame({"id": range(QUERY_COUNT), "label": labels}).to_csv(labels_path, sep="\t", index=False)

    start_time = time.process_time()
    calibrate(work_directory / "million", labels=labels_path, scores=scores_path)
    calibrated_time = time.process_time()
    calibration = load_calibration(work_directory / "million")
    calibration.predict_hit_probabilities(calibration.hit_margins, -np.inf)
    end_time = time.process_time()
    return {
        "Pairs": f"{len(calibration.hits.score):,}",
        "calibrate --scores": f"{calibrated_time - start_time:.1f} s",
        "Venn-Abers, fit and predict": f"{end_time - calibrated_time:.1f} s",
        "Both": f"{end_time - start_time:.1f} s",
    }
