"""Builds torch modules from stages and their arrays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np
import torch

from qtlc.backends.dispatch import get_backend
from qtlc.backends.quantum_layer import convert_circuit_inputs
from qtlc.ir.base.component import Arrays
from qtlc.ir.base.stage import BlockMarker, Stage
from qtlc.ir.circuit import Circuit
from qtlc.ir.devices import Device
from qtlc.model.shape_inference import TypedStage, apply_stages
from qtlc.runtime import rng_labels
from qtlc.runtime.context import RuntimeContext
from qtlc.store.checksummed_arrays import select_arrays

if TYPE_CHECKING:
    from qtlc.engine import NativeCircuit


class StageSequence(torch.nn.Sequential):
    """A sequence of stages as one torch module, with its own copy of their arrays. It starts in evaluation mode.

    Args:
        stages: The stages, in order.
        arrays: Their weights, by full name.
        context: The seed, back end and torch device.
        run_on: The quantum device, or None for the ideal simulator.
        shots_label: The label of the random generator of any shots.
    """

    def __init__(
        self,
        stages: Sequence[TypedStage],
        arrays: Arrays,
        context: RuntimeContext,
        run_on: Device | None = None,
        shots_label: str = rng_labels.DEFAULT_SHOTS,
    ) -> None:
        super().__init__()
        self.typed_stages = tuple(stages)
        for stage in stages:
            tensors = to_tensors(select_arrays(arrays, stage.name))
            if isinstance(stage.stage, Circuit):
                self.append(_create_circuit_module(stage, stage.stage, tensors, context, run_on, shots_label))
            else:
                self.append(create_classical_module(stage.stage, tensors))
        self.eval()
        if context.device != "cpu":
            self.to(context.device)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return the last stage's outputs for `inputs` of shape (samples, ...)."""
        return apply_stages(self.typed_stages, self, inputs)

    def iterate_stage_modules(self) -> Iterator[tuple[TypedStage, torch.nn.Module]]:
        """Return an iterator over each stage and its module."""
        return zip(self.typed_stages, self, strict=True)

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Return copies of the current weights and buffers, by full name."""
        return {
            f"{stage.name}.{name}": tensor.numpy(force=True).copy()
            for stage, module in self.iterate_stage_modules()
            for name, tensor in module.state_dict().items()
        }


def to_tensors(arrays: Arrays) -> dict[str, torch.Tensor]:
    """Return a copy of each of `arrays` as a CPU tensor."""
    return {name: torch.tensor(array) for name, array in arrays.items()}


def run_in_torch(
    function: Callable[[torch.Tensor], torch.Tensor], context: RuntimeContext, batch: np.ndarray
) -> np.ndarray:
    """Return `function(batch)` as an array, computed without gradients on the torch device of `context`."""
    with torch.no_grad():
        return function(torch.from_numpy(batch).to(context.device)).numpy(force=True)


def create_classical_module(stage: Stage, tensors: dict[str, torch.Tensor]) -> torch.nn.Module:
    """Return the torch module of `stage`, which owns `tensors`."""
    if isinstance(stage, BlockMarker):
        call = stage.in_numpy()
        return _FunctionModule(partial(call.function, library=torch, **call.settings), tensors)
    module = stage.build_module(tensors)
    return _FunctionModule(stage.forward, tensors) if module is None else module


def _create_circuit_module(
    stage: TypedStage,
    circuit: Circuit,
    tensors: dict[str, torch.Tensor],
    context: RuntimeContext,
    run_on: Device | None,
    shots_label: str,
) -> torch.nn.Module:
    rng = context.create_rng(shots_label, stage.name)
    evaluator = get_backend(context.backend, run_on).create_evaluator(circuit, torch.float32, rng)

    def run_circuit(inputs: torch.Tensor, parameters: Mapping[str, torch.Tensor]) -> torch.Tensor:
        if stage.remainder_plan is not None:  # `inputs` are the cached outputs of the circuit's frozen gates
            return cast("NativeCircuit", evaluator).run_suffix(stage.remainder_plan, parameters["weights"], inputs)
        return evaluator(parameters["weights"], convert_circuit_inputs(inputs.flatten(1), circuit, torch.float32))

    return _FunctionModule(run_circuit, tensors)


class _FunctionModule(torch.nn.Module):
    """Calls `function(inputs, parameters)`. A block marker's function takes the stack of open blocks instead."""

    def __init__(self, function: Callable[..., torch.Tensor], tensors: Mapping[str, torch.Tensor]) -> None:
        super().__init__()
        self.function = function
        for name in sorted(tensors):
            self.register_parameter(name, torch.nn.Parameter(tensors[name]))

    def forward(self, inputs: torch.Tensor, block_stack: list[object] | None = None) -> torch.Tensor:
        return self.function(inputs, self._parameters if block_stack is None else block_stack)
