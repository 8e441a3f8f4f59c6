"""The `compute` and `output` statements, and the losses that a spec writes as expressions."""

from dataclasses import replace
from typing import Annotated

from qtlc.components.losses.pairs import PairLoss
from qtlc.elaborate.argument_types import ANGLE_TYPE, make_list_type
from qtlc.elaborate.builtins.models import LOSSES, MODEL_STATEMENTS
from qtlc.elaborate.calls import CallSite
from qtlc.elaborate.compute_builder import ComputeBuilder, ExpressionOwner
from qtlc.elaborate.errors import AlreadyReportedError, SemanticError
from qtlc.elaborate.model_builder import ModelBuilder
from qtlc.elaborate.registry import register_statement, register_value
from qtlc.elaborate.scope import Namespace
from qtlc.elaborate.values import ListValue, SymbolicAngle, SymbolicTarget, Value, describe_value
from qtlc.ir.angles import Input, Parameter, iter_variables
from qtlc.ir.base.arguments import ArgumentType
from qtlc.ir.base.component import width_of
from qtlc.ir.base.sample_loss import SampleLoss
from qtlc.ir.expressions import ExpressionTree
from qtlc.syntax import nodes

# The variables of each written loss, with their documentation for the language server.
LOSS_VARIABLES = {
    "per_sample": {
        "output": "The list of one sample's outputs, from the stage or the head above the `loss` statement.",
        "target": "The sample's class index or standardised regression target. `target[i]` is one of several.",
    },
    "per_pair": {
        "fidelity": "The fidelity between the states of two samples.",
        "same_class": "1 if the two samples have the same class, and otherwise 0.",
    },
}

OutputsArgument = Annotated[tuple[Value, ...], make_list_type(ANGLE_TYPE, "expressions or lists of them")]
ExpressionArgument = Annotated[nodes.Expression, ArgumentType("an expression", lambda node, call: node, "syntax")]


@register_statement("compute", MODEL_STATEMENTS, "model", has_body=True)
def add_compute_stage(call: CallSite) -> None:
    """Add a classical stage whose outputs are arithmetic expressions in its inputs, `input[i]`, and its own weights.

    The body declares weights with `weights`, whose `init` defaults to `normal(0, 0.1)` here, and outputs with `output`.
    """
    model = call.get_builder(ModelBuilder)
    model.check_can_append(call.span)
    builder = ComputeBuilder(width_of(model.shape), call.interpreter.budget)
    builder.error_count = model.error_count  # After an earlier error, the number of inputs may be wrong.
    with call.interpreter.use_builder(builder):
        call.run_body()
    if builder.error_count > model.error_count:
        raise AlreadyReportedError
    stage = builder.finish(call.span)
    model.add_stage(replace(stage, layer=model.layer) if stage.has_weights else stage, call.span)


@register_statement("output", MODEL_STATEMENTS, "compute")
def add_outputs(call: CallSite, *expressions: OutputsArgument) -> None:
    """Append outputs to the enclosing `compute` stage, in order."""
    builder = call.get_builder(ComputeBuilder)
    for group in expressions:
        for value in group:
            builder.add_output(value, call.span)


@register_value("per_sample", LOSSES)
def make_sample_loss(call: CallSite, expression: ExpressionArgument) -> SampleLoss:
    """Minimise an expression in one sample's `output[i]` and `target`.

    `output` holds the outputs of the stage or the head above the `loss` statement. `target` is the class index or the
    standardised regression target, and `target[i]` is one of several regression targets.
    """
    builder = call.interpreter.builder
    output_count = builder.count_outputs() if isinstance(builder, ModelBuilder) else None
    owner = ExpressionOwner(output_count, call.interpreter.budget)
    variables = {"output": owner.get_inputs("output", call.span), "target": SymbolicTarget(Parameter(0), owner)}
    return SampleLoss(_evaluate_loss(call, expression, owner, variables, "output"), span=call.span)


@register_value("per_pair", LOSSES)
def make_pair_loss(call: CallSite, expression: ExpressionArgument) -> PairLoss:
    """Minimise the mean of an expression over the pairs of distinct samples in each batch, after `measure state`.

    `fidelity` is the fidelity of the two samples' states, and `same_class` is 1 if their classes are equal, or else 0.
    """
    owner = ExpressionOwner(1, call.interpreter.budget)
    variables = {"fidelity": SymbolicAngle(Input(0), owner), "same_class": SymbolicAngle(Parameter(0), owner)}
    return PairLoss(_evaluate_loss(call, expression, owner, variables, "fidelity"), span=call.span)


def _evaluate_loss(
    call: CallSite, node: nodes.Expression, owner: ExpressionOwner, variables: dict[str, Value], operand_name: str
) -> ExpressionTree:
    """Evaluate `node` with `variables` in scope. It must be one expression that depends on `operand_name`."""
    value = call.interpreter.evaluate(node, Namespace(call.scope, variables))
    if isinstance(value, ListValue):
        raise SemanticError("a loss is one number, and this is a list", node.span, "add its items with `sum(...)`")
    if not isinstance(value, SymbolicAngle):
        message = f"a loss must depend on `{operand_name}`, and this is {describe_value(value)}"
        raise SemanticError(message, node.span)
    expression = owner.convert_expression(value, node.span)
    if not any(isinstance(variable, Input) for variable in iter_variables(expression)):
        raise SemanticError(f"this loss does not depend on `{operand_name}`, so it can train nothing", node.span)
    return expression
