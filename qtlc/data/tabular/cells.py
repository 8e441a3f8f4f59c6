"""The unparsed cells of a table column: numbers, datetimes or text. Exported modules copy this code."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import pandas as pd


class TextCells(NamedTuple):
    """A column of text, dictionary-encoded so that each distinct text is parsed only once.

    Attributes:
        codes: Each row's index into `texts`.
        texts: The distinct texts, in order of first appearance. A missing cell is "".
    """

    codes: np.ndarray
    texts: list[str]

    def get_first_row(self, code: int) -> int:
        """Return the first row whose text is `texts[code]`."""
        return int((self.codes == code).argmax())


Cells = np.ndarray | TextCells
"""A column as text, or as an array of datetimes or of numbers, with NaN for a missing value."""


def convert_cells(values: np.ndarray | pd.Series) -> Cells:
    """Convert the column `values` to cells: numbers and datetimes stay, durations become seconds, the rest is text."""
    kind = values.dtype.kind
    if kind == "m":
        return np.asarray(values).astype("timedelta64[us]") / np.timedelta64(1, "s")
    if isinstance(values.dtype, np.dtype) and kind in "biufM":
        return np.asarray(values)
    if not isinstance(values, np.ndarray) and kind in "biufM":  # a nullable dtype, or one with a time zone
        return values.to_numpy("datetime64[us]") if kind == "M" else values.to_numpy(float, na_value=np.nan)
    return encode_text(values)


def encode_text(values: Cells | pd.Series) -> TextCells:
    """Convert the column `values`, of any dtype, to dictionary-encoded text."""
    import pandas as pd

    if isinstance(values, TextCells):
        return values
    try:
        codes, distinct_values = pd.factorize(values, use_na_sentinel=False)
    except TypeError, NotImplementedError:  # lists and other unhashable cells
        codes, distinct_values = pd.factorize(np.array([str(value) for value in values], object))
    cells = distinct_values if distinct_values.dtype.kind == "M" else distinct_values.tolist()
    texts = [cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell) for cell in cells]
    for code in np.flatnonzero(pd.isna(distinct_values)):
        texts[code] = ""
    return TextCells(codes, texts)


def get_cell_texts(cells: Cells) -> np.ndarray:
    """Return the stripped text of each of `cells`."""
    codes, texts = encode_text(cells)
    return np.array([text.strip() for text in texts])[codes]


def take_cells(cells: Cells, rows: np.ndarray) -> Cells:
    """Return the `cells` at `rows`. Texts that no longer occur are removed from the dictionary."""
    import pandas as pd

    if not isinstance(cells, TextCells):
        return cells[rows]
    codes, used_codes = pd.factorize(cells.codes[rows])
    return TextCells(codes, [cells.texts[code] for code in used_codes.tolist()])


def find_blank_cells(cells: Cells, rows: np.ndarray) -> np.ndarray:
    """Return a mask of the `rows` at which `cells` is NaN, empty or only whitespace."""
    if not isinstance(cells, TextCells):
        return np.isnan(cells[rows])
    if not len(rows):
        return np.zeros(0, bool)
    return np.array([not text.strip() for text in cells.texts])[cells.codes[rows]]
