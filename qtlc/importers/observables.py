"""Builds observables from the terms of an SDK's operators, and from text."""

import re
from collections.abc import Iterable, Mapping

from qtlc.diagnostics import UserError
from qtlc.importers.expressions import convert_constant
from qtlc.ir.observables import Observable, PauliWord, WeightedSum


def build_pauli_sum(terms: Iterable[tuple[complex, Mapping[int, str]]]) -> PauliWord | WeightedSum:
    """Return the observable whose `terms` each have a coefficient and a Pauli operator for each qubit."""
    coefficients_by_word: dict[PauliWord, complex] = {}
    for coefficient, paulis_by_qubit in terms:
        qubits = tuple(sorted(qubit for qubit, pauli in paulis_by_qubit.items() if pauli != "I"))
        word = PauliWord(qubits, "".join(paulis_by_qubit[qubit] for qubit in qubits))
        coefficients_by_word[word] = coefficients_by_word.get(word, 0) + complex(coefficient)
    words = tuple(coefficients_by_word) or (PauliWord((), ""),)
    coefficients = tuple(map(convert_constant, coefficients_by_word.values())) or (0.0,)
    return words[0] if coefficients == (1.0,) else WeightedSum(coefficients, words)


def parse_pauli_word(text: str) -> Observable:
    """Parse a Pauli word in a spec's notation, such as "X0 Z3" or "I"."""
    factors = [] if text.strip().upper() == "I" else re.findall(r"([XYZ])(\d+)", text.upper())
    paulis_by_qubit = {int(qubit): pauli for pauli, qubit in factors}
    if not re.fullmatch(r"\s*I\s*|(\s*[XYZ]\d+)+\s*", text.upper()) or len(paulis_by_qubit) < len(factors):
        raise UserError(f'`{text}` is not a Pauli word; write X, Y or Z with distinct qubits, as in "X0 Z3"')
    return build_pauli_sum([(1, paulis_by_qubit)])
