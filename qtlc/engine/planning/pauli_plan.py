"""The Pauli plan: a graph of contractions in the Pauli basis, and the entries of their results that are outputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qtlc.analysis.factors import InputAngle
from qtlc.analysis.pauli_network import InputState
from qtlc.engine.planning.costs import BYTES_PER_ENTRY, CONTRACTION_RATES, ENTRY_COST, INPUT_ENTRY_COST, STEP_COST, Cost
from qtlc.engine.planning.graph import SAMPLE, TRAINED, Node, sort_topologically


class NodeReadout(NamedTuple):
    """Output `outputs[i]` is `coefficients[i]` times the node's entry `entries[i]`, counted in row-major order."""

    entries: np.ndarray
    outputs: np.ndarray
    coefficients: np.ndarray


@dataclass(frozen=True, eq=False)
class PauliPlan:
    """A tensor-network plan in the Pauli basis.

    Attributes:
        readouts: The outputs that each result node provides. Outputs without a readout are zero.
        num_outputs: The length of an output row.
        num_direct_inputs: The number of leading entries of an input row that are tensor entries and not angles.
        cached_nodes: Nodes that are read from the input row instead of computed, with their first columns.
    """

    readouts: Mapping[Node, NodeReadout]
    num_outputs: int
    num_direct_inputs: int
    cached_nodes: Mapping[Node, int] = field(default_factory=dict)

    @cached_property
    def nodes(self) -> list[Node]:
        """All nodes, operands first."""
        return sort_topologically(self.readouts, self.cached_nodes)

    @cached_property
    def input_nodes(self) -> Mapping[Node, int]:
        """The nodes that are read directly from a sample's input row, with their first columns."""
        return self.cached_nodes or {node: 0 for node in self.nodes if isinstance(node.value, InputState)}

    @cached_property
    def reads_inputs(self) -> bool:
        """Whether the plan reads any per-sample angle."""
        return any(isinstance(node.value, InputAngle) and node not in self.cached_nodes for node in self.nodes)

    @cached_property
    def cost(self) -> Cost:
        """The estimated cost of one sample."""
        computed = [node for node in self.nodes if node.operands and node not in self.cached_nodes]
        units = sum(
            CONTRACTION_RATES[node.flags]
            * (node.multiply_adds + (ENTRY_COST * node.size + STEP_COST) * max(1, len(node.summands)))
            for node in computed
        )
        sizes = [node.size for node in self.nodes]
        return Cost(
            sum(node.multiply_adds for node in computed if node.flags & SAMPLE),
            float(units) + STEP_COST + INPUT_ENTRY_COST * sum(node.size for node in self.input_nodes),
            BYTES_PER_ENTRY * (sum(sizes) + 2 * max(sizes, default=0)),
        )

    def split(self) -> tuple[PauliPlan, PauliPlan] | None:
        """Split off the per-sample work that depends on no trainable weight.

        Returns:
            A prefix plan, and a suffix plan whose input row is the prefix's output row; None if there is no such work.
        """
        trained_operands = (operand for node in self.nodes if node.flags & TRAINED for operand in node.operands)
        cached_nodes = {}
        prefix_readouts = {}
        column_count = 0
        for node in dict.fromkeys([*self.readouts, *trained_operands]):
            if node.flags == SAMPLE:
                entries = np.arange(node.size)
                cached_nodes[node] = column_count
                prefix_readouts[node] = NodeReadout(entries, column_count + entries, np.ones(node.size))
                column_count += node.size
        if not cached_nodes:
            return None
        prefix = PauliPlan(prefix_readouts, column_count, self.num_direct_inputs, self.cached_nodes)
        return prefix, PauliPlan(self.readouts, self.num_outputs, column_count, cached_nodes)
