"""Targets that contain the query. No filter may drop them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dali_wrappers import Chain
from dali_wrappers.constants import MAX_BOND_LENGTH


def find_segment_starts(chain: Chain) -> NDArray[np.intp]:
    """Return the index of the first residue of each unbroken segment of `chain`, in ascending order."""
    is_break = np.linalg.norm(np.diff(chain.ca, axis=0), axis=1) > MAX_BOND_LENGTH
    return np.r_[0, np.flatnonzero(is_break) + 1]


class SequencePattern(NamedTuple):
    """The sequences of a query's segments, in order."""

    segments: Sequence[str]

    @classmethod
    def from_chain(cls, chain: Chain) -> Self:
        """Cut the sequence of `chain` at its chain breaks and at gaps in its numbering."""
        starts = np.union1d(find_segment_starts(chain), np.flatnonzero(np.diff(chain.numbers) > 1) + 1).tolist()
        return cls([chain.sequence[start:stop] for start, stop in zip(starts, [*starts[1:], len(chain)], strict=True)])

    def match_sequences(self, sequences: pa.ChunkedArray) -> NDArray[np.bool_]:
        """Return whether each of `sequences` holds all the segments in order, shape (sequences,)."""
        longest = max(self.segments, key=len)
        matches = pc.match_substring_regex(sequences, longest).to_numpy().copy()  # Sequences have only letters.
        for index in np.flatnonzero(matches).tolist():
            matches[index] = self._match_in_order(sequences[index].as_py())
        return matches

    def _match_in_order(self, sequence: str) -> bool:
        offset = 0
        for segment in self.segments:
            offset = sequence.find(segment, offset)
            if offset < 0:
                return False
            offset += len(segment)
        return True
