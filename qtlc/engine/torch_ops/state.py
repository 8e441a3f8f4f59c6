"""Runs a state-vector plan of dense gate matrices as torch operations."""

import torch

from qtlc.analysis.bases import create_signed_flip
from qtlc.analysis.factors import SharedFactor
from qtlc.engine.planning.state_plan import StatePlan
from qtlc.engine.torch_ops.constants import ConstantFactory, FlipTable, MatrixBuilder
from qtlc.ir.observables import Observable, PauliWord


class StateFunction:
    """`plan` as a `TensorFunction`.

    A state has shape (samples, 2, ..., 2, components), with one axis for each qubit. The last axis holds the real and
    the imaginary part, or has length 1 in the Pauli basis.
    """

    def __init__(self, plan: StatePlan, constants: ConstantFactory) -> None:
        self._plan = plan
        self._axis_by_qubit = {qubit: axis for axis, qubit in enumerate(plan.qubits, 1)}
        matrices = (factor.matrix for copy in plan.copies for factor in copy if isinstance(factor, SharedFactor))
        self._matrix_builder = MatrixBuilder(matrices, plan.basis, constants)
        self._io_indices = [constants.create_indices(indices) for indices in plan.io_indices or ()]
        self._flips = FlipTable(0 if plan.io_indices else len(plan.qubits) + 1, constants)

    def __call__(self, shared: torch.Tensor, samples: torch.Tensor) -> torch.Tensor:
        plan = self._plan
        matrices = self._matrix_builder.compute_matrices(shared)
        initial_state = self._scatter_rows(samples) if self._io_indices else embed_amplitudes(plan, samples)
        outputs = []
        for copy in plan.copies:
            state = initial_state
            for factor in copy:
                axes = [self._axis_by_qubit[wire] for wire in factor.wires]
                if isinstance(factor, SharedFactor):
                    state = _apply_matrix(state, axes, matrices[factor.matrix])
                else:
                    angle = factor.input_angle.scale * samples[:, plan.num_direct_inputs + factor.input_angle.column]
                    half_angle = (angle / 2).reshape(-1, *[1] * (state.ndim - 1))
                    flipped = self._apply_word(state, axes, factor.word, power_of_i=-1)
                    state = half_angle.cos() * state + half_angle.sin() * flipped
            outputs += [self._measure_observable(state, observable) for observable in plan.observables]
        if self._io_indices:
            return state.flatten(1)[:, self._io_indices[1]]
        if outputs:
            return torch.cat(outputs, 1)
        return (state[..., 0] if plan.is_real else state).flatten(1)

    def _scatter_rows(self, samples: torch.Tensor) -> torch.Tensor:
        """Return states that hold the columns of `samples` at the plan's input indices, and zero elsewhere."""
        state = samples.new_zeros(len(samples), self._plan.state_size)
        state[:, self._io_indices[0]] = samples
        return state.reshape(len(samples), *[2] * len(self._plan.qubits), 1)

    def _apply_word(self, state: torch.Tensor, axes: list[int], paulis: str, power_of_i: int = 0) -> torch.Tensor:
        """Return `state` times i^`power_of_i` and the word `paulis` on `axes`."""
        flip = create_signed_flip(tuple(state.ndim - 1 - axis for axis in axes), paulis, power_of_i)
        return self._flips.apply_flip(state.flatten(1), flip).reshape(state.shape)

    def _measure_observable(self, state: torch.Tensor, observable: Observable) -> torch.Tensor:
        axes = [self._axis_by_qubit[qubit] for qubit in observable.qubits]
        if isinstance(observable, PauliWord):
            return (state * self._apply_word(state, axes, observable.letters)).flatten(1).sum(1, keepdim=True)
        squares = state.square().movedim(axes, list(range(1, len(axes) + 1)))
        return squares.flatten(1 + len(axes)).sum(-1).reshape(len(state), observable.size)


def _apply_matrix(state: torch.Tensor, qubit_axes: list[int], matrix: torch.Tensor) -> torch.Tensor:
    """Return `state` multiplied by `matrix` on `qubit_axes` and the last axis."""
    axes = [*qubit_axes, state.ndim - 1]
    last_axes = list(range(-len(axes), 0))
    moved = state.movedim(axes, last_axes)
    product = moved.flatten(last_axes[0]) @ matrix.T
    return product.reshape(moved.shape).movedim(last_axes, axes)


def embed_amplitudes(plan: StatePlan, samples: torch.Tensor) -> torch.Tensor:
    """Return the initial states of `plan`, with the amplitudes in `samples` on the prepared qubits and the others 0.

    The result has shape (samples, 2, ..., 2), with one axis for each qubit and one for the real and imaginary parts.
    """
    sample_count = len(samples)
    prepared = plan.amplitudes.qubits if plan.amplitudes else ()
    values = samples[:, : plan.num_direct_inputs] if prepared else samples.new_ones(sample_count, 1)
    component_count = 2 if plan.amplitudes and plan.amplitudes.is_complex else 1
    amplitude_count = values.shape[1] // component_count
    state = samples.new_zeros(sample_count, 1 << len(prepared), 1 << (len(plan.qubits) - len(prepared)), 2)
    state[:, :amplitude_count, 0, :component_count] = values.unflatten(1, (amplitude_count, component_count))
    state = state.reshape(sample_count, *[2] * (len(plan.qubits) + 1))
    return state.movedim(list(range(1, len(prepared) + 1)), [1 + plan.qubits.index(qubit) for qubit in prepared])
