"""Finds arguments of `train` that have no effect: steps on dead weights, or optimiser settings for a solved head."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from qtlc.checker.findings import Finding
from qtlc.checker.structure import find_dead_weights
from qtlc.components.defaults import DEFAULT_OPTIMIZER
from qtlc.diagnostics import Diagnostic, Span, SpecError
from qtlc.ir.circuit import Circuit
from qtlc.ir.layers import Layer
from qtlc.ir.model import Model, Selection
from qtlc.ir.steps import LayerUpdate, Start, Step, Train
from qtlc.ir.study import Study
from qtlc.model.shape_inference import infer_shapes, select_stages
from qtlc.model.solving import is_head_solvable


def check_training_effect(study: Study) -> None:
    """Check that each `train` with `steps=` or `epochs=` above 0 can change the model's outputs.

    Args:
        study: A study without its controls, whose weights may be dead by design.

    Raises:
        SpecError: If such a step has trainable weights, and all of them are dead.
    """
    checked_keys: set[tuple[int, Selection]] = set()
    for cell in study.cells:
        for step, model, trainable in _iterate_training_steps(cell.steps):
            key = (id(model), trainable)
            if (step.steps or step.epochs) and key not in checked_keys:
                if _has_only_dead_weights(model, trainable):
                    raise SpecError(_describe_dead_training(step, model))
                checked_keys.add(key)


def find_unused_optimizers(study: Study) -> Iterator[Finding]:
    """Yield a finding for each `train` statement that configures an optimiser, but solves the head in every cell."""
    steps_by_statement: defaultdict[Span | None, list[tuple[Train, bool]]] = defaultdict(list)
    for cell in study.cells:
        for step, model, trainable in _iterate_training_steps(cell.steps):
            steps_by_statement[step.span].append((step, _is_solver_only(step, model, trainable)))
    for span, steps in steps_by_statement.items():
        if all(is_solved for _, is_solved in steps) and any(_has_optimizer_settings(step) for step, _ in steps):
            message = "only the head trains here, so it is solved, and the optimiser's settings have no effect"
            hint = "remove them and set the penalty with `c=` on the head, or state `steps=` or `epochs=`"
            yield Finding("unused_optimizer", span, message, hint)


def _is_solver_only(step: Train, model: Model, trainable: Selection) -> bool:
    """Return whether `step` fits the head of `model` with a solver, and no stage is `trainable`."""
    if not is_head_solvable(model, step, step.data.source.target_kind):
        return False
    return not select_stages(infer_shapes(model).stages, trainable)


def _has_optimizer_settings(step: Train) -> bool:
    default_optimizer = replace(DEFAULT_OPTIMIZER, backbone_rate_scale=step.optimizer.backbone_rate_scale)
    return (
        step.optimizer != default_optimizer or step.batch != Train.batch or step.decay is not None or bool(step.rates)
    )


def _iterate_training_steps(steps: Sequence[Step]) -> Iterator[tuple[Train, Model, Selection]]:
    """Yield each `train` among `steps`, with its model and the parts that are not frozen.

    The steps on a stored model are skipped, because the spec does not show its layers.
    """
    model: Model | None = None
    frozen_layers: set[Layer | None] = set()
    is_head_frozen = False
    for step in steps:
        if isinstance(step, Start):
            model = step.model if isinstance(step.model, Model) else None
            frozen_layers = set()
            is_head_frozen = False
        elif model and isinstance(step, LayerUpdate) and step.action in ("freeze", "thaw"):
            selection = model.resolve_selectors(step.selectors)
            if step.action == "freeze":
                frozen_layers.update(selection.layers)
            else:
                frozen_layers.difference_update(selection.layers)
            if selection.head:
                is_head_frozen = step.action == "freeze"
        elif model and isinstance(step, Train):
            trainable_layers = tuple(layer for layer in (*model.layers, None) if layer not in frozen_layers)
            yield step, model, Selection(trainable_layers, head=not is_head_frozen, features=False)


def _has_only_dead_weights(model: Model, trainable: Selection) -> bool:
    """Return whether `model` has `trainable` weights, and all of them are dead weights of its circuits."""
    trainable_stages = select_stages(infer_shapes(model).scoring_stages, trainable)
    circuits = [(typed.stage, mask) for typed, mask in trainable_stages if isinstance(typed.stage, Circuit)]
    if not trainable_stages or len(circuits) < len(trainable_stages):
        return False
    return all(find_dead_weights(model, circuit).issuperset(np.flatnonzero(mask)) for circuit, mask in circuits)


def _describe_dead_training(step: Train, model: Model) -> Diagnostic:
    if model.circuits[-1].outputs_state:
        cause = "cancels in the fidelity kernel"
        hint = "put another `encode` after the weights, or train with `steps=0`"
    else:
        cause = "is unable to change an output"
        hint = "measure the qubits that the weights act on, or train with `steps=0`"
    message = f"these steps can change nothing: every trainable weight of model `{model.name}` {cause}"
    return Diagnostic(message, step.span, hint)
