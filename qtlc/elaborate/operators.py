"""Implements QTL's arithmetic, comparison and indexing. Each function raises `SemanticError` at its `span` argument."""

import math
import operator
from collections.abc import Callable

from qtlc.diagnostics import Span, format_count, format_names, suggest_name
from qtlc.elaborate.errors import SemanticError
from qtlc.elaborate.limits import MAX_STRING_LENGTH, check_size
from qtlc.elaborate.values import (
    ListValue,
    NamedValue,
    ObjectValue,
    SymbolicAngle,
    SymbolicTarget,
    Value,
    ValueType,
    describe_value,
    format_value,
    has_type,
    is_angle,
    make_equality_key,
    make_layer_selector,
)
from qtlc.ir import angles
from qtlc.ir.base.arguments import is_number

_MAX_EXACT_INTEGER = 2**63  # Larger integers become floats, so that arithmetic takes constant time.


def _compute_power(base: float, exponent: float) -> float:
    approximation = math.pow(base, exponent)
    is_integer = type(base) is int and type(exponent) is int and exponent >= 0
    return base**exponent if is_integer and abs(approximation) < _MAX_EXACT_INTEGER else approximation


_NUMERIC_OPERATORS: dict[str, Callable[[Value, Value], Value]] = {
    **angles.OPERATORS,
    "^": _compute_power,
    "//": operator.floordiv,
    "%": operator.mod,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def compute_number(function: Callable[..., Value], span: Span | None, *operands: Value) -> Value:
    """Return `function(*operands)`, which must be a finite real number."""
    try:
        result = function(*operands)
        if not -_MAX_EXACT_INTEGER < result < _MAX_EXACT_INTEGER:
            result = float(result)
    except ZeroDivisionError:
        raise SemanticError("this divides by zero", span) from None
    except ValueError:
        raise SemanticError("this has no real value", span) from None
    except OverflowError:
        result = math.inf
    if not math.isfinite(result):
        raise SemanticError("this number is too large", span, "numbers must be finite, and below 1e308")
    return result


def apply_binary_operator(symbol: str, left: Value, right: Value, span: Span) -> Value:
    """Return `left symbol right`, for any binary operator except `and` and `or`."""
    if symbol == "==":
        return _are_equal(left, right, span)
    if symbol == "!=":
        return not _are_equal(left, right, span)
    if is_number(left) and is_number(right):
        if symbol == "..":
            return _make_range(left, right, span)
        return compute_number(_NUMERIC_OPERATORS[symbol], span, left, right)
    if symbol == "+" and isinstance(left, ListValue) and isinstance(right, ListValue):
        return _concatenate_lists(left, right, span)
    if symbol == "+" and isinstance(left, str) and isinstance(right, str):
        check_size(len(left) + len(right), "characters", span, MAX_STRING_LENGTH)
        return left + right
    if symbol in angles.OPERATORS and is_angle(left) and is_angle(right):
        return combine_symbolic(symbol, left, right, span)
    hint = None
    if isinstance(left, SymbolicAngle) or isinstance(right, SymbolicAngle):
        hint = "an angle may use `+ - * / ^` and functions such as `sin`"
    elif symbol == "+" and (isinstance(left, str) or isinstance(right, str)):
        hint = "`text(value)` makes a string"
    raise SemanticError(f"`{symbol}` cannot take {describe_value(left)} and {describe_value(right)}", span, hint)


def apply_sign(symbol: str, operand: Value, span: Span) -> Value:
    """Return `operand` with the unary operator `symbol`, which is "+" or "-", applied."""
    if isinstance(operand, SymbolicAngle):
        return combine_symbolic("*", -1, operand, span) if symbol == "-" else operand
    if not is_number(operand):
        raise SemanticError(f"`{symbol}` takes a number, not {describe_value(operand)}", span)
    return 0 - operand if symbol == "-" else operand  # Subtraction avoids a negative zero.


def require_boolean(value: Value, span: Span) -> bool:
    """Return the condition `value`, which must be a boolean, because QTL has no implicit conversion."""
    if not isinstance(value, bool):
        hint = "compare it with something, as in `n > 0` or `x != none`"
        raise SemanticError(f"a condition must be `true` or `false`, not {describe_value(value)}", span, hint)
    return value


def get_item(target: Value, key: Value, span: Span) -> Value:
    """Return `target[key]`, where `key` is an index, a label, or a list of keys, which gives a list of items."""
    if isinstance(key, ListValue):
        return ListValue([get_item(target, item_key, span) for item_key in key.values], span)
    if isinstance(key, str):
        return get_member(target, key, span)
    if not (is_number(key) and key == int(key)):
        raise SemanticError(f"an index must be an integer, not {describe_value(key)}", span)
    index = int(key)
    if has_type(target, ValueType.OPEN_INPUTS):
        return target.value(index, span)
    if isinstance(target, SymbolicTarget) and index >= 0:
        return SymbolicAngle(angles.Parameter(index), target.owner)
    if _is_unindexed_layer_name(target):
        return make_layer_selector(target.name, index)
    if not isinstance(target, ListValue):
        raise SemanticError(f"only a list can be indexed, not {describe_value(target)}", span)
    length = len(target.values)
    if not -length <= index < length:
        hint = f"its indices are 0 to {length - 1}" if length else None
        raise SemanticError(
            f"index {format_value(key)} is outside a list of {format_count(length, 'item')}", span, hint
        )
    return target.values[index]


def get_member(target: Value, label: str, span: Span) -> Value:
    """Return the item of the list `target` that has `label`."""
    if not (isinstance(target, ListValue) and target.labels):
        raise SemanticError(f"`.{label}` needs a labelled list, not {describe_value(target)}", span)
    if label not in target.labels:
        known_labels = [known_label for known_label in target.labels if known_label]
        hint = suggest_name(label, known_labels) or f"its labels are {format_names(known_labels, 'and')}"
        raise SemanticError(f"this list has no label `{label}`", span, hint)
    return target.values[target.labels.index(label)]


def _is_unindexed_layer_name(value: Value) -> bool:
    is_selector = isinstance(value, ObjectValue) and value.value_type is ValueType.LAYERS
    return is_selector and value.value.kind == "name" and value.value.number is None


def _are_equal(left: Value, right: Value, span: Span) -> bool:
    """Compare two values. A named value equals its name as a string, and `adam(0.1)` equals the bare `adam`."""
    if isinstance(left, SymbolicAngle) or isinstance(right, SymbolicAngle):
        hint = "its value is not known until the model runs"
        raise SemanticError("a weight or an input cannot be compared", span, hint)
    for operand, other in ((left, right), (right, left)):
        if isinstance(operand, NamedValue) and isinstance(other, str):
            return operand.name == other
        if isinstance(operand, ObjectValue) and isinstance(other, NamedValue) and not isinstance(other, ObjectValue):
            return operand.name == other.name
    return make_equality_key(left) == make_equality_key(right)


def _make_range(first: float, last: float, span: Span) -> ListValue:
    if first != int(first) or last != int(last):
        message = f"a range needs integers, not {format_value(first)} and {format_value(last)}"
        raise SemanticError(message, span, "round with `//`, `floor` or `ceil`")
    check_size(int(last) - int(first) + 1, "list items", span)
    return ListValue(range(int(first), int(last) + 1), span)


def _concatenate_lists(left: ListValue, right: ListValue, span: Span) -> ListValue:
    """Concatenate two lists, without the items of `left` whose labels also occur in `right`."""
    check_size(left.size + right.size, "list items", span)
    if not (left.labels or right.labels):
        return ListValue([*left.values, *right.values], span)
    replaced_labels = set(right.labels or ()) - {None}
    items = [(label, value) for label, value in left.list_labelled_items() if label not in replaced_labels]
    items += right.list_labelled_items()
    return ListValue([value for _, value in items], span, tuple(label for label, _ in items))


def combine_symbolic(symbol: str, left: Value, right: Value, span: Span) -> SymbolicAngle:
    """Return the expression `left symbol right`, where at least one operand is a `SymbolicAngle`."""
    if not isinstance(left, SymbolicAngle):
        left = SymbolicAngle(float(left), right.owner)
    if not isinstance(right, SymbolicAngle):
        right = SymbolicAngle(float(right), left.owner)
    if left.owner is not right.owner:
        raise SemanticError("this mixes the weights or inputs of two circuits", span)
    if symbol == "/" and right.angle == 0.0:
        raise SemanticError("this divides by zero", span)
    angle = angles.Arithmetic(symbol, left.angle, right.angle)
    term_count = left.term_count + right.term_count
    return SymbolicAngle(angle, left.owner, term_count, 1 + max(left.depth, right.depth)).check_limits(span)
