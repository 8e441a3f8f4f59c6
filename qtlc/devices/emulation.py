"""Runs circuits on the local emulator of a named device, and estimates the size of such a run."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import batched

import numpy as np

from qtlc.analysis.measurement_groups import group_observables
from qtlc.devices.limits import check_emulation, check_hardware
from qtlc.devices.measurement_circuits import Counts, iterate_output_rows, list_programs
from qtlc.devices.workloads import DeviceWorkload
from qtlc.ir.circuit import Barrier, Circuit, Conditional, Operation, Reset
from qtlc.ir.devices import NamedDevice
from qtlc.ir.mitigation import MitigationMethod, format_mitigation

_CIRCUIT_BATCH_SIZE = 64


@dataclass(frozen=True)
class DeviceCost:
    """The numbers of circuits, gates and shots in a run on a device.

    Attributes:
        sample_count: The number of input samples.
        circuits_per_sample: The number of measurement groups times the number of circuit copies.
        two_qubit_gate_count: The number of native two-qubit gates in one circuit.
        shots_per_circuit: The number of shots for each circuit.
        emulator_description: The simulator and noise model of a local run.
        mitigation: The methods that divide the shots of each circuit among several programs.
    """

    sample_count: int
    circuits_per_sample: int
    two_qubit_gate_count: int
    shots_per_circuit: int
    emulator_description: str
    mitigation: tuple[MitigationMethod, ...] = ()

    @property
    def circuit_count(self) -> int:
        """The total number of circuits."""
        return self.sample_count * self.circuits_per_sample

    @property
    def shot_count(self) -> int:
        """The total number of shots."""
        return self.circuit_count * self.shots_per_circuit

    def __str__(self) -> str:
        division = f", divided by the mitigation `{format_mitigation(self.mitigation)}`" if self.mitigation else ""
        return (
            f"circuits: {self.circuit_count:,} "
            f"({self.circuits_per_sample:,} for each of {self.sample_count:,} samples); "
            f"two-qubit gates: about {self.two_qubit_gate_count:,} in each; "
            f"shots: {self.shot_count:,} ({self.shots_per_circuit:,} for each circuit{division})"
        )


def run_on_device(
    circuit: Circuit, weights: np.ndarray, inputs: np.ndarray, device: NamedDevice, seed: int
) -> np.ndarray:
    """Estimate the outputs of `circuit` from shots on the local emulator of `device`.

    Args:
        circuit: The circuit to run.
        weights: The weights, with shape (num_weights,).
        inputs: The inputs, with shape (batch_size, num_inputs).
        device: The device. Each group of commuting observables shares `device.shots` shots.
        seed: The seed of the shots and the noise.

    Returns:
        The estimated outputs, with shape (batch_size, num_outputs).

    Raises:
        SpecError: If `device` cannot be emulated, or cannot run `circuit`.
    """
    check_emulation(circuit, device)
    workload = DeviceWorkload(circuit, weights, device)
    emulator = workload.emulator
    rng = np.random.default_rng(seed)

    def iterate_counts() -> Iterator[Counts]:
        shot_counts = (program.shots for program in list_programs(circuit, len(inputs), 1, workload.plan))
        compiled = map(emulator.compile_circuit, workload.iterate_programs(inputs))
        for batch in batched(zip(compiled, shot_counts, strict=True), _CIRCUIT_BATCH_SIZE, strict=False):
            counts_by_shots = {}
            for shots in dict.fromkeys(shots for _, shots in batch):
                programs = [program for program, program_shots in batch if program_shots == shots]
                counts_by_shots[shots] = iter(emulator.sample_counts(programs, shots, rng))
            yield from (next(counts_by_shots[shots]) for _, shots in batch)

    rows = list(iterate_output_rows(circuit, len(inputs), workload.plan, iterate_counts()))
    return np.reshape(rows, (len(inputs), circuit.num_outputs))


def estimate_device_cost(circuit: Circuit, device: NamedDevice, sample_count: int) -> DeviceCost:
    """Estimate the size of a run of `circuit` on `device` for `sample_count` samples.

    This needs no trained weights. It compiles the circuit at random angles, so that the compiler cannot cancel gates.
    """
    check_hardware(circuit, device)
    rng = np.random.default_rng(0)
    operations = []
    for gate in _unfold_blocks(circuit.operations):
        angles = tuple(angle if isinstance(angle, float) else rng.uniform(0.1, 0.9) for angle in gate.angles)
        operations.append(replace(gate, angles=angles))
    generic_circuit = replace(circuit, operations=tuple(operations), weights=(), ensembles=(), bit_inputs=())
    inputs = rng.normal(size=(1, circuit.num_inputs))
    if circuit.amplitudes and circuit.amplitudes.is_complex:
        inputs = inputs + 1j * rng.normal(size=inputs.shape)
    workload = DeviceWorkload(generic_circuit, np.zeros(0), device)
    emulator = workload.emulator
    programs = zip(list_programs(generic_circuit, 1, 1, workload.plan), workload.iterate_programs(inputs), strict=True)
    compiled = emulator.compile_circuit(next(program for info, program in programs if info.scale))
    circuits_per_sample = circuit.num_copies * len(group_observables(circuit.observables))
    return DeviceCost(
        sample_count,
        circuits_per_sample,
        emulator.count_two_qubit_gates(compiled),
        device.shots,
        emulator.description,
        device.mitigation,
    )


def _unfold_blocks(operations: Iterable[Operation]) -> Iterator[Operation]:
    """Unfold blocks recursively into gates, barriers, resets and conditionals."""
    for operation in operations:
        if isinstance(operation.gate, str | Barrier | Conditional | Reset):
            yield operation
        else:
            yield from _unfold_blocks(operation.unfold_block())
