"""The memory layout and the instruction format of a tape.

Memory
------
Memory is one array of SIMD vectors. An address counts vectors. A scalar index counts their elements, so lane `i` of the
vector at `address` has the scalar index `address * lane_count + i`.

    | shared region | region of tile 0 | region of tile 1 | ...

The shared region holds constants, gate matrices, gradient sums and scratch buffers. The region of a tile holds the
values that its forward pass saves for its backward pass. When no gradient is requested, all tiles use one region. An
address in the region of the current tile has `TILE_RELATIVE` added to it.

A tile has `tile_samples` samples, and lane `i` belongs to sample `i % tile_samples`. Usually `tile_samples` equals the
lane count. With a small batch or a large state it is lower, and the upper bits of the lane index are bits of the state
index.

Besides the memory, an instruction can access:

- the integer table, which holds lists of offsets, and the coefficient table, which holds constant factors;
- the shared variables, shape (variables,), or in a backward tape their gradients;
- the source array and the destination array, each with one row for each sample. A forward tape reads the samples and
  writes the outputs. A backward tape reads the gradient of the outputs and writes the gradient of the samples.

Tape
----
A tape is an int64 array of shape (rows, `INSTRUCTION_WIDTH`). Row 0 is a header with five fields: the start and the end
of the loop, as indices into the flattened tape; `tile_samples`; the address of the region of tile 0; and whether the
tiles run in reverse order. The other rows are instructions:

    prologue, run once | loop, run once for each tile | epilogue, run once

Instructions
------------
An instruction is (opcode, OUT, A, B, *fields), padded with zeros. OUT, A and B are addresses. The fields follow.

CONTRACT (register tile code, accumulate, row count, column count, term count, six table indices)
    The matrix product OUT = A B, or OUT += A B, lane by lane. The table indices locate the byte offsets of the rows of
    A, the rows of OUT, the columns of B, the columns of OUT, the terms of A and the terms of B.
BROADCAST_CONTRACT (as CONTRACT)
    The same product, where each entry of A is one scalar that is broadcast to all lanes.
APPLY_FLIP (size, X, Z, lane mask, address C, address S)
    OUT[k] = C[p] A[k] + S[p] B[k ^ X] for k < size, where p is the parity of k & Z. Lane i of B is read from lane
    i ^ lane mask.
OVERLAP (size, X, Z, lane mask)
    OUT[p] += A[k] B[k ^ X] for k < size, with p and the lane mask as above.
MULTIPLY_ADD (size)
    OUT[k] += A[k] B[k] for k < size.
ZERO (size)
    OUT[k] = 0 for k < size.
READ_COLUMNS (count, table index, coefficient index)
    The table lists `count` pairs (column, scalar index from OUT). For each pair and sample, add a coefficient times
    that column of the source array to that scalar.
WRITE_COLUMNS (count, table index, coefficient index)
    The transpose: add a coefficient times each scalar to its column of the destination array.
READ_BLOCKS (count, table index, coefficient index, table index of the byte offsets of consecutive vectors)
    Like READ_COLUMNS for `count` blocks of `lane_count` consecutive columns, with one sample in each lane. For each
    block, the table lists its first column, and then each column's vector offset from OUT or `UNUSED_COLUMN`. B is a
    scratch buffer of `lane_count` vectors, in which the block is transposed.
WRITE_BLOCKS (as READ_BLOCKS)
    Like WRITE_COLUMNS for such blocks.
SINCOS (1, column, coefficient index)
    OUT[0:3] = 1, cos θ, sin θ, where θ is the coefficient times that column of the source array.
SHARED_SINCOS (1, shared variable, coefficient index)
    OUT[1:3] = cos θ, sin θ, where θ is the coefficient times the shared variable.
SUM_LANES (1, shared variable, coefficient index)
    Add the coefficient times the sum of the lanes of OUT to the gradient of the variable, and set OUT to zero.
ROTATE (variant, orbit count, pivot bits, gradient address, multiplicity, XA, ZA, address SA, XB, ZB, address SB)
    Apply two Pauli rotations to the state at OUT, or undo them on the state and its gradient. The masks and pivot bits
    refer to scalar indices. The multiplicity is the number of times that an orbit contains each scalar. A and B each
    address four vectors: 1, cos, sin and the gradient sum of that rotation's angle. SA and SB each address the signs
    of the lanes, for an even and an odd parity. See `kernels.rotation`.
COPY_BLOCK (size, table index of the block origins, table index of the member offsets, write back)
    OUT[k] = A[origin ^ offsets[k]] for k < size, with the origin of the current block; or the reverse copy.
NEXT_BLOCK (block size, block count, body length)
    Advance to the next block and jump back over `body length` instructions, unless this block is the last. ROTATE
    indexes the blocks as if they were contiguous.
LOAD_SHARED (count, first shared variable)
    Copy `count` shared variables to consecutive scalars from OUT.
STORE_SHARED (count, first shared variable)
    Copy `count` consecutive scalars from OUT to the gradients of the shared variables.
TRANSPOSE (count, table index of the byte offsets in A, row width in vectors)
    Copy lane i of the k-th listed vector of A to scalar k of row i of OUT.
"""

CONTRACT = 0
APPLY_FLIP = 1
OVERLAP = 2
MULTIPLY_ADD = 3
ZERO = 4
READ_COLUMNS = 5
WRITE_COLUMNS = 6
SINCOS = 7
SHARED_SINCOS = 8
SUM_LANES = 9
ROTATE = 10
COPY_BLOCK = 11
NEXT_BLOCK = 12
READ_BLOCKS = 13
WRITE_BLOCKS = 14
# Only plans with batch tables use the remaining opcodes. The interpreter tests for them with one comparison.
BROADCAST_CONTRACT = 15
LOAD_SHARED = 16
STORE_SHARED = 17
TRANSPOSE = 18

INSTRUCTION_WIDTH = 16

UNUSED_COLUMN = -1
"""The vector offset of a column of a block that is not transferred."""

TILE_RELATIVE = 1 << 40
"""Added to an address that is relative to the region of the current tile."""

CACHE_LINE_BYTES = 64
"""The alignment of the memory and of every buffer in it."""
