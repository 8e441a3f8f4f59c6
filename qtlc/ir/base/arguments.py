"""The types of the language's arguments. A field or parameter that is annotated with one becomes an argument."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from qtlc.diagnostics import format_names, suggest_name

NameResolution = Literal["syntax", "values", "callees", "gates", "layers", "axes", "words"]
MAX_LIST_LENGTH = 10**6  # also limits the numbers of gates, weights, outputs and runs
_MAX_INTEGER = 10**9


class ArgumentType(NamedTuple):
    """The type of an argument in a spec.

    Attributes:
        description: The accepted values, as a noun phrase for messages and the reference.
        convert: Takes a value of the language and its call site, and returns the Python value. It raises
            `ArgumentTypeError` for a value of another type.
        name_resolution: How a bare name in this argument is resolved.
        words: The names that this type adds to the language, each with its summary.
    """

    description: str
    convert: Callable[[Any, Any], Any]
    name_resolution: NameResolution = "values"
    words: tuple[tuple[str, str], ...] = ()


class ArgumentTypeError(Exception):
    """A value does not have its argument's type. The caller adds the message and location to the optional `hint`."""

    def __init__(self, hint: str | None = None) -> None:
        self.hint = hint


def is_number(value: object) -> bool:
    """Return whether `value` is an int or a float. A bool is neither."""
    return type(value) in (int, float)


def make_predicate_type(description: str, accepts: Callable[[Any], bool]) -> ArgumentType:
    """Return the type of the values for which `accepts` is true. They are not converted."""

    def convert_value(value: object, _call: object) -> object:
        if not accepts(value):
            raise ArgumentTypeError
        return value

    return ArgumentType(description, convert_value)


def make_number_type(description: str, accepts: Callable[[float], bool] = math.isfinite) -> ArgumentType:
    """Return the type of the numbers for which `accepts` is true. They are converted to float."""

    def convert_number(value: Any, _call: object) -> float:
        if not (is_number(value) and accepts(value)):
            raise ArgumentTypeError
        return float(value)

    return ArgumentType(description, convert_number)


def make_integer_type(minimum: int, maximum: int | None = None) -> ArgumentType:
    """Return the type of the integers from `minimum` to `maximum` inclusive. The default maximum is 10^9."""

    def convert_integer(value: Any, _call: object) -> int:
        if not (is_number(value) and value == int(value) and minimum <= value <= (maximum or _MAX_INTEGER)):
            exceeds_default_limit = maximum is None and is_number(value) and value > _MAX_INTEGER
            raise ArgumentTypeError(f"the limit is {_MAX_INTEGER:,}" if exceeds_default_limit else None)
        return int(value)

    upper_bound = f"to {maximum:,}" if maximum else "up"
    return ArgumentType(f"a whole number from {minimum:,} {upper_bound}", convert_integer)


def one_of(options: Sequence[str], summary: str | None = None) -> ArgumentType:
    """Create the type of an argument that takes one of several names.

    Args:
        options: The accepted names. A spec may write each with or without quotes.
        summary: If given, each option also becomes a value of the language, which `let` and `sweep` can hold, with
            this text as its entry in the reference.

    Returns:
        Metadata for an annotation, as in `strategy: Annotated[str, one_of(("median", "mean"))]`.
    """

    def convert_option(value: Any, _call: object) -> str:
        name = getattr(value, "bare_name", value)  # an option such as `tanh` or `linear` may also name a built-in
        if name not in options:
            raise ArgumentTypeError(suggest_name(name, options) if isinstance(name, str) else None)
        return name

    words = tuple((option, summary) for option in options) if summary else ()
    return ArgumentType(format_names(options), convert_option, "words", words)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip()) and "\0" not in value


def _flatten_list(value: Any) -> Sequence[object]:
    """Return the elements of a nested list of the language, or a single value as a list of one."""
    return value.flatten() if hasattr(value, "flatten") else [value]


def _convert_numbers(value: object, call: object) -> tuple[float, ...]:
    return tuple(NUMBER.convert(element, call) for element in _flatten_list(value))


def _convert_name(value: object, call: object) -> str:
    return f"{value:g}" if is_number(value) else TEXT.convert(value, call)


def _convert_names(value: object, call: object) -> tuple[str, ...]:
    return tuple(_convert_name(element, call) for element in _flatten_list(value))


def _convert_group_name(value: object, call: object) -> str | Literal[False]:
    return False if value is False else _convert_name(value, call)


def _convert_range(value: object, call: object) -> tuple[float, ...]:
    bounds = _convert_numbers(value, call)
    if len(bounds) != 2 or bounds[0] >= bounds[1]:
        raise ArgumentTypeError
    return bounds


NUMBER = make_number_type("a number")
TEXT = make_predicate_type("a string in double quotes", _is_text)
QUBITS = ArgumentType("a qubit or a list of qubits", lambda value, call: call.resolve_qubits(value))

Number = Annotated[float, NUMBER]
"""An argument that takes any finite number."""

Positive = Annotated[float, make_number_type("a number above 0", lambda number: number > 0)]
"""An argument that takes a number above 0."""

NotNegative = Annotated[float, make_number_type("a number from 0 up", lambda number: number >= 0)]
"""An argument that takes a number that is at least 0."""

Probability = Annotated[float, make_number_type("a number from 0 to 1", lambda number: 0 <= number <= 1)]
"""An argument that takes a number in [0, 1]."""

Fraction = Annotated[float, make_number_type("a number from 0 to below 1", lambda number: 0 <= number < 1)]
"""An argument that takes a number in [0, 1)."""

Whole = Annotated[int, make_integer_type(0)]
"""An argument that takes an integer from 0 to 10^9."""

Counting = Annotated[int, make_integer_type(1)]
"""An argument that takes an integer from 1 to 10^9."""

Size = Annotated[int, make_integer_type(1, MAX_LIST_LENGTH)]
"""An argument that takes an integer from 1 to 10^6, such as an array dimension."""

Flag = Annotated[bool, make_predicate_type("`true` or `false`", lambda value: isinstance(value, bool))]
"""An argument that takes `true` or `false`."""

Text = Annotated[str, TEXT]
"""An argument that takes a string that is not blank."""

Qubits = Annotated[tuple[int, ...], QUBITS]
"""An argument that takes a qubit or a list of qubits of the latest circuit."""

Numbers = Annotated[tuple[float, ...], ArgumentType("a list of numbers", _convert_numbers)]
ColumnName = Annotated[str, ArgumentType("a column's name or number", _convert_name)]
Names = Annotated[tuple[str, ...], ArgumentType("a name or a list of names", _convert_names)]
GroupName = Annotated[str | Literal[False], ArgumentType("a name, or `false`", _convert_group_name)]
PixelRange = Annotated[
    tuple[float, float], ArgumentType("the values of black and of white, such as `[0, 255]`", _convert_range)
]
