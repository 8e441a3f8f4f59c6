"""The Triton kernels that apply one pass of rotations to a batch of states, and its adjoint.

Each program holds one tile. Within a block the tile is a tensor of shape (threads, registers), and every reshape, split
and join of its second axis only renames registers. The kernels read the circuit from the tables that `layouts`
describes, so they are compiled once for each tile shape and dtype.
"""

import triton
import triton.language as tl

_SIZES = ["state_bits", "tile_count_bits", "block_count", "first_step", "step_count"]


@triton.jit
def convert_sign_bit(bits: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """Return -1 where bit 31 of `bits` is set, and 1 elsewhere. 0x3F800000 is 1 in float32."""
    return (bits.to(tl.uint32) & 0x80000000 | 0x3F800000).to(tl.float32, bitcast=True).to(dtype)


@triton.jit
def compute_sign(masked_index: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """Return -1 to the number of set bits of `masked_index`. The product sums the nibbles' parities in bit 31."""
    folded = masked_index ^ (masked_index >> 1)
    folded ^= folded >> 2
    return convert_sign_bit((folded & 0x11111111).to(tl.uint32) * 0x88888888, dtype)


@triton.jit
def swap_neighbors(values: tl.tensor) -> tl.tensor:
    """Exchange columns 2k and 2k + 1 of `values`."""
    even, odd = tl.split(tl.reshape(values, (values.shape[0], values.shape[1] // 2, 2)))
    return tl.reshape(tl.join(odd, even), values.shape)


@triton.jit
def split_pairs(tile: tl.tensor, BRANCH: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Return the first and the second value of each pair that a rotation with the code `BRANCH` combines."""
    THREADS: tl.constexpr = tile.shape[0]
    PAIRS: tl.constexpr = tile.shape[1] // 2
    STRIDE: tl.constexpr = 1 << (BRANCH + 1) // 2
    first, second = tl.split(tl.permute(tl.reshape(tile, (THREADS, PAIRS // STRIDE, 2, STRIDE)), (0, 1, 3, 2)))
    first = tl.reshape(first, (THREADS, PAIRS))
    second = tl.reshape(second, (THREADS, PAIRS))
    if BRANCH % 2 == 1:
        second = swap_neighbors(second)
    return first, second


@triton.jit
def join_pairs(first: tl.tensor, second: tl.tensor, BRANCH: tl.constexpr) -> tl.tensor:
    """Return the tile whose pairs are `first` and `second`. This is the inverse of `split_pairs`."""
    THREADS: tl.constexpr = first.shape[0]
    PAIRS: tl.constexpr = first.shape[1]
    STRIDE: tl.constexpr = 1 << (BRANCH + 1) // 2
    if BRANCH % 2 == 1:
        second = swap_neighbors(second)
    pairs = tl.reshape(tl.join(first, second), (THREADS, PAIRS // STRIDE, STRIDE, 2))
    return tl.reshape(tl.permute(pairs, (0, 1, 3, 2)), (THREADS, 2 * PAIRS))


@triton.jit
def broadcast_signed(values: tl.tensor, code: tl.tensor, PAIR_BITS: tl.constexpr) -> tl.tensor:
    """Expand `values`, shape (threads,), to (threads, pairs), with the sign that `code` assigns to each pair."""
    expanded = tl.reshape(values, (values.shape[0], 1))
    for bit in tl.static_range(PAIR_BITS - 1, -1, -1):
        signed = expanded * convert_sign_bit(code << (27 - bit), values.dtype)
        expanded = tl.reshape(tl.join(expanded, signed), (values.shape[0], 2 * expanded.shape[1]))
    return expanded


@triton.jit
def sum_signed(values: tl.tensor, code: tl.tensor, PAIR_BITS: tl.constexpr) -> tl.tensor:
    """Reduce `values`, shape (threads, pairs), to (threads,). This is the transpose of `broadcast_signed`."""
    for bit in tl.static_range(PAIR_BITS):
        even, odd = tl.split(tl.reshape(values, (values.shape[0], values.shape[1] // 2, 2)))
        values = even + odd * convert_sign_bit(code << (27 - bit), values.dtype)
    return tl.reshape(values, (values.shape[0],))


@triton.jit
def flip_register_bit(tile: tl.tensor, BIT: tl.constexpr) -> tl.tensor:
    """Exchange the registers whose indices differ in `BIT`. LLVM reduces (a + b) - a to b, so this emits no
    instruction.

    `split` and `join` would have the same effect, but in a loop they make Triton's layout propagation take a minute.
    """
    INTEGER: tl.constexpr = tl.int32 if tile.dtype == tl.float32 else tl.int64
    pairs = tl.reshape(tile.to(INTEGER, bitcast=True), (tile.shape[0], tile.shape[1] >> (BIT + 1), 2, 1 << BIT))
    return tl.reshape(tl.sum(pairs, 2, keep_dims=True) - pairs, tile.shape).to(tile.dtype, bitcast=True)


@triton.jit
def rotate_pairs(tile: tl.tensor, cosine: tl.tensor, sines: tl.tensor, BRANCH: tl.constexpr) -> tl.tensor:
    """Rotate each pair of `tile` by `cosine` and its entry of `sines`, shape (threads, pairs)."""
    partners = flip_register_bit(tile, (BRANCH + 1) // 2)
    if BRANCH % 2 == 1:
        partners = flip_register_bit(partners, 0)
    return tl.fma(cosine, tile, join_pairs(sines, -1.0 * sines, BRANCH) * partners)


@triton.jit
def rotate_tile(
    tile: tl.tensor, cosine: tl.tensor, sines: tl.tensor, branch: tl.tensor, LOW: tl.constexpr, HIGH: tl.constexpr
) -> tl.tensor:
    """Call `rotate_pairs` for `branch` by a binary search in [LOW, HIGH), since registers have no run-time index."""
    if HIGH - LOW == 1:
        tile = rotate_pairs(tile, cosine, sines, LOW)
    elif branch < (LOW + HIGH) // 2:
        tile = rotate_tile(tile, cosine, sines, branch, LOW, (LOW + HIGH) // 2)
    else:
        tile = rotate_tile(tile, cosine, sines, branch, (LOW + HIGH) // 2, HIGH)
    return tile


@triton.jit
def undo_rotation(
    tile: tl.tensor,
    adjoint: tl.tensor,
    cosine: tl.tensor,
    sines: tl.tensor,
    code: tl.tensor,
    PAIR_BITS: tl.constexpr,
    LOW: tl.constexpr,
    HIGH: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return `tile` and `adjoint` after the inverse rotation, and each thread's gradient term before its sign."""
    if HIGH - LOW == 1:
        first, second = split_pairs(tile, LOW)
        adjoint_first, adjoint_second = split_pairs(adjoint, LOW)
        gradient = sum_signed(adjoint_first * second - adjoint_second * first, code, PAIR_BITS)
        tile = rotate_pairs(tile, cosine, sines, LOW)
        adjoint = rotate_pairs(adjoint, cosine, sines, LOW)
    elif code & 15 < (LOW + HIGH) // 2:
        tile, adjoint, gradient = undo_rotation(tile, adjoint, cosine, sines, code, PAIR_BITS, LOW, (LOW + HIGH) // 2)
    else:
        tile, adjoint, gradient = undo_rotation(tile, adjoint, cosine, sines, code, PAIR_BITS, (LOW + HIGH) // 2, HIGH)
    return tile, adjoint, gradient


@triton.jit
def permute_to_registers(flat: tl.tensor, sources: tl.tensor, THREADS: tl.constexpr, BITS: tl.constexpr) -> tl.tensor:
    """Gather the flattened tile `flat` into shape (threads, registers), with the positions in `sources`.

    A source position is linear in the target position. Joining the positions bit by bit shows the compiler which axis
    is in registers.
    """
    positions = tl.reshape(tl.load(sources + tl.arange(0, THREADS)), (THREADS, 1))
    for bit in tl.static_range(BITS - 1, -1, -1):
        flipped = positions ^ tl.load(sources + THREADS + (1 << bit))
        positions = tl.reshape(tl.join(positions, flipped), (THREADS, 2 * positions.shape[1]))
    return tl.trans(tl.reshape(tl.gather(flat, flatten_tile(positions), 0), (1 << BITS, THREADS)))


@triton.jit
def permute_to_rows(tile: tl.tensor, sources: tl.tensor, ROW_SIZE: tl.constexpr) -> tl.tensor:
    """Gather `tile` into rows of `ROW_SIZE` values, as in device memory, with the positions in `sources`."""
    THREADS: tl.constexpr = tile.shape[0]
    REGISTERS: tl.constexpr = tile.shape[1]
    index = tl.arange(0, THREADS * REGISTERS)
    positions = tl.load(sources + index % THREADS) ^ tl.load(sources + THREADS + index // THREADS)
    return tl.reshape(tl.gather(flatten_tile(tile), positions, 0), (THREADS * REGISTERS // ROW_SIZE, ROW_SIZE))


@triton.jit
def flatten_tile(tile: tl.tensor) -> tl.tensor:
    """Flatten `tile` so that the thread index is in the low bits of a position."""
    return tl.reshape(tl.trans(tile), (tile.shape[0] * tile.shape[1],))


@triton.jit
def locate_tile(
    bases: tl.tensor, rows: tl.tensor, tile_count_bits: tl.tensor, TILE_BITS: tl.constexpr, ROW_BITS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return this program's sample, the base offset of its tile, and the offset of each value of the tile."""
    selected = (tl.program_id(0) >> tl.arange(0, 32)) & 1
    base = tl.sum(selected * tl.load(bases + tl.arange(0, 32)))
    row_indices = tl.load(rows + tl.arange(0, 1 << (TILE_BITS - ROW_BITS))) ^ (base >> ROW_BITS)
    offsets = row_indices[:, None] * (1 << ROW_BITS) + tl.arange(0, 1 << ROW_BITS)[None, :]
    return (tl.program_id(0) >> tile_count_bits).to(tl.int64), base, offsets


@triton.jit
def load_step(steps: tl.tensor, coefficients: tl.tensor) -> tuple[tl.tensor, ...]:
    """Load the z mask, code, cosine and sine of a step. Callers prefetch, so both tables are padded at each end."""
    return tl.load(steps), tl.load(steps + 1), tl.load(coefficients), tl.load(coefficients + 1)


@triton.jit(do_not_specialize=[*_SIZES, "live_bits"])
def run_forward_pass(
    state: tl.tensor,
    coefficients: tl.tensor,
    bases: tl.tensor,
    rows: tl.tensor,
    origins: tl.tensor,
    block_starts: tl.tensor,
    steps: tl.tensor,
    sources: tl.tensor,
    state_bits: tl.int32,
    live_bits: tl.int32,
    tile_count_bits: tl.int32,
    block_count: tl.int32,
    first_step: tl.int32,
    step_count: tl.int32,
    TILE_BITS: tl.constexpr,
    REGISTER_BITS: tl.constexpr,
    ROW_BITS: tl.constexpr,
) -> None:
    """Apply the rotations of one pass to `state`, shape (samples, 2^state_bits), in place. The tables are `PassTables`.

    Values from index 2^live_bits are read as zero. If `live_bits` is negative, the initial state is |0…0⟩.
    """
    THREADS: tl.constexpr = 1 << (TILE_BITS - REGISTER_BITS)
    SOURCE_COUNT: tl.constexpr = THREADS + (1 << REGISTER_BITS)
    sample, base, offsets = locate_tile(bases, rows, tile_count_bits, TILE_BITS, ROW_BITS)
    state += sample * (1 << (state_bits - ROW_BITS)) * (1 << ROW_BITS)
    coefficients += 2 * (sample * (step_count + 2) + first_step)
    steps = steps + 2
    coefficients = coefficients + 2
    z, code, cosine, sine = load_step(steps, coefficients)
    live_rows = tl.where(live_bits < 0, 0, 1 << tl.maximum(live_bits - ROW_BITS, 0))
    is_live = tl.max_constancy(offsets >> ROW_BITS < live_rows, (1, 1 << ROW_BITS))
    loaded = tl.load(state + offsets, is_live, 0.0)
    loaded = tl.where((offsets == 0) & (live_bits < 0), 1.0, loaded)
    tile = permute_to_registers(tl.reshape(loaded, (1 << TILE_BITS,)), sources, THREADS, REGISTER_BITS)
    for block in range(block_count):
        origin = base ^ tl.load(origins + block * THREADS + tl.arange(0, THREADS))
        for _step in range(tl.load(block_starts + block), tl.load(block_starts + block + 1)):
            steps = steps + 2
            coefficients = coefficients + 2
            next_z, next_code, next_cosine, next_sine = load_step(steps, coefficients)
            sines = broadcast_signed(sine * compute_sign(origin & z, sine.dtype), code, REGISTER_BITS - 1)
            tile = rotate_tile(tile, cosine, sines, code & 15, 0, 2 * REGISTER_BITS - 1)
            z = next_z
            code = next_code
            cosine = next_cosine
            sine = next_sine
        if block + 1 < block_count:
            tile = permute_to_registers(
                flatten_tile(tile), sources + (block + 1) * SOURCE_COUNT, THREADS, REGISTER_BITS
            )
    tl.store(state + offsets, permute_to_rows(tile, sources + block_count * SOURCE_COUNT, 1 << ROW_BITS))


@triton.jit(do_not_specialize=_SIZES)
def run_backward_pass(
    state: tl.tensor,
    adjoint_state: tl.tensor,
    partial_sums: tl.tensor,
    coefficients: tl.tensor,
    bases: tl.tensor,
    rows: tl.tensor,
    origins: tl.tensor,
    block_starts: tl.tensor,
    steps: tl.tensor,
    sources: tl.tensor,
    state_bits: tl.int32,
    tile_count_bits: tl.int32,
    block_count: tl.int32,
    first_step: tl.int32,
    step_count: tl.int32,
    TILE_BITS: tl.constexpr,
    REGISTER_BITS: tl.constexpr,
    ROW_BITS: tl.constexpr,
) -> None:
    """Undo one pass on `state` and `adjoint_state`, in place. The tables are `PassTables`.

    `partial_sums` has shape (steps of the pass, programs, warps) and receives the gradients of the half angles. Each
    entry has one writer, so the kernel needs no atomic addition, whose order would be nondeterministic.
    """
    THREADS: tl.constexpr = 1 << (TILE_BITS - REGISTER_BITS)
    WARPS: tl.constexpr = THREADS // 32
    SOURCE_COUNT: tl.constexpr = THREADS + (1 << REGISTER_BITS)
    sample, base, offsets = locate_tile(bases, rows, tile_count_bits, TILE_BITS, ROW_BITS)
    state += sample * (1 << (state_bits - ROW_BITS)) * (1 << ROW_BITS)
    adjoint_state += sample * (1 << (state_bits - ROW_BITS)) * (1 << ROW_BITS)
    coefficients += 2 * (sample * (step_count + 2) + first_step)
    thread = tl.arange(0, THREADS)
    step_stride = tl.num_programs(0).to(tl.int64) * WARPS
    end = tl.load(block_starts + block_count)
    partial_sums += end * step_stride + tl.program_id(0) * WARPS
    steps = steps + 2 * end
    coefficients = coefficients + 2 * end
    z, code, cosine, sine = load_step(steps, coefficients)
    tile = tl.reshape(tl.load(state + offsets), (1 << TILE_BITS,))
    adjoint = tl.reshape(tl.load(adjoint_state + offsets), (1 << TILE_BITS,))
    tile = permute_to_registers(tile, sources + block_count * SOURCE_COUNT, THREADS, REGISTER_BITS)
    adjoint = permute_to_registers(adjoint, sources + block_count * SOURCE_COUNT, THREADS, REGISTER_BITS)
    for iteration in range(block_count):
        block = block_count - 1 - iteration
        origin = base ^ tl.load(origins + block * THREADS + thread)
        for _step in range(tl.load(block_starts + block), tl.load(block_starts + block + 1)):
            steps = steps - 2
            coefficients = coefficients - 2
            next_z, next_code, next_cosine, next_sine = load_step(steps, coefficients)
            signs = compute_sign(origin & z, sine.dtype)
            sines = broadcast_signed(-sine * signs, code, REGISTER_BITS - 1)
            tile, adjoint, gradient = undo_rotation(
                tile, adjoint, cosine, sines, code, REGISTER_BITS - 1, 0, 2 * REGISTER_BITS - 1
            )
            warp_sums = tl.sum(tl.reshape(gradient * signs, (WARPS, 32)), 1, keep_dims=True)
            warp_sums = tl.reshape(tl.broadcast_to(warp_sums, (WARPS, 32)), (THREADS,))
            partial_sums -= step_stride
            tl.store(partial_sums + thread // 32, warp_sums, thread % 32 == 0)
            z = next_z
            code = next_code
            cosine = next_cosine
            sine = next_sine
        if block > 0:
            tile = permute_to_registers(flatten_tile(tile), sources + block * SOURCE_COUNT, THREADS, REGISTER_BITS)
            adjoint = permute_to_registers(
                flatten_tile(adjoint), sources + block * SOURCE_COUNT, THREADS, REGISTER_BITS
            )
    _, _, offsets = locate_tile(bases, rows, tile_count_bits, TILE_BITS, ROW_BITS)  # frees registers in the loop
    tl.store(state + offsets, permute_to_rows(tile, sources, 1 << ROW_BITS))
    tl.store(adjoint_state + offsets, permute_to_rows(adjoint, sources, 1 << ROW_BITS))
