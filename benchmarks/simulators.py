"""Builds the timed step of each simulator: the sum of squared outputs over a batch, and its weight gradient.

A step builder takes a circuit, several weight vectors and a batch of inputs, and returns `run_step(weight_index)`.
Imports are inside the builders, because start-up time is measured too.
"""

from functools import partial

import numpy as np

from benchmarks.handwritten_peers import JaxLibrary, TorchLibrary, build_heisenberg_step, build_state_step


def build_layer_step(circuit, weights, inputs, method, noise=0.0, window=None):
    """Build a `QuantumLayer` step. `noise` is the depolarizing probability after each `cx`."""
    import torch

    import qtlc
    from qtlc.ir.devices import Channel, Simulator

    channels = (Channel("cx", "depolarizing", noise),) if noise else ()
    simulator = Simulator(noise=channels, window=window) if noise or window else None
    layer = qtlc.QuantumLayer(circuit, run_on=simulator)
    x = torch.tensor(inputs, dtype=torch.float32)
    weight_tensors = [torch.tensor(w, dtype=torch.float32) for w in weights]
    parameter = layer.weights

    def run_autograd_step(weight_index):
        parameter.data = weight_tensors[weight_index]
        value = layer(x).square().sum()
        return value, torch.autograd.grad(value, parameter)[0]

    def run_vjp_step(weight_index):
        parameter.data = weight_tensors[weight_index]
        outputs, vjp_function = layer.vjp(x)
        return outputs.square().sum(), vjp_function(outputs + outputs)[0]

    @torch.no_grad()
    def run_forward_step(weight_index):
        parameter.data = weight_tensors[weight_index]
        total = layer(x).sum(1)
        return total.sum(), total

    return {"autograd": run_autograd_step, "vjp": run_vjp_step, "values": run_forward_step}[method]


def build_qsim_step(circuit, weights, inputs):
    """Build a step that only sums the outputs, because qsim has no gradients. Circuit construction is not timed."""
    import cirq
    import qsimcirq

    from benchmarks.layers import ROTATIONS
    from qtlc.ir.angles import Input, evaluate_angle

    qubits = cirq.LineQubit.range(circuit.num_qubits)

    def iterate_operations(w, x):
        for gate in circuit.iter_gates():
            angles = [
                evaluate_angle(angle, lambda variable: (x if isinstance(variable, Input) else w)[variable.index], np)
                for angle in gate.angles
            ]
            cirq_gates = (
                [cirq.CNOT]
                if gate.name == "cx"
                else [getattr(cirq, f"r{axis}")(angles[angle_index]) for axis, angle_index in ROTATIONS[gate.name]]
            )
            yield from (cirq_gate(*(qubits[wire] for wire in gate.wires)) for cirq_gate in cirq_gates)

    circuits = [[qsimcirq.QSimCircuit(cirq.Circuit(iterate_operations(w, x))) for x in inputs] for w in weights]
    simulator = qsimcirq.QSimSimulator(qsimcirq.QSimOptions(cpu_threads=1, max_fused_gate_size=4))
    observable = sum(cirq.Z(qubits[word.qubits[0]]) for word in circuit.observables)

    def run_step(weight_index):
        total = np.real(
            [
                simulator.simulate_expectation_values(sample_circuit, observable)[0]
                for sample_circuit in circuits[weight_index]
            ]
        )
        return total.sum(), total

    return run_step


def build_tensorcircuit_step(circuit, weights, inputs, planned):
    from benchmarks.tensorcircuit_peer import build_step

    return build_step(circuit, weights, inputs, planned)


def build_pennylane_function(circuit, device, method):
    """Build the circuit gate by gate, as a function from (weights, inputs) to (batch_size, num_outputs)."""
    import pennylane as qml
    import torch

    from qtlc.ir.angles import Input, evaluate_angle

    names = {"cx": "CNOT", "h": "Hadamard", "rot": "Rot", "rzz": "IsingZZ"}

    @qml.qnode(qml.device(device, wires=circuit.num_qubits), interface="torch", diff_method=method)
    def run_qnode(w, x):
        if circuit.amplitudes:
            qml.AmplitudeEmbedding(x, circuit.amplitudes.qubits, normalize=True)
        for gate in circuit.iter_gates():
            angles = [
                evaluate_angle(
                    angle, lambda variable: (x.T if isinstance(variable, Input) else w)[variable.index], torch
                )
                for angle in gate.angles
            ]
            getattr(qml, names.get(gate.name, gate.name.upper()))(*angles, wires=gate.wires)
        words = (dict(zip(word.qubits, word.letters, strict=True)) for word in circuit.observables)
        return [qml.expval(qml.pauli.PauliWord(word).operation()) for word in words]

    return lambda w, x: torch.stack(run_qnode(w, x), dim=1)


def build_pennylane_step(circuit, weights, inputs, device, method):
    import torch

    run = build_pennylane_function(circuit, device, method)
    x = torch.tensor(inputs)
    weight_tensors = [torch.tensor(w, requires_grad=True) for w in weights]

    def run_step(weight_index):
        value = run(weight_tensors[weight_index], x).square().sum()
        return value, torch.autograd.grad(value, weight_tensors[weight_index])[0]

    return run_step


def build_qiskit_step(circuit, weights, inputs):
    from qiskit_machine_learning.neural_networks import EstimatorQNN

    import qtlc

    converted = qtlc.to_qiskit(circuit)
    network = EstimatorQNN(
        circuit=converted.circuit,
        observables=converted.observables,
        input_params=list(converted.inputs),
        weight_params=list(converted.weights),
        default_precision=0.0,
    )

    def run_step(weight_index):
        outputs = network.forward(inputs, weights[weight_index])
        return np.square(outputs).sum(), np.einsum(
            "so,sow->w", 2 * outputs, network.backward(inputs, weights[weight_index])[1]
        )

    return run_step


STEP_BUILDERS = {
    "qtlc": partial(build_layer_step, method="autograd"),
    "qtlc-vjp": partial(build_layer_step, method="vjp"),
    "qtlc-values": partial(build_layer_step, method="values"),
    "torch": partial(build_state_step, library=TorchLibrary, unitary=False),
    "jax": partial(build_state_step, library=JaxLibrary, unitary=False),
    "torch-unitary": partial(build_state_step, library=TorchLibrary, unitary=True),
    "jax-unitary": partial(build_state_step, library=JaxLibrary, unitary=True),
    "torch-heisenberg": build_heisenberg_step,
    "qsim": build_qsim_step,
    "tensorcircuit": partial(build_tensorcircuit_step, planned=False),
    "tensorcircuit-planned": partial(build_tensorcircuit_step, planned=True),
    "default.qubit": partial(build_pennylane_step, device="default.qubit", method="backprop"),
    "lightning": partial(build_pennylane_step, device="lightning.qubit", method="adjoint"),
    "qiskit-ml": build_qiskit_step,
}
