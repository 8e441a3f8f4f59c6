"""The base class of optimizers, and the parameterized update rule that the built-in ones share."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from qtlc.ir.base.arguments import Positive
from qtlc.ir.base.component import Component, Tensor
from qtlc.ir.records import declare_added, declare_stored_as

BACKBONE_RATE_SCALE = 0.01  # applied to the default learning rate, which would destroy pretrained weights

Coefficient = float | np.ndarray
"""A constant, or an array with a value for each step."""


class UpdateRule(NamedTuple):
    """The coefficients of the update that both trainers implement. Each is a constant or has a value for each step.

    With a weight `w`, its gradient `g`, and moments `m` and `v` that start at 0, one step computes:

    ```text
    g = g + l2_penalty * w
    v = second_moment_decay * v + second_moment_gain * g * g
    s = 1 / (rms_scale * sqrt(v) + epsilon)
    m = first_moment_decay * m + (first_moment_gain + scaled_gradient_gain * s) * g
    d = gradient_weight * g + (first_moment_weight + scaled_first_moment_weight * s) * m + weight_decay * w
    w = w - rate * d
    ```

    Every coefficient defaults to 0. `s` is always computed, so a rule that does not use it sets `epsilon=1`.

    Examples:
        Plain gradient descent:

        >>> UpdateRule(gradient_weight=1, epsilon=1).first_moment_decay
        0.0
    """

    l2_penalty: Coefficient = 0.0
    weight_decay: Coefficient = 0.0
    second_moment_decay: Coefficient = 0.0
    second_moment_gain: Coefficient = 0.0
    rms_scale: Coefficient = 0.0
    epsilon: Coefficient = 0.0
    first_moment_decay: Coefficient = 0.0
    first_moment_gain: Coefficient = 0.0
    scaled_gradient_gain: Coefficient = 0.0
    gradient_weight: Coefficient = 0.0
    first_moment_weight: Coefficient = 0.0
    scaled_first_moment_weight: Coefficient = 0.0


class Optimizer(Component):
    """An optimization algorithm, which a spec names in `train ..., optimizer=`.

    A subclass defines `update_rule` or `in_torch`. With only `in_torch`, models train through torch.

    Attributes:
        needs_gradients: Whether it reads gradients. One that does not can train on a named device.
        is_full_batch: Whether every step reads all training samples, whatever `batch=` is.
        rate: The learning rate, which is the first argument in a spec.
        backbone_rate_scale: The factor on `rate` for a pretrained stage. qtlc sets it to 0.01 if no rate is stated.
        spsa_perturbation: The perturbation of the SPSA estimates that replace exact gradients, or None.
    """

    needs_gradients: ClassVar[bool] = True
    is_full_batch: ClassVar[bool] = False

    rate: Positive = 0.01
    backbone_rate_scale: float = declare_stored_as("backbone_share", default=1.0, kw_only=True)
    spsa_perturbation: float | None = declare_added(default=None, kw_only=True)

    @property
    def perturbation_size(self) -> float | None:
        """The step of the central difference by which SPSA estimates gradients, or None."""
        return self.spsa_perturbation

    @property
    def uses_exact_gradients(self) -> bool:
        """Whether it reads gradients from backpropagation or the parameter-shift rule."""
        return self.needs_gradients and self.perturbation_size is None

    def update_rule(self, steps: np.ndarray) -> UpdateRule | None:
        """Express the optimizer as coefficients of the built-in update.

        Args:
            steps: The indices of consecutive optimizer steps, counted from 0, of shape (steps,).

        Returns:
            The coefficients for those steps, or None to have `in_torch` used.
        """
        return None

    def in_torch(self, parameters: list[Tensor]) -> Any:
        """Create the optimizer in torch.

        Args:
            parameters: The tensors to optimize.

        Returns:
            A `torch.optim.Optimizer` with the learning rate `self.rate`.
        """
        raise NotImplementedError(f"`{self.word}` has neither `update_rule` nor `in_torch`")


class SolverSettings(NamedTuple):
    """The arguments of `scipy.optimize.minimize` for one fit.

    Attributes:
        method: The solver's name in SciPy.
        options: Its options.
        limit_status: The status with which it reports that it reached the iteration limit.
        setup_evaluation_count: The evaluations that a gradient-free solver makes before its first iteration.
    """

    method: str
    options: Mapping[str, float]
    limit_status: int
    setup_evaluation_count: int = 0


class FullBatchOptimizer(Optimizer):
    """A solver from SciPy, which minimizes the loss over all training samples and has its own convergence test.

    Attributes:
        max_weight_count: The largest number of trainable weights that it accepts, or None for no limit.
    """

    is_full_batch = True
    max_weight_count: ClassVar[int | None] = None

    @abstractmethod
    def configure_solver(self, iteration_limit: int, weight_count: int) -> SolverSettings:
        """Return the solver's settings for at most `iteration_limit` iterations on `weight_count` variables."""

    def check_weight_count(self, weight_count: int) -> None:
        """Raise `SpecError` if `weight_count` exceeds `max_weight_count`."""
        if self.max_weight_count is not None and weight_count > self.max_weight_count:
            message = f"`{self.word}` can train at most {self.max_weight_count:,} weights, not {weight_count:,}"
            self.raise_error(message, "`freeze` some layers, or use another optimiser")
