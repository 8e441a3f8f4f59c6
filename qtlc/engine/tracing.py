"""Detects the torch tools that must observe every operation. torch has no public API for two of the four tests."""

import torch


def is_tracing() -> bool:
    """Return whether `torch.func`, `torch.jit.trace`, `torch.export` or `make_fx` is active.

    Under these tools, code can neither call a custom kernel nor branch on the value of a tensor.
    """
    return (
        torch._C._are_functorch_transforms_active()
        or torch.jit.is_tracing()
        or torch.compiler.is_exporting()
        or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None  # `make_fx`
    )
