"""The graph embedder's training loop. A step depends only on the seed and the state, so a run resumes exactly."""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dali_wrappers import HIT_Z
from prefilter import __version__
from prefilter.conformal.sampling import hash_ids
from prefilter.embedders import graph_network, torch_backend
from prefilter.embedders.contact_graph import STRIDE, Graph, Trace, build_graph
from prefilter.embedders.graph_network import Network
from prefilter.embedders.weights import METHOD_VERSION
from prefilter.errors import InputError, PrefilterError
from prefilter.progress import Progress
from prefilter.storage.files import compute_cache_key
from prefilter.training import checkpoints, corpus, losses
from prefilter.training.blocks import Block
from prefilter.training.hyperparameters import TrainingConfig
from prefilter.training.muon import Muon

log = logging.getLogger(__name__)

COUPLES_PER_BATCH = 32
"""A batch holds this many couples of related chains, all from one block."""

HIERARCHY_WEIGHT = 0.1
COORDINATE_NOISE = 0.15
"""In Å: the standard deviation of the noise on each coordinate."""

MUON_LEARNING_RATE = 6e-3
ADAM_LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.05
MAX_GRADIENT_NORM = 5.0
WARM_UP_STEPS = 40
DECAY_FRACTION = 0.7
"""The learning rates fall linearly to zero over this last fraction of the steps."""


class TensorBlock(NamedTuple):
    """A `Block` as tensors."""

    traces: list[Trace]
    z: Tensor
    hit_weights: Tensor
    groups: Tensor


def fit_embedder(
    blocks: Sequence[Block], config: TrainingConfig, checkpoint_directory: Path, progress: Progress, output_path: Path
) -> None:
    """Train from random weights, or from this run's last checkpoint.

    Args:
        blocks: The training chains and their Z.
        config: The options of the run.
        checkpoint_directory: Holds a checkpoint for each combination of `config` and training data.
        progress: Called for the stages `features` and `train`.
        output_path: The weights file to write.

    Raises:
        InputError: If `blocks` hold no hit.
    """
    if not any((block.z >= HIT_Z).any() for block in blocks):
        raise InputError("inputs", "no two of them are DALI hits, so there is nothing to learn")
    tensor_blocks = _convert_blocks(blocks, progress, uses_language_model=config.language_model)
    run_key = compute_cache_key(__version__, METHOD_VERSION, config, _hash_blocks(tensor_blocks))
    checkpoint_path = checkpoint_directory / f"{run_key}.safetensors"
    trainer = EmbedderTrainer(config)
    trainer.restore_checkpoint(checkpoint_path)
    progress("train", trainer.step, config.steps)
    while trainer.step < config.steps:
        step_losses = []
        for _ in range(min(checkpoints.CHECKPOINT_INTERVAL, config.steps - trainer.step)):
            step_losses.append(trainer.run_step(tensor_blocks))
            progress("train", trainer.step, config.steps)
        trainer.save_checkpoint(checkpoint_path)
        log.info("Step %s: mean loss %.3f", f"{trainer.step:,}", np.mean(step_losses))
    sequences = corpus.read_sequences({example for block in blocks for example in block.examples})
    graph_network.save_network(trainer.network, output_path, config._asdict(), np.unique(hash_ids(sequences)))


def _convert_blocks(blocks: Sequence[Block], progress: Progress, *, uses_language_model: bool) -> list[TensorBlock]:
    examples = list(dict.fromkeys(example for block in blocks for example in block.examples))
    traces = {}
    for example, chain in zip(examples, corpus.load_chains(examples), strict=True):
        traces[example] = Trace.from_chain(chain, uses_language_model)
        progress("features", len(traces), len(examples))
    tensor_blocks = []
    for block in blocks:
        z = torch.from_numpy(block.z)
        groups = index_groups([(example.collection, *example.label) for example in block.examples])
        block_traces = [traces[example] for example in block.examples]
        tensor_blocks.append(TensorBlock(block_traces, z, losses.compute_hit_weights(z), groups))
    return tensor_blocks


def _hash_blocks(blocks: Sequence[TensorBlock]) -> str:
    digest = hashlib.sha256()
    for block in blocks:
        trace_arrays = (array for trace in block.traces for array in (trace.ca, trace.leaves, trace.spans))
        for array in (block.z.numpy(), block.groups.numpy(), *trace_arrays):
            digest.update(array.tobytes())
    return digest.hexdigest()


def index_groups(labels: Sequence[corpus.Label]) -> Tensor:
    """Return an index for each label's group at each level, shape (labels, levels); -1 below a label's last level."""
    indices: dict[corpus.Label, int] = {}
    groups = np.full((len(labels), max(map(len, labels))), -1)
    for row, label in zip(groups, labels, strict=True):
        row[: len(label)] = [indices.setdefault(label[: level + 1], len(indices)) for level in range(len(label))]
    return torch.from_numpy(groups)


class EmbedderTrainer(checkpoints.ResumableTrainer):
    """The graph network, its loss's thresholds and their optimizers."""

    def __init__(self, config: TrainingConfig) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(config.seed)
            self.network = Network(config.language_model)
        self.hit_loss = losses.HitLoss()
        self.to(config.device)
        self.config = config
        # Muon suits matrices that mix many features; the one that reads a unit's size has only two columns.
        matrices = [value for value in self.parameters() if value.ndim == 2 and value is not self.network.size.weight]
        others = [value for value in self.parameters() if value.ndim != 2 or value is self.network.size.weight]
        self.optimizers = [
            Muon(matrices, MUON_LEARNING_RATE, WEIGHT_DECAY, momentum=0.9),
            torch.optim.Adam(others, ADAM_LEARNING_RATE, fused=True),
        ]

    def run_step(self, blocks: Sequence[TensorBlock]) -> float:
        """Take the next optimizer step on one of `blocks`, and return its loss."""
        device = self.config.device
        generator = np.random.default_rng([self.config.seed, self.step])
        block = blocks[self.step % len(blocks)]
        couples = generator.permutation(len(block.traces) // 2)[:COUPLES_PER_BATCH].tolist()
        rows = [2 * couple + member for couple in couples for member in (0, 1)]
        traces = [_add_coordinate_noise(block.traces[row], generator) for row in rows]
        graph = build_graph(traces, generator.integers(STRIDE, size=len(rows)).tolist(), torch_backend, device)
        with torch.autocast(device, torch.bfloat16, enabled=self.config.bfloat16):
            vectors = self.network(_pad_graph(graph))[: len(graph.chains)]
        similarities = losses.compute_similarities(vectors, graph.chains)
        z, weights, groups = (tensor[rows].to(device) for tensor in (block.z[:, rows], block.hit_weights, block.groups))
        hierarchy_loss = losses.compute_hierarchy_loss(similarities, groups)
        loss = self.hit_loss(similarities, z, weights) + HIERARCHY_WEIGHT * hierarchy_loss
        if not loss.isfinite():
            raise PrefilterError(f"training diverged at step {self.step:,}; try another --seed")
        self.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters(), MAX_GRADIENT_NORM, foreach=True)
        rate_factor = min((self.step + 1) / WARM_UP_STEPS, 1, (1 - self.step / self.config.steps) / DECAY_FRACTION)
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * rate_factor
            optimizer.step()
        self.step += 1
        return loss.item()


def _add_coordinate_noise(trace: Trace, generator: np.random.Generator) -> Trace:
    noise = COORDINATE_NOISE * generator.standard_normal(trace.ca.shape, np.float32)
    return trace._replace(ca=trace.ca + noise)


def _pad_graph(graph: Graph) -> Graph:
    """Add isolated nodes and empty units, so that matrix kernels, which are compiled for each shape, see few shapes."""

    def pad_rows(tensor: Tensor, multiple: int, value: int = 0) -> Tensor:
        return torch.cat([tensor, tensor.new_full((-len(tensor) % multiple, *tensor.shape[1:]), value)])

    node_tensors = {name: pad_rows(getattr(graph, name), 128) for name in ("nodes", "edges", "neighbors", "joined")}
    return graph._replace(**node_tensors, sizes=pad_rows(graph.sizes, 32), residues=pad_rows(graph.residues, 32, 1))
