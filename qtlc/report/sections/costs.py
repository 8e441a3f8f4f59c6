"""The sections on the size of each model and the work of each `train`."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from qtlc.ir.reports import SIZE_METRICS
from qtlc.report.document import EMPTY_CELL, ReportTable, Section, TableCell
from qtlc.report.metric_formats import MetricFormat, get_metric_format
from qtlc.report.runs import RunSet
from qtlc.report.sections.formatting import format_range, make_number_cell, make_text_cells
from qtlc.store import Fit, History

_WORK_COLUMNS: dict[str, Callable[[History], float]] = {
    "Items": lambda history: history.sample_count,
    "Steps": lambda history: history.step_count,
    "Passes": lambda history: history.epoch_count,
    "Weights trained": lambda history: history.trained_weight_count,
}
_COUNT_FORMAT = MetricFormat("count", "count")


class _FitGroup(NamedTuple):
    """The distinct fits of one `train` at `labels`, which cover only the axes that change its sample count."""

    name: str
    labels: dict[str, str]
    fits: list[Fit]


def build_sizes_section(runs: RunSet) -> Section:
    """Return a table of model sizes and training times, split only by the axes that change the model."""
    axes = runs.find_determining_axes(lambda run: (run.row.model, *run.row.sizes.items()))
    size_metrics = [metric for metric in SIZE_METRICS if any(metric in run.row.sizes for run in runs.members)]
    rows = []
    for labels, group in runs.group_by(axes).items():
        row = make_text_cells(labels or [group.members[0].row.model])
        for metric in size_metrics:
            row.append(make_range_cell([run.row.sizes[metric] for run in group.members if metric in run.row.sizes]))
        row.append(_make_seconds_cell([run.metrics["seconds"] for run in group.members]))
        rows.append(row)
    header = [*(axes or ["Model"]), *(get_metric_format(metric).title for metric in size_metrics), "Seconds"]
    note = "Seconds are the mean time of all the training behind one result."
    return Section("Models", [ReportTable("Model sizes", header, rows, note)])


def build_training_section(runs: RunSet) -> Section | None:
    """Return a table of the work of each `train`, or None if the study has none."""
    runs_by_fit_count = sorted(runs.members, key=lambda run: -len(run.row.fits))
    fit_names = dict.fromkeys(name for run in runs_by_fit_count for name in run.fits_by_name)
    groups = [group for name in fit_names for group in _group_fits_by_sample_count(runs, name)]
    if not groups:
        return None
    axes = [axis for axis in runs.axes if any(axis in group.labels for group in groups)]
    rows = []
    for group in groups:
        row = make_text_cells([group.name, *(group.labels.get(axis, "all") for axis in axes)])
        for get_count in _WORK_COLUMNS.values():
            row.append(make_range_cell([get_count(fit.history) for fit in group.fits]))
        row.append(make_number_cell(len(group.fits)))
        row.append(_make_seconds_cell([fit.seconds for fit in group.fits]))
        rows.append(row)
    header = ["Data", *axes, *_WORK_COLUMNS, "Fits", "Seconds"]
    note = (
        "Items are the training samples. A fit that several cells share counts once. Seconds are the mean of one fit."
    )
    return Section("Training", [ReportTable("The work of each fit", header, rows, note)])


def _group_fits_by_sample_count(runs: RunSet, fit_name: str) -> list[_FitGroup]:
    trained_runs = runs.filter(lambda run: fit_name in run.fits_by_name)
    axes = trained_runs.find_determining_axes(lambda run: run.fits_by_name[fit_name].history.sample_count)
    groups = []
    for labels, group in trained_runs.group_by(axes).items():
        fits = [run.fits_by_name[fit_name] for run in group.members]
        distinct_fits = list({fit.key: fit for fit in fits}.values())
        groups.append(_FitGroup(fit_name, dict(zip(axes, labels, strict=True)), distinct_fits))
    return groups


def make_range_cell(values: Sequence[float]) -> TableCell:
    """Return a cell with the range of the counts `values`, which is empty if there are none."""
    if not values:
        return EMPTY_CELL
    text = format_range(values, _COUNT_FORMAT.format_value)
    return TableCell(text, values={"least": min(values), "greatest": max(values)})


def _make_seconds_cell(seconds: Sequence[float]) -> TableCell:
    return make_number_cell(fmean(seconds), "{:,.2f}".format)
