"""Target kinds and training targets."""

import pickle

import numpy as np
import pytest
from sklearn.linear_model import Ridge as ReferenceRidge

from qtlc.components.heads.ridge import Ridge
from qtlc.components.registry import get_metrics
from qtlc.ir.targets import CLASSIFICATION, REGRESSION, ClassLabels, RegressionTargets


@pytest.mark.parametrize(
    ("kind", "class_sizes", "expected"),
    [(CLASSIFICATION, (10, 15), "accuracy"), (CLASSIFICATION, (10, 16), "balanced_accuracy"), (REGRESSION, (), "rmse")],
)
def test_default_metric(kind, class_sizes, expected):
    assert kind.get_default_metric(class_sizes) == expected


def test_only_the_loss_scores_both_kinds():
    assert get_metrics(CLASSIFICATION).keys() & get_metrics(REGRESSION).keys() == {"loss"}


def test_a_kind_is_still_a_dictionary_key_after_it_is_sent_to_a_worker():
    assert {CLASSIFICATION: 0, REGRESSION: 1}[pickle.loads(pickle.dumps(REGRESSION))] == 1


def test_class_weights_and_user_weights_multiply():
    targets = ClassLabels(np.array([0, 1, 1]), np.array([2.0, 3.0]), user_weights=np.array([1.0, 1.0, 5.0]))
    assert targets.sample_weights.tolist() == [2, 3, 15]


def test_regression_targets_pass_user_weights_to_the_head():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(20, 3))
    values = rng.normal(size=(20, 2))
    weights = rng.random(20)
    fitted = RegressionTargets(values, weights).fit_head(Ridge(), points, calibrate=True)
    np.testing.assert_allclose(fitted["weight"], ReferenceRidge().fit(points, values, weights).coef_)
