"""The `shadows` feature."""

from typing import Annotated

import numpy as np

from qtlc.components.features.pauli_estimation import (
    compute_local_expectations,
    count_state_qubits,
    measure_local_strings,
)
from qtlc.ir.base.arguments import Flag, make_integer_type
from qtlc.ir.base.component import Arrays, NumpyCall, Shape, ValueRange, describe_shape
from qtlc.ir.base.feature import Feature
from qtlc.ir.matrix_product import infer_matrix_product_layout

MAX_SHADOW_COPIES = 10**7


class Shadows(Feature):
    """Estimates each Pauli string within `locality` neighbouring qubits from [classical shadows](quantum-data.md).

    Each qubit of each of `copies` copies of the state is measured in a random basis. `copies=none` gives the exact
    expectations. `average=true` averages each string along the chain, so that the features are the same at any length.
    """

    word = "shadows"
    is_fitted = False
    accepts_states = True
    seconds_per_sample = 0.03

    copies: Annotated[int, make_integer_type(1, MAX_SHADOW_COPIES)] | None = 1000
    locality: Annotated[int, make_integer_type(1, 6)] = 2
    average: Flag = False

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        """Whether it draws measurements. Each seed draws its own, so that verdicts include their variance."""
        return self.copies is not None

    def output_shape(self, shape: Shape) -> Shape:
        if shape is None or shape[0] is None:
            return (3 * 4 ** (self.locality - 1) if self.average else None,)
        is_vector = len(shape) == 1 and shape[0] > 1 and shape[0].bit_count() == 1
        if not is_vector and infer_matrix_product_layout(shape) is None:
            message = f"`shadows` reads quantum states, and is given {describe_shape(shape)} numbers"
            self.raise_error(message, "give it vectors of 2^n complex amplitudes, or matrix-product states")
        qubit_count = count_state_qubits(shape)
        if qubit_count < self.locality:
            message = f"`locality` is {self.locality}, and these states have only {qubit_count} qubits"
            self.raise_error(message, "lower `locality`")
        is_inside = _mask_strings_inside_chain(qubit_count, self.locality)
        return (is_inside[0].size if self.average else int(is_inside.sum()),)

    def in_numpy(self) -> NumpyCall:
        return NumpyCall(estimate_shadow_features, copies=self.copies, locality=self.locality, average=self.average)

    def infer_output_range(self, input_range: ValueRange) -> ValueRange:
        return (-1.0, 1.0)


def estimate_shadow_features(
    states: np.ndarray, arrays: Arrays, copies: int | None, locality: int, average: bool
) -> np.ndarray:
    """Return the local Pauli expectations of each of `states`, as an array of shape (states, features).

    An estimate is the mean over the copies that measured its string, or 0 if none did. That has a lower variance than
    inverting the measurement channel, which divides by the expected number of such copies.
    """
    is_inside = _mask_strings_inside_chain(count_state_qubits(states.shape[1:]), locality)
    rows = []
    for state in states:
        if copies is None:
            sums = compute_local_expectations(state, locality)
            counts = is_inside
        else:
            sums, counts = measure_local_strings(state, locality, copies, int(arrays.get("seed", 0)))
        if average:
            rows.append((sums.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)).ravel())
        else:
            rows.append((sums / np.maximum(counts, 1))[is_inside])
    return np.array(rows, np.float32)


def _mask_strings_inside_chain(qubit_count: int, locality: int) -> np.ndarray:
    """Return whether each string ends within the chain, in a table of shape (qubits, 3, 4^(locality − 1))."""
    overrun_counts = np.maximum(np.arange(qubit_count) + locality - qubit_count, 0)
    is_inside = np.arange(4 ** (locality - 1)) % 4 ** overrun_counts[:, None] == 0
    return np.repeat(is_inside[:, None], 3, axis=1)
