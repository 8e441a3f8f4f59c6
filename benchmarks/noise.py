"""Time noisy simulation against PennyLane and Aer: `python -m benchmarks.noise [training] [sampling]`.

`training` times the value and weight gradient of the summed squared outputs, against `default.mixed` under `jax.jit`.
`sampling` times 1,000 shots for each sample, against Aer. The noise is amplitude damping on both qubits of every
two-qubit gate. All times are CPU times on one core, in single precision, and exclude compilation.
PennyLane 0.45 needs JAX 0.7.1, which is older than the other benchmarks' version.
"""

import argparse
import time
from collections.abc import Callable
from statistics import median

import numpy as np
import torch

import qtlc
from benchmarks.timing import load_circuit, use_one_core
from qtlc.analysis.measurement_groups import group_observables
from qtlc.ir.angles import Input, evaluate_angle
from qtlc.ir.circuit import Circuit

MODELS = [*(f"entangling({qubit_count}, 4)" for qubit_count in (4, 6, 8, 10)), "qcnn(4)"]
BATCH_SIZE = 32
SHOTS = 1000
DAMPING = 0.01
NOISE = (qtlc.Channel("two_qubit", "amplitude_damping", DAMPING),)
MAX_PEER_ENTRIES = 1 << 17  # of the density matrices that a peer holds at a time, which keeps them in the cache
PENNYLANE_NAMES = {"cx": "CNOT", "h": "Hadamard", "rot": "Rot", "rxx": "IsingXX", "ryy": "IsingYY", "rzz": "IsingZZ"}


def measure_seconds(run: Callable[[], object], min_total_seconds: float = 0.3) -> float:
    """Return the median CPU time of `run`, which must already have been called once."""
    durations: list[float] = []
    while sum(durations) < min_total_seconds:
        start = time.process_time()
        run()
        durations.append(time.process_time() - start)
    return median(durations)


def get_peer_batch_size(circuit: Circuit) -> int:
    """Return the number of samples that a peer is timed on. Its time is scaled to the whole batch."""
    return min(BATCH_SIZE, max(1, MAX_PEER_ENTRIES >> 2 * circuit.num_qubits))


def build_pennylane_step(circuit: Circuit, weights: np.ndarray, inputs: np.ndarray) -> Callable[[], np.ndarray]:
    """Return a function that computes the gradient on `default.mixed`."""
    import jax
    import pennylane as qml

    @qml.qnode(qml.device("default.mixed", wires=circuit.num_qubits), interface="jax", diff_method="backprop")
    def run_qnode(w, x):
        for gate in circuit.iter_gates():
            angles = [
                evaluate_angle(angle, lambda value: (x if isinstance(value, Input) else w)[value.index], jax.numpy)
                for angle in gate.angles
            ]
            getattr(qml, PENNYLANE_NAMES.get(gate.name, gate.name.upper()))(*angles, wires=gate.wires)
            for wire in gate.wires if len(gate.wires) == 2 else ():
                qml.AmplitudeDamping(DAMPING, wires=wire)
        return [qml.expval(qml.pauli.PauliWord(dict(word.factors)).operation()) for word in circuit.observables]

    def compute_loss(w, batch):
        return (jax.numpy.stack(jax.vmap(run_qnode, (None, 0))(w, batch)) ** 2).sum()

    step = jax.jit(jax.value_and_grad(compute_loss))
    arguments = jax.numpy.asarray(weights), jax.numpy.asarray(inputs)
    return lambda: np.asarray(step(*arguments)[1])


def time_training(circuit: Circuit, layer: qtlc.QuantumLayer, inputs: torch.Tensor) -> tuple[float, float]:
    """Return the seconds of qtlc and of PennyLane, after checking that their gradients agree."""

    def run_step(batch: torch.Tensor = inputs) -> np.ndarray:
        return torch.autograd.grad(layer(batch).square().sum(), layer.weights)[0].numpy()

    peer_inputs = inputs[: get_peer_batch_size(circuit)]
    run_peer_step = build_pennylane_step(circuit, layer.weights.numpy(force=True), peer_inputs.numpy())
    np.testing.assert_allclose(run_step(peer_inputs), run_peer_step(), atol=2e-3)
    run_step()
    return measure_seconds(run_step), measure_seconds(run_peer_step) * BATCH_SIZE / len(peer_inputs)


def build_aer_run(circuit: Circuit, weights: np.ndarray, inputs: np.ndarray, is_noisy: bool) -> Callable[[], list]:
    """Return a function that samples every measurement group of every sample. Building the circuits is not timed."""
    from qiskit import QuantumCircuit
    from qiskit.circuit.library import UnitaryGate
    from qiskit_aer import AerSimulator
    from qiskit_aer.noise import NoiseModel, amplitude_damping_error

    method = "density_matrix" if is_noisy else "statevector"
    native_names = set(AerSimulator(method=method).operation_names)
    gate_names = set(AerSimulator().operation_names)
    circuits = []
    for sample in inputs:
        for group in group_observables(circuit.observables):
            converted = qtlc.to_qiskit(group.build_measurement_circuit(circuit))
            values = dict(zip([*converted.weights, *converted.inputs], [*weights, *sample], strict=True))
            bound = converted.circuit.assign_parameters(values, strict=False)
            while block_names := bound.count_ops().keys() - gate_names:
                bound = bound.decompose(list(block_names))
            measured = QuantumCircuit(circuit.num_qubits, len(group.qubits))
            for instruction in bound.data:
                gate = instruction.operation
                if gate.name not in native_names:  # Aer attaches noise by label
                    gate = UnitaryGate(gate.to_matrix(), label=gate.name)
                measured.append(gate, [bound.find_bit(qubit).index for qubit in instruction.qubits])
            measured.measure(group.qubits, range(len(group.qubits)))
            circuits.append(measured)
    noise_model = NoiseModel()
    if is_noisy:
        error = amplitude_damping_error(DAMPING)
        names = {gate.name for gate in circuit.iter_gates() if len(gate.wires) == 2}
        noise_model.add_all_qubit_quantum_error(error.tensor(error), list(names))
    simulator = AerSimulator(method=method, noise_model=noise_model, precision="single", max_parallel_threads=1)
    return lambda: simulator.run(circuits, shots=SHOTS).result().results


def time_sampling(circuit: Circuit, layer: qtlc.QuantumLayer, inputs: torch.Tensor) -> tuple[float, float]:
    """Return the seconds of qtlc and of Aer, after checking that their first outputs agree within the shot noise."""
    is_noisy = bool(layer.run_on.noise)
    peer_inputs = inputs[: get_peer_batch_size(circuit)] if is_noisy else inputs
    run_peer = build_aer_run(circuit, layer.weights.tolist(), peer_inputs.tolist(), is_noisy)
    run = torch.no_grad(lambda: layer(inputs))
    peer_value = sum(count * (1 - 2 * (int(outcome, 16) & 1)) for outcome, count in run_peer()[0].data.counts.items())
    np.testing.assert_allclose(run()[0, 0], peer_value / SHOTS, atol=6 / SHOTS**0.5)
    return measure_seconds(run), measure_seconds(run_peer) * BATCH_SIZE / len(peer_inputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", choices=["training", "sampling"])
    parser.add_argument("--models", nargs="+", default=MODELS)
    options = parser.parse_args()
    use_one_core()
    torch.set_num_threads(1)
    rows = [
        ("training", "noisy step", time_training, qtlc.Simulator(noise=NOISE)),
        ("sampling", "noisy shots", time_sampling, qtlc.Simulator(SHOTS, NOISE)),
        ("sampling", "noise-free shots", time_sampling, qtlc.Simulator(SHOTS)),
    ]
    print("| Task | Circuit | qtlc (ms) | Peer (ms) | Ratio |\n|---|---|---|---|---|")
    for task, label, time_task, simulator in rows:
        for model in options.models if task in (options.tasks or [task]) else ():
            circuit = load_circuit(model)
            torch.manual_seed(0)
            layer = qtlc.QuantumLayer(circuit, run_on=simulator)
            seconds, peer_seconds = time_task(circuit, layer, 3 * torch.rand(BATCH_SIZE, circuit.num_inputs))
            times = f"{1000 * seconds:,.2f} | {1000 * peer_seconds:,.1f}"
            print(f"| {label} | {model} | {times} | {peer_seconds / seconds:,.1f} |", flush=True)


if __name__ == "__main__":
    main()
