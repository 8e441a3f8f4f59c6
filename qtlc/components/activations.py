"""The activation functions, each in NumPy and in torch."""

import math
from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np

from qtlc.ir.base.arguments import one_of
from qtlc.ir.base.component import Tensor, ValueRange

ActivationFunction = Callable[[np.ndarray], np.ndarray]

_SATURATION_LEVEL = 0.98  # an output beyond this fraction of the way from the centre to a bound is saturated
_MAX_SATURATED_FRACTION = 0.9


def identity(values: np.ndarray) -> np.ndarray:
    """Return `values` unchanged."""
    return values


def relu(values: np.ndarray) -> np.ndarray:
    """Return the elementwise maximum of `values` and 0."""
    return np.maximum(values, 0)


def leaky_relu(values: np.ndarray) -> np.ndarray:
    """Return `values` with the negative elements multiplied by 0.01."""
    return np.maximum(values, 0.01 * values)


def tanh(values: np.ndarray) -> np.ndarray:
    """Return the elementwise hyperbolic tangent of `values`."""
    return np.tanh(values)


def sigmoid(values: np.ndarray) -> np.ndarray:
    """Return the elementwise logistic function of `values`, in a form that cannot overflow."""
    return (1 + np.tanh(values / 2)) / 2


def gelu(values: np.ndarray) -> np.ndarray:
    """Return the elementwise Gaussian error linear unit of `values`, without the tanh approximation."""
    return values * (1 + np.vectorize(math.erf)(values / math.sqrt(2))) / 2


class Activation(NamedTuple):
    """An activation function.

    Attributes:
        name: Its name in the language and in `torch.nn.functional`.
        in_numpy: Its NumPy implementation.
        bounds: The range of its outputs, if that is bounded on both sides.
    """

    name: str
    in_numpy: ActivationFunction
    bounds: ValueRange = None

    def in_torch(self, values: Tensor) -> Tensor:
        """Apply the activation to the tensor `values`."""
        import torch

        return values if self.in_numpy is identity else getattr(torch.nn.functional, self.name)(values)

    def diagnose_collapse(self, outputs: np.ndarray, location: str) -> str | None:
        """Return an explanation if the `outputs` of the stage at `location` are saturated or all zero."""
        if self.bounds:
            normalized_outputs = 2 * (outputs - self.bounds[0]) / np.ptp(self.bounds) - 1
            if (np.abs(normalized_outputs) > _SATURATION_LEVEL).mean() > _MAX_SATURATED_FRACTION:
                return f"the {self.name} of {location} is saturated; lower the rate, or `standardize` the features"
        if self.in_numpy is relu and not outputs.any():
            return f"every ReLU of {location} is dead; lower the rate, or use `leaky_relu`"
        return None


ACTIVATIONS = {
    activation.name: activation
    for activation in (
        Activation("identity", identity),
        Activation("relu", relu),
        Activation("leaky_relu", leaky_relu),
        Activation("tanh", tanh, (-1.0, 1.0)),
        Activation("sigmoid", sigmoid, (0.0, 1.0)),
        Activation("gelu", gelu),
    )
}
ActivationName = Annotated[str, one_of(tuple(ACTIVATIONS), "An activation.")]
