"""The `scale` stage."""

from collections.abc import Mapping

import numpy as np

from qtlc.ir.base.arguments import Number
from qtlc.ir.base.component import Arrays, NumpyCall, Shape, Tensor, ValueRange
from qtlc.ir.base.stage import FusedLayer, Stage


class Scale(Stage):
    """Multiplies every value by the constant `factor`."""

    word = "scale"

    factor: Number

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def forward(self, batch: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
        return batch * self.factor

    def in_numpy(self) -> NumpyCall:
        return NumpyCall(apply_scale, factor=self.factor)

    def to_fused(self) -> FusedLayer:
        return FusedLayer(factor=self.factor)

    def infer_output_range(self, input_range: ValueRange) -> ValueRange:
        if input_range is None:
            return None
        bounds = [bound * self.factor for bound in input_range]
        return min(bounds), max(bounds)


def apply_scale(batch: np.ndarray, _: Arrays, factor: float) -> np.ndarray:
    """Return `batch` multiplied by `factor`."""
    return batch * factor
