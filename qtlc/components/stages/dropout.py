"""The `dropout` stage."""

from collections.abc import Mapping

from qtlc.ir.base.arguments import Fraction
from qtlc.ir.base.component import Module, Shape, Tensor, ValueRange
from qtlc.ir.base.stage import FusedDropout, Stage


class Dropout(Stage):
    """During training, sets each value to 0 with this `probability` and rescales the others."""

    word = "dropout"
    is_random = True

    probability: Fraction = 0.5

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def forward(self, batch: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
        return batch

    def build_module(self, tensors: dict[str, Tensor]) -> Module:
        import torch

        return torch.nn.Dropout(self.probability)

    def to_fused(self) -> FusedDropout:
        return FusedDropout(self.probability)

    def in_numpy(self) -> None:
        return None

    def infer_output_range(self, input_range: ValueRange) -> ValueRange:
        return input_range
