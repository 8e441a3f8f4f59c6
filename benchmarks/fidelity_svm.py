"""Times a whole fidelity SVM, fit and prediction, against NumPy states with scikit-learn's `SVC`.

    OMP_NUM_THREADS=1 python -m benchmarks.fidelity_svm [exact] [shots]

The NumPy version uses the structure of the ZZ feature map: a diagonal phase and a Hadamard transform for each repeat.
With shots, it draws each fidelity from a binomial distribution. qtlc also calibrates the probabilities and, with shots,
removes the noise eigenvectors of the Gram matrix; the NumPy version does neither. Times are CPU time, the median of
alternating runs.
"""

import sys
from functools import cache, partial
from itertools import combinations

import numpy as np
from scipy.linalg import hadamard
from sklearn.svm import SVC

import qtlc
from benchmarks.circuits import print_header, print_row
from benchmarks.timing import measure_cpu_seconds

SHOT_COUNT = 1000
CASES = {  # training samples and qubits
    "exact": [(3000, 4), (3000, 8), (3000, 10), (2000, 9)],
    "shots": [(240, 4), (240, 8), (240, 10), (1000, 8)],
}


def compute_numpy_states(samples):
    qubit_count = samples.shape[1]
    signs = 1 - 2.0 * (np.arange(2**qubit_count) >> np.arange(qubit_count)[:, None] & 1)
    first, second = np.array(list(combinations(range(qubit_count), 2))).T
    pair_angles = (np.pi - samples[:, first]) * (np.pi - samples[:, second])
    phases = np.exp(-1j * (samples @ signs + pair_angles @ (signs[first] * signs[second])))
    return phases @ (hadamard(2**qubit_count) / 2**qubit_count) * phases


def run_numpy(train, labels, test, shots):
    train_states = compute_numpy_states(train)
    gram = np.abs(train_states.conj() @ train_states.T) ** 2
    test_kernel = np.abs(compute_numpy_states(test).conj() @ train_states.T) ** 2
    if shots:
        rng = np.random.default_rng(0)
        lower = rng.binomial(shots, np.tril(gram, -1).clip(0, 1)) / shots
        gram = lower + lower.T + np.eye(len(train))
        test_kernel = rng.binomial(shots, test_kernel.clip(0, 1)) / shots
    return SVC(kernel="precomputed").fit(gram, labels).predict(test_kernel)


@cache
def load_model(qubit_count):
    return qtlc.loads(f"model m {{ qubits {qubit_count}; encode zz; measure state; head svm(fidelity) }}").model("m")


def run_qtlc(train, labels, test, shots):
    classifier = qtlc.Classifier(load_model(train.shape[1]), run_on=qtlc.Simulator(shots) if shots else None)
    return classifier.fit(train, labels).predict(test)


def make_problem(sample_count, qubit_count):
    """Return training samples, their noisy labels, and a quarter as many test samples."""
    rng = np.random.default_rng(0)
    samples = rng.uniform(0, 1, (sample_count + sample_count // 4, qubit_count))
    labels = samples[:, 0] + samples[:, 1] + 0.2 * rng.normal(size=len(samples)) > 1
    samples *= 0.4 / qubit_count
    return samples[:sample_count], labels[:sample_count], samples[sample_count:]


if __name__ == "__main__":
    print_header("kernel", "samples", "qubits", "NumPy (s)", "qtlc (s)", "ratio", "equal predictions")
    for name in sys.argv[1:] or CASES:
        for sample_count, qubit_count in CASES[name]:
            arguments = (*make_problem(sample_count, qubit_count), SHOT_COUNT if name == "shots" else None)
            functions = [partial(run, *arguments) for run in (run_numpy, run_qtlc)]
            seconds, (expected, actual) = measure_cpu_seconds(functions)
            numpy_seconds, qtlc_seconds = np.median(seconds[1:], axis=0)
            timings = (f"{numpy_seconds:.3f}", f"{qtlc_seconds:.3f}", f"{numpy_seconds / qtlc_seconds:.2f}x")
            print_row(name, sample_count, qubit_count, *timings, f"{(actual == expected).mean():.1%}")
