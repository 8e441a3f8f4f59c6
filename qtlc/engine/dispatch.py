"""Runs a `PlanRunner` on torch tensors, with the executor that suits their device and any active tracer."""

import os
import shutil
import warnings
from functools import partial
from importlib.util import find_spec
from weakref import WeakKeyDictionary

import torch

from qtlc.diagnostics import UserError
from qtlc.engine.planning.graph import SAMPLE, TRAINED
from qtlc.engine.runner import PlanRunner
from qtlc.engine.torch_ops.executor import TorchExecutor
from qtlc.engine.torch_ops.vjp import AutogradContext, TensorFunction
from qtlc.engine.tracing import is_tracing

_FUNCTIONS: WeakKeyDictionary[PlanRunner, dict[torch.device, TensorFunction]] = WeakKeyDictionary()


class _CpuKernelFunction(torch.autograd.Function):
    """Connects the CPU executor to autograd."""

    @staticmethod
    def forward(
        ctx: AutogradContext, weights: torch.Tensor, rows: torch.Tensor, runner: PlanRunner, gradient_flags: int
    ) -> torch.Tensor:
        outputs, ctx.vjp_function = runner.run(weights.numpy(force=True), rows.numpy(force=True), gradient_flags)
        ctx.runner = runner
        ctx.save_for_backward(weights, rows)
        return torch.from_numpy(outputs)

    @staticmethod
    def backward(ctx: AutogradContext, grad_outputs: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():  # the gradient will be differentiated again, so autograd must record it
            function = partial(_run_in_torch, ctx.runner, uses_plain_autograd=True)
            return *torch.func.vjp(function, *ctx.saved_tensors)[1](grad_outputs), None, None
        grad_weights, grad_rows = ctx.vjp_function(grad_outputs.numpy(force=True))
        grad_rows = torch.from_numpy(grad_rows) if ctx.needs_input_grad[1] else None
        return torch.from_numpy(grad_weights), grad_rows, None, None


def run_on_tensors(runner: PlanRunner, weights: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """Run `runner` on the device of `rows`, with support for autograd.

    Args:
        runner: The plan to run.
        weights: Shape (weights,).
        rows: Shape (samples, columns).

    Returns:
        The outputs, shape (samples, outputs).

    Raises:
        UserError: If `rows` is not on the CPU and `weights` is on another device.
        ValueError: If a shape does not match the plan.
    """
    is_traced = is_tracing()
    if is_traced or not rows.is_cpu:
        runner.check_shapes(weights.shape, rows.shape)
        return _run_in_torch(runner, weights, rows, uses_plain_autograd=is_traced)
    gradient_flags = 0
    if torch.is_grad_enabled():
        gradient_flags = (TRAINED if weights.requires_grad else 0) | (SAMPLE if rows.requires_grad else 0)
    return _CpuKernelFunction.apply(weights, rows, runner, gradient_flags)


def select_executor(device: torch.device, dtype: torch.dtype) -> TorchExecutor:
    """Return the Triton executor if `device` is a GPU that supports it, and otherwise the torch executor."""
    if device.type != "cuda" or not torch.cuda.is_available():
        return TorchExecutor(device, dtype)
    if missing := _find_missing_requirement(device):
        message = f"qtlc's fused GPU kernels need {missing}; circuits on {device} run in much slower torch operations"
        warnings.warn(message, stacklevel=1)
        return TorchExecutor(device, dtype)
    from qtlc.engine.gpu.executor import TritonExecutor

    return TritonExecutor(device, dtype)


def _find_missing_requirement(device: torch.device) -> str | None:
    """Return a description of the first requirement of Triton that is not met, or None."""
    if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        return "an NVIDIA GPU of compute capability 8.0 or later"
    if not find_spec("triton"):
        return "Triton, which torch installs on Linux"
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        return "a C compiler (gcc, clang or $CC), with which Triton builds its launcher"
    return None


def _run_in_torch(
    runner: PlanRunner, weights: torch.Tensor, rows: torch.Tensor, uses_plain_autograd: bool
) -> torch.Tensor:
    """Run `runner` with the torch or the Triton executor, with autocast disabled."""
    device = rows.device
    if weights.device != device:
        raise UserError(f"the weights are on {weights.device} and the inputs on {device}; move one with `.to(device)`")
    if uses_plain_autograd:  # the constants that an export creates are fake tensors, which must not be cached
        function = runner.build_function(TorchExecutor(device, rows.dtype, uses_plain_autograd=True))
    else:
        functions = _FUNCTIONS.setdefault(runner, {})
        if device not in functions:
            with torch.inference_mode(False):  # autograd cannot save a constant that was created in inference mode
                functions[device] = runner.build_function(select_executor(device, rows.dtype))
        function = functions[device]
    if not (torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)):
        return function(weights, rows)
    with torch.autocast(device.type, enabled=False):
        return function(weights, rows)
