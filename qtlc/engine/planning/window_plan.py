"""The window plan: an approximation for wide circuits that keeps only marginals of neighbouring qubits at each cut.

Each marginal is computed by a small Pauli plan of its light cone. Windows with equal cones share one plan and are
rows of its batch, so a translation-invariant circuit has a few plans for each cut, whatever its width.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qtlc.engine.planning.costs import INPUT_ENTRY_COST, MIN_FULL_BATCH_SIZE, REFERENCE_BATCH_SIZE, Cost
from qtlc.engine.planning.pauli_plan import PauliPlan

CONSTANTS = (0.0, 1.0)
"""The first columns of a sample's buffer. Its variables follow, and then the results of each pass."""


class WindowPass(NamedTuple):
    """One Pauli plan, run on each of several windows."""

    plan: PauliPlan
    sources: np.ndarray  # for each window, the buffer columns that form its input row


@dataclass(frozen=True, eq=False)
class WindowPlan:
    """A sequence of passes over a per-sample buffer, which starts with `CONSTANTS` and `num_variables` angles."""

    passes: tuple[WindowPass, ...]
    num_variables: int
    outputs: np.ndarray  # the buffer column of each output
    correlation_span: int  # see `compute_correlation_span`

    num_direct_inputs = 0
    reads_inputs = True

    @property
    def num_outputs(self) -> int:
        """The length of an output row."""
        return len(self.outputs)

    @cached_property
    def num_columns(self) -> int:
        """The length of a sample's buffer."""
        results = sum(len(sources) * plan.num_outputs for plan, sources in self.passes)
        return len(CONSTANTS) + self.num_variables + results

    @cached_property
    def cost(self) -> Cost:
        """The estimated cost of one sample at the reference batch size."""
        return self.estimate_cost(REFERENCE_BATCH_SIZE)

    def estimate_cost(self, batch_size: int) -> Cost:
        """Return the cost of one sample in a batch of `batch_size`. The backward pass recomputes the forward pass."""
        multiply_adds = sum(plan.cost.multiply_adds * len(sources) for plan, sources in self.passes)
        units = sum(
            plan.cost.units * max(len(sources), MIN_FULL_BATCH_SIZE / batch_size) + INPUT_ENTRY_COST * sources.size
            for plan, sources in self.passes
        )
        byte_count = sum(plan.cost.bytes for plan in {plan for plan, _ in self.passes})
        return Cost(multiply_adds, 4 / 3 * units, byte_count + 8 * REFERENCE_BATCH_SIZE * self.num_columns)

    def split(self) -> None:
        """Return None: a cached prefix has hundreds of entries per qubit, which are as slow to load as to compute."""
