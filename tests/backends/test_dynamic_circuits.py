"""Tests of nested conditions, conditional resets, noise on dynamic circuits and long circuits with `reset`."""

from functools import reduce

import numpy as np
import pytest
import torch
from pytket.qasm import circuit_from_qasm_str
from qiskit import QuantumCircuit, qasm2, qasm3, transpile
from qiskit.quantum_info import Kraus, Operator, Pauli, SuperOp
from qiskit_aer import AerSimulator
from qiskit_aer.noise import amplitude_damping_error, depolarizing_error

import qtlc
from qtlc.backends.dispatch import get_backend
from qtlc.devices.emulation import estimate_device_cost, run_on_device
from qtlc.devices.vendors import create_emulator
from qtlc.engine import NativeCircuit
from qtlc.ir.angles import Input, evaluate_angle
from qtlc.ir.circuit import Conditional, Reset
from qtlc.ir.devices import Channel, NamedDevice, Simulator
from tests.engine import reference_simulator
from tests.strategies import create_case
from tests.targets.routes import SDKS, run_source

BODIES = {
    "plain": "if_measured 0, outcome=0 { crx(w[0]) 1, 2; ry(input[1]) 1 }; reset 1; if_measured 2 { rx(w[1]) 0 }",
    "conditional_reset": "if_measured 1, outcome=0 { ry(w[0]) 0; reset 2; cx 0, 2; rx(w[1]) 2 }",
    "measured_qubit": "if_measured 0 { rx(w[0]) 0; cx 0, 1 }; if_measured 1, outcome=0 { reset 1; ry(w[1]) 1 }",
    "nested": "if_measured 0 { h 1; if_measured 1, outcome=0 { rx(w[0]) 2; if_measured 2 { ry(w[1]) 0 } }; h 1 }",
}
NOISE = (Channel("two_qubit", "depolarizing", 0.1), Channel("one_qubit", "amplitude_damping", 0.07))
READOUT_ERROR = 0.04


def create_dynamic_case(name, observables='bloch(live), "Z0 X1 Y2"'):
    preparation = "qubits 3; weights w[2]; encode angle(ry); cx 0, 1; rx(0.7) 1; cry(1.1) 1, 2"
    return create_case(f"model random {{ {preparation}; {BODIES[name]}; ry(0.4) 0; cx 0, 2; measure {observables} }}")


def build_superoperator(operations, case, sample, is_noisy):
    """Return the channel of `operations` from Qiskit's operators. A conditional is the sum over its outcomes."""
    channel = SuperOp(np.eye(4**case.circuit.num_qubits))
    for operation in reference_simulator.iterate_operations(operations):
        wires = list(operation.wires)
        if isinstance(operation.gate, Reset):
            channel = channel.compose(SuperOp(Kraus([np.diag([1.0, 0]), np.diag([1.0], 1)])), wires)
        elif isinstance(operation.gate, Conditional):
            body = build_superoperator(operation.unfold_block(), case, sample, is_noisy)
            error = READOUT_ERROR if is_noisy else 0
            branches = []
            for state, projector in enumerate(np.eye(2)):
                collapsed = channel.compose(SuperOp(Operator(np.diag(projector))), wires[:1])
                probability = 1 - error if state == operation.gate.outcome else error
                branches += [probability * collapsed.compose(body), (1 - probability) * collapsed]
            channel = reduce(lambda left, right: left + right, branches)
        else:
            gate = QuantumCircuit(len(wires))
            angles = [
                evaluate_angle(
                    angle, lambda variable: (sample if isinstance(variable, Input) else case.weights)[variable.index]
                )
                for angle in operation.angles
            ]
            getattr(gate, operation.name)(*angles, *range(len(wires)))
            channel = channel.compose(SuperOp(gate), wires)
            if is_noisy:
                error = depolarizing_error(0.1, 2) if len(wires) == 2 else amplitude_damping_error(0.07)
                channel = channel.compose(error.to_quantumchannel(), wires)
    return channel


def compute_aer_outputs(case, is_noisy=False):
    """Return the first sample's outputs from Aer's density matrix, with one Kraus instruction for each operation."""
    program = QuantumCircuit(case.circuit.num_qubits)
    for operation in case.circuit.operations:
        program.append(Kraus(build_superoperator([operation], case, case.inputs[0], is_noisy)), program.qubits)
    program.save_density_matrix()
    state = AerSimulator(method="density_matrix").run(program).result().data()["density_matrix"]
    attenuation = 1 - 2 * READOUT_ERROR if is_noisy else 1
    return np.array(
        [
            attenuation ** len(word.qubits) * state.expectation_value(Pauli(word.letters[::-1]), list(word.qubits)).real
            for word in case.circuit.observables
        ]
    )


def create_evaluator(circuit, run_on=None):
    return get_backend("native", run_on).create_evaluator(circuit, torch.float64, np.random.default_rng(0))


@pytest.mark.parametrize("name", BODIES)
def test_noisy_outputs_match_aer_and_gradients_match_finite_differences(name):
    case = create_dynamic_case(name)
    simulator = Simulator(noise=NOISE, readout=READOUT_ERROR)
    lowered = simulator.lower_circuit(case.circuit)
    arguments = torch.tensor(case.weights, requires_grad=True), torch.tensor(case.inputs[:1], requires_grad=True)
    expected = compute_aer_outputs(case, is_noisy=True)
    evaluators = [create_evaluator(case.circuit, simulator)]
    evaluators += [NativeCircuit(lowered, torch.float64, (), READOUT_ERROR, plan) for plan in ("pauli", "heisenberg")]
    for evaluate in evaluators:
        np.testing.assert_allclose(evaluate(*arguments).detach()[0], expected, atol=1e-9)
        assert torch.autograd.gradcheck(evaluate, arguments)


@pytest.mark.parametrize("name", BODIES)
def test_noiseless_outputs_match_aer_in_the_engine_and_each_sdk(name):
    case = create_dynamic_case(name)
    expected = compute_aer_outputs(case)
    for circuit in case.circuit, qtlc.deferred(case.circuit):
        actual = create_evaluator(circuit)(torch.tensor(case.weights), torch.tensor(case.inputs))
        np.testing.assert_allclose(actual[0], expected, atol=1e-9)
    for sdk in SDKS:
        np.testing.assert_allclose(run_source(case, sdk), expected, atol=1e-9, err_msg=sdk)
    qnode = qtlc.to_pennylane(case.circuit, weights=case.weights, inputs=case.inputs[0]).circuit
    np.testing.assert_allclose(np.hstack(qnode()), expected, atol=1e-9)


@pytest.mark.parametrize("name", ["measured_qubit", "nested"])
def test_openqasm_and_devices_match_within_shot_noise(name):
    case = create_dynamic_case(name, "Z(2)")
    expected = pytest.approx(compute_aer_outputs(case)[0], abs=4 / 4000**0.5)
    for target, load_program in ("qasm3", qasm3.loads), ("qasm2", qasm2.loads):
        text = qtlc.to_source(case.circuit, target, weights=case.weights, inputs=case.inputs[0])
        program = transpile(load_program(text), basis_gates=["u", "cx", "if_else"], optimization_level=0)
        counts = AerSimulator(seed_simulator=0).run(program, shots=4000).result().get_counts()
        assert sum(count * (1 - 2 * int(outcome[-1])) for outcome, count in counts.items()) / 4000 == expected
    assert circuit_from_qasm_str(text).n_qubits == program.num_qubits
    device = NamedDevice("heavy-hex", 4000, noisy=False)
    assert run_on_device(case.circuit, case.weights, case.inputs[:1], device, seed=0).item() == expected


def test_nested_conditions_run_on_the_quantinuum_emulator():
    pytest.importorskip("pytket_pecos")
    body = "x 0; x 2; if_measured 0 { x 0; if_measured 1, outcome=0 { reset 2; x 1 } }"
    case = create_case(f"model random {{ qubits 3; {body}; measure Z(live) }}")
    actual = run_on_device(case.circuit, case.weights, case.inputs[:1], NamedDevice("H2-1LE", 5), seed=0)
    assert actual.tolist() == [[1, -1, 1]]


def test_imported_nested_conditions_and_resets_match_aer():
    program = QuantumCircuit(3, 2)
    program.ry(1.0, 0)
    program.ry(2.0, 1)
    program.ry(0.5, 2)
    program.measure([0, 1], [0, 1])
    with program.if_test((program.cregs[0], 2)):
        program.x(2)
    with program.if_test((0, 1)):
        program.h(0)
        with program.if_test((1, 0)):
            program.reset(2)
    program.h(1)
    circuit = qtlc.from_qiskit(program)
    actual = create_evaluator(circuit)(torch.zeros(0), torch.zeros(1, 0))[0]
    for qubit in range(3):
        program.save_expectation_value(Pauli("Z"), [qubit], label=str(qubit))
    data = AerSimulator(seed_simulator=0).run(program, shots=4000).result().data()
    np.testing.assert_allclose(actual, [data[str(qubit)] for qubit in range(3)], atol=4 / 4000**0.5)


def test_layout_keeps_the_qubits_of_conditional_gates_together():
    case = create_dynamic_case("nested", "Z(2)")
    device = NamedDevice("heavy-hex-7")
    emulator = create_emulator(case.circuit, device)
    assert len(emulator.route_circuit(case.circuit).physical_qubits) <= 7
    assert estimate_device_cost(case.circuit, device, 1).two_qubit_gate_count < 50


def test_qtl_source_keeps_nested_conditions():
    circuit = create_dynamic_case("nested").circuit
    assert qtlc.to_source(circuit, "qtl").count("if_measured") == 3


def test_shots_and_parameter_shift_gradients_follow_the_noise():
    case = create_dynamic_case("nested", "X(0), Z(2)")
    results = [
        reference_simulator.compute_value_and_gradients(
            create_evaluator(case.circuit, Simulator(shots, NOISE, READOUT_ERROR)), case.weights, case.inputs
        )
        for shots in (None, 1_000_000)
    ]
    for expected, actual in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=0.01)


def test_long_memory_circuit_adds_no_qubit_and_matches_the_recurrence():
    """A partial swap mixes each input into the memory: z' = cos²(w/2) z + sin²(w/2) cos x, without coherence."""
    step_count = 1000
    step = "reset 1; ry(input[t]) 1; if_measured 1 { }; rxx(w[0] / 2) 0, 1; ryy(w[0] / 2) 0, 1"
    case = create_case(
        f"model random {{ qubits 2; weights w[1]; for t in 0..{step_count - 1} {{ {step} }}; measure Z(0) }}"
    )
    assert Simulator().lower_circuit(case.circuit).num_qubits == 2

    def run_recurrence(weights, inputs):
        memory = torch.ones(len(inputs), dtype=torch.float64)
        for values in inputs.T:
            memory = torch.lerp(memory, values.cos(), (weights[0] / 2).sin() ** 2)
        return memory[:, None]

    reference_simulator.assert_same_function(create_evaluator(case.circuit), run_recurrence, case)
