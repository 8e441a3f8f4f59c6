"""Evaluates imported circuits with the reference simulator, for comparison with their SDKs."""

from functools import cache, partial

import numpy as np
import torch

from qtlc.ir.angles import evaluate_angle
from tests.engine import reference_simulator


@cache
def build_gate_matrix(name, angles):
    return reference_simulator.build_gate_matrix(name, torch.tensor(angles, dtype=torch.float64)).numpy()


def compute_state(circuit, weights):
    """Return the final state of a circuit without inputs or measurements. Qubit 0 is the most significant bit."""
    state = np.zeros([2] * circuit.num_qubits, dtype=complex)
    state.flat[0] = 1
    for gate in circuit.iter_gates():
        angles = [evaluate_angle(angle, lambda weight: weights[weight.index]) for angle in gate.angles]
        matrix = build_gate_matrix(gate.name, tuple(angles))
        leading_axes = range(len(gate.wires))
        rows = np.moveaxis(state, gate.wires, leading_axes).reshape(len(matrix), -1)
        state = np.moveaxis((matrix @ rows).reshape(state.shape), leading_axes, gate.wires)
    return state.ravel()


def simulate_sample(circuit, weights, sample):
    return reference_simulator.simulate(circuit, weights, sample[None])[0]


def compute_outputs_and_gradients(function, weights, sample):
    arguments = [torch.tensor(array, requires_grad=True) for array in (weights, sample)]
    outputs = function(*arguments)
    loss = (outputs * torch.arange(1, 1 + len(outputs)).sin()).sum() + 0 * sum(array.sum() for array in arguments)
    return outputs.detach(), *torch.autograd.grad(loss, arguments)


def draw_arguments(circuit, seed):
    rng = np.random.default_rng(seed)
    return rng.uniform(-7, 7, circuit.num_weights), rng.uniform(-3, 3, circuit.num_inputs)


def assert_matches_function(circuit, function, seed=0):
    """Assert that `circuit` has the outputs and gradients of the torch `function(weights, sample)` to 1e-9."""
    arguments = draw_arguments(circuit, seed)
    actual = compute_outputs_and_gradients(partial(simulate_sample, circuit), *arguments)
    torch.testing.assert_close(actual, compute_outputs_and_gradients(function, *arguments), atol=1e-9, rtol=0)


def assert_matches_numerical_function(circuit, function, seed=0):
    """Assert the same for a NumPy `function`, by a sixth-order finite difference along a random direction."""
    weights, sample = draw_arguments(circuit, seed)
    weight_direction, sample_direction = (vector / 7 for vector in draw_arguments(circuit, seed + 1))
    outputs, grad_weights, grad_sample = compute_outputs_and_gradients(
        partial(simulate_sample, circuit), weights, sample
    )
    np.testing.assert_allclose(outputs, function(weights, sample), atol=1e-9, rtol=0)
    step = 1e-3
    derivative = 0
    for multiple, coefficient in (1, 3 / 4), (2, -3 / 20), (3, 1 / 60):
        for offset in (multiple * step, -multiple * step):
            shifted_outputs = function(weights + offset * weight_direction, sample + offset * sample_direction)
            derivative = derivative + np.sign(offset) * coefficient * np.asarray(shifted_outputs) / step
    expected = derivative @ torch.arange(1, 1 + len(outputs)).sin().double().numpy()
    actual = grad_weights.numpy() @ weight_direction + grad_sample.numpy() @ sample_direction
    np.testing.assert_allclose(actual, expected, atol=1e-9, rtol=0)
