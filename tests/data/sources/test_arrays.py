"""The `arrays` source and `reading_of`."""

import numpy as np
import pytest

from qtlc.data.dataset import build_dataset
from qtlc.data.sources.arrays import reading_of
from qtlc.diagnostics import UserError

X = np.random.default_rng(0).integers(0, 256, (24, 6, 5, 3), np.uint8)
Y = np.arange(24) % 3
PIXELS = X.transpose(0, 3, 1, 2) / 255


@pytest.fixture
def load_archive(load_data, tmp_path):
    def save_and_load(*unnamed_arrays, pixels=None, **arrays):
        np.savez(tmp_path / "set.npz", *unnamed_arrays, **arrays)
        return load_data("arrays", "set.npz", pixels=pixels)

    return save_and_load


@pytest.mark.parametrize(
    "names",
    [
        "train_images train_labels test_images test_labels",
        "x_train y_train x_test y_test",
        "X_train Y_train X_val Y_val",
        "trainX trainY testX testY",
        "X y X_test y_test",
        "training_data training_targets validation_data validation_targets",
    ],
)
def test_predefined_split_is_recognized_by_common_array_names(load_archive, names):
    splits = load_archive(**dict(zip(names.split(), (X[:15], Y[:15], X[15:], Y[15:]), strict=True)))
    np.testing.assert_allclose(splits.test.to_array(), PIXELS[15:], atol=1e-7)
    np.testing.assert_array_equal(splits.train.labels, Y[:15])
    assert splits.validation is None


def test_predefined_validation_split_is_used(load_archive, load_data):
    splits = load_archive(x_train=X[:12], y_train=Y[:12], x_val=X[12:18], y_val=Y[12:18], x_test=X[18:], y_test=Y[18:])
    np.testing.assert_allclose(splits.validation.to_array(), PIXELS[12:18], atol=1e-7)
    smaller_splits = load_data("arrays", "set.npz", train=6, validation=3)
    assert (len(smaller_splits.train), len(smaller_splits.validation)) == (6, 3)


@pytest.mark.parametrize(
    ("images", "labels", "pixels"),
    [
        (X.transpose(0, 3, 1, 2), Y, None),
        (np.asfortranarray(X), Y[:, None], None),
        (X.astype(float), Y.astype(float), (0, 255)),
        (X.astype(">i4"), Y[None], (0, 255)),
        (X / 255, np.eye(3)[Y], None),
        (X.astype(np.uint16) * 257, Y.astype(str), (0, 65535)),
        (X, Y.astype(bytes), None),
        (X / 127.5 - 1, Y, (-1, 1)),
    ],
)
def test_equivalent_array_layouts_give_the_same_splits(load_archive, images, labels, pixels):
    clean = load_archive(X, Y)
    splits = load_archive(X=images, y=labels, pixels=pixels)
    assert splits.classes == ("0", "1", "2")
    np.testing.assert_allclose(splits.train.to_array(), PIXELS[clean.train.indices], atol=2e-7)
    np.testing.assert_array_equal(splits.train.labels, clean.train.labels)


def test_tables_and_states_are_not_rescaled(load_archive):
    table = X.reshape(24, -1)
    for values, kind in ((table, "table"), (table * 1j, "state")):
        split = load_archive(X=values, y=Y).test
        assert split.schema.kind == kind
        np.testing.assert_array_equal(split.to_array(), values[split.indices])


@pytest.mark.parametrize(
    "values", [X - 100.0, X * np.pi / 255, X + 0.0, X + 0.4, X.astype(int), X.astype(np.uint16) * 9]
)
def test_only_uint8_pixels_are_scaled_by_default(load_archive, values):
    splits = load_archive(X=values[..., 0], y=Y)
    np.testing.assert_array_equal(splits.test.to_array()[:, 0], values[splits.test.indices, ..., 0].astype(np.float32))
    assert "used as they are" in splits.summary


def test_key_depends_only_on_the_content(load_archive):
    changed = X.copy()
    changed[3, 0, 0, 0] ^= 1
    keys = [
        load_archive(X=X, y=Y).key,
        load_archive(images=X, labels=Y).key,
        load_archive(X=changed, y=Y).key,
        load_archive(X=X, y=Y[::-1]).key,
    ]
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": np.where(np.arange(24) == 7, np.nan, X.T).T, "y": Y}, r"missing or infinite values .* first in X\[7\]"),
        ({"X": np.full(24, 1e300), "y": Y}, "missing or infinite"),
        ({"X": X, "y": np.where(np.arange(24) == 5, np.nan, Y)}, r"lacks 1 of its labels, first y\[5\]"),
        ({"X": X, "y": np.arange(24) / 2}, "look like a regression target"),
        ({"X": X, "y": Y[:-1]}, r"`y` has shape \(23,\), and `X` has 24 samples"),
        ({"X": X, "y": np.ones((24, 14))}, "not one-hot"),
        ({"X": X, "y": Y * 0}, "one class only"),
        ({"X": X, "y": Y.astype(object)}, "holds Python objects"),
        ({"X": X.astype(str), "y": Y}, "must be numbers"),
        ({"X": X[:0], "y": Y[:0]}, r"has shape \(0, 6, 5, 3\)"),
        ({"X": X[:, :3], "y": Y}, "clearly channels"),
        ({"a": X, "b": Y}, "holds `a`, `b`"),
        ({"X": X, "y": Y, "x_test": X}, "no test labels"),
        ({"X": X, "images": X, "y": Y}, "both `X` and `images`"),
        ({"x_test": X, "y_test": Y}, "no training samples"),
        ({"X": X, "y": Y, "x_test": X[:, :4], "y_test": Y}, "have shape"),
        ({"X": X, "y": Y, "x_test": X / 255, "y_test": Y}, "scale both alike"),
        ({"X": X, "y": Y, "x_test": X, "y_test": Y}, "left out of training 24 samples that the test set also holds"),
    ],
)
def test_invalid_arrays_are_reported_by_name(load_archive, arrays, message):
    with pytest.raises(UserError, match=rf"(?s)set\.npz.*{message}"):
        load_archive(**arrays)


@pytest.mark.parametrize("length", [0, 3, 100, 1500, -10])
def test_truncated_archive_is_reported_by_name(load_data, tmp_path, length):
    path = tmp_path / "set.npz"
    np.savez_compressed(path, X=X, y=Y)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(UserError, match=r"set\.npz is damaged"):
        load_data("arrays", "set.npz")


def test_reading_of_accepts_regression_targets():
    values = np.linspace(0, 1, 24)
    dataset = build_dataset(reading_of("ramp", X, values, target_names=["height"]))
    assert (dataset.raw.targets.names, dataset.raw.targets.classes) == (("height",), ())
    np.testing.assert_array_equal(dataset.raw.targets.get_regression_targets(np.arange(24)), values[:, None])
