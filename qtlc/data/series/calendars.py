"""Measuring the intervals of a time column in steps, under each calendar that people use.

Exported modules copy this code.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qtlc.data.tabular.time_parsing import TimeValues

_SECONDS_PER_HOUR = 3600
_SECONDS_PER_DAY = 86_400
_SECONDS_PER_MONTH = 2_629_746  # the Gregorian mean
_DAY_TOLERANCE = _SECONDS_PER_HOUR + 1  # covers a change of the clocks
_MONTH_TOLERANCE = 4 * _SECONDS_PER_DAY  # covers the last business day of each month
_MAX_CONSECUTIVE_HOLIDAYS = 6
_MAX_HOLIDAY_FRACTION = 0.1  # of the intervals
_MIN_DAYS_TO_INFER_WEEKEND = 21
# One zone for each common rule of daylight saving time.
_DAYLIGHT_SAVING_ZONES = (
    "America/New_York",
    "Europe/London",
    "Europe/Berlin",
    "Europe/Athens",
    "Australia/Sydney",
    "Pacific/Auckland",
)


class StepMeasurement(NamedTuple):
    """The N rows of a table in order of series and time, with the intervals between them under one calendar.

    Attributes:
        rows: The row indices in that order, shape (N,).
        instants: A number for each of `rows` that increases with time, even where the clocks go back, shape (N,).
        step_counts: The interval before each of `rows`, in usual steps, shape (N,). It is 1 where a series begins.
        note: The assumption that makes the steps regular, if the user should know of it.
    """

    rows: np.ndarray
    instants: np.ndarray
    step_counts: np.ndarray
    note: str = ""


def list_time_interpretations(times: TimeValues) -> Iterator[TimeValues]:
    """Yield `times`, and then the dates that they may stand for if they are numbers such as 20241231 or 202412."""
    import pandas as pd

    yield times
    if times.are_dates or (times.values % 1).any():
        return
    for date_format, minimum, maximum in (("%Y%m%d", 1000_01_01, 2999_12_31), ("%Y%m", 1000_01, 2999_12)):
        if times.values.min() >= minimum and times.values.max() <= maximum:
            dates = pd.to_datetime(times.values.astype(np.int64).astype(str), format=date_format, errors="coerce")
            if not dates.hasnans:
                yield TimeValues(dates.to_numpy("datetime64[s]").astype(np.float64), are_dates=True)


def measure_steps(times: TimeValues, series_indices: np.ndarray) -> Iterator[StepMeasurement]:
    """Yield a measurement of `times` for each calendar that may apply, beginning with uniform steps.

    Args:
        times: The time of each row of a table.
        series_indices: The index of each row's series, shape (N,).
    """
    uniform = _measure_intervals(times.values, series_indices)
    yield _divide_by_usual_interval(uniform)
    if not times.are_dates:
        return
    usual_interval = _find_usual_interval(uniform.step_counts)
    if usual_interval >= _SECONDS_PER_MONTH - _MONTH_TOLERANCE:
        yield _divide_by_usual_interval(_round_intervals(uniform, _SECONDS_PER_MONTH, _MONTH_TOLERANCE))
    if usual_interval >= _SECONDS_PER_DAY - _DAY_TOLERANCE:
        days = _round_intervals(uniform, _SECONDS_PER_DAY, _DAY_TOLERANCE)
        yield _divide_by_usual_interval(days)
        yield from _measure_business_days(days)
    elif usual_interval <= _SECONDS_PER_HOUR:
        yield from _measure_local_times(times.values, series_indices)


def _measure_intervals(instants: np.ndarray, series_indices: np.ndarray) -> StepMeasurement:
    """Sort the rows, and return the intervals in the unit of `instants`, with NaN where a series begins."""
    rows = np.lexsort((instants, series_indices))
    intervals = np.diff(instants[rows], prepend=np.nan)
    intervals[np.diff(series_indices[rows], prepend=-1) != 0] = np.nan
    return StepMeasurement(rows, instants[rows], intervals)


def _find_usual_interval(intervals: np.ndarray) -> float:
    """Return the lower median of the positive `intervals`, or 1 if there are none."""
    positive_intervals = intervals[intervals > 0]
    return float(np.quantile(positive_intervals, 0.5, method="lower")) if len(positive_intervals) else 1.0


def _divide_by_usual_interval(measurement: StepMeasurement) -> StepMeasurement:
    intervals = measurement.step_counts
    return measurement._replace(step_counts=np.nan_to_num(intervals / _find_usual_interval(intervals), nan=1))


def _round_intervals(measurement: StepMeasurement, unit: float, tolerance: float) -> StepMeasurement:
    """Return the intervals in `unit`s, rounded where they are within `tolerance` of a positive multiple."""
    intervals = measurement.step_counts / unit
    rounded = np.maximum(intervals.round(), 1)
    return measurement._replace(step_counts=np.where(abs(intervals - rounded) <= tolerance / unit, rounded, intervals))


def _measure_business_days(days: StepMeasurement) -> Iterator[StepMeasurement]:
    """Yield the intervals `days` without weekends and occasional holidays, if the series never has a weekend."""
    is_fractional = days.step_counts % 1 > 0
    if is_fractional.any():
        return
    first_instant = days.instants[0]
    day_numbers = ((days.instants - first_instant) / _SECONDS_PER_DAY).round() + first_instant // _SECONDS_PER_DAY
    dates = day_numbers.astype(np.int64).astype("datetime64[D]")
    is_workday = np.isin(np.arange(7), (day_numbers + 3) % 7)  # from Monday, as day 0 is a Thursday
    if not is_workday[5:].any():
        is_workday[:5] = True
    elif is_workday.sum() not in (5, 6) or np.ptp(day_numbers) < _MIN_DAYS_TO_INFER_WEEKEND:
        return
    workday_counts = np.busday_count(np.roll(dates, 1), dates, weekmask=is_workday.tolist())
    step_counts = np.where(np.isnan(days.step_counts), 1, workday_counts)
    follows_holiday = (step_counts > 1) & (step_counts <= 1 + _MAX_CONSECUTIVE_HOLIDAYS)
    note = ""
    if 0 < follows_holiday.sum() <= max(2, _MAX_HOLIDAY_FRACTION * len(dates)):
        holiday_count = (step_counts[follows_holiday] - 1).sum()
        first_date = dates[follows_holiday][0]
        note = f"treated business days without a row as holidays: {holiday_count:,}, first before {first_date}"
        step_counts[follows_holiday] = 1
    yield days._replace(step_counts=step_counts, note=note)


def _measure_local_times(seconds: np.ndarray, series_indices: np.ndarray) -> Iterator[StepMeasurement]:
    """Yield a measurement for each rule of daylight saving time under which all local times `seconds` exist."""
    import pandas as pd

    local_times = pd.to_datetime((seconds * 1e6).astype("datetime64[us]"))
    # When the clocks go back, the first of two equal times is the summer time, unless the newest row comes first.
    is_newest_first = np.median(np.diff(seconds[np.argsort(series_indices, kind="stable")])) < 0
    keys = pd.DataFrame({"series": series_indices, "time": seconds})
    is_summer_time = ~keys.duplicated(keep="last" if is_newest_first else "first").to_numpy()
    for zone in _DAYLIGHT_SAVING_ZONES:
        instants = local_times.tz_localize(zone, ambiguous=is_summer_time, nonexistent="NaT")
        if not instants.hasnans:
            microseconds = instants.to_numpy("datetime64[us]").astype(np.float64)
            measurement = _divide_by_usual_interval(_measure_intervals(microseconds, series_indices))
            yield measurement._replace(note=f"read the times as local times whose clocks change as in {zone}")
