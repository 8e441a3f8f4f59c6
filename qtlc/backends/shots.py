"""Estimates a circuit's outputs from a finite number of shots, as hardware does.

Observables that commute qubit-wise are estimated from the same shots, so their sampling errors are correlated.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np
import torch

from qtlc.analysis.measurement_groups import (
    MeasurementGroup,
    OutcomeCounts,
    ReadoutInverses,
    estimate_outputs_from_counts,
    group_observables,
    list_outcomes,
)
from qtlc.backends.evaluator import Evaluator
from qtlc.backends.parameter_shift import ParameterShiftEvaluator
from qtlc.diagnostics import Diagnostic, SpecError
from qtlc.engine import NativeCircuit
from qtlc.engine.linearization import AngleShift, LinearizedPlans, can_linearize
from qtlc.engine.planning.costs import REFERENCE_BATCH_SIZE
from qtlc.engine.planning.pauli_plan import PauliPlan
from qtlc.engine.sampling import sample_multinomial
from qtlc.engine.torch_ops.readout import NoisyReadout
from qtlc.ir.circuit import Circuit, Operation
from qtlc.ir.devices import Simulator
from qtlc.ir.gates import BASIS_CHANGE_GATES
from qtlc.ir.observables import Probabilities

_MAX_OUTCOMES_PER_CHUNK = 1 << 22


class ShotEvaluator:
    """An `Evaluator` that samples shots from exact outcome distributions.

    Gradients use the parameter-shift rule, with `simulator.shots` shots for each shifted circuit.

    Args:
        circuit: The circuit to evaluate.
        simulator: The shot count and the noise.
        create_exact_evaluator: Creates an evaluator without shots for a given circuit.
        rng: The generator from which the shots are drawn.
    """

    def __init__(
        self,
        circuit: Circuit,
        simulator: Simulator,
        create_exact_evaluator: Callable[[Circuit], Evaluator],
        rng: np.random.Generator,
    ) -> None:
        self.circuit = circuit
        self.simulator = simulator
        self.create_exact_evaluator = create_exact_evaluator
        self.rng = rng
        self.groups = group_observables(circuit.observables)
        self.distributions = [create_exact_evaluator(self._build_measurement_circuit(group)) for group in self.groups]
        self.outcomes = [list_outcomes(len(group.qubits)) for group in self.groups]

    def __call__(self, weights: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
        if not self.groups or not len(inputs):
            return self.create_exact_evaluator(self.circuit)(weights, inputs)
        if torch.is_grad_enabled() and (weights.requires_grad or inputs.requires_grad):
            return self._parameter_shift(weights, inputs)
        return weights.new_tensor(self.estimate_outputs(weights, inputs))

    def estimate_outputs(
        self, weights: torch.Tensor, inputs: torch.Tensor, readout_inverses: ReadoutInverses | None = None
    ) -> np.ndarray:
        """Return estimates of shape (samples, outputs) without gradients, corrected by any `readout_inverses`."""
        estimates = []
        for chunk in inputs.split(self._max_row_count):
            probabilities = [distribution(weights, chunk).numpy(force=True) for distribution in self.distributions]
            estimates.append(self._sample_outputs(probabilities, readout_inverses))
        return np.concatenate(estimates)

    def iterate_shifted_outputs(
        self,
        weights: torch.Tensor,
        inputs: torch.Tensor,
        shifts: Sequence[AngleShift],
        readout_inverses: ReadoutInverses | None = None,
    ) -> Iterator[np.ndarray]:
        """Yield estimates under each of `shifts` alone, in order, in chunks of shape (shifts, samples, outputs).

        Every shifted circuit gets its own shots. Each weight and input of the circuit must be the angle of one gate.
        """
        shift_count = max(1, self._max_row_count // len(inputs))
        for start in range(0, len(shifts), shift_count):
            chunk_shifts = shifts[start : start + shift_count]
            estimates = [
                self._sample_outputs(
                    self._compute_shifted_probabilities(weights, chunk, chunk_shifts), readout_inverses
                )
                for chunk in inputs.split(self._max_row_count)
            ]
            yield np.concatenate(estimates, axis=1)

    @property
    def _max_row_count(self) -> int:
        """The number of samples whose outcome distributions are held at a time."""
        return max(1, _MAX_OUTCOMES_PER_CHUNK // (self.circuit.num_copies * sum(map(len, self.outcomes))))

    @cached_property
    def _linearized_plans(self) -> LinearizedPlans | None:
        """The engine's means to compute all shifted distributions at once, if it has one for every group."""
        plans = []
        for distribution in self.distributions:
            if not isinstance(distribution, NativeCircuit):
                return None
            runner = distribution.get_runner(REFERENCE_BATCH_SIZE)
            if not (isinstance(runner.plan, PauliPlan) and can_linearize(runner, shifts_inputs=False)):
                return None
            plans.append(runner.plan)
            dtype = torch.empty(0, dtype=distribution.dtype).numpy().dtype
        return LinearizedPlans(plans, dtype)

    @cached_property
    def _can_linearize_inputs(self) -> bool:
        """Whether `_linearized_plans`, which must exist, can shift inputs as well as weights."""
        circuits = cast("list[NativeCircuit]", self.distributions)
        return all(can_linearize(circuit.get_runner(REFERENCE_BATCH_SIZE)) for circuit in circuits)

    def __getstate__(self) -> dict[str, object]:
        """Omit the linearized plans from a copy or a pickle, because they refer to compiled code."""
        return {name: value for name, value in vars(self).items() if name != "_linearized_plans"}

    def _compute_shifted_probabilities(
        self, weights: torch.Tensor, inputs: torch.Tensor, shifts: Sequence[AngleShift]
    ) -> list[np.ndarray]:
        """Return each group's exact distributions under `shifts`, of shape (shifts, samples, copies × outcomes)."""
        if self._linearized_plans is None or (shifts[0].slot.per_sample and not self._can_linearize_inputs):
            return [
                np.stack([distribution(*_apply_shift(weights, inputs, shift)).numpy(force=True) for shift in shifts])
                for distribution in self.distributions
            ]
        probabilities_by_group = self._linearized_plans.compute_shifted_outputs(
            weights.numpy(force=True), inputs.numpy(force=True), shifts
        )
        if self.simulator.readout:
            for group, probabilities in zip(self.groups, probabilities_by_group, strict=True):
                readout = NoisyReadout(self._build_measurement_circuit(group), self.simulator.readout)
                rows = torch.from_numpy(probabilities).flatten(0, 1)
                probabilities[:] = readout(rows).reshape(probabilities.shape).numpy()
        return probabilities_by_group

    @cached_property
    def _parameter_shift(self) -> ParameterShiftEvaluator:
        return ParameterShiftEvaluator(
            self.circuit,
            lambda shiftable_circuit: ShotEvaluator(
                shiftable_circuit, self.simulator, self.create_exact_evaluator, self.rng
            ),
        )

    def _sample_outputs(
        self, probabilities_by_group: Sequence[np.ndarray], readout_inverses: ReadoutInverses | None
    ) -> np.ndarray:
        """Draw shots from each group's distributions, of shape (..., copies × outcomes), and estimate the outputs."""
        batch_shape = probabilities_by_group[0].shape[:-1]
        counts_by_group = []
        for exact_probabilities, outcomes in zip(probabilities_by_group, self.outcomes, strict=True):
            if not np.isfinite(exact_probabilities).all():
                return np.full((*batch_shape, self.circuit.num_outputs), np.nan)
            probabilities = exact_probabilities.reshape(*batch_shape, -1, len(outcomes)).astype(np.float64).clip(0)
            probabilities /= np.einsum("...o->...", probabilities)[..., None]  # `sum` is slow along a short axis
            counts_by_group.append(
                OutcomeCounts(outcomes, sample_multinomial(self.rng, self.simulator.shots or 0, probabilities))
            )
        estimates = estimate_outputs_from_counts(
            self.circuit.observables, self.groups, counts_by_group, readout_inverses
        )
        return estimates.reshape(*batch_shape, -1)

    def _build_measurement_circuit(self, group: MeasurementGroup) -> Circuit:
        """Return the circuit whose outputs are the outcome probabilities of `group`.

        The basis change is part of the measurement, so it uses gates to which no noise channel applies.
        """
        noisy_gates = {channel.gate for channel in self.simulator.noise}
        rotations = []
        for qubit, pauli in zip(group.qubits, group.paulis, strict=True):
            if pauli in BASIS_CHANGE_GATES:
                gate = next((gate for gate in BASIS_CHANGE_GATES[pauli] if gate not in noisy_gates), None)
                if gate is None:
                    gate_list = ", ".join(BASIS_CHANGE_GATES[pauli])
                    message = f"shots along {pauli} need one of {gate_list} to be free of noise"
                    hint = "name only the gates that the circuit uses"
                    raise SpecError(Diagnostic(message, self.simulator.span, hint))
                rotations.append(Operation(gate, (qubit,), BASIS_CHANGE_GATES[pauli][gate]))
        operations = (*self.circuit.operations, *rotations)
        return replace(self.circuit, operations=operations, observables=(Probabilities(group.qubits),))


def _apply_shift(weights: torch.Tensor, inputs: torch.Tensor, shift: AngleShift) -> tuple[torch.Tensor, torch.Tensor]:
    """Return `weights` and `inputs` with `shift` applied to a copy of one of them."""
    shifted = (inputs if shift.slot.per_sample else weights).clone()
    shifted[..., shift.slot.column] += shift.offset
    return (weights, shifted) if shift.slot.per_sample else (shifted, inputs)
