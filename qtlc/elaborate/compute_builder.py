"""Builds the inputs, weights and outputs of a `compute` stage, and the operands of a written loss."""

from collections.abc import Sequence

from qtlc.components.stages.compute import Compute
from qtlc.diagnostics import Span
from qtlc.elaborate.builder import Builder
from qtlc.elaborate.errors import DependentError, SemanticError
from qtlc.elaborate.limits import EvaluationBudget, check_size
from qtlc.elaborate.values import ListValue, ObjectValue, SymbolicAngle, Value, ValueType
from qtlc.ir.angles import Input, Weight
from qtlc.ir.expressions import ExpressionTree
from qtlc.ir.layers import Initializer

DEFAULT_COMPUTE_INITIALIZER = Initializer("normal", 0.0, 0.1)
MAX_COMPUTE_TERMS = 10**5


class ExpressionOwner:
    """The owner of the `SymbolicAngle`s of one `compute` stage or written loss, which has `input_count` operands.

    `input_count` is None if it depends on the data.
    """

    def __init__(self, input_count: int | None, budget: EvaluationBudget) -> None:
        self.input_count = input_count
        self.budget = budget
        self._inputs: ListValue | None = None

    def get_inputs(self, name: str, span: Span) -> ListValue | ObjectValue:
        """Return the operands, called `name`: a list or, if its length is unknown, an object that can be indexed."""
        if self.input_count is None:
            return ObjectValue(ValueType.OPEN_INPUTS, name, self._read_input)
        if self._inputs is None:
            check_size(self.input_count, "list items", span)
            self.budget.add_steps(3 * self.input_count, span)
            self._inputs = ListValue([SymbolicAngle(Input(index), self) for index in range(self.input_count)], span)
        return self._inputs

    def convert_expression(self, value: Value, span: Span) -> ExpressionTree:
        """Convert `value`, which is a number or an expression in this owner's variables, to IR."""
        if not isinstance(value, SymbolicAngle):
            return float(value)
        if value.owner is not self:
            hint = "it can read only its own operands and weights; pass other values in as outputs of the stage before"
            raise SemanticError("this expression reads a weight or an input of another stage", span, hint)
        self.budget.add_steps(value.term_count, span)
        return value.angle

    def _read_input(self, index: int, span: Span) -> SymbolicAngle:
        if index < 0:
            raise SemanticError("the length of this list depends on the data, so an index cannot be negative", span)
        check_size(index + 1, "inputs", span)
        return SymbolicAngle(Input(index), self)


class ComputeBuilder(Builder, ExpressionOwner):
    """Builds the body of one `compute` statement."""

    context = "compute"

    def __init__(self, input_count: int | None, budget: EvaluationBudget) -> None:
        Builder.__init__(self)
        ExpressionOwner.__init__(self, input_count, budget)
        self.initializers: list[Initializer] = []
        self.outputs: list[ExpressionTree] = []
        self._term_count = 0

    def create_weights(self, initializers: Sequence[Initializer | None], span: Span) -> list[SymbolicAngle]:
        """Create and return one weight for each of `initializers`, where None means the default."""
        first_index = len(self.initializers)
        check_size(first_index + len(initializers), "weights", span)
        self.budget.add_steps(3 * len(initializers), span)
        self.initializers += (initializer or DEFAULT_COMPUTE_INITIALIZER for initializer in initializers)
        return [SymbolicAngle(Weight(index), self) for index in range(first_index, len(self.initializers))]

    def add_output(self, value: Value, span: Span) -> None:
        """Append the output `value`, which is a number or an expression."""
        self._term_count += value.term_count if isinstance(value, SymbolicAngle) else 1
        check_size(self._term_count, "terms in one `compute`", span, MAX_COMPUTE_TERMS)
        self.outputs.append(self.convert_expression(value, span))

    def finish(self, span: Span) -> Compute:
        """Return the stage for the statement at `span`."""
        if not self.outputs:
            raise DependentError("this `compute` has no outputs", span, "add a statement such as `output input[0]`")
        stage = Compute(tuple(self.outputs), tuple(self.initializers), span=span)
        read_indices = {leaf.left for leaf in stage.program.instructions if leaf.opcode == "weight"}
        if len(read_indices) < len(self.initializers):
            unread_count = len(self.initializers) - len(read_indices)
            message = f"no output of this `compute` reads {unread_count:,} of its {len(self.initializers):,} weights"
            raise DependentError(message, span, "remove them, or use them in an `output`")
        return stage
