"""Detecting columns that would leak the target: row numbers, timestamps and group identifiers.

A statistical test only ever produces an error that asks the user. It never decides what a column means.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from qtlc.data.names import normalize_column_name, split_words
from qtlc.data.statistics import select_blocks
from qtlc.data.tabular.column_roles import ColumnRoles
from qtlc.data.tabular.column_statistics import ColumnContext, find_compound_groups, is_group_column, is_row_number
from qtlc.data.tabular.columns import Column
from qtlc.data.tabular.time_parsing import are_dates
from qtlc.data.targets import DatasetTargets
from qtlc.diagnostics import format_count

MAX_CATEGORY_COUNT = 32
_INDEX_COLUMN_NAMES = ("index", "idx", "row", "#")
_UNNAMED_COLUMN_NAMES = ("", "unnamed: 0")
_MAX_TESTED_ROWS = 20_000
_BLOCK_SIZE = 500  # of the consecutive rows that are tested in a larger table
_EDGE_COLUMN_COUNT = 32  # in a wide table, only this many columns at each end are tested for groups


@dataclass
class ColumnCheckResult:
    """The columns of a table, classified by `classify_columns`.

    Attributes:
        features: The columns to use as features.
        index_column_names: The columns that are excluded because they only identify the rows.
        empty_column_names: The columns that are excluded because every value is missing.
        problems: A message for each column whose role the user must state.
    """

    features: list[Column] = field(default_factory=list)
    index_column_names: list[str] = field(default_factory=list)
    empty_column_names: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def classify_columns(
    columns: Sequence[Column], targets: DatasetTargets, source: ColumnRoles, location: str
) -> ColumnCheckResult:
    """Decide which columns are features, from the arguments of `source` and from the columns' names and values.

    Args:
        columns: The table's columns, other than its target, group, time and split columns.
        targets: The table's targets.
        source: The source, with its `drop`, `keep`, `categories`, `group` and `time` arguments.
        location: The beginning of each message, such as the file's path.
    """
    dropped_names = set(map(normalize_column_name, source.drop))
    declared_names = set(map(normalize_column_name, (*source.keep, *source.categories)))
    row_count = len(targets.labels)
    excerpts = columns
    if row_count > _MAX_TESTED_ROWS:
        rows = select_blocks(row_count, _MAX_TESTED_ROWS, _MAX_TESTED_ROWS // _BLOCK_SIZE)
        excerpts = [replace(column, values=column.values[rows]) for column in columns]
        targets = targets.select_rows(rows)
    numeric_excerpts = [
        excerpt
        for excerpt in excerpts
        if excerpt.categories is None and normalize_column_name(excerpt.name) not in dropped_names
    ]
    context = ColumnContext(targets, targets.discretize_values(), numeric_excerpts, row_count)

    result = ColumnCheckResult()
    for index, (column, excerpt) in enumerate(zip(columns, excerpts, strict=True)):
        name = normalize_column_name(column.name)
        is_dropped = name in dropped_names
        may_be_groups = source.group is None and min(index, len(columns) - 1 - index) < _EDGE_COLUMN_COUNT
        if not is_dropped and np.isnan(excerpt.values).all() and np.isnan(column.values).all():
            result.empty_column_names.append(column.name)
        elif name in declared_names:
            result.features.append(column)
        elif not is_dropped and column.categories and are_dates(column.categories[:_MAX_TESTED_ROWS]):
            result.problems.append(f"{location}: {_describe_dates(column, has_time=source.time is not None)}")
        elif may_be_groups and (problem := _describe_groups(column, excerpt, context, is_dropped)):
            result.problems.append(f"{location}: {problem}")
        elif is_dropped:
            continue
        elif _is_index_column(excerpt, is_first=index == 0):
            result.index_column_names.append(column.name)
        elif problem := _describe_identifier(excerpt, context):
            result.problems.append(f"{location}: {problem}")
        else:
            result.features.append(column)
    return result


def _has_identifier_name(column: Column) -> bool:
    return normalize_column_name(column.name) in _INDEX_COLUMN_NAMES or split_words(column.name)[-1:] == ["id"]


def _has_fractions(column: Column) -> bool:
    return bool((column.values % 1 > 0).any())


def _is_index_column(excerpt: Column, is_first: bool) -> bool:
    """Return whether the name of `excerpt` marks a row index, or it is the first column and counts from 0 or 1."""
    if _has_fractions(excerpt):
        return False
    if _has_identifier_name(excerpt) or normalize_column_name(excerpt.name) in _UNNAMED_COLUMN_NAMES:
        return True
    if not is_first or excerpt.categories is not None or excerpt.name.isdigit():
        return False
    first_block = excerpt.values[:_BLOCK_SIZE]
    offsets = first_block - np.arange(len(first_block))
    return offsets[0] in (0, 1) and not np.ptp(offsets) and bool((np.diff(excerpt.values) > 0).all())


def _describe_dates(column: Column, has_time: bool) -> str:
    time_hint = "" if has_time else f'`time="{column.name}"` for a chronological split, or '
    return f'column `{column.name}` holds dates; write {time_hint}`drop=["{column.name}"]` to leave it out'


def _describe_groups(column: Column, excerpt: Column, context: ColumnContext, is_dropped: bool) -> str | None:
    """Return a message if `column`, whose tested rows are `excerpt`, seems to identify groups; otherwise None."""
    if normalize_column_name(column.name) in _UNNAMED_COLUMN_NAMES:
        return None
    values = column.values
    arguments = f'group="{column.name}"'
    if _has_fractions(excerpt):
        integer_parts = find_compound_groups(excerpt)
        if integer_parts is None or not is_group_column(integer_parts, context):
            return None
        if is_row_number(excerpt, context) and not _has_identifier_name(column):
            return None
        values = np.floor(values)
        arguments += ', group_pattern="^([0-9]+)"'
    else:
        is_repeated_identifier = _has_identifier_name(column) and _has_repeats(values, is_dropped)
        if not is_repeated_identifier and not is_group_column(excerpt, context):
            return None
    alternative = "`group=false`"
    if not is_dropped:
        alternative = f"{_format_keep_argument(column)} if it is a feature, or {alternative}"
    group_count = len(np.unique(values[~np.isnan(values)]))
    return (
        f"column `{column.name}` looks like {format_count(group_count, 'group')} of rows, such as patients; write "
        f"`{arguments}` to keep each in one split, or else {alternative}"
    )


def _has_repeats(values: np.ndarray, is_dropped: bool) -> bool:
    """Return whether any of `values` repeats, or if the column `is_dropped`, whether most of them do."""
    known_values = values[~np.isnan(values)]
    repeat_count = len(known_values) - len(np.unique(known_values))
    return repeat_count > (len(known_values) // 2 if is_dropped else 0)


def _describe_identifier(excerpt: Column, context: ColumnContext) -> str | None:
    """Return a message if `excerpt` seems to be a row number, a timestamp or free text; otherwise None."""
    name = excerpt.name
    keep_argument = _format_keep_argument(excerpt)
    if excerpt.categories is None:
        is_compound_identifier = _has_identifier_name(excerpt) and find_compound_groups(excerpt) is not None
        if not is_compound_identifier and not is_row_number(excerpt, context):
            return None
        return (
            f"column `{name}` looks like a row number or a timestamp, which can give the target away; write "
            f'`drop=["{name}"]`, `time="{name}"` if the rows are a time series, or {keep_argument} if it is a feature'
        )
    known_count = int(np.count_nonzero(~np.isnan(excerpt.values)))
    if excerpt.parse_error or len(excerpt.categories) <= min(MAX_CATEGORY_COUNT, max(2, known_count // 2)):
        return None
    return (
        f"column `{name}` holds {format_count(len(excerpt.categories), 'different text')}, too many to take for "
        f'categories; write `drop=["{name}"]`, `group="{name}"` if they name groups, or {keep_argument}'
    )


def _format_keep_argument(column: Column) -> str:
    """Return the argument that makes `column` a feature, formatted for a message."""
    argument = "keep" if column.categories is None else "categories"
    return f'`{argument}=["{column.name}"]`'
