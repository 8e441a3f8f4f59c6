"""Columns that would leak the target are rejected, and ordinary features are accepted."""

import numpy as np
import pandas as pd
import pytest

from qtlc.data.sources.tables import Csv
from qtlc.diagnostics import UserError

ROW_COUNT = 240
INDICES = np.arange(ROW_COUNT)


@pytest.fixture
def read_columns(read_source):
    """A function that adds `columns` to four noise features with `offsets`, and returns the names of those in use."""

    def read_feature_names(columns, offsets=0, **arguments):
        noise = np.random.default_rng(1).normal(size=(len(columns["y"]), 4))
        table = pd.DataFrame(0.3 * noise + offsets, columns=list("abcd")).assign(**columns)
        return read_source(Csv("t.csv", **arguments), table.to_csv(index=False)).store.schema.columns

    return read_feature_names


@pytest.mark.parametrize("period", [7, 24, 60])
def test_periodic_feature_is_accepted(read_columns, period):
    phase = INDICES % period
    target = np.sin(2 * np.pi * phase / period) + np.random.default_rng(0).normal(size=ROW_COUNT)
    assert "phase" in read_columns({"phase": phase, "y": target}, value=("y",))


def test_causal_factor_with_few_levels_is_accepted(read_columns):
    levels = np.random.default_rng(0).integers(5, size=ROW_COUNT)
    assert "colour" in read_columns({"colour": np.array(list("pqrst"))[levels], "y": levels % 2})
    assert "dose" in read_columns({"dose": np.sort(levels), "y": np.sort(levels) ** 2}, value=("y",))


@pytest.mark.parametrize("row_count", [ROW_COUNT, 30_000])
@pytest.mark.parametrize("is_regular", [True, False])
def test_fractional_timestamp_that_sorts_the_classes_is_rejected(read_columns, row_count, is_regular):
    steps = np.full(row_count, 0.5) if is_regular else np.random.default_rng(0).exponential(size=row_count)
    columns = {"t": steps.cumsum(), "y": np.repeat(["case", "control"], row_count // 2)}
    with pytest.raises(UserError, match=r'`t` looks like a row number or a timestamp.*time="t"'):
        read_columns(columns)


def test_compound_identifier_is_rejected_with_a_working_group_pattern(read_columns):
    rng = np.random.default_rng(0)
    subjects = INDICES // 4
    columns = {"visit": subjects + 1 + (INDICES % 4 + 1) / 10, "y": rng.normal(size=60)[subjects]}
    with pytest.raises(UserError, match=r'60 groups.*group="visit", group_pattern='):
        read_columns(columns, value=("y",))
    assert read_columns(columns, value=("y",), group="visit", group_pattern="^([0-9]+)") == tuple("abcd")


@pytest.mark.parametrize("subject_count", [3, 5, 7, 12])
@pytest.mark.parametrize("is_regression", [False, True])
def test_small_number_of_shuffled_subjects_is_rejected(read_columns, subject_count, is_regression):
    rng = np.random.default_rng(0)
    subjects = rng.integers(subject_count, size=ROW_COUNT)
    columns = {"person": subjects, "y": rng.normal(size=subject_count)[subjects] if is_regression else subjects % 2}
    offsets = rng.normal(size=(subject_count, 4))[subjects]
    with pytest.raises(UserError, match='group="person"'):
        read_columns(columns, offsets, value=("y",) if is_regression else ())


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%d/%m/%Y %H:%M", "%b %d, %Y"])
def test_date_column_is_rejected_with_a_hint_to_use_time(read_columns, date_format):
    dates = pd.date_range("2020-01-01", periods=ROW_COUNT // 12).repeat(12).strftime(date_format)
    with pytest.raises(UserError, match='`day` holds dates; write `time="day"`'):
        read_columns({"day": dates, "y": INDICES % 2})
