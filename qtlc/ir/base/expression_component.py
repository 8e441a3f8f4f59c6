"""The base class of the components that evaluate expressions from a spec: `compute` and the written losses."""

from abc import abstractmethod
from functools import cached_property
from typing import NoReturn

from qtlc.ir.base.component import Component
from qtlc.ir.expressions import (
    ExpressionProgram,
    ExpressionTree,
    compile_expressions,
)

NON_FINITE_HINT = "keep the operands of `log`, `sqrt`, `/`, `^` and `exp` in range, as in `log(max(x, 1e-7))`"


class ExpressionComponent(Component):
    """A component whose computation is a list of expressions. It reports a non-finite result at its source line."""

    @property
    @abstractmethod
    def expressions(self) -> tuple[ExpressionTree, ...]:
        """The expression of each output."""

    @cached_property
    def program(self) -> ExpressionProgram:
        """The compiled form of `expressions`."""
        return compile_expressions(self.expressions)

    def raise_non_finite_error(self) -> NoReturn:
        """Raise the `SpecError` for a value or a gradient of the expressions that is infinite or NaN."""
        self.raise_error(
            f"this `{self.word}` gives a value or a gradient that is not finite",
            NON_FINITE_HINT,
        )
