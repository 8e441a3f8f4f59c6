"""Noise channels and circuits too wide for the reference simulator, against Qiskit Aer."""

from pathlib import Path

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.quantum_info import Pauli
from qiskit_aer import AerSimulator, noise

from qtlc import elaborate
from qtlc.engine import NativeCircuit
from qtlc.ir.angles import Input, evaluate_angle
from qtlc.ir.devices import Channel

SPEC = elaborate.load(Path(__file__).parents[2] / "specs/circuits.qtl")


def create_aer_error(channel, num_wires):
    p = channel.probability
    if channel.kind == "depolarizing":
        return noise.depolarizing_error(p, num_wires)
    if channel.kind == "amplitude_damping":
        error = noise.amplitude_damping_error(p)
    else:
        error = noise.pauli_error([("X" if channel.kind == "bit_flip" else "Z", p), ("I", 1 - p)])
    return error if num_wires == 1 else error.tensor(error)


def run_on_aer(circuit, weights, sample, channels=(), **options):
    qiskit_circuit = QuantumCircuit(circuit.num_qubits)
    if circuit.amplitudes:
        qiskit_circuit.set_density_matrix(reverse_qubit_order(np.outer(sample, sample) / (sample @ sample)))
    for gate in circuit.iter_gates():
        angles = [
            evaluate_angle(a, lambda v: (sample if isinstance(v, Input) else weights)[v.index]) for a in gate.angles
        ]
        getattr(qiskit_circuit, {"u3": "u"}.get(gate.name, gate.name))(*angles, *gate.wires)
        for channel in (channel for channel in channels if channel.gate == gate.name):
            qiskit_circuit.append(create_aer_error(channel, len(gate.wires)), gate.wires)
    for index, word in enumerate(circuit.observables):
        qiskit_circuit.save_expectation_value(Pauli(word.letters[::-1]), word.qubits, label=str(index))
    data = AerSimulator(**options).run(qiskit_circuit.decompose(["crx", "crz"])).result().data()
    return [data[str(index)] for index in range(circuit.num_outputs)]


def reverse_qubit_order(density):
    count = len(density).bit_length() - 1
    order = [int(format(index, f"0{count}b")[::-1], 2) for index in range(len(density))]
    return density[np.ix_(order, order)]


def draw_weights_and_sample(circuit, seed=0):
    generator = np.random.default_rng(seed)
    return generator.uniform(-7, 7, circuit.num_weights), generator.uniform(-3, 3, circuit.num_inputs)


@pytest.mark.parametrize(("model", "width"), [("qcnn_marginals", 8), ("qcnn_amplitude", 4)])
def test_noisy_values_match_a_density_matrix(model, width):
    circuit = SPEC.model(model, n=width).circuit
    channels = (
        Channel("cx", "depolarizing", 0.02),
        Channel("cx", "dephasing", 0.01),
        Channel("u3", "amplitude_damping", 0.03),
        Channel("crz", "amplitude_damping", 0.02),
        Channel("ry", "bit_flip", 0.015),
        Channel("rz", "depolarizing", 0.01),
    )
    weights, sample = draw_weights_and_sample(circuit)
    actual = NativeCircuit(circuit, torch.float64, channels)(torch.tensor(weights), torch.tensor(sample[None]))
    expected = run_on_aer(circuit, weights, sample, channels, method="density_matrix")
    np.testing.assert_allclose(actual[0], expected, rtol=0, atol=1e-9)
    assert abs(np.subtract(expected, run_on_aer(circuit, weights, sample, method="density_matrix"))).max() > 0.01


@pytest.mark.parametrize(("width", "closed"), [(32, True), (64, False)])
def test_wide_qcnns_match_a_matrix_product_state(width, closed):
    """Small weights keep the entanglement within a bond dimension of 48, yet change the outputs by over 0.1."""
    circuit = SPEC.model("qcnn", n=width, closed=closed).circuit
    weights, sample = draw_weights_and_sample(circuit)
    native_circuit = NativeCircuit(circuit, torch.float64)
    actual, zero_weight_outputs = (
        native_circuit(torch.tensor(scale * weights), torch.tensor(sample[None]))[0] for scale in (0.01, 0)
    )
    limits = {"matrix_product_state_truncation_threshold": 1e-10, "matrix_product_state_max_bond_dimension": 48}
    expected = run_on_aer(circuit, 0.01 * weights, sample, method="matrix_product_state", **limits)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)
    assert (actual - zero_weight_outputs).abs().max() > 0.1
