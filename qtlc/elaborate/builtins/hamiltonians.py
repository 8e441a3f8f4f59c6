"""The statements of a `hamiltonian` declaration, and `evolve`, which turns a Hamiltonian into gates."""

import re
from itertools import pairwise
from typing import Annotated

from qtlc.diagnostics import format_count
from qtlc.elaborate.argument_types import AngleArgument, make_list_type, make_object_type
from qtlc.elaborate.builtins.circuits import CIRCUIT_STATEMENTS
from qtlc.elaborate.calls import CallSite
from qtlc.elaborate.errors import SemanticError
from qtlc.elaborate.hamiltonian_builder import HamiltonianBuilder, HamiltonianTerm
from qtlc.elaborate.limits import MAX_QUBITS
from qtlc.elaborate.operators import apply_binary_operator
from qtlc.elaborate.registry import BUILTIN_VALUES, BuiltinCategory, register_statement
from qtlc.elaborate.values import Value, ValueType, format_value
from qtlc.ir.base.arguments import (
    ArgumentType,
    ArgumentTypeError,
    Counting,
    Number,
    Text,
    is_number,
    make_integer_type,
    make_predicate_type,
)
from qtlc.ir.hamiltonians import create_pauli_word
from qtlc.ir.observables import PauliWord

HAMILTONIAN_STATEMENTS = BuiltinCategory("Hamiltonian statements")

_ROTATION_GATES = {"X": "rx", "Y": "ry", "Z": "rz", "XX": "rxx", "YY": "ryy", "ZZ": "rzz"}


def convert_class_label(value: Value, call: CallSite) -> str:
    """Convert a string, a number or a boolean to a class name."""
    if isinstance(value, bool) or is_number(value):
        return format_value(value)
    if not (isinstance(value, str) and value.strip()):
        raise ArgumentTypeError
    return value


CLASS_LABEL_TYPE = ArgumentType("a string, a number, `true` or `false`", convert_class_label)
_PAULI_LETTERS_TYPE = make_predicate_type(
    'a string of X, Y, Z and I, such as `"ZXZ"`',
    lambda value: isinstance(value, str) and bool(re.fullmatch("I*[XYZ][IXYZ]*", value)),
)
_TERM_QUBITS_TYPE = make_list_type(make_integer_type(0, MAX_QUBITS - 1), "a qubit or a list of qubits")


@register_statement("term", HAMILTONIAN_STATEMENTS, "hamiltonian")
def add_term(
    call: CallSite,
    coefficient: AngleArgument,
    paulis: Annotated[str, _PAULI_LETTERS_TYPE],
    qubits: Annotated[tuple[int, ...], _TERM_QUBITS_TYPE],
) -> None:
    """Add `coefficient` times a Pauli string. `qubits` is its first qubit, or a list with a qubit for each letter."""
    span = call.get_argument_span("qubits")
    if len(qubits) == 1:
        qubits = tuple(range(qubits[0], qubits[0] + len(paulis)))
    if len(qubits) != len(paulis):
        message = f"`{paulis}` acts on {format_count(len(paulis), 'qubit')}, and is given {len(qubits):,}"
        raise SemanticError(message, span, "give a qubit for each letter, or only the first qubit")
    if len(set(qubits)) < len(qubits):
        raise SemanticError("this names a qubit twice", span)
    if max(qubits) >= MAX_QUBITS:
        raise SemanticError(f"this acts on qubit {max(qubits):,}, and the limit is {MAX_QUBITS:,} qubits", span)
    call.get_builder(HamiltonianBuilder).terms.append(HamiltonianTerm(create_pauli_word(paulis, qubits), coefficient))


@register_statement("label", HAMILTONIAN_STATEMENTS, "hamiltonian")
def add_class_label(call: CallSite, phase: Annotated[str, CLASS_LABEL_TYPE]) -> None:
    """Give the ground state its class, usually the name of its phase."""
    call.get_builder(HamiltonianBuilder).labels.append(phase)


@register_statement("target", HAMILTONIAN_STATEMENTS, "hamiltonian")
def add_regression_target(call: CallSite, value: Number, name: Text | None = None) -> None:
    """Give the ground state a regression target. Its `name` defaults to the text of `value`."""
    call.get_builder(HamiltonianBuilder).targets.append((name or call.arguments["value"].span.text, value))


@register_statement("evolve", CIRCUIT_STATEMENTS, "model", "block")
def add_time_evolution(
    call: CallSite,
    hamiltonian: Annotated[HamiltonianBuilder, make_object_type(ValueType.HAMILTONIAN)],
    time: AngleArgument = 1,
    steps: Counting = 1,
    order: Annotated[int, make_integer_type(1, 2)] = 1,
) -> None:
    """Apply exp(−i `time` H) in `steps` Trotter steps. Qubit k of the Hamiltonian is the k-th live qubit.

    A step of `order` 1 rotates about each term in source order. One of `order` 2 does so for half the time, and then in
    reverse. `time` and the Hamiltonian's arguments may be weights or inputs.
    """
    live_count = len(call.get_gate_list().live_qubits)
    if hamiltonian.qubit_count > live_count:
        message = f"this Hamiltonian acts on {hamiltonian.qubit_count:,} qubits, and {live_count:,} are live"
        raise SemanticError(message, call.get_argument_span("hamiltonian"), "give it `len(live)` as its size")
    rotations = []
    for word, coefficient in hamiltonian.terms:
        if coefficient != 0:
            scaled_coefficient = apply_binary_operator("*", 2 / (steps * order), coefficient, call.span)
            rotations.append((word, apply_binary_operator("*", scaled_coefficient, time, call.span)))
    if order == 2:
        rotations += reversed(rotations)
    for _ in call.interpreter.budget.iterate_loop(range(steps), call.span):
        for word, angle in rotations:
            _add_pauli_rotation(call, word, angle)


def _add_pauli_rotation(call: CallSite, word: PauliWord, angle: Value) -> None:
    """Append exp(−i `angle` `word` / 2) to the enclosing circuit or block."""
    circuit = call.get_gate_list()
    qubits = tuple(circuit.live_qubits[index] for index in word.qubits)

    def add_gate(name: str, wires: tuple[int, ...], *angles: Value) -> None:
        gate = call.interpreter.resolve_gate(BUILTIN_VALUES[name], call.span)
        circuit.reserve_gates(gate, 1, call.span)
        circuit.add_gates(gate, [wires], angles, call.span)

    def change_basis(direction: int) -> None:
        for qubit, letter in zip(qubits, word.letters, strict=True):
            if letter == "X":
                add_gate("h", (qubit,))
            elif letter == "Y":
                add_gate("sx" if direction > 0 else "sxdg", (qubit,))

    if word.letters in _ROTATION_GATES:
        add_gate(_ROTATION_GATES[word.letters], qubits, angle)
        return
    ladder = list(pairwise(qubits[:-1]))  # collects the parity on the last qubit but one
    change_basis(1)
    for pair in ladder:
        add_gate("cx", pair)
    add_gate("rzz", qubits[-2:], angle)
    for pair in reversed(ladder):
        add_gate("cx", pair)
    change_basis(-1)
