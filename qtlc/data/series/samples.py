"""Cutting the rows of time series into samples, each of which is a window with a later target."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qtlc.data.dataset import RawDataset
from qtlc.data.hashing import hash_columns
from qtlc.data.names import TEST, TRAIN, NumberedNames
from qtlc.data.sample_stores import TableStore
from qtlc.data.series.layout import SeriesLayout
from qtlc.data.series.timeline import Timeline, format_time
from qtlc.data.series.window_store import WindowStore
from qtlc.data.tabular.columns import Column
from qtlc.data.targets import DatasetTargets
from qtlc.diagnostics import UserError, format_count
from qtlc.ir.data import SeriesSchema


class SeriesTable(NamedTuple):
    """The rows of one or more time series, in the order of their source.

    Attributes:
        name: The data set's name, for messages.
        timeline: The order of the rows.
        targets: Each row's class label or regression targets.
        covariates: The other input columns.
        row_names: Each row's name, for messages.
        split_ids: Each row's predefined split, or None.
        file_width: The column count of a file without a header.
        test_start: The time at which the test period begins, in the unit of `timeline.times`, or None.
        is_unrelated: Whether the series are declared unrelated to those of every other source.
    """

    name: str
    timeline: Timeline
    targets: DatasetTargets
    covariates: Sequence[Column]
    row_names: NumberedNames
    split_ids: np.ndarray | None = None
    file_width: int | None = None
    test_start: float | None = None
    is_unrelated: bool = False


def create_window_dataset(table: SeriesTable, window: int, horizon: int, schema: SeriesSchema | None) -> RawDataset:
    """Return a sample for every `window` consecutive rows of `table` that have a target `horizon` steps later.

    With a positive `horizon`, the regression targets are the first columns of a window. Class labels are never inputs.

    Raises:
        UserError: If no series is long enough for one sample.
    """
    timeline = table.timeline
    starts = timeline.find_spans(window + horizon)
    if not len(starts):
        longest_run = np.bincount(np.cumsum(timeline.is_run_start)).max()
        raise UserError(
            f"{table.name}: `window={window}` and `horizon={horizon}` need {window + horizon:,} consecutive steps, and "
            f"its longest series has {longest_run:,}; use a shorter window or horizon"
        )
    targets = table.targets.select_rows(timeline.rows)
    covariates = [replace(column, values=column.values[timeline.rows]) for column in table.covariates]
    past_values = targets.continuous_values.T if horizon else ()
    lagged_targets = [Column(name, values) for name, values in zip(targets.names, past_values, strict=False)]
    row_store = TableStore.from_columns(lagged_targets + covariates, table.file_width)
    row_names = replace(table.row_names, numbers=table.row_names.numbers[timeline.rows])
    store = WindowStore(row_store, starts, window, schema, row_names)
    target_columns = list(targets.to_matrix().T)
    covariate_columns = [column.values for column in covariates]
    layout = SeriesLayout(
        timeline, store, horizon, target_columns, covariate_columns, table.test_start, table.is_unrelated
    )
    target_rows = layout.target_rows
    table_rows = timeline.rows[target_rows]
    raw = RawDataset(
        name=table.name,
        store=store,
        digests=store.compute_digests(),
        targets=targets.select_rows(target_rows),
        split_ids=_assign_stated_splits(table, target_rows),
        sample_names=NumberedNames(f"the window for {table.row_names.prefix}", table.row_names.numbers[table_rows]),
        summary_phrases=[_describe_windows(timeline, window, horizon)],
        notes=[*timeline.notes, *_describe_unused_rows(layout)],
    )
    series_indices = timeline.series_indices[target_rows]
    if not lagged_targets and _has_one_target_per_series(targets, timeline):
        # A model could recognise each series by its earlier windows, so whole series are held out.
        groups = np.array(timeline.series_names)[series_indices]
        return replace(raw, groups=groups, is_independent=True)
    # A sample is identified by the series and time of its target, so equal windows are never duplicates.
    duplicate_digests = hash_columns([series_indices, timeline.time_indices[target_rows]])
    return replace(raw, times=timeline.times[target_rows], series=layout, duplicate_digests=duplicate_digests)


def _assign_stated_splits(table: SeriesTable, target_rows: np.ndarray) -> np.ndarray | None:
    """Return the split of each of `target_rows` under `test_from=` or a split column, or None if there is neither."""
    timeline = table.timeline
    if table.test_start is None:
        return None if table.split_ids is None else table.split_ids[timeline.rows[target_rows]]
    if table.split_ids is not None:
        raise UserError(f"{table.name} has its own split; `drop=` that column, or remove `test_from=`")
    times = timeline.times[target_rows]
    if not times.min() < table.test_start <= times.max():
        first_time, last_time = (format_time(time, timeline.are_dates) for time in (times.min(), times.max()))
        raise UserError(f"{table.name}: `test_from=` must be after its first target, {first_time}, and by {last_time}")
    return np.where(times >= table.test_start, TEST, TRAIN)


def _has_one_target_per_series(targets: DatasetTargets, timeline: Timeline) -> bool:
    """Return whether there are several series, in none of which `targets` ever change."""
    is_same_series = np.diff(timeline.series_indices) == 0
    return len(timeline.series_names) > 1 and not np.diff(targets.to_matrix(), axis=0)[is_same_series].any()


def _describe_windows(timeline: Timeline, window: int, horizon: int) -> str:
    return (
        f"windows of {format_count(window, 'step')} with a horizon of {horizon:,}, from "
        f"{format_count(len(timeline.rows), 'row')} of {len(timeline.series_names):,} series"
    )


def _describe_unused_rows(layout: SeriesLayout) -> list[str]:
    """Return notes on the gaps that windows avoid, and on the series that have no window."""
    timeline = layout.timeline
    notes = []
    if gap_count := int(timeline.is_run_start.sum()) - len(timeline.series_names):
        notes.append(f"left out the windows that span {format_count(gap_count, 'gap')}")
    short_series = np.setdiff1d(timeline.series_indices, timeline.series_indices[layout.target_rows])
    if len(short_series):
        first_name = timeline.series_names[short_series[0]]
        notes.append(f"left out {len(short_series):,} series too short for one window, first `{first_name}`")
    return notes
