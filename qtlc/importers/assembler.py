"""Assembles a circuit from the operations of a foreign one, and maps classical bits to qtlc's conditionals."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from qtlc.diagnostics import UserError
from qtlc.importers.errors import UnsupportedImportError
from qtlc.ir.angles import Angle, Parameter, Variable, iter_variables
from qtlc.ir.circuit import RESET, Amplitudes, Block, Circuit, Conditional, Operation, WeightInfo, make_barrier
from qtlc.ir.observables import Observable, PauliWord
from qtlc.ir.verification import verify_circuit

MAX_IMPORTED_OPERATIONS = 200_000
_MAX_BLOCK_WIRES = 3  # wider composite gates are whole feature maps or layers, which are clearer inlined


@dataclass(eq=False)
class _Measurement:
    """One measurement into a classical bit.

    Attributes:
        qubit: The measured qubit.
        is_overwritten: Whether a later gate or reset has acted on `qubit`, so that it no longer holds the result.
        needs_collapse: Whether the collapse can affect the outputs, even if no gate depends on the result.
        is_used: Whether a top-level branch depends on the result, and therefore performs the measurement.
        copy_qubit: An extra qubit that receives the result, if that is needed after `qubit` is overwritten.
    """

    qubit: int
    is_overwritten: bool = False
    needs_collapse: bool = False
    is_used: bool = False
    copy_qubit: int | None = None


@dataclass
class _Branch:
    """Operations and nested branches that run if `measurement` gave `outcome`."""

    measurement: _Measurement
    outcome: int
    entries: list[_Entry] = field(default_factory=list)


type _Entry = Operation | _Measurement | _Branch


class CircuitAssembler:
    """Collects the operations of a circuit on `num_qubits` qubits, in time order.

    Attributes:
        num_qubits: The number of qubits so far, including those added by `allocate_qubit`.
    """

    def __init__(self, num_qubits: int) -> None:
        self.num_qubits = num_qubits
        self._entries: list[_Entry] = []
        self._measurements_by_bit: dict[Hashable, _Measurement] = {}
        self._intact_measurements: dict[int, list[_Measurement]] = {}
        self._used_qubits: set[int] = set()
        self._open_branches: list[_Branch] = []
        self._operation_count = 0

    @property
    def _current_entries(self) -> list[_Entry]:
        """The list that receives new operations: that of the innermost open branch, or of the whole circuit."""
        return self._open_branches[-1].entries if self._open_branches else self._entries

    def allocate_qubit(self) -> int:
        """Add a qubit in state 0, and return its index."""
        self.num_qubits += 1
        return self.num_qubits - 1

    def count_operation(self) -> None:
        """Count one visited operation of the source, and raise `UserError` beyond `MAX_IMPORTED_OPERATIONS`."""
        self._operation_count += 1
        if self._operation_count > MAX_IMPORTED_OPERATIONS:
            raise UserError(f"the circuit expands to more than {MAX_IMPORTED_OPERATIONS:,} operations; import less")

    def add_gate(self, name: str, qubits: Sequence[int], angles: Sequence[Angle] = ()) -> None:
        """Append the gate `name` of the gate table."""
        for qubit in qubits:
            for measurement in self._overwrite_qubit(qubit):
                measurement.needs_collapse = True
        self._current_entries.append(Operation(name, tuple(qubits), tuple(angles)))

    def add_barrier(self, qubits: Sequence[int]) -> None:
        """Append a barrier. One inside a conditional is omitted, because qtlc has none there."""
        if qubits and not self._open_branches:
            self._entries.append(Operation(make_barrier(len(qubits)), tuple(qubits)))

    def add_reset(self, qubit: int) -> None:
        """Append a reset, unless `qubit` is still in its initial state."""
        if qubit in self._used_qubits:
            for measurement in self._overwrite_qubit(qubit):
                measurement.needs_collapse |= bool(self._open_branches)
            self._current_entries.append(Operation(RESET, (qubit,)))

    def mark_prepared(self, qubits: Sequence[int]) -> None:
        """Record that an amplitude encoding prepares `qubits`."""
        self._used_qubits.update(qubits)

    def add_measurement(self, qubit: int, bit: Hashable, *, is_mid_circuit: bool = False) -> None:
        """Measure `qubit` into the classical `bit`.

        Unless `is_mid_circuit` is true, a measurement on which nothing later depends is the circuit's final readout,
        which the observables replace.
        """
        if self._open_branches:
            raise UnsupportedImportError("a `measure`", "only gates, resets and conditions can depend on a measurement")
        measurement = _Measurement(qubit, needs_collapse=is_mid_circuit)
        self._measurements_by_bit[bit] = measurement
        self._intact_measurements.setdefault(qubit, []).append(measurement)
        self._entries.append(measurement)

    @contextmanager
    def open_conditional(self, values_by_bit: Mapping[Hashable, int], *, is_negated: bool = False) -> Iterator[bool]:
        """Make the gates of the `with` body conditional on each bit having its value, or on the opposite.

        A bit that has not been measured is 0.

        Yields:
            False if the condition can never hold, in which case the caller must add no gates.
        """
        measured_bits = [bit for bit in values_by_bit if bit in self._measurements_by_bit]
        can_match = not any(value for bit, value in values_by_bit.items() if bit not in measured_bits)
        if not can_match or not measured_bits:
            yield can_match != is_negated
            return
        if is_negated and len(measured_bits) > 1:
            raise UnsupportedImportError(
                "an `else` or `!=` on several measurements", "nest conditions that each test one measured bit"
            )
        for bit in measured_bits:
            self._open_branches.append(_Branch(self._measurements_by_bit[bit], values_by_bit[bit] ^ is_negated))
        yield True
        for _ in measured_bits:
            if (branch := self._open_branches.pop()).entries:
                self._add_branch(branch)

    @contextmanager
    def open_block(self, name: str) -> Iterator[None]:
        """Group the gates of the `with` body into a block `name`, if they are few-qubit gates with variables."""
        target = self._current_entries
        start = len(target)
        try:
            yield
        except UnsupportedImportError as error:
            raise error.add_context(name) from None
        gates = [entry for entry in target[start:] if isinstance(entry, Operation) and not entry.has_measurement]
        if len(gates) < 2 or len(gates) < len(target) - start or any(gate.has_barrier for gate in gates):
            return
        qubits = tuple(dict.fromkeys(qubit for gate in gates for qubit in gate.wires))
        if len(qubits) <= _MAX_BLOCK_WIRES:
            body, variables = _abstract_operations(gates, qubits)
            if variables:
                block = Block(name, ("a", "b", "c")[: len(qubits)], len(variables), body)
                target[start:] = [Operation(block, qubits, variables)]

    def build_circuit(
        self,
        num_inputs: int,
        num_weights: int,
        observables: Sequence[Observable],
        amplitudes: Amplitudes | None = None,
    ) -> Circuit:
        """Return the verified circuit that measures `observables`."""
        if not self.num_qubits or not observables:
            raise UserError("an imported circuit needs at least one qubit and one observable")
        operations = tuple(operation for entry in self._entries for operation in _lower_entry(entry))
        weights = (WeightInfo(),) * num_weights
        circuit = Circuit(self.num_qubits, num_inputs, operations, tuple(observables), weights, amplitudes)
        verify_circuit(circuit)
        return circuit

    def _add_branch(self, branch: _Branch) -> None:
        measurement = branch.measurement
        if self._open_branches:
            measurement.needs_collapse = True  # the measurement also happens if the outer branch is not taken
        else:
            measurement.is_used = True
        if measurement.is_overwritten and measurement.copy_qubit is None:
            measurement.copy_qubit = self.allocate_qubit()
        entries = self._current_entries
        previous = entries[-1] if entries else None
        if isinstance(previous, _Branch) and (previous.measurement, previous.outcome) == (measurement, branch.outcome):
            previous.entries += branch.entries
        else:
            entries.append(branch)

    def _overwrite_qubit(self, qubit: int) -> list[_Measurement]:
        """Record that an operation acts on `qubit`, and return the measurements whose results it held."""
        self._used_qubits.add(qubit)
        measurements = self._intact_measurements.pop(qubit, [])
        for measurement in measurements:
            measurement.is_overwritten = True
        return measurements


def list_default_observables(num_qubits: int) -> list[Observable]:
    """Return Z on each qubit."""
    return [PauliWord((qubit,), "Z") for qubit in range(num_qubits)]


def _lower_entry(entry: _Entry) -> Iterator[Operation]:
    """Yield the IR of `entry`. A `Conditional` measures its qubit itself, so a used measurement needs no operation."""
    if isinstance(entry, Operation):
        yield entry
    elif isinstance(entry, _Branch):
        measurement = entry.measurement
        control = measurement.qubit if measurement.copy_qubit is None else measurement.copy_qubit
        body = [operation for inner in entry.entries for operation in _lower_entry(inner)]
        yield _build_conditional(control, entry.outcome, body)
    elif entry.copy_qubit is not None:
        yield Operation("cx", (entry.qubit, entry.copy_qubit))
    elif entry.needs_collapse and not entry.is_used:
        yield _build_conditional(entry.qubit, 1, [])


def _build_conditional(control: int, outcome: int, operations: Sequence[Operation]) -> Operation:
    qubits = tuple(dict.fromkeys([control, *(qubit for operation in operations for qubit in operation.wires)]))
    body, variables = _abstract_operations(operations, qubits)
    wire_names = ("measured", *(f"q{index}" for index in range(len(qubits) - 1)))
    return Operation(Conditional("if_measured", wire_names, len(variables), body, outcome), qubits, variables)


def _abstract_operations(
    operations: Sequence[Operation], qubits: Sequence[int]
) -> tuple[tuple[Operation, ...], tuple[Variable, ...]]:
    """Return `operations` as the body of a block on `qubits`, and the variables that become its angles."""
    angles = (angle for operation in operations for angle in operation.angles)
    variables = tuple(dict.fromkeys(variable for angle in angles for variable in iter_variables(angle)))
    parameters = {variable: Parameter(index) for index, variable in enumerate(variables)}
    body = tuple(
        replace(operation.substitute_variables(parameters.__getitem__), wires=tuple(map(qubits.index, operation.wires)))
        for operation in operations
    )
    return body, variables
