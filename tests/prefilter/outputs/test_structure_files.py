import shutil
from dataclasses import replace

import gemmi
import numpy as np
import pytest
from Bio.PDB import MMCIFParser

import prefilter
from prefilter import InputError
from prefilter.outputs.atom_table import AtomTable, format_mmcif


def list_atoms(structure):
    sites = structure[0].all()
    return [
        (site.residue.name, site.atom.name, site.atom.element.name, site.atom.b_iso, site.atom.occ) for site in sites
    ]


def read_positions(structure):
    return np.array([site.atom.pos.tolist() for site in structure[0].all()])


def test_mmcif_has_the_atoms_that_gemmi_parses(targets):
    (chain,) = prefilter.info(targets / "d1crj__.pdb.gz")
    expected = gemmi.read_pdb_string(chain.atoms())
    sites = list(expected[0].all())
    for site, name in zip(sites, ["O5'", "'H", '"', "#1", "_", "C A"], strict=False):
        site.atom.name = name
    for site, position in zip(sites, [(-0.004, 0, 0.05), (-999.999, 9999.999, -1234.56)], strict=False):
        site.atom.pos = gemmi.Position(*position)
    atoms = AtomTable.from_pdb(expected.make_pdb_string())
    labels = [(number, "A") for number in range(-3, len(chain) - 3)]
    document = gemmi.cif.read_string(format_mmcif("x", "it's \"; #", atoms, chain.sequence, labels))
    actual = gemmi.make_structure_from_block(document.sole_block())
    assert list_atoms(actual) == list_atoms(expected)
    assert read_positions(actual) == pytest.approx(read_positions(expected), abs=1e-9)
    assert [(residue.seqid.num, residue.seqid.icode) for residue in actual[0][0]] == labels
    assert actual.info["_struct.title"] == "it's \"; #"


@pytest.mark.parametrize("suffix", ["cif", "pdb"])
def test_extracted_files_are_read_back_as_the_entries(database, tmp_path, cli, suffix):
    process = cli("extract", database.folder, "1A0L_A", "d1crj__:-3-60", "-o", tmp_path, "-f", suffix)
    assert "Wrote 2 files" in process.stdout
    expected = prefilter.info([f"{database.folder}:1A0L_A", f"{database.folder}:d1crj__:-3-60"])
    actual = list(prefilter.info(tmp_path))
    assert [chain.id for chain in actual] == ["1A0L_A", "d1crj___-3-60"]
    for chain, entry in zip(actual, expected, strict=True):
        assert (chain.sequence, chain.insertions) == (entry.sequence, entry.insertions)
        assert (chain.numbers.tolist(), chain.ca.tolist()) == (entry.numbers.tolist(), entry.ca.tolist())
        assert chain.atoms().count("ATOM") == entry.atoms().count("ATOM") > 7 * len(chain)


@pytest.mark.parametrize("suffix", ["cif", "pdb"])
@pytest.mark.usefixtures("inline")
def test_written_files_keep_the_plddt_of_predicted_models_only(targets, tmp_path, suffix):
    (experimental,) = prefilter.info(targets / "d1crj__.pdb.gz")
    predicted = replace(experimental, id="model", plddt=np.arange(len(experimental)) % 90 + 10, atoms=None)
    expected = predicted.plddt.tolist()
    prefilter.align(predicted, predicted, tmp_path / f"pair.{suffix}")
    assert [chain.plddt.tolist() for chain in prefilter.info(tmp_path / f"pair.{suffix}")] == [expected] * 2
    prefilter.align(predicted, experimental, tmp_path / f"mixed.{suffix}")
    assert [chain.plddt for chain in prefilter.info(tmp_path / f"mixed.{suffix}")] == [None] * 2
    database = prefilter.createdb(tmp_path / f"pair.{suffix}", tmp_path / "db", embed=False)
    (path,) = prefilter.extract(database, "pair:A:10-70", tmp_path / "entries", format=suffix).values()
    (region,) = prefilter.info(path)
    assert region.plddt.tolist() == predicted.plddt[(predicted.numbers >= 10) & (predicted.numbers <= 70)].tolist()


def test_biopython_reads_an_extracted_file(database, tmp_path):
    (chain,) = prefilter.info(f"{database.folder}:1emd_A")
    path = prefilter.extract(database, "1emd_A", tmp_path)["1emd_A"]
    residues = MMCIFParser().get_structure("x", path)[0]["A"]
    assert np.array([residue["CA"].coord for residue in residues]) == pytest.approx(chain.ca)


def test_extracted_file_names_are_distinct_and_inside_the_directory(special_run, special_ids, tmp_path):
    paths = prefilter.extract(special_run.folder / "db", special_ids, tmp_path)
    assert list(paths) == special_ids
    assert sorted(paths.values()) == sorted(tmp_path.glob("*.cif"))


@pytest.mark.parametrize(
    ("ids", "file_format", "message"),
    [(["1emd_A", "1emd"], "cif", "'1emd' is not among"), ([], "cif", "none given"), ("1emd_A", "sdf", "cif or pdb")],
)
def test_invalid_extraction_writes_nothing(database, tmp_path, ids, file_format, message):
    with pytest.raises(InputError, match=message):
        prefilter.extract(database, ids, tmp_path / "out", format=file_format)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("suffix", ["pdb", "cif"])
def test_superposed_pair_has_the_reported_rmsd(targets, tmp_path, cli, suffix):
    paths = targets / "1emd_A.pdb.gz", targets / "5mdh_A.pdb.gz"
    assert "RMSD" in cli("align", *paths, "-o", tmp_path / f"pair.{suffix}").stdout
    pair = prefilter.align(*prefilter.info(paths))
    query, target = prefilter.info(tmp_path / f"pair.{suffix}")
    assert (query.id, target.id) == ("pair:A", "pair:B")
    assert query.ca.tolist() == pair.query.chain.ca.tolist()
    query_indices, target_indices = pair.alignment.pairs
    rmsd = np.linalg.norm(query.ca[query_indices] - target.ca[target_indices]) / np.sqrt(pair.alignment.lali)
    assert rmsd == pytest.approx(pair.alignment.rmsd, abs=0.002)
    assert target.atoms().count("ATOM") > 7 * len(target)


def test_chain_without_atoms_is_written_with_its_plddt(targets, tmp_path):
    (chain,) = prefilter.info(targets / "d1crj__.pdb.gz")
    plddt = np.arange(len(chain)) % 101
    prefilter.align(chain, replace(chain, ca=chain.ca + 30, atoms=None, plddt=plddt), tmp_path / "pair.pdb")
    residues = gemmi.read_structure(str(tmp_path / "pair.pdb"))[0]["B"]
    assert [atom.b_iso for residue in residues for atom in residue] == plddt.tolist()
    assert np.array([residue[0].pos.tolist() for residue in residues]) == pytest.approx(chain.ca, abs=0.002)


@pytest.mark.parametrize(("name", "message"), [("a.pdb", "is one of the aligned files"), ("a.tsv", "must end in")])
def test_invalid_output_file_is_rejected(targets, tmp_path, name, message):
    source = shutil.copy(targets / "d1crj__.pdb.gz", tmp_path / "a.pdb")
    with pytest.raises(InputError, match=message):
        prefilter.align(f"{source}:1-90", targets / "d1yeb__.pdb.gz", tmp_path / name)
    assert source.read_bytes() == (targets / "d1crj__.pdb.gz").read_bytes()


@pytest.mark.parametrize("suffix", ["cif", "pdb"])
def test_align_replaces_only_an_earlier_output(targets, tmp_path, suffix):
    query = targets / "d1crj__.pdb.gz"
    path = tmp_path / f"pair.{suffix}"
    path.touch()
    for residue_count in 60, 80:
        prefilter.align(query, f"{targets / 'd1lfma_.pdb.gz'}:1-{residue_count}", path)
        assert [len(chain) for chain in prefilter.info(path)] == [108, residue_count]
    other_text = path.read_text().partition("\n")[2]
    path.write_text(other_text)
    with pytest.raises(InputError, match="is not an earlier output"):
        prefilter.align(query, query, path)
    assert path.read_text() == other_text
