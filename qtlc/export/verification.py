"""Checks that the NumPy form of a plug-in stage, which an export copies, computes what the trained stage computes."""

import numpy as np

from qtlc.diagnostics import UserError
from qtlc.ir.base.stage import Stage
from qtlc.model.shape_inference import DatasetInfo, TypedStage, infer_shapes
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.stages import run_stages
from qtlc.store.checkpoint import Checkpoint

_SAMPLE_COUNT = 4
_RELATIVE_TOLERANCE = 1e-3  # of the largest output, since torch computes in float32


def verify_numpy_forms(checkpoint: Checkpoint) -> None:
    """Raise `UserError` if `in_numpy` and `forward` of a plug-in stage of the trained `checkpoint` disagree."""
    sample_shape = checkpoint.input_schema.shape if checkpoint.input_schema else None
    for typed_stage in infer_shapes(checkpoint.model, DatasetInfo(sample_shape)).stages:
        _verify_numpy_form(typed_stage, checkpoint)


def _verify_numpy_form(typed_stage: TypedStage, checkpoint: Checkpoint) -> None:
    """Compare `in_numpy` with `forward` on random inputs in [0, 1), with the weights of `checkpoint`.

    Built-in stages are skipped, because the test suite compares them. So is a stage whose input shape is unknown.

    Raises:
        UserError: If the two forms disagree, so that the export would predict differently from the trained model.
    """
    stage = typed_stage.stage
    input_shape = typed_stage.input_shape
    is_built_in = type(stage).__module__.partition(".")[0] == "qtlc"
    if not isinstance(stage, Stage) or is_built_in or input_shape is None or None in input_shape:
        return
    inputs = np.random.default_rng(0).random((_SAMPLE_COUNT, *input_shape), dtype=np.float32)
    expected = run_stages([typed_stage], checkpoint.arrays, inputs.copy(), RuntimeContext())
    call = stage.in_numpy()
    actual = inputs if call is None else np.asarray(call(inputs, checkpoint.get_arrays(typed_stage.name)))
    tolerance = _RELATIVE_TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    if actual.shape == expected.shape and np.allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True):
        return
    raise UserError(
        f"`in_numpy` and `forward` of the stage `{stage.word}` compute different outputs, so the export would not "
        f"match the trained model; correct `in_numpy` in {type(stage).__module__}"
    )
