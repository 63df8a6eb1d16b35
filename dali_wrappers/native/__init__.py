"""The built-in DALI aligner: seeds from superposed pairs of helices and strands, refined on DALI's score."""

from dali_wrappers.native.engine import CheckpointResult, NativeEngine, align_with_exits, screen
from dali_wrappers.native.schedule import CHECKPOINT_COUNT

VERSION = 3
"""Incremented whenever the best Z after any round of the search changes. Calibrations record it."""

__all__ = ["CHECKPOINT_COUNT", "VERSION", "CheckpointResult", "NativeEngine", "align_with_exits", "screen"]
