"""The steps of a study."""

import math
from collections.abc import Iterable, Iterator
from typing import Literal

from qtlc.diagnostics import Span
from qtlc.ir.base.head import FittedHead
from qtlc.ir.base.optimizer import Optimizer
from qtlc.ir.data import Augmentation, Corruption, Data
from qtlc.ir.devices import Device
from qtlc.ir.model import Model, Selector
from qtlc.ir.records import declare_added, declare_unhashed, record


@record("Decay")
class RateSchedule:
    """A learning-rate schedule.

    Attributes:
        kind: `cosine` anneals the rate to 0. `step` multiplies it by `factor` at regular intervals.
        every: The interval, in epochs or in steps as `train` counts. With None it follows from the length of training.
        factor: The multiplier of a `step` schedule.
    """

    kind: Literal["step", "cosine"]
    every: int | None = 1
    factor: float = 0.1


@record("Convergence")
class Convergence:
    """Stop when the mean training loss over `window` steps no longer improves, or fail to converge at `max_steps`.

    `penalty` scales the L2 penalty on classical weight matrices, which gives the loss a finite minimum.
    """

    window: int = 200
    max_steps: int = 10_000
    penalty: float = 0.2


@record("EarlyStopping")
class EarlyStopping:
    """Stop after `epochs` epochs without a better validation `metric`, and keep the best epoch's weights.

    With `tolerance`, stop instead when the metric's means over the last two blocks of `epochs` epochs differ by less
    than `tolerance` times its standard deviation in the later block.
    """

    metric: str = "loss"
    epochs: int = 10
    max_epochs: int = 1000
    tolerance: float | None = declare_added(default=None)


@record("Saved")
class Saved:
    """The checkpoint at `path`. With `unseen`, the user asserts that it was trained on none of the test samples."""

    path: str
    unseen: bool = False


@record("Start")
class Start:
    """A step that begins a `model`, and copies the parts that `keep` selects from the previous model."""

    model: Model | Saved
    keep: tuple[Selector, ...] = ()
    span: Span | None = declare_unhashed(default=None)


@record("Distillation")
class Distillation:
    """Training on a teacher's class probabilities as well as on the labels.

    Attributes:
        temperature: The divisor of the logits of both the teacher and the student.
        weight: The factor on the teacher's term of the loss. The model's own loss has the factor 1 - `weight`.
        teacher: The steps that produce the teacher, from its `Start` on. `train` fills them in.
    """

    temperature: float = 2.0
    weight: float = 0.5
    teacher: tuple[Step, ...] = ()


@record("Train")
class Train:
    """A step that trains the current model.

    At most one of `steps` and `epochs` is set. With neither, training runs until `stopping_criterion` is met.

    Attributes:
        data: The data to train on.
        optimizer: The optimizer.
        batch: The batch size.
        steps: The budget in optimizer steps.
        epochs: The budget in epochs.
        decay: The learning-rate schedule.
        rates: Factors on the learning rate, for the selected layers.
        best: The validation metric by which the best weights are kept.
        device: The device that runs the circuits, or None for exact simulation.
        monitor: Whether the test accuracy is recorded after each epoch. No fit reads it.
        balance: Whether samples are weighted so that each class counts equally.
        head: A head to fit after gradient descent, in place of the model's.
        stop: The stopping criterion that the spec states.
        augment: The random transforms of the training images that the optimizer sees.
        views: The largest number of augmented views of each image. Successive passes cycle through them.
        distill: The teacher and the settings of distillation, or None to train on the labels alone.
        max_shots: The budget in shots, which can end training before any other budget or criterion does.
        span: Its location in the spec.
    """

    data: Data
    optimizer: Optimizer
    batch: int = 32
    steps: int | None = None
    epochs: int | None = None
    decay: RateSchedule | None = None
    rates: tuple[tuple[Selector, float], ...] = ()
    best: str | None = None
    device: Device | None = None
    monitor: bool = False
    balance: bool = False
    head: FittedHead | None = None
    stop: Convergence | EarlyStopping | None = None
    augment: tuple[Augmentation, ...] = declare_added(default=())
    views: int = declare_added(default=10)
    distill: Distillation | None = declare_added(default=None)
    max_shots: int | None = declare_added(default=None)
    span: Span | None = declare_unhashed(default=None)

    def get_batch_size(self, sample_count: int) -> int:
        """Return the number of samples that one optimizer step reads, out of `sample_count`."""
        return sample_count if self.optimizer.is_full_batch else min(self.batch, sample_count)

    def count_views(self, sample_count: int) -> int:
        """Return how many augmented views of each of `sample_count` training images the step can use."""
        if self.steps is not None:
            pass_count = math.ceil(self.steps * min(self.batch, sample_count) / sample_count)
        else:
            pass_count = self.views if self.epochs is None else self.epochs
        return max(1, min(self.views, pass_count))

    @property
    def has_budget(self) -> bool:
        """Whether the number of steps or epochs is stated."""
        return self.steps is not None or self.epochs is not None

    @property
    def stopping_criterion(self) -> Convergence | EarlyStopping | None:
        """The criterion that can end training, or None if training always uses its whole budget."""
        if self.stop is None and not self.has_budget:
            return Convergence()
        return self.stop

    @property
    def validation_metric(self) -> str | None:
        """The metric by which the validation samples select the weights, if they do."""
        if self.best is None and isinstance(self.stop, EarlyStopping):
            return self.stop.metric
        return self.best


@record("Adjust")
class LayerUpdate:
    """A step that freezes, unfreezes (`thaw`) or reinitializes the parts that `selectors` select.

    The action `restart`, which only controls use, restores a model's initial weights and keeps its fitted features.
    """

    action: Literal["freeze", "thaw", "reinit", "restart"]
    selectors: tuple[Selector, ...]
    span: Span | None = declare_unhashed(default=None)


@record("Test")
class Test:
    """A step that scores the current model.

    Attributes:
        data: The data to score it on.
        name: Its name in the results, which is unique in its cell.
        corrupt: The noise to add to the images.
        device: The device that runs the circuits, or None for exact simulation.
        on_validation: Whether the validation split is scored in place of the test split.
        is_trial: Whether it scores a tuning trial, which needs only the metrics.
        training_device: The coarsest `truncated` simulator that the model was trained on.
        span: Its location in the spec.
    """

    __test__ = False  # stops pytest from collecting this class

    data: Data
    name: str
    corrupt: Corruption | None = None
    device: Device | None = None
    on_validation: bool = False
    is_trial: bool = False
    training_device: Device | None = None
    span: Span | None = declare_unhashed(default=None)


@record("FitFeatures")
class FitFeatures:
    """The step that `on=` implies: it fits the unfitted ones among the model's first `count` features on `data`."""

    data: Data
    count: int
    device: None = declare_unhashed(default=None)
    span: Span | None = declare_unhashed(default=None)


@record("FitHead")
class FitHead:
    """The step that `train ..., head=` implies. It is separate so that cells with other heads share the `Train`."""

    data: Data
    head: FittedHead
    balance: bool = False
    device: Device | None = None
    span: Span | None = declare_unhashed(default=None)


Step = Start | Train | LayerUpdate | Test
Action = Train | Test | FitFeatures | FitHead
"""The work of one task. A spec writes the first two, and implies the others."""


def iter_steps_with_models(steps: Iterable[Step]) -> Iterator[tuple[Step, Model | Saved | None]]:
    """Yield each of `steps` with the model that is current after it, which is None before the first `Start`."""
    model = None
    for step in steps:
        if isinstance(step, Start):
            model = step.model
        yield step, model
