"""The executor in torch operations, for any device and for the tools that must observe every operation.

Constants are copied to the device when a function is built, so a call does not synchronize with the host.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch.utils.checkpoint import checkpoint

from qtlc.engine.executor import Executor
from qtlc.engine.planning.graph import SAMPLE
from qtlc.engine.planning.rotation_plan import RotationPlan
from qtlc.engine.planning.state_plan import StatePlan
from qtlc.engine.planning.tables import BatchTable, TapePlan
from qtlc.engine.planning.window_plan import CONSTANTS, WindowPlan
from qtlc.engine.torch_ops.amplitudes import normalize_rows
from qtlc.engine.torch_ops.constants import ConstantFactory
from qtlc.engine.torch_ops.derived_angles import DerivedAngles
from qtlc.engine.torch_ops.pauli import PauliFunction
from qtlc.engine.torch_ops.rotations import RotationFunction, concatenate_outputs
from qtlc.engine.torch_ops.state import StateFunction
from qtlc.engine.torch_ops.vjp import TensorFunction
from qtlc.ir.angles import Angle

MAX_SAVED_BYTES = 2 << 30  # above this, the backward pass recomputes the forward pass, one chunk at a time


@dataclass(frozen=True)
class TorchExecutor(Executor[TensorFunction]):
    """Builds functions of tensors that autograd differentiates.

    Attributes:
        device: The device of the arguments and of the constants.
        dtype: Their floating-point dtype.
        uses_plain_autograd: Whether to avoid custom autograd functions, checkpoints and checks of values, as tracers
            and higher derivatives require. Autograd then saves every intermediate state.
    """

    device: torch.device
    dtype: torch.dtype
    uses_plain_autograd: bool = False

    @property
    def constants(self) -> ConstantFactory:
        """The factory of constants for this device and dtype."""
        return ConstantFactory(self.device, self.dtype)

    def build_tape(self, plan: TapePlan) -> TensorFunction:
        function: TensorFunction
        if isinstance(plan, StatePlan):
            function = StateFunction(plan, self.constants)
            saved_count = plan.state_size * sum(len(copy) + len(plan.observables) for copy in plan.copies)
        elif isinstance(plan, RotationPlan):
            copy_functions = [
                RotationFunction(copy, plan.num_direct_inputs, self.constants, self.uses_plain_autograd)
                for copy in plan.copies
            ]
            function = concatenate_outputs(copy_functions)
            saved_count = sum((4 + len(copy.readouts)) << copy.bits for copy in plan.copies)
        else:
            function = PauliFunction(plan, self.constants)
            saved_count = sum(node.size for node in plan.nodes if node.flags & SAMPLE)
        if (
            self.uses_plain_autograd
        ):  # under `vmap` over the weights, tensors created like `samples` need its batch axis
            return lambda shared, samples: function(shared, samples + 0 * shared.sum())
        return self.limit_saved_memory(function, saved_count)

    def limit_saved_memory(self, function: TensorFunction, saved_count: int) -> TensorFunction:
        """Return `function` with checkpoints on large batches, if autograd saves `saved_count` values per sample."""

        def run_in_chunks(shared: torch.Tensor, samples: torch.Tensor) -> torch.Tensor:
            chunk_size = max(1, MAX_SAVED_BYTES // (2 * max(1, saved_count) * self.dtype.itemsize))
            if len(samples) <= chunk_size:
                return function(shared, samples)
            chunks = samples.split(chunk_size)
            return torch.cat([checkpoint(function, shared, chunk, use_reentrant=False) for chunk in chunks])

        return run_in_chunks

    def build_windows(self, plan: WindowPlan) -> TensorFunction:
        pass_plans = dict.fromkeys(pass_plan for pass_plan, _ in plan.passes)
        functions = {pass_plan: self.build_tape(pass_plan) for pass_plan in pass_plans}
        passes = [(pass_plan, self.constants.create_indices(sources)) for pass_plan, sources in plan.passes]
        constants = self.constants.create_values(CONSTANTS)
        output_columns = self.constants.create_indices(plan.outputs)

        def run_passes(shared: torch.Tensor, samples: torch.Tensor) -> torch.Tensor:
            store = torch.cat([constants.expand(len(samples), -1), samples[:, : plan.num_variables]], 1)
            for pass_plan, sources in passes:
                results = functions[pass_plan](shared, store[:, sources].flatten(0, 1))
                store = torch.cat([store, results.reshape(len(samples), len(sources) * pass_plan.num_outputs)], 1)
            return store[:, output_columns]

        return run_passes

    def add_tables(self, inner: TensorFunction, tables: Sequence[BatchTable]) -> TensorFunction:
        table_functions = [
            (table, self.build_tape(table.plan), self.constants.create_values(table.rows)) for table in tables
        ]

        def run_with_tables(shared: torch.Tensor, samples: torch.Tensor) -> torch.Tensor:
            variables = [shared]
            for (_, _, shape, is_transposed), function, rows in table_functions:
                entries = function(shared, rows)
                entries = entries.T if is_transposed else entries.reshape(shape.rows, shape.columns)
                variables.append(torch.nn.functional.pad(entries, (0, shape.stride - shape.columns)).flatten())
            return inner(torch.cat(variables), samples)

        return run_with_tables

    def add_shared_angles(self, inner: TensorFunction, angles: Sequence[Angle], weight_count: int) -> TensorFunction:
        derived = DerivedAngles(angles, self.device)
        return lambda weights, rows: inner(derived.append_angles(weights, weights, rows), rows)

    def add_sample_angles(
        self, inner: TensorFunction, angles: Sequence[Angle], input_offset: int, row_width: int
    ) -> TensorFunction:
        derived = DerivedAngles(angles, self.device)
        return lambda weights, rows: inner(weights, derived.append_angles(rows, weights, rows[:, input_offset:]))

    def add_normalization(self, inner: TensorFunction) -> TensorFunction:
        return lambda weights, rows: inner(weights, normalize_rows(rows, checks_norms=not self.uses_plain_autograd))
