"""Assembles a plan into the arrays that the kernels read, and caches the result."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qtlc.analysis.bases import Basis
from qtlc.engine.cpu import instructions as op
from qtlc.engine.cpu.codegen.assembler import Assembler
from qtlc.engine.cpu.codegen.pauli_tape import PauliTapeGenerator
from qtlc.engine.cpu.codegen.rotation_tape import RotationTapeGenerator
from qtlc.engine.cpu.codegen.state_tape import StateMode, StateTapeGenerator
from qtlc.engine.cpu.kernels.matrices import MatrixProgram, build_matrix_program
from qtlc.engine.planning.pauli_plan import PauliPlan
from qtlc.engine.planning.rotation_plan import RotationPlan
from qtlc.engine.planning.state_plan import StatePlan

# The costs of a call that do not depend on its batch size, in the units of `planning.costs`.
_PYTHON_CALL_COST = 2e5
_SETUP_INSTRUCTION_COST = 300  # for each instruction outside the loop
_SCALAR_COPY_COST = 10
_MATRIX_VECTOR_COST = 40  # for each vector of the matrix program


class InterpreterFeatures(NamedTuple):
    """The groups of instructions that a program uses, in the order of the last three parameters of `run_tape`."""

    has_rotations: bool
    has_state: bool
    has_tables: bool


class TapeProgram:
    """The assembled form of a plan. It is immutable, and all callers of the plan share it.

    Args:
        assembler: The assembler into which a generator has emitted both tapes.
        basis: The basis of the gate matrices, or None for a rotation plan, which has no matrices.
        has_state: Whether the plan runs on a state vector.

    Attributes:
        vector_dtype: The record dtype of one vector.
        scalar_dtype: The dtype of one lane.
        forward_tape: The forward tape, shape (rows, INSTRUCTION_WIDTH).
        backward_tape: The backward tape, which has an empty loop if no gradient is requested.
        integer_table: The offsets that both tapes index.
        coefficient_table: The constant factors that both tapes index.
        features: The groups of instructions that the interpreter must include.
        matrices: The program that computes the gate matrices, or None if there are none.
        constants: The buffers that a workspace initializes, with their values.
        shared_size: The number of vectors in the shared region.
        tile_size: The number of vectors in the region of each tile.
        tile_samples: The number of samples in one tile.
        setup_cost: The part of the cost of a call that does not depend on its batch size.
    """

    def __init__(self, assembler: Assembler, basis: Basis | None, has_state: bool) -> None:
        self.vector_dtype = assembler.vector_dtype
        self.scalar_dtype = assembler.vector_dtype["lanes"].base
        self.shared_size = assembler.shared_size
        self.tile_size = assembler.tile_size
        self.tile_samples = assembler.tile_samples
        self.forward_tape = assembler.forward.pack_instructions(self.tile_samples, self.shared_size, is_reversed=False)
        self.backward_tape = assembler.backward.pack_instructions(self.tile_samples, self.shared_size, is_reversed=True)
        self.integer_table = np.concatenate(assembler.integer_arrays)
        self.coefficient_table = np.concatenate(assembler.coefficient_arrays).astype(self.scalar_dtype)
        self.features = InterpreterFeatures(basis is None, has_state, assembler.has_tables)
        self.constants = assembler.constants
        self.matrices: MatrixProgram | None = None
        if basis and assembler.matrices:
            self.matrices = build_matrix_program(assembler.matrices, basis, assembler.lane_count)
        self.setup_cost = _estimate_setup_cost(assembler, self.matrices)


def _estimate_setup_cost(assembler: Assembler, matrices: MatrixProgram | None) -> float:
    epilogue = assembler.backward.epilogue
    instruction_count = len(assembler.forward.prologue) + len(epilogue)
    copied_count = sum(count for opcode, _, _, _, count, *_ in epilogue if opcode == op.STORE_SHARED)
    cost = _PYTHON_CALL_COST + _SETUP_INSTRUCTION_COST * instruction_count + _SCALAR_COPY_COST * copied_count
    return cost + _MATRIX_VECTOR_COST * matrices.size if matrices else cost


@lru_cache(maxsize=64)
def assemble_pauli_program(plan: PauliPlan, vector_dtype: np.dtype, gradient_flags: int) -> TapeProgram:
    """Return the program of a Pauli network, with a backward tape for `gradient_flags`."""
    assembler = Assembler(vector_dtype)
    PauliTapeGenerator(assembler, plan, gradient_flags).emit_tapes()
    return TapeProgram(assembler, Basis.PAULI, has_state=False)


@lru_cache(maxsize=64)
def assemble_state_program(
    plan: StatePlan, vector_dtype: np.dtype, gradient_flags: int, mode: StateMode
) -> TapeProgram:
    """Return the program of a state-vector plan in `mode`, with a backward tape for `gradient_flags`."""
    assembler = Assembler(vector_dtype)
    StateTapeGenerator(assembler, plan, gradient_flags, mode).emit_tapes()
    return TapeProgram(assembler, plan.basis, has_state=True)


@lru_cache(maxsize=64)
def assemble_rotation_program(
    plan: RotationPlan, vector_dtype: np.dtype, gradient_flags: int, lane_bit_count: int
) -> TapeProgram:
    """Return the program of a rotation plan that has `lane_bit_count` bits of the state index in the lane index."""
    assembler = Assembler(vector_dtype)
    RotationTapeGenerator(assembler, plan, gradient_flags, lane_bit_count).emit_tapes()
    return TapeProgram(assembler, None, has_state=True)
