"""Time a circuit that carries quantum memory between steps with `reset`: `python -m benchmarks.quantum_memory`.

Two of four qubits are reset and encode one input in each step. The times are CPU times on one core.
"""

import time

import numpy as np

import qtlc
from benchmarks.timing import use_one_core
from qtlc.backends.dispatch import get_backend

SPEC = """
model memory(step_count) {
  qubits 4; weights w[16]
  for t in 0..step_count - 1 {
    reset 2, 3; ry(input[t]) 2; ry(input[t]) 3
    for k in 0..1 {
      for q in 0..3 { ry(w[8 * k + q]) q; rz(w[8 * k + 4 + q]) q }
      apply cx, on=ring
    }
  }
  measure Z(live)
}
"""
STEP_COUNTS = (100, 300, 1000)
WARM_UP_STEP_COUNT = 10
BATCH_SIZE = 32
REPEAT_COUNT = 3


def measure_seconds(step_count: int) -> tuple[float, float]:
    """Return the seconds from the spec to the first gradient, and the seconds of each later gradient."""
    rng = np.random.default_rng(0)
    start = time.process_time()
    circuit = qtlc.loads(SPEC).model("memory", step_count=step_count).circuit
    engine_circuit = get_backend("native").create_engine_circuit(circuit)
    assert engine_circuit is not None
    weights = circuit.draw_initial_weights(rng).astype(np.float32)
    inputs = rng.uniform(0, np.pi, (BATCH_SIZE, step_count)).astype(np.float32)
    end_times = []
    for _ in range(1 + REPEAT_COUNT):
        outputs, compute_gradients = engine_circuit.compute_vjp(weights, inputs, needs_input_gradient=False)
        compute_gradients(outputs)
        end_times.append(time.process_time())
    return end_times[0] - start, float(np.diff(end_times).min())


def main() -> None:
    """Print one row for each of `STEP_COUNTS`."""
    use_one_core()
    measure_seconds(WARM_UP_STEP_COUNT)
    for step_count in STEP_COUNTS:
        compile_seconds, gradient_seconds = measure_seconds(step_count)
        print(f"{step_count:>5} steps: compilation {compile_seconds:.1f} s, gradient {1000 * gradient_seconds:.0f} ms")


if __name__ == "__main__":
    main()
