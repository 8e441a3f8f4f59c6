"""Limits on the time and memory of a circuit's simulation, and the diagnostics for circuits that exceed them."""

import os
from math import inf
from typing import NamedTuple

from qtlc.analysis.cuts import is_ring
from qtlc.diagnostics import Diagnostic, SpecError, UserError
from qtlc.engine.planning.costs import SECONDS_PER_UNIT, Cost
from qtlc.engine.planning.gpu_costs import MAX_FUSED_BITS
from qtlc.ir.circuit import Circuit
from qtlc.ir.devices import DEFAULT_WINDOW

MAX_NOISY_AMPLITUDE_QUBITS = 10
_SECONDS_VARIABLE = "QTLC_MAX_SECONDS"
_GIB_VARIABLE = "QTLC_MAX_GIB"
_GPU_GIB_VARIABLE = "QTLC_MAX_GPU_GIB"
_SEARCH_CUTOFF_RATIO = 100  # searches stop at this multiple of the time limit


class Limits(NamedTuple):
    """Limits on simulating one sample. They depend on the machine, so they come from environment variables."""

    seconds: float  # for one sample's value and gradient
    gib: float
    on_gpu: bool = False  # whether they apply to a GPU's time and memory

    @staticmethod
    def from_environment(on_gpu: bool = False) -> Limits:
        """Read the limits of a GPU, if `on_gpu`, or else of a CPU."""
        return Limits(
            _read_positive_variable(_SECONDS_VARIABLE, 2),
            _read_positive_variable(_GPU_GIB_VARIABLE, 20) if on_gpu else _read_positive_variable(_GIB_VARIABLE, 3),
            on_gpu,
        )

    @property
    def max_search_cost(self) -> float:
        """The cost at which a search for a plan is abandoned."""
        return _SEARCH_CUTOFF_RATIO * self.seconds / SECONDS_PER_UNIT

    def is_satisfied_by(self, cost: Cost) -> bool:
        """Return whether `cost` is within both the time limit and the memory limit."""
        return cost.units * SECONDS_PER_UNIT <= self.seconds and cost.bytes <= self.gib * 2**30

    def describe_violation(self, circuit: Circuit, cheapest: Cost | None, is_noisy: bool) -> Diagnostic:
        """Return the error for a circuit that has no plan within the limits, with the fixes that apply to it.

        Args:
            circuit: The rejected circuit.
            cheapest: The cost of its cheapest plan, or None if a noisy amplitude encoding has too many qubits.
            is_noisy: Whether the circuit is simulated with noise.
        """
        override_hint = ""
        if cheapest is None:
            reason = f"noise after an amplitude encoding is limited to {MAX_NOISY_AMPLITUDE_QUBITS} qubits"
        elif cheapest.units >= self.max_search_cost:
            reason = f"no plan was found within {_SEARCH_CUTOFF_RATIO} times the limit of {self.seconds:g} s a sample"
        else:
            excess, override_hint = self._describe_excess(cheapest, "about")
            reason = f"the cheapest plan found {excess}"
        hints = [
            "use fewer qubits or layers",
            "entangle neighbours on an open chain (`brick(closed=false)`)",
            "measure fewer qubits",
        ]
        if circuit.reads_amplitudes:
            hints.append("encode angles")
        if circuit.matrix_product:
            hints.append(f"reduce the states' bond dimension of {circuit.matrix_product.bond_dimension}")
        if is_noisy:
            hints.append("leave out the noise")
        if _can_be_truncated(circuit):
            hints.append("approximate it with `device=truncated(window=4)` (for `qtlc predict`, `--window 4`)")
        if not self.on_gpu and not is_noisy and circuit.num_qubits < MAX_FUSED_BITS:
            hints.append("use `--gpu`")
        if override_hint:
            hints.append(override_hint)
        device = " on a GPU" if self.on_gpu else ""
        message = f"this circuit of {circuit.num_qubits} qubits is too costly to simulate{device}: {reason}"
        return Diagnostic(message, circuit.span, f"{', '.join(hints[:-1])} or {hints[-1]}")

    def describe_window_violation(self, circuit: Circuit, window: int, lower_bound: Cost) -> Diagnostic:
        """Return the error for a truncated simulation that costs at least `lower_bound`."""
        excess, override_hint = self._describe_excess(lower_bound, "at least")
        message = f"at a window of {window}, this circuit of {circuit.num_qubits} qubits {excess}"
        return Diagnostic(message, circuit.span, f"use a smaller window, or {override_hint}")

    def _describe_excess(self, cost: Cost, qualifier: str) -> tuple[str, str]:
        """Return a description of the limits that `cost` exceeds, and a hint on how to raise them."""
        seconds = cost.units * SECONDS_PER_UNIT
        gib = cost.bytes / 2**30
        reasons = []
        assignments = []
        if seconds > self.seconds:
            reasons.append(f"takes {qualifier} {seconds:.3g} s a sample, and the limit is {self.seconds:g} s")
            assignments.append(f"{_SECONDS_VARIABLE}={int(seconds) + 1}")
        if gib > self.gib:
            reasons.append(f"would need {gib:.1f} GiB of memory, and the limit is {self.gib:g} GiB")
            assignments.append(f"{_GPU_GIB_VARIABLE if self.on_gpu else _GIB_VARIABLE}={int(gib) + 1}")
        hint = f"set {' and '.join(assignments)} in the environment" if assignments else ""
        return "; it ".join(reasons), hint


def _can_be_truncated(circuit: Circuit) -> bool:
    try:
        is_ring(circuit, DEFAULT_WINDOW)
    except SpecError:
        return False
    return not circuit.outputs_state


def _read_positive_variable(name: str, default: float) -> float:
    text = os.environ.get(name) or default
    try:
        if 0 < (value := float(text)) < inf:
            return value
    except ValueError:
        pass
    raise UserError(f"{name} is `{text}`; set it to a number above 0, such as {10 * default}")
