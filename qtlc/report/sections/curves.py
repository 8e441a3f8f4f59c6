"""The section for `report curves`, and the table of the last and best epochs of monitored training."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from qtlc.ir.reports import Plot
from qtlc.report.document import Figure, Note, Panel, ReportTable, Section, SeriesStyles
from qtlc.report.metric_formats import get_metric_format
from qtlc.report.runs import TEST_AXIS, RunSet, ScoredRun
from qtlc.report.sections.formatting import (
    format_labels,
    join_sentences,
    join_title,
    make_mean_and_range_cell,
    make_text_cells,
)
from qtlc.report.sections.panels import MAX_SERIES, MUTED_COLOR, assign_styles, limit_panels
from qtlc.report.sections.scopes import ResolvedScope, resolve_scope
from qtlc.store import History

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class _CurveKind(NamedTuple):
    """One of the curves that a history may have for a metric. `prefix` precedes the metric's name in its key."""

    name: str
    prefix: str
    line_style: str


_TRAINING_CURVE = _CurveKind("training", "", "-")
_CURVE_KINDS = (
    _TRAINING_CURVE,
    _CurveKind("compress, first", "compress_", "-."),
    _CurveKind("validation", "validation_", "--"),
    _CurveKind("test", "test_", ":"),
)


def build_curves_section(runs: RunSet, report: Plot) -> Section:
    """Return a figure with a panel for each `train`, and a line for each cell."""
    scope = resolve_scope(runs, report.scope, [report.columns])
    metric_format = scope.metric_format
    title = join_title(f"{metric_format.title} during training", scope.qualifier)
    panel_axes, line_axes = _assign_axes(scope, report.columns)
    styles = assign_styles([", ".join(labels) for labels in scope.runs.group_by(line_axes)])
    panels = []
    recorded_kinds: set[_CurveKind] = set()
    for panel_labels, panel_runs in scope.runs.group_by(panel_axes).items():
        # Fits that count steps and fits that count epochs cannot share a horizontal axis.
        lines_by_fit: dict[tuple[str, str], dict[str, list[History]]] = {}
        for line_labels, cell in panel_runs.group_by(line_axes).items():
            for fit_name, histories in _collect_histories(cell).items():
                kinds = {kind for kind in _CURVE_KINDS if kind.prefix + scope.metric in histories[0].curves}
                if kinds:
                    recorded_kinds |= kinds
                    lines_by_fit.setdefault((fit_name, histories[0].unit), {})[", ".join(line_labels)] = histories
        for (fit_name, _), lines in lines_by_fit.items():
            panel_title = join_title(format_labels(panel_axes, panel_labels), f"train {fit_name}")
            panels.append(_build_curves_panel(panel_title, lines, styles, scope.metric))
    if not panels:
        hint = "Training records loss and accuracy, and other metrics on a validation split."
        return Section(title, [Note(f"No training recorded {metric_format.name}. {hint}", is_warning=True)])
    legend = {label: {"color": style["color"]} for label, style in styles.items() if label}
    if recorded_kinds != {_TRAINING_CURVE}:
        for kind in _CURVE_KINDS:
            if kind in recorded_kinds:
                legend[kind.name] = {"color": MUTED_COLOR, "linestyle": kind.line_style}
    panels, omission_note = limit_panels(panels)
    note = join_sentences("The mean over seeds, in a band from the minimum to the maximum.", scope.note, omission_note)
    return Section(title, [Figure(title, panels, note, legend, shared_axes="")])


def _assign_axes(scope: ResolvedScope, column_axis: str | None) -> tuple[list[str], list[str]]:
    """Return the axes that separate panels and those that separate lines, so that no two cells are averaged."""
    panel_axes = [axis for axis in scope.panel_axes if axis != TEST_AXIS]
    other_axes = scope.runs.find_varying_axes(exclude=(*panel_axes, TEST_AXIS, column_axis))
    if column_axis:
        return panel_axes + other_axes, [column_axis]
    if len(scope.runs.group_by(other_axes)) <= MAX_SERIES:
        return panel_axes, other_axes
    return panel_axes + other_axes[:-1], other_axes[-1:]


def _collect_histories(cell: RunSet) -> dict[str, list[History]]:
    """Return the history of each seed and fold for each `train` of `cell`, keyed as `ScoredRun.fits_by_name` is."""
    # A cell has a run for each test. The run with the most fits includes the fits of the others.
    last_runs: dict[tuple[int, int | None], ScoredRun] = {}
    for run in sorted(cell.members, key=lambda run: len(run.row.fits)):
        last_runs[run.row.seed, run.row.fold] = run
    histories: dict[str, list[History]] = {}
    for run in last_runs.values():
        for fit_name, fit in run.fits_by_name.items():
            histories.setdefault(fit_name, []).append(fit.history)
    return histories


def _build_curves_panel(title: str, lines: Mapping[str, Sequence[History]], styles: SeriesStyles, metric: str) -> Panel:
    """Return a panel with the mean and range of each kind of curve, for each label in `lines`."""
    metric_format = get_metric_format(metric)

    def draw(axes: Axes) -> None:
        for label, histories in lines.items():
            color = styles[label]["color"]
            longest_points = max((history.curve_points for history in histories), key=len)
            for kind in _CURVE_KINDS:
                key = kind.prefix + metric
                curves = [history.curves[key] for history in histories if key in history.curves]
                if not curves:
                    continue
                length = min(len(longest_points), max(map(len, curves)))
                # A fit that stopped before the others keeps its last value.
                padded_curves = [np.pad(curve[:length], (0, max(0, length - len(curve))), "edge") for curve in curves]
                values = np.array(padded_curves, float) * metric_format.scale
                points = longest_points[:length]
                marker = "o" if length == 1 else ""
                axes.plot(points, values.mean(axis=0), color=color, linestyle=kind.line_style, marker=marker)
                axes.fill_between(points, values.min(axis=0), values.max(axis=0), color=color, alpha=0.13, linewidth=0)
            axes.set(xlabel=histories[0].unit.capitalize(), ylabel=metric_format.heading)
        axes.locator_params(axis="x", integer=True, nbins=5)
        axes.grid(axis="y")

    return Panel(title, draw)


def build_epochs_section(runs: RunSet) -> Section | None:
    """Return the test metric at the last epoch and at the best epoch, or None if no training monitored it.

    Papers often quote the best epoch on the test set, so the table shows that biased value beside the unbiased one.
    """
    metric_format = get_metric_format(runs.primary_metric)
    key = f"test_{runs.primary_metric}"
    select_best = max if metric_format.improvement_sign > 0 else min
    monitored_runs = runs.filter(lambda run: any(key in fit.history.curves for fit in run.row.fits))
    axes = monitored_runs.find_varying_axes(exclude=[TEST_AXIS])
    rows = []
    for labels, cell in monitored_runs.group_by(axes).items():
        for fit_name, histories in _collect_histories(cell).items():
            curves = [history.curves[key] for history in histories if history.curves.get(key)]
            if curves:
                last_cell = make_mean_and_range_cell([curve[-1] for curve in curves], metric_format)
                best_cell = make_mean_and_range_cell([select_best(curve) for curve in curves], metric_format)
                rows.append([*make_text_cells([*labels, fit_name]), last_cell, best_cell])
    if not rows:
        return None
    unit = " (%)" if metric_format.style == "percent" else ""
    title = f"Test {metric_format.name}{unit} during training"
    header = [*axes, "Data", "Last epoch", "Best epoch, selected on test data"]
    note = (
        "The mean over runs, with the minimum and the maximum. "
        "The best epoch is selected for each seed on the test set itself, so it overstates performance."
    )
    return Section("Last and best epoch", [ReportTable(title, header, rows, note)])
