"""Applies a model's `features` to samples.

`list_preprocessing_steps` defines the steps and `apply_preprocessing` is the one loop over them. Inference, feature
fitting, the torch module and exported source differ only in how they apply a single step.

Features compute in float64. Between features, samples keep the precision of their source, which is float64 for a table
and float32 for images. The stages receive float32.
"""

from collections.abc import Callable, Hashable, Iterable
from functools import partial
from math import prod
from pathlib import Path
from typing import NamedTuple, TypeGuard

import numpy as np

from qtlc.data import Split
from qtlc.data.lazy_array import (
    MAX_CACHED_ELEMENTS,
    LazyArray,
    SampleArray,
    compute_array_key,
    map_batches,
    materialize_array,
)
from qtlc.data.paths import get_file_signature
from qtlc.ir.base.component import Arrays
from qtlc.ir.base.feature import Feature
from qtlc.ir.base.stage import Stage
from qtlc.ir.records import compute_content_key
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.saturation import Saturation, get_saturation_limits
from qtlc.runtime.weights import get_feature_name
from qtlc.store.checkpoint import Checkpoint


class PreprocessingStep(NamedTuple):
    """A feature with its fitted arrays.

    Attributes:
        feature: The transform.
        arrays: Its arrays by their own names. They are empty if it is fixed or not yet fitted.
        output_dtype: The dtype of its outputs, or None to keep that of its inputs.
    """

    feature: Feature
    arrays: Arrays
    output_dtype: type[np.floating] | None = None

    def transform_batch(self, batch: np.ndarray) -> np.ndarray:
        """Return the outputs for one `batch` of shape (samples, ...)."""
        return self.feature.transform(batch, self.arrays).astype(self.output_dtype or batch.real.dtype, copy=False)

    def transform_samples(self, samples: SampleArray, device: str = "cpu") -> np.ndarray:
        """Return the outputs for all `samples`. A feature that runs in torch uses the torch `device`."""
        outputs = self.feature.transform_all(samples, device)
        return map_batches(self.transform_batch, samples) if outputs is None else _cast_to_float32(outputs)


class KeyedSamples(NamedTuple):
    """Samples with a cache key that identifies their content."""

    key: Hashable
    samples: SampleArray


def list_preprocessing_steps(checkpoint: Checkpoint) -> list[PreprocessingStep]:
    """Return a step for each of the model's features, in order, and then any step that limits rotation angles."""
    model = checkpoint.model
    features = model.features
    # Features that are the predictions themselves, as in the control `persistence`, must not be rounded.
    are_predictions = not model.stages and model.head is not None and not model.head.standardizes_targets
    steps = []
    for index, feature in enumerate(features):
        output_dtype = np.float32 if index == len(features) - 1 and not are_predictions else None
        steps.append(PreprocessingStep(feature, checkpoint.get_arrays(get_feature_name(index)), output_dtype))
    if limits := get_saturation_limits(model):
        steps.append(PreprocessingStep(Saturation(*limits), {}))
    return steps


def apply_preprocessing[T](
    steps: Iterable[PreprocessingStep], samples: T, apply_step: Callable[[PreprocessingStep, T], T]
) -> T:
    """Return `samples` after `apply_step` has applied each of `steps` in turn."""
    for step in steps:
        samples = apply_step(step, samples)
    return samples


def preprocess_split(checkpoint: Checkpoint, split: Split, context: RuntimeContext) -> SampleArray:
    """Return the inputs of the model's first stage for `split`, from the context's cache if possible.

    The result is lazy if the samples are too large to cache.
    """
    raw_samples = KeyedSamples(split.key, LazyArray(split))
    steps = list_preprocessing_steps(checkpoint)
    key, samples = apply_preprocessing(steps, raw_samples, partial(apply_cached_step, context))
    if isinstance(samples, np.ndarray):
        return samples
    if split.schema.kind == "sequence":
        samples = samples.append_transform("float32", _cast_to_float32)
    elif split.schema.kind == "table":
        if prod(samples.shape) > MAX_CACHED_ELEMENTS:
            return samples.append_transform("float32", _cast_to_float32)
        return context.cache.get_or_compute(("materialized", key), lambda: _cast_to_float32(split.to_array()))
    first_stage = checkpoint.model.stages[0] if checkpoint.model.stages else None
    if isinstance(first_stage, Stage) and first_stage.accepts_any_image_size and None in split.schema.shape:
        resize_images = first_stage.get_resize_function()
        assert resize_images is not None
        key = (key, first_stage)
        samples = samples.append_transform(compute_content_key(first_stage), resize_images)
    if prod(samples.shape) > MAX_CACHED_ELEMENTS:
        return samples
    return context.cache.get_or_compute(("materialized", key), partial(materialize_array, samples))


def apply_cached_step(context: RuntimeContext, step: PreprocessingStep, inputs: KeyedSamples) -> KeyedSamples:
    """Apply `step` to `inputs` through the cache of `context`.

    Lazy inputs stay lazy through a fixed image-to-image step, and overlapping windows through a step on each column.
    """
    feature = step.feature
    if feature.is_random and not feature.is_fitted:
        step = step._replace(arrays={"seed": np.array(context.seed)})
    arrays_key = compute_array_key(*(step.arrays[name] for name in sorted(step.arrays)))
    dtype_name = None if step.output_dtype is None else step.output_dtype.__name__
    key = (inputs.key, feature, arrays_key, _get_file_signatures(feature), dtype_name)
    outputs_images = feature.accepts_any_image_size and len(feature.output_shape((None, None, None)) or ()) == 3
    if outputs_images and not step.arrays and isinstance(inputs.samples, LazyArray):
        return KeyedSamples(key, inputs.samples.append_transform(compute_content_key(feature), step.transform_batch))
    if feature.preserves_columns and _is_lazy_sequence(inputs.samples):
        transform_key = compute_content_key(feature, arrays_key, dtype_name)
        return KeyedSamples(key, inputs.samples.append_transform(transform_key, step.transform_batch))

    def compute_outputs() -> np.ndarray:
        is_backbone = feature.seconds_per_sample and not feature.accepts_states
        device_context = context.move_to_gpu() if is_backbone else context  # only backbones gain
        return step.transform_samples(inputs.samples, device_context.device)

    return KeyedSamples(key, context.cache.get_or_compute(key, compute_outputs))


def _is_lazy_sequence(samples: SampleArray) -> TypeGuard[LazyArray]:
    return isinstance(samples, LazyArray) and samples.split.schema.kind == "sequence"


def _get_file_signatures(feature: Feature) -> tuple[Hashable, ...]:
    """Return the signatures of the files that `feature` reads, which can change while a worker is running."""
    path_texts = (getattr(feature, field_name) for field_name in feature.file_fields)
    paths = (Path(path_text) for path_text in path_texts if path_text)
    return tuple(get_file_signature(path) for path in paths if path.exists())


def _cast_to_float32(batch: np.ndarray) -> np.ndarray:
    return batch.astype(np.float32, copy=False)
