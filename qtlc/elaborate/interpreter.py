"""Runs statements and calls, and records their errors."""

from collections.abc import Sequence
from dataclasses import replace

from qtlc.diagnostics import Diagnostic, Span, SpecError, suggest_name
from qtlc.elaborate.builder import Builder, Elaborator
from qtlc.elaborate.calls import CallArgument, CallSite
from qtlc.elaborate.commands import run_command
from qtlc.elaborate.declarations import Instantiator
from qtlc.elaborate.errors import (
    AlreadyReportedError,
    DependentError,
    ElaborationAbortedError,
    LimitExceededError,
    SemanticError,
)
from qtlc.elaborate.expressions import EVALUATORS, require_list
from qtlc.elaborate.gate_calls import bind_gate_angles
from qtlc.elaborate.labels import bind_loop_variable, get_element
from qtlc.elaborate.limits import STATEMENT_COST, EvaluationBudget, check_depth, make_nesting_error
from qtlc.elaborate.names import list_gate_names
from qtlc.elaborate.operators import require_boolean
from qtlc.elaborate.registry import BUILTIN_VALUES, Builtin
from qtlc.elaborate.scope import DeclaredValue, FailedValue, Namespace
from qtlc.elaborate.values import (
    ListValue,
    ObjectValue,
    ResolvedGate,
    Value,
    ValueType,
    describe_value,
    format_value,
    has_type,
)
from qtlc.ir.base.arguments import NameResolution
from qtlc.syntax import nodes

MAX_ERRORS = 20
_MAX_CALL_NOTES = 3


class Interpreter(Elaborator):
    """A tree-walking interpreter that adds the result of each statement to the current builder.

    Attributes:
        instantiator: The cache of instantiated declarations.
        errors: The first error at each location.
    """

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self.instantiator = Instantiator(self)
        self.errors: dict[Span | None, Diagnostic] = {}
        self._nesting_depth = 0

    def reset_state(self) -> None:
        """Clear the errors and the step count of the previous request. Successful instances stay cached."""
        self.budget = EvaluationBudget()
        self.errors = {}
        self.builder.error_count = 0
        self.instantiator.clear_failures()

    def evaluate(self, node: nodes.Expression, scope: Namespace, resolution: NameResolution = "values") -> Value:
        self.budget.step_count += 1
        return EVALUATORS[type(node)](self, node, scope, resolution)

    def evaluate_call(self, callee: Value, node: nodes.Call, scope: Namespace) -> Value:
        call = CallSite(self, scope, node.span)
        return self.call_value(callee, call, call.expand_arguments(node.arguments))

    def call_value(self, callee: Value, call: CallSite, arguments: Sequence[CallArgument]) -> Value:
        """Call `callee`, which is a gate, a declaration or a built-in, with `arguments`, and return the result."""
        self.budget.add_steps(STATEMENT_COST, call.span)
        if has_type(callee, ValueType.GATE):
            return bind_gate_angles(self.resolve_gate(callee, call.span), call, arguments)
        if isinstance(callee, DeclaredValue):
            return self.instantiator.instantiate(callee, call, arguments)
        if not isinstance(callee, Builtin):
            separator = "," if isinstance(callee, ObjectValue) else ""
            raise SemanticError(f"{describe_value(callee)}{separator} cannot be called", call.span)
        converted_arguments, argument_values = call.prepare_arguments(callee, arguments)
        result = call.invoke_builtin(callee, converted_arguments)
        if callee.category.value_type is None:
            return result
        argument_names = tuple(argument.name for argument in arguments)
        return ObjectValue(
            callee.value_type, callee.name, result, ListValue(argument_values, call.span, argument_names)
        )

    def instantiate_value(self, value: Value, span: Span) -> ObjectValue:
        if isinstance(value, ObjectValue):
            return value
        return self.call_value(value, CallSite(self, self.scope, span), ())

    def resolve_gate(self, value: Value, span: Span) -> ResolvedGate:
        if isinstance(value, DeclaredValue):
            return self.instantiator.instantiate_block(value, span)
        return value.value if isinstance(value, ObjectValue) else value.function()

    def lookup_gate(self, name: str, span: Span) -> Value:
        gate = self.scope.find_verb(name) or BUILTIN_VALUES.get(name)
        if not has_type(gate, ValueType.GATE):
            hint = suggest_name(name, list_gate_names(self.scope))
            raise SemanticError(f"no gate or block is called {format_value(name)}", span, hint)
        return gate

    def run_body(self, body: nodes.Body, scope: Namespace) -> None:
        self.builder.prepare_body(self, body, scope)
        for statement in body:
            try:
                self.budget.add_steps(STATEMENT_COST, statement.span)
                self._run_statement(statement, scope)
            except (SpecError, AlreadyReportedError, RecursionError) as error:
                self.record_error(make_nesting_error(statement.span) if isinstance(error, RecursionError) else error)
                if isinstance(statement, nodes.Let | nodes.Sweep):
                    scope.define(statement.target.name, FailedValue)

    def run_nested_body(self, body: nodes.Body, scope: Namespace, span: Span) -> None:
        check_depth(self._nesting_depth + 1, span)
        self._nesting_depth += 1
        try:
            self.run_body(body, scope)
        finally:
            self._nesting_depth -= 1

    def record_error(self, error: SpecError | AlreadyReportedError) -> None:
        is_consequence = isinstance(error, DependentError) and self.builder.error_count > 0
        if isinstance(error, SpecError) and not is_consequence:
            notes = (*reversed(self.notes[-_MAX_CALL_NOTES:]), *self.builder.get_error_notes())
            for diagnostic in error.diagnostics:
                span = self.library_call_span or diagnostic.span
                self.errors.setdefault(span, replace(diagnostic, span=span, notes=diagnostic.notes or notes))
        self.builder.error_count += 1
        if isinstance(error, LimitExceededError) or len(self.errors) >= MAX_ERRORS:
            raise ElaborationAbortedError

    def _run_statement(self, statement: nodes.Statement, scope: Namespace) -> None:
        match statement:
            case nodes.Command():
                run_command(self, self.instantiator, statement, scope)
            case nodes.Let():
                element = get_element(statement.value, scope)
                self.builder.run_let(self, statement, scope)
                if element:
                    scope.elements[statement.target.name] = element
            case nodes.Sweep():
                self.builder.run_sweep(self, statement, scope)
            case nodes.ForLoop():
                self._run_loop(statement, scope)
            case nodes.IfStatement():
                self.run_nested_body(self._select_branch(statement, scope), Namespace(scope), statement.span)
            case nodes.Declaration() if self.builder.context != "file":
                message = f"`{statement.kind} {statement.name}` is inside a {self.builder.context}"
                raise SemanticError(message, statement.span, "declare it at the top level; is a `}` missing above?")

    def _run_loop(self, loop: nodes.ForLoop, scope: Namespace) -> None:
        """Run `loop`, and stop after the first iteration that has an error."""
        items = require_list(self.builder.evaluate(self, loop.source, scope), "for", loop.source.span)
        initial_error_count = self.builder.error_count
        for index in self.budget.iterate_loop(range(len(items.values)), loop.span):
            loop_scope = Namespace(scope)
            bind_loop_variable(loop_scope, loop.variable.name, items, index)
            self.run_nested_body(loop.body, loop_scope, loop.span)
            if self.builder.error_count > initial_error_count:
                break

    def _select_branch(self, statement: nodes.IfStatement, scope: Namespace) -> nodes.Body:
        for condition, body in statement.branches:
            if require_boolean(self.evaluate(condition, scope), condition.span):
                return body
        return statement.else_body
