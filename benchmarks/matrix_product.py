"""Times the outputs and gradient of QCNNs on matrix-product states, through `QuantumLayer` on one core.

python -m benchmarks.matrix_product peers      against quimb under JAX
python -m benchmarks.matrix_product lengths    time and memory against the chain's length
python -m benchmarks.matrix_product windows    the error and time of `truncated`
"""

import sys
import time
import tracemalloc
from itertools import pairwise
from statistics import median

import numpy as np
import torch

import qtlc
from benchmarks.timing import use_one_core

BATCH_SIZE = 16
REPEAT_COUNT = 5
# Qubits, levels, bond dimension, and whether the states are complex.
PEER_CASES = [(64, 1, 8, False), (64, 1, 32, False), (32, 2, 8, False)]
LENGTHS = [64, 128, 256, 512]
SPEC = """model qcnn(n, levels) {
  qubits n; encode state
  for level in 1..levels { conv su4, on=brick(closed=false); pool zx }
  measure Z(live)
}"""


def draw_states(qubit_count, bond_dimension, is_complex):
    rng = np.random.default_rng(0)
    shapes = [(left, 2, right) for left, right in pairwise([1, *[bond_dimension] * (qubit_count - 1), 1])]
    imaginary_unit = 1j if is_complex else 0
    return qtlc.MatrixProductStates(
        [rng.normal(size=shape) + imaginary_unit * rng.normal(size=shape) for shape in shapes]
        for _ in range(BATCH_SIZE)
    )


def create_layer(qubit_count, level_count, window=None):
    circuit = qtlc.loads(SPEC).model("qcnn", n=qubit_count, levels=level_count).circuit
    return qtlc.QuantumLayer(circuit, run_on=qtlc.Simulator(window=window), seed=0)


def run_layer_step(layer, states):
    """Return the sum of the squared outputs, and its gradient."""
    loss = layer(states).square().sum()
    return loss.item(), torch.autograd.grad(loss, layer.weights)[0].numpy()


def measure_cpu_seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def compare_with_quimb(cases):
    from benchmarks.quimb_peer import build_step

    print("| Qubits | Levels | Bond dimension | qtlc (ms) | quimb (ms) | Ratio | First call: qtlc / quimb (s) |")
    for qubit_count, level_count, bond_dimension, is_complex in cases:
        states = draw_states(qubit_count, bond_dimension, is_complex)
        layer = create_layer(qubit_count, level_count)
        run_peer_step = build_step(layer.circuit, states)
        weights = layer.weights.detach().numpy()
        timings = [
            (measure_cpu_seconds(run_layer_step, layer, states), measure_cpu_seconds(run_peer_step, weights))
            for _ in range(1 + REPEAT_COUNT)
        ]
        for actual, expected in zip(run_layer_step(layer, states), run_peer_step(weights), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-3 * np.abs(expected).max())
        own, peer = (1e3 * median(seconds) / BATCH_SIZE for seconds in zip(*timings[1:], strict=True))
        bond = f"{bond_dimension}, complex" if is_complex else bond_dimension
        first = "{:.0f} / {:.0f}".format(*timings[0])
        print(
            f"| {qubit_count} | {level_count} | {bond} | {own:.2f} | {peer:.1f} | {peer / own:.1f} | {first} |",
            flush=True,
        )


def measure_lengths(level_count=1, bond_dimension=8):
    print("| Qubits | Time for each sample (ms) | Memory of a step (MB) | First call (s) |")
    for qubit_count in LENGTHS:
        states = draw_states(qubit_count, bond_dimension, is_complex=False)
        layer = create_layer(qubit_count, level_count)
        first_seconds, *seconds = (measure_cpu_seconds(run_layer_step, layer, states) for _ in range(1 + REPEAT_COUNT))
        tracemalloc.start()
        run_layer_step(create_layer(qubit_count, level_count), states)  # a new layer allocates its workspace again
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        milliseconds = 1e3 * median(seconds) / BATCH_SIZE
        print(f"| {qubit_count} | {milliseconds:.2f} | {peak_bytes / 1e6:.0f} | {first_seconds:.1f} |", flush=True)


@torch.no_grad()
def compute_outputs(layer, states):
    return layer(states).numpy()


def measure_windows(bond_dimension=8):
    states = draw_states(32, bond_dimension, is_complex=False)
    expected = compute_outputs(create_layer(32, 5), states)
    for window in 2, 3, 4:
        errors = compute_outputs(create_layer(32, 5, window), states) - expected
        print(
            f"32 qubits, window {window}: the error is {np.sqrt(np.mean(errors**2)) / expected.std():.1%} of the signal"
        )
    states = draw_states(64, bond_dimension, is_complex=False)
    layer = create_layer(64, 6, window=4)
    _, *seconds = (measure_cpu_seconds(run_layer_step, layer, states) for _ in range(1 + REPEAT_COUNT))
    print(f"64 qubits, window 4: {1e3 * median(seconds) / BATCH_SIZE:.1f} ms for each sample")


if __name__ == "__main__":
    use_one_core()
    torch.set_num_threads(1)
    match sys.argv[1:]:
        case ["peers"]:
            compare_with_quimb(PEER_CASES)
        case ["lengths"]:
            measure_lengths()
        case ["windows"]:
            measure_windows()
        case _:
            sys.exit(__doc__)
