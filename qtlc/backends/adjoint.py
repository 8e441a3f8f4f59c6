"""Computes exact gradients by the adjoint method, for SDK simulators that provide none.

The SDK computes the outputs and the final state. The backward pass applies the inverse of each gate to that state, in
reverse order, and accumulates the derivative of each Pauli rotation in the gate table. The parameter-shift rule would
give the same gradients, but needs two more simulations for every rotation.
"""

from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np
import torch

from qtlc.diagnostics.errors import reject_second_derivatives
from qtlc.ir.angles import Input, Variable, evaluate_angle
from qtlc.ir.circuit import Circuit
from qtlc.ir.gates import GATES, Gate
from qtlc.ir.observables import PauliWord

SimulationFunction = Callable[[np.ndarray, np.ndarray, int], tuple[np.ndarray, np.ndarray]]
"""Maps (weights, one sample's inputs, copy index) to the outputs and the final state, with one axis per qubit."""

_PAULI_MATRICES = {"I": [[1, 0], [0, 1]], "X": [[0, 1], [1, 0]], "Y": [[0, -1j], [1j, 0]], "Z": [[1, 0], [0, -1]]}


class AdjointEvaluator:
    """An `Evaluator` of `circuit` that takes its outputs from `simulate` and its gradients from the adjoint method."""

    def __init__(self, circuit: Circuit, simulate: SimulationFunction) -> None:
        self._copies = [
            _CopyEvaluator(copy, copy_index, simulate) for copy_index, copy in enumerate(circuit.iter_copies())
        ]

    def __call__(self, weights: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
        return torch.cat([copy(weights, inputs) for copy in self._copies], dim=1)


class _CopyEvaluator:
    """Evaluates one copy of a circuit, in which the `fixed` angles are constants.

    States have shape (batch_size, 2, ..., 2), with one axis for each qubit.
    """

    def __init__(self, circuit: Circuit, copy_index: int, simulate: SimulationFunction) -> None:
        self._circuit = circuit
        self._copy_index = copy_index
        self._simulate = simulate
        self._gates = list(circuit.iter_gates())
        self._angles = [angle for gate in self._gates for angle in gate.angles]

    def __call__(self, weights: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
        """Compute the outputs. Autograd carries the gradients of the angles and initial state to the arguments."""

        def get_value(variable: Variable) -> torch.Tensor:
            return inputs[:, variable.index] if isinstance(variable, Input) else weights[variable.index]

        # Adding `zeros` broadcasts an angle over the batch, and keeps it in the graph even if it uses no weight.
        zeros = torch.zeros(len(inputs), dtype=torch.float64) + 0 * weights.sum()
        angles = torch.stack([zeros, *(zeros + evaluate_angle(angle, get_value, torch) for angle in self._angles)])[1:]
        initial_state = self._prepare_initial_state(inputs)
        if not (angles.isfinite().all() and initial_state.isfinite().all()):
            # An SDK would raise an exception here, which would hide that training diverged.
            return (zeros + torch.nan)[:, None].expand(-1, self._circuit.num_outputs)
        return _AdjointFunction.apply(self, weights.detach(), inputs.detach(), angles, initial_state)

    def forward(self, weights: np.ndarray, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Simulate each sample, and return the stacked outputs and final states."""
        outputs, states = zip(*(self._simulate(weights, sample, self._copy_index) for sample in inputs), strict=True)
        return np.stack(outputs), np.stack(states)

    def backward(
        self, grad_outputs: np.ndarray, state: np.ndarray, angles: np.ndarray, initial_state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradients with respect to `angles` and `initial_state`.

        Args:
            grad_outputs: The gradient with respect to the outputs, with shape (batch_size, num_outputs).
            state: The final state from `forward`.
            angles: The angles of all gates in circuit order, with shape (angle_count, batch_size).
            initial_state: The state before the first gate.
        """
        state_pair = np.stack([state, self._apply_observables(grad_outputs, state)])
        grad_angles = np.zeros_like(angles)
        end = len(angles)
        for gate in reversed(self._gates):
            angle_slice = slice(end - len(gate.angles), end)
            end -= len(gate.angles)
            axes = [2 + wire for wire in gate.wires]
            leading_axes = range(2, 2 + len(gate.wires))
            kets = np.moveaxis(state_pair, axes, leading_axes).reshape(2, len(state), 1 << len(axes), -1)
            previous_kets = _invert_gate(GATES[gate.name], angles[angle_slice], kets, grad_angles[angle_slice]) @ kets
            state_pair = np.moveaxis(previous_kets.reshape(state_pair.shape), leading_axes, axes)
        qubit_axes = tuple(range(1, state.ndim))
        # The SDK's gates can differ from those of the gate table by this global phase.
        phase = (state_pair[0].conj() * initial_state).sum(qubit_axes, keepdims=True)
        return grad_angles, 2 * phase * state_pair[1]

    def _apply_observables(self, grad_outputs: np.ndarray, state: np.ndarray) -> np.ndarray:
        """Apply the sum of the observables, weighted by `grad_outputs`, to `state`."""
        result = np.zeros_like(state)
        start = 0
        for observable in self._circuit.observables:
            coefficients = grad_outputs[:, start : start + observable.size]
            axes = [1 + qubit for qubit in observable.qubits]
            if isinstance(observable, PauliWord):
                transformed = state
                for axis, pauli in zip(axes, observable.letters, strict=True):
                    transformed = np.moveaxis(np.tensordot(_get_pauli_matrix(pauli), transformed, (1, axis)), 0, axis)
                result += (coefficients.T * transformed.T).T
            else:
                diagonal = coefficients.reshape([-1] + [2] * len(axes) + [1] * (state.ndim - len(axes) - 1))
                result += np.moveaxis(diagonal, range(1, 1 + len(axes)), axes) * state
            start += observable.size
        return result

    def _prepare_initial_state(self, inputs: torch.Tensor) -> torch.Tensor:
        num_qubits = self._circuit.num_qubits
        amplitudes = self._circuit.amplitudes
        axes = [1 + qubit for qubit in amplitudes.qubits] if amplitudes else []
        normalized = inputs / torch.linalg.vector_norm(inputs, dim=1, keepdim=True) if amplitudes else torch.ones(1, 1)
        state = torch.zeros(len(inputs), 1 << len(axes), 1 << (num_qubits - len(axes)), dtype=torch.complex128)
        state[:, : normalized.shape[1], 0] = normalized
        return state.reshape(-1, *[2] * num_qubits).movedim(list(range(1, 1 + len(axes))), axes)


class _AdjointFunction(torch.autograd.Function):
    """Connects the NumPy passes of a `_CopyEvaluator` to autograd."""

    @staticmethod
    def forward(ctx: Any, copy: _CopyEvaluator, *tensors: torch.Tensor) -> torch.Tensor:
        weights, inputs, angles, initial_state = tensors
        outputs, state = copy.forward(weights.numpy(), inputs.resolve_conj().numpy())
        ctx.copy = copy
        ctx.save_for_backward(torch.from_numpy(state), angles, initial_state)
        return torch.from_numpy(outputs)

    @staticmethod
    def backward(ctx: Any, grad_outputs: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        reject_second_derivatives(torch.is_grad_enabled())
        gradients = ctx.copy.backward(*(tensor.detach().numpy() for tensor in (grad_outputs, *ctx.saved_tensors)))
        return None, None, None, *map(torch.from_numpy, gradients)


def _invert_gate(gate: Gate, angles: np.ndarray, kets: np.ndarray, grad_angles: np.ndarray) -> np.ndarray:
    """Return the inverse matrix of `gate` for each sample, and add the gate's derivatives to `grad_angles` in place.

    `kets` stacks the state and the adjoint state just after the gate, with shape (2, batch_size, 2 ** num_wires, -1).
    `angles` and `grad_angles` have shape (num_angles, batch_size).
    """
    identity = inverse = _get_pauli_matrix("I" * gate.num_wires)
    overlaps = kets[0] @ kets[1].conj().mT if len(angles) else None
    for rotation in reversed(gate.rotations):
        pauli = _get_pauli_matrix(rotation.word)
        angle = 1 if rotation.angle is None else angles[rotation.angle]
        half_angle = np.reshape(rotation.scale / 2 * angle, (-1, 1, 1))
        if rotation.angle is not None:
            generator = inverse.conj().mT @ pauli @ inverse
            grad_angles[rotation.angle] += rotation.scale * (generator.mT * overlaps).sum(axis=(1, 2)).imag
        inverse = (np.cos(half_angle) * identity + 1j * np.sin(half_angle) * pauli) @ inverse
    return inverse


@cache
def _get_pauli_matrix(word: str) -> np.ndarray:
    return reduce(np.kron, (np.array(_PAULI_MATRICES[pauli], dtype=np.complex128) for pauli in word))
