"""Converts Lark's parse tree into the syntax tree of `qtlc.syntax.nodes`."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from lark import Token
from lark.tree import Meta
from lark.visitors import Transformer_NonRecursive

from qtlc.diagnostics import Diagnostic, Span
from qtlc.syntax import nodes
from qtlc.syntax.errors import suggest_number_format
from qtlc.syntax.tokens import SourceText

_MAX_INTEGER_DIGITS = 18  # A longer literal becomes a float, so that every integer is below 2^63.


class _DeclarationHeader(NamedTuple):
    name: nodes.Name
    parameters: tuple[nodes.DeclaredParameter, ...]


class _CommandHead(NamedTuple):
    verb: nodes.Name
    parenthesized_arguments: tuple[nodes.Argument, ...] | None
    span: Span


class TreeBuilder(Transformer_NonRecursive):
    """A Lark transformer that converts each rule of the grammar with the method `_build_<rule>`.

    Each such method receives the rule's source position, `meta`, followed by the rule's converted children.

    Attributes:
        errors: The syntax errors that the grammar accepts, such as a repeated label.
    """

    def __init__(self, source: SourceText) -> None:
        super().__init__(visit_tokens=False)
        self.source = source
        self.errors: list[Diagnostic] = []

    def __default__(self, data: str, children: list[Any], meta: Meta) -> Any:
        return getattr(self, f"_build_{data}")(meta, *children)

    def _build_body(self, meta: Meta, *statements: nodes.Statement) -> nodes.Body:
        return statements

    _build_spec = _build_body

    def _build_let(self, meta: Meta, name: Token, value: nodes.Expression) -> nodes.Let:
        return nodes.Let(self._make_name(name), value, self._make_span(meta))

    def _build_sweep(self, meta: Meta, name: Token, value: nodes.Expression) -> nodes.Sweep:
        return nodes.Sweep(self._make_name(name), value, self._make_span(meta))

    def _build_tune(self, meta: Meta, name: Token, value: nodes.Expression) -> nodes.Sweep:
        return nodes.Sweep(self._make_name(name), value, self._make_span(meta), is_tuned=True)

    def _build_loop(self, meta: Meta, variable: Token, source: nodes.Expression, body: nodes.Body) -> nodes.ForLoop:
        return nodes.ForLoop(self._make_name(variable), source, body, self._join_spans(meta, source.span))

    def _build_choice(self, meta: Meta, *children: Any) -> nodes.IfStatement:
        """Build an `if` from alternating conditions and bodies, which an `else` body may follow."""
        has_else = len(children) % 2 == 1
        branches = tuple(zip(children[::2], children[1::2], strict=False))
        else_body = children[-1] if has_else else ()
        return nodes.IfStatement(branches, else_body, self._join_spans(meta, children[0].span))

    def _build_data(self, meta: Meta, header: _DeclarationHeader, value: nodes.Expression) -> nodes.Declaration:
        return nodes.Declaration("data", header.name.name, header.parameters, (), value, header.name.span)

    def _build_declaration(
        self, meta: Meta, keyword: Token, header: _DeclarationHeader, body: nodes.Body
    ) -> nodes.Declaration:
        return nodes.Declaration(str(keyword), header.name.name, header.parameters, body, None, header.name.span)

    def _build_header(self, meta: Meta, name: Token, *parameters: nodes.DeclaredParameter) -> _DeclarationHeader:
        self._check_unique_names("parameter", [parameter.target for parameter in parameters])
        return _DeclarationHeader(self._make_name(name), parameters)

    def _build_parameter(
        self, meta: Meta, name: Token, default: nodes.Expression | None = None
    ) -> nodes.DeclaredParameter:
        return nodes.DeclaredParameter(self._make_name(name), default)

    def _build_command(
        self, meta: Meta, head: _CommandHead, *children: list[nodes.Argument] | nodes.Body
    ) -> nodes.Command:
        """Build a command from its optional arguments, which are a list, and its optional body, which is a tuple."""
        arguments = next((child for child in children if isinstance(child, list)), [])
        body = next((child for child in children if isinstance(child, tuple)), None)
        span = self._join_spans(head.span, arguments[-1].value.span) if arguments else head.span
        return nodes.Command(head.verb, head.parenthesized_arguments, tuple(arguments), body, span)

    def _build_verb(self, meta: Meta, name: Token, *children: nodes.Argument | nodes.Expression) -> _CommandHead:
        arguments = tuple(self._build_arguments(meta, *children)) if name.type == "CALLEE" else None
        return _CommandHead(self._make_name(name), arguments, self._make_span(meta))

    def _build_arguments(self, meta: Meta, *children: nodes.Argument | nodes.Expression) -> list[nodes.Argument]:
        arguments = _wrap_arguments(children)
        follows_named = False
        for name, value, is_spread in arguments:
            if name or is_spread:
                follows_named = True
            elif follows_named:
                hint = suggest_number_format(value.span) or "give it a name, or move it before the named ones"
                if value.span.starts_line:
                    hint += "; if a new statement starts here, remove the comma that ends the line before"
                self.errors.append(Diagnostic("a positional argument follows a named one", value.span, hint))
                break
        return arguments

    def _build_named(self, meta: Meta, name: Token, value: nodes.Expression) -> nodes.Argument:
        return nodes.Argument(self._make_name(name), value)

    def _build_spread(self, meta: Meta, value: nodes.Expression) -> nodes.Argument:
        return nodes.Argument(None, value, is_spread=True)

    def _build_expression(self, meta: Meta, first: nodes.Expression, *children: Any) -> nodes.OperatorChain:
        """Build a chain from its `first` operand, followed by alternating operators and operands."""
        rest = tuple(zip(map(str, children[::2]), children[1::2], strict=True))
        return nodes.OperatorChain(first, rest, self._make_span(meta))

    _build_conjunction = _build_expression
    _build_comparison = _build_expression
    _build_range = _build_expression
    _build_sum = _build_expression
    _build_product = _build_expression
    _build_power = _build_expression
    _build_group = _build_expression

    def _build_unary(self, meta: Meta, operator: Token, operand: nodes.Expression) -> nodes.UnaryOperation:
        return nodes.UnaryOperation(str(operator), operand, self._make_span(meta))

    def _build_number(self, meta: Meta, token: Token) -> nodes.Literal:
        text = token.replace("_", "")
        span = self._make_span(meta)
        if re.match("0[0-9]", text):
            hint = suggest_number_format(span) or "remove the leading zero"
            self.errors.append(Diagnostic(f"`{token}` is not a number", span, hint))
        elif not math.isfinite(float(text)):
            self.errors.append(Diagnostic("this number is too large", span, "numbers must be below 1e308"))
        is_integer = text.isdigit() and len(text) <= _MAX_INTEGER_DIGITS
        return nodes.Literal(int(text) if is_integer else float(text), span)

    def _build_string(self, meta: Meta, token: Token) -> nodes.Literal:
        return nodes.Literal(token[1:-1], self._make_span(meta))

    def _build_name(self, meta: Meta, token: Token) -> nodes.Name:
        return self._make_name(token)

    def _build_call(
        self, meta: Meta, callee: nodes.Name | nodes.MemberAccess, *children: nodes.Argument | nodes.Expression
    ) -> nodes.Call:
        return nodes.Call(callee, tuple(self._build_arguments(meta, *children)), self._make_span(meta))

    def _build_index(self, meta: Meta, target: nodes.Expression, index: nodes.Expression) -> nodes.Subscript:
        return nodes.Subscript(target, index, self._make_span(meta))

    def _build_member(self, meta: Meta, target: nodes.Expression, label: Token) -> nodes.MemberAccess:
        return nodes.MemberAccess(target, self._make_name(label), self._make_span(meta))

    def _build_items(self, meta: Meta, *children: nodes.Argument | nodes.Expression) -> nodes.ListLiteral:
        span = self._make_span(meta)
        items = _wrap_arguments(children)
        label_names = [item.name for item in items if item.name]
        self._check_unique_names("label", label_names)
        match children:
            case [nodes.OperatorChain(rest=[("..", _)]) as only_item]:
                range_text = only_item.span.text
                hint = f"a range is a list already: write `{range_text}`, or `[({range_text})]` to nest it"
                self.errors.append(Diagnostic("this is a list with one item, the range", span, hint))
        labels = tuple(item.name.name if item.name else None for item in items) if label_names else None
        return nodes.ListLiteral(tuple(item.value for item in items), labels, span)

    def _build_labelled(self, meta: Meta, label: Token, value: nodes.Expression) -> nodes.Argument:
        return nodes.Argument(nodes.Name(label.strip('"'), self._make_span(label)), value)

    def _build_comprehension(
        self, meta: Meta, element: nodes.Expression, *clauses: nodes.ForClause
    ) -> nodes.Comprehension:
        return nodes.Comprehension(element, clauses, self._make_span(meta))

    def _build_clause(
        self, meta: Meta, variable: Token, source: nodes.Expression, condition: nodes.Expression | None = None
    ) -> nodes.ForClause:
        return nodes.ForClause(self._make_name(variable), source, condition)

    def _check_unique_names(self, noun: str, names: Sequence[nodes.Name]) -> None:
        """Record an error for each repeated entry of `names`. `noun` says what they are, such as "label"."""
        seen_names: set[str] = set()
        for name, span in names:
            if name in seen_names:
                self.errors.append(Diagnostic(f"the {noun} `{name}` appears twice", span, "rename one of them"))
            seen_names.add(name)

    def _make_name(self, token: Token) -> nodes.Name:
        return nodes.Name(str(token), self._make_span(token))

    def _make_span(self, location: Meta | Token) -> Span:
        assert location.line and location.column and location.end_line and location.end_column
        return self.source.make_span(location.line, location.column, location.end_line, location.end_column)

    def _join_spans(self, start: Meta | Span, end: Span) -> Span:
        """Return the span from the beginning of `start` to the end of `end`."""
        return self.source.make_span(start.line, start.column, end.line, end.end_column)


def _wrap_arguments(children: Sequence[nodes.Argument | nodes.Expression]) -> list[nodes.Argument]:
    """Wrap each bare expression in `children` as a positional argument."""
    return [child if isinstance(child, nodes.Argument) else nodes.Argument(None, child) for child in children]
