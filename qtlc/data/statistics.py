"""Array statistics that the dependence test and the column checks share."""

import math
import warnings

import numpy as np

_MAX_COLUMN_COUNT = 128


def select_blocks(count: int, max_count: int, block_count: int) -> np.ndarray:
    """Return every index below `count`, or if that exceeds `max_count`, `block_count` evenly spaced runs of indices.

    The runs total `max_count` indices. They preserve both the order of a file and the neighbours of its rows.
    """
    if count <= max_count:
        return np.arange(count)
    block_size = max_count // block_count
    starts = np.linspace(0, count - block_size, block_count).astype(np.int64)
    return (starts[:, None] + np.arange(block_size)).ravel()


def standardize_columns(matrix: np.ndarray) -> np.ndarray:
    """Return the non-constant columns of `matrix` with mean 0 and variance 1, and with 0 for each missing value.

    Of a wide `matrix`, at most 128 evenly spaced columns are used.
    """
    stride = math.ceil(matrix.shape[1] / _MAX_COLUMN_COUNT)
    matrix = matrix[:, ::stride].astype(np.float64)
    with warnings.catch_warnings(action="ignore"):  # NumPy warns about columns in which every value is missing
        matrix = matrix[:, np.nanmax(matrix, axis=0) > np.nanmin(matrix, axis=0)]
    return np.nan_to_num((matrix - np.nanmean(matrix, axis=0)) / np.nanstd(matrix, axis=0))


def subtract_group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Subtract from each of `values` the mean of its group in `groups`. A missing value counts as the overall mean."""
    known_values = values[~np.isnan(values)]
    centered = np.nan_to_num(values - (known_values.mean() if len(known_values) else 0))
    group_means = np.bincount(groups, centered) / np.maximum(np.bincount(groups), 1)
    return centered - group_means[groups]


def compute_explained_variance(values: np.ndarray, groups: np.ndarray) -> float:
    """Return the fraction of the variance of `values` that lies between `groups`, or 0 if `values` is constant."""
    total_variance = subtract_group_means(values, np.zeros_like(groups)).var()
    if not total_variance:
        return 0.0
    return float(1 - subtract_group_means(values, groups).var() / total_variance)
