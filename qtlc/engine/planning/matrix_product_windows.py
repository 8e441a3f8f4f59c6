"""The window plan of a circuit whose input is a matrix-product state.

The marginals at the first cut are contracted exactly from the state. Every later cut is that of any other circuit.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate

import numpy as np

from qtlc.analysis.cuts import MAX_CORRELATION_SPAN
from qtlc.analysis.factors import Factor
from qtlc.analysis.pauli_network import PauliNetwork
from qtlc.engine.planning.costs import Cost
from qtlc.engine.planning.limits import Limits
from qtlc.engine.planning.matrix_product_graph import MatrixProductGraph
from qtlc.engine.planning.pauli_plan import PauliPlan
from qtlc.engine.planning.pauli_planner import PauliPlanner
from qtlc.engine.planning.readouts import Output
from qtlc.engine.planning.window_cones import Cone, LightConeIndex, WindowMeasurement, expand_measurement
from qtlc.engine.planning.window_plan import CONSTANTS
from qtlc.engine.planning.window_planner import WindowPlanner
from qtlc.ir.circuit import Circuit
from qtlc.ir.matrix_product import MatrixProductLayout


class MatrixProductWindowPlanner(WindowPlanner):
    """A `WindowPlanner` for a `circuit` that encodes a matrix-product state."""

    starts_from_product_state = False

    def __init__(self, circuit: Circuit, window: int, num_variables: int, limits: Limits) -> None:
        super().__init__(circuit, window, num_variables, limits)
        assert circuit.matrix_product is not None
        self._layout = circuit.matrix_product
        self._plan_first_cone = cache(_plan_first_cone)
        environments = MatrixProductGraph(lambda _: True, self._layout).plan_environments()
        state_columns = len(CONSTANTS) + np.arange(self._layout.value_count)
        (first_column,) = self._add_passes([(environments, state_columns)])
        self._site_columns = state_columns.reshape(self._layout.site_count, -1)
        self._environment_columns = first_column + np.arange(environments.num_outputs).reshape(
            len(self._site_columns), -1
        )

    def _add_measurements(
        self, factors: list[Factor], measurements: Sequence[Sequence[WindowMeasurement]]
    ) -> list[int]:
        if self._cumulants:
            self._correlation_span = MAX_CORRELATION_SPAN  # the input state can correlate any two qubits
            return super()._add_measurements(factors, measurements)
        cones = LightConeIndex(factors)
        return self._add_passes([self._create_first_row(cones, measured) for measured in measurements])

    def _create_first_row(
        self, cones: LightConeIndex, measured: Sequence[WindowMeasurement]
    ) -> tuple[PauliPlan, np.ndarray]:
        """Return the plan that computes `measured` from the input state, and the buffer columns that it reads."""
        prepared_qubits = self._circuit.prepared_qubits
        qubits = {qubit for measurement in measured for qubit in measurement.qubits}
        factors = cones.get_light_cone(qubits)
        qubits.update(*(factor.wires for factor in factors))
        sites = [bisect_left(prepared_qubits, qubit) for qubit in qubits.intersection(prepared_qubits)] or [0]
        segment = slice(min(sites), max(sites) + 1)
        segment_qubits = prepared_qubits[segment]
        wires = [*segment_qubits, *sorted(qubits.difference(segment_qubits))]
        cone, _ = Cone.from_arc(wires, factors, measured, is_ring=False, is_first=True)
        plan = self._plan_first_cone(cone, replace(self._layout, site_count=len(segment_qubits)))
        self._units += plan.cost.units
        self._check_limits(Cost(0, self._units, plan.cost.bytes))
        return plan, np.r_[self._site_columns[segment].ravel(), self._environment_columns[segment.start]]


def _plan_first_cone(cone: Cone, layout: MatrixProductLayout) -> PauliPlan:
    """Return the plan of `cone`, whose first wires start in the segment of a state that `layout` describes."""
    observables = [word for measurement in cone.measured for word in expand_measurement(measurement)]
    *columns, size = accumulate((observable.size for observable in observables), initial=0)
    graph = MatrixProductGraph(lambda _: True, layout, is_segment=True)
    planner = PauliPlanner(graph, caches_prefix=False, max_cost=np.inf)
    network = PauliNetwork(cone.num_sites, cone.factors, tuple(range(layout.site_count)))
    planner.add_joint_outputs(network, list(map(Output, columns, observables, strict=True)))
    return graph.build_real_plan(planner.build_plan(size, 0).readouts, size)
