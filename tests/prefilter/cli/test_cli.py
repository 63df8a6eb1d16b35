import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

JOB_DIRECTORY = Path(__file__).parents[3] / "jobs"
SLOW_IMPORTS = {"dask", "distributed", "faiss", "pandas", "pyarrow", "torch"}


def get_imported_modules(process):
    return set(re.findall(r"\| +(\w+)$", process.stderr, re.MULTILINE))


def test_help_imports_no_slow_library(cli):
    process = cli("--help", python=["-X", "importtime"])
    assert "createdb" in process.stdout
    assert "typer" in get_imported_modules(process)
    assert not get_imported_modules(process) & {"numpy", *SLOW_IMPORTS}


def test_align_prints_a_pair_and_imports_no_slow_library(cli, targets):
    process = cli("align", targets / "d1crj__.pdb.gz", targets / "d1crj__.pdb.gz", python=["-X", "importtime"])
    assert "RMSD 0.00 Å   aligned 108   identity 100%" in process.stdout
    assert not get_imported_modules(process) & SLOW_IMPORTS


def test_demo_equals_a_search_of_the_demo_data_and_imports_no_torch(cli, run, tmp_path):
    process = cli("demo", "-o", tmp_path, python=["-X", "importtime"])
    assert process.returncode == 0, process.stderr
    assert not get_imported_modules(process) & {"distributed", "torch"}
    assert "1i0z_A" in process.stdout
    assert (tmp_path / "hits.tsv").read_text() == (run.folder / "hits.tsv").read_text()


def test_info_writes_tsv(cli, queries):
    header, first, *others = (line.split("\t") for line in cli("info", queries, "--tsv").stdout.splitlines())
    assert (header, first[:2], len(others)) == (["id", "length", "sequence"], ["1TRN_A", str(len(first[2]))], 2)


def test_calibrate_checks_the_shipped_calibration(cli, tmp_path):
    assert "reached on held-out" in cli("calibrate", "-o", tmp_path, "--splits", 5).stdout
    assert {"calibration.parquet", "check.png", "summary.json"} <= {path.name for path in tmp_path.iterdir()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["info", "missing.pdb"], "missing.pdb: no such file or directory"),
        (["info", "empty.pdb"], "empty.pdb: the file is empty"),
        (["search", "empty.pdb", "--db", ".", "-o", "run"], "empty.pdb: the file is empty"),
        (["search", "empty.pdb", "--db", ".", "-o", "run", "--fnr", "1"], "fnr = 1.0: Input should be less than 1"),
        (["createdb", "missing", "-o", "db"], "missing: no such file or directory"),
        (["align", "empty.pdb"], "give two chains"),
        (["calibrate", "--sample", "9", "-o", "out"], "--sample needs --db"),
        (["calibrate", "--db", ".", "--sample", "9", "--labels", "x", "-o", "out"], "each choose the queries"),
        (["calibrate", "--db", ".", "--queries", ".", "-o", "out"], "--queries and --tuning go together"),
        (["createdb", ".", "-o", "db", "--embedder", "other"], "other: no such embedder"),
    ],
)
def test_an_error_is_one_line_and_writes_no_file(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.pdb").touch()
    process = cli(*arguments)
    assert (process.returncode, process.stderr.count("\n")) == (1, 1)
    assert message in process.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["empty.pdb"]


@pytest.mark.parametrize("script", ["search.sbatch", "search.pbs"])
def test_job_scripts_run_a_search_and_names_stay_text(script, targets, tmp_path):
    name = "=[bold]$(touch x); \x1b"
    query = shutil.copy(targets / "1paa.pdb.gz", tmp_path / f"{name}.pdb.gz")
    run_directory = tmp_path / "my run"
    profile = tmp_path / "my profile.toml"
    profile.write_text("exhaustive = true")
    job = {"SLURM_CPUS_PER_TASK": 1, "NCPUS": 1, "QUERY": query, "DB": query, "RUN": run_directory, "PROFILE": profile}
    job["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    arguments = [query, "--db", query, "-o", run_directory, "--config", profile] if script.endswith("sbatch") else []
    environment = os.environ | {key: str(value) for key, value in job.items()}
    stdout = subprocess.check_output(
        [JOB_DIRECTORY / script, *arguments], cwd=tmp_path, env=environment, text=True, timeout=300
    )
    assert stdout.count("=[bold]$(touch x); \\x1b") == 2
    assert (run_directory / "hits.tsv").read_text().splitlines()[1].startswith("'=[bold]$(touch x); \\x1b\t")
    assert not (tmp_path / "x").exists()
