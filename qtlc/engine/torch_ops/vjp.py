"""Computes the outputs of a function of tensors and their vector-Jacobian product (VJP) with autograd."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from qtlc.engine.cpu.vjp import VjpFunction

TensorFunction = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""Maps the weights, shape (variables,), and the rows, shape (samples, columns), to the outputs (samples, outputs)."""

TensorVjpFunction = Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor | None]]
"""Maps the gradient of the outputs to those of the weights and the inputs; the last is None unless it is required."""

AutogradContext = Any
"""The `ctx` argument of a `torch.autograd.Function`. It takes arbitrary attributes, so torch does not type it."""


def compute_autograd_vjp(
    function: TensorFunction, weights: torch.Tensor, inputs: torch.Tensor
) -> tuple[torch.Tensor, TensorVjpFunction]:
    """Return the detached result of `function(weights, inputs)` and its reusable VJP function."""
    needs_input_gradient = inputs.requires_grad
    weights = weights.detach().clone().requires_grad_()
    inputs = inputs.detach().clone().requires_grad_(needs_input_gradient)
    leaves = (weights, inputs) if needs_input_gradient else (weights,)
    with torch.enable_grad():
        outputs = function(weights, inputs)

    def compute_gradients(grad_outputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        gradients = torch.autograd.grad(outputs, leaves, grad_outputs, retain_graph=True, materialize_grads=True)
        return gradients[0], gradients[1] if needs_input_gradient else None

    return outputs.detach(), compute_gradients


def compute_array_vjp(
    function: TensorFunction, weights: np.ndarray, inputs: np.ndarray, needs_input_gradient: bool
) -> tuple[np.ndarray, VjpFunction]:
    """Call `compute_autograd_vjp` on NumPy arrays. The gradient of `inputs` is zero unless `needs_input_gradient`."""
    input_tensor = torch.tensor(inputs, requires_grad=needs_input_gradient)
    outputs, tensor_vjp = compute_autograd_vjp(function, torch.tensor(weights), input_tensor)

    def compute_gradients(grad_outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        grad_weights, grad_inputs = tensor_vjp(torch.as_tensor(grad_outputs, dtype=outputs.dtype))
        return grad_weights.numpy(), np.zeros_like(inputs) if grad_inputs is None else grad_inputs.numpy()

    return outputs.numpy(), compute_gradients
