"""The node types of the syntax tree.

Most are named tuples, which take a tenth of a dataclass's time to define at import. The recursive expressions are
dataclasses, because mypy takes exponential time on a recursive union of tuples.
"""

from dataclasses import dataclass
from typing import NamedTuple

from qtlc.diagnostics import Span


class Literal(NamedTuple):
    """A number or a string."""

    value: int | float | str
    span: Span


class Name(NamedTuple):
    """An identifier."""

    name: str
    span: Span


class Argument(NamedTuple):
    """An argument of a call or a statement: `value`, `name=value` or, if `is_spread` is true, `**value`."""

    name: Name | None
    value: Expression
    is_spread: bool = False


@dataclass(frozen=True, slots=True)
class Call:
    """The expression `callee(arguments)`."""

    callee: Name | MemberAccess
    arguments: tuple[Argument, ...]
    span: Span


@dataclass(frozen=True, slots=True)
class Subscript:
    """The expression `target[index]`."""

    target: Expression
    index: Expression
    span: Span


@dataclass(frozen=True, slots=True)
class MemberAccess:
    """The expression `target.label`."""

    target: Expression
    label: Name
    span: Span


@dataclass(frozen=True, slots=True)
class UnaryOperation:
    """The operator `+`, `-` or `not`, applied to one operand."""

    operator: str
    operand: Expression
    span: Span


@dataclass(frozen=True, slots=True)
class OperatorChain:
    """Binary operators of equal precedence, applied from left to right.

    The chain is flat, so a long sum does not produce a deep tree. A parenthesised expression is a chain without
    operators.

    Attributes:
        first: The leftmost operand.
        rest: The following `(operator, operand)` pairs.
    """

    first: Expression
    rest: tuple[tuple[str, Expression], ...]
    span: Span


@dataclass(frozen=True, slots=True)
class ListLiteral:
    """The expression `[label: value, ...]`. `labels` is None if no item has a label."""

    values: tuple[Expression, ...]
    labels: tuple[str | None, ...] | None
    span: Span


class ForClause(NamedTuple):
    """The clause `for variable in source if condition` of a comprehension."""

    variable: Name
    source: Expression
    condition: Expression | None


@dataclass(frozen=True, slots=True)
class Comprehension:
    """The expression `[element for ...]`, with its clauses from outermost to innermost."""

    element: Expression
    clauses: tuple[ForClause, ...]
    span: Span


Expression = (
    Literal | Name | Call | Subscript | MemberAccess | UnaryOperation | OperatorChain | ListLiteral | Comprehension
)


class Let(NamedTuple):
    """The statement `let target = value`."""

    target: Name
    value: Expression
    span: Span


class Sweep(NamedTuple):
    """The statement `sweep target = value` or, if `is_tuned` is true, `tune target = value`."""

    target: Name
    value: Expression
    span: Span
    is_tuned: bool = False


class ForLoop(NamedTuple):
    """The statement `for variable in source { body }`."""

    variable: Name
    source: Expression
    body: Body
    span: Span


class IfStatement(NamedTuple):
    """An `if` statement. `branches` has a `(condition, body)` pair for the `if` and for each `else if`."""

    branches: tuple[tuple[Expression, Body], ...]
    else_body: Body
    span: Span


class DeclaredParameter(NamedTuple):
    """A parameter in a declaration's header: `target` or `target=default`."""

    target: Name
    default: Expression | None


class Declaration(NamedTuple):
    """A `data` declaration, which has a `value`, or any other declaration, which has a `body`.

    `kind` is the declaration's keyword, and `span` covers only its name.
    """

    kind: str
    name: str
    parameters: tuple[DeclaredParameter, ...]
    body: Body
    value: Expression | None
    span: Span


class Command(NamedTuple):
    """The statement `verb(parenthesized_arguments) arguments { body }`.

    `parenthesized_arguments` and `body` are None if their brackets are absent. `span` excludes the body.
    """

    verb: Name
    parenthesized_arguments: tuple[Argument, ...] | None
    arguments: tuple[Argument, ...]
    body: Body | None
    span: Span


Statement = Let | Sweep | ForLoop | IfStatement | Declaration | Command
Body = tuple[Statement, ...]


def get_nested_bodies(statement: Statement) -> tuple[Body, ...]:
    """Return the bodies that `statement` directly contains."""
    match statement:
        case IfStatement(branches, else_body):
            return (*(body for _, body in branches), else_body)
        case ForLoop() | Declaration() | Command():
            return (statement.body or (),)
    return ()


def flatten_statements(body: Body) -> list[Statement]:
    """Return every statement in `body`, at any depth, in source order."""
    statements: list[Statement] = []
    for statement in body:
        statements.append(statement)
        for nested_body in get_nested_bodies(statement):
            statements += flatten_statements(nested_body)
    return statements
