"""The tokens of many chains, in memory and on disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from prefilter.errors import InputError
from prefilter.storage import parquet
from prefilter.tokens.layout import ROW_WIDTH

SCHEMA = pa.schema([pa.field("tokens", pa.large_binary(), nullable=False)])
"""One row for each chain: its array, as `layout` describes it."""


@dataclass(frozen=True, eq=False)
class TokenSet:
    """The tokens of a sequence of chains, encoded either all as queries or all as targets."""

    rows: NDArray[np.int8]
    """Each chain's header and tokens in turn, shape (rows, ROW_WIDTH)."""
    starts: NDArray[np.int64]
    """The index of each chain's header in `rows`, then the number of rows."""

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        """The number of tokens of each chain."""
        return np.diff(self.starts) - 1

    @cached_property
    def headers(self) -> NDArray[np.int8]:
        """Shape (chains, ROW_WIDTH)."""
        return self.rows[self.starts[:-1]]

    @classmethod
    def from_arrays(cls, arrays: Sequence[NDArray[np.int8]]) -> Self:
        """Join the arrays of single chains, each of shape (1 + tokens, ROW_WIDTH)."""
        return cls(np.concatenate([np.empty((0, ROW_WIDTH), np.int8), *arrays]), np.cumsum([0, *map(len, arrays)]))

    @classmethod
    def concatenate(cls, sets: Sequence["TokenSet"]) -> "TokenSet":
        """Return the chains of all `sets`, in order."""
        if len(sets) == 1:
            return sets[0]
        rows = np.concatenate([np.empty((0, ROW_WIDTH), np.int8), *(tokens.rows for tokens in sets)])
        return cls(rows, np.concatenate([[0], *(tokens.counts + 1 for tokens in sets)]).cumsum())

    @classmethod
    def read(cls, paths: Sequence[Path]) -> "TokenSet":
        """Read and concatenate files that `write` made. Raises `InputError` if one is missing or damaged."""
        sets = []
        for path in paths:
            table = parquet.read_table(path)
            if table.schema != SCHEMA:
                raise InputError(path, f"is not a token file: its columns are {table.column_names}")
            for chunk in table["tokens"].chunks:
                _, offsets, data = chunk.buffers()
                starts = np.frombuffer(offsets, np.int64, len(chunk) + 1) // ROW_WIDTH
                sets.append(cls(np.frombuffer(data, np.int8, starts[-1] * ROW_WIDTH).reshape(-1, ROW_WIDTH), starts))
        return cls.concatenate(sets)

    def write(self, path: Path, fingerprint: str) -> None:
        """Write one Parquet file atomically, with the model's `fingerprint` in its metadata."""
        buffers = [None, pa.py_buffer(self.starts * ROW_WIDTH), pa.py_buffer(self.rows)]
        table = pa.table([pa.Array.from_buffers(pa.large_binary(), len(self), buffers)], schema=SCHEMA)
        # Tokens hardly compress, and decompressing them would take longer than scanning them.
        parquet.write_table(
            path, table, {"fingerprint": fingerprint}, compression="none", use_dictionary=False, write_statistics=False
        )

    def take(self, rows: ArrayLike) -> Self:
        """Return the chains at the indices `rows`, in that order."""
        indices = np.asarray(rows, np.int64)
        sizes = self.counts[indices] + 1
        starts = np.concatenate([[0], sizes.cumsum()])
        row_indices = np.repeat(self.starts[:-1][indices] - starts[:-1], sizes) + np.arange(starts[-1])
        return type(self)(self.rows.take(row_indices, axis=0), starts)

    def repeat_tokens(self) -> Self:
        """Return each chain with its tokens twice in a row, which then holds all of its circular permutations."""
        chains = np.split(self.rows, self.starts[1:-1])
        return self.from_arrays([np.vstack([rows, rows[1:]]) for rows in chains])
