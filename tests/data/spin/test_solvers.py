"""The exact and DMRG solvers, against free fermions, dense diagonalization and each other."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.ground_states import compute_errors, load_ising_state
from qtlc.data.matrix_product_states import MatrixProductStates
from qtlc.data.spin import dmrg_solver, exact_solver
from qtlc.data.spin.dmrg_solver import solve_by_dmrg
from qtlc.data.spin.exact_solver import solve_exactly
from qtlc.diagnostics import UserError
from qtlc.ir.hamiltonians import Hamiltonian, create_pauli_word
from tests.data.spin.hamiltonians import build_dense_matrix, build_pauli_matrix, elaborate_hamiltonian

TWISTED_RING = """hamiltonian twisted(n) {
  for i in 0..n - 1 { term 1, "XY", [i, (i + 1) % n]; term -1, "YX", [i, (i + 1) % n]; term 0.3 + i / 9, "Z", i }
}"""


@pytest.mark.parametrize(
    ("qubit_count", "field", "solver"),
    [(12, 0.5, "exact"), (12, 1, "exact"), (12, 1.5, "exact"), (12, 1, "dmrg"), (100, 0.1, "dmrg")],
)
def test_energy_and_correlators_match_free_fermions(cache_directory, qubit_count, field, solver):
    sample = load_ising_state(qubit_count, field, f'solver="{solver}", bond_dimension={32 if field == 1 else 8}')
    assert max(compute_errors(sample, field)) < 1e-6


@pytest.mark.parametrize("seed", range(30))
def test_exact_solver_finds_the_lowest_energy_of_a_random_hamiltonian(seed):
    generator = np.random.default_rng(seed)
    qubit_count = int(generator.integers(3, 7))
    terms = {}
    for _ in range(generator.integers(1, 4)):
        letters = "".join(generator.choice(list("XYZ"), generator.integers(1, 4)))
        coefficient = generator.normal()
        for first in range(qubit_count if seed % 2 else qubit_count - len(letters) + 1):
            qubits = tuple((first + offset) % qubit_count for offset in range(len(letters)))
            terms[create_pauli_word(letters, qubits)] = coefficient
    hamiltonian = Hamiltonian(qubit_count, tuple(terms), tuple(terms.values()))
    matrix = build_dense_matrix(hamiltonian)
    state = solve_exactly(hamiltonian).to_vector()
    assert np.linalg.norm(state) == pytest.approx(1)
    np.testing.assert_allclose(matrix @ state, np.linalg.eigvalsh(matrix)[0] * state, atol=1e-6)


@pytest.mark.parametrize(
    "arguments",
    [
        "cluster_ising, n=8, h1=0",  # four exactly degenerate edge states
        "cluster_ising, n=8, h1=0.01, h2=-8",  # two Néel states, which only reflection relates
        "xxz, n=7, delta=0.5",  # two symmetries that anticommute
        "xxz, n=6, delta=1",  # a unique ground state in the least preferred sector
        "alternating_heisenberg, n=8, j2=1, j1=0",
        "annni, n=8, kappa=0.9, h=0",
        "twisted, n=6",
    ],
)
def test_both_solvers_select_the_same_ground_state(arguments):
    hamiltonian = elaborate_hamiltonian(arguments, TWISTED_RING)
    matrix = build_dense_matrix(hamiltonian)
    vector = solve_exactly(hamiltonian).to_vector()
    assert np.vdot(vector, matrix @ vector).real == pytest.approx(np.linalg.eigvalsh(matrix)[0], abs=1e-5)
    contracted = MatrixProductStates([solve_by_dmrg(hamiltonian, 16)]).to_vectors()[0]
    assert abs(np.vdot(vector, contracted)) == pytest.approx(1, abs=1e-7)


def test_degenerate_edge_states_have_the_eigenvalue_one_under_both_symmetries():
    state = solve_exactly(elaborate_hamiltonian("cluster_ising, n=8, h1=0")).to_vector()
    for letters in ("XI" * 4, "IX" * 4):
        np.testing.assert_allclose(build_pauli_matrix(letters) @ state, state, atol=1e-9)


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_state_does_not_depend_on_the_unit_of_energy(factor):
    hamiltonian = elaborate_hamiltonian("cluster_ising, n=6, h1=0.4, h2=0.2")
    scaled = replace(hamiltonian, coefficients=tuple(factor * value for value in hamiltonian.coefficients))
    expected = solve_exactly(hamiltonian).to_vector()
    for vector in (solve_exactly(scaled).to_vector(), MatrixProductStates([solve_by_dmrg(scaled, 8)]).to_vectors()[0]):
        assert abs(np.vdot(expected, vector)) == pytest.approx(1, abs=1e-7)


def test_insufficient_bond_dimension_is_an_error():
    with pytest.raises(UserError, match=r"energy variance .* raise `bond_dimension` above 2"):
        solve_by_dmrg(elaborate_hamiltonian("xxz, n=8, delta=1"), 2)


def test_iteration_limits_are_errors(monkeypatch):
    monkeypatch.setattr(dmrg_solver, "_MAX_SWEEPS", 1)
    monkeypatch.setattr(exact_solver, "_MAX_RESTARTS", 1)
    with pytest.raises(UserError, match="DMRG did not converge: sweep 1"):
        solve_by_dmrg(elaborate_hamiltonian("xxz, n=6, delta=1"), 8)
    with pytest.raises(UserError, match="eigensolver did not converge"):
        solve_exactly(elaborate_hamiltonian("transverse_ising, n=12, h=1"))
