"""Times qtlc against hand-written peers and qsim on noisy circuits, large states, threads and backbones.

    pip install -r benchmarks/requirements.txt
    python -m benchmarks.sharing [noise] [states] [threads] [backbones]

Each list of cases starts with the sizes for which the planner was tuned, and continues with other sizes.
"""

import sys
import time

import numpy as np

from benchmarks.circuits import (
    TIMEOUT_SECONDS,
    compare_with_peers,
    format_milliseconds,
    measure_and_verify,
    print_header,
    print_row,
)
from benchmarks.timing import measure_in_subprocess

NOISY_CASES = [(8, 4, 1024), (8, 8, 32), (8, 8, 128), (10, 8, 32), (8, 4, 1), (6, 12, 256), (8, 16, 64), (10, 4, 512)]
STATE_QUBIT_COUNTS = [22, 20, 21, 23, 24]
THREAD_CASES = [("qcnn(16)", 32), ("qcnn(16)", 256), ("entangling(12)", 64), ("entangling(6, 100)", 8192)]
RAISED_COST_LIMIT = {"QTLC_MAX_SECONDS": "20"}


def print_comparisons(cases, peers, mode=""):
    print_header("model", "batch", "qtlc (ms): autograd / vjp", "peer (ms)", "fastest peer", "ratio", "first step (s)")
    for model, batch_size in cases:
        comparison = compare_with_peers(f"{model}{mode}", batch_size, peers)
        startup_time = f"{comparison.autograd.first_seconds:.1f}"
        print_row(
            f"`{model}`",
            f"{batch_size:,}",
            *comparison.format_times(),
            comparison.get_fastest_peer(),
            comparison.format_ratios(),
            startup_time,
        )


def benchmark_noise():
    print_comparisons(
        [(f"entangling({qubit_count}, {depth})", batch_size) for qubit_count, depth, batch_size in NOISY_CASES],
        ("torch-heisenberg",),
        " noisy",
    )


def benchmark_states():
    print_header("qubits", "qtlc (ms)", "qsim (ms)", "ratio")
    for qubit_count in STATE_QUBIT_COUNTS:
        qtlc_timing = measure_in_subprocess(
            "qtlc-values", f"entangling({qubit_count})", 1, TIMEOUT_SECONDS, RAISED_COST_LIMIT
        )
        peer_timing = measure_and_verify("qsim", f"entangling({qubit_count})", 1, qtlc_timing)
        print_row(
            qubit_count,
            format_milliseconds(qtlc_timing.seconds),
            format_milliseconds(peer_timing.seconds),
            f"{peer_timing.seconds / qtlc_timing.seconds:.1f}x",
        )


def benchmark_threads():
    print_header("model", "batch", "one thread (ms)", "two (ms)", "gain", "equal bits")
    for model, batch_size in THREAD_CASES:
        one_thread, two_threads = (
            measure_in_subprocess(
                "qtlc-vjp",
                model,
                batch_size,
                TIMEOUT_SECONDS,
                dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), thread_count),
            )
            for thread_count in "12"
        )
        speedup = f"{one_thread.seconds / two_threads.seconds:.2f}x"
        print_row(
            f"`{model}`",
            batch_size,
            format_milliseconds(one_thread.seconds),
            format_milliseconds(two_threads.seconds),
            speedup,
            one_thread.gradient == two_threads.gradient,
        )


def benchmark_backbones():
    import timm
    import torch

    from qtlc.components.backbones.names import resolve_timm_name
    from qtlc.components.backbones.networks import load_frozen_backbone
    from qtlc.components.features.pretrained import Pretrained

    def measure_seconds_per_image(network, images):
        durations = []
        for _ in range(6):
            start = time.perf_counter()
            network(images)
            durations.append((time.perf_counter() - start) / len(images))
        return np.median(durations[1:])

    torch.set_num_threads(1)
    print_header("backbone", "timm at its best batch (ms an image)", "qtlc", "ratio", "largest difference")
    for name in "resnet50", "resnet18", "mobilenet":
        timm_network = timm.create_model(resolve_timm_name(name), pretrained=True, num_classes=0).eval()
        qtlc_network = load_frozen_backbone(Pretrained(name), "cpu").network
        images = torch.randn(32, 3, 224, 224)
        small_batch = images[:4].contiguous(memory_format=torch.channels_last)
        with torch.inference_mode():
            timm_seconds = min(measure_seconds_per_image(timm_network, images[:size]) for size in (1, 4, 32))
            qtlc_seconds = measure_seconds_per_image(qtlc_network, small_batch)
            max_difference = (qtlc_network(small_batch) - timm_network(images[:4])).abs().max()
        print_row(
            name,
            format_milliseconds(timm_seconds),
            format_milliseconds(qtlc_seconds),
            f"{timm_seconds / qtlc_seconds:.2f}x",
            f"{max_difference:.0e}",
        )


if __name__ == "__main__":
    benchmarks = {
        benchmark.__name__.removeprefix("benchmark_"): benchmark
        for benchmark in (
            benchmark_noise,
            benchmark_states,
            benchmark_threads,
            benchmark_backbones,
        )
    }
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
