"""Evaluates expressions. `EVALUATORS` maps each type of syntax node to its function."""

from collections.abc import Callable
from typing import Any

from qtlc.diagnostics import Span
from qtlc.elaborate import operators
from qtlc.elaborate.builder import Elaborator
from qtlc.elaborate.errors import SemanticError
from qtlc.elaborate.labels import bind_loop_variable, get_element, is_label_match
from qtlc.elaborate.limits import check_size
from qtlc.elaborate.names import resolve_name
from qtlc.elaborate.scope import Namespace
from qtlc.elaborate.values import ListValue, Value, ValueType, describe_value, get_traversal_cost, has_type
from qtlc.ir.base.arguments import NameResolution
from qtlc.syntax import nodes


def require_list(value: Value, keyword: str, span: Span) -> ListValue:
    """Return `value`, over which the statement `keyword` iterates, or raise `SemanticError` if it is not a list."""
    if isinstance(value, ListValue):
        return value
    if has_type(value, ValueType.OPEN_INPUTS):
        raise SemanticError("the number of inputs is not known here", span, "write their indices, as in `0..n - 1`")
    raise SemanticError(
        f"`{keyword}` needs a list, not {describe_value(value)}", span, "write `[a, b]` or a range, `1..n`"
    )


def _evaluate_literal(
    interpreter: Elaborator, node: nodes.Literal, scope: Namespace, resolution: NameResolution
) -> Value:
    return node.value


def _evaluate_chain(
    interpreter: Elaborator, node: nodes.OperatorChain, scope: Namespace, resolution: NameResolution
) -> Value:
    # Parentheses and `+` pass the resolution on to their operands, as in `[stage] + [head]`.
    operand_resolution = resolution if not node.rest or node.rest[0][0] == "+" else "values"
    result = interpreter.evaluate(node.first, scope, operand_resolution)
    for index, (symbol, operand) in enumerate(node.rest):
        if symbol in ("and", "or"):
            short_circuit_value = symbol == "or"
            if operators.require_boolean(result, node.first.span) == short_circuit_value:
                return result
            result = operators.require_boolean(interpreter.evaluate(operand, scope), operand.span)
            continue
        right = interpreter.evaluate(operand, scope, operand_resolution)
        interpreter.budget.add_steps(2 + get_traversal_cost(result) + get_traversal_cost(right), node.span)
        is_equal_by_label = symbol in ("==", "!=") and (
            (index == 0 and is_label_match(get_element(node.first, scope), right, node.span))
            or is_label_match(get_element(operand, scope), result, node.span)
        )
        if is_equal_by_label:
            result = symbol == "=="
        else:
            result = operators.apply_binary_operator(symbol, result, right, node.span)
    return result


def _evaluate_unary(
    interpreter: Elaborator, node: nodes.UnaryOperation, scope: Namespace, resolution: NameResolution
) -> Value:
    operand = interpreter.evaluate(node.operand, scope)
    if node.operator == "not":
        return not operators.require_boolean(operand, node.operand.span)
    return operators.apply_sign(node.operator, operand, node.span)


def _evaluate_call(interpreter: Elaborator, node: nodes.Call, scope: Namespace, resolution: NameResolution) -> Value:
    callee = interpreter.evaluate(node.callee, scope, "callees")
    return interpreter.evaluate_call(callee, node, scope)


def _evaluate_subscript(
    interpreter: Elaborator, node: nodes.Subscript, scope: Namespace, resolution: NameResolution
) -> Value:
    target = interpreter.evaluate(node.target, scope, "layers" if resolution == "layers" else "values")
    index = interpreter.evaluate(node.index, scope)
    interpreter.budget.step_count += 5 * get_traversal_cost(index)
    return operators.get_item(target, index, node.span)


def _evaluate_member(
    interpreter: Elaborator, node: nodes.MemberAccess, scope: Namespace, resolution: NameResolution
) -> Value:
    target = interpreter.evaluate(node.target, scope)
    if isinstance(target, ListValue) and target.labels:
        interpreter.budget.step_count += len(target.labels) // 8  # The lookup is a linear search.
    return operators.get_member(target, node.label.name, node.label.span)


def _evaluate_list(
    interpreter: Elaborator, node: nodes.ListLiteral, scope: Namespace, resolution: NameResolution
) -> ListValue:
    interpreter.budget.step_count += 5
    return ListValue([interpreter.evaluate(item, scope, resolution) for item in node.values], node.span, node.labels)


def _evaluate_comprehension(
    interpreter: Elaborator, node: nodes.Comprehension, scope: Namespace, resolution: NameResolution
) -> ListValue:
    loop_scope = Namespace(scope)
    values: list[Value] = []

    def run_clause(clause_index: int) -> None:
        variable, source, condition = node.clauses[clause_index]
        items = require_list(interpreter.evaluate(source, loop_scope), "for", source.span)
        for index in interpreter.budget.iterate_loop(range(len(items.values)), node.span):
            bind_loop_variable(loop_scope, variable.name, items, index)
            if condition and not operators.require_boolean(interpreter.evaluate(condition, loop_scope), condition.span):
                continue
            if clause_index + 1 < len(node.clauses):
                run_clause(clause_index + 1)
            else:
                values.append(interpreter.evaluate(node.element, loop_scope, resolution))
        loop_scope.values.pop(variable.name, None)
        check_size(len(values), "list items", node.span)

    run_clause(0)
    return ListValue(values, node.span)


# Each function's second parameter has the type of its key.
EVALUATORS: dict[type, Callable[[Elaborator, Any, Namespace, NameResolution], Value]] = {
    nodes.Literal: _evaluate_literal,
    nodes.Name: resolve_name,
    nodes.OperatorChain: _evaluate_chain,
    nodes.UnaryOperation: _evaluate_unary,
    nodes.Call: _evaluate_call,
    nodes.Subscript: _evaluate_subscript,
    nodes.MemberAccess: _evaluate_member,
    nodes.ListLiteral: _evaluate_list,
    nodes.Comprehension: _evaluate_comprehension,
}
