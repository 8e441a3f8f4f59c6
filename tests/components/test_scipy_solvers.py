"""`lbfgs` and `cobyla`, against scikit-learn's optimum and closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import qtlc
from qtlc.components.optimizers.scipy_solvers import Cobyla, Lbfgs
from qtlc.ir.devices import Simulator
from qtlc.ir.model import Selector
from qtlc.ir.steps import EarlyStopping, LayerUpdate
from qtlc.runtime.context import RuntimeContext
from qtlc.training import full_batch_solver, update_layers
from tests.model_helpers import (
    evaluate_small_model,
    find_changed_arrays,
    make_blob_splits,
    start_small_model,
    train_small_model,
)

CIRCUIT = "features pca(1), minmax(0, pi); qubits 1; layer { encode angle(ry); apply ry }; measure Z(0)"


def train(checkpoint, splits, optimizer, **settings):
    return train_small_model(checkpoint, splits, optimizer=optimizer, batch=32, **{"steps": None} | settings)


@pytest.mark.parametrize(("optimizer", "tolerance"), [(Lbfgs(), 0.005), (Cobyla(), 0.05)])
def test_the_solver_reaches_the_optimum_of_logistic_regression(optimizer, tolerance, monkeypatch):
    monkeypatch.setattr(full_batch_solver, "_MAX_CHUNK_SAMPLES", 20)
    splits = make_blob_splits(shape=(2,))
    checkpoint, history = train(start_small_model("head logistic(c=0.5)"), splits, optimizer, steps=300)
    reference = LogisticRegression(C=0.5, tol=1e-9).fit(splits.train.to_array(), splits.train.labels)
    np.testing.assert_allclose(checkpoint.arrays["head.weight"], reference.coef_, atol=tolerance)
    assert 0 < history.step_count < 300


def test_lbfgs_converges_and_leaves_a_frozen_layer_unchanged():
    splits = make_blob_splits()
    initial, _ = train(start_small_model(f"{CIRCUIT}; dense 2; head identity"), splits, Lbfgs(), steps=0)
    frozen = update_layers(initial, LayerUpdate("freeze", (Selector("first", 1),)), RuntimeContext())
    checkpoint, history = train(frozen, splits, Lbfgs())
    assert find_changed_arrays(initial, checkpoint) == {"stages.1.weight", "stages.1.bias"}
    assert history.converged


@pytest.mark.parametrize("optimizer", [Lbfgs(), Cobyla()])
def test_an_iteration_limit_is_exact_and_is_reported_as_not_converged(optimizer):
    splits = make_blob_splits(validation=True)
    criterion = EarlyStopping(epochs=5, max_epochs=3)
    _, history = train(start_small_model("dense 2, tanh; head linear"), splits, optimizer, stop=criterion)
    assert (history.step_count, history.converged) == (3, False)
    assert len(history.curves["validation_loss"]) == 3


def test_batchnorm_stores_the_statistics_of_the_final_weights():
    splits = make_blob_splits()
    checkpoint, _ = train(start_small_model("dense 2; batchnorm; head linear"), splits, Cobyla(), steps=5)
    outputs = splits.train.to_array() @ checkpoint.arrays["stages.0.weight"].T + checkpoint.arrays["stages.0.bias"]
    np.testing.assert_allclose(checkpoint.arrays["stages.1.running_mean"], outputs.mean(axis=0), atol=1e-5)


def test_cobyla_trains_with_shots():
    splits = make_blob_splits()
    model = start_small_model(f"{CIRCUIT}; scale 4; head identity")
    checkpoint, _ = train(model, splits, replace(Cobyla(), tolerance=0.05), device=Simulator(200))
    assert evaluate_small_model(checkpoint, splits).metrics["accuracy"] > 0.85


@pytest.mark.parametrize(
    ("body", "optimizer", "settings", "message"),
    [
        ("dense 2; dropout 0.5", Lbfgs(), {}, "`dropout` makes it vary"),
        (CIRCUIT, Lbfgs(), {"device": Simulator(100)}, "fails under shot noise"),
        ("dense 2", Cobyla(), {"batch": 8}, "leave out `batch=`"),
        ("dense 300", Cobyla(), {}, "at most 1,000 weights, not 2,102"),
    ],
)
def test_unsupported_settings_are_rejected(body, optimizer, settings, message):
    with pytest.raises(qtlc.SpecError, match=message):
        model = start_small_model(f"{body}; head linear")
        train_small_model(model, make_blob_splits(), optimizer=optimizer, **{"batch": 32} | settings)
