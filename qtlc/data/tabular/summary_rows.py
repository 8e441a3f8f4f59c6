"""Detecting the rows of a spreadsheet that total or average other rows. Exported modules copy this code."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from qtlc.data.tabular.cells import Cells, TextCells
from qtlc.data.tabular.columns import RowLocator
from qtlc.data.tabular.number_parsing import DECIMAL_COMMA_FORMAT, DECIMAL_POINT_FORMAT
from qtlc.diagnostics import UserError

_TOTAL_WORD_PATTERN = r"(?:grand |sub-? ?)?totals?|sum|summe|gesamt|totale|totaal|合计|合計"
_BARE_TOTAL_PATTERN = rf"(?i)\W*(?:{_TOTAL_WORD_PATTERN})\W*"
_TOTAL_CAPTION_PATTERN = rf"(?i)\W*(?:\S+ ){{0,2}}(?:{_TOTAL_WORD_PATTERN})\b(?:\W+\w+){{0,3}}\W*"
_STATISTICS_BY_CAPTION = {
    r"(?i)\W*(?:overall )?(?:average|avg|mean)\W*": "mean",
    r"(?i)\W*median\W*": "median",
    r"(?i)\W*min(?:imum)?\W*": "min",
    r"(?i)\W*max(?:imum)?\W*": "max",
}
_MAX_SUBTOTAL_COUNT = 200
_MAX_SEARCHED_TEXTS = 1000  # only the first and this many last distinct texts of a column can be captions
_MAX_FOOTER_ROWS = 6
_RELATIVE_TOLERANCE = 1e-3  # allows for rounded cells


def find_summary_rows(columns: Sequence[Cells], row_count: int, locate_row: RowLocator) -> np.ndarray:
    """Return the indices of the rows, among the `row_count` rows of `columns`, whose numbers aggregate other rows.

    A row with a caption such as `Total` may sum all other rows, or those since the previous total. A row with `Mean`,
    `Median`, `Min` or `Max` must be in the footer. A first or last row with no caption must sum at least two columns.

    Raises:
        UserError: If the last row is captioned as a total and sums nothing. `locate_row` gives its location.
    """
    captions = _find_captions(columns, row_count)
    is_sample = np.ones(row_count, bool)
    is_sample[list(captions)] = False
    last_row = row_count - 1
    candidate_rows = sorted({0, last_row, *captions})
    parsed_columns = [_parse_numbers(cells, candidate_rows) for cells in columns]
    numeric_columns = [values for values in parsed_columns if values is not None]
    summary_rows = []
    block_start = 0
    for row in candidate_rows:
        filled_columns = [values for values in numeric_columns if np.isfinite(values[row])]
        if row not in captions:
            excluded_rows = [row, *captions]
            match_count = sum(
                _is_sum(values[row], np.delete(values, excluded_rows), min_term_count=4) for values in filled_columns
            )
            is_summary = match_count >= max(2, len(filled_columns) / 2)
        elif statistic := _get_statistic(captions[row]):
            match_count = sum(_is_statistic(values[row], values[is_sample], statistic) for values in filled_columns)
            if statistic is np.mean:
                is_summary = match_count > len(filled_columns) / 2
            else:  # a sample can be the median or an extreme of some columns
                is_summary = match_count == len(filled_columns) > 1
        else:
            match_count = max(
                _count_sums(filled_columns, row, is_sample), _count_sums(filled_columns, row, slice(block_start, row))
            )
            is_summary = match_count >= max(1, len(filled_columns) / 2)
            block_start = row + 1
            if not is_summary and _is_final_total(row, row_count, captions):
                if filled_columns and not match_count:
                    raise UserError(
                        f"{locate_row(row)}: `{captions[row]}` looks like a totals row, but its values are not the "
                        "sums of the other rows; remove the row, or rename it if it is a sample"
                    )
                is_summary = True
        if is_summary:
            summary_rows.append(row)
    # Where `total` is a category, a few of its rows equal a sum by chance.
    total_rows = {row for row, caption in captions.items() if not _get_statistic(caption)}
    if 2 * len(total_rows.intersection(summary_rows)) < len(total_rows):
        summary_rows = [row for row in summary_rows if row not in total_rows or row == last_row]
    return np.array(summary_rows, np.int64)


def _get_statistic(caption: str) -> Callable[[np.ndarray], float] | None:
    """Return the NumPy function, such as `np.mean`, that `caption` names, or None."""
    for pattern, function_name in _STATISTICS_BY_CAPTION.items():
        if re.fullmatch(pattern, caption):
            return getattr(np, function_name)
    return None


def _is_final_total(row: int, row_count: int, captions: dict[int, str]) -> bool:
    """Return whether `row` ends a table of at least four rows, and has a unique caption such as a bare `Total`."""
    if row != row_count - 1 or row_count < 4:
        return False
    caption = captions[row]
    return list(captions.values()).count(caption) == 1 and re.fullmatch(_BARE_TOTAL_PATTERN, caption) is not None


def _find_captions(columns: Sequence[Cells], row_count: int) -> dict[int, str]:
    """Return the summary caption of each row that has one. A text that is frequent in its column is a category."""
    captions: dict[int, str] = {}
    footer_start = max(0, row_count - _MAX_FOOTER_ROWS)
    for cells in columns:
        if not isinstance(cells, TextCells):
            continue
        codes, texts = cells
        searched_codes = {0, *range(max(0, len(texts) - _MAX_SEARCHED_TEXTS), len(texts))}
        total_codes = [
            code for code in searched_codes if re.fullmatch(_TOTAL_CAPTION_PATTERN, texts[code][:80].strip())
        ]
        rows = np.flatnonzero(np.isin(codes, total_codes)).tolist() if total_codes else []
        if len(rows) > min(_MAX_SUBTOTAL_COUNT, max(1, row_count / 3)):
            rows = []
        for row, code in enumerate(codes[footer_start:], footer_start):
            if (code in total_codes or _get_statistic(texts[code])) and np.count_nonzero(codes == code) == 1:
                rows.append(row)
        captions |= {row: texts[codes[row]].strip() for row in rows}
    return captions


def _parse_numbers(cells: Cells, candidate_rows: Sequence[int]) -> np.ndarray | None:
    """Return `cells` as numbers, with NaN for captions at `candidate_rows`, or None if the column is not numeric."""
    if not isinstance(cells, TextCells):
        return cells if cells.dtype.kind in "iuf" else None
    texts = list(cells.texts)
    for code in cells.codes[candidate_rows]:
        if not any(map(str.isdigit, texts[code])):
            texts[code] = ""
    for number_format in (DECIMAL_POINT_FORMAT, DECIMAL_COMMA_FORMAT):
        values = number_format.parse_column(texts)
        if values is not None:
            return values[cells.codes]
    return None


def _count_sums(columns: Sequence[np.ndarray], row: int, summed_rows: np.ndarray | slice) -> int:
    """Count the `columns` whose value at `row` is the sum of their values at `summed_rows`."""
    return sum(_is_sum(values[row], values[summed_rows], min_term_count=2) for values in columns)


def _is_sum(value: float, terms: np.ndarray, min_term_count: int) -> bool:
    """Return whether `value` is the sum of `terms`, with `min_term_count` non-zero terms and no dominant one."""
    error = abs(value - np.nansum(terms))
    if not error <= _RELATIVE_TOLERANCE * abs(value):  # negated, so that NaN fails too
        return False
    has_dominant_term = (np.abs(terms - value) <= 10 * _RELATIVE_TOLERANCE * abs(value)).any()
    return bool(np.count_nonzero(np.abs(terms) > 0) >= min_term_count and not has_dominant_term)


def _is_statistic(value: float, sample_values: np.ndarray, statistic: Callable[[np.ndarray], float]) -> bool:
    """Return whether `value` is `statistic` of `sample_values`, to within 5% of their standard deviation."""
    sample_values = sample_values[np.isfinite(sample_values)]
    return len(sample_values) > 2 and bool(abs(statistic(sample_values) - value) <= 0.05 * sample_values.std())
