"""Computes and validates the fidelity kernel of a model's last circuit.

The fidelities come from state vectors if the back end provides them, and otherwise from overlap circuits. With shots
and no other noise, the count of all-zero outcomes of an overlap circuit is binomial in the exact fidelity, so it is
drawn directly.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qtlc.backends.dispatch import Backend, get_backend
from qtlc.data.lazy_array import MAX_MAPPED_BATCH_SIZE, compute_array_key
from qtlc.diagnostics import Diagnostic, Span, SpecError
from qtlc.engine.planning.limits import Limits
from qtlc.engine.sampling import sample_binomial
from qtlc.ir.base.component import Arrays, Tensor
from qtlc.ir.base.head import FittedHead
from qtlc.ir.circuit import Circuit
from qtlc.ir.devices import Device, Simulator
from qtlc.ir.model import Model
from qtlc.ir.rewriting import to_measurable_circuit
from qtlc.ir.targets import Targets
from qtlc.runtime.context import DivergenceError, RuntimeContext
from qtlc.runtime.device_selection import select_device
from qtlc.runtime.stages import to_circuit_rows
from qtlc.runtime.weights import STAGES_GROUP, get_head_arrays
from qtlc.store.checkpoint import Checkpoint

_CPU_BATCH_ELEMENTS = 1 << 21  # in the states of one matrix product
_GPU_BATCH_ELEMENTS = 1 << 26
_MAX_BATCH_SIZE = 256
_MIN_LONG_STATE_SIZE = 256  # amplitudes, from which arithmetic takes longer than the passes over the overlaps
_CPU_TILE_ASPECT_RATIO = 4  # the columns of one product for each of its rows
_MIRROR_STRIP_SIZE = 128
_CPU_PRODUCT_SECONDS = 6e-11  # per real element of each pair of states
_GPU_PRODUCT_SECONDS = 1e-13
_MIN_NEAREST_FIDELITY = 0.1  # below this, a kernel counts as concentrated
_FLOAT64_BYTES = 8


class _StateSimulator(NamedTuple):
    """Computes states: as float64 arrays on the CPU, where torch is not needed, and as complex128 tensors on a GPU."""

    compute_states: Callable[[np.ndarray], Tensor]
    allocate_states: Callable[[int], Tensor]
    write_fidelities: Callable[[Tensor, Tensor, np.ndarray], None]


def compute_fidelities(
    checkpoint: Checkpoint,
    rows: np.ndarray,
    columns: np.ndarray | None,
    context: RuntimeContext,
    run_on: Device | None,
    shots_label: str,
) -> np.ndarray:
    """Return the fidelities between the states that the model's last circuit prepares from two sets of inputs.

    The result is cached in `context`, so heads with different hyperparameters share one matrix.

    Args:
        checkpoint: The model and the circuit's weights.
        rows: The first set of circuit inputs, of shape (samples, inputs).
        columns: The second set, or None for the symmetric Gram matrix of `rows`.
        context: The seed, back end, torch device and cache.
        run_on: The quantum device, or None for the ideal simulator.
        shots_label: The label of the random generator of any shots.

    Returns:
        A float64 array of shape (rows, columns).

    Raises:
        DivergenceError: If a state is not finite.
    """
    model = checkpoint.model
    circuit = model.circuits[-1]
    backend = get_backend(context.backend, run_on)
    weights = checkpoint.arrays[f"{STAGES_GROUP}.{len(model.stages) - 1}.weights"]

    def compute_matrix() -> np.ndarray:
        row_inputs = to_circuit_rows(rows, circuit)
        column_inputs = row_inputs if columns is None else to_circuit_rows(columns, circuit)
        if backend.supports_states:
            matrix = _compute_from_states(circuit, weights, row_inputs, column_inputs, backend, context)
        elif shot_count := get_binomial_shot_count(circuit, context.backend, run_on):
            matrix = _compute_from_states(circuit, weights, row_inputs, column_inputs, get_backend("native"), context)
            _sample_fidelities(matrix, shot_count, columns is None, context.create_rng(shots_label))
        else:
            matrix = _estimate_from_overlap_circuits(
                circuit, weights, row_inputs, column_inputs, backend, context, shots_label
            )
            _check_finite(matrix)
        if columns is None:
            _mirror_lower_triangle(matrix)
        return matrix

    columns_key = None if columns is None else compute_array_key(columns)
    shots_key = (context.seed, shots_label) if backend.is_sampled else None
    key = ("fidelities", circuit, compute_array_key(weights, rows), columns_key, context.backend, run_on, shots_key)
    return context.cache.get_or_compute(key, compute_matrix)


def get_binomial_shot_count(circuit: Circuit, backend_name: str, run_on: Device | None) -> int | None:
    """Return the shots of `run_on` if they are the only error in the fidelities of `circuit`, and otherwise None.

    An amplitude encoding gives None, because it has no overlap circuit whose shots could be simulated.
    """
    if not isinstance(run_on, Simulator) or circuit.amplitudes:
        return None
    return run_on.shots if get_backend(backend_name, run_on.remove_shots()).supports_states else None


def fit_fidelity_head(
    checkpoint: Checkpoint,
    points: np.ndarray,
    targets: Targets,
    calibrate: bool,
    context: RuntimeContext,
    run_on: Device | None,
    shots_label: str,
) -> Arrays:
    """Return the arrays of the head of `checkpoint`, fitted to `targets` on the Gram matrix of `points`.

    With `calibrate`, the head also calibrates its probabilities. The other arguments are as for `compute_fidelities`.
    """
    head = checkpoint.model.head
    kernel = checkpoint.model.fidelity_kernel
    assert isinstance(head, FittedHead)
    assert kernel is not None
    gram = compute_fidelities(checkpoint, points, None, context, run_on, shots_label)
    is_exact = get_backend(context.backend, run_on).supports_states
    return kernel.fit_head(head, points, gram, targets, calibrate, is_exact)


def get_kernel_samples(checkpoint: Checkpoint) -> np.ndarray:
    """Return the circuit inputs, of shape (samples, inputs), that the fitted fidelity head of `checkpoint` stores."""
    kernel = checkpoint.model.fidelity_kernel
    assert kernel is not None
    return kernel.get_samples(get_head_arrays(checkpoint))


def list_concentration_warnings(checkpoint: Checkpoint) -> list[str]:
    """Return a warning if `checkpoint` has a fidelity kernel whose Gram matrix is close to the identity."""
    kernel = checkpoint.model.fidelity_kernel
    if kernel is None:
        return []
    nearest_fidelity = kernel.get_median_nearest_fidelity(get_head_arrays(checkpoint))
    if nearest_fidelity >= _MIN_NEAREST_FIDELITY:
        return []
    return [
        "The kernel has concentrated near the identity: the median fidelity between a training sample and its nearest "
        f"neighbour is {nearest_fidelity:.2g}, so estimating it takes many shots, and the head may generalise poorly. "
        "Narrow the inputs' range, or use fewer qubits."
    ]


def check_same_kernel(old_head: FittedHead, new_head: FittedHead, span: Span | None) -> None:
    """Raise a SpecError at `span` if only one of `old_head` and its replacement `new_head` has a fidelity kernel."""
    if old_head.uses_fidelity_kernel != new_head.uses_fidelity_kernel:
        message = "`head=` cannot add or remove `kernel=fidelity`"
        raise SpecError(Diagnostic(message, span, "give it the kernel of the model's head"))


def check_kernel_memory(model: Model, training_sample_count: int, scored_sample_count: int, span: Span | None) -> None:
    """Raise a SpecError at `span` if the head's kernel matrices for these sample counts exceed the memory limit."""
    if not isinstance(model.head, FittedHead):
        return
    required_bytes = model.head.estimate_gram_bytes(training_sample_count)
    if model.fidelity_kernel is not None:
        state_size = model.circuits[-1].num_outputs
        required_bytes += _FLOAT64_BYTES * training_sample_count * (scored_sample_count + state_size)
    required_gib = required_bytes / 2**30
    limit_gib = Limits.from_environment().gib
    if required_gib > limit_gib:
        message = (
            f"this kernel needs {required_gib:,.1f} GiB for {training_sample_count:,} training samples, "
            f"and the limit is {limit_gib:g} GiB"
        )
        hint = f"use fewer samples with `train=`, or set QTLC_MAX_GIB={int(required_gib) + 1}"
        raise SpecError(Diagnostic(message, span, hint))


def check_scoring_memory(checkpoint: Checkpoint, sample_count: int, span: Span | None) -> None:
    """Raise a SpecError at `span` if a fitted fidelity kernel cannot score `sample_count` samples within the limit."""
    if checkpoint.model.fidelity_kernel is not None and get_head_arrays(checkpoint):
        check_kernel_memory(checkpoint.model, len(get_kernel_samples(checkpoint)), sample_count, span)


def _check_finite(fidelities: np.ndarray) -> None:
    if not np.isfinite(fidelities).all():
        raise DivergenceError("the circuit's states are not finite")


def _sample_fidelities(matrix: np.ndarray, shot_count: int, is_symmetric: bool, rng: np.random.Generator) -> None:
    """Replace the exact fidelities in `matrix` by estimates from `shot_count` shots.

    If `is_symmetric`, only the entries below the diagonal are sampled, and the diagonal is set to 1.
    """
    is_sampled = np.tri(len(matrix), k=-1, dtype=bool) if is_symmetric else np.ones(matrix.shape, bool)
    matrix[is_sampled] = sample_binomial(rng, shot_count, matrix[is_sampled].clip(0, 1)) / shot_count
    if is_symmetric:
        np.fill_diagonal(matrix, 1)


def _mirror_lower_triangle(matrix: np.ndarray) -> None:
    """Copy the lower triangle of the square `matrix` onto its upper triangle, in strips that fit the CPU cache."""
    for start in range(0, len(matrix), _MIRROR_STRIP_SIZE):
        stop = start + _MIRROR_STRIP_SIZE
        matrix[:start, start:stop] = matrix[start:stop, :start].T
        block = matrix[start:stop, start:stop]
        np.copyto(block, block.T, where=~np.tri(len(block), dtype=bool))


def _compute_from_states(
    circuit: Circuit,
    weights: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    backend: Backend,
    context: RuntimeContext,
) -> np.ndarray:
    """Return the exact fidelities. If `columns` is `rows`, only the lower triangle is valid."""
    is_symmetric = rows is columns
    state_count = len(columns) if is_symmetric else len(rows) + len(columns)

    def get_batch_size(on_gpu: bool) -> int:
        element_count = _GPU_BATCH_ELEMENTS if on_gpu else _CPU_BATCH_ELEMENTS
        return min(_MAX_BATCH_SIZE, max(1, element_count // circuit.num_outputs))

    def estimate_seconds(on_gpu: bool) -> float:
        element_seconds = _GPU_PRODUCT_SECONDS if on_gpu else _CPU_PRODUCT_SECONDS
        product_seconds = len(rows) * len(columns) * circuit.num_outputs * element_seconds
        return state_count * backend.estimate_cost(circuit, get_batch_size(on_gpu), on_gpu).seconds + product_seconds

    context = select_device(context, estimate_seconds)
    batch_size = get_batch_size(context.device != "cpu")
    simulator = _create_state_simulator(circuit, weights.astype(np.float64), backend, context)
    column_states = simulator.allocate_states(len(columns))
    for start in range(0, len(columns), batch_size):
        column_states[start : start + batch_size] = simulator.compute_states(columns[start : start + batch_size])
    matrix = np.zeros((len(rows), len(columns)))
    tile_width = _CPU_TILE_ASPECT_RATIO * batch_size if context.device == "cpu" else max(1, len(columns))
    for start in range(0, len(rows), batch_size):
        stop = start + batch_size
        row_states = column_states[start:stop] if is_symmetric else simulator.compute_states(rows[start:stop])
        column_count = stop if is_symmetric else len(columns)
        for first_column in range(0, column_count, tile_width):
            tile = slice(first_column, min(first_column + tile_width, column_count))
            simulator.write_fidelities(row_states, column_states[tile], matrix[start:stop, tile])
            _check_finite(matrix[start:stop, tile])
    return matrix


def _create_state_simulator(
    circuit: Circuit, weights: np.ndarray, backend: Backend, context: RuntimeContext
) -> _StateSimulator:
    amplitude_count = circuit.num_outputs // 2

    def promote_inputs(inputs: np.ndarray) -> np.ndarray:
        return inputs.astype(np.result_type(inputs, np.float64))

    if context.device == "cpu":
        engine_circuit = backend.create_engine_circuit(circuit, "float64")
        assert engine_circuit is not None

        def compute_arrays(inputs: np.ndarray) -> np.ndarray:
            outputs = engine_circuit.compute_outputs(weights, promote_inputs(inputs))
            return np.hstack([outputs[:, 0::2], outputs[:, 1::2]])

        return _StateSimulator(
            compute_arrays, lambda count: np.empty((count, circuit.num_outputs)), _write_array_fidelities
        )
    import torch

    evaluator = backend.create_evaluator(circuit, torch.float64, context.create_rng())
    weight_tensor = torch.tensor(weights, device=context.device)

    def compute_tensors(inputs: np.ndarray) -> Tensor:
        outputs = evaluator(weight_tensor, torch.tensor(promote_inputs(inputs), device=context.device))
        return torch.view_as_complex(outputs.contiguous().unflatten(1, (-1, 2)))

    def write_tensor_fidelities(row_states: Tensor, column_states: Tensor, out: np.ndarray) -> None:
        overlaps = row_states.conj() @ column_states.T
        out[:] = (overlaps.real**2 + overlaps.imag**2).numpy(force=True)

    return _StateSimulator(
        compute_tensors,
        lambda count: torch.empty((count, amplitude_count), dtype=torch.complex128, device=context.device),
        write_tensor_fidelities,
    )


def _write_array_fidelities(row_states: np.ndarray, column_states: np.ndarray, out: np.ndarray) -> None:
    """Write the fidelities of two sets of states to `out`. A state is its real parts and then its imaginary parts."""
    a, b = np.hsplit(row_states, 2)
    if a.shape[1] < _MIN_LONG_STATE_SIZE:
        real, imaginary = np.vsplit(np.block([[a, b], [-b, a]]) @ column_states.T, 2)
    else:  # three real products instead of four
        c, d = np.hsplit(column_states, 2)
        real = a @ c.T
        bd = b @ d.T
        imaginary = (a - b) @ (c + d).T
        imaginary -= real
        imaginary += bd
        real += bd
    np.add(np.square(real, out=real), np.square(imaginary, out=imaginary), out=out)


def _estimate_from_overlap_circuits(
    circuit: Circuit,
    weights: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    backend: Backend,
    context: RuntimeContext,
    shots_label: str,
) -> np.ndarray:
    """Return the fidelities from one overlap circuit per pair of samples.

    If `columns` is `rows`, only the lower triangle is valid, and the diagonal is set to 1 without running a circuit.
    """
    import torch

    is_symmetric = rows is columns
    overlap_circuit = to_measurable_circuit(circuit)
    batch_size = min(MAX_MAPPED_BATCH_SIZE, max(1, _CPU_BATCH_ELEMENTS // circuit.num_outputs))
    pair_count = len(rows) * len(columns) / (2 if is_symmetric else 1)

    def estimate_seconds(on_gpu: bool) -> float:
        return pair_count * backend.estimate_cost(overlap_circuit, min(batch_size, len(columns)), on_gpu).seconds

    device = select_device(context, estimate_seconds).device
    evaluator = backend.create_evaluator(overlap_circuit, torch.float64, context.create_rng(shots_label))
    weight_tensor = torch.tensor(weights, dtype=torch.float64, device=device)
    matrix = np.ones((len(rows), len(columns)))
    for row_index, row in enumerate(rows):
        column_count = row_index if is_symmetric else len(columns)
        for start in range(0, column_count, batch_size):
            batch = slice(start, min(start + batch_size, column_count))
            pairs = np.hstack([np.broadcast_to(row, columns[batch].shape), columns[batch]])
            probabilities = evaluator(weight_tensor, torch.from_numpy(pairs).to(weight_tensor))
            matrix[row_index, batch] = probabilities[:, 0].numpy(force=True)
    return matrix
