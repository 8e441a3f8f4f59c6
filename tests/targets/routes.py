"""Evaluates a circuit through each export route (SDK objects, generated source and OpenQASM), as a user would."""

import csv

import numpy as np
import pennylane as qml
import pytket
import pytket.qasm
import torch
from qiskit import QuantumCircuit, qasm2, qasm3
from qiskit.quantum_info import Statevector

from qtlc.analysis.measurement_groups import group_observables
from qtlc.backends.dispatch import get_backend
from qtlc.engine import NativeCircuit
from qtlc.ir.observables import PauliWord
from qtlc.targets import to_pennylane, to_pytket, to_qiskit, to_source

SDKS = ("pennylane", "qiskit", "pytket")
PAULIS = {"I": np.eye(2), "X": np.array([[0, 1], [1, 0]]), "Y": np.array([[0, -1j], [1j, 0]]), "Z": np.diag([1, -1])}


def run_native(case):
    evaluate = NativeCircuit(case.circuit, dtype=torch.float64)
    return evaluate(torch.tensor(case.weights), torch.tensor(case.inputs)).numpy()


def build_pauli_matrix(paulis):
    matrix = np.eye(1)
    for pauli in paulis:
        matrix = np.kron(matrix, PAULIS[pauli])
    return matrix


def compute_marginal(state, qubits):
    """Return the outcome probabilities of `qubits` in `state`, where qubit 0 is the most significant bit."""
    qubit_count = len(state).bit_length() - 1
    probabilities = np.zeros(2 ** len(qubits))
    for index, amplitude in enumerate(state):
        bits = format(index, f"0{qubit_count}b")
        probabilities[int("".join(bits[qubit] for qubit in qubits), 2)] += abs(amplitude) ** 2
    return probabilities


def measure_state(state, circuit):
    def compute_expectation(word):
        paulis = dict(zip(word.qubits, word.letters, strict=True))
        return (
            state.conj() @ build_pauli_matrix(paulis.get(qubit, "I") for qubit in range(circuit.num_qubits)) @ state
        ).real

    observables = circuit.observables
    return np.hstack(
        [
            compute_expectation(observable)
            if isinstance(observable, PauliWord)
            else compute_marginal(state, observable.qubits)
            for observable in observables
        ]
    )


def _compute_pennylane_outputs(circuit, observables):
    assert isinstance(circuit, qml.QNode)
    return np.hstack(circuit())


def _compute_qiskit_outputs(circuit, observables):
    assert isinstance(circuit, QuantumCircuit)
    state = Statevector(circuit)
    return np.hstack(
        [
            state.probabilities(observable) if type(observable) is list else state.expectation_value(observable).real
            for observable in observables
        ]
    )


def _compute_pytket_outputs(circuit, observables):
    assert isinstance(circuit, pytket.Circuit)
    state = circuit.get_statevector()
    return np.hstack(
        [
            compute_marginal(state, observable)
            if type(observable) is list
            else observable.state_expectation(state).real
            for observable in observables
        ]
    )


OBJECTS = {
    "pennylane": (to_pennylane, _compute_pennylane_outputs),
    "qiskit": (to_qiskit, _compute_qiskit_outputs),
    "pytket": (to_pytket, _compute_pytket_outputs),
}


def to_list(compiled):
    return compiled if isinstance(compiled, list) else [compiled]


def run_bound_objects(case, sdk):
    convert, compute_outputs = OBJECTS[sdk]
    copies = to_list(convert(case.circuit, weights=case.weights, inputs=case.inputs[0]))
    return np.hstack([compute_outputs(copy.circuit, copy.observables) for copy in copies])


def run_symbolic_objects(case, sdk):
    convert, compute_outputs = OBJECTS[sdk]
    sample = {"inputs": case.inputs[0]}
    conversion_arguments, binding_arguments = (sample, {}) if case.circuit.amplitudes else ({}, sample)
    copies = to_list(convert(case.circuit, **conversion_arguments))
    return np.hstack(
        [compute_outputs(copy.bind(weights=case.weights, **binding_arguments), copy.observables) for copy in copies]
    )


def execute_source(text):
    """Execute the generated module `text`, and return its namespace."""
    namespace = {}
    exec(text, namespace)
    return namespace


def run_source(case, sdk):
    return execute_source(to_source(case.circuit, sdk))["run"](case.inputs[0], case.weights)


def compute_qiskit_state(circuit):
    circuit.remove_final_measurements()
    return Statevector(circuit).reverse_qargs().data


def _compute_pytket_state(text):
    parsed = pytket.qasm.circuit_from_qasm_str(text)
    circuit = pytket.Circuit(parsed.n_qubits)
    for command in parsed.get_commands():
        if command.op.type not in (pytket.OpType.Measure, pytket.OpType.Barrier):
            circuit.add_gate(command.op, command.qubits)
    return circuit.get_statevector()


IMPORTERS = {
    "qasm2 in Qiskit": ("qasm2", lambda text: compute_qiskit_state(qasm2.loads(text, strict=True))),
    "qasm2 in pytket": ("qasm2", _compute_pytket_state),
    "qasm3 in Qiskit": ("qasm3", lambda text: compute_qiskit_state(qasm3.loads(text))),
}


def run_reimported_qasm(case, importer):
    """Export `case` to OpenQASM, import it with `importer`, and return the outputs.

    A program with one measurement setting ends in that basis, so each Pauli word is then measured as a product of Z.
    """
    target, compute_state = IMPORTERS[importer]
    measured_circuit = case.circuit
    if len(group_observables(measured_circuit.observables)) == 1:
        words = (
            PauliWord(observable.qubits, "Z" * len(observable.qubits)) if type(observable) is PauliWord else observable
            for observable in measured_circuit.observables
        )
        measured_circuit = measured_circuit.replace_observables(tuple(words))
    texts = [
        to_source(copy, target, weights=case.weights, inputs=case.inputs[0]) for copy in case.circuit.iter_copies()
    ]
    return np.hstack([measure_state(compute_state(text), measured_circuit) for text in texts])


ROUTES = [
    *((route, sdk) for route in (run_bound_objects, run_symbolic_objects, run_source) for sdk in SDKS),
    *((run_reimported_qasm, importer) for importer in IMPORTERS),
]


def parse_predictions(text):
    """Return the labels and probabilities in the CSV output of `qtlc predict` or of an exported module."""
    _, *rows = csv.reader(text.splitlines())
    return [row[1] for row in rows], np.array([row[2:] for row in rows], dtype=float)


def create_sdk_evaluator(circuit, sdk, dtype=torch.float32):
    return get_backend(sdk).create_evaluator(circuit, dtype, np.random.default_rng(0))
