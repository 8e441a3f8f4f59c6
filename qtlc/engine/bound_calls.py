"""Calls of a circuit that write to arrays which the caller provides once and reuses for every batch."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from qtlc.engine.cpu.vjp import VjpFunction

Pullback = Callable[[np.ndarray, np.ndarray, bool], tuple[np.ndarray, VjpFunction]]
"""A function with the signature of `ArrayCircuit.compute_vjp`."""


class CallBuffers(NamedTuple):
    """The C-contiguous arrays of one call. `input_gradient` is None if it is not needed."""

    weights: np.ndarray
    weight_gradient: np.ndarray
    input_gradient: np.ndarray | None
    outputs: np.ndarray
    output_gradient: np.ndarray


class BoundCall(Protocol):
    """One call of a circuit, on its `CallBuffers`."""

    def run_forward(self, inputs: np.ndarray) -> None:
        """Write the outputs for `inputs`, shape (samples, inputs)."""

    def run_backward(self) -> None:
        """Write the gradients of the weights and the inputs, from that of the outputs."""


class BoundPullback:
    """The `BoundCall` that copies the results of `pullback` to `buffers`."""

    def __init__(self, pullback: Pullback, buffers: CallBuffers) -> None:
        self._pullback = pullback
        self._buffers = buffers
        self._vjp_function: VjpFunction | None = None

    def run_forward(self, inputs: np.ndarray) -> None:
        """Write the outputs for `inputs`, shape (samples, inputs)."""
        buffers = self._buffers
        self._vjp_function = None  # releases the workspace of a call that had no backward pass
        buffers.outputs[...], self._vjp_function = self._pullback(
            buffers.weights, inputs, buffers.input_gradient is not None
        )

    def run_backward(self) -> None:
        """Write the gradients of the weights and the inputs, from that of the outputs."""
        buffers = self._buffers
        assert self._vjp_function is not None
        buffers.weight_gradient[...], input_gradient = self._vjp_function(buffers.output_gradient)
        self._vjp_function = None
        if buffers.input_gradient is not None:
            buffers.input_gradient[...] = input_gradient
