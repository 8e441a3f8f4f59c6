"""Lower a circuit to factors: small matrices that a whole batch shares, and rotations by per-sample angles."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from qtlc.analysis.variables import VariableTable
from qtlc.ir.circuit import ChannelBlock, Operation
from qtlc.ir.devices import Channel
from qtlc.ir.gates import GATES


class PauliRotation(NamedTuple):
    """The rotation exp(-i θ word / 2), where θ is `scale`, multiplied by `variable` if that is not None."""

    word: str
    scale: float
    variable: int | None = None


class NoiseChannel(NamedTuple):
    """A noise channel on the wires where `word` is N. If `word` has a C, it acts only where that wire is 1."""

    word: str
    kind: str
    probability: float
    form: Literal["plain", "transposed", "inverse"] = "plain"  # of its transfer matrix

    @property
    def is_reset(self) -> bool:
        """Whether it unconditionally replaces the state of its wires by 0."""
        return self.kind == "amplitude_damping" and self.probability == 1 and "C" not in self.word


OperationSequence = tuple[PauliRotation | NoiseChannel, ...]


class Matrix(NamedTuple):
    """The product of a sequence of operations, as a function of shared variables.

    The `variable` of each rotation in `sequence` is an index into `variables`, which holds `VariableTable` columns.
    """

    sequence: OperationSequence
    variables: tuple[int, ...]


class InputAngle(NamedTuple):
    """An angle that equals `scale` times the per-sample variable in `column`."""

    column: int
    scale: float


class SharedFactor(NamedTuple):
    """A matrix on `wires` that is the same for every sample of a batch."""

    wires: tuple[int, ...]
    matrix: Matrix


class SampleFactor(NamedTuple):
    """A rotation about the Pauli word `word` on `wires`, by an angle that differs between samples."""

    wires: tuple[int, ...]
    word: str
    input_angle: InputAngle


Factor = SharedFactor | SampleFactor


def lower_gates(gates: Iterable[Operation], table: VariableTable, noise: tuple[Channel, ...] = ()) -> list[Factor]:
    """Lower primitive gates to factors.

    Args:
        gates: Gates from the gate table and channels, of a circuit without ensembles.
        table: Numbers the variables; it gains an entry for each new non-affine angle expression.
        noise: Channels, each applied after the gates that it names.
    """
    return [factor for gate in gates for factor in _lower_gate(gate, table, noise)]


def _lower_gate(gate: Operation, table: VariableTable, noise: tuple[Channel, ...]) -> Iterator[Factor]:
    if isinstance(block := gate.gate, ChannelBlock):
        word = ("C" if block.is_controlled else "").ljust(len(gate.wires), "N")
        yield create_shared_factor(gate.wires, [NoiseChannel(word, block.kind, block.probability)])
        return
    angles = [table.decompose_angle(angle) for angle in gate.angles]
    operations: list[PauliRotation | NoiseChannel] = []
    for rotation in GATES[gate.name].rotations:
        scale, variable, offset = (0.0, None, 1.0) if rotation.angle is None else angles[rotation.angle]
        if offset:
            operations.append(PauliRotation(rotation.word, rotation.scale * offset))
        if variable is None or not scale:
            continue
        if not variable.per_sample:
            operations.append(PauliRotation(rotation.word, rotation.scale * scale, variable.column))
            continue
        if operations:
            yield create_shared_factor(gate.wires, operations)
            operations = []
        wires = tuple(wire for wire, pauli in zip(gate.wires, rotation.word, strict=True) if pauli != "I")
        yield SampleFactor(wires, rotation.word.replace("I", ""), InputAngle(variable.column, rotation.scale * scale))
    operations += [NoiseChannel("N" * len(gate.wires), c.kind, c.probability) for c in noise if c.gate == gate.name]
    if operations:
        yield create_shared_factor(gate.wires, operations)


def create_shared_factor(wires: tuple[int, ...], operations: Iterable[PauliRotation | NoiseChannel]) -> SharedFactor:
    """Return the factor that applies `operations` on `wires`.

    Variables are renumbered from 0, so that blocks that differ only in their weights have equal sequences.
    """
    local_indices: dict[int, int] = {}
    sequence = tuple(
        PauliRotation(operation.word, operation.scale, local_indices.setdefault(operation.variable, len(local_indices)))
        if isinstance(operation, PauliRotation) and operation.variable is not None
        else operation
        for operation in operations
    )
    return SharedFactor(wires, Matrix(sequence, tuple(local_indices)))


def transpose_sequence(sequence: OperationSequence) -> OperationSequence:
    """Return the transpose of `sequence` in the Pauli basis, which propagates an observable backwards."""
    return tuple(
        operation._replace(form="transposed")
        if isinstance(operation, NoiseChannel)
        else operation._replace(scale=-operation.scale)
        for operation in reversed(sequence)
    )


def invert_noise(sequence: OperationSequence) -> OperationSequence:
    """Return `sequence` with each noise channel inverted.

    If `sequence` is noiseless or comes from `transpose_sequence`, the transpose of the result is its inverse.
    """
    return tuple(
        operation._replace(form="inverse") if isinstance(operation, NoiseChannel) else operation
        for operation in sequence
    )


def select_light_cone(factors: list[Factor], qubits: Iterable[int]) -> list[Factor]:
    """Return the factors that can influence a measurement of `qubits`, in their original order."""
    reached_qubits = set(qubits)
    cone = []
    for factor in reversed(factors):
        if not reached_qubits.isdisjoint(factor.wires):
            reached_qubits.update(factor.wires)
            cone.append(factor)
    return cone[::-1]
