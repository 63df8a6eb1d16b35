from functools import partial

from prefilter.execution.isolation import isolate_in_subprocess, map_isolated


def test_subprocess_ignores_modules_in_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "prefilter.py").write_text("raise SystemExit(1)\n")
    monkeypatch.chdir(tmp_path)
    with isolate_in_subprocess(60):
        assert list(map_isolated(partial(map, abs), [-1, -2], lambda item, reason: reason)) == [1, 2]
