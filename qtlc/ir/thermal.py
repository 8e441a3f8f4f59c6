"""Thermal relaxation, expressed as the noise channels that the engine simulates."""

from math import expm1
from typing import Literal

from qtlc.diagnostics import Diagnostic, Span, SpecError


def expand_thermal_relaxation(
    t1: float, t2: float, duration: float, span: Span | None = None
) -> tuple[tuple[Literal["amplitude_damping", "dephasing"], float], ...]:
    """Return the kind and probability of each channel of one qubit's relaxation at zero temperature.

    Populations decay as exp(−duration / t1), and coherences as exp(−duration / t2). Amplitude damping alone gives
    t2 = 2 t1, and dephasing supplies the rest.

    Raises:
        SpecError: At `span`, if a time is not positive or `t2` exceeds 2 × `t1`.
    """
    if not (t1 > 0 and t2 > 0 and duration >= 0):
        message = f"`t1` and `t2` must be above 0 and `duration` at least 0, not {t1:g}, {t2:g} and {duration:g}"
        raise SpecError(Diagnostic(message, span))
    if t2 > 2 * t1:
        message = f"no qubit has a `t2` ({t2:g}) above twice its `t1` ({t1:g})"
        raise SpecError(Diagnostic(message, span, "check that the two times have the same unit"))
    dephasing_rate = 1 / t2 - 1 / (2 * t1)
    return ("amplitude_damping", -expm1(-duration / t1)), ("dephasing", -expm1(-duration * dephasing_rate) / 2)
