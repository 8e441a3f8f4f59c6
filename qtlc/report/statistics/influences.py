"""The influence of each test sample on a metric, and the alignment of samples across test sets.

A test unit is a set of samples that count as one independent observation: duplicates, or the rows of one group.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qtlc.components.registry import METRICS
from qtlc.ir.base.metric import ConfusionMetric
from qtlc.report.runs import ScoredRun
from qtlc.store import Evaluation, TestSet
from qtlc.store.packed import unpack

_unpack_cached = lru_cache(maxsize=256)(unpack)  # many runs share the same labels and unit ids


class UnitAlignment(NamedTuple):
    """A common numbering of the test units of several test sets.

    Attributes:
        unit_indices: For each test set, the unit index of each of its samples.
        unit_count: The number of distinct units.
        sample_count: An estimate of the number of distinct samples.
    """

    unit_indices: dict[TestSet, np.ndarray]
    unit_count: int
    sample_count: float


@lru_cache(maxsize=256)
def align_units(test_sets: frozenset[TestSet]) -> UnitAlignment:
    """Return a common numbering of the units of `test_sets`."""
    unit_ids = {test_set: _unpack_cached(test_set.leakage_group_ids) for test_set in test_sets}
    unit_indices, unit_count = _number_distinct_values(unit_ids)
    samples_per_unit = max(len(ids) / len(np.unique(ids)) for ids in unit_ids.values())
    return UnitAlignment(unit_indices, unit_count, samples_per_unit * unit_count)


@lru_cache(maxsize=256)
def align_times(test_sets: frozenset[TestSet]) -> tuple[dict[TestSet, np.ndarray], int]:
    """Return each sample's index among the sorted distinct times of all `test_sets`, and the number of those times."""
    return _number_distinct_values({test_set: _unpack_cached(test_set.time_indices) for test_set in test_sets})


def _number_distinct_values(arrays: dict[TestSet, np.ndarray]) -> tuple[dict[TestSet, np.ndarray], int]:
    """Return `arrays` with each value replaced by its rank among all distinct values, and the number of those."""
    distinct_values = np.unique(np.concatenate(list(arrays.values())))
    ranks = {test_set: np.searchsorted(distinct_values, values) for test_set, values in arrays.items()}
    return ranks, len(distinct_values)


def count_class_evidence(runs: Iterable[ScoredRun], metric: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of distinct test units, and of samples, in each tested class of `runs` that `metric` scores."""
    labeled_sets = frozenset((run.row.test_set, run.row.evaluation.per_item["label"]) for run in runs)
    unit_counts, sample_counts = _count_by_class(labeled_sets)
    scored_label = METRICS[metric].label
    scored_classes = unit_counts > 0 if scored_label is None else slice(scored_label, scored_label + 1)
    return unit_counts[scored_classes], sample_counts[scored_classes]


@lru_cache(maxsize=256)
def _count_by_class(labeled_sets: frozenset[tuple[TestSet, str]]) -> tuple[np.ndarray, np.ndarray]:
    """Return the unit count and the sample count of each class, for (test set, packed labels) pairs."""
    alignment = align_units(frozenset(test_set for test_set, _ in labeled_sets))
    labels = {packed: _unpack_cached(packed).astype(np.int64) for _, packed in labeled_sets}
    class_count = 1 + max(int(set_labels.max()) for set_labels in labels.values())
    # For each class and unit, the maximum number of samples in any one test set.
    sample_counts = np.zeros(class_count * alignment.unit_count, np.int64)
    for test_set, packed in labeled_sets:
        flat_indices = labels[packed] * alignment.unit_count + alignment.unit_indices[test_set]
        indices, counts = np.unique(flat_indices, return_counts=True)
        sample_counts[indices] = np.maximum(sample_counts[indices], counts)
    counts_by_class = sample_counts.reshape(class_count, -1)
    return np.count_nonzero(counts_by_class, axis=1), counts_by_class.sum(axis=1)


def get_first_half_mask(test_set: TestSet) -> np.ndarray:
    """Return whether each sample is in the first half of `test_set`.

    An unordered unit is in the same half of every test set. A time series is cut at its middle, because interleaved
    halves would share their autocorrelated errors.
    """
    if test_set.time_indices:
        time_indices = _unpack_cached(test_set.time_indices)
        return time_indices <= np.median(np.unique(time_indices))
    return _unpack_cached(test_set.leakage_group_ids) % 2 == 0


def compute_influences(evaluation: Evaluation, metric: str) -> np.ndarray:
    """Return how far each test sample of `evaluation` moves `metric`. The influences sum to 0."""
    if not isinstance(METRICS[metric], ConfusionMetric):
        pseudo_values = unpack(evaluation.per_item[metric]).astype(np.float64)
        return (pseudo_values - pseudo_values.mean()) / len(pseudo_values)
    influence_matrix = _compute_confusion_influences(metric, tuple(map(tuple, evaluation.confusion)))
    labels = _unpack_cached(evaluation.per_item["label"])
    predictions = _unpack_cached(evaluation.per_item["predicted"])
    return influence_matrix[labels, predictions]


@lru_cache(maxsize=1 << 15)
def _compute_confusion_influences(metric: str, confusion: tuple[tuple[int, ...], ...]) -> np.ndarray:
    """Return the influence on `metric` of one sample in each entry of the `confusion` matrix."""
    definition = METRICS[metric]
    assert isinstance(definition, ConfusionMetric)
    return definition.compute_influences(np.array(confusion))
