import os

import numpy as np
import pytest

import prefilter
from prefilter import InputError
from prefilter.annotation.calibration_file import load_calibration
from prefilter.annotation.score_tables import read_scores, restore_score_scale
from prefilter.inputs.tables import read_table


def format_m8_row(query, target, bits, identity=0.1):
    return f"{query}\t{target}\t{identity}\t100\t0\t0\t1\t100\t1\t100\t1E-5\t{bits}\n"


@pytest.mark.parametrize(
    ("text", "column", "scores"),
    [
        ("query\ttarget\tscore\nq\ta\t9\nq\tb\t-4\nq\ta\t2\n", "score", [9, -4]),
        ("\ufeffMy search\r\n\r\nTarget;Query;EValue\r\nb;q;1e-3\r\na;q;1E-30\r\n", "evalue", [1e-30, 1e-3]),
        ('"query";"target";"z"\nq;a;12,5\nq;b;3,125\n', "z", [12.5, 3.125]),
        ("query,target,distance\nq,b,0.9\nq,a,0.2\n", "distance", [0.2, 0.9]),
        ("# a comment\n" + format_m8_row("q", "b", 40) + "\n" + format_m8_row("q", "a", 90), "bits", [90, 40]),
        ("q,EC:1.1.1.1/0.2,EC:2.7.1.1/0.9\r\n", "distance", [0.2, 0.9]),
    ],
)
def test_each_format_ranks_the_better_pair_higher(tmp_path, text, column, scores):
    (tmp_path / "scores").write_bytes(text.encode())
    table = read_scores(tmp_path / "scores")
    assert (table.score_name, table.query_ids, table.pairs.target.tolist()) == (column, ["q"], [0, 1])
    assert table.pairs.score[0] > table.pairs.score[1]
    assert restore_score_scale(column, table.pairs.score).tolist() == pytest.approx(scores, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\tb\t3\n", "needs a header with query, target and one of"),
        ("query\ttarget\tz\na\tb\t3\na\tc\tNaN\n", "line 3: the z 'NaN' must be a number"),
        ("query;target;z\na;b;1,234\n", "line 2: the z '1,234' must be a number"),
        ("query\ttarget\tz\n\tb\t3\n", "line 2 has no query"),
        (format_m8_row("a", "b", 3) + "a\tc\t0.3\n", "line 2 has 3 columns"),
        ("q,EC:1.1.1.1/0.2\nr,1.1.1.1\n", "line 2: '1.1.1.1' is not in CLEAN's format"),
    ],
)
def test_bad_table_is_rejected_with_its_cause(tmp_path, text, message):
    (tmp_path / "scores").write_text(text)
    with pytest.raises(InputError, match=message):
        read_scores(tmp_path / "scores")


@pytest.fixture
def table_directory(tmp_path):
    """Thirty labels with four entries each. The first two are close homologs, and Foldseek misses the last."""
    labels = ["id,label"]
    rows = []
    for family in range(30):
        names = [f"e{family}-{member}" for member in range(4)]
        labels += [f'{name},"=<b>{family}"' for name in names]
        for query in names[:3]:
            rows.append(format_m8_row(f"{query}.pdb", f"e{(family + 1) % 30}-2.pdb", 20))
            for target in names[:3]:
                is_close = query == target or {query, target} == set(names[:2])
                rows.append(
                    format_m8_row(f"{query}.pdb", f"{target}.pdb", *((500, 0.9) if is_close else (100 + family, 0.2)))
                )
    (tmp_path / "labels.csv").write_text("\n".join(labels))
    (tmp_path / "known.m8").write_text("".join(rows))
    (tmp_path / "new.m8").write_text(
        format_m8_row("<i>sure", "e7-0", 300) + format_m8_row("tie", "e1-0", 110) + format_m8_row("tie", "e2-0", 110)
    )
    return tmp_path


def test_calibrate_and_annotate_from_foldseeks_tables(cli, table_directory):
    label_option = "--labels", table_directory / "labels.csv"
    result = cli(
        "calibrate",
        "--scores",
        table_directory / "known.m8",
        *label_option,
        "-o",
        table_directory / "calibration",
        "--splits",
        5,
    )
    assert "Calibrated on 60 labeled queries in known.m8" in result.stdout, result.stderr
    calibration = load_calibration(table_directory / "calibration")
    assert calibration.hits.score.max() == 129
    assert calibration.unscored_fraction == pytest.approx((1 / 2 + 1 / 3) / 2)

    result = cli(
        "annotate",
        "--scores",
        table_directory / "new.m8",
        *label_option,
        "--calibration",
        table_directory / "calibration",
        "-o",
        table_directory / "r",
    )
    assert "1 of 2 queries have a label" in result.stdout, result.stderr
    rows = read_table(table_directory / "r" / "annotations.tsv", ["query", "label", "bits", "rival_bits"]).values()
    assert list(rows) == [("<i>sure", "=<b>7", "300", ""), ("tie", "", "110", "110")]
    assert "\t'=<b>7\t" in (table_directory / "r" / "annotations.tsv").read_text()
    page = (table_directory / "r" / "report.html").read_text()
    assert "&lt;i&gt;sure" in page
    assert not any(markup in page for markup in ["<i>", "<b>", "<script", "http:", "https:"])


def test_one_table_calibrates_and_annotates_but_rejects_an_unreachable_fnr(table_directory):
    scores_path = table_directory / "both.m8"
    scores_path.write_text((table_directory / "known.m8").read_text() + (table_directory / "new.m8").read_text())
    options = {"scores": scores_path, "labels": table_directory / "labels.csv", "out": table_directory / "run"}
    assert prefilter.annotate(**options).calls["label"].fillna("").tolist() == ["=<b>7", ""]
    with pytest.raises(InputError, match=r"41\.7% of the calibration queries' true hits have no score"):
        prefilter.annotate(**options, fnr=0.1)


def test_cleans_targets_serve_as_labels(tmp_path):
    lines = [f"q{n},EC:1.1.1.{n}/{n / 100},EC:2.1.1.{n}/9\n" for n in range(1, 41)]
    (tmp_path / "clean.csv").write_text("".join(lines))
    (tmp_path / "labels.tsv").write_text("id\tlabel\n" + "".join(f"q{n}\t1.1.1.{n}\n" for n in range(2, 41)))
    run = prefilter.annotate(scores=tmp_path / "clean.csv", labels=tmp_path / "labels.tsv", out=tmp_path / "run")
    assert run.calls[["query", "label", "distance"]].to_dict("records") == [
        {"query": "q1", "label": "1.1.1.1", "distance": 0.01}
    ]
    assert np.all(load_calibration(run.folder).call_correct_levels == 4)


def test_another_programs_scores_keep_their_digits(tmp_path):
    scores_path = tmp_path / "scores.csv"
    scores_path.write_text("query,target,score\na,b,0.9\nq,a,0.8712\nq,b,0.8649\n")
    labels_path = tmp_path / "labels.csv"
    labels_path.write_text("id,label\na,x\nb,y\n")
    run = prefilter.annotate(scores=scores_path, labels=labels_path, out=tmp_path / "run")
    assert read_table(run.folder / "annotations.tsv", ["score", "rival_score"]) == {2: ("0.8712", "0.8649")}


def test_calibrate_on_with_no_matching_id_is_rejected(table_directory):
    ids_path = table_directory / "ids.txt"
    ids_path.write_text("other\n")
    with pytest.raises(InputError, match="--calibrate-on: none of its ids, such as 'other'"):
        prefilter.annotate(
            scores=table_directory / "known.m8",
            labels=table_directory / "labels.csv",
            calibrate_on=ids_path,
            out=table_directory / "r",
        )


def test_pipe_is_rejected_because_it_cannot_be_read_twice(tmp_path):
    os.mkfifo(tmp_path / "scores")
    with pytest.raises(InputError, match="is a pipe"):
        read_scores(tmp_path / "scores")
