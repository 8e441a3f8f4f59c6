"""Preprocessing is invariant to units, and never amplifies rounding error."""

from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from qtlc.components.features.minmax import MinMax
from qtlc.components.features.pca import Pca
from qtlc.components.features.standardize import Standardize

UNITS = [(1e-19, 0), (1e12, 0), (1, 1e9), (1e-19, -1e9), (1e12, 1e9)]


@dataclass
class TrainingSamples:
    values: np.ndarray
    has_table_columns: bool = True

    @property
    def shape(self):
        return self.values.shape

    def array(self):
        return self.values

    def get_or_compute(self, key, compute):
        return compute()


def fit_transform(features, train, test):
    for feature in features:
        fitted = feature.fit(TrainingSamples(train))
        train, test = (feature.transform(values, fitted).astype(values.dtype) for values in (train, test))
    return test


@pytest.mark.parametrize(("scale", "offset"), UNITS)
@pytest.mark.parametrize(
    "features", [[Standardize()], [MinMax(0, 3)], [Standardize(), Pca(5), Standardize()], [Standardize(), MinMax()]]
)
def test_outputs_are_invariant_to_scale_and_offset(features, scale, offset):
    train, test = np.random.default_rng(0).normal(size=(2, 3000, 5))
    train[:, 3] = 0.5  # constant on the training split only
    for values in (train, test):
        values[:, 4] = values[:, 0] - values[:, 1]
    converted = fit_transform(features, (train + offset) * scale, (test + offset) * scale)
    np.testing.assert_allclose(converted, fit_transform(features, train, test), atol=1e-4)


@pytest.mark.parametrize("scaler", [Standardize(), MinMax()])
def test_a_column_that_differs_only_by_rounding_is_constant(scaler):
    train = np.array([[0.3, 1], [0.1 + 0.2, 2], [0.3, 3]])
    np.testing.assert_array_equal(fit_transform([scaler], train, np.array([[0.31, 2], [0.3, 1]]))[:, 0], 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("repeats", [1, 2, 20])
def test_components_beyond_the_rank_are_zero(dtype, repeats):
    images = (load_digits(n_class=2).data / 15).astype(dtype)
    outputs = fit_transform([Pca(8), Standardize()], np.tile(images[:8], (repeats, 1)), images)
    reference = PCA(7, svd_solver="full").fit(images[:8].astype(float))
    expected = StandardScaler().fit(reference.transform(images[:8])).transform(reference.transform(images))
    np.testing.assert_allclose(np.abs(outputs[:, :7]), np.abs(expected), atol=1e-3)
    np.testing.assert_array_equal(outputs[:, 7], 0)


def test_a_component_of_small_units_is_not_mistaken_for_a_null_one():
    values = np.random.default_rng(0).normal(size=(200, 3)) * [1e6, 1, 1e-4]
    outputs = fit_transform([Pca(3), Standardize()], values, values)
    assert abs(np.corrcoef(outputs[:, 2], values[:, 2])[0, 1]) > 0.95
