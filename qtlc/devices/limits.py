"""Checks that a named device can run a circuit. The checks compile nothing, so they run before training."""

from importlib.util import find_spec

from qtlc.analysis.measurement_groups import group_observables
from qtlc.analysis.resources import count_gates
from qtlc.devices.catalogue import find_stored_backend, get_device_entry
from qtlc.diagnostics import Diagnostic, Span, SpecError, UserError
from qtlc.ir.circuit import Circuit, Conditional, Reset
from qtlc.ir.conditionals import expose_measurements, flatten_conditionals
from qtlc.ir.devices import NamedDevice
from qtlc.ir.mitigation import plan_mitigation
from qtlc.targets.dialects import MAX_SIMULATED_QUBITS

MAX_SHOTS = 1_000_000
MAX_PROGRAM_COUNT = 200_000  # in one bundle
_MAX_EMULATOR_QUBITS = {"Emulator": 26, "LE": 26, "E": 32}  # Quantinuum's emulators, by name suffix
_QISKIT_INSTRUCTION_NAMES: dict[type, str] = {Conditional: "if_else", Reset: "reset"}

_OVERHEAD_SECONDS_PER_CIRCUIT = 0.1
_COMPILE_SECONDS_PER_GATE = 1e-3
_NOISY_SHOT_SECONDS_PER_GATE = {"ibm": 2e-6, "quantinuum": 9e-6}


def check_emulation(circuit: Circuit, device: NamedDevice) -> None:
    """Raise `SpecError` unless `circuit` can run on the local emulator of `device`."""
    check_hardware(circuit, device)
    entry = get_device_entry(device)
    if not entry.is_emulated:
        hint = "`qtlc predict --bundle DIR` writes a job for the vendor's client to submit"
        raise SpecError(Diagnostic(f"`{device.name}` needs an account, and qtlc never signs in", device.span, hint))
    hint = "`qtlc predict --bundle DIR` writes a job for the real machine"
    check_qubit_count(circuit, MAX_SIMULATED_QUBITS, f"the emulation of {device.name}", hint)
    if entry.vendor == "quantinuum" and find_spec("pytket_pecos") is None:
        hint = 'on Python 3.14, install it with: pip install "pytket-quantinuum[pecos]"'
        raise SpecError(
            Diagnostic(f"`{device.name}` needs Quantinuum's emulator, an optional extra", device.span, hint)
        )


def check_hardware(circuit: Circuit, device: NamedDevice) -> None:
    """Raise `SpecError` unless `device` supports the shot count, qubit count and mid-circuit operations."""
    device_qubit_count = get_device_entry(device).num_qubits
    check_shots(device.shots, device.span)
    if device_qubit_count is not None:
        check_qubit_count(circuit, device_qubit_count, device.name, "choose a larger device")
    if circuit.is_dynamic and (backend := find_stored_backend(device)):
        instructions = {
            _QISKIT_INSTRUCTION_NAMES.get(type(operation.gate))
            for operation in expose_measurements(flatten_conditionals(circuit).operations)
        }
        if not instructions <= {None, *backend.operation_names}:
            message = f"`{device.name}` cannot act on a measurement in mid-circuit"
            example = "fake_fez" if device.is_fake else "ibm_fez"
            raise SpecError(Diagnostic(message, device.span, f"choose a back end that can, such as {example}"))


def check_job(circuit: Circuit, device: NamedDevice) -> None:
    """Raise `SpecError` unless the vendor can run `circuit` on `device`.

    The vendor's emulators support fewer qubits than the machines that they model.
    """
    check_hardware(circuit, device)
    for suffix, max_qubits in _MAX_EMULATOR_QUBITS.items():
        if device.name.endswith(suffix):
            description = f"the state-vector emulator {device.name}"
            check_qubit_count(circuit, max_qubits, description, "choose the real machine")
            break


def check_program_count(program_count: int) -> None:
    """Raise `UserError` if one bundle cannot hold `program_count` programs."""
    if program_count > MAX_PROGRAM_COUNT:
        message = f"this job has at least {program_count:,} circuits, and a bundle holds at most {MAX_PROGRAM_COUNT:,}"
        raise UserError(f"{message}; divide the samples among several bundles")


def check_shots(shots: int, span: Span | None) -> None:
    """Raise `SpecError` at `span` unless `shots` is between 1 and `MAX_SHOTS`."""
    if not 1 <= shots <= MAX_SHOTS:
        raise SpecError(Diagnostic(f"shots must be from 1 to {MAX_SHOTS:,}, not {shots}", span))


def check_qubit_count(circuit: Circuit, max_qubits: int, backend_description: str, hint: str) -> None:
    """Raise `SpecError` if `circuit` has more than `max_qubits` qubits, or inputs that no gates can prepare.

    The message names `backend_description` as the source of the limit, and suggests `hint`.
    """
    circuit.reject_matrix_product(backend_description, "use the native simulator")
    qubit_count = flatten_conditionals(circuit).num_qubits
    if qubit_count > max_qubits:
        note = " including those that store nested outcomes," if qubit_count > circuit.num_qubits else ""
        message = f"the circuit has {qubit_count} qubits,{note} and {backend_description} supports at most {max_qubits}"
        raise SpecError(Diagnostic(message, circuit.span, hint))


def estimate_emulation_seconds(circuit: Circuit, device: NamedDevice) -> float:
    """Estimate the seconds that the emulator of `device` needs to compile and sample `circuit` for one sample."""
    plan = plan_mitigation(device.mitigation, device.shots, device.span)
    seconds = 0.0
    for scale, shots in zip(plan.scales, plan.shots_by_scale, strict=True):
        gate_seconds = _COMPILE_SECONDS_PER_GATE
        if device.noisy and not device.name.endswith("LE"):  # noise is simulated shot by shot
            gate_seconds += shots * _NOISY_SHOT_SECONDS_PER_GATE[get_device_entry(device).vendor]
        seconds += _OVERHEAD_SECONDS_PER_CIRCUIT + scale * count_gates(circuit.operations) * gate_seconds
    return seconds * circuit.num_copies * len(group_observables(circuit.observables))
