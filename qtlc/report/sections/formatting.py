"""Functions that build the table cells, titles and phrases that all sections use."""

from collections.abc import Callable, Sequence

import numpy as np

from qtlc.diagnostics import format_count
from qtlc.report.document import EMPTY_CELL, TableCell
from qtlc.report.metric_formats import MetricFormat
from qtlc.report.statistics.estimates import Estimate


def make_text_cells(texts: Sequence[str]) -> list[TableCell]:
    """Return a non-numeric cell for each of `texts`."""
    return [TableCell(text) for text in texts]


def make_number_cell(value: float | None, format_value: Callable[[float], str] = "{:,}".format) -> TableCell:
    """Return a cell that displays `format_value(value)`, or an empty cell if `value` is None."""
    return EMPTY_CELL if value is None else TableCell(format_value(value), values={"": value})


def make_mean_and_range_cell(values: Sequence[float], metric_format: MetricFormat) -> TableCell:
    """Return a cell with the mean of `values`, and their minimum and maximum."""
    mean = float(np.mean(values))
    value_range = format_range(values, metric_format.format_value)
    return TableCell(metric_format.format_value(mean), f"({value_range})", {"": mean})


def make_estimate_cell(estimate: Estimate | None, metric_format: MetricFormat, expected_seed_count: int) -> TableCell:
    """Return a cell with the value and interval of `estimate`, and its seed count if below `expected_seed_count`."""
    if estimate is None:
        return EMPTY_CELL
    details = []
    low = high = None
    if estimate.interval is not None:
        low, high = estimate.interval
        if metric_format.style != "count" or low < high:  # a size that no seed changes needs no interval
            details.append(f"[{metric_format.format_value(low)}, {metric_format.format_value(high)}]")
    if estimate.seed_count < expected_seed_count:
        details.append(f"({format_count(estimate.seed_count, 'seed')})")
    values = {"": estimate.value, "low": low, "high": high, "seeds": estimate.seed_count}
    return TableCell(metric_format.format_value(estimate.value), " ".join(details), values)


def join_names(names: Sequence[str]) -> str:
    """Return `names` as an English list, such as "a, b and c"."""
    if len(names) <= 1:
        return "".join(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"


def format_labels(axes: Sequence[str], labels: Sequence[str]) -> str:
    """Return each of `axes` with its label, such as "size = 40, n = 3"."""
    return ", ".join(f"{axis} = {label}" for axis, label in zip(axes, labels, strict=True))


def join_title(*parts: str) -> str:
    """Return the non-empty `parts` of a title, separated by commas."""
    return ", ".join(part for part in parts if part)


def join_sentences(*sentences: str) -> str:
    """Return the non-empty `sentences`, separated by spaces."""
    return " ".join(sentence for sentence in sentences if sentence)


def format_range(values: Sequence[float], format_value: Callable[[float], str]) -> str:
    """Return "MIN to MAX" for `values`, or a single value if `format_value` prints both alike."""
    low = format_value(min(values))
    high = format_value(max(values))
    return low if low == high else f"{low} to {high}"
