"""The `ising` source, against the free-fermion solution and dense diagonalisation."""

from functools import reduce

import numpy as np
import pytest

import qtlc
from qtlc.data.sources.ising import FIELD_STRENGTHS
from qtlc.diagnostics import UserError


def compute_energy(state, spin_count, field_strength):
    """Return the expectation of the Hamiltonian in `state`, term by term."""
    tensor = state.astype(complex).reshape((2,) * spin_count)
    sign = np.array([1, -1])
    total = 0
    for spin in range(spin_count):
        probabilities = np.moveaxis(np.abs(tensor) ** 2, (spin, (spin + 1) % spin_count), (-2, -1))
        total -= (probabilities * np.outer(sign, sign)).sum() + field_strength * np.vdot(
            tensor, np.flip(tensor, spin)
        ).real
    return total


@pytest.mark.parametrize("spin_count", [2, 3, 5, 8, 12, 16])
def test_energies_match_the_free_fermion_solution(load_data, spin_count):
    split = load_data("ising", qubits=spin_count).train.select_samples([0, 80, 149, 150, 299])
    momenta = (2 * np.arange(spin_count) + 1) * np.pi / spin_count
    for state, field_strength in zip(split.to_array(), FIELD_STRENGTHS[split.indices], strict=True):
        assert np.linalg.norm(state.astype(complex)) == pytest.approx(1, abs=1e-6)
        expected = -np.sqrt(1 + field_strength**2 - 2 * field_strength * np.cos(momenta)).sum()
        assert compute_energy(state, spin_count, field_strength) == pytest.approx(expected, rel=1e-6)


def test_states_match_a_dense_diagonalisation(load_data):
    def embed_pauli(pauli, *spin_count):
        return reduce(np.kron, [pauli if spin in spin_count else np.eye(2) for spin in range(6)])

    x = np.array([[0, 1], [1, 0]])
    z = np.diag([1, -1])
    split = load_data("ising", qubits=6).test.select_samples([30, 90]).to_self_contained()
    for state, field_strength in zip(split.to_array(), split.store.field_strengths, strict=True):
        _, vectors = np.linalg.eigh(
            -sum(embed_pauli(z, n, (n + 1) % 6) + field_strength * embed_pauli(x, n) for n in range(6))
        )
        np.testing.assert_allclose(state, np.abs(vectors[:, 0]), atol=1e-6)


def test_phase_boundary_is_at_unit_field_and_the_holdout_is_the_same_at_every_size(load_data):
    small_ring = load_data("ising", qubits=8)
    large_ring = load_data("ising", qubits=12)
    assert small_ring.classes == ("ferromagnetic", "paramagnetic")
    np.testing.assert_array_equal(small_ring.train.labels, FIELD_STRENGTHS[small_ring.train.indices] > 1)
    np.testing.assert_array_equal(small_ring.test.indices, large_ring.test.indices)
    assert small_ring.key != large_ring.key


def test_ring_above_the_size_limit_is_rejected():
    with pytest.raises(UserError, match="from 2 to 20"):
        qtlc.loads("data d = ising(40)")
