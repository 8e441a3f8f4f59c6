"""Finds input ranges over which a rotation angle spans a full period, so that different inputs give the same state."""

from collections.abc import Iterator
from functools import cache
from math import ceil, pi
from typing import NamedTuple

from qtlc.checker.findings import Finding
from qtlc.diagnostics import Span
from qtlc.ir.angles import Angle, Input, evaluate_angle, iter_variables
from qtlc.ir.base.feature import Feature
from qtlc.ir.base.stage import Stage
from qtlc.ir.circuit import Circuit, Operation
from qtlc.ir.gates import GATES
from qtlc.ir.model import Model
from qtlc.ir.observables import Probabilities, WeightedSum

_GRID_INTERVALS = 32
_TOLERANCE = 1e-9


class InputRange(NamedTuple):
    """The bounds on every element of a stage's input, and the location of the statement that sets them."""

    low: float
    high: float
    span: Span | None

    @property
    def width(self) -> float:
        """The distance between the bounds."""
        return self.high - self.low


class _WrappedAngle(NamedTuple):
    """An angle of `gate` that varies by `extent` radians, which is at least its `period`."""

    extent: float
    period: float
    gate: Operation


def find_wrapped_angles(model: Model) -> Iterator[Finding]:
    """Yield a finding for each circuit of `model` that cannot distinguish all the values in its known input range."""
    input_range: InputRange | None = None
    for stage in (*model.features, *model.stages):
        if isinstance(stage, Circuit) and input_range and (wrapped := _find_wrapped_angle(stage, input_range)):
            yield _make_finding(wrapped, input_range)
        input_range = _infer_output_range(stage, input_range)


def _infer_output_range(stage: Feature | Stage | Circuit, input_range: InputRange | None) -> InputRange | None:
    if isinstance(stage, Circuit):
        if any(isinstance(observable, WeightedSum) for observable in stage.observables):
            return None
        is_probability = all(isinstance(observable, Probabilities) for observable in stage.observables)
        return InputRange(0.0 if is_probability else -1.0, 1.0, stage.measure_span)
    input_bounds = (input_range.low, input_range.high) if input_range else None
    output_bounds = stage.infer_output_range(input_bounds)
    if output_bounds is input_bounds:  # The stage passes the range on, so its location stays the same.
        return input_range
    return None if output_bounds is None else InputRange(*output_bounds, stage.span)


def _find_wrapped_angle(circuit: Circuit, input_range: InputRange) -> _WrappedAngle | None:
    """Return an angle of the first input whose angles all wrap.

    One angle that does not wrap is enough to distinguish an input's values, so re-uploading at higher frequencies is
    accepted. Angles that read several inputs are ignored.
    """
    wrapped_by_input: dict[int, _WrappedAngle] = {}
    distinguished_inputs: set[int] = set()
    compute_extent = cache(lambda angle: _compute_angle_extent(angle, input_range))
    for gate in _iterate_encoding_gates(circuit):
        for angle_index, angle in enumerate(gate.angles):
            input_indices = _find_input_indices(angle)
            if len(input_indices) != 1 or input_indices <= distinguished_inputs:
                continue
            [input_index] = input_indices
            extent = compute_extent(angle)
            period = GATES[gate.name].compute_period(angle_index)
            if extent < period * (1 - _TOLERANCE):
                distinguished_inputs.add(input_index)
            else:
                wrapped_by_input.setdefault(input_index, _WrappedAngle(extent, period, gate))
    return next((wrapped for index, wrapped in wrapped_by_input.items() if index not in distinguished_inputs), None)


def _iterate_encoding_gates(circuit: Circuit) -> Iterator[Operation]:
    """Yield the built-in gates of each operation of `circuit` that reads an input."""
    for operation in circuit.operations:
        if any(_find_input_indices(angle) for angle in operation.angles):
            yield from operation.iter_gates()


def _make_finding(wrapped: _WrappedAngle, input_range: InputRange) -> Finding:
    """Report `wrapped` at its gate if the angle amplifies the input, and otherwise where the range is set."""
    bounds = f"from {input_range.low:.3g} to {input_range.high:.3g}"
    message = f"inputs {bounds} rotate `{wrapped.gate.name}` through {wrapped.extent / pi:.3g}π"
    hint = _suggest_range(input_range.width * wrapped.period / 2 / wrapped.extent)
    is_amplified = wrapped.extent > input_range.width * (1 + _TOLERANCE)
    span = wrapped.gate.span if is_amplified else input_range.span
    return Finding("wrapped_angle", span, message, hint, wrapped.extent)


def _suggest_range(max_width: float) -> str:
    """Suggest a range no wider than `max_width`, the width over which the angle varies by half a period."""
    divisor = max(1, ceil(pi / max_width - _TOLERANCE))
    width_text = "π" if divisor == 1 else f"π/{divisor}"
    upper_bound = "pi" if divisor == 1 else f"pi / {divisor}"
    fix = f"a range of {width_text}, such as `minmax(0, {upper_bound})`, avoids this"
    return f"angles that differ by a full period give the same state; {fix}"


def _find_input_indices(angle: Angle) -> set[int]:
    return {variable.index for variable in iter_variables(angle) if isinstance(variable, Input)}


def _compute_angle_extent(angle: Angle, input_range: InputRange) -> float:
    """Estimate on a grid how much `angle` varies over `input_range`, or return 0 if it is undefined there.

    Weights are set to 0, so an input with a trainable frequency is never reported.
    """

    def evaluate_at(input_value: float) -> float:
        return float(evaluate_angle(angle, lambda variable: input_value if isinstance(variable, Input) else 0.0))

    grid = [input_range.low + input_range.width * index / _GRID_INTERVALS for index in range(_GRID_INTERVALS + 1)]
    try:
        values = [evaluate_at(input_value) for input_value in grid]
    except ArithmeticError, ValueError, TypeError:
        return 0.0
    return max(values) - min(values)
