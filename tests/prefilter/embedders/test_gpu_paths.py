"""The code that a GPU runs, with the CPU as the device."""

import os
import subprocess
import sys
from pathlib import Path

import faiss
import numpy as np
import pytest
import torch

import prefilter
from prefilter import InputError, PrefilterError, devices
from prefilter.database import read_chains
from prefilter.database.vectors import QUANTIZATION_STEPS, Vectors
from prefilter.embedders import EMBEDDERS, GraphEmbedder, batches, graph_network
from prefilter.embedders.contact_graph import NEIGHBOR_COUNT, STRIDE
from prefilter.embedders.head import Head
from prefilter.execution.isolation import isolate_in_subprocess
from prefilter.filters.embedding import compute_capped_similarities, compute_similarities
from prefilter.ingest.features import write_feature_file
from prefilter.inputs.fasta import Record
from prefilter.settings import Settings

GRAPH = EMBEDDERS["graph"]
ESM = EMBEDDERS["esm2"]
REPOSITORY_ROOT = Path(prefilter.__file__).parents[1]

FAKE_GPU = "cpu:0"
"""torch runs this device on the CPU, but any name other than "cpu" selects the batched code."""


@pytest.fixture(scope="module")
def chains(database):
    (shard,) = database.shards
    return list(read_chains(database.get_shard_path(shard), range(shard.entry_count)).values())


@pytest.fixture
def gpu_calls(monkeypatch, inline):
    """Runs tasks in this process on `FAKE_GPU`. The list gains an item for each task that opens the GPU."""
    calls = []

    def open_gpu():
        calls.append(FAKE_GPU)
        return FAKE_GPU

    monkeypatch.setattr(devices, "count_gpus", lambda: 1)
    monkeypatch.setattr(devices, "open_gpu", open_gpu)
    return calls


def read_vectors(database):
    (shard,) = database.shards
    return Vectors.read_files(database.get_feature_paths(shard, GRAPH.fingerprint))


def assert_all_close(actual_arrays, expected_arrays):
    for actual, expected in zip(actual_arrays, expected_arrays, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4, strict=True)


def test_a_batch_of_chains_matches_single_chains(chains):
    shortest = min(chains, key=lambda prepared: len(prepared.chain))
    assert len(shortest.chain) < STRIDE * NEIGHBOR_COUNT, "one chain must need padding edges"
    assert_all_close(GRAPH.embed_chains(chains, FAKE_GPU), GRAPH.embed_chains(chains))
    for batch in ([shortest], [shortest, shortest], [chains[0]]):
        assert_all_close(GRAPH.embed_chains(batch, FAKE_GPU), GRAPH.embed_chains(batch))


def test_a_batch_of_sequences_matches_single_sequences():
    records = [Record("x", ("MKVLAAGIW" * 120)[:length]) for length in (1, 45, 1030)]
    head = Head(Path("head"), ESM)
    random = np.random.default_rng(0)
    shapes = {"mean": 320, "whiten": (320, 8), "direct": (8, 4), "hidden": (8, 6), "bias": 6, "out": (6, 4)}
    vars(head)["weights"] = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    for embedder, batch in [(ESM, records), (head, records[:2])]:
        assert embedder.runs_on_gpu
        expected = [embedder.embed_record(record)[None] for record in batch]
        assert_all_close(embedder.embed_batch(batch, FAKE_GPU), expected)


def test_a_batch_with_the_language_model_creates_every_tensor_on_the_given_device(chains, tmp_path):
    metadata = GRAPH.metadata | {"language_model": True}
    network = graph_network.Network(language=True)
    graph_network.save_network(network, tmp_path / "weights", metadata, np.empty(0, np.uint64))
    embedder = GraphEmbedder("custom", tmp_path / "weights")
    batch = sorted(chains, key=lambda prepared: len(prepared.chain))[:9:4]
    embedder.embed_batch(batch, FAKE_GPU)  # Loads the weights.
    with torch.device("meta"):
        actual = embedder.embed_batch(batch, FAKE_GPU)
    assert_all_close(actual, embedder.embed_chains(batch))


def test_the_operation_count_does_not_grow_with_the_batch(chains):
    """Each operation is a kernel launch on a GPU."""
    GRAPH.embed_batch(chains[:1], FAKE_GPU)

    def count_operations(batch):
        with torch.profiler.profile() as profile:
            GRAPH.embed_batch(batch, FAKE_GPU)
        return sum(event.cpu_parent is None and event.name != "aten::lift_fresh" for event in profile.events())

    assert count_operations(chains[:2]) == count_operations(chains[:12])


def test_batches_hold_similar_lengths_and_halve_when_memory_runs_out(monkeypatch):
    monkeypatch.setattr(batches, "MAX_BATCH_RESIDUES", 1000)

    def record_batches(lengths, memory_limit):
        attempted_batches = []

        def negate_lengths(batch):
            attempted_batches.append(batch)
            if sum(batch) > memory_limit:
                raise torch.OutOfMemoryError
            return [-length for length in batch]

        assert batches.map_in_batches(negate_lengths, lengths, lengths, FAKE_GPU) == [-length for length in lengths]
        return attempted_batches

    lengths = [50, 300, 40, 100, 250, 100, 240]
    assert record_batches([*lengths, 2000], 2000) == [[2000], [300, 250, 240], [100, 100, 50, 40]]
    assert record_batches(lengths, 400) == [[300, 250, 240], [300], [250], [240], [100, 100, 50, 40]]
    with pytest.raises(PrefilterError, match="too little free memory for one chain of 300 residues"):
        record_batches(lengths, 299)


def test_a_database_from_batches_has_the_same_vectors_and_resumes_to_the_same_files(
    database, targets, tmp_path, gpu_calls, monkeypatch
):
    monkeypatch.setattr("prefilter.database.manifest._PART_SIZE", 5)
    batched = prefilter.createdb(targets, tmp_path, device="CUDA")
    actual = read_vectors(batched)
    expected = read_vectors(database)
    np.testing.assert_array_equal(actual.rows, expected.rows)
    np.testing.assert_allclose(actual.values, expected.values, atol=1 / QUANTIZATION_STEPS, rtol=0)
    assert np.abs(expected.values @ (actual.values - expected.values).T).max() < 0.001
    assert len(gpu_calls) == 10 * len(batched.features)
    gpu_calls.clear()
    for fingerprint in batched.features:
        for path in batched.get_feature_paths(batched.shards[0], fingerprint)[1:9:3]:
            path.unlink()
    assert prefilter.createdb([], tmp_path, device="cuda").features == batched.features
    assert len(gpu_calls) == 3 * len(batched.features)


def test_a_search_uses_the_similarities_from_the_gpu(queries, database, tmp_path, gpu_calls, monkeypatch):
    """The embedding is the only filter of the format 2 calibration that still applies."""
    options = {"calibration": Path(__file__).parents[1] / "format-1" / "calibration.parquet", "fnr": 0.1}
    expected = prefilter.search(queries, database.folder, tmp_path / "cpu", **options)
    monkeypatch.setattr("prefilter.filters.embedding.has_faiss_gpu", lambda: True)
    monkeypatch.setattr("prefilter.filters.embedding.create_gpu_index", faiss.IndexFlatIP)
    monkeypatch.setattr("prefilter.filters.embedding.MAX_NEIGHBORS", 32)
    monkeypatch.setattr("prefilter.filters.embedding.compute_similarities", None)
    actual = prefilter.search(queries, database.folder, tmp_path / "gpu", device="cuda", **options)
    assert np.isfinite(actual.table["prefilter_score"].to_numpy()).any()
    assert actual.table == expected.table


def test_an_embedder_without_a_gpu_path_stays_on_the_cpu(queries, tmp_path, gpu_calls):
    np.savez(tmp_path / "vectors.npz", ids=["d1cih__", "1ldm_A", "1TRN_A"], vectors=np.eye(3))
    database = prefilter.createdb(queries, tmp_path / "db", embedder=tmp_path / "vectors.npz", device="cuda")
    vectors_fingerprint, *token_fingerprints = database.features
    assert database.count_entries_with_features(vectors_fingerprint) == 3
    assert len(gpu_calls) == len(token_fingerprints)


def test_a_gpu_task_is_retried_on_the_cpu_after_a_crash(database, tmp_path, gpu_calls):
    shard_path = database.get_shard_path(database.shards[0])
    GRAPH.write_features(shard_path, range(2, 5), tmp_path / "expected", devices.CPU)
    with isolate_in_subprocess(60):
        write_feature_file(GRAPH, shard_path, range(2, 5), use_gpu=True, output_path=tmp_path / "actual")
    assert (tmp_path / "actual").read_bytes() == (tmp_path / "expected").read_bytes()
    assert not gpu_calls


class CappedIndex(faiss.IndexFlatIP):
    """A CPU index with the limits of a GPU index."""

    range_search = None

    def search(self, queries, k):
        assert k <= 2048
        return super().search(queries, k)


@pytest.mark.parametrize(("query_count", "target_count"), [(1, 1), (3, 1024), (3, 1025), (2, 110_000), (1100, 40)])
def test_a_capped_index_gives_every_similarity_exactly(query_count, target_count):
    random = np.random.default_rng(0)
    steps = np.rint(random.normal(size=(500, 16)) / 5 * QUANTIZATION_STEPS)
    values = steps.astype(np.float32) / QUANTIZATION_STEPS  # Few distinct vectors, so many similarities are tied.

    def draw_vectors(chain_count):
        rows = np.sort(np.r_[:chain_count, random.integers(chain_count, size=chain_count)])
        return Vectors(rows.astype(np.int32), random.choice(values, len(rows)))

    sides = (draw_vectors(query_count), draw_vectors(target_count))
    np.testing.assert_array_equal(compute_capped_similarities(*sides, CappedIndex(16)), compute_similarities(*sides))


@pytest.mark.parametrize(("cuda_version", "message"), [(None, "built without CUDA"), ("13.0", "finds no GPU")])
def test_cuda_without_a_gpu_is_rejected_before_any_work(queries, tmp_path, monkeypatch, cuda_version, message):
    monkeypatch.setattr(torch.version, "cuda", cuda_version)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for command, input_count in [(prefilter.createdb, 1), (prefilter.search, 2), (prefilter.train, 1)]:
        with pytest.raises(InputError, match=f"--device cuda: .*{message}"):
            command(*[queries] * input_count, out=tmp_path / "out", device="cuda")
    assert not (tmp_path / "out").exists()


def test_a_login_node_needs_a_gpu_pool_and_a_cuda_build_but_no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    pool = {"cluster": "slurm", "embed_jobs": 1, "embed_gpus": 1}
    assert list(Settings.load(**pool, device="cuda").pools) == ["align", "gpu"]
    assert list(Settings.load(**pool).pools) == ["align"]
    with pytest.raises(InputError, match="set embed_jobs and embed_gpus"):
        Settings.load(cluster="slurm", device="cuda")
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(InputError, match="built without CUDA"):
        Settings.load(**pool, device="cuda")


def test_auto_uses_no_gpu_and_does_not_import_torch():
    code = (
        "import sys; from prefilter.settings import Settings;"
        "print(Settings.load(device='auto').uses_gpu, 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=REPOSITORY_ROOT, text=True) == "False False\n"


HIDE_OTHER_LIBRARIES = """
import os, re, sys
from importlib.machinery import PathFinder
from importlib.metadata import packages_distributions, requires

def normalize_names(names):
    return {name.lower().replace("-", "_") for name in names}

allowed = normalize_names(re.match(r"[\\w.-]+", line)[0] for line in requires("torch") if "extra ==" not in line)
allowed = allowed - {"filelock"} | {"torch", "numpy", "pyarrow", "mpmath", "markupsafe", "dali_prefilter"}
allowed |= {"numba", "llvmlite", "safetensors", "platformdirs", "lazy_loader", "packaging", "scipy", "threadpoolctl"}
hidden = {module for module, packages in packages_distributions().items() if not normalize_names(packages) & allowed}
hidden -= sys.stdlib_module_names
find_spec = PathFinder.find_spec
PathFinder.find_spec = lambda name, *arguments: None if name in hidden else find_spec(name, *arguments)
os.sched_getaffinity = lambda _: {0}
"""


def test_the_gpu_check_needs_only_the_documented_libraries(database, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(HIDE_OTHER_LIBRARIES)
    command = [sys.executable, "-m", "benchmarks.gpu", database.folder, "--device=cpu", "--seconds=0"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    process = subprocess.run(
        command, cwd=REPOSITORY_ROOT, env=environment, capture_output=True, text=True, timeout=300, check=False
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert process.stdout.count("| passed |") == 6
    assert "Skipped selection: needs faiss-gpu" in process.stdout
