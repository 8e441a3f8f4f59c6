"""The section for `report gradients`: the gradient variance of each layer against the number of qubits."""

from typing import TYPE_CHECKING, TypedDict

import numpy as np

from qtlc.ir.reports import Plot
from qtlc.report.document import Figure, Note, Panel, ReportTable, Section, SeriesStyles
from qtlc.report.runs import TEST_AXIS, RunSet, ScoredRun
from qtlc.report.sections.formatting import (
    format_labels,
    join_sentences,
    join_title,
    make_number_cell,
    make_text_cells,
)
from qtlc.report.sections.panels import assign_styles, limit_panels
from qtlc.report.sections.scopes import ResolvedScope, resolve_scope

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GradientVariances = dict[str, dict[int, float]]
"""For each layer, the mean variance over seeds at each qubit count."""

_MIN_VARIANCE = 1e-14  # a smaller variance is single-precision rounding error


class _StoredGradientDiagnostics(TypedDict):
    """The `gradients` diagnostic of an evaluation: the circuit's qubit count, and the variance of each layer."""

    qubits: int
    variances: dict[str, float]


def build_gradients_section(runs: RunSet, report: Plot) -> Section:
    """Return a figure and a table of the gradient variances that `runs` recorded."""
    measured_runs = runs.filter(lambda run: bool(run.row.evaluation.diagnostics.get("gradients")))
    scope = resolve_scope(measured_runs, report.scope, [report.columns])
    title = join_title("Gradient variance against width", scope.qualifier)
    if not scope.runs:
        return Section(title, [Note("No finished run has a circuit with weights.", is_warning=True)])
    panel_axes = _choose_panel_axes(scope, report)
    groups = {labels: _average_variances(group) for labels, group in scope.runs.group_by(panel_axes).items()}
    styles = assign_styles(list(dict.fromkeys(layer for variances in groups.values() for layer in variances)))
    qubit_counts = sorted({count for variances in groups.values() for count in _list_qubit_counts(variances)})
    panels = []
    rows = []
    for labels, variances in groups.items():
        panels.append(_build_variance_panel(format_labels(panel_axes, labels), variances, styles))
        for layer, layer_variances in variances.items():
            cells = [make_number_cell(layer_variances.get(count), "{:.1e}".format) for count in qubit_counts]
            rows.append(make_text_cells([*labels, layer]) + cells)
    panels, omission_note = limit_panels(panels)
    note = "The variance of the loss's gradient over random weights, averaged over seeds."
    interpretation = "Exponential decay, a straight line here, marks a barren plateau. Zero gradients are not drawn."
    figure = Figure(title, panels, join_sentences(note, interpretation, omission_note), styles)
    table = ReportTable(title, [*panel_axes, "Layer", *(f"{count} qubits" for count in qubit_counts)], rows, note)
    return Section(title, [figure, table])


def _choose_panel_axes(scope: ResolvedScope, report: Plot) -> list[str]:
    """Return the axes that change the variances, except those that set the qubit count and are not in `by=`."""
    axes = [axis for axis in (*scope.panel_axes, report.columns) if axis and axis != TEST_AXIS]
    width_axes = scope.runs.find_determining_axes(lambda run: _get_gradient_diagnostics(run)["qubits"])
    variance_axes = scope.runs.find_determining_axes(lambda run: str(_get_gradient_diagnostics(run)))
    axes += [axis for axis in variance_axes if axis not in (*axes, *width_axes)]
    return [axis for axis in axes if axis not in width_axes or axis in report.scope.by]


def _get_gradient_diagnostics(run: ScoredRun) -> _StoredGradientDiagnostics:
    return run.row.evaluation.diagnostics["gradients"]


def _average_variances(runs: RunSet) -> GradientVariances:
    recorded: dict[str, dict[int, list[float]]] = {}
    for run in runs.members:
        diagnostics = _get_gradient_diagnostics(run)
        for layer, variance in diagnostics["variances"].items():
            recorded.setdefault(layer, {}).setdefault(diagnostics["qubits"], []).append(variance)
    means = {}
    for layer, layer_variances in recorded.items():
        means[layer] = {count: float(np.mean(layer_variances[count])) for count in sorted(layer_variances)}
    return means


def _list_qubit_counts(variances: GradientVariances) -> list[int]:
    return sorted({count for layer_variances in variances.values() for count in layer_variances})


def _build_variance_panel(title: str, variances: GradientVariances, styles: SeriesStyles) -> Panel:
    def draw(axes: Axes) -> None:
        for layer, layer_variances in variances.items():
            points = {count: np.log10(value) for count, value in layer_variances.items() if value > _MIN_VARIANCE}
            axes.plot(list(points), list(points.values()), **styles[layer])
        axes.set_xticks(_list_qubit_counts(variances))
        axes.set(xlabel="Qubits", ylabel="log₁₀ of the variance")
        axes.grid(axis="y")

    return Panel(title, draw)
