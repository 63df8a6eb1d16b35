"""Distinguish pLDDT from experimental B-factors. Their ranges overlap, so only a file's metadata decides."""

import re

import numpy as np
from numpy.typing import NDArray

ALPHAFOLD_NAME = re.compile(r"AF-[\w-]+-model_v\d+")

# The file names of AlphaFold DB, the ESM Atlas, AlphaFold 2 and ColabFold. Foldcomp stores them as titles.
_PREDICTION_NAME = re.compile(
    rf"{ALPHAFOLD_NAME.pattern}|MGYP\d{{12}}|(un)?relaxed_model_\d\w*|ranked_\d+|.+_(un)?relaxed_rank_\d+_\w+_seed_\d+"
)
_PREDICTION_TITLE = re.compile(r"(ALPHAFOLD|ESMFOLD)( [A-Z]+)? V[\d.]+ PREDICTION FOR ")
_MODEL_CIF_METRIC = re.compile(rb"\n *_ma_qa_metric\.")

# Predicted models have no unit cell, or one of 1 Å.
_EXPERIMENTAL_DATA = re.compile(
    rb"\n(REMARK   2 RESOLUTION\. +\d|ANISOU|(CRYST1| *_cell\.length_a) +(?![01](\.0*)?\s)\d"
    rb"| *_(refine\.|reflns\.|em_3d_reconstruction\.|pdbx_nmr_))"
)
_EXPERIMENTAL_METHOD = re.compile(rb"\n(EXPDTA| *_exptl\.method\s)")


def is_predicted(text: bytes, name: str, title: str) -> bool:
    """Return whether a file declares itself a predicted model and has no experimental metadata.

    Args:
        text: The PDB or mmCIF text.
        name: The file name, without extensions.
        title: The title, without file extensions.
    """
    text = b"\n" + text
    declares_prediction = (
        _PREDICTION_NAME.fullmatch(name)
        or _PREDICTION_NAME.fullmatch(title)
        or _PREDICTION_TITLE.match(title)
        or b"\nPARENT N/A" in text  # ESMFold and OpenFold
        or (b"pLDDT" in text and _MODEL_CIF_METRIC.search(text))
    )
    if not declares_prediction or _EXPERIMENTAL_DATA.search(text):
        return False
    return not _EXPERIMENTAL_METHOD.search(text) or b"THEORETICAL MODEL" in text


def normalize_plddt(b_factors: NDArray[np.float64]) -> NDArray[np.float64] | None:
    """Scale a B-factor column to 0-100, since ESMFold may write 0-1. Return None if it is all zero or out of range."""
    if not (b_factors.min() >= 0 and 0 < b_factors.max() <= 100):
        return None
    scale = 100 if b_factors.max() <= 1 else 1
    return np.round(b_factors * scale, 2)
