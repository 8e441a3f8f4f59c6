"""Converting lists, data frames and files to arrays of text samples. Exported modules copy this code.

A text sample is an array of one Python string, so N texts have shape (N, 1) and dtype object.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from qtlc.data.names import format_name_list, normalize_column_name
from qtlc.data.tabular.cells import Cells, encode_text
from qtlc.data.tabular.columns import RowLocator
from qtlc.data.tabular.file_formats import FORMATS_BY_SUFFIX, TableOptions, open_table, open_text
from qtlc.data.tabular.raw_table import create_numbered_header, find_header, get_first_row, read_data_rows
from qtlc.diagnostics import UserError
from qtlc.ir.data import InputSchema

DEFAULT_TEXT_COLUMN = "text"


def convert_text_cells(cells: Cells, locate_row: RowLocator) -> np.ndarray:
    """Return the column `cells` as text samples, without leading or trailing whitespace.

    Raises:
        UserError: If a cell is empty. `locate_row` gives its location.
    """
    codes, distinct_texts = encode_text(cells)
    return _to_text_array([distinct_texts[code] for code in codes.tolist()], locate_row)


def prepare_texts(samples: object, column_name: str, name: str = "X") -> np.ndarray:
    """Convert strings in memory to text samples.

    Args:
        samples: One string; a list, array or series of strings; or a data frame.
        column_name: The column to take from a data frame that has several.
        name: The name of `samples` in error messages.

    Raises:
        UserError: If `samples` has several texts per sample, or an element that is empty or not a string.
    """
    values = np.atleast_1d(np.asarray(samples, dtype=object))
    if hasattr(samples, "columns") and values.shape[1] > 1:
        values = values[:, _find_text_column([str(column) for column in samples.columns], column_name, name)]
    if values.size != len(values):
        raise UserError(f"{name} has shape {values.shape}, and the model takes one text for each sample")
    return _to_text_array(values.ravel().tolist(), lambda row: f"{name}[{row}]")


def read_texts(path: Path, schema: InputSchema, options: TableOptions) -> tuple[np.ndarray, np.ndarray]:
    """Return the line numbers and the text samples of the file at `path`, which is opened with `options`.

    A `.txt` file has one text on each line that is not blank. Any other file is a table with the column of `schema`.
    """
    if path.suffix.lower() == ".txt":
        with open_text(path, options.encoding) as file:
            texts_by_line = {line: text for line, text in enumerate(file, 1) if text.strip()}
        if not texts_by_line:
            raise UserError(f"{path} is empty")
        return np.array(list(texts_by_line)), _to_text_array(list(texts_by_line.values()), str)
    (column_name,) = schema.columns
    files = list(open_table(path, FORMATS_BY_SUFFIX.get(path.suffix.lower(), "csv"), options))
    if schema.file_width and not files[0].has_schema:
        header = create_numbered_header(files[0])
    else:
        expected_name = normalize_column_name(column_name)
        header = find_header(files, lambda names: expected_name in names) or get_first_row(files[0])
    index = _find_text_column(header.cells, column_name, header.file.name)
    table = read_data_rows(header, [index])
    return table.lines, convert_text_cells(table.columns[index], table.locate_row)


def _find_text_column(column_names: Sequence[str], column_name: str, table_name: str) -> int:
    normalized_names = list(map(normalize_column_name, column_names))
    if normalized_names.count(normalize_column_name(column_name)) != 1:
        raise UserError(
            f"{table_name} needs one column of texts named `{column_name}`, and has {format_name_list(column_names)}; "
            "rename that column, or give the texts as a list or as the lines of a .txt file"
        )
    return normalized_names.index(normalize_column_name(column_name))


def _to_text_array(values: list[object], locate_row: RowLocator) -> np.ndarray:
    texts = np.empty((len(values), 1), object)
    for row, value in enumerate(values):
        if not isinstance(value, str):
            raise UserError(f"{locate_row(row)} is {value!r:.40}, and the model takes text; give a string")
        if not value.strip():
            raise UserError(f"{locate_row(row)}: the text is missing; fill it in or remove the sample")
        texts[row, 0] = value.strip()
    return texts
