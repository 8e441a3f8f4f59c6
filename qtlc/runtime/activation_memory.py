"""Estimates and bounds the memory of activations, which patches, convolutions and time steps multiply."""

from collections.abc import Callable, Sequence
from math import ceil

import numpy as np

from qtlc.diagnostics import Diagnostic, Span, SpecError
from qtlc.engine.planning.limits import Limits
from qtlc.ir.base.component import width_of
from qtlc.ir.base.stage import FusedRecurrentLayers, Stage
from qtlc.model.shape_inference import TypedStage, infer_stage_shapes

_CHUNK_ELEMENTS = 1 << 24  # in the largest activation of one inference chunk
_TRAINING_BYTES = 6  # per element: float32, plus the gradients that are allocated at one time
_INFERENCE_BYTES = 16  # per element of the largest activation: float64, with one temporary copy
_INDEX_BYTES = 16  # per element of a sample's patches: the int64 table that gathers them, and its copy


def list_activation_sizes(stages: Sequence[TypedStage]) -> list[int]:
    """Return the number of elements that each stage outputs for one sample, or 0 where its shape is unknown."""
    return [stage.runs_per_sample * (width_of(stage.output_shape) or 0) for stage in stages]


def estimate_activation_bytes(stages: Sequence[TypedStage], training_batch_size: int, sample_count: int) -> int:
    """Return the peak bytes of the activations of `stages`, over training and inference.

    Args:
        stages: The stages, in order.
        training_batch_size: The number of samples in an optimiser step, or 0 if nothing is trained.
        sample_count: The number of samples in a forward pass without gradients.
    """
    sizes = list_activation_sizes(stages)
    largest_size = max((size // stage.step_count for stage, size in zip(stages, sizes, strict=True)), default=0)
    index_size = sum(size for stage, size in zip(stages, sizes, strict=True) if stage.stage.extracts_patches)
    training_bytes = _TRAINING_BYTES * (sum(sizes) + sum(map(_count_gate_values, stages))) * training_batch_size
    inference_bytes = _INFERENCE_BYTES * largest_size * min(sample_count, _get_chunk_size(largest_size))
    return _INDEX_BYTES * index_size + max(training_bytes, inference_bytes)


def check_activation_memory(stages: Sequence[TypedStage], training_batch_size: int, span: Span | None) -> None:
    """Raise a SpecError at `span` if the patches that `stages` extract would exceed the memory limit.

    `training_batch_size` is 0 for a step that does not train.
    """
    if not any(stage.stage.extracts_patches for stage in stages):
        return
    required_gib = estimate_activation_bytes(stages, training_batch_size, 1) / 2**30
    limit_gib = Limits.from_environment().gib
    if required_gib <= limit_gib:
        return
    samples = "one sample"
    hint = "use a larger `stride=` or smaller windows"
    if training_batch_size > 1:
        samples = f"a batch of {training_batch_size:,} samples"
        hint += ", a smaller `batch=`"
    message = f"the windows of `patches` need {required_gib:,.1f} GiB for {samples}, and the limit is {limit_gib:g} GiB"
    raise SpecError(Diagnostic(message, span, f"{hint}, or set QTLC_MAX_GIB={ceil(required_gib)}"))


def apply_in_chunks(
    function: Callable[[np.ndarray], np.ndarray], stages: Sequence[TypedStage], batch: np.ndarray
) -> np.ndarray:
    """Return `function(batch)`, where `function` runs `stages`, in chunks of samples that bound its memory."""
    if batch.ndim < 4:  # only the activations of images grow
        return function(batch)
    exact_stages = infer_stage_shapes(((stage.name, stage.stage) for stage in stages), batch.shape[1:])
    chunk_size = _get_chunk_size(max(list_activation_sizes(exact_stages)))
    if chunk_size >= len(batch):
        return function(batch)
    return np.concatenate([function(batch[start : start + chunk_size]) for start in range(0, len(batch), chunk_size)])


def _count_gate_values(stage: TypedStage) -> int:
    """Return the number of values that a stack of recurrent layers saves for one sample, or 0 for another `stage`."""
    fused_stage = stage.stage.to_fused() if isinstance(stage.stage, Stage) else None
    if not isinstance(fused_stage, FusedRecurrentLayers):
        return 0
    return (
        stage.step_count * fused_stage.layer_count * (fused_stage.gate_count + 2) * (width_of(stage.output_shape) or 0)
    )


def _get_chunk_size(largest_activation_size: int) -> int:
    return max(1, _CHUNK_ELEMENTS // max(1, largest_activation_size))
