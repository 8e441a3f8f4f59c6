"""Recovers loops from an unrolled circuit, so that the generated source is compact and readable."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from qtlc.ir.angles import Angle, Arithmetic, FunctionCall, Variable, iter_variables
from qtlc.ir.circuit import Operation

_MAX_BODY_LENGTH = 6


@dataclass(frozen=True)
class GateLoop:
    """A sequence of operations that repeats on different qubits.

    Attributes:
        body: The operations of the first iteration. Their wires are indices into an edge.
        edges: The qubits of each iteration.
        strides: The amount by which each variable's index increases in each iteration.
    """

    body: list[Operation]
    edges: list[tuple[int, ...]]
    strides: dict[Variable, int]


def find_loops(operations: Sequence[Operation]) -> Iterator[GateLoop]:
    """Partition `operations` into consecutive loops. An operation that does not repeat is a loop of one iteration."""
    # Operations can be iterations of one statement only if their names and constant angles are equal.
    keys = [
        (operation.name, [angle for angle in operation.angles if isinstance(angle, float)]) for operation in operations
    ]
    start = 0
    while start < len(operations):
        repeated_lengths = (
            length
            for length in range(2, _MAX_BODY_LENGTH + 1)
            if keys[start : start + length] == keys[start + length : start + 2 * length]
        )
        candidates = (_match_loop(operations, start, length) for length in (1, *repeated_lengths))
        best = max(candidates, key=lambda loop: len(loop.body) * (len(loop.edges) - 1))
        start += len(best.body) * len(best.edges)
        yield best if len(best.edges) > 1 else replace(best, strides={})


def _match_loop(operations: Sequence[Operation], start: int, body_length: int) -> GateLoop:
    """Return the longest loop that starts at index `start` and has `body_length` operations in its body."""
    iterations = (
        _normalize_wires(operations[index : index + body_length])
        for index in range(start, len(operations), body_length)
    )
    body, edge = next(iterations)
    loop = GateLoop(body, [edge], {})
    for next_body, edge in iterations:
        if len(loop.edges) == 1:
            pairs = zip(_iterate_variables(body), _iterate_variables(next_body), strict=False)
            loop.strides.update(
                {first: second.index - first.index for first, second in pairs if second.index > first.index}
            )
        if next_body != [
            replace(operation, angles=tuple(_advance_angle(angle, loop) for angle in operation.angles))
            for operation in body
        ]:
            break
        loop.edges.append(edge)
    return loop


def _normalize_wires(operations: Sequence[Operation]) -> tuple[list[Operation], tuple[int, ...]]:
    """Renumber the wires of `operations` from 0 in order of first use, and also return the original qubits."""
    edge = tuple(dict.fromkeys(int(wire) for operation in operations for wire in operation.wires))
    return [replace(operation, wires=tuple(map(edge.index, operation.wires))) for operation in operations], edge


def _iterate_variables(operations: list[Operation]) -> Iterator[Variable]:
    return (variable for operation in operations for angle in operation.angles for variable in iter_variables(angle))


def _advance_angle(angle: Angle, loop: GateLoop) -> Angle:
    """Return the value that `angle`, from the body of `loop`, would have in the loop's next iteration."""
    match angle:
        case float():
            return angle
        case FunctionCall(function, argument):
            return FunctionCall(function, _advance_angle(argument, loop))
        case Arithmetic(symbol, left, right):
            return Arithmetic(symbol, _advance_angle(left, loop), _advance_angle(right, loop))
    return type(angle)(angle.index + len(loop.edges) * loop.strides.get(angle, 0))
