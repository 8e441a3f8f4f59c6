"""The numba kernel that interprets a tape. `qtlc.engine.cpu.instructions` specifies each instruction."""

import math

import numpy as np

from qtlc.engine.cpu import instructions as op
from qtlc.engine.cpu.kernels.contraction import run_broadcast_contract, run_contract
from qtlc.engine.cpu.kernels.rotation import run_rotate
from qtlc.engine.cpu.kernels.simd import (
    broadcast,
    compute_parity,
    get_scalar_view,
    load,
    load_unaligned,
    permute_lanes,
    resolve_address,
    store,
    store_unaligned,
    sum_lanes,
    transpose_vectors,
)
from qtlc.engine.cpu.kernels.sincos import MAX_ANGLE, are_in_range, compute_cosine, compute_sine
from qtlc.engine.cpu.kernels.subnormals import enable_flush_to_zero, restore_float_mode
from qtlc.engine.pointers import get_pointer
from qtlc.kernel_cache import define_kernel

_MIN_BLOCKED_COLUMNS = 256
_COLUMN_BLOCK_SIZE = 64


@define_kernel(nogil=True, error_model="numpy", no_cfunc_wrapper=True)
def run_tape(
    shared: np.ndarray,
    source: np.ndarray,
    destination: np.ndarray,
    first_tile: int,
    memory: np.ndarray,
    tape: np.ndarray,
    integer_table: np.ndarray,
    coefficient_table: np.ndarray,
    tile_stride: int,
    has_rotations: bool | None,
    has_state: bool | None,
    has_tables: bool | None,
) -> None:
    """Run the prologue of `tape`, then its loop once for each tile of the rows of `source`, then its epilogue.

    The last three arguments are True or None. numba removes a branch that tests an argument of type None, so each type
    of plan compiles only the instructions that it uses.

    Args:
        shared: The shared variables, or in a backward tape their gradients, shape (variables,).
        source: The array that READ_COLUMNS and SINCOS read, shape (samples, columns).
        destination: The array to which WRITE_COLUMNS adds, shape (samples, columns).
        first_tile: The index of the memory region that belongs to the first tile of `source`.
        memory: The array of vectors.
        tape: The header and the instructions, shape (rows, INSTRUCTION_WIDTH).
        integer_table: The lists of offsets that the instructions index.
        coefficient_table: The constant factors that the instructions index.
        tile_stride: The distance in vectors between the regions of consecutive tiles, or 0 if they use one region.
        has_rotations: True to compile ROTATE, COPY_BLOCK and NEXT_BLOCK; None to compile CONTRACT.
        has_state: True to compile APPLY_FLIP and OVERLAP.
        has_tables: True to compile the opcodes from BROADCAST_CONTRACT up.
    """
    float_mode = enable_flush_to_zero()
    scalars, lane_count = get_scalar_view(memory)
    zero = broadcast(memory, 0.0)
    code = get_pointer(tape)
    table = get_pointer(integer_table)
    coefficients = get_pointer(coefficient_table)
    variables = get_pointer(shared)
    source_data = get_pointer(source)
    source_width = source.shape[1]
    destination_data = get_pointer(destination)
    destination_width = destination.shape[1]
    loop_start, loop_stop, tile_samples, shared_size, is_reversed = code[0], code[1], code[2], code[3], code[4]
    tile_count = (source.shape[0] + tile_samples - 1) // tile_samples
    block = block_start = 0
    for iteration in range(tile_count):
        tile = tile_count - 1 - iteration if is_reversed else iteration  # the tiles saved last are still in the cache
        first_sample = tile * tile_samples
        tile_address = shared_size + (first_tile + tile) * tile_stride
        sample_count = source.shape[0] - first_sample if tile == tile_count - 1 else tile_samples
        counter = loop_start if iteration else op.INSTRUCTION_WIDTH
        stop = tape.size if iteration == tile_count - 1 else loop_stop
        while counter < stop:
            opcode = code[counter]
            out = resolve_address(code[counter + 1], tile_address)
            a = resolve_address(code[counter + 2], tile_address)
            b = resolve_address(code[counter + 3], tile_address)
            fields = counter + 4
            size, field_1, field_2, field_3 = code[fields], code[fields + 1], code[fields + 2], code[fields + 3]
            counter += op.INSTRUCTION_WIDTH
            if opcode == op.CONTRACT or opcode == op.ROTATE:
                if has_rotations is None:
                    run_contract(memory, integer_table, tape, fields, out, a, b)
                else:
                    run_rotate(memory, tape, fields, out, a, b, block_start)
            elif has_rotations is not None and opcode == op.COPY_BLOCK:
                origin = table[field_1 + block]
                writes_back = field_3
                for k in range(size):
                    member = a + (origin ^ table[field_2 + k])
                    store(memory, member if writes_back else out + k, load(memory, out + k if writes_back else member))
            elif has_rotations is not None and opcode == op.NEXT_BLOCK:
                block = block + 1 if block + 1 < field_1 else 0
                block_start = block * size
                if block > 0:
                    counter -= (field_2 + 1) * op.INSTRUCTION_WIDTH
            elif has_tables is not None and opcode >= op.BROADCAST_CONTRACT:
                if opcode == op.BROADCAST_CONTRACT:
                    run_broadcast_contract(memory, integer_table, tape, fields, out, a, b)
                elif opcode == op.LOAD_SHARED:
                    for k in range(size):
                        scalars[out * lane_count + k] = variables[field_1 + k]
                elif opcode == op.STORE_SHARED:
                    for k in range(size):
                        variables[field_1 + k] = scalars[out * lane_count + k]
                else:  # TRANSPOSE
                    for k in range(size // lane_count):
                        transpose_vectors(memory, a, integer_table, field_1 + k * lane_count, out + k, field_2)
                    for k in range(size & -lane_count, size):
                        index = a * lane_count + table[field_1 + k] // source.itemsize
                        for lane in range(lane_count):
                            scalars[(out + lane * field_2) * lane_count + k] = scalars[index + lane]
            elif has_state is not None and (opcode == op.APPLY_FLIP or opcode == op.OVERLAP):
                x, z, lane_mask = field_1, field_2, field_3
                if opcode == op.APPLY_FLIP:
                    a_factors = resolve_address(code[fields + 4], tile_address)
                    b_factors = resolve_address(code[fields + 5], tile_address)
                    for k in range(size):
                        parity = compute_parity(k & z)
                        flipped = load(memory, b + (k ^ x))
                        if lane_mask:
                            flipped = permute_lanes(flipped, lane_mask)
                        a_term = load(memory, a_factors + parity) * load(memory, a + k)
                        store(memory, out + k, a_term + load(memory, b_factors + parity) * flipped)
                else:
                    # k has even parity and k ^ pair_bit has odd parity. If z is 0, they give two independent sums.
                    pair_bit = z & -z if z else 1
                    even_sum = odd_sum = zero
                    for pair in range(size >> 1):
                        k = (pair & -pair_bit) << 1 | pair & (pair_bit - 1)
                        k ^= pair_bit * compute_parity(k & z)
                        even = load(memory, b + (k ^ x))
                        odd = load(memory, b + (k ^ pair_bit ^ x))
                        if lane_mask:
                            even = permute_lanes(even, lane_mask)
                            odd = permute_lanes(odd, lane_mask)
                        even_sum = even_sum + load(memory, a + k) * even
                        odd_sum = odd_sum + load(memory, a + (k ^ pair_bit)) * odd
                    odd_address = out + 1 if z else out
                    store(memory, out, load(memory, out) + even_sum)
                    store(memory, odd_address, load(memory, odd_address) + odd_sum)
            elif opcode == op.MULTIPLY_ADD:
                for k in range(size):
                    store(memory, out + k, load(memory, out + k) + load(memory, a + k) * load(memory, b + k))
            elif opcode == op.SHARED_SINCOS:
                angle = coefficients[field_2] * variables[field_1]
                store(memory, out + 1, broadcast(memory, math.cos(angle)))
                store(memory, out + 2, broadcast(memory, math.sin(angle)))
            elif opcode == op.SINCOS:
                for lane in range(lane_count):
                    sample = lane & (tile_samples - 1)
                    row = first_sample + (sample if sample < sample_count else 0)  # unused lanes repeat sample 0
                    scalars[out * lane_count + lane] = source_data[row * source_width + field_1]
                angles = broadcast(memory, coefficients[field_2]) * load(memory, out)
                store(memory, out + 1, compute_cosine(angles))
                store(memory, out + 2, compute_sine(angles))
                if not are_in_range(angles):
                    store(memory, out, angles)
                    for index in range(out * lane_count, (out + 1) * lane_count):
                        angle = scalars[index]
                        if angle >= MAX_ANGLE or angle <= -MAX_ANGLE:
                            scalars[index + lane_count] = math.cos(angle)
                            scalars[index + 2 * lane_count] = math.sin(angle)
                store(memory, out, broadcast(memory, 1.0))
            elif opcode == op.SUM_LANES:
                variables[field_1] += coefficients[field_2] * sum_lanes(load(memory, out))
                store(memory, out, zero)
            elif opcode == op.ZERO:
                for k in range(size):
                    store(memory, out + k, zero)
            elif opcode == op.READ_BLOCKS or opcode == op.WRITE_BLOCKS:
                is_read = opcode == op.READ_BLOCKS
                for k in range(size):
                    offsets = field_1 + k * (lane_count + 1) + 1
                    column = table[offsets - 1]
                    factors = load_unaligned(coefficients, field_2 + k * lane_count, memory)
                    for lane in range(lane_count):
                        vector = zero
                        if is_read and lane < sample_count:
                            index = (first_sample + lane) * source_width + column
                            vector = factors * load_unaligned(source_data, index, memory)
                        elif not is_read and table[offsets + lane] != op.UNUSED_COLUMN:
                            vector = load(memory, out + table[offsets + lane])
                        store(memory, b + lane, vector)
                    transpose_vectors(memory, b, integer_table, field_3, b, 1)
                    for lane in range(lane_count if is_read else sample_count):
                        vector = load(memory, b + lane)
                        if not is_read:
                            index = (first_sample + lane) * destination_width + column
                            total = load_unaligned(destination_data, index, memory) + factors * vector
                            store_unaligned(destination_data, index, total)
                        elif table[offsets + lane] != op.UNUSED_COLUMN:
                            address = out + table[offsets + lane]
                            store(memory, address, load(memory, address) + vector)
            elif opcode == op.WRITE_COLUMNS and size >= _MIN_BLOCKED_COLUMNS:
                # Long rows map to the same cache sets, so complete a block of columns in one row before the next row.
                for start in range(0, size, _COLUMN_BLOCK_SIZE):
                    for sample in range(sample_count):
                        row_start = (first_sample + sample) * destination_width
                        for k in range(start, min(start + _COLUMN_BLOCK_SIZE, size)):
                            value = scalars[out * lane_count + table[field_1 + 2 * k + 1] + sample]
                            destination_data[row_start + table[field_1 + 2 * k]] += coefficients[field_2 + k] * value
            else:  # READ_COLUMNS or WRITE_COLUMNS
                for k in range(size):
                    column = table[field_1 + 2 * k]
                    index = out * lane_count + table[field_1 + 2 * k + 1]
                    factor = coefficients[field_2 + k]
                    for sample in range(sample_count):
                        row = first_sample + sample
                        if opcode == op.READ_COLUMNS:
                            scalars[index + sample] += factor * source_data[row * source_width + column]
                        else:
                            destination_data[row * destination_width + column] += factor * scalars[index + sample]
    restore_float_mode(float_mode)
