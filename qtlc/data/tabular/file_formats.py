"""Opening delimited text, Excel, Parquet and ARFF files with pandas. Exported modules copy this code."""

import csv
import io
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TextIO

import numpy as np

from qtlc.data.names import format_name_list
from qtlc.data.tabular.number_parsing import DECIMAL_COMMA_FORMAT, DECIMAL_POINT_FORMAT, NumberFormat
from qtlc.diagnostics import UserError

if TYPE_CHECKING:
    import pandas as pd

FORMATS_BY_SUFFIX = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls"), "excel"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    ".arff": "arff",
}
_WHITESPACE = " "  # as a separator, it stands for any run of spaces and tabs
_SEPARATOR_ALIASES = {"whitespace": _WHITESPACE, "tab": "\t", "\\t": "\t"}
_CHARACTER_SEPARATORS = ("\t", ";", "|", ",")  # each is less likely than the next to occur inside a cell
_PREVIEW_ROW_COUNT = 50
_MISSING_SPELLINGS = ("", "NA", "N/A", "#N/A", "NaN", "nan", "null", "NULL", "?")
# Its groups are the name in single quotes, in double quotes or bare, and then the first character of the type.
_ARFF_ATTRIBUTE_PATTERN = r"""(?im)^[ \t]*@attribute\s+(?:'((?:\\.|[^'\\])*)'|"([^"]*)"|([^\s{]+))\s*(\S)"""


@dataclass(frozen=True)
class TableOptions:
    """Options for opening a table file.

    Attributes:
        separator: One character, "tab" or "whitespace". With None, the separator is detected.
        encoding: The name of the Python codec of a text file.
        sheet: The name or zero-based index of an Excel sheet.
    """

    separator: str | None = None
    encoding: str = "utf-8"
    sheet: int | str = 0


class PreviewRow(NamedTuple):
    """One of the first rows of a table file, with its `line` number and the text of its `cells`."""

    line: int
    cells: list[str]


@dataclass(frozen=True)
class TableFile:
    """A table file of which only the first rows have been read, so that its header can be chosen.

    Attributes:
        name: The file's name, for messages.
        preview: The first rows that are not blank, or only the header if `has_schema`.
        read_rows: Reads the data rows into a frame that is indexed by line number. Its arguments are the number of
            lines to skip, the column count, and the indices of the columns to keep as text.
        row_unit: What messages call a row: "line" or "row".
        has_schema: Whether the format stores the column names apart from the rows.
        may_use_decimal_comma: Whether the preview suggests that numbers have decimal commas.
        nominal_columns: The indices of the columns that the file declares categorical.
    """

    name: str
    preview: list[PreviewRow]
    read_rows: Callable[[int, int, Collection[int]], pd.DataFrame]
    row_unit: str = "line"
    has_schema: bool = False
    may_use_decimal_comma: bool = False
    nominal_columns: Collection[int] = ()


def is_separator(value: object) -> bool:
    """Return whether `value` is valid for the `separator=` argument."""
    return isinstance(value, str) and (value in _SEPARATOR_ALIASES or (len(value) == 1 and value not in '"\r\n'))


def open_table(path: Path, file_format: str, options: TableOptions) -> Iterator[TableFile]:
    """Yield the interpretations of a table file, the most likely first.

    Only delimited text with no stated separator has more than one.

    Args:
        path: The file.
        file_format: "csv", "excel", "parquet" or "arff".
        options: The separator, encoding and sheet.

    Raises:
        UserError: If the file is empty or not in `file_format`, or if `options` are invalid.
    """
    if file_format == "excel":
        yield _open_excel(path, options.sheet)
    elif file_format == "parquet":
        yield _open_parquet(path)
    elif file_format == "arff":
        yield _open_arff(path, options.encoding)
    elif options.separator is not None:
        if not is_separator(options.separator):
            raise UserError(f"the separator must be one character, `tab` or `whitespace`, not `{options.separator}`")
        yield _open_delimited(path, _SEPARATOR_ALIASES.get(options.separator, options.separator), options.encoding)
    else:
        separators = (*_CHARACTER_SEPARATORS, _WHITESPACE)
        files = {separator: _open_delimited(path, separator, options.encoding) for separator in separators}
        detected_separator = _detect_separator({separator: file.preview for separator, file in files.items()})
        for separator in dict.fromkeys((detected_separator, *_CHARACTER_SEPARATORS)):
            yield files[separator]


def _detect_separator(previews: dict[str, list[PreviewRow]]) -> str:
    """Return the first separator in `previews` that splits most rows. Tabs that only align columns are whitespace."""
    for separator, rows in previews.items():
        split_rows = [row for row in rows if len(row.cells) > 1]
        # If the last row is split, half of the rows suffice, since the others may be a title.
        counted_row_count = len(rows) - 1 if len(rows[-1].cells) > 1 else len(rows)
        if 2 * len(split_rows) <= counted_row_count:
            continue
        if separator != "\t":
            return separator
        lines = {row.line for row in split_rows}
        is_regular_by_whitespace = len({len(row.cells) for row in previews[_WHITESPACE] if row.line in lines}) == 1
        is_ragged = len({len(row.cells) for row in split_rows}) > 1
        is_aligned = any(re.search(r"\d\.? {2,}-?\d", cell) for row in split_rows for cell in row.cells)
        return _WHITESPACE if is_regular_by_whitespace and (is_ragged or is_aligned) else separator
    return ","


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """Open `path` as text in `encoding`, and convert decoding errors to a `UserError`."""
    try:
        with path.open(encoding="utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding) as file:
            yield file
    except UnicodeError as error:
        raise UserError(
            f'{path} is not {encoding.upper()} text; give its encoding, such as `encoding="cp1252"` or '
            '`encoding="utf-16"`'
        ) from error
    except LookupError as error:
        raise UserError(f"`{encoding}` is not a text encoding; use a name such as utf-8, cp1252 or utf-16") from error


def _open_delimited(path: Path, separator: str, encoding: str) -> TableFile:
    with open_text(path, encoding) as file:
        lines = (line.replace("\t", " ").strip() + "\n" for line in file) if separator == _WHITESPACE else file
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = (PreviewRow(reader.line_num, cells) for cells in reader if "".join(cells).strip())
        try:
            preview = list(islice(rows, _PREVIEW_ROW_COUNT))
        except csv.Error as error:
            raise UserError(f"{path}, line {reader.line_num}: {error}; look for a quote that is not closed") from error
        if any("\0" in cell for row in preview for cell in row.cells):  # as in UTF-16 that was decoded as UTF-8
            raise UnicodeError
    if not preview:
        raise UserError(f"{path} is empty")
    may_use_decimal_comma = _has_exclusive_number(preview, ",", DECIMAL_COMMA_FORMAT, DECIMAL_POINT_FORMAT) or (
        separator == ";" and not _has_exclusive_number(preview, ".", DECIMAL_POINT_FORMAT, DECIMAL_COMMA_FORMAT)
    )

    def read_rows(skipped_line_count: int, column_count: int, text_columns: Collection[int]) -> pd.DataFrame:
        if may_use_decimal_comma:
            text_columns = range(column_count)
        with open_text(path, encoding) as file:
            for _ in range(skipped_line_count):
                file.readline()
            return _parse_delimited(file, str(path), skipped_line_count, column_count, text_columns, {"sep": separator})

    return TableFile(str(path), preview, read_rows, may_use_decimal_comma=may_use_decimal_comma)


def _has_exclusive_number(
    rows: list[PreviewRow], mark: str, number_format: NumberFormat, other_format: NumberFormat
) -> bool:
    """Return whether a cell of `rows` that contains `mark` is a number in `number_format` and not in `other_format`."""
    cells = (cell for row in rows for cell in row.cells if mark in cell)
    return any(
        number_format.parse_number(cell) is not None and other_format.parse_number(cell) is None for cell in cells
    )


def _parse_delimited(
    file: TextIO,
    name: str,
    skipped_line_count: int,
    column_count: int,
    text_columns: Collection[int],
    dialect: dict[str, str],
) -> pd.DataFrame:
    """Parse the rest of a delimited text file into a frame that is indexed by line number.

    Args:
        file: The file, positioned at its first data row.
        name: The file's name, for error messages.
        skipped_line_count: The number of lines before that row.
        column_count: The number of columns in the header. A longer row is an error.
        text_columns: The indices of the columns to keep as text.
        dialect: Keyword arguments of `pandas.read_csv`, including `sep`.
    """
    import pandas as pd

    separator = dialect["sep"]
    start_offset = file.tell()
    # Surplus cells are read too, since pandas silently accepts a long row at the start of each of its chunks.
    for read_column_count in (column_count + 1, 2 * column_count + 32):
        try:
            with warnings.catch_warnings(action="ignore"):  # about mixed types, which `parse_columns` resolves
                frame = pd.read_csv(
                    file,
                    header=None,
                    names=range(read_column_count),
                    dtype=dict.fromkeys(text_columns, object),
                    keep_default_na=False,
                    na_values=_MISSING_SPELLINGS,
                    skip_blank_lines=False,
                    skipinitialspace=True,
                    **(dialect | {"sep": r"\s+" if separator == _WHITESPACE else separator}),
                )
            if isinstance(frame.index, pd.RangeIndex) and frame.index.start == 0:
                break
            parser_message = "line 1"  # pandas made an index of the surplus cells of the first row
        except pd.errors.ParserError as error:
            parser_message = str(error)
        file.seek(start_offset)
    else:
        raise _create_parser_error(parser_message, name, skipped_line_count, column_count)
    frame.index = pd.Index(_compute_line_numbers(frame, skipped_line_count))
    _check_no_long_rows(frame, column_count, separator, name)
    if separator == _WHITESPACE and column_count > 1:
        file.seek(start_offset)
        _check_no_short_rows(frame, column_count, file, skipped_line_count, name)
    return frame.iloc[:, :column_count]


def _create_parser_error(parser_message: str, name: str, skipped_line_count: int, column_count: int) -> UserError:
    """Convert pandas's `parser_message` into an error that gives the line in the file `name`."""
    location = name
    match = re.search(r"(line|row) (\d+)", parser_message)
    if match:
        line = int(match[2]) + 1 if match[1] == "row" else int(match[2])  # pandas counts rows from 0 and lines from 1
        location += f", line {skipped_line_count + line}"
    cause = "a quote is not closed" if "EOF" in parser_message else f"the row has more than {column_count} cells"
    return UserError(f"{location}: {cause}; correct it, or give `separator=`")


def _compute_line_numbers(frame: pd.DataFrame, skipped_line_count: int) -> np.ndarray:
    """Return the line on which each row of `frame` starts. A quoted cell may span several lines."""
    newline_counts = np.zeros(len(frame), np.int64)
    for index in np.flatnonzero([dtype.kind == "O" for dtype in frame.dtypes]):
        codes, values = frame[index].factorize()
        texts = list(map(str, values.tolist()))
        if "\n" in "".join(texts):
            newline_counts += np.array([*(text.count("\n") for text in texts), 0])[codes]  # a missing cell has code -1
    return skipped_line_count + 1 + np.arange(len(frame)) + newline_counts.cumsum() - newline_counts


def _check_no_long_rows(frame: pd.DataFrame, column_count: int, separator: str, name: str) -> None:
    """Reject the first row of `frame` that has a value beyond the header's `column_count` columns."""
    is_surplus = frame.iloc[:, column_count:].notna().to_numpy()
    is_long = is_surplus.any(axis=1)
    if not is_long.any():
        return
    row = int(is_long.argmax())
    cell_count = column_count + 1 + np.flatnonzero(is_surplus[row])[-1]
    tab_hint = 'write `separator="whitespace"` if tabs align its columns, or ' if separator == "\t" else ""
    raise UserError(
        f"{name}, line {frame.index[row]}: {cell_count} cells under a header of {column_count}; {tab_hint}name every "
        f"column, and put quotes around any value that holds `{separator}`"
    )


def _check_no_short_rows(
    frame: pd.DataFrame, column_count: int, file: TextIO, skipped_line_count: int, name: str
) -> None:
    """Reject a short row of the whitespace-separated `file`, in which nothing shows which cell is absent."""
    incomplete_rows = frame[frame[column_count - 1].isna()]
    suspect_lines = set(incomplete_rows.index[incomplete_rows.notna().any(axis=1)])
    if not suspect_lines:
        return
    for line, text in enumerate(file, skipped_line_count + 1):
        if line not in suspect_lines:
            continue
        cell_count = len(re.findall(r'"[^"]*"|\S+', text))
        if cell_count < column_count:
            raise UserError(
                f"{name}, line {line}: {cell_count} cells where other rows have {column_count}; "
                "write `?` for a missing value"
            )


@contextmanager
def _report_read_errors(path: Path, file_format: str) -> Iterator[None]:
    """Convert the errors of pandas's reader for `file_format` to a `UserError` about `path`."""
    try:
        yield
    except ImportError as error:
        raise UserError(f"reading {path} needs an extra; run `pip install 'qtlc[{file_format}]'`") from error
    except UserError, FileNotFoundError, PermissionError:
        raise
    except Exception as error:  # each engine has its own exception types, some with no common base
        raise UserError(f"{path} is damaged, or is not in {file_format} format; save it again") from error


def _open_excel(path: Path, sheet: int | str) -> TableFile:
    import pandas as pd

    with _report_read_errors(path, "excel"), warnings.catch_warnings(action="ignore"), pd.ExcelFile(path) as workbook:
        sheet_names = [str(name) for name in workbook.sheet_names]
        sheet_list = format_name_list(sheet_names)
        if sheet not in (*sheet_names, *range(len(sheet_names))):
            raise UserError(f"{path} has no sheet `{sheet}`; its sheets, numbered from 0, are {sheet_list}")
        frame = workbook.parse(sheet, header=None, dtype=object, keep_default_na=False, na_values=_MISSING_SPELLINGS)
    name = str(path)
    if len(sheet_names) > 1:
        sheet_name = sheet if isinstance(sheet, str) else sheet_names[sheet]
        name += f", sheet `{sheet_name}` (`sheet=` chooses among {sheet_list})"
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    first_rows = frame.dropna(how="all").head(_PREVIEW_ROW_COUNT).fillna("")
    preview = [PreviewRow(line, list(map(str, cells))) for line, *cells in first_rows.itertuples()]
    if not preview:
        raise UserError(f"{name} is empty")

    def read_rows(skipped_line_count: int, column_count: int, text_columns: Collection[int]) -> pd.DataFrame:
        return frame.iloc[skipped_line_count:, :column_count].infer_objects()

    return TableFile(name, preview, read_rows, row_unit="row")


def _open_parquet(path: Path) -> TableFile:
    import pandas as pd

    with _report_read_errors(path, "parquet"):
        frame = pd.read_parquet(path)
        frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    header = PreviewRow(0, list(map(str, frame.columns)))
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    return TableFile(str(path), [header], lambda *_: frame, row_unit="row", has_schema=True)


def _open_arff(path: Path, encoding: str) -> TableFile:
    with open_text(path, encoding) as file:
        text = re.sub(r"(?m)^[ \t]*%.*", "", file.read())  # comments become blank lines, which keeps the line numbers
    sections = re.split(r"(?im)^[ \t]*@data\b.*\n?", text, maxsplit=1)
    attributes: Sequence[tuple[str, ...]] = re.findall(_ARFF_ATTRIBUTE_PATTERN, sections[0])
    if len(sections) < 2 or not attributes:
        raise UserError(f"{path} is not in ARFF format: it needs `@attribute` lines, then `@data`")
    declarations, body = sections
    header_line = declarations.count("\n") + 1
    sparse_row = re.search(r"(?m)^[ \t]*\{", body)
    if sparse_row:
        line = header_line + 1 + body.count("\n", 0, sparse_row.start())
        raise UserError(f"{path}, line {line}: sparse ARFF rows are not supported; save the file in the dense form")
    column_names = [re.sub(r"\\(.)", r"\1", "".join(name_forms)) for *name_forms, _ in attributes]
    nominal_columns = {index for index, (*_, type_start) in enumerate(attributes) if type_start == "{"}
    first_quote = re.search(r"""(?m)(?:^|[,\t ])(['"])""", body)
    dialect = {
        "sep": "," if "," in body else _WHITESPACE,
        "quotechar": first_quote[1] if first_quote else "'",
        "escapechar": "\\",
    }

    def read_rows(skipped_line_count: int, column_count: int, text_columns: Collection[int]) -> pd.DataFrame:
        text_columns = {*text_columns, *nominal_columns}
        return _parse_delimited(io.StringIO(body), str(path), header_line, column_count, text_columns, dialect)

    header = PreviewRow(header_line, column_names)
    return TableFile(str(path), [header], read_rows, has_schema=True, nominal_columns=nominal_columns)
