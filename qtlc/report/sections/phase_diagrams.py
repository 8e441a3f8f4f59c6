"""The section for `report phase_diagram`, which draws predictions over the parameters of a Hamiltonian."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from qtlc.ir.reports import Plot
from qtlc.report.document import Figure, Panel, Section, SeriesStyles
from qtlc.report.runs import RunSet, ScoredRun
from qtlc.report.sections.formatting import join_sentences, join_title
from qtlc.report.sections.panels import MUTED_COLOR, SERIES_COLORS, assign_styles, limit_panels, shorten_label
from qtlc.report.sections.scopes import EMPTY_SCOPE_NOTE, resolve_scope
from qtlc.store.packed import unpack

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CELL_OPACITY = 0.45  # so that the markers of the true classes stand out
_MAX_MARKER_SIZE = 4.0
_MARKER_ROW_WIDTH = 60  # in points, shared by the markers of one row
_CLASS_NOTES = {
    1: "Lines give the proportion of seeds that predict each class, and the markers above give the true class.",
    2: "Cells mix the colours of the classes that the seeds predict, and markers give the true class.",
}
_REGRESSION_NOTES = {
    1: "Markers give the mean prediction over seeds, and the grey line the true value.",
    2: "Cells give the mean prediction over seeds, and markers the true value.",
}


class _Diagram(NamedTuple):
    """The mean over runs at each of P distinct test points. A class is a one-hot row, so its mean is a proportion.

    Attributes:
        parameter_names: The one or two plotted parameters.
        points: Their values in ascending order, of shape (P, parameters).
        targets: The true values, of shape (P, classes or regression targets).
        predictions: The predicted values, of the same shape.
    """

    parameter_names: Sequence[str]
    points: np.ndarray
    targets: np.ndarray
    predictions: np.ndarray


def build_phase_diagram_section(runs: RunSet, report: Plot) -> Section:
    """Return a panel for each cell whose test has `report.parameters`, or in regression one for each target."""
    names = report.parameters
    drawable_runs = runs.filter(lambda run: _get_parameters(run).keys() >= set(names))
    scope = resolve_scope(drawable_runs, report.scope, [report.columns])
    title = join_title("Phase diagram", scope.qualifier)
    if not scope.runs:
        return Section(title, [EMPTY_SCOPE_NOTE])
    evaluations = [run.row.evaluation for run in scope.runs.members]
    classes = [name for evaluation in evaluations if evaluation.target_kind.has_classes for name in evaluation.classes]
    styles = assign_styles(list(dict.fromkeys(classes)))
    panels = []
    notes = []
    for cell_name, cell in scope.group_cells(report.columns).items():
        diagram = _average_runs(cell.members, names)
        evaluation = cell.members[0].row.evaluation
        if evaluation.target_kind.has_classes:
            panels.append(_build_class_panel(cell_name, diagram, [styles[name] for name in evaluation.classes]))
            notes.append(_CLASS_NOTES[len(names)])
        else:
            for column, target_name in enumerate(evaluation.classes):
                panels.append(_build_regression_panel(cell_name, diagram, column, target_name))
            notes.append(_REGRESSION_NOTES[len(names)])
    panels, omission_note = limit_panels(panels)
    note = join_sentences(
        "Only test states are drawn, and those at one point are averaged.",
        *dict.fromkeys(notes),
        scope.note,
        omission_note,
    )
    legend: SeriesStyles = {name: {**style, "linestyle": "none"} for name, style in styles.items()}
    return Section(title, [Figure(title, panels, note, legend, panel_height=2.4, shared_axes="")])


def _get_parameters(run: ScoredRun) -> dict[str, str]:
    """Return the packed values of each parameter of the test samples of `run`, by name."""
    return dict(run.row.test_set.parameters) if run.row.test_set else {}


def _average_runs(runs: Sequence[ScoredRun], parameter_names: Sequence[str]) -> _Diagram:
    """Average the test samples of `runs` that have equal values of `parameter_names`."""
    coordinates = [np.column_stack([unpack(_get_parameters(run)[name]) for name in parameter_names]) for run in runs]
    points, point_indices, counts = np.unique(np.vstack(coordinates), axis=0, return_inverse=True, return_counts=True)
    means = []
    for key in ("label", "predicted"):
        values = np.concatenate([unpack(run.row.evaluation.per_item[key]) for run in runs])
        evaluation = runs[0].row.evaluation
        column_count = len(evaluation.classes)
        rows = np.eye(column_count)[values] if evaluation.target_kind.has_classes else values.reshape(-1, column_count)
        sums = np.zeros((len(points), column_count))
        np.add.at(sums, point_indices, rows)
        means.append(sums / counts[:, None])
    return _Diagram(parameter_names, points, *means)


def _build_class_panel(title: str, diagram: _Diagram, class_styles: Sequence[Mapping[str, Any]]) -> Panel:
    def draw(axes: Axes) -> None:
        from matplotlib.colors import to_rgb

        points = diagram.points
        is_line = points.shape[1] == 1
        if is_line:
            for proportions, style in zip(diagram.predictions.T, class_styles, strict=True):
                axes.plot(points[:, 0], proportions, color=style["color"], linewidth=1.2)
            axes.set(ylabel="Proportion predicted", yticks=[0, 0.5, 1], ylim=(-0.05, 1.15))
        else:
            colors = diagram.predictions @ [to_rgb(style["color"]) for style in class_styles]
            _draw_cells(axes, points, 1 - _CELL_OPACITY * (1 - colors), fill_value=1.0)
        heights = np.full(len(points), 1.1) if is_line else points[:, 1]
        for class_index, style in enumerate(class_styles):
            is_member = diagram.targets.argmax(axis=1) == class_index
            marker_style = {**style, "linestyle": "none", "markersize": _choose_marker_size(points)}
            axes.plot(points[is_member, 0], heights[is_member], markeredgewidth=0, **marker_style)
        _label_axes(axes, diagram)

    return Panel(title, draw)


def _build_regression_panel(title: str, diagram: _Diagram, column: int, target_name: str) -> Panel:
    def draw(axes: Axes) -> None:
        points = diagram.points
        targets = diagram.targets[:, column]
        predictions = diagram.predictions[:, column]
        if points.shape[1] == 1:
            axes.plot(points[:, 0], targets, color=MUTED_COLOR, linewidth=0.8)
            axes.scatter(points[:, 0], predictions, s=6, color=SERIES_COLORS[0], linewidths=0)
            axes.set_ylabel(shorten_label(target_name, 24))
        else:
            limits = {"vmin": min(targets.min(), predictions.min()), "vmax": max(targets.max(), predictions.max())}
            _draw_cells(axes, points, predictions, fill_value=np.nan, **limits)
            size = _choose_marker_size(points) ** 2
            markers = axes.scatter(points[:, 0], points[:, 1], size, targets, edgecolors="white", linewidths=0.3)
            markers.set_clim(limits["vmin"], limits["vmax"])
            axes.figure.colorbar(markers, ax=axes, label=shorten_label(target_name, 24))
        _label_axes(axes, diagram)

    return Panel(title, draw)


def _draw_cells(axes: Axes, points: np.ndarray, values: np.ndarray, fill_value: float, **options: Any) -> None:
    """Fill the cell of each of `points` with its number or RGB colour in `values`, and others with `fill_value`."""
    x_values, columns = np.unique(points[:, 0], return_inverse=True)
    y_values, rows = np.unique(points[:, 1], return_inverse=True)
    image = np.full((len(y_values), len(x_values), *values.shape[1:]), fill_value)
    image[rows, columns] = values
    axes.pcolormesh(_compute_edges(x_values), _compute_edges(y_values), image, rasterized=True, **options)


def _compute_edges(centers: np.ndarray) -> np.ndarray:
    """Return the edges of the cells around the sorted `centers`."""
    if len(centers) == 1:
        return centers + np.array([-0.5, 0.5])
    padded = np.pad(centers, 1, mode="reflect", reflect_type="odd")
    return (padded[1:] + padded[:-1]) / 2


def _choose_marker_size(points: np.ndarray) -> float:
    return min(_MAX_MARKER_SIZE, _MARKER_ROW_WIDTH / max(len(np.unique(values)) for values in points.T) + 0.5)


def _label_axes(axes: Axes, diagram: _Diagram) -> None:
    for axis, name in zip((axes.xaxis, axes.yaxis), diagram.parameter_names, strict=False):
        axis.set_label_text(shorten_label(name, 24))
