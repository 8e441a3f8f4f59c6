"""Tests of mid-circuit measurements, weighted sums, `adjoint` and compiled noise against independent simulators."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from pytket.qasm import circuit_from_qasm_str
from qiskit import qasm2, qasm3, transpile
from qiskit_aer import AerSimulator

import qtlc
from qtlc.backends.dispatch import get_backend
from qtlc.cli import main
from qtlc.devices.emulation import run_on_device
from qtlc.ir.circuit import list_gate_names
from qtlc.ir.devices import Channel, NamedDevice, Simulator
from qtlc.ir.gates import GATES
from tests.engine import reference_simulator
from tests.strategies import create_case, generate_cases
from tests.targets.routes import SDKS, run_source

TELEPORT = """model random {
  qubits 3
  ry(input[0]) 0; h 1; cx 1, 2; cx 0, 1; h 0
  if_measured 1 { x 2 }
  if_measured 0 { z 2 }
  reset 0
  measure Z(2), X(2), Z(0)
}"""
POOLING = """model random {
  qubits 4; encode angle(ry)
  for i in 1..2 { conv su4; pool measured }
  measure Z(live), Z(0)
}"""


def create_evaluator(circuit, backend="native", run_on=None):
    return get_backend(backend, run_on).create_evaluator(circuit, torch.float64, np.random.default_rng(0))


def compute_expected_outputs(case):
    return reference_simulator.simulate(case.circuit, torch.tensor(case.weights), torch.tensor(case.inputs)).numpy()


def test_teleportation_moves_the_state():
    inputs = torch.linspace(-3, 3, 7, dtype=torch.float64)[:, None]
    actual = qtlc.QuantumLayer(create_case(TELEPORT).circuit, dtype=torch.float64)(inputs)
    torch.testing.assert_close(
        actual, torch.cat([inputs.cos(), inputs.sin(), torch.ones_like(inputs)], 1), atol=1e-12, rtol=0
    )


@settings(max_examples=60)
@given(generate_cases(max_qubits=4, lowered=True))
def test_deferred_circuit_matches_collapse_in_outputs_and_gradients(case):
    reference_simulator.assert_same_function(
        create_evaluator(case.circuit), partial(reference_simulator.simulate, case.circuit), case
    )


def test_shipped_qcnn_matches_deferred_circuit_without_extra_qubits():
    circuit = qtlc.load(Path(__file__).parents[2] / "specs" / "measured_pooling.qtl").model("qcnn").circuit
    rng = np.random.default_rng(0)
    deferred_circuit = qtlc.deferred(circuit)
    weights = torch.tensor(circuit.draw_initial_weights(rng))
    inputs = torch.tensor(rng.uniform(0, 3, (2, 8)))
    assert circuit.is_dynamic and not deferred_circuit.is_dynamic and deferred_circuit.num_qubits == 8
    torch.testing.assert_close(
        create_evaluator(deferred_circuit)(weights, inputs),
        reference_simulator.simulate(circuit, weights, inputs),
        atol=1e-9,
        rtol=0,
    )


@settings(max_examples=25)
@given(generate_cases(max_qubits=3, batch=1, encoders=("angle", "zz"), fixed=False, lowered=True))
def test_sdk_modules_and_dynamic_qnode_match_reference(case):
    expected = compute_expected_outputs(case)[0]
    for sdk in SDKS:
        np.testing.assert_allclose(run_source(case, sdk), expected, atol=1e-9, err_msg=sdk)
    dynamic = qtlc.to_pennylane(case.circuit, weights=case.weights, inputs=case.inputs[0])
    np.testing.assert_allclose(np.hstack(dynamic.circuit()), expected, atol=1e-9)


@pytest.mark.parametrize("text", [TELEPORT, POOLING], ids=["teleport", "pooling"])
@pytest.mark.parametrize(
    "device", [NamedDevice("heavy-hex", 4000, noisy=False), NamedDevice("H2-1LE", 400)], ids=["Aer", "H2"]
)
def test_dynamic_circuit_on_device_matches_within_shot_noise(text, device):
    if device.name == "H2-1LE":
        pytest.importorskip("pytket_pecos")
    case = create_case(text)
    actual = run_on_device(case.circuit, case.weights, case.inputs, device, seed=0)
    np.testing.assert_allclose(actual, compute_expected_outputs(case), atol=4 / device.shots**0.5)


@pytest.mark.parametrize(("target", "load_program"), [("qasm2", qasm2.loads), ("qasm3", qasm3.loads)])
def test_openqasm_stays_dynamic(target, load_program):
    case = create_case(POOLING.replace("measure Z(live), Z(0)", "measure Z(live)"))
    text = qtlc.to_source(case.circuit, target, weights=case.weights, inputs=case.inputs[0])
    assert text.count("if (") == 3 and (target == "qasm3" or circuit_from_qasm_str(text).n_qubits == 4)
    program = transpile(load_program(text), basis_gates=["u", "cx", "if_else"], optimization_level=0)
    counts = AerSimulator(seed_simulator=0).run(program, shots=4000).result().get_counts()
    mean = sum(count * (1 - 2 * int(outcome[-1])) for outcome, count in counts.items()) / 4000
    assert mean == pytest.approx(compute_expected_outputs(case)[0, 0], abs=4 / 4000**0.5)


def test_compile_emits_dynamic_or_deferred_circuit(working_directory, capsys):
    Path("t.qtl").write_text(TELEPORT)
    for flag, is_dynamic in ([], True), (["--deferred"], False):
        assert main(["compile", "t.qtl", "--to", "qiskit", *flag]) == 0
        assert ("if_test" in capsys.readouterr().out) == is_dynamic
    assert main(["draw", "t.qtl"]) == 0 and "if M=1" in capsys.readouterr().out


def test_shots_estimate_sums_and_measured_circuits():
    case = create_case(TELEPORT.replace("Z(2), X(2)", 'weighted([2, -1], [Z(2), "X2"])'))
    inputs = torch.tensor(case.inputs)
    actual = create_evaluator(case.circuit, run_on=Simulator(40_000))(torch.zeros(0, dtype=torch.float64), inputs)
    assert 0 < (actual[:, :1] - (2 * inputs.cos() - inputs.sin())).abs().max() < 0.05


@pytest.mark.parametrize("name", GATES)
def test_adjoint_inverts_gate_and_compilation_preserves_it(name):
    gate = GATES[name]
    angle_list = ", ".join(f"0.7 * input[{index}]" for index in range(gate.num_angles))
    angles = f"({angle_list})" if angle_list else ""
    call = f"{name}{angles} {', '.join('201'[: gate.num_wires])}"
    preamble = "qubits 3; encode angle(ry); apply rx(1)"
    inverted_case, identity_case, gate_case = (
        create_case(f"model random {{ {preamble}; {gates}; measure paulis(3) }}")
        for gates in (f"{call}; adjoint {{ {call} }}", "x 0; x 0", call)
    )
    np.testing.assert_allclose(
        compute_expected_outputs(inverted_case), compute_expected_outputs(identity_case), atol=1e-12
    )
    compiled = Simulator(compiled=True).lower_circuit(gate_case.circuit)
    assert all(gate_name == "cx" or GATES[gate_name].num_wires == 1 for gate_name in list_gate_names([compiled]))
    reference_simulator.assert_same_function(
        partial(reference_simulator.simulate, compiled),
        partial(reference_simulator.simulate, gate_case.circuit),
        gate_case,
    )


def test_compiled_noise_follows_each_cx():
    """`rzz` compiles to two `cx` gates, and each scales every Pauli word on its qubits by 1 - p."""
    circuit = create_case("model random { qubits 2; ry(input[0]) 0; rzz(0.3) 0, 1; measure Z(0) }").circuit
    device = Simulator(noise=(Channel("cx", "depolarizing", 0.1),), compiled=True)
    inputs = torch.tensor([[0.4]], dtype=torch.float64)
    assert qtlc.QuantumLayer(circuit, dtype=torch.float64, run_on=device)(inputs).item() == pytest.approx(
        0.81 * np.cos(0.4)
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("if_measured 0 { discard 1 }; measure Z(0)", "`if_measured` takes only gates, resets and conditions"),
        ("adjoint { pool zx }; measure Z(0)", "`adjoint` takes only gates"),
        ("adjoint { apply measured, on=pairs }; measure Z(0)", "`adjoint` takes only gates"),
        ("discard 0; reset 0; measure Z(0)", "qubit 0 was discarded"),
        ("measure weighted([1], Z(live))", "1 coefficient for 2 words"),
        ("measure weighted([1], probs([0]))", "only Pauli words can be summed"),
        ("reset 0; measure state", "needs one pure state"),
    ],
)
def test_invalid_statements_raise_spec_error(body, message):
    with pytest.raises(qtlc.SpecError, match=message):
        create_case(f"model random {{ qubits 2; {body} }}")


def test_block_cannot_be_named_reset():
    with pytest.raises(qtlc.SpecError, match="`reset` is a built-in statement"):
        qtlc.loads("block reset(a) { x a }")
