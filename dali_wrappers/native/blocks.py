"""Operations on alignments stored as blocks."""

import numpy as np
from numpy.typing import NDArray

from dali_wrappers.compiled.jit import kernel, kernel_no_refcount
from dali_wrappers.score import MIN_BLOCK_LENGTH, Blocks


@kernel_no_refcount
def count_pairs(blocks: Blocks) -> int:
    """Return the number of residue pairs in `blocks`."""
    pair_count = 0
    for block in range(len(blocks)):
        pair_count += blocks[block, 2]
    return pair_count


@kernel_no_refcount
def set_block(blocks: Blocks, row: int, query_start: int, target_start: int, length: int) -> None:
    """Write one block to `blocks[row]`."""
    blocks[row, 0] = query_start
    blocks[row, 1] = target_start
    blocks[row, 2] = length


@kernel_no_refcount
def copy_blocks(destination: Blocks, start: int, source: Blocks) -> int:
    """Copy `source` to the rows of `destination` from `start`, and return the index of the next row."""
    for row in range(len(source)):
        set_block(destination, start + row, source[row, 0], source[row, 1], source[row, 2])
    return start + len(source)


@kernel_no_refcount
def reverse_blocks(blocks: Blocks) -> None:
    """Reverse the rows of `blocks` in place."""
    for row in range(len(blocks) // 2):
        other = len(blocks) - 1 - row
        for k in range(3):
            blocks[row, k], blocks[other, k] = blocks[other, k], blocks[row, k]


@kernel_no_refcount
def compare_blocks(a: Blocks, b: Blocks) -> bool:
    """Return whether `a` and `b` are equal."""
    if len(a) != len(b):
        return False
    for row in range(len(a)):
        if a[row, 0] != b[row, 0] or a[row, 1] != b[row, 1] or a[row, 2] != b[row, 2]:
            return False
    return True


@kernel_no_refcount
def compute_overlap(a: Blocks, b: Blocks, max_shift: int) -> float:
    """Return the fraction of the pairs of `a` that `b` also has, allowing a shift of `max_shift` residues."""
    shared_count = 0
    first = 0
    for block in range(len(a)):
        start = a[block, 0]
        stop = start + a[block, 2]
        while first < len(b) and b[first, 0] + b[first, 2] <= start:
            first += 1
        for other in range(first, len(b)):
            if b[other, 0] >= stop:
                break
            if abs(b[other, 1] - b[other, 0] - (a[block, 1] - start)) <= max_shift:
                shared_count += min(stop, b[other, 0] + b[other, 2]) - max(start, b[other, 0])
    return shared_count / max(count_pairs(a), 1)


@kernel
def split_blocks(blocks: Blocks, side: int, breaks: NDArray[np.int32]) -> Blocks:
    """Split `blocks` before each residue in `breaks`, unless a part would be shorter than `MIN_BLOCK_LENGTH`.

    `side` is 0 if `breaks` are query residues, and 1 if they are target residues.
    """
    result = np.empty((len(blocks) + len(breaks), 3), np.int32)
    count = 0
    for block in range(len(blocks)):
        first = 0
        for residue in breaks:
            offset = residue - blocks[block, side]
            if first + MIN_BLOCK_LENGTH <= offset <= blocks[block, 2] - MIN_BLOCK_LENGTH:
                set_block(result, count, blocks[block, 0] + first, blocks[block, 1] + first, offset - first)
                first = offset
                count += 1
        set_block(result, count, blocks[block, 0] + first, blocks[block, 1] + first, blocks[block, 2] - first)
        count += 1
    return result[:count]


@kernel
def merge_blocks(blocks: Blocks) -> Blocks:
    """Return `blocks` with each run of blocks that are adjacent in both chains as one block."""
    result = blocks.copy()
    count = 0
    for block in range(len(blocks)):
        i = blocks[block, 0]
        j = blocks[block, 1]
        if count and result[count - 1, 2] == i - result[count - 1, 0] == j - result[count - 1, 1]:
            result[count - 1, 2] += blocks[block, 2]
        else:
            count = copy_blocks(result, count, blocks[block : block + 1])
    return result[:count]
