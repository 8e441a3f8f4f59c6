"""The cost model of a GPU, for a value and gradient in float32.

The constants are estimates for an H100 from instruction counts and memory bandwidth, not measurements. They are the
same on every machine, so a plan does not depend on where it runs.
"""

from functools import lru_cache
from typing import NamedTuple

from qtlc.analysis.bases import Basis
from qtlc.analysis.factors import Matrix, SharedFactor
from qtlc.engine.planning.graph import SAMPLE
from qtlc.engine.planning.pauli_plan import PauliPlan
from qtlc.engine.planning.rotation_plan import CopyPlan, RotationPlan
from qtlc.engine.planning.state_plan import StatePlan
from qtlc.engine.planning.state_rotations import convert_to_rotations
from qtlc.engine.planning.tables import TablePlan, TapePlan
from qtlc.engine.planning.window_plan import WindowPlan

MAX_FUSED_BITS = 31  # the kernels' offsets are int32
MAX_CHUNK_BYTES = 4 << 30  # of the states and adjoints that the kernels hold at once, unless one sample needs more

_FUSED_CALL_SECONDS = 4e-4  # the launches of one copy
_ROTATION_LATENCY_SECONDS = 5e-7  # one rotation of a state too small to fill the device
_ROTATION_SECONDS = 6e-13  # for each entry of a state
_OPERATION_SECONDS = 2.5e-4  # the torch operations of one contraction, dense block or row operation
_MULTIPLY_ADD_SECONDS = 1e-12
_ENTRY_SECONDS = 5e-11  # writing, permuting and reading one entry of a result


class GpuCost(NamedTuple):
    """The estimated time and memory of a value and gradient on a GPU."""

    seconds: float  # for the batch
    bytes: float  # for one sample, since a larger batch runs in chunks


def is_fused(plan: TapePlan) -> bool:
    """Return whether the Triton kernels can run `plan`."""
    if isinstance(plan, StatePlan):
        return plan.basis is Basis.AMPLITUDE and len(plan.qubits) < MAX_FUSED_BITS
    return isinstance(plan, RotationPlan) and all(copy.bits <= MAX_FUSED_BITS for copy in plan.copies)


@lru_cache(maxsize=256)
def estimate_gpu_cost(plan: TapePlan | TablePlan | WindowPlan, batch_size: int) -> GpuCost:
    """Estimate the time and memory of `plan` on `batch_size` samples."""
    if isinstance(plan, TablePlan):
        costs = [estimate_gpu_cost(table.plan, len(table.rows)) for table in plan.tables]
        costs += [GpuCost(_OPERATION_SECONDS, 24 * table.shape.size) for table in plan.tables]
        costs.append(estimate_gpu_cost(plan.sample_plan, batch_size))
    elif isinstance(plan, WindowPlan):
        costs = [estimate_gpu_cost(step, batch_size * len(sources)) for step, sources in plan.passes]
    elif isinstance(plan, PauliPlan):
        costs = [_estimate_network_cost(plan, batch_size)]
    elif isinstance(plan, RotationPlan) and is_fused(plan):
        costs = [_estimate_copy_cost(copy, batch_size) for copy in plan.copies]
    elif isinstance(plan, StatePlan) and is_fused(plan):
        return estimate_gpu_cost(convert_to_rotations(plan), batch_size)
    else:
        costs = [_estimate_unfused_cost(plan, batch_size)]
    return GpuCost(sum(cost.seconds for cost in costs), sum(cost.bytes for cost in costs))


def _estimate_copy_cost(copy: CopyPlan, batch_size: int) -> GpuCost:
    """Estimate one copy. A kernel measures Pauli words; distributions and tables use torch operations."""
    size = 2.0**copy.bits
    entry_count = sum(2.0**step.bits for step in copy.steps) + size * len(copy.readouts)
    latency = _ROTATION_LATENCY_SECONDS * (len(copy.steps) + len(copy.readouts))
    seconds = _FUSED_CALL_SECONDS + max(latency, _ROTATION_SECONDS * entry_count * batch_size)
    if copy.measures_words:
        return GpuCost(seconds, 9 * size)
    seconds += (1 + len(copy.readouts)) * (_OPERATION_SECONDS + _ENTRY_SECONDS * size * batch_size)
    seconds += _MULTIPLY_ADD_SECONDS * copy.table.size * batch_size if copy.table else 0
    return GpuCost(seconds, (16 + 20 * len(copy.readouts)) * size)


def _estimate_network_cost(plan: PauliPlan, batch_size: int) -> GpuCost:
    sequences = {node.value.sequence for node in plan.nodes if isinstance(node.value, Matrix)}
    seconds = _OPERATION_SECONDS * sum(map(len, sequences))
    for node in plan.nodes:
        work = _MULTIPLY_ADD_SECONDS * node.multiply_adds + _ENTRY_SECONDS * node.size
        seconds += _OPERATION_SECONDS * len(node.summands) + work * (batch_size if node.flags & SAMPLE else 1)
    return GpuCost(seconds + _OPERATION_SECONDS * len(plan.readouts), 12 * sum(node.size for node in plan.nodes))


def _estimate_unfused_cost(plan: StatePlan | RotationPlan, batch_size: int) -> GpuCost:
    """Estimate a plan that runs as torch operations, where autograd saves the state after each factor."""
    if isinstance(plan, RotationPlan):
        return GpuCost(_ENTRY_SECONDS * plan.cost.multiply_adds * batch_size, plan.cost.bytes)
    factors = [factor for copy in plan.copies for factor in copy]
    sequences = {factor.matrix.sequence for factor in factors if isinstance(factor, SharedFactor)}
    entries = float(min(plan.state_size, 2**900)) * (1 + len(factors))
    seconds = _OPERATION_SECONDS * (len(factors) + sum(map(len, sequences))) + _ENTRY_SECONDS * entries * batch_size
    return GpuCost(seconds, 8 * entries)
