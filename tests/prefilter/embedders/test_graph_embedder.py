"""The graph embedder's invariances, accuracy and weights files."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from threadpoolctl import threadpool_info, threadpool_limits

from dali_wrappers import Chain, NativeEngine, Units, prepare
from prefilter import InputError, inputs
from prefilter.database import Database, read_chains
from prefilter.database.vectors import QUANTIZATION_STEPS, Vectors
from prefilter.embedders import EMBEDDERS, graph_network, numpy_backend, open_embedder, torch_backend
from prefilter.embedders.contact_graph import Trace, build_graph
from prefilter.embedders.graph_forward import embed_graph
from prefilter.embedders.weights import WEIGHTS_FILE, read_layer_weights

GRAPH = EMBEDDERS["graph"]


@pytest.fixture(scope="module")
def chains(queries, targets):
    entries = inputs.read_searchable_chains(inputs.find_sources([queries, targets]))[0]
    return {entry.chain.id: prepare(entry.chain) for entry in entries}


def replace_chain_fields(prepared, **fields):
    return prepared._replace(chain=replace(prepared.chain, **fields))


def compute_vectors(prepared):
    return Vectors.from_embeddings([0], GRAPH.embed_chains([prepared])).values


def compute_unit_cosines(first, second):
    return (compute_vectors(first) * compute_vectors(second)).sum(axis=1)


def save_random_weights(path, metadata):
    graph_network.save_network(graph_network.Network(language=False), path, metadata, np.empty(0, np.uint64))


def test_each_unit_has_a_distinct_vector(chains):
    original = chains["1ldm_A"]
    chain = original._replace(units=Units.from_ranges(len(original.chain), [[(0, 160)], [(160, 300)]]))
    vectors = GRAPH.embed_chains([chain])[0]
    assert vectors.dtype == np.float32
    assert len(np.unique(vectors, axis=0)) == 3
    np.testing.assert_allclose(vectors[0], GRAPH.embed_chains([original])[0][0], atol=1e-5)


def test_the_method_is_the_one_that_the_weights_were_trained_with(chains):
    """If this fails, the same weights give other vectors: raise `METHOD_VERSION`, and train and calibrate again."""
    vector = GRAPH.embed_chains([chains["d1cih__"]])[0][0]
    np.testing.assert_allclose(vector[:4], [-0.0315, -0.1462, -0.0168, -0.0732], atol=1e-3)


def test_the_fingerprint_and_vectors_are_those_in_a_format_1_database():
    database = Database.open(Path(__file__).parents[1] / "format-1" / "database")
    assert list(database.features) == [GRAPH.fingerprint]
    (shard,) = database.shards
    expected = Vectors.read_files(database.get_feature_paths(shard, GRAPH.fingerprint))
    actual = np.vstack(list(map(compute_vectors, read_chains(database.get_shard_path(shard), [0, 1]).values())))
    np.testing.assert_allclose(actual, expected.values, atol=1 / QUANTIZATION_STEPS, rtol=0)


def test_vectors_do_not_depend_on_the_other_chains(chains):
    sample = list(chains.values())[::7]
    for chain, vectors in zip(sample, GRAPH.embed_chains(sample), strict=True):
        np.testing.assert_array_equal(GRAPH.embed_chains([chain])[0], vectors)


def test_a_graph_of_several_chains_matches_the_separate_graphs(chains):
    layers = numpy_backend.build_layers(read_layer_weights(GRAPH.path))
    traces = [Trace.from_chain(chains[name], language=False) for name in ("1ldm_A", "3znf", "d1cih__")]
    graphs = [build_graph([trace], [offset], numpy_backend) for offset, trace in enumerate(traces)]
    expected = np.vstack([embed_graph(layers, graph) for graph in graphs])
    for network, backend in (layers, numpy_backend), (graph_network.load_network(GRAPH.path, False), torch_backend):
        actual = backend.to_numpy(embed_graph(network, build_graph(traces, [0, 1, 2], backend)))
        np.testing.assert_allclose(actual, expected, atol=1e-4, strict=True)


def test_vectors_do_not_depend_on_the_thread_count(chains):
    results = []
    for thread_count in 1, 3:
        with threadpool_limits(thread_count, "blas"):
            thread_pools = threadpool_info()
            results.append(np.vstack(GRAPH.embed_chains([chains["1ldm_A"], chains["1TRN_A"]])))
            assert threadpool_info() == thread_pools
    np.testing.assert_array_equal(*results)


def test_embedding_on_a_cpu_does_not_import_torch(queries):
    code = (
        "import sys, dali_wrappers, prefilter; from prefilter.embedders import GraphEmbedder;"
        "GraphEmbedder().embed_chains(list(map(dali_wrappers.prepare, prefilter.info(sys.argv[1]))));"
        "print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, queries], text=True, timeout=300) == "False\n"


@pytest.mark.parametrize("seed", range(3))
def test_vectors_are_invariant_to_rotation_and_translation(chains, seed):
    chain = list(chains.values())[seed]
    ca = (Rotation.random(random_state=seed).apply(chain.chain.ca) + 900).astype(np.float32)
    assert compute_unit_cosines(chain, replace_chain_fields(chain, ca=ca)).min() > 0.998


def test_the_sequence_is_not_used(chains):
    chain = chains["1TRN_A"]
    masked = replace_chain_fields(chain, sequence="X" * len(chain.chain))
    np.testing.assert_array_equal(*GRAPH.embed_chains([chain, masked]))


def test_mirrored_and_reversed_chains_are_less_similar_than_a_homolog(chains):
    chain = chains["d1cih__"]
    homolog_cosine = compute_unit_cosines(chain, chains["d1m60a_"])[0]
    mirrored = replace_chain_fields(chain, ca=-chain.chain.ca)
    reversed_chain = replace_chain_fields(chain, ca=chain.chain.ca[::-1].copy())
    for decoy in (mirrored, reversed_chain._replace(secondary=chain.secondary[::-1])):
        assert compute_unit_cosines(chain, decoy)[0] < homolog_cosine - 0.05


@pytest.mark.parametrize(("query_id", "family_size"), [("1TRN_A", 16), ("1ldm_A", 14), ("d1cih__", 6)])
def test_a_query_is_most_similar_to_its_family(chains, query_id, family_size):
    query = chains[query_id]
    targets = [chain for name, chain in chains.items() if name != query_id]
    z = np.array([alignment.z for alignment in NativeEngine().align([(query, target) for target in targets])])
    query_vectors = compute_vectors(query)
    similarities = np.array([(query_vectors @ compute_vectors(target).T).max() for target in targets])
    assert (z >= 8).sum() == family_size
    assert similarities[z >= 8].min() > similarities[z < 4].max()


@pytest.mark.parametrize("length", [30, 31, 33, 400])
@pytest.mark.parametrize("spacing", [0, 3.8, 50])
def test_straight_collapsed_and_broken_chains_have_vectors(length, spacing):
    ca = np.outer(np.arange(length), [spacing, 0, 0]).astype(np.float32)
    chain = prepare(Chain("x", "A" * length, ca, np.arange(length, dtype=np.int32), " " * length))
    assert (np.linalg.norm(GRAPH.embed_chains([chain])[0], axis=1) > 0.1).all()


def test_an_embedder_opens_by_name_file_or_directory(tmp_path):
    weights_path = shutil.copy(GRAPH.path, tmp_path / WEIGHTS_FILE)
    assert open_embedder("Graph") is GRAPH
    assert open_embedder(weights_path).fingerprint == open_embedder(str(tmp_path)).fingerprint == GRAPH.fingerprint


def test_other_weights_have_another_fingerprint(tmp_path):
    save_random_weights(tmp_path / WEIGHTS_FILE, GRAPH.metadata)
    assert open_embedder(tmp_path).fingerprint != GRAPH.fingerprint


def test_invalid_embedders_are_rejected(tmp_path):
    (tmp_path / "truncated").write_bytes(GRAPH.path.read_bytes()[:-100])
    save_random_weights(tmp_path / "old", GRAPH.metadata | {"method": 0})
    messages = {"graf": "no such embedder", "": "holds no", "truncated": "damaged", "old": "another version"}
    for name, message in messages.items():
        with pytest.raises(InputError, match=message):
            open_embedder(tmp_path / name)
