"""Statistical tests of whether a column numbers the rows of a table, or identifies groups of rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qtlc.data.statistics import compute_explained_variance, subtract_group_means
from qtlc.data.tabular.columns import Column
from qtlc.data.targets import DatasetTargets

# Fewer rows than these can look like a numbering by chance.
_MIN_ORDERED_ROWS = 6
_MIN_SHUFFLED_ROWS = 20
MIN_GROUP_COUNT = 8  # a column with fewer distinct values needs stronger evidence
_MIN_DISTINCT_FRACTION = 0.9
_MAX_P_VALUE = 1e-5
_MAX_COMPARED_COLUMNS = 16


class ColumnContext(NamedTuple):
    """The rest of the table, with which a column is compared. It may cover a subset of the rows, in file order.

    Attributes:
        targets: The targets of those rows.
        class_indices: The result of `targets.discretize_values()`.
        numeric_columns: The numeric columns that are not dropped.
        row_count: The number of rows in the whole table.
    """

    targets: DatasetTargets
    class_indices: np.ndarray
    numeric_columns: Sequence[Column]
    row_count: int


def is_row_number(column: Column, context: ColumnContext) -> bool:
    """Return whether `column` is a serial number or a timestamp.

    Almost all its values must be distinct. Integers must then follow the file's order, fill a range or sort the classes
    of `context`. Non-integers must follow the file's order and also predict the target, which measurements rarely do by
    their order alone.
    """
    is_known = ~np.isnan(column.values)
    values = column.values[is_known]
    classes = context.class_indices[is_known]
    if len(values) < _MIN_ORDERED_ROWS:
        return False
    steps = np.diff(values)
    is_integer = not (values % 1).any()
    is_monotonic = max((steps > 0).mean(), (steps < 0).mean()) >= 0.9
    if not is_integer and not is_monotonic:
        return False
    distinct_count = len(np.unique(values))
    if distinct_count < _MIN_DISTINCT_FRACTION * len(values):
        return False
    if is_integer and is_monotonic:
        return True
    if len(values) < _MIN_SHUFFLED_ROWS:
        return False
    if is_integer:
        fills_range = np.ptp(values) < 2 * context.row_count
        return distinct_count >= 0.98 * len(values) and bool(fills_range or _is_sorted(classes[np.argsort(values)]))
    if len(context.numeric_columns) < 2:  # the only feature may be the abscissa of a sampled function
        return False
    is_evenly_spaced = np.isclose(steps, np.median(steps), rtol=0.05, atol=0).mean() >= 0.9
    if is_evenly_spaced:
        return _has_runs(classes)
    return context.targets.has_named_classes and _is_sorted(classes)


def find_compound_groups(column: Column) -> Column | None:
    """Return the integer parts of `column` if its fractions count within groups, as in 12.1, 12.2, 13.1; else None."""
    if column.categories is not None or not np.isfinite(column.values).all() or not (column.values % 1).any():
        return None
    values = np.sort(column.values)
    integer_parts = np.floor(values)
    group_starts = np.flatnonzero(np.diff(integer_parts, prepend=-np.inf))
    if not MIN_GROUP_COUNT <= len(group_starts) <= len(values) / 2:
        return None
    if (np.diff(values) > 0).mean() < _MIN_DISTINCT_FRACTION:
        return None
    first_fractions = values[group_starts] - integer_parts[group_starts]
    is_counter = np.isclose(first_fractions, first_fractions.min(), rtol=0, atol=1e-6).mean() >= 0.9
    return Column(column.name, np.floor(column.values)) if is_counter else None


def is_group_column(column: Column, context: ColumnContext) -> bool:
    """Return whether rows with one value of `column` share their class or have similar features in `context`.

    Similarity is measured against rows with the next value, so a feature with a smooth effect is not a group column.
    """
    rows = np.flatnonzero(~np.isnan(column.values))
    order = rows[np.argsort(column.values[rows], kind="stable")]
    is_repeat = np.diff(column.values[order]) == 0
    repeat_count = int(is_repeat.sum())
    distinct_count = 1 + int((~is_repeat).sum())
    if not repeat_count:
        return False
    classes = context.class_indices
    other_columns = [other for other in context.numeric_columns if other.name != column.name]
    stride = max(1, math.ceil(len(other_columns) / _MAX_COMPARED_COLUMNS))
    other_columns = other_columns[::stride]
    is_contiguous = bool((np.diff(order)[is_repeat] == 1).all())
    log_p_value = repeat_count * np.log(_compute_match_probability(classes))
    has_pure_classes = bool(log_p_value < np.log(_MAX_P_VALUE)) and not np.diff(classes[order])[is_repeat].any()
    if distinct_count < MIN_GROUP_COUNT:
        return _is_small_group_column(column, context, other_columns, has_pure_classes, is_contiguous)
    # A numeric feature can sort the classes too, but then its equal values are not contiguous in the file.
    if has_pure_classes and (column.categories is not None or is_contiguous or not _is_sorted(classes[order])):
        return True
    if repeat_count < max(distinct_count, _MIN_SHUFFLED_ROWS) or len(other_columns) < 2:
        return False

    # Ties are broken at random, so that the order of the file cannot make the rows of one value look similar.
    shuffled_rows = np.random.default_rng(0).permutation(rows)
    order = shuffled_rows[np.argsort(column.values[shuffled_rows], kind="stable")]
    similar_count = 0
    for other in other_columns:
        differences = np.nan_to_num(np.abs(np.diff(other.values[order])))
        if differences[is_repeat].mean() < 0.5 * differences[~is_repeat].mean():
            similar_count += 1
    return similar_count / len(other_columns) > 0.6


def _is_small_group_column(
    column: Column, context: ColumnContext, other_columns: Sequence[Column], has_pure_classes: bool, is_contiguous: bool
) -> bool:
    """Return whether `column`, which has fewer than `MIN_GROUP_COUNT` values, identifies subjects.

    A causal factor with few levels can determine the target too. Unlike its levels, subjects of one class differ in at
    least half of `other_columns`, or they have text names and each fill one block of the file.
    """
    groups = np.unique(column.values, return_inverse=True)[1]
    max_group = groups.max()
    if max_group <= max(1, context.class_indices.max()):
        return False
    if not context.targets.are_determined_by(groups, has_pure_classes):
        return False
    if len(groups) < 4 * (max_group + 1) or not other_columns:
        return False
    min_explained_variance = 0.2 + 2 * max_group / len(groups)
    explained_variances = [
        compute_explained_variance(subtract_group_means(other.values, context.class_indices), groups)
        for other in other_columns
    ]
    if np.mean(np.array(explained_variances) > min_explained_variance) >= 0.5:
        return True
    return is_contiguous and column.categories is not None and context.targets.has_named_classes


def _compute_match_probability(classes: np.ndarray) -> float:
    """Return the probability that two random rows have the same one of `classes`."""
    return float(((np.bincount(classes) / len(classes)) ** 2).sum())


def _is_sorted(classes: np.ndarray) -> bool:
    """Return whether each of `classes` forms one contiguous run, with at least two rows on average."""
    return int(np.count_nonzero(np.diff(classes))) < len(np.unique(classes)) <= len(classes) / 2


def _has_runs(classes: np.ndarray) -> bool:
    """Return whether neighbouring `classes` differ significantly less than half as often as in a random order."""
    expected_count = (len(classes) - 1) * (1 - _compute_match_probability(classes))
    return bool(np.count_nonzero(np.diff(classes)) < min(expected_count / 2, expected_count - 2 * expected_count**0.5))
