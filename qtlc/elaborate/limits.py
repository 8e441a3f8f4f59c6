"""The size limits of a spec, and the budget of evaluation steps that guarantees termination."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from qtlc.diagnostics import Span
from qtlc.elaborate.errors import LimitExceededError
from qtlc.ir.base.arguments import MAX_LIST_LENGTH
from qtlc.syntax.parser import MAX_NESTING

MAX_STEPS = 10**7
MAX_QUBITS = 1024
MAX_ANGLE_TERMS = 10**4
MAX_STRING_LENGTH = 1000  # Of a concatenation.

# Costs in evaluation steps, roughly proportional to run time. A list operation also costs one step per item.
STATEMENT_COST = 4
LOOP_COST = 20
CALL_COST = 50

_FIRST_FORECAST_STEP = 500_000
_FORECAST_INTERVAL = 50_000  # Also the number of steps that a loop runs before its cost is extrapolated.


def check_size(count: int, plural_noun: str, span: Span | None, limit: int = MAX_LIST_LENGTH) -> None:
    """Raise `LimitExceededError` at `span` if `count` exceeds `limit`. `plural_noun` names what is counted."""
    if count > limit:
        count_text = f"{count:,}" if count < 10**15 else "10^15"
        raise LimitExceededError(f"this makes at least {count_text} {plural_noun}, and the limit is {limit:,}", span)


def check_depth(depth: int, span: Span | None) -> None:
    """Raise `LimitExceededError` at `span` if the nesting `depth` exceeds `MAX_NESTING`."""
    if depth > MAX_NESTING:
        raise make_nesting_error(span)


def make_nesting_error(span: Span | None) -> LimitExceededError:
    """Return the error for a construct at `span` that is nested too deeply."""
    return LimitExceededError(f"this nests more than {MAX_NESTING} deep", span)


class _LoopProgress:
    """The iteration counts of a running loop, and the step counts at which it and its current iteration started."""

    __slots__ = ("completed_count", "iteration_start_step", "remaining_count", "span", "start_step")

    def __init__(self, iteration_count: int, start_step: int, span: Span) -> None:
        self.completed_count = 0
        self.remaining_count = iteration_count
        self.start_step = start_step
        self.iteration_start_step = start_step
        self.span = span


class EvaluationBudget:
    """Counts evaluation steps and gates, and raises `LimitExceededError` when either exceeds its limit.

    Running until `MAX_STEPS` would take many seconds, so the budget extrapolates the cost of running loops and rejects
    them early.

    Attributes:
        step_count: The evaluation steps so far. Cheap operations add to it directly, without a check.
        gate_count: The gates of the model or block that is being built.
    """

    def __init__(self) -> None:
        self.step_count = 0
        self.gate_count = 0
        self._loops: list[_LoopProgress] = []
        self._next_forecast_step = _FIRST_FORECAST_STEP

    def add_steps(self, count: int, span: Span | None) -> None:
        """Add `count` steps for the code at `span`, and check the limit at regular intervals."""
        self.step_count += count
        if self.step_count > self._next_forecast_step:
            self.check_forecast(0, span)
            self._check_nested_loops()
            self._next_forecast_step = min(MAX_STEPS, self.step_count + _FORECAST_INTERVAL)

    def add_gates(self, count: int, span: Span | None) -> None:
        """Add `count` gates for the code at `span`, and check the limit."""
        self.gate_count += count
        check_size(self.gate_count, "gates", span)

    def check_forecast(self, future_steps: int, span: Span | None) -> None:
        """Raise `LimitExceededError` at `span` if `future_steps` more steps would exceed `MAX_STEPS`."""
        if self.step_count + future_steps > MAX_STEPS:
            message = f"this takes more than {MAX_STEPS:,} evaluation steps"
            raise LimitExceededError(message, span, "shorten its loops or sweeps")

    def iterate_loop[T](self, items: Sequence[T], span: Span) -> Iterator[T]:
        """Yield the `items` of the loop at `span`, and extrapolate its cost.

        While an iteration costs at least as much as the first, the remaining ones are assumed to cost as much as the
        first.
        """
        self.add_steps(LOOP_COST + len(items), span)
        loop = _LoopProgress(len(items), self.step_count, span)
        outer_loop_count = len(self._loops)
        self._loops.append(loop)
        first_iteration_steps = 0
        first_iteration_gates = 0
        try:
            for item in items:
                loop.iteration_start_step = self.step_count
                loop.remaining_count -= 1
                gates_before = self.gate_count
                yield item
                self.add_steps(1, span)
                iteration_steps = self.step_count - loop.iteration_start_step
                iteration_gates = self.gate_count - gates_before
                loop.completed_count += 1
                if loop.completed_count == 1:
                    first_iteration_steps = iteration_steps
                    first_iteration_gates = iteration_gates
                elif (
                    iteration_steps >= first_iteration_steps and self.step_count - loop.start_step > _FORECAST_INTERVAL
                ):
                    future_gates = loop.remaining_count * min(first_iteration_gates, iteration_gates)
                    check_size(self.gate_count + future_gates, "gates", span)
                    self.check_forecast(loop.remaining_count * first_iteration_steps, span)
        finally:
            del self._loops[outer_loop_count:]

    @contextmanager
    def count_gates_separately(self) -> Iterator[None]:
        """Count gates from zero inside the context, and restore the previous count afterwards."""
        outer_gate_count = self.gate_count
        self.gate_count = 0
        try:
            yield
        finally:
            self.gate_count = outer_gate_count

    def _check_nested_loops(self) -> None:
        """Extrapolate all running loops. Later iterations may be cheaper, so only half of the estimate is checked."""
        future_steps = 0
        for loop in reversed(self._loops):
            if loop.completed_count:
                iteration_steps = (loop.iteration_start_step - loop.start_step) // loop.completed_count
            else:
                iteration_steps = self.step_count - loop.start_step + future_steps
            future_steps += loop.remaining_count * iteration_steps
            self.check_forecast(future_steps // 2, loop.span)
