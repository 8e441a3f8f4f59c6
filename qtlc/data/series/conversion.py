"""Converting new tables and arrays to the windows of a fitted sequence model. Exported modules copy this code."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qtlc.data.grouping import extract_group_names
from qtlc.data.input_conversion import (
    InputOptions,
    convert_to_array,
    encode_table,
    extract_frame_columns,
    is_data_frame,
    prepare_table,
    read_input_table,
)
from qtlc.data.names import normalize_column_name
from qtlc.data.series.timeline import Timeline, create_timeline, create_uniform_timeline
from qtlc.data.tabular.cells import Cells, get_cell_texts
from qtlc.data.tabular.columns import RowLocator
from qtlc.diagnostics import UserError
from qtlc.ir.data import InputSchema, PixelScale

if TYPE_CHECKING:
    import pandas as pd


class InputWindows(NamedTuple):
    """N windows over encoded rows.

    Attributes:
        rows: The time steps, in order of series and time, shape (steps, features).
        starts: The index in `rows` of each window's first step, shape (N,).
        numbers: The line or index in the input of each window's last step, or of each given sequence, shape (N,).
    """

    rows: np.ndarray
    starts: np.ndarray
    numbers: np.ndarray


def convert_to_windows(
    samples: ArrayLike | pd.DataFrame, schema: InputSchema, name: str = "X", options: InputOptions | None = None
) -> InputWindows:
    """Convert in-memory samples to the windows of a model.

    Args:
        samples: Sequences (N, window, columns), or (N, window) if there is one column. A data frame or an array
            (steps, columns) is a series, and gives every complete window.
        schema: The model's input schema.
        name: The name of `samples` in error messages.
        options: How to treat unknown categories.

    Raises:
        UserError: If `samples` does not fit `schema`.
    """
    window = schema.shape[0] or 1
    row_schema = get_row_schema(schema)
    if is_data_frame(samples) and schema.columns:
        rows = prepare_table(samples, row_schema, None, name, options)
        column_names, column_cells = extract_frame_columns(samples.reset_index() if samples.index.name else samples)
        timeline = _order_input_rows(column_names, column_cells, len(rows), schema, lambda row: f"{name}[{row}]")
        return _cut_windows(rows, timeline, np.arange(len(rows)), window, name)
    values = np.asarray(samples, dtype=object) if schema.categories else convert_to_array(samples, name)
    if values.ndim == 2 and row_schema.shape == (1,) and values.shape[1] > 1:
        values = values[:, :, None]
    if values.ndim <= 2:
        rows = prepare_table(values, row_schema, None, name, options)
        return _cut_windows(rows, create_uniform_timeline(len(rows)), np.arange(len(rows)), window, name)
    if values.ndim > 3 or values.shape[1] != window:
        raise UserError(f"{name} has samples of shape {values.shape[1:]}, and the model takes {schema.shape}")
    rows = prepare_table(values.reshape(-1, values.shape[2]), row_schema, None, name, options)
    return InputWindows(rows, np.arange(len(values)) * window, np.arange(len(values)))


def read_windows(path: Path, schema: InputSchema, options: InputOptions | None = None) -> InputWindows:
    """Return every complete window of the table file at `path`, for a model with `schema`.

    Raises:
        UserError: If the file cannot be parsed, does not fit `schema`, or has irregular steps.
    """
    row_schema = get_row_schema(schema)
    group_names = [schema.series.group] if schema.series and schema.series.group else []
    header, table = read_input_table(path, row_schema, options, group_names)
    rows = encode_table(header, table, row_schema, None, options)
    timeline = _order_input_rows(header.cells, table.columns, len(rows), schema, table.locate_row)
    return _cut_windows(rows, timeline, table.lines, schema.shape[0] or 1, str(path))


def prepare_sequences(
    samples: ArrayLike | pd.DataFrame, schema: InputSchema, pixels: PixelScale | None = None, name: str = "X"
) -> np.ndarray:
    """Return the result of `convert_to_windows` as an array (N, window, features). `pixels` is ignored."""
    return _stack_windows(convert_to_windows(samples, schema, name), schema)


def read_sequences(
    path: Path, schema: InputSchema, pixels: PixelScale | None = None, options: InputOptions | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lines and the array (N, window, features) of the result of `read_windows`. `pixels` is ignored."""
    windows = read_windows(path, schema, options)
    return windows.numbers, _stack_windows(windows, schema)


def get_row_schema(schema: InputSchema) -> InputSchema:
    """Return the schema of one row of a table, or of one time step of a sequence, that has `schema`."""
    return replace(schema, kind="table", shape=schema.shape[-1:], series=None)


def _stack_windows(windows: InputWindows, schema: InputSchema) -> np.ndarray:
    return windows.rows[windows.starts[:, None] + np.arange(schema.shape[0] or 1)]


def _order_input_rows(
    column_names: Sequence[str] | None,
    column_cells: Sequence[Cells],
    row_count: int,
    schema: InputSchema,
    locate_row: RowLocator,
) -> Timeline:
    """Return the timeline of a table. Without a group column it is one series."""
    series = schema.series
    if series is None or column_names is None:
        return create_uniform_timeline(row_count)
    cells_by_name = dict(zip(map(normalize_column_name, column_names), column_cells, strict=False))
    time_cells = cells_by_name.get(normalize_column_name(series.time))
    if time_cells is None:
        raise UserError(f"{locate_row(0)}: the model orders the rows by the column `{series.time}`; add that column")
    group_cells = cells_by_name.get(normalize_column_name(series.group)) if series.group else None
    groups = None
    if group_cells is not None:
        groups = extract_group_names(get_cell_texts(group_cells), series.group_pattern, locate_row)
    return create_timeline(time_cells, groups, series, locate_row)


def _cut_windows(rows: np.ndarray, timeline: Timeline, numbers: np.ndarray, window: int, name: str) -> InputWindows:
    starts = timeline.find_spans(window)
    if not len(starts):
        raise UserError(f"{name} has no {window:,} consecutive steps of one series, which the model needs for a window")
    return InputWindows(rows[timeline.rows], starts, numbers[timeline.rows[starts + window - 1]])
