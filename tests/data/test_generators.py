"""The synthetic benchmark tasks follow their definitions."""

import numpy as np
import pytest
from sklearn.svm import SVC

import qtlc
from qtlc.data import SearchPaths, load_splits
from tests.study_helpers import run_spec_text

CALLS = ["linearly_separable(4)", "hidden_manifold(4)", "two_curves(4)", "hyperplanes(4)", "bars_and_stripes(4)"]


def load_arrays(call):
    """Return the training samples and labels, and then the test samples and labels. Labels are -1 and 1."""
    spec = qtlc.loads(f"data d = {call}\nmodel m {{ head linear }}\nstudy s {{ start m; train d }}")
    splits = load_splits(spec.study("s").cells[0].steps[1].data, 0, SearchPaths(spec.directory))
    labels = np.array(splits.classes, int)
    return [array for split in (splits.train, splits.test) for array in (split.to_array(), labels[split.labels])]


@pytest.mark.parametrize("call", CALLS)
def test_classes_are_balanced_and_a_fifth_is_held_out(call):
    _, train_labels, _, test_labels = load_arrays(call)
    assert len(train_labels) == 4 * len(test_labels) == (1000 if "bars" in call else 240)
    assert train_labels.sum() == test_labels.sum() == 0


def test_linearly_separable_labels_follow_the_sum_with_a_margin():
    points, labels, _, _ = load_arrays("linearly_separable(10, margin=0.1)")
    assert np.abs(points).max() <= 1
    assert (-labels * points.sum(axis=1) > 0.1 * 10).all()


def test_hidden_manifold_has_its_intrinsic_dimension():
    points, _, _, _ = load_arrays("hidden_manifold(12, dimensions=3)")
    embedded = np.arctanh(points.astype(float))
    assert np.linalg.matrix_rank(embedded - embedded.mean(axis=0), tol=0.01) == 3


def test_two_curves_differ_by_a_constant_shift_and_are_standardized():
    points, labels, _, _ = load_arrays("two_curves(6, degree=1, offset=1, noise=0.000001, samples=5000)")
    np.testing.assert_allclose([points.mean(axis=0), points.std(axis=0)], [[0] * 6, [1] * 6], atol=0.05)
    for label in (-1, 1):  # a series of one frequency is an ellipse, which lies in a plane
        curve = points[labels == label].astype(float)
        assert np.linalg.matrix_rank(curve - curve.mean(axis=0), tol=0.01) == 2
    assert (points[labels == 1].min(axis=0) > points[labels == -1].max(axis=0)).all()


def test_one_hyperplane_is_linear_and_the_parity_of_several_is_not():
    def score(planes, model):
        train_points, train_labels, *test_arrays = load_arrays(f"hyperplanes(10, planes={planes}, samples=1000)")
        return model.fit(train_points, train_labels).score(*test_arrays)

    assert score(1, SVC(kernel="linear", C=1000)) > 0.97
    assert score(2, SVC(kernel="linear")) < 0.8 < 0.9 < score(2, SVC(C=100))


def test_bars_and_stripes_are_constant_along_one_direction():
    images, labels, _, _ = load_arrays("bars_and_stripes(5, noise=0.01)")
    assert images.shape[1:] == (1, 5, 5)
    np.testing.assert_allclose(np.abs(images), 1, atol=0.1)
    assert np.ptp(images[labels == 1], axis=3).max() < 0.1
    assert np.ptp(images[labels == -1], axis=2).max() < 0.1


@pytest.mark.usefixtures("working_directory")
def test_another_sample_count_is_a_fresh_draw_of_the_same_task():
    rows = run_spec_text("""model m { head svm(rbf) }
    study s { start m; train hidden_manifold(8, samples=500)
              test hidden_manifold(8), name="same"; test hidden_manifold(8, seed=1), name="other" }""")
    accuracies = dict(zip(rows.test, rows.accuracy, strict=True))
    assert accuracies["same"] > 0.8 > accuracies["other"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("linearly_separable(1024, samples=1000000)", "the limit is 67,108,864"),
        ("linearly_separable(100, margin=0.9)", "under 0.1% of its points"),
    ],
)
def test_infeasible_arguments_are_rejected(call, message):
    with pytest.raises(qtlc.SpecError, match=message):
        load_arrays(call)
