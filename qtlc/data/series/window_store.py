"""`WindowStore`, whose samples are sequences of consecutive rows of another store."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from qtlc.data.hashing import DIGEST_DTYPE, combine_keys, split_digests
from qtlc.data.names import NumberedNames
from qtlc.data.sample_stores import ArrayStore, TableStore
from qtlc.ir.data import InputSchema, SeriesSchema


@dataclass(frozen=True, eq=False)
class WindowStore:
    """A `SampleStore` of sequences. It holds each row once, however many windows contain it.

    Attributes:
        rows: A table with a row for each time step.
        starts: The index in `rows` of each sample's first step, shape (N,).
        window: The number of steps in a sample.
        series: How the rows of a new table are ordered, if these came from a table with a time column.
        row_names: The name of each of `rows`, such as its line, for messages.
    """

    rows: ArrayStore | TableStore
    starts: np.ndarray
    window: int
    series: SeriesSchema | None = None
    row_names: NumberedNames | None = None
    value_range = (-np.inf, np.inf)

    @classmethod
    def from_sequences(cls, sequences: np.ndarray) -> Self:
        """Create a store of `sequences`, of shape (N, steps, columns)."""
        sample_count, window, column_count = sequences.shape
        rows = ArrayStore(sequences.reshape(-1, column_count), InputSchema("table", (column_count,)))
        return cls(rows, np.arange(sample_count) * window, window)

    @property
    def schema(self) -> InputSchema:
        """The schema of `rows`, with the shape (window, features)."""
        row_schema = self.rows.schema
        return replace(row_schema, kind="sequence", shape=(self.window, *row_schema.shape), series=self.series)

    def get_shape(self, index: int) -> tuple[int, ...]:
        """Return the shape of a sample, which is the same for every `index`."""
        return (self.window, *self.rows.get_shape(0))

    def read_samples(self, indices: np.ndarray) -> np.ndarray:
        """Return the windows at `indices` as float64 (N, window, features), oldest step first."""
        row_indices = self.starts[indices, None] + np.arange(self.window)
        return self.rows.read_samples(row_indices.ravel()).reshape(len(row_indices), *self.get_shape(0))

    def list_row_indices(self, indices: np.ndarray) -> np.ndarray:
        """Return the sorted indices of the rows that any of the windows at `indices` contains."""
        starts = self.starts[indices]
        bin_count = starts.max(initial=0) + self.window + 1
        depth_changes = np.bincount(starts, minlength=bin_count) - np.bincount(starts + self.window, None, bin_count)
        return np.flatnonzero(np.cumsum(depth_changes))

    def extract_subset(self, indices: np.ndarray) -> WindowStore:
        """Return a store of the windows at `indices`, with only the rows that they contain."""
        row_indices = self.list_row_indices(indices)
        starts = np.searchsorted(row_indices, self.starts[indices])
        row_names = self.row_names and replace(self.row_names, numbers=self.row_names.numbers[row_indices])
        return replace(self, rows=self.rows.extract_subset(row_indices), starts=starts, row_names=row_names)

    def fit_categories(self, indices: np.ndarray) -> WindowStore:
        """Return the same windows, with a one-hot feature only for each category in the windows at `indices`."""
        if not isinstance(self.rows, TableStore):
            return self
        return replace(self, rows=self.rows.fit_categories(self.list_row_indices(indices)))

    def compute_digests(self) -> np.ndarray:
        """Return each window's digest, which depends only on its rows and their order."""
        keys = combine_consecutive_keys(split_digests(self.rows.compute_digests()), self.window)
        return keys[self.starts].view(DIGEST_DTYPE).ravel()


def combine_consecutive_keys(keys: np.ndarray, length: int) -> np.ndarray:
    """Return a hash of each `length` consecutive uint64 `keys` along axis 0, in O(len(keys) log `length`) time."""
    covered_length = 1
    while covered_length < length:
        shift = min(covered_length, length - covered_length)
        keys = combine_keys(keys[:-shift], keys[shift:])
        covered_length += shift
    return keys
