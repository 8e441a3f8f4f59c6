"""Estimates the time and memory that a circuit needs from its plan, without running it."""

from dataclasses import dataclass
from math import log2

import numpy as np

from qtlc.engine.cpu.kernels.simd import get_vector_dtype
from qtlc.engine.planning.costs import REFERENCE_BATCH_SIZE, SECONDS_PER_UNIT
from qtlc.engine.planning.planner import Lowering, estimate_cost, estimate_sample_cost, lower_circuit
from qtlc.ir.circuit import Circuit
from qtlc.ir.devices import Channel

_AVX2_VECTOR_BYTES = 32
# Measured corrections to the planner's costs, which assume that a plan's tensors fit in the cache.
_CACHE_BYTES = 8e6
_SLOWDOWN_PER_DOUBLING = 0.3  # of a Pauli network's memory beyond the cache
_HEISENBERG_SLOWDOWN = 2.0


@dataclass(frozen=True)
class CostEstimate:
    """The predicted cost of simulating a circuit.

    Attributes:
        lowering: The simulation method that the planner selected.
        multiply_adds: The number of multiply-adds in the forward pass of one sample.
        bytes: An upper bound on the working memory.
        seconds: The time for the value and gradient of one sample, on one core of this machine or on a GPU.
    """

    lowering: Lowering
    multiply_adds: float
    bytes: float
    seconds: float


def estimate_circuit_cost(
    circuit: Circuit,
    noise: tuple[Channel, ...] = (),
    batch_size: int = REFERENCE_BATCH_SIZE,
    lowering: Lowering | None = None,
    on_gpu: bool = False,
) -> CostEstimate:
    """Plan `circuit` and return the cost of that plan.

    Args:
        circuit: The circuit to simulate.
        noise: The channels that follow its gates.
        batch_size: The number of samples in each call.
        lowering: The simulation method to use, or None for the cheapest.
        on_gpu: Whether to use the cost model and the limits of a GPU.

    Raises:
        SpecError: If the circuit exceeds the limits on time or memory.
    """
    plan, _, lowering = lower_circuit(circuit, noise, None, lowering, batch_size, on_gpu)
    seconds = estimate_sample_cost(plan, batch_size, on_gpu) * SECONDS_PER_UNIT
    if not on_gpu:
        seconds *= _AVX2_VECTOR_BYTES / get_vector_dtype(np.dtype(np.float32)).itemsize
        if lowering == "heisenberg":
            seconds *= _HEISENBERG_SLOWDOWN
        elif lowering == "pauli":
            seconds *= 1 + _SLOWDOWN_PER_DOUBLING * log2(max(1.0, plan.cost.bytes / _CACHE_BYTES))
    return CostEstimate(lowering, plan.cost.multiply_adds, estimate_cost(plan, on_gpu).bytes, seconds)
