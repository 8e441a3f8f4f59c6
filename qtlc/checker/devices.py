"""Finds devices with less effect than they suggest: noise that misses some gates, or a model without a circuit."""

from collections.abc import Iterator

from qtlc.checker.findings import Finding
from qtlc.ir.circuit import list_gate_names
from qtlc.ir.devices import Simulator
from qtlc.ir.gates import GATES
from qtlc.ir.model import Model
from qtlc.ir.study import Study


def find_noiseless_gates(study: Study) -> Iterator[Finding]:
    """Yield a finding for each noise model of `study` that misses entangling gates or a state preparation."""
    distinct_uses = {(id(model), id(step.device)): (model, step.device) for model, step in study.iter_device_steps()}
    findings: list[Finding] = []
    for model, device in distinct_uses.values():
        if isinstance(device, Simulator) and device.noise:
            findings += _check_noise_coverage(model, device)
    yield from dict.fromkeys(findings)


def find_idle_devices(study: Study) -> Iterator[Finding]:
    """Yield a finding for each statement of `study` that has a device, but whose model has no circuit in any cell.

    A classical baseline may therefore share a statement with a quantum model.
    """
    uses = list(study.iter_device_steps())
    spans_with_circuits = {step.span for model, step in uses if model.circuits}
    model_names_by_span = {step.span: model.name for model, step in uses if step.span not in spans_with_circuits}
    for span, model_name in model_names_by_span.items():
        message = f"model `{model_name}` has no circuit to run on this device"
        yield Finding("idle_device", span, message, "remove `device=`")


def _check_noise_coverage(model: Model, device: Simulator) -> Iterator[Finding]:
    noiseless_names = [
        f"`{name}`"
        for name in list_gate_names(map(device.decompose_circuit, model.circuits))
        if GATES[name].num_wires > 1 and not any(channel.applies_to(name) for channel in device.noise)
    ]
    if noiseless_names:
        message = f"this noise does not apply to {', '.join(noiseless_names)} of model `{model.name}`"
        hint = "name them too, or write `two_qubit:` for all gates of that size"
        yield Finding("clean_gates", device.span, message, hint)
    if not device.compiled and any(circuit.reads_amplitudes for circuit in model.circuits):
        message = f"this noise does not apply to the state preparation of model `{model.name}`"
        hint = "`compiled=true` prepares the amplitudes with `cx` and rotations"
        yield Finding("clean_gates", device.span, message, hint)
