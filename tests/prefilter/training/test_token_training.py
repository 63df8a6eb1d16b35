import numpy as np
import pytest
import torch

import prefilter
from dali_wrappers import NativeEngine
from prefilter import InputError
from prefilter.shipped import DEMO
from prefilter.tokens.forward import TokenTensors
from prefilter.tokens.layout import MAX_TOKEN, TOKEN_WIDTH
from prefilter.tokens.model import TokenModel
from prefilter.tokens.scan import scan_all
from prefilter.tokens.token_set import TokenSet
from prefilter.training import checkpoints, corpus, token_alignment, token_data, token_training
from prefilter.training.muon import Muon

NAMES = ["d1crj__", "d1kyow_", "d1lfma_", "1adz_model1"]
STEPS = 5


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    paths = [DEMO / "targets" / f"{name}.pdb.gz" for name in NAMES]
    database = prefilter.createdb(paths, tmp_path_factory.mktemp("db"), embed=False, workers=1)
    return {"inputs": database.folder, "model": "tokens", "steps": STEPS, "pairs": 96, "workers": 1}


@pytest.fixture(scope="module")
def examples(arguments):
    return corpus.list_examples("own", arguments["inputs"].glob("shards/*"), {})


@pytest.fixture(scope="module")
def data(examples):
    return token_data.expand_examples(examples, {}, 0, lambda *_: None)


@pytest.fixture(scope="module", autouse=True)
def short_rounds():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(token_training, "BLOCKS_PER_ROUND", 2)
        monkeypatch.setattr(checkpoints, "CHECKPOINT_INTERVAL", 2)
        yield


@pytest.fixture(scope="module")
def model(arguments, tmp_path_factory):
    return prefilter.train(**arguments, out=tmp_path_factory.mktemp("trained"))


def make_token_tensors(counts, generator):
    values = generator.integers(-MAX_TOKEN, MAX_TOKEN + 1, (sum(counts), TOKEN_WIDTH))
    rows = np.hstack([values, generator.integers(20, size=(sum(counts), 2))])
    return TokenTensors(torch.tensor(rows, dtype=torch.float32, requires_grad=True), None, torch.tensor(counts))


def convert_to_token_set(tokens):
    chains = tokens.rows.detach().to(torch.int8).split(tokens.counts.tolist())
    return TokenSet.from_arrays([np.pad(rows.numpy(), ((1, 0), (0, 0))) for rows in chains])


def test_training_aligns_as_the_scan_does():
    generator = np.random.default_rng(0)
    queries = make_token_tensors([1, 30, 12], generator)
    targets = make_token_tensors([25, 2], generator)
    scores = token_alignment.align_tokens(queries, targets, torch.ones(3, 2).nonzero().T)
    assert scores.view(3, 2).tolist() == scan_all(*map(convert_to_token_set, (queries, targets))).tolist()


def test_gradient_is_that_of_the_alignment_score():
    generator = np.random.default_rng(0)
    queries = make_token_tensors([30], generator)
    targets = make_token_tensors([25], generator)
    score = token_alignment.align_tokens(queries, targets, torch.zeros(2, 1, dtype=torch.long))
    score.backward()
    # Along a fixed path, the score is linear in the query's values and in all gap costs.
    query_terms = queries.rows * queries.rows.grad
    path_sum = query_terms.sum() + (targets.rows * targets.rows.grad)[:, TOKEN_WIDTH:].sum()
    match_count = queries.rows.grad[:, :TOKEN_WIDTH].any(dim=1).sum().item()
    assert query_terms[:, TOKEN_WIDTH:].sum() < 0
    assert path_sum.item() - 64 * match_count == pytest.approx(score.item(), abs=match_count / 2)


def test_muon_matches_torch():
    generator = torch.Generator().manual_seed(0)
    ours = [torch.randn(shape, generator=generator, requires_grad=True) for shape in [(8, 20), (20, 8), (8, 20)]]
    theirs = [matrix.detach().clone().requires_grad_() for matrix in ours]
    optimizers = [Muon(ours, 0.1, 0.5, 0.9), torch.optim.Muon(theirs, 0.1, 0.5, 0.9, adjust_lr_fn="match_rms_adamw")]
    for _ in range(3):
        for first, second in zip(ours, theirs, strict=True):
            first.grad = torch.randn(first.shape, generator=generator)
            second.grad = first.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs, atol=0.004, rtol=0)


def test_stored_labels_are_the_aligners(model, data):
    paths = list(model.path.parent.glob("blocks/*.parquet"))
    assert len(paths) == 3
    block = token_data.read_block(paths[0])
    plan = block.plan
    pairs = [(data.chains[plan.queries[query]], data.chains[plan.targets[target]]) for query, target in plan.pairs.T]
    for alignment, z, sample in zip(NativeEngine().align(pairs), block.z, block.residue_pairs, strict=True):
        assert z == np.float32(alignment.z)
        if z >= token_data.MIN_SAMPLED_Z:
            assert set(map(tuple, sample.tolist())) <= set(map(tuple, alignment.pairs.T.tolist()))


def test_steps_on_one_block_reduce_its_loss(model, data):
    trainer = token_training.TokenTrainer(token_training.load_network(TokenModel().path), data, 4, "cpu")
    trainer.step = 1000
    block = token_data.read_block(min(model.path.parent.glob("blocks/*.parquet")))
    losses = [trainer.run_step(block, 0, np.random.default_rng(0))[0] for _ in range(4)]
    assert losses[-1] < losses[0]


def test_model_records_its_training_chains_and_those_of_its_base(model, examples):
    sequences = list(corpus.read_sequences(examples))
    assert model.was_trained_on([""] * 5, [*sequences, "OTHER"]).tolist() == [True] * 4 + [False]
    assert np.isin(TokenModel().sequence_hashes, model.sequence_hashes).all()
    assert model.fingerprint != TokenModel().fingerprint


def test_background_holds_the_whole_training_chains(model, examples):
    expected = model.encode_batch(corpus.load_chains(examples))
    assert sorted(model.background.rows.tolist()) == sorted(expected.rows.tolist())


@pytest.mark.parametrize("last_step", [1, 4])
def test_interrupted_run_resumes_to_the_same_weights(arguments, model, tmp_path, last_step):
    def interrupt(stage, done, total):
        if (stage, done) == ("train", last_step):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        prefilter.train(**arguments, out=tmp_path, progress=interrupt)
    assert prefilter.train(**arguments, out=tmp_path).fingerprint == model.fingerprint


@pytest.mark.parametrize("change", [{"labels": "a.tsv"}, {"embedder": "esm2"}, {"bfloat16": True}, {"model": "token"}])
def test_options_of_other_models_are_refused(arguments, tmp_path, change):
    with pytest.raises(InputError, match="--model"):
        prefilter.train(**arguments | change, out=tmp_path)
