"""The `activation` stage."""

from collections.abc import Mapping

import numpy as np

from qtlc.components.activations import ACTIVATIONS, ActivationFunction, ActivationName
from qtlc.ir.base.component import Arrays, NumpyCall, Shape, Tensor, ValueRange
from qtlc.ir.base.stage import FusedLayer, Stage


class ActivationStage(Stage):
    """Applies an activation `function` to every value."""

    word = "activation"

    function: ActivationName

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def forward(self, batch: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
        return ACTIVATIONS[self.function].in_torch(batch)

    def in_numpy(self) -> NumpyCall:
        return NumpyCall(apply_activation, activation=ACTIVATIONS[self.function].in_numpy)

    def to_fused(self) -> FusedLayer:
        return FusedLayer(self.function)

    def infer_output_range(self, input_range: ValueRange) -> ValueRange:
        return ACTIVATIONS[self.function].bounds

    def diagnose_collapse(self, inputs: np.ndarray, outputs: np.ndarray, location: str) -> str | None:
        return ACTIVATIONS[self.function].diagnose_collapse(outputs, location)


def apply_activation(batch: np.ndarray, _: Arrays, activation: ActivationFunction) -> np.ndarray:
    """Return `activation(batch)`."""
    return activation(batch)
