"""The synthetic classification tasks of Bowles, Ahmed and Schuld (arXiv:2403.07059).

A generator first fixes its distribution from `seed`, including any threshold or standardization, and only then draws
samples. No statistic of the test samples can therefore reach the training samples.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Annotated, ClassVar

import numpy as np

from qtlc.data.dataset import RawDataset
from qtlc.data.names import TEST, TRAIN
from qtlc.data.sample_stores import create_array_store
from qtlc.data.targets import create_targets
from qtlc.ir.base.arguments import Fraction, NotNegative, Positive, Whole, make_integer_type
from qtlc.ir.base.source import Source, SourceFacts

Sampler = Callable[[np.random.RandomState, int], tuple[np.ndarray, np.ndarray]]
"""Draw a number of candidates, and return their values and their labels: -1, 1, or 0 for a candidate to discard."""

Dimension = Annotated[int, make_integer_type(1, 1024)]
SampleTotal = Annotated[int, make_integer_type(10, 10**6)]

_CLASS_LABELS = (-1, 1)
_TEST_PERIOD = 5  # one sample in five of each class is a test sample
_MAX_VALUE_COUNT = 1 << 26
_MAX_BATCH_SIZE = 4096
_MAX_BATCH_VALUE_COUNT = 1 << 22
_MIN_ACCEPTANCE_RATE = 0.001
_REFERENCE_COUNT = 4096  # samples that estimate a median, a mean or a standard deviation of the distribution


class _Generator(Source):
    """A source of equally many samples of the classes -1 and 1, a fifth of which are test samples."""

    is_builtin = True

    _: KW_ONLY
    samples: SampleTotal = 300
    seed: Whole = 0

    @property
    @abstractmethod
    def sample_shape(self) -> tuple[int, ...]:
        """The shape of one sample."""

    @abstractmethod
    def create_sampler(self, rng: np.random.RandomState) -> Sampler:
        """Draw the parameters of the distribution from `rng`, and return a function that samples from it."""

    def validate_arguments(self) -> None:
        value_count = self.samples * math.prod(self.sample_shape)
        if value_count > _MAX_VALUE_COUNT:
            message = f"`{self.word}` would generate {value_count:,} values, and the limit is {_MAX_VALUE_COUNT:,}"
            self.raise_error(message, "use fewer `samples`")

    def facts(self) -> SourceFacts:
        classes = tuple(map(str, _CLASS_LABELS))
        return SourceFacts("table" if len(self.sample_shape) == 1 else "image", self.sample_shape, classes)

    def read(self, location: None) -> RawDataset:
        # RandomState's streams never change between NumPy releases. The sample count is part of the second seed, so
        # that two sizes of one task are independent draws, and a model may train on one and be tested on the other.
        sampler = self.create_sampler(np.random.RandomState([self.seed]))
        values = self._draw_balanced(sampler, np.random.RandomState([self.seed, self.samples]), self.samples)
        store = create_array_store(values.astype(np.float32))
        indices_in_class, class_indices = np.divmod(np.arange(self.samples), len(_CLASS_LABELS))
        split_ids = np.where(indices_in_class % _TEST_PERIOD == _TEST_PERIOD - 1, TEST, TRAIN)
        labels = np.array(_CLASS_LABELS)[class_indices]
        return RawDataset(self.word, store, store.compute_digests(), create_targets(labels), split_ids, is_builtin=True)

    def _draw_balanced(self, sampler: Sampler, rng: np.random.RandomState, count: int) -> np.ndarray:
        """Return `count` samples whose classes alternate, starting with -1, by rejection sampling."""
        values = np.empty((count, *self.sample_shape))
        unfilled = {label: values[index :: len(_CLASS_LABELS)] for index, label in enumerate(_CLASS_LABELS)}
        batch_size = min(_MAX_BATCH_SIZE, _MAX_BATCH_VALUE_COUNT // math.prod(self.sample_shape))
        candidate_count = 0
        accepted_counts = dict.fromkeys(_CLASS_LABELS, 0)
        while any(len(rows) for rows in unfilled.values()):
            candidates, labels = sampler(rng, batch_size)
            candidate_count += batch_size
            for label, rows in unfilled.items():
                accepted = candidates[labels == label]
                accepted_counts[label] += len(accepted)
                if accepted_counts[label] < _MIN_ACCEPTANCE_RATE * candidate_count:
                    message = f"`{self.word}` gives the class {label} to under {_MIN_ACCEPTANCE_RATE:.1%} of its points"
                    self.raise_error(message, "use another `seed` or other arguments")
                rows[: len(accepted)] = accepted[: len(rows)]
                unfilled[label] = rows[len(accepted) :]
        return values

    def _standardize_sampler(self, sampler: Sampler, rng: np.random.RandomState) -> Sampler:
        """Return `sampler` with each feature scaled to mean 0 and variance 1 on a separate, balanced draw."""
        reference = self._draw_balanced(sampler, rng, _REFERENCE_COUNT)
        means = reference.mean(axis=0)
        deviations = reference.std(axis=0)

        def sample_standardized(rng: np.random.RandomState, count: int) -> tuple[np.ndarray, np.ndarray]:
            values, labels = sampler(rng, count)
            return (values - means) / deviations, labels

        return sample_standardized


class _TableGenerator(_Generator):
    """A generator of rows with `features` columns."""

    size_fields: ClassVar[tuple[str, ...]] = ("features", "samples")

    features: Dimension

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return (self.features,)


class LinearlySeparable(_TableGenerator):
    """Points that are uniform in the cube from -1 to 1, labelled by the opposite of the sign of their sum. Points whose
    mean coordinate is within `margin` of 0 are left out."""

    word = "linearly_separable"
    size_fields = ("features", "samples", "seed")  # the labelling rule does not depend on the seed

    margin: Fraction = 0.02

    def create_sampler(self, rng: np.random.RandomState) -> Sampler:
        def sample_points(rng: np.random.RandomState, count: int) -> tuple[np.ndarray, np.ndarray]:
            points = rng.uniform(-1, 1, (count, self.features))
            means = points.mean(axis=1)
            return points, np.where(np.abs(means) > self.margin, -np.sign(means), 0)

        return sample_points


class HiddenManifold(_TableGenerator):
    """Normal points of `dimensions` dimensions, labelled by a random neural network, and embedded in `features`
    dimensions by a random linear map and tanh."""

    word = "hidden_manifold"

    dimensions: Dimension = 6

    def create_sampler(self, rng: np.random.RandomState) -> Sampler:
        # The labelling network is drawn first, so that it does not depend on `features`.
        hidden_weights = rng.normal(size=(self.dimensions, self.dimensions))
        output_weights = rng.normal(size=self.dimensions)

        def compute_scores(latent_points: np.ndarray) -> np.ndarray:
            return np.tanh(latent_points @ hidden_weights.T) @ output_weights

        embedding = rng.normal(size=(self.dimensions, self.features)) / math.sqrt(self.dimensions)
        biases = rng.uniform(-1, 1, self.features)

        def sample_points(rng: np.random.RandomState, count: int) -> tuple[np.ndarray, np.ndarray]:
            latent_points = rng.normal(size=(count, self.dimensions))
            # The score is an odd function of a symmetric variable, so its median is exactly 0.
            return np.tanh(latent_points @ embedding - biases), np.sign(compute_scores(latent_points))

        return sample_points


class TwoCurves(_TableGenerator):
    """Points on a curve whose coordinates are random Fourier series of `degree` frequencies, with normal `noise`. The
    class 1 has `offset` added to every coordinate. The features are standardized."""

    word = "two_curves"

    degree: Dimension = 5
    offset: NotNegative = 0.1
    noise: Positive = 0.01

    def create_sampler(self, rng: np.random.RandomState) -> Sampler:
        coefficients = rng.uniform(size=(2, self.degree + 1, self.features))
        cosine_coefficients, sine_coefficients = coefficients / np.linalg.norm(coefficients)

        def sample_points(rng: np.random.RandomState, count: int) -> tuple[np.ndarray, np.ndarray]:
            # The paper's constant terms are omitted, because standardization removes them.
            phases = np.pi * rng.uniform(size=(count, 1)) * np.arange(1, self.degree + 1)
            points = np.cos(phases) @ cosine_coefficients[1:] + np.sin(phases) @ sine_coefficients[1:]
            labels = rng.choice(_CLASS_LABELS, count)
            points[labels == 1] += self.offset
            return points + rng.normal(scale=self.noise, size=points.shape), labels

        return self._standardize_sampler(sample_points, rng)


class Hyperplanes(_TableGenerator):
    """Normal points of `dimensions` dimensions, of class 1 if they are on the positive side of an odd number of random
    `planes`. A random linear map embeds them in `features` dimensions, which are standardized."""

    word = "hyperplanes"

    planes: Dimension = 2
    dimensions: Dimension = 3

    def create_sampler(self, rng: np.random.RandomState) -> Sampler:
        normals = rng.uniform(size=(self.dimensions, self.planes))
        biases = rng.uniform(size=self.planes)
        embedding = rng.uniform(size=(self.dimensions, self.features))

        def sample_points(rng: np.random.RandomState, count: int) -> tuple[np.ndarray, np.ndarray]:
            latent_points = rng.normal(size=(count, self.dimensions))
            positive_counts = np.count_nonzero(latent_points @ normals + biases > 0, axis=1)
            return latent_points @ embedding, np.where(positive_counts % 2 == 1, 1, -1)

        return self._standardize_sampler(sample_points, rng)


class BarsAndStripes(_Generator):
    """Square images of `side` pixels in which each row (class 1) or each column (class -1) is -1 or 1 at random, with
    normal `noise`."""

    word = "bars_and_stripes"
    size_fields = ("side", "samples", "seed")  # the labelling rule does not depend on the seed

    side: Annotated[int, make_integer_type(2, 128)]
    noise: Positive = 0.5
    _: KW_ONLY
    samples: SampleTotal = 1250

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return (1, self.side, self.side)

    def create_sampler(self, rng: np.random.RandomState) -> Sampler:
        def sample_images(rng: np.random.RandomState, count: int) -> tuple[np.ndarray, np.ndarray]:
            labels = rng.choice(_CLASS_LABELS, count)
            line_values = rng.choice([-1.0, 1.0], (count, 1, self.side, 1))
            has_constant_rows = (labels == 1).reshape(-1, 1, 1, 1)
            images = np.where(has_constant_rows, line_values, line_values.swapaxes(2, 3))
            return images + rng.normal(scale=self.noise, size=images.shape), labels

        return sample_images
