"""Metrics, validation, collapse warnings and diagnostics."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

import qtlc
from qtlc.components.optimizers.adam import Adam
from qtlc.evaluate import compute_circuit_inputs, predict, predict_from_outputs
from qtlc.runtime.context import RuntimeContext
from tests.model_helpers import (
    QCNN,
    evaluate_small_model,
    find_changed_arrays,
    make_blob_splits,
    start_small_model,
    train_small_model,
)


@pytest.mark.parametrize("classes", ["ab", "abcd"])
def test_metrics_match_scikit_learn(classes):
    splits = make_blob_splits(classes, count=61, shape=(2,))
    checkpoint, _ = train_small_model(start_small_model("dense 3, relu; head linear"), splits, steps=8)
    evaluation = evaluate_small_model(checkpoint, splits)
    true_labels = splits.test.labels
    prediction = predict(checkpoint, splits.test, RuntimeContext())
    probabilities = prediction.probabilities
    labels = prediction.labels
    np.testing.assert_allclose(probabilities, softmax(prediction.scores, axis=1))
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        true_labels, labels, average="macro", zero_division=0
    )
    expected = {
        "accuracy": metrics.accuracy_score(true_labels, labels),
        "precision": precision,
        "recall": recall,
        "f1": f1,
    }
    expected["auc"] = metrics.roc_auc_score(
        true_labels, probabilities[:, 1] if len(classes) == 2 else probabilities, multi_class="ovr"
    )
    expected["balanced_accuracy"] = metrics.balanced_accuracy_score(true_labels, labels)
    if len(classes) == 2:
        expected["specificity"], expected["sensitivity"] = metrics.recall_score(true_labels, labels, average=None)
    assert evaluation.metrics == pytest.approx(expected | {"loss": metrics.log_loss(true_labels, probabilities)})
    assert evaluation.confusion == metrics.confusion_matrix(true_labels, labels).tolist()
    assert 0 < expected["accuracy"] < 1


@pytest.mark.parametrize("head", ["linear", "svm"])
@pytest.mark.parametrize("metric", ["accuracy", "loss"])
def test_best_keeps_the_best_validation_epoch(head, metric):
    splits = make_blob_splits("abcde", count=25, shape=(2,), validation=True)
    initial = start_small_model(f"dense 30, relu; head {head}")
    settings = {"optimizer": Adam(0.1), "batch": 5}
    best, history = train_small_model(initial, splits, epochs=12, best=metric, **settings)
    curve = np.array(history.curves[f"validation_{metric}"])
    assert history.best_point == 1 + (curve.argmin() if metric == "loss" else curve.argmax()) < 12
    assert not find_changed_arrays(best, train_small_model(initial, splits, epochs=history.best_point, **settings)[0])
    assert evaluate_small_model(best, splits).validation[metric] == curve[history.best_point - 1]


def test_best_needs_validation_data():
    with pytest.raises(qtlc.SpecError, match="`points` has none"):
        train_small_model(start_small_model("head linear"), make_blob_splits(), best="accuracy")


def test_fit_does_not_depend_on_test_samples():
    splits = make_blob_splits(validation=True)
    initial = start_small_model("features standardize, pca(3); dense 3; head svm")
    without_test, _ = train_small_model(initial, replace(splits, test=None), epochs=4, best="f1")
    monitored, history = train_small_model(initial, splits, epochs=4, best="f1", monitor=True)
    assert not find_changed_arrays(without_test, monitored)
    assert (
        history.curves["test_accuracy"][history.best_point - 1]
        == evaluate_small_model(monitored, splits).metrics["accuracy"]
    )


def test_history_counts_samples_steps_and_epochs():
    history = train_small_model(start_small_model("head logistic"), make_blob_splits(count=40), steps=500, batch=25)[1]
    assert (history.sample_count, history.step_count, history.epoch_count, history.trained_weight_count) == (
        40,
        500,
        312.5,
        5,
    )
    assert history.curve_points == list(range(20, 501, 20))


@pytest.mark.parametrize(
    ("body", "bias", "cause"),
    [
        ("layer pre { dense 4, tanh }; head linear", 50, r"the tanh of layer pre[0] is saturated"),
        ("dense 4, relu; head linear", -50, "every ReLU of stage 1 is dead"),
        ("dense 1; qubits 1; encode angle(rz); measure Z(live); head linear", 0, "the circuit's outputs hardly depend"),
        ("dense 4; head linear", 50, "the head's bias outweighs"),
    ],
)
def test_a_collapse_is_flagged_with_its_cause(body, bias, cause):
    checkpoint, _ = train_small_model(start_small_model(body), make_blob_splits(), steps=100)
    biases = checkpoint.arrays["stages.0.bias"]
    collapsed = replace(checkpoint, arrays=checkpoint.arrays | {"stages.0.bias": biases + bias})
    (flag,) = evaluate_small_model(collapsed, make_blob_splits()).flags
    assert flag.startswith("Every test sample is classified as ")
    assert cause in flag
    assert bias == 0 or not evaluate_small_model(checkpoint, make_blob_splits()).flags


def test_gradient_variance_has_its_closed_form():
    """With Z = cos(x + w) and the squared error of P(0), the derivative is ±sin(w) (1 ± cos(w)) / 2."""
    body = "qubits 1; encode angle(rz); layer turn { apply ry }; measure probs(live); head direct; loss mse"
    splits = make_blob_splits(shape=(1,))
    checkpoint, _ = train_small_model(start_small_model(body), splits, steps=0)
    diagnostic = evaluate_small_model(
        checkpoint, replace(splits, test=splits.test.select_samples([0])), ["gradients"]
    ).diagnostics["gradients"]
    assert diagnostic == {"qubits": 1, "variances": {"turn[0]": pytest.approx(5 / 32, rel=0.3)}}


def test_bloch_plane_is_the_decision_boundary():
    splits = make_blob_splits()
    checkpoint, _ = train_small_model(start_small_model(QCNN + "head linear"), splits, steps=40)
    diagnostic = evaluate_small_model(checkpoint, splits, ["bloch"]).diagnostics["bloch"]
    is_second_class = np.array(diagnostic["vectors"]) @ diagnostic["normal"] > diagnostic["threshold"]
    assert (is_second_class == predict(checkpoint, splits.test, RuntimeContext()).labels).all()
    assert 0 < is_second_class.mean() < 1
    assert diagnostic["labels"] == splits.test.labels.tolist()


def test_readout_probability_matches_its_closed_form():
    splits = make_blob_splits(shape=(1,))
    checkpoint, _ = train_small_model(
        start_small_model("qubits 1; encode angle(ry); measure bloch(0); head svm"), splits
    )
    (x, _, z) = checkpoint.arrays["svm.weight"][0]
    angles = splits.test.to_array()[:, 0]
    second_class_probabilities = np.cos((angles - np.arctan2(x, z)) / 2) ** 2
    expected = [
        np.median(1 - second_class_probabilities[splits.test.labels == 0]),
        np.median(second_class_probabilities[splits.test.labels == 1]),
    ]
    diagnostic = evaluate_small_model(checkpoint, splits, ["bloch"]).diagnostics["readout"]
    assert list(diagnostic.values()) == pytest.approx(expected, abs=1e-5)


def test_a_model_without_a_circuit_has_no_diagnostics():
    assert (
        evaluate_small_model(
            train_small_model(start_small_model("head linear"), make_blob_splits())[0],
            make_blob_splits(),
            ["bloch", "gradients"],
        ).diagnostics
        == {}
    )


def test_prediction_from_external_circuit_outputs_matches_predict():
    splits = make_blob_splits()
    context = RuntimeContext()
    checkpoint, _ = train_small_model(
        start_small_model(f"features standardize; dense 4; {QCNN} dense 2; head logistic"), splits
    )
    layer = qtlc.QuantumLayer(checkpoint.model.circuit).requires_grad_(False)
    layer.weights[:] = layer.weights.new_tensor(checkpoint.arrays["stages.1.weights"])
    outputs = layer(layer.weights.new_tensor(compute_circuit_inputs(checkpoint, splits.test, context))).numpy()
    expected = predict(checkpoint, splits.test, context).probabilities
    np.testing.assert_allclose(predict_from_outputs(checkpoint, outputs).probabilities, expected, atol=1e-6)
