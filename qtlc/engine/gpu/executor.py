"""The executor for a CUDA device. State vectors run in fused kernels, and other plans in torch operations."""

from dataclasses import dataclass
from functools import cached_property

import torch

from qtlc.engine.gpu.program import RotationProgram
from qtlc.engine.planning.gpu_costs import MAX_CHUNK_BYTES, is_fused
from qtlc.engine.planning.rotation_plan import CopyPlan, RotationPlan
from qtlc.engine.planning.state_plan import StatePlan
from qtlc.engine.planning.state_rotations import convert_to_rotations
from qtlc.engine.planning.tables import TapePlan
from qtlc.engine.torch_ops.constants import ConstantFactory
from qtlc.engine.torch_ops.executor import TorchExecutor
from qtlc.engine.torch_ops.rotations import RotationFunction, StateReader, concatenate_outputs, resize_state
from qtlc.engine.torch_ops.state import embed_amplitudes
from qtlc.engine.torch_ops.vjp import AutogradContext, TensorFunction


@dataclass(frozen=True)
class TritonExecutor(TorchExecutor):
    """Runs the plans for which `is_fused` is true in Triton kernels, and all others as torch operations."""

    def build_tape(self, plan: TapePlan) -> TensorFunction:
        if isinstance(plan, StatePlan) and is_fused(plan):
            return self._build_state_tape(plan)
        if isinstance(plan, RotationPlan) and is_fused(plan):
            return concatenate_outputs([self._build_copy(copy, plan.num_direct_inputs) for copy in plan.copies])
        return super().build_tape(plan)

    def _build_copy(self, copy: CopyPlan, direct_input_count: int) -> TensorFunction:
        """Return the function of one copy. A table product or a distribution follows the kernels, in torch."""
        if copy.measures_words:
            return _FusedCopy(copy, direct_input_count, self.constants)
        state_bits = copy.table.columns.bit_length() - 1 if copy.table else copy.bits
        apply_rotations = _FusedCopy(CopyPlan(copy.steps, (), state_bits), direct_input_count, self.constants)
        read_state = StateReader(copy, self.constants)
        shared_count = copy.table.offset if copy.table else None
        saved_count = (2 + len(copy.readouts)) << copy.bits
        return self.limit_saved_memory(
            lambda shared, rows: read_state(shared, apply_rotations(shared[:shared_count], rows)), saved_count
        )

    def _build_state_tape(self, plan: StatePlan) -> TensorFunction:
        function = self.build_tape(convert_to_rotations(plan))

        def run_as_rotations(shared: torch.Tensor, samples: torch.Tensor) -> torch.Tensor:
            if plan.amplitudes:
                samples = torch.cat(
                    [embed_amplitudes(plan, samples).flatten(1), samples[:, plan.num_direct_inputs :]], 1
                )
            outputs = function(shared, samples)
            return outputs[:, ::2] if plan.is_real and not plan.observables else outputs

        return run_as_rotations


class _FusedCopy:
    """A `TensorFunction` that returns the expectations of the words of `copy`, or its final state if it has none."""

    def __init__(self, copy: CopyPlan, direct_input_count: int, constants: ConstantFactory) -> None:
        self._copy = copy
        self._direct_input_count = direct_input_count
        self._constants = constants
        self.program = program = RotationProgram(copy.steps, copy.words, copy.bits, direct_input_count, constants)
        sample_bytes = ((2 << program.state_bits) + 4 * program.step_count) * constants.dtype.itemsize
        self.chunk_size = max(1, MAX_CHUNK_BYTES // sample_bytes)

    def __call__(self, shared: torch.Tensor, samples: torch.Tensor) -> torch.Tensor:
        return _FusedRotations.apply(shared.contiguous(), samples.contiguous(), self)

    @cached_property
    def plain_function(self) -> TensorFunction:
        """The same function in torch operations, for higher derivatives."""
        return RotationFunction(self._copy, self._direct_input_count, self._constants, uses_plain_autograd=True)

    def compute_outputs(self, state: torch.Tensor) -> torch.Tensor:
        """Return the outputs for the final `state`, which has shape (samples, 2^program.state_bits)."""
        return self.program.measure_words(state) if self._copy.readouts else state[:, : 1 << self._copy.bits].clone()

    def initialize_adjoint(self, state: torch.Tensor, grad_outputs: torch.Tensor) -> torch.Tensor:
        """Return the gradient of the final `state` as a new tensor, from the gradient of the outputs."""
        if self._copy.readouts:
            return self.program.initialize_adjoint(state, grad_outputs.contiguous())
        return resize_state(grad_outputs, state.shape[1]).clone(memory_format=torch.contiguous_format)


class _FusedRotations(torch.autograd.Function):
    """Connects a `_FusedCopy` to autograd.

    The backward pass overwrites the saved state. It therefore recomputes the state if it runs a second time, and also
    if the batch is split into chunks.
    """

    @staticmethod
    def forward(ctx: AutogradContext, shared: torch.Tensor, samples: torch.Tensor, copy: _FusedCopy) -> torch.Tensor:
        ctx.save_for_backward(shared, samples)
        ctx.copy = copy
        ctx.forward_results = None
        with torch.cuda.device_of(samples):
            if len(samples) <= copy.chunk_size:
                ctx.forward_results = copy.program.run_forward(shared, samples)
                return copy.compute_outputs(ctx.forward_results[0])
            chunks = samples.split(copy.chunk_size)
            return torch.cat([copy.compute_outputs(copy.program.run_forward(shared, chunk)[0]) for chunk in chunks])

    @staticmethod
    def backward(ctx: AutogradContext, grad_outputs: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        shared, samples = ctx.saved_tensors
        copy = ctx.copy
        if torch.is_grad_enabled():  # the gradient will be differentiated again, so autograd must record it
            return *torch.func.vjp(copy.plain_function, shared, samples)[1](grad_outputs), None
        program = copy.program
        grad_shared = None
        grad_samples = []
        with torch.cuda.device_of(samples):
            for start in range(0, max(1, len(samples)), copy.chunk_size):
                chunk = slice(start, start + copy.chunk_size)
                state, coefficients = ctx.forward_results or program.run_forward(shared, samples[chunk])
                ctx.forward_results = None
                adjoint = copy.initialize_adjoint(state, grad_outputs[chunk])
                step_gradients = program.run_backward(state, adjoint, coefficients)
                if ctx.needs_input_grad[0]:
                    gradient = program.compute_shared_gradient(step_gradients, len(shared))
                    grad_shared = gradient if grad_shared is None else grad_shared + gradient
                if ctx.needs_input_grad[1]:
                    grad_samples.append(program.compute_sample_gradients(step_gradients, adjoint, samples.shape[1]))
                del state, adjoint  # free both before the next chunk allocates
        return grad_shared, torch.cat(grad_samples) if grad_samples else None, None
