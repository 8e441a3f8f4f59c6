"""The interface between a plan and the code that runs it on a device."""

from collections.abc import Sequence
from typing import Protocol

from qtlc.engine.planning.tables import BatchTable, TapePlan
from qtlc.engine.planning.window_plan import WindowPlan
from qtlc.ir.angles import Angle


class Executor[Function](Protocol):
    """Builds differentiable functions of the shared variables and a batch of rows.

    A `Function` takes the shared variables, shape (variables,), and the rows, shape (samples, columns), and computes
    the outputs, shape (samples, outputs). Each executor chooses its array type and how it provides gradients.
    `PlanRunner.build_function` composes the functions in the same order for every executor. Each `add_` method returns
    a function that transforms its arguments and then calls `inner`.
    """

    def build_tape(self, plan: TapePlan) -> Function:
        """Return the function that runs a Pauli network, a state-vector plan or a rotation plan."""

    def build_windows(self, plan: WindowPlan) -> Function:
        """Return the function that runs the passes of a truncated simulation."""

    def add_tables(self, inner: Function, tables: Sequence[BatchTable]) -> Function:
        """Compute `tables` from the shared variables, and append their entries to those variables."""

    def add_shared_angles(self, inner: Function, angles: Sequence[Angle], weight_count: int) -> Function:
        """Evaluate `angles`, which depend only on the `weight_count` weights, and append them to the weights."""

    def add_sample_angles(
        self, inner: Function, angles: Sequence[Angle], input_offset: int, row_width: int
    ) -> Function:
        """Evaluate `angles` for each row of `row_width` columns, and append them. Input 0 is column `input_offset`."""

    def add_normalization(self, inner: Function) -> Function:
        """Scale each row to unit norm. A call raises `UserError` for a row of zeros."""
