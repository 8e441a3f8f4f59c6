"""Expands a study into cells, by running its body once for each combination of swept and tuned values."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from qtlc.checker.training import check_training_effect
from qtlc.elaborate.axes import TEST_AXIS
from qtlc.elaborate.calls import CallSite
from qtlc.elaborate.cell_builder import CellBuilder, StudyState
from qtlc.elaborate.controls import add_control_cells
from qtlc.elaborate.errors import SemanticError
from qtlc.elaborate.interpreter import Interpreter
from qtlc.elaborate.limits import CALL_COST, check_size
from qtlc.elaborate.metric_resolution import (
    check_plot_parameters,
    collect_tested_target_kinds,
    resolve_report_metric,
    resolve_tuning_metric,
)
from qtlc.elaborate.scope import DeclaredValue, Namespace
from qtlc.elaborate.tuning import check_folds, group_tuned_cells
from qtlc.ir.reports import Compare, Report, Robustness
from qtlc.ir.steps import Test, Train
from qtlc.ir.study import Study, Tuning
from qtlc.model.validation import check_devices

DEFAULT_SEED_COUNT = 5  # For a study that makes a comparison and has no `seeds` statement.
_FORECAST_CELL_COUNT = 100  # The number of cells after which the cost of the remaining ones is extrapolated.


class BuiltStudy(NamedTuple):
    """An elaborated study, the same study without its control cells, and the warning codes that it acknowledges."""

    study: Study
    without_controls: Study
    suppressed_codes: set[str]


class StudyBuilder(StudyState):
    """Elaborates the `study` declaration `declaration`."""

    def __init__(self, declaration: DeclaredValue, interpreter: Interpreter) -> None:
        super().__init__(interpreter.budget)
        self.interpreter = interpreter
        self.declaration = declaration
        self.span = declaration.node.span

    def build(self) -> BuiltStudy | None:
        """Return the study, or None if it has errors, which the interpreter has then recorded."""
        interpreter = self.interpreter
        declaration = self.declaration
        call = CallSite(interpreter, declaration.scope, self.span)
        parameter_scope, _ = interpreter.instantiator.bind_parameters(declaration, call, ())
        min_cell_steps = None
        while not self.cells or self._advance_sweeps():
            cell = CellBuilder(self)
            start_step = self.budget.step_count
            with interpreter.use_builder(cell), interpreter.collect_errors(self.span):
                self.budget.add_steps(CALL_COST, self.span)
                interpreter.run_body(declaration.node.body, Namespace(declaration.scope, dict(parameter_scope.values)))
                if not cell.error_count:
                    self.sample_search_range(cell)
                self._check_run_count(len(self.cells) + 1, self.seed_count)
                cell_steps = self.budget.step_count - start_step
                min_cell_steps = min(min_cell_steps or cell_steps, cell_steps)
                if len(self.cells) == _FORECAST_CELL_COUNT:
                    remaining_cell_count = self.estimate_cell_count() - _FORECAST_CELL_COUNT
                    self.budget.check_forecast(min_cell_steps * remaining_cell_count, self.span)
            if cell.error_count:
                return None
            self.cells.append(cell)
        return self._assemble_study()

    def _advance_sweeps(self) -> bool:
        """Move the sweep cursors to the next cell, and return whether there is one.

        The cursors after the one that moves are dropped, because their lists may depend on its value.
        """
        while self.sweeps and self.sweeps[-1].value_index + 1 == len(self.sweeps[-1].labels):
            self.sweeps.pop()
        if self.sweeps:
            self.sweeps[-1].value_index += 1
        return bool(self.sweeps)

    def _check_run_count(self, cell_count: int, seed_count: int) -> None:
        check_size(cell_count * seed_count * (self.folds or 1), "runs", self.span)

    def _assemble_study(self) -> BuiltStudy | None:
        """Combine the finished cells, the controls and the reports. Errors in each are recorded separately."""
        interpreter = self.interpreter
        _assign_test_names(self.cells)
        name = self.declaration.name
        tuning = self.tuning or Tuning()
        without_controls = Study(name, (), self.seed_count, (), (), self.folds, tuning, self.first_seed, span=self.span)
        study = without_controls
        with interpreter.use_builder(CellBuilder(self)) as builder:
            with interpreter.collect_errors(self.span):
                if not any(isinstance(step, Train | Test) for step in self.steps.values()):
                    raise SemanticError(f"study `{name}` neither trains nor tests", self.span)
                cells, cell_builders = zip(*group_tuned_cells(self), strict=True)
                without_controls = replace(without_controls, axes=self.axes.to_records(), cells=cells)
                study = without_controls
                self._validate_study(study)
                study = self._add_controls(study, cell_builders)
                study = replace(study, tuning=resolve_tuning_metric(study))
            reports = self._build_reports()
            seed_count = self.seed_count
            if not self.has_explicit_seeds and _has_comparisons(study, reports):
                seed_count = DEFAULT_SEED_COUNT
                with interpreter.collect_errors(self.span):
                    self._check_run_count(len(study.cells), seed_count)
        if builder.error_count:
            return None
        return BuiltStudy(
            replace(study, seeds=seed_count, reports=reports),
            replace(without_controls, seeds=seed_count, reports=reports, tuning=study.tuning),
            self.suppressed_codes,
        )

    def _validate_study(self, study: Study) -> None:
        check_devices(study)
        check_training_effect(study)
        if self.folds:
            check_folds(study, self.sweep_statements, self.span)

    def _add_controls(self, study: Study, cell_builders: Sequence[CellBuilder]) -> Study:
        """Return `study` with the controls that `cell_builders` request, and make their axis available to reports."""
        if not self.controls:
            return study
        study = add_control_cells(study, [cell.control_names for cell in cell_builders], self.controls.scope.span)
        control_axis = study.axes[-1]
        self.axes.values[control_axis.name] = {label: label for label in control_axis.labels}
        return study

    def _build_reports(self) -> tuple[Report, ...]:
        """Return the study's distinct reports, and record the error of each one that is invalid."""
        test_names = (step.name for cell in self.cells for step in cell.steps if isinstance(step, Test))
        self.axes.values[TEST_AXIS] = {name: name for name in test_names}
        target_kinds = collect_tested_target_kinds(self.steps.values())
        reports: list[Report] = []
        for build_report in self.report_factories:
            with self.interpreter.collect_errors(self.span):
                report = build_report(self.axes)
                check_plot_parameters(report, self.steps.values())
                reports.append(resolve_report_metric(report, target_kinds))
        if self.controls:
            with self.interpreter.collect_errors(self.span):
                reports.append(resolve_report_metric(self.controls, target_kinds))
        return tuple(dict.fromkeys(reports))


def _has_comparisons(study: Study, reports: Sequence[Report]) -> bool:
    return len(study.cells) > 1 or any(isinstance(report, Compare | Robustness) for report in reports)


class _TestOccurrence(NamedTuple):
    """One execution of an unnamed `test` statement, identified in the same way in every cell."""

    line: int
    column: int
    repetition: int  # Counts the executions of the statement with this default name within a cell.
    default_name: str


def _assign_test_names(cells: Sequence[CellBuilder]) -> None:
    """Number the unnamed tests that share a default name in some cell. A statement has one number in all `cells`."""
    last_numbers: Counter[tuple[CellBuilder, str]] = Counter()
    for occurrence, tests in sorted(_group_unnamed_tests(cells).items()):
        default_name = occurrence.default_name
        number = 1 + max(last_numbers[cell, default_name] for cell, _ in tests)
        name = default_name if number == 1 else f"{default_name} {number}"
        while any(name in cell.test_names for cell, _ in tests):
            number += 1
            name = f"{default_name} {number}"
        for cell, step_index in tests:
            last_numbers[cell, default_name] = number
            test = cell.steps[step_index]
            if name != default_name and isinstance(test, Test):
                cell.steps[step_index] = replace(test, name=name)


def _group_unnamed_tests(cells: Sequence[CellBuilder]) -> dict[_TestOccurrence, list[tuple[CellBuilder, int]]]:
    """Return the cell and the step index of each unnamed test, grouped by occurrence."""
    groups: dict[_TestOccurrence, list[tuple[CellBuilder, int]]] = {}
    for cell in cells:
        repetitions: Counter[tuple[int, int, str]] = Counter()
        for step_index in cell.unnamed_test_indices:
            test = cell.steps[step_index]
            assert isinstance(test, Test) and test.span
            statement_key = (test.span.line, test.span.column, test.name)
            repetitions[statement_key] += 1
            occurrence = _TestOccurrence(test.span.line, test.span.column, repetitions[statement_key], test.name)
            groups.setdefault(occurrence, []).append((cell, step_index))
    return groups
