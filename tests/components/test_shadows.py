"""`features shadows`, against dense Pauli matrices and the statistics of single measurements."""

from itertools import product

import numpy as np
import pytest

import qtlc
from qtlc.components.features.pauli_estimation import measure_local_strings
from qtlc.components.features.shadows import Shadows
from qtlc.data.matrix_product_states import MatrixProductStates
from qtlc.diagnostics import SpecError
from tests.data.spin.hamiltonians import build_pauli_matrix

QUBIT_COUNT = 5
GENERATOR = np.random.default_rng(0)
STATES = MatrixProductStates(
    [
        [
            GENERATOR.normal(size=(left, 2, right, 2)) @ [1, 1j]
            for left, right in [(1, 2), (2, 3), (3, 3), (3, 2), (2, 1)]
        ]
        for _ in range(2)
    ]
)
SAMPLES = {"vector": STATES.to_vectors().astype(np.complex64), "matrix product": STATES.pack_samples()}


def compute_expectations(locality):
    """Return each word that starts at a qubit and fits the chain, and its expectation in each state."""
    words = []
    rows = []
    vectors = STATES.to_vectors()
    for site, first, rest in product(range(QUBIT_COUNT), "XYZ", product("IXYZ", repeat=locality - 1)):
        letters = ("I" * site + first + "".join(rest)).rstrip("I")
        if len(letters) <= QUBIT_COUNT:
            words.append(first + "".join(rest))
            rows.append(np.vecdot(vectors, vectors @ build_pauli_matrix(letters.ljust(QUBIT_COUNT, "I")).T).real)
    return np.array(words), np.array(rows).T


@pytest.mark.parametrize("form", SAMPLES)
@pytest.mark.parametrize("locality", [1, 2, 3])
def test_exact_features_are_the_local_expectations_or_their_means_along_the_chain(form, locality):
    words, expected = compute_expectations(locality)
    means = np.transpose([expected[:, words == word].mean(axis=1) for word in dict.fromkeys(words)])
    for average, values in ((False, expected), (True, means)):
        feature = Shadows(None, locality, average)
        assert feature.output_shape(SAMPLES[form].shape[1:]) == values.shape[1:]
        np.testing.assert_allclose(feature.transform(SAMPLES[form], {}), values, atol=1e-6)


@pytest.mark.parametrize("form", SAMPLES)
def test_estimates_have_the_errors_of_independent_measurements(form):
    copy_count = 9000
    words, expected = compute_expectations(3)
    match_counts = copy_count / 3.0 ** np.array([len(word.replace("I", "")) for word in words])
    errors = Shadows(copy_count, 3).transform(SAMPLES[form], {}) - expected
    scores = errors / np.sqrt((1 - expected**2) / match_counts)
    assert np.abs(scores).max() < 4.5
    assert scores.std() == pytest.approx(1, abs=0.15)


def test_each_copy_is_measured_once_and_keeps_long_range_correlations():
    copy = np.zeros((2, 2, 2))
    copy[0, 0, 0] = copy[1, 1, 1] = 1
    ghz = MatrixProductStates([[np.eye(2), *[copy] * 198, np.eye(2)]]).pack_samples()[0]
    sums, counts = measure_local_strings(ghz, 1, 1, seed=0)
    assert (counts.sum(axis=(1, 2)) == 1).all()
    assert abs(sums[:, 2].sum()) == counts[:, 2].sum() > 40  # every Z outcome agrees


def test_draws_depend_on_the_seed_and_not_on_the_batch():
    feature = Shadows(50)
    features = feature.transform(SAMPLES["vector"], {"seed": np.array(1)})
    np.testing.assert_array_equal(feature.transform(SAMPLES["vector"][1:], {"seed": np.array(1)}), features[1:])
    assert (feature.transform(SAMPLES["vector"], {"seed": np.array(2)}) != features).any()


@pytest.mark.parametrize(
    ("features", "data", "message"),
    [
        ("shadows", "digits", "these data are not states"),
        ("standardize, shadows", "digits", "must be the first feature"),
        ("shadows(locality=4)", "ising(3)", "only 3 qubits"),
    ],
)
def test_invalid_use_is_rejected(features, data, message):
    with pytest.raises(SpecError, match=message):
        qtlc.loads(f"model m {{ features {features}; head linear }}; study s {{ start m; train {data}; test {data} }}")
