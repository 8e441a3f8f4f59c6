"""The executor for NumPy arrays. It runs tapes in the numba interpreter, and needs neither torch nor autograd."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qtlc.engine.cpu.derived_angles import AngleProgram, add_derived_columns, add_derived_weights
from qtlc.engine.cpu.normalization import add_row_normalization
from qtlc.engine.cpu.tables import add_batch_tables
from qtlc.engine.cpu.tape_function import TapeFunction
from qtlc.engine.cpu.vjp import ForwardFunction
from qtlc.engine.cpu.windows import build_window_function
from qtlc.engine.executor import Executor
from qtlc.engine.planning.tables import BatchTable, TapePlan
from qtlc.engine.planning.window_plan import WindowPlan
from qtlc.ir.angles import Angle


@dataclass(frozen=True)
class CpuExecutor(Executor[ForwardFunction]):
    """Builds functions of C-contiguous arrays of `dtype`, which is float32 or float64."""

    dtype: np.dtype

    def build_tape(self, plan: TapePlan) -> ForwardFunction:
        return TapeFunction(plan, self.dtype).run_forward

    def build_windows(self, plan: WindowPlan) -> ForwardFunction:
        return build_window_function(plan, self.dtype)

    def add_tables(self, inner: ForwardFunction, tables: Sequence[BatchTable]) -> ForwardFunction:
        return add_batch_tables(inner, tables, self.dtype)

    def add_shared_angles(self, inner: ForwardFunction, angles: Sequence[Angle], weight_count: int) -> ForwardFunction:
        return add_derived_weights(inner, AngleProgram(angles, 0, weight_count, self.dtype))

    def add_sample_angles(
        self, inner: ForwardFunction, angles: Sequence[Angle], input_offset: int, row_width: int
    ) -> ForwardFunction:
        return add_derived_columns(inner, AngleProgram(angles, input_offset, row_width, self.dtype))

    def add_normalization(self, inner: ForwardFunction) -> ForwardFunction:
        return add_row_normalization(inner, self.dtype)
