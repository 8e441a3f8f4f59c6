"""Reduces the time to compile numba kernels and the overhead of calling them."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numba.core.dispatcher import Dispatcher

_ENTRY_POINTS: dict[object, Callable[..., Any]] = {}


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the cyclic garbage collector within the `with` block.

    Importing, planning and compiling allocate enough objects to trigger several collections, each of which traverses
    all the objects of torch.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def compile_kernel(kernel: Dispatcher, *example_arguments: object) -> Callable[..., Any]:
    """Compile `kernel` for the types of `example_arguments`, and return its entry point.

    A call of the entry point bypasses numba's type dispatch, which takes longer than a small circuit. It checks no
    types, so every array must be C-contiguous and have the dtype and the number of dimensions of its example.
    """
    key = kernel, _get_type_key(example_arguments)
    if key not in _ENTRY_POINTS:
        with pause_garbage_collection():
            _ENTRY_POINTS[key] = kernel.compile(tuple(map(kernel.typeof_pyval, example_arguments)))
    return _ENTRY_POINTS[key]


def _get_type_key(value: object) -> object:
    """Return a key that determines the numba type of `value`, and takes much less time to compute."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.c_contiguous, value.flags.writeable
    if isinstance(value, tuple):
        return type(value), *map(_get_type_key, value)
    return type(value)
