"""Estimates the time that the tasks of a study spend on fitting and applying `features`."""

from collections import defaultdict
from collections.abc import Hashable

from qtlc.data.lazy_array import LazyArray, select_evenly_spaced
from qtlc.ir.base.component import width_of
from qtlc.ir.base.feature import Feature
from qtlc.ir.steps import FitFeatures, Test, Train
from qtlc.study.task_graph import Task, TaskGraph

ASSUMED_FEATURE_COUNT = 512  # for a backbone whose output size is not known yet
_CACHE_PROBE_SAMPLE_COUNT = 32


def estimate_preprocessing_seconds(graph: TaskGraph) -> dict[str, float]:
    """Return the preprocessing time on one core of each task in `graph` that has any, by key.

    Results are cached during a run, so only the first task that fits a feature on a split, or applies it to a split,
    is charged.

    Raises:
        UserError: A feature that must be computed is unavailable, such as a backbone without its weights.
    """
    seconds: defaultdict[str, float] = defaultdict(float)
    checked_features: set[Feature] = set()
    applied: set[tuple[Feature, Hashable]] = set()
    fitted: set[tuple[Feature, Hashable, int | None]] = set()
    for task in graph.tasks.values():
        step = task.action
        metadata = task.split_metadata
        samples_key = _get_samples_key(task)
        sample_count = metadata.test_count if isinstance(step, Test) else metadata.train_count
        shape = metadata.input_schema.shape
        for feature in task.start.model.features:
            if feature.seconds_per_sample and (feature, samples_key) not in applied:
                applied.add((feature, samples_key))
                miss_rate = _estimate_cache_miss_rate(graph, task, feature)
                if miss_rate and feature not in checked_features:
                    feature.check_available()
                    checked_features.add(feature)
                seconds[task.key] += sample_count * feature.seconds_per_sample * miss_rate
            if feature.seconds_per_sample and isinstance(step, Train) and step.augment:
                view_count = step.count_views(sample_count)
                views_key = (samples_key, step.augment, view_count, task.seed)
                if (feature, views_key) not in applied:  # the disk cache is not probed for augmented views
                    applied.add((feature, views_key))
                    seconds[task.key] += view_count * sample_count * feature.seconds_per_sample
            fitting_step_type = FitFeatures if feature.on else Train
            fit_key = (feature, samples_key, task.seed if feature.is_random else None)
            if feature.is_fitted and isinstance(step, fitting_step_type) and fit_key not in fitted:
                fitted.add(fit_key)
                if task.setup_steps:  # otherwise the parent's checkpoint already holds the fitted feature
                    input_count = width_of(shape) or ASSUMED_FEATURE_COUNT
                    seconds[task.key] += feature.estimate_fit_seconds(sample_count, input_count)
            shape = feature.output_shape(shape) or shape
    return seconds


def _get_samples_key(task: Task) -> Hashable:
    """Return a key that is equal for tasks that preprocess the same samples, including any corruption."""
    step = task.action
    if not isinstance(step, Test):
        return task.split_metadata.train_key
    if step.corrupt is None:
        return task.split_metadata.test_key
    return task.split_metadata.test_key, step.corrupt, task.seed


def _estimate_cache_miss_rate(graph: TaskGraph, task: Task, feature: Feature) -> float:
    """Return the fraction of the samples of `task` whose outputs of `feature` are not in the disk cache.

    It is estimated from a few samples. That is possible only for the first feature, which receives them unchanged.
    """
    if feature is not task.start.model.features[0]:
        return 1.0
    step = task.action
    splits = graph.split_cache.get_splits(task.split_metadata)
    split = splits.test.apply_corruption(step.corrupt, task.seed) if isinstance(step, Test) else splits.train
    samples = LazyArray(split.select_samples(select_evenly_spaced(len(split), _CACHE_PROBE_SAMPLE_COUNT)))
    return feature.estimate_cache_miss_rate(samples, "cuda" if graph.settings.gpu else "cpu")
