"""A test of whether a random split would inflate a score, because samples depend on each other given their class.

Dependence is reported only if it is both statistically significant and large enough to matter. docs/dependence.md gives
the method and its error rates.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from qtlc.data.statistics import select_blocks, standardize_columns
from qtlc.data.targets import DatasetTargets

# An inflation is a difference in balanced accuracy or R².
MATERIAL_INFLATION = 0.05  # the smallest that matters
_MIN_INFLATION = 0.025  # the threshold on an estimate, which is lower to allow for noise
_MIN_NOISY_INFLATION = 0.06  # the threshold on an estimate that is biased upwards

_MIN_SAMPLE_COUNT = 24
_MAX_SAMPLE_COUNT = 20_000
_BLOCK_COUNT = 10  # the number of runs of adjacent rows that are taken from a larger data set

# The test of serial correlation.
_MAX_ORDERED_COUNT = 2000
_WINDOW_SIZES = (1, 4, 16)  # the numbers of following rows with which a row is correlated
_PERMUTATION_COUNT = 399
_MAX_EXCEEDANCE_COUNT = 1  # with `_PERMUTATION_COUNT`, a significance level of 0.5%
_SORTED_BIN_COUNT = 25
_MIN_BIN_SIZE = 4
_MAX_BIN_SIZE = 20
_FOLD_COUNT = 5

# The test of clusters.
_QUERY_COUNT = 600
_QUERY_BATCH_SIZE = 32
_MAX_CLUSTER_SIZE = 16
_OUTSIDE_NEIGHBOR_COUNT = 5
_MIN_CONTINUOUS_COLUMNS = 3
_MIN_CONTINUOUS_VALUES = 12
_SPACING_SIGNIFICANCE_LEVEL = 0.002
_MIN_SPACING_RATIO = 2.0  # of the median spacing after some neighbour to that of independent points
_MIN_CLUSTERED_FRACTION = 0.1


class Dependence(NamedTuple):
    """A dependence between samples.

    Attributes:
        kind: "order" for serial correlation along the file, or "clusters" for small groups of similar samples.
        inflation: How much higher a simple model scores on a random split than on one that respects the dependence.
    """

    kind: Literal["order", "clusters"]
    inflation: float


class DependenceSamples(NamedTuple):
    """The N samples that the test examines, in the order of their file.

    Attributes:
        features: The features, shape (N, F), with NaN for missing values.
        targets: The class labels or regression targets.
        leakage_groups: Each sample's leakage group, shape (N,). A group is already confined to one split.
    """

    features: np.ndarray
    targets: DatasetTargets
    leakage_groups: np.ndarray

    @property
    def labels(self) -> np.ndarray:
        """Each sample's class index."""
        return self.targets.labels

    def select_rows(self, rows: np.ndarray) -> DependenceSamples:
        """Return the samples at `rows`."""
        return DependenceSamples(self.features[rows], self.targets.select_rows(rows), self.leakage_groups[rows])


def select_tested_rows(row_count: int) -> np.ndarray:
    """Return the indices of the rows to pass to `find_dependence`, from a data set of `row_count` rows."""
    return select_blocks(row_count, _MAX_SAMPLE_COUNT, _BLOCK_COUNT)


def find_dependence(samples: DependenceSamples, is_image: bool = False) -> Dependence | None:
    """Return the dependence that would inflate a score on a random split of `samples`, or None if there is none.

    Args:
        samples: The samples. One member of each leakage group is tested.
        is_image: Whether the features are the cosine coefficients of images. These are not standardised, because a
            shift of the image changes the small coefficients most.
    """
    if not is_image:
        samples = samples._replace(features=standardize_columns(samples.features))
    representatives = samples.select_rows(np.sort(np.unique(samples.leakage_groups, return_index=True)[1]))
    sample_count = len(representatives.labels)
    if sample_count < _MIN_SAMPLE_COUNT or not samples.features.size:
        return None
    ordered_samples = representatives.select_rows(select_blocks(sample_count, _MAX_ORDERED_COUNT, _BLOCK_COUNT))
    if _is_order_significant(ordered_samples):
        inflation = _measure_order_inflation(ordered_samples)
        if inflation:
            return Dependence("order", inflation)
    if not is_image:  # skewed columns would make the distances between independent rows uneven
        ranks = standardize_columns(_compute_ranks(representatives.features))
        representatives = representatives._replace(features=ranks)
    inflation = _measure_cluster_inflation(representatives)
    return Dependence("clusters", inflation) if inflation >= _MIN_INFLATION else None


def _is_order_significant(samples: DependenceSamples) -> bool:
    """Run a permutation test of whether `samples` are correlated with the following rows of their class and bin."""
    strata = samples.labels
    features = samples.features
    bins = _find_sorted_bins(samples)
    is_monotonic = _find_monotonic_columns(features)
    if bins is not None:
        strata = samples.labels * len(bins) + bins
    elif is_monotonic.any():  # the file is sorted by a few levels, such as doses
        strata = np.unique(np.column_stack([strata, features[:, is_monotonic]]), axis=0, return_inverse=True)[1]
    features = features[:, ~is_monotonic]
    if not features.size:
        return False
    order = np.argsort(strata, kind="stable")
    strata = strata[order]
    ranks = _compute_ranks(features[order])
    for stratum in np.unique(strata):
        ranks[strata == stratum] -= ranks[strata == stratum].mean(axis=0)
    ranks = standardize_columns(ranks).astype(np.float32)
    if not ranks.size:
        return False
    correlation_norm = float(np.linalg.norm(ranks.T @ ranks)) / len(ranks)
    observed_statistic = _compute_serial_statistic(ranks, correlation_norm)
    rng = np.random.default_rng(0)
    exceedance_count = 0
    for _ in range(_PERMUTATION_COUNT):
        permuted_ranks = ranks[np.lexsort((rng.random(len(ranks)), strata))]
        if _compute_serial_statistic(permuted_ranks, correlation_norm) >= observed_statistic:
            exceedance_count += 1
        if exceedance_count > _MAX_EXCEEDANCE_COUNT:
            return False
    return True


def _find_sorted_bins(samples: DependenceSamples) -> np.ndarray | None:
    """Return each row's bin if `samples` are sorted by a continuous feature or target, and otherwise None.

    A bin is a narrow range of the sort key, within which the rows are exchangeable.
    """
    if not _has_sort_key(samples.targets.continuous_values) and not _has_sort_key(samples.features):
        return None
    sample_count = len(samples.labels)
    bin_size = np.clip(sample_count // _SORTED_BIN_COUNT, _MIN_BIN_SIZE, _MAX_BIN_SIZE)
    return np.arange(sample_count) // bin_size


def _has_sort_key(matrix: np.ndarray) -> bool:
    """Return whether a column of `matrix` is monotonic, and has too many distinct values to identify groups."""
    has_many_values = np.count_nonzero(np.diff(matrix, axis=0), axis=0) > len(matrix) / 10
    return bool((_find_monotonic_columns(matrix) & has_many_values).any())


def _find_monotonic_columns(matrix: np.ndarray) -> np.ndarray:
    steps = np.diff(matrix, axis=0)
    return (steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)


def _compute_ranks(matrix: np.ndarray) -> np.ndarray:
    """Return the mid-rank of each value of `matrix` within its column, which makes the tests robust to outliers."""
    ranks = np.empty(matrix.shape)
    for index, column in enumerate(matrix.T):
        _, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
        ranks[:, index] = (counts.cumsum() - counts / 2)[codes]
    return ranks


def _compute_serial_statistic(matrix: np.ndarray, correlation_norm: float) -> float:
    """Return the largest z-score of serial correlation over `_WINDOW_SIZES`, for all columns together or any one.

    Args:
        matrix: Standardised columns, shape (N, F).
        correlation_norm: The Frobenius norm of their correlation matrix, which scales the sum of their z-scores.
    """
    row_count, column_count = matrix.shape
    cumulative_sums = np.cumsum(matrix, axis=0)
    multiplicity_correction = np.sqrt(2 * np.log(column_count)) / 2
    statistic = -np.inf
    for window_size in _WINDOW_SIZES:
        if 4 * window_size > row_count:
            break
        window_sums = cumulative_sums[window_size:] - cumulative_sums[:-window_size]
        products = np.einsum("ij,ij->j", matrix[:-window_size], window_sums)
        z_scores = products / np.sqrt((row_count - window_size) * window_size)
        statistic = max(statistic, z_scores.sum() / correlation_norm, z_scores.max() - multiplicity_correction)
    return float(statistic)


def _measure_order_inflation(samples: DependenceSamples) -> float:
    """Return the score that simple models lose when folds are blocks of the file, or 0 if the loss is immaterial."""
    bins = _find_sorted_bins(samples)
    if bins is not None:  # long blocks would measure extrapolation
        return _compare_folds(samples, bins % _FOLD_COUNT, _MIN_NOISY_INFLATION, _MIN_NOISY_INFLATION)
    quantiles = np.empty(len(samples.labels))  # of each row within its class, in file order
    for label in np.unique(samples.labels):
        is_member = samples.labels == label
        quantiles[is_member] = np.arange(is_member.sum()) / is_member.sum()
    threshold = max(_MIN_INFLATION, MATERIAL_INFLATION - 0.5 / np.sqrt(len(quantiles)))
    inflation = _compare_folds(samples, (quantiles * _FOLD_COUNT).astype(np.int64), threshold, _MIN_NOISY_INFLATION)
    if inflation:
        return inflation
    # A class may have so few subjects that each spans several of those folds, so try two longer ones.
    return _compare_folds(samples, (quantiles * 2).astype(np.int64), _MIN_NOISY_INFLATION, np.inf)


def _compare_folds(
    samples: DependenceSamples, blocked_folds: np.ndarray, best_score_threshold: float, any_score_threshold: float
) -> float:
    """Cross-validate on `blocked_folds` and on random folds with the same class sizes, and compare the scores.

    Returns:
        The largest loss of any model on `blocked_folds`, if it reaches `any_score_threshold` or if the best score falls
        by `best_score_threshold`. Otherwise 0.
    """
    random_folds = np.empty_like(blocked_folds)
    shuffled_rows = np.lexsort((np.random.default_rng(0).random(len(blocked_folds)), samples.labels))
    random_folds[shuffled_rows] = blocked_folds[np.argsort(samples.labels, kind="stable")]
    random_scores = _compute_cross_validation_scores(samples, random_folds)
    blocked_scores = _compute_cross_validation_scores(samples, blocked_folds)
    largest_loss = float((random_scores - blocked_scores).max())
    best_score_loss = random_scores.max() - blocked_scores.max()
    return largest_loss if best_score_loss >= best_score_threshold or largest_loss >= any_score_threshold else 0.0


def _compute_cross_validation_scores(samples: DependenceSamples, folds: np.ndarray) -> np.ndarray:
    """Return the out-of-fold scores, over `folds`, of ridge regression, nearest neighbours and a tree ensemble."""
    from sklearn.ensemble import ExtraTreesRegressor
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import PredefinedSplit, cross_val_predict
    from sklearn.neighbors import KNeighborsRegressor

    targets = samples.targets.encode_for_scoring()
    models = (
        Ridge(alpha=0.01 * len(targets)),
        KNeighborsRegressor(3, weights="distance", algorithm="brute"),
        ExtraTreesRegressor(24, max_features=0.34, random_state=0),
    )
    flat_targets = targets[:, 0] if targets.shape[1] == 1 else targets
    scores = []
    for model in models:
        predictions = cross_val_predict(model, samples.features, flat_targets, cv=PredefinedSplit(folds))
        scores.append(samples.targets.score_predictions(targets, predictions.reshape(targets.shape)))
    return np.array(scores)


def _measure_cluster_inflation(samples: DependenceSamples) -> float:
    """Return the score that a nearest-neighbour model gains from small, tight clusters, whatever the row order."""
    sample_count = len(samples.labels)
    min_value_count = max(_MIN_CONTINUOUS_VALUES, 0.02 * sample_count)
    is_continuous = [len(np.unique(column)) >= min_value_count for column in samples.features.T]
    if sum(is_continuous) < _MIN_CONTINUOUS_COLUMNS:
        return 0.0
    max_cluster_size = min(_MAX_CLUSTER_SIZE, sample_count // 8)
    queries = np.linspace(0, sample_count - 1, min(sample_count, _QUERY_COUNT)).astype(np.int64)
    distances, neighbors = _find_neighbors(samples.features[:, is_continuous], queries, 3 * max_cluster_size)
    is_clustered, inside_counts = _find_cluster_edges(distances, max_cluster_size)
    # A cluster that is most of its class is the class itself.
    class_sizes = np.bincount(samples.labels)[samples.labels[queries]]
    is_clustered &= class_sizes >= 3 * (inside_counts + 1)
    if is_clustered.mean() < _MIN_CLUSTERED_FRACTION:
        return 0.0

    # The baseline averages several neighbours outside the cluster, so that only the cluster's own information counts.
    targets = samples.targets.encode_for_scoring()
    outside_ranks = np.where(is_clustered, inside_counts, 0)[:, None] + np.arange(_OUTSIDE_NEIGHBOR_COUNT)
    baseline_predictions = targets[np.take_along_axis(neighbors, outside_ranks, axis=1)].mean(axis=1)
    leaked_predictions = np.where(is_clustered[:, None], targets[neighbors[:, 0]], baseline_predictions)
    leaked_score = samples.targets.score_predictions(targets[queries], leaked_predictions)
    return leaked_score - samples.targets.score_predictions(targets[queries], baseline_predictions)


def _find_cluster_edges(distances: np.ndarray, max_cluster_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Find the query points whose neighbour distances jump within the first `max_cluster_size` neighbours.

    Let d[j] be the distance to the j-th neighbour. Among independent points of intrinsic dimension m, the spacing
    j log(d[j + 1] / d[j]) is exponential with rate m. A much larger spacing marks the edge of a cluster.

    Args:
        distances: The sorted distances from each of Q query points to its neighbours, shape (Q, 3 `max_cluster_size`).
        max_cluster_size: The largest number of neighbours inside a cluster. The further ones are used to estimate m.

    Returns:
        For each query point, whether it is in a cluster, and the number of neighbours before the jump.
    """
    query_count, neighbor_count = distances.shape
    spacings = np.arange(1, neighbor_count) * np.diff(np.log(distances), axis=1)
    dimension = np.log(2) / max(float(np.median(spacings[:, max_cluster_size:])), 1e-9)
    near_spacings = spacings[:, :max_cluster_size]
    inside_counts = 1 + near_spacings.argmax(axis=1)
    is_clustered = near_spacings.max(axis=1) * dimension > np.log(max_cluster_size / _SPACING_SIGNIFICANCE_LEVEL)
    # Clusters of one size show in the median spacing, even if no single point's spacing is significant.
    median_ratios = np.median(near_spacings, axis=0) * dimension / np.log(2)
    if median_ratios.max() > max(_MIN_SPACING_RATIO, 1 + 10 / np.sqrt(query_count)):
        inside_counts = np.where(is_clustered, inside_counts, 1 + median_ratios.argmax())
        is_clustered[:] = True
    return is_clustered, inside_counts


def _find_neighbors(points: np.ndarray, queries: np.ndarray, neighbor_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distances and indices of the `neighbor_count` `points` nearest to each row in `queries`."""
    squared_norms = np.square(points).sum(axis=1)
    distance_blocks = []
    index_blocks = []
    for batch in np.array_split(queries, math.ceil(len(queries) / _QUERY_BATCH_SIZE)):
        batch_points = points[batch]
        squared_distances = squared_norms - 2 * batch_points @ points.T + np.square(batch_points).sum(axis=1)[:, None]
        squared_distances[np.arange(len(batch)), batch] = np.inf
        nearest = np.argpartition(squared_distances, neighbor_count, axis=1)[:, :neighbor_count]
        order = np.take_along_axis(squared_distances, nearest, axis=1).argsort(axis=1)
        nearest = np.take_along_axis(nearest, order, axis=1)
        distance_blocks.append(np.sqrt(np.take_along_axis(squared_distances, nearest, axis=1).clip(1e-12)))
        index_blocks.append(nearest)
    return np.vstack(distance_blocks), np.vstack(index_blocks)
