"""Finding duplicate samples, and joining duplicates and group members into leakage groups.

A key is a uint64 hash of a sample. Two samples with equal keys are copies of one observation.
"""

import math

import numpy as np

from qtlc.data.hashing import combine_keys, mix_bits
from qtlc.data.images.near_duplicates import find_near_duplicates
from qtlc.data.sample_stores import SampleStore

_MAX_SAMPLED_ROWS = 20_000
_MIN_REPEATS_IN_ONE_COLUMN = 4  # the average count of each value, in a table with one varying column


def find_duplicates(content_keys: np.ndarray, thumbnails: np.ndarray | None) -> np.ndarray:
    """Return, for each sample, the index of its first duplicate, or its own index if no earlier sample is one.

    Args:
        content_keys: Each sample's key. Equal keys mark exact duplicates.
        thumbnails: Each image's thumbnail, or None to ignore near duplicates.
    """
    first_indices = _find_first_occurrences(content_keys)
    if thumbnails is None:
        return first_indices
    distinct_indices = np.unique(content_keys, return_index=True)[
        1
    ]  # in key order, which the file's order cannot change
    pairs = distinct_indices[find_near_duplicates(thumbnails[distinct_indices])]
    return _merge_components(first_indices, pairs) if len(pairs) else first_indices


def find_leakage_groups(first_duplicates: np.ndarray, keys: np.ndarray, has_groups: bool) -> np.ndarray:
    """Return each sample's leakage group: the samples connected to it through duplicates and declared groups.

    Args:
        first_duplicates: The result of `find_duplicates`.
        keys: The key of each sample's declared group if `has_groups`, and otherwise of its content.
        has_groups: Whether the source declares groups.

    Returns:
        For each sample, the index of the member of its leakage group that has the smallest key. The choice of that
        member does not depend on the order of the samples.
    """
    components = first_duplicates
    if has_groups:
        pairs = np.column_stack([np.arange(len(keys)), _find_first_occurrences(keys)])
        components = _merge_components(first_duplicates, pairs)
    order = np.argsort(keys, kind="stable")
    representatives = np.empty_like(components)
    representatives[order] = order[_find_first_occurrences(components[order])]
    return representatives


def has_chance_duplicates(store: SampleStore, content_keys: np.ndarray) -> bool:
    """Return whether the table in `store` has so few possible rows that equal rows are separate observations.

    That holds if shuffling each column independently, which destroys every true copy, leaves at least half as many
    duplicates. About 20,000 rows at most are examined. They are chosen by `content_keys`, whatever the file's order.
    """
    if store.schema.kind != "table":
        return False
    stride = math.ceil(len(content_keys) / _MAX_SAMPLED_ROWS)
    rows = np.argsort(content_keys, kind="stable")[::stride]
    if np.diff(content_keys[rows]).all():  # the keys are sorted, so no two are equal
        return False
    features = store.read_samples(rows).reshape(len(rows), -1)
    codes = np.array([np.unique(column, return_inverse=True)[1] for column in features.T])
    codes = codes[codes.any(axis=1)]  # without the constant columns
    duplicate_count = _count_duplicates(codes)
    if len(codes) < 2:  # shuffling would change nothing
        return len(rows) >= _MIN_REPEATS_IN_ONE_COLUMN * (len(rows) - duplicate_count)
    return 0 < duplicate_count <= 2 * _count_duplicates(np.random.default_rng(0).permuted(codes, axis=1))


def enumerate_occurrences(keys: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Number the rows that share each of `keys` 0, 1, 2, ... in the order of their `targets`, of shape (N, T)."""
    order = np.lexsort((*targets.T, keys))
    occurrences = np.empty(len(keys), np.int64)
    occurrences[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return occurrences


def compute_rank_keys(features: np.ndarray) -> np.ndarray:
    """Return a key for each row of `features` that ignores the columns' units and the order of rows and columns."""
    keys = np.zeros(len(features), np.uint64)
    for column in features.T:
        ranks = np.unique(column, return_inverse=True)[1]
        keys += combine_keys(np.zeros(len(ranks), np.uint64), ranks)
    return mix_bits(keys)


def _count_duplicates(codes: np.ndarray) -> int:
    """Count the table rows that repeat an earlier row. `codes` has shape (columns, rows)."""
    keys = np.zeros(codes.shape[1], np.uint64)
    for column in codes:
        keys = combine_keys(keys, column)
    return len(keys) - len(np.unique(keys))


def _find_first_occurrences(keys: np.ndarray) -> np.ndarray:
    """Return, for each of `keys`, the index at which that key first occurs."""
    _, first_indices, codes = np.unique(keys, return_index=True, return_inverse=True)
    return first_indices[codes]


def _merge_components(components: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Merge the `components` that the index `pairs` (P, 2) connect. A component is named by its first sample."""
    from scipy.sparse import coo_array, csgraph

    sample_count = len(components)
    edges = np.vstack([np.column_stack([np.arange(sample_count), components]), pairs])
    graph = coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(sample_count, sample_count))
    return _find_first_occurrences(csgraph.connected_components(graph, directed=False)[1])
