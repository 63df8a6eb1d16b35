"""Archives, path lists, Foldcomp and Foldseek databases, and `.dat` directories."""

import lzma
import os
import shutil
import subprocess
import tarfile
import tracemalloc

import foldcomp
import numpy as np
import pytest

import prefilter
from prefilter import InputError
from prefilter.database import read_chains
from prefilter.inputs import SourceIndex, find_sources, format_dispatch, read_searchable_chains
from prefilter.inputs import foldcomp as foldcomp_reader
from tests.prefilter.inputs.helpers import convert_to_mmcif, read_inputs, write_archive

ARCHIVE_NAMES = ["a.tar", "a.tar.gz", "a.TGZ", "a.zip"]


@pytest.mark.parametrize("name", ARCHIVE_NAMES)
def test_an_archive_accounts_for_every_member(tmp_path, cytochrome, zinc_finger_pdb, name):
    members = [
        ("./a/x.pdb", cytochrome),
        ("b/x.pdb", zinc_finger_pdb),
        ("é y.ent.gz", zinc_finger_pdb),
        ("notes.txt", "text"),
    ]
    members += [
        ("empty.pdb", ""),
        ("__MACOSX/a/._x.pdb", "\0"),
        (".hidden.pdb", zinc_finger_pdb),
        ("../up.pdb", zinc_finger_pdb),
    ]
    path = write_archive(tmp_path / name, members)
    chains, skipped = read_inputs(path)
    assert {name: len(chain) for name, chain in chains.items()} == {"a/x.pdb": 103, "b/x.pdb": 30, "é y": 30, "up": 30}
    assert skipped.keys() == {"notes.txt", "empty"}
    assert [len(chain) for chain in read_inputs(f"{path}:b/x.pdb:A:134-170")[0].values()] == [26]
    assert list(tmp_path.iterdir()) == [path]
    with pytest.raises(InputError, match="has no entry 'z'"):
        read_inputs(f"{path}:z")


def test_two_formats_of_a_name_are_one_entry_only_if_they_hold_one_structure(tmp_path, cytochrome, zinc_finger_pdb):
    members = {"same.pdb": zinc_finger_pdb, "differ.pdb": zinc_finger_pdb, "bad.cif": "", "bad.pdb": zinc_finger_pdb}
    members |= {"same.cif": convert_to_mmcif(zinc_finger_pdb), "differ.cif": convert_to_mmcif(cytochrome)}
    chains, skipped = read_inputs(
        write_archive(tmp_path / "a.tar", [*members.items(), ("twice.pdb", zinc_finger_pdb), ("twice.pdb", cytochrome)])
    )
    assert {name: len(chain) for name, chain in chains.items()} == {
        "same": 30,
        "differ.pdb": 30,
        "differ.cif": 103,
        "bad": 30,
        "twice": 30,
        "twice#2": 103,
    }
    assert skipped == {"same": "is the same structure as same.pdb", "bad": "the file is empty"}


@pytest.mark.parametrize("name", ARCHIVE_NAMES)
def test_a_truncated_archive_is_an_error_at_any_offset(tmp_path, zinc_finger_pdb, name):
    path = write_archive(tmp_path / name, [(f"{i}.pdb", zinc_finger_pdb) for i in range(3)])
    complete_data = path.read_bytes()
    second_header_offset = list(find_sources(path))[1].offset - tarfile.BLOCKSIZE
    for size in [0, 100, len(complete_data) // 2, second_header_offset if name == "a.tar" else len(complete_data) - 4]:
        path.write_bytes(complete_data[:size])
        with pytest.raises(InputError, match="is it truncated"):
            SourceIndex(path)


def test_unsupported_archive_content_is_reported(tmp_path, zinc_finger_pdb):
    (tmp_path / "a.tar.xz").write_bytes(lzma.compress(bytes(1024)))
    with pytest.raises(InputError, match="decompress it"):
        SourceIndex(tmp_path / "a.tar.xz")
    path = write_archive(tmp_path / "a.tar", [("x.pdb", zinc_finger_pdb)])
    with tarfile.open(path, "a") as archive:
        link = tarfile.TarInfo("link.pdb")
        link.type = tarfile.SYMTYPE
        link.linkname = "x.pdb"
        archive.addfile(link)
    assert read_inputs(path)[1] == {"link": "is a link or a special file"}
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(InputError, match="another archive follows"):
        SourceIndex(path)


def test_names_in_a_zip_archive_are_utf_8(tmp_path, zinc_finger_pdb):
    path = write_archive(tmp_path / "a.zip", [("name.pdb", zinc_finger_pdb)])
    data = path.read_bytes()
    path.write_bytes(data.replace(b"name", "éé".encode()))
    assert list(read_inputs(path)[0]) == ["éé"]
    path.write_bytes(data.replace(b"name", "éééé".encode("cp437")))
    with pytest.raises(InputError, match="is not UTF-8; extract the archive"):
        read_inputs(path)


def test_workers_seek_in_a_gzipped_archive(tmp_path, cytochrome, cytochrome_chain, monkeypatch):
    monkeypatch.setattr("prefilter.ingest.builder.SHARD_SIZE", 2)
    rng = np.random.default_rng(0)
    members = [pair for i in range(3) for pair in [(f"{i}.png", rng.bytes(2**21)), (f"{i}.pdb", cytochrome)]]
    path = write_archive(tmp_path / "a.tgz", members)
    database = prefilter.createdb(path, tmp_path / "db", embed=False, workers=1)
    assert (len(database.shards), len(database), database.skipped_count) == (3, 3, 3)
    (index,) = (database.folder / "archives").iterdir()
    last_chain = read_chains(database.get_shard_path(database.shards[-1]), [0])[0].chain
    assert (last_chain.id, last_chain.atoms()) == ("2", cytochrome_chain.atoms())
    write_archive(path, members[1:] + members[:1])
    with pytest.raises(InputError, match="has changed"):
        last_chain.atoms()
    assert index.exists()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("paths.txt", "sub/a b.pdb\n{0}/c.pdb:A\nnone.pdb\n"),
        ("paths", '\ufeff# mine\r\n\r\n"sub/a b.pdb" \r\n./c.pdb\r\nnone.pdb'),
        ("paths.csv", "Path,comment\nsub,x\nc.pdb,\nnone.pdb,\nc.pdb,again\n"),
        ("paths.csv", "My models\nid;Path\nfirst;sub/a b.pdb\n#second;gone.pdb\n;c.pdb\nlast;none.pdb\n"),
        ("paths.tsv", "\tfile\tcomment\n0\tsub\tx, y\n1\tc.pdb\t\n2\tnone.pdb\n"),
        ("paths.txt", "Files\nsub\nc.pdb\tcomment\nnone.pdb\n"),
    ],
)
def test_a_list_of_paths(tmp_path, zinc_finger_pdb, name, text):
    (tmp_path / "sub").mkdir()
    for file in ["sub/a b.pdb", "c.pdb"]:
        (tmp_path / file).write_text(zinc_finger_pdb)
    (tmp_path / name).write_bytes(text.format(tmp_path).encode())
    chains, skipped = read_inputs(tmp_path / name)
    assert (list(chains), skipped) == (["a b", "c"], {"none": "No such file or directory"})


@pytest.mark.parametrize("name", ["loop_1", "_a", "HETATM", "CRYST1", "FCMP1"])
def test_a_listed_path_may_begin_like_a_structure(tmp_path, zinc_finger_pdb, name):
    (tmp_path / f"{name}.pdb").write_text(zinc_finger_pdb)
    (tmp_path / "paths.txt").write_text(f"{name}.pdb\n")
    assert list(read_inputs(tmp_path / "paths.txt")[0]) == [name]


def test_a_relative_path_in_a_list_must_be_unambiguous(tmp_path, zinc_finger_pdb, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lists = tmp_path / "lists"
    lists.mkdir()
    (lists / "paths.txt").write_text("x.pdb\n")
    (tmp_path / "x.pdb").write_text(zinc_finger_pdb)
    assert list(read_inputs("lists/paths.txt")[0]) == ["x"]
    (lists / "x.pdb").write_text(zinc_finger_pdb)
    with pytest.raises(InputError, match="write the full path"):
        read_inputs("lists/paths.txt")
    (lists / "paths.txt").write_text(zinc_finger_pdb)
    assert list(read_inputs("lists/paths.txt")[0]) == ["paths.txt"]


@pytest.mark.parametrize("name", ["x.pdb", "x", "x.fcz"])
@pytest.mark.parametrize("side_extension", [".index", ".lookup", ".source"])
def test_a_stray_side_file_does_not_make_a_database(tmp_path, zinc_finger_pdb, name, side_extension):
    (tmp_path / name).write_bytes(
        foldcomp.compress("x", zinc_finger_pdb) if name == "x.fcz" else zinc_finger_pdb.encode()
    )
    (tmp_path / f"{name}{side_extension}").write_text("0\t0\t100\n")
    for input_path in tmp_path, tmp_path / name:
        assert {name: len(chain) for name, chain in read_inputs(input_path)[0].items()} == {"x": 30}


def test_a_foldcomp_database_is_never_read_as_its_first_record(write_foldcomp, zinc_finger_pdb):
    path = write_foldcomp(dict.fromkeys("ab", foldcomp.compress("x", zinc_finger_pdb)))
    path.with_suffix(".lookup").unlink()
    with pytest.raises(InputError, match=r"fc\.lookup: is missing"):
        read_inputs(path.parent)
    path.with_suffix(".index").unlink()
    chains, skipped = read_inputs(path)
    assert (chains, skipped["fc"][:30]) == ({}, "holds several Foldcomp records")


def test_foldcomp_records_are_read_as_gemmi_reads_them(shared_data):
    for source in list(find_sources(shared_data / "afdb-mixed" / "afdb_mixed"))[::40]:
        record = source.read_bytes()
        text = foldcomp_reader.decompress_record(record)
        np.testing.assert_equal(
            tuple(format_dispatch.parse_source(record, source)), tuple(format_dispatch.parse_source(text, source))
        )


def test_a_foldcomp_record_keeps_its_title_chain_and_numbers(write_foldcomp, zinc_finger_pdb):
    title = "a long title " * 9
    (source,) = find_sources(write_foldcomp({"x": foldcomp.compress(title, zinc_finger_pdb.replace(" A 1", " Q 1"))}))
    content = format_dispatch.parse_source(source.read_bytes(), source)
    assert content.title.replace(" ", "") == title.replace(" ", "")
    assert content.chains["Q"].numbers.tolist() == list(range(130, 160))


@pytest.mark.parametrize(
    "text",
    ["query\ttarget\tz\na\tb\t9\n", "My hits\nQuery\tTarget\na\tb\n", "id\tlabel\na\tb\n", "query\tlabel\na\tb\n"],
)
def test_a_table_of_ids_is_not_a_list_of_paths(tmp_path, text):
    (tmp_path / "hits.tsv").write_text(text)
    with pytest.raises(InputError, match=r"hits\.tsv: is a table of ids, .* expected structure files"):
        prefilter.matrix(tmp_path / "hits.tsv", tmp_path / "out")


def test_reading_foldcomp_records_does_not_leak_memory(write_foldcomp, cytochrome_chain):
    (source,) = find_sources(write_foldcomp({"x": foldcomp.compress("x", cytochrome_chain.atoms())}))
    size = len(read_searchable_chains([source])[0][0].chain.atoms())
    tracemalloc.start()
    for _ in range(20):
        read_searchable_chains([source])[0][0].chain.atoms()
    retained_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert retained_bytes < 2 * size


@pytest.mark.parametrize(("release", "is_owned"), [("1.0.0", False), ("1.1.0", False), ("1.1.0", True)])
def test_no_reference_that_foldcomp_owns_is_dropped(zinc_finger_pdb, monkeypatch, release, is_owned):
    record = foldcomp.compress("x", zinc_finger_pdb)
    owned = []
    dropped = []

    def decompress_stub(_):
        owned.append(zinc_finger_pdb.lower())
        return "x", owned[-1] if is_owned else owned.pop()

    monkeypatch.setattr(foldcomp, "decompress", decompress_stub)
    monkeypatch.setattr(foldcomp_reader, "version", lambda _: release)
    monkeypatch.setattr(foldcomp_reader, "_has_reference_leak", foldcomp_reader._has_reference_leak.__wrapped__)
    monkeypatch.setattr("ctypes.pythonapi.Py_DecRef", dropped.append)
    assert (foldcomp_reader.decompress_record(record), dropped) == (zinc_finger_pdb.lower().encode(), [])


def test_a_foldcomp_title_keeps_its_accents(write_foldcomp, zinc_finger_pdb):
    assert (
        read_inputs(write_foldcomp({"x": foldcomp.compress("protéine", zinc_finger_pdb)}))[0]["x"].description
        == "protéine"
    )


@pytest.fixture
def foldseek_directory(recorded_directory, tmp_path):
    return shutil.copytree(recorded_directory / "foldseek", tmp_path / "foldseek")


def test_foldseek_coordinates_as_floats(foldseek_directory, cytochrome_chain):
    chain = read_inputs(foldseek_directory / "floats")[0]["d1lfma_"]
    assert chain.sequence == cytochrome_chain.sequence
    np.testing.assert_array_equal(chain.ca, cytochrome_chain.ca)


def test_an_incomplete_foldseek_database_is_reported(foldseek_directory):
    os.truncate(foldseek_directory / "steps_ca", 10)
    chains, skipped = read_inputs(foldseek_directory / "steps")
    assert not chains
    assert "truncated" in skipped["d1lfma_"]
    (foldseek_directory / "steps_ca.dbtype").write_bytes((101 | 1 << 31).to_bytes(4, "little"))
    with pytest.raises(InputError, match="steps_ca: is compressed"):
        read_inputs(foldseek_directory / "steps")
    for path in foldseek_directory.glob("steps_ca*"):
        path.unlink()
    with pytest.raises(InputError, match="steps_ca: is missing"):
        read_inputs(foldseek_directory / "steps")


@pytest.mark.parametrize(("variable", "relative_path"), [("DALILITE_BIN", "dat"), ("FOLDSEEK_BIN", "foldseek/steps")])
def test_the_programs_still_write_what_was_recorded(recorded_directory, tmp_path, variable, relative_path):
    if not os.path.exists(os.environ.get(variable, "")):  # noqa: PTH110 - an empty Path exists
        pytest.skip(f"needs the program: set {variable}")
    environment = {"DALILITE_BIN": "", "FOLDSEEK_BIN": ""} | {variable: os.environ[variable]}
    subprocess.run(
        [recorded_directory / "make.sh", tmp_path], env=os.environ | environment, check=True, capture_output=True
    )
    regenerated, expected = (
        {name: chain.ca for name, chain in read_inputs(root / relative_path)[0].items()}
        for root in (tmp_path, recorded_directory)
    )
    np.testing.assert_equal(regenerated, expected)


def test_a_dat_file_gives_letters_numbers_and_its_compound(recorded_directory, tmp_path):
    text = (recorded_directory / "dat" / "2sdfA.dat").read_text()
    text = text.replace("KPVSLSYRCPC", "KPVSLSYRaPb")
    text = text.replace('-compnd   " ', '-compnd   " MOLECULE: SDF-1;')
    for old, new in [("1  A   1", "1  A-105"), ("2  A   2", "2  A1160"), ("3  A   3", "3  A160A")]:
        text = text.replace(f"-acc    {old}", f"-acc    {new}")
    (tmp_path / "2sdfA.dat").write_bytes(text.replace("\n", "\r\n").encode())
    chain = read_inputs(tmp_path)[0]["2sdfA"]
    assert (chain.sequence[:11], chain.description) == ("KPVSLSYRCPC", "SDF-1")
    assert (chain.numbers[:4].tolist(), chain.insertions[:4]) == ([-105, 1160, 1160, 4], "  A ")


@pytest.mark.parametrize(
    "text",
    ["P1\t1lfm\nP2\t1LFM\n", "\ufeffaccession,id\r\n\r\nP1,1lfm,comment\r\n", '"P1";"1lfm"', "P1  1lfm\nP1 1lfm"],
)
def test_an_id_table(recorded_directory, tmp_path, caplog, text):
    directory = shutil.copytree(recorded_directory / "dat", tmp_path / "dat")
    shutil.copy(directory / "1lfmA.dat", directory / "1lfmB.dat")
    table = tmp_path / "ids"
    table.write_bytes(text.encode())
    assert list(read_inputs(directory, id_table=table)[0]) == ["P1", "P1:B", "2sdfA"]
    assert "has no name for 1 .dat files, such as 2sdfA.dat" in caplog.text


@pytest.mark.parametrize(
    ("text", "reason"),
    [("P1\t1lfm\nP2\t1lfm\n", "to both 'P1' and 'P2'"), ("1lfm\tP00025\n", "no row"), ("P1\t1lfm\nP2\n", "line 2")],
)
def test_a_wrong_id_table_is_refused(recorded_directory, tmp_path, text, reason):
    table = tmp_path / "ids"
    table.write_text(text)
    with pytest.raises(InputError, match=reason):
        read_searchable_chains(find_sources(recorded_directory / "dat", id_table=table))


def test_several_processes_list_the_same_chains(queries, database, tmp_path, monkeypatch):
    (tmp_path / "empty.pdb").touch()
    inputs = [queries, database.folder, tmp_path / "empty.pdb"]

    def list_contents():
        return [
            item if hasattr(item, "cause") else (item.id, item.ca.tolist(), item.atoms())
            for item in prefilter.info(inputs)
        ]

    expected = list_contents()
    monkeypatch.setattr("prefilter.api.info.MIN_SOURCES_PER_PROCESS", 20)
    monkeypatch.setattr("prefilter.ingest.input_sources._BATCH_SIZE", 2)
    assert list_contents() == expected
    assert len(expected) == 50
