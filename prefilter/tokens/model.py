"""The token model's interface. torch loads only for a GPU."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from safetensors import SafetensorError, safe_open

from dali_wrappers import PreparedChain
from prefilter.conformal.sampling import hash_ids
from prefilter.devices import CPU
from prefilter.embedders.backends import Layers
from prefilter.embedders.numpy_backend import build_layers
from prefilter.embedders.weights import METADATA_KEY, TRAINED_ON, read_layer_weights
from prefilter.errors import InputError
from prefilter.resources import DATA_DIRECTORY
from prefilter.storage.files import StrPath, compute_checksum
from prefilter.tokens.encoding import encode_chains
from prefilter.tokens.token_set import TokenSet
from prefilter.tokens.weights import BACKGROUND_ROWS, BACKGROUND_STARTS, METHOD_KEY, METHOD_VERSION

SHIPPED_NAME = "tokens"

WEIGHTS_FILE = "tokens.safetensors"
"""The name of the weights in the package's data and in the output of `train`."""

MAX_BLOCK_PAIRS = 2**20
"""`score_all` scores as many queries at once as give this many pairs, to bound its temporary arrays."""


@dataclass(frozen=True)
class TokenModel:
    """Encodes chains as tokens, and scores pairs of them on the scale of ln(predicted Z).

    A score is a finite multiple of 1/256 that depends only on the two chains' tokens, whatever the device.
    """

    name: str = SHIPPED_NAME
    path: Path = DATA_DIRECTORY / WEIGHTS_FILE

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the cached arrays, since the model travels with every task."""
        return {key: value for key, value in vars(self).items() if key in ("name", "path", "fingerprint")}

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """How the weights were made. Raises `InputError` if they are not a token model of this version."""
        try:
            with safe_open(self.path, "numpy") as file:
                metadata = json.loads((file.metadata() or {})[METADATA_KEY])
            version = metadata[METHOD_KEY]
        except (OSError, SafetensorError, KeyError):
            raise InputError(self.path, "is damaged, or is not the output of `train --model tokens`") from None
        if version != METHOD_VERSION:
            raise InputError(self.path, f"has token method {version}, not {METHOD_VERSION}; run train again")
        return metadata

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the weights and the method. Tokens and calibrations hold only for the same fingerprint."""
        return f"tokens-{self.metadata[METHOD_KEY]}-{compute_checksum(self.path)}"

    @cached_property
    def background(self) -> TokenSet:
        """The target-side tokens of a random sample of whole training chains."""
        arrays = self._read_arrays("background.")
        return TokenSet(arrays[BACKGROUND_ROWS], arrays[BACKGROUND_STARTS])

    @cached_property
    def sequence_hashes(self) -> NDArray[np.uint64]:
        """A hash of the sequence of each training chain."""
        return self._read_arrays(TRAINED_ON)[TRAINED_ON]

    @cached_property
    def _pair_score_weights(self) -> NDArray[np.float64]:
        from prefilter.tokens.pair_score import pack_weights

        return pack_weights(self._read_arrays("pair_score."))

    def _read_arrays(self, prefix: str) -> dict[str, NDArray[Any]]:
        with safe_open(self.path, "numpy") as file:
            return {name: file.get_tensor(name) for name in list(file.keys()) if name.startswith(prefix)}

    def was_trained_on(self, ids: Sequence[str], sequences: Sequence[str]) -> NDArray[np.bool_]:
        """Return whether each entry was a training chain. Entries are recognized by `sequences`, not by `ids`."""
        return np.isin(hash_ids(sequences), self.sequence_hashes)

    def encode_batch(self, chains: Sequence[PreparedChain], device: str = CPU, *, as_queries: bool = False) -> TokenSet:
        """Encode `chains` for one side of a pair.

        Args:
            chains: Any number of chains.
            device: On `cpu`, a chain's tokens do not depend on the other chains. On `cuda` they can, by rounding.
            as_queries: Whether to encode for the query side. The two sides' tokens are not interchangeable.
        """
        network = _load_layers(self.path, self.fingerprint, device)
        return encode_chains(network, chains, device, as_queries=as_queries)

    def score_all(
        self, queries: TokenSet, targets: TokenSet, device: str = CPU, *, circular: bool = False
    ) -> NDArray[np.float32]:
        """Return the score of every pair, shape (queries, targets).

        Args:
            queries: Encoded as queries.
            targets: Encoded as targets.
            device: Where the alignments run.
            circular: Whether an alignment may continue from the end of a query to its start.
        """
        from prefilter.tokens.pair_score import compute_pair_scores
        from prefilter.tokens.scan import scan_all

        scores = np.empty((len(queries), len(targets)), np.float32)
        if not scores.size:
            return scores
        block_size = max(1, MAX_BLOCK_PAIRS // len(targets))
        for start in range(0, len(queries), block_size):
            block = queries.take(np.arange(start, min(start + block_size, len(queries))))
            aligned_block = block.repeat_tokens() if circular else block
            if device == CPU:
                alignment_scores = scan_all(aligned_block, targets)
            else:
                from prefilter.tokens.triton_alignment import scan_on_device

                alignment_scores = scan_on_device(aligned_block, targets, device)
            indices = np.indices(alignment_scores.shape).reshape(2, -1)
            scores[start : start + block_size] = compute_pair_scores(
                self._pair_score_weights, alignment_scores.ravel(), block, targets, *indices
            ).reshape(alignment_scores.shape)
        return scores

    def score_pairs(
        self, queries: TokenSet, targets: TokenSet, query_rows: ArrayLike, target_rows: ArrayLike
    ) -> NDArray[np.float32]:
        """Return `score_all(queries, targets)[query_rows, target_rows]`, aligning only those pairs.

        Raises:
            IndexError: If a row is out of range.
            ValueError: If `query_rows` and `target_rows` differ in length.
        """
        from prefilter.tokens.pair_score import compute_pair_scores
        from prefilter.tokens.scan import scan_pairs

        # The compiled code checks no bounds, and this indexing does.
        query_indices, target_indices = np.stack(
            [
                np.arange(len(tokens))[np.asarray(rows, np.int64)]
                for tokens, rows in ((queries, query_rows), (targets, target_rows))
            ]
        )
        arguments = (queries, targets, query_indices, target_indices)
        return compute_pair_scores(self._pair_score_weights, scan_pairs(*arguments), *arguments)


@lru_cache(maxsize=2)
def _load_layers(path: Path, fingerprint: str, device: str) -> Layers:
    """Load the network at `path` for `device`. `fingerprint` only invalidates the cache when the file changes."""
    if device == CPU:
        return build_layers(read_layer_weights(path))
    from prefilter.tokens.network_file import load_network

    return load_network(path).requires_grad_(False).to(device)


def open_token_model(name_or_path: StrPath) -> TokenModel:
    """Return the shipped model for the name `tokens`, or else the output directory or weights file of `train`.

    Raises:
        InputError: If there is no such file, or it is not a token model.
    """
    if isinstance(name_or_path, str) and name_or_path.lower() == SHIPPED_NAME:
        return TokenModel()
    given_path = Path(name_or_path).expanduser().absolute()
    path = given_path / WEIGHTS_FILE if given_path.is_dir() else given_path
    if not path.exists():
        raise InputError(path, f"no such token model; give {SHIPPED_NAME!r} or the output of `train --model tokens`")
    model = TokenModel(str(given_path), path)
    _ = model.fingerprint  # refuses a damaged file before any work, and saves workers from hashing it
    return model
