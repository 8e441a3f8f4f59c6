"""The position of each window in its time series, from which the leakage between windows follows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qtlc.data.hashing import combine_keys, hash_columns, split_digests
from qtlc.data.names import TEST, TRAIN, VALIDATION
from qtlc.data.series.timeline import Timeline
from qtlc.data.series.window_store import WindowStore, combine_consecutive_keys
from qtlc.diagnostics import UserError

# A value is identified by its time and this many latest values, if enough of them differ from their predecessors.
_CONTEXT_LENGTH = 16
_MIN_CONTEXT_CHANGES = 12


@dataclass(frozen=True, eq=False)
class SeriesLayout:
    """The windows and targets of N samples in the rows of a `Timeline`.

    An *observation* is one column's value at one time of one series. Its key is the same in any data set that reads
    this series, whatever the window and the horizon.

    Attributes:
        timeline: The series and time of each row.
        store: The windows.
        horizon: The number of steps from a window's last row, its *origin*, to the row of its target.
        target_columns: The values or class indices of each target column, for every row.
        covariate_columns: The values of each other input column, for every row.
        test_start: The time at which the spec begins the test period, in the unit of `timeline.times`, or None.
        is_unrelated: Whether the spec declares these series unrelated to those of every other source.
    """

    timeline: Timeline
    store: WindowStore
    horizon: int
    target_columns: Sequence[np.ndarray]
    covariate_columns: Sequence[np.ndarray]
    test_start: float | None = None
    is_unrelated: bool = False

    @cached_property
    def target_rows(self) -> np.ndarray:
        """The row of each sample's target, shape (N,)."""
        return self.store.starts + self.store.window - 1 + self.horizon

    def list_fold_times(self) -> np.ndarray:
        """Return the time indices that cross-validation divides: those of all rows before any `test_start`."""
        timeline = self.timeline
        return timeline.time_indices[timeline.times < (np.inf if self.test_start is None else self.test_start)]

    def select_known_samples(self, indices: np.ndarray, scored_indices: np.ndarray, dataset_name: str) -> np.ndarray:
        """Return those of `indices` whose targets are known at the origin of every sample at `scored_indices`.

        Raises:
            UserError: If that leaves the data set `dataset_name` with none.
        """
        time_indices = self.timeline.time_indices
        last_known_rows = self.target_rows[scored_indices] - self.horizon
        first_origin = time_indices[last_known_rows].min(initial=len(time_indices))
        known_indices = indices[time_indices[self.target_rows[indices]] <= first_origin]
        if not len(known_indices):
            raise UserError(
                f"{dataset_name}: with `window={self.store.window}` and `horizon={self.horizon}`, no training or "
                "validation sample is complete before the first scored forecast is made; use a shorter window or "
                "horizon, fewer folds or a longer series"
            )
        return known_indices

    def separate_splits(self, indices_by_split: Mapping[int, np.ndarray], dataset_name: str) -> dict[int, np.ndarray]:
        """Return `indices_by_split`, with only the samples whose targets are known before each later split."""
        test = indices_by_split[TEST]
        validation = indices_by_split[VALIDATION]
        train = self.select_known_samples(indices_by_split[TRAIN], np.concatenate([validation, test]), dataset_name)
        if len(validation):
            validation = self.select_known_samples(validation, test, dataset_name)
        return {TRAIN: train, VALIDATION: validation, TEST: test}

    def select_samples_before(self, indices: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Return those of `indices` whose targets precede every observation that has one of `keys`."""
        time_indices = self.timeline.time_indices
        is_matched = np.isin(self._observation_keys, keys).any(axis=1)
        return indices[time_indices[self.target_rows[indices]] < time_indices[is_matched].min(initial=len(is_matched))]

    def get_target_keys(self, indices: np.ndarray) -> np.ndarray:
        """Return the keys of the observations that the samples at `indices` predict, shape (len(indices), targets)."""
        return self._observation_keys[self.target_rows[indices], : len(self.target_columns)]

    def list_observed_keys(self, indices: np.ndarray) -> np.ndarray:
        """Return the keys of all observations in the windows and targets of the samples at `indices`, as a vector."""
        input_keys = self._observation_keys[self.store.list_row_indices(indices)]
        return np.concatenate([input_keys.ravel(), self.get_target_keys(indices).ravel()])

    @cached_property
    def _observation_keys(self) -> np.ndarray:
        """A uint64 for each row and column, with the target columns first."""
        columns = (*self.target_columns, *self.covariate_columns)
        return np.column_stack([self._compute_observation_keys(column) for column in columns])

    def _compute_observation_keys(self, column: np.ndarray) -> np.ndarray:
        """Return a key for each value of `column`.

        A key covers the latest values, so that it also matches in a file with another part of the series. Where those
        hardly vary, another series could match by chance, so the key covers the whole series instead.
        """
        series_indices = self.timeline.series_indices
        keys = split_digests(hash_columns([self.timeline.times, column]))[:, 0]
        series_keys = np.add.reduceat(keys, np.flatnonzero(np.diff(series_indices, prepend=-1)))
        observation_keys = combine_keys(keys, series_keys[series_indices])
        if len(keys) < _CONTEXT_LENGTH:
            return observation_keys
        context_keys = combine_consecutive_keys(keys, _CONTEXT_LENGTH)
        first_rows = np.arange(len(context_keys))
        last_rows = first_rows + _CONTEXT_LENGTH - 1
        change_counts = np.cumsum(np.diff(column, prepend=0) != 0)
        is_distinctive = change_counts[last_rows] - change_counts[first_rows] >= _MIN_CONTEXT_CHANGES
        is_distinctive &= series_indices[first_rows] == series_indices[last_rows]
        observation_keys[last_rows[is_distinctive]] = context_keys[is_distinctive]
        return observation_keys
