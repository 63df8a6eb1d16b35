"""Label calibrations and annotations written by release 0.1.0 open whole. See format-1/README.md."""

import json
from pathlib import Path

import pandas as pd
import pytest

import prefilter
from prefilter.annotation.calibration_file import LABEL_CALIBRATION_FILE, load_calibration, save_calibration
from prefilter.api.annotate import Annotations
from prefilter.storage import parquet

STORED = Path(__file__).with_name("format-1")


def remove_statements(summary):
    """Drop the prose, and the settings and versions, which depend on the machine and the release."""
    ignored_keys = "statement", "settings", "versions"
    return {
        key: remove_statements(value) if isinstance(value, dict) else value
        for key, value in summary.items()
        if key not in ignored_keys
    }


@pytest.mark.parametrize("name", ["annotation", "table-calibration"])
def test_stored_calibration_round_trips(name, tmp_path):
    stored_path = STORED / name / LABEL_CALIBRATION_FILE
    saved_path = tmp_path / LABEL_CALIBRATION_FILE
    save_calibration(load_calibration(STORED / name), tmp_path)
    assert parquet.read_table(saved_path).to_pydict() == parquet.read_table(stored_path).to_pydict()
    assert parquet.read_metadata(saved_path) == parquet.read_metadata(stored_path)


def test_stored_annotation_opens():
    assert Annotations(STORED / "annotation").statements[0] == "14 of 20 queries have a label."


def test_stored_calibration_reproduces_its_annotation(client, tmp_path):
    stored_run = Annotations(STORED / "annotation")
    run = prefilter.annotate(
        STORED / "queries.fasta",
        STORED / "db.fasta",
        labels=STORED / "labels.tsv",
        embedder=STORED / "vectors.npz",
        calibration=stored_run.folder,
        candidates=5,
        fdr=0.3,
        out=tmp_path,
        client=client,
    )
    pd.testing.assert_frame_equal(run.calls, stored_run.calls)
    pd.testing.assert_frame_equal(run.hits, stored_run.hits)
    expected = stored_run.summary
    test = expected["exchangeability"]
    test |= {"p_value": pytest.approx(test["p_value"], abs=0.1), "distances": pytest.approx(test["distances"])}
    test["novel_fraction"] = None
    assert remove_statements(run.summary) == remove_statements(expected)
    assert "carried over" not in run.summary["calibration"]["statement"]


def test_calibration_from_a_table_has_the_stored_summary(tmp_path):
    summary = prefilter.calibrate(
        tmp_path, labels=STORED / "labels.tsv", scores=STORED / "scores.tsv", fdr=0.3, splits=5
    )
    expected = json.loads((STORED / "table-calibration" / "summary.json").read_bytes())
    assert remove_statements(summary) == remove_statements(expected)
