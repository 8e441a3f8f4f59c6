"""Prepares the programs with which a named device evaluates a circuit, including those of error mitigation."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from qtlc.devices.catalogue import get_device_entry
from qtlc.devices.emulators import PHYSICAL_GATES, DeviceEmulator
from qtlc.devices.measurement_circuits import iterate_measurement_circuits, list_calibrated_qubits
from qtlc.devices.vendors import create_emulator
from qtlc.ir.circuit import Circuit, Operation
from qtlc.ir.devices import NamedDevice
from qtlc.ir.folding import build_calibration_circuits
from qtlc.ir.mitigation import check_readout_invertible, plan_mitigation
from qtlc.targets.binding import bind_values, compute_amplitude_angles, validate_input_vector


class DeviceWorkload:
    """The programs that evaluate `circuit` with `weights` on `device`.

    Without mitigation, the vendor's compiler lays out and routes each program. With it, the circuit is routed once, so
    that folding also amplifies the noise of swaps, and the calibration circuits measure the same physical qubits.

    Attributes:
        plan: The division of the device's shots.
        emulator: The compiler and simulator of the programs.
        program_template: The circuit from which the programs are made, without weights.

    Raises:
        SpecError: If the device's calibration shows that a readout matrix is singular.
    """

    def __init__(self, circuit: Circuit, weights: np.ndarray, device: NamedDevice) -> None:
        self._circuit = circuit
        self._is_routed = bool(device.mitigation)
        self.plan = plan_mitigation(device.mitigation, device.shots, device.span)
        self.program_template = bind_values(circuit, weights, None)
        if self._is_routed:
            self.emulator, self.program_template = _route_for_mitigation(self.program_template, device)
        else:
            self.emulator = create_emulator(circuit, device)

    def iterate_programs(self, inputs: np.ndarray) -> Iterator[Circuit]:
        """Yield the circuits that `list_programs` describes, for `inputs` of shape (row_count, num_inputs)."""
        circuit = self._circuit
        template = self.program_template
        if self._is_routed and circuit.amplitudes:
            inputs = np.array(
                [compute_amplitude_angles(circuit, validate_input_vector(circuit, row)) for row in inputs]
            )
        if self.plan.calibration_shots and (qubits := list_calibrated_qubits(circuit)):
            yield from build_calibration_circuits(template.num_qubits, qubits)
        yield from iterate_measurement_circuits(template, np.zeros(0), inputs, self.plan.scales, _is_physical_gate)


def _is_physical_gate(gate: Operation) -> bool:
    return gate.name in PHYSICAL_GATES


@lru_cache(maxsize=8)
def _route_for_mitigation(circuit: Circuit, device: NamedDevice) -> tuple[DeviceEmulator[Any], Circuit]:
    """Return an emulator with a fixed layout, and `circuit` routed for it. A kernel asks once for each row."""
    emulator = create_emulator(circuit, device)
    routed = emulator.route_circuit(circuit)
    calibration_shots = plan_mitigation(device.mitigation, device.shots, device.span).calibration_shots
    if calibration_shots and device.noisy and get_device_entry(device).is_emulated:
        for qubit in list_calibrated_qubits(circuit):
            readout_error = emulator.get_calibration("measure", (routed.physical_qubits[qubit],)).error
            check_readout_invertible(readout_error, calibration_shots, device.span)
    return emulator.fix_layout(routed.physical_qubits), routed.circuit
