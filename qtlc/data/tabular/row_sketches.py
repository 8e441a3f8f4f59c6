"""Recognising the rows of a table after they have been rounded, reordered by column or encoded one-hot.

Only numeric columns with more than two values are compared, so the encoding of categories does not matter. Two rows
match if they differ by no more than rounding explains. Rows of a small or coarse table also match by chance, at a rate
that is estimated among the training rows, so only a significant excess of matches counts as leakage.
"""

from typing import NamedTuple

import numpy as np

from qtlc.data.lazy_array import select_evenly_spaced
from qtlc.data.names import normalize_column_name
from qtlc.data.sample_stores import SampleStore, TableStore
from qtlc.ir.fingerprints import RowSketch

_SKETCH_DIMENSION = 8
# Limits on the rows that are sketched.
_MAX_ELEMENTS = 1 << 22
_MIN_ROW_LIMIT = 1000
_MAX_ROW_LIMIT = 50_000
_RESOLUTION_SAMPLE_COUNT = 64
_MAX_SIGNIFICANT_DIGITS = 7
_FLOAT32_EPSILON = float(np.finfo(np.float32).eps)
_SIGNIFICANCE_LEVEL = 1e-4


class _NumericColumns(NamedTuple):
    names: tuple[str, ...]  # empty if the table has no column names
    values: np.ndarray  # shape (rows, columns)


def create_row_sketch(store: SampleStore, indices: np.ndarray) -> RowSketch | None:
    """Return a sketch of the rows of `store` at `indices`, or None if it has no numeric column to compare."""
    if store.schema.kind != "table":
        return None
    names, values = _read_numeric_columns(store, indices)
    is_multivalued = _find_multivalued_columns(values)
    if not is_multivalued.any():
        return None
    values = values[:, is_multivalued]
    mean = np.nanmean(values, axis=0)
    std = np.nanstd(values, axis=0)
    names = tuple(name for name, is_used in zip(names, is_multivalued, strict=False) if is_used)
    return RowSketch(names, mean, std, _measure_resolution(values), _project_rows(values, mean, std))


def count_leaked_rows(sketch: RowSketch, store: SampleStore, indices: np.ndarray) -> int:
    """Return how many rows of `store` at `indices` match a row of `sketch`, or 0 if chance explains that many."""
    from scipy.spatial import KDTree
    from scipy.special import bdtrc

    if store.schema.kind != "table":
        return 0
    values = _align_columns(sketch, store, indices)
    if values is None:
        return 0
    resolution = _measure_resolution(values)
    rounding_error = np.where(resolution == sketch.resolution, 0, np.maximum(resolution, sketch.resolution) / 2)
    # A table may have been stored as float32, unless that would have erased its variation.
    storage_error = np.minimum(_FLOAT32_EPSILON * (np.abs(sketch.mean) / sketch.std + 4), 1e-3)
    radius = float(np.linalg.norm(rounding_error / sketch.std + storage_error))
    points, repeat_counts = np.unique(sketch.points, axis=0, return_counts=True)
    tree = KDTree(points)
    queries = np.unique(_project_rows(values, sketch.mean, sketch.std), axis=0)
    match_count = int(np.isfinite(tree.query(queries, distance_upper_bound=radius)[0]).sum())
    if not match_count:
        return 0
    # Rounded rows lie on a grid, whose points are up to twice the radius apart.
    has_neighbor = np.isfinite(tree.query(points, k=[2], distance_upper_bound=2 * radius)[0][:, 0])
    chance_count = repeat_counts[has_neighbor | (repeat_counts > 1)].sum()
    chance_rate = (chance_count + 1) / (len(sketch.points) + 2)
    p_value = bdtrc(match_count - 1, len(queries), chance_rate)  # the binomial tail probability
    return match_count if p_value < _SIGNIFICANCE_LEVEL else 0


def _read_numeric_columns(store: SampleStore, indices: np.ndarray) -> _NumericColumns:
    """Read the numeric columns of `store` at `indices`, or at an evenly spaced subset of many indices."""
    feature_count = max(1, store.get_shape(0)[0])
    row_limit = min(_MAX_ROW_LIMIT, max(_MIN_ROW_LIMIT, _MAX_ELEMENTS // feature_count))
    rows = indices[select_evenly_spaced(len(indices), row_limit)]
    if not isinstance(store, TableStore):
        return _NumericColumns((), store.read_samples(rows).astype(np.float64))
    columns = [column for column in store.columns if column.categories is None]
    values = np.array([column.values[rows] for column in columns], np.float64).reshape(len(columns), len(rows)).T
    names = () if store.schema.file_width else tuple(normalize_column_name(column.name) for column in columns)
    return _NumericColumns(names, values)


def _find_multivalued_columns(values: np.ndarray) -> np.ndarray:
    """Return a mask of the columns of `values` that have a value strictly between their minimum and maximum."""
    return ((values > np.fmin.reduce(values, axis=0)) & (values < np.fmax.reduce(values, axis=0))).any(axis=0)


def _align_columns(sketch: RowSketch, store: SampleStore, indices: np.ndarray) -> np.ndarray | None:
    """Read the columns of `sketch` from `store`, matched by name or else by order, or return None if they differ."""
    names, values = _read_numeric_columns(store, indices)
    if sketch.columns and set(sketch.columns) <= set(names):
        return values[:, [names.index(name) for name in sketch.columns]]
    for candidate in (values, values[:, _find_multivalued_columns(values)]):
        if candidate.shape[1] == len(sketch.mean):
            return candidate
    return None


def _measure_resolution(values: np.ndarray) -> np.ndarray:
    """Return, for each column of `values`, the power of ten to which it was rounded, or 0 beyond seven digits."""
    resolution = np.zeros(values.shape[1])
    for index, column in enumerate(values.T):
        magnitudes = np.unique(np.abs(column[np.isfinite(column)]))[-_RESOLUTION_SAMPLE_COUNT:]
        if not magnitudes.any():
            continue
        # Rounding to significant digits is coarsest in the highest decade.
        exponent = int(np.floor(np.log10(magnitudes[-1])))
        is_in_top_decade = magnitudes >= 10.0**exponent
        if is_in_top_decade.sum() > 4:
            magnitudes = magnitudes[is_in_top_decade]
        for step in 10.0 ** np.arange(exponent, exponent - _MAX_SIGNIFICANT_DIGITS, -1):
            if (np.abs(magnitudes - np.round(magnitudes / step) * step) <= _FLOAT32_EPSILON * magnitudes).all():
                resolution[index] = step
                break
    return resolution


def _project_rows(values: np.ndarray, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Standardise the rows `values` with `mean` and `std`, and project them onto a fixed random orthonormal basis.

    The projection increases no distance. It uses `RandomState`, whose stream is the same in every NumPy release.
    """
    gaussian_matrix = np.random.RandomState(0).standard_normal((len(mean), min(len(mean), _SKETCH_DIMENSION)))
    basis = np.linalg.qr(gaussian_matrix)[0]
    return (np.nan_to_num((values - mean) / std) @ basis).astype(np.float32)
