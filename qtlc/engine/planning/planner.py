"""Select the cheapest lowering of a circuit for a batch size, or reject a circuit that exceeds the limits."""

from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Literal, NamedTuple

from qtlc.analysis.factors import InputAngle, Matrix, SharedFactor
from qtlc.analysis.fusion import fuse_circuit
from qtlc.analysis.pauli_network import PauliNetwork
from qtlc.analysis.resources import count_gates
from qtlc.analysis.variables import AngleSlot, VariableTable
from qtlc.diagnostics import Diagnostic, SpecError
from qtlc.engine.compilation import pause_garbage_collection
from qtlc.engine.planning.costs import (
    MIN_FULL_BATCH_SIZE,
    REFERENCE_BATCH_SIZE,
    ROTATION_COST,
    SECONDS_PER_UNIT,
    TABLE_CALL_COST,
    Cost,
)
from qtlc.engine.planning.gpu_costs import MAX_FUSED_BITS, estimate_gpu_cost
from qtlc.engine.planning.graph import ContractionGraph
from qtlc.engine.planning.heisenberg_plan import plan_heisenberg
from qtlc.engine.planning.limits import MAX_NOISY_AMPLITUDE_QUBITS, Limits
from qtlc.engine.planning.matrix_product_graph import MatrixProductGraph
from qtlc.engine.planning.matrix_product_windows import MatrixProductWindowPlanner
from qtlc.engine.planning.pauli_plan import PauliPlan
from qtlc.engine.planning.pauli_planner import CostLimitError, PauliPlanner
from qtlc.engine.planning.readouts import Output
from qtlc.engine.planning.rotation_plan import RotationPlan, plan_rotations
from qtlc.engine.planning.state_plan import StatePlan, plan_state
from qtlc.engine.planning.tables import TablePlan, TapePlan
from qtlc.engine.planning.unitary_plan import plan_unitary
from qtlc.engine.planning.window_plan import WindowPlan
from qtlc.engine.planning.window_planner import WindowPlanner
from qtlc.ir.circuit import Circuit
from qtlc.ir.devices import Channel


class Truncation(NamedTuple):
    """The approximate lowering that keeps marginals of `window` qubits. It is used only on request."""

    window: int


Plan = TapePlan | TablePlan | WindowPlan
Lowering = Literal["pauli", "state", "rotations", "unitary", "heisenberg"] | Truncation

MAX_GATE_COUNT = 200_000  # in all copies together
_STATE_OUTPUT_LOWERINGS = ("state", "rotations")  # those that support `measure state`
_SEARCH_GAIN = 1.5  # the largest expected ratio of a quick search's cost to a thorough search's
_NEGLIGIBLE_UNITS = 3e4  # a state vector this cheap is not worth a search
_NEGLIGIBLE_GPU_SECONDS = 3e-3  # for a batch; the launches of any plan in torch operations take about as long
_MAX_GPU_SPEEDUP = 100  # of a plan in torch operations over one core


class LoweredCircuit(NamedTuple):
    """A plan, the table of the variables that it reads, and the lowering that produced it."""

    plan: Plan
    table: VariableTable
    lowering: Lowering


def lower_circuit(
    circuit: Circuit,
    noise: tuple[Channel, ...] = (),
    frozen: frozenset[int] | None = None,
    only: Lowering | None = None,
    batch: int = REFERENCE_BATCH_SIZE,
    on_gpu: bool = False,
) -> LoweredCircuit:
    """Return the cheapest plan for `circuit`. Plans are cached.

    Args:
        circuit: The circuit to plan.
        noise: Channels, each applied after the gates that it names.
        frozen: Indices of frozen weights. If not None, plans are compared by the cost that remains after `split`.
        only: The lowering to use, or None to compare all exact lowerings.
        batch: The batch size, which is rounded up to a power of 2.
        on_gpu: Whether to use the GPU's cost model and limits.

    Raises:
        SpecError: If no plan satisfies the time and memory limits.
    """
    if isinstance(only, Truncation):  # there is only one such plan, and it caches no prefix
        frozen = None
        on_gpu = False
    planner = _get_planner(circuit, noise, frozen, only, Limits.from_environment(on_gpu))
    return planner.get_cheapest_plan(1 << max(0, batch - 1).bit_length())


def estimate_cost(plan: Plan, on_gpu: bool) -> Cost:
    """Return the per-sample cost of `plan` that is compared with the limits of a GPU or a CPU."""
    if not on_gpu:
        return plan.cost
    return plan.cost._replace(
        units=estimate_sample_cost(plan, REFERENCE_BATCH_SIZE, on_gpu),
        bytes=estimate_gpu_cost(plan, REFERENCE_BATCH_SIZE).bytes,
    )


def estimate_sample_cost(plan: Plan, batch: int, on_gpu: bool = False) -> float:
    """Return the cost units per sample of `plan` at batch size `batch`. A unit is the same time on both devices."""
    if on_gpu:
        return estimate_gpu_cost(plan, batch).seconds / max(1, batch) / SECONDS_PER_UNIT
    if isinstance(plan, TablePlan | WindowPlan):
        return plan.estimate_cost(batch).units
    return plan.cost.units * (max(1, MIN_FULL_BATCH_SIZE / batch) if isinstance(plan, PauliPlan) else 1)


class Planner:
    """Builds and compares the plans of one circuit.

    Each plan is built when it first could be the cheapest. The result does not depend on earlier queries.
    """

    def __init__(
        self,
        circuit: Circuit,
        noise: tuple[Channel, ...],
        frozen: frozenset[int] | None,
        only: Lowering | None,
        limits: Limits,
    ) -> None:
        if circuit.num_copies * count_gates(circuit.operations) > MAX_GATE_COUNT:
            reason = f"it has more than {MAX_GATE_COUNT:,} gates, its copies included"
            message = f"this circuit is too costly to simulate: {reason}"
            raise SpecError(Diagnostic(message, circuit.span, "use fewer layers, or a lower `order` in `fixed shifts`"))
        self._circuit = circuit
        self._only = only
        if circuit.outputs_state and only not in _STATE_OUTPUT_LOWERINGS and (only or limits.on_gpu):
            self._only = "state"  # on a GPU it runs as rotations too, and needs no permutation of its outputs
        if circuit.matrix_product and not isinstance(only, Truncation):
            self._only = "pauli"
        self._limits = limits
        self._frozen = frozen or frozenset()
        self._caches_prefix = frozen is not None
        self._noise = tuple(channel for channel in noise if channel.probability)
        self._is_noisy = bool(self._noise) or circuit.has_channels
        self._prepared_qubits = circuit.prepared_qubits
        self._table = table = VariableTable(circuit.num_weights, circuit.num_inputs)
        with pause_garbage_collection():
            self._copies = [fuse_circuit(copy, table, self._noise, self._is_trained) for copy in circuit.iter_copies()]
        self._num_shared = table.num_weights + len(table.shared)
        self._plan_by_batch_size: dict[int, LoweredCircuit] = {}
        self._heisenberg: tuple[TablePlan | None, list[tuple[float, float]]] | None = None
        self._pauli_plan: PauliPlan | None = None
        self._pauli_peak_cost = 0.0  # the highest running cost that the search for `_pauli_plan` reached

    def get_cheapest_plan(self, batch_size: int) -> LoweredCircuit:
        """Return the cheapest plan for `batch_size` samples that satisfies the limits."""
        if batch_size not in self._plan_by_batch_size:
            with pause_garbage_collection():
                self._plan_by_batch_size[batch_size] = self._select_plan(batch_size)
        return self._plan_by_batch_size[batch_size]

    def _select_plan(self, batch_size: int) -> LoweredCircuit:
        if isinstance(self._only, Truncation):
            return next(iter(self._plan_by_batch_size.values()), None) or self._plan_truncated(self._only)
        if (
            self._is_noisy
            and self._circuit.reads_amplitudes
            and len(self._prepared_qubits) > MAX_NOISY_AMPLITUDE_QUBITS
        ):
            raise SpecError(self._limits.describe_violation(self._circuit, None, is_noisy=True))
        candidates = self._build_candidates(batch_size)
        feasible = self._select_feasible(candidates)
        if not feasible:
            costs = [estimate_cost(plan, self._limits.on_gpu) for plan in candidates.values()]
            if self._pauli_plan is None and self._pauli_peak_cost > 0:  # the search was cut off at this cost
                costs.insert(0, Cost(multiply_adds=0, units=self._pauli_peak_cost, bytes=0))
            cheapest = min(costs, key=lambda cost: cost.units)
            raise SpecError(self._limits.describe_violation(self._circuit, cheapest, is_noisy=self._is_noisy))
        lowering = min(feasible, key=lambda lowering: self._estimate_step_cost(feasible[lowering], batch_size))
        return LoweredCircuit(feasible[lowering], self._table, lowering)

    def _build_candidates(self, batch_size: int) -> dict[Lowering, Plan]:
        """Build the plans that could be cheapest, in increasing order of planning time."""
        plans: dict[Lowering, Plan] = dict(self._state_vector_plans)
        cost_to_beat = self._get_cost_to_beat(plans, batch_size)
        is_negligible = cost_to_beat == 0 or any(plan.cost.units < _NEGLIGIBLE_UNITS for plan in plans.values())
        starts_from_pure_state = bool(self._prepared_qubits and not self._is_noisy)

        is_promising = not self._is_noisy and self._can_unitary_win(batch_size, cost_to_beat)
        if self._should_try("unitary", is_promising) and self._unitary_plan:
            plans["unitary"] = self._unitary_plan

        if self._should_try("heisenberg", not starts_from_pure_state):
            heisenberg_plan = self._get_heisenberg_plan(batch_size, self._get_cost_to_beat(plans, batch_size))
            if heisenberg_plan:
                plans["heisenberg"] = heisenberg_plan

        needs_fallback = self._only is not None and not plans
        if self._should_try("pauli", not starts_from_pure_state and not is_negligible) or needs_fallback:
            idle_lane_ratio = 1 if self._state_vector_plans else max(1, MIN_FULL_BATCH_SIZE / batch_size)
            max_cost = _SEARCH_GAIN * self._get_cost_to_beat(plans, batch_size) / idle_lane_ratio
            if pauli_plan := self._search_pauli_plan(min(self._limits.max_search_cost, max_cost)):
                plans["pauli"] = pauli_plan
        return plans

    def _select_feasible(self, plans: dict[Lowering, Plan]) -> dict[Lowering, Plan]:
        """Return the entries of `plans` that satisfy the limits."""
        limits = self._limits
        return {
            name: plan for name, plan in plans.items() if limits.is_satisfied_by(estimate_cost(plan, limits.on_gpu))
        }

    def _get_cost_to_beat(self, plans: dict[Lowering, Plan], batch_size: int) -> float:
        """Return the per-sample cost, in the CPU's units, below which a new plan could beat all of `plans`."""
        on_gpu = self._limits.on_gpu
        costs = (estimate_sample_cost(plan, batch_size, on_gpu) for plan in self._select_feasible(plans).values())
        units = min(costs, default=self._limits.max_search_cost)
        if not on_gpu:
            return units
        return _MAX_GPU_SPEEDUP * max(0.0, units - _NEGLIGIBLE_GPU_SECONDS / batch_size / SECONDS_PER_UNIT)

    def _plan_truncated(self, truncation: Truncation) -> LoweredCircuit:
        circuit = self._circuit
        limits = self._limits
        window = truncation.window
        planner_type = MatrixProductWindowPlanner if circuit.matrix_product else WindowPlanner
        planner = planner_type(circuit, window, circuit.num_inputs + len(self._table.per_sample), limits)
        return LoweredCircuit(planner.build_plan(self._copies), self._table, truncation)

    def _should_try(self, lowering: Lowering, is_promising: bool) -> bool:
        if self._circuit.outputs_state and lowering not in _STATE_OUTPUT_LOWERINGS:
            return False
        return is_promising if self._only is None else self._only == lowering

    def _estimate_step_cost(self, plan: Plan, batch_size: int) -> float:
        """Return the per-sample cost of a training step, with the frozen prefix cached if that is cheaper."""
        cost = estimate_sample_cost(plan, batch_size, self._limits.on_gpu)
        if self._caches_prefix and (prefix_and_suffix := plan.split()):
            _, suffix = prefix_and_suffix
            cost = min(cost, estimate_sample_cost(suffix, batch_size, self._limits.on_gpu))
        # With noise, the only other candidate is a Pauli network, whose estimate omits a similar overhead.
        if isinstance(plan, TablePlan) and not self._is_noisy and not self._limits.on_gpu:
            cost += plan.fill_overhead / batch_size
        return cost

    def _is_trained(self, variable: AngleSlot) -> bool:
        return not self._table.get_weight_indices(variable) <= self._frozen

    def _is_source_trained(self, source: Matrix | InputAngle) -> bool:
        if isinstance(source, InputAngle):
            return self._is_trained(AngleSlot(True, source.column))
        return any(self._is_trained(AngleSlot(False, column)) for column in source.variables)

    @cached_property
    def _state_plan(self) -> StatePlan:
        return plan_state(self._circuit, self._copies, self._is_source_trained)

    @cached_property
    def _state_vector_plans(self) -> dict[Lowering, StatePlan | RotationPlan]:
        plans: dict[Lowering, StatePlan | RotationPlan] = {}
        if not self._is_noisy and self._should_try("state", True):
            plans["state"] = self._state_plan
        if not self._is_noisy and self._should_try("rotations", self._only is None and self._can_rotations_win()):
            # The factors of the state plan define the global phase of an output state.
            copies = self._state_plan.copies if self._circuit.outputs_state else self._copies
            plans["rotations"] = plan_rotations(self._circuit, copies, self._is_trained, self._caches_prefix)
        return plans

    def _can_rotations_win(self) -> bool:
        """Return whether a rotation plan could beat the state plan.

        Reordering and pruning seldom save more than half of the cost of one pass over the state for each angle.
        """
        if self._limits.on_gpu:  # the GPU executor converts dense blocks to rotations anyway
            return len(self._state_plan.qubits) < 2 * MAX_FUSED_BITS
        factors = (factor for copy in self._state_plan.copies for factor in copy)
        units = self._state_plan.cost.units
        angle_count = sum(len(factor.matrix.variables) if isinstance(factor, SharedFactor) else 1 for factor in factors)
        return (
            units < self._limits.max_search_cost
            and ROTATION_COST * angle_count * self._state_plan.state_size < 2 * units
        )

    def _can_unitary_win(self, batch_size: int, cost_to_beat: float) -> bool:
        """Return whether a unitary plan could cost less than `cost_to_beat` per sample.

        The matrix has at least one column for each basis state of the encoded qubits, and each costs as much as a
        sample.
        """
        encoded_qubits = {
            wire
            for factor in self._state_plan.copies[0]
            if not isinstance(factor, SharedFactor)
            for wire in factor.wires
        }
        return (
            batch_size > 1 << len(encoded_qubits.union(self._prepared_qubits))
            and batch_size * cost_to_beat > TABLE_CALL_COST
        )

    @cached_property
    def _unitary_plan(self) -> TablePlan | None:
        return None if self._is_noisy else plan_unitary(self._circuit, self._copies, self._is_trained, self._num_shared)

    def _get_heisenberg_plan(self, batch_size: int, cost_to_beat: float) -> TablePlan | None:
        """Return the Heisenberg plan, or None if one of its lower bounds reaches `cost_to_beat`."""

        def can_win(sample_cost: float, batch_cost: float) -> bool:
            return sample_cost + (batch_cost + TABLE_CALL_COST) / batch_size < cost_to_beat

        if self._heisenberg is None:
            bounds: list[tuple[float, float]] = []

            def record_bound(sample_cost: float, batch_cost: float) -> bool:
                bounds.append((sample_cost, batch_cost))
                return can_win(*bounds[-1])

            plan = plan_heisenberg(self._circuit, self._copies, self._is_source_trained, self._num_shared, record_bound)
            if plan is None and bounds and not can_win(*bounds[-1]):
                return None
            self._heisenberg = plan, bounds
        plan, bounds = self._heisenberg
        return plan if all(can_win(*bound) for bound in bounds) else None

    def _search_pauli_plan(self, max_cost: float) -> PauliPlan | None:
        """Return the Pauli plan, or None if the cost found by a quick search exceeds `max_cost`."""
        if self._pauli_plan is None and self._pauli_peak_cost <= max_cost:
            circuit = self._circuit
            graph = ContractionGraph(self._is_source_trained)
            if circuit.matrix_product:
                graph = MatrixProductGraph(self._is_source_trained, circuit.matrix_product)
            planner = PauliPlanner(graph, self._caches_prefix, max_cost)
            columns = accumulate(
                (observable.size for _ in self._copies for observable in circuit.observables), initial=0
            )
            with suppress(CostLimitError):
                for factors in self._copies:
                    network = PauliNetwork(circuit.num_qubits, factors, self._prepared_qubits)
                    planner.add_outputs(
                        network, [Output(next(columns), observable) for observable in circuit.observables]
                    )
                self._pauli_plan = planner.build_plan(
                    circuit.num_outputs, 4 ** len(self._prepared_qubits) if circuit.reads_amplitudes else 0
                )
                if isinstance(graph, MatrixProductGraph):
                    self._pauli_plan = graph.build_real_plan(self._pauli_plan.readouts, circuit.num_outputs)
            self._pauli_peak_cost = planner.peak_cost
        return self._pauli_plan if self._pauli_peak_cost <= max_cost else None


_get_planner = lru_cache(maxsize=64)(Planner)


@lru_cache(maxsize=64)
def split_plan(plan: Plan) -> tuple[TapePlan, TapePlan] | None:
    """Return `plan.split()`, cached, because executors cache their programs by the identity of a plan."""
    return plan.split()
