"""The engine against values and gradients that PennyLane computed."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from qtlc import elaborate
from qtlc.engine import NativeCircuit

ROOT = Path(__file__).parents[2]
CASES = json.loads((ROOT / "tests/fixtures/reference-values.json").read_text())


@pytest.mark.parametrize("lowering", [None, "pauli", "state", "rotations"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-4)])
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['model']}{list(case['arguments'].values())}")
def test_outputs_and_gradients_match_pennylane(case, dtype, tolerance, lowering):
    circuit = elaborate.load(ROOT / "specs/circuits.qtl").model(case["model"], **case["arguments"]).circuit
    weights, inputs = (torch.tensor(case[name], dtype=dtype, requires_grad=True) for name in ("weights", "inputs"))
    outputs = NativeCircuit(circuit, dtype, lowering=lowering)(weights, inputs)
    outputs.square().sum().backward()
    assert outputs.dtype == dtype
    np.testing.assert_allclose(outputs.detach(), case["outputs"], rtol=0, atol=tolerance)
    np.testing.assert_allclose(weights.grad, case["sum_of_squares_by_weights"], rtol=0, atol=tolerance)
    np.testing.assert_allclose(inputs.grad, case["sum_of_squares_by_inputs"], rtol=0, atol=tolerance)
