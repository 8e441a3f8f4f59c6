"""Evaluates the two uses of a gate or block: the value `gate(angles)` and the statement `gate(angles) qubits`."""

from collections.abc import Sequence

from qtlc.diagnostics import format_count
from qtlc.elaborate.calls import CallArgument, CallSite
from qtlc.elaborate.errors import SemanticError
from qtlc.elaborate.values import ListValue, ObjectValue, ResolvedGate, Value, ValueType, describe_value, is_angle
from qtlc.syntax import nodes

_EXAMPLE_WIRES = ("a", "b", "c")


def format_gate_signature(gate: ResolvedGate) -> str:
    """Return a statement that applies `gate` to placeholder angles and wires, such as `crz(t) a, b`."""
    angle_text = {0: "", 1: "(t)"}.get(gate.angle_count, f"(t[{gate.angle_count}])")
    return f"{gate.name}{angle_text} {', '.join(_EXAMPLE_WIRES[: gate.num_wires])}"


def bind_gate_angles(gate: ResolvedGate, call: CallSite, arguments: Sequence[CallArgument]) -> ObjectValue:
    """Return the value `gate(arguments)`, which is `gate` with its angles bound."""
    angles = _evaluate_angles(gate, call, arguments)
    return ObjectValue(ValueType.GATE, gate.name, gate._replace(angles=tuple(angles)), ListValue(angles, call.span))


def run_gate_statement(gate: ResolvedGate, call: CallSite, command: nodes.Command) -> None:
    """Apply `gate` to the qubits of `command`. A block that is given no angles creates its own weights."""
    name = command.verb.name
    span = call.span
    angle_nodes = command.parenthesized_arguments
    if angle_nodes and not command.arguments:
        hint = f"the parentheses hold angles only: write `{_suggest_gate_statement(name, gate, angle_nodes)}`"
        raise SemanticError(f"`{name}` is given no qubits", span, hint)
    angles = gate.angles if angle_nodes is None else _evaluate_angles(gate, call, call.expand_arguments(angle_nodes))
    if angles is None and gate.angle_count and isinstance(gate.gate, str):
        hint = f"write `{format_gate_signature(gate)}`; `apply {name}` creates a weight for each angle"
        raise SemanticError(f"`{name}` needs {format_count(gate.angle_count, 'angle')}", span, hint)
    wires = _flatten_arguments(name, call, call.expand_arguments(command.arguments))
    if len(wires) != gate.num_wires:
        message = f"`{name}` acts on {format_count(gate.num_wires, 'qubit')}, and is given {len(wires):,}"
        apply_hint = f"`apply {name}, on=...` applies it to every edge of a pattern"
        raise SemanticError(message, span, apply_hint if len(wires) > gate.num_wires else None)
    circuit = call.get_gate_list()
    edge = tuple(circuit.resolve_qubit(wire, argument.span) for argument, wire in wires)
    circuit.reserve_gates(gate, 1, span)
    if angles is None:
        angles = circuit.create_weights(gate.initializers, span)
    circuit.add_gates(gate, [edge], angles, span)


def _suggest_gate_statement(name: str, gate: ResolvedGate, argument_nodes: Sequence[nodes.Argument]) -> str:
    """Rewrite `name(angles, qubits)` as `name(angles) qubits`."""
    texts = [argument.value.span.text for argument in argument_nodes]
    angle_text = ", ".join(texts[: gate.angle_count])
    wire_text = ", ".join(texts[gate.angle_count :] or _EXAMPLE_WIRES[: gate.num_wires])
    return f"{name}({angle_text}) {wire_text}" if angle_text else f"{name} {wire_text}"


def _evaluate_angles(gate: ResolvedGate, call: CallSite, arguments: Sequence[CallArgument]) -> Sequence[Value]:
    if gate.angles is not None:
        raise SemanticError(f"this `{gate.name}` has its angles already", call.span)
    angles = _flatten_arguments(gate.name, call, arguments)
    for argument, angle in angles:
        if not is_angle(angle):
            message = f"an angle is a number, a weight or an input, not {describe_value(angle)}"
            raise SemanticError(message, argument.span)
    if len(angles) != gate.angle_count:
        message = f"`{gate.name}` takes {format_count(gate.angle_count, 'angle')}, and is given {len(angles):,}"
        includes_qubits = len(angles) == gate.angle_count + gate.num_wires
        raise SemanticError(message, call.span, "its qubits go after the parentheses" if includes_qubits else None)
    return [angle for _, angle in angles]


def _flatten_arguments(
    gate_name: str, call: CallSite, arguments: Sequence[CallArgument]
) -> list[tuple[CallArgument, Value]]:
    """Evaluate the positional `arguments`, flatten their lists, and pair each value with its argument."""
    values: list[tuple[CallArgument, Value]] = []
    for argument in arguments:
        if argument.name:
            message = f"`{gate_name}` has no parameter `{argument.name}`"
            hint = f"`apply {gate_name}, {argument.name}=...` takes named arguments"
            raise SemanticError(message, argument.name_span or argument.span, hint)
        value = call.evaluate_argument(argument)
        if isinstance(value, ListValue):
            call.interpreter.budget.add_steps(value.size, argument.span)
            values += ((argument, item) for item in value.flatten())
        else:
            values.append((argument, value))
    return values
