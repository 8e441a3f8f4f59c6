"""Groups transfers between the caller's array and memory into blocks of consecutive columns.

A block is transposed in registers, which is several times faster than transferring one scalar at a time.
"""

from typing import NamedTuple

import numpy as np

from qtlc.engine.cpu import instructions as op

_MIN_OCCUPANCY = 0.3  # the fraction of a block's columns that must be transferred


class ColumnBlocks(NamedTuple):
    """The operands of a READ_BLOCKS or WRITE_BLOCKS instruction.

    Attributes:
        entries: For each block, its first column and then the vector offset of each column, shape (blocks, 1 + lanes).
        factors: The factor of each column, shape (blocks, lanes).
        is_covered: Whether each of the original transfers is in a block, shape (transfers,).
    """

    entries: np.ndarray
    factors: np.ndarray
    is_covered: np.ndarray


def find_column_blocks(columns: np.ndarray, offsets: np.ndarray, factors: np.ndarray, lane_count: int) -> ColumnBlocks:
    """Return the blocks of `lane_count` consecutive columns that are dense enough to transpose.

    No block extends beyond the range of `columns`, so every block is within the caller's array.

    Args:
        columns: The column of each transfer, shape (transfers,). Repeated columns go to different blocks.
        offsets: The offset of each transfer's vector within its buffer.
        factors: The factor of each transfer.
        lane_count: The number of scalars in one vector.
    """
    order = np.argsort(columns, kind="stable")
    sorted_columns = columns[order]
    repeat_indices = np.empty_like(order)
    repeat_indices[order] = np.arange(len(order)) - np.searchsorted(sorted_columns, sorted_columns)
    min_column = sorted_columns[0]
    max_start = sorted_columns[-1] + 1 - lane_count
    starts = columns - (columns - min_column) % lane_count
    keys = repeat_indices * (sorted_columns[-1] + 1) + starts
    _, key_indices, counts = np.unique(keys, return_inverse=True, return_counts=True)
    is_dense = (counts >= _MIN_OCCUPANCY * lane_count) & (max_start >= min_column)
    is_covered = is_dense[key_indices]

    block_indices = (np.cumsum(is_dense) - 1)[key_indices[is_covered]]
    starts = np.minimum(starts[is_covered], max_start)
    lanes = columns[is_covered] - starts
    entries = np.full((np.count_nonzero(is_dense), 1 + lane_count), op.UNUSED_COLUMN)
    entries[block_indices, 0] = starts
    entries[block_indices, 1 + lanes] = offsets[is_covered]
    block_factors = np.zeros((len(entries), lane_count))
    block_factors[block_indices, lanes] = factors[is_covered]
    return ColumnBlocks(entries, block_factors, is_covered)
