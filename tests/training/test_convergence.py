"""Training without a stated budget: solved heads, stopping criteria and default penalties."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score

import qtlc
from qtlc.components.optimizers.adam import Adam
from qtlc.components.optimizers.sgd import Sgd
from qtlc.ir.devices import Simulator
from qtlc.ir.steps import Convergence, EarlyStopping, RateSchedule
from qtlc.training import trainer
from qtlc.training.penalties import estimate_noise_fraction
from qtlc.training.schedule import TrainingSchedule
from tests.model_helpers import (
    QCNN,
    assert_checkpoints_close,
    evaluate_small_model,
    make_blob_splits,
    parse_model,
    start_small_model,
    train_small_model,
)


@pytest.mark.parametrize(
    ("head", "classes", "sample_count", "feature_count"),
    [
        ("logistic", "ab", 60, 4),
        ("linear", "abc", 60, 4),
        ("logistic(c=0.05)", "ab", 60, 4),
        ("logistic", "abc", 12, 40),
    ],
)
def test_solved_head_matches_scikit_learn_logistic_regression(head, classes, sample_count, feature_count):
    splits = make_blob_splits(classes, sample_count, (feature_count,))
    checkpoint, history = train_small_model(start_small_model(f"head {head}"), splits, steps=None)
    expected = LogisticRegression(alpha=20 if "c=" in head else 1, tol=1e-10, max_iter=10_000)
    expected.fit(splits.train.to_array().astype(float), splits.train.labels)
    np.testing.assert_allclose(checkpoint.arrays["head.weight"], expected.coef_, atol=1e-4)
    assert (history.step_count, history.converged, history.budget) == (0, True, "")


def test_solved_regression_head_matches_scikit_learn_ridge():
    generator = np.random.default_rng(0)
    features = generator.normal(size=(30, 3))
    targets = 100 + features @ [1, 2, 3] + generator.normal(size=30)
    actual = qtlc.Regressor(parse_model("head linear(c=0.5)"), epochs=None).fit(features, targets).predict(features)
    np.testing.assert_allclose(actual, Ridge(alpha=2).fit(features, targets).predict(features), rtol=1e-6)


def test_explicit_budget_uses_the_optimizer_with_the_explicit_penalty():
    splits = make_blob_splits(count=40)
    checkpoint, history = train_small_model(start_small_model("head logistic(c=0.1)"), splits, steps=1500, batch=40)
    solved, _ = train_small_model(start_small_model("head logistic(c=0.1)"), splits, steps=None)
    assert (history.step_count, history.converged, history.budget) == (1500, None, "1,500 steps")
    assert_checkpoints_close(checkpoint, solved, 1e-2)


def test_monitoring_does_not_change_a_solved_head():
    unmonitored, _ = train_small_model(start_small_model("head logistic"), make_blob_splits(), steps=None)
    monitored, history = train_small_model(
        start_small_model("head logistic"), make_blob_splits(), steps=None, monitor=True
    )
    assert_checkpoints_close(unmonitored, monitored, 0)
    assert history.curves["test_accuracy"] == [
        evaluate_small_model(unmonitored, make_blob_splits()).metrics["accuracy"]
    ]


def test_converged_loss_is_close_to_that_of_longer_training():
    initial = start_small_model(f"{QCNN}head logistic")
    _, converged = train_small_model(initial, make_blob_splits(), steps=None)
    _, longer = train_small_model(initial, make_blob_splits(), steps=6000)
    assert converged.converged and converged.step_count < 6000
    assert converged.curves["loss"][-1] < longer.curves["loss"][-1] + 0.02


@pytest.mark.parametrize(
    "settings", [{"stop": Convergence(max_steps=300)}, {"optimizer": Sgd(1e-5)}], ids=["low limit", "low rate"]
)
def test_fit_still_improving_at_its_limit_is_not_converged(settings):
    _, history = train_small_model(
        start_small_model("dense 8, tanh; head logistic"), make_blob_splits(), steps=None, **settings
    )
    assert history.converged is False


def test_both_trainers_apply_the_same_penalties(monkeypatch):
    initial = start_small_model("dense 5, tanh; head linear")
    settings = {"steps": None, "stop": Convergence(10, 20, penalty=5)}
    numba_checkpoint, _ = train_small_model(initial, make_blob_splits(), **settings)
    unpenalised, _ = train_small_model(
        initial, make_blob_splits(), **settings | {"stop": Convergence(10, 20, penalty=0)}
    )
    monkeypatch.setattr(trainer, "supports_numba_training", lambda *_: False)
    assert_checkpoints_close(numba_checkpoint, train_small_model(initial, make_blob_splits(), **settings)[0])
    assert np.abs(numba_checkpoint.arrays["head.weight"]).sum() < np.abs(unpenalised.arrays["head.weight"]).sum()


def test_default_penalty_adapts_to_small_input_scale():
    generator = np.random.default_rng(0)
    labels = np.arange(40) % 2
    features = 0.02 * (generator.normal(size=(40, 3)) + 3 * labels[:, None])
    classifier = qtlc.Classifier(parse_model("dense 8, tanh; dense 4, tanh; head logistic"), epochs=None)
    assert classifier.fit(features, labels).score(features, labels) > 0.95


def test_early_stopping_waits_the_stated_epochs_and_restores_the_best():
    splits = make_blob_splits(count=24, shape=(20,), validation=True)
    noisy_train = replace(splits.train, labels=np.random.default_rng(0).permutation(splits.train.labels))
    splits = replace(splits, train=noisy_train)
    checkpoint, history = train_small_model(
        start_small_model("dense 16, relu; head logistic"), splits, steps=None, stop=EarlyStopping(epochs=4)
    )
    losses = history.curves["validation_loss"]
    assert history.converged and history.best_point == 1 + np.argmin(losses) == history.curve_points[-1] - 4
    assert evaluate_small_model(checkpoint, splits).validation["loss"] == pytest.approx(min(losses))


@pytest.mark.parametrize(("length", "factor", "final_rate"), [(300, 0.1, 0.01), (30, 0.95, 0.95**29), (2, 0.1, 0.1)])
def test_step_decay_without_interval_bounds_the_final_rate(length, factor, final_rate):
    schedule = TrainingSchedule(10, Adam(1.0), 10, length, decay=RateSchedule("step", None, factor))
    rates = np.concatenate(
        [chunk.updates["learning_rate"] for chunk in schedule.generate_chunks(1, np.random.default_rng(0))]
    )
    assert (rates[0], rates[-1]) == pytest.approx((1, final_rate))


def test_batch_normalisation_at_batch_size_one_learns_the_statistics():
    generator = np.random.default_rng(0)
    features = generator.normal(50, 5, size=(200, 3))
    labels = features[:, 0] > 50
    classifier = qtlc.Classifier(parse_model("batchnorm; head logistic"), batch_size=1, epochs=2).fit(features, labels)
    arrays = classifier.checkpoint_.arrays
    np.testing.assert_allclose(arrays["stages.0.running_mean"], features.mean(axis=0), atol=0.3)
    np.testing.assert_allclose(arrays["stages.0.running_var"], features.var(axis=0), rtol=0.1)
    assert classifier.score(features, labels) > 0.93


@pytest.mark.parametrize("penalty", [0.1, 0.001])
def test_ridge_on_a_sampled_gram_matrix_is_close_to_the_exact_fit(penalty):
    inputs = np.random.default_rng(0).uniform(0, np.pi, (140, 2))
    targets = np.sin(inputs[:, 0]) * np.cos(inputs[:, 1])
    noisy_targets = targets + np.random.default_rng(1).normal(0, 0.05, 140)
    kernel = parse_model(f"qubits 2; encode angle(ry); measure state; head ridge(fidelity, penalty={penalty})")
    regressor = qtlc.Regressor(kernel, run_on=Simulator(shots=1000)).fit(inputs[:100], noisy_targets[:100])
    assert r2_score(targets[100:], regressor.predict(inputs[100:])) > 0.97


@pytest.mark.parametrize("noise", [0, 0.5, 1, 100])
def test_noise_fraction_matches_the_generating_process(noise):
    generator = np.random.default_rng(0)
    points = generator.normal(size=(256, 2))
    signal = np.sin(2 * points[:, :1]) * np.sqrt(2)
    values = signal + noise * generator.normal(size=(256, 1))
    assert estimate_noise_fraction(points, values) == pytest.approx(noise**2 / (1 + noise**2), abs=0.1)
