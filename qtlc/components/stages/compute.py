"""The stage that a `compute` statement defines."""

from collections.abc import Mapping, Sequence

import numpy as np

from qtlc.components.expression_evaluation import evaluate_in_torch
from qtlc.diagnostics import UserError, format_count
from qtlc.ir.base.component import Arrays, NumpyCall, Shape, Tensor, width_of
from qtlc.ir.base.expression_component import NON_FINITE_HINT, ExpressionComponent
from qtlc.ir.base.stage import FusedExpression, Stage, WeightShapes
from qtlc.ir.expressions import ExpressionTree, run_expression_program
from qtlc.ir.layers import Initializer


class Compute(Stage, ExpressionComponent):
    """A stage whose `outputs` are expressions in its flattened inputs and in one weight for each of `initializers`."""

    word = "compute"

    outputs: tuple[ExpressionTree, ...]
    initializers: tuple[Initializer, ...] = ()

    @property
    def expressions(self) -> tuple[ExpressionTree, ...]:
        return self.outputs

    @property
    def has_weights(self) -> bool:  # type: ignore[override]
        """Whether its body declares weights."""
        return bool(self.initializers)

    def output_shape(self, shape: Shape) -> Shape:
        input_count = width_of(shape)
        read_count = self.program.count_elements("input")
        if input_count is not None and read_count > input_count:
            message = f"this `compute` reads `input[{read_count - 1}]`"
            self.raise_error(f"{message}, and is given {format_count(input_count, 'input')}")
        return (len(self.outputs),)

    def weight_shapes(self, shape: Shape) -> WeightShapes:
        return {"weights": (len(self.initializers),)} if self.initializers else {}

    def initialize_weights(self, shapes: WeightShapes, rng: np.random.Generator) -> Arrays:
        values = [
            initializer.transform_variate(rng.random(), rng.standard_normal()) for initializer in self.initializers
        ]
        return {"weights": np.array(values, dtype=np.float64)}

    def forward(self, batch: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
        return evaluate_in_torch(self, batch.flatten(1), {"weight": weights["weights"]} if self.has_weights else {})

    def to_fused(self) -> FusedExpression:
        return FusedExpression()

    def in_numpy(self) -> NumpyCall:
        return NumpyCall(
            apply_compute,
            instructions=tuple(map(tuple, self.program.instructions)),
            outputs=self.program.outputs,
            line=self.span.line if self.span else None,
        )


def apply_compute(
    batch: np.ndarray,
    arrays: Arrays,
    instructions: Sequence[tuple[str, int, int, float]],
    outputs: Sequence[int],
    line: int | None = None,
) -> np.ndarray:
    """Return the `outputs` of the `instructions` for each sample of `batch`. `line` is the stage's line in the spec."""
    variables = {"input": batch.reshape(len(batch), int(np.prod(batch.shape[1:]))), "weight": arrays.get("weights")}
    with np.errstate(all="ignore"):
        values = run_expression_program(instructions, outputs, variables, np)
    if not np.isfinite(values).all() and np.isfinite(batch).all():
        stage = f"the `compute` on line {line} of the spec" if line else "a `compute` stage"
        raise UserError(f"{stage} gives a value that is not finite; {NON_FINITE_HINT}")
    return values
