"""Fits a model's `features` to training samples. Each fit is cached by its content."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile

import numpy as np

from qtlc.components.defaults import DEFAULT_OPTIMIZER
from qtlc.data import Split, Splits
from qtlc.data.lazy_array import LazyArray, materialize_array
from qtlc.ir.base.stage import Stage
from qtlc.ir.steps import FitFeatures
from qtlc.model.shape_inference import infer_stage_shapes
from qtlc.runtime import rng_labels
from qtlc.runtime.context import DivergenceError, RuntimeContext
from qtlc.runtime.preprocessing import KeyedSamples, apply_cached_step, apply_preprocessing, list_preprocessing_steps
from qtlc.runtime.step_preparation import list_unfitted_features, prepare_feature_fit
from qtlc.runtime.weights import add_missing_weights, get_feature_name
from qtlc.store.checkpoint import Checkpoint
from qtlc.training.schedule import TrainingSchedule

_RECONSTRUCTION_OPTIMIZER = replace(DEFAULT_OPTIMIZER, rate=0.003)
_RECONSTRUCTION_BATCH_SIZE = 64


def fit_named_features(
    checkpoint: Checkpoint, step: FitFeatures, splits: Splits, context: RuntimeContext
) -> Checkpoint:
    """Validate `step`, and return `checkpoint` with the features that it covers fitted on `splits.train`."""
    checkpoint, splits = prepare_feature_fit(checkpoint, step, splits)
    return fit_features(checkpoint, splits.train, context, step.count)


def fit_features(
    checkpoint: Checkpoint, train: Split, context: RuntimeContext, feature_count: int | None = None
) -> Checkpoint:
    """Return `checkpoint` with each unfitted feature, among the first `feature_count` or all, fitted on `train`.

    On sequences, the leading features that preserve columns are fitted on the distinct time steps, as on a table. They
    then treat every step of a window alike.
    """
    features = checkpoint.model.features
    indices = list_unfitted_features(checkpoint, feature_count)
    columnwise_count = len(list(takewhile(lambda feature: feature.preserves_columns, features)))
    if train.schema.kind == "sequence" and (step_indices := [index for index in indices if index < columnwise_count]):
        time_steps = KeyedSamples((train.key, "time steps"), train.read_time_steps())
        checkpoint = _fit_features_at(step_indices, checkpoint, time_steps, True, context)
        indices = indices[len(step_indices) :]
    samples = KeyedSamples(train.key, LazyArray(train))
    return _fit_features_at(indices, checkpoint, samples, train.schema.kind == "table", context)


def _fit_features_at(
    indices: Sequence[int], checkpoint: Checkpoint, inputs: KeyedSamples, is_table: bool, context: RuntimeContext
) -> Checkpoint:
    """Return `checkpoint` with its features at `indices` fitted. `inputs` are those of its first feature."""
    features = checkpoint.model.features
    applied_count = 0
    for index in indices:
        steps = list_preprocessing_steps(checkpoint)[applied_count:index]
        inputs = apply_preprocessing(steps, inputs, partial(apply_cached_step, context))
        applied_count = index
        feature = features[index]
        preserves_columns = all(earlier.preserves_columns for earlier in features[:index])
        has_table_columns = is_table and preserves_columns
        samples = _FeatureTrainingSamples(inputs.samples.shape, has_table_columns, inputs, context)
        seed = context.seed if feature.is_random else None
        arrays = samples.get_or_compute((feature, seed), partial(feature.fit, samples))
        fitted_arrays = {f"{get_feature_name(index)}.{name}": np.asarray(array) for name, array in arrays.items()}
        checkpoint = replace(checkpoint, arrays={**checkpoint.arrays, **fitted_arrays})
    return checkpoint


@dataclass
class _FeatureTrainingSamples:
    """The implementation of the `TrainingSamples` protocol that `Feature.fit` receives."""

    shape: tuple[int, ...]
    has_table_columns: bool
    inputs: KeyedSamples
    context: RuntimeContext

    def array(self) -> np.ndarray:
        return materialize_array(self.inputs.samples)

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        return self.context.cache.get_or_compute(("fitted", self.inputs.key, key), compute)

    def train_reconstruction(
        self, stages: Mapping[str, Stage], points: np.ndarray, step_count: int
    ) -> dict[str, np.ndarray]:
        import torch

        from qtlc.runtime.torch_modules import StageSequence
        from qtlc.training.torch_trainer import FlatWeights

        context = self.context
        typed_stages = infer_stage_shapes(stages.items(), points.shape[1:])
        module = StageSequence(typed_stages, add_missing_weights({}, typed_stages, context, step_count=0), context)
        weights = FlatWeights(module, {stage.name: np.ones(()) for stage in typed_stages}, penalties={})
        schedule = TrainingSchedule(len(points), _RECONSTRUCTION_OPTIMIZER, _RECONSTRUCTION_BATCH_SIZE, step_count)
        rng = context.create_rng(rng_labels.RECONSTRUCTION_BATCH_ORDER)
        for chunk in schedule.generate_chunks(points.shape[1], rng):
            samples = torch.from_numpy(points[chunk.sample_indices]).to(context.device, torch.float32)
            for batch, update in zip(samples.split(schedule.batch_size), chunk.updates.tolist(), strict=True):
                loss = torch.nn.functional.mse_loss(module(batch), batch)
                weights.apply_update(weights.compute_gradient(loss), update)
        arrays = module.get_arrays()
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise DivergenceError("the autoencoder diverged; scale its inputs with `standardize` first")
        return arrays
