"""`createdb --metadata`, from the table to the hits."""

import gzip
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

import prefilter
from prefilter import InputError
from prefilter.database.metadata import Metadata

pytestmark = pytest.mark.usefixtures("inline")

IDS = ["AF-P00044-F1-model_v4", "AF-A0A0C5-2-F1-model_v6", "d1crj__"]
UNIPROT_TABLE = (
    "Entry\tEntry Name\tProtein names\tGene ID\tOrganism\tOrganism (ID)\tEC number\tLength\n"
    "P00044\tCYC1_YEAST\tCytochrome c (5'-form)\tCYC1\tSaccharomyces cerevisiae\t559292\t1.10\t109\n"
    "A0A0C5-2\tX_HUMAN\t=cmd()\t\tHomo sapiens\t9606\t3.4.21.4\t\n"
    "Q99999\tY_HUMAN\tNot in the database\t\tHomo sapiens\t9606\t\t5\n"
)


@pytest.fixture
def db(targets, tmp_path, inline):
    paths = [shutil.copy(targets / "d1crj__.pdb.gz", tmp_path / f"{name}.pdb.gz") for name in IDS]
    return prefilter.createdb(paths, tmp_path / "db", embed=False).folder


def attach_table(db, text, name="table.tsv"):
    """Return the stored columns in the order of `IDS`."""
    path = db.parent / name
    path.write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    database = prefilter.createdb([], db, metadata=path)
    return Metadata(database).get_rows(pa.chunked_array([IDS])).to_pydict()


def search_hits(db, queries):
    run = prefilter.search(queries / "d1cih__.pdb.gz", db, db.parent / "run", exhaustive=True)
    return run, {hit["target"]: hit for hit in run.table.to_pylist()}


def test_a_uniprot_download_names_the_hits(db, queries, tmp_path):
    attach_table(db, UNIPROT_TABLE, "uniprotkb.tsv.gz")
    run, hits = search_hits(db, queries)
    names = ["description", "organism", "taxon_id", "entry_name", "ec_number", "length"]
    assert [[hits[entry_id][name] for name in names] for entry_id in IDS] == [
        ["Cytochrome c (5'-form)", "Saccharomyces cerevisiae", 559292, "CYC1_YEAST", "1.10", 109],
        ["=cmd()", "Homo sapiens", 9606, "X_HUMAN", "3.4.21.4", None],
        ["", None, None, None, None, None],
    ]
    assert run.table.column_names[-6:] == run.summary["metadata_columns"]
    assert "\t'=cmd()\t" in (run.folder / "hits.tsv").read_text()
    filtered = prefilter.filter(run, "length > 100 and 'cytochrome' in protein_names", tmp_path / "filtered")
    assert filtered.table["target"].to_pylist() == IDS[:1]


def test_an_entry_that_is_read_as_an_input_has_its_name(db):
    attach_table(db, UNIPROT_TABLE)
    named, unnamed = prefilter.info([f"{db}:{IDS[0]}:1-50", f"{db}:{IDS[2]}"])
    assert (named.description, named.taxon_id, unnamed.taxon_id) == ("Cytochrome c (5'-form)", 559292, None)


def test_the_cluster_tables_are_read_by_their_file_names(db):
    name = "2-repId_isDark_nMem_repLen_avgLen_repPlddt_avgPlddt_LCAtaxId.tsv.gz"
    attach_table(db, "P00044\t0\t17\t109\t111.5\t96.06\t90\t2759\n", name)
    columns = attach_table(db, "A0A0C5-2\tP00044\t9606\n", "1-AFDBClusters-entryId_repId_taxId.tsv")
    assert columns["cluster_size"] == [17, None, None]
    assert columns["cluster_mean_length"] == [111.5, None, None]
    assert columns["cluster_taxon_id"] == [2759, None, None]
    assert (columns["representative"], columns["taxon_id"]) == ([None, "P00044", None], [None, 9606, None])


@pytest.mark.parametrize(
    "text",
    [
        "id\tMy value\nd1crj__\t1.5\n",
        '\ufeffMY VALUE,ID\r\n"1.5",d1crj__\r\n\r\n',
        "Exported today\n\nid;my_value;\nd1crj__;1.5;\nd1crj__;1.5;\nP00044;NA;\n",
    ],
)
def test_a_table_is_read_however_it_was_saved(db, text):
    assert attach_table(db, text) == {"my_value": [None, None, 1.5]}


def test_a_later_table_replaces_only_its_own_cells_and_the_most_specific_id_wins(db):
    attach_table(db, "id\ta\tb\nP00044\t1\t007\nd1crj__\t2\t8\n")
    columns = attach_table(db, "id\ta\nP00044\tgeneral\nAF-P00044-F1\tspecific\n")
    assert columns == {"a": ["specific", None, "2"], "b": ["007", None, "8"]}
    assert len(list((db / "metadata").iterdir())) == 1


def test_a_column_never_replaces_a_measurement(db, queries, tmp_path):
    attach_table(db, "id,z,class,taxon_id,probability\nd1crj__,0.12345,a,none given,1e-09\n")
    run, hits = search_hits(db, queries)
    hit = hits["d1crj__"]
    assert hit["z"] > 10
    assert [hit[f"metadata_{name}"] for name in ("z", "class", "taxon_id")] == [0.12345, "a", "none given"]
    filtered = prefilter.filter(run, "metadata_class = 'a'", tmp_path / "filtered")
    assert (filtered.folder / "hits.tsv").read_text().endswith("\t0.12345\ta\tnone given\t1e-9\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name\tvalue\nd1crj__\t1\n", "needs a header line with a column named id"),
        ("id\nd1crj__\n", "has no column besides id"),
        ("id\tvalue\n", "has no rows"),
        ("id\tvalue\nother\t1\n", "none of its ids, such as 'other', is among the database's"),
        ("id\tvalue\nd1crj__\t1\nd1crj__\t2\n", "lines 2 and 3 give 'd1crj__' different values of value"),
        ("id\ta b\ta-b\nd1crj__\t1\t2\n", "would both be named a_b"),
    ],
)
def test_an_invalid_table_is_rejected_and_changes_nothing(db, text, message):
    attach_table(db, "id\tvalue\nd1crj__\t5\n")
    manifest = (db / "manifest.json").read_bytes()
    with pytest.raises(InputError, match=message):
        attach_table(db, text)
    assert (db / "manifest.json").read_bytes() == manifest
    assert prefilter.verify(db)


def test_metadata_survives_added_entries_and_is_verified(db, targets, queries, caplog):
    attach_table(db, "id\tvalue\nd1crj__\t5\n")
    prefilter.createdb(targets / "d1lfma_.pdb.gz", db, add=True, embed=False)
    assert "new entries have no metadata" in caplog.text
    _, hits = search_hits(db, queries)
    assert (hits["d1crj__"]["value"], hits["d1lfma_"]["value"]) == (5, None)
    (path,) = (db / "metadata").iterdir()
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="damaged"):
        prefilter.verify(db)
    with pytest.raises(InputError, match="--metadata TABLE"):
        search_hits(db, queries)
    assert attach_table(db, "id\tother\nd1crj__\t6\n") == {"other": [None, None, 6]}


def test_a_database_of_the_first_release_takes_metadata(tmp_path):
    db = shutil.copytree(Path(__file__).parents[1] / "format-1" / "database", tmp_path / "db")
    chain = next(prefilter.info(db))
    (tmp_path / "names.csv").write_text(f"id,description\n{chain.id},A name\n")
    prefilter.createdb([], db, metadata=tmp_path / "names.csv")
    (hit,) = prefilter.search(chain, db, exhaustive=True).top(chain.id, 1)
    assert (hit["description"], hit["target_plddt"], hit["unit_lali"]) == ("A name", None, len(chain))
