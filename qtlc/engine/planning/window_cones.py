"""The light cone of a window or of some outputs, back to the previous cut, and its Pauli plan."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, product
from typing import NamedTuple

import numpy as np

from qtlc.analysis.bases import PAULIS
from qtlc.analysis.factors import Factor, InputAngle, SampleFactor
from qtlc.analysis.pauli_network import PauliNetwork, collect_pauli_masks
from qtlc.engine.planning.cumulants import Cumulant, CumulantExpansion
from qtlc.engine.planning.graph import ContractionGraph, RowEntries, sort_topologically
from qtlc.engine.planning.pauli_plan import PauliPlan
from qtlc.engine.planning.readouts import Output, locate_outputs
from qtlc.ir.observables import Observable, PauliWord


@dataclass(frozen=True)
class Marginal:
    """The expectations of all Pauli words on `qubits`."""

    qubits: tuple[int, ...]


WindowMeasurement = Marginal | Observable


class Cone(NamedTuple):
    """A light cone in canonical form, the cache key of its plan. Wires and input angles are renumbered from 0."""

    factors: tuple[Factor, ...]
    measured: tuple[WindowMeasurement, ...]
    num_sites: int
    is_ring: bool
    is_first: bool  # whether it precedes every cut, so that its qubits start in 0

    @staticmethod
    def from_arc(
        arc: list[int], factors: list[Factor], measured: Sequence[WindowMeasurement], is_ring: bool, is_first: bool
    ) -> tuple[Cone, list[int]]:
        """Return the cone of `factors` on the qubits `arc`, and the original column of each of its input angles."""
        wire_by_qubit = {qubit: wire for wire, qubit in enumerate(arc)}
        columns = dict[int, int]()

        def renumber_factor(factor: Factor) -> Factor:
            moved = tuple(wire_by_qubit[wire] for wire in factor.wires)
            if isinstance(factor, SampleFactor):
                input_angle = InputAngle(
                    columns.setdefault(factor.input_angle.column, len(columns)), factor.input_angle.scale
                )
                return SampleFactor(moved, factor.word, input_angle)
            return factor._replace(wires=moved)

        # Weighted sums, which have no `qubits` field, have already been expanded into words.
        measurements = []
        for measurement in measured:
            wires = tuple(wire_by_qubit[qubit] for qubit in measurement.qubits)
            measurements.append(replace(measurement, qubits=wires))  # type: ignore[arg-type]
        cone = Cone(tuple(map(renumber_factor, factors)), tuple(measurements), len(arc), is_ring, is_first)
        return cone, list(columns)


class LightConeIndex:
    """An index of factors that finds a light cone in time proportional to the cone's size."""

    def __init__(self, factors: list[Factor]) -> None:
        self._factors = factors
        self._last_factor_by_wire = dict[int, int]()
        self._predecessors = list[set[int]]()
        for index, factor in enumerate(factors):
            self._predecessors.append(
                {self._last_factor_by_wire[wire] for wire in factor.wires if wire in self._last_factor_by_wire}
            )
            self._last_factor_by_wire.update(dict.fromkeys(factor.wires, index))

    def get_light_cone(self, qubits: Iterable[int]) -> list[Factor]:
        """Return the factors that can influence `qubits`, in their original order."""
        indices = frontier = {
            self._last_factor_by_wire[qubit] for qubit in qubits if qubit in self._last_factor_by_wire
        }
        while frontier := {predecessor for index in frontier for predecessor in self._predecessors[index]} - indices:
            indices |= frontier
        return [self._factors[index] for index in sorted(indices)]


class ConePlan(NamedTuple):
    """A cone's plan. Its direct input i is entry `entry_indices[i]` of the cumulants that start at `sites[i]`."""

    plan: PauliPlan
    sites: np.ndarray
    entry_indices: np.ndarray


def plan_cone(cone: Cone, window: int) -> ConePlan:
    """Build the Pauli plan of `cone`, for an input state given by cumulants of up to `window` sites."""
    observables = [word for measurement in cone.measured for word in expand_measurement(measurement)]
    *columns, size = accumulate((measurement.size for measurement in observables), initial=0)
    network = PauliNetwork(cone.num_sites, cone.factors, () if cone.is_first else tuple(range(cone.num_sites)))
    graph = ContractionGraph(lambda _: True)
    readouts = {}
    if pruned := network.prune(collect_pauli_masks(observables)):
        # Intervals past half of a ring would count some correlations twice, once each way round.
        max_length = min(window, cone.num_sites // 2 + 1) if cone.is_ring else window
        result = CumulantExpansion(graph, pruned, max_length, cone.is_ring).contract()
        readouts = locate_outputs(graph, [(result, pruned, map(Output, columns, observables, strict=True))])
    cached_nodes = {}
    sites = list[int]()
    entry_indices = [np.zeros(0, np.int64)]
    for node in sort_topologically(readouts):
        if isinstance(node.value, RowEntries) and isinstance(cumulant := node.value.name, Cumulant):
            cached_nodes[node] = len(sites)
            sites += [cumulant.first_site] * node.size
            entry_indices.append(cumulant.get_entry_indices())
    return ConePlan(
        PauliPlan(readouts, size, len(sites), cached_nodes), np.array(sites, np.int64), np.concatenate(entry_indices)
    )


def expand_measurement(measured: WindowMeasurement) -> list[Observable]:
    """Return the observables whose values make up `measured`."""
    if not isinstance(measured, Marginal):
        return [measured]
    return [PauliWord(measured.qubits, "".join(word)) for word in product(PAULIS, repeat=len(measured.qubits))]
