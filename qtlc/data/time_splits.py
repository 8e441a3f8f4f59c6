"""Splits of a data set with `time=`, in which every scored sample is later than every training sample."""

import numpy as np

from qtlc.diagnostics import UserError
from qtlc.ir.data import Fold


def select_latest(time_indices: np.ndarray, count: int) -> np.ndarray:
    """Return a mask of the latest `count` samples by `time_indices`, with ties, but without the earliest time."""
    count = min(max(count, 1), len(time_indices))
    boundary = np.sort(time_indices)[-count]
    return (time_indices >= boundary) & (time_indices > time_indices.min())


def split_at_origin(
    time_indices: np.ndarray, covered_indices: np.ndarray, fold: Fold, dataset_name: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the masks of the training and test samples, by their `time_indices`, in one rolling-origin `fold`.

    The distinct times in `covered_indices` form `fold.count` + 1 periods, as in scikit-learn's `TimeSeriesSplit`.
    Fold k tests on period k + 1, and trains on everything before it.

    Raises:
        UserError: If the data set `dataset_name` has fewer distinct times than periods.
    """
    distinct_times = np.unique(covered_indices)
    time_ranks = np.searchsorted(distinct_times, time_indices)
    period_length = len(distinct_times) // (fold.count + 1)
    if period_length == 0:
        raise UserError(
            f"`folds {fold.count}` needs {fold.count + 1} distinct times, and {dataset_name} has "
            f"{len(distinct_times)}; ask for fewer folds"
        )
    origin = len(distinct_times) - (fold.count - fold.index) * period_length
    return time_ranks < origin, (time_ranks >= origin) & (time_ranks < origin + period_length)


def drop_shared_groups(
    train_indices: np.ndarray, scored_indices: np.ndarray, leakage_groups: np.ndarray, dataset_name: str
) -> np.ndarray:
    """Return `train_indices` without the samples whose entry in `leakage_groups` also occurs at `scored_indices`.

    Raises:
        UserError: If that leaves the data set `dataset_name` with no training sample.
    """
    remaining = train_indices[~np.isin(leakage_groups[train_indices], leakage_groups[scored_indices])]
    if len(train_indices) and not len(remaining):
        raise UserError(
            f"{dataset_name}: every group has samples in the scored period, so `group=` with `time=` leaves none to "
            "train on; to forecast the same groups, give `window=`, or name the column in `drop=` or `categories=` "
            "and write `group=false`"
        )
    return remaining
