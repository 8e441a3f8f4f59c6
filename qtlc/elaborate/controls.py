"""Adds the control cells to a study, as the labels of the axis `control`."""

from collections.abc import Sequence
from dataclasses import replace

from qtlc.diagnostics import Span
from qtlc.elaborate.errors import SemanticError
from qtlc.elaborate.limits import check_size
from qtlc.ir.reports import CONTROL_AXIS, CONTROL_NAMES, ORIGINAL_LABEL
from qtlc.ir.study import Axis, Cell, Study
from qtlc.model.controls.builder import ControlBuilder


def add_control_cells(study: Study, control_names_by_cell: Sequence[Sequence[str]], span: Span | None) -> Study:
    """Return `study` with a last axis, `control`, and a cell for each requested control that applies.

    Args:
        study: The study without controls.
        control_names_by_cell: The requested controls, for each cell of `study`.
        span: The location of the `controls` statement.

    Raises:
        SemanticError: If the study has an axis of that name already, or no control applies to any cell.
    """
    if any(axis.name == CONTROL_AXIS for axis in study.axes):
        message = f"`controls` adds the axis `{CONTROL_AXIS}`, and the study sweeps that name"
        raise SemanticError(message, span, "rename the sweep")
    builder = ControlBuilder()
    cells = []
    for cell, requested_names in zip(study.cells, control_names_by_cell, strict=True):
        cells.append(Cell((*cell.labels, ORIGINAL_LABEL), cell.candidates))
        for name in CONTROL_NAMES:
            if name in requested_names and (candidates := builder.build_candidates(cell.candidates, name)):
                cells.append(Cell((*cell.labels, name), candidates))
        check_size(len(cells) * study.seeds, "runs", span)
    if len(cells) == len(study.cells):
        hint = "a control needs a cell that trains, then tests"
        raise SemanticError("none of these controls differs from the model", span, hint)
    used_labels = {cell.labels[-1] for cell in cells}
    axis = Axis(CONTROL_AXIS, tuple(label for label in (ORIGINAL_LABEL, *CONTROL_NAMES) if label in used_labels))
    return replace(study, axes=(*study.axes, axis), cells=tuple(cells))
