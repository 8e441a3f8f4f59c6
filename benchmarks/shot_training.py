"""Time one training step of a QCNN with shots against the exact step: `python -m benchmarks.shot_training`.

A step with shots samples every shifted circuit of the parameter-shift rule, in each of the three measurement bases.
Both steps train a `Classifier` on batches of 32, on one core.
"""

import argparse
import time

import numpy as np
import torch

import qtlc
from benchmarks.timing import use_one_core

SPEC = """
model qcnn(n) {
  qubits n
  encode angle(ry)
  for i in 1..ceil(log2(n)) { layer stage { conv su4, on=brick(closed=true); pool zx } }
  measure bloch(live)
  head logistic
}
"""
SHOTS = 1000
REPEAT_COUNT = 3


def measure_step_seconds(classifier: qtlc.Classifier, features: np.ndarray, step_count: int) -> float:
    """Return the CPU time of one step, from the difference between a long and a short fit, which cancels set-up."""
    labels = features[:, 0] > np.pi / 2

    def measure_fit_seconds(steps: int) -> float:
        start = time.process_time()
        classifier.set_params(steps=steps).fit(features, labels)
        return time.process_time() - start

    measure_fit_seconds(1)  # plans the circuit and loads the kernels
    short_seconds = min(measure_fit_seconds(1) for _ in range(REPEAT_COUNT))
    long_seconds = min(measure_fit_seconds(1 + step_count) for _ in range(REPEAT_COUNT))
    return (long_seconds - short_seconds) / step_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--qubits", type=int, nargs="+", default=[6, 8, 10])
    options = parser.parse_args()
    use_one_core()
    torch.set_num_threads(1)
    print(f"| Qubits | Exact step (ms) | Step with {SHOTS:,} shots (ms) | Ratio |\n|---|---|---|---|")
    for qubit_count in options.qubits:
        model = qtlc.loads(SPEC).model("qcnn", n=qubit_count)
        features = np.random.default_rng(0).uniform(0, np.pi, (256, qubit_count))
        exact = measure_step_seconds(qtlc.Classifier(model), features, 1000)
        sampled = measure_step_seconds(qtlc.Classifier(model, run_on=qtlc.Simulator(shots=SHOTS)), features, 30)
        print(f"| {qubit_count} | {1000 * exact:.2f} | {1000 * sampled:.1f} | {sampled / exact:.0f} |", flush=True)


if __name__ == "__main__":
    main()
