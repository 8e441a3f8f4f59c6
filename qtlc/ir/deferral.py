"""The deferred measurement principle: rewrites mid-circuit measurements and resets as gates on extra qubits."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from qtlc.ir.angles import Arithmetic
from qtlc.ir.circuit import Circuit, Conditional, Operation, Reset
from qtlc.ir.conditionals import expose_measurements, flatten_conditionals
from qtlc.ir.gates import BASIS_CHANGE_GATES, GATES
from qtlc.ir.observables import Observable, PauliWord, WeightedSum, expand_sums
from qtlc.ir.rewriting import invert_operations


def deferred(circuit: Circuit) -> Circuit:
    """Replace a circuit's mid-circuit measurements and resets by gates.

    A measured qubit becomes the control of the gates that depend on its result. If that qubit is disturbed afterwards,
    an extra qubit receives a copy of it. A qubit that is reset is replaced by an extra qubit.

    Args:
        circuit: Any circuit.

    Returns:
        A circuit that has the same outputs and measures only at its end. It is `circuit` itself if that has no
        mid-circuit measurement or reset.

    Examples:
        >>> import qtlc
        >>> spec = qtlc.loads("model m { qubits 1; h 0; reset 0; measure Z(0) }")
        >>> qtlc.deferred(spec.model("m").circuit).num_qubits
        2
    """
    if not circuit.is_dynamic:
        return circuit
    circuit = flatten_conditionals(circuit)
    exposed_operations = list(expose_measurements(circuit.operations))
    indices_to_copy = _find_measurements_to_copy(exposed_operations, circuit.observables)
    qubit_map = list(range(circuit.num_qubits))
    qubit_count = circuit.num_qubits
    operations: list[Operation] = []
    for index, original in enumerate(exposed_operations):
        operation = replace(original, wires=tuple(qubit_map[wire] for wire in original.wires))
        if isinstance(operation.gate, Reset):
            qubit_map[original.wires[0]] = qubit_count
            qubit_count += 1
        elif isinstance(operation.gate, Conditional):
            copy = replace(operation, gate="cx", wires=(operation.wires[0], qubit_count), angles=())
            if operation.acts_on_measured_qubit:
                operations += [copy, *_convert_to_controlled_gates(operation, qubit_count, operation.gate.outcome)]
                qubit_count += 1
                continue
            operations += _convert_to_controlled_gates(operation, operation.wires[0], operation.gate.outcome)
            if index in indices_to_copy:
                operations.append(copy)
                qubit_count += 1
        else:
            operations.append(operation)
    observables = tuple(_remap_observable(observable, qubit_map) for observable in circuit.observables)
    return replace(circuit, num_qubits=qubit_count, operations=tuple(operations), observables=observables)


def list_gates_and_measurements(circuit: Circuit) -> list[Operation]:
    """Return the operations of `circuit` with every block unfolded except a `Conditional` or a `Reset`."""
    operations = []
    for operation in expose_measurements(circuit.operations):
        if operation.has_measurement:
            operations.append(operation)
        else:
            operations.extend(operation.iter_gates())
    return operations


def _find_measurements_to_copy(operations: Sequence[Operation], observables: Sequence[Observable]) -> set[int]:
    """Return the indices of the measurements whose collapse a later gate, or an X or Y observable, would detect."""
    disturbed_qubits: set[int] = set()
    for term in expand_sums(observables):
        if isinstance(term, PauliWord):
            disturbed_qubits.update(qubit for qubit, letter in term.factors if letter != "Z")
    indices = set()
    for index, operation in reversed(list(enumerate(operations))):
        if isinstance(operation.gate, Conditional) and operation.wires[0] in disturbed_qubits:
            indices.add(index)
        if not operation.is_barrier:
            disturbed_qubits.update(operation.wires)
        if operation.has_measurement:
            disturbed_qubits.remove(operation.wires[0])
    return indices


def _convert_to_controlled_gates(conditional: Operation, control: int, outcome: int) -> list[Operation]:
    """Return the body of `conditional` as gates that act where the qubit `control` is in the state `outcome`."""
    gates = [controlled for gate in conditional.iter_gates() for controlled in add_control(gate, control)]
    if outcome != 0:
        return gates
    flip = replace(conditional, gate="x", wires=(control,), angles=())
    return [flip, *gates, flip]


def add_control(gate: Operation, control: int) -> Iterator[Operation]:
    """Yield `gate` controlled by the qubit `control`, up to a phase on that qubit, which its measurement erases."""
    if f"c{gate.name}" in GATES:
        yield replace(gate, gate=f"c{gate.name}", wires=(control, *gate.wires))
        return
    for rotation in GATES[gate.name].rotations:
        letters = {wire: letter for wire, letter in zip(gate.wires, rotation.word, strict=True) if letter != "I"}
        # These gates map the rotation's Pauli string to Z on its last wire.
        basis_change = [
            replace(gate, gate=next(iter(BASIS_CHANGE_GATES[letter])), wires=(wire,), angles=())
            for wire, letter in letters.items()
            if letter != "Z"
        ]
        basis_change += [replace(gate, gate="cx", wires=pair, angles=()) for pair in pairwise(letters)]
        angle = 1.0 if rotation.angle is None else gate.angles[rotation.angle]
        angle = rotation.scale * angle if isinstance(angle, float) else Arithmetic("*", rotation.scale, angle)
        yield from basis_change
        yield replace(gate, gate="crz", wires=(control, list(letters)[-1]), angles=(angle,))
        yield from invert_operations(basis_change)


def _remap_observable(observable: Observable, qubit_map: Sequence[int]) -> Observable:
    if isinstance(observable, WeightedSum):
        return replace(observable, words=tuple(_remap_pauli_word(word, qubit_map) for word in observable.words))
    if isinstance(observable, PauliWord):
        return _remap_pauli_word(observable, qubit_map)
    return replace(observable, qubits=tuple(qubit_map[qubit] for qubit in observable.qubits))


def _remap_pauli_word(word: PauliWord, qubit_map: Sequence[int]) -> PauliWord:
    factors = sorted((qubit_map[qubit], letter) for qubit, letter in word.factors)
    return PauliWord(tuple(qubit for qubit, _ in factors), "".join(letter for _, letter in factors))
