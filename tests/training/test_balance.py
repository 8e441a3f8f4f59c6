"""`balance=true` and the metrics for imbalanced classes, compared with scikit-learn."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, recall_score
from sklearn.svm import SVC

from qtlc.components.optimizers.adam import Adam
from qtlc.data import Splits
from qtlc.evaluate import predict
from qtlc.runtime.context import RuntimeContext
from qtlc.training import trainer
from tests.data.in_memory import create_split
from tests.model_helpers import evaluate_small_model, start_small_model, train_small_model

LABELS = (np.arange(200) % 8 == 0).astype(int)
POINTS = (np.random.default_rng(0).normal(size=(200, 3)) + LABELS[:, None]).astype(np.float32)
SAMPLES = create_split(POINTS, LABELS, ("a", "b"))
SPLITS = Splits(SAMPLES, None, SAMPLES, ("a", "b"))


@pytest.mark.parametrize("uses_numba", [True, False])
def test_balanced_training_converges_to_weighted_logistic_regression(uses_numba, monkeypatch):
    monkeypatch.setattr(trainer, "supports_numba_training", lambda *_: uses_numba)
    checkpoint, _ = train_small_model(
        start_small_model("head logistic"), SPLITS, optimizer=Adam(0.05), batch=200, steps=400, balance=True
    )
    reference = LogisticRegression(alpha=1e-9, class_weight="balanced", tol=1e-8).fit(POINTS, LABELS)
    np.testing.assert_allclose(
        predict(checkpoint, SAMPLES, RuntimeContext()).probabilities, reference.predict_proba(POINTS), atol=2e-3
    )


@pytest.mark.parametrize(
    ("head", "settings"), [("svm", {"kernel": "linear"}), ("svm(rbf, width=2)", {"gamma": 1 / (12 * POINTS.var())})]
)
def test_balanced_svm_and_metrics_match_scikit_learn(head, settings):
    checkpoint, _ = train_small_model(start_small_model(f"head {head}"), SPLITS, balance=True)
    reference = SVC(class_weight="balanced", tol=1e-6, **settings).fit(POINTS, LABELS)
    np.testing.assert_allclose(
        predict(checkpoint, SAMPLES, RuntimeContext()).scores[:, 1], reference.decision_function(POINTS), atol=5e-3
    )
    metrics = evaluate_small_model(checkpoint, SPLITS).metrics
    predicted_labels = reference.predict(POINTS)
    expected = balanced_accuracy_score(LABELS, predicted_labels), *recall_score(LABELS, predicted_labels, average=None)
    assert (metrics["balanced_accuracy"], metrics["specificity"], metrics["sensitivity"]) == pytest.approx(expected)
