"""The `no_entanglement` control: a model without entangling gates that can still read every input."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from qtlc.analysis.properties import analyze_circuit
from qtlc.components.heads.direct import Direct
from qtlc.components.heads.identity import Identity
from qtlc.components.stages.compute import Compute
from qtlc.components.stages.dense import Dense
from qtlc.components.stages.tensor_power import TensorPower
from qtlc.ir.base.head import DescendedHead
from qtlc.ir.base.sample_loss import SampleLoss
from qtlc.ir.base.stage import Stage
from qtlc.ir.circuit import Block, Circuit, Operation
from qtlc.ir.deferral import list_gates_and_measurements
from qtlc.ir.gates import GATES
from qtlc.ir.model import Model
from qtlc.ir.observables import PauliWord
from qtlc.model.controls.recurrence import find_recurrent_stage_indices


def remove_entanglement(model: Model) -> Model:
    """Return `model` with its entangling gates removed, and its readout widened where those gates carried inputs."""
    stages: list[Stage | Circuit] = []
    stage_ends = []  # for each original stage, the number of new stages up to the end of its replacement
    head = model.head
    recurrent_indices = find_recurrent_stage_indices(model)
    for index, stage in enumerate(model.stages):
        if isinstance(stage, Circuit):
            circuit = replace(stage, operations=tuple(_remove_entangling_gates(stage.operations, {})))
            if circuit != stage:
                circuit = _widen_readout(circuit, stage)
            stages.append(circuit)
            if circuit.observables != stage.observables:
                if index in recurrent_indices or _needs_original_outputs(model, index):
                    stages.append(Dense(stage.num_outputs))
                elif isinstance(head, Direct) and index == len(model.stages) - 1:
                    head = head.to_classical()
        else:
            stages.append(stage)
        stage_ends.append(len(stages))
    loss = model.loss
    if isinstance(loss, SampleLoss) and loss.stage_index is not None:
        loss = replace(loss, stage_index=stage_ends[loss.stage_index] - 1 - len(stages))
    return replace(model, stages=tuple(stages), head=head, loss=loss)


def _remove_entangling_gates(operations: Iterable[Operation], blocks: dict[int, Block]) -> Iterator[Operation]:
    """Yield `operations` with each entangling gate replaced by one-qubit rotations, so that the weights stay."""
    for operation in operations:
        gate = operation.gate
        if isinstance(gate, Block):
            if id(gate) not in blocks:
                blocks[id(gate)] = replace(gate, body=tuple(_remove_entangling_gates(gate.body, blocks)))
            yield replace(operation, gate=blocks[id(gate)])
        else:
            for step in GATES[gate].separable_replacement:
                yield replace(operation, gate=step.gate, wires=tuple(operation.wires[wire] for wire in step.wires))


def _widen_readout(separable: Circuit, original: Circuit) -> Circuit:
    """Add the Bloch vector of each qubit in the light cone of `original`, unless `separable` already reads them."""
    if original.outputs_state:
        return separable
    measured_qubits = {qubit for observable in original.observables for qubit in observable.qubits}
    light_cone = _find_light_cone(original, measured_qubits)
    if light_cone == measured_qubits and not _has_lost_inputs(separable, original):
        return separable
    bloch_words = (PauliWord((qubit,), letter) for qubit in sorted(light_cone) for letter in "XYZ")
    return separable.replace_observables(tuple(dict.fromkeys((*original.observables, *bloch_words))))


def _find_light_cone(circuit: Circuit, measured_qubits: set[int]) -> set[int]:
    """Return the qubits from which a chain of gates leads to one of `measured_qubits`."""
    light_cone = set(measured_qubits)
    for gate in reversed(list_gates_and_measurements(circuit)):
        if not light_cone.isdisjoint(gate.wires):
            light_cone.update(gate.wires)
    return light_cone


def _has_lost_inputs(separable: Circuit, original: Circuit) -> bool:
    """Return whether the outputs of `separable` ignore an input that those of `original` depend on."""
    unread_inputs = set(analyze_circuit(separable).unread_inputs)
    return bool(unread_inputs) and not unread_inputs <= set(analyze_circuit(original).unread_inputs)


def _needs_original_outputs(model: Model, circuit_index: int) -> bool:
    """Return whether a circuit, an expression or `head identity` reads that circuit before any dense layer does."""
    for index in range(circuit_index + 1, len(model.stages) + 1):
        if isinstance(model.loss, SampleLoss) and model.loss_stage_count == index:
            return True
        if index < len(model.stages) and isinstance(model.stages[index], Circuit | Compute | TensorPower | Dense):
            return not isinstance(model.stages[index], Dense)
    if isinstance(model.head, Identity):
        return True
    has_head_layer = isinstance(model.head, DescendedHead) and model.head.last_layer(2) is not None
    return isinstance(model.loss, SampleLoss) and model.loss_stage_count is None and not has_head_layer
