"""Checks of the structural invariants of circuits and models.

The front end builds only valid IR, and later stages rely on that without checking. IR from anywhere else, such as a
file or an importer, must pass these checks first. They take time linear in the size of the IR.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NoReturn

from qtlc.diagnostics import Diagnostic, Span, SpecError
from qtlc.ir.angles import FUNCTIONS, OPERATORS, Angle, Arithmetic, FixedWeight, FunctionCall, Input, Parameter, Weight
from qtlc.ir.base.expression_component import ExpressionComponent
from qtlc.ir.base.loss import CircuitLoss
from qtlc.ir.base.sample_loss import SampleLoss
from qtlc.ir.base.stage import BlockMarker, Stage
from qtlc.ir.circuit import Block, Circuit, Conditional, Operation
from qtlc.ir.ensembles import RandomEnsemble
from qtlc.ir.gates import GATES
from qtlc.ir.model import Model
from qtlc.ir.observables import Observable, PauliWord, State, WeightedSum

_VariableCounts = Mapping[type, int]
"""For each type of variable that an angle may use, the number of valid indices."""


class _InvariantError(Exception):
    """A violated invariant. The public functions add the subject and the location."""


def verify_circuit(circuit: Circuit) -> None:
    """Check the gates, wires, angles, observables and encoding of `circuit`.

    Raises:
        SpecError: For the first violated invariant.
    """
    try:
        _verify_encoding(circuit)
        _verify_ensembles(circuit)
        variable_counts: _VariableCounts = {
            Input: 0 if circuit.amplitudes else circuit.num_inputs,
            Weight: circuit.num_weights,
            FixedWeight: sum(ensemble.count for ensemble in circuit.ensembles),
        }
        _verify_operations(circuit.operations, circuit.num_qubits, variable_counts, set())
        for observable in circuit.observables:
            _verify_observable(observable, circuit)
    except _InvariantError as error:
        _raise_error("circuit", error, circuit.span)


def verify_model(model: Model) -> None:
    """Check the circuits of `model`, the nesting of its blocks, its layers, its loss and its head.

    Shapes are not checked here, because they depend on the data.

    Raises:
        SpecError: For the first violated invariant.
    """
    for circuit in model.circuits:
        verify_circuit(circuit)
    try:
        _verify_nesting(model)
        _verify_layers(model)
        _verify_expressions(model)
        _verify_loss_and_head(model)
    except _InvariantError as error:
        _raise_error(f"model `{model.name}`", error, model.span)


def _raise_error(subject: str, error: _InvariantError, span: Span | None) -> NoReturn:
    raise SpecError(Diagnostic(f"invalid {subject}: {error}", span)) from None


def _verify_indices(indices: Sequence[int], count: int, subject: str, noun: str) -> None:
    """Check that the `indices` that `subject` uses are distinct and below `count`."""
    for index in indices:
        if not 0 <= index < count:
            raise _InvariantError(f"{subject} uses {noun} {index}, and there are {count}")
    if len(set(indices)) != len(indices):
        raise _InvariantError(f"{subject} repeats a {noun} in {list(indices)}")


def _verify_encoding(circuit: Circuit) -> None:
    _verify_indices(sorted(set(circuit.bit_inputs)), circuit.num_inputs, "the basis encoding", "input")
    if circuit.amplitudes is None:
        return
    qubits = circuit.amplitudes.qubits
    _verify_indices(qubits, circuit.num_qubits, "the amplitude encoding", "qubit")
    if circuit.reads_amplitudes and circuit.num_inputs > 2 ** len(qubits):  # fewer inputs are padded with zeros
        raise _InvariantError(f"{len(qubits)} qubits have {2 ** len(qubits)} amplitudes, not {circuit.num_inputs}")


def _verify_ensembles(circuit: Circuit) -> None:
    for ensemble in circuit.ensembles:
        if isinstance(ensemble, RandomEnsemble) and ensemble.choices:
            if len(ensemble.choices) != ensemble.count:
                raise _InvariantError(f"a draw of {ensemble.count} constants has {len(ensemble.choices)} choices")
            _verify_indices(sorted(set(ensemble.choices)), ensemble.value_count, "a draw", "value")


def _verify_operations(
    operations: Iterable[Operation], wire_count: int, variable_counts: _VariableCounts, verified_block_ids: set[int]
) -> None:
    for operation in operations:
        gate = operation.gate
        subject = f"`{operation.name}`"
        if isinstance(gate, Block):
            _verify_block(gate, verified_block_ids)
            expected_wire_count = len(gate.wires)
            expected_angle_count = gate.num_angles
        elif gate in GATES:
            expected_wire_count = GATES[gate].num_wires
            expected_angle_count = GATES[gate].num_angles
        else:
            raise _InvariantError(f"there is no gate {subject}")
        if len(operation.wires) != expected_wire_count:
            raise _InvariantError(f"{subject} takes {expected_wire_count} wires, not {len(operation.wires)}")
        if len(operation.angles) != expected_angle_count:
            raise _InvariantError(f"{subject} takes {expected_angle_count} angles, not {len(operation.angles)}")
        _verify_indices(operation.wires, wire_count, subject, "wire")
        for angle in operation.angles:
            _verify_angle(angle, variable_counts, subject)


def _verify_block(block: Block, verified_block_ids: set[int]) -> None:
    """Check the body of `block` once, however often the circuit applies it."""
    if id(block) in verified_block_ids:
        return
    verified_block_ids.add(id(block))
    _verify_operations(block.body, len(block.wires), {Parameter: block.num_angles}, verified_block_ids)
    if isinstance(block, Conditional) and block.outcome not in (0, 1):
        raise _InvariantError(f"a measurement cannot have the outcome {block.outcome}")


def _verify_angle(angle: Angle, variable_counts: _VariableCounts, subject: str) -> None:
    match angle:
        case FunctionCall(function, argument):
            if function not in FUNCTIONS:
                raise _InvariantError(f"an angle of {subject} calls the unknown function `{function}`")
            _verify_angle(argument, variable_counts, subject)
        case Arithmetic(operator, left, right):
            if operator not in OPERATORS:
                raise _InvariantError(f"an angle of {subject} uses the unknown operator `{operator}`")
            _verify_angle(left, variable_counts, subject)
            _verify_angle(right, variable_counts, subject)
        case Input(index) | Weight(index) | Parameter(index) | FixedWeight(index):
            variable_type = type(angle)
            _verify_indices([index], variable_counts.get(variable_type, 0), subject, variable_type.__name__)
        case _:
            if not isinstance(angle, int | float) or not math.isfinite(angle):
                raise _InvariantError(f"{subject} has the angle {angle!r}, which is not a finite number")


def _verify_observable(observable: Observable, circuit: Circuit) -> None:
    if isinstance(observable, WeightedSum):
        if len(observable.coefficients) != len(observable.words):
            raise _InvariantError(
                f"a sum has {len(observable.words)} terms and {len(observable.coefficients)} coefficients"
            )
        for word in observable.words:
            _verify_observable(word, circuit)
        return
    qubits = observable.qubits
    _verify_indices(qubits, circuit.num_qubits, "an observable", "qubit")
    if isinstance(observable, PauliWord):
        if len(observable.letters) != len(qubits) or not set(observable.letters) <= set("XYZ"):
            raise _InvariantError(f"`{observable.letters}` is not one of X, Y and Z for each of {list(qubits)}")
        if list(qubits) != sorted(qubits):
            raise _InvariantError(f"the qubits {list(qubits)} of a Pauli string are not in ascending order")
    elif isinstance(observable, State) and (len(circuit.observables) > 1 or len(qubits) != circuit.num_qubits):
        raise _InvariantError("`state` must be the only observable, and must cover every qubit")


def _verify_nesting(model: Model) -> None:
    depth = 0
    for stage in model.stages:
        if isinstance(stage, BlockMarker):
            if depth == 0 and stage.depth_change <= 0:
                raise _InvariantError(f"`{stage.word}` is outside every block")
            depth += stage.depth_change
    if depth:
        raise _InvariantError("a `parallel` or `patches` block is never closed")


def _verify_layers(model: Model) -> None:
    if len(set(model.layers)) != len(model.layers):
        raise _InvariantError("a layer is declared twice")
    used_layers = [stage.layer for stage in model.stages]
    used_layers += [weight.layer for circuit in model.circuits for weight in circuit.weights]
    if model.head is not None:
        used_layers.append(model.head.layer)
    declared_layers = {*model.layers, None}
    for layer in used_layers:
        if layer not in declared_layers:
            raise _InvariantError(f"the layer `{layer}` is not declared")


def _verify_expressions(model: Model) -> None:
    """Check that the expressions of stages and losses compile, and read only the weights and targets that exist."""
    for component in (*model.stages, model.loss):
        if not isinstance(component, ExpressionComponent):
            continue
        try:
            program = component.program
        except ValueError as error:
            raise _InvariantError(str(error)) from None
        weight_count = 0
        if isinstance(component, Stage):
            weight_count = sum(map(math.prod, component.weight_shapes(None).values()))
            if program.count_elements("target"):
                raise _InvariantError(f"`{component.word}` reads a target")
        if program.count_elements("weight") > weight_count:
            raise _InvariantError(f"`{component.word}` reads a weight that it does not have")
    loss = model.loss
    if isinstance(loss, SampleLoss) and loss.stage_index is not None and not -len(model.stages) <= loss.stage_index < 0:
        raise _InvariantError(f"`{loss.word}` reads stage {loss.stage_index}, and there are {len(model.stages)}")


def _verify_loss_and_head(model: Model) -> None:
    circuit_count = len(model.circuits)
    if isinstance(model.loss, CircuitLoss) and not -circuit_count <= model.loss.circuit < circuit_count:
        raise _InvariantError(f"`{model.loss.word}` reads circuit {model.loss.circuit}, and there are {circuit_count}")
    last_stage = model.stages[-1] if model.stages else None
    ends_in_state = isinstance(last_stage, Circuit) and last_stage.outputs_state
    if model.head is not None and ends_in_state != (model.fidelity_kernel is not None):
        raise _InvariantError("a head must have a fidelity kernel if and only if the last stage outputs a state")
