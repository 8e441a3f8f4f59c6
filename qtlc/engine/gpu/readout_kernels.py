"""The Triton kernels that run before and after the rotations: for their angles, and for Pauli expectations."""

import triton
import triton.language as tl

from qtlc.engine.gpu.rotation_kernels import compute_sign


@triton.jit(do_not_specialize=["sample_stride", "record_count", "batch_size"])
def compute_coefficients(
    coefficients: tl.tensor,
    shared: tl.tensor,
    samples: tl.tensor,
    variables: tl.tensor,
    scales: tl.tensor,
    sample_stride: tl.int32,
    record_count: tl.int32,
    batch_size: tl.int32,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """Fill `coefficients`, shape (samples, records, 2), with the cosine and sine of each half angle.

    The half angle of a record is its entry of `scales` times a variable. For its entry v of `variables`, that variable
    is `shared[v - 1]` if v > 0, column -v - 1 of the sample if v < 0, and 1 if v = 0.
    """
    index = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    sample = index // record_count
    record = index % record_count
    is_valid = sample < batch_size
    variable = tl.load(variables + record)
    shared_value = tl.load(shared + variable - 1, variable > 0, 1.0)
    sample_value = tl.load(samples + sample * sample_stride - variable - 1, is_valid & (variable < 0), 1.0)
    half_angle = tl.load(scales + record) * shared_value * sample_value
    tl.store(coefficients + 2 * index, tl.cos(half_angle), is_valid)
    tl.store(coefficients + 2 * index + 1, tl.sin(half_angle), is_valid)


@triton.jit(do_not_specialize=["batch_size"])
def sum_step_gradients(
    gradients: tl.tensor,
    step_gradients: tl.tensor,
    starts: tl.tensor,
    step_indices: tl.tensor,
    scales: tl.tensor,
    batch_size: tl.int32,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """Reduce `step_gradients`, shape (steps, samples), to `gradients`, shape (variables, samples), weighted by
    `scales`.

    `starts` and `step_indices` list the steps of each variable, as a sparse matrix in CSR form.
    """
    variable = tl.program_id(0).to(tl.int64)
    for first in range(0, batch_size, BLOCK_SIZE):
        sample = first + tl.arange(0, BLOCK_SIZE)
        total = tl.zeros((BLOCK_SIZE,), gradients.dtype.element_ty)
        for entry in range(tl.load(starts + variable), tl.load(starts + variable + 1)):
            step = tl.load(step_indices + entry).to(tl.int64)
            total += tl.load(scales + step + 1) * tl.load(
                step_gradients + step * batch_size + sample, sample < batch_size
            )
        tl.store(gradients + variable * batch_size + sample, total, sample < batch_size)


@triton.jit
def locate_segment(state_bits: tl.tensor, SEGMENT_BITS: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Return this program's sample, the offset of its state, and the high and low bits of the segment's indices."""
    segment_count = 1 << (state_bits - SEGMENT_BITS)
    high = (tl.program_id(0) % segment_count * 8 + tl.arange(0, 8)) * (1 << (SEGMENT_BITS - 3))
    sample = (tl.program_id(0) // segment_count).to(tl.int64)
    low = tl.arange(0, 1 << (SEGMENT_BITS - 3))
    return sample, sample * segment_count * (1 << SEGMENT_BITS), high[:, None], low[None, :]


@triton.jit
def apply_word(
    state: tl.tensor, segment: tl.tensor, high: tl.tensor, low: tl.tensor, word: tl.tensor, scale: tl.tensor
) -> tl.tensor:
    """Return a segment of `scale` times a word applied to `state`. `word` points to its x mask, z mask and sign."""
    x = tl.load(word)
    z = tl.load(word + 1)
    if x != 0:
        segment = tl.load(state + ((high + low) ^ x))
    low_signs = scale * tl.load(word + 2) * compute_sign(low & z, segment.dtype)
    return segment * compute_sign(high & z, segment.dtype) * low_signs


@triton.jit(do_not_specialize=["state_bits", "word_count"])
def measure_words(
    partial_sums: tl.tensor,
    state: tl.tensor,
    words: tl.tensor,
    state_bits: tl.int32,
    word_count: tl.int32,
    SEGMENT_BITS: tl.constexpr,
) -> None:
    """Fill `partial_sums`, shape (samples, segments, words), with each segment's part of each expectation."""
    _, state_offset, high, low = locate_segment(state_bits, SEGMENT_BITS)
    segment = tl.load(state + state_offset + (high + low))
    partial_sums += tl.program_id(0).to(tl.int64) * word_count
    for index in range(word_count):
        products = segment * apply_word(state + state_offset, segment, high, low, words + 3 * index, 1)
        tl.store(partial_sums + index, tl.sum(tl.sum(products, 0)))


@triton.jit(do_not_specialize=["state_bits", "word_count"])
def initialize_adjoint(
    adjoint_state: tl.tensor,
    state: tl.tensor,
    grad_outputs: tl.tensor,
    words: tl.tensor,
    state_bits: tl.int32,
    word_count: tl.int32,
    SEGMENT_BITS: tl.constexpr,
) -> None:
    """Fill `adjoint_state` with the gradient of `state`, from `grad_outputs`, shape (samples, words).

    A word is a symmetric matrix W, so the gradient of its expectation is 2 W `state`.
    """
    sample, state_offset, high, low = locate_segment(state_bits, SEGMENT_BITS)
    segment = tl.load(state + state_offset + (high + low))
    total = tl.zeros_like(segment)
    for index in range(word_count):
        scale = 2 * tl.load(grad_outputs + sample * word_count + index)
        total += apply_word(state + state_offset, segment, high, low, words + 3 * index, scale)
    tl.store(adjoint_state + state_offset + (high + low), total)
