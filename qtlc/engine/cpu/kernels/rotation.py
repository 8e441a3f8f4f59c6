"""The inner loops of the ROTATE instruction, which applies or undoes two Pauli rotations in one pass over a state.

Rotations A and B combine the scalar at index k only with those at k ^ XA, k ^ XB and k ^ XA ^ XB. These four are an
orbit. Each orbit is loaded once, rotated twice in registers, and stored. Where a mask has bits within the lane index,
the lanes are permuted so that the members of an orbit are in the same lane.

A pair (u, v) becomes (u + v tan, v - u tan), and the orbit is scaled once by the product of both cosines. This saves a
quarter of the multiplications and loses no accuracy, because the cosine of a floating-point number is never zero.
"""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from qtlc.engine.cpu.kernels.llvm import (
    I64,
    emit_add,
    emit_broadcast,
    emit_loads,
    emit_loop,
    emit_multiply,
    emit_parity,
    emit_subtract,
    emit_switch,
)
from qtlc.engine.cpu.kernels.simd import VectorType, emit_lane_permutation
from qtlc.engine.pointers import IntrinsicDefinition, get_data_pointer

COSINE_OFFSET = 1
SINE_OFFSET = 2
GRADIENT_OFFSET = 3
"""The offsets within the four vectors that the operands A and B of a ROTATE instruction address."""

_FIELD_COUNT = 11

_Orbit = list[ir.Value]


class LoopVariant(NamedTuple):
    """The properties of a ROTATE instruction for which a separate loop is generated.

    Attributes:
        is_backward: Whether the loop undoes the rotations on the state and its gradient.
        has_equal_masks: Whether XA equals XB, so that an orbit is one pair.
        permutes_lanes: Whether XA or XB has bits within the lane index.
    """

    is_backward: bool
    has_equal_masks: bool
    permutes_lanes: bool

    @property
    def code(self) -> int:
        """The value of the instruction's variant field."""
        return self.is_backward << 2 | self.has_equal_masks << 1 | self.permutes_lanes


@intrinsic
def run_rotate(
    _: TypingContext,
    memory: types.Array,
    tape: types.Array,
    first_field: types.Integer,
    state: types.Integer,
    sincos_a: types.Integer,
    sincos_b: types.Integer,
    block_start: types.Integer,
) -> IntrinsicDefinition:
    """Run the ROTATE instruction whose fields start at index `first_field` of the flattened `tape`.

    `state`, `sincos_a` and `sincos_b` are the absolute addresses OUT, A and B in `memory`. The vector at `state` has
    the index `block_start` within the whole state, which is nonzero only in a loop over blocks.
    """

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]) -> None:
        data, instructions = (get_data_pointer(context, builder, signature.args[i], arguments[i]) for i in range(2))
        variant_code, *fields = emit_loads(builder, instructions, arguments[2], _FIELD_COUNT)
        emitter = _LoopEmitter(context, builder, VectorType.from_memory(memory), data, arguments[3:], fields)
        variants = map(LoopVariant._make, product((False, True), repeat=3))
        emit_switch(
            builder, variant_code, {variant.code: partial(emitter.emit_variant, variant) for variant in variants}
        )

    return types.void(memory, tape, *[types.int64] * 5), emit


class _RotationValues(NamedTuple):
    """The LLVM values of one rotation that do not change within the loop. A sign is a vector of 0.0 and -0.0."""

    z_mask: ir.Value
    signs: ir.Value  # points to the sign of an orbit's first pair for an even parity, then for an odd parity
    relative_sign: ir.Value  # of the second pair, relative to the first
    cosine: ir.Value
    tangent: ir.Value
    local_gradient: ir.Value  # points to the stack slot that sums the angle's gradient within the loop
    stored_gradient: ir.Value  # points to the sum in memory


class _OrbitRotation(NamedTuple):
    """One rotation as it acts on the current orbit."""

    values: _RotationValues
    pairs: list[tuple[int, int]]  # indices into the orbit
    sign: ir.Value  # of the first pair


class _LoopEmitter:
    """Emits the loops of one ROTATE instruction. The constructor emits the set-up code common to all variants."""

    def __init__(
        self,
        context: BaseContext,
        builder: ir.IRBuilder,
        vector_type: VectorType,
        memory: ir.Value,
        operands: Sequence[ir.Value],
        fields: Sequence[ir.Value],
    ) -> None:
        state, sincos_a, sincos_b, block_start = operands
        self._orbit_count, pivots, gradient, self._multiplicity, x_a, z_a, signs_a, x_b, z_b, signs_b = fields
        self._context = context
        self._builder = builder
        self._llvm_type = vector_type.llvm_type
        self._lane_count = vector_type.lane_count
        self._vectors = builder.bitcast(memory, vector_type.llvm_type.as_pointer())
        self._integer_type = ir.VectorType(ir.IntType(vector_type.scalar_type.bitwidth), self._lane_count)
        self._state = self._get_pointer(builder.sub(state, block_start))
        self._gradient = self._get_pointer(builder.sub(gradient, block_start))
        self._masks = [I64(0), x_a, x_b, builder.xor(x_a, x_b)]
        self._rotation_a = self._load_rotation(sincos_a, z_a, signs_a, x_b)
        self._rotation_b = self._load_rotation(sincos_b, z_b, signs_b, x_a)
        self._scale = builder.fmul(self._rotation_a.cosine, self._rotation_b.cosine)
        self._skipped_bits = builder.or_(pivots, I64(self._lane_count - 1))
        self._cursor = cgutils.alloca_once(builder, I64)
        builder.store(builder.mul(block_start, I64(self._lane_count)), self._cursor)

    def emit_variant(self, variant: LoopVariant) -> None:
        """Emit the loop over the orbits for `variant`."""
        builder = self._builder
        if variant.has_equal_masks:
            masks = self._masks[:2]
            pairs_a = pairs_b = [(0, 1)]
        else:
            masks = self._masks
            pairs_a = [(0, 1), (2, 3)]
            pairs_b = [(0, 2), (1, 3)]
        arrays = [self._state, self._gradient] if variant.is_backward else [self._state]

        def align_lanes(orbit: _Orbit) -> _Orbit:
            """Permute each member's lanes by its mask. The operation is its own inverse."""
            if not variant.permutes_lanes:
                return orbit
            members = zip(orbit[1:], masks[1:], strict=True)
            return orbit[:1] + [emit_lane_permutation(self._context, builder, *member) for member in members]

        with emit_loop(builder, self._orbit_count, 1):
            index = self._advance_cursor()
            pointers = [[self._get_member_pointer(array, index, mask) for mask in masks] for array in arrays]
            orbits = [align_lanes([builder.load(pointer) for pointer in row]) for row in pointers]
            first = self._bind_rotation(self._rotation_a, pairs_a, index)
            second = self._bind_rotation(self._rotation_b, pairs_b, index)
            if variant.is_backward:
                self._accumulate_gradient(second, *orbits)
            orbits = [[builder.fmul(self._scale, member) for member in orbit] for orbit in orbits]
            for rotation in (second, first) if variant.is_backward else (first, second):
                self._rotate_orbits(rotation, orbits, is_inverse=variant.is_backward)
            if variant.is_backward:
                self._accumulate_gradient(first, *orbits)
            for row, orbit in zip(pointers, orbits, strict=True):
                for pointer, member in zip(row, align_lanes(orbit), strict=True):
                    builder.store(member, pointer)
        if variant.is_backward:
            self._store_gradients()

    def _load_rotation(
        self, sincos: ir.Value, z_mask: ir.Value, sign_address: ir.Value, other_x_mask: ir.Value
    ) -> _RotationValues:
        """Emit the loads of one rotation's operands. `other_x_mask` separates its two pairs within an orbit."""
        builder = self._builder
        signs = self._get_pointer(sign_address)
        cosine = builder.load(self._get_pointer(sincos, COSINE_OFFSET))
        sine = builder.load(self._get_pointer(sincos, SINE_OFFSET))
        relative_sign = self._apply_sign(builder.load(signs), self._load_sign(signs, other_x_mask, z_mask))
        local_gradient = cgutils.alloca_once(builder, self._llvm_type)
        builder.store(self._llvm_type(None), local_gradient)
        tangent = builder.fdiv(sine, cosine)
        stored_gradient = self._get_pointer(sincos, GRADIENT_OFFSET)
        return _RotationValues(z_mask, signs, relative_sign, cosine, tangent, local_gradient, stored_gradient)

    def _bind_rotation(self, values: _RotationValues, pairs: list[tuple[int, int]], index: ir.Value) -> _OrbitRotation:
        """Return the rotation's action on the orbit whose first member has the scalar index `index`."""
        return _OrbitRotation(values, pairs, self._load_sign(values.signs, index, values.z_mask))

    def _advance_cursor(self) -> ir.Value:
        """Return the scalar index of the current orbit, and increment the cursor with a carry over the skipped bits."""
        builder = self._builder
        index = builder.load(self._cursor)
        incremented = builder.add(builder.or_(index, self._skipped_bits), I64(1))
        builder.store(builder.and_(incremented, builder.not_(self._skipped_bits)), self._cursor)
        return index

    def _rotate_orbits(self, rotation: _OrbitRotation, orbits: list[_Orbit], is_inverse: bool) -> None:
        """Replace the members of `orbits` with their rotated values, divided by the cosine."""
        builder = self._builder
        tangent = self._apply_sign(rotation.values.tangent, rotation.sign)
        for pair in rotation.pairs:
            i, j = pair[::-1] if is_inverse else pair
            for orbit in orbits:
                u, v = orbit[i], orbit[j]
                orbit[i] = emit_add(builder, emit_multiply(builder, tangent, v), u)
                orbit[j] = emit_subtract(builder, v, emit_multiply(builder, tangent, u))
            tangent = self._apply_sign(tangent, rotation.values.relative_sign)

    def _accumulate_gradient(self, rotation: _OrbitRotation, state: _Orbit, gradient: _Orbit) -> None:
        """Add the cross product of `gradient` and `state` to the angle's gradient. The rotation does not change it."""
        builder = self._builder

        def emit_cross_product(i: int, j: int) -> ir.Value:
            minuend = emit_multiply(builder, gradient[i], state[j])
            return emit_subtract(builder, minuend, emit_multiply(builder, gradient[j], state[i]))

        total, *other_products = (emit_cross_product(*pair) for pair in rotation.pairs)
        for cross_product in other_products:
            total = builder.fadd(total, self._apply_sign(cross_product, rotation.values.relative_sign))
        local_gradient = rotation.values.local_gradient
        builder.store(
            builder.fadd(builder.load(local_gradient), self._apply_sign(total, rotation.sign)), local_gradient
        )

    def _store_gradients(self) -> None:
        """Add both local gradient sums, divided by the multiplicity, to the sums in memory."""
        builder = self._builder
        scalar_type = self._llvm_type.element
        reciprocal = builder.fdiv(scalar_type(1), builder.sitofp(self._multiplicity, scalar_type))
        scale = emit_broadcast(builder, reciprocal, self._lane_count)
        for rotation in self._rotation_a, self._rotation_b:
            scaled = emit_multiply(builder, builder.load(rotation.local_gradient), scale)
            builder.store(emit_add(builder, builder.load(rotation.stored_gradient), scaled), rotation.stored_gradient)

    def _get_pointer(self, address: ir.Value, offset: int = 0) -> ir.Value:
        return self._builder.gep(self._vectors, [self._builder.add(address, I64(offset))])

    def _get_member_pointer(self, array: ir.Value, index: ir.Value, mask: ir.Value) -> ir.Value:
        """Return the pointer to the vector of `array` that contains the scalar `index` ^ `mask`."""
        builder = self._builder
        scalars = builder.bitcast(array, self._llvm_type.element.as_pointer())
        member_index = builder.xor(index, builder.and_(mask, I64(-self._lane_count)))
        return builder.bitcast(builder.gep(scalars, [member_index]), array.type)

    def _load_sign(self, signs: ir.Value, index: ir.Value, z_mask: ir.Value) -> ir.Value:
        """Load the vector of `signs` that the parity of `index` & `z_mask` selects."""
        builder = self._builder
        return builder.load(builder.gep(signs, [emit_parity(builder, builder.and_(index, z_mask))]))

    def _apply_sign(self, value: ir.Value, sign: ir.Value) -> ir.Value:
        """Negate the lanes of `value` where `sign` is -0.0. An exclusive or does not occupy the FMA units."""
        builder = self._builder
        bits = builder.xor(builder.bitcast(value, self._integer_type), builder.bitcast(sign, self._integer_type))
        return builder.bitcast(bits, value.type)
