"""Allocates memory that is aligned to cache lines. A SIMD access that spans two lines takes twice as long."""

import numpy as np
from numpy.typing import DTypeLike

from qtlc.engine.cpu.instructions import CACHE_LINE_BYTES


def allocate_aligned(count: int, dtype: DTypeLike) -> np.ndarray:
    """Return `count` zeroed elements of `dtype`, of which the first starts a cache line."""
    byte_count = count * np.dtype(dtype).itemsize
    raw = np.zeros(byte_count + CACHE_LINE_BYTES, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE_BYTES
    return raw[start : start + byte_count].view(dtype)


def allocate_aligned_rows(row_count: int, min_length: int, dtype: DTypeLike) -> np.ndarray:
    """Return a C-contiguous matrix of zeros, whose rows are padded from `min_length` to whole cache lines."""
    line_length = CACHE_LINE_BYTES // np.dtype(dtype).itemsize
    length = -(-min_length // line_length) * line_length
    return allocate_aligned(row_count * length, dtype).reshape(row_count, length)
