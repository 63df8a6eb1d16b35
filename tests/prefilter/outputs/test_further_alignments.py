"""The outputs for several alignments with one target, and for a circular permutation."""

import re
from dataclasses import replace

import gemmi
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from Bio import AlignIO

import prefilter
from dali_wrappers import Alignment
from prefilter.alignment.hit_rows import build_hit_row
from prefilter.inputs.chain_objects import make_object_entry
from prefilter.outputs.chain_database import write_database
from prefilter.outputs.coordinates import Model, write_models
from prefilter.outputs.pair_text import format_pair_lines

LENGTH = 108
CUT = 40
SHIFT = np.array([60.0, 0, 0])
PERMUTED_BLOCKS = [[CUT, 0, 30], [CUT + 32, 32, LENGTH - CUT - 32], [0, LENGTH - CUT, CUT]]
ALIGNMENTS = [
    Alignment(np.array(PERMUTED_BLOCKS, np.int32), 20.0, 900.0, 0.0, np.eye(3), np.zeros(3)),
    Alignment(np.array([[0, LENGTH, LENGTH]], np.int32), 19.0, 800.0, 0.0, np.eye(3), -SHIFT),
]


@pytest.fixture(scope="module")
def chains(targets):
    """A query, and a target that is a permuted copy of it followed by a shifted copy."""
    (query,) = prefilter.info(targets / "d1crj__.pdb.gz")
    target = replace(
        query,
        id="tandem",
        sequence=query.sequence[CUT:] + query.sequence[:CUT] + query.sequence,
        ca=np.vstack([np.roll(query.ca, -CUT, axis=0), query.ca + SHIFT]),
        numbers=np.arange(2 * LENGTH) + 1,
        insertions=" " * 2 * LENGTH,
        atoms=None,
    )
    return query, target


@pytest.fixture(scope="module")
def tandem_run(chains, tmp_path_factory):
    """A run whose hits are replaced by `ALIGNMENTS`, so that the expected output does not depend on the aligner."""
    directory = tmp_path_factory.mktemp("tandem")
    write_database([make_object_entry(chains[1])], directory / "db")
    run = prefilter.search(chains[0], directory / "db", directory / "run", exhaustive=True, workers=1)
    (row,) = run.table.to_pylist()
    rows = [row | build_hit_row(*chains, alignment) for alignment in ALIGNMENTS]
    table = pa.Table.from_pylist(rows, run.table.schema).append_column("alignment_number", pa.array([1, 2]))
    pq.write_table(table, run.folder / "hits.parquet")
    return run


@pytest.fixture(scope="module")
def stacked_rows(chains):
    sequence = chains[0].sequence
    return [sequence, f"{sequence[: CUT + 30]}--{sequence[CUT + 32 :]}", sequence]


def test_exports_have_every_alignment(tandem_run, chains, stacked_rows, tmp_path):
    directory = prefilter.export(tandem_run, "fasta,a3m,m8,dali,cif", tmp_path, regions=True)
    records = AlignIO.read(directory / "d1crj__.fasta", "fasta")
    assert [record.id for record in records] == ["d1crj__", "tandem", "tandem#2"]
    assert [str(record.seq) for record in records] == stacked_rows
    assert (directory / "d1crj__.a3m").read_text().splitlines()[3].replace("-", "").upper() == chains[0].sequence
    assert [line.split("\t")[2:10] for line in (directory / "hits.m8").read_text().splitlines()] == [
        ["100.0", "66", "0", "2", "41", "108", "1", "68"],
        ["100.0", "40", "0", "0", "1", "40", "69", "108"],
        ["100.0", "108", "0", "0", "1", "108", "109", "216"],
    ]
    identity_lines = re.findall("^ident .*", (directory / "d1crj__.txt").read_text(), re.MULTILINE)
    assert "".join(identity_lines).count("|") == 2 * LENGTH - 2
    permuted, copy = prefilter.info([directory / "d1crj__" / f"hit_tandem{suffix}.cif" for suffix in ("", "_2")])
    assert np.roll(permuted.ca, CUT, axis=0) == pytest.approx(chains[0].ca, abs=0.002)
    assert copy.ca == pytest.approx(chains[0].ca, abs=0.002)


def list_row_ends(lines):
    return [(words[1], words[3]) for words in map(str.split, lines) if words[:1] == ["Query"] and len(words) == 4]


def test_report_shows_every_alignment(report_opener, tandem_run, chains, stacked_rows):
    prefilter.report(tandem_run)
    page = report_opener(tandem_run)
    assert [text.strip() for text in page.get_texts("#hits .note span")] == ["permuted", "copy", "match 2"]
    assert page.get_texts("#stack td") == stacked_rows[1:]
    page["#hits .z"].click()
    terminal_lines = list(format_pair_lines(*chains, ALIGNMENTS[0]))
    assert "Circular permutation, with the query cut before residue 36" in terminal_lines
    expected = [("36", "95"), ("96", "103"), ("-5", "35")]
    assert list_row_ends(page.get_texts("#alignment")[0].splitlines()) == list_row_ends(terminal_lines[2:]) == expected


def test_align_prints_and_writes_each_copy_of_a_domain(chains, tmp_path):
    query, target = chains
    tandem = replace(target, sequence=2 * query.sequence, ca=np.vstack([query.ca - SHIFT, query.ca + SHIFT]))
    pair = prefilter.align(query, tandem, tmp_path / "pair.cif", max_alignments=3)
    assert sorted(hit["blocks"] for hit in pair.hits) == [[[0, 0, LENGTH]], [[0, LENGTH, LENGTH]]]
    assert repr(pair).count("identity 100%") == 2
    _, *copies = gemmi.read_structure(str(tmp_path / "pair.cif"))[0]
    assert [copy.name for copy in copies] == ["B", "C"]
    for copy, hit in zip(copies, pair.hits, strict=True):
        positions = np.array([residue[0].pos.tolist() for residue in copy])
        assert positions[hit["blocks"][0][1] :][:LENGTH] == pytest.approx(query.ca, abs=0.01)


def test_align_finds_a_circular_permutation(chains, targets, tmp_path, cli):
    query, target = chains
    permutant = replace(query, sequence=target.sequence[:LENGTH], ca=target.ca[:LENGTH], atoms=None)
    write_models([Model.from_chain("permutant", permutant)], tmp_path / "permutant.cif")
    printed = cli("align", targets / "d1crj__.pdb.gz", tmp_path / "permutant.cif", "--circular").stdout
    assert "cut before residue 36" in printed
    assert f"aligned {LENGTH}" in printed
