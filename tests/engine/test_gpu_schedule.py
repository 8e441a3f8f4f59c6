"""Runs the tables of the Triton executor in NumPy, which covers more cases than Triton's interpreter can."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qtlc.analysis.bases import SignedFlip
from qtlc.engine.gpu.layouts import build_tables
from qtlc.engine.gpu.schedule import TileShape, schedule_passes
from qtlc.engine.planning.planner import lower_circuit
from tests.strategies import create_case

STATE_BITS = 14


def compute_signs(indices, mask):
    return 1.0 - 2 * (np.bitwise_count(indices & mask) & 1)


def expand_sources(sources, shape):
    thread_count = 1 << shape.tile_bits - shape.register_bits
    return (sources[thread_count:, None] ^ sources[:thread_count]).ravel()


def run_pass(state, tile_pass, angles, shape):
    tables = build_tables(tile_pass, shape)
    registers = np.arange(1 << shape.register_bits)[:, None]
    offsets = (tables.rows[:, None] << shape.row_bits | np.arange(1 << shape.row_bits)).ravel()
    for forward, backward in zip(tables.forward_sources, tables.backward_sources, strict=True):
        assert (expand_sources(forward, shape)[expand_sources(backward, shape)] == np.arange(len(offsets))).all()
    step_indices = [rotation.step_index for block in tile_pass.blocks for rotation in block.rotations]
    for tile_index in range(1 << tile_pass.live_bits - shape.tile_bits):
        base = int(tables.bases @ (tile_index >> np.arange(32) & 1))
        tile = state[offsets ^ base]
        for block in range(len(tile_pass.blocks)):
            tile = tile[expand_sources(tables.forward_sources[block], shape)].reshape(len(registers), -1)
            for step in range(*tables.block_starts[block : block + 2]):
                z, code = map(int, tables.steps[step + 1])
                pair_bit = ((code & 15) + 1) // 2
                x = 1 << pair_bit | code & 1
                is_second = registers >> pair_bit & 1
                first = registers ^ x * is_second
                pair = first >> pair_bit + 1 << pair_bit | first & (1 << pair_bit) - 1
                signs = compute_signs(base ^ tables.origins[block], z) * compute_signs(pair, code >> 4)
                angle = angles[step_indices[step]]
                tile = np.cos(angle) * tile + np.sin(angle) * (1 - 2 * is_second) * signs * tile[registers[:, 0] ^ x]
            tile = tile.ravel()
        state[offsets ^ base] = tile[expand_sources(tables.forward_sources[-1], shape)]


@settings(max_examples=20)
@given(
    st.integers(0, 2**32),
    st.sampled_from([TileShape(10, 5, 4), TileShape(12, 4, 3), TileShape(13, 5, 4), TileShape(14, 5, 4)]),
    st.sampled_from([0.1, 0.5]),
)
def test_the_passes_equal_the_rotations_in_their_original_order(seed, shape, density):
    generator = np.random.default_rng(seed)
    indices = np.arange(1 << STATE_BITS)
    masks = ((generator.random((80, 2, STATE_BITS)) < density) @ (1 << np.arange(STATE_BITS))).tolist()
    flips = [SignedFlip(x, z if (x & z).bit_count() & 1 else z ^ x & -x, 1) for x, z in masks if x]
    angles = generator.normal(size=len(flips))
    expected = np.zeros(len(indices))
    expected[:4] = generator.normal(size=4)
    actual = expected.copy()
    for (x, z, _), angle in zip(flips, angles, strict=True):
        expected = np.cos(angle) * expected + np.sin(angle) * compute_signs(indices, z) * expected[indices ^ x]
    for tile_pass in schedule_passes(flips, 2, STATE_BITS, shape):
        run_pass(actual, tile_pass, angles, shape)
    np.testing.assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize("entangler", ["cx", "cz"])
def test_layers_need_few_passes_and_have_few_bank_conflicts(entangler):
    body = f"qubits 20; encode angle(ry); for i in 1..12 {{ apply rot; apply {entangler}, on=ring }}; measure Z(live)"
    (copy,) = lower_circuit(
        create_case(f"model random {{ {body} }}").circuit, only="rotations", on_gpu=True
    ).plan.copies
    shape = TileShape(13, 5, 4)
    passes = schedule_passes([step.flip for step in copy.steps], 0, copy.bits, shape)
    assert len(passes) <= 12 * 2.5
    tables = [build_tables(tile_pass, shape) for tile_pass in passes]
    reads = [
        sources
        for pass_tables in tables
        for sources in (*pass_tables.forward_sources[:-1], *pass_tables.backward_sources[1:])
    ]
    assert np.mean([32 / len(set(sources[:32] % 32)) for sources in reads]) < 1.2
