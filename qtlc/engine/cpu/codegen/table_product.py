"""Emits the product of a batch table and the vectors of a tile, and its gradients."""

from qtlc.engine.cpu import instructions as op
from qtlc.engine.cpu.codegen.assembler import Assembler, AxisOffsets, Buffer, Operand
from qtlc.engine.planning.graph import TableShape


class TableMultiplier:
    """Emits `out = table @ vector` for each sample. Each entry of the table is one scalar, common to all lanes.

    Every `Operand` argument is a column: it has row axes and no column axes.

    Args:
        assembler: The assembler to emit into. The constructor emits the copies from and to the shared variables.
        shape: The shape of the table and its location among the shared variables.
        requires_gradient: Whether the gradient of the table is required.
    """

    def __init__(self, assembler: Assembler, shape: TableShape, requires_gradient: bool) -> None:
        self._assembler = assembler
        self._shape = shape
        buffer = assembler.allocate_shared(shape.size // assembler.lane_count)
        assembler.forward.prologue.append((op.LOAD_SHARED, buffer.address, 0, 0, shape.size, shape.offset))
        self._table = Operand(buffer, 0, create_axis(shape.rows, shape.stride), create_axis(shape.columns, 1))
        self._gradient: Buffer | None = None
        if requires_gradient:
            self._gradient = assembler.allocate_shared_gradient(buffer.size)
            assembler.backward.epilogue.append(
                (op.STORE_SHARED, self._gradient.address, 0, 0, shape.size, shape.offset)
            )

    def emit_product(self, out: Operand, vector: Operand) -> None:
        """Emit `out = table @ vector` into the forward loop."""
        assembler = self._assembler
        assembler.emit_broadcast_contraction(assembler.forward.loop, out, self._table, vector, accumulates=False)

    def emit_vector_gradient(self, grad_out: Operand, grad_vector: Operand, accumulates: bool) -> None:
        """Emit `grad_vector = table.T @ grad_out`, or with `accumulates` its addition, into the backward loop."""
        assembler = self._assembler
        code = assembler.backward.loop
        assembler.emit_broadcast_contraction(code, grad_vector, self._table.transposed, grad_out, accumulates)

    def emit_table_gradient(self, grad_out: Operand, vector: Operand) -> None:
        """Emit the addition of the outer products of `grad_out` and `vector` to the table's gradient, if it has one.

        `vector` is transposed so that each sample is a row. The sum over the samples is then a matrix product.
        """
        if self._gradient is None:
            return
        assembler = self._assembler
        code = assembler.backward.loop
        lane_count = assembler.lane_count
        row_width = self._shape.stride // lane_count
        columns = create_axis(row_width, 1)
        transposed = assembler.emit_transpose(code, vector, row_width)
        right = Operand(transposed, 0, create_axis(lane_count, row_width), columns)
        scalar_rows = tuple(tuple(offset * lane_count for offset in axis) for axis in grad_out.rows)
        left = Operand(grad_out.buffer, grad_out.start, scalar_rows, create_axis(lane_count, 1))
        out = Operand(self._gradient, 0, create_axis(self._shape.rows, row_width), columns)
        assembler.emit_broadcast_contraction(code, out, left, right, accumulates=True)


def as_column(buffer: Buffer) -> Operand:
    """Return a view of all vectors of `buffer` as one column."""
    return Operand(buffer, 0, create_axis(buffer.size, 1), ())


def create_axis(count: int, stride: int) -> tuple[AxisOffsets]:
    """Return one axis of `count` entries that are `stride` apart, as the rows or the columns of an `Operand`."""
    return (tuple(range(0, count * stride, stride)),)
