"""Runs one plan on NumPy arrays: selects its program, splits the batch among threads and reuses workspaces."""

from collections import defaultdict
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from qtlc.engine.cpu.codegen.program import (
    TapeProgram,
    assemble_pauli_program,
    assemble_rotation_program,
    assemble_state_program,
)
from qtlc.engine.cpu.codegen.rotation_tape import select_lane_bit_count
from qtlc.engine.cpu.codegen.state_tape import select_state_mode
from qtlc.engine.cpu.kernels.simd import get_vector_dtype
from qtlc.engine.cpu.vjp import MAX_CHUNK_COUNT, VjpFunction, check_gradient_shape, split_range, sum_chunk_gradients
from qtlc.engine.cpu.workspace import ArrayShape, CallShapes, Workspace
from qtlc.engine.planning.rotation_plan import RotationPlan
from qtlc.engine.planning.state_plan import StatePlan
from qtlc.engine.planning.tables import TapePlan
from qtlc.engine.threads import get_thread_count, map_in_parallel

MAX_SAVED_BYTES = 128 << 20  # above this, the backward pass recomputes the forward pass, a few tiles at a time
MIN_CHUNK_COST = 3e7  # about a millisecond, compared with which waking a thread is cheap
_MIN_CHUNK_SETUP_RATIO = 40  # of a chunk's cost to the set-up that it repeats, which limits the overhead on one thread
_RECOMPUTED_BYTES = 8 << 20  # saved at a time when the forward pass is recomputed
_MAX_CACHED_CONFIGS = 6


class _BatchConfig(NamedTuple):
    """The decisions for one combination of array shapes and gradient flags.

    Attributes:
        program: The program to run.
        idle_workspaces: The reusable workspaces by sample count. New memory costs a page fault for each page.
        chunk_size: The number of samples whose gradients are summed separately. It does not depend on the thread count.
        saves_batch: Whether the saved values of the whole batch fit in memory.
        recomputed_size: The number of samples in each recomputed forward pass, if they do not fit.
    """

    program: TapeProgram
    idle_workspaces: dict[int, list[Workspace]]
    chunk_size: int
    saves_batch: bool
    recomputed_size: int


class _WorkspaceLease:
    """Reserves a workspace while a VJP function refers to it, and returns it to its pool on destruction."""

    __slots__ = ("pool", "workspace")
    pool: list[Workspace]
    workspace: Workspace

    def __del__(self) -> None:
        if len(self.pool) < 2 or len(self.pool) < get_thread_count():
            self.pool.append(self.workspace)


class TapeFunction:
    """One plan as a differentiable function of C-contiguous arrays of `dtype`. Several threads may call it."""

    def __init__(self, plan: TapePlan, dtype: np.dtype) -> None:
        self.plan = plan
        self._vector_dtype = get_vector_dtype(dtype)
        # A window plan has more programs than the global cache holds.
        self._assemble_pauli_program = cache(assemble_pauli_program)
        self._configs: dict[tuple[ArrayShape, ArrayShape, int], _BatchConfig] = {}

    def run_forward(
        self, shared: np.ndarray, samples: np.ndarray, gradient_flags: int
    ) -> tuple[np.ndarray, VjpFunction]:
        """Return the outputs and their VJP function. This method is a `ForwardFunction`."""
        key = shared.shape, samples.shape, gradient_flags
        config = self._configs.get(key) or self._create_config(*key)
        if not config.saves_batch:
            return self._run_without_saving(shared.copy(), samples.copy(), gradient_flags)
        if len(samples) > config.chunk_size:
            return self._run_on_threads(config, shared, samples, gradient_flags)
        lease = self._acquire_workspace(config, shared, samples, gradient_flags)
        return lease.workspace.forward(shared, samples), partial(lease.workspace.backward, lease)

    def compute_gradients(
        self, shared: np.ndarray, samples: np.ndarray, grad_outputs: np.ndarray, gradient_flags: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradients of `shared` and `samples`, by a forward and a backward pass on one chunk at a time."""
        key = shared.shape, samples.shape, gradient_flags
        config = self._configs.get(key) or self._create_config(*key)

        def compute_chunk_gradients(chunk: slice) -> tuple[np.ndarray, np.ndarray]:
            _, vjp_function = self.run_forward(shared, samples[chunk], gradient_flags)
            return vjp_function(grad_outputs[chunk])

        chunks = split_range(len(samples), config.recomputed_size)
        return sum_chunk_gradients(chunks, compute_chunk_gradients, shared, samples)

    def _acquire_workspace(
        self, config: _BatchConfig, shared: np.ndarray, samples: np.ndarray, gradient_flags: int
    ) -> _WorkspaceLease:
        pool = config.idle_workspaces[len(samples)]
        try:
            workspace = pool.pop()
        except IndexError:
            shapes = CallShapes(shared.shape, samples.shape, (len(samples), self.plan.num_outputs))
            workspace = Workspace(config.program, shapes, saves_tiles=bool(gradient_flags))
        lease = _WorkspaceLease()
        lease.workspace = workspace
        lease.pool = pool
        return lease

    def _run_on_threads(
        self, config: _BatchConfig, shared: np.ndarray, samples: np.ndarray, gradient_flags: int
    ) -> tuple[np.ndarray, VjpFunction]:
        """Give each thread a workspace and a range of whole chunks."""
        chunk_count = -(-len(samples) // config.chunk_size)
        chunks_per_thread = -(-chunk_count // get_thread_count())
        tasks = [
            (rows, self._acquire_workspace(config, shared, samples[rows], gradient_flags))
            for rows in split_range(len(samples), chunks_per_thread * config.chunk_size)
        ]

        def run_task_forward(task: tuple[slice, _WorkspaceLease]) -> np.ndarray:
            rows, lease = task
            return lease.workspace.forward(shared, samples[rows])

        outputs = np.concatenate(map_in_parallel(run_task_forward, tasks))

        def compute_vjp(grad_outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            check_gradient_shape(grad_outputs, outputs.shape)

            def run_task_backward(task: tuple[slice, _WorkspaceLease]) -> tuple[np.ndarray, np.ndarray]:
                rows, lease = task
                return lease.workspace.backpropagate_chunks(grad_outputs[rows], config.chunk_size)

            results = map_in_parallel(run_task_backward, tasks)
            chunk_gradients, grad_samples = map(np.concatenate, zip(*results, strict=True))
            return chunk_gradients.sum(axis=0), grad_samples

        return outputs, compute_vjp

    def _run_without_saving(
        self, shared: np.ndarray, samples: np.ndarray, gradient_flags: int
    ) -> tuple[np.ndarray, VjpFunction]:
        """Return the outputs, and a VJP function that recomputes the forward pass from `shared` and `samples`."""
        outputs, _ = self.run_forward(shared, samples, 0)

        def compute_vjp(grad_outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            check_gradient_shape(grad_outputs, outputs.shape)
            return self.compute_gradients(shared, samples, grad_outputs, gradient_flags)

        return outputs, compute_vjp

    def _create_config(self, shared_shape: ArrayShape, samples_shape: ArrayShape, gradient_flags: int) -> _BatchConfig:
        """Create and cache the configuration for these arguments, and evict the oldest one if the cache is full."""
        batch_size = samples_shape[0]
        program = self.get_program(batch_size, gradient_flags)
        tile_samples = program.tile_samples
        tile_bytes = program.tile_size * self._vector_dtype.itemsize
        tile_count = -(-batch_size // tile_samples)
        recomputed_size = max(1, _RECOMPUTED_BYTES // max(1, tile_bytes)) * tile_samples
        saves_batch = not gradient_flags or batch_size <= recomputed_size or tile_count * tile_bytes <= MAX_SAVED_BYTES
        min_chunk_cost = max(MIN_CHUNK_COST, _MIN_CHUNK_SETUP_RATIO * program.setup_cost)
        min_chunk_tiles = min_chunk_cost / (self.plan.cost.units * tile_samples)
        chunk_count = max(1, min(MAX_CHUNK_COUNT, tile_count, int(tile_count / min_chunk_tiles)))
        chunk_count = 1 << (chunk_count.bit_length() - 1)  # a power of 2 is divisible by most core counts
        chunk_size = -(-tile_count // chunk_count) * tile_samples
        config = _BatchConfig(program, defaultdict(list), chunk_size, saves_batch, recomputed_size)
        entries = [*self._configs.items(), ((shared_shape, samples_shape, gradient_flags), config)]
        self._configs = dict(entries[-_MAX_CACHED_CONFIGS:])
        return config

    def get_program(self, batch_size: int, gradient_flags: int) -> TapeProgram:
        """Return the cached program for `batch_size` samples, with a backward tape for `gradient_flags`."""
        plan = self.plan
        vector_dtype = self._vector_dtype
        if isinstance(plan, StatePlan):
            mode = select_state_mode(plan, vector_dtype, batch_size)
            return assemble_state_program(plan, vector_dtype, gradient_flags, mode)
        if isinstance(plan, RotationPlan):
            lane_bit_count = select_lane_bit_count(plan, vector_dtype, batch_size)
            return assemble_rotation_program(plan, vector_dtype, gradient_flags, lane_bit_count)
        return self._assemble_pauli_program(plan, vector_dtype, gradient_flags)
