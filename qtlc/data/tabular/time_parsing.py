"""Parsing the column that `time=` names into numbers that sort the rows chronologically.

Exported modules copy this code.
"""

import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from qtlc.data.tabular.cells import Cells, TextCells
from qtlc.data.tabular.columns import RowLocator
from qtlc.data.tabular.number_parsing import DECIMAL_COMMA_FORMAT, DECIMAL_POINT_FORMAT, MISSING_NUMBER_TEXTS
from qtlc.diagnostics import UserError

if TYPE_CHECKING:
    import pandas as pd

_NUMERIC_DATE_PATTERN = r"^(?P<date>\d{1,2}(?P<mark>[/.-])\d{1,2}[/.-](?P<year>\d{4}|\d{2}))\b[ ,T]*(?P<clock>.*)$"
_DATE_PATTERN = (
    r"(?i)^(?:\d{4}[/.-]\d{1,2}[/.-]\d{1,2}|\d{4}-(?:0[1-9]|1[0-2])$|\d{1,2}[/.-]\d{1,2}[/.-](?:\d{4}|\d{2})\b"
    r"|(?:\d{1,2}[ -])?(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ ,.-]+\d{1,4})"
)
_SECONDS_PER_CENTURY = 36525 * 86400
_FIRST_YEAR_END = (np.datetime64("0002-01-01") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
_FORMATS_BY_FIELD_ORDER = {"day first": "%d/%m/{year}", "month first": "%m/%d/{year}", "year first": "{year}/%m/%d"}


class TimeValues(NamedTuple):
    """A float64 time for each row. If `are_dates`, the `values` are seconds since 1970."""

    values: np.ndarray
    are_dates: bool = False


def are_dates(texts: Iterable[str]) -> bool:
    """Return whether all `texts` begin like dates."""
    return all(re.match(_DATE_PATTERN, text) for text in texts)


def parse_times(cells: Cells, column_name: str, locate_row: RowLocator) -> np.ndarray:
    """Convert a column of numbers, datetimes or text to a float64 for each row. Dates become seconds.

    Args:
        cells: The column.
        column_name: Its name, for error messages.
        locate_row: Describes a row for error messages.

    Raises:
        UserError: If a time is missing or cannot be parsed, or if the order of day and month is ambiguous.
    """
    times = parse_time_candidates(cells, column_name, locate_row)[0].values
    if isinstance(cells, TextCells) or cells.dtype.kind not in "Miu":
        return times
    # Nanosecond timestamps have more digits than float64 holds, but their differences do not.
    offsets = cells - cells.min()
    if cells.dtype.kind == "M":
        return offsets.astype("timedelta64[us]") / np.timedelta64(1, "s")
    return offsets.astype(np.float64)


def parse_time_candidates(cells: Cells, column_name: str, locate_row: RowLocator) -> list[TimeValues]:
    """Return the absolute times of `cells` under each order of day and month that fits. All sort the rows alike.

    The arguments and errors are those of `parse_times`.
    """
    import pandas as pd

    def create_error(is_invalid: np.ndarray, problem: str) -> UserError:
        return UserError(f"{locate_row(int(is_invalid.argmax()))}, column `{column_name}`: {problem}")

    def check_complete(is_missing: np.ndarray) -> None:
        if is_missing.any():
            raise create_error(is_missing, "the time is missing; fill it in or remove the row")

    if not isinstance(cells, TextCells):
        check_complete(~np.isfinite(cells))
        if cells.dtype.kind == "M":
            return [TimeValues(cells.astype("datetime64[us]").astype(np.float64) / 1e6, are_dates=True)]
        return [TimeValues(cells.astype(np.float64))]
    codes = cells.codes
    texts = pd.Series(cells.texts, dtype=str).str.strip()
    check_complete(texts.str.lower().isin(MISSING_NUMBER_TEXTS).to_numpy()[codes])
    for number_format in (DECIMAL_POINT_FORMAT, DECIMAL_COMMA_FORMAT):
        numbers = number_format.parse_column(texts.tolist())
        if numbers is not None:
            return [TimeValues(numbers[codes])]
    candidates = _parse_unambiguous_dates(texts, lambda code, problem: create_error(codes == code, problem))
    return [TimeValues(seconds[codes], are_dates=True) for seconds in candidates]


def _parse_unambiguous_dates(texts: pd.Series, create_error: Callable[[int, str], UserError]) -> list[np.ndarray]:
    """Return `texts` as seconds under each field order that fits, if those agree on the order of the texts.

    Otherwise raise the result of `create_error`, which is given the index of a text and the problem.
    """
    candidates = _parse_dates(texts)
    valid_candidates = [(order, seconds) for order, seconds in candidates.items() if not np.isnan(seconds).any()]
    if not valid_candidates:
        index = max(int(np.isnan(seconds).argmax()) for seconds in candidates.values())
        raise create_error(
            index,
            f"`{texts[index][:40]}` is not a time with a year, in one format for all rows; write it as 2024-12-31",
        )
    field_order, seconds = valid_candidates[0]
    for other_order, other_seconds in valid_candidates[1:]:
        if not np.array_equal(np.argsort(seconds, kind="stable"), np.argsort(other_seconds, kind="stable")):
            index = int((seconds != other_seconds).argmax())
            raise create_error(
                index, f"`{texts[index]}` could be {field_order} or {other_order}; write the dates as 2024-12-31"
            )
    return [seconds for _, seconds in valid_candidates]


def _parse_dates(texts: pd.Series) -> dict[str, np.ndarray]:
    """Return `texts` as seconds, with NaN where parsing fails, under each field order that they may have."""
    seconds = _convert_to_seconds(texts, "ISO8601")
    if not np.isnan(seconds).any():
        return {"year first": seconds}
    fields = texts.str.extract(_NUMERIC_DATE_PATTERN)
    is_numeric = fields["date"].notna().to_numpy()
    is_free_form = np.isnan(seconds) & ~is_numeric
    seconds[is_free_form] = _convert_to_seconds(texts[is_free_form], "mixed")
    seconds[is_free_form & (seconds < _FIRST_YEAR_END)] = np.nan  # `Mar-20` and `1/2` have no year, and parse as year 1
    if not is_numeric.any():
        return {"year first": seconds}
    fields = fields[is_numeric]
    dates = fields["date"].str.replace(r"[.-]", "/", regex=True)
    clock_seconds = _convert_to_seconds(("1970-01-01 " + fields["clock"]).str.strip(), "mixed")
    has_short_year = len(fields["year"].iloc[0]) == 2
    may_be_year_first = has_short_year and fields["mark"].iloc[0] == "-"
    candidates = {}
    for field_order, template in _FORMATS_BY_FIELD_ORDER.items():
        if field_order == "year first" and not may_be_year_first:
            continue
        date_format = template.format(year="%y" if has_short_year else "%Y")
        numeric_seconds = _convert_to_seconds(dates, date_format) + clock_seconds
        candidates[field_order] = seconds.copy()
        candidates[field_order][is_numeric] = _minimize_span(numeric_seconds) if has_short_year else numeric_seconds
    return candidates


def _minimize_span(seconds: np.ndarray) -> np.ndarray:
    """Move the dates `seconds`, which had two-digit years, to the centuries that put them closest together.

    The parser maps 68 to 2068 and 69 to 1969. After this, 68 precedes 69.
    """
    sorted_seconds = np.sort(seconds)
    intervals = np.diff(sorted_seconds, append=sorted_seconds[0] + _SECONDS_PER_CENTURY)
    latest_date = sorted_seconds[intervals.argmax()]
    return np.where(seconds > latest_date, seconds - _SECONDS_PER_CENTURY, seconds)


def _convert_to_seconds(texts: pd.Series, date_format: str) -> np.ndarray:
    """Parse `texts` with `date_format` into seconds since 1970 in UTC, with NaN where parsing fails."""
    import pandas as pd

    instants = pd.to_datetime(texts, format=date_format, errors="coerce", utc=True).dt.tz_localize(None)
    return (instants.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
