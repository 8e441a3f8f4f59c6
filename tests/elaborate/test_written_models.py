"""Models with written stages and losses train, and match the built-in components that they spell out."""

import numpy as np
import pytest

import qtlc
from tests.model_helpers import (
    assert_checkpoints_close,
    evaluate_small_model,
    find_changed_arrays,
    make_blob_splits,
    run_study_steps,
    start_small_model,
    train_small_model,
)

CIRCUIT = "qubits 2; encode dense_angle; strongly_entangling; measure Z(live)"


def train_body(body, **settings):
    checkpoint, _ = train_small_model(start_small_model(body), make_blob_splits(), **settings)
    return checkpoint


def test_written_logistic_loss_trains_like_cross_entropy():
    body = f"{CIRCUIT}; head logistic"
    written = "loss per_sample(softplus((1 - 2 * target) * output[0]))"
    expected = train_body(body)
    assert_checkpoints_close(train_body(f"{body}; {written}"), expected)
    assert_checkpoints_close(train_body(f"{body}; {written}, weight=0.25; loss cross_entropy, weight=0.75"), expected)


def test_written_squared_error_trains_like_the_regression_default():
    def train_regression(loss):
        declarations = f"model m {{ dense 3, tanh; head linear; {loss} }}"
        return run_study_steps(declarations, "start m; train fourier([0, 1], train=32), steps=10")[-1][0]

    assert_checkpoints_close(train_regression("loss per_sample((output[0] - target)^2)"), train_regression(""))


def test_loss_above_a_stage_trains_only_the_stages_before_it_and_then_the_rest():
    def train_with_ending(ending):
        return train_body(f"{CIRCUIT}; loss per_sample((output[0] - target)^2); {ending}")

    first = train_with_ending("head logistic")
    second = train_with_ending("compute { weights w, init=1; output w * input[0] }; head logistic")
    np.testing.assert_array_equal(first.arrays["stages.0.weights"], second.arrays["stages.0.weights"])
    assert second.arrays["stages.1.weights"] != 1


def test_frozen_compute_stage_is_unchanged():
    model = (
        "model m { features pca(2); layer gain { compute { weights w; output w * input[0], input[1] } }; head linear }"
    )
    steps = run_study_steps(
        model, "start m; train digits(train=40), steps=3; freeze gain; train digits(train=40), steps=3"
    )
    assert find_changed_arrays(steps[1][0], steps[3][0]) == {"head.weight", "head.bias"}


def test_pair_loss_decreases_and_the_kernel_classifies():
    body = "qubits 2; encode dense_angle; strongly_entangling; encode dense_angle; measure state"
    checkpoint = start_small_model(f"{body}; loss per_pair((fidelity - same_class)^2); head svm(kernel=fidelity)")
    splits = make_blob_splits()
    checkpoint, history = train_small_model(checkpoint, splits, epochs=8, batch=48)
    assert history.curves["loss"][-1] < history.curves["loss"][0]
    assert evaluate_small_model(checkpoint, splits).metrics["accuracy"] > 0.7


@pytest.mark.parametrize(
    "body", ["dense 2\ncompute { output log(input[0]) }; head linear", "head linear\nloss per_sample(log(output[0]))"]
)
def test_training_reports_a_non_finite_expression_at_its_line(body):
    with pytest.raises(qtlc.SpecError, match=r":3:\d+: .*not finite"):
        train_body(body)
