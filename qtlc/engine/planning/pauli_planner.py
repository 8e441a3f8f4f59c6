"""Group a circuit's outputs into shared tensor networks, and build their Pauli plan.

The measured legs of a group stay open, over every Pauli that one of its outputs needs.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod

import numpy as np

from qtlc.analysis.pauli_network import PauliNetwork, PrunedNetwork, collect_pauli_masks
from qtlc.analysis.transfer_tensors import PAULI_INDICES
from qtlc.engine.planning.costs import ENTRY_COST, STEP_COST
from qtlc.engine.planning.graph import ContractionGraph, GraphTensor
from qtlc.engine.planning.paths import NetworkShape, find_best_path, find_quick_path
from qtlc.engine.planning.pauli_plan import PauliPlan
from qtlc.engine.planning.readouts import Output, locate_outputs
from qtlc.engine.planning.simplify import split_components
from qtlc.ir.observables import PauliWord

_MAX_MERGE_ATTEMPTS = 2  # for each bucket
_MAX_SEPARATE_WORDS = 1000  # planning more words one by one takes seconds


@dataclass(frozen=True)
class OutputGroup:
    """Outputs that are read from one network, with its connected components and estimated cost."""

    outputs: tuple[Output, ...]
    pruned: PrunedNetwork
    components: list[list[GraphTensor]]
    cost: float


class CostLimitError(Exception):
    """The groups added so far cost more than the planner's `max_cost`."""


class PauliPlanner:
    """Collects the outputs of each copy of a circuit into one plan."""

    def __init__(self, graph: ContractionGraph, caches_prefix: bool, max_cost: float) -> None:
        self._graph = graph
        self._caches_prefix = caches_prefix
        self._max_cost = max_cost
        self._groups: list[OutputGroup] = []
        self._total_cost = self.peak_cost = 0.0

    def add_outputs(self, network: PauliNetwork, outputs: Sequence[Output]) -> None:
        """Group the `outputs` of one copy of the circuit, whose network is `network`.

        Raises:
            CostLimitError: If the total cost exceeds `max_cost`.
        """
        words = [output for output in outputs if isinstance(output.observable, PauliWord)]
        qubits = {qubit for word in words for qubit in word.observable.qubits}
        # Where the outputs are most of all the words on some qubits, one network with those legs open wastes little.
        if len(words) > max(_MAX_SEPARATE_WORDS, 4 ** (len(qubits) - 1)) and (
            joint_group := self._create_joint_group(network, words)
        ):
            self._groups.append(joint_group)
            self._add_cost(joint_group.cost)
            outputs = [output for output in outputs if not isinstance(output.observable, PauliWord)]
        buckets: dict[object, list[Output]] = defaultdict(list)
        for output in outputs:
            is_word = isinstance(output.observable, PauliWord)
            buckets[output.observable.qubits if is_word else output.column].append(output)
        cones = [(network.get_ancestor_mask(bucket[0].observable.qubits), bucket) for bucket in buckets.values()]
        merged: list[tuple[int, OutputGroup]] = []
        for cone, bucket in sorted(cones, key=lambda entry: -entry[0].bit_count()):
            for group in self._group_bucket(network, bucket):
                if group.pruned.is_product or not isinstance(bucket[0].observable, PauliWord):
                    self._groups.append(group)
                    self._add_cost(group.cost)
                else:
                    self._merge_group(network, merged, cone, group)
        self._groups += [group for _, group in merged]

    def add_joint_outputs(self, network: PauliNetwork, outputs: Sequence[Output]) -> None:
        """Add `outputs` as one group, whatever that costs."""
        if group := self._create_joint_group(network, outputs):
            self._groups.append(group)

    def build_plan(self, num_outputs: int, num_direct_inputs: int) -> PauliPlan:
        """Find a contraction path for each group, and return the plan for all `num_outputs` outputs."""
        results = []
        for group in self._groups:
            factors = [
                find_best_path(NetworkShape.from_tensors(component), self._caches_prefix).contract(
                    self._graph, component
                )
                for component in group.components
            ]
            results.append((multiply_components(self._graph, factors), group.pruned, group.outputs))
        return PauliPlan(locate_outputs(self._graph, results), num_outputs, num_direct_inputs)

    def _group_bucket(self, network: PauliNetwork, bucket: list[Output]) -> list[OutputGroup]:
        """Return one group for the outputs on the same qubits, or one for each if that is cheaper."""
        nonzero = [(output, pruned) for output in bucket if (pruned := _prune_for_outputs(network, [output]))]
        joint_group = None
        if len(nonzero) > 1 and not all(pruned.is_product for _, pruned in nonzero):
            joint_group = self._create_joint_group(network, [output for output, _ in nonzero])
        separate_groups: list[OutputGroup] = []
        for output, pruned in nonzero:
            separate_groups.append(self._create_group((output,), pruned))
            if joint_group and sum(group.cost for group in separate_groups) >= joint_group.cost:
                return [joint_group]
        return separate_groups

    def _merge_group(
        self, network: PauliNetwork, merged: list[tuple[int, OutputGroup]], cone: int, group: OutputGroup
    ) -> None:
        """Merge `group` into an entry of `merged` with an overlapping light cone if that is cheaper, or append it."""
        overlaps = [((cone & other).bit_count(), index) for index, (other, _) in enumerate(merged)]
        for overlap, index in sorted(overlaps, reverse=True)[:_MAX_MERGE_ATTEMPTS]:
            other_cone, other = merged[index]
            # A bucket far cheaper than the group can save little there, and may cost it a good plan.
            if 2 * overlap >= cone.bit_count() and 20 * group.cost > other.cost:
                joint_group = self._create_joint_group(network, other.outputs + group.outputs)
                if joint_group and joint_group.cost < other.cost + group.cost:
                    merged[index] = cone | other_cone, joint_group
                    self._add_cost(joint_group.cost - other.cost)
                    return
        merged.append((cone, group))
        self._add_cost(group.cost)

    def _add_cost(self, units: float) -> None:
        self._total_cost += units
        self.peak_cost = max(self.peak_cost, self._total_cost)
        if self._total_cost > self._max_cost:
            raise CostLimitError

    def _create_joint_group(self, network: PauliNetwork, outputs: Sequence[Output]) -> OutputGroup | None:
        pruned = _prune_for_outputs(network, outputs)
        return pruned and self._create_group(tuple(outputs), pruned)

    def _create_group(self, outputs: tuple[Output, ...], pruned: PrunedNetwork) -> OutputGroup:
        components = split_components(self._graph, self._graph.add_slices(pruned.slices))
        cost = sum(
            find_quick_path(NetworkShape.from_tensors(component), self._caches_prefix).cost for component in components
        )
        entries = max(
            outputs[0].observable.size, prod(len(PAULI_INDICES[mask]) for mask in pruned.output_masks.values())
        )
        return OutputGroup(
            outputs, pruned, components, cost + STEP_COST * len(components) + ENTRY_COST * min(entries, 1e300)
        )


def multiply_components(graph: ContractionGraph, factors: Iterable[GraphTensor]) -> GraphTensor:
    """Return the outer product of `factors`, which share no leg.

    Factors with equal flags are multiplied first, which keeps frozen work separate from trainable work.
    """
    ordered = sorted(factors, key=lambda tensor: (tensor.flags, len(tensor.legs)))
    return reduce(graph.contract, ordered or [graph.add_constant(np.ones(()), ())])


def _prune_for_outputs(network: PauliNetwork, outputs: Sequence[Output]) -> PrunedNetwork | None:
    return network.prune(collect_pauli_masks([output.observable for output in outputs]))
