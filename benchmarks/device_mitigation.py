"""Measure how much mitigation reduces a QCNN's error on emulated devices: `python -m benchmarks.device_mitigation`.

Each row gives the root-mean-square difference from the exact outputs, over test images, at equal total shots.
"""

import argparse
import time

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import qtlc
from qtlc.backends.dispatch import get_backend
from qtlc.devices.emulation import estimate_device_cost
from qtlc.ir.circuit import Circuit
from qtlc.ir.devices import Device, NamedDevice, Simulator

SPEC = """
model qcnn(n) {
  qubits n; encode angle(ry)
  for i in 1..log2(n) { conv su4; pool zx }
  measure Z(live); head logistic
}
"""
QUBIT_COUNTS = {"fake_manila": 4, "fake_fez": 8}
MITIGATIONS = ("", "readout", "readout, zne", "readout, zne(scales=[1, 3, 5])")
TRAINING_SAMPLE_COUNT = 200


def train_qcnn(qubit_count: int) -> tuple[Circuit, np.ndarray, np.ndarray]:
    """Train a QCNN on the digits 0 and 1, and return its circuit, its weights and its inputs for the other images."""
    images, labels = load_digits(n_class=2, return_X_y=True)
    preprocessing = make_pipeline(PCA(qubit_count, svd_solver="full"), MinMaxScaler((0, np.pi)))
    inputs = preprocessing.fit(images[:TRAINING_SAMPLE_COUNT]).transform(images)
    model = qtlc.loads(SPEC).model("qcnn", n=qubit_count)
    classifier = qtlc.Classifier(model, steps=300, random_state=0)
    classifier.fit(inputs[:TRAINING_SAMPLE_COUNT], labels[:TRAINING_SAMPLE_COUNT])
    weights = classifier.checkpoint_.arrays["stages.0.weights"].astype(np.float64)
    return model.circuit, weights, inputs[TRAINING_SAMPLE_COUNT:]


def compute_outputs(circuit: Circuit, weights: np.ndarray, inputs: np.ndarray, device: Device | None) -> np.ndarray:
    """Return the outputs of `circuit` on `device`, with seed 0."""
    evaluator = get_backend("native", device).create_evaluator(circuit, torch.float64, np.random.default_rng(0))
    return evaluator(torch.tensor(weights), torch.tensor(inputs)).numpy()


def compute_rms(values: np.ndarray) -> float:
    """Return the root mean square of `values`."""
    return float(np.sqrt(np.mean(values**2)))


def main() -> None:
    """Print one row for each device, shot count and mitigation."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", nargs="+", default=list(QUBIT_COUNTS), choices=list(QUBIT_COUNTS))
    parser.add_argument("--shots", nargs="+", type=int, default=[4000])
    parser.add_argument("--samples", type=int, default=20)
    arguments = parser.parse_args()
    for name in arguments.devices:
        circuit, weights, inputs = train_qcnn(QUBIT_COUNTS[name])
        inputs = inputs[: arguments.samples]
        exact = compute_outputs(circuit, weights, inputs, None)
        calibrated = compute_outputs(circuit, weights, inputs, Simulator(calibration=NamedDevice(name)))
        print(f"{name}, {circuit.num_qubits} qubits: the exact outputs have RMS {compute_rms(exact):.3f}")
        print(f"  calibrated simulator: error {compute_rms(calibrated - exact):.3f}")
        for shots in arguments.shots:
            for mitigation in MITIGATIONS:
                device = NamedDevice(name, shots, mitigation=mitigation)
                start = time.process_time()
                outputs = compute_outputs(circuit, weights, inputs, device)
                gate_count = estimate_device_cost(circuit, device, 1).two_qubit_gate_count
                row = f"  {shots:>6} shots, {mitigation or 'none':<31} error {compute_rms(outputs - exact):.3f}"
                if not mitigation:
                    row += f", {compute_rms(outputs - calibrated):.3f} from the calibrated simulator"
                print(f"{row} ({gate_count} two-qubit gates, {time.process_time() - start:.0f} CPU s)", flush=True)


if __name__ == "__main__":
    main()
