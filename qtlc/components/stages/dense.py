"""The `dense` stage."""

from collections.abc import Mapping

import numpy as np

from qtlc.components.activations import ACTIVATIONS, ActivationFunction, ActivationName, identity
from qtlc.components.stages.affine import AffineStage
from qtlc.ir.base.arguments import Size
from qtlc.ir.base.component import Arrays, NumpyCall, Shape, Tensor, ValueRange, width_of
from qtlc.ir.base.stage import FusedLayer, WeightShapes


class Dense(AffineStage):
    """A fully connected layer with `width` outputs, followed by `activation`. It flattens its input. `bias=false`
    removes the bias. `init` and `bias_init` replace torch's default initialiser, which is uniform within ±1/√fan-in.
    """

    word = "dense"

    width: Size
    activation: ActivationName = "identity"

    def output_shape(self, shape: Shape) -> Shape:
        return (self.width,)

    def weight_shapes(self, shape: Shape) -> WeightShapes:
        return self.build_weight_shapes((self.width, width_of(shape)))

    def forward(self, batch: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
        import torch

        sums = torch.nn.functional.linear(batch.flatten(1), weights["weight"], weights["bias"] if self.bias else None)
        return ACTIVATIONS[self.activation].in_torch(sums)

    def in_numpy(self) -> NumpyCall:
        return NumpyCall(apply_dense, activation=ACTIVATIONS[self.activation].in_numpy)

    def to_fused(self) -> FusedLayer:
        return FusedLayer(self.activation)

    def infer_output_range(self, input_range: ValueRange) -> ValueRange:
        return ACTIVATIONS[self.activation].bounds

    def diagnose_collapse(self, inputs: np.ndarray, outputs: np.ndarray, location: str) -> str | None:
        return ACTIVATIONS[self.activation].diagnose_collapse(outputs, location)

    def get_signature(self) -> str:
        return self.format_signature(str(self.width))


def apply_dense(batch: np.ndarray, weights: Arrays, activation: ActivationFunction = identity) -> np.ndarray:
    """Flatten each sample of `batch`, apply the affine map in `weights`, and then apply `activation`."""
    return activation(batch.reshape(len(batch), -1) @ weights["weight"].T + weights.get("bias", 0))
