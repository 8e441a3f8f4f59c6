"""Tests every gate of the gate table in every target and back end."""

import numpy as np
import pytest
import torch
from scipy.linalg import expm

from qtlc.drawing.formats import draw
from qtlc.ir.angles import Weight, evaluate_angle
from qtlc.ir.circuit import Circuit, Operation, WeightInfo
from qtlc.ir.gates import GATES, TARGETS
from qtlc.ir.observables import PauliWord
from tests.strategies import CircuitCase
from tests.targets.routes import ROUTES, SDKS, build_pauli_matrix, create_sdk_evaluator, measure_state, run_native

ANGLES = np.array([6.9, -2.2, 3.7])  # 6.9 exceeds 2π, which is not a period of a controlled rotation


def build_unitary(name, angles, wires, qubit_count):
    """Build the gate's matrix on `qubit_count` qubits from its rotations, by the matrix exponential."""
    matrix = np.eye(2**qubit_count)
    for rotation in GATES[name].rotations:
        paulis = dict(zip(wires, rotation.word, strict=True))
        angle = rotation.scale * (1 if rotation.angle is None else angles[rotation.angle])
        matrix = expm(-0.5j * angle * build_pauli_matrix(paulis.get(q, "I") for q in range(qubit_count))) @ matrix
    return matrix


def create_gate_case(name):
    """Apply the gate `name` to permuted wires of an asymmetric state, and measure Pauli words on all qubits."""
    gate = GATES[name]
    preparation = [Operation("u3", (q,), (0.4 + q, 1.1 - q, 0.3)) for q in range(3)] + [
        Operation("rzz", (0, 2), (0.7,))
    ]
    operation = Operation(name, (2, 0, 1)[: gate.num_wires], tuple(map(Weight, range(gate.num_angles))))
    words = [PauliWord((q,), a) for q in range(3) for a in "XYZ"] + [PauliWord((0, 1, 2), w) for w in ("XYZ", "YXX")]
    circuit = Circuit(3, 0, (*preparation, operation), tuple(words), (WeightInfo(),) * gate.num_angles)
    return CircuitCase(name, 0, circuit, ANGLES[: gate.num_angles], np.zeros((1, 0)))


def compute_expected_outputs(case, weights):
    state = np.eye(8)[0]
    for gate in case.circuit.iter_gates():
        angles = [evaluate_angle(angle, lambda weight: weights[weight.index]) for angle in gate.angles]
        state = build_unitary(gate.name, angles, gate.wires, 3) @ state
    return measure_state(state, case.circuit)


@pytest.mark.parametrize("name", GATES)
def test_gate_matches_matrix_exponential_on_every_route(name):
    case = create_gate_case(name)
    expected = compute_expected_outputs(case, case.weights)
    np.testing.assert_allclose(run_native(case)[0], expected, atol=1e-9)
    for route, target in ROUTES:
        np.testing.assert_allclose(route(case, target), expected, atol=1e-9, err_msg=f"{route.__name__}: {target}")
    assert "weights" in draw(case.circuit)


@pytest.mark.parametrize("name", [name for name, gate in GATES.items() if gate.num_angles])
def test_gate_gradient_matches_finite_differences_in_every_sdk(name):
    case = create_gate_case(name)
    steps = 1e-5 * np.eye(len(case.weights))
    derivatives = [
        (compute_expected_outputs(case, case.weights + step) - compute_expected_outputs(case, case.weights - step))
        / 2e-5
        for step in steps
    ]
    for sdk in SDKS:
        weights = torch.tensor(case.weights, requires_grad=True)
        scales = torch.arange(1.0, 12.0, dtype=torch.float64)
        (create_sdk_evaluator(case.circuit, sdk, torch.float64)(weights, torch.zeros(1, 0)) @ scales).backward()
        np.testing.assert_allclose(weights.grad, np.array(derivatives) @ scales.numpy(), atol=1e-7, err_msg=sdk)


@pytest.mark.parametrize("name", GATES)
def test_decomposition_exists_when_required_and_matches_unitary(name):
    gate = GATES[name]
    is_entangling = gate.num_wires > 1 and name != "cx"
    assert bool(gate.decomposition) == (set(gate.target_names) != set(TARGETS) or gate.num_angles > 1 or is_entangling)
    unitary = product = build_unitary(name, ANGLES, range(gate.num_wires), gate.num_wires)
    for operation in reversed(gate.decomposition):
        angles = [evaluate_angle(angle, lambda parameter: ANGLES[parameter.index]) for angle in operation.angles]
        product = build_unitary(operation.gate, angles, operation.wires, gate.num_wires).conj().T @ product
    assert not gate.decomposition or abs(np.trace(product)) == pytest.approx(len(unitary))
