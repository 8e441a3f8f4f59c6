"""The `identity` head."""

from qtlc.components.heads.linear import Linear, from_logits, pad_logits, return_outputs
from qtlc.diagnostics import format_count
from qtlc.ir.base.component import NumpyCall, Shape, Tensor, width_of
from qtlc.ir.base.head import DescendedHead, Head
from qtlc.ir.base.stage import Stage
from qtlc.ir.circuit import Circuit


class Identity(DescendedHead):
    """A head without weights, for which the last stage's outputs are the logits or the predictions. With two classes
    and one output, a positive output predicts the second class. With one output for each class, the largest wins. In
    regression, the outputs are the targets in their own units. As an activation, `identity` changes nothing."""

    word = "identity"
    fused_input = "logits"
    predicts_quantities = True
    standardizes_targets = False

    def check_input(self, last_stage: Stage | Circuit | None, shape: Shape, num_classes: int | None) -> None:
        if not (num_classes == 2 and width_of(shape) == 1):
            self.check_regression_input(shape, num_classes)

    def check_regression_input(self, shape: Shape, target_count: int | None) -> None:
        output_count = width_of(shape)
        if output_count is not None and target_count is not None and output_count != target_count:
            message = (
                f"`head identity` receives {format_count(output_count, 'value')}, "
                f"and needs one for each of the {target_count} classes or targets"
            )
            self.raise_error(message, f"put `dense {target_count}` before it, or use `head linear`")

    def last_layer(self, num_classes: int) -> None:
        return None

    def compute_logits(self, outputs: Tensor, num_classes: int) -> Tensor:
        return pad_logits(outputs, num_classes)

    def decision(self, num_classes: int) -> NumpyCall:
        return NumpyCall(from_logits, num_classes=num_classes)

    def estimate(self) -> NumpyCall:
        return NumpyCall(return_outputs)

    def to_classical(self) -> Head:
        return Linear(layer=self.layer, span=self.span)
