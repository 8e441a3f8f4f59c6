"""The section for `report forecasts`, which plots forecasts and true values against time."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from qtlc.ir.reports import Plot
from qtlc.ir.targets import REGRESSION
from qtlc.report.document import Figure, Panel, Section, SeriesStyles
from qtlc.report.runs import RunSet, ScoredRun
from qtlc.report.sections.formatting import format_labels, join_sentences, join_title
from qtlc.report.sections.panels import MAX_SERIES, SERIES_COLORS, TEXT_COLOR, limit_panels, shorten_label
from qtlc.report.sections.scopes import EMPTY_SCOPE_NOTE, resolve_scope
from qtlc.store.packed import unpack

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TRUTH_LABEL = "true value"
_MAX_STEP_COUNT = 300
_MAX_PLOTTED_SERIES = 3


class _Trace(NamedTuple):
    """The test samples of one series and target, in time order. Each array has shape (steps,)."""

    times: np.ndarray
    time_indices: np.ndarray
    targets: np.ndarray
    forecasts: np.ndarray


def select_forecast_runs(runs: RunSet) -> RunSet:
    """Return the `runs` that predict regression targets from windows of time series."""
    regression_runs = runs.filter_by_target_kind(REGRESSION)
    return regression_runs.filter(lambda run: bool(run.row.test_set and run.row.test_set.target_times))


def build_forecasts_section(runs: RunSet, report: Plot) -> Section:
    """Return a panel for each cell, series and target, with a line for each label of `report.columns`."""
    scope = resolve_scope(select_forecast_runs(runs), report.scope, [report.columns])
    title = join_title("Forecasts", scope.qualifier)
    if not scope.runs:
        return Section(title, [EMPTY_SCOPE_NOTE])
    line_axes = [report.columns] if report.columns else []
    line_labels = [", ".join(labels) or "forecast" for labels in scope.runs.group_by(line_axes)]
    styles: dict[str, dict[str, object]] = {_TRUTH_LABEL: {"color": TEXT_COLOR, "linewidth": 1.6}}
    for label, color in zip(line_labels, SERIES_COLORS, strict=False):
        styles[label] = {"color": color, "linewidth": 0.9}
    panel_axes = [*scope.panel_axes, *scope.runs.find_varying_axes(exclude=(*scope.panel_axes, report.columns))]
    panels = []
    for cell_labels, cell in scope.runs.group_by(panel_axes).items():
        traces_by_panel: dict[tuple[str, str], dict[str, _Trace]] = {}
        for labels, line_runs in cell.group_by(line_axes).items():
            for key, trace in _extract_traces(line_runs.members[0]).items():
                traces_by_panel.setdefault(key, {})[", ".join(labels) or "forecast"] = trace
        for (series_name, target_name), traces in traces_by_panel.items():
            panel_title = ", ".join(filter(None, (format_labels(panel_axes, cell_labels), series_name)))
            panels.append(_build_forecast_panel(panel_title, target_name, traces, styles))
    panels, omission_note = limit_panels(panels)
    note = join_sentences(
        f"The first seed's forecasts at the times of their targets, for up to {_MAX_STEP_COUNT} test steps of up to "
        f"{_MAX_PLOTTED_SERIES} series.",
        f"These are the first {MAX_SERIES} lines; choose with where=." if len(line_labels) > MAX_SERIES else "",
        scope.note,
        omission_note,
    )
    max_columns = 1 if len(panels) <= _MAX_PLOTTED_SERIES else 2
    return Section(title, [Figure(title, panels, note, styles, 1.9, max_columns, shared_axes="")])


def _extract_traces(run: ScoredRun) -> dict[tuple[str, str], _Trace]:
    """Return the plotted part of the test of `run`, by series name and target name."""
    test_set = run.row.test_set
    assert test_set is not None and test_set.target_times is not None
    times = unpack(test_set.target_times.times)
    if test_set.target_times.are_dates:
        times = (times * 1e6).astype("datetime64[us]")
    time_indices = unpack(test_set.time_indices).astype(np.int64)
    series_indices = unpack(test_set.target_times.series_indices)
    evaluation = run.row.evaluation
    targets = evaluation.get_regression_values("label")
    forecasts = evaluation.get_regression_values("predicted")
    traces = {}
    for series_index in np.unique(series_indices)[:_MAX_PLOTTED_SERIES]:
        rows = np.flatnonzero(series_indices == series_index)[:_MAX_STEP_COUNT]
        series_name = test_set.target_times.series_names[series_index]
        for column, target_name in enumerate(evaluation.classes):
            trace = _Trace(times[rows], time_indices[rows], targets[rows, column], forecasts[rows, column])
            traces[series_name, target_name] = trace
    return traces


def _build_forecast_panel(title: str, target_name: str, traces: Mapping[str, _Trace], styles: SeriesStyles) -> Panel:
    def draw(axes: Axes) -> None:
        from matplotlib.dates import ConciseDateFormatter

        first_trace = next(iter(traces.values()))
        _draw_line(axes, first_trace, first_trace.targets, styles[_TRUTH_LABEL])
        for label, trace in traces.items():
            if label in styles:
                _draw_line(axes, trace, trace.forecasts, styles[label])
        if first_trace.times.dtype.kind == "M":
            axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
        axes.set(xlabel="Time", ylabel=shorten_label(target_name, 24))

    return Panel(title, draw)


def _draw_line(axes: Axes, trace: _Trace, values: np.ndarray, style: Mapping[str, object]) -> None:
    """Plot `values` against the times of `trace`, without joining them across a gap."""
    gap_indices = np.flatnonzero(np.diff(trace.time_indices) > np.diff(trace.time_indices).min(initial=1 << 32)) + 1
    times = np.insert(trace.times, gap_indices, trace.times[gap_indices])
    [line] = axes.plot(times, np.insert(values, gap_indices, np.nan))
    line.set(**style)
