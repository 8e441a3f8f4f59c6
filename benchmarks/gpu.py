"""Time one value-and-gradient step of qtlc and its peers on a CUDA device.

    python -m benchmarks.gpu [--contenders NAME,...] [MODEL:BATCH ...]

A contender compiles all cases in parallel, each in a process of its own, and each case is then timed alone. A step ends
when its gradient is on the host. Matrix products are in full float32. The error is relative to the first contender's
gradient.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from math import inf
from select import select
from statistics import median

import numpy as np

from benchmarks.gpu_peers import build_jax_step, build_triton_qml_step
from benchmarks.handwritten_peers import JaxLibrary, build_state_step
from benchmarks.simulators import build_tensorcircuit_step
from benchmarks.timing import ONE_THREAD, WEIGHT_VECTOR_COUNT, load_circuit

BATCH_SIZES = {10: 256, 13: 128, 16: 32, 20: 8, 23: 2, 26: 1}  # by the number of qubits
FAMILIES = ("entangling", "hardware_efficient", "reuploading")
TIMING_SECONDS = 0.3
MAX_GRADIENT_ERROR = 1e-3
ENVIRONMENT = ONE_THREAD | {
    "JAX_DEFAULT_MATMUL_PRECISION": "highest",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.95",
}


def build_qtlc_step(circuit, weights, inputs, device):
    import torch

    import qtlc

    layer = qtlc.QuantumLayer(circuit).to(device)
    x = torch.tensor(np.float32(inputs), device=device)
    weight_tensors = [torch.tensor(np.float32(w), device=device) for w in weights]

    def run_step(weight_index):
        layer.weights.data = weight_tensors[weight_index]
        value = layer(x).square().sum()
        return value, torch.autograd.grad(value, layer.weights)[0]

    return run_step


def build_graph_step(circuit, weights, inputs):
    """The same step, captured once in a CUDA graph, as XLA does under `jax.jit`."""
    import torch

    import qtlc

    layer = qtlc.QuantumLayer(circuit).cuda()
    x = torch.tensor(np.float32(inputs), device="cuda")
    weight_tensors = [torch.tensor(np.float32(w), device="cuda") for w in weights]

    def compute_gradient():
        value = layer(x).square().sum()
        return value.detach(), torch.autograd.grad(value, layer.weights)[0]

    compute_gradient()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = compute_gradient()

    def run_step(weight_index):
        layer.weights.data.copy_(weight_tensors[weight_index])
        graph.replay()
        return results

    run_step.captured_inputs = x  # the graph reads its memory
    return run_step


GPU_STEP_BUILDERS = {
    "qtlc-graph": build_graph_step,
    "qtlc": partial(build_qtlc_step, device="cuda"),
    "qtlc-cpu": partial(build_qtlc_step, device="cpu"),
    "jax-4": partial(build_jax_step, qubits_per_matrix=4),
    "jax-5": partial(build_jax_step, qubits_per_matrix=5),
    "jax-7": partial(build_jax_step, qubits_per_matrix=7),
    "jax-columns": partial(build_state_step, library=JaxLibrary, unitary=False),
    "tensorcircuit": partial(build_tensorcircuit_step, planned=False),
    "tensorcircuit-planned": partial(build_tensorcircuit_step, planned=True),
    "triton-qml": build_triton_qml_step,
}


def fetch_gradient(step, weight_index):
    gradient = step(weight_index)[1]
    return np.asarray(gradient.cpu() if hasattr(gradient, "cpu") else gradient)


def run_worker(simulator_name, case):
    """Print one line when compiled, wait for a line on stdin, and print the timing as a second line."""
    model, batch_size = case.split(":")
    circuit = load_circuit(model)
    generator = np.random.default_rng(0)
    weights = generator.uniform(-7, 7, (WEIGHT_VECTOR_COUNT, circuit.num_weights))
    inputs = generator.uniform(-3, 3, (int(batch_size), circuit.num_inputs))
    start = time.perf_counter()
    step = GPU_STEP_BUILDERS[simulator_name](circuit, weights, inputs)
    first_seconds = inf
    with suppress(RuntimeError):  # out of memory beside the other workers, which are then timed first
        fetch_gradient(step, 0)
        first_seconds = time.perf_counter() - start
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
    print(first_seconds, flush=True)
    sys.stdin.readline()
    gradient = fetch_gradient(step, 0)
    durations = []
    while sum(durations) < TIMING_SECONDS or len(durations) < 3:
        start = time.perf_counter()
        fetch_gradient(step, len(durations) % WEIGHT_VECTOR_COUNT)
        durations.append(time.perf_counter() - start)
    print(json.dumps([median(durations), gradient.tolist()]), flush=True)
    os._exit(0)


def start_worker(job, timeout):
    """The process, and the seconds to its first gradient, which are None if it fails or exceeds `timeout`."""
    command = [sys.executable, "-m", "benchmarks.gpu", "--worker", *job]
    process = subprocess.Popen(
        command, env=os.environ | ENVIRONMENT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    if select([process.stdout], [], [], timeout)[0] and (line := process.stdout.readline()):
        return process, float(line)
    process.kill()
    process.wait()
    return process, None


def run_jobs(jobs, timeout, references):
    """Print a row for each (contender, case). `references` holds the first gradient of each case."""
    with ThreadPoolExecutor(len(jobs)) as pool:
        workers = dict(zip(jobs, pool.map(partial(start_worker, timeout=timeout), jobs), strict=True))
    for simulator_name, case in sorted(jobs, key=lambda job: workers[job][1] == inf):
        process, first_seconds = workers[simulator_name, case]
        if first_seconds is None or not (line := process.communicate("\n")[0]):
            print(f"{case:28} {simulator_name:14} failed, or compiled for more than {timeout} s", flush=True)
            continue
        seconds, gradient = json.loads(line)
        reference = references.setdefault(case, np.array(gradient))
        error = np.linalg.norm(gradient - reference) / np.linalg.norm(reference)
        verdict = "" if error < MAX_GRADIENT_ERROR else " DISAGREES"
        row = f"{seconds * 1e3:9.3f} ms, first {first_seconds:3.0f} s, error {error:.0e}{verdict}"
        print(f"{case:28} {simulator_name:14} {row}", flush=True)


def train_circuit(model, step_count=10):
    """Drive every Z expectation of one sample towards -1 with Adam, from small weights."""
    import torch

    import qtlc

    torch.manual_seed(0)
    layer = qtlc.QuantumLayer(load_circuit(model)).cuda()
    torch.nn.init.normal_(layer.weights, std=0.05)
    optimizer = torch.optim.Adam(layer.parameters(), 0.02)
    inputs = 0.1 * torch.rand(1, layer.circuit.num_inputs, device="cuda")
    for step in range(step_count):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = layer(inputs).mean()
        loss.backward()
        optimizer.step()
        row = f"loss {loss.item():.4f}, {time.perf_counter() - start:.3f} s"
        print(f"{model} step {step}: {row}, peak {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB", flush=True)


def main():
    cases = [f"{family}({qubits}):{batch}" for qubits, batch in BATCH_SIZES.items() for family in FAMILIES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=cases)
    parser.add_argument(
        "--contenders", default="qtlc,jax-5,triton-qml,tensorcircuit", help=", ".join(GPU_STEP_BUILDERS)
    )
    parser.add_argument("--timeout", type=int, default=300, help="seconds for each contender to compile")
    parser.add_argument("--train", metavar="MODEL", help="instead, take ten optimiser steps on this model")
    arguments = parser.parse_args()
    references = {}
    if arguments.train:
        train_circuit(arguments.train)
        return
    for simulator_name in arguments.contenders.split(","):
        run_jobs([(simulator_name, case) for case in arguments.cases], arguments.timeout, references)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--worker"]:
        run_worker(*sys.argv[2:])
    main()
