"""Evaluates a circuit by running its generated module on an SDK's simulator, with gradients for torch."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint

from qtlc.analysis.resources import count_gates
from qtlc.backends.adjoint import AdjointEvaluator
from qtlc.ir.circuit import Circuit
from qtlc.targets.binding import validate_input_vector
from qtlc.targets.dialects import get_dialect
from qtlc.targets.python_source import load_circuit_module

_MAX_SAVED_AMPLITUDES = 1 << 24  # for the backward pass, at 16 bytes each; larger batches are recomputed in chunks


class SdkEvaluator:
    """An `Evaluator` of `circuit` on the simulator of the SDK `backend`, differentiable in the weights and inputs.

    The SDK computes in double precision, and the outputs are converted to `dtype`.
    """

    def __init__(self, circuit: Circuit, backend: str, dtype: torch.dtype) -> None:
        self._circuit = circuit
        self._backend = backend
        self._dtype = dtype
        self._module = load_circuit_module(circuit, backend)
        saved_state_count = circuit.num_copies
        self._evaluate: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
        if backend == "pennylane":
            self._evaluate = self._run_pennylane
            saved_state_count *= count_gates(circuit.operations) + len(circuit.observables)
        else:
            self._evaluate = AdjointEvaluator(circuit, self._simulate_sample)
        self._chunk_size = max(1, _MAX_SAVED_AMPLITUDES // (saved_state_count << circuit.num_qubits))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Pickle only the constructor arguments, because the generated module cannot be pickled."""
        return type(self), (self._circuit, self._backend, self._dtype)

    def __call__(self, weights: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
        if not len(inputs):
            return weights.new_zeros((0, self._circuit.num_outputs), dtype=self._dtype)
        if self._circuit.amplitudes:
            validate_input_vector(self._circuit, inputs[inputs.abs().amax(dim=1).argmin()])
        float64_weights = weights.to("cpu", torch.float64)
        chunks = inputs.to("cpu", torch.complex128 if inputs.is_complex() else torch.float64).split(self._chunk_size)
        evaluate = self._evaluate if len(chunks) == 1 else partial(checkpoint, self._evaluate, use_reentrant=False)
        return torch.cat([evaluate(float64_weights, chunk) for chunk in chunks]).to(inputs.device, self._dtype)

    def _run_pennylane(self, weights: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
        outputs = torch.as_tensor(self._module.run(inputs, weights)).expand(len(inputs), -1)
        return outputs + 0 * weights.sum()  # differentiable even where no gate reads a weight

    def _simulate_sample(
        self, weights: np.ndarray, inputs: np.ndarray, copy_index: int
    ) -> tuple[np.ndarray, np.ndarray]:
        module = self._module
        fixed = [module.FIXED[copy_index]] if self._circuit.ensembles else []
        state = module.simulate_state(module.circuit(inputs, weights, *fixed))
        amplitudes = np.asarray(state).reshape([2] * self._circuit.num_qubits)
        return module.compute_outputs(state), amplitudes.T if get_dialect(
            self._backend
        ).qubit_0_is_low_bit else amplitudes
