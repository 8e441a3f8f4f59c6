"""The loss that a spec writes as an expression in one sample's outputs and target."""

from typing import ClassVar

import numpy as np

from qtlc.diagnostics import format_count
from qtlc.ir.base.expression_component import ExpressionComponent
from qtlc.ir.base.loss import CircuitLoss, ClassLoss
from qtlc.ir.expressions import ExpressionTree


class SampleLoss(ExpressionComponent):
    """The weighted sum of a model's `per_sample` losses, and of any class losses on the same outputs.

    Attributes:
        expression: One sample's loss, in which `Input` is an output and `Parameter` is a column of the targets.
        stage_index: The negative index of the stage whose outputs it reads, or None for the head's last layer. The
            weights after that stage are trained afterwards by the head's default loss, as after a `CircuitLoss`.
        class_losses: The weight and the loss of each other term. There are none unless `stage_index` is None.
    """

    word = "per_sample"
    fused_name: ClassVar[str | None] = "expression"

    expression: ExpressionTree
    stage_index: int | None = None
    class_losses: tuple[tuple[float, ClassLoss], ...] = ()

    @property
    def expressions(self) -> tuple[ExpressionTree, ...]:
        return (self.expression,)

    @property
    def trains_head_by_cross_entropy(self) -> bool:
        """Whether the head is left to the default loss, because this loss reads an earlier stage."""
        return self.stage_index is not None

    def targets(self, num_classes: int) -> np.ndarray:
        """Return the value of `target` for each class, which is its index, with shape (classes, 1)."""
        return np.arange(num_classes, dtype=np.float64)[:, None]

    def build_regression_targets(self, values: np.ndarray) -> np.ndarray:
        """Return the value of `target` for each sample: its standardized `values`, of shape (samples, targets)."""
        return values

    def check_class_count(self, class_count: int) -> None:
        """Raise `SpecError` if one of `class_losses` cannot train `class_count` classes."""
        for _, loss in self.class_losses:
            loss.check_class_count(class_count)

    def check_regression_support(self) -> None:
        """Raise `SpecError` if one of `class_losses` needs classes."""
        for _, loss in self.class_losses:
            loss.check_regression_support()

    def check_sizes(self, output_count: int | None, target_count: int | None) -> None:
        """Raise `SpecError` unless the expression fits a sample's `output_count` outputs and `target_count` targets.

        A count is None while it is unknown. An expression that reads any target must read the last one.
        """
        read_output_count = self.program.count_elements("input")
        if output_count is not None and read_output_count > output_count:
            message = f"this loss reads `output[{read_output_count - 1}]`"
            hint = "`output` holds the outputs of the stage or the head above the `loss` statement"
            self.raise_error(f"{message}, and is given {format_count(output_count, 'output')}", hint)
        read_target_count = self.program.count_elements("target")
        if target_count is not None and read_target_count not in (0, target_count):
            message = f"this loss reads {format_count(read_target_count, 'target')}, and a sample has {target_count:,}"
            hint = "a class index is `target`; several regression targets are `target[0]`, `target[1]` and so on"
            self.raise_error(message, hint)


Loss = ClassLoss | CircuitLoss | SampleLoss
"""Any loss of a model."""
