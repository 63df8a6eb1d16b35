"""Large databases: the time, memory and disk of one query's top-N search through the command line."""

import shutil
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import tables
from benchmarks.cascade import held_out
from benchmarks.cli_search import Measurement, measure_search
from benchmarks.search import open_diverse_database
from dali_wrappers import PreparedChain
from prefilter.database import SHARD_SIZE, Database, Shard, lookup, read_chains
from prefilter.database.manifest import build_shard_path
from prefilter.database.shards import write_shard
from prefilter.embedders import data_split
from prefilter.inputs import Origin
from prefilter.settings import Settings
from prefilter.storage.files import compute_cache_key, compute_checksum
from prefilter.storage.output_directory import MARKER_FILE
from prefilter.tokens.extractor import TokenExtractor

NOISE = 0.1
"""The standard deviation, in Å along each axis, by which a copy differs from its model."""

QUERY_LENGTHS = range(280, 321)
QUERY_COUNT = 3
TOP_COUNT = 1000

ON_WORKERS = "--set=quick_seconds=0"
"""Keeps the driver's time apart from the tasks', in small searches too."""


def run_benchmark(options: Namespace) -> None:
    models = open_diverse_database(options)
    test_ids = held_out.shuffle_ids(data_split.list_ids(held_out.DIVERSE, data_split.TEST), f"scale {options.seed}")
    entries = lookup.read_named_entries(models, test_ids[: 100 * QUERY_COUNT])
    query_ids = [entry.chain.id for entry in entries if len(entry.chain) in QUERY_LENGTHS][:QUERY_COUNT]
    copies = create_copies(models, options.size, options.out / f"copies-{options.size}")
    arguments = f"--top={TOP_COUNT}", f"--workers={options.workers}", ON_WORKERS
    columns = {
        name: _tabulate_measurement(measure_search([f"{models.folder}:{name}"], copies, options.out, *arguments))
        for name in query_ids
    }
    gigabytes = sum(path.stat().st_size for path in copies.rglob("*")) / 1e9
    title = f"`--top {TOP_COUNT}` against {options.size:,} perturbed copies of afdb-diverse, {gigabytes:.0f} GB"
    tables.print_table(title, columns, "scale")


def _tabulate_measurement(measurement: Measurement) -> dict[str, str]:
    stage_seconds = measurement.summary["cpu_seconds"]
    return {
        "CPU time": f"{measurement.cpu_seconds:.1f} s",
        "Of that: `select`, `align`": f"{stage_seconds['select']:.1f}, {stage_seconds['align']:.1f}",
        "Of that: the driver": f"{measurement.driver_cpu_seconds:.1f} s",
        "Wall time": f"{measurement.wall_seconds:.1f} s",
        "Z of the last hit": f"{measurement.hits['z'].min():.1f}",
        "Tasks": f"{len(measurement.trace):,}",
        "Peak memory of the driver": f"{measurement.driver_bytes / 1e6:.0f} MB",
        "Peak memory of a worker": f"{max(row['peak_memory_mb'] for row in measurement.trace) * 2**20 / 1e6:.0f} MB",
        "Run directory": f"{measurement.disk_bytes / 1e6:,.0f} MB",
    }


def create_copies(models: Database, size: int, directory: Path) -> Path:
    """Make a database of `size` noisy copies of `models`, which keep their secondary structure, units and tokens.

    Files that exist are kept, so the chains serve any token model.
    """
    extractor = TokenExtractor(Settings().make_token_model())
    copies = replace(models, folder=directory, shards=[], skipped_count=0, features={}, sources=None)
    chains = {shard: read_chains(models.get_shard_path(shard), range(shard.entry_count)) for shard in models.shards}
    copy_count = 0
    while copy_count < size:
        model_shard = models.shards[len(copies.shards) % len(models.shards)]
        rows = range(min(model_shard.entry_count, size - copy_count, SHARD_SIZE))
        key = compute_cache_key(copy_count)
        shard_path = build_shard_path(directory, key)
        if not shard_path.exists():
            _write_copies([chains[model_shard][row] for row in rows], copy_count, shard_path)
        shard = Shard(key, compute_checksum(shard_path), len(rows), len(rows))
        copies.shards.append(shard)
        (feature_path,) = copies.get_feature_paths(shard, extractor.fingerprint)
        if not feature_path.exists():
            selection = models.get_feature_paths(model_shard, extractor.fingerprint), rows
            extractor.copy_features([selection], feature_path)
        copy_count += len(rows)
    shutil.copy(models.folder / MARKER_FILE, directory)
    copies.write_manifest()
    return directory


def _write_copies(chains: Sequence[PreparedChain], first_index: int, shard_path: Path) -> None:
    random = np.random.default_rng(first_index)
    origin = Origin("", 0, None, "A", 0, has_atoms=False)
    entries = []
    for index, prepared in enumerate(chains, first_index):
        ca = prepared.chain.ca + NOISE * random.standard_normal(prepared.chain.ca.shape, np.float32)
        entries.append((prepared._replace(chain=replace(prepared.chain, id=f"copy-{index}", ca=ca)), origin))
    write_shard(shard_path, entries, [])
