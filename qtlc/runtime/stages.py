"""Runs a sequence of stages without gradients: in NumPy if the numba trainer supports them all, and else in torch."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from qtlc.backends.dispatch import get_backend
from qtlc.data.lazy_array import MAX_MAPPED_BATCH_SIZE, SampleArray, map_batches, materialize_array
from qtlc.ir.base.component import Arrays
from qtlc.ir.base.stage import BlockMarker
from qtlc.ir.circuit import Circuit
from qtlc.ir.devices import Device
from qtlc.model.shape_inference import TypedStage, apply_stages, bind_state_input
from qtlc.runtime import rng_labels
from qtlc.runtime.activation_memory import apply_in_chunks
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.device_selection import select_device_for_stages
from qtlc.store.checksummed_arrays import select_arrays

if TYPE_CHECKING:
    from qtlc.engine import ArrayCircuit

_GRADIENT_COST_FACTOR = 3  # a forward and backward pass, over a forward pass alone


def run_stages(
    stages: Sequence[TypedStage],
    arrays: Arrays,
    inputs: SampleArray,
    context: RuntimeContext,
    run_on: Device | None = None,
    shots_label: str = rng_labels.DEFAULT_SHOTS,
    dtype: str = "float32",
    circuit_dtype: str = "float32",
) -> np.ndarray:
    """Return the outputs of the last of `stages` for every sample.

    Args:
        stages: The stages, in order. With none, the result is `inputs` as an array.
        arrays: Their weights, by full name.
        inputs: The inputs of the first stage, of shape (samples, ...).
        context: The seed, back end and torch device.
        run_on: The quantum device, or None for the ideal simulator.
        shots_label: The label of the random generator of any shots.
        dtype: The precision of classical stages in NumPy. Torch always uses float32.
        circuit_dtype: The precision of circuits in NumPy.

    Returns:
        An array of shape (samples, ...), which may hold values that are not finite.
    """
    if not stages:
        return materialize_array(inputs)
    stages = bind_state_input(stages, inputs.shape[1:])
    batch_size = min(len(inputs), MAX_MAPPED_BATCH_SIZE)
    context = select_device_for_stages(context, stages, run_on, batch_size, len(inputs) / _GRADIENT_COST_FACTOR)
    backend = get_backend(context.backend, run_on)
    engine_circuits = {} if context.engine_circuits is None else context.engine_circuits

    def get_engine_circuit(circuit: Circuit) -> ArrayCircuit | None:
        key = (circuit, run_on, circuit_dtype)
        engine_circuit = engine_circuits.get(key)
        if engine_circuit is None:
            engine_circuit = engine_circuits[key] = backend.create_engine_circuit(circuit, circuit_dtype)
        return engine_circuit

    candidates = (_create_numpy_function(stage, arrays, get_engine_circuit, dtype, circuit_dtype) for stage in stages)
    functions = [function for function in candidates if function is not None]
    if context.device == "cpu" and len(functions) == len(stages):

        def run_in_numpy(batch: np.ndarray) -> np.ndarray:
            return apply_stages(stages, functions, batch.astype(np.result_type(batch, dtype), copy=False))

        with np.errstate(all="ignore"):  # the caller reports values that are not finite
            return map_batches(partial(apply_in_chunks, run_in_numpy, stages), inputs)
    from qtlc.runtime.torch_modules import StageSequence, run_in_torch

    module = StageSequence(stages, arrays, context, run_on, shots_label)
    return map_batches(partial(apply_in_chunks, partial(run_in_torch, module, context), stages), inputs)


def to_circuit_rows(batch: np.ndarray, circuit: Circuit) -> np.ndarray:
    """Return `batch` with shape (samples, inputs), padded with zeros if `circuit` encodes more amplitudes."""
    rows = batch.reshape(len(batch), -1)
    padding = circuit.num_inputs - rows.shape[1] if circuit.reads_amplitudes else 0
    return np.pad(rows, [(0, 0), (0, padding)]) if padding > 0 else rows


def _create_numpy_function(
    stage: TypedStage,
    arrays: Arrays,
    get_engine_circuit: Callable[[Circuit], ArrayCircuit | None],
    dtype: str,
    circuit_dtype: str,
) -> Callable[..., np.ndarray] | None:
    """Return the function that applies `stage` to a NumPy batch, or None if it must run in torch."""
    component = stage.stage
    if isinstance(component, BlockMarker):
        return component.in_numpy()
    if isinstance(component, Circuit):
        engine_circuit = get_engine_circuit(component)
        if engine_circuit is None:
            return None
        weights = arrays[f"{stage.name}.weights"].astype(circuit_dtype, copy=False)

        def run_circuit(batch: np.ndarray) -> np.ndarray:
            outputs = engine_circuit.compute_outputs(weights, to_circuit_rows(batch, component))
            return outputs.astype(dtype, copy=False)

        return run_circuit
    if component.to_fused() is None:
        return None
    call = component.in_numpy()
    return np.asarray if call is None else partial(call, arrays=select_arrays(arrays, stage.name))
