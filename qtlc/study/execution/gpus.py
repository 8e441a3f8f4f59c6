"""Assigns a GPU to each worker, and configures torch for deterministic float32 arithmetic on it."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from qtlc.diagnostics import UserError
from qtlc.runtime.context import LazyGpu


def check_gpu() -> None:
    """Raise UserError if this machine has no GPU. If NVIDIA's driver is installed, torch is not imported."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        select_cuda_device(0)


def select_cuda_device(local_rank: int) -> str:
    """Return torch's name of the GPU for the worker `local_rank`. A machine's workers share its GPUs round-robin.

    Raises:
        UserError: torch finds no CUDA device.
    """
    import torch

    if not torch.cuda.is_available():
        raise UserError(f"--gpu: torch finds no CUDA device on {platform.node()}; leave the option out to use the CPU")
    return f"cuda:{local_rank % torch.cuda.device_count()}"


@contextmanager
def provide_gpu(local_rank: int) -> Iterator[LazyGpu]:
    """Yield the GPU of the worker `local_rank`. torch is imported and configured only when the GPU is first used."""
    check_gpu()
    with ExitStack() as stack:

        def initialize_gpu() -> str:
            device = select_cuda_device(local_rank)
            stack.enter_context(use_deterministic_float32())
            return device

        yield LazyGpu(initialize_gpu)


@contextmanager
def use_deterministic_float32() -> Iterator[None]:
    """Make torch use full float32 precision and deterministic kernels, and restore its settings on exit.

    By default cuDNN rounds to the 10-bit mantissa of TF32, and some kernels sum in an arbitrary order, so fits would
    not be reproducible.
    """
    import torch

    deterministic: Any = torch.utils.deterministic  # its type stub lacks the attribute
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # older cuBLAS is deterministic only with this
    debug_mode = torch.get_deterministic_debug_mode()
    fills_memory = deterministic.fill_uninitialized_memory
    torch.set_deterministic_debug_mode(debug_mode or "warn")  # a layer with no such kernel should still train
    deterministic.fill_uninitialized_memory = False  # filling would cost one more pass over each state
    try:
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False):
            yield
    finally:
        torch.set_deterministic_debug_mode(debug_mode)
        deterministic.fill_uninitialized_memory = fills_memory
        torch.cuda.empty_cache()  # other workers may share the device
