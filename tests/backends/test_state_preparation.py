"""Tests of the state, gate count and noise of amplitude preparation, against Qiskit and Aer."""

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit, qasm2, transpile
from qiskit.quantum_info import Pauli, Statevector
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error
from sklearn.datasets import load_digits

import qtlc
from qtlc.analysis.resources import count_resources
from qtlc.ir.devices import Channel, Simulator

NOISY = Simulator(noise=(Channel("cx", "depolarizing", 0.05),), compiled=True)


def make_circuit(body):
    return qtlc.loads(f"model m {{ {body} }}").model("m").circuit


def draw_state(encoder, qubit_count):
    generator = np.random.default_rng(qubit_count)
    state = generator.normal(size=2**qubit_count) * (np.arange(2**qubit_count) % 8 < 5)  # with empty branches
    return state * np.exp(1j * generator.uniform(0, 7, len(state))) if encoder == "state" else state


def export_program(circuit, state):
    program = qasm2.loads(qtlc.to_source(circuit, "qasm2", inputs=state))
    program.remove_final_measurements()
    return program


def run_on_aer(program, pauli, qubits):
    noise_model = NoiseModel()
    noise_model.add_all_qubit_quantum_error(depolarizing_error(0.05, 2), "cx")
    program.save_expectation_value(Pauli(pauli), qubits)
    return (
        AerSimulator(method="density_matrix", noise_model=noise_model).run(program).result().data()["expectation_value"]
    )


@pytest.mark.parametrize("encoder", ["amplitude", "state"])
@pytest.mark.parametrize("qubit_count", [1, 2, 3, 5])
def test_gates_prepare_the_state_and_are_counted(encoder, qubit_count):
    circuit = make_circuit(f"qubits {qubit_count}; encode {encoder}; measure Z(0)")
    state = draw_state(encoder, qubit_count)
    program = export_program(circuit, state)
    resource_counts = count_resources(circuit)
    assert abs(np.vdot(Statevector(program).reverse_qargs().data, state)) == pytest.approx(np.linalg.norm(state))
    assert (resource_counts.gates, resource_counts.two_qubit_gates, resource_counts.depth) == (
        program.size(),
        program.num_nonlocal_gates(),
        program.depth(),
    )


def test_noise_and_cx_count_match_qiskit_preparation():
    amplitudes = load_digits().data[3] / np.linalg.norm(load_digits().data[3])
    circuit = make_circuit("qubits 6; encode amplitude; cx 0, 1; measure X(5)")
    reference = QuantumCircuit(6)
    reference.prepare_state(amplitudes)
    reference.cx(5, 4)
    reference = transpile(reference, basis_gates=["cx", "u"], optimization_level=1)
    assert count_resources(circuit).two_qubit_gates == reference.count_ops()["cx"] == 58
    output = qtlc.QuantumLayer(circuit, run_on=NOISY, dtype=torch.float64)(torch.tensor(amplitudes))
    assert output.item() == pytest.approx(run_on_aer(reference, "X", [0]), abs=1e-9)


@pytest.mark.parametrize("encoder", ["amplitude", "state"])
def test_noise_acts_on_the_exported_gates(encoder):
    circuit = make_circuit(f'qubits 4; encode {encoder}; measure "Z0 Z3"')
    state = draw_state(encoder, 4)
    output = qtlc.QuantumLayer(circuit, run_on=NOISY, dtype=torch.float64)(torch.tensor(state))
    assert output.item() == pytest.approx(run_on_aer(export_program(circuit, state), "ZZ", [0, 3]), abs=1e-9)


def test_gradients_pass_through_noisy_preparation():
    layer = qtlc.QuantumLayer(
        make_circuit("qubits 3; encode amplitude; apply ry; measure Z(live)"), run_on=NOISY, dtype=torch.float64
    )
    assert torch.autograd.gradcheck(layer, torch.linspace(-1, 2, 8, dtype=torch.float64, requires_grad=True))
    padded = torch.ones(3, dtype=torch.float64, requires_grad=True)
    layer(padded).sum().backward()
    assert padded.grad.isfinite().all()
    with pytest.raises(qtlc.UserError, match="all zeros"):
        layer(torch.zeros(8, dtype=torch.float64))


def test_noisy_preparation_over_qubit_limit_is_rejected():
    with pytest.raises(qtlc.SpecError, match="limited to 10 qubits"):
        NOISY.lower_circuit(make_circuit("qubits 24; encode amplitude; measure Z(0)"))


@pytest.mark.parametrize(("compiled", "warning_count"), [("false", 1), ("true", 0)])
def test_checker_reports_noise_free_preparation(compiled, warning_count):
    spec = qtlc.loads(f"""
        model m {{ qubits 6; encode amplitude; real_amplitudes; measure Z(live); head logistic }}
        study s {{ start m; train digits(classes=[3, 8]), device=simulator(noise=[cx: dephasing(0.1)], compiled={compiled}) }}
    """)
    assert sum("state preparation" in warning.message for warning in spec.warnings()) == warning_count
