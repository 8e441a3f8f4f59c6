"""`qtlc.Classifier` with scikit-learn's checks, pipelines and searches."""

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_iris
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import qtlc
from qtlc.store.checkpoint import load_checkpoint
from tests.api.trained_models import get_expected_failures
from tests.model_helpers import QCNN, parse_model

pytestmark = pytest.mark.usefixtures("cache_directory")

DRESSED = "features standardize; dense 2, tanh; qubits 2; encode angle(ry); conv su4; measure bloch(live)\n"


@parametrize_with_checks(
    [
        qtlc.Classifier(parse_model(DRESSED + head), epochs=20, learning_rate=0.05)
        for head in ("head logistic", "head svm")
    ],
    expected_failed_checks=get_expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_sample_scores_do_not_depend_on_the_batch():
    X = np.random.default_rng(0).normal(size=(40, 300))
    y = np.arange(40) % 3
    classifier = qtlc.Classifier(parse_model(f"dense 4, tanh; {QCNN}dense 50; head linear"), epochs=2).fit(X, y)
    single_sample_scores = np.vstack([classifier.decision_function(row[None]) for row in X])
    np.testing.assert_allclose(single_sample_scores, classifier.decision_function(X), rtol=0, atol=1e-12)


def test_grid_search_over_a_pipeline_with_string_labels():
    iris = load_iris()
    X, X_test, y, y_test = train_test_split(iris.data, iris.target_names[iris.target], random_state=0)
    pipeline = make_pipeline(StandardScaler(), qtlc.Classifier(parse_model(QCNN + "head linear")))
    grid = {
        "classifier__learning_rate": [1e-6, 0.05],
        "classifier__model": [parse_model(QCNN + "head linear"), parse_model("head svm")],
    }
    search = GridSearchCV(pipeline, grid, cv=2).fit(X, y)
    assert search.cv_results_["mean_test_score"][0] < 0.6 < search.cv_results_["mean_test_score"][2]
    assert search.score(X_test, y_test) > 0.85
    assert set(search.predict(X_test)) == set(iris.target_names)


def test_warm_start_transfers_frozen_layers_to_other_classes(tmp_path):
    digits = load_digits()
    is_source, is_target = (np.isin(digits.target, classes) for classes in ([1, 2], [0, 8, 10]))
    classifier = qtlc.Classifier(
        parse_model(f"features pca(4), minmax(0, pi); {QCNN} head logistic"), warm_start=True, epochs=10
    )
    source_weights = classifier.fit(digits.images[is_source] / 16, digits.target[is_source]).checkpoint_.arrays[
        "stages.0.weights"
    ]
    classifier.set_params(frozen_layers=1).fit(digits.images[is_target] / 16, digits.target[is_target]).save(
        tmp_path / "m"
    )
    target_weights = load_checkpoint(tmp_path / "m").arrays["stages.0.weights"]
    assert (source_weights == target_weights)[:17].all()
    assert (source_weights != target_weights)[17:].mean() > 0.8
    assert classifier.classes_.tolist() == [0, 8]


def test_classifier_accepts_complex_state_vectors():
    phases = np.linspace(-3, 3, 40)
    states = np.column_stack([np.ones(40), np.exp(1j * phases)])
    labels = np.where(phases > 0, "up", "down")
    classifier = qtlc.Classifier(
        parse_model("qubits 1; encode state; apply rx; measure Z(live); head logistic"), learning_rate=0.1
    )
    assert classifier.fit(states, labels).score(states, labels) > 0.9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": "adma"}, "did you mean `adam`"),
        ({"batch_size": 0}, "batch_size"),
        ({"model": "qcnn"}, "qtlc.load"),
    ],
)
def test_invalid_parameters_raise_value_error(settings, message):
    with pytest.raises(ValueError, match=message):
        qtlc.Classifier(parse_model("head linear")).set_params(**settings).fit([[0], [1]], [0, 1])
