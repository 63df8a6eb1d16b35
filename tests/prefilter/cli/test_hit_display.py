import shutil
import sys

import pytest

import prefilter
from prefilter.cli.display.results import print_run


@pytest.mark.parametrize(("width", "has_organism"), [(80, False), (160, True)])
def test_names_fit_the_terminal(database, queries, tmp_path, inline, capsys, monkeypatch, width, has_organism):
    db = shutil.copytree(database.folder, tmp_path / "db")
    rows = [f"{chain.id},[bold]Lactate dehydrogenase {'x' * 80},Sus scrofa" for chain in prefilter.info(db)]
    (tmp_path / "names.csv").write_text("\n".join(["id,description,organism", *rows]))
    prefilter.createdb([], db, metadata=tmp_path / "names.csv")
    run = prefilter.search(queries / "1ldm_A.pdb.gz", db, exhaustive=True)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", str(width))
    print_run(run)
    lines = [line for line in capsys.readouterr().out.splitlines() if "[bold]Lactate dehydrogenase" in line]
    assert len(lines) == 5
    assert all(len(line) <= width and ("Sus scrofa" in line) == has_organism for line in lines)
