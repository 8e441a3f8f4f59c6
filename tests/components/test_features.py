"""Features against scikit-learn and Pillow."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from sklearn.decomposition import PCA
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import qtlc
from qtlc.components.features import pca
from qtlc.data import Splits
from qtlc.runtime import preprocessing
from qtlc.runtime.context import ArrayCache, RuntimeContext
from tests.data.in_memory import create_split
from tests.model_helpers import (
    evaluate_small_model,
    find_changed_arrays,
    make_blob_splits,
    start_small_model,
    train_small_model,
)


def transform_test_split(feature_text, splits):
    checkpoint, _ = train_small_model(start_small_model(f"features {feature_text}; head linear"), splits, steps=0)
    return preprocessing.preprocess_split(checkpoint, splits.test, RuntimeContext())


def make_table_splits(count, width, rank=6):
    """Return splits whose columns have very different scales and offsets. One column is constant."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2 * count, rank)) * 2.0 ** -np.arange(rank) @ rng.normal(size=(rank, width))
    values = values * rng.uniform(0.1, 10, width) + rng.normal(size=width) * 10
    values[:, 0] = 0.1
    train, test = (create_split(half, np.arange(count) % 2, ("a", "b")) for half in np.split(values, 2))
    return Splits(train, None, test, ("a", "b"))


@pytest.mark.parametrize(("count", "width", "max_exact_size"), [(200, 12, 2048), (10, 40, 2048), (80, 60, 20)])
def test_pca_matches_scikit_learn(count, width, max_exact_size, monkeypatch):
    monkeypatch.setattr(pca, "_MAX_EXACT_SIZE", max_exact_size)
    splits = make_table_splits(count, width)
    expected = PCA(4, svd_solver="full").fit(splits.train.to_array().astype(float)).transform(splits.test.to_array())
    np.testing.assert_allclose(transform_test_split("pca(4)", splits), expected, atol=2e-3)


@pytest.mark.parametrize(
    ("feature_text", "scaler"),
    [("standardize", StandardScaler()), ("minmax(-1, 3, per_feature=true)", MinMaxScaler((-1, 3)))],
)
def test_scalers_match_scikit_learn(feature_text, scaler):
    splits = make_table_splits(30, 5)
    expected = scaler.fit(splits.train.to_array().astype(float)).transform(splits.test.to_array())
    np.testing.assert_allclose(transform_test_split(feature_text, splits), expected, atol=1e-4)


@pytest.mark.parametrize(("arguments", "axis"), [("", 0), (", per_feature=false", None)])
def test_minmax_gives_each_column_its_range_and_does_not_clip(arguments, axis):
    splits = make_table_splits(30, 5)
    splits = replace(splits, train=splits.train.select_samples([0, 1]))
    train = splits.train.to_array()
    test = splits.test.to_array()
    values = transform_test_split(f"minmax(0, 2{arguments})", splits)
    np.testing.assert_allclose(
        values,
        2 * (test - train.min(axis)) / np.where(np.ptp(train, axis), np.ptp(train, axis), 1),
        atol=1e-4,
        rtol=1e-4,
    )
    assert values.min() < 0 or values.max() > 2


def test_resize_matches_pillow():
    splits = make_blob_splits(shape=(12, 10), count=4)
    expected = [Image.fromarray(image[0]).resize((4, 5), Image.Resampling.BILINEAR) for image in splits.test.to_array()]
    np.testing.assert_allclose(transform_test_split("resize(5, 4)", splits)[:, 0], np.stack(expected), atol=1e-5)


@pytest.mark.parametrize("autoencoder", ["autoencoder(2, hidden=16, steps=300)", "autoencoder(6, hidden=none)"])
def test_the_autoencoder_code_explains_most_of_the_variance(autoencoder):
    splits = make_table_splits(200, 12, rank=2)
    code = transform_test_split(autoencoder, splits)
    samples = splits.test.to_array()
    residuals = np.linalg.lstsq(np.column_stack([code, np.ones(200)]), samples)[1]
    assert residuals.sum() < 0.05 * 200 * samples.var(axis=0).sum()


def test_a_shared_decomposition_is_computed_once_and_changes_no_result(monkeypatch):
    calls = []
    principal_axes = pca.compute_principal_axes
    monkeypatch.setattr(pca, "compute_principal_axes", lambda *arguments: calls.append(1) or principal_axes(*arguments))
    context = RuntimeContext()
    splits = make_table_splits(50, 12)
    for count in (2, 3, 2):
        shared, _ = train_small_model(start_small_model(f"features pca({count}), minmax; head linear"), splits, context)
    assert len(calls) == 1
    alone, _ = train_small_model(
        start_small_model("features pca(2), minmax; head linear"), splits, RuntimeContext(cache=ArrayCache(0))
    )
    assert not find_changed_arrays(shared, alone)


def test_the_cache_evicts_the_least_recently_used_entry():
    cache = ArrayCache(max_bytes=160)
    computed_keys = []
    for key in "abacab":
        cache.get_or_compute(key, lambda key=key: computed_keys.append(key) or np.zeros(10))
    assert computed_keys == list("abcb")


def test_images_above_the_memory_limit_are_streamed(monkeypatch):
    body = "features resize(6, 6); conv2d 2; head linear"
    splits = make_blob_splits(shape=(8, 8))
    in_memory, _ = train_small_model(start_small_model(body), splits)
    monkeypatch.setattr(preprocessing, "MAX_CACHED_ELEMENTS", 0)
    monkeypatch.setattr(preprocessing, "materialize_array", None)
    assert not find_changed_arrays(in_memory, train_small_model(start_small_model(body), splits)[0])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("features pca(5)", "is given only 4 numbers"),
        ("features pca(50)", "is given only 4 numbers"),
        ("features resize(2, 2)", "`resize` needs images"),
        ("dense 20_000; dense 20_000", "would have 400,020,000 weights"),
        ("conv2d 2", "`conv2d` needs images"),
        ("conv1d 2, 5", "does not fit into an input of 4"),
        ("qubits 3; encode angle(ry); measure Z(live)", "reads 3 inputs, and is given 4"),
        ("qubits 1; encode amplitude; measure Z(live)", "holds at most 2 inputs, and is given 4"),
    ],
)
def test_data_that_do_not_fit_the_model_are_rejected(body, message):
    with pytest.raises(qtlc.SpecError, match=message):
        train_small_model(start_small_model(f"{body}; head linear"), make_blob_splits())


def test_fitted_features_reject_samples_of_another_size_unless_resized():
    small = make_blob_splits(shape=(4, 4))
    large = make_blob_splits(shape=(6, 6))
    with pytest.raises(qtlc.SpecError, match="fitted on samples of 1 × 4 × 4, and these are 1 × 6 × 6"):
        evaluate_small_model(train_small_model(start_small_model("features pca(2); head linear"), small)[0], large)
    resized, _ = train_small_model(start_small_model("features resize(3, 3), pca(2); head linear"), small)
    assert np.sum(evaluate_small_model(resized, large).confusion) == 48


def test_pca_needs_as_many_samples_as_components():
    with pytest.raises(qtlc.SpecError, match="48 training samples"):
        train_small_model(start_small_model("features pca(50); head linear"), make_blob_splits(shape=(60,)))
