"""Shape inference, which turns a model into a sequence of named stages with input and output shapes.

The checker, the planner and the runtime all use this one inference.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from qtlc.components.defaults import DEFAULT_LOSS, get_surrogate_head
from qtlc.components.stages.convolution import Conv1d
from qtlc.components.stages.maxpool import MaxPool
from qtlc.diagnostics import Diagnostic, SpecError
from qtlc.ir.base.component import Shape, Tensor, width_of
from qtlc.ir.base.feature import Feature
from qtlc.ir.base.head import DescendedHead, FittedHead
from qtlc.ir.base.loss import ClassLoss
from qtlc.ir.base.sample_loss import SampleLoss
from qtlc.ir.base.stage import BlockMarker, PatchGrid, Stage, TimeLoop, WeightShapes
from qtlc.ir.circuit import Circuit
from qtlc.ir.data import Data
from qtlc.ir.model import Model, Selection
from qtlc.ir.targets import CLASSIFICATION, TargetKind, get_target_kind

HEAD_NAME = "head"  # the prefix of the arrays of the head's last layer
_ASSUMED_CLASS_COUNT = 2  # until the data are known


class DatasetInfo(NamedTuple):
    """What is known about a data set. Before it is read, any of it may be unknown.

    Attributes:
        shape: The shape of one sample.
        num_classes: The number of classes or regression targets.
        kind: The kind of sample: "image", "table", "state" or "text".
                is_regression: The flag of the source or the checkpoint, which `target_kind` interprets.
    """

    shape: Shape = None
    num_classes: int | None = None
    kind: str | None = None
    is_regression: bool | None = None

    @property
    def target_kind(self) -> TargetKind:
        """Whether it has class labels or regression targets. Unknown data count as classification."""
        return get_target_kind(bool(self.is_regression))

    @classmethod
    def from_declaration(cls, data: Data) -> DatasetInfo:
        """Return what the spec and the source say about `data` without reading it."""
        facts = data.source.facts()
        class_names = data.classes or facts.classes
        return cls(
            facts.shape,
            len(class_names) if class_names else None,
            facts.kind,
            facts.are_quantities,
        )


UNKNOWN_DATASET = DatasetInfo()


@dataclass(frozen=True)
class TypedStage:
    """A classical stage, a circuit or the head's last layer, with its name and inferred shapes.

    Attributes:
        name: The prefix of the names of its arrays in a checkpoint.
        stage: The stage itself.
        input_shape: The shape of one input row.
        output_shape: The shape of one output row.
        depth: The number of nested blocks that are open after it.
        rows_per_sample: The number of output rows for each sample, which is above 1 inside `patches`.
        time_loop: The `recurrent` block that is open after it, if there is one.
        remainder_plan: The engine's plan for a circuit after its frozen prefix, whose outputs are then the inputs.
    """

    name: str
    stage: Stage | Circuit
    input_shape: Shape = None
    output_shape: Shape = None
    depth: int = 0
    rows_per_sample: int = 1
    time_loop: TimeLoop | None = None
    remainder_plan: Any = None  # its type is in the engine, which this layer cannot import

    @property
    def step_count(self) -> int:
        """The number of time steps for which a forward pass repeats its computation, or 1 while that is unknown."""
        if self.time_loop is not None:
            return self.time_loop.step_count or 1
        if isinstance(self.stage, Stage) and self.stage.reads_sequences and self.input_shape is not None:
            return self.input_shape[0] or 1
        return 1

    @property
    def runs_per_sample(self) -> int:
        """The number of rows that it processes for each sample, over all patches and time steps."""
        return self.rows_per_sample * self.step_count

    @property
    def has_weights(self) -> bool:
        """Whether it has any trainable weight."""
        return self.stage.has_weights

    @property
    def weight_shapes(self) -> WeightShapes:
        """The shapes of its weight arrays by name. It is empty for a backbone, whose shapes only timm knows."""
        return self.stage.weight_shapes(self.input_shape)

    @property
    def num_weights(self) -> int | None:
        """The number of trainable weights, or None if a weight shape is unknown."""
        shapes = self.weight_shapes.values()
        if (self.has_weights and not shapes) or any(None in shape for shape in shapes):
            return None
        return sum(map(prod, shapes))

    def compute_selection_mask(self, selection: Selection) -> np.ndarray:
        """Return which weights `selection` includes: a flag for each weight of a circuit, or else one scalar flag."""
        if self.name == HEAD_NAME:
            return np.array(selection.head)
        if isinstance(self.stage, Circuit):
            layers = set(selection.layers)
            return np.array([weight.layer in layers for weight in self.stage.weights], dtype=bool)
        return np.array(self.has_weights and self.stage.layer in selection.layers)


@dataclass(frozen=True)
class TypedModel:
    """A model with its shapes inferred for one data set.

    Attributes:
        model: The model.
        feature_shapes: The input shape of each feature, followed by that of the first stage.
        stages: The model's stages, without the head's last layer.
        num_classes: The number of classes or regression targets, if it is known.
        target_kind: Whether the data have class labels or regression targets.
    """

    model: Model
    feature_shapes: tuple[Shape, ...]
    stages: tuple[TypedStage, ...]
    num_classes: int | None
    target_kind: TargetKind = CLASSIFICATION

    @property
    def circuits(self) -> list[Circuit]:
        """The model's circuits, bound to the shape of their inputs."""
        return [stage.stage for stage in self.stages if isinstance(stage.stage, Circuit)]

    @property
    def kernel_stage(self) -> TypedStage | None:
        """The circuit whose states the head's fidelity kernel compares, or None if the head has no such kernel."""
        return None if self.model.fidelity_kernel is None else self.stages[-1]

    @property
    def head_input_shape(self) -> Shape:
        """The shape of the points that the head reads. A fidelity kernel reads the inputs of its circuit."""
        if self.kernel_stage is not None:
            return self.kernel_stage.input_shape
        return self.stages[-1].output_shape if self.stages else self.feature_shapes[-1]

    @property
    def trainable_head(self) -> DescendedHead:
        """The head that gradient descent trains through: the model's, or a surrogate for a fitted head."""
        head = self.model.head
        return head if isinstance(head, DescendedHead) else get_surrogate_head(self.target_kind)

    @property
    def class_loss(self) -> ClassLoss:
        """The classification loss of the head: the model's, or the default after a `CircuitLoss`."""
        return self.model.loss if isinstance(self.model.loss, ClassLoss) else DEFAULT_LOSS

    @cached_property
    def training_stages(self) -> tuple[TypedStage, ...]:
        """The stages, followed by the last layer of `trainable_head` if training needs one."""
        head = self.model.head
        if head is None or (isinstance(head, FittedHead) and not self._needs_surrogate_head()):
            return self.stages
        last_layer = self.trainable_head.last_layer(self.num_classes or _ASSUMED_CLASS_COUNT)
        if last_layer is None:
            return self.stages
        last_layer = replace(last_layer, layer=head.layer, span=head.span)
        return (*self.stages, *infer_stage_shapes([(HEAD_NAME, last_layer)], self.head_input_shape))

    @property
    def scoring_stages(self) -> tuple[TypedStage, ...]:
        """The stages that inference runs: `training_stages` without a surrogate head."""
        return self.stages if isinstance(self.model.head, FittedHead) else self.training_stages

    @property
    def point_stages(self) -> tuple[TypedStage, ...]:
        """The stages that compute the head's points: `scoring_stages` without `kernel_stage`."""
        return self.scoring_stages if self.kernel_stage is None else self.scoring_stages[:-1]

    @property
    def num_weights(self) -> int | None:
        """The number of weights that gradient descent trains and the model keeps, or None if a shape is unknown."""
        total = 0
        for stage in self.scoring_stages:
            if stage.num_weights is None:
                return None
            total += stage.num_weights
        return total

    def _needs_surrogate_head(self) -> bool:
        """Return whether any stage has weights that only a loss on the head can train."""
        return any(stage.has_weights for stage in self.stages[self.model.loss_stage_count or 0 :])


def infer_shapes(model: Model, dataset_info: DatasetInfo = UNKNOWN_DATASET, stage_input: Shape = None) -> TypedModel:
    """Infer the shapes of `model`.

    Args:
        model: The model.
        facts: What is known about the data.
        stage_input: The shape that the features actually output. With it every shape is exact, and timm may be loaded.

    Raises:
        SpecError: If a feature, a stage, the head or the loss does not fit the data.
    """
    _check_sample_kind(model, dataset_info.kind)
    shapes = [dataset_info.shape]
    for feature in model.features:
        shapes.append(feature.output_shape(shapes[-1]))
    shapes[-1] = stage_input or shapes[-1]
    named_stages = ((f"stages.{index}", stage) for index, stage in enumerate(model.stages))
    stages = infer_stage_shapes(named_stages, shapes[-1], is_exact=stage_input is not None)
    typed_model = TypedModel(model, tuple(shapes), stages, dataset_info.num_classes, dataset_info.target_kind)
    dataset_info.target_kind.check_model(model.head, model.loss, typed_model.head_input_shape, dataset_info.num_classes)
    if model.head is not None:
        last_stage = model.stages[-1] if model.stages else None
        model.head.check_input(last_stage, typed_model.head_input_shape, dataset_info.num_classes)
    if isinstance(model.loss, SampleLoss):
        _check_sample_loss(typed_model, model.loss)
    return typed_model


def _check_sample_loss(typed_model: TypedModel, loss: SampleLoss) -> None:
    """Check the outputs and targets that `loss` reads, as far as their numbers are known."""
    class_count = typed_model.num_classes
    output_shape = None
    if loss.stage_index is not None:
        output_shape = typed_model.stages[loss.stage_index].output_shape
    elif class_count is not None and typed_model.training_stages:
        output_shape = typed_model.training_stages[-1].output_shape
    has_class_index = class_count is not None and typed_model.target_kind.has_classes
    loss.check_sizes(width_of(output_shape), 1 if has_class_index else class_count)


def _check_sample_kind(model: Model, kind: str | None) -> None:
    """Raise a `SpecError` if `model` cannot read samples of `kind`, which is None if it is unknown."""
    if kind == "state" and not model.accepts_states:
        hint = "begin the model with `qubits` and `encode state`, or with `features shadows`"
        raise SpecError(Diagnostic("these data are complex state vectors", model.span, hint))
    for feature in model.features[1:]:
        if feature.accepts_text or feature.accepts_states:
            noun = "texts" if feature.accepts_text else "quantum states"
            feature.raise_error(
                f"`{feature.word}` reads {noun}, so it must be the first feature", "move it to the front"
            )
    if kind not in (None, "state") and model.features and model.accepts_states:
        feature = model.features[0]
        hint = "use `ground_states`, or `arrays` with complex amplitudes"
        feature.raise_error(f"`{feature.word}` reads quantum states, and these data are not states", hint)
    keeps_time_axis = kind == "sequence" and all(feature.preserves_columns for feature in model.features)
    if keeps_time_axis and model.stages and isinstance(stage := model.stages[0], Conv1d | MaxPool):
        message = f"`{stage.word}` slides along the last axis, which in a sequence holds the columns"
        stage.raise_error(message, "put `transpose` before it, so that it slides along the steps")
    if kind == "text" and not model.accepts_text:
        hint = 'begin the model with `features text_embedding("sentence-transformers/all-MiniLM-L6-v2")`'
        raise SpecError(Diagnostic("these data are texts", model.span, hint))
    if kind not in (None, "text") and model.accepts_text:
        feature = model.features[0]
        hint = 'name a column of texts in the data, as in `csv("reviews.csv", text="review")`'
        feature.raise_error(f"`{feature.word}` reads texts, and these data are not texts", hint)


def infer_stage_shapes(
    stages: Iterable[tuple[str, Stage | Circuit]], shape: Shape, is_exact: bool = False
) -> tuple[TypedStage, ...]:
    """Infer the shapes of a sequence of stages.

    Args:
        stages: Each stage with its name.
        shape: The shape of one input sample of the first stage.
        is_exact: Whether a stage may load a library to resolve its output shape.
    """
    typed_stages = []
    stack: list[Any] = []
    for name, declared_stage in stages:
        stage = declared_stage.bind_input_shape(shape) if isinstance(declared_stage, Circuit) else declared_stage
        output_shape = infer_output_shape(stage, shape, stack)
        if is_exact and not isinstance(stage, BlockMarker):
            output_shape = stage.resolve_output_shape(shape)
        rows_per_sample = prod(width_of(entry) or 1 for entry in stack if isinstance(entry, PatchGrid))
        time_loop = next((entry for entry in stack if isinstance(entry, TimeLoop)), None)
        typed_stages.append(TypedStage(name, stage, shape, output_shape, len(stack), rows_per_sample, time_loop))
        shape = output_shape
    return tuple(typed_stages)


def bind_state_input(stages: Sequence[TypedStage], shape: Shape) -> Sequence[TypedStage]:
    """Return `stages` with a leading `encode state` bound to samples of `shape`, such as their bond dimension."""
    first = stages[0]
    if not isinstance(first.stage, Circuit) or not first.stage.accepts_states or first.remainder_plan is not None:
        return stages
    return (replace(first, stage=first.stage.bind_input_shape(shape), input_shape=shape), *stages[1:])


def infer_output_shape(component: Feature | Stage | Circuit, shape: Shape, stack: list[Any] | None = None) -> Shape:
    """Return the output shape of `component` for inputs of `shape`. A block marker also updates `stack`."""
    if isinstance(component, BlockMarker) and stack is not None:
        return component.infer_nested_shape(shape, stack)
    return component.output_shape(shape)


def iterate_stage_indices(stages: Sequence[TypedStage], stack: Sequence[object]) -> Iterator[int]:
    """Yield the indices of `stages` in the order of execution, in which a `recurrent` block repeats.

    The caller runs each stage before it takes the next index, and its block markers update `stack`.
    """
    body_starts: dict[int, int] = {}  # by the size of the stack inside the block
    index = 0
    while index < len(stages):
        stage = stages[index].stage
        depth = len(stack)
        yield index
        index += 1
        if len(stack) > depth:
            body_starts[len(stack)] = index
        elif len(stack) == depth and isinstance(stage, BlockMarker) and stage.repeats_block:
            index = body_starts[depth]


def apply_stages(stages: Sequence[TypedStage], functions: Iterable[Callable[..., Tensor]], batch: Tensor) -> Tensor:
    """Apply one function for each of `stages` to `batch` in turn, in NumPy or torch.

    The result has one row for each sample, even if the last stage is inside `patches`. If the last stage is inside
    `recurrent`, the result is that of the first time step.
    """
    sample_count = len(batch)
    stack: list[Any] = []
    stage_functions = list(functions)
    for index in iterate_stage_indices(stages, stack):
        function = stage_functions[index]
        batch = function(batch, stack) if isinstance(stages[index].stage, BlockMarker) else function(batch)
    return batch.reshape(sample_count, -1) if stack else batch


def select_stages(stages: Sequence[TypedStage], selection: Selection) -> list[tuple[TypedStage, np.ndarray]]:
    """Return each of `stages` that has weights in `selection`, with the mask of those weights."""
    masked_stages = [(stage, stage.compute_selection_mask(selection)) for stage in stages]
    return [(stage, mask) for stage, mask in masked_stages if mask.any()]
