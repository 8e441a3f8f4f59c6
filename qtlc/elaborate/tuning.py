"""Groups the combinations of a study's tuned values into cells, and validates its tuning and cross-validation."""

from collections.abc import Hashable, Mapping, Sequence

from qtlc.diagnostics import Span
from qtlc.elaborate.cell_builder import CellBuilder, StudyState
from qtlc.elaborate.errors import SemanticError
from qtlc.ir.data import Data
from qtlc.ir.steps import Test, Train
from qtlc.ir.study import NOT_SWEPT, Candidate, Cell, Study
from qtlc.ir.tasks import remove_window_length
from qtlc.model.tuning import deduplicate_candidates, select_training_steps
from qtlc.syntax import nodes

FOLD_COLUMN = "fold"


def group_tuned_cells(study: StudyState) -> list[tuple[Cell, CellBuilder]]:
    """Merge the cell builders of `study` that differ only in tuned values into the candidates of one cell.

    An axis that some cells do not reach gets the additional label `NOT_SWEPT`.

    Returns:
        Each cell, with the builder of its first candidate.
    """
    axes = study.axes
    builders_by_labels: dict[tuple[str, ...], list[CellBuilder]] = {}
    for builder in study.cells:
        labels = tuple(builder.labels.get(axis, NOT_SWEPT) for axis in axes.values)
        builders_by_labels.setdefault(labels, []).append(builder)
    for labels in builders_by_labels:
        for values_by_label, label in zip(axes.values.values(), labels, strict=True):
            values_by_label.setdefault(label, label)
    cells = []
    for labels, builders in builders_by_labels.items():
        candidates: Sequence[Candidate] = [_make_candidate(builder) for builder in builders]
        if len(candidates) > 1:
            candidates = deduplicate_candidates(candidates)
        if len(candidates) > 1:
            first_tuned_name, _ = candidates[0].values[0]
            _check_candidates(candidates, study.sweep_statements[first_tuned_name].span)
        cells.append((Cell(labels, tuple(candidates)), builders[0]))
    return cells


def check_folds(study: Study, sweep_statements: Mapping[str, nodes.Sweep], span: Span | None) -> None:
    """Check that `study`, which is declared at `span`, can be cross-validated.

    Raises:
        SemanticError: If one of `sweep_statements` is called `fold`, a tested data set has a `test=` count, or the
            seeds would share one search.
    """
    if study.tuning.once:
        message = "`tuning once=true` would select on other seeds' test samples, because each seed has its own `folds`"
        raise SemanticError(message, span, "remove `once=true` or `folds`")
    if FOLD_COLUMN in sweep_statements:
        message = f"with `folds`, an axis cannot be called `{FOLD_COLUMN}`"
        raise SemanticError(message, sweep_statements[FOLD_COLUMN].span, "results.csv has a column of that name")
    for cell in study.cells:
        for step in cell.steps:
            if isinstance(step, Test) and step.data.test is not None:
                message = f"`folds` tests every sample of `{step.data.name}`, so it cannot also have a `test=` count"
                raise SemanticError(message, step.data.span or span, "remove one of them")


def _make_candidate(builder: CellBuilder) -> Candidate:
    tuned_names = builder.study.axes.tuned_names
    tuned_labels = tuple((name, label) for name, label in builder.labels.items() if name in tuned_names)
    return Candidate(tuned_labels, tuple(builder.steps))


def _check_candidates(candidates: Sequence[Candidate], span: Span) -> None:
    """Check that `candidates` differ in their training, and share their task and tests. `span` is their `tune`."""
    trainings = [Candidate(candidate.values, select_training_steps(candidate.steps)) for candidate in candidates]
    if not all(training.steps for training in trainings):
        message = "`tune` selects on the data of the last `train`, and this cell has none"
        raise SemanticError(message, span, "use `sweep`")
    if len(deduplicate_candidates(trainings)) < len(candidates):
        raise SemanticError("a tuned value changes only what follows the last `train`", span, "use `sweep` for it")
    last_steps = [training.steps[-1] for training in trainings]
    training_tasks = {_make_targets_key(step.data) for step in last_steps if isinstance(step, Train)}
    if len(training_tasks) > 1 or len(set(map(_make_tests_key, candidates))) > 1:
        message = "tuning would choose among tasks, because a tuned value changes the samples"
        raise SemanticError(message, span, "use `sweep` for it")


def _make_tests_key(candidate: Candidate) -> Hashable:
    """Return a key that is equal for candidates whose tests score the same samples."""
    tests = (step for step in candidate.steps if isinstance(step, Test))
    return tuple((test.name, _make_targets_key(test.data), test.data.test) for test in tests)


def _make_targets_key(data: Data) -> Hashable:
    return remove_window_length(data.source), data.classes
