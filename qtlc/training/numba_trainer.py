"""The trainer that needs no autograd, for compiled classical layers and circuits on the native engine.

Torch spends a few hundred microseconds on a step, however small the model. Here a network with no circuit takes a whole
chunk of steps in one compiled call, and each circuit adds a few calls to a step, for each time step.
"""

from collections import defaultdict
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from qtlc.backends.dispatch import Backend
from qtlc.engine.bound_calls import BoundCall, BoundPullback, CallBuffers
from qtlc.engine.compilation import compile_kernel
from qtlc.ir.circuit import Circuit
from qtlc.training.compiled import layout, steps
from qtlc.training.compiled.lowering import CircuitCall, LoweredNetwork, Slot
from qtlc.training.update_rule import UPDATE_DTYPE

if TYPE_CHECKING:
    from qtlc.engine.array_circuit import ArrayCircuit

_NO_UPDATES = np.empty(0, UPDATE_DTYPE)


class _BoundCircuit(NamedTuple):
    """A circuit's `call` at one batch size, and the `operations` between the previous circuit and it.

    `source` is None if it reads the batch itself.
    """

    operations: np.ndarray
    call: BoundCall
    source: np.ndarray | None
    needs_gradient: bool


class NumbaTrainer:
    """A `Trainer` of the `lowered_network`, whose circuits run on the native `backend`.

    It takes the same steps as `TorchTrainer`, up to rounding and the dropout masks.
    """

    def __init__(self, lowered_network: LoweredNetwork, backend: Backend) -> None:
        self._lowered = lowered_network
        self._calls_by_stage: defaultdict[str, list[CircuitCall]] = defaultdict(list)
        for call in lowered_network.circuit_calls:
            self._calls_by_stage[call.stage.name].append(call)
        self._engine_circuits = {
            name: _create_engine_circuit(calls[0], backend) for name, calls in self._calls_by_stage.items()
        }
        self._network_arguments = (
            lowered_network.last_operations,
            lowered_network.losses,
            lowered_network.network,
            lowered_network.extensions,
        )
        self._circuits_by_batch_size: dict[int, list[_BoundCircuit]] = {}

    def run_steps(
        self, inputs: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray, batch_size: int, updates: np.ndarray
    ) -> np.ndarray:
        """Take one step on each batch, as `Trainer.run_steps` specifies."""
        lowered = self._lowered
        inputs = np.ascontiguousarray(inputs.reshape(len(inputs), -1))
        totals = np.zeros(2)
        if lowered.circuit_calls:
            self._run_circuit_steps(inputs, labels, sample_weights, batch_size, updates, totals)
        else:
            arguments = *self._network_arguments, inputs, labels, lowered.targets, sample_weights, totals
            compile_kernel(steps.run_batches, *arguments, batch_size, updates)(*arguments, batch_size, updates)
        lowered.check_expressions()
        return totals

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Return copies of the current arrays, by full name."""
        return self._lowered.get_arrays()

    def _run_circuit_steps(
        self,
        inputs: np.ndarray,
        labels: np.ndarray,
        sample_weights: np.ndarray,
        batch_size: int,
        updates: np.ndarray,
        totals: np.ndarray,
    ) -> None:
        """Take the steps of a network with circuits, and add the losses and correct predictions to `totals`."""
        lowered = self._lowered
        network = lowered.network
        extensions = lowered.extensions
        # A leading circuit may read complex states, which the kernels neither need nor are compiled for.
        starts_with_circuit = lowered.circuit_calls[0].source.offset == layout.INPUT_SLOT
        kernel_inputs = np.empty((len(inputs), 0), np.float32) if starts_with_circuit else inputs
        pass_arguments = lowered.last_operations, network, extensions, kernel_inputs
        run_forward = compile_kernel(steps.run_forward, *pass_arguments)
        run_backward = compile_kernel(steps.run_backward, *pass_arguments)
        update_weights = compile_kernel(steps.update_weights, network.parameters, updates, 0)
        loss_arguments = kernel_inputs, labels, lowered.targets, sample_weights, totals, batch_size, _NO_UPDATES
        run_batches = compile_kernel(steps.run_batches, *self._network_arguments, *loss_arguments)
        run_last_operations = partial(run_batches, *self._network_arguments)
        for step in range(len(updates)):
            batch = slice(step * batch_size, (step + 1) * batch_size)
            rows = kernel_inputs[batch]
            circuits = self._get_bound_circuits(len(rows))
            for operations, call, source, _ in circuits:
                if len(operations):
                    run_forward(operations, network, extensions, rows)
                call.run_forward(inputs[batch] if source is None else source)
            run_last_operations(
                rows, labels[batch], lowered.targets, sample_weights[batch], totals, batch_size, _NO_UPDATES
            )
            for operations, call, _, needs_gradient in reversed(circuits):
                if needs_gradient:
                    call.run_backward()
                if len(operations):
                    run_backward(operations, network, extensions, rows)
            update_weights(network.parameters, updates, step)

    def _get_bound_circuits(self, batch_size: int) -> list[_BoundCircuit]:
        if batch_size not in self._circuits_by_batch_size:
            bound_calls = {name: iter(self._bind_calls(name, batch_size)) for name in self._calls_by_stage}
            circuits = []
            for operations, stage, source, target, _ in self._lowered.circuit_calls:
                inputs = (
                    None if source.offset == layout.INPUT_SLOT else self._get_view(layout.VALUES, source, batch_size)
                )
                circuits.append(_BoundCircuit(operations, next(bound_calls[stage.name]), inputs, target.needs_gradient))
            self._circuits_by_batch_size[batch_size] = circuits
        return self._circuits_by_batch_size[batch_size]

    def _bind_calls(self, stage_name: str, batch_size: int) -> list[BoundCall]:
        """Return the calls of the circuit `stage_name`, of which there is one for each time step."""
        calls = self._calls_by_stage[stage_name]
        parameters = self._lowered.network.parameters[:, self._lowered.weight_columns[f"{stage_name}.weights"]]
        step_buffers = [
            CallBuffers(
                weights=parameters[layout.WEIGHTS],
                weight_gradient=parameters[layout.WEIGHT_GRADIENTS],
                input_gradient=self._get_view(layout.GRADIENTS, source, batch_size) if source.needs_gradient else None,
                outputs=self._get_view(layout.VALUES, target, batch_size),
                output_gradient=self._get_view(layout.GRADIENTS, target, batch_size),
            )
            for _, _, source, target, _ in calls
        ]
        engine_circuit = self._engine_circuits[stage_name]
        remainder_plan = calls[0].stage.remainder_plan
        if remainder_plan is not None:
            return [BoundPullback(engine_circuit.get_suffix_pullback(remainder_plan), step_buffers[0])]
        return engine_circuit.bind_time_steps(step_buffers, calls[0].is_trainable)

    def _get_view(self, row: int, slot: Slot, batch_size: int) -> np.ndarray:
        start = slot.offset * batch_size
        values = self._lowered.network.workspace[row, start : start + slot.width * batch_size]
        return values.reshape(batch_size, slot.width)


def _create_engine_circuit(call: CircuitCall, backend: Backend) -> ArrayCircuit:
    assert isinstance(call.stage.stage, Circuit)
    engine_circuit = backend.create_engine_circuit(call.stage.stage)
    assert engine_circuit is not None
    return engine_circuit
