"""Measures the error, time and memory of `truncated`: python -m benchmarks.wide [errors] [widths]

Errors are relative to the exact engine, over five trials. Each trial draws all weights uniformly from (0, 2π) and 16
samples from (0, π).
"""

import sys

import numpy as np
import torch

import qtlc
from benchmarks.circuits import TIMEOUT_SECONDS, format_milliseconds, print_header, print_row
from benchmarks.timing import measure_in_subprocess
from qtlc.ir.devices import Simulator

QCNN = """model qcnn(n, closed, gate) {
  qubits n; encode angle(ry)
  for i in 1..log2(n) { conv gate, on=brick(closed=closed); pool zx }
  measure bloch(live)
}"""
TRIAL_COUNT = 5
WINDOWS = (2, 3, 4, 5)


def run_trials(circuit, window):
    """Return the outputs, and the weight gradient of their sum of squares, for each trial."""
    layer = qtlc.QuantumLayer(circuit, run_on=Simulator(window=window))
    results = []
    for rng in map(np.random.default_rng, range(TRIAL_COUNT)):
        layer.weights.data = torch.tensor(circuit.draw_initial_weights(rng), dtype=torch.float32)
        outputs, vjp_function = layer.vjp(
            torch.tensor(rng.uniform(0, np.pi, (16, circuit.num_inputs)), dtype=torch.float32)
        )
        results.append((outputs, vjp_function(2 * outputs)[0]))
    return results


def benchmark_errors():
    spec = qtlc.loads(QCNN)
    print_header("circuit", "block", *(f"window {window}: values / gradients" for window in WINDOWS), "worst draw at 4")
    for name, shape in ("ring of 32", "32, true"), ("chain of 128", "128, false"):
        for block in "su4", "so4", "u_6":
            circuit = spec.evaluate_model_expression(f"qcnn({shape}, {block})").circuit
            exact = run_trials(circuit, None)
            relative_errors = {}
            for window in WINDOWS:
                relative_errors[window] = np.array(
                    [
                        [
                            (outputs - exact_outputs).norm() / (exact_outputs - exact_outputs.mean(0)).norm(),
                            (gradient - exact_gradient).norm() / exact_gradient.norm(),
                        ]
                        for (outputs, gradient), (exact_outputs, exact_gradient) in zip(
                            run_trials(circuit, window), exact, strict=True
                        )
                    ]
                )
            figures = [
                *(window_errors.mean(axis=0) for window_errors in relative_errors.values()),
                relative_errors[4].max(axis=0),
            ]
            print_row(name, f"`{block}`", *(f"{values:.1%} / {gradients:.1%}" for values, gradients in figures))


def benchmark_widths():
    print_header("ring QCNN, window 4, batch of 16", "for each sample (ms)", "first gradient (s)", "peak memory (MB)")
    for qubit_count in 64, 128, 256, 512, 1024:
        timing = measure_in_subprocess("qtlc", f"qcnn({qubit_count}) truncated", 16, TIMEOUT_SECONDS)
        print_row(
            f"{qubit_count:,} qubits",
            format_milliseconds(timing.seconds / 16),
            f"{timing.first_seconds:.1f}",
            f"{timing.peak_bytes / 1e6:,.0f}",
        )


if __name__ == "__main__":
    for name in sys.argv[1:] or ["errors", "widths"]:
        {"errors": benchmark_errors, "widths": benchmark_widths}[name]()
