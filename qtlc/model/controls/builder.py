"""Construction of a cell's controls from its steps."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from qtlc.components.defaults import DEFAULT_OPTIMIZER
from qtlc.diagnostics import SpecError
from qtlc.ir.base.head import FittedHead
from qtlc.ir.model import Model, Selector
from qtlc.ir.steps import LayerUpdate, Saved, Start, Step, Test, Train, iter_steps_with_models
from qtlc.ir.study import Candidate
from qtlc.model.controls.baselines import BASELINES, Baseline, add_penalty_search, is_linear_probe
from qtlc.model.controls.forecasts import AUTOREGRESSION_PENALTIES, FORECAST_CONTROLS, build_forecast_steps
from qtlc.model.controls.models import ModelTransform, build_low_weight_probe, make_mlp_transform, remove_circuits
from qtlc.model.controls.separable import remove_entanglement
from qtlc.model.controls.shadows import SHADOW_CONTROLS, add_shadow_search, build_shadow_steps
from qtlc.model.controls.transfer import build_random_frozen_steps, build_scratch_steps, find_target_training
from qtlc.model.distillation import has_distillation, remove_distillation, select_student_steps
from qtlc.model.shape_inference import DatasetInfo
from qtlc.model.tuning import deduplicate_candidates
from qtlc.model.validation import check_step

Steps = tuple[Step, ...]

_TRANSFER_CONTROLS: dict[str, Callable[[Steps], Steps | None]] = {
    "scratch": build_scratch_steps,
    "random_frozen": build_random_frozen_steps,
    "no_teacher": remove_distillation,
}
_UNFREEZE_HEAD = LayerUpdate("thaw", (Selector("head"),))


class ControlBuilder:
    """Builds controls. It transforms each model once, however many cells start that model."""

    def __init__(self) -> None:
        self._transformed_models: dict[tuple[ModelTransform, int], Model | None] = {}

    def build_candidates(self, candidates: Sequence[Candidate], name: str) -> tuple[Candidate, ...]:
        """Return the candidates of the control `name` for a cell with these `candidates`.

        The control gets a counterpart of each candidate, so that it has the model's tuning budget. Some controls also
        search hyperparameters of their own. The result is empty unless the control applies to every candidate.
        """
        controls = []
        for candidate in candidates:
            steps = self._build_valid_steps(candidate.steps, name)
            if steps is None:
                return ()
            controls.append(Candidate(candidate.values, steps))
        if len(controls) > 1:
            controls = deduplicate_candidates(controls)
        if name in BASELINES:
            return BASELINES[name].add_grid_search(controls)
        if name in SHADOW_CONTROLS:
            return add_shadow_search(controls)
        if name == "autoregression":
            return add_penalty_search(controls, AUTOREGRESSION_PENALTIES)
        if _needs_penalty_search(name, candidates[0].steps, controls[0].steps):
            return add_penalty_search(controls)
        return tuple(controls)

    def _build_valid_steps(self, steps: Steps, name: str) -> Steps | None:
        """Return the steps of the control `name`, trained to convergence, or None if it is the model or is invalid."""
        if name in FORECAST_CONTROLS:
            forecast_steps = build_forecast_steps(select_student_steps(steps), name)
            return forecast_steps if _is_valid_control(forecast_steps) else None
        if not any(isinstance(step, Train) for step in steps):
            return None
        steps = select_student_steps(steps)  # a control keeps the model's teacher, which `Train.distill` holds
        control_steps = self._build_steps(steps, name)
        if not control_steps or control_steps == steps:
            return None
        # A transfer control shares the model's pretraining, so the budgets of those steps stay.
        first_index = find_target_training(control_steps) if name in _TRANSFER_CONTROLS else 0
        control_steps = _remove_budgets(control_steps, first_index)
        return control_steps if _is_valid_control(control_steps) else None

    def _build_steps(self, steps: Steps, name: str) -> Steps | None:
        """Return `steps` with the change that defines the control `name`, or None if it does not apply."""
        if name in _TRANSFER_CONTROLS:
            return _TRANSFER_CONTROLS[name](steps)
        if name in BASELINES:
            return self._build_baseline_steps(steps, BASELINES[name])
        if name in SHADOW_CONTROLS:
            return build_shadow_steps(steps, name)
        match name:
            case "no_entanglement":
                return self._transform_models(steps, remove_entanglement)
            case "no_circuit":
                return _keep_head_trainable(self._replace_circuits(steps, remove_circuits))
            case "matched_mlp":
                return self._replace_circuits(steps, make_mlp_transform(_count_head_targets(steps)))
            case "low_weight":
                return _keep_head_trainable(_remove_devices(self._transform_models(steps, build_low_weight_probe)))
        raise ValueError(f"unknown control: {name}")

    def _replace_circuits(self, steps: Steps, transform: ModelTransform) -> Steps | None:
        """Return `steps` with the classical models from `transform`, or None if no circuit can be replaced."""
        if not any(model.circuits for model in _list_models(steps)) or _has_state_inputs(steps):
            return None
        return _remove_devices(self._transform_models(steps, transform))

    def _build_baseline_steps(self, steps: Steps, baseline: Baseline) -> Steps | None:
        """Return `steps` for `baseline`. Every `Train` stays, so the features are fitted on the same data as before."""
        if _get_last_training(steps).data.source.target_kind not in baseline.target_kinds or _has_state_inputs(steps):
            return None
        transformed_steps = self._transform_models(steps, baseline.build_model)
        if transformed_steps is None:
            return None
        return tuple(step for step in map(_restrict_to_features, transformed_steps) if step is not None)

    def _transform_models(self, steps: Steps, transform: ModelTransform) -> Steps | None:
        """Return `steps` with `transform` applied to every model, or None if one is a checkpoint or has no result."""
        transformed_steps: list[Step] = []
        for step in steps:
            if isinstance(step, Start):
                model = None if isinstance(step.model, Saved) else self._transform_model(step.model, transform)
                if model is None:
                    return None
                transformed_steps.append(replace(step, model=model))
            else:
                transformed_steps.append(step)
        return tuple(_adapt_head_argument(step, model) for step, model in iter_steps_with_models(transformed_steps))

    def _transform_model(self, model: Model, transform: ModelTransform) -> Model | None:
        key = transform, id(model)
        if key not in self._transformed_models:
            self._transformed_models[key] = transform(model)
        return self._transformed_models[key]


def _adapt_head_argument(step: Step, model: Model | Saved | None) -> Step:
    """Return `step` with its `head=` argument removed or made classical, as the transformed `model` requires."""
    if not isinstance(step, Train) or step.head is None:
        return step
    if not isinstance(model, Model) or not isinstance(model.head, FittedHead):
        return replace(step, head=None)
    return step if model.head.uses_fidelity_kernel else replace(step, head=step.head.to_classical())


def _remove_devices(steps: Steps | None) -> Steps | None:
    return None if steps is None else tuple(map(_remove_device, steps))


def _remove_device(step: Step) -> Step:
    """Return `step` for an exact simulator, where an optimizer without exact gradients would be a handicap."""
    if isinstance(step, Train):
        optimizer = step.optimizer if step.optimizer.needs_gradients else DEFAULT_OPTIMIZER
        return replace(step, device=None, optimizer=replace(optimizer, spsa_perturbation=None), max_shots=None)
    if isinstance(step, Test):
        return replace(step, device=None, training_device=None)
    return step


def _remove_budgets(steps: Steps, first_index: int) -> Steps:
    """Return `steps` with each `Train` from `first_index` on run to convergence."""
    later_steps = list(iter_steps_with_models(steps))[first_index:]
    return (*steps[:first_index], *(_remove_budget(step, model) for step, model in later_steps))


def _remove_budget(step: Step, model: Model | Saved | None) -> Step:
    """Return `step` without its budget. `steps=0` before a fitted head stays, because it keeps the stages untrained."""
    if isinstance(step, Train) and step.max_shots:
        step = replace(step, max_shots=None)
    if not isinstance(step, Train) or not step.has_budget:
        return step
    may_have_fitted_head = not isinstance(model, Model) or isinstance(model.head, FittedHead)
    if may_have_fitted_head and not (step.steps or step.epochs):
        return step
    return replace(step, steps=None, epochs=None, decay=None)


def _keep_head_trainable(steps: Steps | None) -> Steps | None:
    """Return `steps` with the head never frozen, since without the circuit it may be the only trainable part."""
    if steps is None:
        return None
    changed_steps: list[Step] = []
    for step, model in iter_steps_with_models(steps):
        changed_steps.append(step)
        if _is_freezing_head(step, model):
            changed_steps.append(_UNFREEZE_HEAD)
    return tuple(changed_steps)


def _is_freezing_head(step: Step, model: Model | Saved | None) -> bool:
    if not (isinstance(step, LayerUpdate) and step.action == "freeze" and isinstance(model, Model)):
        return False
    return model.resolve_selectors(step.selectors).head


def _restrict_to_features(step: Step) -> Step | None:
    """Return `step` for a model that has only features and a fitted head, or None if it does nothing there."""
    match step:
        case Start():
            # The fitted features are transferred whenever anything is.
            return replace(step, keep=(Selector("all"),) if step.keep else ())
        case LayerUpdate():
            selectors = tuple(selector for selector in step.selectors if selector.kind == "features")
            return replace(step, selectors=selectors) if selectors else None
        case Train():
            return Train(step.data, DEFAULT_OPTIMIZER, balance=step.balance, span=step.span)
    return _remove_device(step)


def _needs_penalty_search(name: str, original_steps: Steps, control_steps: Steps) -> bool:
    """Return whether the control is a solved linear head, which its default penalty could make needlessly weak."""
    if has_distillation(control_steps):  # no solver fits soft labels
        return False
    if name == "no_entanglement":  # it must share the penalty of an original that is solved too
        is_eligible = _get_last_training(original_steps).has_budget
    else:
        is_eligible = name in ("no_circuit", "low_weight")
    return is_eligible and all(is_linear_probe(model) for model in _list_models(control_steps))


def _count_head_targets(steps: Steps) -> int:
    """Return the number of classes that the spec declares for the last training, or else the minimum."""
    dataset_info = DatasetInfo.from_declaration(_get_last_training(steps).data)
    return dataset_info.num_classes or dataset_info.target_kind.min_target_count


def _get_last_training(steps: Steps) -> Train:
    return next(step for step in reversed(steps) if isinstance(step, Train))


def _list_models(steps: Steps) -> list[Model]:
    return [step.model for step in steps if isinstance(step, Start) and isinstance(step.model, Model)]


def _has_state_inputs(steps: Steps) -> bool:
    return any(circuit.accepts_states for model in _list_models(steps) for circuit in model.circuits)


def _is_valid_control(steps: Steps) -> bool:
    """Return whether `steps` pass validation and include a test."""
    previous_model = None
    try:
        for step, model in iter_steps_with_models(steps):
            check_step(step, previous_model)
            previous_model = model
    except SpecError:
        return False
    return any(isinstance(step, Test) for step in steps)
