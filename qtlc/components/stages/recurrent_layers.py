"""The `rnn`, `lstm` and `gru` stages, which have the equations, array names and initialisation of torch's modules."""

from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np

from qtlc.components.activations import sigmoid
from qtlc.components.stages.recurrence import get_sequence_shape
from qtlc.ir.base.arguments import Size
from qtlc.ir.base.component import Arrays, NumpyCall, Shape, Tensor, ValueRange
from qtlc.ir.base.stage import FusedRecurrentLayers, Stage, WeightShapes

_MAX_LAYER_COUNT = 100

CellFunction = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Maps the gates' sums over the inputs and over the last output, and the last state, to the next output and state.

The sums have shape (gates, samples, width), and the other arrays (samples, width).
"""


def advance_rnn(input_sums: np.ndarray, hidden_sums: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the next output and state of an Elman cell, which are equal."""
    state = np.tanh(input_sums[0] + hidden_sums[0])
    return state, state


def advance_lstm(input_sums: np.ndarray, hidden_sums: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the next output and cell state of an LSTM cell."""
    input_gate, forget_gate, candidate, output_gate = input_sums + hidden_sums
    state = sigmoid(forget_gate) * state + sigmoid(input_gate) * np.tanh(candidate)
    return sigmoid(output_gate) * np.tanh(state), state


def advance_gru(input_sums: np.ndarray, hidden_sums: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the next output and state of a GRU cell, which are equal."""
    reset_gate, update_gate = sigmoid(input_sums[:2] + hidden_sums[:2])
    candidate = np.tanh(input_sums[2] + reset_gate * hidden_sums[2])
    state = candidate + update_gate * (state - candidate)
    return state, state


class RecurrentLayers(Stage):
    """A stack of `layers` recurrent layers of `width` units. Its output is the top layer's at the last time step.

    Attributes:
        gate_count: The number of affine maps in a cell, whose matrices are stacked in each weight array.
        torch_function_name: The function in `torch` that its torch module calls.
    """

    has_weights = True
    reads_sequences = True
    gate_count: ClassVar[int]
    torch_function_name: ClassVar[str]

    width: Size
    layers: Size = 1

    def validate_arguments(self) -> None:
        if self.layers > _MAX_LAYER_COUNT:
            self.raise_error(f"`layers={self.layers}` exceeds the limit of {_MAX_LAYER_COUNT}", "use fewer layers")

    def output_shape(self, shape: Shape) -> Shape:
        get_sequence_shape(self, shape)
        return (self.width,)

    def weight_shapes(self, shape: Shape) -> WeightShapes:
        _, input_count = get_sequence_shape(self, shape)
        row_count = self.gate_count * self.width
        shapes: WeightShapes = {}
        for layer_index in range(self.layers):
            shapes[f"weight_ih_l{layer_index}"] = (row_count, self.width if layer_index else input_count)
            shapes[f"weight_hh_l{layer_index}"] = (row_count, self.width)
            shapes[f"bias_ih_l{layer_index}"] = (row_count,)
            shapes[f"bias_hh_l{layer_index}"] = (row_count,)
        return shapes

    def initialize_weights(self, shapes: WeightShapes, rng: np.random.Generator) -> Arrays:
        bound = self.width**-0.5
        return {name: rng.uniform(-bound, bound, shape) for name, shape in shapes.items()}

    def forward(self, batch: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
        import torch

        tensors = [weights[name] for name in self.weight_shapes(None)]
        zeros = batch.new_zeros(self.layers, len(batch), self.width)
        initial_state = (zeros, zeros) if isinstance(self, Lstm) else zeros
        function = getattr(torch, self.torch_function_name)
        # With no dropout, `train` only makes cuDNN save what its backward pass reads.
        options = {"dropout": 0.0, "train": torch.is_grad_enabled(), "bidirectional": False, "batch_first": True}
        return function(batch, initial_state, tensors, has_biases=True, num_layers=self.layers, **options)[1][-1]

    def to_fused(self) -> FusedRecurrentLayers:
        return FusedRecurrentLayers(self.word, self.gate_count, self.layers)

    def infer_output_range(self, input_range: ValueRange) -> ValueRange:
        return -1.0, 1.0

    def get_signature(self) -> str:
        return f"`{self.word} {self.width}, layers={self.layers}`"


class Rnn(RecurrentLayers):
    """`torch.nn.RNN` with tanh: `layers` recurrent layers of `width` units, which start from zero states. It reads
    sequences, and outputs the top layer's `width` values at the last time step.
    """

    word = "rnn"
    gate_count = 1
    torch_function_name = "rnn_tanh"

    def in_numpy(self) -> NumpyCall:
        return NumpyCall(apply_recurrent_layers, advance_cell=advance_rnn, layer_count=self.layers)


class Lstm(RecurrentLayers):
    """`torch.nn.LSTM`: `layers` long short-term memory layers of `width` units, which start from zero states. It reads
    sequences, and outputs the top layer's `width` values at the last time step.
    """

    word = "lstm"
    gate_count = 4
    torch_function_name = "lstm"

    def in_numpy(self) -> NumpyCall:
        return NumpyCall(apply_recurrent_layers, advance_cell=advance_lstm, layer_count=self.layers)


class Gru(RecurrentLayers):
    """`torch.nn.GRU`: `layers` gated recurrent layers of `width` units, which start from zero states. It reads
    sequences, and outputs the top layer's `width` values at the last time step.
    """

    word = "gru"
    gate_count = 3
    torch_function_name = "gru"

    def in_numpy(self) -> NumpyCall:
        return NumpyCall(apply_recurrent_layers, advance_cell=advance_gru, layer_count=self.layers)


def apply_recurrent_layers(
    sequences: np.ndarray, weights: Arrays, advance_cell: CellFunction, layer_count: int = 1
) -> np.ndarray:
    """Return the last output of `layer_count` layers of `advance_cell`, for (samples, time steps, columns) inputs."""
    width = weights["weight_hh_l0"].shape[1]

    def bind_affine_map(name: str) -> Callable[[np.ndarray], np.ndarray]:
        matrix = weights[f"weight_{name}"]
        matrices = matrix.reshape(-1, width, matrix.shape[1]).transpose(0, 2, 1).astype(sequences.dtype, order="C")
        biases = weights[f"bias_{name}"].reshape(-1, 1, width).astype(sequences.dtype)
        return lambda values: values @ matrices + biases

    layers = [(bind_affine_map(f"ih_l{index}"), bind_affine_map(f"hh_l{index}")) for index in range(layer_count)]
    outputs = [np.zeros((len(sequences), width), sequences.dtype)] * layer_count
    states = list(outputs)
    for values in np.moveaxis(sequences, 1, 0):
        for index, (input_map, hidden_map) in enumerate(layers):
            outputs[index], states[index] = advance_cell(input_map(values), hidden_map(outputs[index]), states[index])
            values = outputs[index]
    return outputs[-1]
