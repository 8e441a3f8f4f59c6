"""The devices that evaluate a circuit with shots, noise or truncation, in place of exact simulation."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from qtlc.diagnostics import Diagnostic, Span, SpecError
from qtlc.ir.channels import create_channel, embed_channels
from qtlc.ir.circuit import ChannelKind, Circuit, Operation, list_gate_names
from qtlc.ir.deferral import deferred
from qtlc.ir.gates import GATES
from qtlc.ir.mitigation import (
    MitigationMethod,
    ReadoutCorrection,
    ZeroNoiseExtrapolation,
    check_readout_invertible,
    find_method,
    normalize_mitigation,
    plan_mitigation,
)
from qtlc.ir.preparation import decompose_preparation
from qtlc.ir.records import declare_added, declare_unhashed, record
from qtlc.ir.rewriting import decompose_to_cx, invert_operations
from qtlc.ir.thermal import expand_thermal_relaxation

GATE_SIZES = {"one_qubit": 1, "two_qubit": 2}
DEFAULT_WINDOW = 4
MAX_OPTIMIZATION_LEVEL = 3
MAX_NOISY_PREPARATION_QUBITS = 10
_COUPLING_EXAMPLE = "such as [[0, 1], [1, 2]]"


@record("Channel")
class Channel:
    """A noise channel that a `Simulator` applies after gates, including those inside blocks.

    Attributes:
        gate: The name of the gate that the channel follows, such as `"cx"`. `"one_qubit"` and `"two_qubit"` select all
            gates of that size.
        kind: `"depolarizing"` replaces the gate's qubits, jointly, by the maximally mixed state. The other kinds act on
            each of its qubits independently: `"amplitude_damping"` relaxes it to 0, `"dephasing"` applies Z and
            `"bit_flip"` applies X.
        probability: The probability of that error.

    Examples:
        >>> Channel("two_qubit", "depolarizing", 0.01).applies_to("cx")
        True
    """

    gate: str
    kind: ChannelKind
    probability: float

    @staticmethod
    def create_thermal_relaxation(gate: str, t1: float, t2: float, duration: float) -> tuple[Channel, ...]:
        """Express thermal relaxation as channels, as a spec's `thermal_relaxation` does.

        Args:
            gate: The gate that the channels follow.
            t1: The relaxation time.
            t2: The coherence time, which is at most twice `t1`.
            duration: The gate's duration, in the same unit.

        Returns:
            An amplitude-damping channel and a dephasing channel.

        Raises:
            SpecError: If no qubit can have these times.
        """
        return tuple(Channel(gate, *part) for part in expand_thermal_relaxation(t1, t2, duration))

    def applies_to(self, gate: str) -> bool:
        """Decide whether the channel follows a gate.

        Args:
            gate: The name of a built-in gate.

        Returns:
            Whether the channel names that gate or its size.
        """
        return self.gate == gate or GATE_SIZES.get(self.gate) == GATES[gate].num_wires

    def create_operation(self, operation: Operation) -> Operation | None:
        """Apply the channel after one operation.

        Args:
            operation: A built-in gate or a reset.

        Returns:
            The channel as an operation on its qubits, or None if it does not follow `operation`.
        """
        if isinstance(operation.gate, str) and self.applies_to(operation.gate):
            return create_channel(self.kind, self.probability, operation.wires)
        return None


@record("QubitChannel")
class QubitChannel(Channel):
    """A channel of a device's calibration, which follows `gate` only on certain qubits.

    `gate` may also be `"reset"`, or `"measure"` for a readout error of the kind `"bit_flip"`.

    Attributes:
        gate_qubits: The qubits of the gate, in order.
        qubits: The qubits that the channel acts on.
    """

    gate_qubits: tuple[int, ...]
    qubits: tuple[int, ...]

    def create_operation(self, operation: Operation) -> Operation | None:
        if operation.wires == self.gate_qubits and operation.name == self.gate:
            return create_channel(self.kind, self.probability, self.qubits)
        return None


@record("Simulator")
class Simulator:
    """A simulator with optional shots, noise, readout error or truncation. Pass it as `run_on=`.

    Attributes:
        shots: The number of shots for each measured circuit, or None for exact expectation values.
        noise: The noise channels.
        readout: The probability that a measured bit flips.
        compiled: Whether the circuit is decomposed into `cx` and one-qubit gates before the noise is applied.
        window: The window size of the truncated simulation of wide circuits, or None for no truncation.
        mitigation: The error mitigation, whose circuits share `shots`: a list of `ReadoutCorrection` and
            `ZeroNoiseExtrapolation`, or text such as `"readout, zne(scales=[1, 3, 5])"`.
        calibration: A `NamedDevice` or its name. Circuits are then compiled for that device, and its calibrated gate
            errors, relaxation and readout errors replace `noise` and `readout`.
        span: Its location in the spec.

    Raises:
        SpecError: If `window` is not None or an integer of at least 2, `mitigation` is invalid or needs more shots,
            or `calibration` conflicts with another argument.

    Examples:
        >>> device = Simulator(shots=1000, noise=(Channel("cx", "depolarizing", 0.01),), readout=0.02)
        >>> device.is_ideal, device.remove_shots().shots
        (False, None)
    """

    shots: int | None = None
    noise: tuple[Channel, ...] = ()
    readout: float = 0.0
    compiled: bool = False
    window: int | None = None
    mitigation: tuple[MitigationMethod, ...] = declare_added(default=())
    calibration: NamedDevice | None = declare_added(default=None)
    span: Span | None = declare_unhashed(default=None)

    def __post_init__(self) -> None:
        if self.window is not None and (not isinstance(self.window, int) or self.window < 2):
            raise SpecError(Diagnostic(f"a window is a whole number from 2 up, not {self.window}", self.span))
        _normalize_mitigation_field(self)
        if self.calibration is not None:
            self._normalize_calibration(self.calibration)

    def _normalize_calibration(self, calibration: object) -> None:
        """Store `calibration` as a `NamedDevice`, and raise `SpecError` if a setting would be ignored."""
        device = NamedDevice(calibration) if isinstance(calibration, str) else calibration
        if not isinstance(device, NamedDevice):
            hint = 'write `calibration="fake_fez"`, or `calibration=device("fake_fez", optimization_level=1)`'
            raise SpecError(Diagnostic("`calibration` takes a named device", self.span, hint))
        if self.noise or self.readout or self.compiled or self.window:
            message = "`calibration` cannot be combined with `noise`, `readout`, `compiled` or `window`"
            raise SpecError(Diagnostic(message, self.span, "the calibration determines the gates and their noise"))
        if device.shots != NamedDevice.shots or device.mitigation or not device.noisy:
            message = "`shots`, `mitigation` and `noisy` have no effect on the device in `calibration`"
            raise SpecError(Diagnostic(message, self.span, "give `shots` and `mitigation` to the simulator"))
        object.__setattr__(self, "calibration", device)

    @property
    def is_ideal(self) -> bool:
        """Whether its results are exact: it has no shots, noise, readout error, truncation or mitigation."""
        return not (self.shots or self.noise or self.readout or self.window or self.mitigation or self.calibration)

    def remove_shots(self) -> Simulator:
        """Remove the sampling noise.

        Returns:
            A copy of the simulator that gives expectation values.
        """
        return replace(self, shots=None)

    def lower_circuit(self, circuit: Circuit) -> Circuit:
        """Rewrite a circuit as this simulator runs it.

        Args:
            circuit: Any circuit.

        Returns:
            A circuit that measures only at its end. Its noise is either in its channel operations, or in the result of
            `resolve_noise`.

        Raises:
            SpecError: If a noisy state preparation has over 10 qubits.
        """
        has_errors = bool(self.noise or self.readout)
        if circuit.is_dynamic and not has_errors:
            deferred_circuit = deferred(circuit)
            if self._prefers_deferral(circuit, deferred_circuit.num_qubits):
                circuit = deferred_circuit
        circuit = self.decompose_circuit(circuit)
        if not (circuit.is_dynamic or any(isinstance(channel, QubitChannel) for channel in self.noise)):
            return circuit
        readout_errors = {channel.qubits[0]: channel.probability for channel in self._list_readout_channels()}
        circuit = embed_channels(circuit, self._list_channel_operations if self.noise else None, self.get_readout_error)
        # Depolarizing a qubit with probability 2p flips its outcome with probability p in every measurement basis.
        final_errors = (create_channel("depolarizing", 2 * error, (qubit,)) for qubit, error in readout_errors.items())
        return replace(circuit, operations=(*circuit.operations, *final_errors))

    def decompose_circuit(self, circuit: Circuit) -> Circuit:
        """Apply the decompositions that `compiled` requests.

        Args:
            circuit: Any circuit.

        Returns:
            A circuit that consists of the gates that the noise follows.

        Raises:
            SpecError: If a noisy state preparation has over 10 qubits.
        """
        if self.should_decompose_preparation(circuit):
            check_preparation_width(circuit)
            circuit = decompose_preparation(circuit)
        return replace(circuit, operations=decompose_to_cx(circuit.operations)) if self.compiled else circuit

    def get_readout_error(self, qubit: int) -> float:
        """Look up a readout error.

        Args:
            qubit: A qubit of the circuit before lowering.

        Returns:
            The probability that a measurement of it reports the wrong bit.
        """
        errors = (channel.probability for channel in self._list_readout_channels() if channel.qubits == (qubit,))
        return next(errors, self.readout)

    def check_mitigation(self, circuit: Circuit) -> None:
        """Check that the mitigation can work on a circuit.

        Args:
            circuit: The result of `decompose_circuit`.

        Raises:
            SpecError: If a readout matrix is singular, or folding would not multiply a gate's noise by the scale.
        """
        if find_method(self.mitigation, ReadoutCorrection):
            calibration_shots = plan_mitigation(self.mitigation, self.shots).calibration_shots if self.shots else None
            for qubit in {qubit for observable in circuit.observables for qubit in observable.qubits}:
                check_readout_invertible(self.get_readout_error(qubit), calibration_shots, self.span)
        if find_method(self.mitigation, ZeroNoiseExtrapolation):
            for name in list_gate_names([circuit]):
                self._check_inverse_noise(name)

    def _check_inverse_noise(self, name: str) -> None:
        """Raise `SpecError` unless the inverse of the gate `name` is followed by the same channels as that gate."""
        gate = Operation(name, tuple(range(GATES[name].num_wires)), (0.0,) * GATES[name].num_angles)
        (inverse,) = invert_operations([gate])
        noise = [channel for channel in self.noise if not isinstance(channel, QubitChannel)]

        def list_errors(operation: Operation) -> list[tuple[ChannelKind, float]]:
            names = [inner.name for inner in operation.iter_gates()]
            return [(c.kind, c.probability) for inner_name in names for c in noise if c.applies_to(inner_name)]

        if list_errors(gate) != list_errors(inverse):
            message = f"`zne` folds `{name}` with its inverse, which has different noise"
            is_gate = isinstance(inverse.gate, str)
            hint = f"give `{inverse.name}` the same channels as `{name}`" if is_gate else "add `compiled=true`"
            raise SpecError(Diagnostic(message, self.span, hint))

    def _prefers_deferral(self, circuit: Circuit, deferred_qubit_count: int) -> bool:
        """Return whether the deferred circuit's state vector is no larger than the density matrix of `circuit`."""
        if self.window:  # an additional qubit would be at the end of the chain, far from the qubits that it meets
            return deferred_qubit_count == circuit.num_qubits
        has_wide_amplitudes = circuit.amplitudes and len(circuit.amplitudes.qubits) > MAX_NOISY_PREPARATION_QUBITS
        return bool(has_wide_amplitudes) or deferred_qubit_count <= 2 * circuit.num_qubits

    def _list_channel_operations(self, operation: Operation) -> list[Operation]:
        return [applied for channel in self.noise if (applied := channel.create_operation(operation))]

    def _list_readout_channels(self) -> list[QubitChannel]:
        return [channel for channel in self.noise if isinstance(channel, QubitChannel) and channel.gate == "measure"]

    def should_decompose_preparation(self, circuit: Circuit) -> bool:
        """Decide whether `lower_circuit` replaces an amplitude encoding by gates.

        Args:
            circuit: The circuit before lowering.

        Returns:
            True if it does. The lowered circuit's inputs are then the angles of those gates.
        """
        return bool(self.compiled and self.noise and circuit.reads_amplitudes)

    def resolve_noise(self, circuit: Circuit) -> Simulator:
        """Specialize the noise to one circuit.

        Args:
            circuit: The circuit after lowering.

        Returns:
            A copy of the simulator in which every channel names one gate of `circuit`. It has no channel if `circuit`
            holds its own noise.
        """
        if not self.noise:
            return self
        if circuit.has_channels:
            return replace(self, noise=())
        gate_names = list_gate_names([circuit])
        channels = []
        for channel in self.noise:
            channels += [replace(channel, gate=name) for name in gate_names if channel.applies_to(name)]
        return replace(self, noise=tuple(channels))

    def check_noise(self, circuits: Sequence[Circuit]) -> None:
        """Check that the noise can be simulated and has an effect.

        Args:
            circuits: The circuits that run on this simulator.

        Raises:
            SpecError: If `decompose_circuit` or `check_mitigation` raises it, or no channel applies to any gate.
        """
        if not (self.noise or self.readout):
            return
        circuits = [self.decompose_circuit(circuit) for circuit in circuits]
        for circuit in circuits:
            self.check_mitigation(circuit)
        gate_names = list_gate_names(circuits)
        if self.noise and not any(channel.applies_to(name) for channel in self.noise for name in gate_names):
            noisy_gates = ", ".join(dict.fromkeys(f"`{channel.gate}`" for channel in self.noise))
            message = f"the noise is for {noisy_gates}, and the circuit has no such gate"
            hint = f"its gates are {', '.join(gate_names)}; `two_qubit:` and `one_qubit:` cover all of a size"
            raise SpecError(Diagnostic(message, self.span, hint))


def _normalize_mitigation_field(device: Simulator | NamedDevice) -> None:
    """Convert `device.mitigation` to a tuple of methods, and raise `SpecError` if they need more shots."""
    object.__setattr__(device, "mitigation", normalize_mitigation(device.mitigation, device.span))
    if device.mitigation and device.shots is not None:
        plan_mitigation(device.mitigation, device.shots, device.span)


def check_preparation_width(circuit: Circuit) -> None:
    """Raise `SpecError` if the amplitude encoding of `circuit` has too many qubits for a noisy preparation."""
    assert circuit.amplitudes is not None
    qubit_count = len(circuit.amplitudes.qubits)
    if qubit_count > MAX_NOISY_PREPARATION_QUBITS:
        message = f"noisy state preparation is limited to {MAX_NOISY_PREPARATION_QUBITS} qubits, not {qubit_count}"
        raise SpecError(Diagnostic(message, circuit.span, "encode fewer amplitudes, or encode angles"))


@record("NamedDevice")
class NamedDevice:
    """A local emulation of a vendor's machine, with its compiler and noise model. Pass it as `run_on=`.

    A named device gives no gradients.

    Attributes:
        name: The machine's name, as in a spec's `device("H2-1")`.
        shots: The number of shots for each measured circuit.
        noisy: Whether the machine's noise is simulated.
        coupling: The connected pairs of qubits, for a device that the user describes.
        optimization_level: The level of the vendor's compiler. Level 0 keeps every gate.
        mitigation: The error mitigation, as for `Simulator`.
        span: Its location in the spec.

    Examples:
        >>> NamedDevice("H2-1", shots=500).noisy
        True
    """

    name: str
    shots: int = 1000
    noisy: bool = True
    coupling: tuple[tuple[int, int], ...] = ()
    optimization_level: int = 2
    mitigation: tuple[MitigationMethod, ...] = declare_added(default=())
    span: Span | None = declare_unhashed(default=None)

    def __post_init__(self) -> None:
        _normalize_mitigation_field(self)

    @property
    def is_fake(self) -> bool:
        """Whether it names one of IBM's fake back ends."""
        return self.name.startswith("fake_") and not self.coupling

    @property
    def is_helios(self) -> bool:
        """Whether it names one of Quantinuum's Helios machines."""
        return self.name.startswith("Helios")


def create_named_device(
    name: str | None, shots: int, noisy: bool, coupling: Sequence[Sequence[int]] = (), span: Span | None = None
) -> NamedDevice:
    """Create a device from either a `name` or a `coupling` map. The other parameters are those of `NamedDevice`.

    Raises:
        SpecError: If both or neither are given, or `coupling` is not a connected graph on qubits numbered from 0.
    """
    if (name is None) == (not coupling):
        raise SpecError(Diagnostic("a device has a name or a coupling map", span, "give one of the two"))
    for pair in coupling:
        if len(pair) != 2 or pair[0] == pair[1] or any(qubit % 1 or qubit < 0 for qubit in pair):
            hint = f"give pairs, {_COUPLING_EXAMPLE}"
            raise SpecError(Diagnostic(f"{list(pair)} is not a pair of qubits", span, hint))
    pairs = tuple(sorted({(int(min(pair)), int(max(pair))) for pair in coupling}))
    disconnected_qubit = _find_disconnected_qubit(pairs)
    if disconnected_qubit is not None:
        message = f"the coupling map does not join qubit {disconnected_qubit} to qubit 0"
        raise SpecError(Diagnostic(message, span, f"number the qubits from 0, and join them all, {_COUPLING_EXAMPLE}"))
    return NamedDevice(name or "your coupling map", shots, noisy, pairs, span=span)


def _find_disconnected_qubit(pairs: Sequence[tuple[int, int]]) -> int | None:
    """Return the lowest qubit that `pairs` do not connect to qubit 0, among those up to the highest that they name."""
    neighbors: defaultdict[int, set[int]] = defaultdict(set)
    for first, second in pairs:
        neighbors[first].add(second)
        neighbors[second].add(first)
    reached = {0}
    pending = [0]
    while pending:
        new_qubits = neighbors[pending.pop()] - reached
        reached |= new_qubits
        pending += new_qubits
    return next((qubit for qubit in range(max(neighbors) + 1) if qubit not in reached), None)


Device = Simulator | NamedDevice


def get_truncation_window(device: Device | None) -> int | None:
    """Return the window size of `device`, or None unless it is a `truncated` simulator."""
    return device.window if isinstance(device, Simulator) else None


def select_coarsest_truncation(*devices: Device | None) -> Simulator | None:
    """Return the first `truncated` simulator with the smallest window among `devices`, or None if there is none."""
    truncated = [device for device in devices if isinstance(device, Simulator) and device.window]
    return min(truncated, key=lambda device: device.window or 0, default=None)
