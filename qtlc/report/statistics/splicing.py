"""Combine two evaluations of the same test samples into one, taking each sample from one or the other."""

from dataclasses import replace

import numpy as np

from qtlc.components.registry import METRICS, compute_confusion_metrics, compute_metrics
from qtlc.ir.base.metric import ScoredSamples, compute_confusion_matrix
from qtlc.ir.targets import CLASSIFICATION, REGRESSION
from qtlc.store.outcomes import SCORES_KEY, Evaluation, pack_sample_results
from qtlc.store.packed import pack_array, unpack


def splice_evaluations(first: Evaluation, second: Evaluation, mask: np.ndarray) -> Evaluation:
    """Return the evaluation of the predictions of `first` where `mask` is true, and of `second` elsewhere.

    `mask` has shape (samples,). The result has the diagnostics of both, and the other fields of `first`.
    """
    spliced = _SPLICE_FUNCTIONS[first.target_kind](first, second, mask)
    return replace(spliced, diagnostics=second.diagnostics | first.diagnostics)


def _splice_classification(first: Evaluation, second: Evaluation, mask: np.ndarray) -> Evaluation:
    # The scores of two models are not comparable, so AUC comes from the pseudo-values.
    keys = (first.per_item.keys() & second.per_item.keys()) - {SCORES_KEY}
    arrays = {key: np.where(mask, unpack(first.per_item[key]), unpack(second.per_item[key])) for key in keys}
    confusion = compute_confusion_matrix(arrays["label"], arrays["predicted"], len(first.classes))
    metrics = compute_confusion_metrics(confusion)
    for metric in arrays.keys() & METRICS.keys():
        metrics[metric] = float(arrays[metric].mean(dtype=np.float64).clip(*METRICS[metric].bounds))
    packed_arrays = {key: pack_array(values, values.dtype.str) for key, values in arrays.items()}
    return replace(first, metrics=metrics, confusion=confusion.tolist(), per_item=packed_arrays)


def _splice_regression(first: Evaluation, second: Evaluation, mask: np.ndarray) -> Evaluation:
    predictions = np.where(
        mask[:, None], first.get_regression_values("predicted"), second.get_regression_values("predicted")
    )
    losses = np.where(mask, unpack(first.per_item["loss"]), unpack(second.per_item["loss"]))
    samples = ScoredSamples(first.get_regression_values("label"), predictions, losses)
    return replace(first, metrics=compute_metrics(samples), per_item=pack_sample_results(samples))


_SPLICE_FUNCTIONS = {CLASSIFICATION: _splice_classification, REGRESSION: _splice_regression}
