"""Assigning every sample of a data set to the training, validation or test split, independently of the seed.

Each function returns a split ID (`TRAIN`, `VALIDATION` or `TEST`) for each sample.
"""

import numpy as np

from qtlc.data.names import TEST, TRAIN, VALIDATION
from qtlc.data.time_splits import drop_shared_groups, select_latest
from qtlc.diagnostics import UserError

HOLDOUT_FRACTION = 0.25
_HOLDOUT_SEED = 0x71746C63


def rank_within_class(labels: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Return, for each sample, the number of samples with the same one of `labels` that precede it in `ranks`."""
    order = np.lexsort((ranks, labels))
    class_ranks = np.empty(len(labels), np.int64)
    class_ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return class_ranks


def compute_holdout_sizes(labels: np.ndarray) -> np.ndarray:
    """Return a quarter of the size of each class in `labels`, rounded half up."""
    return (np.bincount(labels) + 2) // 4


def normalize_predefined_split(split_ids: np.ndarray | None, dataset_name: str) -> np.ndarray | None:
    """Return a source's `split_ids`, or None if they hold nothing out. A lone validation split becomes the test split.

    Raises:
        UserError: If the data set `dataset_name` has no training samples.
    """
    if split_ids is None or (split_ids == TRAIN).all():
        return None
    if TRAIN not in split_ids:
        raise UserError(f"{dataset_name} has test or validation samples and no training samples; add a `train` split")
    return split_ids if TEST in split_ids else np.where(split_ids == VALIDATION, TEST, split_ids)


def split_stratified(labels: np.ndarray, leakage_groups: np.ndarray) -> np.ndarray:
    """Hold out a fixed random quarter of each class in `labels`, together with those samples' `leakage_groups`."""
    ranks = np.random.RandomState(_HOLDOUT_SEED).permutation(len(labels))[leakage_groups]
    is_selected = rank_within_class(labels, ranks) < compute_holdout_sizes(labels)[labels]
    return np.where(np.isin(leakage_groups, leakage_groups[is_selected]), TEST, TRAIN)


def split_by_holdout_score(scores: np.ndarray, labels: np.ndarray, leakage_groups: np.ndarray) -> np.ndarray:
    """Hold out the samples whose `scores` are below `HOLDOUT_FRACTION`.

    If a class in `labels` is then absent from a split, its leakage group nearest the boundary moves there. A class
    with a single leakage group stays in training.

    Args:
        scores: For each sample, a hash of its leakage group in [0, 1).
        labels: Each sample's class index.
        leakage_groups: Each sample's leakage group.
    """
    is_test = scores < HOLDOUT_FRACTION
    for label in np.setdiff1d(labels, labels[is_test]):
        members = np.flatnonzero(labels == label)
        if np.ptp(leakage_groups[members]) > 0:
            nearest = members[scores[members].argmin()]
            is_test[leakage_groups == leakage_groups[nearest]] = True
    for label in np.setdiff1d(labels, labels[~is_test]):
        members = np.flatnonzero(labels == label)
        nearest = members[scores[members].argmax()]
        is_test[leakage_groups == leakage_groups[nearest]] = False
    return np.where(is_test, TEST, TRAIN)


def split_chronologically(
    split_ids: np.ndarray | None,
    time_indices: np.ndarray,
    row_time_indices: np.ndarray,
    leakage_groups: np.ndarray,
    dataset_name: str,
) -> np.ndarray:
    """Hold out the period of the last quarter of the rows, or check that the predefined `split_ids` are in time order.

    `time_indices` has the time of each sample, and `row_time_indices` that of each row of the source.

    Raises:
        UserError: If the data set `dataset_name` cannot be split by time, or if all its `leakage_groups` reach into
            the held-out period.
    """
    if split_ids is None:
        if not time_indices.any():
            raise UserError(
                f"{dataset_name}: every sample has the same time, so `time=` cannot split them; remove `time=`"
            )
        is_test_row = select_latest(row_time_indices, round(HOLDOUT_FRACTION * len(row_time_indices)))
        split_ids = np.where(time_indices >= row_time_indices[is_test_row].min(), TEST, TRAIN)
    elif time_indices[split_ids == TRAIN].max() >= time_indices[split_ids != TRAIN].min():
        raise UserError(
            f"{dataset_name} has its own split, in which some training samples are no earlier than a test or "
            "validation sample; remove the split to have it made by time, or remove `time=`"
        )
    # Only the error matters here. The caller excludes the shared groups, and notes that it did.
    drop_shared_groups(
        np.flatnonzero(split_ids == TRAIN), np.flatnonzero(split_ids != TRAIN), leakage_groups, dataset_name
    )
    return split_ids
