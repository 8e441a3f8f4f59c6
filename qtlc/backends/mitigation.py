"""Evaluates a circuit on the simulator with readout correction and zero-noise extrapolation, with gradients."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import cast

import numpy as np
import torch

from qtlc.analysis.measurement_groups import ReadoutInverses, list_measured_qubits
from qtlc.analysis.mitigation import extrapolate_outputs, invert_readout_matrices
from qtlc.backends.evaluator import Evaluator
from qtlc.backends.parameter_shift import ParameterShiftEvaluator
from qtlc.backends.shots import ShotEvaluator
from qtlc.engine.linearization import AngleShift
from qtlc.engine.torch_ops.readout import NoisyReadout
from qtlc.ir.circuit import Circuit
from qtlc.ir.devices import Simulator
from qtlc.ir.folding import fold_circuit
from qtlc.ir.mitigation import ReadoutCorrection, find_method, list_scale_coefficients, plan_mitigation

type UnmitigatedFactory = Callable[[Circuit, int | None], Evaluator]
"""Creates the evaluator of a circuit with the simulator's noise, the given shot count and no mitigation."""


class MitigatedExactEvaluator:
    """An `Evaluator` of the mitigated outputs in the limit of many shots, where the readout matrices are known.

    Args:
        circuit: A circuit without weighted sums.
        simulator: The noise and the mitigation.
        create_unmitigated: Creates the evaluator of each folded circuit.
    """

    def __init__(self, circuit: Circuit, simulator: Simulator, create_unmitigated: UnmitigatedFactory) -> None:
        coefficients = list_scale_coefficients(simulator.mitigation)
        self._coefficients = tuple(coefficients.values())
        self._evaluators = [create_unmitigated(fold_circuit(circuit, scale), None) for scale in coefficients]
        self._readout_correction = None
        if find_method(simulator.mitigation, ReadoutCorrection):
            errors = {qubit: simulator.get_readout_error(qubit) for qubit in list_measured_qubits(circuit.observables)}
            # The inverse of a flip with probability p is a flip with the quasi-probability p / (2p − 1).
            inverse_errors = {qubit: error / (2 * error - 1) for qubit, error in errors.items()}
            self._readout_correction = NoisyReadout(circuit, inverse_errors)

    def __call__(self, weights: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
        outputs = extrapolate_outputs([evaluate(weights, inputs) for evaluate in self._evaluators], self._coefficients)
        return self._readout_correction(outputs) if self._readout_correction else outputs


class MitigatedShotEvaluator:
    """An `Evaluator` that divides the shots among folded circuits and calibration circuits, as a device does.

    Each call is one job, whose samples share a readout calibration. A gradient shifts each angle before folding, so it
    is a mitigated estimate of the noise-free gradient, and takes as many shots as an unmitigated one.

    Args:
        circuit: A circuit without weighted sums.
        simulator: The shot count, the noise and the mitigation.
        create_unmitigated: Creates the evaluator of each folded circuit.
        rng: The generator from which the calibration shots are drawn.
    """

    def __init__(
        self, circuit: Circuit, simulator: Simulator, create_unmitigated: UnmitigatedFactory, rng: np.random.Generator
    ) -> None:
        assert simulator.shots is not None
        self._circuit = circuit
        self._simulator = simulator
        self._create_unmitigated = create_unmitigated
        self._rng = rng
        self._plan = plan_mitigation(simulator.mitigation, simulator.shots)
        self._evaluators = [
            cast("ShotEvaluator", create_unmitigated(fold_circuit(circuit, scale), shots))
            for scale, shots in zip(self._plan.scales, self._plan.shots_by_scale, strict=True)
        ]
        self._qubits = list_measured_qubits(circuit.observables)
        self._readout_errors = np.array([simulator.get_readout_error(qubit) for qubit in self._qubits])

    def __call__(self, weights: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
        if not self._qubits or not len(inputs):
            return self._evaluators[0](weights, inputs)
        if torch.is_grad_enabled() and (weights.requires_grad or inputs.requires_grad):
            return self._parameter_shift(weights, inputs)
        inverses = self._calibrate_readout(len(inputs))
        outputs = [evaluator.estimate_outputs(weights, inputs, inverses) for evaluator in self._evaluators]
        return weights.new_tensor(extrapolate_outputs(outputs, self._plan.coefficients))

    def iterate_shifted_outputs(
        self, weights: torch.Tensor, inputs: torch.Tensor, shifts: Sequence[AngleShift]
    ) -> Iterator[np.ndarray]:
        """Yield estimates under each of `shifts` alone, in order, in chunks of shape (shifts, samples, outputs)."""
        inverses = self._calibrate_readout(len(shifts) * len(inputs))
        chunks = [
            evaluator.iterate_shifted_outputs(weights, inputs, shifts, inverses) for evaluator in self._evaluators
        ]
        for outputs in zip(*chunks, strict=True):
            yield extrapolate_outputs(outputs, self._plan.coefficients)

    @cached_property
    def _parameter_shift(self) -> ParameterShiftEvaluator:
        create_evaluator = partial(
            MitigatedShotEvaluator,
            simulator=self._simulator,
            create_unmitigated=self._create_unmitigated,
            rng=self._rng,
        )
        return ParameterShiftEvaluator(self._circuit, create_evaluator)

    def _calibrate_readout(self, row_count: int) -> ReadoutInverses | None:
        """Sample the calibration circuits of a job of `row_count` evaluations. Their state preparation is ideal."""
        if not (self._plan.calibration_shots and self._readout_errors.any()):
            return None
        circuit_count = row_count * self._circuit.num_copies * len(self._evaluators[0].groups)
        shots = circuit_count * self._plan.calibration_shots
        one_counts = self._rng.binomial(shots, [self._readout_errors, 1 - self._readout_errors])
        return invert_readout_matrices(self._qubits, one_counts / shots)
