"""Times qtlc and its peers in alternating rounds of one process, in CPU time on one core.

    pip install -r benchmarks/requirements.txt
    OMP_NUM_THREADS=1 python -m benchmarks.interleaved [batches] [qcnn] [outputs]

These ratios change little when the machine runs other work. `benchmarks.circuits` also measures start-up and memory,
for which it needs a process for each simulator.
"""

import sys

import numpy as np

from benchmarks.circuits import TENSORCIRCUIT, format_milliseconds, print_header, print_row
from benchmarks.simulators import STEP_BUILDERS
from benchmarks.timing import generate_arguments, load_circuit, measure_interleaved_seconds, use_one_core

BATCH_CASES = [(3, 8, 256), (3, 12, 2048), (4, 8, 256), (4, 8, 1024), (5, 8, 256), (5, 30, 4096), (6, 8, 512)]
BATCH_CASES += [(7, 8, 256), (7, 12, 2048), (8, 8, 256), (8, 8, 4096)]
QCNN_MODELS = ["qcnn(16)", "qcnn_marginals(16)", "qcnn_amplitude(8)", "qcnn(8)"]
OUTPUT_MODELS = ["feature_map(6, 2", "feature_map(8, 1", "feature_map(11, 2", "feature_map(14, 2"]
OUTPUT_MODELS += ["brick_map(8, 1", "brick_map(11, 1", "brick_map(11, 2", "brick_map(11, 6"]


def print_comparison(model, batch_size, peers):
    """Print the times of qtlc and of the fastest of `peers`, after checking that their gradients agree."""
    circuit = load_circuit(model)
    arguments = generate_arguments(circuit, batch_size)
    steps = [STEP_BUILDERS[name](circuit, *arguments) for name in ("qtlc", "qtlc-vjp", *peers)]
    expected, *gradients = (np.array(step(0)[1].tolist()) for step in steps)
    for gradient in gradients:
        np.testing.assert_allclose(gradient, expected, atol=1e-3 * np.abs(expected).max(), rtol=1e-3)
    qtlc_seconds, peer_seconds = np.split(measure_interleaved_seconds(steps), [2])
    print_row(
        f"`{model}`",
        f"{batch_size:,}",
        " / ".join(map(format_milliseconds, qtlc_seconds)),
        format_milliseconds(peer_seconds.min()),
        " / ".join(f"{ratio:.1f}x" for ratio in peer_seconds.min() / qtlc_seconds),
        peers[peer_seconds.argmin()],
    )


def print_comparison_header():
    print_header("model", "batch", "qtlc (ms): autograd / vjp", "peer (ms)", "ratio", "fastest peer")


def benchmark_batches():
    print_comparison_header()
    for qubit_count, depth, batch_size in BATCH_CASES:
        peers = ["jax-unitary", "torch-unitary"]
        if batch_size <= 4 << qubit_count:  # with few samples for each column of the matrix, states can be faster
            peers += ["jax", "torch"]
        print_comparison(f"entangling({qubit_count}, {depth})", batch_size, peers)
    print_comparison("entangling(8, 20, true)", 1024, ["jax-unitary", "torch-unitary"])


def benchmark_qcnn():
    print_comparison_header()
    for model in QCNN_MODELS:
        print_comparison(model, 32, TENSORCIRCUIT)


def benchmark_outputs():
    """Compare a gradient through `measure state` with one through the Z expectations of the same circuit."""
    print_header("model", "state (ms)", "Z expectations (ms)", "ratio")
    for model in OUTPUT_MODELS:
        circuits = [load_circuit(f"{model}, {outputs_state})") for outputs_state in ("true", "false")]
        steps = [STEP_BUILDERS["qtlc-vjp"](circuit, *generate_arguments(circuit, 32)) for circuit in circuits]
        seconds = measure_interleaved_seconds(steps)
        print_row(f"`{model})`", *map(format_milliseconds, seconds), f"{seconds[0] / seconds[1]:.1f}x")


if __name__ == "__main__":
    use_one_core()
    benchmarks = {"batches": benchmark_batches, "qcnn": benchmark_qcnn, "outputs": benchmark_outputs}
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
