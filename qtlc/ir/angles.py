"""Angle expressions: arithmetic on a circuit's inputs and weights, and on a block's parameters."""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

from qtlc.ir.records import record

FUNCTIONS = ("sin", "cos", "tan", "asin", "acos", "atan", "tanh", "exp", "log", "sqrt")
"""The functions that an angle may apply. `math` and `torch` use the same names."""

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": operator.pow,
}


@record("Input")
class Input:
    """The element `index` of the sample that the circuit receives."""

    index: int


@record("Weight")
class Weight:
    """The circuit's trainable weight `index`."""

    index: int


@record("Parameter")
class Parameter:
    """The angle `index` of the enclosing block."""

    index: int


@record("FixedWeight")
class FixedWeight:
    """A weight inside `fixed`: a constant that may differ between the copies of a circuit."""

    index: int


@record("Apply")
class FunctionCall:
    """One of `FUNCTIONS`, applied to an angle."""

    function: str
    argument: Angle


@record("Arithmetic")
class Arithmetic:
    """One of `OPERATORS`, applied to two angles."""

    operator: str
    left: Angle
    right: Angle


Variable = Input | Weight | Parameter | FixedWeight
Angle = float | Variable | FunctionCall | Arithmetic


def iter_variables(angle: Angle) -> Iterator[Variable]:
    """Yield each occurrence of a variable in `angle`, from left to right."""
    match angle:
        case FunctionCall(_, argument):
            yield from iter_variables(argument)
        case Arithmetic(_, left, right):
            yield from iter_variables(left)
            yield from iter_variables(right)
        case Input() | Weight() | Parameter() | FixedWeight():
            yield angle


def substitute_variables(angle: Angle, get_value: Callable[[Variable], Angle]) -> Angle:
    """Return `angle` with each variable replaced by `get_value(variable)`, and constant subexpressions folded."""
    match angle:
        case FunctionCall(function, argument):
            argument = substitute_variables(argument, get_value)
            if isinstance(argument, float):
                return getattr(math, function)(argument)
            return FunctionCall(function, argument)
        case Arithmetic(symbol, left, right):
            left = substitute_variables(left, get_value)
            right = substitute_variables(right, get_value)
            if isinstance(left, float) and isinstance(right, float):
                return float(OPERATORS[symbol](left, right))
            return Arithmetic(symbol, left, right)
        case Input() | Weight() | Parameter() | FixedWeight():
            return get_value(angle)
    return float(angle)


def evaluate_angle(angle: Angle, get_value: Callable[[Variable], Any], library: Any = math) -> Any:
    """Evaluate `angle` in any numeric type, such as floats, tensors or an SDK's symbols.

    Args:
        angle: The expression.
        get_value: Returns the value of a variable.
        library: An object with an attribute for each of `FUNCTIONS`.
    """
    match angle:
        case FunctionCall(function, argument):
            return getattr(library, function)(evaluate_angle(argument, get_value, library))
        case Arithmetic(symbol, left, right):
            left_value = evaluate_angle(left, get_value, library)
            right_value = evaluate_angle(right, get_value, library)
            return OPERATORS[symbol](left_value, right_value)
        case Input() | Weight() | Parameter() | FixedWeight():
            return get_value(angle)
    return angle
