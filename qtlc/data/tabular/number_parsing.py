"""Parsing numbers that are written with a decimal point or a decimal comma. Exported modules copy this code."""

import contextlib
import math
import re
from collections.abc import Sequence

import numpy as np

# The lower-case spellings of a missing value. In a categorical column, a dash is an ordinary category.
MISSING_CATEGORY_TEXTS = {"", "na", "n/a", "#n/a", "nan", "null", "?"}
MISSING_NUMBER_TEXTS = MISSING_CATEGORY_TEXTS | {"-", "--", "–", "—", "."}
_BOOLEAN_VALUES = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


class NumberFormat:
    """A parser for numbers that have one `decimal_mark`, and any of the characters `thousands_separators`.

    The first of `thousands_separators` must be the other format's decimal mark.
    """

    def __init__(self, decimal_mark: str, thousands_separators: str) -> None:
        integer_part = rf"[1-9]\d{{0,2}}(?:[{thousands_separators}]\d{{3}})+|\d+"
        mantissa = rf"(?:{integer_part})(?:[{decimal_mark}]\d*)?|[{decimal_mark}]\d+"
        self._pattern = re.compile(rf"[+-]?(?:(?:{mantissa})(?:e[+-]?\d+)?|inf)")
        self._translation_table = str.maketrans(decimal_mark, ".", thousands_separators)
        self._decimal_mark = decimal_mark
        self._other_decimal_mark = thousands_separators[0]

    def parse_number(self, cell: str) -> float | None:
        """Return the value of `cell`, or None if it is not a number in this format."""
        text = cell.strip().lower().replace("−", "-").replace("．", ".")
        return float(text.translate(self._translation_table)) if self._pattern.fullmatch(text) else None

    def parse_cell(self, cell: str) -> float | None:
        """Parse `cell` like `parse_number`, but also accept missing values (NaN), yes/true (1) and no/false (0)."""
        text = cell.strip().lower()
        return math.nan if text in MISSING_NUMBER_TEXTS else _BOOLEAN_VALUES.get(text, self.parse_number(cell))

    def parse_column(self, cells: Sequence[str]) -> np.ndarray | None:
        """Apply `parse_cell` to all `cells`, and return the values, or None if any cell is not a number."""
        all_text = "".join(cells)
        if "_" not in all_text and self._other_decimal_mark not in all_text:
            with contextlib.suppress(ValueError):  # NumPy parses plain numbers much faster than the pattern does
                plain_cells = cells if self._decimal_mark == "." else [cell.replace(",", ".") for cell in cells]
                return np.array(plain_cells, float)
        values_by_cell = {}
        for cell in dict.fromkeys(cells):
            value = self.parse_cell(cell)
            if value is None:
                return None
            values_by_cell[cell] = value
        return np.array([values_by_cell[cell] for cell in cells])


DECIMAL_POINT_FORMAT = NumberFormat(".", ",' \u00a0\u202f’")
DECIMAL_COMMA_FORMAT = NumberFormat(",", ".' \u00a0\u202f’")


def is_number_text(cell: str) -> bool:
    """Return whether `cell` is a number with either decimal mark."""
    return DECIMAL_POINT_FORMAT.parse_number(cell) is not None or DECIMAL_COMMA_FORMAT.parse_number(cell) is not None
