"""Lexical scopes. Verbs and values are stored separately, so that `weights t[3]` does not hide the gate `t`."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from qtlc.elaborate.values import DECLARATION_TYPES, NamedValue, Value
from qtlc.syntax import nodes

BindingKind = Literal["let", "sweep", "parameter"]


class FailedValue:
    """A sentinel: the class itself is bound to a name whose definition has an error."""


class DeclaredValue(NamedValue):
    """A declaration's syntax `node`, with the `scope` in which its body is evaluated."""

    def __init__(self, node: nodes.Declaration, scope: Namespace) -> None:
        self.node = node
        self.scope = scope
        self.name = node.name
        self.value_type = DECLARATION_TYPES[node.kind]

    @property
    def is_verb(self) -> bool:
        """Whether it can begin a statement, as a block or a part can."""
        return self.node.kind in ("block", "part")


class ListElement(NamedTuple):
    """The item of a sweep or a labelled list from which a variable has its value.

    Attributes:
        label: The item's label.
        labels: The labels of all the list's items.
        values: The values of all the list's items.
        is_complete: Whether the list holds every value that the variable can have.
    """

    label: str | None
    labels: Sequence[str | None]
    values: Sequence[Value]
    is_complete: bool = False


class Namespace:
    """One lexical scope, whose initial values are `parameters`.

    Attributes:
        parent: The enclosing scope.
        values: The value of each name.
        binding_kinds: How each name was defined. Parameters and loop variables have no entry.
        verbs: The blocks and parts, by name.
        elements: The list item behind each name that has its value from a sweep or a labelled list.
    """

    __slots__ = ("binding_kinds", "elements", "parent", "values", "verbs")

    def __init__(self, parent: Namespace | None, parameters: dict[str, Value] | None = None) -> None:
        self.parent = parent
        self.values: dict[str, Value] = parameters or {}
        self.binding_kinds: dict[str, BindingKind] = {}
        self.verbs: dict[str, DeclaredValue] = {}
        self.elements: dict[str, ListElement] = {}

    def define(self, name: str, value: Value, binding_kind: BindingKind = "let") -> None:
        """Bind `name` to `value` in this scope, replacing any previous binding."""
        self.values[name] = value
        self.binding_kinds[name] = binding_kind
        self.elements.pop(name, None)

    def find_defining_scope(self, name: str) -> Namespace | None:
        """Return the innermost scope that has a value called `name`, or None."""
        scope: Namespace | None = self
        while scope is not None and name not in scope.values:
            scope = scope.parent
        return scope

    def find_verb(self, name: str) -> DeclaredValue | None:
        """Return the innermost block or part called `name`, or None."""
        return next((scope.verbs[name] for scope in self.iterate_scopes() if name in scope.verbs), None)

    def get_binding_kind(self, name: str) -> BindingKind | None:
        """Return how the visible value called `name` was defined, or None if there is none."""
        scope = self.find_defining_scope(name)
        return scope.binding_kinds.get(name, "parameter") if scope else None

    def iterate_scopes(self) -> Iterator[Namespace]:
        """Yield this scope and then each enclosing one."""
        scope: Namespace | None = self
        while scope is not None:
            yield scope
            scope = scope.parent
