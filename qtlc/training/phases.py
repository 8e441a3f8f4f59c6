"""Divides a `train` into phases: which stages train on which objective, and whether by an optimiser or a solver."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from qtlc.ir.base.head import FittedHead
from qtlc.ir.model import Model, Selection
from qtlc.ir.steps import Convergence, Train
from qtlc.ir.targets import Targets
from qtlc.model.shape_inference import HEAD_NAME, TypedModel, TypedStage
from qtlc.model.solving import is_head_solvable
from qtlc.runtime.objectives import Objective
from qtlc.runtime.targets import get_target_codec
from qtlc.training.schedule import TrainingSchedule

# Typical durations under a stopping criterion. They serve only estimates of time.
_TYPICAL_WINDOW_COUNT = 8
_TYPICAL_EARLY_STOPPING_EPOCHS = 40


@dataclass(frozen=True)
class TrainingPhase:
    """One minimisation within a `train`.

    Attributes:
        stages: The stages whose outputs the objective reads, in order.
        multipliers: The factor on the learning rate, by stage name. It is a scalar, or a vector with an entry for each
            weight of a circuit, and is 0 where frozen.
        objective: What the phase minimises.
        is_scored: Whether the model can predict during this phase.
        is_solved: Whether a solver replaces the optimiser.
    """

    stages: list[TypedStage]
    multipliers: Mapping[str, np.ndarray]
    objective: Objective
    is_scored: bool
    is_solved: bool = False


def list_phases(typed_model: TypedModel, step: Train, frozen: Selection, targets: Targets) -> list[TrainingPhase]:
    """Return the phases in which `step` fits `typed_model` to `targets`, in order, leaving `frozen` unchanged."""
    phases = _generate_phases(typed_model, step, frozen, targets)
    return [replace(phase, is_solved=_is_solvable(phase, typed_model, step)) for phase in phases]


def estimate_length(step: Train, sample_count: int) -> int:
    """Return the steps or epochs of a phase on `sample_count` samples: exact if `step` has a budget, else typical."""
    length = TrainingSchedule.from_step(step, sample_count).length
    if isinstance(step.stopping_criterion, Convergence):
        length = min(length, _TYPICAL_WINDOW_COUNT * step.stopping_criterion.window)
    elif step.stopping_criterion is not None:
        length = min(length, _TYPICAL_EARLY_STOPPING_EPOCHS)
    return length


def _generate_phases(
    typed_model: TypedModel, step: Train, frozen: Selection, targets: Targets
) -> Iterator[TrainingPhase]:
    """Yield one phase, or two if the loss is a circuit's, which gives no gradient to the stages after that circuit."""
    model = typed_model.model
    codec = get_target_codec(targets.kind)
    all_stages = list(typed_model.training_stages)
    multipliers = {stage.name: _compute_multipliers(stage, model, step, frozen) for stage in all_stages}
    trainable_names = {name for name, multiplier in multipliers.items() if multiplier.any()}
    # Under a fitted head, the surrogate layer serves only to train the stages before it, and never needs a phase.
    required_names = trainable_names - {HEAD_NAME} if isinstance(model.head, FittedHead) else trainable_names

    loss_stages, objective = codec.create_model_objective(typed_model, targets)
    later_names = {stage.name for stage in all_stages[len(loss_stages) :]}
    trains_later_stages = model.head is not None and bool(later_names & trainable_names)
    # Even an empty phase would ask the device for the kernel's states, which only the exact simulator provides.
    skips_loss = step.steps == 0 and typed_model.kernel_stage is not None
    if not skips_loss and any(stage.name in required_names for stage in loss_stages):
        is_scored = model.head is not None and not trains_later_stages
        yield TrainingPhase(loss_stages, multipliers, objective, is_scored)
    if trains_later_stages and later_names & required_names:
        later_multipliers = {
            name: multiplier if name in later_names else np.zeros_like(multiplier)
            for name, multiplier in multipliers.items()
        }
        head_objective = codec.create_head_objective(typed_model, targets)
        yield TrainingPhase(all_stages, later_multipliers, head_objective, is_scored=True)


def _is_solvable(phase: TrainingPhase, typed_model: TypedModel, step: Train) -> bool:
    """Return whether `phase` is a convex problem in the head alone, and `step` does not ask for the optimiser."""
    trainable_names = [stage.name for stage in phase.stages if phase.multipliers[stage.name].any()]
    return trainable_names == [HEAD_NAME] and is_head_solvable(typed_model.model, step, typed_model.target_kind)


def _compute_multipliers(stage: TypedStage, model: Model, step: Train, frozen: Selection) -> np.ndarray:
    """Return the factor on the learning rate for the weights of `stage`. A frozen weight's is 0."""
    if stage.stage.is_pretrained:
        multipliers = np.array(step.optimizer.backbone_rate_scale)
    else:
        multipliers = np.array(1.0 if stage.has_weights else 0.0)
    for selector, factor in step.rates:
        multipliers = np.where(stage.compute_selection_mask(model.resolve_selectors((selector,))), factor, multipliers)
    return np.where(stage.compute_selection_mask(frozen), 0.0, multipliers)
