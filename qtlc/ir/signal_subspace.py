"""Finds the eigenvectors of an estimated Gram matrix that exceed its noise level.

A true Gram matrix has no negative eigenvalue, and the spectrum of sampling noise is symmetric, so the most negative
eigenvalue measures the noise. Usually few eigenvalues exceed that level. The matrix is therefore reduced to tridiagonal
form once, and only their eigenvectors are computed.
"""

from typing import NamedTuple

import numpy as np

_MAX_SELECTED_FRACTION = 1 / 8  # computing all eigenvectors is faster than computing a larger fraction of them
_MIN_FLOAT32_NOISE_LEVEL = 1e-4  # relative to the largest eigenvalue; a lower level is resolved in float64
_LAPACK_BLOCK_SIZE = 32


class SignalSubspace(NamedTuple):
    """Ascending `eigenvalues` of shape (rank,), and their orthonormal eigenvectors `basis` of shape (samples, rank)."""

    eigenvalues: np.ndarray
    basis: np.ndarray


def find_signal_subspace(gram: np.ndarray) -> SignalSubspace | None:
    """Return the signal subspace of the finite, symmetric `gram`, or None if it has no negative eigenvalue."""
    from scipy.linalg import get_lapack_funcs

    size = len(gram)
    if size < 2:
        return None
    workspace_size = 4 * _LAPACK_BLOCK_SIZE * size
    for dtype in np.float32, np.float64:
        sytrd, sterf, ormqr = get_lapack_funcs(("sytrd", "sterf", "ormqr"), dtype=dtype)
        reflectors, diagonal, subdiagonal, scales, _ = sytrd(gram.T, lower=True, lwork=workspace_size)
        eigenvalues, _ = sterf(diagonal, subdiagonal)
        if abs(eigenvalues[0]) > _MIN_FLOAT32_NOISE_LEVEL * eigenvalues[-1]:
            break
    if eigenvalues[0] >= 0:
        return None
    eigenvalues = eigenvalues[eigenvalues >= min(-eigenvalues[0], eigenvalues[-1])]
    basis = _compute_leading_eigenvectors(diagonal, subdiagonal, eigenvalues)
    basis[1:] = ormqr("L", "N", reflectors[1:, :-1], scales, basis[1:], workspace_size)[0]
    # A Newton-Schulz step makes the columns orthonormal in float64, which a head with a tiny penalty relies on.
    basis = basis.astype(np.float64)
    return SignalSubspace(eigenvalues.astype(np.float64), 1.5 * basis - 0.5 * basis @ (basis.T @ basis))


def _compute_leading_eigenvectors(diagonal: np.ndarray, subdiagonal: np.ndarray, eigenvalues: np.ndarray) -> np.ndarray:
    """Return the eigenvectors, as columns, of a tridiagonal matrix whose largest `eigenvalues` are given."""
    from scipy.linalg import eigh_tridiagonal, get_lapack_funcs

    size = len(diagonal)
    if len(eigenvalues) <= _MAX_SELECTED_FRACTION * size:
        stein = get_lapack_funcs("stein", dtype=diagonal.dtype)
        eigenvectors, failure_count = stein(diagonal, subdiagonal, eigenvalues, np.ones(size), np.full(size, size))
        if not failure_count:
            return eigenvectors
    return eigh_tridiagonal(diagonal, subdiagonal)[1][:, -len(eigenvalues) :]
