"""Scattered blocks are removed from an alignment."""

import numpy as np
import pytest

from benchmarks import datasets
from dali_wrappers import NativeEngine


def test_scattered_helices_are_no_hit(factory):
    """Each helix matches its counterpart exactly, but no two lie alike in both chains."""

    def scatter_helices(length, seed):
        positions = np.random.default_rng(seed).uniform(-60, 60, (4, 3))
        helices = [factory.transform_randomly(factory.make_helix(length), seed + index) for index in range(4)]
        return factory.prepare_coordinates(
            np.vstack(
                [helix - helix.mean(axis=0) + position for helix, position in zip(helices, positions, strict=True)]
            )
        )

    (alignment,) = NativeEngine(thorough=True).align([(scatter_helices(18, 0), scatter_helices(23, 10))])
    assert alignment.z < 2


@pytest.mark.parametrize("accessions", [("F4MNP9", "P06612"), ("F4MNR9", "P33353")])
def test_outlier_blocks_do_not_raise_the_rmsd(shared_data, accessions):
    ids = [f"AF-{accession}-F1-model_v4" for accession in accessions]
    groups = datasets.find_alphafold_models(shared_data).values()
    chains = datasets.load_chains(source for sources in groups for source in sources if source.name in ids)
    (alignment,) = NativeEngine().align([(chains[ids[0]], chains[ids[1]])])
    assert alignment.rmsd < 3.5
