"""Resolve the `where=`, `by=` and `best=` arguments of a `report` statement to the runs that it covers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from qtlc.ir.reports import CONTROL_AXIS, ORIGINAL_LABEL, PositiveTransfer, Scope
from qtlc.report.document import Note
from qtlc.report.metric_formats import MetricFormat, get_metric_format
from qtlc.report.runs import TEST_AXIS, RunSet, ScoredRun
from qtlc.report.sections.formatting import format_labels, join_names, join_sentences
from qtlc.report.statistics.selection import ModelSelector, select_best_runs

EMPTY_SCOPE_NOTE = Note("No finished run falls within this report.", is_warning=True)


@dataclass(frozen=True)
class ResolvedScope:
    """The runs that one `report` statement covers, with the text that explains how they were selected.

    Attributes:
        runs: The runs after `where=` and `best=`.
        metric: The name of the metric.
        panel_axes: The axes whose labels each get a table or panel. They are those of `by=`, plus `TEST_AXIS` if
            different tests would otherwise be averaged.
        qualifier: A summary of `where=`, for titles.
        note: Sentences that describe `where=positive_transfer` and `best=`.
        selection: A phrase that describes `best=`, for use inside a sentence.
    """

    runs: RunSet
    metric: str
    panel_axes: tuple[str, ...]
    qualifier: str = ""
    note: str = ""
    selection: str = ""

    @property
    def metric_format(self) -> MetricFormat:
        """The display format of `metric`."""
        return get_metric_format(self.metric)

    def group_panels(self) -> dict[str, RunSet]:
        """Return the runs of each table or panel, keyed by its title."""
        groups = self.runs.group_by(self.panel_axes)
        return {format_labels(self.panel_axes, labels): runs for labels, runs in groups.items()}

    def group_cells(self, column_axis: str | None) -> dict[str, RunSet]:
        """Return the runs of each cell and test, keyed by name. The labels of `column_axis` vary fastest."""
        axes = [*self.panel_axes, *self.runs.find_varying_axes(exclude=(*self.panel_axes, column_axis))]
        if column_axis:
            axes.append(column_axis)
        return {format_labels(axes, labels): runs for labels, runs in self.runs.group_by(axes).items()}


def resolve_scope(
    runs: RunSet, scope: Scope, displayed_axes: Iterable[str | None], subtracted_axis: str | None = None
) -> ResolvedScope:
    """Apply `scope` to `runs`.

    Args:
        runs: All the runs of the study.
        scope: The arguments that every kind of report takes.
        displayed_axes: The axes whose labels the report shows separately. Entries of None are ignored.
        subtracted_axis: An axis whose labels the report subtracts, so that `best=` selects for each of them.
    """
    separate_axes = [*scope.by, *filter(None, displayed_axes)]
    filtered_axes = [] if isinstance(scope.where, PositiveTransfer) else [axis for axis, _ in scope.where]
    has_controls = ORIGINAL_LABEL in runs.label_indices.get(CONTROL_AXIS, ())
    if has_controls and CONTROL_AXIS not in (*separate_axes, *filtered_axes, *scope.best):
        # An average over a model and its controls would be meaningless.
        runs = runs.filter_by_label(CONTROL_AXIS, ORIGINAL_LABEL)

    qualifier = ""
    note = ""
    if isinstance(scope.where, PositiveTransfer):
        runs, note = _filter_positive_transfer(runs, scope.where, scope.metric)
        qualifier = "positive transfer only"
    elif scope.where:
        runs = runs.filter_by_labels(scope.where)
        qualifier = _format_conditions(scope.where)

    panel_axes = scope.by
    if any(len({run.row.test for run in group.members}) > 1 for group in runs.group_by(separate_axes).values()):
        panel_axes = (*scope.by, TEST_AXIS)

    selection = ""
    if scope.best:
        group_axes = dict.fromkeys(filter(None, (*separate_axes, *scope.separate_axes, subtracted_axis, TEST_AXIS)))
        runs, selector = select_best_runs(runs, scope.best, list(group_axes), scope.metric, scope.on_test)
        for_each = f" for each {join_names(scope.separate_axes)}" if scope.separate_axes else ""
        selection = f"the best {join_names(scope.best)}{for_each}, {selector.description}"
        note = join_sentences(note, f"Each entry has {selection}.")
    return ResolvedScope(runs, scope.metric, panel_axes, qualifier, note, selection)


def _filter_positive_transfer(runs: RunSet, rule: PositiveTransfer, metric: str) -> tuple[RunSet, str]:
    """Keep the families of cells in which the best transfer beats training from scratch.

    A family consists of the cells that differ only in `rule.axis` and the axes of `rule.conditions`.

    Returns:
        The runs of those families, and a note that says how many there are and how many chance would give.
    """
    ranked_runs = runs.filter_by_labels(rule.conditions)
    selector = ModelSelector.from_runs(ranked_runs, metric)
    family_axes = [axis for axis in runs.axes if axis != rule.axis and axis not in dict(rule.conditions)]

    def is_from_scratch(run: ScoredRun) -> bool:
        scratch_label = run.labels[rule.scratch] if rule.scratch_is_axis else rule.scratch
        return run.labels[rule.axis] == scratch_label

    families = ranked_runs.group_by(family_axes)
    positive_families = set()
    expected_count = 0.0
    for labels, family in families.items():
        transfers = family.filter(lambda run: not is_from_scratch(run)).group_by([rule.axis]).values()
        expected_count += len(transfers) / (len(transfers) + 1)  # the probability that scratch does not rank first
        scratch_score = selector.score_runs(family.filter(is_from_scratch))
        transfer_scores = (selector.score_runs(transfer) for transfer in transfers)
        if scratch_score is not None and any(score is not None and score > scratch_score for score in transfer_scores):
            positive_families.add(labels)

    varying_axes = [axis for axis in runs.find_varying_axes() if axis in family_axes]
    at_conditions = f", at {_format_conditions(rule.conditions)}" if rule.conditions else ""
    combinations = f" combinations of {join_names(varying_axes)}" if varying_axes else ""
    note = (
        f"Transfer counts as positive where the best {rule.axis} beats {rule.axis} = {rule.scratch} in mean "
        f"{get_metric_format(metric).name}{at_conditions}. That holds for {len(positive_families)} of {len(families)}"
        f"{combinations}, {selector.description}. "
        f"If transfer made no difference, chance alone would give about {expected_count:.1f}."
    )
    positive_runs = [
        replace(run, is_selected_on_test=selector.basis == "test")
        for run in runs.members
        if run.get_labels(family_axes) in positive_families
    ]
    return replace(runs, members=positive_runs), note


def _format_conditions(conditions: Iterable[tuple[str, Sequence[str]]]) -> str:
    return ", ".join(f"{axis} = {' or '.join(labels)}" for axis, labels in conditions)
