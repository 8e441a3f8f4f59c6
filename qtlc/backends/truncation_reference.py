"""Chooses the reference simulator for estimating truncation error, and measures how far correlations can extend."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from qtlc import engine
from qtlc.diagnostics import SpecError
from qtlc.ir.circuit import Circuit
from qtlc.ir.devices import Channel, Simulator
from qtlc.ir.observables import expand_sums
from qtlc.ir.rewriting import to_measurable_circuit

TRUNCATION_SAMPLE_COUNT = 32
_MAX_EXACT_MULTIPLY_ADDS = 1e9  # for each sample


def choose_reference_simulator(circuits: Sequence[Circuit], device: Simulator) -> Simulator:
    """Return the simulator, without shots, against which the truncated `device` is compared.

    It is the exact simulator if every circuit in `circuits` is within the exact budget, at any qubit count. Otherwise
    it is `device` with a window that is larger by one.
    """
    assert device.window is not None
    exact = replace(device.remove_shots(), window=None)
    return (
        exact
        if all(_is_within_exact_budget(circuit, exact) for circuit in circuits)
        else replace(exact, window=device.window + 1)
    )


def get_correlation_span(circuit: Circuit, device: Simulator) -> int:
    """Return the most adjacent qubits that `circuit` can correlate at any cut that the truncated `device` makes."""
    from qtlc.engine.planning.planner import lower_circuit
    from qtlc.engine.planning.window_plan import WindowPlan

    assert device.window is not None
    plan = lower_circuit(*_prepare_for_engine(circuit, device), only=engine.Truncation(device.window)).plan
    assert isinstance(plan, WindowPlan)
    return plan.correlation_span


@lru_cache(maxsize=64)
def _is_within_exact_budget(circuit: Circuit, exact: Simulator) -> bool:
    try:
        cost = engine.estimate_circuit_cost(*_prepare_for_engine(circuit, exact), TRUNCATION_SAMPLE_COUNT)
    except SpecError:
        return False
    return cost.multiply_adds <= _MAX_EXACT_MULTIPLY_ADDS


def _prepare_for_engine(circuit: Circuit, device: Simulator) -> tuple[Circuit, tuple[Channel, ...]]:
    lowered = device.lower_circuit(to_measurable_circuit(circuit))
    return lowered.replace_observables(expand_sums(lowered.observables)), device.resolve_noise(lowered).noise
