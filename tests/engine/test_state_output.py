"""`measure state` on the rotation plan, against the reference simulator and against the state plan."""

import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from qtlc.engine import estimate_circuit_cost
from qtlc.ir.gates import GATES
from qtlc.ir.observables import PauliWord
from tests.engine.functions import create_native_circuit, create_torch_function
from tests.engine.reference_simulator import PAULI_WORDS, assert_matches_expected, compute_value_and_gradients, simulate
from tests.engine.test_rotations import CLIFFORDS
from tests.strategies import create_case

ENCODINGS = ("angle(ry)", "angle(rx)", "zz", "amplitude", "state")


def create_state_case(seed, qubit_count, encoding, gate_names, batch_size):
    generator = random.Random(seed)
    statements = []
    for name in generator.choices(gate_names, k=generator.randint(0, 25)):
        angles = ", ".join(generator.choices(["t[0]", "t[1]", "0.4", "pi / 2", "-3 * pi"], k=GATES[name].num_angles))
        wires = ", ".join(map(str, generator.sample(range(qubit_count), GATES[name].num_wires)))
        statements.append(f"{name}({angles}) {wires}" if angles else f"{name} {wires}")
    body = "; ".join([f"qubits {qubit_count}", f"encode {encoding}", "weights t[2]", *statements, "measure state"])
    return create_case(f"model random {{ {body} }}", seed, batch_size)


@settings(max_examples=40)
@given(
    st.integers(0, 9999),
    st.integers(3, 8),
    st.sampled_from(ENCODINGS),
    st.sampled_from([tuple(GATES), (*CLIFFORDS, "ry", "rz"), ("h", "cx", "ry")]),
    st.sampled_from([1, 19]),
)
def test_rotation_plan_outputs_the_state_with_the_phase_of_the_state_plan(
    seed, qubit_count, encoding, gates, batch_size
):
    case = create_state_case(seed, qubit_count, encoding, gates, batch_size)
    expected = compute_value_and_gradients(create_native_circuit(case, "state"), case.weights, case.inputs)
    for create_function in create_native_circuit, create_torch_function:
        assert_matches_expected(create_function(case, "rotations"), expected, case)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_output_state_has_the_pauli_expectations_of_the_reference(encoding):
    case = create_state_case(0, 3, encoding, tuple(GATES), batch_size=1)
    weights = torch.tensor(case.weights)
    inputs = torch.tensor(case.inputs)
    state = torch.view_as_complex(create_native_circuit(case, "rotations")(weights, inputs).reshape(-1, 2))
    words = [word for word in PAULI_WORDS if len(word) == 3]
    circuit = case.circuit.replace_observables(tuple(PauliWord((0, 1, 2), word) for word in words))
    actual = [torch.vdot(state, PAULI_WORDS[word] @ state).real for word in words]
    np.testing.assert_allclose(actual, simulate(circuit, weights, inputs)[0], atol=1e-9)


@pytest.mark.parametrize(
    ("body", "lowering"),
    [("encode zz; apply ry", "rotations"), ("encode angle(ry); conv su4; conv su4; conv su4", "state")],
)
def test_planner_selects_the_cheaper_state_vector_plan(body, lowering):
    circuit = create_case(f"model random {{ qubits 11; {body}; measure state }}").circuit
    assert estimate_circuit_cost(circuit).lowering == lowering
    assert estimate_circuit_cost(circuit, on_gpu=True).lowering == "state"
