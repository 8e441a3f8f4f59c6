"""Shifted outputs from one linearization equal those of running each shifted circuit."""

import numpy as np
import pytest

from qtlc.analysis.variables import AngleSlot
from qtlc.engine import ArrayCircuit
from qtlc.engine.linearization import AngleShift, LinearizedPlans, can_linearize
from qtlc.ir.devices import Channel
from tests.model_helpers import parse_model

DTYPE = np.dtype(np.float64)
# No weight or input is used twice. The last rotation is outside the light cone, and `crx` has two frequencies.
BODY = """qubits 5; encode angle(ry); weights w[12]
for q in 0..3 { rx(w[q]) q }; cx 0, 1; crx(w[4]) 2, 3; rzz(w[5]) 1, 2; u3(w[6], w[7], w[8]) 1
cry(w[9]) 3, 1; rxx(w[10]) 0, 1; ry(w[11]) 4
"""


def create_circuits(noise=(), body=BODY):
    endings = ("measure probs([0, 1])", "h 1; measure probs([1])")
    return [ArrayCircuit(parse_model(f"{body}\n{ending}").circuit, DTYPE, noise, "pauli") for ending in endings]


@pytest.mark.parametrize("noise", [(), (Channel("cx", "amplitude_damping", 0.2), Channel("rzz", "depolarizing", 0.1))])
@pytest.mark.parametrize("per_sample", [False, True])
def test_linearized_outputs_equal_direct_evaluation(noise, per_sample, monkeypatch):
    monkeypatch.setattr("qtlc.engine.linearization._MAX_JACOBIAN_SIZE", 1)  # one sample in each chunk
    rng = np.random.default_rng(0)
    weights = rng.uniform(0, 6, 12)
    inputs = rng.uniform(0, 6, (3, 5))
    circuits = create_circuits(noise)
    runners = [circuit.get_runner(3) for circuit in circuits]
    assert all(map(can_linearize, runners))
    plans = LinearizedPlans([runner.plan for runner in runners], DTYPE)
    columns = range(5 if per_sample else 12)
    shifts = [AngleShift(AngleSlot(per_sample, column), offset) for column in columns for offset in (1.5, -4.7)]

    for circuit, actual in zip(circuits, plans.compute_shifted_outputs(weights, inputs, shifts), strict=True):
        for (slot, offset), outputs in zip(shifts, actual, strict=True):
            change = offset * np.eye(len(columns))[slot.column]
            arguments = (weights, inputs + change) if per_sample else (weights + change, inputs)
            np.testing.assert_allclose(outputs, circuit.compute_outputs(*arguments), atol=1e-12)


def test_angle_in_two_matrices_is_not_linearized():
    circuit, _ = create_circuits(body=f"{BODY}\ncrx(w[4]) 2, 0")
    assert not can_linearize(circuit.get_runner(3))
