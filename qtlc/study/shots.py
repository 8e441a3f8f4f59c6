"""The shots of a study's steps, and the identity of results that differ only in their mitigation."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from qtlc.data import Splits
from qtlc.ir.devices import Device
from qtlc.ir.mitigation import format_mitigation
from qtlc.ir.records import compute_content_key
from qtlc.ir.steps import FitHead, Start, Step, Test, Train
from qtlc.ir.study import Cell, Study
from qtlc.model.shape_inference import TypedModel
from qtlc.runtime.shot_counts import count_head_fit_shots, count_scoring_shots, get_shots_per_circuit
from qtlc.store.outcomes import StepRecord
from qtlc.study.step_names import format_step_name
from qtlc.study.task_graph import CandidateRun, Run, Task


class MitigationIdentity(NamedTuple):
    """The `mitigation` and the `unmitigated_key` of a `Row`."""

    mitigation: str = ""
    unmitigated_key: str = ""


def count_inference_shots(action: Test | FitHead, typed_model: TypedModel, splits: Splits, stored_count: int) -> int:
    """Return the shots of `action` on `splits`. A fidelity kernel has `stored_count` samples."""
    if isinstance(action, FitHead):
        return count_head_fit_shots(typed_model, action.device, len(splits.train))
    validation_count = len(splits.validation) if splits.validation else 0
    if action.on_validation:
        sample_count = validation_count
    else:
        sample_count = len(splits.test) + (0 if action.is_trial else validation_count)
    return count_scoring_shots(typed_model, action.device, sample_count, stored_count)


def count_step_shots(
    test: Task, run: Run, candidate_run: CandidateRun, records: Mapping[str, StepRecord]
) -> dict[str, int] | None:
    """Return `Row.step_shots` for `test`, a finished task of `candidate_run`, which `run` selected.

    A teacher's fits are not part of its student's training, so they do not count.
    """
    lineage = [test]
    while (task := lineage[0]).parent and not any(_is_new_model(step) for step in task.setup_steps):
        lineage.insert(0, task.parent)
    names = {reference.task: format_step_name(reference.step) for reference in candidate_run.final_tasks}
    names[test] = "test"
    trial_tasks = {reference.task for trial in run.trials for reference in trial} - set(lineage)
    named_tasks = [("tune", task) for task in trial_tasks if task.key in records]
    name_counts: Counter[str] = Counter()
    for task in lineage:
        name = names[task]
        name_counts[name] += 1
        named_tasks.append((name if name_counts[name] == 1 else f"{name} ({name_counts[name]})", task))
    step_shots: Counter[str] = Counter()
    for name, task in named_tasks:
        record = records[task.key]
        if record.shot_count:
            step_shots[name] += record.shot_count
        elif record.shot_count is None and record.failure is None and get_shots_per_circuit(task.action.device):
            return None
    return dict(step_shots)


class MitigationIdentities:
    """Computes the `MitigationIdentity` of each test of `study`, once for each cell."""

    def __init__(self, study: Study) -> None:
        self._has_mitigation = any(_has_mitigation(step) for cell in study.cells for step in cell.steps)
        self._identities: dict[tuple[int, str], MitigationIdentity] = {}

    def get_identity(self, cell: Cell, test_name: str) -> MitigationIdentity:
        """Return the identity of the test `test_name` of `cell`. It is empty if the study has no mitigation."""
        if not self._has_mitigation:
            return MitigationIdentity()
        key = (id(cell), test_name)
        if key not in self._identities:
            self._identities[key] = _compute_identity(cell, test_name)
        return self._identities[key]


def _has_mitigation(step: Step) -> bool:
    return isinstance(step, Train | Test) and step.device is not None and bool(step.device.mitigation)


def _is_new_model(step: Step) -> bool:
    return isinstance(step, Start) and not step.keep


def _compute_identity(cell: Cell, test_name: str) -> MitigationIdentity:
    """Describe the mitigation in the steps of `cell` that determine the test `test_name`, and hash the rest of them."""
    descriptions: dict[str, None] = {}
    unmitigated_steps: list[Step] = []
    for candidate in cell.candidates:
        for step in _list_determining_steps(candidate.steps, test_name):
            if isinstance(step, Train | Test) and step.device and step.device.mitigation:
                descriptions[format_mitigation(step.device.mitigation)] = None
                step = replace(step, device=_remove_mitigation(step.device))
            if isinstance(step, Test):
                step = replace(step, name="", training_device=_remove_mitigation(step.training_device))
            unmitigated_steps.append(step)
    return MitigationIdentity("; ".join(descriptions), compute_content_key(*unmitigated_steps))


def _list_determining_steps(steps: Iterable[Step], test_name: str) -> list[Step]:
    """Return the test `test_name`, after the steps that produce its model."""
    lineage: list[Step] = []
    for step in steps:
        if _is_new_model(step):
            lineage = []
        if not isinstance(step, Test):
            lineage.append(step)
        elif step.name == test_name:
            return [*lineage, step]
    return []


def _remove_mitigation(device: Device | None) -> Device | None:
    return device and replace(device, mitigation=())
