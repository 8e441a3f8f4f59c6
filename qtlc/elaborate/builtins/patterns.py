"""The patterns on which `apply` repeats a gate. A pattern lists edges, which are tuples of indices into `live`."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Annotated, NamedTuple

from qtlc.diagnostics import Diagnostic, format_count
from qtlc.elaborate.argument_types import convert_object, make_list_type
from qtlc.elaborate.calls import CallSite
from qtlc.elaborate.errors import DependentError, SemanticError
from qtlc.elaborate.registry import BuiltinCategory, register_value
from qtlc.elaborate.values import ListValue, Value, ValueType
from qtlc.ir.base.arguments import ArgumentType, ArgumentTypeError, Counting, Flag, make_integer_type

PATTERNS = BuiltinCategory("Patterns", ValueType.PATTERN)
_EDGE_TYPE = make_list_type(make_integer_type(0), "indices")

Edge = tuple[int, ...]


class EdgePattern(NamedTuple):
    """A rule that lists the edges for any number of live qubits.

    Attributes:
        edge_size: The number of qubits in each edge, or None for an explicit list that has no edges.
        list_edges: A function from the number of live qubits to the edges.
        pooled_indices: The indices, within each edge, of the qubits that `pool` discards.
    """

    edge_size: int | None
    list_edges: Callable[[int], Sequence[Edge]]
    pooled_indices: tuple[int, ...] = (0,)


@register_value("each", PATTERNS)
def make_each_pattern() -> EdgePattern:
    """Select each live qubit separately: (0), (1), ..."""
    return EdgePattern(1, lambda qubit_count: [(index,) for index in range(qubit_count)])


@register_value("pairs", PATTERNS)
def make_pairs_pattern() -> EdgePattern:
    """Select disjoint pairs of neighbours: (0,1), (2,3), ..."""
    return EdgePattern(2, lambda qubit_count: _list_adjacent_pairs(qubit_count, step=2))


@register_value("triples", PATTERNS)
def make_triples_pattern() -> EdgePattern:
    """Select disjoint triples of neighbours: (0,1,2), (3,4,5), ... `pool` keeps the middle qubit of each."""

    def list_edges(qubit_count: int) -> list[Edge]:
        return [(index, index + 1, index + 2) for index in range(0, qubit_count - 2, 3)]

    return EdgePattern(3, list_edges, pooled_indices=(0, 2))


@register_value("chain", PATTERNS)
def make_chain_pattern() -> EdgePattern:
    """Select every pair of neighbours, without wrapping around: (0,1), (1,2), ..."""
    return EdgePattern(2, _list_adjacent_pairs)


@register_value("reverse_chain", PATTERNS)
def make_reverse_chain_pattern() -> EdgePattern:
    """Select the pairs of `chain` in reverse order, like Qiskit's `reverse_linear`: ..., (1,2), (0,1)."""
    return EdgePattern(2, lambda qubit_count: _list_adjacent_pairs(qubit_count)[::-1])


@register_value("ring", PATTERNS)
def make_ring_pattern(stride: Counting = 1) -> EdgePattern:
    """Select (i, (i + `stride`) mod k) for each of the k live qubits, omitting self-loops and repeated pairs."""

    def list_edges(qubit_count: int) -> list[Edge]:
        edges_by_pair: dict[frozenset[int], Edge] = {}
        for index in range(qubit_count):
            edge = (index, (index + stride) % qubit_count)
            if edge[0] != edge[1]:
                edges_by_pair.setdefault(frozenset(edge), edge)
        return list(edges_by_pair.values())

    return EdgePattern(2, list_edges)


@register_value("brick", PATTERNS)
def make_brick_pattern(closed: Flag = True) -> EdgePattern:
    """Select (0,1), (2,3), ... and then (1,2), (3,4), ..., in a brickwork layout.

    If `closed` is true and there are k > 2 live qubits, the last edge is (0,k-1).
    """

    def list_edges(qubit_count: int) -> list[Edge]:
        edges = _list_adjacent_pairs(qubit_count, step=2) + _list_adjacent_pairs(qubit_count, start=1, step=2)
        if closed and qubit_count > 2:
            edges.append((0, qubit_count - 1))
        return edges

    return EdgePattern(2, list_edges)


@register_value("all_pairs", PATTERNS)
def make_all_pairs_pattern() -> EdgePattern:
    """Select every pair (i, j) with i < j."""
    return EdgePattern(2, lambda qubit_count: list(combinations(range(qubit_count), 2)))


def _list_adjacent_pairs(qubit_count: int, start: int = 0, step: int = 1) -> list[Edge]:
    return [(index, index + 1) for index in range(start, qubit_count - 1, step)]


def _convert_pattern(value: Value, call: CallSite) -> EdgePattern:
    """Convert a built-in pattern or an explicit list of edges."""
    if not isinstance(value, ListValue):
        return convert_object(value, ValueType.PATTERN, call)
    edges = [_EDGE_TYPE.convert(edge, call) for edge in value.values]
    span = call.argument_span
    if len({len(edge) for edge in edges}) > 1:
        raise ArgumentTypeError("every edge must have the same number of indices")

    def list_edges(qubit_count: int) -> list[Edge]:
        max_index = max((index for edge in edges for index in edge), default=-1)
        if max_index >= qubit_count:
            message = f"there is no index {max_index} among {format_count(qubit_count, 'live qubit')}"
            raise DependentError(message, span, "the edges of a pattern are indices into `live`, from 0")
        return edges

    return EdgePattern(len(edges[0]) if edges else None, list_edges)


PatternArgument = Annotated[EdgePattern, ArgumentType("a pattern or a list of edges", _convert_pattern)]


def resolve_edges(
    call: CallSite, gate_name: str, num_wires: int, pattern: EdgePattern, live_qubits: Sequence[int]
) -> list[Edge]:
    """Return the edges of `pattern` on `live_qubits`, as tuples of qubit numbers. Record a warning if there are none.

    Raises:
        SemanticError: If the edges do not have `num_wires` qubits, which is the size of the gate `gate_name`.
    """
    if pattern.edge_size not in (num_wires, None):
        gate_size = format_count(num_wires, "qubit")
        message = f"`{gate_name}` acts on {gate_size}, and this pattern's edges have {pattern.edge_size}"
        raise SemanticError(message, call.get_argument_span("on"), f"write {_suggest_pattern(num_wires)}")
    qubit_count = len(live_qubits)
    edges = pattern.list_edges(qubit_count)
    # A part of the standard library is also meant for circuits that are narrower than its entangling gates.
    if not edges and not (call.interpreter.library_call_span and qubit_count < num_wires):
        message = f"this applies no `{gate_name}`: its pattern has no edge on {format_count(qubit_count, 'live qubit')}"
        hint = "choose another pattern or stride, or put the statement under `if len(live) > ...`"
        call.interpreter.builder.findings.append(Diagnostic(message, call.span, hint, "warning", "empty_pattern"))
    call.interpreter.budget.add_steps(qubit_count // 8, call.span)
    if not live_qubits or live_qubits[-1] == qubit_count - 1:  # Each index equals its qubit number.
        return list(edges)
    return [tuple(live_qubits[index] for index in edge) for edge in edges]


def _suggest_pattern(num_wires: int) -> str:
    if num_wires == 1:
        return "`on=each`"
    if num_wires == 2:
        return "`on=chain`, `on=ring` or edges such as `on=[[0, 1]]`"
    if num_wires == 3:
        return "`on=triples` or edges such as `on=[[0, 1, 2]]`"
    return f"edges such as `on=[{list(range(min(num_wires, 9)))}]`"
