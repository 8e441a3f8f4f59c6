"""Times one simulator on one circuit, in a separate process on one core."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks.simulators import STEP_BUILDERS
from qtlc import elaborate

WEIGHT_VECTOR_COUNT = 8
REPEAT_COUNT = 5
NOISE_PROBABILITY = 0.01
DEVICE_OPTIONS = {
    "noisy": {"noise": NOISE_PROBABILITY},
    "truncated": {"window": 4},
}  # selected by a suffix of the model argument
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


class Timing(NamedTuple):
    seconds: float
    first_seconds: float  # imports, planning, compiling and the first step
    peak_bytes: int
    value: float
    gradient: list[float]


def load_circuit(model):
    return elaborate.load(Path(__file__).with_name("families.qtl")).evaluate_model_expression(model).circuit


def measure_median_seconds(run_step, total_seconds=1.0):
    durations = []
    elapsed = 0.0
    while elapsed < total_seconds:
        start = time.perf_counter()
        run_step((len(durations) + 1) % WEIGHT_VECTOR_COUNT)
        durations.append(time.perf_counter() - start)
        elapsed += durations[-1]
    return median(durations)


def measure_cpu_seconds(functions):
    """Return the CPU times, of shape (calls, functions), and the last results. The calls alternate, to share noise."""
    seconds = np.empty((1 + REPEAT_COUNT, len(functions)))
    results = [None] * len(functions)
    for row in seconds:
        for index, function in enumerate(functions):
            start = time.process_time()
            results[index] = function()
            row[index] = time.process_time() - start
    return seconds, results


def measure_interleaved_seconds(steps, round_count=7, round_seconds=0.03):
    """Return the median CPU time of each of `steps`. Their rounds alternate, so other load affects all of them."""
    durations = np.empty((round_count, len(steps)))
    for row in durations:
        for index, run_step in enumerate(steps):
            run_step(0)  # refills the CPU caches
            call_count = 0
            start = time.process_time()
            while (elapsed := time.process_time() - start) < round_seconds:
                call_count += 1
                run_step(call_count % WEIGHT_VECTOR_COUNT)
            row[index] = elapsed / call_count
    return np.median(durations, axis=0)


def generate_arguments(circuit, batch_size):
    """Return random weight vectors and a batch of inputs for `circuit`."""
    rng = np.random.default_rng(0)
    weights = rng.uniform(-7, 7, (WEIGHT_VECTOR_COUNT, circuit.num_weights))
    return weights, rng.uniform(-3, 3, (batch_size, circuit.num_inputs))


def get_peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def use_one_core():
    """Pin the process to one core, because XLA ignores the environment variables that limit threads."""
    if hasattr(os, "sched_setaffinity") and os.environ.get("OMP_NUM_THREADS", "1") == "1":
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def measure_in_subprocess(simulator_name, model, batch_size, timeout, environment=None):
    """Return the `Timing` of a step, or None if it exceeds `timeout` seconds or runs out of memory."""
    command = [sys.executable, "-m", "benchmarks.timing", simulator_name, model, str(batch_size)]
    variables = os.environ | ONE_THREAD | (environment or {})
    try:
        process = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=timeout, check=False)
    except subprocess.TimeoutExpired:
        return None
    if process.returncode == -signal.SIGKILL:  # out of memory
        return None
    if process.returncode:
        raise SystemExit(f"{simulator_name} failed on {model}:\n{process.stderr}")
    return Timing(*json.loads(process.stdout.splitlines()[-1]))


def main(simulator_name, model, batch_size):
    use_one_core()
    device = model.rpartition(" ")[2]
    circuit = load_circuit(model.removesuffix(device) if device in DEVICE_OPTIONS else model)
    weights, inputs = generate_arguments(circuit, int(batch_size))
    start = time.perf_counter()
    step = STEP_BUILDERS[simulator_name](circuit, weights, inputs, **DEVICE_OPTIONS.get(device, {}))
    value, gradient = step(0)
    first_seconds = time.perf_counter() - start
    print(
        json.dumps(
            Timing(measure_median_seconds(step), first_seconds, get_peak_bytes(), value.item(), gradient.tolist())
        )
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
