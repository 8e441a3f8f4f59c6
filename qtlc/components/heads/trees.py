"""The `random_forest` and `gradient_boosting` heads. scikit-learn fits them, and they are stored as plain arrays.

The nodes of all trees are concatenated. A leaf is its own left and right child, so that a fixed number of steps from
the roots reaches the leaves. The features are standardized, because scikit-learn's trees use float32 and an absolute
tolerance, and would otherwise depend on the data's units.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import field, replace
from math import isqrt, log2
from typing import Annotated, Any

import numpy as np

from qtlc.components.features.statistics import compute_column_statistics
from qtlc.components.heads.linear import from_logits
from qtlc.ir.base.arguments import Positive, make_integer_type, one_of
from qtlc.ir.base.component import Arrays, NumpyCall
from qtlc.ir.base.head import MIN_PROBABILITY, FittedHead

_TreeCount = Annotated[int, make_integer_type(1, 10_000)]
_TreeDepth = Annotated[int, make_integer_type(1, 1000)]
_SplitFeatures = Annotated[str, one_of(("all", "sqrt"))]

_TREE_SECONDS = 1e-3
_SPLIT_ELEMENT_SECONDS = 1.5e-8  # for each sample, candidate feature and level
_MAX_LEAF_ELEMENTS = 1 << 22  # the size of the array of leaf values that inference holds at once
_MAX_STANDARDIZED_VALUE = 1e30  # keeps an outlier finite in float32


class _TreeEnsemble(FittedHead):
    """A sum of decision trees plus an `offset`.

    Attributes:
        trees: The number of trees, or of boosting rounds.
        depth: The maximum depth of a tree, or None for no limit.
        split_features: Whether a split considers all features, or a random subset of the square root of their number.
        seed: The seed of the fit. qtlc sets it from the run's seed.
    """

    predicts_quantities = True
    is_random = True

    trees: _TreeCount = 100
    depth: _TreeDepth | None = None
    split_features: _SplitFeatures = "sqrt"
    seed: int = field(default=0, compare=False, repr=False, kw_only=True)

    def reseed(self, seed: int) -> FittedHead:
        return replace(self, seed=seed)

    def fit(self, points: np.ndarray, labels: np.ndarray, class_weights: np.ndarray) -> Arrays:
        return self.fit_weighted(points, labels, class_weights[labels], len(class_weights))

    def fit_weighted(
        self, points: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray, class_count: int
    ) -> Arrays:
        is_used = sample_weights > 0
        scaling = _fit_scaling(points[is_used])
        features = standardize_tree_inputs(points[is_used], scaling)
        classes, class_indices = np.unique(labels[is_used], return_inverse=True)
        return {**scaling, **self._fit_classifier(features, class_indices, sample_weights[is_used]), "classes": classes}

    def fit_values(self, points: np.ndarray, values: np.ndarray) -> Arrays:
        return self.fit_weighted_values(points, values, np.ones(len(points)))

    def fit_weighted_values(self, points: np.ndarray, values: np.ndarray, sample_weights: np.ndarray) -> Arrays:
        is_used = sample_weights > 0
        scaling = _fit_scaling(points[is_used])
        features = standardize_tree_inputs(points[is_used], scaling)
        # Rounding errors decide between equally good splits, so the targets' last bits must not depend on their unit.
        rounded_values = values[is_used].astype(np.float32).astype(np.float64)
        return {**scaling, **self._fit_regressor(features, rounded_values, sample_weights[is_used])}

    def estimate(self) -> NumpyCall:
        return NumpyCall(sum_trees)

    def get_fitted_feature_count(self, fitted: Arrays) -> int:
        return len(fitted["mean"])

    def estimate_seconds(self, train_count: int, feature_count: int, test_count: int | None = None) -> float:
        level_count = min(self.depth or train_count, log2(train_count + 1))
        if test_count is not None:
            return self.trees * test_count * level_count * _SPLIT_ELEMENT_SECONDS
        candidate_count = feature_count if self.split_features == "all" else isqrt(feature_count)
        return self.trees * (_TREE_SECONDS + train_count * candidate_count * level_count * _SPLIT_ELEMENT_SECONDS)

    def _get_estimator_arguments(self) -> dict[str, object]:
        max_features = None if self.split_features == "all" else "sqrt"
        return {
            "n_estimators": self.trees,
            "max_depth": self.depth,
            "max_features": max_features,
            "random_state": self.seed,
        }

    @abstractmethod
    def _fit_classifier(self, features: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray) -> Arrays:
        """Return the trees and the offset for `labels`, in which every class from 0 up occurs."""

    @abstractmethod
    def _fit_regressor(self, features: np.ndarray, values: np.ndarray, sample_weights: np.ndarray) -> Arrays:
        """Return the trees and the offset for `values`, of shape (samples, targets)."""


class RandomForest(_TreeEnsemble):
    """scikit-learn's random forest of `trees` trees, fitted after the stages are trained. `depth` limits their depth.
    Each split considers `all` features, or a random subset whose size is the `sqrt` of their number."""

    word = "random_forest"

    def decision(self, num_classes: int) -> NumpyCall:
        return NumpyCall(classify_by_forest, num_classes=num_classes)

    def _fit_classifier(self, features: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray) -> Arrays:
        from sklearn.ensemble import RandomForestClassifier

        forest = RandomForestClassifier(**self._get_estimator_arguments())
        forest.fit(features, labels, _omit_unit_weights(sample_weights))
        return {**_pack_trees(forest.estimators_, 1 / self.trees), "offset": np.zeros(labels.max() + 1)}

    def _fit_regressor(self, features: np.ndarray, values: np.ndarray, sample_weights: np.ndarray) -> Arrays:
        from sklearn.ensemble import RandomForestRegressor

        forest = RandomForestRegressor(**self._get_estimator_arguments())
        forest.fit(features, values[:, 0] if values.shape[1] == 1 else values, _omit_unit_weights(sample_weights))
        return {**_pack_trees(forest.estimators_, 1 / self.trees), "offset": np.zeros(values.shape[1])}


class GradientBoosting(_TreeEnsemble):
    """scikit-learn's gradient-boosted trees, fitted after the stages are trained. Each of `trees` rounds adds trees of
    at most this `depth`, scaled by the learning `rate`. `split_features` is as for `random_forest`."""

    word = "gradient_boosting"

    depth: _TreeDepth | None = 3
    split_features: _SplitFeatures = "all"
    rate: Positive = 0.1

    def decision(self, num_classes: int) -> NumpyCall:
        return NumpyCall(classify_by_boosting, num_classes=num_classes)

    def _fit_classifier(self, features: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray) -> Arrays:
        from sklearn.ensemble import GradientBoostingClassifier

        if labels.max() == 0:  # scikit-learn needs two classes, and any logit gives a lone class the probability 1
            return self._fit_regressor(features, np.zeros((len(features), 1)), sample_weights)
        booster = GradientBoostingClassifier(learning_rate=self.rate, **self._get_estimator_arguments())
        booster.fit(features, labels, sample_weights)
        return self._pack_boosted_trees(booster.estimators_, features[:1], booster.decision_function(features[:1]))

    def _fit_regressor(self, features: np.ndarray, values: np.ndarray, sample_weights: np.ndarray) -> Arrays:
        from sklearn.ensemble import GradientBoostingRegressor

        boosters = [
            GradientBoostingRegressor(learning_rate=self.rate, **self._get_estimator_arguments()).fit(
                features, column, sample_weights
            )
            for column in values.T
        ]
        estimators = np.hstack([booster.estimators_ for booster in boosters])
        outputs = np.array([booster.predict(features[:1]) for booster in boosters])
        return self._pack_boosted_trees(estimators, features[:1], outputs)

    def _pack_boosted_trees(self, estimators: np.ndarray, sample: np.ndarray, sample_outputs: np.ndarray) -> Arrays:
        """Pack `estimators`, of shape (rounds, outputs), with the offset that gives `sample` its `sample_outputs`."""
        arrays = _pack_trees(estimators.ravel().tolist(), self.rate)
        tree_sums = _sum_leaf_values(sample, arrays, estimators.shape[1])[0]
        return {**arrays, "offset": sample_outputs.ravel() - tree_sums}


def _omit_unit_weights(sample_weights: np.ndarray) -> np.ndarray | None:
    """Return None if all `sample_weights` are 1, since scikit-learn draws other bootstrap samples given any weights."""
    return None if (sample_weights == 1).all() else sample_weights


def _fit_scaling(points: np.ndarray) -> Arrays:
    statistics = compute_column_statistics(points)
    return {"mean": statistics.mean, "std": np.where(statistics.is_constant, 1, statistics.std)}


def _pack_trees(estimators: Sequence[Any], scale: float) -> Arrays:
    """Return the nodes of scikit-learn's decision tree `estimators` as arrays, with their values times `scale`."""
    trees = [estimator.tree_ for estimator in estimators]
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
    children = []
    for root, tree in zip(roots, trees, strict=True):
        child_indices = np.column_stack([tree.children_left, tree.children_right])
        children.append(root + np.where(child_indices < 0, np.arange(tree.node_count)[:, None], child_indices))
    return {
        "roots": roots.astype(np.int32),
        "child_nodes": np.concatenate(children).astype(np.int32),
        "features": np.concatenate([tree.feature for tree in trees]).clip(0).astype(np.int32),
        "thresholds": np.concatenate([tree.threshold for tree in trees]),
        "values": scale * np.concatenate([tree.value.reshape(tree.node_count, -1) for tree in trees]),
        "depth": np.array(max(tree.max_depth for tree in trees)),
    }


def standardize_tree_inputs(batch: np.ndarray, fitted: Arrays) -> np.ndarray:
    """Return the flattened samples of `batch`, standardized by the `mean` and `std` in `fitted`, in float32."""
    features = (batch.reshape(len(batch), -1) - fitted["mean"]) / fitted["std"]
    return features.clip(-_MAX_STANDARDIZED_VALUE, _MAX_STANDARDIZED_VALUE).astype(np.float32)


def _sum_leaf_values(features: np.ndarray, fitted: Arrays, output_count: int) -> np.ndarray:
    """Return the sums over the trees, of shape (samples, outputs). Trees with one value take the outputs in turn."""
    nodes = np.tile(fitted["roots"], (len(features), 1))
    for _ in range(int(fitted["depth"])):
        split_values = np.take_along_axis(features, fitted["features"][nodes], axis=1)
        goes_right = split_values > fitted["thresholds"][nodes]
        nodes = fitted["child_nodes"][nodes, goes_right.astype(np.intp)]
    return fitted["values"][nodes].reshape(len(features), -1, output_count).sum(axis=1)


def sum_trees(batch: np.ndarray, fitted: Arrays) -> np.ndarray:
    """Return the outputs of the tree ensemble `fitted` for `batch`, of shape (samples, outputs)."""
    features = standardize_tree_inputs(batch, fitted)
    element_count = len(features) * len(fitted["roots"]) * fitted["values"].shape[1]
    chunks = np.array_split(features, min(len(features), 1 + element_count // _MAX_LEAF_ELEMENTS))
    sums = [_sum_leaf_values(chunk, fitted, len(fitted["offset"])) for chunk in chunks]
    return np.concatenate(sums) + fitted["offset"]


def _expand_classes(probabilities: np.ndarray, fitted: Arrays, num_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the log probabilities and the `probabilities`, with a column of zeros for each class without samples."""
    all_probabilities = np.zeros((len(probabilities), num_classes))
    all_probabilities[:, fitted["classes"]] = probabilities
    return np.log(all_probabilities.clip(MIN_PROBABILITY)), all_probabilities


def classify_by_forest(batch: np.ndarray, fitted: Arrays, num_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores and probabilities of the classes for `batch`, from the forest `fitted`."""
    return _expand_classes(sum_trees(batch, fitted), fitted, num_classes)


def classify_by_boosting(batch: np.ndarray, fitted: Arrays, num_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores and probabilities of the classes for `batch`, from the boosted trees `fitted`."""
    _, probabilities = from_logits(sum_trees(batch, fitted), fitted, len(fitted["classes"]))
    return _expand_classes(probabilities, fitted, num_classes)
