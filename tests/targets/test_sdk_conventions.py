"""Tests of SDK conventions that could silently give wrong results. Each expected value is a closed form."""

import json
from dataclasses import replace
from math import cos, pi, sin

import numpy as np
import pytest
import pytket
import torch
from qiskit import qasm2

from qtlc.devices.emulation import run_on_device
from qtlc.devices.measurement_circuits import iterate_measurement_circuits
from qtlc.devices.vendors import create_emulator
from qtlc.diagnostics import UserError
from qtlc.ir.devices import NamedDevice
from qtlc.targets import to_pennylane, to_pytket, to_qiskit, to_source
from tests.strategies import create_case
from tests.targets.routes import (
    IMPORTERS,
    ROUTES,
    SDKS,
    create_sdk_evaluator,
    execute_source,
    run_reimported_qasm,
    run_source,
    run_symbolic_objects,
)

NOISELESS_HEAVY_HEX = NamedDevice("heavy-hex", shots=2000, noisy=False)


def create_case_with_values(body, weights=(), inputs=()):
    random_case = create_case(f"model random {{ {body} }}")
    return replace(random_case, weights=np.array(weights, dtype=float), inputs=np.array([inputs], dtype=float))


def sample_on_device(case, device, sample_count=1):
    return run_on_device(case.circuit, case.weights, case.inputs.repeat(sample_count, axis=0), device, seed=0)


def assert_on_every_route(case, expected):
    for route, target in ROUTES:
        np.testing.assert_allclose(route(case, target), expected, atol=1e-9, err_msg=f"{route.__name__}: {target}")


@pytest.mark.parametrize(("gate", "basis"), [("crx", "h 1; s 1"), ("cry", "h 1"), ("crz", "h 1"), ("cp", "h 1")])
def test_aer_runs_controlled_rotation_at_bound_angle(gate, basis):
    pauli = "Y" if gate == "crx" else "X"
    circuit_case = create_case_with_values(
        f"qubits 2; weights t[1]; x 0; {basis}; {gate}(t[0]) 0, 1; measure {pauli}([1])", [2.5]
    )
    assert sample_on_device(circuit_case, NOISELESS_HEAVY_HEX)[0] == pytest.approx([cos(2.5)], abs=0.06)


@pytest.mark.parametrize("sdk", SDKS)
def test_parameters_bind_by_name_not_alphabetically(sdk):
    weights = np.arange(12) ** 2 / 50
    gates = "; ".join(f"ry({i + 1} * t[{i}]) 0" for i in range(12))
    circuit_case = create_case_with_values(
        f"qubits 1; encode angle(ry); weights t[12]; {gates}; measure Z(live)", weights, [0.7]
    )
    assert run_symbolic_objects(circuit_case, sdk) == pytest.approx([cos(0.7 + weights @ np.arange(1, 13))])


@pytest.mark.parametrize("importer", IMPORTERS)
def test_qasm_gate_preserves_order_of_twelve_angles(importer):
    gates = "; ".join(f"ry({i + 1} * t[{i}]) a" for i in range(12))
    text = (
        f"block many(a) {{ weights t[12]; {gates} }}\nmodel random {{ qubits 1; apply many, on=each; measure Z(live) }}"
    )
    circuit_case = create_case(text)
    assert run_reimported_qasm(circuit_case, importer) == pytest.approx([cos(circuit_case.weights @ np.arange(1, 13))])


def test_shot_estimates_are_discrete():
    estimates = sample_on_device(
        create_case_with_values("qubits 1; h 0; measure Z(live)"),
        replace(NOISELESS_HEAVY_HEX, shots=4),
        sample_count=30,
    )
    assert set(estimates.ravel()) <= {-1, -0.5, 0, 0.5, 1}


def test_readout_error_applies_to_circuit_without_gates():
    idle_case = create_case_with_values("qubits 4; measure Z(live)")
    device = replace(NOISELESS_HEAVY_HEX, shots=20_000)
    assert (sample_on_device(idle_case, device) == 1).all()
    assert 0.98 < sample_on_device(idle_case, replace(device, noisy=True)).mean() < 1


def test_equal_samples_get_independent_reproducible_shots(noiseless_device):
    superposition_case = create_case_with_values("qubits 1; h 0; measure Z(live)")
    estimates = sample_on_device(superposition_case, replace(noiseless_device, shots=400), sample_count=8)
    assert len(set(estimates.ravel())) > 4
    assert (
        estimates == sample_on_device(superposition_case, replace(noiseless_device, shots=400), sample_count=8)
    ).all()


def test_measurements_follow_qubits_that_are_idle_renumbered_or_swapped(noiseless_device):
    permuted_case = create_case_with_values(
        "qubits 6; x 1; cx 1, 2; swap 1, 5; x 2; swap 2, 3; measure Z([5, 1, 4, 3]), probs([5, 3])"
    )
    assert sample_on_device(permuted_case, replace(noiseless_device, shots=20))[0].tolist() == [-1, 1, 1, 1, 0, 0, 1, 0]


def test_qasm_keeps_a_final_swap():
    assert_on_every_route(create_case_with_values("qubits 3; x 0; swap 0, 2; measure Z(live)"), [1, 1, -1])


def test_pytket_symbols_avoid_sympy_constants_and_survive_json():
    circuit_case = create_case_with_values(
        "qubits 1; weights E[1]; weights I[1]; ry(E[0] + 2 * I[0]) 0; measure Z(live)", [0.3, 0.5]
    )
    compiled = to_pytket(circuit_case.circuit)
    restored = pytket.Circuit.from_dict(json.loads(json.dumps(compiled.circuit.to_dict())))
    assert sorted(map(str, restored.free_symbols())) == ["w_0", "w_1"]
    restored.symbol_substitution(dict(zip(compiled.weights, [0.3, 0.5], strict=True)))
    assert compiled.observables[0].state_expectation(restored.get_statevector()) == pytest.approx(cos(1.3))


@pytest.mark.parametrize(
    ("gate", "phase"),
    [
        ("crx(2 * pi)", pi),
        ("cry(2 * pi)", pi),
        ("crz(2 * pi)", pi),
        ("crz(4 * pi)", 0),
        ("crz(1.2)", -0.6),
        ("cp(1.2)", 0),
        ("crot(0.5, 0, 0.7)", -0.6),
        ("cu3(0, 0.5, 0.7)", 0),
    ],
)
def test_controlled_gate_kicks_phase_back_to_control(gate, phase):
    assert_on_every_route(
        create_case_with_values(f'qubits 2; h 0; {gate} 0, 1; measure "X0", "Y0"'), [cos(phase), sin(phase)]
    )


def test_idle_qubits_are_kept():
    idle_case = create_case_with_values("qubits 4; x 2; measure probs([0, 2]), Z([3])")
    assert_on_every_route(idle_case, [0, 1, 0, 0, 1])
    assert to_pennylane(idle_case.circuit).circuit.device.wires.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("sdk", SDKS)
def test_zero_amplitude_vector_raises_error(sdk):
    zero_case = create_case_with_values("qubits 2; encode amplitude; measure Z(live)", inputs=[0, 0, 0, 0])
    with pytest.raises(UserError, match="all zeros"):
        create_sdk_evaluator(zero_case.circuit, sdk)(torch.zeros(0), torch.tensor([[1.0, 0, 0, 0], [0, 0, 0, 0]]))
    with pytest.raises(ValueError, match="not a quantum state"):
        run_source(zero_case, sdk)


@pytest.mark.parametrize("sdk", SDKS)
def test_amplitudes_normalised_in_single_precision_are_accepted(sdk):
    circuit = create_case_with_values("qubits 3; encode amplitude; measure probs(live)").circuit
    inputs = np.linspace(0.1, 0.9, 8, dtype=np.float32)
    inputs /= np.linalg.norm(inputs) * np.float32(1 + 3e-7)
    assert abs(np.linalg.norm(inputs.astype(float)) - 1) > 1e-8
    np.testing.assert_allclose(execute_source(to_source(circuit, sdk))["run"](inputs, []), inputs**2, atol=1e-6)


def test_qubit_0_is_the_high_bit_of_amplitudes_probabilities_and_labels():
    basis_state_case = create_case_with_values(
        'qubits 3; encode amplitude; measure probs([0, 1]), "Z0", "Z2"', inputs=np.eye(8)[0b011]
    )
    assert_on_every_route(basis_state_case, [0, 1, 0, 0, 1, -1])
    observables = to_qiskit(basis_state_case.circuit, inputs=basis_state_case.inputs[0]).observables
    assert observables[0] == [1, 0]
    assert [pauli.paulis[0].to_label() for pauli in observables[1:]] == ["IIZ", "ZII"]


def test_qubit_0_is_the_high_bit_of_counts(noiseless_device):
    basis_state_case = create_case_with_values(
        "qubits 3; encode amplitude; measure probs(live)", inputs=np.eye(8)[0b011]
    )
    assert sample_on_device(basis_state_case, replace(noiseless_device, shots=10))[0].argmax() == 0b011


def test_pytket_takes_half_turns():
    circuit_case = create_case_with_values("qubits 1; rx(pi / 2) 0; ry(0.3) 0; measure Z(live)")
    half_turns = [command.op.params[0] for command in to_pytket(circuit_case.circuit).circuit.get_commands()]
    assert half_turns == pytest.approx([0.5, 0.3 / pi])


def test_qasm2_loads_without_the_legacy_instructions():
    circuit = create_case_with_values("qubits 2; encode angle(ry); pool zx; measure Z(live)").circuit
    text = to_source(circuit, "qasm2", inputs=[1, 2], weights=[3, 4])
    for instructions in ((), qasm2.LEGACY_CUSTOM_INSTRUCTIONS):
        assert qasm2.loads(text, custom_instructions=instructions).count_ops() == {"ry": 2, "zx": 1, "measure": 1}


def test_more_than_32_qubits_can_be_measured_for_quantinuum():
    wide_case = create_case_with_values("qubits 40; apply h, on=each; measure Z(live)")
    (measurement_circuit,) = iterate_measurement_circuits(wide_case.circuit, wide_case.weights, wide_case.inputs)
    assert create_emulator(wide_case.circuit, NamedDevice("H2-1")).compile_circuit(measurement_circuit).n_bits == 40


@pytest.mark.parametrize("encoding", ["ry(2 * acos(0.6)) 0", "encode amplitude"])
def test_pytket_simulates_more_than_11_qubits(encoding):
    inputs = 3 * np.eye(1, 4096)[0] + 4 * np.eye(1, 4096, 2048)[0] if "encode" in encoding else []
    wide_case = create_case_with_values(
        f'qubits 12; {encoding}; cx 0, 11; cx 11, 5; measure probs([5, 1]), "X0 X5 X11"', inputs=inputs
    )
    assert run_source(wide_case, "pytket") == pytest.approx([0.36, 0, 0.64, 0, 0.96])


@pytest.mark.parametrize("gate", ["u3(t[0], 0.4, input[0]) 1", "rot(0.4, t[0], input[0]) 1", "crot(0.4, t[0], 1) 0, 1"])
def test_pennylane_trains_a_gate_whose_angles_are_partly_constant(gate):
    weights = torch.tensor([0.9], dtype=torch.float64, requires_grad=True)
    circuit = create_case_with_values(f"qubits 2; weights t[1]; x 0; rz(input[0]) 0; {gate}; measure Z([1])").circuit
    create_sdk_evaluator(circuit, "pennylane", torch.float64)(weights, torch.ones(2, 1)).mean().backward()
    assert weights.grad.item() == pytest.approx(-sin(0.9))


@pytest.mark.parametrize(
    ("angle", "value"),
    [
        ("t[0] * t[1]", 1.0),
        ("t[0] / t[1]", 0.25),
        ("1 / t[1] - t[0]", 0),
        ("1 - 2 * t[0] + t[1] / 4", 0.5),
        ("t[1]", 2),
    ],
)
def test_block_with_nonlinear_angles_matches_on_every_route(angle, value):
    block = f"block rotate(a) {{ weights t[2]; ry({angle}) a }}"
    circuit_case = create_case(f"{block}\nmodel random {{ qubits 1; apply rotate, on=each; measure Z(live) }}")
    assert_on_every_route(replace(circuit_case, weights=np.array([0.5, 2.0])), [cos(value)])
