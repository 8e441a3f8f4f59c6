"""`LazyArray`, a split that is read and transformed in batches, and functions that accept it or a NumPy array."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from qtlc.data.splits import Split
from qtlc.diagnostics import UserError
from qtlc.ir.base.component import describe_shape
from qtlc.ir.records import compute_content_key

BatchTransform = Callable[[np.ndarray], np.ndarray]

MAX_CACHED_ELEMENTS = 1 << 26  # the size of the largest array that is cached only to save time
MAX_MAPPED_BATCH_SIZE = 1024  # samples in one batch, outside gradient-based training
_READ_BATCH_SIZE = 256
_MAX_BATCH_ELEMENTS = 1 << 20
_MAX_MATERIALIZED_ELEMENTS = 1 << 29


@dataclass(frozen=True)
class LazyArray:
    """The array that results from applying fixed transforms to a split, computed only for the rows that are indexed.

    Attributes:
        split: The samples.
        transforms: The transforms in order, each paired with a content key that identifies it.
    """

    split: Split
    transforms: tuple[tuple[str, BatchTransform], ...] = ()

    def __len__(self) -> int:
        return len(self.split)

    def append_transform(self, key: str, transform: BatchTransform) -> LazyArray:
        """Return a lazy array that also applies `transform`, whose content key is `key`."""
        return replace(self, transforms=(*self.transforms, (key, transform)))

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The shape of the whole array, which is found by transforming the first sample."""
        return len(self), *self[np.arange(1)].shape[1:]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if not self.transforms:
            return self.split.select_samples(rows).to_array()
        return np.concatenate(list(self.iterate_batches(rows)))

    def iterate_batches(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the transformed samples at `rows` in order, in batches whose sample shapes may differ."""
        for batch in self.split.select_samples(rows).iterate_batches(_READ_BATCH_SIZE):
            for _, transform in self.transforms:
                batch = transform(batch)
            yield batch


SampleArray = np.ndarray | LazyArray
"""Samples along the first axis, either in memory or computed on demand."""


def compute_sample_keys(samples: SampleArray) -> list[str]:
    """Return a content hash of each of `samples`."""
    if isinstance(samples, np.ndarray):
        return [compute_array_key(sample) for sample in samples]
    transforms_key = compute_content_key(*(key for key, _ in samples.transforms))
    return [transforms_key + key for key in samples.split.compute_sample_keys()]


def compute_array_key(*arrays: np.ndarray) -> str:
    """Return one hash of the shapes and bytes of `arrays`."""
    return hashlib.sha256(b"".join(repr(array.shape).encode() + array.tobytes() for array in arrays)).hexdigest()


def map_batches(transform: BatchTransform, samples: SampleArray) -> np.ndarray:
    """Apply `transform` to `samples` one batch at a time, and return all results in one array."""
    sample_count = len(samples)
    batch_size = min(MAX_MAPPED_BATCH_SIZE, max(1, _MAX_BATCH_ELEMENTS // prod(samples.shape[1:])))
    first_batch = transform(samples[np.arange(min(batch_size, sample_count))])
    result = np.empty((sample_count, *first_batch.shape[1:]), first_batch.dtype)
    result[:batch_size] = first_batch
    for start in range(batch_size, sample_count, batch_size):
        end = min(start + batch_size, sample_count)
        result[start:end] = transform(samples[np.arange(start, end)])
    return result


def materialize_array(samples: SampleArray) -> np.ndarray:
    """Return `samples` as a NumPy array, which is `samples` itself if it already is one.

    Raises:
        UserError: If the array would have more than 2^29 elements.
    """
    if isinstance(samples, np.ndarray):
        return samples
    if not samples.transforms:
        return samples.split.to_array()
    if prod(samples.shape) > _MAX_MATERIALIZED_ELEMENTS:
        raise UserError(
            f"{samples.split.name}: {len(samples):,} images of {describe_shape(samples.shape[1:])} are too many to fit "
            "features on; `resize` them to fewer pixels, or select fewer with `train=`"
        )
    return map_batches(lambda batch: batch, samples)


def select_evenly_spaced(count: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced indices below `count`, which cover all classes of sorted samples."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(np.int64)
