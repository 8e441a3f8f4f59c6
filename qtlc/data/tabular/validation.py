"""Checks and descriptions of a table's feature columns and missing values, for every table source."""

from collections.abc import Iterator, Sequence

import numpy as np

from qtlc.data.names import format_name_list
from qtlc.data.tabular.cells import Cells, TextCells
from qtlc.data.tabular.columns import Column, RowLocator, raise_for_problems
from qtlc.data.tabular.number_parsing import MISSING_NUMBER_TEXTS
from qtlc.data.tabular.raw_table import RawTable
from qtlc.diagnostics import UserError, format_count


def check_features(features: Sequence[Column], problems: list[str], location: str, locate_row: RowLocator) -> None:
    """Raise one `UserError` for all `problems` of the table at `location`, or if it has no `features`.

    Missing values are not an error here, since the model may impute them. If there is an error anyway, it lists them
    too, with their locations from `locate_row`, so that the user can fix everything at once.
    """
    if not problems:
        if not features:
            raise UserError(f"{location}: there is no column of features beside the labels")
        return
    missing_value_lines = list(describe_missing_values(features, locate_row))
    if missing_value_lines:
        missing_value_lines.append(
            "these missing values are an error only if the model does not begin with `features impute`"
        )
    raise_for_problems(problems + missing_value_lines)


def describe_missing_values(columns: Sequence[Column], locate_row: RowLocator) -> Iterator[str]:
    """Yield a message for each of `columns` that has missing values. `locate_row` locates the first one."""
    for column in columns:
        rows = column.missing_rows
        if len(rows):
            yield _describe_missing_rows(rows, column.name, "a value", locate_row)


def find_missing_cells(cells: Cells, is_numeric: bool = False) -> np.ndarray:
    """Return a mask of the missing `cells`. Unless the column `is_numeric`, `-` is a value, as it is among labels."""
    if not isinstance(cells, TextCells):
        return np.isnan(cells)
    spellings = MISSING_NUMBER_TEXTS if is_numeric else MISSING_NUMBER_TEXTS - {"-"}
    return np.array([text.strip().lower() in spellings for text in cells.texts])[cells.codes]


def check_filled_column(table: RawTable, index: int, name: str, role: str, hint: str = "remove the row") -> None:
    """Check that a column has no missing cell.

    Args:
        table: The table.
        index: The column's index.
        name: The column's name, for the error message.
        role: What each cell is: "label", "group", or "value" for a regression target.
        hint: The alternative to filling in the cell, for the error message.

    Raises:
        UserError: If a cell is missing.
    """
    rows = np.flatnonzero(find_missing_cells(table.columns[index], is_numeric=role == "value"))
    if len(rows):
        raise UserError(f"{_describe_missing_rows(rows, name, f'the {role}', table.locate_row)}; fill it in, or {hint}")


def summarize_columns(features: Sequence[Column], excluded_names: Sequence[str]) -> list[str]:
    """Return the phrases of a data set's summary that list its `features` and its columns `excluded_names`."""
    names_by_title = {
        f"{format_count(len(features), 'column')} used": [column.name for column in features],
        "one-hot": [column.name for column in features if column.categories is not None],
        "with missing values": [column.name for column in features if len(column.missing_rows)],
        "left out": [name or "(no name)" for name in excluded_names],
    }
    return [f"{title}: {format_name_list(names)}" for title, names in names_by_title.items() if names]


def _describe_missing_rows(rows: np.ndarray, column_name: str, subject: str, locate_row: RowLocator) -> str:
    message = f"{locate_row(rows[0])}, column `{column_name}`: {subject} is missing"
    return message if len(rows) == 1 else f"{message}, and so are {len(rows) - 1:,} more"
