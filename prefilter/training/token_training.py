"""The token model's training loop, which alternates between labeling selected pairs and learning from them."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from dali_wrappers import NativeEngine
from prefilter import __version__
from prefilter.conformal.sampling import hash_ids
from prefilter.devices import CPU
from prefilter.errors import PrefilterError
from prefilter.execution.runner import Runner
from prefilter.execution.tasks import Task
from prefilter.storage import parquet
from prefilter.storage.files import compute_cache_key
from prefilter.tokens.model import WEIGHTS_FILE, TokenModel
from prefilter.tokens.network_file import load_network, save_model
from prefilter.training import checkpoints, corpus, token_data
from prefilter.training.hyperparameters import TrainingConfig
from prefilter.training.preparation import run_tasks
from prefilter.training.token_data import LabeledBlock, TrainingChains
from prefilter.training.token_trainer import FULL_QUERY_COUNT, LABELED_RANKS, TokenTrainer

log = logging.getLogger(__name__)

CPU_QUERY_COUNT = 32
"""The queries of a block on a CPU. Memory grows with the square of this number."""

BLOCKS_PER_ROUND = 16
"""Blocks that are planned with the same weights and labeled in parallel."""

BACKGROUND_SIZE = 256


def fit_token_model(
    examples: Sequence[corpus.Example],
    plddt: Mapping[str, NDArray[np.uint8]],
    config: TrainingConfig,
    pair_count: int,
    runner: Runner,
    output_directory: Path,
) -> None:
    """Train from the shipped weights, or from this run's last checkpoint.

    Args:
        examples: The training chains.
        plddt: Each residue's pLDDT, by `Example.name`, for those chains that have it.
        config: The options of the run.
        pair_count: About this many pairs are aligned over the run, but no more than one block for each step.
        runner: Runs the alignments, and reports progress.
        output_directory: Receives the weights, the labeled blocks and the checkpoints.
    """
    initial_model = TokenModel()
    data = token_data.expand_examples(examples, plddt, config.seed, runner.progress)
    query_count = min(CPU_QUERY_COUNT if config.device == CPU else FULL_QUERY_COUNT, len(examples))
    pairs_per_block = query_count * np.minimum(1, LABELED_RANKS / np.arange(1, 2 * query_count + 1)).sum()
    block_count = min(int(np.ceil(pair_count / pairs_per_block)), config.steps)
    sources = (__version__, initial_model.fingerprint, NativeEngine().fingerprint, _hash_chains(data))
    run_key = compute_cache_key(*sources, config, block_count)
    checkpoint_path = output_directory / "checkpoints" / f"{run_key}.safetensors"
    block_paths = [output_directory / "blocks" / f"{run_key}-{index}.parquet" for index in range(block_count)]

    trainer = TokenTrainer(load_network(initial_model.path), data, query_count, config.device)
    trainer.restore_checkpoint(checkpoint_path)
    blocks: list[LabeledBlock] = []
    step_losses = []
    while trainer.step < config.steps:
        round_index = trainer.step * block_count // config.steps // BLOCKS_PER_ROUND
        new_paths = block_paths[len(blocks) : (round_index + 1) * BLOCKS_PER_ROUND]
        if new_paths:
            # A resumed run then plans any block that is missing with the same weights.
            trainer.save_checkpoint(checkpoint_path)
            _label_blocks(trainer, data, new_paths, runner)
            blocks += map(token_data.read_block, new_paths)
        generator = np.random.default_rng([config.seed, trainer.step])
        block = blocks[int(len(blocks) * generator.random() ** 0.5)]  # favors the newer blocks
        step_losses.append(trainer.run_step(block, trainer.step / config.steps, generator))
        runner.progress("train", trainer.step, config.steps)
        if trainer.step % checkpoints.CHECKPOINT_INTERVAL == 0 or trainer.step == config.steps:
            if not all(parameter.isfinite().all() for parameter in trainer.parameters()):
                raise PrefilterError(f"training diverged by step {trainer.step:,}; try another --seed")
            trainer.save_checkpoint(checkpoint_path)
            log.info("Step %s: mean loss %.3f", f"{trainer.step:,}", torch.stack(step_losses)[:, 0].mean())
            step_losses.clear()

    whole_indices = np.random.default_rng(config.seed).permutation(np.flatnonzero(data.categories == token_data.WHOLE))
    save_model(
        trainer.network,
        output_directory / WEIGHTS_FILE,
        {"steps": config.steps, "seed": config.seed, "device": config.device, "base": initial_model.fingerprint},
        np.union1d(initial_model.sequence_hashes, hash_ids(corpus.read_sequences(examples))),
        [data.chains[index] for index in whole_indices[:BACKGROUND_SIZE]],
    )


def _label_blocks(trainer: TokenTrainer, data: TrainingChains, paths: Sequence[Path], runner: Runner) -> None:
    """Plan and label a block for each of `paths` that does not exist yet. A path's name seeds its block."""
    tasks = []
    for path in paths:
        if not parquet.is_complete(path):
            seed = int(hash_ids([path.name])[0])
            plan = trainer.plan_block(np.random.default_rng(seed))
            chains = {index: data.chains[index] for index in (*plan.queries.tolist(), *plan.targets.tolist())}
            tasks.append(Task(token_data.label_block, (plan, chains, seed), path, plan.pairs.shape[1]))
    run_tasks(runner, "align", tasks)


def _hash_chains(data: TrainingChains) -> str:
    digest = hashlib.sha256(data.categories.tobytes())
    for chain in data.chains:
        for array in (chain.chain.ca, *chain.units):
            digest.update(array.tobytes())
    return digest.hexdigest()
