"""Convert an estimator's parameters to the `train` statement of a study."""

import math
from dataclasses import fields
from numbers import Integral, Real
from typing import Any

from sklearn.utils import check_scalar

from qtlc.components.registry import find_component, get_components
from qtlc.data.sources.arrays import ArrayFile
from qtlc.diagnostics import UserError, suggest_name
from qtlc.ir.base.optimizer import BACKBONE_RATE_SCALE, Optimizer
from qtlc.ir.data import Data
from qtlc.ir.devices import Device
from qtlc.ir.steps import Train

_DEFAULT_MOMENTUM = {"sgd": 0.9}  # where an estimator's default differs from the optimizer's default in a spec


def create_train_step(
    optimizer: Optimizer, batch_size: int, steps: int | None, epochs: int | None, device: Device | None
) -> Train:
    """Return a `train` statement for in-memory data, after validating the counts. `steps` overrides `epochs`."""
    check_scalar(batch_size, "batch_size", Integral, min_val=1)
    if steps is not None:
        check_scalar(steps, "steps", Integral, min_val=0)
        epochs = None
    elif epochs is not None:
        check_scalar(epochs, "epochs", Integral, min_val=0)
    placeholder_data = Data(ArrayFile("X"), name="X")  # only its name is used, in messages
    return Train(placeholder_data, optimizer, batch_size, steps, epochs, device=device)


def create_optimizer(
    name: str, learning_rate: float | None, momentum: float | None, weight_decay: float | None
) -> Optimizer:
    """Return the optimizer called `name`. A setting of None takes its default, and one that it lacks is ignored."""
    optimizer_type = find_component(Optimizer, name)
    if optimizer_type is None:
        known_names = get_components(Optimizer)
        hint = suggest_name(str(name), known_names) or f"use one of {', '.join(known_names)}"
        raise UserError(f"there is no optimiser `{name}`: {hint}")
    settings: dict[str, Any] = {}
    if learning_rate is None:
        settings["backbone_rate_scale"] = BACKBONE_RATE_SCALE
    else:
        check_scalar(learning_rate, "learning_rate", Real, min_val=0, max_val=math.inf, include_boundaries="neither")
        settings["rate"] = learning_rate
    if momentum is None:
        momentum = _DEFAULT_MOMENTUM.get(optimizer_type.word)
    else:
        check_scalar(momentum, "momentum", Real, min_val=0, max_val=1, include_boundaries="left")
    if weight_decay is not None:
        check_scalar(weight_decay, "weight_decay", Real, min_val=0)
    field_names = {field.name for field in fields(optimizer_type)}
    for field_name, value in (("momentum", momentum), ("weight_decay", weight_decay)):
        if value is not None and field_name in field_names:
            settings[field_name] = value
    return optimizer_type(**settings)
