"""Composes the parts of a plan into one differentiable function, for any executor."""

from functools import cached_property

import numpy as np

from qtlc.analysis.variables import VariableTable
from qtlc.engine.cpu.executor import CpuExecutor
from qtlc.engine.cpu.vjp import ForwardFunction, VjpFunction
from qtlc.engine.executor import Executor
from qtlc.engine.planning.graph import SAMPLE, TRAINED
from qtlc.engine.planning.pauli_plan import PauliPlan
from qtlc.engine.planning.planner import Plan
from qtlc.engine.planning.tables import TablePlan
from qtlc.engine.planning.window_plan import WindowPlan


class PlanRunner:
    """One plan as a differentiable function of NumPy arrays. `dispatch.run_on_tensors` runs it on tensors.

    The row of a sample holds the plan's direct inputs, such as amplitudes or a cached prefix. The circuit's inputs
    follow if the plan reads them.

    Args:
        plan: The plan to run.
        table: The variables of the circuit, including its derived angles.
        dtype: float32 or float64.
        takes_amplitudes: Whether the direct inputs describe an initial state that the user supplies.

    Attributes:
        plan: The plan to run.
        normalizes_rows: Whether the rows are amplitudes, which the runner scales to unit norm.
        takes_pauli_components: Whether the caller must convert amplitudes to the Pauli components of a density matrix.
        shared_angles: The derived angles that depend only on weights.
        sample_angles: The derived angles that depend on inputs.
    """

    def __init__(self, plan: Plan, table: VariableTable, dtype: np.dtype, takes_amplitudes: bool) -> None:
        is_pauli = isinstance(plan.sample_plan if isinstance(plan, TablePlan) else plan, PauliPlan)
        self.plan = plan
        self.normalizes_rows = takes_amplitudes and not is_pauli
        self.takes_pauli_components = takes_amplitudes and is_pauli
        self.shared_angles = table.shared
        self.sample_angles = table.per_sample if plan.reads_inputs else []
        self._dtype = dtype
        self._weight_count = table.num_weights
        self._row_width = plan.num_direct_inputs + (table.num_inputs if plan.reads_inputs else 0)

    def run(self, weights: np.ndarray, rows: np.ndarray, gradient_flags: int) -> tuple[np.ndarray, VjpFunction]:
        """Run the plan on the CPU.

        Args:
            weights: Shape (weights,).
            rows: Shape (samples, columns).
            gradient_flags: `TRAINED` to request the gradient of `weights`, `SAMPLE` that of `rows`, both, or 0.

        Returns:
            The outputs, shape (samples, outputs), and the function that maps their gradient to the requested ones.

        Raises:
            ValueError: If a shape does not match the plan.
        """
        self.check_shapes(weights.shape, rows.shape)
        dtype = self._dtype
        return self._cpu_function(
            np.ascontiguousarray(weights, dtype), np.ascontiguousarray(rows, dtype), gradient_flags
        )

    def compute_vjp(
        self, weights: np.ndarray, rows: np.ndarray, needs_input_gradient: bool
    ) -> tuple[np.ndarray, VjpFunction]:
        """Call `run` with the flags for the gradient of `weights` and, if `needs_input_gradient`, that of `rows`."""
        return self.run(weights, rows, TRAINED | SAMPLE if needs_input_gradient else TRAINED)

    def check_shapes(self, weights_shape: tuple[int, ...], rows_shape: tuple[int, ...]) -> None:
        """Raise `ValueError` unless both shapes match the plan. The kernels check no bounds."""
        if weights_shape != (self._weight_count,) or len(rows_shape) != 2 or rows_shape[1] < self._row_width:
            raise ValueError(
                f"expected {self._weight_count} weights and rows of {self._row_width} columns, "
                f"but got the shapes {weights_shape} and {rows_shape}"
            )

    def build_function[Function](self, executor: Executor[Function]) -> Function:
        """Return the function from the weights and the rows to the outputs, as `executor` implements it."""
        plan = self.plan
        if isinstance(plan, TablePlan):
            function = executor.add_tables(executor.build_tape(plan.sample_plan), plan.tables)
        elif isinstance(plan, WindowPlan):
            function = executor.build_windows(plan)
        else:
            function = executor.build_tape(plan)
        if self.shared_angles:
            function = executor.add_shared_angles(function, self.shared_angles, self._weight_count)
        if self.sample_angles:
            function = executor.add_sample_angles(function, self.sample_angles, plan.num_direct_inputs, self._row_width)
        return executor.add_normalization(function) if self.normalizes_rows else function

    @cached_property
    def _cpu_function(self) -> ForwardFunction:
        """Built on first use, because building it compiles kernels that a run on another device does not need."""
        return self.build_function(CpuExecutor(self._dtype))
