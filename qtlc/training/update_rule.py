"""The one update rule of all built-in optimisers, which both trainers apply, and the table of its coefficients."""

import numpy as np

from qtlc.ir.base.component import Tensor
from qtlc.ir.base.optimizer import Optimizer, UpdateRule

UPDATE_DTYPE = np.dtype([(name, np.float32) for name in ("learning_rate", *UpdateRule._fields)])
"""One optimiser step's learning rate, followed by the coefficients of its `UpdateRule`."""

_ONE = np.float32(1)
_HALF = np.float32(0.5)


def has_update_rule(optimizer: Optimizer) -> bool:
    """Return whether `optimizer` defines an `UpdateRule`. If not, it runs as a `torch.optim.Optimizer`."""
    rule = optimizer.update_rule(np.arange(1))
    if not isinstance(rule, UpdateRule | None):
        message = f"`update_rule` of the optimiser `{optimizer.word}` returned a {type(rule).__name__}"
        optimizer.raise_error(message, "return a `qtlc.components.UpdateRule`, or None to use `in_torch`")
    return rule is not None


def build_update_table(optimizer: Optimizer, steps: np.ndarray, learning_rates: np.ndarray) -> np.ndarray:
    """Return a record of `UPDATE_DTYPE` for each of the `steps`, counted from 0, and its entry of `learning_rates`.

    The coefficients are 0 for an `optimizer` that has no update rule.
    """
    rule = optimizer.update_rule(steps) or UpdateRule()
    table = np.zeros(len(steps), dtype=UPDATE_DTYPE)
    table["learning_rate"] = learning_rates
    for name, coefficient in rule._asdict().items():
        table[name] = coefficient
    return table


def apply_update_rule(
    weight: Tensor,
    gradient: Tensor,
    first_moment: Tensor,
    second_moment: Tensor,
    rate_multiplier: Tensor,
    learning_rate: float,
    rule: UpdateRule,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the new `weight`, `first_moment` and `second_moment` after one step along `gradient`.

    The numba trainer compiles this function for scalars, and the torch trainer calls it on whole tensors. The weight's
    learning rate is `learning_rate` times `rate_multiplier`.
    """
    gradient = gradient + rule.l2_penalty * weight
    second_moment = rule.second_moment_decay * second_moment + rule.second_moment_gain * gradient * gradient
    inverse_rms = (second_moment**_HALF * rule.rms_scale + rule.epsilon) ** -_ONE
    gradient_gain = rule.first_moment_gain + rule.scaled_gradient_gain * inverse_rms
    first_moment = rule.first_moment_decay * first_moment + gradient_gain * gradient
    moment_weight = rule.first_moment_weight + rule.scaled_first_moment_weight * inverse_rms
    direction = rule.gradient_weight * gradient + moment_weight * first_moment + rule.weight_decay * weight
    return weight - learning_rate * rate_multiplier * direction, first_moment, second_moment
