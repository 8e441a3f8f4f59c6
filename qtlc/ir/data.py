"""The records that describe data: which samples a step uses, their input schema, and corruptions."""

from typing import Final, Literal

from qtlc.diagnostics import Span
from qtlc.ir.base.source import Source
from qtlc.ir.records import declare_added, declare_unhashed, record

UNRECORDED_PIXEL_KIND: Final = "format 1"
"""The stored kind of a `PixelScale` that is `whole` or `fractions`, where the checkpoint does not record which."""


@record("Count")
class SampleCount:
    """A requested `number` of samples. With `at_most`, a source that has fewer is accepted."""

    number: int
    at_most: bool = False


@record("Fold")
class Fold:
    """Fold `index` of a `count`-fold cross-validation."""

    index: int
    count: int


@record("InnerFold")
class InnerFold:
    """A fold of the training samples of `data` that tuning holds out for validation, so that nothing trains on it."""

    data: Data
    fold: Fold


@record("Data")
class Data:
    """A data source with the arguments that select its training, validation and test samples.

    Attributes:
        source: Where the samples come from.
        classes: The classes to keep, or None for all. Labels are matched as text, so 8 is "8".
        train: The size of the training split.
        test: The size of the test split.
        validation: The size of the validation split.
        fold: The cross-validation fold of all samples that is the test split.
        inner: The fold that tuning holds out.
        name: Its name in the spec.
        span: Its location in the spec.
    """

    source: Source
    classes: tuple[str, ...] | None = None
    train: SampleCount | None = None
    test: SampleCount | None = None
    validation: SampleCount | None = None
    fold: Fold | None = None
    inner: InnerFold | None = None
    name: str = declare_unhashed(default="data")
    span: Span | None = declare_unhashed(default=None)


@record("Corruption")
class Corruption:
    """Noise on test images. `amount` is the standard deviation, or the probability that a pixel is replaced."""

    kind: Literal["gaussian_noise", "salt_and_pepper"]
    amount: float


@record("Augmentation")
class Augmentation:
    """A random transform of training images. `amount` is its one argument, such as a probability or an angle."""

    kind: Literal["random_crop", "horizontal_flip", "vertical_flip", "random_rotation", "random_shift", "color_jitter"]
    amount: float


@record("Pixels")
class PixelScale:
    """The value range of the training images, which fixes how any later array is scaled.

    Attributes:
        kind: `whole` for integers up to `high`, `fractions` for values in [0, 1], `range` for the user's `low` and
            `high`, `raw` for values that are used unscaled, or `UNRECORDED_PIXEL_KIND`.
        high: The value that becomes 1.
        low: The value that becomes 0.
    """

    kind: Literal["whole", "fractions", "range", "raw", "format 1"]
    high: float = 1.0
    low: float = 0.0


@record("Series")
class SeriesSchema:
    """How the rows of a table form time series.

    Attributes:
        time: The name of the time column.
        group: The name of the column that distinguishes several series.
        group_pattern: A regular expression that captures the series from each value of `group`.
        allow_gaps: Whether steps may be missing. No window spans a gap.
    """

    time: str
    group: str | None = None
    group_pattern: str | None = None
    allow_gaps: bool = False


@record("Layout")
class InputSchema:
    """How a user's input is converted to a model's input. It is fixed when the model is first fitted, and stored.

    Attributes:
        kind: The kind of sample.
        shape: The shape of one sample, with None where samples differ. An image is (channels, height, width),
            a sequence is (steps, features), and a text is (1,).
        columns: The column names, if a table has them.
        categories: For each column, its one-hot categories or None. It is empty if no column is categorical.
        file_width: The column count of a table without a header, whose columns are named by their numbers.
        pixels: The scale of the values.
        series: The order of the rows, if the samples are windows of a table.
    """

    kind: Literal["image", "table", "state", "text", "sequence"]
    shape: tuple[int | None, ...]
    columns: tuple[str, ...] = ()
    categories: tuple[tuple[str, ...] | None, ...] = ()
    file_width: int | None = None
    pixels: PixelScale | None = None
    series: SeriesSchema | None = declare_added(default=None)
