"""A checkpoint as an ordinary torch module, which `to_torch` returns."""

from collections.abc import Sequence

import numpy as np
import torch

from qtlc.backends.quantum_layer import QuantumLayer
from qtlc.data.matrix_product_states import MatrixProductStates
from qtlc.engine.tracing import is_tracing
from qtlc.ir.base.component import Arrays
from qtlc.ir.base.head import FittedHead
from qtlc.ir.circuit import Circuit
from qtlc.ir.devices import Device
from qtlc.model.shape_inference import TypedModel, TypedStage, apply_stages
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.forward import ForwardPass
from qtlc.runtime.preprocessing import PreprocessingStep, apply_preprocessing, list_preprocessing_steps
from qtlc.runtime.torch_modules import create_classical_module, to_tensors
from qtlc.runtime.weights import get_head_arrays, infer_checkpoint_model
from qtlc.store.checkpoint import TARGETS_PREFIX, Checkpoint

_TRAINABLE_HEAD_ARRAYS = ("weight", "bias")


class EndToEndModule(torch.nn.Module, ForwardPass[torch.Tensor, torch.Tensor]):
    """A copy of a trained model, from samples to class scores or regression targets. It starts in evaluation mode.

    The preprocessing stays as it was fitted, and passes no gradient to the samples.

    Args:
        checkpoint: The model and its weights.
        context: Supplies the back end.
        run_on: The quantum device, or None for the ideal simulator.
        output_columns: For each output, its index among the checkpoint's classes or regression targets.

    Attributes:
        stages: A module for each stage, and for the layer of a head that trains by gradients.
        head: The arrays of a fitted head, of which `weight` and `bias` are trainable.
        targets: The mean and standard deviation of any regression targets.
    """

    def __init__(
        self, checkpoint: Checkpoint, context: RuntimeContext, run_on: Device | None, output_columns: Sequence[int]
    ) -> None:
        torch.nn.Module.__init__(self)
        typed_model: TypedModel = infer_checkpoint_model(checkpoint)
        ForwardPass.__init__(self, typed_model)
        self.model = checkpoint.model
        self.output_columns = list(output_columns)
        # The module's own dtype, and not float32, decides the precision of the preprocessed samples.
        self._preprocessing = [step._replace(output_dtype=None) for step in list_preprocessing_steps(checkpoint)]
        self.stages = torch.nn.ModuleList(
            _create_stage_module(stage, checkpoint, context, run_on) for stage in typed_model.scoring_stages
        )
        self._stage_indices = {stage.name: index for index, stage in enumerate(typed_model.scoring_stages)}
        self.head = _create_array_module(get_head_arrays(checkpoint) if isinstance(self.model.head, FittedHead) else {})
        self.targets = _create_array_module(checkpoint.get_arrays(TARGETS_PREFIX))
        self.register_buffer("dtype_probe", torch.empty(0, dtype=torch.float32), persistent=False)  # follows `.to()`
        self.eval()

    def forward(self, samples: torch.Tensor) -> torch.Tensor:
        """Return the scores or values, of shape (samples, outputs), for `samples` in the format of `to_tensor`."""
        return self.run(self._preprocess(samples))[:, self.output_columns]

    def apply_stages(self, stages: Sequence[TypedStage], inputs: torch.Tensor) -> torch.Tensor:
        return apply_stages(stages, [self._get_stage_module(stage) for stage in stages], inputs).flatten(1)

    def apply_kernel(self, stage: TypedStage, points: torch.Tensor) -> torch.Tensor:
        kernel = self.model.fidelity_kernel
        assert kernel is not None
        circuit_module = self._get_stage_module(stage)
        states = _view_as_states(circuit_module(points))
        stored_states = _view_as_states(circuit_module(kernel.get_samples(self.head.state_dict(keep_vars=True))))
        return torch.view_as_real(states.conj() @ stored_states.T).square().sum(-1)

    def apply_head(self, head_inputs: torch.Tensor) -> torch.Tensor:
        assert self.model.head is not None
        head_tensors = self.head.state_dict(keep_vars=True)
        output_count = len(self.output_columns)
        return self.codec.predict_in_torch(
            self.model.head, head_inputs, head_tensors, self.targets.state_dict(), output_count
        )

    def _get_stage_module(self, stage: TypedStage) -> torch.nn.Module:
        return self.stages[self._stage_indices[stage.name]]

    def _preprocess(self, samples: torch.Tensor) -> torch.Tensor:
        """Return the inputs of the first stage, in the module's dtype."""
        dtype = self.get_buffer("dtype_probe").dtype
        if not self._preprocessing:
            return samples if samples.is_complex() else samples.to(dtype)
        if is_tracing():
            return apply_preprocessing(self._preprocessing, samples.detach().double(), _trace_step).to(dtype)
        real_dtype = torch.float64 if samples.ndim == 2 else torch.float32  # a table keeps double precision
        array = samples.detach().cpu().to(torch.complex64 if samples.is_complex() else real_dtype).numpy()
        outputs: np.ndarray = apply_preprocessing(self._preprocessing, array, PreprocessingStep.transform_samples)
        return torch.tensor(outputs, dtype=dtype, device=samples.device)


class _FlatteningQuantumLayer(QuantumLayer):
    def forward(self, inputs: torch.Tensor | MatrixProductStates) -> torch.Tensor:
        if isinstance(inputs, torch.Tensor) and not self.circuit.matrix_product:
            inputs = inputs.flatten(1)
        return super().forward(inputs)


def _trace_step(step: PreprocessingStep, batch: torch.Tensor) -> torch.Tensor:
    """Apply `step` in torch, because a tracer cannot follow NumPy. Its arrays become constants of the graph."""
    tensors = {name: torch.tensor(array, device=batch.device).double() for name, array in step.arrays.items()}
    return step.feature.in_torch(batch, tensors)


def _view_as_states(outputs: torch.Tensor) -> torch.Tensor:
    """Return the complex states whose real and imaginary parts alternate along the rows of `outputs`."""
    return torch.view_as_complex(outputs.unflatten(1, (-1, 2)))


def _create_stage_module(
    stage: TypedStage, checkpoint: Checkpoint, context: RuntimeContext, run_on: Device | None
) -> torch.nn.Module:
    tensors = to_tensors(checkpoint.get_arrays(stage.name))
    if not isinstance(stage.stage, Circuit):
        return create_classical_module(stage.stage, tensors)
    layer = _FlatteningQuantumLayer(stage.stage, context.backend, torch.float32, run_on=run_on)
    layer.weights.data.copy_(tensors["weights"])
    return layer


def _create_array_module(arrays: Arrays) -> torch.nn.Module:
    """Return a module that only holds `arrays`, as parameters if they are trainable and else as buffers."""
    module = torch.nn.Module()
    for name, tensor in to_tensors(arrays).items():
        if name in _TRAINABLE_HEAD_ARRAYS:
            module.register_parameter(name, torch.nn.Parameter(tensor))
        else:
            module.register_buffer(name, tensor)
    return module
