"""Statistics of training columns in float64, and the rule for when a column counts as constant."""

from math import prod
from typing import NamedTuple

import numpy as np

_CHUNK_ELEMENTS = 1 << 16
_FLOAT32_TOLERANCE = 2e-6  # 16 units in the last place, and below the step of a 16-bit pixel
_FLOAT64_TOLERANCE = 1e-13  # covers values that were written with 15 significant digits


class ColumnStatistics(NamedTuple):
    """Statistics over the samples. Each array has the shape of one sample, and `magnitude` is the largest absolute
    value.
    """

    mean: np.ndarray
    std: np.ndarray
    magnitude: np.ndarray
    is_constant: np.ndarray


def compute_column_statistics(values: np.ndarray) -> ColumnStatistics:
    """Return the statistics of `values` over axis 0.

    The sums are relative to each column's minimum, so a large offset costs no precision.
    """
    minimum = values.min(axis=0)
    maximum = values.max(axis=0)
    origin = minimum.astype(np.float64)
    chunk_size = max(1, _CHUNK_ELEMENTS // prod(values.shape[1:]))
    total = np.zeros_like(origin)
    square_total = np.zeros_like(origin)
    for start in range(0, len(values), chunk_size):
        shifted = values[start : start + chunk_size] - origin
        total += shifted.sum(axis=0)
        square_total += np.einsum("i...,i...->...", shifted, shifted)
    mean = origin + total / len(values)
    variance = np.maximum(square_total / len(values) - np.square(total / len(values)), 0)
    magnitude = np.maximum(np.abs(minimum), np.abs(maximum))
    return ColumnStatistics(mean, np.sqrt(variance), magnitude, is_constant_range(minimum, maximum))


def is_constant_range(minimum: np.ndarray, maximum: np.ndarray) -> np.ndarray:
    """Return whether `minimum` and `maximum` differ only by rounding, as 0.3 and 0.1 + 0.2 do."""
    magnitude = np.maximum(np.abs(minimum), np.abs(maximum))
    return maximum - minimum <= get_rounding_tolerance(minimum.dtype) * magnitude


def get_rounding_tolerance(dtype: np.dtype) -> float:
    """Return the relative difference below which two values of `dtype` are equal up to rounding."""
    return _FLOAT32_TOLERANCE if dtype == np.float32 else _FLOAT64_TOLERANCE
