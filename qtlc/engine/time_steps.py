"""Runs one plan at each time step of a recurrence, and does the work that depends only on the weights once.

The steps are consecutive ranges of tiles in one workspace, so together they equal one call on all their samples. The
first step computes the tables, the gate matrices and the forward prologue. The backward pass visits it last, so it also
runs the backward epilogue and returns the gradient of the weights for all steps.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from qtlc.engine.bound_calls import BoundCall, BoundPullback, CallBuffers
from qtlc.engine.cpu.codegen.program import TapeProgram
from qtlc.engine.cpu.executor import CpuExecutor
from qtlc.engine.cpu.instructions import INSTRUCTION_WIDTH
from qtlc.engine.cpu.tape_function import MIN_CHUNK_COST, TapeFunction
from qtlc.engine.cpu.vjp import ForwardFunction, VjpFunction
from qtlc.engine.cpu.workspace import CallShapes, Workspace
from qtlc.engine.planning.graph import SAMPLE, TRAINED
from qtlc.engine.planning.tables import BatchTable, TablePlan, TapePlan
from qtlc.engine.planning.window_plan import WindowPlan
from qtlc.engine.runner import PlanRunner
from qtlc.ir.angles import Angle

MAX_SAVED_WINDOW_BYTES = 1 << 30  # of one circuit over all steps. Above it, the backward pass recomputes each step


def bind_time_step_calls(
    get_runner: Callable[[int], PlanRunner],
    dtype: np.dtype,
    step_buffers: Sequence[CallBuffers],
    needs_weight_gradient: bool,
) -> list[BoundCall]:
    """Return a call for each of two or more time steps, as `ArrayCircuit.bind_time_steps` specifies.

    `get_runner` returns the circuit's cheapest runner for a number of samples that share its work on the weights.
    """
    batch_size = len(step_buffers[0].outputs)
    runner = get_runner(batch_size * len(step_buffers))
    plan = runner.plan.sample_plan if isinstance(runner.plan, TablePlan) else runner.plan
    if plan.cost.bytes * batch_size * len(step_buffers) > MAX_SAVED_WINDOW_BYTES:
        return [
            BoundPullback(partial(_run_without_saving, get_runner(batch_size)), buffers) for buffers in step_buffers
        ]
    if isinstance(plan, WindowPlan) or plan.cost.units * batch_size > 2 * MIN_CHUNK_COST:  # a call uses threads
        return [BoundPullback(get_runner(batch_size).compute_vjp, buffers) for buffers in step_buffers]
    tape = _TimeStepTape(len(step_buffers))
    function = runner.build_function(_TimeStepExecutor(dtype, tape))
    gradient_flags = TRAINED if needs_weight_gradient else 0
    if any(buffers.input_gradient is not None for buffers in step_buffers):
        gradient_flags |= SAMPLE

    def run_step(step: int, weights: np.ndarray, inputs: np.ndarray, _: bool) -> tuple[np.ndarray, VjpFunction]:
        runner.check_shapes(weights.shape, inputs.shape)
        tape.step = step
        return function(weights, inputs, gradient_flags)

    transforms_rows = bool(runner.sample_angles) or runner.normalizes_rows
    calls: list[BoundCall] = []
    for step, buffers in enumerate(step_buffers):
        if not step or transforms_rows or buffers.input_gradient is None:
            calls.append(BoundPullback(partial(run_step, step), buffers))
        else:
            calls.append(_InPlaceCall(tape, step, buffers.input_gradient, buffers.outputs, buffers.output_gradient))
    return calls


def _run_without_saving(
    runner: PlanRunner, weights: np.ndarray, inputs: np.ndarray, needs_input_gradient: bool
) -> tuple[np.ndarray, VjpFunction]:
    """Return the outputs, and a VJP function that repeats the forward pass. `inputs` must not change in between."""

    def compute_vjp(grad_outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return runner.compute_vjp(weights, inputs, needs_input_gradient)[1](grad_outputs)

    return runner.run(weights, inputs, 0)[0], compute_vjp


class _TimeStepTape:
    """A tape that runs on `step_count` batches of one shape, with the same weights and gradient flags.

    Attributes:
        step: The index of the time step that the next call runs. The caller sets it.
        workspace: The memory of all steps, which the first call creates.
    """

    workspace: _TimeStepWorkspace

    def __init__(self, step_count: int) -> None:
        self.step = 0
        self._step_count = step_count

    def run_first_step(
        self, function: TapeFunction, shared: np.ndarray, samples: np.ndarray, gradient_flags: int
    ) -> tuple[np.ndarray, VjpFunction]:
        """Run the plan of `function` at step 0. With `function` bound, this is a `ForwardFunction`."""
        if not hasattr(self, "workspace"):
            shapes = CallShapes(shared.shape, samples.shape, (len(samples), function.plan.num_outputs))
            program = function.get_program(len(samples), gradient_flags)
            self.workspace = _TimeStepWorkspace(program, shapes, self._step_count, bool(gradient_flags))
        return self.workspace.run_first_step(shared, samples), self.workspace.backpropagate_first_step

    def skip_after_first_step(self, function: ForwardFunction) -> ForwardFunction:
        """Return a function that calls `function`, which transforms the weights for this tape, only at step 0."""

        def run_forward(shared: np.ndarray, samples: np.ndarray, gradient_flags: int) -> tuple[np.ndarray, VjpFunction]:
            step = self.step
            if not step:
                return function(shared, samples, gradient_flags)
            outputs = np.empty(self.workspace.step_shapes.outputs, samples.dtype)
            self.workspace.run_step(step, samples, outputs)

            def compute_vjp(grad_outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
                grad_samples = np.empty_like(samples)
                self.workspace.backpropagate_step(step, grad_outputs, grad_samples)
                return np.zeros_like(shared), grad_samples

            return outputs, compute_vjp

        return run_forward


class _InPlaceCall(NamedTuple):
    """The `BoundCall` of a `step` after the first, whose tape reads and writes the caller's arrays directly."""

    tape: _TimeStepTape
    step: int
    input_gradient: np.ndarray
    outputs: np.ndarray
    output_gradient: np.ndarray

    def run_forward(self, inputs: np.ndarray) -> None:
        self.tape.workspace.run_step(self.step, inputs, self.outputs)

    def run_backward(self) -> None:
        self.tape.workspace.backpropagate_step(self.step, self.output_gradient, self.input_gradient)


@dataclass(frozen=True)
class _TimeStepExecutor(CpuExecutor):
    """Builds the function of one plan for the time steps of `tape`."""

    tape: _TimeStepTape

    def build_tape(self, plan: TapePlan) -> ForwardFunction:
        return self.tape.skip_after_first_step(partial(self.tape.run_first_step, TapeFunction(plan, self.dtype)))

    def add_tables(self, inner: ForwardFunction, tables: Sequence[BatchTable]) -> ForwardFunction:
        return self.tape.skip_after_first_step(super().add_tables(inner, tables))

    def add_shared_angles(self, inner: ForwardFunction, angles: Sequence[Angle], weight_count: int) -> ForwardFunction:
        return self.tape.skip_after_first_step(super().add_shared_angles(inner, angles, weight_count))


class _TimeStepWorkspace(Workspace):
    """The memory of `step_count` calls of `program`, which is at least 2, each on arrays of `shapes`."""

    def __init__(self, program: TapeProgram, shapes: CallShapes, step_count: int, saves_tiles: bool) -> None:
        sample_count, column_count = shapes.samples
        self._tiles_per_step = -(-sample_count // program.tile_samples)
        padded_count = step_count * self._tiles_per_step * program.tile_samples
        super().__init__(program, shapes._replace(samples=(padded_count, column_count)), saves_tiles)
        self.step_shapes = shapes
        self._last_step = step_count - 1
        self._shared = np.zeros(shapes.shared, self._dtype)
        self._grad_shared = np.zeros(shapes.shared, self._dtype)
        memory, _, *tables = self._forward_arguments
        forward_tape = program.forward_tape
        backward_tape = program.backward_tape
        self._forward_loop_arguments = memory, _slice_tape(forward_tape, False, False), *tables
        self._last_backward_arguments = memory, _slice_tape(backward_tape, True, False), *tables
        self._backward_loop_arguments = memory, _slice_tape(backward_tape, False, False), *tables
        self._backward_arguments = memory, _slice_tape(backward_tape, False, True), *tables

    def run_first_step(self, shared: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """Return the outputs of step 0, and keep `shared` for the other steps."""
        self._shared = shared
        self._grad_shared.fill(0)
        return self.forward(shared, samples)

    def run_step(self, step: int, samples: np.ndarray, outputs: np.ndarray) -> None:
        """Write the `outputs` for the `samples` of a later `step`."""
        outputs.fill(0)
        self._run_tape(self._shared, samples, outputs, step * self._tiles_per_step, *self._forward_loop_arguments)

    def backpropagate_step(self, step: int, grad_outputs: np.ndarray, grad_samples: np.ndarray) -> None:
        """Write `grad_samples` for a later `step`, from `grad_outputs`."""
        grad_samples.fill(0)
        arguments = self._last_backward_arguments if step == self._last_step else self._backward_loop_arguments
        self._run_tape(self._grad_shared, grad_outputs, grad_samples, step * self._tiles_per_step, *arguments)

    def backpropagate_first_step(self, grad_outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient of the shared variables over all steps, and that of the samples of step 0."""
        grad_samples = np.zeros(self.step_shapes.samples, self._dtype)
        self._run_backward_tape(self._grad_shared, grad_outputs, grad_samples, 0)
        return self._grad_shared.copy(), grad_samples


def _slice_tape(tape: np.ndarray, has_prologue: bool, has_epilogue: bool) -> np.ndarray:
    """Return a tape with the loop of `tape`, and with its prologue and its epilogue as requested."""
    loop_start, loop_stop = tape[0, :2] // INSTRUCTION_WIDTH
    start = 1 if has_prologue else loop_start
    sliced_tape = np.concatenate([tape[:1], tape[start : len(tape) if has_epilogue else loop_stop]])
    sliced_tape[0, :2] -= (start - 1) * INSTRUCTION_WIDTH
    return sliced_tape
