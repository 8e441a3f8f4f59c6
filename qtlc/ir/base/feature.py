"""The base class of features: preprocessing transforms that are fixed or fitted outside gradient-based training."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import field
from typing import Any, ClassVar, Protocol

import numpy as np

from qtlc.ir.base.component import Arrays, Component, NumpyCall, Shape, Tensor, ValueRange
from qtlc.ir.base.stage import Stage
from qtlc.ir.data import Data


class TrainingSamples(Protocol):
    """The training samples that a feature is fitted on, as the preceding features output them.

    Attributes:
        shape: The number of samples, followed by the shape of one sample.
        has_table_columns: Whether each element still corresponds to one column of the user's table.
    """

    shape: tuple[int, ...]
    has_table_columns: bool

    def array(self) -> np.ndarray:
        """Load the samples.

        Returns:
            An array of shape `self.shape`, which must not be modified.
        """

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Share an intermediate result between the features that are fitted on these samples.

        Args:
            key: Identifies the result.
            compute: Computes it, if it is not cached.

        Returns:
            The cached or newly computed result.
        """

    def train_reconstruction(
        self, stages: Mapping[str, Stage], points: np.ndarray, steps: int
    ) -> dict[str, np.ndarray]:
        """Train a sequence of stages to reproduce their input, as an autoencoder.

        Args:
            stages: The stages in order, by name.
            points: The inputs, of shape (samples, features).
            steps: The number of optimizer steps.

        Returns:
            The trained weights, each named `STAGE.WEIGHT`.
        """


class Feature(Component):
    """A preprocessing transform, which a spec names in a `features` statement.

    A subclass defines `output_shape`, `in_numpy` and, unless `is_fitted` is false, `fit`. Gradient-based training never
    changes a feature.

    Attributes:
        is_random: Whether the result of `fit` depends on the seed. If it is not fitted, its transform receives the
            seed as the array `seed`, except in an exported module.
        is_fitted: Whether it has parameters to fit.
        preserves_columns: Whether each output element depends only on the input element at the same index. On
            sequences such a feature is fitted on the time steps, of shape (steps, columns), and its arrays must
            broadcast over a batch of shape (samples, steps, columns).
        accepts_missing_values: Whether its inputs may contain NaN.
        accepts_any_image_size: Whether its input images may differ in size.
        accepts_text: Whether its inputs are texts, as Python strings in an array of shape (samples, 1).
        accepts_states: Whether its inputs are quantum states, as complex vectors or packed matrix-product states.
        needs_unit_pixels: Whether its input pixels must lie in [0, 1].
        seconds_per_sample: The approximate time to transform a sample that is not cached, for `qtlc plan`.
        on: The data to fit it on. The default is the training split of the first `train`.
    """

    is_random: ClassVar[bool] = False
    is_fitted: ClassVar[bool] = True
    preserves_columns: ClassVar[bool] = False
    accepts_missing_values: ClassVar[bool] = False
    accepts_any_image_size: ClassVar[bool] = False
    accepts_text: ClassVar[bool] = False
    accepts_states: ClassVar[bool] = False
    needs_unit_pixels: ClassVar[bool] = False
    seconds_per_sample: ClassVar[float] = 0.0

    on: Data | None = field(default=None, kw_only=True)

    @abstractmethod
    def output_shape(self, shape: Shape) -> Shape:
        """Infer the shape of one output sample, without importing torch.

        Args:
            shape: The shape of one input sample. It, or any of its dimensions, is None while unknown.

        Returns:
            The output shape, with None for what is unknown.

        Raises:
            SpecError: If the feature cannot take inputs of this shape. Use `raise_error`.
        """

    @abstractmethod
    def in_numpy(self) -> NumpyCall:
        """Provide the transform in NumPy.

        Returns:
            A call that maps a batch of shape (samples, ...) and the arrays from `fit` to the transformed batch.
        """

    def fit(self, samples: TrainingSamples) -> Arrays:
        """Fit the transform.

        Args:
            samples: The training samples.

        Returns:
            At least one parameter array, by name. Checkpoints store them.
        """
        raise NotImplementedError(f"`{self.word}` is fitted, and has no `fit`")

    def transform(self, batch: np.ndarray, fitted: Arrays) -> np.ndarray:
        """Transform a batch. Override this only if something is faster than `in_numpy`.

        Args:
            batch: Samples, of shape (samples, ...).
            fitted: The arrays from `fit`.

        Returns:
            The transformed samples.
        """
        return self.in_numpy()(batch, fitted)

    def transform_all(self, inputs: Any, device: str) -> np.ndarray | None:
        """Transform a whole split at once, for a feature that does its own batching or caching.

        Args:
            inputs: The samples, as an array or a lazily loaded array.
            device: The torch device to compute on.

        Returns:
            The transformed samples, or None to have `transform` called on each batch.
        """
        return None

    def in_torch(self, batch: Tensor, fitted: Mapping[str, Tensor]) -> Tensor:
        """Transform a batch in torch. Only `torch.export` and other tracers of a whole model need this.

        Args:
            batch: A float64 tensor of shape (samples, ...).
            fitted: The arrays from `fit`, as tensors.

        Returns:
            The same values as `transform`.

        Raises:
            SpecError: Unless a subclass defines this method.
        """
        message = f"the feature `{self.word}` runs outside torch, so the model cannot be traced or exported"
        self.raise_error(message, "trace the model's `stages` and `head`, on features that you compute beforehand")

    def check_available(self) -> None:
        """Fetch what is needed to transform uncached samples, or raise an error. It is called before any training."""

    def pin_version(self) -> Feature:
        """Return this feature with the current version of any external model that it names, for a new checkpoint."""
        return self

    def can_transfer_to(self, other: Feature) -> bool:
        """Return whether this feature of a checkpoint may replace `other`, the feature that a new model declares."""
        return self == other

    def check_sample_count(self, sample_count: int) -> None:
        """Call `raise_error` if there are too few training samples.

        Args:
            sample_count: The number of samples that `fit` will receive.
        """

    def estimate_fit_seconds(self, sample_count: int, feature_count: int) -> float:
        """Estimate the duration of `fit`, for `qtlc plan`.

        Args:
            sample_count: The number of training samples.
            feature_count: The number of elements in one sample.

        Returns:
            The approximate time in seconds.
        """
        return 0.0

    def estimate_cache_miss_rate(self, inputs: Any, device: str) -> float:
        """Estimate how many samples would cost `seconds_per_sample`, for `qtlc plan`.

        Args:
            inputs: The samples, as for `transform_all`.
            device: The torch device that would compute them.

        Returns:
            The fraction of `inputs` whose outputs are not cached.
        """
        return 1.0

    def infer_output_range(self, input_range: ValueRange) -> ValueRange:
        """Bound the outputs, for the checker.

        Args:
            input_range: The lower and upper bound of the inputs, or None.

        Returns:
            The lower and upper bound of the outputs, or None if they are unbounded.
        """
        return None

    def get_unclipped_range(self) -> ValueRange:
        """Describe a scaler whose outputs must be limited where they become rotation angles.

        Returns:
            The range that the training samples are mapped onto, if other samples can fall outside it and must not wrap
            around. Otherwise None.
        """
        return None
