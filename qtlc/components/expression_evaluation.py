"""Evaluates the expressions of a written stage or loss in torch, and reports non-finite values and gradients."""

from collections.abc import Mapping
from contextlib import suppress

from qtlc.ir.base.component import Tensor
from qtlc.ir.base.expression_component import ExpressionComponent
from qtlc.ir.expressions import run_expression_program


def evaluate_in_torch(component: ExpressionComponent, inputs: Tensor, other_variables: Mapping[str, Tensor]) -> Tensor:
    """Evaluate the expressions of `component` differentiably.

    Args:
        component: The written stage or loss.
        inputs: A tensor of shape (*batch, inputs).
        other_variables: The tensors for the "weight" and "target" leaves, which broadcast to the batch.

    Returns:
        A tensor of shape (*batch, outputs).

    Raises:
        SpecError: If finite operands give a result that is not finite. The backward pass raises it for a gradient.
    """
    import torch

    # Each view receives only this component's gradient, and its hook ends with the graph.
    variables = {name: tensor.view_as(tensor) for name, tensor in {"input": inputs, **other_variables}.items()}
    outputs = run_expression_program(*component.program, variables, torch)
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return outputs
    if not _is_finite(outputs) and all(map(_is_finite, variables.values())):
        component.raise_non_finite_error()
    if outputs.requires_grad:
        _register_gradient_checks(component, outputs, variables)
    return outputs


def _register_gradient_checks(component: ExpressionComponent, outputs: Tensor, variables: Mapping[str, Tensor]) -> None:
    """Make the backward pass fail if a finite gradient of `outputs` gives `variables` a non-finite one."""
    has_finite_output_gradient = False

    def record_output_gradient(gradient: Tensor | None) -> None:
        nonlocal has_finite_output_gradient
        has_finite_output_gradient = gradient is not None and _is_finite(gradient)

    def check_gradient(gradient: Tensor | None) -> None:
        if has_finite_output_gradient and gradient is not None and not _is_finite(gradient):
            component.raise_non_finite_error()

    outputs.register_hook(record_output_gradient)
    for tensor in variables.values():
        if tensor.requires_grad:
            tensor.register_hook(check_gradient)


def _is_finite(tensor: Tensor) -> bool:
    with suppress(RuntimeError):  # Under `torch.vmap`, a tensor has no single truth value.
        return bool(tensor.isfinite().all())
    return True
