"""The section on the measured error of tests that ran on the approximate `truncated` simulator."""

from collections.abc import Sequence
from statistics import fmean

from qtlc.report.document import EMPTY_CELL, ReportTable, Section, TableCell
from qtlc.report.metric_formats import get_metric_format
from qtlc.report.runs import RunSet
from qtlc.report.sections.formatting import format_range, make_number_cell, make_text_cells
from qtlc.report.statistics.truncation import compute_relative_change, explain_unmeasured_error
from qtlc.store.outcomes import TruncationEstimate

_TITLE = "Truncation error"
_NOTE = (
    "Each test ran a subset of its samples again, exactly or at the next larger window. The signal is the variation of "
    "the circuit's outputs between samples, and the change is in those outputs; both are root mean squares. The change "
    "and the possible move are the largest of any run. They are estimates, not bounds. Shots are those that hardware "
    "would need, for each sample and measurement setting, to bring its noise down to the signal."
)
_UNKNOWN_CELL = TableCell("unknown")


def build_truncation_section(runs: RunSet) -> Section | None:
    """Return a table of the truncation error of each cell, or None if every test was exact."""
    truncated_runs = runs.filter(lambda run: run.row.evaluation.truncation is not None)
    if not truncated_runs:
        return None
    axes = runs.find_varying_axes()
    metric = runs.primary_metric
    rows = [
        make_text_cells(labels) + _make_row(_collect_truncation_estimates(cell), metric)
        for labels, cell in truncated_runs.group_by(axes).items()
    ]
    bound_heading = f"Could move {get_metric_format(metric).name} by"
    header = [*axes, "Window", "Against", "Signal", "Change, of the signal", "Labels changed", bound_heading, "Shots"]
    return Section(_TITLE, [ReportTable(_TITLE, header, rows, _NOTE)])


def describe_truncation_error(runs: RunSet) -> str:
    """Return one sentence on the largest truncation error in `runs`, or "" if every test was exact."""
    truncations = _collect_truncation_estimates(runs)
    if not truncations:
        return ""
    if reason := _find_unmeasured_reason(truncations):
        return f"{reason[0].upper()}{reason[1:]}."
    relative_change = max(map(compute_relative_change, truncations))
    sentence = "`truncated` is approximate: a better simulation changes outputs by up to "
    sentence += f"{relative_change:.1%} of their signal"
    changed_count, sample_count = _count_changed_labels(truncations)
    if changed_count is not None:
        sentence += f", and {changed_count:,} of {sample_count:,} sampled labels"
    return f"{sentence}."


def _make_row(truncations: Sequence[TruncationEstimate], metric: str) -> list[TableCell]:
    """Return the cells that summarise the `truncations` of one cell's runs."""
    metric_format = get_metric_format(metric)
    windows = format_range([truncation.window for truncation in truncations], str)
    references = dict.fromkeys(
        f"window {truncation.reference_window}" if truncation.reference_window else "exact"
        for truncation in truncations
    )
    signal = fmean(truncation.signal_rms for truncation in truncations)
    change_cell = bound_cell = _UNKNOWN_CELL
    if _find_unmeasured_reason(truncations) is None:
        change_cell = make_number_cell(max(map(compute_relative_change, truncations)), "{:.1%}".format)
        bound_cell = make_number_cell(
            max(truncation.error_bounds.get(metric, 0) for truncation in truncations),
            lambda bound: metric_format.format_value(bound) + metric_format.difference_unit,
        )
    changed_count, sample_count = _count_changed_labels(truncations)
    labels_cell = EMPTY_CELL
    if changed_count is not None:
        labels_cell = TableCell(f"{changed_count} of {sample_count}", values={"": changed_count, "of": sample_count})
    return [
        *make_text_cells([windows, ", ".join(references)]),
        make_number_cell(signal, "{:.2g}".format),
        change_cell,
        labels_cell,
        bound_cell,
        make_number_cell(signal**-2 if signal else None, _format_shot_count),
    ]


def _collect_truncation_estimates(runs: RunSet) -> list[TruncationEstimate]:
    return list(filter(None, (run.row.evaluation.truncation for run in runs.members)))


def _find_unmeasured_reason(truncations: Sequence[TruncationEstimate]) -> str | None:
    """Return why the first of `truncations` with an unknown error is unknown, or None if all are measured."""
    return next(filter(None, map(explain_unmeasured_error, truncations)), None)


def _count_changed_labels(truncations: Sequence[TruncationEstimate]) -> tuple[int | None, int]:
    """Return the number of predicted labels that changed, or None if no run counts them, and of samples checked."""
    counts = [
        truncation.changed_label_count for truncation in truncations if truncation.changed_label_count is not None
    ]
    return sum(counts) if counts else None, sum(truncation.sample_count for truncation in truncations)


def _format_shot_count(shot_count: float) -> str:
    """Return `shot_count` with two significant digits and no exponent."""
    rounded_count = float(f"{shot_count:.2g}")
    return f"{rounded_count:,.0f}"
