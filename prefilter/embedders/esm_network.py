"""ESM-2's encoder as a function of its checkpoint. Importing `transformers` takes longer than embedding a query."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

HEAD_COUNT = 20

TOKEN_DROPOUT_SCALE = 1 - 0.15 * 0.8
"""The fraction of the token embeddings that masking left nonzero in training."""


@torch.inference_mode()
def encode_tokens(weights: Mapping[str, Tensor], tokens: Tensor, token_mask: Tensor) -> Tensor:
    """Return the last layer, shape (sequences, positions, hidden size).

    Args:
        weights: The checkpoint's tensors, by their names in it.
        tokens: Vocabulary indices, shape (sequences, positions).
        token_mask: False for padding, with the shape of `tokens`.
    """

    def apply_linear(name: str, inputs: Tensor) -> Tensor:
        return functional.linear(inputs, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def apply_norm(name: str, inputs: Tensor) -> Tensor:
        return functional.layer_norm(inputs, inputs.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"])

    state = weights["esm.embeddings.word_embeddings.weight"][tokens] * TOKEN_DROPOUT_SCALE
    frequencies = weights["esm.encoder.layer.0.attention.self.rotary_embeddings.inv_freq"]
    angles = torch.outer(torch.arange(tokens.shape[1], device=tokens.device), frequencies)
    attention_mask = None if token_mask.all() else token_mask[:, None, None]
    for index in range(sum(name.endswith(".query.weight") for name in weights)):
        layer = f"esm.encoder.layer.{index}"
        normalized = apply_norm(f"{layer}.attention.LayerNorm", state)
        query, key, value = (
            apply_linear(f"{layer}.attention.self.{name}", normalized).unflatten(2, (HEAD_COUNT, -1)).transpose(1, 2)
            for name in ("query", "key", "value")
        )
        attended = functional.scaled_dot_product_attention(
            _rotate_features(query, angles), _rotate_features(key, angles), value, attention_mask
        )
        state = state + apply_linear(f"{layer}.attention.output.dense", attended.transpose(1, 2).flatten(2))
        hidden = apply_linear(f"{layer}.intermediate.dense", apply_norm(f"{layer}.LayerNorm", state))
        state = state + apply_linear(f"{layer}.output.dense", functional.gelu(hidden))
    return apply_norm("esm.encoder.emb_layer_norm_after", state)


def _rotate_features(features: Tensor, angles: Tensor) -> Tensor:
    """Apply the rotary position embedding (Su et al. 2021). `angles` has the shape (positions, features / 2)."""
    first, second = features.chunk(2, dim=-1)
    cosines = angles.cos()
    sines = angles.sin()
    return torch.cat([first * cosines - second * sines, second * cosines + first * sines], dim=-1)
