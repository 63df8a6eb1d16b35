from dataclasses import replace

import numpy as np
import pytest

import prefilter
from dali_wrappers import Alignment, Failure, evaluate
from dali_wrappers.alignment import UnitPair
from prefilter.alignment.result_file import ResultFile
from prefilter.alignment.tasks import Batch, align_batch
from prefilter.database import read_chains, read_ids
from prefilter.results import ranking
from prefilter.results.ranking import HitOutputOptions, QueryRanking, write_ranked_hits
from prefilter.storage import parquet


class ScriptedEngine:
    """Gives each target the Z listed for it, or a failure for None."""

    def __init__(self, z_by_target):
        self.z_by_target = z_by_target
        self.aligned_targets = []

    def align(self, pairs):
        unit_pair = UnitPair(np.array([[0, 30]]), np.array([[0, 30]]), 10, 0.1)
        alignment = Alignment(np.array([[0, 0, 10]]), 0, 20, 0.1, np.eye(3), np.zeros(3), unit_pair)
        for _, (target, *_) in pairs:
            self.aligned_targets.append(target.id)
            z = self.z_by_target[target.id]
            yield Failure(target.id, "timed out") if z is None else replace(alignment, z=z)


@pytest.fixture
def align_scripted(database, tmp_path):
    """Aligns every entry with the first few, to the given Z-scores, and returns the ids and the engine."""
    shard = database.get_shard_path(database.shards[0])
    ids = read_ids(shard)

    def align(z_scores):
        engine = ScriptedEngine(dict(zip(ids, z_scores, strict=False)))
        align_batch(engine, Batch(shard, shard, range(len(z_scores))), 2.0, tmp_path / "result")
        return ids, engine

    return align


def rank_hits(ids, directory, min_z=2, max_hits=None, top=None, output_name=""):
    options = HitOutputOptions(min_z, 4, max_hits, top)
    return write_ranked_hits([(ids, [directory / "result"])], {}, options, directory / output_name)


def test_failures_are_reported_and_only_they_are_retried(align_scripted, tmp_path):
    ids, _ = align_scripted([9, None, 1])
    summary = rank_hits(ids, tmp_path)
    assert [failure.model_dump() for failure in summary.failures] == [
        {"chain": ids[1], "cause": "timed out", "pairs": len(ids)}
    ]
    assert summary.queries[ids[5]] == QueryRanking(elbow=None, hit_count=1, above_elbow_count=1, failed_count=1)
    _, engine = align_scripted([9, 5, 1])
    assert set(engine.aligned_targets) == {ids[1]}
    summary = rank_hits(ids, tmp_path)
    assert (summary.failures, summary.queries[ids[5]].hit_count) == ([], 2)


@pytest.mark.parametrize("limit", [{"min_z": 10.5}, {"top": 3}])
def test_elbow_ignores_the_query_itself_and_the_limits_on_listing(align_scripted, tmp_path, limit):
    ids, _ = align_scripted([500, 12, 11, 10, 3, 2.8, 2.6, 2.4, 2.2, 2.1, 2])
    summary = rank_hits(ids, tmp_path, max_hits=2, **limit)
    assert summary.queries[ids[0]] == QueryRanking(elbow=3, hit_count=3, above_elbow_count=3, failed_count=0)
    assert summary.queries[ids[-1]].elbow == 12
    assert len(parquet.read_table(tmp_path / "hits.parquet")) == 3 * len(ids)
    assert len((tmp_path / "hits.tsv").read_text().splitlines()) == 1 + 2 * len(ids)


def test_merging_in_small_groups_gives_the_same_table(align_scripted, tmp_path, monkeypatch):
    ids, _ = align_scripted([5, 7, 7, 3])
    rank_hits(ids, tmp_path, output_name="one")
    monkeypatch.setattr(ranking, "MAX_ROWS_IN_MEMORY", 10)
    rank_hits(ids, tmp_path, output_name="many")
    assert (tmp_path / "one" / "hits.tsv").read_text() == (tmp_path / "many" / "hits.tsv").read_text()


def test_a_pair_that_fails_at_two_relaxation_levels_is_counted_once(database, tmp_path):
    query, target = read_chains(database.get_shard_path(database.shards[0]), [0, 1]).values()
    paths = [tmp_path / "1", tmp_path / "2"]
    for level, path in enumerate(paths, start=1):
        results = ResultFile(path, 2)
        results.add_pair((query, target), Failure(target.chain.id, "timed out"), {"relaxation_level": level})
        results.write_rows()
    query_id = query.chain.id
    summary = write_ranked_hits([([query_id], paths)], {query_id: 2}, HitOutputOptions(2, 4, None), tmp_path)
    assert [failure.pair_count for failure in summary.failures] == [summary.queries[query_id].failed_count] == [1]


def test_ranking_by_probability_reorders_the_same_hits(database, queries, inline):
    options = {"exhaustive": True, "top": 12}
    by_z = prefilter.search(queries / "1ldm_A.pdb.gz", database, **options).hits
    hits = prefilter.search(queries / "1ldm_A.pdb.gz", database, rank_by="probability", **options).hits
    assert hits["p_superfamily"].is_monotonic_decreasing
    assert not hits["z"].is_monotonic_decreasing
    assert hits.sort_values("z", ascending=False)["target"].tolist() == by_z["target"].tolist()


def test_the_z_curve_and_export_do_not_assume_ranking_by_z(targets, queries, inline):
    run = prefilter.search(queries / "1ldm_A.pdb.gz", targets, rank_by="probability", exhaustive=True, top=12)
    hits = run.hits
    assert run.plot_z().axes[0].lines[0].get_ydata().tolist() == sorted(hits["z"], reverse=True)
    min_z = hits["z"][hits["z"].diff() > 0].iloc[0]  # The row before it has a lower Z.
    expected = hits["target"][hits["z"] >= min_z].tolist()
    assert hits["target"][: len(expected)].tolist() != expected
    directory = prefilter.export(run, "m8", top=len(expected), min_z=min_z)
    assert [line.split("\t")[1] for line in (directory / "hits.m8").read_text().splitlines()] == expected


def test_only_takes_a_list_of_ids(database, queries, inline):
    query = queries / "1ldm_A.pdb.gz"
    run = prefilter.search(query, database, only=iter(["1emd_A", "5mdh_A"]), exhaustive=True)
    assert set(run.hits["target"]) == {"1emd_A", "5mdh_A"}
    assert run.summary["only"] == {"path": None, "entries": 2}
    with pytest.raises(prefilter.InputError, match=r"only: item 1: '1EMD_A' .* did you mean '1emd_A'"):
        prefilter.search(query, database, only=["5mdh_A", "1EMD_A"], exhaustive=True)


def test_further_alignments_are_rows_of_their_own(database, tmp_path):
    query, *targets = read_chains(database.get_shard_path(database.shards[0]), range(4)).values()
    results = ResultFile(tmp_path / "result", 2)
    for target, z_scores in zip(targets, [(20, 9, 3), (12,), (5, 4.5)], strict=True):
        first, *others = (replace(evaluate(query, target, [(0, 20 * i, 20)]), z=z) for i, z in enumerate(z_scores))
        results.add_pair((query, target), replace(first, further=tuple(others)), {"prefilter_score": z_scores[0]})
    results.write_rows()
    options = HitOutputOptions(4, 4, None, top=2, optional_columns=["alignment_number"])
    write_ranked_hits([([query.chain.id], [tmp_path / "result"])], {}, options, tmp_path)
    hits = parquet.read_table(tmp_path / "hits.parquet").to_pydict()
    assert (hits["z"], hits["alignment_number"], hits["covered"]) == ([20, 12, 9], [1, 1, 2], [True, True, False])
    assert (hits["blocks"][2], hits["prefilter_score"][2]) == ([[0, 20, 20]], 20)
