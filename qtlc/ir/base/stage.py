"""The base class of stages: the classical layers of a model, through which gradients flow."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import field
from math import prod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from qtlc.ir.base.component import Arrays, Component, Module, NumpyCall, Shape, Tensor, ValueRange
from qtlc.ir.layers import Layer

WeightShapes = dict[str, tuple[Any, ...]]
"""The shape of each weight array, by name. A dimension is an int, or None while it is unknown."""


class FusedLayer(NamedTuple):
    """A dense layer or an elementwise function, as the numba trainer runs it.

    A stage with weights is a dense layer with the array `weight` and optionally `bias`, followed by `activation`. A
    stage without weights multiplies by `factor` and then applies `activation`.
    """

    activation: str = "identity"
    factor: float = 1.0


class FusedDropout(NamedTuple):
    """Dropout of each value with this `probability`, as the numba trainer runs it."""

    probability: float


class FusedBatchNorm(NamedTuple):
    """Batch normalisation as the numba trainer runs it, with the arrays of `torch.nn.BatchNorm1d`.

    Attributes:
        epsilon: What is added to the variance.
        momentum: The minimum weight of a batch in the running statistics.
        single_sample_momentum: The same for a fit whose batches have one sample.
    """

    epsilon: float
    momentum: float
    single_sample_momentum: float


class FusedBranch(NamedTuple):
    """A marker of parallel branches. One that starts a branch selects the block's `inputs`, or all of them if None."""

    inputs: tuple[int, ...] | None = None


class FusedExpression(NamedTuple):
    """A stage that is an `ExpressionComponent`, whose program the numba trainer interprets."""


class FusedRecurrence(NamedTuple):
    """A marker of a `recurrent` block, which the numba trainer unrolls over the time steps."""


class FusedRecurrentLayers(NamedTuple):
    """A stack of `layer_count` layers of the `cell` "rnn", "lstm" or "gru", with torch's arrays in torch's order."""

    cell: str
    gate_count: int
    layer_count: int


FusedStage = (
    FusedLayer | FusedDropout | FusedBatchNorm | FusedBranch | FusedExpression | FusedRecurrence | FusedRecurrentLayers
)


class Stage(Component):
    """A differentiable classical layer, which a spec writes as a statement of a model.

    A subclass defines `output_shape`, `forward` and `in_numpy`. One with weights also sets `has_weights` and defines
    `weight_shapes`.

    Attributes:
        has_weights: Whether it has trainable weights.
        is_random: Whether its outputs are random during training, as with dropout.
        is_pretrained: Whether it starts from pretrained weights, which need a lower learning rate than the default.
        accepts_any_image_size: Whether its input images may differ in size.
        needs_unit_pixels: Whether its input pixels must lie in [0, 1].
        extracts_patches: Whether it turns each window of an image into a row of the batch, as `patches` does.
        reads_sequences: Whether it repeats its computation for each time step of samples of shape (steps, columns).
        seconds_per_sample: The training time for one sample beyond what its weight count implies, for `qtlc plan`.
        layer: The `layer` block that it belongs to. qtlc sets it.
    """

    has_weights: ClassVar[bool] = False
    is_random: ClassVar[bool] = False
    is_pretrained: ClassVar[bool] = False
    accepts_any_image_size: ClassVar[bool] = False
    needs_unit_pixels: ClassVar[bool] = False
    extracts_patches: ClassVar[bool] = False
    reads_sequences: ClassVar[bool] = False
    seconds_per_sample: ClassVar[float] = 0.0

    layer: Layer | None = field(default=None, kw_only=True)

    @abstractmethod
    def output_shape(self, shape: Shape) -> Shape:
        """Infer the shape of one output sample, without importing torch.

        Args:
            shape: The shape of one input sample. It, or any of its dimensions, is None while unknown.

        Returns:
            The output shape, with None for what is unknown.

        Raises:
            SpecError: If the stage cannot take inputs of this shape. Use `raise_error`.
        """

    @abstractmethod
    def forward(self, batch: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
        """Apply the stage in torch.

        Args:
            batch: A tensor of shape (samples, *input shape).
            weights: The weight tensors, indexed by their names in `weight_shapes`.

        Returns:
            A tensor of shape (samples, *output shape).
        """

    @abstractmethod
    def in_numpy(self) -> NumpyCall | None:
        """Provide the stage in NumPy, for inference and exported modules.

        Returns:
            A call that computes the same values as `forward` in evaluation mode, or None if the stage is the identity
            after training.
        """

    def weight_shapes(self, shape: Shape) -> WeightShapes:
        """Declare the trainable weights.

        Args:
            shape: The shape of one input sample, as for `output_shape`.

        Returns:
            The shape of each weight array by name, with None for each dimension that `shape` leaves unknown.
        """
        return {}

    def initialize_weights(self, shapes: WeightShapes, rng: np.random.Generator) -> Arrays:
        """Create the initial weights.

        The default is that of `torch.nn.Linear`: uniform within ±1/√fan-in, where the fan-in is the product of all
        dimensions of the first array except its first.

        Args:
            shapes: The result of `weight_shapes`, with every dimension known.
            rng: The seeded generator to draw from.

        Returns:
            An array for each name in `shapes`.
        """
        first_shape = next(iter(shapes.values()))
        bound = prod(first_shape[1:]) ** -0.5
        return {name: rng.uniform(-bound, bound, shape) for name, shape in shapes.items()}

    def reinitialize_weights(self, shapes: WeightShapes, rng: np.random.Generator) -> Arrays:
        """Create the weights for `reinit`. A pretrained stage overrides this to return random weights.

        Args:
            shapes: The result of `weight_shapes`, with every dimension known.
            rng: The seeded generator to draw from.

        Returns:
            The same arrays as `initialize_weights`, by default.
        """
        return self.initialize_weights(shapes, rng)

    def build_module(self, tensors: dict[str, Tensor]) -> Module | None:
        """Build a torch module, for a stage that needs buffers or a training mode.

        Args:
            tensors: The stage's current arrays, by name.

        Returns:
            A `torch.nn.Module` whose state dict has those names, or None to train through `forward`.
        """
        return None

    def resolve_output_shape(self, shape: Shape) -> Shape:
        """Compute the exact output shape. Unlike `output_shape`, this may load torch or another library.

        Args:
            shape: The exact shape of one input sample.

        Returns:
            The shape of one output sample.
        """
        return self.output_shape(shape)

    def get_resize_function(self) -> Callable[[np.ndarray], np.ndarray] | None:
        """Provide a way to batch images of different sizes, if `accepts_any_image_size` is true.

        Returns:
            A function that brings a batch of images to one fixed size without changing the stage's outputs, or None.
        """
        return None

    def to_fused(self) -> FusedStage | None:
        """Describe the stage to the numba trainer.

        Returns:
            Its compiled form, or None. A model with a stage that returns None trains through torch.
        """
        return None

    def infer_output_range(self, input_range: ValueRange) -> ValueRange:
        """Bound the outputs, for the checker.

        Args:
            input_range: The lower and upper bound of the inputs, or None.

        Returns:
            The lower and upper bound of the outputs, or None if they are unbounded.
        """
        return None

    def diagnose_collapse(self, inputs: np.ndarray, outputs: np.ndarray, location: str) -> str | None:
        """Explain why a model predicts one class for every test sample, if this stage is the cause.

        Args:
            inputs: The stage's inputs for some test samples, of shape (samples, ...).
            outputs: Its outputs for those samples.
            location: The stage's name for the message, such as "layer front[0]".

        Returns:
            The cause and its fix, or None if the outputs still distinguish the samples.
        """
        return None

    def get_signature(self) -> str:
        """Identify the stage for weight transfer.

        Returns:
            A description for messages. `keep=` copies weights only between stages whose signatures and weight shapes
            are equal.
        """
        return f"`{self.word}`"


class PatchGrid(NamedTuple):
    """The numbers of windows down and across an image. Each is None while the image size is unknown."""

    rows: int | None
    columns: int | None


class TimeLoop(NamedTuple):
    """The number of time steps of a `recurrent` block, which is None while unknown, and the size of its state."""

    step_count: int | None
    state_size: int


class BlockMarker(Stage):
    """A stage that opens, divides or closes a nested block in a model's flat sequence of stages.

    The markers of a block communicate through a stack, which their NumPy functions take in place of weights.

    Attributes:
        depth_change: 1 if it opens a block, -1 if it closes one, and 0 if it divides one.
        repeats_block: Whether it may leave its block's entry on the stack, to make the block's stages run again.
    """

    depth_change: ClassVar[int] = 0
    repeats_block: ClassVar[bool] = False

    @abstractmethod
    def infer_nested_shape(self, shape: Shape, stack: list[Any]) -> Shape:
        """Return the output shape for inputs of `shape`, and update `stack`, which has an entry for each open block."""

    @abstractmethod
    def in_numpy(self) -> NumpyCall:
        """Return a call whose function also takes `library`, which is NumPy or torch."""

    def output_shape(self, shape: Shape) -> Shape:
        raise TypeError(f"`{self.word}` needs the stack of open blocks; call `infer_nested_shape`")

    def forward(self, batch: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
        raise TypeError(f"`{self.word}` runs through its `in_numpy` function, with `library=torch` and the stack")
