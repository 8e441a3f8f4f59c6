"""The run-time values of QTL expressions, and the functions that compare and format them."""

from collections.abc import Hashable, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from qtlc.diagnostics import Span
from qtlc.elaborate.limits import MAX_ANGLE_TERMS, check_depth, check_size
from qtlc.ir.angles import Angle
from qtlc.ir.base.arguments import is_number
from qtlc.ir.circuit import Block
from qtlc.ir.layers import Initializer
from qtlc.ir.model import Model, Selector
from qtlc.syntax import nodes

# QTL is dynamically typed. A value is None, a bool, an int, a float, a str, a `ListValue`, a `SymbolicAngle` or a
# `NamedValue`, and each `ArgumentType` checks at run time that it has the expected type.
Value = Any

_MAX_FORMATTED_ITEMS = 12
_MAX_FORMATTED_CHARACTERS = 80


class ValueType(StrEnum):
    """The type of a `NamedValue`.

    A member's value is the phrase for it in messages, and the description of the `ArgumentType` that accepts it.
    """

    AUGMENTATION = "an augmentation"
    AXIS = "an axis"
    CELL_FILTER = "a selection of cells"
    CHANNEL = "a noise channel"
    CORRUPTION = "a corruption"
    COUNT = "a sample count"
    DATA = "a data set"
    DEVICE = "a device"
    DISTILLATION = "a distillation loss"
    ENCODER = "an encoder"
    ENSEMBLE = "an ensemble of constants"
    FEATURE = "a feature transform"
    FUNCTION = "a function"
    GATE = "a gate"
    HAMILTONIAN = "a Hamiltonian"
    HEAD = "a head"
    INITIALIZER = "an initialiser"
    LAYERS = "a selection of layers"
    LOSS = "a loss"
    MITIGATION = "a mitigation method"
    MODEL = "a model"
    OBSERVABLES = "a set of observables"
    OPEN_INPUTS = "a list of inputs whose length is not known"
    OPTIMIZER = "an optimiser"
    PART = "a part"
    PATTERN = "a pattern"
    REPORT = "a report"
    SEARCH_RANGE = "a search range"
    SCHEDULE = "a schedule"
    STOPPING_CRITERION = "a stopping criterion"
    STUDY = "a study"
    UNKNOWN = "a value"  # The language server's type for a variable, which it does not evaluate.
    WIRE = "a wire"


DECLARATION_TYPES = {
    "block": ValueType.GATE,
    "part": ValueType.PART,
    "model": ValueType.MODEL,
    "data": ValueType.DATA,
    "study": ValueType.STUDY,
    "hamiltonian": ValueType.HAMILTONIAN,
}


class ListValue:
    """A list whose items may have labels. The constructor checks the size limits, and reports errors at `span`.

    Attributes:
        values: The items.
        labels: The label of each item, or None if no item has one.
        size: The number of items, including those of nested lists.
        depth: The nesting depth, which is 1 for a flat list.
    """

    __slots__ = ("depth", "labels", "size", "values")

    def __init__(
        self, values: Sequence[Value], span: Span | None, labels: tuple[str | None, ...] | None = None
    ) -> None:
        nested_lists = [] if isinstance(values, range) else [value for value in values if type(value) is ListValue]
        self.values = values
        self.labels = labels
        self.size: int = len(values) + sum(nested.size for nested in nested_lists)
        self.depth: int = 1 + max([nested.depth for nested in nested_lists], default=0)
        check_size(self.size, "list items", span)
        check_depth(self.depth, span)

    @property
    def is_fully_labelled(self) -> bool:
        """Whether every item has a label, which is true of an empty list."""
        return None not in self.labels if self.labels else not self.values

    def list_labelled_items(self) -> list[tuple[str | None, Value]]:
        """Return a `(label, value)` pair for each item. The label is None if the item has none."""
        return list(zip(self.labels or [None] * len(self.values), self.values, strict=True))

    def flatten(self) -> Sequence[Value]:
        """Return the items in order, with each nested list replaced by its own items."""
        if self.depth == 1:
            return self.values
        leaves: list[Value] = []
        for value in self.values:
            if type(value) is ListValue:
                leaves.extend(value.flatten())
            else:
                leaves.append(value)
        return leaves


class SymbolicAngle:
    """An angle expression that depends on weights or inputs.

    Attributes:
        angle: The expression, as IR.
        owner: The builder of the circuit or block that the weights and inputs belong to.
        term_count: The number of leaves of the expression.
        depth: The nesting depth of the expression.
    """

    __slots__ = ("angle", "depth", "owner", "term_count")

    def __init__(self, angle: Angle, owner: object, term_count: int = 1, depth: int = 1) -> None:
        self.angle = angle
        self.owner = owner
        self.term_count = term_count
        self.depth = depth

    def check_limits(self, span: Span) -> SymbolicAngle:
        """Raise `LimitExceededError` at `span` if the expression is too large, and otherwise return this angle."""
        check_size(self.term_count, "terms in one angle", span, MAX_ANGLE_TERMS)
        check_depth(self.depth, span)
        return self


class SymbolicTarget(SymbolicAngle):
    """The name `target` in a written loss. It is the first target, and can be indexed for the others."""

    __slots__ = ()


class NamedValue:
    """The base class of built-ins, declarations and the objects that they return.

    Attributes:
        name: The name in the spec, which is also the value's default label in a sweep.
        value_type: The type of the value or, for a built-in or a declaration, of the result of calling it.
    """

    name: str
    value_type: ValueType


class ObjectValue(NamedValue):
    """The result of calling a built-in or a declaration, such as `adam(0.01)` or `qcnn(3)`.

    Attributes:
        value: The Python object that the call built, which is usually IR.
        arguments: The call's arguments as written, labelled with their names.
    """

    def __init__(self, value_type: ValueType, name: str, value: Value, arguments: ListValue | None = None) -> None:
        self.value_type = value_type
        self.name = name
        self.value = value
        self.arguments = arguments


class ResolvedGate(NamedTuple):
    """A built-in gate or an elaborated block, which can be applied to qubits.

    Attributes:
        gate: The name of the built-in gate, or the block.
        name: The name in the spec.
        num_wires: The number of qubits that it acts on.
        initializers: The initialiser of each angle, or None where the default applies.
        angles: The angles, if a call such as `su4(w)` has bound them.
        gate_count: The number of built-in gates after expanding blocks.
        term_count: An upper bound on the terms of any angle after expanding blocks.
        depth: An upper bound on the nesting depth of any angle after expanding blocks.
    """

    gate: str | Block
    name: str
    num_wires: int
    initializers: tuple[Initializer | None, ...]
    angles: tuple[Value, ...] | None = None
    gate_count: int = 1
    term_count: int = 1
    depth: int = 1

    @property
    def angle_count(self) -> int:
        """The number of angles that the gate takes."""
        return len(self.initializers)


def make_layer_selector(name: str, index: int | None = None) -> ObjectValue:
    """Return the value that selects every layer called `name`, or only the one at `index`."""
    label = name if index is None else f"{name}[{index}]"
    return ObjectValue(ValueType.LAYERS, label, Selector("name", index, name))


def has_type(value: Value, value_type: ValueType) -> bool:
    """Return whether `value` is a `NamedValue` of `value_type`."""
    return isinstance(value, NamedValue) and value.value_type is value_type


def is_angle(value: Value) -> bool:
    """Return whether `value` is a number or an expression in weights and inputs."""
    return is_number(value) or isinstance(value, SymbolicAngle)


def describe_value(value: Value) -> str:
    """Return a phrase for `value` and its type, such as "the number 3" or "`pca`, a feature transform"."""
    if isinstance(value, NamedValue):
        return f"`{value.name}`, {value.value_type}"
    if isinstance(value, SymbolicAngle):
        return "a weight or an input"
    if isinstance(value, ListValue):
        return f"the list `{format_value(value)}`"
    if isinstance(value, str):
        return f"the string {format_value(value)}"
    return f"the number {format_value(value)}" if is_number(value) else f"`{format_value(value)}`"


def format_value(value: Value, max_depth: int = 3) -> str:
    """Format `value` approximately as QTL source. Long lists, and those nested beyond `max_depth`, are abbreviated.

    The text is also the label of a swept value, so changing it changes stored results.
    """
    match value:
        case None | bool():
            return str(value).lower()
        case str():
            return f'"{value[:_MAX_FORMATTED_CHARACTERS]}"'
        case float():
            precise_text = f"{value:.12g}"
            return precise_text if len(precise_text) < 12 else f"{value:.6g}"
        case ListValue():
            return f"[{_format_items(value, ': ', max_depth)}]"
        case ObjectValue() if value.arguments and value.arguments.values:
            return f"{value.name}({_format_items(value.arguments, '=', max_depth)})"
        case NamedValue():
            return value.name
        case SymbolicAngle():
            return "an angle"
        case _ if isinstance(value, nodes.Expression):  # An argument that its built-in evaluates, as in `per_sample`.
            return value.span.text
    return str(value)


def _format_items(items: ListValue, label_separator: str, max_depth: int) -> str:
    max_count = _MAX_FORMATTED_ITEMS if max_depth else 0
    texts = []
    for index, value in enumerate(items.values[:max_count]):
        text = format_value(value, max_depth - 1)
        label = items.labels[index] if items.labels else None
        texts.append(f"{label}{label_separator}{text}" if label else text)
    if len(items.values) > max_count:
        texts.append("...")
    return ", ".join(texts)


def get_label(value: Value) -> str:
    """Return the default label of `value` in a sweep: its name, the string itself, or its formatted text."""
    if isinstance(value, NamedValue):
        return value.name
    return value if isinstance(value, str) else format_value(value)


def make_equality_key(value: Value) -> Hashable:
    """Return a key that is equal for two values if no spec can distinguish them."""
    if isinstance(value, ListValue):
        return value.labels, tuple(map(make_equality_key, value.values))
    if isinstance(value, ObjectValue):
        if isinstance(value.value, Model):
            return "model", id(value.value)  # Equal arguments give the same object, and hashing a model is slow.
        if value.value_type in (ValueType.DATA, ValueType.LAYERS, ValueType.LOSS):
            return value.name, value.value
        if value.arguments:
            return value.name, make_equality_key(value.arguments)
    return (value,) if isinstance(value, bool) else value  # In Python, True == 1.


def get_traversal_cost(value: Value) -> int:
    """Return the number of evaluation steps that it costs to visit every item inside `value`."""
    if isinstance(value, ObjectValue) and value.arguments:
        return value.arguments.size
    return value.size if isinstance(value, ListValue) else 0
