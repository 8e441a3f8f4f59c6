"""The SVM head against libsvm and liblinear."""

import numpy as np
import pytest
from scipy.optimize import linprog
from sklearn.svm import SVC, LinearSVC

from qtlc.components.heads.linear_svm import solve_linear_svm
from qtlc.components.heads.svm import Svm
from qtlc.evaluate import predict
from qtlc.evaluate.bloch import compute_bloch_plane
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.weights import measure_model_size
from tests.model_helpers import (
    QCNN,
    evaluate_small_model,
    find_changed_arrays,
    make_blob_splits,
    start_small_model,
    train_small_model,
)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
@pytest.mark.parametrize("classes", ["ab", "abcd"])
def test_scores_match_scikit_learn(kernel, classes):
    splits = make_blob_splits(classes, count=120, shape=(2,))
    checkpoint, history = train_small_model(start_small_model(f'head svm(kernel="{kernel}", c=2)'), splits)
    machine = SVC(kernel=kernel, C=2).fit(splits.train.to_array(), splits.train.labels)
    scores = predict(checkpoint, splits.test, RuntimeContext()).scores
    expected = machine.decision_function(splits.test.to_array())
    np.testing.assert_allclose(scores[:, 1] if len(classes) == 2 else scores, expected, atol=0.02)
    assert history.step_count == 0


@pytest.mark.parametrize(("count", "width"), [(2, 1), (40, 3), (600, 3), (20, 50)])
@pytest.mark.parametrize("scale", [1e-4, 0.05, 1, 1e3])
@pytest.mark.parametrize("separation", [0, 1, 20])
def test_the_linear_solver_reaches_the_objective_of_libsvm(count, width, scale, separation):
    rng = np.random.default_rng(count)
    signs = np.where(np.arange(count) % 3, 1.0, -1.0)
    points = scale * (rng.normal(size=(count, width)) + separation * signs[:, None] + 5)

    def compute_objective(w, b):
        return w @ w / 2 + np.maximum(0, 1 - signs * (points @ w + b)).sum()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("warnings.warn", lambda *_, **__: None)  # libsvm stops early on the badly scaled ones
        machine = SVC(kernel="linear", max_iter=20_000).fit(points, signs)
    reference_objective = compute_objective(machine.coef_[0], machine.intercept_[0])
    assert compute_objective(*solve_linear_svm(points, signs, 1.0, True)) <= reference_objective * (1 + 1e-6) + 1e-9


def test_repeated_and_constant_points_give_a_finite_plane():
    for points in (np.ones((10, 3)), np.repeat([[0.0, 1, 1], [1, 1, 1]], 5, axis=0)):
        w, b = solve_linear_svm(points, np.repeat([-1.0, 1.0], 5), 1.0, True)
        np.testing.assert_allclose([*w, b], [2, 0, 0, -1] if points.min() == 0 else [0, 0, 0, 0], atol=1e-3)


def test_a_repeated_column_of_large_values_shares_the_weight():
    column = np.arange(-20.0, 20)[:, None] * 1e6
    signs = np.repeat([-1.0, 1.0], 20)
    w, b = solve_linear_svm(np.hstack([column, column]), signs, 1.0, True)
    np.testing.assert_allclose([*w, b], [1e-6, 1e-6, 1], rtol=1e-3)


def test_the_solution_without_an_intercept_matches_liblinear():
    splits = make_blob_splits(count=100)
    checkpoint, _ = train_small_model(start_small_model("head svm(intercept=false)"), splits)
    machine = LinearSVC(loss="hinge", fit_intercept=False, tol=1e-8, max_iter=10**6, random_state=0)
    expected = machine.fit(splits.train.to_array(), splits.train.labels).coef_
    np.testing.assert_allclose(checkpoint.arrays["svm.weight"], expected, atol=1e-4)
    assert checkpoint.arrays["svm.bias"] == 0


def test_labels_train_the_circuit_before_the_svm():
    initial = start_small_model(QCNN + "head svm")
    checkpoint, history = train_small_model(initial, make_blob_splits(), steps=100)
    assert "stages.0.weights" in find_changed_arrays(initial, checkpoint)
    assert history.trained_weight_count == measure_model_size(checkpoint)["weights"] == 34
    assert evaluate_small_model(checkpoint, make_blob_splits()).metrics["accuracy"] > 0.9


def test_on_a_bloch_vector_the_probability_is_that_of_one_rotated_qubit():
    splits = make_blob_splits()
    checkpoint, _ = train_small_model(start_small_model(QCNN + "head svm"), splits)
    vectors = np.array(evaluate_small_model(checkpoint, splits, ["bloch"]).diagnostics["bloch"]["vectors"])
    prediction = predict(checkpoint, splits.test, RuntimeContext())
    plane = compute_bloch_plane(checkpoint)
    w = checkpoint.arrays["svm.weight"][0]
    np.testing.assert_allclose(prediction.zero_probabilities, (1 + vectors @ w / np.linalg.norm(w)) / 2, atol=1e-4)
    assert (prediction.labels == (vectors @ plane.normal > plane.threshold)).all()
    assert plane.qubit == 3


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
@pytest.mark.parametrize("separation", [1, 0.01])
def test_a_hard_margin_lies_midway_between_the_nearest_points(scale, separation):
    rng = np.random.default_rng(0)
    labels = np.arange(200) % 2
    points = np.column_stack([(2 * labels - 1) * (separation + rng.random(200)), rng.normal(size=200)])
    points[:4] = [[-separation, -5], [separation, -5], [-separation, 5], [separation, 5]]
    fitted = Svm(margin="hard").fit(scale * (points + np.array([3, 0])), labels, np.ones(2))
    assert np.append(fitted["weight"] * scale, fitted["bias"]) * separation == pytest.approx([1, 0, -3], abs=1e-3)


@pytest.mark.parametrize("intercept", [True, False])
def test_a_hard_margin_minimizes_the_hinge_loss_of_inseparable_classes(intercept):
    rng = np.random.default_rng(1)
    signs = rng.choice([-1, 1], 300)
    points = 0.01 * (rng.normal(size=(300, 3)) + signs[:, None] / 2 + 0.3)
    rows = signs[:, None] * np.column_stack([points, np.full(300, float(intercept))])
    min_hinge_loss = linprog(
        [0] * 4 + [1] * 300,
        -np.hstack([rows, np.eye(300)]),
        -np.ones(300),
        bounds=[(None, None)] * 4 + [(0, None)] * 300,
    ).fun
    fitted = Svm(margin="hard", intercept=intercept).fit(points, (signs + 1) // 2, np.ones(2))
    assert np.maximum(0, 1 - rows @ np.append(fitted["weight"], fitted["bias"])).sum() == pytest.approx(
        min_hinge_loss, rel=1e-5
    )
