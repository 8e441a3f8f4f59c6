"""Converts the amplitudes of each sample to the real values that a plan reads."""

import torch

from qtlc.engine.cpu.normalization import create_zero_row_error
from qtlc.ir.circuit import Amplitudes

# Row P holds conj(P), flattened, so that its product with a flattened density matrix is tr(P ρ).
_PAULI_ROWS = torch.tensor([[1, 0, 0, 1], [0, 1, 1, 0], [0, 1j, -1j, 0], [1, 0, 0, -1]])


def normalize_rows(rows: torch.Tensor, checks_norms: bool) -> torch.Tensor:
    """Return `rows` scaled to unit norm. With `checks_norms`, raise `UserError` for a row of zeros."""
    norms = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
    if checks_norms and not norms.all():
        raise create_zero_row_error(int((norms[:, 0] == 0).nonzero()[0]))
    return rows / norms


def compute_pauli_components(inputs: torch.Tensor, amplitudes: Amplitudes, checks_norms: bool) -> torch.Tensor:
    """Return the expectation of every Pauli word in each input state, which is the input of a Pauli network.

    Args:
        inputs: Unnormalized amplitudes, shape (samples, at most 2^n). Missing amplitudes are zero.
        amplitudes: The encoding, which has n qubits.
        checks_norms: Whether to raise `UserError` for a row of zeros.

    Returns:
        The expectations, shape (samples, 4^n), with the first qubit most significant and the order I, X, Y, Z.
    """
    qubit_count = len(amplitudes.qubits)
    sample_count = len(inputs)
    dimension = 1 << qubit_count
    states = torch.nn.functional.pad(normalize_rows(inputs, checks_norms), (0, dimension - inputs.shape[1]))
    states = states.to(torch.promote_types(states.dtype, torch.complex64))
    density = (states[:, :, None] * states[:, None, :].conj()).reshape(sample_count, 1, dimension, dimension)
    for qubit in range(qubit_count):
        remaining_dimension = dimension >> (qubit + 1)
        blocks = density.reshape(sample_count, 4**qubit, 2, remaining_dimension, 2, remaining_dimension)
        density = torch.einsum("pij,bwirjc->bwprc", _PAULI_ROWS.to(states).reshape(4, 2, 2), blocks)
    return density.real.reshape(sample_count, 4**qubit_count)
