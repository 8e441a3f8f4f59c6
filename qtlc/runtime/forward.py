"""The forward pass of a model, from preprocessed samples to predictions.

`ForwardPass` defines the order of operations once. Its subclasses perform them on NumPy arrays (`ArrayForwardPass`),
on torch tensors (`end_to_end`) and as generated source (`qtlc.export`).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qtlc.data.lazy_array import SampleArray, materialize_array
from qtlc.ir.base.component import width_of
from qtlc.ir.base.head import FittedHead
from qtlc.ir.base.metric import ScoredSamples
from qtlc.ir.devices import Device
from qtlc.ir.targets import Targets
from qtlc.model.shape_inference import HEAD_NAME, DatasetInfo, TypedModel, TypedStage, infer_shapes
from qtlc.runtime import rng_labels
from qtlc.runtime.context import DivergenceError, RuntimeContext
from qtlc.runtime.fidelity_kernel import compute_fidelities, fit_fidelity_head, get_kernel_samples
from qtlc.runtime.stages import run_stages
from qtlc.runtime.targets import HeadOutputs, get_target_codec
from qtlc.runtime.weights import drop_array_groups, infer_checkpoint_model
from qtlc.store.checkpoint import Checkpoint


class ForwardPass[Batch, Result](ABC):
    """The stages of `typed_model`, then its fidelity kernel if it has one, and then its head.

    The outputs of the stages before any kernel are called *points*. The *head inputs* are the points, or their
    fidelities with the samples that the head stores.

    Attributes:
        point_stages: The stages that compute the points, including any layer of the head.
        kernel_stage: The circuit of the fidelity kernel, or None.
        codec: The operations that depend on the kind of target.
    """

    def __init__(self, typed_model: TypedModel) -> None:
        self.point_stages = typed_model.point_stages
        self.kernel_stage = typed_model.kernel_stage
        self.codec = get_target_codec(typed_model.target_kind)

    def run(self, inputs: Batch, first_stage_index: int = 0) -> Result:
        """Return the head's predictions for `inputs` of the stage at `first_stage_index`."""
        return self.apply_head(self.compute_head_inputs(inputs, first_stage_index))

    def compute_head_inputs(self, inputs: Batch, first_stage_index: int = 0) -> Batch:
        """Return the head inputs for `inputs` of the stage at `first_stage_index`."""
        points = self.compute_points(inputs, first_stage_index)
        return points if self.kernel_stage is None else self.apply_kernel(self.kernel_stage, points)

    def compute_points(self, inputs: Batch, first_stage_index: int = 0) -> Batch:
        """Return the points for `inputs` of the stage at `first_stage_index`."""
        return self.apply_stages(self.point_stages[first_stage_index:], inputs)

    @abstractmethod
    def apply_stages(self, stages: Sequence[TypedStage], inputs: Batch) -> Batch:
        """Return the outputs of `stages` for `inputs`, with shape (samples, features)."""

    @abstractmethod
    def apply_kernel(self, stage: TypedStage, points: Batch) -> Batch:
        """Return the fidelities, of shape (samples, stored samples), between states of the circuit `stage`."""

    @abstractmethod
    def apply_head(self, head_inputs: Batch) -> Result:
        """Return the head's predictions for `head_inputs`."""


class ArrayForwardPass(ForwardPass[SampleArray, HeadOutputs]):
    """The forward pass of a checkpoint on NumPy arrays, without gradients.

    Args:
        checkpoint: The model and its weights.
        context: The seed, back end, torch device and cache.
        run_on: The quantum device, or None for the ideal simulator.
        shots_label: The label of the random generator of any shots.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        context: RuntimeContext,
        run_on: Device | None = None,
        shots_label: str = rng_labels.DEFAULT_SHOTS,
    ) -> None:
        super().__init__(infer_checkpoint_model(checkpoint))
        self._checkpoint = checkpoint
        self._context = context
        self._run_on = run_on
        self._shots_label = shots_label

    def compute_head_inputs(self, inputs: SampleArray, first_stage_index: int = 0) -> np.ndarray:
        return materialize_array(super().compute_head_inputs(inputs, first_stage_index))

    def compute_points(self, inputs: SampleArray, first_stage_index: int = 0) -> np.ndarray:
        return materialize_array(super().compute_points(inputs, first_stage_index))

    def apply_stages(self, stages: Sequence[TypedStage], inputs: SampleArray) -> np.ndarray:
        # Classical stages use float64 because BLAS rounds a sample differently at each batch size.
        outputs = self._run_stages(stages, inputs, "float64", self.codec.circuit_dtype)
        if not np.isfinite(outputs).all():
            raise DivergenceError(
                "the model's outputs are not finite; lower the optimiser's rate, or `standardize` the features"
            )
        return outputs

    def apply_kernel(self, stage: TypedStage, points: SampleArray) -> np.ndarray:
        rows = materialize_array(points)
        columns = get_kernel_samples(self._checkpoint)
        return compute_fidelities(self._checkpoint, rows, columns, self._context, self._run_on, self._shots_label)

    def apply_head(self, head_inputs: SampleArray) -> HeadOutputs:
        return self.codec.predict(self._checkpoint, materialize_array(head_inputs))

    def score(self, inputs: SampleArray, encoded_targets: np.ndarray, first_stage_index: int = 0) -> ScoredSamples:
        """Return the predictions for `inputs` of the stage at `first_stage_index`, with losses on `encoded_targets`."""
        head_inputs = self.compute_head_inputs(inputs, first_stage_index)
        return self.codec.score(self._checkpoint, head_inputs, encoded_targets)

    def transform(self, inputs: SampleArray) -> np.ndarray:
        """Return what the head receives for `inputs` before any layer of its own, with shape (samples, features)."""
        if self.kernel_stage is not None:
            return self.compute_head_inputs(inputs)
        stages = [stage for stage in self.point_stages if stage.name != HEAD_NAME]
        return self._run_stages(stages, inputs, "float32", "float32")

    def fit_head(self, points: np.ndarray, targets: Targets, calibrate: bool) -> Checkpoint:
        """Return the checkpoint with its `FittedHead` fitted on `points` and their `targets`.

        With `calibrate`, the head also fits the arrays that only its probabilities need.
        """
        checkpoint = self._checkpoint
        head = checkpoint.model.head
        assert isinstance(head, FittedHead)
        if head.is_random:
            head = head.reseed(int(self._context.create_rng(rng_labels.HEAD_SOLVER).integers(1 << 32)))
        if self.kernel_stage is None:
            arrays = targets.fit_head(head, points, calibrate)
        else:
            arrays = fit_fidelity_head(
                checkpoint, points, targets, calibrate, self._context, self._run_on, self._shots_label
            )
        head_arrays = {f"{head.word}.{name}": np.asarray(array) for name, array in arrays.items()}
        return replace(checkpoint, arrays=drop_array_groups(checkpoint.arrays, head.word) | head_arrays)

    def _run_stages(
        self, stages: Sequence[TypedStage], inputs: SampleArray, dtype: str, circuit_dtype: str
    ) -> np.ndarray:
        arrays = self._checkpoint.arrays
        outputs = run_stages(
            stages, arrays, inputs, self._context, self._run_on, self._shots_label, dtype, circuit_dtype
        )
        return outputs.reshape(len(outputs), -1)


def count_head_inputs(checkpoint: Checkpoint) -> int:
    """Return the number of columns of `ArrayForwardPass.transform` for the trained `checkpoint`."""
    assert checkpoint.input_schema is not None
    typed_model = infer_shapes(checkpoint.model, DatasetInfo(checkpoint.input_schema.shape))
    if typed_model.kernel_stage is not None:
        return len(get_kernel_samples(checkpoint))
    if feature_count := width_of(typed_model.head_input_shape):
        return feature_count
    # Only the weights give a backbone's width. Under a fitted head, they are those of the surrogate layer.
    return checkpoint.arrays[f"{HEAD_NAME}.weight"].shape[1]
