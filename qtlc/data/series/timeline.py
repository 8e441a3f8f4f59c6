"""Sorting the rows of a table by series and time, and checking that their steps are regular.

Exported modules copy this code.
"""

from typing import NamedTuple

import numpy as np

from qtlc.data.names import format_class_name, normalize_label
from qtlc.data.series.calendars import StepMeasurement, list_time_interpretations, measure_steps
from qtlc.data.tabular.cells import Cells
from qtlc.data.tabular.columns import RowLocator
from qtlc.data.tabular.time_parsing import TimeValues, parse_time_candidates
from qtlc.diagnostics import UserError
from qtlc.ir.data import SeriesSchema

_STEP_TOLERANCE = 0.02  # as a fraction of a step, which covers rounded times and a clock's jitter


class Timeline(NamedTuple):
    """The N rows of a table in order of series and time. Every array has shape (N,), and follows that order.

    Attributes:
        rows: The index of each row in the table.
        times: The stated times: numbers, or seconds since 1970 if `are_dates`.
        time_indices: Each time's index among the sorted distinct times of all series.
        series_indices: Each row's index into `series_names`.
        is_run_start: Whether a row is the first of its series, or follows a gap.
        series_names: The names of the series. A table without `group=` has one series, named "".
        are_dates: Whether the times are dates.
        notes: Any assumption under which the steps are regular.
    """

    rows: np.ndarray
    times: np.ndarray
    time_indices: np.ndarray
    series_indices: np.ndarray
    is_run_start: np.ndarray
    series_names: tuple[str, ...] = ("",)
    are_dates: bool = False
    notes: tuple[str, ...] = ()

    def find_spans(self, length: int) -> np.ndarray:
        """Return the first index of every span of `length` consecutive steps of one series."""
        run_indices = np.cumsum(self.is_run_start)
        starts = np.arange(len(run_indices) - length + 1)
        return starts[run_indices[starts] == run_indices[starts + length - 1]]


def create_uniform_timeline(row_count: int) -> Timeline:
    """Return the timeline of one series whose `row_count` rows are consecutive steps."""
    rows = np.arange(row_count)
    return Timeline(rows, rows.astype(np.float64), rows, np.zeros_like(rows), rows == 0)


def create_timeline(
    time_cells: Cells, groups: np.ndarray | None, schema: SeriesSchema, locate_row: RowLocator
) -> Timeline:
    """Sort the rows of a table, under the calendar in which most of its steps are regular.

    Args:
        time_cells: The time column.
        groups: The name of each row's series, or None for one series.
        schema: The name of the time column, and whether gaps are allowed.
        locate_row: Describes a row for error messages.

    Raises:
        UserError: If a time is invalid or repeated within a series, or a step is missing or irregular.
    """
    candidates = parse_time_candidates(time_cells, schema.time, locate_row)
    if groups is None:
        groups = np.full(len(candidates[0].values), "")
    series_names, series_indices = _index_series(groups)
    times, measurement = _select_calendar(candidates, series_indices)
    rows = measurement.rows
    is_irregular = _find_irregular_steps(measurement)
    is_invalid = is_irregular & (measurement.step_counts < 1) if schema.allow_gaps else is_irregular
    if is_invalid.any():
        raise _create_step_error(times, measurement, np.flatnonzero(is_invalid), schema, locate_row)
    return Timeline(
        rows=rows,
        times=times.values[rows],
        time_indices=np.unique(measurement.instants, return_inverse=True)[1],
        series_indices=series_indices[rows],
        is_run_start=is_irregular | (np.diff(series_indices[rows], prepend=-1) != 0),
        series_names=series_names,
        are_dates=times.are_dates,
        notes=(measurement.note,) if measurement.note else (),
    )


def _index_series(groups: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the names of the series, and the index of each of `groups`. Spellings of one label are one series."""
    spellings, spelling_indices = np.unique(groups, return_inverse=True)
    keys = [normalize_label(format_class_name(spelling)) for spelling in spellings.tolist()]
    _, first_indices, series_indices = np.unique(keys, return_index=True, return_inverse=True)
    return tuple(spellings[first_indices].tolist()), series_indices[spelling_indices]


def _select_calendar(candidates: list[TimeValues], series_indices: np.ndarray) -> tuple[TimeValues, StepMeasurement]:
    """Return the first interpretation of `candidates` and its measurement with the fewest irregular steps."""
    results = []
    for candidate in candidates:
        for times in list_time_interpretations(candidate):
            for measurement in measure_steps(times, series_indices):
                if not _find_irregular_steps(measurement).any():
                    return times, measurement
                results.append((times, measurement))
    return min(results, key=lambda result: _find_irregular_steps(result[1]).sum())


def _find_irregular_steps(measurement: StepMeasurement) -> np.ndarray:
    return np.abs(measurement.step_counts - 1) > _STEP_TOLERANCE


def _create_step_error(
    times: TimeValues,
    measurement: StepMeasurement,
    invalid_indices: np.ndarray,
    schema: SeriesSchema,
    locate_row: RowLocator,
) -> UserError:
    """Return the error for the first repeated time among `invalid_indices`, or else for the first invalid step."""
    index = invalid_indices[np.argmax(measurement.step_counts[invalid_indices] == 0)]
    step_count = float(measurement.step_counts[index])
    previous_row, row = measurement.rows[index - 1 : index + 1]
    previous_time, time = (format_time(value, times.are_dates) for value in times.values[[previous_row, row]])
    gap_hint = "write `allow_gaps=true` to leave out the windows that span a gap"
    if step_count == 0:
        problem = f"the time {time} is also that of {locate_row(previous_row)}"
        hint = "remove or merge the repeated rows"
        if schema.group is None:
            hint += ", or name the column that distinguishes several series with `group=`"
    elif step_count > 1 and abs(step_count - round(step_count)) <= _STEP_TOLERANCE:
        missing_count = round(step_count) - 1
        steps = "1 step is" if missing_count == 1 else f"{missing_count:,} steps are"
        problem = f"{steps} missing between {previous_time} and {time}"
        hint = f"add the rows, or {gap_hint}"
    else:
        problem = f"the steps are irregular: from {previous_time} to {time} is {step_count:.3g} times the usual step"
        hint = "resample the series, or give `time=` a column that numbers the steps"
        if step_count > 1:
            hint += f", or {gap_hint}"
    if len(invalid_indices) > 1:
        problem += f" ({len(invalid_indices):,} intervals are not one step)"
    return UserError(f"{locate_row(row)}, column `{schema.time}`: {problem}; {hint}")


def format_time(value: float, is_date: bool) -> str:
    """Return the number `value` as text or, if `is_date`, the ISO 8601 form of that many seconds since 1970."""
    if not is_date:
        return f"{value:.15g}"
    return str(np.datetime_as_string(np.datetime64(round(value * 1e6), "us"), unit="auto")).replace("T", " ")
