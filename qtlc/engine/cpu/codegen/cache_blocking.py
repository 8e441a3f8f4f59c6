"""Groups rotations into sweeps, each of which reads and writes a large state once.

The rotations of a sweep combine a scalar only with those whose indices differ from its own by a vector in the span of
their x masks. The cosets of that span are independent blocks. Each block is copied to a buffer that fits in the cache,
rotated by the whole sweep, and copied back.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from qtlc.engine.cpu.kernels.simd import count_lanes
from qtlc.engine.planning.rotation_order import LOOKAHEAD, BinarySpan, commute_to_front
from qtlc.engine.planning.rotation_plan import RotationStep
from qtlc.engine.spans import enumerate_span

BLOCK_BYTES = 256 << 10  # a block and its gradient fill half of an L2 cache
MIN_BLOCKED_BYTES = 4 << 20  # a smaller state is as fast without blocking, in the L3 cache
_CONTIGUOUS_BITS = 3  # a block consists of runs of 2^3 adjacent vectors, which memory delivers faster


class BlockIndices(NamedTuple):
    """The partition of a state into blocks. Vector k of block j is vector `origins[j] ^ offsets[k]` of the state."""

    origins: np.ndarray
    offsets: np.ndarray


class RotationSweep(NamedTuple):
    """Rotations that are applied in one pass over the state.

    Attributes:
        steps: The rotations. With `blocks`, their masks index the scalars of the concatenated blocks, and their `bits`
            are those of one block.
        blocks: The partition of the state, or None if there are at most two steps, which act on the state in place.
    """

    steps: Sequence[RotationStep]
    blocks: BlockIndices | None


def get_block_size(state_size: int, vector_dtype: np.dtype) -> int:
    """Return the number of vectors to process at a time, in a state of `state_size` vectors."""
    if state_size * vector_dtype.itemsize < MIN_BLOCKED_BYTES:
        return state_size
    return BLOCK_BYTES // vector_dtype.itemsize


def iterate_sweeps(steps: list[RotationStep], vector_dtype: np.dtype) -> Iterator[RotationSweep]:
    """Yield the sweeps that apply `steps`, whose masks and nondecreasing `bits` refer to scalar indices."""
    lane_bits = count_lanes(vector_dtype).bit_length() - 1
    unblocked_count = sum(vector_dtype.itemsize << (step.bits - lane_bits) < MIN_BLOCKED_BYTES for step in steps)
    for start in range(0, unblocked_count, 2):
        yield RotationSweep(steps[start : min(start + 2, unblocked_count)], None)
    remaining = steps[unblocked_count:]
    block_bits = lane_bits + (BLOCK_BYTES // vector_dtype.itemsize).bit_length() - 1
    while remaining:
        span = BinarySpan(1 << bit for bit in range(min(lane_bits + _CONTIGUOUS_BITS, block_bits - 1)))
        group, remaining = _take_group(span, remaining, lane_bits, block_bits)
        for bit in range(max(step.bits for step in group)):
            span.add(1 << bit)
        block_steps = [step.replace_flip(span.restrict_flip(step.flip), block_bits) for step in group]
        origins = enumerate_span(span.basis[block_bits:]) >> lane_bits
        offsets = enumerate_span(span.basis[lane_bits:block_bits]) >> lane_bits
        yield RotationSweep(block_steps, BlockIndices(origins, offsets))


def _take_group(
    span: BinarySpan, steps: list[RotationStep], lane_bits: int, block_bits: int
) -> tuple[list[RotationStep], list[RotationStep]]:
    """Return the steps that can run next within one block, and the other steps.

    `span` is extended with their x masks, up to the dimension `block_bits`.
    """

    def try_add(step: RotationStep) -> bool:
        if len(span.basis) < block_bits:
            span.add(step.flip.x >> lane_bits << lane_bits)
        return step.flip.x in span

    group, skipped = commute_to_front(steps[:LOOKAHEAD], try_add, steps[-1].bits)
    return group, skipped + steps[LOOKAHEAD:]
