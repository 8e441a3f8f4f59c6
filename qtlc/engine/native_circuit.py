"""A circuit on the native engine as a differentiable function of torch tensors, with or without noise."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from qtlc.diagnostics import UserError
from qtlc.engine.array_circuit import ArrayCircuit, PrefixSplit, needs_torch
from qtlc.engine.bound_calls import BoundCall, BoundPullback, CallBuffers, Pullback
from qtlc.engine.cpu.vjp import VjpFunction
from qtlc.engine.dispatch import run_on_tensors
from qtlc.engine.planning.graph import SAMPLE, TRAINED
from qtlc.engine.planning.planner import Lowering
from qtlc.engine.runner import PlanRunner
from qtlc.engine.torch_ops.amplitudes import compute_pauli_components
from qtlc.engine.torch_ops.readout import NoisyReadout
from qtlc.engine.torch_ops.vjp import TensorVjpFunction, compute_array_vjp, compute_autograd_vjp
from qtlc.engine.tracing import is_tracing
from qtlc.ir.circuit import Circuit
from qtlc.ir.devices import Channel

_ARRAY_DTYPES: dict[torch.dtype, np.dtype] = {torch.float32: np.dtype(np.float32), torch.float64: np.dtype(np.float64)}


class NativeCircuit(ArrayCircuit):
    """Runs any circuit on tensors, on the device of its inputs and with support for autograd.

    Args:
        circuit: The circuit to run.
        dtype: torch.float32 or torch.float64. Weights and inputs of another dtype are converted.
        noise: The channels that follow its gates.
        readout: The probability that each measured bit is flipped.
        lowering: The simulation method to use, or None for the cheapest at each batch size.

    Raises:
        UserError: If `dtype` is not supported.
    """

    def __init__(
        self,
        circuit: Circuit,
        dtype: torch.dtype = torch.float32,
        noise: tuple[Channel, ...] = (),
        readout: float = 0.0,
        lowering: Lowering | None = None,
    ) -> None:
        if dtype not in _ARRAY_DTYPES:
            raise UserError(f"the native back end computes in torch.float32 or torch.float64, not {dtype}")
        super().__init__(circuit, _ARRAY_DTYPES[dtype], noise, lowering)
        self.dtype = dtype
        self._input_dtype = dtype.to_complex() if circuit.amplitudes and circuit.amplitudes.is_complex else dtype
        self._readout = NoisyReadout(circuit, readout) if readout else None
        # An explicit lowering may be in the Pauli basis, which requires amplitudes to be converted.
        self._needs_torch = needs_torch(circuit, noise, readout) or bool(lowering and circuit.reads_amplitudes)

    def __call__(self, weights: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
        """Return the outputs, shape (samples, outputs), for `weights` (weights,) and `inputs` (samples, inputs)."""
        runner = self.get_runner(int(inputs.shape[0]), inputs.is_cuda and not is_tracing())
        if weights.dtype is inputs.dtype is self.dtype and not self._needs_torch:
            return run_on_tensors(runner, weights, inputs)
        return self._run_with_readout(runner, weights, self._convert_inputs(runner, inputs))

    def compute_outputs(self, weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        return self(torch.from_numpy(weights), torch.from_numpy(inputs)).numpy()

    def compute_vjp(
        self, weights: np.ndarray, inputs: np.ndarray, needs_input_gradient: bool
    ) -> tuple[np.ndarray, VjpFunction]:
        if self._needs_torch:
            return compute_array_vjp(self, weights, inputs, needs_input_gradient)
        return super().compute_vjp(weights, inputs, needs_input_gradient)

    def bind_time_steps(self, step_buffers: Sequence[CallBuffers], needs_weight_gradient: bool) -> list[BoundCall]:
        if self._needs_torch:
            return [BoundPullback(self.compute_vjp, buffers) for buffers in step_buffers]
        return super().bind_time_steps(step_buffers, needs_weight_gradient)

    def compute_tensor_vjp(self, weights: torch.Tensor, inputs: torch.Tensor) -> tuple[torch.Tensor, TensorVjpFunction]:
        """Return the outputs and their VJP function, like `compute_vjp` for tensors. On a CPU it bypasses autograd."""
        if self._needs_torch or not inputs.is_cpu:
            return compute_autograd_vjp(self, weights, inputs)
        needs_input_gradient = inputs.requires_grad
        rows = inputs.numpy(force=True)
        gradient_flags = TRAINED | SAMPLE if needs_input_gradient else TRAINED
        outputs, array_vjp = self.get_runner(len(rows)).run(weights.numpy(force=True), rows, gradient_flags)

        def compute_gradients(grad_outputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
            grad_weights, grad_inputs = array_vjp(grad_outputs.numpy(force=True))
            return torch.from_numpy(grad_weights), torch.from_numpy(grad_inputs) if needs_input_gradient else None

        return torch.from_numpy(outputs), compute_gradients

    def compute_prefix(self, split: PrefixSplit, weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        return self.run_prefix(split, torch.from_numpy(weights), torch.from_numpy(inputs)).numpy()

    def get_suffix_pullback(self, split: PrefixSplit) -> Pullback:
        if self._readout:
            return partial(compute_array_vjp, partial(self.run_suffix, split))
        return split.suffix.compute_vjp

    @torch.no_grad()
    def run_prefix(self, split: PrefixSplit, weights: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
        """Return the values to cache for `split`, shape (samples, split.cached_width), on the device of `inputs`."""
        rows = self._convert_inputs(split.prefix, inputs)
        outputs = run_on_tensors(split.prefix, weights.to(self.dtype), rows)
        return torch.cat([outputs, rows], 1) if split.suffix.plan.reads_inputs else outputs

    def run_suffix(self, split: PrefixSplit, weights: torch.Tensor, cached: torch.Tensor) -> torch.Tensor:
        """Return the outputs of the circuit, shape (samples, outputs), from `cached`, the result of `run_prefix`."""
        return self._run_with_readout(split.suffix, weights, cached.to(self.dtype))

    def _run_with_readout(self, runner: PlanRunner, weights: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        outputs = run_on_tensors(runner, weights if weights.dtype is self.dtype else weights.to(self.dtype), rows)
        return self._readout(outputs) if self._readout else outputs

    def _convert_inputs(self, runner: PlanRunner, inputs: torch.Tensor) -> torch.Tensor:
        """Validate `inputs` and return them as the real rows that `runner` reads."""
        circuit = self.circuit
        if inputs.dtype is not self._input_dtype:
            inputs = inputs.to(self._input_dtype)
        if circuit.bit_inputs and not is_tracing():
            bits = inputs[:, circuit.bit_inputs]
            if (bits * (1 - bits)).any():
                raise UserError("`encode basis` takes inputs that are 0 or 1; for other numbers use `encode angle(ry)`")
        if circuit.amplitudes and runner.takes_pauli_components:
            return compute_pauli_components(inputs, circuit.amplitudes, checks_norms=not is_tracing())
        return torch.view_as_real(inputs.resolve_conj()).flatten(1) if inputs.is_complex() else inputs
