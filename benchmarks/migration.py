"""Times two tutorial models in their own SDKs and after import into qtlc, in CPU time on one core.

    pip install -r benchmarks/requirements.txt
    python -m benchmarks.migration

The circuits are those of PennyLane's demo "Quantum transfer learning" and of Qiskit Machine Learning's tutorial
"The Quantum Convolution Neural Network". Both sides run in float64, and their results must agree to 1e-9.
"""

import time
from statistics import median

import numpy as np
import pennylane as qml
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import z_feature_map
from qiskit.quantum_info import SparsePauliOp
from qiskit_machine_learning.neural_networks import EstimatorQNN

import qtlc
from benchmarks.circuits import format_milliseconds, print_header, print_row
from benchmarks.timing import use_one_core

TIMING_SECONDS = 1.0


def build_torch_layer():
    @qml.qnode(qml.device("default.qubit", wires=4))
    def run_circuit(inputs, weights):
        for wire in range(4):
            qml.Hadamard(wire)
        qml.AngleEmbedding(inputs, range(4), "Y")
        for layer_weights in weights:
            for wire in (0, 2, 1):
                qml.CNOT([wire, wire + 1])
            qml.AngleEmbedding(layer_weights, range(4), "Y")
        return [qml.expval(qml.Z(wire)) for wire in range(4)]

    return qml.qnn.TorchLayer(run_circuit, {"weights": (6, 4)}).double()


def add_two_qubit_unitary(circuit, angles, first, second, is_pooling):
    circuit.rz(-np.pi / 2, second)
    circuit.cx(second, first)
    circuit.rz(next(angles), first)
    circuit.ry(next(angles), second)
    circuit.cx(first, second)
    circuit.ry(next(angles), second)
    if not is_pooling:
        circuit.cx(second, first)
        circuit.rz(np.pi / 2, first)


def build_estimator_qnn():
    feature_map = z_feature_map(8)
    circuit = QuantumCircuit(8).compose(feature_map)
    weights = ParameterVector("w", 63)
    angles = iter(weights)
    for first_qubit in (0, 4, 6):
        qubits = list(range(first_qubit, 8))
        even_pairs = zip(qubits[0::2], qubits[1::2], strict=True)
        odd_pairs = zip(qubits[1::2], [*qubits[2::2], qubits[0]], strict=True)
        for pair in [*even_pairs, *odd_pairs]:
            add_two_qubit_unitary(circuit, angles, *pair, is_pooling=False)
        half = len(qubits) // 2
        for pair in zip(qubits[:half], qubits[half:], strict=True):
            add_two_qubit_unitary(circuit, angles, *pair, is_pooling=True)
    observable = SparsePauliOp("Z" + "I" * 7)
    return EstimatorQNN(
        circuit=circuit,
        observables=observable,
        input_params=feature_map.parameters,
        weight_params=weights,
        default_precision=0.0,
    )


def measure_step(run_step):
    """Return the median CPU seconds of `run_step` after one warm-up call, and its result."""
    result = run_step()
    durations = []
    while sum(durations) < TIMING_SECONDS:
        start = time.process_time()
        run_step()
        durations.append(time.process_time() - start)
    return median(durations), result


def compute_gradient(layer, inputs):
    return torch.autograd.grad(layer(inputs).sum(), layer.weights)[0].flatten()


def compare_steps(model_name, step_name, run_sdk_step, run_qtlc_step):
    sdk_seconds, expected = measure_step(run_sdk_step)
    qtlc_seconds, actual = measure_step(run_qtlc_step)
    np.testing.assert_allclose(actual, expected, atol=1e-9, rtol=0)
    times = map(format_milliseconds, (sdk_seconds, qtlc_seconds))
    print_row(model_name, step_name, *times, f"{sdk_seconds / qtlc_seconds:,.0f}x")


def benchmark_pennylane():
    torch_layer = build_torch_layer()
    circuit = qtlc.from_pennylane(torch_layer, input_shape=(4,))
    layer = qtlc.QuantumLayer(circuit, dtype=torch.float64, weights=torch_layer.weights.flatten())
    inputs = torch.rand(4, 4, dtype=torch.float64)
    compare_steps(
        "PennyLane transfer learning",
        "gradient, batch of 4",
        lambda: compute_gradient(torch_layer, inputs),
        lambda: compute_gradient(layer, inputs),
    )


def benchmark_qiskit():
    qnn = build_estimator_qnn()
    rng = np.random.default_rng(0)
    weights = rng.random(qnn.num_weights)
    circuit = qtlc.from_qiskit(
        qnn.circuit, inputs=qnn.input_params, weights=qnn.weight_params, observables=qnn.observables
    )
    layer = qtlc.QuantumLayer(circuit, dtype=torch.float64, weights=weights)
    inputs = rng.uniform(0, np.pi / 2, (35, 8))
    input_tensor = torch.tensor(inputs)
    run_forward = torch.no_grad(lambda: layer(input_tensor))
    compare_steps("Qiskit QCNN", "outputs, batch of 35", lambda: qnn.forward(inputs, weights), run_forward)
    compare_steps(
        "Qiskit QCNN",
        "gradient, batch of 1",
        lambda: qnn.backward(inputs[:1], weights)[1].ravel(),
        lambda: compute_gradient(layer, input_tensor[:1]),
    )


if __name__ == "__main__":
    use_one_core()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print_header("model", "step", "SDK (ms)", "qtlc (ms)", "speed-up")
    benchmark_pennylane()
    benchmark_qiskit()
