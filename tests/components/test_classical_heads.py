"""`identity`, `nearest_centroid`, the tree heads and `gamma=`, against closed forms and scikit-learn."""

import numpy as np
import pytest
from sklearn import ensemble
from sklearn.kernel_ridge import KernelRidge
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import qtlc
from qtlc.components.heads.trees import GradientBoosting, RandomForest
from tests.model_helpers import parse_model
from tests.study_helpers import is_chance_level, make_random_label_table, run_spec_text

RNG = np.random.default_rng(0)
X = scale(RNG.normal(size=(60, 3)))
NEW_X = RNG.normal(size=(20, 3))
CLASSES = np.digitize(X[:, 0] + X[:, 1] * X[:, 2], [-0.5, 0.5])
VALUES = np.column_stack([np.sin(X[:, 0]), X[:, 1] * X[:, 2]])


def fit_classifier(body, samples=X, labels=CLASSES, **settings):
    return qtlc.Classifier(parse_model(body), **settings).fit(samples, labels)


def test_identity_predicts_the_sign_or_the_largest_output():
    multiclass = fit_classifier("dense 3; head identity", steps=1)
    assert (multiclass.predict(NEW_X) == multiclass.transform(NEW_X).argmax(1)).all()
    binary = fit_classifier("dense 1; head identity", X, CLASSES > 0, steps=1)
    expected = 1 / (1 + np.exp(-binary.transform(NEW_X)[:, 0]))
    np.testing.assert_allclose(binary.predict_proba(NEW_X)[:, 1], expected, atol=1e-6)


def test_identity_regresses_in_the_units_of_the_targets():
    model = parse_model("dense 1; head identity")
    regressor = qtlc.Regressor(model, learning_rate=0.1, steps=300).fit(X, 2 * X[:, 0] + 3)
    np.testing.assert_allclose(regressor.checkpoint_.arrays["stages.0.weight"], [[2, 0, 0]], atol=0.01)
    np.testing.assert_allclose(regressor.predict(NEW_X), 2 * NEW_X[:, 0] + 3, atol=0.05)


def test_identity_rejects_a_wrong_number_of_outputs():
    with pytest.raises(qtlc.SpecError, match="receives 2 values, and needs one for each of the 3"):
        fit_classifier("dense 2; head identity")
    with pytest.raises(qtlc.SpecError, match="receives 1 value, and needs one for each of the 2"):
        qtlc.Regressor(parse_model("dense 1; head identity")).fit(X, VALUES)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_nearest_centroid_matches_scikit_learn_in_any_unit(unit):
    classifier = fit_classifier("head nearest_centroid", unit * X)
    assert (classifier.predict(unit * NEW_X) == NearestCentroid().fit(X, CLASSES).predict(NEW_X)).all()
    expected = fit_classifier("head nearest_centroid").predict_proba(NEW_X)
    np.testing.assert_allclose(classifier.predict_proba(unit * NEW_X), expected, atol=1e-5)


def test_nearest_centroid_scores_the_mean_fidelity_with_each_class():
    classifier = fit_classifier("qubits 3; encode angle(ry); measure state; head nearest_centroid(fidelity)")
    fidelities = (np.cos((NEW_X[:, None] - X) / 2) ** 2).prod(axis=2)
    expected = np.column_stack([fidelities[:, label == CLASSES].mean(axis=1) for label in range(3)])
    np.testing.assert_allclose(classifier.decision_function(NEW_X), expected, atol=1e-6)


def test_an_absolute_gamma_matches_scikit_learn():
    expected = SVC(gamma=0.05).fit(X, CLASSES).decision_function(NEW_X)
    np.testing.assert_allclose(
        fit_classifier("head svm(rbf, gamma=0.05)").decision_function(NEW_X), expected, atol=0.01
    )
    mean = VALUES.mean(axis=0)
    expected = mean + KernelRidge(kernel="rbf", gamma=0.05).fit(X, VALUES - mean).predict(NEW_X)
    regressor = qtlc.Regressor(parse_model("head ridge(rbf, gamma=0.05)")).fit(X, VALUES)
    np.testing.assert_allclose(regressor.predict(NEW_X), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("head", "message"), [("svm(gamma=1)", "needs the `rbf` or `poly`"), ("svm(rbf, width=2, gamma=1)", "both set")]
)
def test_a_gamma_without_effect_is_rejected(head, message):
    with pytest.raises(qtlc.SpecError, match=message):
        parse_model(f"head {head}")


@pytest.mark.parametrize("labels", [CLASSES, CLASSES.clip(0, 1)])
@pytest.mark.parametrize("unit", [1e-12, 1])
@pytest.mark.parametrize(
    ("head", "reference"),
    [(RandomForest(10), ensemble.RandomForestClassifier), (GradientBoosting(10), ensemble.GradientBoostingClassifier)],
)
def test_tree_probabilities_match_scikit_learn_in_any_unit(head, reference, unit, labels):
    class_count = labels.max() + 1
    fitted = head.reseed(5).fit(unit * X, labels, np.ones(class_count))
    expected = reference(n_estimators=10, random_state=5).fit(X, labels).predict_proba(NEW_X)
    np.testing.assert_allclose(head.decision(class_count)(unit * NEW_X, fitted)[1], expected, atol=1e-9)


def test_tree_regression_matches_scikit_learn():
    values = VALUES.astype(np.float32).astype(np.float64)  # the heads round their targets in this way
    forest = ensemble.RandomForestRegressor(10, max_features="sqrt", random_state=0).fit(X, values)
    boosters = [ensemble.GradientBoostingRegressor(n_estimators=10, random_state=0).fit(X, y) for y in values.T]
    for head, expected in [
        (RandomForest(10), forest.predict(NEW_X)),
        (GradientBoosting(10), np.column_stack([booster.predict(NEW_X) for booster in boosters])),
    ]:
        np.testing.assert_allclose(head.estimate()(NEW_X, head.fit_values(X, values)), expected, atol=1e-9)


@pytest.mark.parametrize("head", ["random_forest(3)", "gradient_boosting(3)", "nearest_centroid"])
@pytest.mark.parametrize("present_classes", [[0, 2], [2]])
def test_a_class_without_training_samples_is_never_predicted(head, present_classes):
    head = parse_model(f"head {head}").head
    is_present = np.isin(CLASSES, present_classes)
    scores, probabilities = head.decision(3)(NEW_X, head.fit(X[is_present], CLASSES[is_present], np.ones(3)))
    assert set(scores.argmax(1)) == set(present_classes)
    np.testing.assert_allclose(probabilities[:, present_classes].sum(axis=1), 1)


def test_forests_follow_the_seed_and_trees_score_at_chance_on_random_labels(working_directory):
    make_random_label_table(200, 3).to_csv("null.csv", index=False)
    rows = run_spec_text("""
        data d = csv("null.csv", label="label")
        model m { head random_forest(5) }
        study s { seeds 2; start m; train d; test d; controls [gradient_boosting] }
    """)
    assert list(rows.control.unique()) == ["model", "gradient_boosting"]
    assert rows[rows.control == "model"].loss.nunique() == 2
    assert all(is_chance_level(accuracy, 40) for accuracy in rows.accuracy)


def test_trees_are_rejected_by_name_in_torch():
    classifier = fit_classifier("head random_forest(2)")
    with pytest.raises(qtlc.SpecError, match="`head random_forest` has no form in torch"):
        classifier.to_torch()(classifier.to_tensor(NEW_X))
