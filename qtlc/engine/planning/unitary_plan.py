"""The unitary lowering: multiply the gates that follow the last input into one matrix per batch.

The matrix has a column for each basis state that the encoding can reach.
"""

from collections.abc import Callable, Sequence

import numpy as np

from qtlc.analysis.clifford_frame import FrameRotation
from qtlc.analysis.factors import Factor
from qtlc.analysis.variables import AngleSlot
from qtlc.engine.planning.graph import TableShape
from qtlc.engine.planning.rotation_order import BinarySpan, commute_to_front
from qtlc.engine.planning.rotation_plan import CopyPlan, FramedCopy, RotationPlan, build_amplitude_span
from qtlc.engine.planning.tables import BatchTable, TablePlan
from qtlc.ir.circuit import Circuit

_MAX_MATRIX_BITS = 24  # of the matrix's size


def plan_unitary(
    circuit: Circuit, copies: Sequence[list[Factor]], is_trained: Callable[[AngleSlot], bool], num_variables: int
) -> TablePlan | None:
    """Build the unitary plan of `circuit` from the factors of its `copies`, with tables after `num_variables` columns.

    Return None if the circuit has no input, no gate after its last input, or too large a matrix.
    """
    copy_plans = []
    tables = list[BatchTable]()
    for factors in copies:
        copy = FramedCopy(circuit, factors, is_trained)
        shared, encoding = commute_to_front(reversed(copy.rotations), _is_shared, copy.width)
        span = build_amplitude_span(circuit.amplitudes) if circuit.amplitudes else BinarySpan()
        encoding_steps = copy.order_rotations(encoding[::-1], span)
        column_count = 1 << len(span.basis)
        shared_steps = copy.order_rotations(shared[::-1], span)
        bits = len(span.basis)
        if column_count == 1 or not shared or column_count << bits > 1 << _MAX_MATRIX_BITS:
            return None
        shape = TableShape(tables[-1].shape.end if tables else num_variables, 1 << bits, column_count)
        matrix_plan = RotationPlan(
            (CopyPlan(copy.restrict_steps(shared_steps, span), (), bits),), column_count, 1 << bits
        )
        tables.append(BatchTable(matrix_plan, np.eye(column_count, dtype=np.float32), shape, is_transposed=True))
        copy_plans.append(CopyPlan(copy.restrict_steps(encoding_steps, span), copy.build_readouts(span), bits, shape))
    return TablePlan(RotationPlan(tuple(copy_plans), circuit.amplitude_value_count, circuit.num_outputs), tuple(tables))


def _is_shared(rotation: FrameRotation) -> bool:
    return rotation.variable is None or not rotation.variable.per_sample
