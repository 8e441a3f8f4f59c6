"""Converts a named device's calibration into the noise channels of qtlc's own simulator."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from math import exp, prod

from qtlc.devices.catalogue import get_device_entry
from qtlc.devices.emulators import PHYSICAL_GATES, GateCalibration
from qtlc.devices.limits import check_hardware
from qtlc.devices.vendors import create_emulator
from qtlc.diagnostics import Diagnostic, SpecError
from qtlc.ir.circuit import Circuit, Conditional, Operation
from qtlc.ir.devices import NamedDevice, QubitChannel, Simulator, check_preparation_width
from qtlc.ir.thermal import expand_thermal_relaxation


def apply_calibration(circuit: Circuit, simulator: Simulator) -> tuple[Circuit, Simulator]:
    """Return `circuit` routed for `simulator.calibration`, and a simulator with the errors of its gates as channels.

    Raises:
        SpecError: If the device is unknown, or cannot run `circuit`.
    """
    assert simulator.calibration is not None
    routed_circuit, channels = _compile_with_channels(circuit, replace(simulator.calibration, span=simulator.span))
    return routed_circuit, replace(simulator, calibration=None, noise=channels)


@lru_cache(maxsize=64)
def _compile_with_channels(circuit: Circuit, device: NamedDevice) -> tuple[Circuit, tuple[QubitChannel, ...]]:
    check_hardware(circuit, device)
    if not get_device_entry(device).is_emulated or device.name.endswith("LE"):
        hint = "name a device that qtlc emulates with noise, such as fake_fez, heavy-hex or H2-1"
        raise SpecError(Diagnostic(f"qtlc has no calibration of `{device.name}`", device.span, hint))
    if circuit.amplitudes:
        check_preparation_width(circuit)
    emulator = create_emulator(circuit, device)
    routed = emulator.route_circuit(circuit)
    channels = []
    for name, wires in dict.fromkeys(_iterate_noisy_instructions(routed.circuit)):
        calibration = emulator.get_calibration(name, tuple(routed.physical_qubits[wire] for wire in wires))
        if name == "measure":
            channels.append(QubitChannel(name, "bit_flip", calibration.error, wires, wires))
            continue
        channels += _iterate_gate_channels(name, wires, calibration)
        if name == "sx":  # folding adds its inverse, which is the same pulse in another frame
            channels += _iterate_gate_channels("sxdg", wires, calibration)
    return routed.circuit, tuple(channels)


def _iterate_noisy_instructions(circuit: Circuit) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Yield the name and wires of each instruction with errors in the routed `circuit` or its readout calibration."""
    operations: list[Operation] = list(circuit.operations)
    for operation in operations:
        if isinstance(operation.gate, Conditional):
            yield "measure", operation.wires[:1]
            operations += operation.unfold_block()
        elif operation.name in PHYSICAL_GATES or operation.has_measurement:
            yield operation.name, operation.wires
    for observable in circuit.observables:
        for qubit in observable.qubits:
            yield "measure", (qubit,)
            yield "x", (qubit,)


def _iterate_gate_channels(name: str, wires: tuple[int, ...], calibration: GateCalibration) -> Iterator[QubitChannel]:
    """Yield depolarizing noise and then thermal relaxation, whose joint average infidelity is the calibrated error.

    This is the model of Aer's `NoiseModel.from_backend`. If relaxation alone exceeds the error, it is the only noise.
    """
    dimension = 2 ** len(wires)
    duration = calibration.duration
    process_fidelity = prod(
        (1 + exp(-duration / t1) + 2 * exp(-duration / t2)) / 4 for t1, t2 in calibration.relaxation_times
    )
    fidelity = (dimension * process_fidelity + 1) / (dimension + 1)
    excess_error = min(calibration.error, dimension / (dimension + 1)) - (1 - fidelity)
    if excess_error > 0:
        probability = min(dimension * excess_error / (dimension * fidelity - 1), dimension**2 / (dimension**2 - 1))
        yield QubitChannel(name, "depolarizing", probability, wires, wires)
    for wire, (t1, t2) in zip(wires, calibration.relaxation_times, strict=False):
        for kind, probability in expand_thermal_relaxation(t1, t2, duration):
            if probability:
                yield QubitChannel(name, kind, probability, wires, (wire,))
