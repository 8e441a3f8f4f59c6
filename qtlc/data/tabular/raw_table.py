"""Finding the header and reading the data rows of a table file in any format. Exported modules copy this code."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from qtlc.data.names import normalize_column_name
from qtlc.data.tabular.cells import Cells, TextCells, convert_cells, find_blank_cells, take_cells
from qtlc.data.tabular.file_formats import TableFile
from qtlc.data.tabular.summary_rows import find_summary_rows
from qtlc.diagnostics import UserError


class TableHeader(NamedTuple):
    """The header row of a table file.

    Attributes:
        file: The file.
        line: The header's line number. If the file has no header, it is the line before the first data row.
        cells: The column names.
    """

    file: TableFile
    line: int
    cells: list[str]

    @property
    def location(self) -> str:
        """The header's location, for messages."""
        return self.file.name if self.file.has_schema else f"{self.file.name}, {self.file.row_unit} {self.line}"


@dataclass(frozen=True, eq=False)
class RawTable:
    """The unparsed data rows of a table file.

    Attributes:
        file: The file.
        columns: The cells of each column.
        lines: Each row's line number.
        summary_lines: The line numbers of the summary rows, which have been removed.
    """

    file: TableFile
    columns: list[Cells]
    lines: np.ndarray
    summary_lines: Sequence[int] = ()

    def locate_row(self, row: int) -> str:
        """Return the file and line of the row at index `row`, for messages."""
        return f"{self.file.name}, {self.file.row_unit} {self.lines[row]}"

    def remove_rows(self, rows: np.ndarray) -> RawTable:
        """Return the table without the rows at the indices `rows`."""
        if not len(rows):
            return self
        remaining_rows = np.delete(np.arange(len(self.lines)), rows)
        columns = [take_cells(cells, remaining_rows) for cells in self.columns]
        return replace(self, columns=columns, lines=self.lines[remaining_rows])


def find_header(files: Sequence[TableFile], is_header: Callable[[list[str]], bool]) -> TableHeader | None:
    """Return the first full row whose normalised cells satisfy `is_header`, or None if no row does.

    `files` are the interpretations of one file with different separators. The one with the widest match is used.
    """
    rows = (TableHeader(file, *row) for file in files for row in file.preview)
    matches = [row for row in rows if is_header([normalize_column_name(cell) for cell in row.cells])]
    if not matches:
        return None
    widest_match = max(matches, key=_count_filled_cells)
    # An index column has no name, so the header may have one filled cell fewer than the rows below it.
    min_filled_count = max(2, _count_filled_cells(widest_match)) - 1
    return next(
        row for row in matches if row.file is widest_match.file and _count_filled_cells(row) >= min_filled_count
    )


def get_first_row(file: TableFile) -> TableHeader:
    """Return the first row of `file` below any title."""
    rows = [TableHeader(file, *row) for row in file.preview]
    min_filled_count = min(2, max(map(_count_filled_cells, rows)))
    column_count = _get_modal_column_count(file)
    for row in rows:
        if _count_filled_cells(row) >= min_filled_count and len(row.cells) >= column_count:
            return row
    return rows[0]


def create_numbered_header(file: TableFile) -> TableHeader:
    """Return a header that names the columns "1", "2", ..., for a `file` that has none."""
    modal_column_count = _get_modal_column_count(file)
    rows = [row.cells[:modal_column_count] for row in file.preview]
    column_count = max(index + 1 for cells in rows for index, cell in enumerate(cells) if cell.strip())
    first_row = get_first_row(file)
    # A preview row has the number of its last line, and a quoted cell may span several.
    first_line = first_row.line - "".join(first_row.cells).count("\n") if file.row_unit == "line" else first_row.line
    return TableHeader(file, first_line - 1, [str(index + 1) for index in range(column_count)])


def read_data_rows(header: TableHeader, text_columns: Collection[int] = ()) -> RawTable:
    """Read the rows below `header`, without blank rows, repeated headers and summary rows.

    Args:
        header: The header of the file to read.
        text_columns: The indices of the columns that must stay text, so that `01` and `1` remain distinct.

    Raises:
        UserError: If the file is malformed or has no data rows.
    """
    frame = header.file.read_rows(header.line, len(header.cells), text_columns)
    columns = [convert_cells(series) for _, series in frame.items()]
    table = RawTable(header.file, columns, frame.index.to_numpy())
    blank_rows = np.arange(len(frame))
    for cells in columns:
        blank_rows = blank_rows[find_blank_cells(cells, blank_rows)]
    table = table.remove_rows(blank_rows)
    table = table.remove_rows(_find_repeated_headers(table, header.cells))
    if not len(table.lines):
        raise UserError(f"{header.file.name} has a header and no rows")
    summary_rows = find_summary_rows(table.columns, len(table.lines), table.locate_row)
    return replace(table.remove_rows(summary_rows), summary_lines=table.lines[summary_rows].tolist())


def _find_repeated_headers(table: RawTable, column_names: Sequence[str]) -> np.ndarray:
    """Return the indices of the rows of `table` that equal `column_names`, as in concatenated files."""
    is_header = np.ones(len(table.lines), bool)
    for name, cells in zip(column_names, table.columns, strict=True):
        if name.strip():
            if not isinstance(cells, TextCells) or name.isdigit() or name not in cells.texts:
                return np.empty(0, np.int64)
            is_header &= cells.codes == cells.texts.index(name)
    return np.flatnonzero(is_header)


def _get_modal_column_count(file: TableFile) -> int:
    """Return the most frequent cell count in the preview of `file`. A tie goes to the later rows."""
    return Counter(len(row.cells) for row in reversed(file.preview)).most_common(1)[0][0]


def _count_filled_cells(row: TableHeader) -> int:
    return len([cell for cell in row.cells if cell.strip()])
