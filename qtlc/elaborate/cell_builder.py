"""Builds the labels and steps of one cell of a study, and holds the state that the cells share."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from math import prod
from typing import Literal

from qtlc.diagnostics import Span
from qtlc.elaborate.axes import RESULT_COLUMNS, AxisTable, make_sweep_labels
from qtlc.elaborate.builder import Builder, Elaborator
from qtlc.elaborate.errors import SemanticError, convert_to_dependent_error
from qtlc.elaborate.expression_cache import ExpressionCache
from qtlc.elaborate.expressions import require_list
from qtlc.elaborate.labels import bind_sweep_label
from qtlc.elaborate.limits import CALL_COST, EvaluationBudget, check_size
from qtlc.elaborate.scope import ListElement, Namespace
from qtlc.elaborate.search_ranges import LogUniformRange
from qtlc.elaborate.values import Value, ValueType, get_label, has_type
from qtlc.ir.devices import select_coarsest_truncation
from qtlc.ir.model import Model, Selector
from qtlc.ir.reports import Controls, Report
from qtlc.ir.steps import Saved, Start, Step, Test, Train
from qtlc.ir.study import Tuning
from qtlc.model.validation import check_step
from qtlc.syntax import nodes

ReportFactory = Callable[[AxisTable], Report]
_TRIALS_HINT = "add `tuning trials=20`"


@dataclass
class SweepCursor:
    """The labels and values of a sweep, and the index of the value in the current cell.

    The first `tune` over a search range has that `search_range`. Its `value_index` numbers the trials, and later
    ranges take their sample of the same trial, so several ranges do not multiply the number of candidates.
    """

    labels: list[str]
    values: Sequence[Value]
    value_index: int = 0
    search_range: LogUniformRange | None = None


class StudyState:
    """The state that the cells of one study share.

    Attributes:
        sweeps: A cursor for each `sweep` and `tune` that the current cell has reached, outermost first.
        sweep_statements: The first `sweep` or `tune` statement of each name.
        cells: The finished cells, one for each combination of swept and tuned values.
        report_factories: The reports, which are built once all axes and labels are known.
        report_owners: The first cell that reached each `report` statement, by the statement's `id`.
        steps: The distinct steps of all cells, so that equal steps are one object.
        validated_steps: The `id`s of the `(step, previous model)` pairs that have been validated.
    """

    def __init__(self, budget: EvaluationBudget) -> None:
        self.budget = budget
        self.sweeps: list[SweepCursor] = []
        self.axes = AxisTable()
        self.expression_cache = ExpressionCache()
        self.seed_count = 1
        self.first_seed = 0
        self.has_explicit_seeds = False
        self.folds: int | None = None
        self.tuning: Tuning | None = None
        self.sweep_statements: dict[str, nodes.Sweep] = {}
        self.cells: list[CellBuilder] = []
        self.report_factories: list[ReportFactory] = []
        self.controls: Controls | None = None
        self.suppressed_codes: set[str] = set()
        self.report_owners: dict[int, CellBuilder] = {}
        self.steps: dict[Hashable, Step] = {}
        self.validated_steps: set[tuple[int, int]] = set()

    def sample_search_range(self, cell: CellBuilder) -> None:
        """Give the search range that `cell` has reached, if any, one value for each trial.

        This follows the cell, because the `tuning` statement may come after the `tune`.
        """
        for name, sweep in zip(cell.labels, self.sweeps, strict=True):
            if sweep.search_range is None:
                continue
            span = self.sweep_statements[name].span
            if self.tuning is None or self.tuning.trials is None:
                raise SemanticError(
                    f"`{name}` is tuned over a range, which needs a number of trials", span, _TRIALS_HINT
                )
            if len(sweep.values) < self.tuning.trials:
                self.budget.check_forecast(CALL_COST * self.tuning.trials, span)
                sweep.values = [sweep.search_range.sample_value(name, index) for index in range(self.tuning.trials)]
                sweep.labels = list(map(get_label, sweep.values))

    def estimate_cell_count(self) -> int:
        """Return the product of the lengths of the current sweeps, which is exact if they are independent."""
        return prod(len(sweep.labels) for sweep in self.sweeps)


class CellBuilder(Builder):
    """Builds one cell of `study`, in one pass through the study's body.

    Attributes:
        labels: The cell's label for each swept or tuned name.
        steps: The cell's steps so far.
        model: The model of the latest `start`.
        teacher_steps: The steps that produce the model of the latest `teacher` statement.
        seed_count: The count in the cell's `seeds` statement, once that has run.
        unnamed_test_indices: The indices in `steps` of the tests without `name=`.
        test_names: The explicit names of the other tests.
        control_names: The controls that the cell's `controls` statement requests.
    """

    context = "study"

    def __init__(self, study: StudyState) -> None:
        super().__init__()
        self.study = study
        self.suppressed_codes = study.suppressed_codes
        self.labels: dict[str, str] = {}
        self.steps: list[Step] = []
        self.model: Model | Saved | None = None
        self.teacher_steps: tuple[Step, ...] = ()
        self.seed_count: int | None = None
        self.unnamed_test_indices: list[int] = []
        self.test_names: set[str] = set()
        self.control_names: Sequence[str] = ()

    def run_sweep(self, interpreter: Elaborator, statement: nodes.Sweep, scope: Namespace) -> None:
        name, span = statement.target
        if name in RESULT_COLUMNS:
            raise SemanticError(f"an axis cannot be called `{name}`", span, "results.csv has a column of that name")
        if name in self.labels:
            raise SemanticError(f"the axis `{name}` is swept twice", span)
        if self.study.sweep_statements.setdefault(name, statement).is_tuned != statement.is_tuned:
            message = f"`{name}` is swept in one cell and tuned in another"
            raise SemanticError(message, span, "give them different names")
        sweep_index = len(self.labels)
        if sweep_index == len(self.study.sweeps):
            self.study.sweeps.append(self._start_sweep(interpreter, statement, scope))
        sweep = self.study.sweeps[sweep_index]
        label = sweep.labels[sweep.value_index]
        value = sweep.values[sweep.value_index]
        self.labels[name] = label
        scope.define(name, value, "sweep")
        element = ListElement(label, sweep.labels, sweep.values)
        bind_sweep_label(interpreter, statement, scope, element, is_first_sweep=sweep_index == 0)
        if statement.is_tuned:
            self.study.axes.tuned_names.add(name)
        else:
            self.study.axes.values.setdefault(name, {}).setdefault(label, value)

    def compute_cached[T](self, node: object, scope: Namespace, compute: Callable[[], T]) -> T:
        return self.study.expression_cache.get_or_compute(node, scope, compute)

    def should_run(self, command: nodes.Command) -> bool:
        """Skip a `report` that an earlier cell has run, because reports belong to the whole study."""
        return command.verb.name != "report" or self.study.report_owners.setdefault(id(command), self) is self

    def get_error_notes(self) -> tuple[str, ...]:
        """Name the cell, unless it is the first, whose errors probably occur in every cell."""
        if not (self.labels and self.study.cells):
            return ()
        return (f"in the cell {', '.join(f'{axis}={label}' for axis, label in self.labels.items())}",)

    def set_seeds(self, seed_count: int, first_seed: int, span: Span) -> None:
        """Set the study's seeds from the statement at `span`. They must be the same in every cell."""
        study = self.study
        differs_from_earlier_cells = study.cells and (seed_count, first_seed) != (study.seed_count, study.first_seed)
        if self.seed_count is not None or differs_from_earlier_cells:
            hint = "write `seeds` once, with the same value in every cell"
            raise SemanticError("a study has one number of seeds", span, hint)
        self.seed_count = seed_count
        study.seed_count = seed_count
        study.first_seed = first_seed
        study.has_explicit_seeds = True
        check_size(seed_count * study.estimate_cell_count(), "runs", span)

    def set_study_option(self, keyword: Literal["folds", "tuning"], value: int | Tuning, span: Span) -> None:
        """Set the option `keyword` to `value`. It must be the same in every cell, so that the cells are comparable."""
        if getattr(self.study, keyword) not in (None, value):
            raise SemanticError(f"a study has one `{keyword}`", span, "write it once, the same in every cell")
        setattr(self.study, keyword, value)

    def expand_selectors(self, selectors: Sequence[Selector]) -> tuple[Selector, ...]:
        """Return `selectors`, extended so that `head` and `features` also select any layer that has that name."""
        expanded_selectors = list(selectors)
        for selector in selectors:
            if selector.kind in ("head", "features") and self._has_layer(selector.kind):
                expanded_selectors.append(replace(selector, kind="name", name=selector.kind))
        return tuple(expanded_selectors)

    def add_step(self, step: Step) -> None:
        """Validate and append `step`. Equal steps of different cells become one object, validated once per model."""
        step = self.study.steps.setdefault((_make_step_key(step), step.span), step)
        previous_model = self.model
        if isinstance(step, Start):
            self.model = step.model
        validation_key = (id(step), id(previous_model))
        if validation_key not in self.study.validated_steps:
            layer_count = len(previous_model.layers) if isinstance(previous_model, Model) else 0
            self.study.budget.add_steps(layer_count, step.span)
            with convert_to_dependent_error():
                check_step(step, previous_model)
            self.study.validated_steps.add(validation_key)
        self.steps.append(step)

    def add_test(self, step: Test, is_named: bool) -> None:
        """Append the test `step`. If it `is_named`, its name must be unique; otherwise it is numbered later."""
        steps_since_start = takewhile(lambda earlier: not isinstance(earlier, Start), reversed(self.steps))
        training_devices = (earlier.device for earlier in steps_since_start if isinstance(earlier, Train))
        step = replace(step, training_device=select_coarsest_truncation(*training_devices))
        if is_named and step.name in self.test_names:
            message = f'two tests in one cell are called "{step.name}"'
            raise SemanticError(message, step.span, "give each its own `name`")
        self.add_step(step)
        if is_named:
            self.test_names.add(step.name)
        else:
            self.unnamed_test_indices.append(len(self.steps) - 1)

    def _start_sweep(self, interpreter: Elaborator, statement: nodes.Sweep, scope: Namespace) -> SweepCursor:
        """Evaluate the list of `statement`, and return a cursor at its first value."""
        list_span = statement.value.span
        value = self.evaluate(interpreter, statement.value, scope)
        if has_type(value, ValueType.SEARCH_RANGE):
            return self._start_range_sweep(statement, value.value)
        items = require_list(value, "sweep", list_span)
        value_count = len(items.values)
        if not value_count:
            raise SemanticError(f"the sweep `{statement.target.name}` is empty", list_span)
        check_size(value_count * self.study.estimate_cell_count() * (self.seed_count or 1), "runs", statement.span)
        interpreter.budget.add_steps(5 * value_count, statement.span)
        interpreter.budget.check_forecast(CALL_COST * value_count, statement.span)
        return SweepCursor(make_sweep_labels(items, list_span), items.values)

    def _start_range_sweep(self, statement: nodes.Sweep, search_range: LogUniformRange) -> SweepCursor:
        """Return a cursor with the current trial's sample of `search_range`."""
        if not statement.is_tuned:
            raise SemanticError("`sweep` needs a list, and only `tune` samples a range", statement.value.span)
        trial_cursor = next((sweep for sweep in self.study.sweeps if sweep.search_range), None)
        value = search_range.sample_value(statement.target.name, trial_cursor.value_index if trial_cursor else 0)
        return SweepCursor([get_label(value)], [value], search_range=None if trial_cursor else search_range)

    def _has_layer(self, name: str) -> bool:
        return isinstance(self.model, Model) and any(layer.name == name for layer in self.model.layers)


def _make_step_key(step: Step) -> Hashable:
    """Return the key under which equal steps are shared. It avoids hashing a model, and includes the data's name."""
    if isinstance(step, Start):
        return id(step.model), step.keep
    return step, step.data.name if isinstance(step, Train | Test) else None
