"""Precomputes the frozen beginning of a model, whose outputs are the same at every optimiser step."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np

from qtlc.backends.dispatch import Backend
from qtlc.data.lazy_array import MAX_CACHED_ELEMENTS, SampleArray, map_batches
from qtlc.ir.base.component import Arrays, width_of
from qtlc.ir.circuit import Circuit
from qtlc.model.shape_inference import TypedStage
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.stages import to_circuit_rows

if TYPE_CHECKING:
    from qtlc.engine import NativeCircuit, PrefixSplit

# Precomputing costs one pass without gradients, which is about a third of a training pass.
MIN_PASSES_TO_CACHE = 0.5
_MIN_SAVING = 0.1  # as a fraction of the circuit's cost


def count_cacheable_stages(
    stages: Sequence[TypedStage], multipliers: Mapping[str, np.ndarray], sample_count: int, backend: Backend
) -> int:
    """Return how many leading `stages` are frozen and deterministic, and have outputs small enough to cache.

    Args:
        stages: The stages, in order. The prefix never ends inside a nested block.
        multipliers: The learning-rate multipliers by stage name, which are 0 where frozen.
        sample_count: The number of samples whose outputs would be cached.
        backend: The back end, which makes circuits random if it samples shots.
    """
    cacheable_count = 0
    for index, stage in enumerate(stages):
        is_random = backend.is_sampled if isinstance(stage.stage, Circuit) else stage.stage.is_random
        if is_random or multipliers[stage.name].any():
            break
        if not stage.depth and sample_count * (width_of(stage.output_shape) or 0) <= MAX_CACHED_ELEMENTS:
            cacheable_count = index + 1
    return cacheable_count


def precompute_frozen_gates(
    stage: TypedStage,
    arrays: Arrays,
    multipliers: np.ndarray,
    inputs: SampleArray,
    backend: Backend,
    context: RuntimeContext,
    batch_size: int,
) -> tuple[TypedStage, SampleArray]:
    """Run the frozen leading gates of a circuit once, if that saves enough time and the result fits in the cache.

    Args:
        stage: The first stage that the trainer runs.
        arrays: The weights, by full name.
        multipliers: The stage's learning-rate multipliers, which are 0 where frozen.
        inputs: The stage's training inputs.
        backend: The back end that runs the circuit.
        context: Supplies the torch device.
        batch_size: The training batch size.

    Returns:
        The stage that runs only the remaining gates, and its inputs; or else `stage` and `inputs` unchanged.
    """
    circuit = stage.stage
    # Part of the contraction of a matrix-product state involves no gate, so it is a prefix even if nothing is frozen.
    if not isinstance(circuit, Circuit) or (multipliers.all() and not circuit.matrix_product):
        return stage, inputs
    engine_circuit = backend.create_engine_circuit(circuit)
    if engine_circuit is None:
        return stage, inputs
    on_gpu = context.device != "cpu"
    split = engine_circuit.split_frozen_prefix(tuple((multipliers == 0).tolist()), batch_size, on_gpu=on_gpu)
    if split is None or split.saved_fraction < _MIN_SAVING or len(inputs) * split.cached_width > MAX_CACHED_ELEMENTS:
        return stage, inputs
    weights = arrays[f"{stage.name}.weights"]
    if on_gpu:
        outputs = _run_prefix_in_torch(circuit, split, weights, inputs, backend, context)
    else:
        outputs = map_batches(
            lambda batch: engine_circuit.compute_prefix(split, weights, to_circuit_rows(batch, circuit)), inputs
        )
    return replace(stage, remainder_plan=split), outputs


def _run_prefix_in_torch(
    circuit: Circuit,
    split: PrefixSplit,
    weights: np.ndarray,
    inputs: SampleArray,
    backend: Backend,
    context: RuntimeContext,
) -> np.ndarray:
    import torch

    from qtlc.backends.quantum_layer import convert_circuit_inputs
    from qtlc.runtime.torch_modules import run_in_torch

    evaluator = cast("NativeCircuit", backend.create_evaluator(circuit, torch.float32, context.create_rng()))
    weight_tensor = torch.tensor(weights, device=context.device)

    def run_prefix(batch: torch.Tensor) -> torch.Tensor:
        rows = convert_circuit_inputs(batch.flatten(1), circuit, torch.float32)
        return evaluator.run_prefix(split, weight_tensor, rows)

    return map_batches(partial(run_in_torch, run_prefix, context), inputs)
