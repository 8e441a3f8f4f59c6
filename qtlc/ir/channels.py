"""Rewrites a circuit so that its measurements, resets and noise are explicit channels between unitary gates.

Unlike deferral, this adds no qubit for each reset or measurement, and it can apply noise in one branch only.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

from qtlc.ir.circuit import ChannelBlock, ChannelKind, Circuit, Conditional, Operation, Reset
from qtlc.ir.deferral import add_control

type GateNoise = Callable[[Operation], Iterable[Operation]]
"""Returns the channel operations that follow a gate or a reset."""


def create_channel(kind: ChannelKind, probability: float, wires: tuple[int, ...]) -> Operation:
    """Return the operation that applies the channel `kind` with `probability` to `wires`."""
    wire_names = tuple(f"q{index}" for index in range(len(wires)))
    return Operation(ChannelBlock(kind, wire_names, 0, (), kind, probability), wires)


def embed_channels(
    circuit: Circuit, gate_noise: GateNoise | None, get_readout_error: Callable[[int], float]
) -> Circuit:
    """Return `circuit` as gates and `ChannelBlock` operations that hold all of its noise but the final readout error.

    Args:
        circuit: Any circuit.
        gate_noise: The noise model, or None for ideal gates.
        get_readout_error: Returns the probability that a mid-circuit measurement of a qubit reports the wrong bit.

    Returns:
        A circuit with the same outputs. It has at most one additional wire for each nesting level of `if_measured`,
        which stores an outcome.
    """
    writer = _ChannelWriter(circuit.num_qubits, gate_noise, get_readout_error)
    writer.add_operations(circuit.operations, control=None, free_wire=circuit.num_qubits)
    return replace(circuit, num_qubits=writer.wire_count, operations=tuple(writer.operations))


class _ChannelWriter:
    """Collects the rewritten operations. In each method, `control` is the wire that is 1 if the branch is taken."""

    def __init__(
        self, qubit_count: int, gate_noise: GateNoise | None, get_readout_error: Callable[[int], float]
    ) -> None:
        self.wire_count = qubit_count
        self.operations: list[Operation] = []
        self._gate_noise = gate_noise
        self._get_readout_error = get_readout_error

    def add_operations(self, operations: Iterable[Operation], control: int | None, free_wire: int) -> None:
        """Append `operations`. The wires from `free_wire` on are in the state 0, before and afterwards."""
        for operation in operations:
            gate = operation.gate
            if isinstance(gate, Conditional):
                self._add_conditional(operation, gate.outcome, control, free_wire)
            elif isinstance(gate, Reset):
                self._add_channel(_create_reset(operation.wires[0]), control)
                self._add_noise(operation, control)
            elif isinstance(gate, str):
                self._add_gate(operation, control)
                self._add_noise(operation, control)
            elif control is None and self._gate_noise is None and not operation.has_measurement:
                self.operations.append(operation)  # the engine lowers a repeated block only once
            else:
                self.add_operations(operation.unfold_block(), control, free_wire)

    def _add_conditional(self, conditional: Operation, outcome: int, control: int | None, free_wire: int) -> None:
        qubit = conditional.wires[0]
        readout_error = self._get_readout_error(qubit)
        if control is None and not readout_error and not conditional.acts_on_measured_qubit:
            # The dephased qubit itself stores the outcome.
            flips = [] if outcome else [Operation("x", (qubit,))]
            self.operations += [create_channel("dephasing", 0.5, (qubit,)), *flips]
            self.add_operations(conditional.unfold_block(), qubit, free_wire)
            self.operations += flips
            return
        outcome_wire = free_wire
        self.wire_count = max(self.wire_count, outcome_wire + 1)
        self._add_gate(Operation("cx", (qubit, outcome_wire), span=conditional.span), control)
        if not outcome:
            self._add_gate(Operation("x", (outcome_wire,), span=conditional.span), control)
        if readout_error:
            self._add_channel(create_channel("bit_flip", readout_error, (outcome_wire,)), control)
        self.add_operations(conditional.unfold_block(), outcome_wire, free_wire + 1)
        self.operations.append(_create_reset(outcome_wire))

    def _add_gate(self, gate: Operation, control: int | None) -> None:
        self.operations += [gate] if control is None else add_control(gate, control)

    def _add_noise(self, operation: Operation, control: int | None) -> None:
        for channel in self._gate_noise(operation) if self._gate_noise else ():
            self._add_channel(channel, control)

    def _add_channel(self, channel: Operation, control: int | None) -> None:
        assert isinstance(channel.gate, ChannelBlock)
        if control is not None:
            block = replace(channel.gate, wires=("control", *channel.gate.wires), is_controlled=True)
            channel = Operation(block, (control, *channel.wires))
        self.operations.append(channel)


def _create_reset(wire: int) -> Operation:
    return create_channel("amplitude_damping", 1.0, (wire,))
