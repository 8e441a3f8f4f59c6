"""Encodes a schedule as the integer tables that the kernels read.

A layout is a basis of a tile: the value at position p has the offset that is the exclusive or of the basis vectors that
the bits of p select. From the lowest, the bits of a position are the lane, the warp and the register. Between two
blocks the tile is permuted through shared memory, where position p is in bank p % 32.
"""

from itertools import pairwise
from random import Random
from typing import NamedTuple

import numpy as np

from qtlc.engine.gpu.schedule import LANE_BITS, IndexedFlip, RegisterBlock, TilePass, TileShape, extend_span
from qtlc.engine.planning.rotation_order import BinarySpan
from qtlc.engine.spans import enumerate_span

BASE_VECTOR_COUNT = 32
_VECTOR_BITS = 2  # a thread reads four contiguous values of device memory at once
_MAX_ATTEMPTS = 24  # to draw a basis vector that avoids bank conflicts


class PassTables(NamedTuple):
    """The int32 tables of one pass, which its backward pass also reads."""

    bases: np.ndarray  # the vectors whose combinations are the tiles' first offsets
    rows: np.ndarray  # each row's offset in the tile, in rows
    origins: np.ndarray  # for each block and thread, the offset of register 0
    block_starts: np.ndarray  # indices into `steps`, with one more for the end
    steps: np.ndarray  # for each rotation, its z mask and its code
    forward_sources: np.ndarray  # for each permutation, the source position of each thread and of each register
    backward_sources: np.ndarray


def build_tables(tile_pass: TilePass, shape: TileShape) -> PassTables:
    """Choose the layouts of `tile_pass` with a fixed seed, and return its tables for tiles of `shape`."""
    generator = Random(0)
    memory_layout = _choose_memory_layout(tile_pass.basis, shape, generator)
    layouts = _choose_block_layouts(tile_pass.blocks, memory_layout, generator)
    thread_bits = shape.tile_bits - shape.register_bits
    span = BinarySpan(memory_layout)
    extend_span(span, [1 << bit for bit in reversed(range(tile_pass.live_bits))], tile_pass.live_bits)
    bases = sorted(span.basis[shape.tile_bits :])
    transitions = list(pairwise([memory_layout, *layouts, memory_layout]))
    steps = [_encode_rotation(rotation, block) for block in tile_pass.blocks for rotation in block.rotations]
    tables = (
        bases + [0] * (BASE_VECTOR_COUNT - len(bases)),
        enumerate_span(memory_layout[shape.row_bits :]) >> shape.row_bits,
        [enumerate_span(layout[:thread_bits]) for layout in layouts],
        np.cumsum([0, *(len(block.rotations) for block in tile_pass.blocks)]),
        [(0, 0), *steps, (0, 0)],  # the kernels prefetch one record past each end
        [_list_sources(before, after, thread_bits) for before, after in transitions],
        [_list_sources(after, before, thread_bits) for before, after in transitions],
    )
    return PassTables(*(np.array(table, np.int32) for table in tables))


def _encode_rotation(rotation: IndexedFlip, block: RegisterBlock) -> tuple[int, int]:
    """Return the z mask and the code of `rotation` within `block`.

    The low 4 bits of the code select the branch of the kernel: 0 for x = 1; otherwise twice the register bit that
    separates a pair, minus 1 if x has bit 0. The higher bits are the parities of z with the other register vectors.
    """
    x, z, _ = rotation.flip
    pair_bit = 0 if x == 1 else block.basis.index(x & ~1)
    other_vectors = block.basis[:pair_bit] + block.basis[pair_bit + 1 :]
    parities = sum(((z & vector).bit_count() & 1) << bit for bit, vector in enumerate(other_vectors))
    return z, parities << 4 | (2 * pair_bit - (x & 1) if pair_bit else 0)


def _choose_memory_layout(basis: list[int], shape: TileShape, generator: Random) -> list[int]:
    """Return the layout in which a tile is loaded and stored.

    Each row is contiguous. The order of the rows is randomized, so that the lanes of a warp seldom span the registers
    of one thread.
    """
    row_vectors = basis[: shape.row_bits]
    other_vectors = [vector >> shape.row_bits << shape.row_bits for vector in basis[shape.row_bits :]]
    return row_vectors + _draw_vectors(len(other_vectors), other_vectors, [], [], generator)


def _choose_block_layouts(blocks: list[RegisterBlock], memory_layout: list[int], generator: Random) -> list[list[int]]:
    """Return a layout for each of `blocks` that minimizes bank conflicts in the permutations between them.

    A permutation has no conflict if the lane vectors of the reader are linearly independent of the warp and register
    vectors of the writer.
    """
    memory_lanes = memory_layout[_VECTOR_BITS : _VECTOR_BITS + LANE_BITS]
    layouts: list[list[int]] = []
    for index, (registers, _) in enumerate(blocks):
        is_last = index == len(blocks) - 1
        previous = layouts[-1] if layouts else memory_layout
        avoided = [previous[LANE_BITS:], memory_layout[LANE_BITS:] if is_last else blocks[index + 1].basis]
        lanes = _draw_vectors(LANE_BITS, memory_layout, registers, avoided, generator)
        readers = [previous[:LANE_BITS] if layouts else memory_lanes]
        if is_last:
            readers.append(memory_lanes)
        warp_bits = len(memory_layout) - LANE_BITS - len(registers)
        avoided = [registers + reader for reader in readers]
        layouts.append(
            lanes + _draw_vectors(warp_bits, memory_layout, registers + lanes, avoided, generator) + registers
        )
    return layouts


def _draw_vectors(
    count: int, basis: list[int], excluded: list[int], avoided: list[list[int]], generator: Random
) -> list[int]:
    """Draw `count` vectors from the span of `basis`, independent of `excluded` and if possible of each `avoided`."""
    required = BinarySpan(excluded)
    preferred = [BinarySpan(vectors) for vectors in avoided]
    chosen: list[int] = []
    attempts = 0
    while len(chosen) < count:
        vector = 0
        selection = generator.getrandbits(len(basis))
        for bit, basis_vector in enumerate(basis):
            if selection >> bit & 1:
                vector ^= basis_vector
        attempts += 1
        if vector in required or (attempts < _MAX_ATTEMPTS and any(vector in span for span in preferred)):
            continue
        for span in (required, *preferred):
            span.add(vector)
        chosen.append(vector)
        attempts = 0
    return chosen


def _list_sources(source_layout: list[int], target_layout: list[int], thread_bits: int) -> np.ndarray:
    """Return the position in `source_layout` of each thread of `target_layout`, then that of each register."""
    span = BinarySpan(source_layout)
    positions = [span.get_coordinates(vector) for vector in target_layout]
    return np.concatenate([enumerate_span(positions[:thread_bits]), enumerate_span(positions[thread_bits:])])
