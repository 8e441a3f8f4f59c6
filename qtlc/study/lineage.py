"""Derives, from the ancestors of a test task, the facts that the preconditions of a verdict need."""

from collections.abc import Iterator, Mapping

from qtlc.ir.circuit import Circuit
from qtlc.ir.devices import NamedDevice, Simulator
from qtlc.ir.ensembles import RandomEnsemble
from qtlc.ir.mitigation import ReadoutCorrection, find_method
from qtlc.ir.model import Model
from qtlc.ir.steps import FitHead, LayerUpdate, Start, Test, Train
from qtlc.store.outcomes import StepRecord
from qtlc.study.task_graph import CandidateRun, Task


def depends_on_seed(test: Task, candidate_run: CandidateRun, records: Mapping[str, StepRecord]) -> bool:
    """Return whether another seed could give `test` another model, given the same test samples.

    Args:
        test: A finished test task.
        candidate_run: The selected candidate, to which `test` belongs.
        records: The records of the finished tasks, by key.
    """
    if candidate_run.trials:  # the inner folds and the sampled candidates follow the seed
        return True
    device = test.action.device
    if device and device.shots and find_method(device.mitigation, ReadoutCorrection):
        return True  # all samples share the calibration's error, so only other seeds can measure it
    for task in _iterate_ancestors(test):
        if any(_has_random_weights(step, task.start.model) for step in task.setup_steps):
            return True
        if task is not test and _is_random_fit(task, records[task.key]):
            return True
    return False


def is_selection_set(test: Task, candidate_run: CandidateRun) -> bool:
    """Return whether `test` scores validation samples that selected hyperparameters or an epoch of its model."""
    if not (isinstance(test.action, Test) and test.action.on_validation):
        return False
    selection_tasks = [
        task for task in _iterate_ancestors(test) if isinstance(task.action, Train) and task.action.validation_metric
    ]
    selection_tasks += [trial[-1].task for trial in candidate_run.trials]
    return any(task.action.data.source == test.action.data.source for task in selection_tasks)


def _iterate_ancestors(task: Task) -> Iterator[Task]:
    """Yield `task`, its parent, and so on."""
    current: Task | None = task
    while current is not None:
        yield current
        current = current.parent


def _has_random_weights(step: Start | LayerUpdate, model: Model) -> bool:
    """Return whether the setup `step` gives `model` any randomly drawn weights or constants."""
    if isinstance(step, LayerUpdate):
        return step.action in ("reinit", "restart")
    if not isinstance(step.model, Model):
        return False
    for stage in model.stages:
        if isinstance(stage, Circuit):
            if any(weight.init.kind != "constant" for weight in stage.weights):
                return True
            if any(isinstance(ensemble, RandomEnsemble) for ensemble in stage.ensembles):
                return True
        elif stage.has_weights and not stage.is_pretrained:
            return True
    return any(feature.is_random for feature in model.features)


def _is_random_fit(task: Task, record: StepRecord) -> bool:
    """Return whether the fit `task` sampled its data, used shots, fitted a random head, or ran an optimiser."""
    data = task.action.data
    device = task.action.device
    has_random_split = data.train is not None or data.validation is not None
    has_shot_noise = isinstance(device, NamedDevice) or (isinstance(device, Simulator) and device.shots is not None)
    head = task.action.head if isinstance(task.action, FitHead) else task.start.model.head
    has_random_head = head is not None and head.is_random
    has_optimizer_steps = record.history is not None and record.history.step_count > 0
    return has_random_split or has_shot_noise or has_random_head or has_optimizer_steps
