"""Validates input and weight vectors, and substitutes them into a circuit."""

from collections import deque
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from qtlc.diagnostics import UserError
from qtlc.ir.angles import Angle, Input, Variable, Weight
from qtlc.ir.circuit import Circuit
from qtlc.ir.preparation import compute_preparation_angles, decompose_preparation


def validate_weight_vector(circuit: Circuit, weights: ArrayLike) -> np.ndarray:
    """Convert `weights` to a float64 array of shape (num_weights,), or raise `UserError` if they are invalid."""
    return _validate_vector(weights, "weights", circuit.num_weights, np.float64)


def validate_input_vector(circuit: Circuit, inputs: ArrayLike) -> np.ndarray:
    """Convert one sample's `inputs` to a float64 vector, or to a complex128 vector for `encode state`.

    The vector may be shorter than `num_inputs` if the circuit pads its amplitudes.

    Raises:
        UserError: If the length is wrong, a value is not finite, all amplitudes are zero, or a basis input is not 0 or
            1.
    """
    circuit.reject_matrix_product("`inputs=`", "run the model in qtlc")
    is_complex = circuit.amplitudes is not None and circuit.amplitudes.is_complex
    is_padded = circuit.pads_inputs and np.ndim(inputs)
    count = min(circuit.num_inputs, np.shape(inputs)[-1]) if is_padded else circuit.num_inputs
    vector = _validate_vector(inputs, "inputs", count, np.complex128 if is_complex else np.float64)
    if circuit.amplitudes and not vector.any():
        raise UserError("an input is all zeros, which is not a quantum state")
    if not np.isin(vector[list(circuit.bit_inputs)], (0, 1)).all():
        raise UserError("`encode basis` takes inputs that are 0 or 1")
    return vector


def bind_values(circuit: Circuit, weights: ArrayLike | None, inputs: ArrayLike | None) -> Circuit:
    """Return `circuit` with `weights` and `inputs` replaced by constants. An argument that is None stays symbolic.

    Binding the inputs of an amplitude encoding replaces it with the gates that prepare that state.

    Raises:
        UserError: If a vector is invalid, or an angle is undefined at these values.
    """
    values: dict[type, np.ndarray] = {}
    if weights is not None:
        values[Weight] = validate_weight_vector(circuit, weights)
        circuit = replace(circuit, weights=())
    if inputs is not None:
        values[Input] = validate_input_vector(circuit, inputs)
        if circuit.amplitudes:
            values[Input] = compute_amplitude_angles(circuit, values[Input])
            circuit = decompose_preparation(circuit)
        circuit = replace(circuit, num_inputs=0, bit_inputs=())

    def get_value(variable: Variable) -> Angle:
        return float(values[type(variable)][variable.index]) if type(variable) in values else variable

    try:
        circuit = replace(
            circuit, operations=tuple(operation.substitute_variables(get_value) for operation in circuit.operations)
        )
        deque(circuit.iter_gates(), maxlen=0)  # evaluate the angles inside blocks too
    except (ArithmeticError, ValueError, TypeError) as error:
        raise UserError(f"an angle of the circuit has no value at these inputs and weights: {error}") from error
    return circuit


def _validate_vector(values: ArrayLike, description: str, length: int, dtype: type) -> np.ndarray:
    """Convert `values` to a finite vector of `length` and `dtype`. Errors call the values `description`."""
    # `tolist` also converts a tensor that requires gradients.
    vector = np.array(values.tolist() if hasattr(values, "tolist") else values)
    if vector.shape != (length,):
        raise UserError(f"the circuit takes a list of {length} {description}, and was given shape {vector.shape}")
    if not np.can_cast(vector.dtype, dtype) or not np.isfinite(vector).all():
        expected = "finite real numbers" if dtype is np.float64 else "finite numbers"
        raise UserError(f"the circuit's {description} must be {expected}")
    return vector.astype(dtype)


def compute_amplitude_angles(circuit: Circuit, inputs: np.ndarray) -> np.ndarray:
    """Return the rotation angles that prepare the amplitudes `inputs`, padded with zeros."""
    assert circuit.amplitudes is not None
    state = np.pad(inputs, (0, 2 ** len(circuit.amplitudes.qubits) - len(inputs)))
    return compute_preparation_angles(state[np.newaxis], circuit.amplitudes.is_complex, np)[0]
