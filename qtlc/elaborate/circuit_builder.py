"""Builds the gates and weights of a circuit or a block."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace

from qtlc.diagnostics import Span, format_count
from qtlc.elaborate.builder import Builder
from qtlc.elaborate.errors import DependentError, SemanticError
from qtlc.elaborate.limits import MAX_ANGLE_TERMS, EvaluationBudget, check_depth, check_size
from qtlc.elaborate.values import (
    ListValue,
    ObjectValue,
    ResolvedGate,
    SymbolicAngle,
    Value,
    ValueType,
    describe_value,
    has_type,
)
from qtlc.ir.angles import Angle, FixedWeight, Input, Parameter, Weight
from qtlc.ir.base.arguments import is_number
from qtlc.ir.circuit import DEFAULT_INIT, Amplitudes, Block, Circuit, Operation, WeightInfo
from qtlc.ir.conditionals import create_conditional
from qtlc.ir.ensembles import Ensemble
from qtlc.ir.layers import Initializer, Layer
from qtlc.ir.observables import Observable
from qtlc.syntax import nodes


class GateList(ABC):
    """The base class of the circuit and block builders. Each method reports its errors at its `span` argument.

    Attributes:
        live_qubits: The qubits that have not been discarded, in ascending order.
        discard_spans: The location of the statement that discarded each other qubit.
        operations: The operations so far.
        amplitudes: The amplitude encoding that prepares the initial state, which a block never has.
        layer: The layer that new operations and weights belong to.
        max_term_count: An upper bound on the terms of any angle after expanding blocks.
        max_depth: An upper bound on the nesting depth of any angle after expanding blocks.
    """

    def __init__(self, num_qubits: int, budget: EvaluationBudget) -> None:
        self.num_qubits = num_qubits
        self.budget = budget
        self.live_qubits = list(range(num_qubits))
        self.discard_spans: dict[int, Span] = {}
        self.operations: list[Operation] = []
        self.amplitudes: Amplitudes | None = None
        self.layer: Layer | None = None
        self.max_term_count = 1
        self.max_depth = 1

    @abstractmethod
    def create_weights(self, initializers: Sequence[Initializer | None], span: Span) -> list[SymbolicAngle]:
        """Create and return one weight for each of `initializers`, where None means the default."""

    @abstractmethod
    def resolve_qubit(self, value: Value, span: Span) -> int:
        """Return the index of the qubit or wire that `value` names."""

    def get_qubit_value(self, qubit: int) -> Value:
        """Return the QTL value that names `qubit`. This is the inverse of `resolve_qubit`."""
        return qubit

    def resolve_live_qubit(self, value: Value, span: Span) -> int:
        """Return the index of the qubit that `value` names, which must not have been discarded."""
        qubit = self.resolve_qubit(value, span)
        self._check_live([qubit], span)
        return qubit

    def add_conditional(self, measured_qubit: int, outcome: int, gates: Sequence[Operation], span: Span) -> None:
        """Append a block that applies `gates` if `measured_qubit` gives `outcome`. It takes their angles."""
        self.budget.add_gates(1, span)
        self.operations.append(replace(create_conditional(measured_qubit, outcome, gates), layer=self.layer, span=span))

    def reserve_gates(self, gate: ResolvedGate, count: int, span: Span) -> None:
        """Charge the budget for `count` applications of `gate`, so that too many are rejected before any is built."""
        self.budget.add_gates(gate.gate_count * count, span)
        self.budget.add_steps(count * (1 + gate.angle_count // 4), span)

    def add_gates(
        self, gate: ResolvedGate, edges: Iterable[tuple[int, ...]], angles: Sequence[Value], span: Span
    ) -> None:
        """Append `gate` with the same `angles` on each tuple of qubits in `edges`. Call `reserve_gates` first."""
        self.max_depth = max(self.max_depth, gate.depth + 1)
        bound_angles = tuple(self._bind_angle(angle, gate, span) for angle in angles)
        for wires in edges:
            if len(set(wires)) < len(wires):
                raise SemanticError(f"`{gate.name}` is given the same qubit twice", span)
            self._check_live(wires, span)
            self.operations.append(Operation(gate.gate, wires, bound_angles, self.layer, span=span))
        if gate.term_count > 1 and self.operations:
            _check_constant_angles(self.operations[-1], span)

    def _bind_angle(self, value: Value, gate: ResolvedGate, span: Span) -> Angle:
        """Convert `value`, an argument of `gate`, to IR, and update the bounds on the size of expanded angles."""
        if not isinstance(value, SymbolicAngle):
            self.max_term_count = max(self.max_term_count, gate.term_count)
            return float(value)
        if value.owner is not self:
            raise SemanticError("this angle reads a weight or an input of another circuit", span)
        term_count = gate.term_count * value.term_count
        if value.depth > 1:
            term_count += 1  # A compound angle counts as more than one term, even if it is only a function call.
        gate_depth = gate.depth if isinstance(gate.gate, Block) else 0
        self.max_term_count = max(self.max_term_count, term_count)
        self.max_depth = max(self.max_depth, gate_depth + value.depth)
        check_size(self.max_term_count, "terms in one angle", span, MAX_ANGLE_TERMS)
        self.budget.add_steps(value.term_count - 1, span)
        return value.angle

    def _check_live(self, qubits: Iterable[int], span: Span) -> None:
        if not self.discard_spans:
            return
        for qubit in qubits:
            if qubit in self.discard_spans:
                hint = "a discarded qubit can only be measured; `live[i]` is the i-th remaining qubit"
                raise DependentError(
                    f"qubit {qubit} was discarded on line {self.discard_spans[qubit].line}", span, hint
                )


class BlockBuilder(Builder, GateList):
    """Builds the `block` declaration `node`, whose weights become the angle parameters of the resulting gate."""

    context = "block"

    def __init__(self, node: nodes.Declaration, budget: EvaluationBudget) -> None:
        Builder.__init__(self)
        GateList.__init__(self, len(node.parameters), budget)
        self.node = node
        self.initializers: list[Initializer | None] = []
        self._wires = [
            ObjectValue(ValueType.WIRE, parameter.target.name, index) for index, parameter in enumerate(node.parameters)
        ]

    def get_wire_values(self) -> dict[str, Value]:
        """Return the block's wires by name, for the scope of its body."""
        return {wire.name: wire for wire in self._wires}

    def create_weights(self, initializers: Sequence[Initializer | None], span: Span) -> list[SymbolicAngle]:
        first_index = len(self.initializers)
        check_size(first_index + len(initializers), "weights", span)
        self.initializers += initializers
        return [SymbolicAngle(Parameter(index), self) for index in range(first_index, len(self.initializers))]

    def resolve_qubit(self, value: Value, span: Span) -> int:
        if not has_type(value, ValueType.WIRE):
            message = f"a gate in a block acts on the block's wires, not on {describe_value(value)}"
            hint = f"the wires of `{self.node.name}` are {', '.join(f'`{wire.name}`' for wire in self._wires)}"
            raise SemanticError(message, span, hint)
        return value.value

    def get_qubit_value(self, qubit: int) -> Value:
        return self._wires[qubit]

    def finish(self) -> ResolvedGate:
        """Return the block as a gate."""
        check_depth(self.max_depth, self.node.span)
        wire_names = tuple(wire.name for wire in self._wires)
        return ResolvedGate(
            gate=Block(self.node.name, wire_names, len(self.initializers), tuple(self.operations)),
            name=self.node.name,
            num_wires=len(wire_names),
            initializers=tuple(self.initializers),
            gate_count=max(1, self.budget.gate_count),
            term_count=self.max_term_count,
            depth=self.max_depth,
        )


class CircuitBuilder(GateList):
    """Builds one circuit of a model, from its `qubits` statement at `span` to its `measure`.

    Attributes:
        input_count: The number of inputs, or None until the previous stage or an `encode` determines it.
        read_input_count: One more than the highest input index that has been read.
        ensembles: The constants of each finished `fixed` statement.
        is_inside_fixed: Whether new weights are constants, because a `fixed` statement is running.
        fixed_weight_count: The number of such constants.
        copy_count: The number of copies of the circuit that `ensembles` define.
        bit_inputs: The indices of the inputs that must be 0 or 1.
    """

    def __init__(self, num_qubits: int, input_count: int | None, budget: EvaluationBudget, span: Span) -> None:
        super().__init__(num_qubits, budget)
        self.span = span
        self.input_count = input_count
        self.read_input_count = 0
        self.weights: list[WeightInfo] = []
        self.ensembles: list[Ensemble] = []
        self.is_inside_fixed = False
        self.fixed_weight_count = 0
        self.copy_count = 1
        self.bit_inputs: tuple[int, ...] = ()
        self._inputs: ListValue | None = None

    def create_weights(self, initializers: Sequence[Initializer | None], span: Span) -> list[SymbolicAngle]:
        count = len(initializers)
        check_size(len(self.weights) + self.fixed_weight_count + count, "weights", span)
        self.budget.add_steps(3 * count, span)
        if self.is_inside_fixed:
            first_index = self.fixed_weight_count
            self.fixed_weight_count += count
            return [SymbolicAngle(FixedWeight(index), self) for index in range(first_index, first_index + count)]
        first_index = len(self.weights)
        self.weights += (WeightInfo(self.layer, initializer or DEFAULT_INIT, span=span) for initializer in initializers)
        return [SymbolicAngle(Weight(index), self) for index in range(first_index, first_index + count)]

    def resolve_qubit(self, value: Value, span: Span) -> int:
        if not (is_number(value) and value == int(value)):
            raise SemanticError(f"a qubit must be an integer, not {describe_value(value)}", span)
        if not 0 <= value < self.num_qubits:
            message = f"there is no qubit {value:g} in a circuit of {format_count(self.num_qubits, 'qubit')}"
            raise DependentError(message, span, f"qubits are numbered from 0 to {self.num_qubits - 1}")
        return int(value)

    def discard_qubits(self, qubits: Iterable[int], span: Span) -> None:
        """Remove `qubits` from the live qubits, and record `span` as the statement that discarded them."""
        self.discard_spans |= dict.fromkeys(qubits, span)
        self.live_qubits = [qubit for qubit in self.live_qubits if qubit not in self.discard_spans]

    def get_inputs(self, span: Span) -> ListValue | ObjectValue:
        """Return the value of `input`: a list or, if its length is unknown, an object that can only be indexed."""
        if self.amplitudes:
            raise DependentError("the inputs of this circuit are its amplitudes, so no angle can read them", span)
        if self.input_count is None:
            return ObjectValue(ValueType.OPEN_INPUTS, "input", self._read_input)
        if self._inputs is None:
            check_size(self.input_count, "list items", span)
            self.budget.add_steps(3 * self.input_count, span)
            self._inputs = ListValue([SymbolicAngle(Input(index), self) for index in range(self.input_count)], span)
            self.read_input_count = self.input_count
        return self._inputs

    def finish(self, observables: tuple[Observable, ...], span: Span) -> Circuit:
        """Return the circuit that measures `observables`. `span` is the location of its `measure` statement."""
        check_depth(self.max_depth, self.span)
        circuit = Circuit(
            self.num_qubits,
            self.read_input_count if self.input_count is None else self.input_count,
            tuple(self.operations),
            observables,
            tuple(self.weights),
            self.amplitudes,
            tuple(self.ensembles),
            self.bit_inputs,
            span=self.span,
            measure_span=span,
        )
        if not circuit.outputs_state:
            check_size(circuit.num_outputs, "outputs", span)
        elif circuit.is_dynamic or circuit.num_copies > 1:
            message = (
                "`measure state` needs one pure state, so it cannot follow `if_measured`, `reset` or `fixed shifts`"
            )
            raise DependentError(message, span)
        return circuit

    def _read_input(self, index: int, span: Span) -> SymbolicAngle:
        """Return `input[index]` for an `input` whose length was unknown when it was evaluated."""
        if index < 0 or (self.input_count is not None and index >= self.input_count) or self.amplitudes:
            raise DependentError(f"this circuit has no `input[{index}]`", span)
        check_size(index + 1, "inputs", span)
        self.read_input_count = max(self.read_input_count, index + 1)
        return SymbolicAngle(Input(index), self)


def _check_constant_angles(operation: Operation, span: Span) -> None:
    """Check that the arithmetic inside the block of `operation` has real values for its constant arguments."""
    try:
        for _ in operation.iter_gates():
            pass
    except ArithmeticError, ValueError, TypeError:
        message = f"an angle inside `{operation.name}` has no real value with these arguments"
        raise SemanticError(message, span) from None
