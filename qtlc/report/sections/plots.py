"""The sections for `report boxes`, `report confusion` and `report predictions`."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from qtlc.ir.reports import Plot
from qtlc.ir.targets import CLASSIFICATION, REGRESSION
from qtlc.report.document import Figure, Note, Panel, Section
from qtlc.report.runs import TEST_AXIS, RunSet
from qtlc.report.sections.formatting import join_sentences, join_title
from qtlc.report.sections.method_notes import describe_averaging
from qtlc.report.sections.panels import (
    MAX_TICKS,
    MUTED_COLOR,
    ROTATED_TICK_STYLE,
    SERIES_COLORS,
    TEXT_COLOR,
    assign_styles,
    build_box_panel,
    limit_panels,
    shorten_label,
)
from qtlc.report.sections.scopes import EMPTY_SCOPE_NOTE, resolve_scope
from qtlc.report.statistics.contrasts import build_mean_contrast

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_BOXES_IN_NARROW_PANEL = 6
_MAX_CLASSES_IN_SMALL_PANEL = 4
_MAX_ANNOTATED_CLASSES = 12
_MAX_SCATTER_POINTS = 1000


def build_boxes_section(runs: RunSet, report: Plot) -> Section:
    """Return box plots over seeds, with a box for each label of `report.columns` or else for each cell."""
    box_axes = [report.columns] if report.columns else runs.find_varying_axes(exclude=(*report.scope.by, TEST_AXIS))
    scope = resolve_scope(runs, report.scope, box_axes)
    title = join_title(f"{scope.metric_format.title} over seeds", scope.qualifier)
    if not scope.runs:
        return Section(title, [EMPTY_SCOPE_NOTE])
    styles = assign_styles([", ".join(labels) for labels in scope.runs.group_by(box_axes)])
    if len(styles) > MAX_TICKS:
        warning = f"{len(styles):,} boxes are too many to read; use columns=, by= or where=."
        return Section(title, [Note(warning, is_warning=True)])
    panels = []
    for panel_title, panel_runs in scope.group_panels().items():
        boxes = {
            ", ".join(labels): build_mean_contrast(box_runs, scope.metric).values_by_seed
            for labels, box_runs in panel_runs.group_by(box_axes).items()
        }
        panels.append(build_box_panel(panel_title, boxes, styles, scope.metric_format))
    panels, omission_note = limit_panels(panels)
    note = join_sentences(
        "A dot for each seed. Boxes span the quartiles, and whiskers extend at most 1.5 interquartile ranges further.",
        describe_averaging(scope.runs.group_by([*scope.panel_axes, *box_axes]).values()),
        scope.note,
        omission_note,
    )
    max_columns = 3 if len(styles) <= _MAX_BOXES_IN_NARROW_PANEL else 1
    return Section(title, [Figure(title, panels, note, max_columns=max_columns)])


def build_confusion_section(runs: RunSet, report: Plot) -> Section:
    """Return the confusion matrix of each cell that has one, summed over seeds and folds."""
    scope = resolve_scope(runs.filter_by_target_kind(CLASSIFICATION), report.scope, [report.columns])
    title = join_title("Confusion matrices", scope.qualifier)
    if not scope.runs:
        return Section(title, [EMPTY_SCOPE_NOTE])
    panels = []
    for cell_name, cell in scope.group_cells(report.columns).items():
        evaluations = [run.row.evaluation for run in cell.members]
        counts = np.sum([evaluation.confusion for evaluation in evaluations], axis=0)
        panels.append(_build_confusion_panel(cell_name, counts, evaluations[0].classes))
    panels, omission_note = limit_panels(panels)
    note = join_sentences(
        "Counts summed over seeds and folds, shaded by their proportion of the true class.", scope.note, omission_note
    )
    if max(len(run.row.evaluation.classes) for run in scope.runs.members) <= _MAX_CLASSES_IN_SMALL_PANEL:
        figure = Figure(title, panels, note, panel_height=2.2, max_columns=3, shared_axes="")
    else:
        figure = Figure(title, panels, note, panel_height=3.5, max_columns=2, shared_axes="")
    return Section(title, [figure])


def build_predictions_section(runs: RunSet, report: Plot) -> Section:
    """Return a scatter plot of predicted against true values, for each cell and regression target."""
    scope = resolve_scope(runs.filter_by_target_kind(REGRESSION), report.scope, [report.columns])
    title = join_title("Predicted against true values", scope.qualifier)
    if not scope.runs:
        return Section(title, [EMPTY_SCOPE_NOTE])
    panels = []
    for cell_name, cell in scope.group_cells(report.columns).items():
        first_seed = cell.members[0].row.seed
        evaluations = [run.row.evaluation for run in cell.members if run.row.seed == first_seed]
        targets = np.vstack([evaluation.get_regression_values("label") for evaluation in evaluations])
        predictions = np.vstack([evaluation.get_regression_values("predicted") for evaluation in evaluations])
        for index, target_name in enumerate(evaluations[0].classes):
            panels.append(_build_scatter_panel(cell_name, target_name, targets[:, index], predictions[:, index]))
    panels, omission_note = limit_panels(panels)
    note = join_sentences(
        f"The first seed's test samples, or {_MAX_SCATTER_POINTS:,} of them. The line marks perfect prediction.",
        scope.note,
        omission_note,
    )
    return Section(title, [Figure(title, panels, note, panel_height=2.2, shared_axes="")])


def _build_scatter_panel(title: str, target_name: str, targets: np.ndarray, predictions: np.ndarray) -> Panel:
    def draw(axes: Axes) -> None:
        stride = math.ceil(len(targets) / _MAX_SCATTER_POINTS)
        axes.axline((targets[0], targets[0]), slope=1, color=MUTED_COLOR, linewidth=0.8)
        axes.scatter(targets[::stride], predictions[::stride], s=6, color=SERIES_COLORS[0], linewidths=0, alpha=0.7)
        axes.set(xlabel=f"True {shorten_label(target_name, 24)}", ylabel="Predicted")

    return Panel(title, draw)


def _build_confusion_panel(title: str, counts: np.ndarray, classes: Sequence[str]) -> Panel:
    """Return a heat map of `counts`, which has a row for each true class and a column for each predicted class."""

    def draw(axes: Axes) -> None:
        proportions = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
        edges = np.arange(len(classes) + 1) - 0.5
        is_annotated = len(classes) <= _MAX_ANNOTATED_CLASSES
        axes.pcolormesh(edges, edges, proportions, cmap="Blues", vmin=0, vmax=1.15, rasterized=not is_annotated)
        names = [shorten_label(name, 14) for name in classes] if is_annotated else []
        tick_style = ROTATED_TICK_STYLE if sum(map(len, names)) > 18 else {}
        axes.set_xticks(range(len(names)), names, **tick_style)
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="Predicted", ylabel="True", ylim=(edges[-1], edges[0]), aspect="equal")
        axes.spines[:].set_visible(False)
        if not is_annotated:
            return
        font_size = 9 if len(classes) <= _MAX_CLASSES_IN_SMALL_PANEL else 6.5
        for row, column in np.ndindex(counts.shape):
            color = "white" if proportions[row, column] > 0.6 else TEXT_COLOR
            text = str(counts[row, column])
            axes.text(column, row, text, ha="center", va="center", color=color, size=font_size, in_layout=False)

    return Panel(title, draw)
