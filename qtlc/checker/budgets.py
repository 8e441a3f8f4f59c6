"""Finds reports that compare cells with very different numbers of weights, training steps or training samples."""

from collections.abc import Callable, Iterator, Sequence
from math import ceil
from typing import NamedTuple

from qtlc.checker.findings import Finding
from qtlc.ir.data import Data
from qtlc.ir.model import Model
from qtlc.ir.reports import Compare, PositiveTransfer, Report, Robustness, Table
from qtlc.ir.steps import Start, Train
from qtlc.ir.study import Cell, Study
from qtlc.model.shape_inference import DatasetInfo, infer_shapes

MAX_WEIGHT_RATIO = 3  # The weight counts of different architectures can rarely be matched more closely.
STEP_RATIO_THRESHOLD = 2


class ComparedCell(NamedTuple):
    """A cell's label on the compared axis, with its last model and its last `train` step."""

    label: str
    model: Model
    training: Train

    @property
    def weight_count(self) -> int | None:
        """The number of weights that gradient descent trains, or None if it depends on the data."""
        return count_weights(self.model, self.training.data)

    @property
    def sample_count(self) -> int | None:
        """The number of training samples, or None if the spec does not state it."""
        train_count = self.training.data.train
        return train_count.number if train_count else None

    @property
    def processed_sample_count(self) -> int | None:
        """The number of steps times the batch size, or None if the training is not limited by `steps=`."""
        return None if self.training.steps is None else self.training.steps * self.training.batch


def find_unequal_budgets(study: Study) -> Iterator[Finding]:
    """Yield a finding for each axis along which a report of `study` compares models with unequal budgets."""
    hint = "match them, or state this with the result: the difference may come from the budget alone"
    for report, axis in _iterate_first_axis_uses(study, _list_compared_axes):
        for cells in _iterate_comparison_groups(study, report, axis):
            has_several_models = len({id(cell.model) for cell in cells}) > 1
            if has_several_models and (message := _describe_budget_imbalance(cells)):
                yield Finding("unequal_budgets", report.scope.span, message, hint)
                break


def find_equal_epochs(study: Study) -> Iterator[Finding]:
    """Yield a finding for each axis along which a report of `study` compares training-set sizes at equal epochs."""
    hint = "give both the same `steps=`, or the smaller set may score worse only because it trains for fewer steps"
    for report, axis in _iterate_first_axis_uses(study, _list_varied_axes):
        for cells in _iterate_comparison_groups(study, report, axis):
            if message := _describe_step_imbalance(cells):
                yield Finding("equal_epochs", report.scope.span, message, hint)
                break


def count_weights(model: Model, data: Data) -> int | None:
    """Return the number of weights that gradient descent trains in `model`, or None if `data` must be read to know."""
    return infer_shapes(model, DatasetInfo.from_declaration(data)).num_weights


def _iterate_first_axis_uses(study: Study, list_axes: Callable[[Report], list[str]]) -> Iterator[tuple[Report, str]]:
    """Yield each axis of `study` once, with the first report for which `list_axes` returns it."""
    remaining_axes = {axis.name for axis in study.axes}
    for report in study.reports:
        for axis in list_axes(report):
            if axis in remaining_axes:
                remaining_axes.remove(axis)
                yield report, axis


def _list_compared_axes(report: Report) -> list[str]:
    """Return the axes whose labels `report` presents as alternatives."""
    match report:
        case Compare():
            return [report.axis]
        case Table():
            return [axis for axis in (report.columns, report.rows) if axis]
        case Robustness() if report.columns:
            return [report.columns]
    return []


def _list_varied_axes(report: Report) -> list[str]:
    """Return the axes along which `report` may vary the size of the training set."""
    return [report.axis] if isinstance(report, Robustness) else _list_compared_axes(report)


def _iterate_comparison_groups(study: Study, report: Report, axis: str) -> Iterator[list[ComparedCell]]:
    """Yield each group of the cells in `report` that differ only in their label on `axis`."""
    axis_names = [study_axis.name for study_axis in study.axes]
    labels_by_axis = {} if isinstance(report.scope.where, PositiveTransfer) else dict(report.scope.where)
    filters = [(axis_names.index(name), labels) for name, labels in labels_by_axis.items() if name in axis_names]
    axis_index = axis_names.index(axis)
    groups: dict[tuple[str, ...], list[Cell]] = {}
    for cell in study.cells:
        if all(cell.labels[index] in labels for index, labels in filters):
            other_labels = cell.labels[:axis_index] + cell.labels[axis_index + 1 :]
            groups.setdefault(other_labels, []).append(cell)
    for cells in groups.values():
        compared_cells = (_make_compared_cell(cell, cell.labels[axis_index]) for cell in cells)
        yield [cell for cell in compared_cells if cell is not None]


def _make_compared_cell(cell: Cell, label: str) -> ComparedCell | None:
    """Summarise the last candidate of `cell`. Return None if it does not train or its model is a stored one."""
    model = next((step.model for step in reversed(cell.steps) if isinstance(step, Start)), None)
    training = next((step for step in reversed(cell.steps) if isinstance(step, Train)), None)
    return ComparedCell(label, model, training) if isinstance(model, Model) and training else None


def _describe_step_imbalance(cells: Sequence[ComparedCell]) -> str | None:
    """Describe two `cells` with equal models, epochs and batch sizes, whose data give very different step counts."""
    sample_counts_by_setup: dict[tuple[int, int, int], list[int]] = {}
    for cell in cells:
        if cell.training.epochs and cell.sample_count and cell.weight_count != 0:
            setup = (id(cell.model), cell.training.epochs, cell.training.batch)
            sample_counts_by_setup.setdefault(setup, []).append(cell.sample_count)
    for (_, epochs, batch_size), sample_counts in sample_counts_by_setup.items():
        min_samples = min(sample_counts)
        max_samples = max(sample_counts)
        min_steps = epochs * ceil(min_samples / batch_size)
        max_steps = epochs * ceil(max_samples / batch_size)
        if max_steps >= STEP_RATIO_THRESHOLD * min_steps:
            return (
                f"at equal epochs, {max_samples:,} samples get {max_steps:,} steps and {min_samples:,} get "
                f"{min_steps:,}, so this compares lengths of training as well as sizes"
            )
    return None


def _describe_budget_imbalance(cells: Sequence[ComparedCell]) -> str | None:
    """Describe the first of the samples, epochs, steps and weights in which `cells` differ too much."""
    trained_cells = [cell for cell in cells if cell.weight_count != 0]
    message = (
        _describe_extremes("training samples", [(cell.sample_count, cell.label) for cell in cells])
        or _describe_extremes("epochs", [(cell.training.epochs, cell.label) for cell in trained_cells])
        or _describe_extremes(
            "samples in all its steps", [(cell.processed_sample_count, cell.label) for cell in trained_cells]
        )
    )
    # If one declaration is compared at several sizes, the weight counts are meant to differ.
    if message or len({cell.model.name for cell in cells}) == 1:
        return message
    return _describe_extremes("weights", [(cell.weight_count, cell.label) for cell in cells], MAX_WEIGHT_RATIO)


def _describe_extremes(unit: str, amounts: Sequence[tuple[int | None, str]], max_ratio: float = 1) -> str | None:
    """Describe the largest and the smallest nonzero `(amount, label)` pairs, if their ratio exceeds `max_ratio`."""
    known_amounts = [(amount, label) for amount, label in amounts if amount]
    if not known_amounts:
        return None
    min_amount, min_label = min(known_amounts)
    max_amount, max_label = max(known_amounts)
    if max_amount <= max_ratio * min_amount:
        return None
    return f"this compares `{max_label}`, with {max_amount:,} {unit}, and `{min_label}`, with {min_amount:,}"
