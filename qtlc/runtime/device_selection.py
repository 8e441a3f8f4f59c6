"""Decides, under `--gpu`, which work runs on the GPU and which stays on the CPU.

The decision uses the cost models and never a timing, so a study is reproducible.
"""

from collections.abc import Callable, Sequence
from math import inf

from qtlc.backends.dispatch import Backend, SampleCost, get_backend
from qtlc.diagnostics import SpecError
from qtlc.engine.planning.gpu_costs import MAX_CHUNK_BYTES
from qtlc.engine.planning.limits import Limits
from qtlc.ir.circuit import Circuit
from qtlc.ir.devices import Device
from qtlc.model.shape_inference import TypedStage
from qtlc.runtime.context import RuntimeContext

_MIN_SPEEDUP = 8  # over one core, because a study uses every core but shares one GPU
_MIN_CPU_SECONDS = 5.0  # shorter work does not amortise loading torch, CUDA and the kernels
_TORCH_STEP_SECONDS = 1e-3  # of the stages, loss and optimiser around the circuits, on a GPU
_CUDA_CONTEXT_BYTES = 1 << 30
_CLASSICAL_SPEEDUP = 200  # of a backbone on a GPU over one core

TimeEstimator = Callable[[bool], float]
"""Maps `on_gpu` to the estimated seconds of some work. It raises SpecError if the work exceeds that device's limits."""


def select_device(context: RuntimeContext, estimate_seconds: TimeEstimator) -> RuntimeContext:
    """Return `context`, moved to its GPU if `estimate_seconds` says that the work is faster there."""
    if context.gpu is None:
        return context
    min_cpu_seconds = 0.0 if context.gpu.device else _MIN_CPU_SECONDS
    return context.move_to_gpu() if is_faster_on_gpu(estimate_seconds, min_cpu_seconds) else context


def select_device_for_stages(
    context: RuntimeContext, stages: Sequence[TypedStage], run_on: Device | None, batch_size: int, sample_count: float
) -> RuntimeContext:
    """Return `context`, moved to its GPU if `stages` run faster there.

    Args:
        context: The current context.
        stages: The stages to run.
        run_on: The quantum device, or None for the ideal simulator.
        batch_size: The number of samples in one call.
        sample_count: The amount of work, in units of one sample's forward and backward pass.
    """

    def estimate_seconds(on_gpu: bool) -> float:
        backend = get_backend(context.backend, run_on)
        step_count = max((stage.step_count for stage in stages), default=1)
        sample_seconds = step_count * _TORCH_STEP_SECONDS / max(1, batch_size) if on_gpu else 0.0
        for stage in stages:
            if isinstance(stage.stage, Circuit):
                cost = backend.estimate_cost(stage.stage, batch_size * stage.rows_per_sample, on_gpu)
                sample_seconds += stage.runs_per_sample * cost.seconds
            else:
                sample_seconds += stage.stage.seconds_per_sample / (_CLASSICAL_SPEEDUP if on_gpu else 1)
        return sample_seconds * sample_count

    return select_device(context, estimate_seconds)


def count_gpu_workers(sample_bytes: float, batch_size: int) -> int:
    """Return how many workers fit in one GPU's memory limit, if each runs `batch_size` samples of `sample_bytes`."""
    batch_bytes = max(sample_bytes, min(sample_bytes * batch_size, MAX_CHUNK_BYTES))
    return max(1, int(Limits.from_environment(on_gpu=True).gib * 2**30 / (_CUDA_CONTEXT_BYTES + batch_bytes)))


def estimate_circuit(backend: Backend, circuit: Circuit, batch_size: int, has_gpu: bool) -> tuple[SampleCost, bool]:
    """Return the per-sample cost of `circuit` on the device that a long fit would use, and whether that is the GPU."""
    on_gpu = has_gpu and is_faster_on_gpu(lambda on_gpu: backend.estimate_cost(circuit, batch_size, on_gpu).seconds)
    return backend.estimate_cost(circuit, batch_size, on_gpu), on_gpu


def is_faster_on_gpu(estimate_seconds: TimeEstimator, min_cpu_seconds: float = 0.0) -> bool:
    """Return whether the work takes at least `min_cpu_seconds` on one core, and is much faster on the GPU.

    Raises:
        SpecError: The GPU's error, if the work exceeds the limits of both devices.
    """
    try:
        cpu_seconds = estimate_seconds(False)
    except SpecError:
        cpu_seconds = inf
    if cpu_seconds < min_cpu_seconds:
        return False
    try:
        return _MIN_SPEEDUP * estimate_seconds(True) < cpu_seconds
    except SpecError:
        if cpu_seconds == inf:
            raise
        return False
