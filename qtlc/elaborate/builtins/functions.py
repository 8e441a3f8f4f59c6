"""The built-in constants, and the pure functions on numbers and lists."""

import math
import random
from collections.abc import Callable, Sequence
from typing import Annotated, Literal

from qtlc.elaborate.argument_types import (
    ANGLE_TYPE,
    AngleArgument,
    AnyArgument,
    LabelArgument,
    ListArgument,
    make_list_type,
)
from qtlc.elaborate.calls import CallSite
from qtlc.elaborate.circuit_builder import GateList
from qtlc.elaborate.errors import SemanticError
from qtlc.elaborate.labels import get_element, is_label_match
from qtlc.elaborate.operators import apply_binary_operator, combine_symbolic, compute_number
from qtlc.elaborate.registry import (
    Builtin,
    BuiltinCategory,
    BuiltinFunction,
    register_builtin,
    register_constant,
    register_value,
)
from qtlc.elaborate.values import ListValue, SymbolicAngle, Value
from qtlc.ir.angles import FUNCTIONS, FunctionCall
from qtlc.ir.base.arguments import MAX_LIST_LENGTH, Number, Whole, is_number, make_integer_type, make_predicate_type

CONSTANTS = BuiltinCategory("Constants")
PURE_FUNCTIONS = BuiltinCategory("Functions")

_EXACT_NUMBER_TYPE = make_predicate_type("a number", is_number)  # Unlike `Number`, it does not convert int to float.
ExactNumberArgument = Annotated[float, _EXACT_NUMBER_TYPE]
OperandsArgument = Annotated[tuple[Value, ...], make_list_type(ANGLE_TYPE, "numbers or lists of them")]
TermsArgument = Annotated[tuple[Value, ...], make_list_type(ANGLE_TYPE, "a list of numbers, weights or inputs")]

register_constant("true", CONSTANTS, True, "The Boolean value true.")
register_constant("false", CONSTANTS, False, "The Boolean value false.")
register_constant("none", CONSTANTS, None, "The absence of a value.")
register_constant("pi", CONSTANTS, math.pi, "The number π.")

_ANGLE_FUNCTION_NAMES = {
    "asin": "inverse sine",
    "acos": "inverse cosine",
    "atan": "inverse tangent",
    "sin": "sine",
    "cos": "cosine",
    "tan": "tangent",
    "tanh": "hyperbolic tangent",
    "exp": "exponential",
    "log": "natural logarithm",
    "sqrt": "square root",
}


_STAGE_FUNCTIONS: dict[str, tuple[Callable[[float], float], str]] = {
    "abs": (abs, "the absolute value of `x`"),
    "relu": (lambda x: max(x, 0), "max(`x`, 0)"),
    "sigmoid": (lambda x: math.exp(-_compute_softplus(-x)), "1 / (1 + exp(-`x`))"),
    "softplus": (lambda x: _compute_softplus(x), "log(1 + exp(`x`)), without overflow"),
}


def _compute_softplus(x: float) -> float:
    return max(x, 0) + math.log1p(math.exp(-abs(x)))


def _check_not_in_circuit(name: str, operand: Value, call: CallSite) -> None:
    """Reject the function `name` on a circuit's weights or inputs, because a gate's angle cannot use it."""
    if isinstance(operand, SymbolicAngle) and isinstance(operand.owner, GateList):
        hint = "apply it in a `compute` stage before the circuit"
        raise SemanticError(f"the angle of a gate cannot use `{name}` on a weight or an input", call.span, hint)


def _make_unary_function(name: str, compute: Callable[[float], float]) -> BuiltinFunction:
    """Return the built-in `name`, which applies `compute` to a number and builds an expression from anything else."""

    def apply_function(call: CallSite, x: AngleArgument) -> Value:
        if not isinstance(x, SymbolicAngle):
            return compute_number(compute, call.span, x)
        if name not in FUNCTIONS:
            _check_not_in_circuit(name, x, call)
        return SymbolicAngle(FunctionCall(name, x.angle), x.owner, x.term_count, x.depth + 1).check_limits(call.span)

    return apply_function


for _name in FUNCTIONS:
    _summary = f"Compute the {_ANGLE_FUNCTION_NAMES[_name]} of a number, a weight or an input."
    register_builtin(Builtin(_name, PURE_FUNCTIONS, _make_unary_function(_name, getattr(math, _name)), _summary))
for _name, (_compute, _formula) in _STAGE_FUNCTIONS.items():
    _summary = f"Compute {_formula}. In a `compute` stage or a loss, `x` can be any expression."
    register_builtin(Builtin(_name, PURE_FUNCTIONS, _make_unary_function(_name, _compute), _summary))


@register_value("log2", PURE_FUNCTIONS)
def compute_log2(call: CallSite, x: Number) -> float:
    """Compute the logarithm of `x` to base 2."""
    return compute_number(math.log2, call.span, x)


@register_value("log10", PURE_FUNCTIONS)
def compute_log10(call: CallSite, x: Number) -> float:
    """Compute the logarithm of `x` to base 10."""
    return compute_number(math.log10, call.span, x)


@register_value("ceil", PURE_FUNCTIONS)
def round_up(call: CallSite, x: ExactNumberArgument) -> int:
    """Round `x` up to an integer."""
    return compute_number(math.ceil, call.span, x)


@register_value("floor", PURE_FUNCTIONS)
def round_down(call: CallSite, x: ExactNumberArgument) -> int:
    """Round `x` down to an integer."""
    return compute_number(math.floor, call.span, x)


@register_value("round", PURE_FUNCTIONS)
def round_to_nearest(call: CallSite, x: ExactNumberArgument) -> int:
    """Round `x` to the nearest integer, and a tie to the even one."""
    return compute_number(round, call.span, x)


@register_value("min", PURE_FUNCTIONS)
def find_minimum(call: CallSite, *numbers: OperandsArgument) -> Value:
    """Find the smallest of `numbers`. In a `compute` stage or a loss, they can be any expressions."""
    return _find_extremum("min", call, numbers)


@register_value("max", PURE_FUNCTIONS)
def find_maximum(call: CallSite, *numbers: OperandsArgument) -> Value:
    """Find the largest of `numbers`. In a `compute` stage or a loss, they can be any expressions."""
    return _find_extremum("max", call, numbers)


@register_value("sum", PURE_FUNCTIONS)
def sum_items(call: CallSite, items: TermsArgument) -> Value:
    """Sum a list of numbers, weights or inputs."""
    return _reduce_pairwise(call, items or (0,), lambda left, right: apply_binary_operator("+", left, right, call.span))


@register_value("len", PURE_FUNCTIONS)
def count_items(items: ListArgument) -> int:
    """Count the items of a list."""
    return len(items.values)


@register_value("reverse", PURE_FUNCTIONS)
def reverse_items(call: CallSite, items: ListArgument) -> ListValue:
    """Reverse the order of a list's items."""
    return ListValue(items.values[::-1], call.span, items.labels and items.labels[::-1])


@register_value("contains", PURE_FUNCTIONS)
def contains_item(call: CallSite, items: ListArgument, item: AnyArgument) -> bool:
    """Test whether the list `items` contains `item` or, if `item` is a swept name, its label."""
    item_size = item.size if isinstance(item, ListValue) else 0
    call.interpreter.budget.add_steps(len(items.values) * (4 + item_size), call.span)
    element = get_element(call.arguments["item"].expression, call.scope)
    # Every candidate is compared, so that a label that can never match is reported even after a match.
    label_matches = [is_label_match(element, candidate, call.span) for candidate in items.values] if element else []
    if any(label_matches):
        return True
    return any(apply_binary_operator("==", candidate, item, call.span) for candidate in items.values)


@register_value("linspace", PURE_FUNCTIONS)
def make_linear_range(
    call: CallSite, first: Number, last: Number, count: Annotated[int, make_integer_type(2, MAX_LIST_LENGTH)]
) -> ListValue:
    """List `count` evenly spaced numbers from `first` to `last`, inclusive."""
    call.interpreter.budget.add_steps(2 * count, call.span)
    length = apply_binary_operator("-", last, first, call.span)
    return ListValue([first + length * (index / (count - 1)) for index in range(count)], call.span)


@register_value("text", PURE_FUNCTIONS)
def convert_to_text(item: LabelArgument) -> str:
    """Convert a value to the string that would label it in a sweep. `+` concatenates strings."""
    return item


@register_value("random_numbers", PURE_FUNCTIONS)
def list_random_numbers(
    call: CallSite, count: Annotated[int, make_integer_type(0, MAX_LIST_LENGTH)], seed: Whole = 0
) -> ListValue:
    """List `count` pseudo-random numbers, uniform in [0, 1). They depend only on `seed`, and not on the run's seed."""
    call.interpreter.budget.add_steps(2 * count, call.span)
    rng = random.Random(seed)  # `random()` is the only method whose sequence Python guarantees across versions.
    return ListValue([rng.random() for _ in range(count)], call.span)


def _find_extremum(name: Literal["min", "max"], call: CallSite, groups: Sequence[Sequence[Value]]) -> Value:
    """Apply the function `name` to all the numbers and expressions in `groups`."""
    operands = [operand for group in groups for operand in group]
    if not operands:
        raise SemanticError("this needs at least one number, and the list is empty", call.span)
    expressions = [operand for operand in operands if isinstance(operand, SymbolicAngle)]
    numbers = [operand for operand in operands if not isinstance(operand, SymbolicAngle)]
    terms = list(expressions)
    if numbers:
        terms.append(min(numbers) if name == "min" else max(numbers))
    if not expressions:
        return terms[0]
    _check_not_in_circuit(name, expressions[0], call)
    return _reduce_pairwise(call, terms, lambda left, right: combine_symbolic(name, left, right, call.span))


def _reduce_pairwise(call: CallSite, items: Sequence[Value], combine: Callable[[Value, Value], Value]) -> Value:
    """Combine the non-empty `items` in a balanced tree, which keeps a long expression shallow."""
    terms = list(items)
    call.interpreter.budget.add_steps(4 * len(terms), call.span)
    while len(terms) > 1:
        results = [combine(left, right) for left, right in zip(terms[::2], terms[1::2], strict=False)]
        terms = results + terms[2 * len(results) :]
    return terms[0]
