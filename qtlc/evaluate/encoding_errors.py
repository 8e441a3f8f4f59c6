"""Identifies the sample that a circuit cannot encode, such as 1.1 under `asin` or a patch of zeros as amplitudes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from qtlc.data import Split
from qtlc.diagnostics import Diagnostic, SpecError, UserError
from qtlc.ir.angles import Angle, Arithmetic, FunctionCall, Input, Variable, evaluate_angle, iter_variables
from qtlc.ir.circuit import Circuit
from qtlc.model.shape_inference import DatasetInfo, TypedStage, infer_shapes
from qtlc.runtime.context import DivergenceError, RuntimeContext
from qtlc.runtime.preprocessing import preprocess_split
from qtlc.runtime.stages import run_stages
from qtlc.runtime.weights import infer_checkpoint_model
from qtlc.store.checkpoint import Checkpoint

_CHECK_BATCH_SIZE = 256


class AngleDomainError(DivergenceError, UserError):
    """An input is outside the domain of a function in a gate's angle. In a study, this fails only one run."""


class _UndefinedOperation(NamedTuple):
    row_index: int
    description: str


@contextmanager
def explain_encoding_errors(checkpoint: Checkpoint, context: RuntimeContext, *splits: Split) -> Iterator[None]:
    """Replace an error in the block by one that names the sample of `splits` that caused it, if there is one."""
    try:
        yield
    except DivergenceError:
        for split in splits:
            check_angle_domains(checkpoint, split, context)
        raise
    except UserError:  # the engine names only a row of its batch
        for split in splits:
            check_patch_amplitudes(checkpoint, split, context)
        raise


def check_patch_amplitudes(checkpoint: Checkpoint, split: Split, context: RuntimeContext) -> None:
    """Raise a SpecError if a sample of `split` has a patch of zeros that `encode amplitude` receives.

    The features of `checkpoint` must be fitted.
    """
    model = checkpoint.model
    if not any(stage.extracts_patches for stage in model.stages):
        return
    stages = infer_shapes(model, DatasetInfo(split.schema.shape)).stages
    for index, stage in enumerate(stages):
        if isinstance(stage.stage, Circuit) and stage.stage.amplitudes and stage.rows_per_sample > 1:
            _check_nonzero_patches(checkpoint, stages[:index], stage, split, context)
        if stage.has_weights:  # the inputs of later stages change with training
            return


def check_angle_domains(checkpoint: Checkpoint, split: Split, context: RuntimeContext) -> None:
    """Raise an AngleDomainError if a gate's angle is undefined for a sample of `split`."""
    stages = infer_checkpoint_model(checkpoint).stages
    for index, stage in enumerate(stages):
        circuit = stage.stage
        if not isinstance(circuit, Circuit) or not circuit.num_inputs or circuit.amplitudes:
            continue
        inputs = run_stages(stages[:index], checkpoint.arrays, preprocess_split(checkpoint, split, context), context)
        rows = inputs.reshape(-1, circuit.num_inputs)
        if np.isfinite(rows).all():
            _check_circuit_angles(circuit, checkpoint.arrays[f"{stage.name}.weights"], rows, split)


def _check_nonzero_patches(
    checkpoint: Checkpoint,
    earlier_stages: Sequence[TypedStage],
    stage: TypedStage,
    split: Split,
    context: RuntimeContext,
) -> None:
    patch_count = stage.rows_per_sample
    for start in range(0, len(split), _CHECK_BATCH_SIZE):
        batch = split.select_samples(np.arange(start, min(start + _CHECK_BATCH_SIZE, len(split))))
        patches = run_stages(earlier_stages, checkpoint.arrays, preprocess_split(checkpoint, batch, context), context)
        is_zero_patch = ~patches.reshape(len(batch), patch_count, -1).any(axis=2)
        zero_counts = is_zero_patch.sum(axis=1)
        if zero_counts.any():
            index = int(np.flatnonzero(zero_counts)[0])
            message = (
                f"{split.name}, {batch.get_sample_name(index)}: {zero_counts[index]:,} of its {patch_count:,} patches "
                "are all zeros, which `encode amplitude` cannot normalise"
            )
            hint = "make the background nonzero with `features minmax(0.01, 1)`, or use `encode angle`"
            raise SpecError(Diagnostic(message, stage.stage.span, hint))


def _check_circuit_angles(circuit: Circuit, weights: np.ndarray, rows: np.ndarray, split: Split) -> None:
    """Raise an AngleDomainError for the first undefined angle. `rows` has equally many inputs for each sample."""
    for gate in next(circuit.iter_copies()).iter_gates():
        for angle in gate.angles:
            if operation := _find_undefined_operation(angle, rows, weights):
                sample_name = split.get_sample_name(operation.row_index * len(split) // len(rows))
                raise AngleDomainError(
                    f"{split.name}, {sample_name}: {operation.description}, in an angle of `{gate.name}`; "
                    "keep the inputs inside it, as `minmax(-1, 1, clip=true)` does for `asin` and `acos`"
                )


def _find_undefined_operation(angle: Angle, rows: np.ndarray, weights: np.ndarray) -> _UndefinedOperation | None:
    """Return the innermost operation of `angle` that is not finite for one of `rows`, with the first such row."""

    def get_values(variable: Variable) -> np.ndarray:
        return rows[:, variable.index] if isinstance(variable, Input) else weights[variable.index]

    if not isinstance(angle, FunctionCall | Arithmetic):
        return None
    if not any(isinstance(variable, Input) for variable in iter_variables(angle)):
        return None
    operands = [angle.argument] if isinstance(angle, FunctionCall) else [angle.left, angle.right]
    for operand in operands:
        if inner_operation := _find_undefined_operation(operand, rows, weights):
            return inner_operation
    with np.errstate(all="ignore"):
        undefined_rows = np.flatnonzero(~np.isfinite(evaluate_angle(angle, get_values, np)))
        operand_values = [np.broadcast_to(evaluate_angle(operand, get_values, np), len(rows)) for operand in operands]
    if not len(undefined_rows):
        return None
    row_index = int(undefined_rows[0])
    arguments = " and ".join(f"{values[row_index]:g}" for values in operand_values)
    name = angle.function if isinstance(angle, FunctionCall) else angle.operator
    return _UndefinedOperation(row_index, f"{arguments} is outside the domain of `{name}`")
