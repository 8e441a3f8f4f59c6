"""Build a window plan from a circuit's factors, one cut at a time."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import numpy as np

from qtlc.analysis.cuts import Segment, compute_correlation_span, find_shortest_arc, is_ring, split_into_segments
from qtlc.analysis.factors import Factor, select_light_cone
from qtlc.diagnostics import SpecError
from qtlc.engine.planning.costs import REFERENCE_BATCH_SIZE, Cost
from qtlc.engine.planning.cumulants import ONE_INDEX, ZERO_INDEX, plan_cumulants
from qtlc.engine.planning.limits import Limits
from qtlc.engine.planning.pauli_plan import PauliPlan
from qtlc.engine.planning.window_cones import Cone, LightConeIndex, Marginal, WindowMeasurement, plan_cone
from qtlc.engine.planning.window_plan import CONSTANTS, WindowPass, WindowPlan
from qtlc.ir.circuit import Circuit
from qtlc.ir.observables import PauliWord

_MIN_RING_SITES = 7  # a shorter ring is simulated without further cuts
_MAX_OPEN_QUBITS = 4  # words on the same qubits share a network, up to this many qubits


class WindowPlanner:
    """Accumulates the passes of a truncated simulation with marginals of `window` qubits."""

    starts_from_product_state = True

    def __init__(self, circuit: Circuit, window: int, num_variables: int, limits: Limits) -> None:
        self._circuit = circuit
        self._window = window
        self._num_variables = num_variables
        self._limits = limits
        self._units = 0.0
        self._correlation_span = 0
        self._is_ring = is_ring(circuit, window)
        self._plan_cone = cache(plan_cone)
        self._plan_cumulants = cache(plan_cumulants)
        self._passes: list[WindowPass] = []
        self._num_columns = len(CONSTANTS) + num_variables
        self._sites: list[int] = []
        self._cumulants: dict[int, int] = {}  # the first column of those that begin at each site

    def build_plan(self, copies: Sequence[list[Factor]]) -> WindowPlan:
        """Return the plan for the factors of `copies`, or raise `SpecError` if it exceeds the limits."""
        outputs = [column for factors in copies for column in self._add_copy(factors)]
        plan = WindowPlan(tuple(self._passes), self._num_variables, np.array(outputs, np.int64), self._correlation_span)
        self._check_limits(plan.cost)
        return plan

    def _check_limits(self, lower_bound: Cost) -> None:
        if not self._limits.is_satisfied_by(lower_bound):
            raise SpecError(self._limits.describe_window_violation(self._circuit, self._window, lower_bound))

    def _add_copy(self, factors: list[Factor]) -> list[int]:
        """Add the passes of one copy of the circuit, and return the buffer columns of its outputs."""
        observables = self._circuit.observables
        measured = {qubit for observable in observables for qubit in observable.qubits}
        factors = select_light_cone(factors, measured)
        self._sites = sorted(measured.union(*(factor.wires for factor in factors)))
        self._cumulants = {}
        min_site_count = max(self._window + 1, _MIN_RING_SITES if self._is_ring else 0)
        *earlier, final = split_into_segments(factors, measured, min_site_count, self.starts_from_product_state)
        span = compute_correlation_span(earlier, self._sites, self._is_ring)
        self._correlation_span = max(self._correlation_span, span)
        for segment in earlier:
            self._check_limits(
                Cost(
                    0,
                    0,
                    8 * REFERENCE_BATCH_SIZE * 4**self._window * (len(self._sites) - len(segment.discarded_qubits)),
                )
            )
            self._add_cut(segment)
        groups: dict[object, list[int]] = defaultdict(list)
        for index, observable in enumerate(observables):
            can_share = isinstance(observable, PauliWord) and len(observable.qubits) <= _MAX_OPEN_QUBITS
            groups[observable.qubits if can_share else index].append(index)
        first_columns = self._add_measurements(
            final.factors, [tuple(observables[i] for i in group) for group in groups.values()]
        )
        columns: dict[int, range] = {}
        for first_column, group in zip(first_columns, groups.values(), strict=True):
            for index in group:
                columns[index] = range(first_column, first_column + observables[index].size)
                first_column = columns[index].stop
        return [column for index in sorted(columns) for column in columns[index]]

    def _add_cut(self, segment: Segment) -> None:
        """Add the passes that recompute the cumulants of the windows that `segment` acts on."""
        sites = self._sites.copy()
        for qubit in segment.discarded_qubits:
            del sites[bisect_left(sites, qubit)]
        touched = {wire for factor in segment.factors for wire in factor.wires} if self._cumulants else sites
        starts = {bisect_left(sites, qubit) - offset for qubit in touched for offset in range(self._window)}
        if self._is_ring:
            starts = {start % len(sites) for start in starts}
            windows = [tuple(sites[(start + k) % len(sites)] for k in range(self._window)) for start in sorted(starts)]
        else:
            windows = [
                tuple(sites[start : start + self._window]) for start in sorted(starts) if 0 <= start < len(sites)
            ]
        moments = self._add_measurements(segment.factors, [[Marginal(window)] for window in windows])
        rows = [
            (
                self._plan_cumulants(len(window)),
                np.r_[CONSTANTS.index(1), first_column + 1 : first_column + 4 ** len(window)],
            )
            for window, first_column in zip(windows, moments, strict=True)
        ]
        self._cumulants.update(zip((window[0] for window in windows), self._add_passes(rows), strict=True))
        self._sites = sites

    def _add_measurements(
        self, factors: list[Factor], measurements: Sequence[Sequence[WindowMeasurement]]
    ) -> list[int]:
        """Add passes for each group of `measurements`, and return the first column of each group's results."""
        cones = LightConeIndex(factors)
        rows = []
        for measured in measurements:
            qubits = {qubit for measurement in measured for qubit in measurement.qubits}
            cone_factors = cones.get_light_cone(qubits)
            arc, is_closed = self._find_arc(qubits.union(*(factor.wires for factor in cone_factors)))
            cone, columns = Cone.from_arc(arc, cone_factors, measured, is_closed, is_first=not self._cumulants)
            plan, sites, indices = self._plan_cone(cone, self._window)
            self._units += plan.cost.units
            self._check_limits(Cost(0, self._units, plan.cost.bytes))
            first_columns = np.array([self._cumulants.get(qubit, 0) for qubit in arc], np.int64)
            input_columns = np.select(
                [indices == ZERO_INDEX, indices == ONE_INDEX],
                list(map(CONSTANTS.index, (0, 1))),
                first_columns[sites] + indices,
            )
            rows.append((plan, np.r_[input_columns, len(CONSTANTS) + np.array(columns, np.int64)]))
        return self._add_passes(rows)

    def _find_arc(self, qubits: set[int]) -> tuple[list[int], bool]:
        """Return the consecutive sites that cover `qubits`, and whether a cumulant can join their two ends."""
        sites = self._sites
        site_count = len(self._sites)
        indices = sorted(bisect_left(sites, qubit) for qubit in qubits)
        if not indices or not self._is_ring:
            return sites[indices[0] : indices[-1] + 1] if indices else [], False
        start, length = find_shortest_arc(indices, site_count)
        is_closed = site_count - length <= self._window - 2
        return [sites[(start + step) % site_count] for step in range(site_count if is_closed else length)], is_closed

    def _add_passes(self, rows: list[tuple[PauliPlan, np.ndarray]]) -> list[int]:
        """Add one pass for each distinct plan in `rows`, and return the first result column of each row."""
        by_plan: dict[PauliPlan, list[int]] = defaultdict(list)
        for index, (plan, _) in enumerate(rows):
            by_plan[plan].append(index)
        first_columns = [0] * len(rows)
        for plan, indices in by_plan.items():
            self._passes.append(WindowPass(plan, np.array([rows[index][1] for index in indices], np.int64)))
            for index in indices:
                first_columns[index] = self._num_columns
                self._num_columns = self._num_columns + plan.num_outputs
        return first_columns
