"""The devices and noise channels on which a step can run its circuits, in place of exact simulation."""

from dataclasses import replace
from typing import Annotated

from qtlc.diagnostics import SpecError, suggest_name
from qtlc.elaborate.argument_types import (
    LIST_TYPE,
    convert_object,
    make_labelled_list_type,
    make_list_type,
    make_object_type,
)
from qtlc.elaborate.calls import CallSite
from qtlc.elaborate.errors import SemanticError
from qtlc.elaborate.registry import BuiltinCategory, register_value
from qtlc.elaborate.values import Value, ValueType
from qtlc.ir.base.arguments import (
    ArgumentType,
    ArgumentTypeError,
    Counting,
    Flag,
    NotNegative,
    Numbers,
    Positive,
    Probability,
    Text,
    is_number,
    make_integer_type,
    make_number_type,
)
from qtlc.ir.circuit import ChannelKind
from qtlc.ir.devices import (
    DEFAULT_WINDOW,
    GATE_SIZES,
    MAX_OPTIMIZATION_LEVEL,
    Channel,
    Device,
    NamedDevice,
    Simulator,
    create_named_device,
)
from qtlc.ir.gates import GATES
from qtlc.ir.mitigation import MitigationMethod, ReadoutCorrection, ZeroNoiseExtrapolation
from qtlc.ir.thermal import expand_thermal_relaxation

DEVICES = BuiltinCategory("Devices", ValueType.DEVICE)
CHANNELS = BuiltinCategory("Noise channels", ValueType.CHANNEL)
MITIGATION = BuiltinCategory("Error mitigation", ValueType.MITIGATION)

# The kind and probability of each of a sequence of channels, before `noise=` assigns them to a gate.
UnassignedNoise = tuple[tuple[ChannelKind, float], ...]


def _convert_coupling(value: Value, call: CallSite) -> tuple[tuple[int, ...], ...]:
    pairs = tuple(tuple(LIST_TYPE.convert(pair, call).flatten()) for pair in LIST_TYPE.convert(value, call).values)
    if not all(is_number(qubit) for pair in pairs for qubit in pair):
        raise ArgumentTypeError
    return pairs


def _convert_calibration(value: Value, call: CallSite) -> Device:
    return NamedDevice(value) if isinstance(value, str) else convert_object(value, ValueType.DEVICE, call)


CalibrationArgument = Annotated[NamedDevice, ArgumentType("a device's name, or `device(...)`", _convert_calibration)]
DeviceArgument = Annotated[Device, make_object_type(ValueType.DEVICE)]
NoiseArgument = Annotated[
    tuple[tuple[str, tuple[UnassignedNoise, ...]], ...],
    make_labelled_list_type(
        make_list_type(make_object_type(ValueType.CHANNEL)), "a list such as `[cx: depolarizing(0.01)]`"
    ),
]
# With this name resolution, `let readout = 0.02` does not hide the method.
_MITIGATION_TYPE = make_object_type(ValueType.MITIGATION)._replace(name_resolution="callees")
MitigationArgument = Annotated[
    tuple[MitigationMethod, ...],
    make_list_type(_MITIGATION_TYPE, "a list such as `[readout, zne]`"),
]
CouplingArgument = Annotated[tuple, ArgumentType("a list of pairs, such as `[[0, 1], [1, 2]]`", _convert_coupling)]


@register_value("simulator", DEVICES)
def make_simulator(
    call: CallSite,
    shots: Counting | None = Simulator.shots,
    noise: NoiseArgument = (),
    readout: Probability = Simulator.readout,
    compiled: Flag = Simulator.compiled,
    mitigation: MitigationArgument | None = (),
    calibration: CalibrationArgument | None = None,
) -> Simulator:
    """Run circuits on qtlc's own simulator, with sampling or noise.

    Expectation values are estimated from `shots` measurements, and are exact without it. `noise` gives the channel, or
    the list of channels, that follows each gate of a given name, including the gates inside blocks. The labels
    `one_qubit` and `two_qubit` stand for every gate of that size. `readout` is the probability that a measured bit is
    flipped. `compiled` first decomposes the circuit and its state preparation into `cx` and one-qubit gates.
    `mitigation` lists `readout` and `zne`, whose circuits share the `shots`. `calibration` compiles the circuit for a
    named device, and takes the noise from that device's calibration.
    """
    channels = []
    for gate, gate_channels in noise:
        if gate not in GATES and gate not in GATE_SIZES:
            message = f"`noise` names `{gate}`, which is not a built-in gate"
            hint = suggest_name(gate, [*GATES, *GATE_SIZES]) or "name the gates that a block is made of, not the block"
            raise SemanticError(message, call.get_argument_span("noise"), hint)
        channels += [Channel(gate, kind, probability) for parts in gate_channels for kind, probability in parts]
    return Simulator(
        shots, tuple(channels), readout, compiled, mitigation=mitigation or (), calibration=calibration, span=call.span
    )


@register_value("truncated", DEVICES)
def make_truncated_simulator(
    call: CallSite,
    window: Annotated[int, make_integer_type(2, 12)] = DEFAULT_WINDOW,
    shots: Counting | None = Simulator.shots,
    noise: NoiseArgument = (),
    readout: Probability = Simulator.readout,
    compiled: Flag = Simulator.compiled,
    mitigation: MitigationArgument | None = (),
) -> Simulator:
    """Run wide chain or ring circuits on an approximate simulator.

    It keeps only the correlations among `window` neighbouring qubits, and a `test` on it measures the resulting error.
    The other arguments are those of `simulator`.
    """
    return replace(make_simulator(call, shots, noise, readout, compiled, mitigation), window=window)


@register_value("device", DEVICES)
def make_named_device(
    call: CallSite,
    name: Text | None = None,
    shots: Counting = NamedDevice.shots,
    noisy: Flag = NamedDevice.noisy,
    coupling: CouplingArgument = NamedDevice.coupling,
    optimization_level: Annotated[int, make_integer_type(0, MAX_OPTIMIZATION_LEVEL)] = NamedDevice.optimization_level,
    mitigation: MitigationArgument | None = (),
) -> Device:
    """Run circuits on a vendor's emulator of the device `name`, such as "H2-1LE" or "fake_fez".

    For a superconducting device of your own, omit `name` and list its connected pairs of qubits in `coupling`.
    `optimization_level` is passed to the vendor's compiler, and level 0 cancels no gates. `mitigation` is as for
    `simulator`.
    """
    device = create_named_device(name, shots, noisy, coupling, call.span)
    return replace(device, optimization_level=optimization_level, mitigation=mitigation or ())


@register_value("depolarizing", CHANNELS)
def make_depolarizing_channel(probability: Probability) -> UnassignedNoise:
    """Replace the joint state of the gate's qubits by the maximally mixed state, with this `probability`."""
    return (("depolarizing", probability),)


@register_value("amplitude_damping", CHANNELS)
def make_amplitude_damping_channel(probability: Probability) -> UnassignedNoise:
    """Let each of the gate's qubits decay from 1 to 0, with this `probability`."""
    return (("amplitude_damping", probability),)


@register_value("dephasing", CHANNELS)
def make_dephasing_channel(probability: Probability) -> UnassignedNoise:
    """Apply Z to each of the gate's qubits, with this `probability`."""
    return (("dephasing", probability),)


@register_value("bit_flip", CHANNELS)
def make_bit_flip_channel(probability: Probability) -> UnassignedNoise:
    """Apply X to each of the gate's qubits, with this `probability`."""
    return (("bit_flip", probability),)


@register_value("thermal_relaxation", CHANNELS)
def make_thermal_relaxation(call: CallSite, t1: Positive, t2: Positive, duration: NotNegative) -> UnassignedNoise:
    """Let each of the gate's qubits relax for `duration`, with the relaxation time `t1` and coherence time `t2`.

    The three times have the same unit, and `t2` is at most twice `t1`.
    """
    return expand_thermal_relaxation(t1, t2, duration, call.span)


@register_value("readout", MITIGATION)
def make_readout_correction(
    calibration: Annotated[
        float, make_number_type("a number above 0 and below 1", lambda number: 0 < number < 1)
    ] = ReadoutCorrection.calibration,
) -> ReadoutCorrection:
    """Invert each qubit's readout matrix, which is measured with the fraction `calibration` of the shots."""
    return ReadoutCorrection(calibration)


@register_value("zne", MITIGATION)
def make_zero_noise_extrapolation(
    call: CallSite, scales: Numbers = ZeroNoiseExtrapolation.scales, degree: Counting | None = None
) -> ZeroNoiseExtrapolation:
    """Multiply the gate noise by each of the odd `scales` by folding, and extrapolate the outputs to zero noise.

    The fit is a polynomial of `degree`, which by default passes through every point.
    """
    try:
        return ZeroNoiseExtrapolation(tuple(int(scale) if scale % 1 == 0 else scale for scale in scales), degree)  # type: ignore[misc]
    except SpecError as error:
        raise SpecError(replace(error.diagnostics[0], span=call.span)) from None
