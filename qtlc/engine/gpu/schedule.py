"""Groups rotations into passes over device memory, and into blocks that run in registers.

A rotation combines the values at indices k and k ^ x. Rotations whose x masks lie in one subspace over GF(2) therefore
act on each coset of that subspace independently. A pass loads each coset of a large subspace, called a tile, on chip.
Within the pass, each thread holds one coset of a small subspace in registers while it applies a block.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from qtlc.analysis.bases import SignedFlip
from qtlc.engine.planning.rotation_order import BinarySpan, commute_to_front

LANE_BITS = 5  # a warp has 32 threads
_PASS_LOOKAHEAD = 1000  # rotations; this also bounds the partial sums of one pass
_BLOCK_LOOKAHEAD = 150


class TileShape(NamedTuple):
    """The size of a tile and of its parts. Each field is the base-2 logarithm of a count of real values."""

    tile_bits: int
    register_bits: int  # held by one thread
    row_bits: int  # contiguous in device memory


class IndexedFlip(NamedTuple):
    """The generator of a rotation, with the index of its step in the plan."""

    step_index: int
    flip: SignedFlip


class RegisterBlock(NamedTuple):
    """Rotations that a thread applies without leaving its registers, which are indexed by the vectors of `basis`.

    Every x mask is `basis[0]`, another basis vector, or the exclusive or of `basis[0]` and another basis vector.
    """

    basis: list[int]
    rotations: list[IndexedFlip]


class TilePass(NamedTuple):
    """The blocks that one kernel launch applies to each tile."""

    basis: list[int]  # of the tile; it begins with the bits of a row
    blocks: list[RegisterBlock]
    live_bits: int  # only the first 2^live_bits values of the state can be nonzero after the pass


def schedule_passes(flips: Sequence[SignedFlip], input_bits: int, state_bits: int, shape: TileShape) -> list[TilePass]:
    """Group rotations into passes. A rotation moves only past rotations with which it commutes.

    Args:
        flips: The generator of each rotation, in circuit order.
        input_bits: Only the first 2^input_bits values of the initial state can be nonzero.
        state_bits: The base-2 logarithm of the size of the state, at least `shape.tile_bits`.
        shape: The shape of a tile.

    Returns:
        At least one pass. The last pass covers the whole state.
    """
    remaining = [IndexedFlip(*pair) for pair in enumerate(flips)]
    passes: list[TilePass] = []
    live_bits = input_bits
    while remaining or not passes:
        span = BinarySpan(1 << bit for bit in range(shape.row_bits))
        if state_bits == shape.tile_bits:
            rotations = remaining
            remaining = []
        else:
            rotations, remaining = _take_rotations(remaining, _fit_in_tile(span, shape), state_bits, _PASS_LOOKAHEAD)
        extend_span(span, [1 << bit for bit in range(state_bits)], shape.tile_bits)
        live_bits = max(live_bits, max(span.basis).bit_length()) if remaining else state_bits
        passes.append(TilePass(span.basis, _schedule_blocks(rotations, span.basis, state_bits, shape), live_bits))
    return passes


def extend_span(span: BinarySpan, masks: Sequence[int], dimension: int) -> None:
    """Add `masks` to `span` in order, until it has `dimension` basis vectors."""
    for mask in masks:
        if len(span.basis) < dimension:
            span.add(mask)


def _schedule_blocks(
    remaining: list[IndexedFlip], tile_basis: list[int], width: int, shape: TileShape
) -> list[RegisterBlock]:
    """Group the rotations of a pass into blocks. Each has bit 0, which selects the real or the imaginary part."""
    blocks = []
    while remaining:
        span = BinarySpan([1])
        rotations, remaining = _take_rotations(remaining, _fit_in_registers(span, shape), width, _BLOCK_LOOKAHEAD)
        extend_span(span, tile_basis[::-1], shape.register_bits)
        blocks.append(RegisterBlock(span.basis, rotations))
    return blocks


def _take_rotations(
    rotations: list[IndexedFlip], try_add: Callable[[IndexedFlip], bool], width: int, lookahead: int
) -> tuple[list[IndexedFlip], list[IndexedFlip]]:
    """Return the rotations that `try_add` accepts and that commute with all skipped earlier ones, and the others."""
    taken, skipped = commute_to_front(rotations[:lookahead], try_add, width)
    return taken, skipped + rotations[lookahead:]


def _fit_in_tile(span: BinarySpan, shape: TileShape) -> Callable[[IndexedFlip], bool]:
    """Return a predicate that accepts a rotation if `span` can be extended to its x mask within one tile."""

    def try_add(rotation: IndexedFlip) -> bool:
        extend_span(span, [rotation.flip.x], shape.tile_bits)
        return rotation.flip.x in span

    return try_add


def _fit_in_registers(span: BinarySpan, shape: TileShape) -> Callable[[IndexedFlip], bool]:
    """Return a predicate that accepts a rotation if it fits in a `RegisterBlock` whose basis extends `span`."""

    def try_add(rotation: IndexedFlip) -> bool:
        extend_span(span, [rotation.flip.x & ~1], shape.register_bits)
        return rotation.flip.x == 1 or rotation.flip.x & ~1 in span.basis

    return try_add
