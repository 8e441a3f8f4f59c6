"""Two-site DMRG sweeps in TeNPy, on states and operators that are lists of NumPy tensors.

Only this module imports TeNPy, which is an optional dependency.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dstev
from tenpy.algorithms.dmrg import TwoSiteDMRGEngine
from tenpy.linalg import np_conserved
from tenpy.models.lattice import Chain
from tenpy.models.model import MPOModel
from tenpy.networks.mpo import MPOGraph
from tenpy.networks.mps import MPS
from tenpy.networks.site import SpinHalfSite
from tenpy.networks.terms import TermList
from tenpy.tools.optimization import temporary_level

from qtlc.data.spin.chains import TensorChain
from qtlc.ir.hamiltonians import Hamiltonian

# Y is i times the real matrix XZ, which keeps the tensors of a real Hamiltonian real.
_OPERATOR_NAMES = {"X": "Sigmax", "Y": "XZ", "Z": "Sigmaz"}
_MAX_DISCARDED_NORM = 2e-7  # the 2-norm of the Schmidt values that are dropped below the largest bond dimension
_MAX_KRYLOV_DIMENSION = 24
_RESIDUAL_REDUCTION = 0.02  # a local solve ends at this fraction of its first residual
_MIN_RESIDUAL = 1e-8


class SweepResult(NamedTuple):
    """The `energy` and the `state` after a sweep, and the sum over its bonds of the `discarded_weight`."""

    energy: float
    state: TensorChain
    discarded_weight: float


class DmrgSweeper:
    """Runs DMRG sweeps on one Hamiltonian, in units of its `energy_scale`.

    Attributes:
        operator: The scaled Hamiltonian as a matrix-product operator.
    """

    def __init__(self, hamiltonian: Hamiltonian) -> None:
        site = SpinHalfSite(conserve=None)
        site.add_op("XZ", np.array([[0.0, -1.0], [1.0, 0.0]]), hc=False)
        site_count = hamiltonian.qubit_count
        self._sites = [site] * site_count
        terms = []
        strengths = []
        energy_scale = hamiltonian.energy_scale
        for word, coefficient in zip(hamiltonian.words, hamiltonian.coefficients, strict=True):
            if coefficient:
                terms.append(list(zip(map(_OPERATOR_NAMES.get, word.letters), word.qubits, strict=True)))
                strengths.append(1j ** word.letters.count("Y") * coefficient / energy_scale)
        term_list = TermList(terms, np.array(strengths) if np.imag(strengths).any() else np.real(strengths))
        mpo = MPOGraph.from_term_list(term_list, self._sites, "finite", unit_cell_width=site_count).build_MPO()
        self._model = MPOModel(Chain(site_count, site), mpo)
        self.operator = [_to_array(mpo.get_W(index), "wL", "wR", "p", "p*") for index in range(site_count)]
        self.operator[0] = self.operator[0][[mpo.get_IdL(0)]]
        self.operator[-1] = self.operator[-1][:, [mpo.get_IdR(site_count - 1)]]

    def iterate_sweeps(self, state: TensorChain, bond_dimension: int) -> Iterator[SweepResult]:
        """Yield the result of each sweep to the right and back.

        Args:
            state: The normalized, right-canonical state to start from.
            bond_dimension: The largest number of Schmidt values to keep at a bond.
        """
        dtype = np.result_type(*state, *self.operator)
        tensors = [
            np_conserved.Array.from_ndarray_trivial(tensor.astype(dtype), labels=["vL", "p", "vR"]) for tensor in state
        ]
        # A sweep starts at the left end and computes each bond's Schmidt values before it reads them.
        schmidt_values = [np.full(size, size**-0.5) for size in (*map(len, state), 1)]
        psi = MPS(self._sites, tensors, schmidt_values, form="B", unit_cell_width=len(state))
        truncation = {"chi_max": bond_dimension, "svd_min": None, "trunc_cut": _MAX_DISCARDED_NORM}
        engine = _DenseLanczosEngine(psi, self._model, {"trunc_params": truncation})
        while True:
            with temporary_level("skip_arg_checks"):
                engine.sweep()
                swept_state = [_to_array(psi.get_B(site), "vL", "p", "vR") for site in range(len(state))]
            energy = float(engine.update_stats["E_total"][-1])
            yield SweepResult(energy, swept_state, sum(engine.trunc_err_list) / 2)  # each bond is visited twice


class _DenseLanczosEngine(TwoSiteDMRGEngine):
    """TeNPy's engine with a local eigensolver on plain arrays, which is faster when no charge is conserved."""

    def diag(self, theta_guess: np_conserved.Array) -> tuple[float, np_conserved.Array, int, float]:
        """Return the energy and the two-site tensor that improve on `theta_guess`, and two unused statistics."""
        effective = self.eff_H
        labels = ["vL", "p0", "p1", "vR"]
        guess = _to_array(theta_guess, *labels)
        row_count = 2 * guess.shape[0]
        column_count = 2 * guess.shape[3]
        left = np.tensordot(
            _to_array(effective.LP, "vR*", "vR", "wR"), _to_array(effective.W0, "wL", "wR", "p0", "p0*"), 1
        )
        right = np.tensordot(
            _to_array(effective.W1, "wL", "p1", "p1*", "wR"), _to_array(effective.RP, "wL", "vL", "vL*"), 1
        )
        # The effective Hamiltonian maps the matrix θ to the sum over the operator's bond w of left[w] @ θ @ right[w].
        left = left.transpose(0, 3, 2, 1, 4).reshape(-1, row_count)
        right = right.transpose(0, 2, 3, 1, 4).reshape(-1, column_count)

        def apply_hamiltonian(vector: np.ndarray) -> np.ndarray:
            return ((left @ vector.reshape(row_count, column_count)).reshape(row_count, -1) @ right).ravel()

        energy, vector = _run_lanczos(apply_hamiltonian, guess.ravel())
        return energy, np_conserved.Array.from_ndarray_trivial(vector.reshape(guess.shape), labels=labels), -1, 0.0


def _run_lanczos(apply_matrix: Callable[[np.ndarray], np.ndarray], start: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the lowest Ritz pair of a Hermitian matrix in a small Krylov space of the vector `start`.

    SciPy's solvers cannot stop at a relative improvement, and a sweep needs no more than that at each bond.
    """
    basis = np.empty((_MAX_KRYLOV_DIMENSION + 1, len(start)), start.dtype)
    basis[0] = start / np.linalg.norm(start)
    diagonal = np.zeros(_MAX_KRYLOV_DIMENSION)
    off_diagonal = np.zeros(_MAX_KRYLOV_DIMENSION)
    for size in range(1, _MAX_KRYLOV_DIMENSION + 1):
        vector = apply_matrix(basis[size - 1])
        for _ in range(2):  # a second pass restores orthogonality after cancellation
            projections = basis[:size].conj() @ vector
            vector -= projections @ basis[:size]
            diagonal[size - 1] += projections[-1].real
        off_diagonal[size - 1] = np.linalg.norm(vector)
        ritz_values, ritz_vectors, _ = dstev(diagonal[:size], off_diagonal[: max(1, size - 1)])
        residual = off_diagonal[size - 1] * abs(ritz_vectors[-1, 0])
        if residual < max(_MIN_RESIDUAL, _RESIDUAL_REDUCTION * off_diagonal[0]):
            break
        basis[size] = vector / off_diagonal[size - 1]
    return float(ritz_values[0]), ritz_vectors[:, 0] @ basis[:size]


def _to_array(tensor: np_conserved.Array, *labels: str) -> np.ndarray:
    """Return TeNPy's `tensor` as a NumPy array whose axes have `labels`."""
    return tensor.to_ndarray().transpose(tensor.get_leg_indices(labels))
