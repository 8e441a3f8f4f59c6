"""The outcome of one step: a `History` for `train`, and an `Evaluation` for `test`.

Their attributes are JSON values. A `_ResultCodec` holds all that differs between classification and regression.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Literal

import numpy as np

from qtlc.components.registry import METRICS, compute_confusion_metrics, compute_metrics, get_metrics
from qtlc.ir.base.metric import SampleMetric, ScoredSamples
from qtlc.ir.targets import CLASSIFICATION, REGRESSION, TargetKind, get_target_kind, is_imbalanced
from qtlc.store.packed import concatenate_packed, pack_array, unpack

SCORES_KEY = "scores"  # the key of `Evaluation.per_item` from which AUC is pooled over folds
_NORMAL_QUANTILE_95 = 1.645


@dataclass(frozen=True)
class History:
    """The course of one `train` step. If no optimiser ran, `step_count` is 0 and there are no curves.

    Attributes:
        sample_count: The number of training samples.
        step_count: The number of optimiser steps.
        epoch_count: The number of passes over the training split, which may be fractional.
        trained_weight_count: The number of weights that were trained.
        unit: The unit of `curve_points`.
        curve_points: The steps or epochs after which the curves were sampled.
        curves: A value for each curve point, by curve name, such as "loss", "validation_f1" or "test_accuracy".
        best_point: The curve point that the validation samples selected, or None without such a selection.
        diagnostics: Further measurements, by name.
        converged: Whether the stopping criterion was met, or None under a stated budget.
        budget: The stated budget, such as "300 steps". Empty if the optimiser did not run under one.
        shot_count: The shots of the whole step.
    """

    sample_count: int
    step_count: int = 0
    epoch_count: float = 0.0
    trained_weight_count: int = 0
    unit: Literal["step", "epoch"] = "step"
    curve_points: list[int] = field(default_factory=list)
    curves: dict[str, list[float]] = field(default_factory=dict)
    best_point: int | None = None
    diagnostics: dict[str, Any] = field(default_factory=dict)
    converged: bool | None = None
    budget: str = ""
    shot_count: int = 0


@dataclass(frozen=True)
class TruncationEstimate:
    """The error of a test on `truncated`, estimated on a subset of its samples against a more accurate simulation.

    Attributes:
        window: The window of the tested simulation.
        reference_window: The window of the reference simulation, or None if that is exact.
        sample_count: The size of the subset.
        signal_rms: The root mean square variation of the circuit's outputs between samples.
        change_rms: The root mean square difference between the outputs of the two simulations.
        changed_label_count: The number of predicted labels that differ, or None for regression.
        error_bounds: How far such differences could move each metric of the whole test, by metric name.
        max_output_error: The largest difference in any one output, relative to that output's signal.
        correlation_span: The largest number of neighbouring qubits that the gates correlate at a cut, or 0.
    """

    window: int
    reference_window: int | None
    sample_count: int
    signal_rms: float
    change_rms: float
    changed_label_count: int | None
    error_bounds: dict[str, float]
    max_output_error: float | None = None
    correlation_span: int | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the `truncation` diagnostic of an evaluation. Its keys are part of the stored format."""
        return {
            "window": self.window,
            "reference": self.reference_window,
            "items": self.sample_count,
            "signal": self.signal_rms,
            "change": self.change_rms,
            "changed_labels": self.changed_label_count,
            "slack": self.error_bounds,
            "max_output_error": self.max_output_error,
            "correlation_span": self.correlation_span,
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> TruncationEstimate:
        """Invert `to_json`."""
        return TruncationEstimate(
            window=content["window"],
            reference_window=content["reference"],
            sample_count=content["items"],
            signal_rms=content["signal"],
            change_rms=content["change"],
            changed_label_count=content["changed_labels"],
            error_bounds=content["slack"],
            max_output_error=content.get("max_output_error"),
            correlation_span=content.get("correlation_span"),
        )


@dataclass(frozen=True)
class Evaluation:
    """The result of one `test` step.

    Attributes:
        metrics: The test metrics, by name. A metric that is undefined on the data is omitted.
        classes: The names of the classes or regression targets.
        confusion: The sample counts, indexed by true class and then predicted class. Empty for regression.
        validation: The same metrics on the validation split, if the data have one.
        flags: Warnings as sentences, such as a collapse to one class and its likely cause.
        diagnostics: Further measurements, by name.
        per_item: Packed arrays with an entry for each sample: "label", "predicted", "scores", and the pseudo-values
            of each `SampleMetric`. Empty if they were not recorded.
    """

    metrics: dict[str, float]
    classes: list[str]
    confusion: list[list[int]]
    validation: dict[str, float] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    diagnostics: dict[str, Any] = field(default_factory=dict)
    per_item: dict[str, str] = field(default_factory=dict)

    @property
    def target_kind(self) -> TargetKind:
        """Whether the test scored classes or regression targets."""
        return get_target_kind(not self.confusion)

    @property
    def truncation(self) -> TruncationEstimate | None:
        """The estimated error of the `truncated` simulator, or None if it was not measured."""
        content = self.diagnostics.get("truncation")
        return None if content is None else TruncationEstimate.from_json(content)

    def get_regression_values(self, key: Literal["label", "predicted"]) -> np.ndarray:
        """Return the true or predicted targets, as `key` selects, of shape (sample_count, target_count)."""
        return unpack(self.per_item[key]).reshape(-1, len(self.classes))

    def get_scores(self) -> np.ndarray:
        """Return the class scores relative to the first class, of shape (sample_count, class_count)."""
        stored_scores = unpack(self.per_item[SCORES_KEY]).reshape(-1, len(self.classes) - 1)
        return np.pad(stored_scores, [(0, 0), (1, 0)]).astype(float)

    @property
    def sample_count(self) -> int:
        """The number of scored samples."""
        return _CODECS[self.target_kind].count_samples(self)

    @property
    def class_sizes(self) -> list[int]:
        """The number of scored samples in each class that has any."""
        return [size for size in map(sum, self.confusion) if size]

    @property
    def is_at_chance(self) -> bool:
        """Whether the model is no better than a trivial predictor.

        For classification, random guessing reaches its balanced accuracy with a probability of at least 5%. For
        regression, the best constant has at most its squared error.
        """
        return _CODECS[self.target_kind].is_at_chance(self)

    @property
    def is_collapsed(self) -> bool:
        """Whether samples of several classes were all predicted as one class."""
        return len(self.class_sizes) > 1 and np.count_nonzero(np.sum(self.confusion, axis=0)) == 1

    @property
    def is_imbalanced(self) -> bool:
        """Whether the class sizes are unequal enough for balanced accuracy to be the default metric."""
        return is_imbalanced(self.class_sizes)


@dataclass(frozen=True)
class StepRecord:
    """The stored outcome of one step. At most one of `history`, `evaluation` and `failure` is set.

    Attributes:
        history: The outcome of a `train`. A step that only fits features or a head has none.
        evaluation: The outcome of a `test`.
        failure: The error message of a failed step.
        seconds: The wall-clock duration of the step.
        sizes: The size of the tested model, as in `Row.sizes`.
        versions: The version of each library that the step could use.
        checkpoint_digest: The SHA-256 digest of the step's checkpoint, or None if it wrote none.
        shot_count: The shots of the step, or None if they were not recorded.
    """

    history: History | None = None
    evaluation: Evaluation | None = None
    failure: str | None = None
    seconds: float = 0.0
    sizes: dict[str, int] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    checkpoint_digest: str | None = None
    shot_count: int | None = None


def pack_sample_results(samples: ScoredSamples) -> dict[str, str]:
    """Return `Evaluation.per_item` for `samples`."""
    return _CODECS[samples.target_kind].pack_samples(samples)


def concatenate_evaluations(evaluations: Sequence[Evaluation]) -> Evaluation:
    """Return the first of `evaluations`, with the test metrics and per-sample results of all their samples."""
    return _CODECS[evaluations[0].target_kind].concatenate(evaluations)


class _ResultCodec(ABC):
    """Writes and interprets the per-sample results of one `TargetKind`."""

    @abstractmethod
    def pack_samples(self, samples: ScoredSamples) -> dict[str, str]:
        """Implement `pack_sample_results`."""

    @abstractmethod
    def concatenate(self, evaluations: Sequence[Evaluation]) -> Evaluation:
        """Implement `concatenate_evaluations`."""

    @abstractmethod
    def count_samples(self, evaluation: Evaluation) -> int:
        """Implement `Evaluation.sample_count`."""

    @abstractmethod
    def is_at_chance(self, evaluation: Evaluation) -> bool:
        """Implement `Evaluation.is_at_chance`."""

    @abstractmethod
    def _pack_pseudo_values(self, values: np.ndarray) -> str:
        """Pack the pseudo-values of one metric, of shape (sample_count,)."""

    def _pack_predictions(self, samples: ScoredSamples, dtype: str) -> dict[str, str]:
        """Pack the labels and predictions of `samples` as `dtype`, and the pseudo-values of each defined metric."""
        packed = {"label": pack_array(samples.labels, dtype), "predicted": pack_array(samples.predicted, dtype)}
        for name, metric in get_metrics(samples.target_kind).items():
            if isinstance(metric, SampleMetric) and (values := metric.compute_pseudo_values(samples)) is not None:
                packed[name] = self._pack_pseudo_values(values)
        return packed


class _ClassificationCodec(_ResultCodec):
    def pack_samples(self, samples: ScoredSamples) -> dict[str, str]:
        class_count = samples.scores.shape[1]
        packed = self._pack_predictions(samples, "<u1" if class_count <= 256 else "<u4")
        packed[SCORES_KEY] = pack_array(samples.scores[:, 1:] - samples.scores[:, :1], "<f4")
        return packed

    def concatenate(self, evaluations: Sequence[Evaluation]) -> Evaluation:
        confusion = np.sum([evaluation.confusion for evaluation in evaluations], axis=0)
        sample_counts = list(map(self.count_samples, evaluations))
        metrics = compute_confusion_metrics(confusion)
        packed = {}
        for key in evaluations[0].per_item:
            if key != SCORES_KEY and all(key in evaluation.per_item for evaluation in evaluations):
                packed[key] = concatenate_packed(evaluation.per_item[key] for evaluation in evaluations)
                if key in METRICS:
                    metrics[key] = fmean([evaluation.metrics[key] for evaluation in evaluations], sample_counts)
        # AUC ranks the samples of all folds together. Without stored scores it stays a weighted mean over the folds.
        if all(SCORES_KEY in evaluation.per_item for evaluation in evaluations):
            scores = np.concatenate([evaluation.get_scores() for evaluation in evaluations])
            auc = METRICS["auc"]
            assert isinstance(auc, SampleMetric)
            samples = ScoredSamples(unpack(packed["label"]), scores, np.zeros(len(scores)))
            if (pseudo_values := auc.compute_pseudo_values(samples)) is not None:
                metrics[auc.word] = round(float(pseudo_values.mean()), 12)
                packed[auc.word] = self._pack_pseudo_values(pseudo_values)
        return replace(evaluations[0], metrics=metrics, confusion=confusion.tolist(), per_item=packed)

    def count_samples(self, evaluation: Evaluation) -> int:
        return sum(evaluation.class_sizes)

    def is_at_chance(self, evaluation: Evaluation) -> bool:
        class_sizes = evaluation.class_sizes
        recalls = [row[label] / sum(row) for label, row in enumerate(evaluation.confusion) if sum(row)]
        chance = 1 / len(evaluation.classes)
        variance = chance * (1 - chance) * sum(1 / size for size in class_sizes)
        return sum(recalls) / len(recalls) <= chance + _NORMAL_QUANTILE_95 * variance**0.5 / len(class_sizes)

    def _pack_pseudo_values(self, values: np.ndarray) -> str:
        # They are used only to estimate variance, so half precision suffices for values of moderate size.
        return pack_array(values, "<f2" if np.abs(values).max() < 100 else "<f4")


class _RegressionCodec(_ResultCodec):
    def pack_samples(self, samples: ScoredSamples) -> dict[str, str]:
        return self._pack_predictions(samples, "<f8")

    def concatenate(self, evaluations: Sequence[Evaluation]) -> Evaluation:
        targets = np.concatenate([evaluation.get_regression_values("label") for evaluation in evaluations])
        predictions = np.concatenate([evaluation.get_regression_values("predicted") for evaluation in evaluations])
        losses = np.concatenate([unpack(evaluation.per_item["loss"]) for evaluation in evaluations])
        samples = ScoredSamples(targets, predictions, losses.astype(np.float64))
        return replace(evaluations[0], metrics=compute_metrics(samples), per_item=self.pack_samples(samples))

    def count_samples(self, evaluation: Evaluation) -> int:
        return len(evaluation.get_regression_values("label"))

    def is_at_chance(self, evaluation: Evaluation) -> bool:
        return evaluation.metrics.get("r2", 1) <= 0

    def _pack_pseudo_values(self, values: np.ndarray) -> str:
        return pack_array(values, "<f4")


_CODECS: dict[TargetKind, _ResultCodec] = {CLASSIFICATION: _ClassificationCodec(), REGRESSION: _RegressionCodec()}
