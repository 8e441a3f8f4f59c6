"""The shadow controls: a linear head on classical shadows of as many copies of each state as the model measures."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from qtlc.analysis.measurement_groups import group_observables
from qtlc.components.defaults import DEFAULT_LOSS, DEFAULT_OPTIMIZER
from qtlc.components.features.pauli_estimation import count_state_qubits
from qtlc.components.features.shadows import MAX_SHADOW_COPIES, Shadows
from qtlc.components.heads.linear import Linear
from qtlc.ir.data import Data
from qtlc.ir.devices import Device
from qtlc.ir.model import Model, Selector
from qtlc.ir.steps import Start, Step, Test, Train, iter_steps_with_models
from qtlc.ir.study import Candidate
from qtlc.ir.tasks import get_task
from qtlc.model.controls.baselines import SHADOW_AVERAGE_NAME, SHADOW_TRAINING_NAME, add_penalty_search

SHADOW_CONTROLS = ("shadows", "pretrained_shadows")

_LOCALITY = 3  # enough for the stabilizers of the cluster state

type _StepsTransform = Callable[[Sequence[Step]], tuple[Step, ...]]


def build_shadow_steps(steps: Sequence[Step], name: str) -> tuple[Step, ...]:
    """Return the steps of the control `name` for each test among `steps` of a trained model with `encode state`.

    For each test the control is fitted anew. Its features are averaged along the chain, so it can be trained at one
    length and tested at another.
    """
    control_steps: list[Step] = []
    trainings: list[Train] = []
    latest_fit: tuple[Step, ...] = ()
    for step, model in iter_steps_with_models(steps):
        if isinstance(step, Start) and not step.keep:
            trainings = []
        if not isinstance(model, Model) or not model.accepts_states or model.features:
            continue
        if isinstance(step, Train):
            trainings.append(Train(step.data, DEFAULT_OPTIMIZER, balance=step.balance, span=step.span))
        if isinstance(step, Test) and (training := _select_training(trainings, step, name)):
            locality = min(_LOCALITY, *(_get_qubit_count(data) or _LOCALITY for data in (training.data, step.data)))
            feature = Shadows(count_measured_copies(model, step.device), locality, average=True)
            fit = (Start(_build_shadow_model(feature), span=step.span), training)
            if fit != latest_fit:
                control_steps += fit
                latest_fit = fit
            control_steps.append(replace(step, device=None, training_device=None))
    return tuple(control_steps)


def _select_training(trainings: Sequence[Train], test: Test, name: str) -> Train | None:
    """Return the one of the model's `trainings` that the control `name` repeats before `test`, if any.

    As for the model's head, the trainings on the tested task take precedence. `shadows` repeats the last, and
    `pretrained_shadows` the last on other data, because a solved head cannot accumulate both.
    """
    task = get_task(test.data.source)
    task_trainings = [training for training in trainings if get_task(training.data.source) == task]
    if name == "shadows":
        return next(reversed(task_trainings or trainings), None)
    earlier_trainings = (training for training in reversed(task_trainings) if training.data != task_trainings[-1].data)
    return next(earlier_trainings, None)


def add_shadow_search(candidates: Sequence[Candidate]) -> tuple[Candidate, ...]:
    """Return each of `candidates` with each combination of the control's own hyperparameters.

    They are the penalty; whether to average, if the data have one width; and, if the tests measure a finite number of
    copies, whether to train on that many or on exact expectations, as the model may have.
    """
    steps = candidates[0].steps
    datasets = [step.data for step in steps if isinstance(step, Train | Test)]
    qubit_counts = set(map(_get_qubit_count, datasets))
    if len({data.source for data in datasets}) == 1 or (len(qubit_counts) == 1 and None not in qubit_counts):
        candidates = _expand_candidates(candidates, SHADOW_AVERAGE_NAME, {"true": tuple, "false": _remove_averaging})
    if _train_on_exact_features(steps) != steps:
        transforms: dict[str, _StepsTransform] = {"exact": _train_on_exact_features, "sampled": tuple}
        candidates = _expand_candidates(candidates, SHADOW_TRAINING_NAME, transforms)
    return add_penalty_search(candidates)


def count_measured_copies(model: Model, device: Device | None) -> int | None:
    """Return how many copies of a state `model` measures on `device` for one prediction.

    The result is None for exact expectations, which also replace more copies than `shadows` simulates, and a fidelity
    kernel, whose copies grow with its training set.
    """
    circuit = model.circuits[0]
    if device is None or device.shots is None or circuit.outputs_state:
        return None
    copy_count = device.shots * circuit.num_copies * len(group_observables(circuit.observables))
    return copy_count if copy_count <= MAX_SHADOW_COPIES else None


@cache
def _build_shadow_model(feature: Shadows) -> Model:
    return Model((feature,), (), Linear(), DEFAULT_LOSS, name="shadows")


def _expand_candidates(
    candidates: Sequence[Candidate], name: str, transforms: Mapping[str, _StepsTransform]
) -> list[Candidate]:
    """Return each of `candidates` under each of `transforms`, whose keys label the hyperparameter `name`."""
    return [
        Candidate((*candidate.values, (name, label)), transform(candidate.steps))
        for label, transform in transforms.items()
        for candidate in candidates
    ]


def _get_feature(start: Start) -> Shadows:
    assert isinstance(start.model, Model)
    [feature] = start.model.features
    assert isinstance(feature, Shadows)
    return feature


def _replace_feature(start: Start, feature: Shadows) -> Start:
    return replace(start, model=_build_shadow_model(feature))


def _remove_averaging(steps: Sequence[Step]) -> tuple[Step, ...]:
    return tuple(
        _replace_feature(step, replace(_get_feature(step), average=False)) if isinstance(step, Start) else step
        for step in steps
    )


def _train_on_exact_features(steps: Sequence[Step]) -> tuple[Step, ...]:
    """Return `steps` with each head trained on exact expectations, and then moved to the model that samples them.

    A training of no steps follows the move, so that tuning scores this choice on sampled features, as the test does.
    """
    changed_steps: list[Step] = []
    for step in steps:
        start = changed_steps[-1] if changed_steps else None
        if isinstance(step, Train) and isinstance(start, Start) and _get_feature(start).copies is not None:
            changed_steps[-1] = _replace_feature(start, replace(_get_feature(start), copies=None))
            changed_steps += (step, replace(start, keep=(Selector("head"),)), replace(step, steps=0))
        else:
            changed_steps.append(step)
    return tuple(changed_steps)


def _get_qubit_count(data: Data) -> int | None:
    """Return the number of qubits of the states of `data`, or None if only its files show that."""
    shape = data.source.facts().shape
    return None if shape is None or shape[0] is None else count_state_qubits(shape)
