"""Tests of routing, and of the simulator's noise model from a device's calibration, against Aer."""

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.quantum_info import Pauli
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel

import qtlc
from qtlc.backends.dispatch import get_backend
from qtlc.devices.catalogue import load_fake_backend
from qtlc.devices.emulation import run_on_device
from qtlc.devices.vendors import create_emulator
from qtlc.ir.devices import NamedDevice, Simulator
from qtlc.targets.binding import bind_values
from tests.engine import reference_simulator
from tests.strategies import create_case

TRIANGLE = 'qubits 3; encode angle(ry); apply crx, on=ring; swap 0, 2; rot(0.3, 1, 2) 1; measure bloch(0), "Y1 Z2"'
DYNAMIC = """qubits 3; encode angle(ry); apply cry, on=ring
  if_measured 0 { cx 1, 2; if_measured 1, outcome=0 { reset 0; rx(input[0]) 2 } }; measure X(1), Z(0), Z(2)"""
AMPLITUDES = "qubits 3; encode amplitude; fixed draw { apply rx }; measure probs([2, 0])"


def create_body_case(body):
    return create_case(f"model random {{ {body} }}")


def create_evaluator(circuit, run_on=None):
    return get_backend("native", run_on).create_evaluator(circuit, torch.float64, np.random.default_rng(0))


def evaluate_case(case, run_on=None):
    return create_evaluator(case.circuit, run_on)(torch.tensor(case.weights), torch.tensor(case.inputs)).numpy()


@pytest.mark.parametrize(
    ("body", "name"),
    [
        (TRIANGLE, "fake_sherbrooke"),
        (TRIANGLE, "fake_burlington"),
        (TRIANGLE, "H2-1"),
        (DYNAMIC, "heavy-hex"),
        (DYNAMIC, "H2-1"),
    ],
    ids=["ecr", "u2", "rzz", "dynamic cz", "dynamic rzz"],
)
def test_routing_preserves_outputs_and_gradients(body, name):
    case = create_body_case(body)
    routed = create_emulator(case.circuit, NamedDevice(name)).route_circuit(case.circuit)
    reference_simulator.assert_same_function(create_evaluator(routed.circuit), create_evaluator(case.circuit), case)


def test_calibrated_noise_matches_aer_density_matrix():
    case = create_body_case(TRIANGLE)
    device = NamedDevice("fake_manila")
    backend = load_fake_backend(device)
    routed = create_emulator(case.circuit, device).route_circuit(case.circuit)
    program = QuantumCircuit(backend.num_qubits)
    for gate in bind_values(routed.circuit, case.weights, case.inputs[0]).operations:
        getattr(program, gate.name)(*gate.angles, *(routed.physical_qubits[wire] for wire in gate.wires))
    program.save_density_matrix()
    simulator = AerSimulator(method="density_matrix", noise_model=NoiseModel.from_backend(backend))
    state = simulator.run(program).result().data()["density_matrix"]
    expected = []
    for word in case.circuit.observables:
        qubits = [routed.physical_qubits[qubit] for qubit in word.qubits]
        attenuation = np.prod([1 - 2 * backend.target["measure"][qubit,].error for qubit in qubits])
        expected.append(attenuation * state.expectation_value(Pauli(word.letters[::-1]), qubits).real)
    run_on = Simulator(calibration="fake_manila")
    np.testing.assert_allclose(evaluate_case(case, run_on)[0], expected, atol=1e-9)
    arguments = [torch.tensor(array, requires_grad=True) for array in (case.weights, case.inputs)]
    assert torch.autograd.gradcheck(create_evaluator(case.circuit, run_on), arguments)


@pytest.mark.parametrize("body", [TRIANGLE, AMPLITUDES], ids=["angles", "amplitudes"])
def test_mitigation_reduces_the_error_on_the_emulator_and_the_calibrated_simulator(body):
    case = create_body_case(body)
    exact = evaluate_case(case)

    def compute_error(outputs):
        return np.sqrt(np.mean((outputs - exact) ** 2))

    for run in (
        lambda mitigation: evaluate_case(case, Simulator(calibration="fake_manila", mitigation=mitigation)),
        lambda mitigation: run_on_device(
            case.circuit, case.weights, case.inputs, NamedDevice("fake_manila", 200_000, mitigation=mitigation), 0
        ),
    ):
        assert compute_error(run("readout, zne")) < compute_error(run(())) / 3


def test_singular_readout_is_rejected_before_any_circuit_runs(monkeypatch):
    case = create_body_case("qubits 5; encode angle(rx); measure Z(live)")
    device = NamedDevice("fake_manila", mitigation="readout")
    monkeypatch.setattr(load_fake_backend(device).target["measure"][3,], "error", 0.5)
    monkeypatch.setattr(AerSimulator, "run", None)
    with pytest.raises(qtlc.SpecError, match="singular"):
        run_on_device(case.circuit, case.weights, case.inputs, device, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ('calibration="fake_manila", readout=0.1', "cannot be combined"),
        ('calibration=device("fake_manila", shots=5)', "have no effect"),
        ("calibration=simulator()", "takes a named device"),
    ],
)
def test_conflicting_calibration_arguments_are_rejected(arguments, message):
    study = f"study s {{ start m; train d, device=simulator({arguments}) }}"
    with pytest.raises(qtlc.SpecError, match=message):
        qtlc.loads(
            f"data d = digits()\nmodel m {{ features pca(4); qubits 4; encode angle(ry); measure Z(0); head linear }}\n{study}"
        )


@pytest.mark.parametrize("name", ["ibm_fez", "H2-1LE"])
def test_device_without_calibration_is_rejected(name):
    with pytest.raises(qtlc.SpecError, match="no calibration"):
        evaluate_case(create_body_case(TRIANGLE), Simulator(calibration=name))
