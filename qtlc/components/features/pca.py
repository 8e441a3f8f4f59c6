"""The `pca` feature, with scikit-learn's sign convention."""

from collections.abc import Mapping
from math import prod

import numpy as np

from qtlc.components.features.statistics import compute_column_statistics, get_rounding_tolerance
from qtlc.components.stages.dense import apply_dense
from qtlc.diagnostics import format_count
from qtlc.ir.base.arguments import Size
from qtlc.ir.base.component import Arrays, NumpyCall, Shape, Tensor, width_of
from qtlc.ir.base.feature import Feature, TrainingSamples

_MAX_EXACT_SIZE = 2048  # a matrix with more rows and columns than this gets a randomized SVD
_ELEMENT_SECONDS = 5e-9
_PRODUCT_SECONDS = 2e-11
_SHARED_AXIS_COUNT = 32  # one decomposition serves every `pca` with at most this many components
_COLLINEARITY_TOLERANCE = 1e-6  # columns that cancel to this fraction of their standard deviations are collinear


class Pca(Feature):
    """Projects onto the leading principal components of the training split. Components beyond its rank are 0 for every
    sample."""

    word = "pca"

    components: Size

    def output_shape(self, shape: Shape) -> Shape:
        feature_count = width_of(shape)
        if feature_count is not None and self.components > feature_count:
            message = f"`pca({self.components})` is given only {format_count(feature_count, 'number')}"
            self.raise_error(message, "ask `pca` for fewer")
        return (self.components,)

    def check_sample_count(self, sample_count: int) -> None:
        if self.components > sample_count:
            message = f"{sample_count:,} training samples have only {sample_count} principal components"
            self.raise_error(message, "ask `pca` for fewer, or train on more samples")

    def fit(self, samples: TrainingSamples) -> Arrays:
        sample_count = samples.shape[0]
        axis_count = min(sample_count, prod(samples.shape[1:]), max(self.components, _SHARED_AXIS_COUNT))
        arrays = samples.get_or_compute(
            ("axes", axis_count), lambda: compute_principal_axes(samples.array().reshape(sample_count, -1), axis_count)
        )
        return {name: array[: self.components] for name, array in arrays.items()}

    def estimate_fit_seconds(self, sample_count: int, feature_count: int) -> float:
        rank = min(sample_count, feature_count, _MAX_EXACT_SIZE)
        return sample_count * feature_count * (_ELEMENT_SECONDS + _PRODUCT_SECONDS * rank)

    def in_torch(self, batch: Tensor, fitted: Mapping[str, Tensor]) -> Tensor:
        return batch.flatten(1) @ fitted["weight"].T + fitted["bias"]

    def in_numpy(self) -> NumpyCall:
        return NumpyCall(apply_dense)


def compute_principal_axes(points: np.ndarray, axis_count: int) -> dict[str, np.ndarray]:
    """Return the first `axis_count` principal axes of `points` as `weight`, and the `bias` that centres them.

    The direction of a null axis is arbitrary, and a later scaler would amplify its rounding error, so it is zeroed.
    """
    statistics = compute_column_statistics(points)
    centred = points - statistics.mean.astype(points.dtype)
    centred[:, statistics.is_constant] = 0
    singular_values, axes = _decompose_points(centred, axis_count)
    deviations = singular_values / np.sqrt(len(points))
    input_magnitudes = np.linalg.norm(axes * np.where(statistics.is_constant, 0, statistics.magnitude), axis=1)
    rounding_error = get_rounding_tolerance(points.dtype) * (deviations[0] + input_magnitudes)
    is_null = deviations <= rounding_error + _COLLINEARITY_TOLERANCE * np.linalg.norm(axes * statistics.std, axis=1)
    is_null[len(points) - 1 :] = True
    signs = np.sign(axes[np.arange(axis_count), np.abs(axes).argmax(axis=1)])
    weight = axes * np.where(is_null, 0, signs)[:, None]
    weight[:, statistics.is_constant] *= 0
    weight = np.ascontiguousarray(weight, np.float64)
    return {"weight": weight, "bias": -weight @ statistics.mean}


def _decompose_points(centred: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `count` largest singular values of `centred` and their right singular vectors, in its precision."""
    import scipy.linalg

    sample_count, feature_count = centred.shape
    if min(sample_count, feature_count) > _MAX_EXACT_SIZE:
        from sklearn.utils.extmath import randomized_svd

        return randomized_svd(centred, count, random_state=0)[1:]
    if sample_count >= feature_count:
        scatter = (centred.T @ centred).astype(np.float64)
        index_range = (feature_count - count, feature_count - 1)
        eigenvalues, eigenvectors = scipy.linalg.eigh(scatter, subset_by_index=index_range)
        # The scatter matrix is faster than an SVD, but squares the condition number.
        if eigenvalues[0] > np.finfo(centred.dtype).eps ** (2 / 3) * eigenvalues[-1]:
            return np.sqrt(eigenvalues[::-1]), eigenvectors.T[::-1]
        centred = np.linalg.qr(centred, mode="r")
    _, singular_values, axes = np.linalg.svd(centred, full_matrices=False)
    return singular_values[:count], axes[:count]
