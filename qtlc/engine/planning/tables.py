"""Plans that compute the work common to a batch once, as a table that multiplies every sample's state."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qtlc.engine.planning.costs import (
    MIN_FULL_BATCH_SIZE,
    REFERENCE_BATCH_SIZE,
    TABLE_CALL_COST,
    TABLE_FACTOR_COST,
    TABLE_FILL_COST,
    Cost,
)
from qtlc.engine.planning.graph import TableShape
from qtlc.engine.planning.pauli_plan import PauliPlan
from qtlc.engine.planning.rotation_plan import RotationPlan
from qtlc.engine.planning.state_plan import StatePlan

TapePlan = PauliPlan | StatePlan | RotationPlan
"""A plan that compiles to a single instruction tape."""


class BatchTable(NamedTuple):
    """A matrix that is computed once per batch, as the outputs of `plan` on the constant input `rows`."""

    plan: StatePlan | RotationPlan
    rows: np.ndarray
    shape: TableShape
    is_transposed: bool  # each of `rows` gives a column


@dataclass(frozen=True, eq=False)
class TablePlan:
    """A per-sample plan, and the tables that it reads."""

    sample_plan: PauliPlan | RotationPlan  # it reads the tables from columns after the shared variables
    tables: tuple[BatchTable, ...]

    @property
    def num_direct_inputs(self) -> int:
        """The number of leading entries of an input row that are not angles."""
        return self.sample_plan.num_direct_inputs

    @property
    def num_outputs(self) -> int:
        """The length of an output row."""
        return self.sample_plan.num_outputs

    @property
    def reads_inputs(self) -> bool:
        """Whether the plan reads any per-sample angle."""
        return self.sample_plan.reads_inputs

    @cached_property
    def cost(self) -> Cost:
        """The estimated cost of one sample at the reference batch size."""
        return self.estimate_cost(REFERENCE_BATCH_SIZE)

    @cached_property
    def fill_overhead(self) -> float:
        """The cost per batch, beyond `estimate_cost`, of filling Heisenberg tables on a CPU.

        Such a table has too few rows to fill the lanes. The lanes hold qubits instead, which doubles the work through
        swaps, and each row decodes every instruction.
        """
        units = 0.0
        for plan, rows, _, _ in self.tables:
            if isinstance(plan, StatePlan):
                units += len(rows) * (plan.cost.units + TABLE_FACTOR_COST * sum(map(len, plan.copies)))
        return units

    def estimate_cost(self, batch_size: int) -> Cost:
        """Return the cost of one sample, with the tables' cost divided among `batch_size` samples."""
        multiply_adds, units, byte_count = self.sample_plan.cost
        units *= max(1, MIN_FULL_BATCH_SIZE / batch_size)
        for plan, rows, shape, _ in self.tables:
            multiply_adds += plan.cost.multiply_adds * len(rows) / batch_size
            units += (plan.cost.units * len(rows) + TABLE_FILL_COST * shape.size + TABLE_CALL_COST) / batch_size
            byte_count += plan.cost.bytes + 8 * 6 * shape.size
        return Cost(multiply_adds, units, byte_count)

    def split(self) -> None:
        """Return None: there is no prefix worth caching, since the tables already hold the shared work."""
