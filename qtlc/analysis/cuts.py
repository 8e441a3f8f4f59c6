"""Choose the cuts at which the `truncated` simulator rebuilds a wide state from marginals of neighbouring qubits.

The qubits that later gates or measurements still use are the sites of a chain or a ring. The cuts depend only on
the circuit's connectivity.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from qtlc.analysis.factors import Factor
from qtlc.diagnostics import Diagnostic, SpecError
from qtlc.ir.circuit import Circuit, Operation

# The number of sites that one qubit's light cone may cover between two cuts. A cut directly after a pooling layer has
# the smallest error, because a window then covers twice as many original qubits, so such a segment may be longer.
# One brick layer and a pooling layer cover 6 sites; two of each cover 10.
_MAX_CONE_WIDTH = 6
_MAX_POOLED_CONE_WIDTH = 10

MAX_CORRELATION_SPAN = 32  # far beyond every window that can be planned


class Segment(NamedTuple):
    """The factors between two cuts."""

    factors: list[Factor]
    discarded_qubits: set[int]  # no later gate or measurement uses them


def is_ring(circuit: Circuit, window: int) -> bool:
    """Return whether a gate of `circuit` connects the two ends of the chain of qubits.

    Raises:
        SpecError: If the circuit encodes amplitudes, or a gate spans more than `window` neighbouring sites.
    """
    if circuit.reads_amplitudes:
        hint = "encode angles or matrix-product states, or use the exact simulator"
        raise SpecError(
            Diagnostic("`truncated` needs a product state, and `encode amplitude` gives none", circuit.span, hint)
        )
    operations = list(_drop_barriers(circuit.operations))
    last_use = {wire: index for index, operation in enumerate(operations) for wire in operation.wires}
    last_use |= {qubit: len(operations) for observable in circuit.observables for qubit in observable.qubits}
    sites = sorted(last_use)
    is_closed = False
    for index, operation in enumerate(operations):
        pending = [operation]
        for gate in pending:
            site_indices = sorted(bisect_left(sites, wire) for wire in gate.wires)
            if site_indices[-1] - site_indices[0] < window:
                continue
            if find_shortest_arc(site_indices, len(sites))[1] <= window:
                is_closed = True
            elif isinstance(gate.gate, str):
                raise _create_long_range_error(gate, find_shortest_arc(site_indices, len(sites))[1], window)
            else:
                pending += gate.unfold_block()
        for wire in operation.wires:
            if last_use[wire] == index:
                del sites[bisect_left(sites, wire)]
    return is_closed


def _drop_barriers(operations: Iterable[Operation]) -> Iterator[Operation]:
    for operation in operations:
        yield from operation.iter_gates() if operation.has_barrier else [operation]


def _create_long_range_error(gate: Operation, site_count: int, window: int) -> SpecError:
    qubits = " and ".join(map(str, gate.wires))
    message = f"`{gate.name}` on qubits {qubits} spans {site_count} neighbours, and this window holds {window}"
    hint = "`truncated` takes gates between near neighbours on a chain or ring; a qubit counts until its last use"
    return SpecError(Diagnostic(message, gate.span, hint))


def find_shortest_arc(indices: Sequence[int], site_count: int) -> tuple[int, int]:
    """Return the start and length of the shortest arc that covers the sorted `indices`, on a ring of `site_count`."""
    previous_indices = [indices[-1], *indices[:-1]]
    distances = [
        (index - previous) % site_count or site_count for previous, index in zip(previous_indices, indices, strict=True)
    ]
    max_distance = max(distances)
    return indices[distances.index(max_distance)], site_count - max_distance + 1


def split_into_segments(
    factors: Sequence[Factor], measured_qubits: Iterable[int], min_site_count: int, skips_first_cut: bool = True
) -> list[Segment]:
    """Split a circuit's factors at the cuts.

    Args:
        factors: The factors in the light cone of `measured_qubits`.
        measured_qubits: The qubits that the circuit's observables act on.
        min_site_count: No cut is made where fewer sites remain.
        skips_first_cut: Whether the first segment is twice as long. That suits a product state, which costs far less
            to start from than a rebuilt one.

    Returns:
        The segments in order. The last one ends at the measurement and discards no qubit.
    """
    layers = _group_into_layers(factors)
    last_depths = {wire: depth for depth, layer in enumerate(layers) for factor in layer for wire in factor.wires}
    last_depths |= dict.fromkeys(measured_qubits, len(layers))
    qubits_by_last_depth = defaultdict(set)
    for qubit, depth in last_depths.items():
        qubits_by_last_depth[depth].add(qubit)
    segments = []
    start = 0
    site_count = len(last_depths)
    cut_depths = list(_iterate_cut_depths(layers, set(qubits_by_last_depth)))
    for stop in [*(cut_depths[1:] if skips_first_cut else cut_depths), len(layers)]:
        discarded = set().union(*(qubits_by_last_depth[depth] for depth in range(start, stop)))
        if stop == len(layers) or (site_count := site_count - len(discarded)) < min_site_count:
            break
        segments.append(Segment([factor for layer in layers[start:stop] for factor in layer], discarded))
        start = stop
    return [*segments, Segment([factor for layer in layers[start:] for factor in layer], set())]


def compute_correlation_span(segments: Sequence[Segment], sites: Sequence[int], is_closed: bool) -> int:
    """Return the largest number of neighbouring sites whose two ends can be correlated at the cut after any segment.

    The initial state is a product, so two sites are independent unless their backward light cones share a qubit.

    Args:
        segments: The segments that end in a cut.
        sites: The qubits of the chain, in order.
        is_closed: Whether the chain is a ring.

    Returns:
        0 if there are no cuts, and at most `MAX_CORRELATION_SPAN`.
    """
    cones = {site: frozenset([site]) for site in sites}
    span = 0
    for segment in segments:
        for factor in segment.factors:
            cone = frozenset[int]().union(*(cones[wire] for wire in factor.wires))
            cones.update(dict.fromkeys(factor.wires, cone))
        for qubit in segment.discarded_qubits:
            del cones[qubit]
        indices_by_origin = defaultdict(list)
        for index, cone in enumerate(cones.values()):
            for origin in cone:
                indices_by_origin[origin].append(index)
        for indices in indices_by_origin.values():
            span = max(span, find_shortest_arc(indices, len(cones))[1] if is_closed else indices[-1] - indices[0] + 1)
        if span >= MAX_CORRELATION_SPAN:
            return MAX_CORRELATION_SPAN
    return span


def _group_into_layers(factors: Sequence[Factor]) -> list[list[Factor]]:
    """Schedule each multi-qubit factor as early as possible, together with the single-qubit ones before it."""
    layers: dict[int, list[Factor]] = defaultdict(list)
    depths: dict[int, int] = defaultdict(int)
    pending: dict[int, list[Factor]] = defaultdict(list)
    for factor in factors:
        if len(factor.wires) == 1:
            pending[factor.wires[0]].append(factor)
            continue
        depth = max(depths[wire] for wire in factor.wires)
        layers[depth] += [*(single for wire in factor.wires for single in pending.pop(wire, ())), factor]
        depths.update(dict.fromkeys(factor.wires, depth + 1))
    for wire, trailing in pending.items():
        layers[max(0, depths[wire] - 1)] += trailing
    return [layers[depth] for depth in range(len(layers))]


def _iterate_cut_depths(layers: list[list[Factor]], pooling_depths: set[int]) -> Iterator[int]:
    """Yield the layer indices before which to cut, so that light cones stay within the maximum widths."""
    start = 0
    while True:
        cones: dict[int, frozenset[int]] = {}
        unpooled_stop = start + 1
        pooled_stop = None
        for depth in range(start, len(layers)):
            max_width = 0
            for wires in (factor.wires for factor in layers[depth]):
                cone = frozenset[int]().union(*(cones.get(wire, (wire,)) for wire in wires))
                cones.update(dict.fromkeys(wires, cone))
                max_width = max(max_width, len(cone))
            if max_width > _MAX_POOLED_CONE_WIDTH:
                break
            unpooled_stop = depth + 1 if max_width <= _MAX_CONE_WIDTH else unpooled_stop
            pooled_stop = depth + 1 if depth in pooling_depths else pooled_stop
        if (start := pooled_stop or unpooled_stop) >= len(layers):
            return
        yield start
