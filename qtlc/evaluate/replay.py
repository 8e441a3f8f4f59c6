"""Runs a model's forward pass on circuit outputs that were measured elsewhere, such as by a job on hardware.

A value that depends on an output that has not been measured is NaN. A circuit call can therefore run on a device as
soon as its inputs are finite, whatever blocks surround it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from qtlc.data import Split
from qtlc.data.lazy_array import SampleArray, materialize_array
from qtlc.devices.bundle import CircuitCallInputs
from qtlc.devices.limits import check_program_count
from qtlc.diagnostics import UserError
from qtlc.evaluate.encoding_errors import check_angle_domains
from qtlc.evaluate.inference import Prediction, predict_from_head_inputs, preprocess_samples
from qtlc.ir.base.stage import BlockMarker
from qtlc.ir.circuit import Circuit
from qtlc.model.shape_inference import TypedStage, apply_stages
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.fidelity_kernel import get_kernel_samples
from qtlc.runtime.forward import ArrayForwardPass
from qtlc.runtime.stages import run_stages, to_circuit_rows
from qtlc.runtime.weights import infer_checkpoint_model
from qtlc.store.checkpoint import Checkpoint


@dataclass(frozen=True, eq=False)
class ReplayResult:
    """The state of a forward pass, given the outputs that have been measured.

    Attributes:
        prediction: The prediction, or None if it depends on an unknown value.
        ready_calls: The circuit calls whose inputs are known, and whose outputs are not.
        blocked_call_count: The number of calls whose inputs and outputs are both unknown.
    """

    prediction: Prediction | None
    ready_calls: list[CircuitCallInputs]
    blocked_call_count: int


def compute_replay_inputs(checkpoint: Checkpoint, samples: Split, context: RuntimeContext) -> np.ndarray:
    """Return the inputs, for `samples`, of the first stage that is a circuit or opens a block that contains one."""
    earlier_stages = infer_checkpoint_model(checkpoint).stages[: _find_first_stage_index(checkpoint)]
    inputs = run_stages(earlier_stages, checkpoint.arrays, preprocess_samples(checkpoint, samples, context), context)
    check_angle_domains(checkpoint, samples, context)
    return inputs


def replay_model(checkpoint: Checkpoint, inputs: np.ndarray, outputs_by_call: Mapping[int, np.ndarray]) -> ReplayResult:
    """Run the forward pass of `checkpoint` as far as the measured outputs allow.

    Args:
        checkpoint: The trained model.
        inputs: The result of `compute_replay_inputs`, or NaN of that shape if the samples are unavailable.
        outputs_by_call: The outputs, of shape (rows, outputs), of circuit calls by their index in the forward pass. A
            fidelity kernel is one call, with a row for each pair of a sample and a stored sample, and one output.
    """
    forward_pass = _ReplayForwardPass(checkpoint, outputs_by_call)
    head_inputs = forward_pass.compute_head_inputs(inputs, _find_first_stage_index(checkpoint))
    prediction = None
    if np.isfinite(head_inputs).all():
        prediction = predict_from_head_inputs(checkpoint, forward_pass, head_inputs)
    return ReplayResult(prediction, forward_pass.ready_calls, forward_pass.blocked_call_count)


def _find_first_stage_index(checkpoint: Checkpoint) -> int:
    stages = infer_checkpoint_model(checkpoint).stages
    index = next(index for index, stage in enumerate(stages) if isinstance(stage.stage, Circuit))
    while index and stages[index - 1].depth:
        index -= 1
    return index


class _ReplayForwardPass(ArrayForwardPass):
    """Looks up the outputs of circuit calls, and collects the inputs of those that have none."""

    def __init__(self, checkpoint: Checkpoint, outputs_by_call: Mapping[int, np.ndarray]) -> None:
        super().__init__(checkpoint, RuntimeContext())
        self.ready_calls: list[CircuitCallInputs] = []
        self.blocked_call_count = 0
        self._outputs_by_call = outputs_by_call
        self._call_count = 0
        stages = infer_checkpoint_model(checkpoint).stages
        self._circuit_names = [stage.name for stage in stages if isinstance(stage.stage, Circuit)]

    def apply_stages(self, stages: Sequence[TypedStage], inputs: SampleArray) -> np.ndarray:
        outputs = apply_stages(stages, map(self._create_stage_function, stages), materialize_array(inputs))
        return outputs.reshape(len(outputs), -1)

    def apply_kernel(self, stage: TypedStage, points: SampleArray) -> np.ndarray:
        assert isinstance(stage.stage, Circuit)
        rows = to_circuit_rows(materialize_array(points), stage.stage)
        columns = to_circuit_rows(get_kernel_samples(self._checkpoint), stage.stage)
        check_program_count(len(rows) * len(columns))
        pairs = np.hstack([rows.repeat(len(columns), axis=0), np.tile(columns, (len(rows), 1))])
        return self._call_circuit(stage, 1, pairs).reshape(len(rows), len(columns))

    def _create_stage_function(self, stage: TypedStage) -> Callable[..., np.ndarray]:
        if isinstance(stage.stage, BlockMarker):
            return stage.stage.in_numpy()
        if isinstance(stage.stage, Circuit):
            return partial(self._call_circuit, stage, stage.stage.num_outputs)
        return partial(self._run_classical_stage, replace(stage, depth=0, rows_per_sample=1, time_loop=None))

    def _run_classical_stage(self, stage: TypedStage, batch: np.ndarray) -> np.ndarray:
        """Apply `stage`. Its outputs are all NaN if any input is, because some functions would hide a NaN."""
        is_known = np.isfinite(batch).all()
        inputs = (batch if is_known else np.zeros_like(batch)).astype(
            np.complex64 if np.iscomplexobj(batch) else np.float32
        )
        outputs = run_stages([stage], self._checkpoint.arrays, inputs, self._context, dtype="float64")
        return outputs if is_known else np.full_like(outputs, np.nan)

    def _call_circuit(self, stage: TypedStage, output_count: int, batch: np.ndarray) -> np.ndarray:
        call_index = self._call_count
        self._call_count += 1
        if call_index in self._outputs_by_call:
            outputs = self._outputs_by_call[call_index]
            if outputs.shape != (len(batch), output_count):
                raise UserError(
                    f"the measured outputs of call {call_index} do not fit the model; write the bundle again"
                )
            return outputs
        if np.isfinite(batch).all():
            rows = batch.reshape(len(batch), -1)
            self.ready_calls.append(CircuitCallInputs(call_index, self._circuit_names.index(stage.name), rows))
        else:
            self.blocked_call_count += 1
        return np.full((len(batch), output_count), np.nan)
