"""Combines the `loss` statements of a model into one loss."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from qtlc.components.losses.pairs import CircuitLossSum
from qtlc.elaborate.errors import DependentError
from qtlc.ir.angles import Arithmetic
from qtlc.ir.base.loss import CircuitLoss, ClassLoss
from qtlc.ir.base.sample_loss import Loss, SampleLoss
from qtlc.ir.expressions import ExpressionTree


class LossTerm(NamedTuple):
    """The `weight` and the `loss` of one statement, with the stage or the circuit that the loss reads."""

    weight: float
    loss: Loss


def combine_loss_terms(terms: Sequence[LossTerm]) -> Loss:
    """Return the weighted sum of `terms`. A single term of weight 1 is returned as it is.

    Raises:
        DependentError: If the terms do not all read the same values.
    """
    first_loss = terms[0].loss
    if len(terms) == 1 and terms[0].weight == 1:
        return first_loss
    for _, loss in terms:
        if _describe_operands(loss) != _describe_operands(first_loss):
            assert first_loss.span is not None
            message = f"`{loss.word}` cannot be added to the `{first_loss.word}` of line {first_loss.span.line}"
            hint = "losses that are added must read the same outputs: those of the head, of one stage or of one circuit"
            raise DependentError(message, loss.span, hint)
    if isinstance(first_loss, CircuitLoss):
        circuit_terms = tuple((weight, loss) for weight, loss in terms if isinstance(loss, CircuitLoss))
        return CircuitLossSum(circuit_terms, circuit=first_loss.circuit, span=first_loss.span)
    class_losses = tuple((weight, loss) for weight, loss in terms if isinstance(loss, ClassLoss))
    sample_terms = [(weight, loss) for weight, loss in terms if isinstance(loss, SampleLoss)]
    if not sample_terms:
        return SampleLoss(0.0, class_losses=class_losses, span=first_loss.span)
    products: list[ExpressionTree] = [Arithmetic("*", weight, loss.expression) for weight, loss in sample_terms]
    expression = reduce(lambda total, product: Arithmetic("+", total, product), products)
    _, first_sample_loss = sample_terms[0]
    return replace(first_sample_loss, expression=expression, class_losses=class_losses)


def _describe_operands(loss: Loss) -> tuple[object, ...]:
    """Return a key that is equal for losses that read the same values."""
    if isinstance(loss, CircuitLoss):
        return "circuit", loss.circuit, loss.observables()
    return "stage", loss.stage_index if isinstance(loss, SampleLoss) else None
