"""Times a ZZ-map Gram matrix against three libraries, and a fixed quanvolution against torch's `unfold`.

    pip install -r benchmarks/requirements.txt
    OMP_NUM_THREADS=1 python -m benchmarks.kernels [gram] [quanvolution]

`quanvolution` needs MNIST in $QTLC_DATA. sQUlearn is timed if it is installed. Its dependency Qulacs has no wheel for
Python 3.14, and needs Boost to compile.
"""

import multiprocessing
import sys
import time
from itertools import combinations
from pathlib import Path

import numpy as np

import qtlc
from benchmarks.circuits import print_header, print_row

SAMPLE_COUNT = 2000
QUBIT_COUNT = 12
TIMEOUT_SECONDS = 120  # seconds
FILTER_CIRCUIT = "qubits 4; encode angle(ry); strongly_entangling; measure Z(live)"


def build_qtlc_kernel():
    from qtlc.runtime.context import RuntimeContext
    from qtlc.runtime.fidelity_kernel import compute_fidelities
    from qtlc.store.checkpoint import Checkpoint

    model = qtlc.loads(f"model m {{ qubits {QUBIT_COUNT}; encode zz; measure state; head svm(fidelity) }}").model("m")
    return lambda samples: compute_fidelities(
        Checkpoint(model, {"stages.0.weights": np.zeros(0)}), samples, None, RuntimeContext(), None, ""
    )


def build_pennylane_kernel():
    """Compute all states by broadcasting and multiply them once, which is much faster than `qml.kernels`."""
    import pennylane as qml

    @qml.qnode(qml.device("default.qubit", wires=QUBIT_COUNT))
    def compute_states(samples):
        for _ in range(2):
            for i in range(QUBIT_COUNT):
                qml.Hadamard(i)
                qml.RZ(2 * samples[:, i], i)
            for i, j in combinations(range(QUBIT_COUNT), 2):
                qml.IsingZZ(2 * (np.pi - samples[:, i]) * (np.pi - samples[:, j]), [i, j])
        return qml.state()

    def compute_gram_matrix(samples):
        states = np.concatenate([compute_states(chunk) for chunk in np.array_split(samples, 1 + len(samples) // 64)])
        return np.abs(states.conj() @ states.T) ** 2

    return compute_gram_matrix


def build_qiskit_kernel():
    from qiskit.circuit.library import zz_feature_map
    from qiskit_machine_learning.kernels import FidelityStatevectorKernel

    return FidelityStatevectorKernel(feature_map=zz_feature_map(QUBIT_COUNT), enforce_psd=False).evaluate


def build_squlearn_kernel():
    from qiskit.circuit.library import zz_feature_map
    from squlearn import Executor
    from squlearn.encoding_circuit import QiskitEncodingCircuit
    from squlearn.kernel import FidelityKernel

    return FidelityKernel(QiskitEncodingCircuit(zz_feature_map(QUBIT_COUNT)), Executor("qulacs")).evaluate


PEER_KERNELS = {
    "pennylane": build_pennylane_kernel,
    "qiskit_machine_learning": build_qiskit_kernel,
    "squlearn": build_squlearn_kernel,
}


def measure_gram_matrix(build_kernel):
    samples = np.random.default_rng(0).uniform(0, 0.05, (SAMPLE_COUNT, QUBIT_COUNT))
    compute = build_kernel()
    compute(samples[:2])
    start = time.perf_counter()
    return compute(samples)[::20, ::20], time.perf_counter() - start


def benchmark_gram_matrix():
    print_header(
        f"Gram matrix of {SAMPLE_COUNT:,} samples on {QUBIT_COUNT} qubits", "seconds", "ratio", "largest difference"
    )
    expected, qtlc_seconds = measure_gram_matrix(build_qtlc_kernel)
    print_row("qtlc", f"{qtlc_seconds:.1f}", "", "")
    for library_name, build_kernel in PEER_KERNELS.items():
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            try:
                actual, seconds = pool.apply_async(measure_gram_matrix, [build_kernel]).get(TIMEOUT_SECONDS)
                print_row(
                    library_name,
                    f"{seconds:.1f}",
                    f"{seconds / qtlc_seconds:.1f}x",
                    f"{abs(actual - expected).max():.0e}",
                )
            except multiprocessing.TimeoutError:
                print_row(library_name, f"over {TIMEOUT_SECONDS}", "", "")
            except ModuleNotFoundError as error:
                print_row(library_name, f"needs {error.name}", "", "")


def benchmark_quanvolution():
    import torch

    from qtlc.data import SearchPaths, load_splits
    from qtlc.data.sources.builtin import Mnist
    from qtlc.ir.data import Data
    from qtlc.model.shape_inference import infer_shapes
    from qtlc.runtime.context import RuntimeContext
    from qtlc.runtime.stages import run_stages

    splits = load_splits(Data(Mnist()), 0, SearchPaths(Path()))
    images = np.concatenate([splits.train.to_array(), splits.test.to_array()])
    model = qtlc.loads(f"model m {{ patches 2 {{ scale pi; {FILTER_CIRCUIT} }} }}").model("m")
    layer = qtlc.QuantumLayer(model.circuit, seed=0)

    def run_patches(batch):
        return run_stages(
            infer_shapes(model).stages, {"stages.2.weights": layer.weights.detach().numpy()}, batch, RuntimeContext()
        )

    @torch.no_grad()
    def run_unfold(batch, chunk_size):
        unfolded_chunks = (
            torch.nn.functional.unfold(chunk, 2, stride=2) for chunk in torch.from_numpy(batch).split(chunk_size)
        )
        outputs = [layer(torch.pi * windows.transpose(1, 2).reshape(-1, 4)) for windows in unfolded_chunks]
        return torch.cat(
            [chunk_outputs.reshape(-1, 14, 14, 4).permute(0, 3, 1, 2) for chunk_outputs in outputs]
        ).numpy()

    def measure_seconds(function, *arguments):
        durations = []
        for _ in range(4):
            start = time.perf_counter()
            actual = function(images, *arguments)
            durations.append(time.perf_counter() - start)
        return np.median(durations[1:]), actual

    qtlc_seconds, expected = measure_seconds(run_patches)
    unfold_seconds, actual = min(
        (measure_seconds(run_unfold, chunk_size) for chunk_size in (32, 256, 2048)), key=lambda pair: pair[0]
    )
    print_header(
        "images", "patches (s)", "QuantumLayer over unfold, at its best batch (s)", "ratio", "largest difference"
    )
    print_row(
        f"{len(images):,}",
        f"{qtlc_seconds:.2f}",
        f"{unfold_seconds:.2f}",
        f"{unfold_seconds / qtlc_seconds:.2f}x",
        f"{abs(actual - expected).max():.0e}",
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ("gram", "quanvolution"):
        {"gram": benchmark_gram_matrix, "quanvolution": benchmark_quanvolution}[name]()
