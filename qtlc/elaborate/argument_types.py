"""The argument types that several built-ins share. Those that components also use are in `qtlc.ir.base.arguments`."""

import re
from typing import Annotated

from qtlc.elaborate.calls import CallSite, describe_choices, list_choices
from qtlc.elaborate.values import (
    ListValue,
    ResolvedGate,
    SymbolicAngle,
    Value,
    ValueType,
    describe_value,
    get_label,
    has_type,
    is_angle,
)
from qtlc.ir.base.arguments import ArgumentType, ArgumentTypeError, is_number, make_predicate_type
from qtlc.ir.layers import Initializer
from qtlc.ir.model import Selector


def convert_object(value: Value, value_type: ValueType, call: CallSite) -> Value:
    """Return the Python object inside `value`. A bare name is called without arguments.

    Raises:
        ArgumentTypeError: If `value` is not of `value_type`.
    """
    if has_type(value, value_type):
        return call.interpreter.instantiate_value(value, call.argument_span).value
    if not isinstance(value, str):
        raise ArgumentTypeError
    choices = list_choices(value_type, call.scope)
    raise ArgumentTypeError("write the name without quotes" if value in choices else describe_choices(choices))


def make_object_type(value_type: ValueType) -> ArgumentType:
    """Return the argument type that accepts a value of `value_type`, and converts it with `convert_object`."""
    return ArgumentType(value_type.value, lambda value, call: convert_object(value, value_type, call))


def make_list_type(item_type: ArgumentType, description: str | None = None) -> ArgumentType:
    """Return the argument type that converts one value of `item_type`, or a nested list of them, to a flat tuple.

    Its `description` defaults to that of `item_type`.
    """

    def convert_items(value: Value, call: CallSite) -> tuple[Value, ...]:
        if not isinstance(value, ListValue):
            return (item_type.convert(value, call),)
        converted_items = []
        for item in value.flatten():
            try:
                converted_items.append(item_type.convert(item, call))
            except ArgumentTypeError as error:
                hint = error.hint or f"it contains {describe_value(item)}, which is not {item_type.description}"
                raise ArgumentTypeError(hint) from None
        return tuple(converted_items)

    return ArgumentType(description or item_type.description, convert_items, item_type.name_resolution)


def make_labelled_list_type(item_type: ArgumentType, description: str) -> ArgumentType:
    """Return the argument type that converts a fully labelled list of `item_type` to `(label, value)` pairs."""

    def convert_items(value: Value, call: CallSite) -> tuple[tuple[str | None, Value], ...]:
        if not (isinstance(value, ListValue) and value.is_fully_labelled):
            raise ArgumentTypeError
        return tuple((label, item_type.convert(item, call)) for label, item in value.list_labelled_items())

    return ArgumentType(description, convert_items, item_type.name_resolution)


def convert_selector(value: Value, call: CallSite) -> Selector:
    """Convert a selection of layers, or a string such as "stage[1]", to a selector at the argument's location."""
    span = call.argument_span
    if has_type(value, ValueType.MITIGATION) and value.name in call.interpreter.layer_names:
        value = value.name  # a layer may be called `readout`
    if isinstance(value, str) and (match := re.fullmatch(r"(.+?)(?:\[([0-9]{1,9})\])?", value)):
        if value in ("all", "head", "features"):
            return Selector(value, span=span)  # type: ignore[arg-type]
        name, index_text = match.groups()
        return Selector("name", int(index_text) if index_text else None, name, span=span)
    if not has_type(value, ValueType.LAYERS):
        raise ArgumentTypeError("`first(k)` and `last(k)` count layers" if is_number(value) else None)
    selector = call.interpreter.instantiate_value(value, span).value
    return Selector(selector.kind, selector.number, selector.name, span=span)


def _convert_list(value: Value, call: CallSite) -> ListValue:
    if has_type(value, ValueType.OPEN_INPUTS):
        raise ArgumentTypeError("`features pca(k)`, `dense k` or an `encode` before this would fix its length")
    if not isinstance(value, ListValue):
        raise ArgumentTypeError
    return value


def _convert_gate(value: Value, call: CallSite) -> ResolvedGate:
    if isinstance(value, str):
        value = call.interpreter.lookup_gate(value, call.argument_span)
    if not has_type(value, ValueType.GATE):
        raise ArgumentTypeError
    return call.interpreter.resolve_gate(value, call.argument_span)


def _convert_initializer(value: Value, call: CallSite) -> Initializer:
    if is_number(value):
        return Initializer("constant", float(value))
    return convert_object(value, ValueType.INITIALIZER, call)


def _convert_label(value: Value, call: CallSite) -> str:
    if isinstance(value, SymbolicAngle) or not get_label(value).strip():
        raise ArgumentTypeError
    return get_label(value)


ANGLE_TYPE = make_predicate_type("a number, a weight or an input", is_angle)
LIST_TYPE = ArgumentType("a list", _convert_list)

AnyArgument = Annotated[Value, ArgumentType("any value", lambda value, call: value)]
LabelArgument = Annotated[str, ArgumentType("a label", _convert_label)]
ListArgument = Annotated[ListValue, LIST_TYPE]
AngleArgument = Annotated[Value, ANGLE_TYPE]
GateArgument = Annotated[ResolvedGate, ArgumentType("a gate or a block", _convert_gate, "gates")]
InitializerArgument = Annotated[Initializer, ArgumentType("an initialiser or a number", _convert_initializer)]
SelectorsArgument = Annotated[
    tuple[Selector, ...], make_list_type(ArgumentType(ValueType.LAYERS.value, convert_selector, "layers"))
]
