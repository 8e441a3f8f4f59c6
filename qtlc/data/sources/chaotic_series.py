"""The chaotic time series `henon`, `lorenz` and `mackey_glass`, as forecasting tasks.

Chaos amplifies rounding, so the trajectories use only Python's arithmetic, which rounds alike on every machine.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, replace
from itertools import count, islice
from typing import Annotated, ClassVar

import numpy as np

from qtlc.data.dataset import RawDataset
from qtlc.data.names import NumberedNames
from qtlc.data.series.samples import SeriesTable, create_window_dataset
from qtlc.data.series.timeline import create_uniform_timeline
from qtlc.data.targets import create_targets
from qtlc.ir.base.arguments import Number, Positive, Size, make_integer_type
from qtlc.ir.base.source import Source, SourceFacts

_State = tuple[float, ...]

_MAX_MAGNITUDE = 1e6
_LORENZ_SUBSTEP = 0.01
_LORENZ_SUBSTEP_COUNT = 3
_LORENZ_DISCARDED_COUNT = 500
_MACKEY_GLASS_SUBSTEP_COUNT = 10  # in one unit of time
_MACKEY_GLASS_HISTORY = 1.2


class _ChaoticSeries(Source):
    """One trajectory of `points` steps, whose components are the inputs and the regression targets."""

    is_builtin = True
    size_fields = ("window", "points")
    component_names: ClassVar[tuple[str, ...]]

    window: Size = 4
    horizon: Size = 1
    _: KW_ONLY
    points: Annotated[int, make_integer_type(10, 100_000)] = 1000

    @abstractmethod
    def generate_states(self) -> Iterator[_State]:
        """Yield the state at each step, without end."""

    def validate_arguments(self) -> None:
        if 2 * (self.window + self.horizon) > self.points:
            message = f"`window` and `horizon` span more than half of the {self.points:,} points"
            self.raise_error(message, "raise `points`")

    def facts(self) -> SourceFacts:
        names = self.component_names
        shape = (self.window, len(names))
        return SourceFacts("sequence", shape, names, are_quantities=True, forecast_target_count=len(names))

    def read(self, location: None) -> RawDataset:
        values = np.array(list(islice(self.generate_states(), self.points)))
        if not (np.abs(values) < _MAX_MAGNITUDE).all():
            self.raise_error(f"`{self.word}` diverges with these parameters", "use values nearer to the defaults")
        timeline = create_uniform_timeline(self.points)
        targets = create_targets(values, self.component_names)
        table = SeriesTable(self.word, timeline, targets, (), NumberedNames("step ", timeline.rows))
        return replace(create_window_dataset(table, self.window, self.horizon, None), is_builtin=True)


class Henon(_ChaoticSeries):
    """Forecasts of the Hénon map (x, y) → (1 − `a` x² + y, `b` x), from (0, 0). A sample is `window` of the `points`
    steps, and its target is the state `horizon` steps later."""

    word = "henon"
    component_names = ("x", "y")

    _: KW_ONLY
    a: Number = 1.4
    b: Number = 0.3

    def generate_states(self) -> Iterator[_State]:
        x = y = 0.0
        while True:
            yield x, y
            x, y = 1 - self.a * (x * x) + y, self.b * x


class Lorenz(_ChaoticSeries):
    """Forecasts of the Lorenz system x′ = `sigma` (y − x), y′ = x (`rho` − z) − y, z′ = x y − `beta` z, sampled every
    0.03 time units. It starts at (1, 1, 1), and the first 500 steps are discarded. The other arguments are as for
    `henon`."""

    word = "lorenz"
    component_names = ("x", "y", "z")

    _: KW_ONLY
    sigma: Positive = 10.0
    rho: Positive = 28.0
    beta: Positive = 8 / 3

    def generate_states(self) -> Iterator[_State]:
        def compute_derivative(_: float, state: _State) -> _State:
            x, y, z = state
            return self.sigma * (y - x), x * (self.rho - z) - y, x * y - self.beta * z

        state: _State = (1.0, 1.0, 1.0)
        for index in count():
            if index >= _LORENZ_DISCARDED_COUNT:
                yield state
            for _ in range(_LORENZ_SUBSTEP_COUNT):
                state = _advance_runge_kutta(compute_derivative, state, _LORENZ_SUBSTEP)


class MackeyGlass(_ChaoticSeries):
    """Forecasts of the Mackey-Glass equation x′ = 0.2 u / (1 + u¹⁰) − 0.1 x, where u is x at `delay` time units
    earlier, sampled at every time unit. Before the start, x is 1.2. The other arguments are as for `henon`."""

    word = "mackey_glass"
    component_names = ("x",)

    _: KW_ONLY
    delay: Annotated[int, make_integer_type(1, 1000)] = 17

    def generate_states(self) -> Iterator[_State]:
        delay_count = self.delay * _MACKEY_GLASS_SUBSTEP_COUNT
        history = [_MACKEY_GLASS_HISTORY] * (delay_count + 1)

        def compute_derivative(fraction: float, state: _State) -> _State:
            delayed = (1 - fraction) * history[-delay_count - 1] + fraction * history[-delay_count]
            return (0.2 * delayed / (1 + math.prod([delayed] * 10)) - 0.1 * state[0],)

        while True:
            yield (history[-1],)
            for _ in range(_MACKEY_GLASS_SUBSTEP_COUNT):
                history += _advance_runge_kutta(compute_derivative, (history[-1],), 1 / _MACKEY_GLASS_SUBSTEP_COUNT)


def _advance_runge_kutta(compute_derivative: Callable[[float, _State], _State], state: _State, step: float) -> _State:
    """Return `state` after one classical Runge-Kutta `step`. `compute_derivative` takes the elapsed fraction of it."""
    slopes = [compute_derivative(0, state)]
    for fraction in (0.5, 0.5, 1):
        trial_state = tuple(value + fraction * step * slope for value, slope in zip(state, slopes[-1], strict=True))
        slopes.append(compute_derivative(fraction, trial_state))
    components = zip(state, *slopes, strict=True)
    return tuple(value + step / 6 * (k1 + 2 * k2 + 2 * k3 + k4) for value, k1, k2, k3, k4 in components)
