"""The solvers of a fidelity kernel agree with libsvm and with a full eigendecomposition."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from qtlc.components.heads.svm import Svm
from qtlc.ir.fidelity_kernel import SUPPORT
from qtlc.ir.signal_subspace import find_signal_subspace

POINTS = np.random.default_rng(0).normal(size=(300, 3))
NOISY_VALUES = POINTS[:, 0] + 0.5 * np.random.default_rng(1).normal(size=300)


@pytest.mark.parametrize(("c", "class_count"), [(1e-3, 2), (1, 2), (1, 4), (1000, 2)])  # the last needs shrinking
def test_margins_equal_those_of_libsvm(c, class_count):
    gram = rbf_kernel(POINTS)
    labels = np.argsort(np.argsort(NOISY_VALUES)) * class_count // len(POINTS)
    weights = np.random.default_rng(2).choice([0, 0.5, 1, 2], len(POINTS))
    fitted = Svm(kernel="fidelity", c=c).fit_weighted(gram, labels, weights, class_count)
    kept = np.flatnonzero(weights)
    reference = SVC(C=c, kernel="precomputed", decision_function_shape="ovo")
    reference.fit(gram[np.ix_(kept, kept)], labels[kept], weights[kept])
    expected = reference.decision_function(gram[:, kept]).reshape(len(gram), -1) * (1 if class_count == 2 else -1)
    actual = gram[:, fitted[SUPPORT]] @ fitted["weight"].T + fitted["bias"]
    np.testing.assert_allclose(actual, expected, atol=0.002 if c <= 1 else 0.02)  # both stop at a tolerance
    assert set(fitted[SUPPORT]) <= set(kept)


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_a_degenerate_gram_matrix_gives_the_margins_of_libsvm(value):
    gram = np.where(np.eye(7), 1, value)
    labels = np.array([0, 1, 1, 0, 1, 1, 1])
    fitted = Svm(kernel="fidelity").fit(gram, labels, np.ones(2))
    expected = SVC(kernel="precomputed").fit(gram, labels).decision_function(gram)
    np.testing.assert_allclose(gram[:, fitted[SUPPORT]] @ fitted["weight"][0] + fitted["bias"], expected, atol=2e-3)


@pytest.mark.parametrize(("gamma", "noise_level"), [(0.02, 0.01), (3, 0.001), (0.02, 1e-9)])
def test_signal_subspace_equals_that_of_a_full_eigendecomposition(gamma, noise_level):
    noise = np.tril(np.random.default_rng(0).normal(0, noise_level, (300, 300)), -1)
    gram = rbf_kernel(POINTS, gamma=gamma) + noise + noise.T
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    is_signal = eigenvalues >= -eigenvalues[0]
    expected = (eigenvectors * eigenvalues * is_signal) @ eigenvectors.T
    values, basis = find_signal_subspace(gram)
    assert len(values) == is_signal.sum()
    np.testing.assert_allclose((basis * values) @ basis.T, expected, atol=noise_level / 100)
    np.testing.assert_allclose(basis.T @ basis, np.eye(len(values)), atol=1e-9)


def test_a_reducible_matrix_keeps_repeated_eigenvalues():
    gram = np.kron(np.eye(3), np.ones((20, 20))) - 0.1 * np.eye(60)
    values, basis = find_signal_subspace(gram + np.diag(np.arange(60) == 0) * -0.1)
    np.testing.assert_allclose(basis @ basis.T, np.kron(np.eye(3), np.ones((20, 20))) / 20, atol=1e-3)
    np.testing.assert_allclose(values, 19.9, atol=0.01)


def test_a_positive_definite_matrix_has_no_noise_level():
    assert find_signal_subspace(np.eye(5) + 0.1) is None
    assert find_signal_subspace(np.ones((1, 1))) is None
