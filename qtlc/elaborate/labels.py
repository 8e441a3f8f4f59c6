"""Tracks the label of a variable whose value comes from a sweep or a labelled list, so that it compares equal to it."""

from collections.abc import Sequence

from qtlc.diagnostics import Span, format_names, suggest_name
from qtlc.elaborate.builder import Elaborator
from qtlc.elaborate.errors import SemanticError
from qtlc.elaborate.expression_cache import collect_names
from qtlc.elaborate.scope import ListElement, Namespace
from qtlc.elaborate.values import ListValue, NamedValue, Value, format_value
from qtlc.syntax import nodes


def bind_sweep_label(
    interpreter: Elaborator, statement: nodes.Sweep, scope: Namespace, element: ListElement, is_first_sweep: bool
) -> None:
    """Record in `scope` that the variable of the sweep `statement` has its value from `element`.

    The sweep's list is marked as complete unless `--set` or an earlier sweep may have changed which labels it has.
    """
    file_scopes = list(interpreter.scope.iterate_scopes())
    defining_scopes = filter(None, map(scope.find_defining_scope, collect_names(statement.value)))
    is_dependent = not is_first_sweep and any(defining_scope not in file_scopes for defining_scope in defining_scopes)
    is_complete = isinstance(statement.value, nodes.ListLiteral) or not (is_dependent or interpreter.has_overrides)
    scope.elements[statement.target.name] = element._replace(is_complete=is_complete)


def bind_loop_variable(scope: Namespace, name: str, items: ListValue, index: int) -> None:
    """Bind `name` in `scope` to the value and the label of the item of `items` at `index`."""
    scope.values[name] = items.values[index]
    if items.labels:
        scope.elements[name] = ListElement(items.labels[index], items.labels, items.values)
    else:
        scope.elements.pop(name, None)


def get_element(expression: nodes.Expression | None, scope: Namespace) -> ListElement | None:
    """Return the list item behind `expression`, if that is a bare variable with a label in `scope`."""
    if isinstance(expression, nodes.Name) and (defining_scope := scope.find_defining_scope(expression.name)):
        return defining_scope.elements.get(expression.name)
    return None


def is_label_match(element: ListElement | None, operand: Value, span: Span) -> bool:
    """Return whether `operand` is the label of `element`.

    Raises:
        SemanticError: At `span`, if `operand` is a string that is ambiguous or can match no item of the list.
    """
    if element is None or not isinstance(operand, str):
        return False
    value_indices = _find_value_indices(element.values, operand)
    is_label = operand in element.labels
    if is_label and value_indices and element.labels.index(operand) not in value_indices:
        message = f"{format_value(operand)} is the label of one item of the list and the value of another"
        raise SemanticError(message, span, "rename the label")
    if element.is_complete and not is_label and not value_indices:
        labels = [label for label in element.labels if label]
        message = f"this can never match: the list has no label or value {format_value(operand)}"
        hint = suggest_name(operand, labels) or f"its labels are {format_names(labels, 'and')}"
        raise SemanticError(message, span, hint)
    return operand == element.label


def _find_value_indices(values: Sequence[Value], text: str) -> list[int]:
    """Return the indices of the `values` that equal `text` or are named `text`."""
    return [
        index for index, value in enumerate(values) if text == (value.name if isinstance(value, NamedValue) else value)
    ]
