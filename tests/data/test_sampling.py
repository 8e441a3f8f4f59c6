"""Seeded selection of training, validation and test samples."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qtlc.diagnostics import UserError
from qtlc.ir.data import SampleCount


def get_sample_keys(split):
    return set(split.compute_sample_keys())


def test_digits_match_scikit_learn(load_data):
    from sklearn.datasets import load_digits

    expected = load_digits()
    splits = load_data("digits")
    assert len(splits.train) + len(splits.test) == len(expected.target)
    for split in (splits.train, splits.test):
        assert split.to_array().dtype == np.float32
        np.testing.assert_array_equal(split.to_array()[:, 0], expected.images[split.indices] / 16)
        np.testing.assert_array_equal(split.labels, expected.target[split.indices])


def test_holdout_is_a_quarter_of_each_class_for_any_classes_and_seed(load_data):
    all_classes = load_data("digits")
    test_sizes = np.bincount(all_classes.test.labels)
    train_sizes = np.bincount(all_classes.train.labels)
    assert (np.abs(test_sizes - (test_sizes + train_sizes) / 4) <= 0.5).all()
    two_classes = load_data("digits", classes=[8, 0], seed=3)
    assert get_sample_keys(two_classes.test) <= get_sample_keys(all_classes.test)
    assert not get_sample_keys(two_classes.train) & get_sample_keys(all_classes.test)
    assert two_classes.classes == ("8", "0")
    assert list(np.bincount(two_classes.test.labels)) == [test_sizes[8], test_sizes[0]]


@given(st.integers(0, 50), st.integers(9, 200), st.integers(0, 150), st.integers(3, 100), st.sampled_from([None, 6]))
def test_selections_are_balanced_nested_and_disjoint(load_data, seed, small_count, extra_count, test, validation):
    small_splits, large_splits = (
        load_data("digits", classes=[1, 2, 7], seed=seed, train=count, test=test, validation=validation)
        for count in (small_count, small_count + extra_count)
    )
    assert len(small_splits.train) == small_count - (validation or 0)
    assert len(small_splits.test) == test
    assert get_sample_keys(small_splits.train) <= get_sample_keys(large_splits.train)
    assert small_splits.test.key == large_splits.test.key
    assert not get_sample_keys(large_splits.train) & get_sample_keys(large_splits.test)
    assert np.ptp(np.bincount(small_splits.train.labels)) <= 1
    assert np.ptp(np.bincount(small_splits.test.labels)) <= 1
    if validation:
        assert small_splits.validation.key == large_splits.validation.key
        assert not get_sample_keys(small_splits.validation) & (
            get_sample_keys(large_splits.train) | get_sample_keys(large_splits.test)
        )


def test_seed_changes_the_selection_only_when_a_count_is_given(load_data):
    assert load_data("digits", train=40, seed=0).train.key != load_data("digits", train=40, seed=1).train.key
    assert load_data("digits", seed=0).key == load_data("digits", seed=1).key


def test_rare_class_contributes_all_its_samples(load_data, tmp_path):
    np.savez(tmp_path / "a.npz", X=np.arange(108) + 0.5, y=[0] * 8 + [1] * 100)
    rare_count = np.bincount(load_data("arrays", "a.npz").train.labels)[0]
    assert list(np.bincount(load_data("arrays", "a.npz", train=40).train.labels)) == [rare_count, 40 - rare_count]


def test_at_most_selects_all_available_samples(load_data):
    assert load_data("digits", train=SampleCount(10**6, at_most=True)).key == load_data("digits").key


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"train": 5000}, r"`train=5000` asks for more than the 1,346 training samples .* `train=at_most\(5000\)`"),
        ({"test": 5000}, "`test=5000` asks for more than the 451 test samples"),
        ({"train": 20, "validation": 20}, "leaves none of the 20 training samples"),
        ({"train": 3}, "no training sample of"),
        ({"classes": [1, 12]}, "digits has no class `12`"),
        ({"classes": [1]}, "at least two classes"),
        ({"classes": [1, 2, 1]}, "each once"),
    ],
)
def test_impossible_selections_are_rejected(load_data, arguments, message):
    with pytest.raises(UserError, match=message):
        load_data("digits", **arguments)


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 1)), min_size=4, max_size=30), st.integers(0, 9))
def test_duplicates_stay_in_one_split(load_data, tmp_path, extra_samples, seed):
    values, labels = zip(*[(index, index % 2) for index in range(60)], (0, 0), *extra_samples, strict=True)
    name = f"{hash(tuple(extra_samples))}.npz"
    np.savez(tmp_path / name, X=np.add(values, 0.5), y=labels)
    splits = load_data("arrays", name, seed=seed, validation=6)
    train, validation, test = (
        set(split.to_array().ravel()) for split in (splits.train, splits.validation, splits.test)
    )
    assert not (train & test or validation & test or train & validation)
    assert len(splits.train) + len(splits.validation) + len(splits.test) == len(values)
    assert "repeated" in splits.notes[0]


def test_training_duplicate_of_a_test_sample_is_excluded_with_a_note(load_data, tmp_path):
    np.savez(tmp_path / "a.npz", x_train=[1, 2, -0.0, 4], y_train=[0, 1, 0, 1], x_test=[7, 0.0], y_test=[0, 1])
    splits = load_data("arrays", "a.npz")
    assert splits.train.to_array().ravel().tolist() == [1, 2, 4]
    assert len(splits.test) == 2
    assert "x_train[2] is the same as x_test[1]" in splits.notes[0]


def test_self_contained_splits_hold_only_their_own_samples(load_data):
    splits = load_data("digits", train=20, test=10)
    serialized = pickle.dumps(splits.to_self_contained())
    assert len(serialized) < 6000
    assert pickle.loads(serialized).key == splits.key
    np.testing.assert_array_equal(pickle.loads(serialized).train.to_array(), splits.train.to_array())


def test_paths_resolve_beside_the_spec_and_then_in_the_data_directory(load_data, tmp_path):
    (tmp_path / "data" / "sets").mkdir(parents=True)
    np.savez(tmp_path / "data/sets/a.npz", X=np.arange(8) + 0.5, y=[0, 1] * 4)
    assert "8 rows" in load_data("arrays", r"sets\a.npz").summary
    (tmp_path / "sets").mkdir()
    np.savez(tmp_path / "sets/a.npz", X=np.arange(16) + 0.5, y=[0, 1] * 8)
    assert "16 rows" in load_data("arrays", "sets/a.npz").summary
    with pytest.raises(UserError, match=r"cannot find `sets/A\.npy`.*did you mean `a\.npz`"):
        load_data("arrays", "sets/A.npy")
