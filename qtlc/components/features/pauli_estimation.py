"""The expectations of the local Pauli strings of a state, exactly or from simulated classical shadows.

A state is a vector of shape (2^qubits,), or a packed right-canonical matrix-product state of shape (qubits, bond, 2,
bond, components). Each function returns a table of shape (qubits, 3, 4^(locality − 1)). Its axes are the string's first
qubit, its X, Y or Z there, and its I, X, Y or Z on each following qubit. Exported modules copy this code.
"""

import hashlib
from collections.abc import Iterator

import numpy as np

_PAULI_MATRICES = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
# The conjugated eigenvectors of X, Y and Z. The row of an outcome is 2 × basis + bit, where bit 0 is the eigenvalue +1.
_MEASUREMENT_BRAS = np.array([[1, 1], [1, -1], [1, -1j], [1, 1j], [2**0.5, 0], [0, 2**0.5]], np.complex64) / 2**0.5
_MAX_CHUNK_COPIES = 4096
_MAX_CHUNK_AMPLITUDES = 1 << 26


def count_state_qubits(shape: tuple[int, ...]) -> int:
    """Return the number of qubits of a state of `shape`."""
    return shape[0].bit_length() - 1 if len(shape) == 1 else shape[0]


def compute_local_expectations(state: np.ndarray, locality: int) -> np.ndarray:
    """Return the exact expectation of each string on `locality` neighbouring qubits, or 0 if it overruns the chain."""
    table = np.zeros((count_state_qubits(state.shape), 4**locality))
    for site, density_matrix in enumerate(_iterate_density_matrices(state, locality)):
        width = len(density_matrix).bit_length() - 1
        coefficients = (density_matrix / density_matrix.trace()).reshape([2] * 2 * width)
        for remaining_count in range(width, 0, -1):
            coefficients = np.tensordot(coefficients, _PAULI_MATRICES, ((0, remaining_count), (2, 1)))
        table[site, :: 4 ** (locality - width)] = coefficients.real.ravel()
    return table.reshape(len(table), 4, -1)[:, 1:]


def measure_local_strings(
    state: np.ndarray, locality: int, copy_count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Measure each qubit of `copy_count` copies of `state` in a random basis.

    The draws depend only on `state` and `seed`, so a state gets the same estimates in any batch.

    Returns:
        For each string on `locality` neighbouring qubits, the sum of its measured eigenvalues, and the number of copies
        whose bases measured it.
    """
    state = np.ascontiguousarray(state, np.complex64 if state.ndim == 1 else np.float32)
    generator = np.random.default_rng([seed, int.from_bytes(hashlib.sha256(state.tobytes()).digest())])
    qubit_count = count_state_qubits(state.shape)
    chunk_size = max(1, min(_MAX_CHUNK_COPIES, _MAX_CHUNK_AMPLITUDES // (state.size if state.ndim == 1 else 1)))
    sums = np.zeros((qubit_count, 3, 4 ** (locality - 1)))
    counts = np.zeros_like(sums)
    for start in range(0, copy_count, chunk_size):
        outcomes = _sample_outcomes(state, min(chunk_size, copy_count - start), generator)
        # For each qubit and copy: 1 for I, the eigenvalue for the measured Pauli, and 0 for the other two.
        values = np.zeros((qubit_count + locality - 1, outcomes.shape[1], 4), np.float32)
        values[..., 0] = 1
        np.put_along_axis(values[:qubit_count], 1 + outcomes[..., None] // 2, 1 - 2 * (outcomes[..., None] % 2), 2)
        sums += _sum_window_products(values, locality)
        counts += _sum_window_products(np.abs(values), locality)
    return sums, counts


def _unpack_site_tensors(state: np.ndarray) -> np.ndarray:
    """Return the tensors of a packed matrix-product state, of shape (qubits, bond, 2, bond)."""
    return state[..., 0] + 1j * state[..., 1] if state.shape[-1] == 2 else state[..., 0]


def _iterate_density_matrices(state: np.ndarray, locality: int) -> Iterator[np.ndarray]:
    """Yield, for each qubit, the unnormalized density matrix of it and up to `locality` − 1 following qubits."""
    qubit_count = count_state_qubits(state.shape)
    if state.ndim == 1:
        for site in range(qubit_count):
            window: np.ndarray = state.astype(np.complex128).reshape(
                1 << site, 1 << min(locality, qubit_count - site), -1
            )
            yield np.tensordot(window, window.conj(), ((0, 2), (0, 2)))
        return
    tensors = _unpack_site_tensors(state.astype(np.float64))
    bond_size = tensors.shape[1]
    # Only the Gram matrix of the left part matters, so a triangular factor of it replaces that part.
    left_factor = np.eye(1, bond_size)
    for site in range(qubit_count):
        window = left_factor[:, None]
        for tensor in tensors[site : site + locality]:
            window = np.tensordot(window, tensor, 1).reshape(len(left_factor), -1, bond_size)
        yield np.tensordot(window, window.conj(), ((0, 2), (0, 2)))
        left_factor = np.linalg.qr(np.tensordot(left_factor, tensors[site], 1).reshape(-1, bond_size), mode="r")


def _sample_outcomes(state: np.ndarray, copy_count: int, generator: np.random.Generator) -> np.ndarray:
    """Return the outcome of each qubit of each copy, as a row of `_MEASUREMENT_BRAS`, of shape (qubits, copies).

    The qubits are measured in turn. Copies with equal outcomes so far share one state of the remaining qubits.
    """
    qubit_count = count_state_qubits(state.shape)
    tensors = None if state.ndim == 1 else _unpack_site_tensors(state).astype(np.complex64)
    remainders = state[None] if tensors is None else np.eye(1, tensors.shape[1], dtype=np.complex64)
    remainder_indices = np.zeros(copy_count, np.int64)
    outcomes = 2 * generator.integers(3, size=(qubit_count, copy_count))
    for site, site_outcomes in enumerate(outcomes):
        if tensors is not None:
            remainders = remainders @ tensors[site].reshape(remainders.shape[1], -1)
        zero_parts, one_parts = np.split(remainders, 2, axis=1)
        zero_weights = np.vecdot(zero_parts, zero_parts).real
        one_weights = np.vecdot(one_parts, one_parts).real
        coherences = 2 * np.vecdot(zero_parts, one_parts)
        norms = zero_weights + one_weights
        bloch_vectors = np.stack([coherences.real, coherences.imag, zero_weights - one_weights]) / norms
        means = bloch_vectors[site_outcomes // 2, remainder_indices]
        site_outcomes += generator.uniform(-1, 1, copy_count) >= means
        branches, remainder_indices = np.unique(6 * remainder_indices + site_outcomes, return_inverse=True)
        parents = branches // 6
        bras = _MEASUREMENT_BRAS[branches % 6] / np.sqrt(norms[parents, None])
        remainders = bras[:, :1] * zero_parts[parents] + bras[:, 1:] * one_parts[parents]
    return outcomes


def _sum_window_products(values: np.ndarray, locality: int) -> np.ndarray:
    """Return the sum over copies of each string's product of `values`, of shape (qubits + locality − 1, copies, 4)."""
    copy_count = values.shape[1]
    sums = []
    for site in range(len(values) - locality + 1):
        products = values[site, :, 1:]
        for factors in values[site + 1 : site + locality - 1]:
            products = (products[:, :, None] * factors[:, None, :]).reshape(copy_count, -1)
        sums.append(products.T @ values[site + locality - 1] if locality > 1 else products.sum(axis=0))
    return np.reshape(sums, (len(sums), 3, -1))
