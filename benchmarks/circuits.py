"""Times qtlc and other simulators on the loss and weight gradient of one batch, in float32, on one core.

    pip install -r benchmarks/requirements.txt
    python -m benchmarks.circuits [headline] [everyday] [families] ["dressed(6)" ...]

A peer's time is reported only if its loss and gradient agree with qtlc's. In `families`, a circuit that the
hand-written peers support is compared only with them, because TensorCircuit-NG would compile for an hour. A model that
is named on the command line is compared with all peers.
"""

import sys
import tempfile
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.layers import split_into_layers
from benchmarks.timing import Timing, load_circuit, measure_in_subprocess

HEADLINE_MODELS = ["qcnn(16)", "qcnn_marginals(16)", "local_paulis(8)", "qcnn(8)", "qcnn_amplitude(8)"]
BATCH_SIZES = (1, 32, 1024)
MAX_QUBIT_COUNTS = {"hardware_efficient": 14, "all_to_all": 14, "reuploading": 12, "iqp_kernel": 12, "dressed": 14}
FAMILIES = {
    **{
        f"{name}({n})": BATCH_SIZES if n <= 8 else (32,)
        for name, widest in MAX_QUBIT_COUNTS.items()
        for n in (4, 8, widest)
    },
    "qcnn(8)": (1, 1024),
    **{f"{name}({n})": (32,) for name in ("weighted_inputs", "controlled_ring") for n in (6, 10)},
}
TENSORCIRCUIT = "tensorcircuit", "tensorcircuit-planned"
TIMEOUT_SECONDS = 600  # seconds for a peer to start, compile and take two steps


class PeerComparison(NamedTuple):
    """The timings of qtlc and of the peers that finished. `peers` and `names` are sorted fastest first."""

    autograd: Timing
    vjp: Timing
    peers: list[Timing]
    names: list[str]

    def get_fastest_peer(self) -> str:
        return "".join(self.names[:1])

    def format_times(self) -> list[str]:
        peer = format_milliseconds(self.peers[0].seconds) if self.peers else f"not compiled in {TIMEOUT_SECONDS} s"
        return [f"{format_milliseconds(self.autograd.seconds)} / {format_milliseconds(self.vjp.seconds)}", peer]

    def format_ratios(self) -> str:
        return " / ".join(
            f"{peer.seconds / qtlc_timing.seconds:.1f}x" for peer in self.peers[:1] for qtlc_timing in self[:2]
        )


def measure_and_verify(
    peer: str, model: str, batch_size: int, qtlc_timing: Timing, environment: dict[str, str] | None = None
) -> Timing | None:
    """Time `peer`, and assert that its loss and gradient match `qtlc_timing`. Return None if it does not finish."""
    peer_timing = measure_in_subprocess(peer, model, batch_size, TIMEOUT_SECONDS, environment)
    if peer_timing:
        actual, expected = ([timing.value, *timing.gradient] for timing in (peer_timing, qtlc_timing))
        np.testing.assert_allclose(actual, expected, atol=1e-3 * np.abs(expected[1:]).max(), rtol=1e-3, err_msg=peer)
    return peer_timing


def format_milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.1 else f"{seconds * 1e3:#.3g}"


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print_row(*["---"] * len(names))


def list_peers(model: str, batch_size: int, library_peers: Sequence[str] = TENSORCIRCUIT) -> list[str]:
    """Return the peers that support `model`. A full unitary can only be faster if the batch has as many columns."""
    circuit = load_circuit(model)
    if split_into_layers(circuit) is None:
        return list(TENSORCIRCUIT)
    peers = [*library_peers, "torch", "jax"]
    if batch_size >= 2**circuit.num_qubits:
        peers += ["torch-unitary", "jax-unitary"]
    return peers


def compare_with_peers(
    model: str, batch_size: int, peers: Sequence[str], environment: dict[str, str] | None = None
) -> PeerComparison:
    qtlc_timing = measure_in_subprocess("qtlc", model, batch_size, TIMEOUT_SECONDS, environment)
    vjp = measure_and_verify("qtlc-vjp", model, batch_size, qtlc_timing, environment)
    finished = sorted(
        (timing, name)
        for name in peers
        if (timing := measure_and_verify(name, model, batch_size, qtlc_timing, environment))
    )
    return PeerComparison(qtlc_timing, vjp, [timing for timing, _ in finished], [name for _, name in finished])


def benchmark_headline(models: list[str]) -> None:
    startup_columns = "first gradient (s): qtlc, first ever", "qtlc, later", "peer", "peak memory (MB): qtlc", "peer"
    print_header(
        "model, batch of 32", "qtlc (ms): autograd / vjp", "peer (ms)", "ratio", "fastest peer", *startup_columns
    )
    for model in models:
        with tempfile.TemporaryDirectory() as cache_directory:
            caches = {"NUMBA_CACHE_DIR": cache_directory, "JAX_ENABLE_COMPILATION_CACHE": "false"}
            cold_timing = measure_in_subprocess("qtlc", model, 32, TIMEOUT_SECONDS, caches)
            comparison = compare_with_peers(model, 32, list_peers(model, 32), caches)
        fastest_starting_peers = sorted(comparison.peers, key=lambda peer: peer.first_seconds)[:1]
        startup_times = (
            f"{timing.first_seconds:.1f}" for timing in (cold_timing, comparison.autograd, *fastest_starting_peers)
        )
        peaks = (f"{timing.peak_bytes / 1e6:,.0f}" for timing in (comparison.autograd, *comparison.peers[:1]))
        print_row(
            f"`{model}`",
            *comparison.format_times(),
            comparison.format_ratios(),
            comparison.get_fastest_peer(),
            *startup_times,
            *peaks,
        )


def benchmark_families() -> None:
    ratios = (f"ratio at {batch_size:,}" for batch_size in BATCH_SIZES)
    print_header("model", "qtlc at a batch of 32 (ms): autograd / vjp", "peer (ms)", *ratios)
    for model, batch_sizes in FAMILIES.items():
        comparisons = {
            batch_size: compare_with_peers(model, batch_size, list_peers(model, batch_size, ()))
            for batch_size in batch_sizes
        }
        times = comparisons[32].format_times() if 32 in comparisons else ["", ""]
        print_row(
            f"`{model}`",
            *times,
            *(
                f"{comparisons[batch_size].format_ratios()}, {comparisons[batch_size].get_fastest_peer()}"
                if batch_size in comparisons
                else ""
                for batch_size in BATCH_SIZES
            ),
        )


def benchmark_common_simulators() -> None:
    """Time PennyLane and Qiskit Machine Learning. The latter is so slow that it runs one sample of one circuit."""
    print_header("model", "batch", "simulator", "its step (ms)", "qtlc (ms)", "ratio", "its peak memory (MB)")
    cases = [
        (model, 32, peer)
        for model in ("qcnn(16)", "local_paulis(8)", "qcnn(8)")
        for peer in ("default.qubit", "lightning")
    ]
    for model, batch_size, peer in [*cases, ("local_paulis(8)", 1, "qiskit-ml")]:
        qtlc_timing = measure_in_subprocess("qtlc", model, batch_size, TIMEOUT_SECONDS)
        if peer_timing := measure_and_verify(peer, model, batch_size, qtlc_timing):
            times = map(format_milliseconds, (peer_timing.seconds, qtlc_timing.seconds))
            ratio = peer_timing.seconds / qtlc_timing.seconds
            print_row(f"`{model}`", batch_size, peer, *times, f"{ratio:,.0f}x", f"{peer_timing.peak_bytes / 1e6:,.0f}")
        else:
            print_row(f"`{model}`", batch_size, peer, f"two steps take over {TIMEOUT_SECONDS} s", "", "", "")


BENCHMARKS = {
    "headline": lambda: benchmark_headline(HEADLINE_MODELS),
    "families": benchmark_families,
    "everyday": benchmark_common_simulators,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or BENCHMARKS:
        if name in BENCHMARKS:
            BENCHMARKS[name]()
        else:
            benchmark_headline([name])
