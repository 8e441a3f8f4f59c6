"""Represent a state by the Boolean cumulants of up to `window` neighbouring sites.

The state's Pauli moments are a sum, over all partitions of the sites into intervals, of the product of the intervals'
cumulants. This reproduces the marginal of every window, and keeps every product of short-range correlations, of any
weight. A cumulant of several sites is zero if its first or last Pauli is I. The cumulant of I on one site is 1.
"""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from qtlc.analysis.pauli_network import InputState, PrunedNetwork
from qtlc.analysis.transfer_tensors import IDENTITY_MASK, PAULI_INDICES
from qtlc.engine.planning.graph import SAMPLE, ContractionGraph, GraphTensor
from qtlc.engine.planning.paths import NetworkShape, find_best_path
from qtlc.engine.planning.pauli_plan import NodeReadout, PauliPlan
from qtlc.engine.planning.pauli_planner import multiply_components
from qtlc.engine.planning.simplify import split_components

ZERO_INDEX = -2
ONE_INDEX = -1
"""Sentinel indices of the cumulants that are always 0 and always 1."""


class Cumulant(NamedTuple):
    """The cumulants of the interval that starts at `first_site`, for the `pauli_indices` of each site."""

    first_site: int
    pauli_indices: tuple[tuple[int, ...], ...]

    def get_entry_indices(self) -> np.ndarray:
        """Return the index of each entry, in row-major order, among the outputs of `plan_cumulants`."""
        words = np.array(list(product(*self.pauli_indices)))
        length = len(self.pauli_indices)
        indices = words @ 4 ** np.arange(length)[::-1] - 1  # shorter words replace those that start with I
        return np.where(words[:, 0] * words[:, -1], indices, ONE_INDEX if length == 1 else ZERO_INDEX)


def plan_cumulants(length: int) -> PauliPlan:
    """Plan the conversion from the moments of `length` sites to the cumulants of the intervals that start at the first.

    The outputs are ordered by increasing interval length. The first Pauli is never I, and the trace is never read, so
    rounding errors in the trace cannot accumulate from cut to cut.
    """
    graph = ContractionGraph(lambda _: True)
    moments = graph.add_row_entries("moments", dict.fromkeys(range(length), 4))
    minus_one = graph.add_constant(-np.ones(()), ())

    def trace_out_others(sites: range) -> GraphTensor:
        tensor = moments
        for site in set(range(length)).difference(sites):
            tensor = tensor.slice_leg(site, slice(1))
        return tensor

    negated_cumulants: list[GraphTensor] = []
    readouts = {}
    for size in range(1, length + 1):
        products = [
            graph.contract(negated_cumulant, trace_out_others(range(cut, size)))
            for cut, negated_cumulant in enumerate(negated_cumulants, 1)
        ]
        negated_cumulant = graph.contract(
            graph.add_sum([trace_out_others(range(size)).slice_leg(0, slice(1, 4)), *products]), minus_one
        )
        entries = np.arange(negated_cumulant.size)
        readouts[negated_cumulant.view.node] = NodeReadout(
            entries, 4 ** (size - 1) - 1 + entries, -np.ones(negated_cumulant.size)
        )
        negated_cumulants.append(negated_cumulant)
    return PauliPlan(readouts, 4**length - 1, 4**length, {moments.view.node: 0})


class _LocatedTensor(NamedTuple):
    """A tensor, with the first and last site in its light cone."""

    tensor: GraphTensor
    first_site: int
    last_site: int


class CumulantExpansion:
    """Contracts a pruned network whose input state is given by cumulants.

    The chain is swept from both ends, so the sum over partitions costs one term for each site and interval length.
    """

    def __init__(self, graph: ContractionGraph, pruned: PrunedNetwork, window: int, is_ring: bool) -> None:
        self._graph = graph
        self._window = window
        self._is_ring = is_ring
        state = next(
            (source_slice for source_slice in pruned.slices if isinstance(source_slice.source, InputState)), None
        )
        self._masks = state.masks if state else ()
        open_sites = [site for site, mask in enumerate(self._masks) if len(PAULI_INDICES[mask]) > 1]
        self._legs = dict(zip(open_sites, state.legs if state else (), strict=True))
        cones = {leg: (site, site) for site, leg in self._legs.items()}
        self._located_tensors = []
        for source_slice in (source_slice for source_slice in pruned.slices if source_slice is not state):
            ends = [end for leg in source_slice.legs for end in cones.get(leg, ())] or [-1, len(self._masks)]
            cones.update(dict.fromkeys(source_slice.legs, (min(ends), max(ends))))
            self._located_tensors.append(_LocatedTensor(graph.add_source(source_slice), min(ends), max(ends)))

    def contract(self) -> GraphTensor:
        """Add the contraction to the graph, and return its result."""
        site_count = len(self._masks)
        terms = self._build_terms(self._located_tensors, 0, site_count)
        for before, after in product(range(1, self._window if self._is_ring and site_count else 0), repeat=2):
            if before + after <= self._window and self._can_join(site_count - before, after - 1):
                # An interval that wraps around the ring joins the sweep at the end that holds more of it.
                across = self._load_cumulant([*range(site_count - before, site_count), *range(after)], ())
                end = site_count if before > after else -1
                terms += self._build_terms(
                    [*self._located_tensors, _LocatedTensor(across, end, end)], after, site_count - before
                )
        return self._graph.add_sum(terms)

    def _build_terms(self, located: list[_LocatedTensor], start: int, stop: int) -> list[GraphTensor]:
        """Return terms whose sum is the network restricted to the sites from `start` to `stop`."""
        middle = (start + stop) // 2
        window = self._window
        left = {start: self._contract_all(entry.tensor for entry in located if entry.last_site < start)}
        for end in range(start + 1, middle + 1):
            left[end] = self._graph.add_sum(
                [
                    self._build_term(
                        [left[cut]],
                        range(cut, end),
                        [entry.tensor for entry in located if cut <= entry.last_site < end],
                    )
                    for cut in range(max(start, end - window), end)
                    if self._can_join(cut, end - 1)
                ]
            )
        right = {stop: self._contract_all(entry.tensor for entry in located if entry.first_site >= stop)}
        for end in range(stop - 1, middle - 1, -1):
            right[end] = self._graph.add_sum(
                [
                    self._build_term(
                        [right[cut]],
                        range(end, cut),
                        [entry.tensor for entry in located if end <= entry.first_site < cut],
                    )
                    for cut in range(end + 1, min(stop, end + window) + 1)
                    if self._can_join(end, cut - 1)
                ]
            )
        across = [(i, j) for i in left for j in right if i < middle < j <= i + window and self._can_join(i, j - 1)]
        return [
            self._build_term(
                [left[i], right[j]],
                range(i, j),
                [entry.tensor for entry in located if entry.last_site >= i and entry.first_site < j],
            )
            for i, j in [(middle, middle), *across]
        ]

    def _can_join(self, first: int, last: int) -> bool:
        return first == last or IDENTITY_MASK not in (self._masks[first], self._masks[last])

    def _build_term(self, partial_sums: list[GraphTensor], sites: range, gates: list[GraphTensor]) -> GraphTensor:
        if not sites or (len(sites) == 1 and self._masks[sites[0]] == IDENTITY_MASK):
            return self._contract_all([*partial_sums, *gates])
        without_identity = []
        for site in (sites[0], sites[-1]) if len(sites) > 1 else ():
            leg = self._legs.get(site, -1)
            if self._masks[site] & IDENTITY_MASK and any(leg in gate.legs for gate in gates):
                gates = [gate.slice_leg(leg, slice(1, None)) if leg in gate.legs else gate for gate in gates]
                without_identity.append(site)
        return self._contract_all([*partial_sums, self._load_cumulant(sites, without_identity), *gates])

    def _load_cumulant(self, sites: Sequence[int], without_identity: Sequence[int]) -> GraphTensor:
        pauli_indices = {
            site: PAULI_INDICES[self._masks[site]][1 if site in without_identity else 0 :] for site in sites
        }
        sizes = {self._legs[site]: len(indices) for site, indices in pauli_indices.items() if site in self._legs}
        return self._graph.add_row_entries(Cumulant(sites[0], tuple(pauli_indices.values())), sizes)

    def _contract_all(self, tensors: Iterable[GraphTensor]) -> GraphTensor:
        one = self._graph.add_constant(np.ones(()), ())
        components = split_components(self._graph, (tensor for tensor in tensors if tensor != one))
        return multiply_components(self._graph, map(self._contract_component, components))

    def _contract_component(self, component: list[GraphTensor]) -> GraphTensor:
        shape = NetworkShape.from_tensors(component)
        if not self._is_ring:
            # Many windows share the work that depends only on weights, so it is costed as if they were frozen.
            shape = shape._replace(flags=tuple(flags & SAMPLE for flags in shape.flags))
        return find_best_path(shape, caches_prefix=False).contract(self._graph, component)
