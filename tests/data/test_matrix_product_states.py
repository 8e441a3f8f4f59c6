"""`MatrixProductStates`: its canonical form, its validation, and the files that hold it."""

import numpy as np
import pytest

from qtlc import MatrixProductStates, UserError
from qtlc.data.sources.arrays import ArrayFile, reading_of
from tests.matrix_product_helpers import contract_chain, draw_chain


def read_file(path, **arrays):
    np.savez(path, **arrays)
    return ArrayFile(str(path)).read((path, None))


@pytest.mark.parametrize("is_complex", [False, True])
def test_ragged_states_keep_their_amplitudes_and_become_right_canonical(is_complex):
    rng = np.random.default_rng(0)
    chains = [draw_chain(rng, [3, 7, 2, 9, 5], is_complex), draw_chain(rng, [1, 1, 4, 1, 2])]
    states = MatrixProductStates(chains)
    np.testing.assert_allclose(states.to_vectors(), [contract_chain(chain) for chain in chains], atol=1e-13)
    assert states.layout.sample_shape == (6, 4, 2, 4, 2 if is_complex else 1)
    products = np.einsum("nqasb,nqcsb->nqac", states.tensors, states.tensors.conj())
    np.testing.assert_allclose(products, np.eye(4) * products.real.round(), atol=1e-13)
    np.testing.assert_allclose(MatrixProductStates.from_samples(states.pack_samples()).tensors, states, atol=1e-6)


def test_gauge_and_extreme_scales_do_not_change_the_state():
    rng = np.random.default_rng(1)
    chain = draw_chain(rng, [2, 4, 4, 2], is_complex=True)
    gauge = rng.normal(size=(4, 4)) * np.logspace(-40, 40, 4)
    transformed = [1e200 * chain[0], 1e200 * chain[1] @ gauge, np.tensordot(np.linalg.inv(gauge), chain[2], 1)]
    transformed += [1e-250 * chain[3], chain[4][:, :, 0]]
    np.testing.assert_allclose(MatrixProductStates([transformed]).to_vectors()[0], contract_chain(chain), atol=1e-11)


def test_discarded_weight_bounds_the_infidelity():
    chain = draw_chain(np.random.default_rng(2), [2, 4, 8, 8, 8, 4, 2])
    states = MatrixProductStates(MatrixProductStates([chain]), max_bond_dimension=4)
    infidelity = 1 - abs(states.to_vectors()[0] @ contract_chain(chain)) ** 2
    assert states.bond_dimension == 4
    assert 1e-3 < infidelity <= states.discarded_weights[0] < 2 * infidelity


@pytest.mark.parametrize(
    ("states", "message"),
    [
        ([], "holds no state"),
        ([np.ones((1, 2, 1)), np.ones((1, 2, 1))], r"states\[0\] has fewer than 2 tensors"),
        ([[np.ones((1, 3, 1))] * 2], r"states\[0\]\[0\] has shape \(1, 3, 1\)"),
        ([[np.ones((2, 3)), np.ones((4, 2))]], "right bond of size 3, and the next tensor has a left bond of size 4"),
        ([[np.ones((2, 2, 2))] * 3], "only open chains"),
        ([[np.ones((1, 2, 1)), np.full((1, 2, 1), np.nan)]], r"states\[0\]\[1\] has missing or infinite"),
        ([[[[1, 0], [0, 0]], [[0, 0], [0, 1]]]], "zero vector"),
        ([[np.ones((1, 2, 1))] * 2, [np.ones((1, 2, 1))] * 3], r"states\[1\] has 3 qubits"),
        ([["ab", "cd"]], "not an array of numbers"),
    ],
)
def test_invalid_tensors_are_rejected(states, message):
    with pytest.raises(UserError, match=message):
        MatrixProductStates(states)


def test_file_with_splits_of_different_bond_dimensions(tmp_path):
    rng = np.random.default_rng(3)
    train = MatrixProductStates([draw_chain(rng, [2] * 19) for _ in range(4)])
    test = MatrixProductStates([draw_chain(rng, [3] * 19, is_complex=True) for _ in range(2)])
    dataset = read_file(tmp_path / "split.npz", x_train=train, y_train=[0, 1, 0, 1], x_test=test, y_test=[0, 1])
    assert dataset.store.schema.shape == (20, 3, 2, 3, 2)
    stored = MatrixProductStates.from_samples(dataset.store.read_samples(np.array([0, 5]))).to_vectors()
    np.testing.assert_allclose(stored, [train[0].to_vectors()[0], test[1].to_vectors()[0]], atol=1e-6)
    # Leakage checks recognize a state whatever it is padded to.
    assert reading_of("train", train, [0, 1, 0, 1]).digests.tolist() == dataset.digests[:4].tolist()
    assert len(set(dataset.digests.tolist())) == 6


def test_narrow_states_are_read_as_vectors(tmp_path):
    chains = [draw_chain(np.random.default_rng(seed), [2, 3, 2]) for seed in range(2)]
    store = read_file(tmp_path / "narrow.npz", X=MatrixProductStates(chains), y=[0, 1]).store
    np.testing.assert_allclose(store.read_samples(np.arange(2)), list(map(contract_chain, chains)), atol=1e-6)


def test_file_with_the_bit_axis_last_is_rejected(tmp_path):
    with pytest.raises(UserError, match=r"has shape \(2, 20, 3, 3, 2\).*left bond, 2, right bond"):
        read_file(tmp_path / "axes.npz", X=np.ones((2, 20, 3, 3, 2)), y=[0, 1])
