"""Linear algebra on one matrix-product state or operator, as a list of tensors with one for each qubit.

A state's tensors have the axes (left bond, bit, right bond). An operator's have (left bond, right bond, output bit,
input bit). The outer bonds have size 1.
"""

import numpy as np

from qtlc.data.matrix_product_states import MatrixProductStates
from qtlc.data.spin.symmetries import PauliMasks

type TensorChain = list[np.ndarray]


def compute_matrix_element(bra: TensorChain, ket: TensorChain, operator: TensorChain | None = None) -> float:
    """Return the real part of <bra|operator|ket>, or of <bra|ket> without an `operator`."""
    operator = operator or [np.eye(2)[None, None]] * len(ket)
    environment = np.ones((1, 1, 1))  # (bra bond, operator bond, ket bond)
    for bra_tensor, operator_tensor, ket_tensor in zip(bra, operator, ket, strict=True):
        environment = np.tensordot(environment, ket_tensor, 1)
        environment = np.tensordot(environment, operator_tensor, ((1, 2), (0, 3)))
        environment = np.tensordot(bra_tensor.conj(), environment, ((0, 1), (0, 3))).transpose(0, 2, 1)
    return float(environment.item().real)


def compute_variance(state: TensorChain, operator: TensorChain) -> float:
    """Return the variance of the Hermitian `operator` in the normalized `state`."""
    environment = np.ones((1, 1, 1, 1))  # (bra bond, outer operator bond, inner operator bond, ket bond)
    for tensor, operator_tensor in zip(state, operator, strict=True):
        environment = np.tensordot(environment, tensor, 1)
        environment = np.tensordot(environment, operator_tensor, ((2, 3), (0, 3)))
        environment = np.tensordot(environment, operator_tensor, ((1, 4), (0, 3)))
        environment = np.tensordot(tensor.conj(), environment, ((0, 1), (0, 4))).transpose(0, 3, 2, 1)
    return max(0.0, float(environment.item().real) - compute_matrix_element(state, state, operator) ** 2)


def apply_pauli_word(masks: PauliMasks, state: TensorChain) -> TensorChain:
    """Return the Pauli word `masks` times `state`."""
    result = []
    for shift, tensor in zip(reversed(range(len(state))), state, strict=True):
        if masks.z >> shift & 1:
            tensor = tensor * np.array([[1], [-1]])
        result.append(tensor[:, ::-1] if masks.x >> shift & 1 else tensor)
    result[0] = masks.phase * result[0]
    return result


def reflect_state(state: TensorChain) -> TensorChain:
    """Return `state` with the order of its qubits reversed."""
    return [tensor.transpose(2, 1, 0) for tensor in reversed(state)]


def add_states(first: TensorChain, second: TensorChain, second_factor: float) -> TensorChain:
    """Return `first` + `second_factor` × `second`, whose bond dimensions are the sums of theirs."""
    result = []
    for first_tensor, second_tensor in zip(first, second, strict=True):
        left_size, _, right_size = first_tensor.shape
        shape = (left_size + second_tensor.shape[0], 2, right_size + second_tensor.shape[2])
        tensor = np.zeros(shape, np.result_type(first_tensor, second_tensor))
        tensor[:left_size, :, :right_size] = first_tensor
        tensor[left_size:, :, right_size:] = second_tensor
        result.append(tensor)
    result[0] = result[0][:1] + second_factor * result[0][1:]
    result[-1] = result[-1].sum(axis=2, keepdims=True)
    return result


def compress_state(state: TensorChain, max_bond_dimension: int) -> TensorChain:
    """Return `state` normalized and right-canonical, with at most `max_bond_dimension` Schmidt values at each bond."""
    padded_tensors = MatrixProductStates([state], max_bond_dimension).tensors[0]
    bond_sizes = [*padded_tensors.any(axis=(2, 3)).sum(axis=1), 1]
    return [tensor[: bond_sizes[site], :, : bond_sizes[site + 1]] for site, tensor in enumerate(padded_tensors)]
