"""Parsing cells into numeric and categorical columns, and encoding those as features.

Exported modules copy this code.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from qtlc.data.names import format_class_name, format_name_list, get_natural_sort_key, normalize_label
from qtlc.data.tabular.cells import Cells, TextCells, encode_text
from qtlc.data.tabular.number_parsing import (
    DECIMAL_COMMA_FORMAT,
    DECIMAL_POINT_FORMAT,
    MISSING_CATEGORY_TEXTS,
    NumberFormat,
    is_number_text,
)
from qtlc.diagnostics import UserError
from qtlc.ir.data import InputSchema

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_MAX_NORMALIZED_TEXTS = 50_000
_MAX_REPORTED_PROBLEMS = 20

RowLocator = Callable[[int], str]
"""A function that describes a row index for messages, as in "visits.csv, line 7"."""


class ColumnCells(NamedTuple):
    """A column to parse. If `is_categorical` is None, the column is categorical unless its `cells` are numbers."""

    name: str
    cells: Cells
    is_categorical: bool | None


@dataclass(frozen=True, eq=False)
class Column:
    """A parsed table column.

    Attributes:
        name: The column's name.
        values: Each row's number, or its index into `categories`. A missing value is NaN.
        categories: The category names, or None if the column is numeric.
        parse_error: The reason why the column cannot be used, such as a mixture of numbers and text, or None.
    """

    name: str
    values: np.ndarray
    categories: tuple[str, ...] | None = None
    parse_error: str | None = None

    @property
    def missing_rows(self) -> np.ndarray:
        """The indices of the rows whose value is missing."""
        return np.flatnonzero(np.isnan(self.values))


class _AmbiguousColumn(NamedTuple):
    """A column that both number formats parse, to different values."""

    comma_values: np.ndarray
    message: str


def create_category_column(name: str, cells: Cells) -> Column:
    """Return `cells` as the categorical column `name`, in which texts that differ only in case are one category."""
    codes, texts = encode_text(cells)
    if len(texts) > _MAX_NORMALIZED_TEXTS:  # names or identifiers, which are never encoded one-hot
        return Column(name, codes.astype(float), tuple(texts))
    normalized_texts = [normalize_label(format_class_name(text)) for text in texts]
    categories = tuple(sorted(set(normalized_texts) - MISSING_CATEGORY_TEXTS, key=get_natural_sort_key))
    indices_by_category = {category: float(index) for index, category in enumerate(categories)}
    values = np.array([indices_by_category.get(text, np.nan) for text in normalized_texts])[codes]
    return Column(name, values, categories)


def parse_columns(
    unparsed_columns: Iterable[ColumnCells], locate_row: RowLocator, may_use_decimal_comma: bool = False
) -> tuple[list[Column], list[str]]:
    """Parse the columns of one table, in the one number format that fits all of them.

    Args:
        unparsed_columns: The columns.
        locate_row: Describes a row for messages.
        may_use_decimal_comma: Whether the file may use decimal commas, so that `1.234` could mean 1234.

    Returns:
        The parsed columns, and messages about conflicting number formats and values that overflow float32. A problem
        that makes one column unusable is in that column's `parse_error` instead.
    """
    columns: list[Column] = []
    ambiguous_columns: dict[int, _AmbiguousColumn] = {}
    required_formats: dict[NumberFormat, str] = {}  # each with the location of a cell that only it can parse
    for name, cells, is_categorical in unparsed_columns:
        if is_categorical:
            columns.append(create_category_column(name, cells))
            continue
        if isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf":
            columns.append(Column(name, cells.astype(float, copy=False)))
            continue
        cells = encode_text(cells)
        point_values, comma_values = _parse_in_both_formats(cells.texts, may_use_decimal_comma)
        if point_values is not None and comma_values is not None:
            differing_codes = np.flatnonzero((point_values != comma_values) & ~np.isnan(point_values))
            if len(differing_codes):
                code = differing_codes[0]
                cell = _describe_cell(name, cells, code, locate_row)
                message = f"{cell} could be {point_values[code]:g} or {comma_values[code]:g}"
                ambiguous_columns[len(columns)] = _AmbiguousColumn(comma_values[cells.codes], message)
            columns.append(Column(name, point_values[cells.codes]))
        elif point_values is not None:
            code = _find_unparsable_code(cells, DECIMAL_COMMA_FORMAT)
            required_formats.setdefault(DECIMAL_POINT_FORMAT, _describe_cell(name, cells, code, locate_row))
            columns.append(Column(name, point_values[cells.codes]))
        elif comma_values is not None:
            code = _find_unparsable_code(cells, DECIMAL_POINT_FORMAT)
            required_formats.setdefault(DECIMAL_COMMA_FORMAT, _describe_cell(name, cells, code, locate_row))
            columns.append(Column(name, comma_values[cells.codes]))
        else:
            columns.append(_parse_text_column(name, cells, locate_row, may_be_categorical=is_categorical is None))

    problems = []
    if len(required_formats) == 2:
        _, later_cell = required_formats.values()
        problems.append(f"{later_cell} has another decimal mark than other columns; use points or commas throughout")
    elif DECIMAL_COMMA_FORMAT in required_formats:
        for index, ambiguous_column in ambiguous_columns.items():
            columns[index] = Column(columns[index].name, ambiguous_column.comma_values)
    elif ambiguous_columns and not required_formats:
        # A fraction in an unambiguous column shows that the decimal mark is a point.
        unambiguous_columns = (column for index, column in enumerate(columns) if index not in ambiguous_columns)
        if may_use_decimal_comma or not any((np.abs(column.values) % 1 > 0).any() for column in unambiguous_columns):
            message = next(iter(ambiguous_columns.values())).message
            problems.append(f"{message}; save the file with no thousands separators and not three decimals")

    for index, column in enumerate(columns):
        overflowing_rows = np.flatnonzero(np.abs(column.values) > _FLOAT32_MAX)
        if len(overflowing_rows):
            row = overflowing_rows[0]
            problems.append(
                f"{locate_row(row)}, column `{column.name}`: {column.values[row]:g} is too large for single precision; "
                "correct or rescale it"
            )
            # Clipping lets the remaining checks run, so that one error can list every problem.
            columns[index] = replace(column, values=column.values.clip(-_FLOAT32_MAX, _FLOAT32_MAX))
    return columns, problems


def _parse_in_both_formats(
    texts: list[str], may_use_decimal_comma: bool
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return the values of `texts` with a decimal point and with a decimal comma, each None if its format fails."""
    point_values = DECIMAL_POINT_FORMAT.parse_column(texts)
    all_text = "".join(texts)
    if "," in all_text or (may_use_decimal_comma and "." in all_text):
        return point_values, DECIMAL_COMMA_FORMAT.parse_column(texts)
    return point_values, point_values


def _find_unparsable_code(cells: TextCells, number_format: NumberFormat) -> int:
    """Return the code of the first text of `cells` that `number_format` cannot parse."""
    return next(code for code, text in enumerate(cells.texts) if number_format.parse_cell(text) is None)


def _describe_cell(name: str, cells: TextCells, code: int, locate_row: RowLocator) -> str:
    """Return the location and text of the first cell with `code` in the column `name`."""
    return f"{locate_row(cells.get_first_row(code))}, column `{name}`: `{cells.texts[code]}`"


def _parse_text_column(name: str, cells: TextCells, locate_row: RowLocator, may_be_categorical: bool) -> Column:
    """Return the non-numeric `cells` as categories, with a parse error if they include numbers or must be numeric."""
    column = create_category_column(name, cells)
    if may_be_categorical and not any(map(is_number_text, cells.texts[:_MAX_NORMALIZED_TEXTS])):
        return column
    # Blame the cell at which the better of the two formats fails.
    code = max(_find_unparsable_code(cells, DECIMAL_POINT_FORMAT), _find_unparsable_code(cells, DECIMAL_COMMA_FORMAT))
    text = cells.texts[code].strip()
    if is_number_text(text):
        problem = f"`{text}` has another decimal mark than the numbers before it; use points or commas throughout"
    else:
        problem = f"`{text[:40]}` is not a number; correct it"
        if may_be_categorical:
            problem += f', or write `drop=["{name}"]` or `categories=["{name}"]`'
    return replace(column, parse_error=f"{locate_row(cells.get_first_row(code))}, column `{name}`: {problem}")


def encode_columns(
    columns: Sequence[Column], schema: InputSchema, rows: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """Return the `rows` of `columns` as float64 features (N, F), with the one-hot categories of `schema`.

    A category that `schema` lacks is 0 in all one-hot features of its column, and a missing category is NaN in all.
    """
    blocks = []
    for column, categories in zip(columns, schema.categories or [None] * len(columns), strict=True):
        values = column.values[rows]
        if categories is None:
            blocks.append(values)
        else:
            codes_by_category = {category: code for code, category in enumerate(column.categories or ())}
            one_hot = values[:, None] == np.array([codes_by_category.get(category, -1) for category in categories])
            blocks.append(np.where(np.isnan(values)[:, None], np.nan, one_hot))
    return np.column_stack(blocks).astype(np.float64, copy=False)


def describe_unknown_categories(
    columns: Sequence[Column],
    schema: InputSchema,
    rows: np.ndarray | slice,
    locate_row: RowLocator,
    min_fraction: float = 0,
) -> Iterator[str]:
    """Describe each of `columns` in which more than `min_fraction` of `rows` have a category new to `schema`.

    `locate_row` is given an index into `rows`. Missing values are not counted.
    """
    for column, known_categories in zip(columns, schema.categories, strict=False):
        if known_categories is None or column.categories is None:
            continue
        codes = column.values[rows]
        known_set = set(known_categories)
        unknown_codes = [code for code, category in enumerate(column.categories) if category not in known_set]
        is_unknown = np.isin(codes, unknown_codes)
        unknown_count = np.count_nonzero(is_unknown)
        if unknown_count > min_fraction * np.count_nonzero(~np.isnan(codes)):
            unknown_categories = [column.categories[int(code)] for code in np.unique(codes[is_unknown])]
            yield (
                f"{locate_row(int(is_unknown.argmax()))}, column `{column.name}`: the model was trained on "
                f"{format_name_list(known_categories)}, and not on {format_name_list(unknown_categories)}, found in "
                f"{unknown_count:,} of {len(codes):,} rows"
            )


def list_parse_errors(columns: Sequence[Column]) -> list[str]:
    """Return the `parse_error` of each of `columns` that has one."""
    return [column.parse_error for column in columns if column.parse_error]


def raise_for_problems(problems: Sequence[str]) -> None:
    """Raise one `UserError` that lists the first 20 of the messages `problems`, if there are any."""
    if not problems:
        return
    lines = list(problems[:_MAX_REPORTED_PROBLEMS])
    if len(problems) > len(lines):
        lines.append(f"and {len(problems) - len(lines):,} more")
    raise UserError("\n".join(lines))
