"""The statements that give a model its layers, branches, features, head and loss."""

from contextlib import suppress
from dataclasses import replace
from typing import Annotated

from qtlc.components.stages.branches import Branch, Join, Parallel
from qtlc.components.stages.patches import MergePatches, Patches
from qtlc.components.stages.recurrence import NextStep, Recurrent
from qtlc.elaborate.argument_types import make_list_type, make_object_type
from qtlc.elaborate.calls import CallSite
from qtlc.elaborate.errors import DependentError, SemanticError
from qtlc.elaborate.model_builder import ModelBuilder
from qtlc.elaborate.registry import BuiltinCategory, register_statement
from qtlc.elaborate.values import ValueType
from qtlc.ir.base.arguments import TEXT, ArgumentType, ArgumentTypeError, Positive, Size, make_integer_type
from qtlc.ir.base.feature import Feature
from qtlc.ir.base.head import Head
from qtlc.ir.base.sample_loss import Loss
from qtlc.syntax import nodes

MODEL_STATEMENTS = BuiltinCategory("Model statements")
LOSSES = BuiltinCategory("Losses", ValueType.LOSS)


def _convert_layer_name(expression: nodes.Expression, call: CallSite) -> str:
    """Return a bare name as it is written, or the string that any other `expression` evaluates to."""
    name = expression.name if isinstance(expression, nodes.Name) else call.interpreter.evaluate(expression, call.scope)
    with suppress(ArgumentTypeError):
        if name != "all" and "[" not in TEXT.convert(name, call):
            return name
    hint = "use a plain name other than `all`; a name that is used several times is indexed automatically"
    raise SemanticError("this cannot name a layer", expression.span, hint)


LayerNameArgument = Annotated[str, ArgumentType("a name", _convert_layer_name, "syntax")]
IndicesArgument = Annotated[tuple[int, ...], make_list_type(make_integer_type(0), "a list of indices")]
FeaturesArgument = Annotated[tuple[Feature, ...], make_list_type(make_object_type(ValueType.FEATURE))]
HeadArgument = Annotated[Head, make_object_type(ValueType.HEAD)]


@register_statement("layer", MODEL_STATEMENTS, "model", has_body=True)
def add_layer(call: CallSite, name: LayerNameArgument = "layer") -> None:
    """Group the weights in the body under `name`, so that a study can freeze, reinitialise or transfer them.

    A name that is used several times is indexed, as in `stage[0]` and `stage[1]`.
    """
    with call.get_builder(ModelBuilder).enter_layer(name, call.span):
        call.run_body()


@register_statement("parallel", MODEL_STATEMENTS, "model", has_body=True)
def add_parallel_branches(call: CallSite) -> None:
    """Pass the input to each `branch` in the body, and concatenate the branches' outputs, in order, into one vector."""
    model = call.get_builder(ModelBuilder)
    start_marker = Parallel(span=call.span)
    with model.enter_block(start_marker, Join(span=call.span), call.span):
        model.is_between_branches = True
        try:
            call.run_body()
        finally:
            model.is_between_branches = False
        if model.stages[-1] is start_marker:
            raise DependentError("this `parallel` has no `branch`", call.span)


@register_statement("branch", MODEL_STATEMENTS, "model", has_body=True)
def add_branch(call: CallSite, inputs: IndicesArgument | None = None) -> None:
    """Add one sequence of stages to a `parallel`. It receives only the elements at the indices `inputs`, if given.

    A branch with an empty body outputs its input, as a skip connection.
    """
    model = call.get_builder(ModelBuilder)
    if not model.is_between_branches:
        raise SemanticError("a `branch` belongs directly inside `parallel { }`", call.span)
    if inputs == ():
        raise SemanticError("this branch is given no inputs", call.get_argument_span("inputs"))
    model.is_between_branches = False
    try:
        model.add_stage(Branch(inputs, span=call.span), call.span)
        call.run_body()
        model.check_circuit_is_measured(call.span)
    finally:
        model.is_between_branches = True


@register_statement("patches", MODEL_STATEMENTS, "model", has_body=True)
def add_patches(call: CallSite, size: Size, stride: Size | None = None) -> None:
    """Apply the body, with shared weights, to every window of `size` by `size` pixels of an image.

    The result is an image with one channel for each output of the body. `stride` defaults to `size`, so that the
    windows do not overlap. A window's pixels are ordered by channel and then by row.
    """
    model = call.get_builder(ModelBuilder)
    with model.enter_block(Patches(size, stride or size, span=call.span), MergePatches(span=call.span), call.span):
        call.run_body()


@register_statement("recurrent", MODEL_STATEMENTS, "model", has_body=True)
def add_recurrent_block(call: CallSite, state: Size, columns: Size | None = None) -> None:
    """Apply the body, with shared weights, to each time step of a sequence, and output the last state.

    The body maps one time step's columns, followed by the `state` values of the state, to the next state. The first
    state is zero. `columns` states the number of columns in the data, for a body that needs `len(input)`.
    """
    model = call.get_builder(ModelBuilder)
    with model.enter_block(Recurrent(state, columns, span=call.span), NextStep(span=call.span), call.span):
        call.run_body()


@register_statement("features", MODEL_STATEMENTS, "model")
def add_features(call: CallSite, *transforms: FeaturesArgument) -> None:
    """Preprocess the data with these transforms, in order. Gradient descent does not train them.

    A transform that needs fitting is fitted on the training split of the first `train`, or of the data that its `on=`
    names, and then stays unchanged until `reinit features`.
    """
    model = call.get_builder(ModelBuilder)
    for group in transforms:
        for feature in group:
            model.add_feature(feature, call.span)


@register_statement("head", MODEL_STATEMENTS, "model")
def set_head(call: CallSite, kind: HeadArgument) -> None:
    """End the model with a head, which predicts a class or regression targets from the last stage's outputs.

    Training on other classes or targets trains a new head for them, even if the head is frozen.
    """
    model = call.get_builder(ModelBuilder)
    model.set_head(replace(kind, layer=model.layer, span=call.span), call.span)


@register_statement("loss", MODEL_STATEMENTS, "model")
def add_loss(call: CallSite, kind: Annotated[Loss, make_object_type(ValueType.LOSS)], weight: Positive = 1.0) -> None:
    """Add a loss, whose mean over each batch, times `weight`, is minimised in training.

    Several losses are summed, and must read the same outputs. Without this statement, the loss is `cross_entropy` for
    classification, the squared error for regression, and `alignment` for a model that ends with `measure state`.
    """
    call.get_builder(ModelBuilder).add_loss(kind, weight, call.span)
