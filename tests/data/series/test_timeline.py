"""Calendars that people regard as regular are accepted, and missing, repeated and irregular steps are located."""

import numpy as np
import pandas as pd
import pytest

from qtlc.data.series.timeline import create_timeline
from qtlc.data.tabular.cells import convert_cells
from qtlc.diagnostics import UserError
from qtlc.ir.data import SeriesSchema

BERLIN_HOURS = pd.date_range("2023-03-20", "2023-11-05", freq="h", tz="Europe/Berlin")
MONTHS = pd.date_range("2019-01-01", periods=40, freq="MS")
BUSINESS_DAYS = pd.bdate_range("2023-11-01", periods=90)
REGULAR_TIMES = {
    "integers": np.arange(5, 200, 5),
    "rounded decimal years": (1990 + np.arange(40) / 12).round(3),
    "month starts": MONTHS.strftime("%Y-%m"),
    "month-first dates": MONTHS.strftime("%m/%d/%Y"),
    "day-first dates": MONTHS.strftime("%d.%m.%Y"),
    "numbers such as 201901": MONTHS.strftime("%Y%m").astype(int),
    "numbers such as 20231101": BUSINESS_DAYS.strftime("%Y%m%d").astype(int),
    "business month ends": pd.date_range("2019-01-01", periods=40, freq="BME"),
    "quarters": pd.date_range("2010-01-01", periods=40, freq="QE"),
    "years": pd.date_range("1980-01-01", periods=40, freq="YS"),
    "business days": BUSINESS_DAYS,
    "business days with offsets": BUSINESS_DAYS.tz_localize("Europe/Berlin").astype(str),
    "Sunday to Thursday": BUSINESS_DAYS - pd.Timedelta(days=1),
    "days with offsets": pd.date_range("2023-03-01", periods=300, tz="America/New_York").astype(str),
    "hours with offsets": BERLIN_HOURS.astype(str),
    "local hours": BERLIN_HOURS.tz_localize(None),
}


def build_timeline(times, groups=None, allow_gaps=False):
    cells = convert_cells(pd.Series(times))
    return create_timeline(cells, groups, SeriesSchema("when", allow_gaps=allow_gaps), lambda row: f"row {row}")


@pytest.mark.parametrize("name", REGULAR_TIMES)
def test_regular_times_form_one_run_in_either_file_order(name):
    times = REGULAR_TIMES[name]
    indices = list(range(len(times)))
    assert build_timeline(times).rows.tolist() == indices
    timeline = build_timeline(times[::-1])
    assert timeline.rows[::-1].tolist() == timeline.time_indices.tolist() == indices
    assert timeline.is_run_start.sum() == 1


@pytest.mark.parametrize("name", [name for name in REGULAR_TIMES if name != "rounded decimal years"])
def test_missing_steps_are_counted_and_located(name):
    times = pd.Series(REGULAR_TIMES[name]).drop(range(20, 28))
    with pytest.raises(UserError, match=r"row 20, column `when`: 8 steps are missing between .*allow_gaps=true"):
        build_timeline(times)


def test_holidays_are_accepted_with_a_note():
    timeline = build_timeline(BUSINESS_DAYS.drop(pd.to_datetime(["2023-12-25", "2023-12-26", "2024-01-01"])))
    assert timeline.notes == ("treated business days without a row as holidays: 3, first before 2023-12-27",)


def test_missing_calendar_day_is_not_a_holiday():
    with pytest.raises(UserError, match="1 step is missing between 2024-01-09 and 2024-01-11"):
        build_timeline(pd.date_range("2024-01-01", periods=60).delete(9))


def test_repeated_time_suggests_group():
    with pytest.raises(UserError, match=r"row 3, column `when`: the time 1 is also that of row 0 .*`group=`"):
        build_timeline([1, 2, 3, 1, 2, 3])
    assert build_timeline([1, 2, 3, 1, 2, 3], np.repeat(["b", "a"], 3)).rows.tolist() == [3, 4, 5, 0, 1, 2]


def test_spellings_of_one_name_are_one_series():
    assert build_timeline([1, 2, 3], np.array(["Oslo", "oslo", "OSLO."])).is_run_start.sum() == 1


def test_short_step_is_an_error_even_with_gaps_allowed():
    with pytest.raises(UserError, match=r"irregular: from 3 to 3\.5 is 0\.5 times the usual step"):
        build_timeline([0, 1, 2, 3, 3.5, 4.5, 5.5], allow_gaps=True)


def test_no_span_crosses_a_gap_or_a_series():
    timeline = build_timeline([0, 1, 2, 5, 6, 7, 8, 9], np.array(list("aaaaaabb")), allow_gaps=True)
    assert timeline.find_spans(3).tolist() == [0, 3]
    assert timeline.find_spans(20).tolist() == []
