"""Group observables that can share shots, and estimate a circuit's outputs from the measured counts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

import numpy as np

from qtlc.ir.circuit import Circuit, Operation
from qtlc.ir.gates import BASIS_CHANGE_GATES
from qtlc.ir.observables import Observable, PauliWord, Probabilities, expand_sums, map_terms_to_outputs

type ReadoutInverses = Mapping[int, np.ndarray]
"""The inverse readout matrix of each measured qubit, indexed by the true bit and then by the bit that was read."""


@dataclass(frozen=True)
class MeasurementGroup:
    """One measurement setting: each of the sorted `qubits` is measured in the basis of its entry in `paulis`."""

    qubits: tuple[int, ...]
    paulis: str
    term_indices: tuple[int, ...]  # indices into the `terms_of` the circuit's observables

    def get_basis_rotations(self) -> tuple[Operation, ...]:
        """Return the gates after which a computational-basis measurement measures `paulis`."""
        pairs = zip(self.qubits, self.paulis, strict=True)
        return tuple(
            Operation(next(iter(BASIS_CHANGE_GATES[pauli])), (qubit,))
            for qubit, pauli in pairs
            if BASIS_CHANGE_GATES.get(pauli)
        )

    def build_measurement_circuit(self, circuit: Circuit) -> Circuit:
        """Return `circuit` with the probabilities of this group's outcomes as its outputs."""
        operations = circuit.operations + self.get_basis_rotations()
        return replace(circuit, operations=operations, observables=(Probabilities(self.qubits),))


@dataclass(frozen=True)
class OutcomeCounts:
    """The bit strings that were measured for one group, and how often each occurred."""

    outcomes: np.ndarray  # (outcomes, the group's qubits) of 0 and 1
    counts: np.ndarray  # (..., outcomes); the leading axes, such as a batch, carry through to the outputs


def group_observables(observables: Sequence[Observable]) -> tuple[MeasurementGroup, ...]:
    """Partition the terms of `observables` into qubit-wise commuting groups.

    Terms are assigned in order of decreasing width, each to the first compatible group. The identity is in no group.
    """
    observables = expand_sums(observables)
    term_indices: list[list[int]] = []
    settings: list[dict[int, str]] = []
    # For each (qubit, Pauli), a bit mask of the groups that measure that qubit in another basis.
    conflicting_groups: defaultdict[tuple[int, str], int] = defaultdict(int)
    for index in sorted(range(len(observables)), key=lambda i: -len(observables[i].qubits)):
        if not (bases := get_measurement_bases(observables[index])):
            continue
        excluded_groups = reduce(or_, map(conflicting_groups.__getitem__, bases.items()))
        group = (excluded_groups + 1 & ~excluded_groups).bit_length() - 1  # lowest zero bit
        if group == len(settings):
            settings.append({})
            term_indices.append([])
        for qubit, pauli in bases.items() - settings[group].items():
            for other in "XYZ".replace(pauli, ""):
                conflicting_groups[qubit, other] |= 1 << group
        settings[group] |= bases
        term_indices[group].append(index)
    return tuple(
        MeasurementGroup(tuple(sorted(setting)), "".join(setting[q] for q in sorted(setting)), tuple(sorted(indices)))
        for setting, indices in zip(settings, term_indices, strict=True)
    )


def list_outcomes(num_qubits: int) -> np.ndarray:
    """Return all bit strings in the order of `probs`, as an array of shape (2**num_qubits, num_qubits)."""
    return (np.arange(1 << num_qubits)[:, None] >> np.arange(num_qubits)[::-1] & 1).astype(np.uint8)


def estimate_outputs_from_counts(
    observables: Sequence[Observable],
    groups: Sequence[MeasurementGroup],
    group_counts: Sequence[OutcomeCounts],
    readout_inverses: ReadoutInverses | None = None,
) -> np.ndarray:
    """Estimate the outputs of one copy of a circuit from measured counts.

    Args:
        observables: The circuit's observables.
        groups: The result of `group_observables(observables)`.
        group_counts: The counts for each of `groups`, all with the same leading axes.
        readout_inverses: The readout correction, or None for none.

    Returns:
        The estimates, shape (..., num_outputs).
    """
    batch_shape = group_counts[0].counts.shape[:-1] if group_counts else ()
    terms = expand_sums(observables)
    estimates = [np.ones((*batch_shape, 1))] * len(terms)  # the identity is in no group, and stays 1
    for group, outcome_counts in zip(groups, group_counts, strict=True):
        totals = np.einsum("...k->...", outcome_counts.counts)  # faster than `sum` over a short last axis
        frequencies = outcome_counts.counts / totals[..., None]
        column_by_qubit = {qubit: index for index, qubit in enumerate(group.qubits)}
        for term_index in group.term_indices:
            observable = terms[term_index]
            bits = outcome_counts.outcomes[:, [column_by_qubit[qubit] for qubit in observable.qubits]].astype(np.int64)
            inverses = [readout_inverses[qubit] for qubit in observable.qubits] if readout_inverses else []
            if isinstance(observable, PauliWord):
                estimates[term_index] = np.tensordot(frequencies, _compute_eigenvalues(bits, inverses), 1)
            else:
                estimates[term_index] = np.zeros((*batch_shape, observable.size))
                np.add.at(estimates[term_index].T, bits @ (1 << np.arange(bits.shape[1])[::-1]), frequencies.T)
                estimates[term_index] = _correct_distribution(estimates[term_index], inverses)
    outputs, coefficients = map_terms_to_outputs(observables)
    starts = np.flatnonzero(np.diff(outputs, prepend=-1))
    weighted_terms = np.concatenate(estimates, axis=-1) * coefficients
    return weighted_terms if len(starts) == len(outputs) else np.add.reduceat(weighted_terms, starts, axis=-1)


def _compute_eigenvalues(bits: np.ndarray, inverses: Sequence[np.ndarray]) -> np.ndarray:
    """Return a Pauli word's value for each row of `bits`, with shape (outcomes, 1), corrected by any `inverses`."""
    if not inverses:
        return 1 - 2 * (bits.sum(axis=1, keepdims=True) % 2)
    values_by_bit = np.array([inverse[0] - inverse[1] for inverse in inverses])
    return values_by_bit[np.arange(len(inverses)), bits].prod(axis=1, keepdims=True)


def _correct_distribution(frequencies: np.ndarray, inverses: Sequence[np.ndarray]) -> np.ndarray:
    """Apply each of `inverses` to one bit, from the highest, of the last axis of `frequencies`."""
    shape = frequencies.shape
    for index, inverse in enumerate(inverses):
        frequencies = inverse @ frequencies.reshape(-1, 2, shape[-1] >> (index + 1))
    return frequencies.reshape(shape)


def list_measured_qubits(observables: Sequence[Observable]) -> list[int]:
    """Return the qubits that any of `observables` acts on, in ascending order."""
    return sorted({qubit for observable in observables for qubit in observable.qubits})


def get_measurement_bases(observable: Observable) -> dict[int, str]:
    """Return the Pauli basis in which each qubit of `observable` is measured."""
    paulis = observable.letters if isinstance(observable, PauliWord) else "Z" * len(observable.qubits)
    return dict(zip(observable.qubits, paulis, strict=True))
