"""Stratified group k-fold assignment."""

import numpy as np


def assign_folds(labels: np.ndarray, leakage_groups: np.ndarray, ranks: np.ndarray, fold_count: int) -> np.ndarray:
    """Assign each leakage group to one fold, so that every class is spread over the folds as evenly as possible.

    Args:
        labels: Each sample's class index, shape (N,).
        leakage_groups: Each sample's leakage group, shape (N,).
        ranks: Random sort keys that are equal within a leakage group, shape (N,).
        fold_count: The number of folds.

    Returns:
        Each sample's fold index, shape (N,).
    """
    _, first_members, group_indices, group_sizes = np.unique(
        leakage_groups, return_index=True, return_inverse=True, return_counts=True
    )
    class_sizes = np.maximum(np.bincount(labels), 1)
    fold_class_counts = np.zeros((fold_count, len(class_sizes)), np.int64)
    group_folds = np.empty(len(group_sizes), np.int64)
    group_order = np.lexsort((ranks[first_members], -group_sizes))

    # Groups of several samples go first, from the largest, each to the fold that has the least of its classes.
    labels_by_group = labels[np.argsort(group_indices, kind="stable")]
    group_ends = np.cumsum(group_sizes)
    for group in group_order[group_sizes[group_order] > 1]:
        group_labels = labels_by_group[group_ends[group] - group_sizes[group] : group_ends[group]]
        class_counts = np.bincount(group_labels, minlength=len(class_sizes))
        class_overlaps = fold_class_counts @ (class_counts / class_sizes**2)
        group_folds[group] = np.lexsort((fold_class_counts.sum(axis=1), class_overlaps))[0]
        fold_class_counts[group_folds[group]] += class_counts

    # Single samples then equalise each class. Ties go to the fold with the fewest samples overall.
    singletons = group_order[group_sizes[group_order] == 1]
    singleton_labels = labels[first_members[singletons]]
    for label in np.unique(singleton_labels):
        members = singletons[singleton_labels == label]
        folds_by_size = np.argsort(fold_class_counts.sum(axis=1), kind="stable")
        round_count = min(len(members), len(members) // fold_count + 1 + int(fold_class_counts[:, label].max()))
        # Entry (r, f) is the class's count in fold f after r more samples. The smallest entries are filled.
        future_counts = fold_class_counts[folds_by_size, label] + np.arange(round_count)[:, None]
        slots = np.argsort(future_counts, axis=None, kind="stable")[: len(members)]
        group_folds[members] = folds_by_size[slots % fold_count]
        fold_class_counts[:, label] += np.bincount(group_folds[members], minlength=fold_count)
    return group_folds[group_indices]


def compute_max_fold_count(labels: np.ndarray, leakage_groups: np.ndarray) -> int:
    """Return the smallest number of `leakage_groups` that any class in `labels` has."""
    return min(len(np.unique(leakage_groups[labels == label])) for label in np.unique(labels))
