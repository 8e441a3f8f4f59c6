"""Gate fusion: merge a circuit's factors as far as possible without making any factor wider."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from qtlc.analysis.factors import (
    Factor,
    Matrix,
    NoiseChannel,
    PauliRotation,
    SampleFactor,
    SharedFactor,
    create_shared_factor,
    lower_gates,
)
from qtlc.analysis.variables import AngleSlot, VariableTable
from qtlc.ir.angles import Weight
from qtlc.ir.circuit import Block, Circuit, Operation
from qtlc.ir.devices import Channel


def fuse_circuit(
    circuit: Circuit, table: VariableTable, noise: tuple[Channel, ...], is_trained: Callable[[AngleSlot], bool]
) -> list[Factor]:
    """Lower a circuit to fused factors.

    Args:
        circuit: A circuit without ensembles.
        table: Numbers the variables; it gains an entry for each new non-affine angle expression.
        noise: Channels, each applied after the gates that it names.
        is_trained: Whether a variable depends on a trainable weight. Frozen and trainable factors are never merged.
    """
    return _fuse_factors(
        (f for operation in circuit.operations for f in _lower_operation(operation, table, noise)), is_trained
    )


def _lower_operation(operation: Operation, table: VariableTable, noise: tuple[Channel, ...]) -> Iterator[Factor]:
    """Yield the factors of `operation`. If all its angles are weights, a cached template is renumbered."""
    weights = [angle.index for angle in operation.angles if isinstance(angle, Weight)]
    has_only_weights = len(weights) == len(operation.angles)
    template = _lower_template(operation.gate, len(operation.wires), len(weights), noise) if has_only_weights else None
    if template is None:
        yield from lower_gates(operation.iter_gates(), table, noise)
    for wires, (sequence, variables) in template or ():
        matrix = Matrix(sequence, tuple(weights[variable] for variable in variables))
        yield SharedFactor(tuple(operation.wires[wire] for wire in wires), matrix)


@lru_cache(maxsize=1024)
def _lower_template(
    gate: str | Block, width: int, num_angles: int, noise: tuple[Channel, ...]
) -> list[SharedFactor] | None:
    """Lower `gate` with wires and weights numbered from 0. Return None if it has non-affine angles."""
    table = VariableTable(num_angles, 0)
    operation = Operation(gate, tuple(range(width)), tuple(map(Weight, range(num_angles))))
    factors = _fuse_factors(lower_gates(operation.iter_gates(), table, noise), lambda _: True)
    return None if table.shared else [factor for factor in factors if isinstance(factor, SharedFactor)]


@dataclass(eq=False)
class _FusionGroup:
    """Consecutive factors that will be merged into one factor on `wires`."""

    wires: tuple[int, ...]
    factors: list[SharedFactor]
    trainability: set[bool]  # the distinct values of `is_trained` among its variables

    def merge_factors(self) -> SharedFactor:
        """Return the product of the group's factors."""
        if len(self.factors) == 1:
            return self.factors[0]
        return create_shared_factor(
            self.wires,
            (
                self._embed_operation(factor, operation)
                for factor in self.factors
                for operation in factor.matrix.sequence
            ),
        )

    def _embed_operation(
        self, factor: SharedFactor, operation: PauliRotation | NoiseChannel
    ) -> PauliRotation | NoiseChannel:
        pauli_by_wire = dict(zip(factor.wires, operation.word, strict=True))
        word = "".join(pauli_by_wire.get(wire, "I") for wire in self.wires)
        if isinstance(operation, NoiseChannel):
            return operation._replace(word=word)
        return PauliRotation(
            word, operation.scale, None if operation.variable is None else factor.matrix.variables[operation.variable]
        )


def _fuse_factors(factors: Iterable[Factor], is_trained: Callable[[AngleSlot], bool]) -> list[Factor]:
    """Merge neighbouring factors where the wires of one include the other's, unless only one is frozen."""
    groups: dict[int, _FusionGroup | SampleFactor] = {}
    last_index_by_wire: dict[int, int] = {}
    for index, factor in enumerate(factors):
        if isinstance(factor, SampleFactor):
            groups[index] = factor
        else:
            group = _FusionGroup(
                factor.wires, [factor], {is_trained(AngleSlot(False, column)) for column in factor.matrix.variables}
            )
            predecessors = list(dict.fromkeys(last_index_by_wire.get(wire, -1) for wire in factor.wires))
            if len(predecessors) == 1 and _try_append(group, groups.get(predecessors[0])):
                continue
            for predecessor in predecessors:
                other = groups.get(predecessor)
                is_covered = other and all(
                    wire in group.wires and last_index_by_wire[wire] == predecessor for wire in other.wires
                )
                if is_covered and isinstance(other, _FusionGroup) and len(other.trainability | group.trainability) < 2:
                    group = _FusionGroup(
                        group.wires, other.factors + group.factors, other.trainability | group.trainability
                    )
                    del groups[predecessor]
            groups[index] = group
        last_index_by_wire.update(dict.fromkeys(factor.wires, index))
    return [entry.merge_factors() if isinstance(entry, _FusionGroup) else entry for entry in groups.values()]


def merge_factor_pair(first: SharedFactor, second: SharedFactor) -> SharedFactor:
    """Return the factor that applies `first` and then `second`, on the union of their wires.

    Possible control wires come first, so that the matrix of a controlled gate is block diagonal.
    """
    control_wires = [
        factor.wires[0] for factor, other in ((second, first), (first, second)) if factor.wires[0] not in other.wires
    ]
    return _FusionGroup(
        tuple(dict.fromkeys((*control_wires, *first.wires, *second.wires))), [first, second], set()
    ).merge_factors()


def _try_append(group: _FusionGroup, predecessor: _FusionGroup | SampleFactor | None) -> bool:
    """Append `group` to `predecessor` unless that mixes frozen and trainable weights. Return whether it did.

    A reset is never appended, because it disconnects its wire only if it is the first operation of a factor.
    """
    first_operation = group.factors[0].matrix.sequence[0]
    if isinstance(first_operation, NoiseChannel) and first_operation.is_reset:
        return False
    if not isinstance(predecessor, _FusionGroup) or len(predecessor.trainability | group.trainability) > 1:
        return False
    predecessor.factors += group.factors
    predecessor.trainability |= group.trainability
    return True
