"""Builds the circuits that a device runs for a batch, and converts their counts to outputs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from qtlc.analysis.measurement_groups import OutcomeCounts, group_observables
from qtlc.analysis.mitigation import estimate_mitigated_outputs, estimate_readout_inverses
from qtlc.ir.circuit import Circuit, Operation
from qtlc.ir.folding import fold_circuit
from qtlc.ir.mitigation import CALIBRATION_CIRCUIT_COUNT, MitigationPlan
from qtlc.targets.binding import bind_values

Counts = Mapping[str, int]
"""The shot count of each outcome. An outcome has one digit for each measured qubit, in ascending qubit order."""


class ProgramInfo(NamedTuple):
    """One of the programs that evaluate a circuit on a batch.

    Attributes:
        name: Its name in a bundle.
        shots: Its number of shots.
        register_size: The number of qubits that it measures at its end.
        scale: Its noise scale, or None for a readout calibration circuit.
    """

    name: str
    shots: int
    register_size: int
    scale: int | None


def list_programs(circuit: Circuit, sample_count: int, rows_per_sample: int, plan: MitigationPlan) -> list[ProgramInfo]:
    """List any readout calibration circuits of `plan`, and then the circuits of `iterate_measurement_circuits`.

    Args:
        circuit: The circuit to evaluate.
        sample_count: The number of samples.
        rows_per_sample: The number of input rows of `circuit` for each sample, such as its patches.
        plan: The division of the shots.
    """
    groups = group_observables(circuit.observables)
    copy_count = rows_per_sample * circuit.num_copies
    programs = []
    if plan.calibration_shots and groups:
        shots = plan.calibration_shots * sample_count * copy_count * len(groups)
        register_size = len(list_calibrated_qubits(circuit))
        for bit in range(CALIBRATION_CIRCUIT_COUNT):
            programs.append(ProgramInfo(f"calibration{bit}", shots, register_size, None))
    for sample_index, copy_index in product(range(sample_count), range(copy_count)):
        for scale, shots in zip(plan.scales, plan.shots_by_scale, strict=True):
            suffix = "" if scale == plan.scales[0] else f"_scale{scale}"
            for circuit_index, group in enumerate(groups, copy_index * len(groups)):
                name = f"sample{sample_index}_circuit{circuit_index}{suffix}"
                programs.append(ProgramInfo(name, shots, len(group.qubits), scale))
    return programs


def list_calibrated_qubits(circuit: Circuit) -> list[int]:
    """Return the qubits that any observable of `circuit` measures, in ascending order."""
    return sorted({qubit for observable in circuit.observables for qubit in observable.qubits})


def iterate_measurement_circuits(
    circuit: Circuit,
    weights: np.ndarray,
    inputs: np.ndarray,
    scales: Sequence[int] = (1,),
    should_fold: Callable[[Operation], bool] = lambda gate: True,
) -> Iterator[Circuit]:
    """Yield one circuit for each input row, circuit copy, noise scale and measurement group, nested in that order.

    Args:
        circuit: The circuit to run.
        weights: The weights, with shape (num_weights,).
        inputs: The inputs, with shape (row_count, num_inputs).
        scales: The noise scales.
        should_fold: Selects the gates that a scale above 1 folds.

    Yields:
        Circuits with constant angles, whose only observable is the `probs` of the qubits to measure.
    """
    groups = group_observables(circuit.observables)
    weighted_circuit = bind_values(circuit, weights, None)
    for row in inputs:
        for copy, scale in product(bind_values(weighted_circuit, None, row).iter_copies(), scales):
            folded = fold_circuit(copy, scale, should_fold)
            yield from (group.build_measurement_circuit(folded) for group in groups)


def get_measured_qubits(measurement_circuit: Circuit) -> tuple[int, ...]:
    """Return the qubits that a circuit from `iterate_measurement_circuits` measures."""
    return measurement_circuit.observables[0].qubits


def iterate_output_rows(
    circuit: Circuit, row_count: int, plan: MitigationPlan, counts: Iterable[Counts]
) -> Iterator[np.ndarray]:
    """Yield the estimated outputs of `circuit` for each input row, from `counts` in the order of `list_programs`.

    Raises:
        UserError: If the calibration counts give a singular readout matrix.
    """
    groups = group_observables(circuit.observables)
    tallies = map(_convert_counts, counts)
    inverses = None
    if plan.calibration_shots and groups:
        inverses = estimate_readout_inverses(list_calibrated_qubits(circuit), next(tallies), next(tallies))
    for _ in range(row_count):
        estimates = []
        for _ in range(circuit.num_copies):
            counts_by_scale = [[next(tallies) for _ in groups] for _ in plan.scales]
            estimates.append(estimate_mitigated_outputs(circuit.observables, groups, counts_by_scale, plan, inverses))
        yield np.concatenate(estimates)


def _convert_counts(counts: Counts) -> OutcomeCounts:
    return OutcomeCounts(np.array([list(map(int, outcome)) for outcome in counts]), np.array(list(counts.values())))
