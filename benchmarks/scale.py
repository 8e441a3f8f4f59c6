"""Measures the time and memory of `QuantumLayer` by batch size and qubit count: python -m benchmarks.scale"""

from benchmarks.circuits import TIMEOUT_SECONDS, format_milliseconds, print_header, print_row
from benchmarks.timing import measure_in_subprocess

CASES = {
    "qcnn(16)": (32, 320, 3200),
    "hardware_efficient(12)": (32, 320),
    "qcnn(32)": (32,),
    "qcnn(64, closed=false)": (32,),
}

if __name__ == "__main__":
    print_header("model", "batch", "step (ms)", "for each sample (ms)", "peak memory (MB)")
    for model, batches in CASES.items():
        for batch in batches:
            timing = measure_in_subprocess("qtlc", model, batch, TIMEOUT_SECONDS)
            times = format_milliseconds(timing.seconds), format_milliseconds(timing.seconds / batch)
            print_row(f"`{model}`", f"{batch:,}", *times, f"{timing.peak_bytes / 1e6:,.0f}")
