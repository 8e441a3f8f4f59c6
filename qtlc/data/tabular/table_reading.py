"""Reading a table as a data set, with a role for each column."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qtlc.data.dataset import RawDataset
from qtlc.data.grouping import extract_groups
from qtlc.data.hashing import hash_columns
from qtlc.data.names import SPLITS_BY_NAME, NumberedNames, format_name_list, normalize_column_name
from qtlc.data.sample_stores import TableStore
from qtlc.data.series.samples import SeriesTable, create_window_dataset
from qtlc.data.series.timeline import create_timeline
from qtlc.data.tabular.cells import Cells, TextCells, encode_text, get_cell_texts
from qtlc.data.tabular.column_roles import (
    SPLIT_COLUMN_NAMES,
    check_named_columns,
)
from qtlc.data.tabular.columns import Column, ColumnCells, list_parse_errors, parse_columns, raise_for_problems
from qtlc.data.tabular.file_formats import TableFile
from qtlc.data.tabular.header_detection import check_column_names, check_header_is_unique, find_label_column
from qtlc.data.tabular.id_columns import classify_columns
from qtlc.data.tabular.number_parsing import DECIMAL_POINT_FORMAT
from qtlc.data.tabular.raw_table import (
    RawTable,
    read_data_rows,
)
from qtlc.data.tabular.table_roles import TableRoles
from qtlc.data.tabular.time_parsing import parse_times
from qtlc.data.tabular.validation import check_features, check_filled_column, find_missing_cells, summarize_columns
from qtlc.data.targets import DatasetTargets, create_targets
from qtlc.data.text_conversion import convert_text_cells
from qtlc.data.text_store import TextStore
from qtlc.diagnostics import UserError, format_count
from qtlc.ir.data import SeriesSchema


class _ParsedTable(NamedTuple):
    """The N rows of a table, with the role of each column.

    Attributes:
        cells: The unparsed columns.
        names: The names of all columns.
        features: The feature columns.
        targets: The class labels or regression targets.
        groups: Each row's group, shape (N,), or None.
        split_ids: Each row's predefined split, shape (N,), or None.
        file_width: The number of columns, if the file has no header.
        label_phrases: The summary's phrase on the label column, if there is one.
        column_phrases: The summary's phrases on the used and the excluded columns.
        notes: Messages about omitted rows and columns.
    """

    cells: RawTable
    names: list[str]
    features: list[Column]
    targets: DatasetTargets
    groups: np.ndarray | None
    split_ids: np.ndarray | None
    file_width: int | None
    label_phrases: list[str]
    column_phrases: list[str]
    notes: list[str]

    @property
    def row_names(self) -> NumberedNames:
        """The name of each row, such as "line 7"."""
        return NumberedNames(f"{self.cells.file.row_unit} ", self.cells.lines)

    def get_column(self, name: str) -> tuple[str, Cells]:
        """Return the file's spelling of the column `name`, and its cells."""
        index = _find_column_index(self.names, name)
        return self.names[index], self.cells.columns[index]


def read_table_dataset(path: Path, files: Sequence[TableFile], source: TableRoles) -> RawDataset:
    """Read the table at `path`, whose interpretations are `files`, and assign its columns as `source` specifies."""
    table = _parse_table(path, files, source)
    if series_schema := source.series_schema:
        raw = _create_series_dataset(path.name, table, source, series_schema)
    else:
        raw = _create_row_dataset(path.name, table, source)
    return replace(
        raw,
        summary_phrases=[*table.label_phrases, *raw.summary_phrases, *table.column_phrases],
        group_description=f"`{source.group}`",
        notes=[*table.notes, *raw.notes],
    )


def _create_series_dataset(name: str, table: _ParsedTable, source: TableRoles, schema: SeriesSchema) -> RawDataset:
    """Return a data set with a sample for each window of `table`."""
    assert source.window is not None
    _, time_cells = table.get_column(schema.time)
    timeline = create_timeline(time_cells, table.groups, schema, table.cells.locate_row)
    series_table = SeriesTable(
        name=name,
        timeline=timeline,
        targets=table.targets,
        covariates=table.features,
        row_names=table.row_names,
        split_ids=table.split_ids,
        file_width=table.file_width,
        test_start=source.parse_test_start(timeline.are_dates),
        is_unrelated=source.unrelated,
    )
    return create_window_dataset(series_table, source.window, source.horizon, schema)


def _create_row_dataset(name: str, table: _ParsedTable, source: TableRoles) -> RawDataset:
    """Return a data set with a sample for each row of `table`: its features, or its text."""
    locate_row = table.cells.locate_row
    times = None
    if source.time:
        time_name, time_cells = table.get_column(source.time)
        times = parse_times(time_cells, time_name, locate_row)
    store: TableStore | TextStore
    if source.text is None:
        store = TableStore.from_columns(table.features, table.file_width)
        duplicate_digests = None
        cell_digests = hash_columns(map(_normalize_cells, table.cells.columns))
        alternative_digests = [store.compute_digests(by_name=False), cell_digests]
        summary_phrases = []
    else:
        text_name, text_cells = table.get_column(source.text)
        store = TextStore.from_column(convert_text_cells(text_cells, locate_row), text_name, table.file_width)
        duplicate_digests = store.compute_duplicate_digests()
        alternative_digests = []
        summary_phrases = [f"texts from `{text_name}`"]
    return RawDataset(
        name=name,
        store=store,
        digests=store.compute_digests(),
        targets=table.targets,
        split_ids=table.split_ids,
        groups=table.groups,
        times=times,
        is_independent=source.independent,
        duplicate_digests=duplicate_digests,
        alternative_digests=alternative_digests,
        sample_names=table.row_names,
        summary_phrases=summary_phrases,
    )


def _find_column_index(names: Sequence[str], name: str) -> int:
    return list(map(normalize_column_name, names)).index(normalize_column_name(name))


def _parse_table(path: Path, files: Sequence[TableFile], source: TableRoles) -> _ParsedTable:
    header, label_index = find_label_column(files, source)
    names = [cell.strip() for cell in header.cells]
    normalized_names = [normalize_column_name(name) for name in names]
    check_named_columns(
        source,
        names,
        str(path),
        label=source.label,
        group=source.group,
        value=source.value,
        time=source.time,
        text=source.text,
    )

    find_column = partial(_find_column_index, names)

    # Exactly one of these two lists is non-empty.
    value_indices = [find_column(name) for name in source.value]
    label_indices = [] if value_indices else [label_index]
    target_indices = value_indices + label_indices
    group_index = find_column(source.group) if source.group else None
    time_index = find_column(source.time) if source.time else None
    text_index = find_column(source.text) if source.text else None
    if text_index in target_indices:
        raise UserError(
            f"{path}: column `{source.text}` cannot be both the text and the label; name the labels with `label=`"
        )
    verbatim_indices = [*map(find_column, source.categories), *label_indices]  # in these columns, `01` is not `1`
    verbatim_indices += [index for index in (group_index, text_index) if index is not None]
    table = read_data_rows(header, verbatim_indices)
    notes = _describe_summary_rows(table)
    table, missing_target_notes = _remove_missing_targets(table, target_indices, names, source)
    notes += missing_target_notes
    if source.get_header_flag() is None:
        check_header_is_unique(header, table, label_index)

    split_index = _find_split_column(table, normalized_names, target_indices, source)
    assigned_indices = {*target_indices, group_index, time_index, split_index, text_index}
    candidate_indices = [
        index
        for index, name in enumerate(names)
        if index not in assigned_indices and (name or not find_missing_cells(table.columns[index]).all())
    ]
    check_column_names(header, candidate_indices)
    if text_index is not None:  # the other columns are unused, but may still reveal groups
        source = replace(source, drop=tuple(names[index] for index in candidate_indices))
    columns, value_columns, parse_problems = _parse_table_columns(
        table, names, candidate_indices, value_indices, source
    )
    if value_columns:
        values = np.column_stack([column.values for column in value_columns])
        targets = create_targets(values, tuple(column.name for column in value_columns))
    else:
        targets = create_targets(get_cell_texts(table.columns[label_index]))
    result = classify_columns(columns, targets, source, str(path))
    problems = result.problems + list_parse_errors(result.features) + parse_problems
    if text_index is None and (problems or not source.forecast_target_count):
        check_features(result.features, problems, str(path), table.locate_row)
    raise_for_problems(problems)
    notes += [f"left out column `{name}`, which only names the rows" for name in result.index_column_names]

    groups = None
    if group_index is not None:
        check_filled_column(table, group_index, names[group_index], "group")
        groups = extract_groups(get_cell_texts(table.columns[group_index]), source.group_pattern, table.locate_row)
    dropped_names = set(map(normalize_column_name, source.drop))
    excluded_names = [column.name for column in columns if normalize_column_name(column.name) in dropped_names]
    excluded_names += result.index_column_names + result.empty_column_names
    return _ParsedTable(
        cells=table,
        names=names,
        features=result.features,
        targets=targets,
        groups=groups,
        split_ids=None if split_index is None else _parse_split_ids(table.columns[split_index]),
        file_width=len(names) if source.get_header_flag() is False else None,
        label_phrases=[f"labels from `{names[index]}`" for index in label_indices],
        column_phrases=summarize_columns(result.features, excluded_names),
        notes=notes,
    )


def _parse_table_columns(
    table: RawTable,
    names: Sequence[str],
    candidate_indices: Sequence[int],
    value_indices: Sequence[int],
    source: TableRoles,
) -> tuple[list[Column], list[Column], list[str]]:
    """Parse the candidate feature columns and the regression target columns of `table`.

    Returns:
        The columns at `candidate_indices`, the columns at `value_indices`, and the problems of those not dropped.
    """
    dropped_names = set(map(normalize_column_name, source.drop))
    nominal_names = {normalize_column_name(names[index]) for index in table.file.nominal_columns}
    categorical_names = set(map(normalize_column_name, source.categories))
    categorical_names |= nominal_names - set(map(normalize_column_name, source.keep))

    used_cells = {}
    dropped_cells = {}
    for index in candidate_indices:
        name = normalize_column_name(names[index])
        if name in dropped_names:
            dropped_cells[index] = ColumnCells(names[index], table.columns[index], None)
        else:
            is_categorical = True if name in categorical_names else None
            used_cells[index] = ColumnCells(names[index], table.columns[index], is_categorical)
    for index in value_indices:  # parsed with the features, because they share a decimal mark
        used_cells[index] = ColumnCells(names[index], table.columns[index], False)

    def parse_cells(cells_by_index: dict[int, ColumnCells]) -> tuple[dict[int, Column], list[str]]:
        columns, problems = parse_columns(cells_by_index.values(), table.locate_row, table.file.may_use_decimal_comma)
        return dict(zip(cells_by_index, columns, strict=True)), problems

    columns_by_index, problems = parse_cells(used_cells)
    value_columns = [columns_by_index[index] for index in value_indices]
    raise_for_problems(list_parse_errors(value_columns))
    dropped_columns, _ = parse_cells(dropped_cells)
    columns_by_index |= dropped_columns
    return [columns_by_index[index] for index in candidate_indices], value_columns, problems


def _describe_summary_rows(table: RawTable) -> list[str]:
    """Return a note on the summary rows that were removed from `table`, or no note if there were none."""
    lines = table.summary_lines
    if not lines:
        return []
    return [
        f"left out {format_count(len(lines), 'summary row')}, such as the totals in {table.file.row_unit} {lines[-1]}"
    ]


def _remove_missing_targets(
    table: RawTable, target_indices: Sequence[int], names: Sequence[str], source: TableRoles
) -> tuple[RawTable, list[str]]:
    """Return the rows of `table` that have every target, and a note on any others.

    Raises:
        UserError: If a target is missing and `source.drop_missing_targets` is false, or if no row remains.
    """
    role = "value" if source.value else "label"
    if not source.drop_missing_targets:
        hint = "write `drop_missing_targets=true` to leave such rows out"
        for index in target_indices:
            check_filled_column(table, index, names[index], role, hint)
        return table, []
    missing_masks = [find_missing_cells(table.columns[index], is_numeric=role == "value") for index in target_indices]
    rows = np.flatnonzero(np.any(missing_masks, axis=0))
    if len(rows) == len(table.lines):
        target_names = format_name_list([names[index] for index in target_indices])
        raise UserError(f"{table.file.name}: no row has a {role} in {target_names}")
    if not len(rows):
        return table, []
    note = (
        f"left out {format_count(len(rows), 'row')} with no {role}, first {table.file.row_unit} {table.lines[rows[0]]}"
    )
    return table.remove_rows(rows), [note]


def _normalize_cells(cells: Cells) -> np.ndarray:
    """Return a number for each of `cells` that does not depend on whether the column was read as text."""
    import pandas as pd

    if not isinstance(cells, TextCells):
        return cells
    numbers = DECIMAL_POINT_FORMAT.parse_column(cells.texts)
    if numbers is None:
        numbers = pd.util.hash_array(np.array(cells.texts, object))
    return numbers[cells.codes]


def _find_split_column(
    table: RawTable, normalized_names: list[str], target_indices: Sequence[int], source: TableRoles
) -> int | None:
    """Return the index of the column of `table` that holds a predefined split, or None if there is none."""
    declared_names = set(map(normalize_column_name, (*source.drop, *source.keep, *source.categories)))
    for index, name in enumerate(normalized_names):
        if name not in SPLIT_COLUMN_NAMES or name in declared_names or index in target_indices:
            continue
        if all(text.strip().lower() in SPLITS_BY_NAME for text in encode_text(table.columns[index]).texts):
            return index
    return None


def _parse_split_ids(cells: Cells) -> np.ndarray:
    codes, texts = encode_text(cells)
    return np.array([SPLITS_BY_NAME[text.strip().lower()] for text in texts])[codes]
