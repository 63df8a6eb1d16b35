import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

from dali_wrappers import NativeEngine, prepare
from prefilter import InputError, inputs
from prefilter.embedders.graph import SHIPPED_WEIGHTS
from prefilter.shipped import DEMO
from prefilter.storage import parquet
from prefilter.tokens import model, network_file
from prefilter.tokens.forward import TokenTensors
from prefilter.tokens.layout import TOKEN_WIDTH
from prefilter.tokens.model import TokenModel, open_token_model
from prefilter.tokens.scan import scan_all

MODEL = TokenModel()
NAMES = ["d1crj__", "d1kyow_", "d1lfma_", "1adz_model1", "1A0L_A", "1AO5_A", "1CGH_A"]


@pytest.fixture(scope="module")
def chains():
    sources = [source for name in NAMES for source in inputs.find_sources(DEMO / "targets" / f"{name}.pdb.gz")]
    return [prepare(entry.chain) for entry in inputs.read_searchable_chains(sources)[0]]


@pytest.fixture(scope="module")
def query_tokens(chains):
    return MODEL.encode_batch(chains, as_queries=True)


@pytest.fixture(scope="module")
def target_tokens(chains):
    return MODEL.encode_batch(chains)


def test_scores_predict_log_z(chains, query_tokens, target_tokens):
    scores = MODEL.score_all(query_tokens, target_tokens).ravel()
    z = np.array([alignment.z for alignment in NativeEngine().align(list(product(chains, chains)))])
    assert scores[z < 2].max() < np.log(4) < scores[z >= 8].min()
    assert np.abs(scores[z >= 8] - np.log(z[z >= 8])).mean() < 0.4


def test_tokens_do_not_depend_on_batch(chains, target_tokens):
    np.testing.assert_array_equal(MODEL.encode_batch(chains[4:1:-1]).rows, target_tokens.take([4, 3, 2]).rows)


def test_one_pass_over_many_chains_differs_only_by_rounding(chains, query_tokens):
    batched = MODEL.encode_batch(chains, "cpu:0", as_queries=True)  # any device but "cpu" takes the GPU's path
    assert np.abs(batched.rows.astype(int) - query_tokens.rows).max() <= 1


def test_scores_do_not_depend_on_position_or_orientation(chains, query_tokens, target_tokens):
    moved = [chain._replace(chain=replace(chain.chain, ca=chain.chain.ca[:, [1, 2, 0]] + 500)) for chain in chains]
    expected = MODEL.score_all(query_tokens, target_tokens)
    np.testing.assert_allclose(MODEL.score_all(query_tokens, MODEL.encode_batch(moved)), expected, atol=0.05)


def test_scores_are_identical_by_every_route(query_tokens, monkeypatch):
    scores = MODEL.score_all(query_tokens, MODEL.background)
    assert scores.dtype == np.float32
    np.testing.assert_array_equal(scores * 256 % 1, 0)
    rows = np.random.default_rng(0).integers(scores.shape, size=(200, 2)).T
    np.testing.assert_array_equal(MODEL.score_pairs(query_tokens, MODEL.background, *rows), scores[tuple(rows)])
    monkeypatch.setattr(model, "MAX_BLOCK_PAIRS", 4)
    np.testing.assert_array_equal(MODEL.score_all(query_tokens, MODEL.background.take([9, 3])), scores[:, [9, 3]])


@torch.no_grad()
def test_scores_match_the_pair_score_that_is_trained(query_tokens, target_tokens):
    sides = [
        TokenTensors(None, torch.tensor(tokens.headers[:, :TOKEN_WIDTH]).float(), torch.tensor(tokens.counts))
        for tokens in (query_tokens, target_tokens)
    ]
    alignment_scores = torch.tensor(scan_all(query_tokens, target_tokens))
    pairs = torch.ones_like(alignment_scores).nonzero().T
    expected = network_file.load_network(MODEL.path).pair_score(alignment_scores.flatten(), *sides, pairs)
    np.testing.assert_allclose(MODEL.score_all(query_tokens, target_tokens).ravel(), expected, atol=0.002)


def test_degenerate_chain_has_finite_scores(chains, query_tokens):
    collapsed = prepare(replace(chains[0].chain, ca=np.zeros_like(chains[0].chain.ca)))
    assert np.isfinite(MODEL.score_all(query_tokens, MODEL.encode_batch([collapsed]))).all()


def test_empty_sets_give_empty_scores(query_tokens):
    empty = MODEL.encode_batch([])
    assert MODEL.score_all(query_tokens, empty).shape == (len(query_tokens), 0)
    assert MODEL.score_all(empty, MODEL.background).shape == (0, 256)
    assert MODEL.score_pairs(query_tokens, empty, [], []).shape == (0,)


def test_invalid_rows_are_refused(query_tokens, target_tokens):
    with pytest.raises(IndexError):
        MODEL.score_pairs(query_tokens, target_tokens, [len(query_tokens)], [0])
    with pytest.raises(ValueError, match="same shape"):
        MODEL.score_pairs(query_tokens, target_tokens, [0, 1], [0])


def test_scoring_does_not_import_torch():
    code = (
        "import sys; from prefilter.tokens.model import TokenModel; model = TokenModel();"
        "model.score_all(model.background.take([0]), model.background); assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False, timeout=300).returncode == 0


def test_pickle_leaves_out_cached_arrays():
    assert len(MODEL.background) == 256
    assert len(pickle.dumps(MODEL)) < 1000
    assert pickle.loads(pickle.dumps(MODEL)).fingerprint == MODEL.fingerprint


def test_shipped_model_was_trained_on_train_split_only(shared_data):
    table = parquet.read_table(shared_data / "afdb-diverse.parquet", ["id", "sequence", "split"]).to_pydict()
    was_trained_on = MODEL.was_trained_on(table["id"], table["sequence"])
    splits = np.array(table["split"])
    assert was_trained_on[splits == "train"].all()
    assert not was_trained_on[np.isin(splits, ["tune", "calibrate", "test"])].any()


def test_model_opens_by_name_directory_or_file(tmp_path):
    path = shutil.copy(MODEL.path, tmp_path)
    assert {open_token_model(name).fingerprint for name in ("Tokens", tmp_path, path)} == {MODEL.fingerprint}


@pytest.mark.parametrize(
    ("path", "message"),
    [("missing", "no such token model"), (DEMO, "no such token model"), (SHIPPED_WEIGHTS, "is not the output of")],
)
def test_other_files_are_refused(path, message):
    with pytest.raises(InputError, match=message):
        open_token_model(path)


def test_circular_scan_scores_a_permuted_chain_as_the_chain_itself(make_tokens):
    targets = make_tokens([40])
    header, *tokens = targets.rows
    permuted = targets.from_arrays([np.array([header, *tokens[15:], *tokens[:15]])])
    expected = MODEL.score_all(targets, targets)
    assert MODEL.score_all(permuted, targets) < expected
    assert MODEL.score_all(permuted, targets, circular=True) == expected
