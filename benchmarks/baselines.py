"""Compare qtlc's classical baselines with scikit-learn's, both at defaults: `python -m benchmarks.baselines`.

Each entry is qtlc's mean test score less scikit-learn's, in points of accuracy or of 100 R², over random draws.
"""

import argparse
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import qtlc

TRAINING_SIZES = (8, 40, 250, 1000, 5000)
TEST_SIZE = 1000  # at most
_ROW_COUNT = 7000

CLASSIFICATION_SETS: dict[str, Callable[[], tuple[np.ndarray, np.ndarray]]] = {
    "iris": lambda: datasets.load_iris(return_X_y=True),
    "wine": lambda: datasets.load_wine(return_X_y=True),
    "breast_cancer": lambda: datasets.load_breast_cancer(return_X_y=True),
    "digits_0_to_4": lambda: datasets.load_digits(n_class=5, return_X_y=True),
    "moons": lambda: datasets.make_moons(_ROW_COUNT, noise=0.3, random_state=0),
    "hastie": lambda: datasets.make_hastie_10_2(_ROW_COUNT, random_state=0),
    "imbalanced": lambda: datasets.make_classification(_ROW_COUNT, weights=[0.8], flip_y=0.05, random_state=0),
}
REGRESSION_SETS: dict[str, Callable[[], tuple[np.ndarray, np.ndarray]]] = {
    "diabetes": lambda: datasets.load_diabetes(return_X_y=True),
    "friedman": lambda: datasets.make_friedman1(_ROW_COUNT, noise=1, random_state=0),
    "linear": lambda: datasets.make_regression(_ROW_COUNT, 20, noise=80, random_state=0),
}
# Each baseline is the model's body, and scikit-learn's equivalent for a seed.
CLASSIFIERS = {
    "logistic": ("head logistic", lambda _: LogisticRegression()),
    "ridge": ("head ridge", lambda _: RidgeClassifier()),
    "svm": ("head svm", lambda _: SVC(kernel="linear")),
    "rbf_svm": ("head svm(rbf)", lambda _: SVC()),
    "mlp": ("dense 100, relu; head logistic", lambda seed: MLPClassifier(random_state=seed)),
}
REGRESSORS = {
    "ridge": ("head ridge", lambda _: Ridge()),
    "linear": ("head linear", lambda _: Ridge()),
    "mlp": (
        "dense 100, relu; head linear",
        lambda seed: TransformedTargetRegressor(MLPRegressor(random_state=seed), transformer=StandardScaler()),
    ),
}


def draw_indices(targets: np.ndarray, size: int, seed: int, is_regression: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return random training and test indices. The training samples include every class."""
    order = np.random.default_rng(seed).permutation(len(targets))
    if not is_regression:
        first_indices = np.unique(targets[order], return_index=True)[1]
        order = np.concatenate([order[first_indices], np.delete(order, first_indices)])
    return order[:size], order[size : size + TEST_SIZE]


def measure_difference(set_name: str, baseline: str, size: int, draw_count: int) -> float | None:
    """Return the mean difference in points, or None if the set is too small for `size`."""
    is_regression = set_name in REGRESSION_SETS
    features, targets = (CLASSIFICATION_SETS | REGRESSION_SETS)[set_name]()
    if size + 100 > len(targets):
        return None
    body, create_reference = (REGRESSORS if is_regression else CLASSIFIERS)[baseline]
    model = qtlc.loads(f"model m {{ features standardize; {body} }}").model("m")
    differences = []
    for seed in range(draw_count):
        train, test = draw_indices(targets, size, seed, is_regression)
        actual = (qtlc.Regressor if is_regression else qtlc.Classifier)(model, random_state=seed)
        reference = make_pipeline(StandardScaler(), create_reference(seed))
        with warnings.catch_warnings(action="ignore"):  # scikit-learn's networks stop at their iteration limit
            actual_score, reference_score = (
                estimator.fit(features[train], targets[train]).score(features[test], targets[test])
                for estimator in (actual, reference)
            )
        differences.append(100 * (actual_score - reference_score))
    return float(np.mean(differences))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--sets", nargs="*", default=[*CLASSIFICATION_SETS, *REGRESSION_SETS])
    options = parser.parse_args()
    rows = []
    for sets, baselines in ((CLASSIFICATION_SETS, CLASSIFIERS), (REGRESSION_SETS, REGRESSORS)):
        for set_name in (name for name in sets if name in options.sets):
            for baseline in baselines:
                differences = {
                    size: measure_difference(set_name, baseline, size, options.draws) for size in TRAINING_SIZES
                }
                rows.append({"set": set_name, "baseline": baseline} | differences)
                print(
                    set_name,
                    baseline,
                    *("-" if difference is None else f"{difference:+.2f}" for difference in differences.values()),
                    flush=True,
                )
    by_baseline = pd.DataFrame(rows).drop(columns="set").set_index("baseline").astype(float).stack().groupby("baseline")
    print(by_baseline.agg(["count", "min", "mean", "max"]).round(2))


if __name__ == "__main__":
    main()
