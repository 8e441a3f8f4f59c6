"""The section for `report bloch_sphere`: the states of the measured qubit, with the head's decision plane."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NotRequired, TypedDict

import numpy as np

from qtlc.ir.reports import Plot
from qtlc.report.document import Figure, Note, Panel, ReportTable, Section, SeriesStyles
from qtlc.report.metric_formats import MetricFormat
from qtlc.report.runs import RunSet
from qtlc.report.sections.formatting import join_sentences, join_title, make_number_cell, make_text_cells
from qtlc.report.sections.panels import (
    MUTED_COLOR,
    SECONDARY_COLOR,
    TEXT_COLOR,
    assign_styles,
    limit_panels,
    make_marker_legend,
)
from qtlc.report.sections.scopes import ResolvedScope, resolve_scope

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CIRCLE_ANGLES = np.linspace(0, 2 * np.pi, 97)
_PLANE_TILT = 0.12  # the angle between the decision plane and the line of sight, in radians
_PROBABILITY_FORMAT = MetricFormat("probability", "percent")


class _StoredBlochDiagnostics(TypedDict):
    """The `bloch` diagnostic of an evaluation.

    It has a Bloch vector and a class index for each test sample. A head that decides by a plane adds its equation,
    `normal` · r = `threshold`.
    """

    qubit: int
    vectors: list[list[float]]
    labels: list[int]
    normal: NotRequired[list[float] | None]
    threshold: NotRequired[float]


def build_bloch_section(runs: RunSet, report: Plot) -> Section:
    """Return a Bloch sphere for the first seed of each cell, and a table of single-shot readout probabilities."""
    measured_runs = runs.filter(lambda run: "bloch" in run.row.evaluation.diagnostics)
    scope = resolve_scope(measured_runs, report.scope, [report.columns])
    title = join_title("Bloch sphere", scope.qualifier)
    if not scope.runs:
        return Section(title, [Note("No finished run measures X, Y and Z of one qubit.", is_warning=True)])
    evaluations = {
        cell_name: min(cell.members, key=lambda run: run.row.seed).row.evaluation
        for cell_name, cell in scope.group_cells(report.columns).items()
    }
    class_names = dict.fromkeys(name for evaluation in evaluations.values() for name in evaluation.classes)
    styles = assign_styles(list(class_names))
    panels = [
        _build_sphere_panel(cell_name, evaluation.diagnostics["bloch"], evaluation.classes, styles)
        for cell_name, evaluation in evaluations.items()
    ]
    panels, omission_note = limit_panels(panels)
    note = join_sentences(
        "Test samples of the first seed. The disc is the decision plane, seen nearly edge-on.", omission_note
    )
    figure = Figure(title, panels, note, make_marker_legend(styles), panel_height=2.9, shared_axes="")
    table = _build_readout_table(scope, report.columns)
    return Section(title, [figure, table] if table.rows else [figure])


def _build_readout_table(scope: ResolvedScope, column_axis: str | None) -> ReportTable:
    axes = [*scope.panel_axes, column_axis] if column_axis else list(scope.panel_axes)
    rows = []
    for labels, runs in scope.runs.group_by(axes).items():
        probabilities_by_class: dict[str, list[float]] = {}
        for run in runs.members:
            for class_name, probability in run.row.evaluation.diagnostics.get("readout", {}).items():
                probabilities_by_class.setdefault(class_name, []).append(probability)
        for class_name, probabilities in probabilities_by_class.items():
            median_and_range = np.percentile(probabilities, [50, 0, 100]).tolist()
            cells = [make_number_cell(value, _PROBABILITY_FORMAT.format_value) for value in median_and_range]
            rows.append(make_text_cells([*labels, class_name]) + cells)
    note = (
        "The probability that one shot along the plane's normal returns a sample's true class, on the test's device. "
        "Each run contributes its median over the samples of that class."
    )
    header = [*axes, "Class", "Median run (%)", "Least (%)", "Greatest (%)"]
    return ReportTable(join_title("Readout of the deciding qubit", scope.qualifier), header, rows, note)


def compute_plane_intersection(normal: np.ndarray, threshold: float) -> np.ndarray:
    """Return points, of shape (N, 3), on the circle where the plane `normal` · r = `threshold` cuts the unit sphere."""
    plane_basis = np.linalg.svd(normal[None]).Vh[1:]
    radius = np.sqrt(max(0.0, 1 - threshold**2))
    unit_circle = np.column_stack([np.cos(_CIRCLE_ANGLES), np.sin(_CIRCLE_ANGLES)])
    return threshold * normal + radius * unit_circle @ plane_basis


def _compute_projection(normal: np.ndarray | None, vectors: np.ndarray) -> np.ndarray:
    """Return the (3, 2) matrix that projects a Bloch vector to the screen, with the Z axis upright.

    The plane with `normal` is seen nearly edge-on. Without a plane, the view hides the least variance of `vectors`.
    """
    azimuths, elevations = np.meshgrid(_CIRCLE_ANGLES, np.linspace(0.15, 0.5, 8))
    components = [np.cos(elevations) * np.cos(azimuths), np.cos(elevations) * np.sin(azimuths), np.sin(elevations)]
    view_directions = np.stack(components, axis=-1).reshape(-1, 3)
    if normal is None:
        costs = np.var(vectors @ view_directions.T, axis=0)
    else:
        costs = np.abs(np.abs(view_directions @ normal) - np.sin(_PLANE_TILT))
    alignment_penalties = 0.05 * np.abs(view_directions[:, :2]).max(axis=1)  # for looking along the X or Y axis
    view_direction = view_directions[np.argmin(costs + alignment_penalties)]
    right = np.cross([0, 0, 1], view_direction)
    right /= np.linalg.norm(right)
    up = np.cross(view_direction, right)
    return np.array([right, up]).T


def _build_sphere_panel(
    cell_name: str, diagnostics: _StoredBlochDiagnostics, classes: Sequence[str], styles: SeriesStyles
) -> Panel:
    def draw(axes: Axes) -> None:
        vectors = np.array(diagnostics["vectors"], float)
        labels = np.array(diagnostics["labels"])
        normal = None if diagnostics.get("normal") is None else np.array(diagnostics["normal"], float)
        projection = _compute_projection(normal, vectors)
        _draw_wireframe(axes, projection)
        if normal is not None and abs(diagnostics["threshold"]) < 1:
            outline = compute_plane_intersection(normal, diagnostics["threshold"]) @ projection
            axes.fill(*outline.T, facecolor=(TEXT_COLOR, 0.1), edgecolor=TEXT_COLOR, linewidth=0.9, zorder=3)
        for label, name in enumerate(classes):
            points = vectors[labels == label] @ projection
            axes.plot(*points.T, linestyle="none", markersize=3, alpha=0.7, markeredgewidth=0, zorder=4, **styles[name])
        axes.set(xlim=(-1.15, 1.15), ylim=(-1.1, 1.2), aspect="equal")
        axes.set_axis_off()

    return Panel(join_title(cell_name, f"qubit {diagnostics['qubit']}"), draw)


def _draw_wireframe(axes: Axes, projection: np.ndarray) -> None:
    """Draw the outline of the sphere, and the X, Y and Z axes with their great circles."""
    axes.fill(np.cos(_CIRCLE_ANGLES), np.sin(_CIRCLE_ANGLES), facecolor="#f8fafc", edgecolor=MUTED_COLOR, linewidth=0.8)
    for name, direction in zip("XYZ", np.eye(3), strict=True):
        great_circle = compute_plane_intersection(direction, 0) @ projection
        axes.plot(*great_circle.T, color="#d9dde3", linewidth=0.6)
        tip = direction @ projection
        axes.plot([0, tip[0]], [0, tip[1]], color=MUTED_COLOR, linewidth=0.8)
        x, y = tip * (1 + 0.15 / np.linalg.norm(tip))
        axes.text(x, y, name, ha="center", va="center", color=SECONDARY_COLOR)
