import csv
import json
import re
import shutil
import subprocess
from dataclasses import replace

import gemmi
import numpy as np
import pytest
from Bio import Align, AlignIO, SearchIO

import prefilter
from dali_wrappers.alignment import expand_blocks
from prefilter import InputError
from prefilter.api.export import FORMATS
from prefilter.outputs.coordinates import Model, write_models
from prefilter.outputs.names import DaliCodes, assign_file_stems
from prefilter.results.run import read_query_chains

QUERY_ID = "1TRN_A"


@pytest.fixture(scope="module")
def export_directory(exhaustive, tmp_path_factory):
    return prefilter.export(exhaustive.folder, FORMATS, tmp_path_factory.mktemp("export"))


@pytest.fixture(scope="module")
def hits(exhaustive):
    return exhaustive.top(QUERY_ID, 100)


@pytest.fixture(scope="module")
def chains(queries, targets):
    return {chain.id: chain for chain in prefilter.info([queries, targets])}


def get_aligned_indices(hit):
    return expand_blocks(np.array(hit["blocks"], np.int32))


def read_ca(path):
    return np.array([residue["CA"][0].pos.tolist() for residue in gemmi.read_structure(str(path))[0][0]])


def read_residue_labels(path):
    return [str(residue.seqid) for residue in gemmi.read_structure(str(path))[0][0]]


def assert_reported_rmsd(hit, query_ca, target_ca):
    query_indices, target_indices = get_aligned_indices(hit)
    rmsd = np.sqrt(np.mean(np.sum((query_ca[query_indices] - target_ca[target_indices]) ** 2, axis=1)))
    assert rmsd == pytest.approx(hit["rmsd"], abs=0.002)


@pytest.mark.parametrize("suffix", ["pdb", "cif"])
def test_superposed_files_give_the_reported_rmsd(export_directory, hits, chains, suffix):
    query_path = export_directory / QUERY_ID / f"query.{suffix}"
    query_ca = read_ca(query_path)
    for hit in hits[:20]:
        target_path = query_path.with_stem(f"hit_{hit['target']}")
        assert_reported_rmsd(hit, query_ca, read_ca(target_path))
        chain = chains[hit["target"]]
        expected = [f"{number}{code}".strip() for number, code in zip(chain.numbers, chain.insertions, strict=True)]
        assert read_residue_labels(target_path) == expected
    assert gemmi.read_structure(str(query_path))[0].count_atom_sites() > 7 * len(query_ca)


def test_transrot_matrices_give_the_reported_rmsd(export_directory, hits, chains):
    rows = re.findall(r'^-matrix .*U\(\d,\.\)(.*)"$', (export_directory / f"{QUERY_ID}.txt").read_text(), re.MULTILINE)
    for hit, matrix in zip(hits, np.array([row.split() for row in rows], float).reshape(-1, 3, 4), strict=True):
        assert_reported_rmsd(hit, chains[QUERY_ID].ca, chains[hit["target"]].ca @ matrix[:, :3].T + matrix[:, 3])


def test_biopython_reads_the_stacked_alignments(export_directory, hits, chains):
    fasta_path = export_directory / f"{QUERY_ID}.fasta"
    records = AlignIO.read(fasta_path, "fasta")
    assert [record.id for record in records] == [QUERY_ID, *(hit["target"] for hit in hits)]
    a3m_rows = fasta_path.with_suffix(".a3m").read_text().splitlines()[3::2]
    for hit, record, a3m_row in zip(hits, records[1:], a3m_rows, strict=True):
        sequence = chains[hit["target"]].sequence
        query_indices, target_indices = get_aligned_indices(hit)
        expected = {column: sequence[index] for column, index in zip(query_indices, target_indices, strict=True)}
        assert {column: letter for column, letter in enumerate(record.seq) if letter != "-"} == expected
        assert re.sub("[a-z]", "", a3m_row) == record.seq
        assert a3m_row.replace("-", "").upper() == sequence[target_indices[0] : target_indices[-1] + 1]
    assert Align.read(fasta_path, "fasta").shape == (len(hits) + 1, len(chains[QUERY_ID]))


def test_biopython_reads_the_m8(export_directory, hits, exhaustive):
    results = SearchIO.to_dict(SearchIO.parse(export_directory / "hits.m8", "blast-tab"))
    assert list(results) == list(exhaustive.summary["queries"])
    for hit, (hsp,) in zip(hits, results[QUERY_ID], strict=True):
        query_indices, target_indices = get_aligned_indices(hit)
        assert (hsp.hit_id, hsp.bitscore) == (hit["target"], round(hit["z"], 2))
        assert hsp.query_range == (query_indices[0], query_indices[-1] + 1)
        assert hsp.hit_range == (target_indices[0], target_indices[-1] + 1)
        assert (hsp.aln_span, hsp.ident_pct) == (hit["lali"], round(hit["identity"], 3))
        assert hsp.gapopen_num == sum(np.count_nonzero(np.diff(side) > 1) for side in (query_indices, target_indices))
        assert hsp.ident_pct * hsp.aln_span / 100 == pytest.approx(hit["lali"] - hsp.mismatch_num, abs=0.01)


def run_pymol_script(script_path, work_directory):
    """Return the C-alpha atoms of each object, as rows of x, y, z and whether the atom is colored."""
    executable = shutil.which("pymol")
    if not executable:
        pytest.skip("needs PyMOL")
    dump_script = work_directory / "dump.py"
    dump_script.write_text(
        "import json\natoms = {}\n"
        "cmd.iterate_state(1, 'name CA', 'atoms.setdefault(model, []).append([x, y, z, color != gray])',"
        " space={'atoms': atoms, 'gray': cmd.get_color_index('grey80')})\n"
        "json.dump(atoms, open('atoms.json', 'w'))\n"
    )
    process = subprocess.run(
        [executable, "-cqk", script_path, dump_script],
        cwd=work_directory,
        env={"PATH": "/usr/bin:/bin", "HOME": str(work_directory)},
        capture_output=True,
        text=True,
        timeout=200,
        check=True,
    )
    assert "Error" not in process.stdout + process.stderr
    return {name: np.array(atoms) for name, atoms in json.loads((work_directory / "atoms.json").read_text()).items()}


def test_pymol_shows_the_superposition(exhaustive, tmp_path):
    """The cytochrome's numbering starts below zero."""
    output_directory = prefilter.export(exhaustive.folder, "pymol", tmp_path / "with space", top=4)
    for query_id in "d1cih__", QUERY_ID:
        objects = run_pymol_script(output_directory / query_id / "view.pml", tmp_path)
        assert len(objects) == 5
        for hit in exhaustive.top(query_id, 4):
            target_atoms = objects[f"hit_{hit['target']}"]
            assert target_atoms[:, 3].sum() == hit["lali"]
            if query_id != QUERY_ID:  # PyMOL sorts residues by number, which is not the order in trypsins.
                assert np.flatnonzero(target_atoms[:, 3]).tolist() == get_aligned_indices(hit)[1].tolist()
                assert_reported_rmsd(hit, objects["query"][:, :3], target_atoms[:, :3])


def test_ids_are_escaped_in_every_format(special_run, special_ids, tmp_path):
    directory = prefilter.export(special_run.folder, FORMATS, tmp_path / "out")
    assert all(re.fullmatch(r"[\w.]+", path.name, re.ASCII) for path in directory.rglob("[!.]*"))
    rows = list(csv.reader((directory / "hits.m8").read_text().splitlines(), delimiter="\t"))
    assert {len(row) for row in rows} == {12}
    assert {row[1] for row in rows} == {"'=1+1" if name == "=1+1" else name for name in special_ids}
    assert len(AlignIO.read(directory / "a_quit.fasta", "fasta")) == len(special_ids) + 1
    summary_lines = (directory / "a_quit.txt").read_text().split("\n\n")[0].splitlines()[3:]
    ids_by_code = dict(csv.reader((directory / "a_quit.ids.tsv").read_text().splitlines(), delimiter="\t"))
    assert len(summary_lines) == len(special_ids)
    assert all(line[42:].startswith(ids_by_code[line[7:11] + line[12]].lstrip("'")) for line in summary_lines)
    for line in (directory / "a_quit" / "view.cxc").read_text().splitlines():
        assert re.fullmatch(r"open (\w+)\.cif name \1|color last-opened #\w{6}|hide last-opened models|view", line)
    for suffix in "cif", "pdb":
        title = gemmi.read_structure(str(directory / "a_quit" / f"query.{suffix}")).info["_struct.title"]
        assert title.lower().startswith("a; quit </script>")
    assert len(run_pymol_script(directory / "a_quit" / "view.pml", tmp_path)) == len(special_ids) + 1


def test_file_stems_and_dali_codes_are_distinct():
    ids = ["1abc:A", "1abc_A", "1abcA", "1ABC", "0001A", "a b", "a/b", "A_B", "x" * 300, "x" * 301, "..", "é"]
    assert len({stem.lower() for stem in assign_file_stems(ids)}) == len(ids)
    codes = DaliCodes()
    assert [codes[name] for name in ids[:4]] == ["1abcA", "0001A", "0002A", "1ABCA"]
    assert len({codes[name] for name in ids}) == len(ids)
    assert {len(code) for code in codes.values()} == {5}


def test_queries_and_hits_can_be_selected(exhaustive, hits, tmp_path, cli):
    process = cli("export", exhaustive.folder, "-f", "M8, fasta", "--query", QUERY_ID, "--min-z", 35, "-o", tmp_path)
    assert process.returncode == 0
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == [f"{QUERY_ID}.fasta", "hits.m8"]
    assert 0 < len((tmp_path / "hits.m8").read_text().splitlines()) == sum(hit["z"] >= 35 for hit in hits) < len(hits)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"formats": "sam"}, "must be one of"), ({"queries": ["x"]}, "no query 'x'"), ({"top": 0}, "1 or more")],
)
def test_invalid_arguments_write_nothing(exhaustive, tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        prefilter.export(exhaustive.folder, out=tmp_path / "out", **{"formats": "m8"} | arguments)
    assert not (tmp_path / "out").exists()


def test_ca_atoms_are_written_if_the_source_file_is_missing(targets, tmp_path, caplog):
    source = shutil.copy(targets / "d1crj__.pdb.gz", tmp_path)
    run = prefilter.search(targets / "d1yeb__.pdb.gz", source, tmp_path / "run", exhaustive=True, workers=1)
    (tmp_path / "d1crj__.pdb.gz").unlink()
    directory = prefilter.export(run, "cif") / "d1yeb__"
    (hit,) = run.table.to_pylist()
    assert_reported_rmsd(hit, read_ca(directory / "query.cif"), read_ca(directory / "hit_d1crj__.cif"))
    assert "C-alpha atoms alone" in caplog.text
    # Another structure under the same id is rejected.
    shutil.copy(targets / "d1kyow_.pdb.gz", source)
    prefilter.createdb(source, run.folder / "db", embed=False, workers=1)
    with pytest.raises(InputError, match="'d1crj__' is gone or has changed"):
        prefilter.export(run.folder, "cif")


def test_second_export_removes_stale_hit_files(special_run, tmp_path):
    for top in 3, 1:
        prefilter.export(special_run.folder, "pdb", tmp_path, queries="a; quit", top=top)
        assert len(list(tmp_path.glob("*/hit_*"))) == top


def test_duplicate_residue_numbers_lose_no_residue(special_run, tmp_path):
    (query,) = read_query_chains(special_run, ["=1+1"]).values()
    query = query._replace(chain=replace(query.chain, numbers=query.chain.numbers % 50))
    write_models([Model.from_chain("query", query.chain)], tmp_path / "query.pdb")
    assert read_residue_labels(tmp_path / "query.pdb") == [str(index + 1) for index in range(len(query.chain))]


def test_several_processes_write_the_same_structures(exhaustive, export_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("prefilter.outputs.structure_files.MIN_STRUCTURES_PER_PROCESS", 1)
    prefilter.export(exhaustive, "pymol", tmp_path)
    expected_paths = [*export_directory.glob("*/*.cif"), *export_directory.glob("*/*.pml")]
    assert len(list(tmp_path.glob("*/*"))) == len(expected_paths) > 3
    for path in expected_paths:
        assert (tmp_path / path.relative_to(export_directory)).read_bytes() == path.read_bytes()


@pytest.mark.parametrize("suffix", ["pdb", "cif"])
def test_regions_run_from_the_first_aligned_residue_to_the_last(queries, targets, tmp_path, suffix):
    query = f"{queries}/1ldm_A.pdb.gz:20-160"
    run = prefilter.search(query, targets / "1emd_A.pdb.gz", tmp_path / "run", exhaustive=True, workers=1)
    (whole,) = prefilter.export(run, suffix, tmp_path / "whole").glob("*/hit_*")
    (region,) = prefilter.export(run, suffix, tmp_path / "region", regions=True).glob("*/hit_*")
    first, *_, last = get_aligned_indices(run.table.to_pylist()[0])[1]
    assert last - first < 200 < len(read_ca(whole))
    assert read_ca(region).tolist() == read_ca(whole)[first : last + 1].tolist()
    assert read_residue_labels(region) == read_residue_labels(whole)[first : last + 1]
