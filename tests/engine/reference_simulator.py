"""A slow reference simulator that uses textbook matrices, full density matrices, Kraus operators and autograd.

It shares no code with the engine, and does not use the definitions in the gate table.
"""

from functools import partial, reduce
from itertools import product

import numpy as np
import torch

from qtlc.ir.angles import Input, evaluate_angle
from qtlc.ir.circuit import Conditional, Reset
from qtlc.ir.observables import PauliWord, WeightedSum


def create_matrix(rows):
    return torch.stack([torch.stack([torch.as_tensor(x, dtype=torch.complex128) for x in row]) for row in rows])


PAULI = {
    "I": create_matrix([[1, 0], [0, 1]]),
    "X": create_matrix([[0, 1], [1, 0]]),
    "Y": create_matrix([[0, -1j], [1j, 0]]),
    "Z": create_matrix([[1, 0], [0, -1]]),
}


PAULI_WORDS = {
    "".join(paulis): reduce(torch.kron, [PAULI[pauli] for pauli in paulis])
    for length in (1, 2, 3)
    for paulis in product("IXYZ", repeat=length)
}


def build_rotation_matrix(word, angle):
    return torch.cos(angle / 2) * PAULI_WORDS["I" * len(word)] - 1j * torch.sin(angle / 2) * PAULI_WORDS[word]


def build_phase_matrix(angle):
    return create_matrix([[1, 0], [0, torch.exp(1j * torch.as_tensor(angle, dtype=torch.float64))]])


GATES = {
    "x": lambda: PAULI["X"],
    "y": lambda: PAULI["Y"],
    "z": lambda: PAULI["Z"],
    "h": lambda: create_matrix([[1, 1], [1, -1]]) / 2**0.5,
    "s": lambda: build_phase_matrix(np.pi / 2),
    "sdg": lambda: build_phase_matrix(-np.pi / 2),
    "t": lambda: build_phase_matrix(np.pi / 4),
    "tdg": lambda: build_phase_matrix(-np.pi / 4),
    "sx": lambda: create_matrix([[1 + 1j, 1 - 1j], [1 - 1j, 1 + 1j]]) / 2,
    "sxdg": lambda: create_matrix([[1 - 1j, 1 + 1j], [1 + 1j, 1 - 1j]]) / 2,
    "p": build_phase_matrix,
    "u3": lambda theta, phi, lam: build_phase_matrix(phi) @ build_rotation_matrix("Y", theta) @ build_phase_matrix(lam),
    "rot": lambda a, b, c: (
        build_rotation_matrix("Z", c) @ build_rotation_matrix("Y", b) @ build_rotation_matrix("Z", a)
    ),
    "swap": lambda: create_matrix([[1, 0, 0, 0], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1]]),
    "iswap": lambda: create_matrix([[1, 0, 0, 0], [0, 0, 1j, 0], [0, 1j, 0, 0], [0, 0, 0, 1]]),
}


def build_gate_matrix(name, angles):
    if name in GATES:
        return GATES[name](*angles)
    if name.startswith("r"):
        return build_rotation_matrix(name[1:].upper(), *angles)
    target = build_gate_matrix(name[1:], angles)
    return torch.block_diag(torch.eye(len(target), dtype=torch.complex128), target)


def list_kraus_sets(channel, wires):
    """Return (wires, Kraus operators) for each independent part of `channel` on `wires`."""
    p = channel.probability
    if channel.kind == "depolarizing":
        words = ["".join(paulis) for paulis in product("IXYZ", repeat=len(wires))]
        probabilities = dict.fromkeys(words, p / len(words))
        probabilities["I" * len(wires)] += 1 - p
        return [(wires, [probability**0.5 * PAULI_WORDS[word] for word, probability in probabilities.items()])]
    if channel.kind == "amplitude_damping":
        operators = [create_matrix([[1, 0], [0, (1 - p) ** 0.5]]), create_matrix([[0, p**0.5], [0, 0]])]
    else:
        operators = [(1 - p) ** 0.5 * PAULI["I"], p**0.5 * PAULI["X" if channel.kind == "bit_flip" else "Z"]]
    return [((wire,), operators) for wire in wires]


def apply_operator(operator, wires, columns, num_qubits):
    """Return `operator` on `wires` times `columns`, which has 2^`num_qubits` rows."""
    front = list(range(len(wires)))
    moved = columns.reshape(*[2] * num_qubits, -1).movedim(list(wires), front)
    result = (operator @ moved.reshape(len(operator), -1)).reshape(moved.shape)
    return result.movedim(front, list(wires)).reshape(columns.shape)


def prepare_state(circuit, sample):
    """Return the initial state of `circuit` for the inputs `sample`, as one column."""
    prepared = circuit.amplitudes.qubits if circuit.amplitudes else ()
    state = torch.zeros(2**circuit.num_qubits, 1, dtype=torch.complex128)
    for index, amplitude in enumerate((sample / sample.norm()).to(state.dtype) if prepared else [1]):
        bits = format(index, f"0{len(prepared)}b")
        state[sum(int(bit) << circuit.num_qubits - 1 - q for bit, q in zip(bits, prepared, strict=False))] = amplitude
    return state


def iterate_operations(operations):
    """Yield the gates, conditionals and resets of `operations`, with all blocks unfolded."""
    for operation in operations:
        if isinstance(operation.gate, str | Conditional | Reset):
            yield operation
        else:
            yield from iterate_operations(operation.unfold_block())


def simulate_sample(circuit, weights, sample, noise, readout):
    """Yield the outputs for the inputs `sample`.

    Without noise, the state is a matrix `factor` with ρ = factor factor†, so a pure state has one column.
    """
    qubit_count = circuit.num_qubits
    factor = prepare_state(circuit, sample)
    density = factor @ factor.conj().T if noise else None

    def apply_channel(operators, wires):
        return sum(
            apply_operator(kraus, wires, apply_operator(kraus, wires, density, qubit_count).conj().T, qubit_count)
            for kraus in operators
        )

    def evaluate_gate(gate):
        values = [
            evaluate_angle(
                angle, lambda variable: (sample if isinstance(variable, Input) else weights)[variable.index], torch
            )
            for angle in gate.angles
        ]
        return build_gate_matrix(gate.name, [torch.as_tensor(value, dtype=torch.float64) for value in values])

    for gate in iterate_operations(circuit.operations):
        if gate.has_measurement:  # each outcome adds its own columns
            branches = [apply_operator(torch.diag(row), gate.wires[:1], factor, qubit_count) for row in PAULI["I"]]
            if isinstance(gate.gate, Reset):
                branches[1] = apply_operator(PAULI["X"], gate.wires, branches[1], qubit_count)
            for inner in gate.iter_gates():
                branches[gate.gate.outcome] = apply_operator(
                    evaluate_gate(inner), inner.wires, branches[gate.gate.outcome], qubit_count
                )
            factor = torch.cat(branches, 1)
            continue
        operator = evaluate_gate(gate)
        if not noise:
            factor = apply_operator(operator, gate.wires, factor, qubit_count)
            continue
        density = apply_channel([operator], gate.wires)
        for channel in (channel for channel in noise if channel.gate == gate.name):
            for wires, operators in list_kraus_sets(channel, gate.wires):
                density = apply_channel(operators, wires)

    def compute_expectation(qubits, operators):
        columns = density if noise else factor
        for qubit, operator in zip(qubits, operators, strict=True):
            columns = apply_operator(operator, (qubit,), columns, qubit_count)
        return (columns.trace() if noise else (factor.conj() * columns).sum()).real

    projectors = [create_matrix([[1 - readout, 0], [0, readout]]), create_matrix([[readout, 0], [0, 1 - readout]])]

    def measure_word(word):
        return compute_expectation(word.qubits, [(1 - 2 * readout) * PAULI[letter] for letter in word.letters])

    for observable in circuit.observables:
        if isinstance(observable, PauliWord):
            yield measure_word(observable)
        elif isinstance(observable, WeightedSum):
            yield sum(
                factor * measure_word(term)
                for factor, term in zip(observable.coefficients, observable.words, strict=True)
            )
        else:
            for operators in product(projectors, repeat=len(observable.qubits)):
                yield compute_expectation(observable.qubits, operators)


def simulate(circuit, weights, inputs, noise=(), readout=0.0):
    """Return the outputs of `circuit`, shape (samples, outputs), as a differentiable float64 tensor."""
    rows = []
    for sample in inputs:
        outputs = []
        for copy in circuit.iter_copies():
            outputs += simulate_sample(copy, weights, sample, noise, readout)
        rows.append(torch.stack(outputs))
    return torch.stack(rows)


def compute_value_and_gradients(function, weights, inputs, needs_input_gradient=True):
    """Return the outputs of `function`, and the gradients of a fixed weighted sum of them, as NumPy arrays."""
    weights = torch.tensor(weights, requires_grad=True)
    inputs = torch.tensor(inputs, requires_grad=needs_input_gradient)
    leaves = (weights, inputs) if needs_input_gradient else (weights,)
    outputs = function(weights, inputs)
    total = (outputs * torch.arange(1, outputs.numel() + 1).cos().reshape(outputs.shape)).sum()
    gradients = torch.autograd.grad(total + 0 * sum(leaf.abs().sum() for leaf in leaves), leaves)
    return [tensor.detach().numpy() for tensor in (outputs, *gradients)]


def compute_reference(case, noise=(), readout=0.0):
    """Return `compute_value_and_gradients` of the reference simulator for `case`."""
    function = partial(simulate, case.circuit, noise=noise, readout=readout)
    return compute_value_and_gradients(function, case.weights, case.inputs)


def assert_same_function(function, expected_function, case, tolerance=1e-9):
    """Assert that `function` and `expected_function` have equal outputs and gradients on `case`."""
    assert_matches_expected(
        function, compute_value_and_gradients(expected_function, case.weights, case.inputs), case, tolerance
    )


def assert_matches_expected(function, expected, case, tolerance=1e-9):
    """Assert that `compute_value_and_gradients` of `function` on `case` equals `expected`."""
    actual = compute_value_and_gradients(function, case.weights, case.inputs)
    names = "outputs", "weight gradient", "input gradient"
    for name, actual_array, expected_array in zip(names, actual, expected, strict=True):
        np.testing.assert_allclose(actual_array, expected_array, rtol=tolerance, atol=tolerance, err_msg=name)
    # The engine generates a shorter backward pass if the input gradient is not required, as is usual in training.
    _, gradient = compute_value_and_gradients(function, case.weights, case.inputs, needs_input_gradient=False)
    np.testing.assert_allclose(gradient, expected[1], rtol=tolerance, atol=tolerance, err_msg="weight gradient only")
