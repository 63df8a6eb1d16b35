"""ESM-2 (Lin et al. 2023) as an embedder: the mean over residues of its last layer."""

import logging
from collections.abc import Sequence
from functools import cache
from itertools import islice, pairwise
from math import ceil
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from prefilter.embedders.base import SequenceEmbedder
from prefilter.errors import PrefilterError
from prefilter.inputs.fasta import Record

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)

MODEL = "facebook/esm2_t6_8M_UR50D"
REVISION = "c731040fcd8d73dceaa04b0a8e6329b345b0f5df"
CHECKPOINT_FILE = "model.safetensors"

HIDDEN_SIZE = 320

MAX_WINDOW_LENGTH = 1022
"""The most residues that the model saw at once in training. A longer chain is split into equal windows."""

_START_TOKEN, _PADDING_TOKEN, _END_TOKEN, _UNKNOWN_TOKEN = range(4)
_RESIDUE_TOKENS = {letter: token for token, letter in enumerate("LAGVSERTIDPKQNFYMHWCXBUZO", start=4)}
"""From vocab.txt at `REVISION`, so that the checkpoint is the only file to download."""


class Esm2(SequenceEmbedder):
    """The 8-million-parameter ESM-2."""

    name = "esm2"
    fingerprint = f"{MODEL}@{REVISION}, mean of residues, windows of {MAX_WINDOW_LENGTH}"
    runs_on_gpu = True
    seconds_per_chain = 0.15

    def fetch_weights(self) -> str:
        """Return the checkpoint's path in the Hugging Face cache, downloading it if necessary."""
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        path = try_to_load_from_cache(MODEL, CHECKPOINT_FILE, revision=REVISION)
        if isinstance(path, str):
            return path
        log.info("Downloading %s (31 MB) from Hugging Face; this happens once", MODEL)
        try:
            return hf_hub_download(MODEL, CHECKPOINT_FILE, revision=REVISION)
        except Exception as error:  # The hub's client raises the errors of whichever HTTP library it has.
            raise PrefilterError(
                f"{MODEL} could not be downloaded ({type(error).__name__}); use --embedder esm2 once on a machine"
                " with internet access and the same Hugging Face cache"
            ) from error

    def embed_batch(self, batch: Sequence[Record], device: str) -> list[NDArray[np.float32]]:
        """Return the mean residue state of each record in `batch`, shape (1, HIDDEN_SIZE), computed on `device`."""
        states = self.compute_states([record.sequence for record in batch], device)
        return [chain_states.mean(axis=0, keepdims=True) for chain_states in states]

    def compute_states(self, sequences: Sequence[str], device: str) -> list[NDArray[np.float32]]:
        """Return the last layer for each of `sequences`, shape (residues, HIDDEN_SIZE), in one pass on `device`."""
        weights = _load_weights(self.fetch_weights(), device)
        windows = list(map(split_into_windows, sequences))
        states = iter(_run_model(weights, [window for chain_windows in windows for window in chain_windows], device))
        return [np.vstack(list(islice(states, len(chain_windows)))) for chain_windows in windows]


def split_into_windows(sequence: str, max_length: int = MAX_WINDOW_LENGTH) -> list[str]:
    """Split `sequence` into the fewest windows of at most `max_length`, whose lengths differ by at most 1."""
    window_count = ceil(len(sequence) / max_length)
    boundaries = (len(sequence) * index // window_count for index in range(window_count + 1))
    return [sequence[start:stop] for start, stop in pairwise(boundaries)]


@cache
def _load_weights(checkpoint_path: str, device: str) -> "dict[str, Tensor]":
    from safetensors.torch import load_file

    return {name: tensor.to(device) for name, tensor in load_file(checkpoint_path).items()}


def _run_model(weights: "dict[str, Tensor]", windows: Sequence[str], device: str) -> list[NDArray[np.float32]]:
    import torch

    from prefilter.embedders.esm_network import encode_tokens

    tokens = np.full((len(windows), max(map(len, windows)) + 2), _PADDING_TOKEN)
    for row, window in zip(tokens, windows, strict=True):
        residue_tokens = [_RESIDUE_TOKENS.get(letter, _UNKNOWN_TOKEN) for letter in window]
        row[: len(window) + 2] = [_START_TOKEN, *residue_tokens, _END_TOKEN]
    token_tensor = torch.from_numpy(tokens).to(device)
    states = encode_tokens(weights, token_tensor, token_tensor != _PADDING_TOKEN).cpu().numpy()
    return [row[1 : 1 + len(window)] for row, window in zip(states, windows, strict=True)]
