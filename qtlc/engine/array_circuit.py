"""A circuit on the native engine as a differentiable function of NumPy arrays. It does not import torch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qtlc.engine.bound_calls import BoundCall, BoundPullback, CallBuffers, Pullback
from qtlc.engine.cpu.vjp import VjpFunction
from qtlc.engine.planning.costs import REFERENCE_BATCH_SIZE
from qtlc.engine.planning.planner import Lowering, Plan, estimate_sample_cost, lower_circuit, split_plan
from qtlc.engine.runner import PlanRunner
from qtlc.engine.time_steps import bind_time_step_calls
from qtlc.ir.circuit import Circuit
from qtlc.ir.devices import Channel


@dataclass(frozen=True)
class PrefixSplit:
    """A circuit divided into a prefix that reads only frozen weights, whose result can be cached, and the remainder.

    Attributes:
        prefix: Maps the inputs to the values to cache.
        suffix: Maps the cached values to the outputs of the circuit.
        cached_width: The number of cached values for each sample: the outputs of `prefix`, and the inputs if `suffix`
            reads them.
        saved_fraction: The fraction of the cost of a training step that the cache eliminates.
    """

    prefix: PlanRunner
    suffix: PlanRunner
    cached_width: int
    saved_fraction: float


class ArrayCircuit:
    """Runs a circuit for which `needs_torch` is false. The subclass `NativeCircuit` runs every circuit.

    In all methods, `weights` has shape (circuit.num_weights,) and `inputs` has shape (samples, circuit.num_inputs).

    Args:
        circuit: The circuit to run.
        dtype: float32 or float64.
        noise: The channels that follow its gates.
        lowering: The simulation method to use, or None for the cheapest at each batch size.
    """

    def __init__(
        self, circuit: Circuit, dtype: np.dtype, noise: tuple[Channel, ...] = (), lowering: Lowering | None = None
    ) -> None:
        self.circuit = circuit
        self._array_dtype = dtype
        self._noise = noise
        self._lowering = lowering
        self._runners_by_batch: dict[tuple[int, bool], PlanRunner] = {}
        self._runners_by_plan: dict[Plan, PlanRunner] = {}

    def __getstate__(self) -> dict[str, object]:
        """Omit the runners from a copy or a pickle, because they refer to compiled code."""
        return vars(self) | {"_runners_by_batch": {}, "_runners_by_plan": {}}

    def get_runner(self, batch_size: int, on_gpu: bool = False) -> PlanRunner:
        """Return the runner of the cheapest plan for `batch_size` samples on a CPU or, with `on_gpu`, on a GPU."""
        runner = self._runners_by_batch.get((batch_size, on_gpu))
        if runner is None:
            plan, table, _ = lower_circuit(self.circuit, self._noise, None, self._lowering, batch_size, on_gpu)
            new_runner = PlanRunner(plan, table, self._array_dtype, self.circuit.reads_amplitudes)
            runner = self._runners_by_plan.setdefault(plan, new_runner)
            self._runners_by_batch[batch_size, on_gpu] = runner
        return runner

    def compute_outputs(self, weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Return the outputs for `weights` and `inputs`, shape (samples, circuit.num_outputs)."""
        return self.get_runner(len(inputs)).run(weights, inputs, 0)[0]

    def compute_vjp(
        self, weights: np.ndarray, inputs: np.ndarray, needs_input_gradient: bool
    ) -> tuple[np.ndarray, VjpFunction]:
        """Return the outputs, and the function that maps their gradient to those of `weights` and `inputs`.

        The gradient of `inputs` has unspecified values unless `needs_input_gradient` is true.
        """
        return self.get_runner(len(inputs)).compute_vjp(weights, inputs, needs_input_gradient)

    def bind_time_steps(self, step_buffers: Sequence[CallBuffers], needs_weight_gradient: bool) -> list[BoundCall]:
        """Return a call for each time step of a recurrence. The calls share their work on the weights.

        Run them forward in order, and then backward in reverse order. The gradient of the weights is the sum of what
        the steps write, and a step may write none. All inputs must be C-contiguous, and of one shape and dtype.

        Args:
            step_buffers: The arrays of each step, which have the circuit's dtype and the same weights.
            needs_weight_gradient: Whether the gradient of the weights is required.
        """
        if len(step_buffers) == 1:
            return [BoundPullback(self.compute_vjp, step_buffers[0])]
        return bind_time_step_calls(self.get_runner, self._array_dtype, step_buffers, needs_weight_gradient)

    def split_frozen_prefix(
        self, is_frozen: tuple[bool, ...], batch_size: int = REFERENCE_BATCH_SIZE, on_gpu: bool = False
    ) -> PrefixSplit | None:
        """Separate the computation that depends only on the inputs and the frozen weights.

        Args:
            is_frozen: One flag for each weight.
            batch_size: The number of samples in each training step.
            on_gpu: Whether to use the cost model of a GPU.

        Returns:
            The split, or None if the selected plan has no such prefix.
        """
        circuit = self.circuit
        frozen_indices = frozenset(np.flatnonzero(is_frozen).tolist())
        plan, table, _ = lower_circuit(circuit, self._noise, frozen_indices, self._lowering, batch_size, on_gpu)
        plans = split_plan(plan)
        if plans is None:
            return None
        prefix_plan, suffix_plan = plans
        suffix_cost = estimate_sample_cost(suffix_plan, batch_size, on_gpu)
        full_cost = estimate_sample_cost(self.get_runner(batch_size, on_gpu).plan, batch_size, on_gpu)
        return PrefixSplit(
            prefix=PlanRunner(prefix_plan, table, self._array_dtype, takes_amplitudes=circuit.reads_amplitudes),
            suffix=PlanRunner(suffix_plan, table, self._array_dtype, takes_amplitudes=False),
            cached_width=prefix_plan.num_outputs + (circuit.num_inputs if suffix_plan.reads_inputs else 0),
            saved_fraction=max(0.0, 1 - suffix_cost / full_cost),
        )

    def compute_prefix(self, split: PrefixSplit, weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Return the values to cache for `split`, shape (samples, split.cached_width)."""
        outputs = split.prefix.run(weights, inputs, 0)[0]
        return np.hstack([outputs, inputs]) if split.suffix.plan.reads_inputs else outputs

    def get_suffix_pullback(self, split: PrefixSplit) -> Pullback:
        """Return a function like `compute_vjp` that takes the result of `compute_prefix` in place of the inputs."""
        return split.suffix.compute_vjp


def needs_torch(circuit: Circuit, noise: tuple[Channel, ...], readout_error: float) -> bool:
    """Return whether `circuit` needs an input check, an input conversion or a readout error, which run in torch."""
    amplitudes = circuit.amplitudes if circuit.reads_amplitudes else None
    is_mixed = noise or circuit.has_channels
    return bool(readout_error or circuit.bit_inputs or (amplitudes and (amplitudes.is_complex or is_mixed)))
