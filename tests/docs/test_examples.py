"""The docs' examples, run in a shell and in Python as they are written.

With `UPDATE_DOCS=1`, each line of printed output that a page shows is replaced by the most similar one that is printed.
"""

import csv
import difflib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gemmi
import pytest
from Bio import AlignIO, Phylo

from prefilter.shipped import DEMO

INSTALLATION_BLOCK = re.compile(r"^(make|pip) ", re.MULTILINE)
"""Blocks that set up the environment in which the tests already run."""

QUICK_COMMAND = re.compile(r"^dali-prefilter (export|extract|info|init|report|status|verify) [^&#\n]*", re.MULTILINE)
"""Commands that need no more than a finished search."""


DECIMAL_OR_COUNT = re.compile(r"(?<![\w.:-])\d+(?:\.\d+)?(?![\w:-])")


def run_block(language, code, directory):
    """Run one block, and return the lines that it printed."""
    command = {"sh": ["sh", "-eu", "-c"], "python": [sys.executable, "-c"]}[language]
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    process = subprocess.run(
        [*command, code], cwd=directory, env=environment, capture_output=True, text=True, timeout=600, check=False
    )
    assert process.returncode == 0, f"{code}\n{process.stderr}"
    return process.stdout.splitlines()


def is_equivalent(expected, actual):
    """Return whether two lines have the same words, and numbers within 5%, which another CPU's rounding may need."""
    if DECIMAL_OR_COUNT.sub("0", expected).split() != DECIMAL_OR_COUNT.sub("0", actual).split():
        return False
    expected_numbers, actual_numbers = (list(map(float, DECIMAL_OR_COUNT.findall(line))) for line in (expected, actual))
    return actual_numbers == pytest.approx(expected_numbers, rel=0.05)


def update_output(page, code, printed):
    """Rewrite the block `code` of `page` from the lines `printed`, and return the new block."""
    lines = [difflib.get_close_matches(line, printed, n=1, cutoff=0)[0].rstrip() for line in code.splitlines()]
    new_code = "".join(f"{line}\n" for line in lines)
    page.path.write_text(page.path.read_text("utf-8").replace(f"text\n{code}", f"text\n{new_code}"), "utf-8")
    return new_code


def run_page(page, directory):
    """Run a page's blocks in order. A `text` block lists lines that the block before it prints."""
    for language, code in page.blocks:
        if language != "text" and not INSTALLATION_BLOCK.search(code):
            printed = run_block(language, code, directory)
        elif language == "text":
            expected = update_output(page, code, printed) if os.environ.get("UPDATE_DOCS") else code
            for line in expected.splitlines():
                assert any(is_equivalent(line, actual) for actual in printed), "\n".join([line, "is not in", *printed])
    return printed


def list_missing_files(page, directory):
    """Return those of the relative paths in the text of `page` that are not in `directory`."""
    names = [span.content for span in page.spans if span.type == "code_inline"]
    paths = [name for name in names if re.fullmatch(r"\w+(/[\w.]+)+", name)]
    assert "run/report.html" in paths
    return [path for path in paths if not (directory / path).exists()]


@pytest.fixture(scope="module")
def tutorial(read_page, tmp_path_factory):
    """The directory in which the tutorial has been run."""
    directory = tmp_path_factory.mktemp("tutorial")
    run_page(read_page("docs/tutorial.md"), directory)
    return directory


def test_the_tutorial_writes_the_files_that_it_names(read_page, tutorial):
    assert list_missing_files(read_page("docs/tutorial.md"), tutorial) == []
    assert (tutorial / "coverage.png").exists()


def test_unknown_protein_tutorial_reaches_its_conclusions(read_page, shared_data, tmp_path, monkeypatch):
    monkeypatch.setenv("DATA", str(shared_data))
    page = read_page("docs/unknown-protein.md")
    run_page(page, tmp_path)
    assert list_missing_files(page, tmp_path) == []
    rows = list(csv.DictReader((tmp_path / "family/clusters.tsv").read_text().splitlines(), delimiter="\t"))
    largest_cluster = {row["description"] for row in rows if row["cluster"] == "1"}
    assert largest_cluster == {"DNA gyrase subunit B", "DNA topoisomerase 4 subunit B"}
    query_id = "AF-F4MNP9-F1-model_v4"
    tree = Phylo.read(tmp_path / "family/tree.nwk", "newick")
    topoisomerase_ids = [row["id"] for row in rows if re.search("topoisomerase|gyrase", row["description"])]
    assert tree.common_ancestor([query_id, *topoisomerase_ids]).count_terminals() == 4
    alignment = AlignIO.read(tmp_path / "family/alignment.fasta", "fasta")
    (query_row,) = (record.seq for record in alignment if record.id == query_id)
    columns = [column for column, letter in enumerate(query_row) if letter != "-"]
    assert [alignment[:, columns[number - 1]] for number in (11, 59, 61)] == ["EEEEEE", "DDDDDD", "DDDDDD"]


def test_readme_examples_run(read_page, tmp_path):
    shutil.copytree(DEMO / "targets", tmp_path / "structures")
    query = gemmi.read_structure(str(DEMO / "queries" / "1ldm_A.pdb.gz"))
    query.setup_entities()
    query.make_mmcif_document().write_file(str(tmp_path / "query.cif"))
    assert run_page(read_page("README.md"), tmp_path)[1].split()[:2] == ["0", "1i0z_A"]
    assert len(list((tmp_path / "run" / "export").glob("*/view.pml"))) == 1


def test_api_examples_run(read_page, tmp_path):
    """`download` needs the network and `train` takes hours, so their examples are left out."""
    blocks = [code for _, code in read_page("docs/api.md").blocks if not re.search(r"\.(download|train)\(", code)]
    assert "finished" in run_block("python", "".join(blocks), tmp_path)


@pytest.mark.parametrize("name", ["clusters", "commands", "results"])
def test_quick_commands_after_the_tutorial(read_page, tutorial, name):
    script = "".join(code for language, code in read_page(f"docs/{name}.md").blocks if language == "sh")
    commands = [match[0] for match in QUICK_COMMAND.finditer(script)]
    assert commands
    for command in commands:
        assert run_block("sh", command, tutorial)


@pytest.mark.parametrize("name", ["aligner", "dalilite"])
def test_engine_examples_run(read_page, name, tmp_path, request):
    if name == "dalilite":
        request.getfixturevalue("real_dalilite")
    for copy, original in ("a.pdb", "d1crj__"), ("b.pdb", "d1yeb__"):
        shutil.copy(DEMO / "targets" / f"{original}.pdb.gz", tmp_path / copy)
    (code,) = (code for language, code in read_page(f"docs/{name}.md").blocks if language == "python")
    assert float(run_block("python", code, tmp_path)[0].split()[0]) > 15
