"""The `measure` statement, and the sets of observables that it accepts."""

import re
from collections.abc import Sequence
from itertools import combinations, permutations, product
from math import comb, perm
from typing import Annotated

from qtlc.diagnostics import format_count
from qtlc.elaborate.argument_types import convert_object, make_list_type
from qtlc.elaborate.builtins.circuits import CIRCUIT_STATEMENTS
from qtlc.elaborate.calls import CallSite
from qtlc.elaborate.errors import DependentError, SemanticError
from qtlc.elaborate.limits import check_size
from qtlc.elaborate.model_builder import ModelBuilder
from qtlc.elaborate.registry import BUILTIN_VALUES, BuiltinCategory, register_statement, register_value
from qtlc.elaborate.values import Value, ValueType, format_value
from qtlc.ir.base.arguments import ArgumentType, Counting, Flag, Numbers, Qubits, make_predicate_type
from qtlc.ir.observables import Observable, PauliWord, Probabilities, State, WeightedSum

OBSERVABLES = BuiltinCategory("Observables", ValueType.OBSERVABLES)

Observables = Sequence[Observable]


def _is_pauli_sequence(value: Value) -> bool:
    return isinstance(value, str) and bool(re.fullmatch("[XYZ]+", value))


def _convert_observables(value: Value, call: CallSite) -> Observables:
    if value is BUILTIN_VALUES["state"]:  # The name is registered as an encoder.
        return [State(tuple(range(call.get_open_circuit().num_qubits)))]
    if isinstance(value, str):
        return [_parse_pauli_word(value, call)]
    return convert_object(value, ValueType.OBSERVABLES, call)


def _parse_pauli_word(text: str, call: CallSite) -> PauliWord:
    """Parse `text`, such as "X0 Z3" or "I", as a Pauli word on the open circuit's qubits."""
    span = call.argument_span
    if not re.fullmatch(r"\s*(I\s*|([XYZ][0-9]{1,9}\s*)+)", text.upper()):
        hint = 'write each of X, Y and Z with its qubit: "X0 Z3"'
        raise SemanticError(f"{format_value(text)} is not a Pauli word", span, hint)
    circuit = call.get_open_circuit()
    factors = re.findall("([XYZ])([0-9]+)", text.upper())
    paulis_by_qubit = {circuit.resolve_qubit(int(qubit), span): pauli for pauli, qubit in factors}
    if len(paulis_by_qubit) < len(factors):
        raise SemanticError("this Pauli word names a qubit twice", span)
    qubits = tuple(sorted(paulis_by_qubit))
    return PauliWord(qubits, "".join(paulis_by_qubit[qubit] for qubit in qubits))


ObservableSetsArgument = Annotated[
    tuple[Observables, ...],
    make_list_type(ArgumentType(ValueType.OBSERVABLES.value, _convert_observables), "observables or a Pauli word"),
]
PauliSequencesArgument = Annotated[
    tuple[str, ...],
    make_list_type(
        make_predicate_type("a string of X, Y and Z", _is_pauli_sequence), 'a list of strings such as `["Z", "ZZ"]`'
    ),
]


@register_statement("measure", CIRCUIT_STATEMENTS, "model")
def measure_circuit(call: CallSite, *sets: ObservableSetsArgument) -> None:
    """Close the circuit. The expectation values of these observables, in order, are the inputs of the next stage.

    A string such as "X0 Z3" is one Pauli word.
    """
    observable_sets = [observables for group in sets for observables in group]
    count = sum(map(len, observable_sets))
    check_size(count, "outputs", call.span)
    if not count:
        raise DependentError("this measures nothing", call.span)
    call.interpreter.budget.add_steps(count, call.span)
    all_observables = tuple(observable for observables in observable_sets for observable in observables)
    if count > 1 and any(isinstance(observable, State) for observable in all_observables):
        raise SemanticError("`state` cannot be measured together with other observables", call.span)
    call.get_builder(ModelBuilder).measure_circuit(all_observables, call.span)


def _list_single_qubit_words(qubits: Sequence[int], paulis: str) -> Observables:
    return [PauliWord((qubit,), pauli) for qubit in qubits for pauli in paulis]


@register_value("X", OBSERVABLES)
def list_x_observables(qubits: Qubits) -> Observables:
    """Measure the expectation value of Pauli X on each of `qubits`."""
    return _list_single_qubit_words(qubits, "X")


@register_value("Y", OBSERVABLES)
def list_y_observables(qubits: Qubits) -> Observables:
    """Measure the expectation value of Pauli Y on each of `qubits`."""
    return _list_single_qubit_words(qubits, "Y")


@register_value("Z", OBSERVABLES)
def list_z_observables(qubits: Qubits) -> Observables:
    """Measure the expectation value of Pauli Z on each of `qubits`."""
    return _list_single_qubit_words(qubits, "Z")


@register_value("bloch", OBSERVABLES)
def list_bloch_observables(qubits: Qubits) -> Observables:
    """Measure the Bloch vector of each of `qubits`: the expectation values of X, Y and Z."""
    return _list_single_qubit_words(qubits, "XYZ")


@register_value("probs", OBSERVABLES)
def make_probabilities(qubits: Qubits) -> Observables:
    """Measure the probability of each basis state of `qubits`. The first qubit is the most significant bit."""
    return [Probabilities(qubits)] if qubits else []


@register_value("weighted", OBSERVABLES)
def make_weighted_sum(call: CallSite, coefficients: Numbers, words: ObservableSetsArgument) -> Observables:
    """Measure a weighted sum of Pauli words as one output, as in `weighted([0.5, -1], [Z(0), "X0 X1"])`."""
    terms = [observable for observables in words for observable in observables]
    if len(terms) != len(coefficients) or not terms:
        counts = f"{format_count(len(coefficients), 'coefficient')} for {format_count(len(terms), 'word')}"
        raise SemanticError(f"there are {counts}", call.span)
    coefficients_by_word: dict[PauliWord, float] = {}
    for coefficient, term in zip(coefficients, terms, strict=True):
        if not isinstance(term, PauliWord):
            message = f"only Pauli words can be summed, and {term} is not one"
            raise SemanticError(message, call.get_argument_span("words"))
        coefficients_by_word[term] = coefficients_by_word.get(term, 0.0) + coefficient
    return [WeightedSum(tuple(coefficients_by_word.values()), tuple(coefficients_by_word))]


@register_value("paulis", OBSERVABLES)
def list_pauli_words(
    call: CallSite,
    locality: Counting,
    adjacent: Flag = False,
    distinct: Flag = False,
    words: PauliSequencesArgument | None = None,
    identity: Flag = False,
) -> Observables:
    """Measure every Pauli word that acts on at most `locality` live qubits.

    The words are ordered by their number of qubits, then by their qubits, and then alphabetically. `adjacent` keeps
    only those on consecutive live qubits, without wrapping around. `distinct` keeps only those in which none of X, Y
    and Z is repeated. `words` keeps only the listed sequences of Paulis. `identity` adds the identity as the first.
    """
    live_qubits = call.get_open_circuit().live_qubits
    selected_sequences = None
    if words is not None:
        for word in words:
            if len(word) > locality:
                message = f"the word {format_value(word)} is longer than the locality, {locality}"
                raise SemanticError(message, call.get_argument_span("words"))
        selected_sequences = sorted({word for word in words if not distinct or len(set(word)) == len(word)})

    # The words are counted first, so that a set that is too large is never built.
    counts_by_weight: dict[int, int] = {}
    for weight in range(1, min(locality, len(live_qubits)) + 1):
        support_count = len(live_qubits) - weight + 1 if adjacent else comb(len(live_qubits), weight)
        counts_by_weight[weight] = support_count * _count_pauli_sequences(weight, distinct, selected_sequences)
        check_size(sum(counts_by_weight.values()), "outputs", call.span)
    call.interpreter.budget.add_steps(4 * sum(counts_by_weight.values()), call.span)

    observables = [PauliWord((), "")] if identity else []
    for weight, count in counts_by_weight.items():
        if count:
            sequences = _list_pauli_sequences(weight, distinct, selected_sequences)
            for support in _list_supports(live_qubits, weight, adjacent):
                observables += (PauliWord(support, sequence) for sequence in sequences)
    return observables


def _count_pauli_sequences(length: int, is_distinct: bool, selected_sequences: Sequence[str] | None) -> int:
    """Return the length of the result of `_list_pauli_sequences`, without building it."""
    if selected_sequences is not None:
        return sum(len(sequence) == length for sequence in selected_sequences)
    return perm(3, length) if is_distinct else 3**length


def _list_pauli_sequences(length: int, is_distinct: bool, selected_sequences: Sequence[str] | None) -> list[str]:
    """Return the `selected_sequences` of `length` Paulis, or else all sequences, with no repeats if `is_distinct`."""
    if selected_sequences is not None:
        return [sequence for sequence in selected_sequences if len(sequence) == length]
    sequences = permutations("XYZ", length) if is_distinct else product("XYZ", repeat=length)
    return ["".join(sequence) for sequence in sequences]


def _list_supports(qubits: Sequence[int], size: int, is_adjacent: bool) -> list[tuple[int, ...]]:
    """Return the subsets of `size` of the `qubits`, or only the consecutive ones if `is_adjacent`."""
    if is_adjacent:
        return [tuple(qubits[start : start + size]) for start in range(len(qubits) - size + 1)]
    return list(combinations(qubits, size))
