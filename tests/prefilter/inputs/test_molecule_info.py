"""What a chain carries beside its coordinates: its molecule's name, its organism and its pLDDT."""

import gemmi
import pytest

import prefilter

PDB_HEADER = """\
TITLE     A COMPLEX OF TWO PROTEINS
COMPND    MOL_ID: 1;
COMPND   2 MOLECULE: SELENOCYSTEINE BETA-
COMPND   3 LYASE, LARGE
COMPND   4 SUBUNIT;
COMPND   5 CHAIN: C, A;
COMPND   6 MOL_ID: 2;
COMPND   7 MOLECULE: CYTOCHROME C;
COMPND   8 CHAIN: B
SOURCE    MOL_ID: 1;
SOURCE   2 ORGANISM_SCIENTIFIC: BOS TAURUS;
SOURCE   3 ORGANISM_TAXID: 9913, 562;
SOURCE   4 EXPRESSION_SYSTEM_TAXID: 469008;
SOURCE   5 MOL_ID: 2;
SOURCE   6 SYNTHETIC: YES
"""
MMCIF_TABLES = """
_struct.title 'A complex'
loop_ _entity.id _entity.pdbx_description 1 'Lyase, large subunit' 2 ?
loop_ _entity_poly.entity_id _entity_poly.pdbx_strand_id 1 C,A 2 B
_entity_src_nat.entity_id 1
_entity_src_nat.pdbx_organism_scientific 'Bos taurus'
_entity_src_nat.pdbx_ncbi_taxonomy_id 9913
_ma_target_ref_db_details.target_entity_id 2
_ma_target_ref_db_details.organism_scientific 'Homo sapiens'
_ma_target_ref_db_details.ncbi_taxonomy_id ?
"""


@pytest.fixture
def atom_lines(cytochrome):
    return [line for line in cytochrome.splitlines(keepends=True) if line.startswith("ATOM")]


@pytest.fixture
def two_chains(atom_lines):
    return "".join(line[:21] + chain_id + line[22:] for chain_id in "AB" for line in atom_lines)


def read_info(path):
    return [(chain.description, chain.organism, chain.taxon_id) for chain in prefilter.info(path)]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_pdb_header_names_each_chain(two_chains, tmp_path, line_end):
    (tmp_path / "x.pdb").write_text(PDB_HEADER + two_chains, newline=line_end)
    assert read_info(tmp_path / "x.pdb") == [
        ("SELENOCYSTEINE BETA-LYASE, LARGE SUBUNIT", "BOS TAURUS", 9913),
        ("CYTOCHROME C", "", None),
    ]


def test_mmcif_entities_name_each_chain_and_the_title_is_the_default(two_chains, tmp_path, inline):
    groups = gemmi.MmcifOutputGroups(False)
    groups.atoms = groups.block_name = groups.auth_all = True
    text = gemmi.read_pdb_string(two_chains).make_mmcif_document(groups).as_string()
    (tmp_path / "x.cif").write_text(text + MMCIF_TABLES)
    database = prefilter.createdb(tmp_path / "x.cif", tmp_path / "db", embed=False)
    expected = [("Lyase, large subunit", "Bos taurus", 9913), ("A complex", "Homo sapiens", None)]
    assert read_info(tmp_path / "x.cif") == read_info(database) == expected


def test_only_a_predicted_model_has_plddt_and_a_database_keeps_it(atom_lines, tmp_path, inline):
    text = "".join(f"{line[:60]}{int(line[22:26]) % 100 + 0.4:6.2f}{line[66:]}" for line in atom_lines)
    for name in ("AF-P00044-F1-model_v4.pdb", "crystal.pdb"):
        (tmp_path / name).write_text(text)
    database = prefilter.createdb(tmp_path.glob("*.pdb"), tmp_path / "db", embed=False)
    part, crystal = prefilter.info([f"{database.folder}:AF-P00044-F1-model_v4:11-60", f"{database.folder}:crystal"])
    assert part.plddt.tolist() == list(range(11, 61))
    assert crystal.plddt is None
