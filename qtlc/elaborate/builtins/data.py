"""The class selection and split sizes that every data source accepts, and the corruptions of test images."""

from typing import Annotated

from qtlc.diagnostics import format_names
from qtlc.elaborate.argument_types import convert_object, make_list_type
from qtlc.elaborate.calls import CallSite
from qtlc.elaborate.errors import SemanticError
from qtlc.elaborate.registry import BuiltinCategory, register_value
from qtlc.elaborate.values import Value, ValueType, get_label
from qtlc.ir.base.arguments import (
    ArgumentType,
    ArgumentTypeError,
    Counting,
    NotNegative,
    Probability,
    is_number,
    make_integer_type,
    make_number_type,
    make_predicate_type,
)
from qtlc.ir.base.source import Source
from qtlc.ir.data import Augmentation, Corruption, Data, SampleCount

DATA_SETS = BuiltinCategory("Data sets", ValueType.DATA)
SAMPLE_COUNTS = BuiltinCategory("Sample counts", ValueType.COUNT)
AUGMENTATIONS = BuiltinCategory("Augmentations", ValueType.AUGMENTATION)
CORRUPTIONS = BuiltinCategory("Corruptions", ValueType.CORRUPTION)

_AreaFraction = Annotated[float, make_number_type("a number above 0, up to 1", lambda number: 0 < number <= 1)]
_POSITIVE_INTEGER_TYPE = make_integer_type(1)
_CLASS_TYPE = make_predicate_type("a number or a string", lambda label: is_number(label) or isinstance(label, str))


def _convert_count(value: Value, call: CallSite) -> SampleCount:
    if not is_number(value):
        return convert_object(value, ValueType.COUNT, call)
    if 0 < value < 1:
        raise ArgumentTypeError("it is a number of samples, not a fraction")
    return SampleCount(_POSITIVE_INTEGER_TYPE.convert(value, call))


ClassesArgument = Annotated[tuple[float | str, ...], make_list_type(_CLASS_TYPE, "a list of labels")]
CountArgument = Annotated[
    SampleCount, ArgumentType(f"{_POSITIVE_INTEGER_TYPE.description}, or `at_most(n)`", _convert_count)
]


def make_data(
    call: CallSite,
    source: Source,
    classes: ClassesArgument | None = None,
    train: CountArgument | None = None,
    test: CountArgument | None = None,
    validation: CountArgument | None = None,
) -> Data:
    """Return the data set of `source`, restricted to `classes`, with `train`, `test` and `validation` samples.

    The parameters after `source` are added to the QTL parameters of every source.
    """
    class_labels = None if classes is None else tuple(map(get_label, classes))
    if class_labels is not None:
        _check_classes(call, source, class_labels)
    if source.is_builtin and train and validation and validation.number >= train.number:
        hint = "validation samples are taken from `train`, so ask for fewer"
        raise SemanticError("`validation` leaves nothing to train on", call.get_argument_span("validation"), hint)
    return Data(source, class_labels, train, test, validation, name=source.word, span=call.span)


def _check_classes(call: CallSite, source: Source, class_labels: tuple[str, ...]) -> None:
    span = call.get_argument_span("classes")
    if len(class_labels) < 2 or len(set(class_labels)) < len(class_labels):
        raise SemanticError("`classes` must name at least two classes, each once", span)
    if not source.target_kind.has_classes:
        raise SemanticError(f"these data have {source.target_kind.noun}, so there are no classes to select", span)
    known_classes = source.facts().classes
    for label in class_labels:
        if known_classes and label.isdigit() and label not in known_classes:
            hint = f"its classes are {format_names(known_classes, 'and')}"
            raise SemanticError(f"`{source.word}` has no class {label}", span, hint)


@register_value("at_most", SAMPLE_COUNTS)
def make_max_count(n: Counting) -> SampleCount:
    """Take `n` samples, or all that are available if there are fewer."""
    return SampleCount(n, at_most=True)


@register_value("gaussian_noise", CORRUPTIONS)
def make_gaussian_noise(sigma: NotNegative) -> Corruption:
    """Add Gaussian noise with the standard deviation `sigma` to pixels in the range [0, 1]."""
    return Corruption("gaussian_noise", sigma)


@register_value("salt_and_pepper", CORRUPTIONS)
def make_salt_and_pepper_noise(fraction: Probability) -> Corruption:
    """Set a random `fraction` of the pixels to 0 or 1."""
    return Corruption("salt_and_pepper", fraction)


@register_value("random_crop", AUGMENTATIONS)
def make_random_crop(min_area: _AreaFraction = 0.5) -> Augmentation:
    """Crop a random rectangle that covers at least `min_area` of the image, and resize it to the image's size."""
    return Augmentation("random_crop", min_area)


@register_value("horizontal_flip", AUGMENTATIONS)
def make_horizontal_flip(probability: Probability = 0.5) -> Augmentation:
    """Mirror the image from left to right, with this `probability`."""
    return Augmentation("horizontal_flip", probability)


@register_value("vertical_flip", AUGMENTATIONS)
def make_vertical_flip(probability: Probability = 0.5) -> Augmentation:
    """Mirror the image from top to bottom, with this `probability`."""
    return Augmentation("vertical_flip", probability)


@register_value("random_rotation", AUGMENTATIONS)
def make_random_rotation(degrees: NotNegative = 15) -> Augmentation:
    """Rotate the image by up to `degrees` in either direction. Uncovered pixels are 0."""
    return Augmentation("random_rotation", degrees)


@register_value("random_shift", AUGMENTATIONS)
def make_random_shift(fraction: Probability = 0.1) -> Augmentation:
    """Shift the image by whole pixels, up to `fraction` of its width and of its height. Uncovered pixels are 0."""
    return Augmentation("random_shift", fraction)


@register_value("color_jitter", AUGMENTATIONS)
def make_color_jitter(strength: Probability = 0.2) -> Augmentation:
    """Multiply the brightness, contrast and saturation by random factors from 1 − `strength` to 1 + `strength`."""
    return Augmentation("color_jitter", strength)
