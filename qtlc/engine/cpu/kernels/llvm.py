"""Functions that emit the LLVM IR fragments common to the generated inner loops."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from llvmlite import ir

I32 = ir.IntType(32)
I64 = ir.IntType(64)
_ALLOW_FMA = ["contract"]


def emit_multiply(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    """Emit `left * right`, which LLVM may fuse with an addition."""
    return builder.fmul(left, right, flags=_ALLOW_FMA)


def emit_add(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    """Emit `left + right`, which LLVM may fuse with a multiplication."""
    return builder.fadd(left, right, flags=_ALLOW_FMA)


def emit_subtract(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    """Emit `left - right`, which LLVM may fuse with a multiplication."""
    return builder.fsub(left, right, flags=_ALLOW_FMA)


def emit_parity(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    """Emit the number of set bits in the int64 `bits`, modulo 2."""
    return builder.and_(builder.ctpop(bits), I64(1))


def emit_broadcast(builder: ir.IRBuilder, scalar: ir.Value, lane_count: int) -> ir.Value:
    """Emit a vector with `scalar` in each of its `lane_count` lanes."""
    first_lane = builder.insert_element(ir.VectorType(scalar.type, lane_count)(ir.Undefined), scalar, I32(0))
    return builder.shuffle_vector(first_lane, first_lane, ir.VectorType(I32, lane_count)(None))


def emit_transposition(builder: ir.IRBuilder, rows: list[ir.Value]) -> list[ir.Value]:
    """Emit the transpose of the square matrix whose `rows` are vectors, and return its rows."""
    lanes = range(len(rows))
    indices_type = ir.VectorType(I32, len(lanes))
    for bit in range(len(lanes).bit_length() - 1):  # exchange this bit of the row index with that of the lane
        mask = 1 << bit
        lower = indices_type([len(lanes) + (lane ^ mask) if lane & mask else lane for lane in lanes])
        upper = indices_type([len(lanes) + lane if lane & mask else lane ^ mask for lane in lanes])
        rows = [
            builder.shuffle_vector(rows[row & ~mask], rows[row | mask], upper if row & mask else lower) for row in lanes
        ]
    return rows


def emit_switch(builder: ir.IRBuilder, selector: ir.Value, cases: Mapping[int, Callable[[], None]]) -> None:
    """Emit a switch on `selector`. `cases` maps each value to a function that emits the body of its case."""
    exit_block = builder.append_basic_block("done")
    switch = builder.switch(selector, exit_block)
    for value, emit_body in cases.items():
        case_block = builder.append_basic_block("case")
        switch.add_case(I64(value), case_block)
        builder.position_at_end(case_block)
        emit_body()
        builder.branch(exit_block)
    builder.position_at_end(exit_block)


def emit_loads(builder: ir.IRBuilder, pointer: ir.Value, start: ir.Value, count: int) -> list[ir.Value]:
    """Emit loads of `pointer[start : start + count]` and return the loaded values."""
    first_pointer = builder.gep(pointer, [start])
    return [builder.load(builder.gep(first_pointer, [I64(index)])) for index in range(count)]


@contextmanager
def emit_loop(builder: ir.IRBuilder, stop: ir.Value, step: int) -> Iterator[ir.Value]:
    """Emit a loop over `range(0, stop, step)` around the body of the `with` statement, and yield its index.

    The body runs at least once. Unrolling is disabled, because it slows compilation and does not speed up these loops.
    """
    entry_block = builder.block
    body_block = builder.append_basic_block("loop")
    builder.branch(body_block)
    builder.position_at_end(body_block)
    index = builder.phi(I64)
    index.add_incoming(I64(0), entry_block)
    yield index
    next_index = builder.add(index, I64(step))
    exit_block = builder.append_basic_block("after")
    index.add_incoming(next_index, builder.block)
    back_edge = builder.cbranch(builder.icmp_signed("<", next_index, stop), body_block, exit_block)
    module = builder.module
    metadata = ir.values.MDValue(module, [], name=str(len(module.metadata)))
    metadata.operands = (metadata, module.add_metadata(["llvm.loop.unroll.disable"]))  # LLVM requires a self-reference
    back_edge.set_metadata("llvm.loop", metadata)
    builder.position_at_end(exit_block)
