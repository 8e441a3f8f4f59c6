"""Error mitigation and thermal relaxation on the simulator, against Aer and closed forms."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

import qtlc
from qtlc import Channel, Simulator, SpecError
from qtlc.backends.dispatch import get_backend
from qtlc.ir.folding import fold_circuit
from qtlc.ir.mitigation import format_mitigation, plan_mitigation
from qtlc.ir.records import from_json, to_json

NOISE = (Channel("two_qubit", "depolarizing", 0.02), Channel("one_qubit", "amplitude_damping", 0.01))
BODIES = {
    "static": "qubits 3; encode angle(ry); weights w[3]; crx(w[0]) 0, 1; rot(w[1], w[2], 0.3) 1; s 1; cx 1, 2; "
    'measure X(1), "Z0 Z2", weighted([0.5, 2], [Z(1), "Y1 X2"]), probs([2, 0])',
    "dynamic": "qubits 2; encode angle(ry); weights w[2]; rxx(w[0]) 0, 1; if_measured 0 { ry(w[1]) 1 }; reset 0; "
    "cx 1, 0; measure Z(0), X(1)",
    "amplitude": "qubits 2; encode amplitude; weights w[1]; ry(w[0]) 0; cx 0, 1; measure Z(1)",
}


def load_circuit(body):
    return qtlc.loads(f"model m {{ {body} }}").model("m").circuit


def load_device(text, body=BODIES["static"]):
    source = f"data d = digits(classes=[0, 1])\nmodel m {{ dense 3; {body}; head linear }}\nstudy s {{ start m; train d, device={text} }}"
    study = qtlc.loads(source).study("s")
    return next(study.iter_device_steps())[1].device


def evaluate(circuit, simulator=None, copy_count=1):
    """Return the outputs at seeded weights and inputs, and the gradients of their mean, over identical samples."""
    rng = np.random.default_rng(0)
    weights = torch.tensor(rng.normal(size=circuit.num_weights), requires_grad=True)
    inputs = torch.tensor(rng.normal(size=(1, circuit.num_inputs))).repeat(copy_count, 1)
    outputs = get_backend("native", simulator).create_evaluator(circuit, torch.float64, rng)(weights, inputs)
    (gradient,) = torch.autograd.grad(outputs.mean(), weights)
    return outputs.numpy(force=True), gradient.numpy()


@pytest.mark.parametrize("name", BODIES)
def test_folding_preserves_noise_free_outputs(name):
    circuit = load_circuit(BODIES[name])
    np.testing.assert_allclose(evaluate(fold_circuit(circuit, 3))[0], evaluate(circuit)[0], atol=1e-12)


def test_exact_readout_correction_restores_outputs_and_gradients():
    circuit = load_circuit(BODIES["static"])
    corrected = evaluate(circuit, Simulator(noise=NOISE, readout=0.1, mitigation="readout"))
    for actual, expected in zip(corrected, evaluate(circuit, Simulator(noise=NOISE)), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_extrapolation_matches_closed_form():
    circuit = load_circuit("qubits 1; weights w; ry(w) 0; measure Z(0)")
    simulator = Simulator(noise=(Channel("ry", "depolarizing", 0.1),), mitigation="zne(scales=[1, 3, 5])")
    factor = (15 * 0.9 - 10 * 0.9**3 + 3 * 0.9**5) / 8
    for actual, ideal in zip(evaluate(circuit, simulator), evaluate(circuit), strict=True):
        np.testing.assert_allclose(actual, factor * ideal, atol=1e-12)


@pytest.mark.parametrize("name", BODIES)
def test_sampled_mitigation_estimates_noise_free_outputs_and_gradients(name):
    circuit = load_circuit(BODIES[name])
    readout = 0.0 if name == "dynamic" else 0.05  # the error of a mid-circuit measurement cannot be corrected
    raw = Simulator(shots=10**8, noise=NOISE, readout=readout, compiled=name == "amplitude")
    mitigated = replace(raw, mitigation="readout, zne(scales=[1, 3, 5])")
    for ideal, noisy, actual in zip(*(evaluate(circuit, device) for device in (None, raw, mitigated)), strict=True):
        assert np.abs(actual - ideal).max() < max(np.abs(noisy - ideal).max() / 10, 5e-4)
    np.testing.assert_allclose(
        evaluate(circuit, mitigated)[0], evaluate(circuit, mitigated.remove_shots())[0], atol=3e-3
    )


def test_variance_follows_from_the_divided_shots():
    circuit = load_circuit("qubits 1; weights w; h 0; rz(w) 0; measure Z(0)")
    outputs, _ = evaluate(circuit, Simulator(shots=1000, mitigation="readout(0.3), zne([1, 3, 5])"), copy_count=4000)
    assert outputs.std() == pytest.approx(3.5 / 700**0.5, rel=0.05)  # the coefficients' magnitudes add up to 3.5


@pytest.mark.parametrize("text", ["readout", "zne", "readout(calibration=0.25), zne(scales=[1, 3, 5, 7], degree=2)"])
def test_plan_spends_exactly_the_stated_shots(text):
    methods = Simulator(mitigation=text).mitigation
    for shots in [*range(40, 140), 10**9]:
        plan = plan_mitigation(methods, shots)
        assert sum(plan.shots_by_scale) + 2 * plan.calibration_shots == shots
        assert min(plan.shots_by_scale) >= 1
    assert Simulator(mitigation=format_mitigation(methods)).mitigation == methods


def test_spec_and_python_describe_the_same_device():
    device = load_device("simulator(shots=100, mitigation=[zne(scales=[5, 1, 3]), readout])")
    assert device == Simulator(100, mitigation=[qtlc.ReadoutCorrection(), qtlc.ZeroNoiseExtrapolation((1, 3, 5))])
    assert from_json(to_json(device)) == device
    assert load_device("simulator(shots=100, mitigation=none)") == Simulator(100)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("shots=2, mitigation=zne(scales=[1, 3, 5])", "too few for the 3 circuits.*`shots=3` or more"),
        ("shots=10, mitigation=readout", "too few for the 3 circuits"),
        ("readout=0.5, mitigation=readout", "singular"),
        ("shots=100, readout=0.4, mitigation=readout", "can give a singular"),
        ("mitigation=zne(scales=[1, 2])", r"odd integers from 1 to 99, not \[1, 2\]"),
        ("mitigation=zne(scales=[1, 3, 3])", "distinct"),
        ("mitigation=zne(degree=2)", "`degree` from 1 to 1"),
        ("mitigation=[zne, zne]", "more than once"),
        ("noise=[s: dephasing(0.1)], mitigation=zne", "give `sdg` the same channels"),
        ("noise=[cx: thermal_relaxation(t1=1, t2=3, duration=0.1)]", "above twice its `t1`"),
    ],
)
def test_impossible_request_is_rejected_when_the_spec_loads(arguments, message):
    with pytest.raises(SpecError, match=f"(?s){message}") as error:
        load_device(f"simulator({arguments})")
    assert error.value.diagnostics[0].span.line == 3


@pytest.mark.parametrize("text", ["zen", "zne(scale=3)", "zne(scales=open('x'))", "zne(", "readout('a')", 3])
def test_invalid_python_argument_is_rejected(text):
    with pytest.raises(SpecError):
        Simulator(mitigation=text)


def test_layer_may_be_called_readout():
    spec = qtlc.loads(
        "data d = digits(classes=[0, 1])\nmodel m { layer readout { dense 2 }; head linear }\n"
        "study s { let frozen = [readout]; start m; freeze frozen; train d }"
    )
    assert spec.study("s").cells[0].steps[1].selectors[0].name == "readout"


def test_mitigated_layer_survives_pickling():
    simulator = Simulator(noise=NOISE, readout=0.05, mitigation="readout, zne")
    layer = qtlc.QuantumLayer(load_circuit(BODIES["static"]), run_on=simulator)
    inputs = torch.ones(2, 3)
    torch.testing.assert_close(pickle.loads(pickle.dumps(layer))(inputs), layer(inputs))


@pytest.mark.parametrize("t2", [20.0, 80.0])
def test_thermal_relaxation_matches_aer(t2):
    from qiskit import QuantumCircuit
    from qiskit.quantum_info import Pauli
    from qiskit_aer import AerSimulator
    from qiskit_aer.noise import thermal_relaxation_error

    body = 'qubits 3; encode angle(ry); weights w; ry(w) 0; cx 0, 1; cx 1, 2; measure Z(2), "X0 X1", X(2)'
    channels = f"[ry: thermal_relaxation(50, {t2}, 3), two_qubit: thermal_relaxation(t1=50, t2={t2}, duration=9)]"
    outputs, _ = evaluate(load_circuit(body), load_device(f"simulator(noise={channels})", body))

    weight, *inputs = np.random.default_rng(0).normal(size=4)
    reference = QuantumCircuit(3)
    for qubit, angle in [*enumerate(inputs), (0, weight)]:
        reference.ry(angle, qubit)
        reference.append(thermal_relaxation_error(50, t2, 3), [qubit])
    for pair in [(0, 1), (1, 2)]:
        reference.cx(*pair)
        for qubit in pair:
            reference.append(thermal_relaxation_error(50, t2, 9), [qubit])
    reference.save_density_matrix()
    state = AerSimulator(method="density_matrix").run(reference).result().data()["density_matrix"]
    expected = [state.expectation_value(Pauli(label)).real for label in ("ZII", "IXX", "XII")]
    np.testing.assert_allclose(outputs[0], expected, atol=1e-9)


def test_mitigated_gradients_of_a_deep_circuit_match_noise_free_ones():
    """The circuit has enough angles for the engine to compute all weight shifts from one Jacobian."""
    circuit = load_circuit("qubits 4; encode angle(ry); for i in 1..2 { conv su4; pool zx }; measure Z(live)")
    noise = (Channel("two_qubit", "depolarizing", 0.005),)
    gradients = []
    for simulator in (None, Simulator(10**9, noise, 0.02, mitigation="readout, zne(scales=[1, 3, 5])")):
        torch.manual_seed(0)
        layer = qtlc.QuantumLayer(circuit, run_on=simulator)
        inputs = torch.linspace(-1, 2, 8).reshape(2, 4).requires_grad_()
        weight_gradient, input_gradient = torch.autograd.grad(layer(inputs).sum(), [layer.weights, inputs])
        gradients.append(torch.cat([weight_gradient, input_gradient.flatten()]))
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=0)
