"""Estimate error-mitigated outputs from measured counts. The simulator, emulated devices and bundles all use this."""

from collections.abc import Sequence

import numpy as np

from qtlc.analysis.measurement_groups import (
    MeasurementGroup,
    OutcomeCounts,
    ReadoutInverses,
    estimate_outputs_from_counts,
)
from qtlc.diagnostics import UserError
from qtlc.ir.base.component import Tensor
from qtlc.ir.mitigation import MitigationPlan
from qtlc.ir.observables import Observable

_MIN_DETERMINANT = 1e-6


def estimate_readout_inverses(
    qubits: Sequence[int], zeros_counts: OutcomeCounts, ones_counts: OutcomeCounts
) -> ReadoutInverses:
    """Estimate the inverse readout matrix of each of `qubits` from the counts of the two calibration circuits.

    Raises:
        UserError: If a readout matrix is singular.
    """
    one_frequencies = [counts.counts @ counts.outcomes / counts.counts.sum() for counts in (zeros_counts, ones_counts)]
    return invert_readout_matrices(qubits, np.array(one_frequencies))


def invert_readout_matrices(qubits: Sequence[int], one_frequencies: np.ndarray) -> ReadoutInverses:
    """Return the inverse readout matrix of each of `qubits`.

    Args:
        qubits: The calibrated qubits.
        one_frequencies: The frequency of reading 1 after preparing 0 and after preparing 1, of shape (2, qubits).

    Raises:
        UserError: If a readout matrix is singular.
    """
    for qubit, (after_zero, after_one) in zip(qubits, one_frequencies.T, strict=True):
        if abs(after_one - after_zero) < _MIN_DETERMINANT:
            raise UserError(
                f"the readout matrix of qubit {qubit} is singular: it read 1 in {after_zero:.1%} of the shots of both "
                "calibration circuits; use more shots or another qubit, or remove `readout` from the mitigation"
            )
    matrices = np.stack([1 - one_frequencies.T, one_frequencies.T], axis=1)  # (qubits, read bit, prepared bit)
    return dict(zip(qubits, np.linalg.inv(matrices), strict=True))


def estimate_mitigated_outputs(
    observables: Sequence[Observable],
    groups: Sequence[MeasurementGroup],
    counts_by_scale: Sequence[Sequence[OutcomeCounts]],
    plan: MitigationPlan,
    readout_inverses: ReadoutInverses | None = None,
) -> np.ndarray:
    """Correct the readout at each noise scale, and extrapolate the outputs of one copy of a circuit to zero noise.

    The estimates are not clipped, because that would bias them. A probability can therefore leave [0, 1].

    Args:
        observables: The circuit's observables.
        groups: The result of `group_observables(observables)`.
        counts_by_scale: For each of `plan.scales`, the counts of each of `groups`, all with the same leading axes.
        plan: The scales and their coefficients.
        readout_inverses: The result of `estimate_readout_inverses`, or None for no readout correction.

    Returns:
        The estimates, of shape (..., num_outputs).
    """
    outputs = [
        estimate_outputs_from_counts(observables, groups, counts, readout_inverses) for counts in counts_by_scale
    ]
    return extrapolate_outputs(outputs, plan.coefficients)


def extrapolate_outputs(outputs_by_scale: Sequence[Tensor], coefficients: Sequence[float]) -> Tensor:
    """Return the zero-noise estimate from `outputs_by_scale`, which are NumPy arrays or tensors of one shape."""
    return sum(coefficient * outputs for coefficient, outputs in zip(coefficients, outputs_by_scale, strict=True))
