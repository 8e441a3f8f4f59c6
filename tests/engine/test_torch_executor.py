"""The torch executor copies nothing from the host after its first call, and ignores autocast."""

import pytest
import torch
from torch.overrides import TorchFunctionMode

from qtlc.engine import NativeCircuit, Truncation
from tests.strategies import create_case

CIRCUIT = """model random {
  qubits 4; encode angle(ry); weights t[2]; rx(t[0] * t[1]) 0; ry(t[0] * input[1]) 1
  apply su4, on=brick(closed=false); measure Z(live), probs([0, 1])
}"""
Tensor = torch.Tensor
HOST_COPIES = {torch.tensor, torch.as_tensor, Tensor.new_tensor, Tensor.cpu, Tensor.item, Tensor.numpy, Tensor.__bool__}


class ForbidHostCopies(TorchFunctionMode):
    def __torch_function__(self, function, _, arguments=(), options=None):
        assert function not in HOST_COPIES
        if function in (Tensor.__getitem__, Tensor.__setitem__):
            indices = arguments[1] if isinstance(arguments[1], tuple) else arguments[1:2]
            assert all(isinstance(index, Tensor | slice | int | None) or index is ... for index in indices)
        return function(*arguments, **options or {})


@pytest.mark.parametrize("lowering", ["pauli", "state", "rotations", "unitary", "heisenberg", Truncation(4)])
def test_later_calls_copy_nothing_and_ignore_autocast(lowering, monkeypatch):
    """The first call is in inference mode, whose tensors autograd cannot save."""
    monkeypatch.setattr(Tensor, "is_cpu", False)
    case = create_case(CIRCUIT)
    engine = NativeCircuit(case.circuit, readout=0.1, lowering=lowering)
    weights = torch.tensor(case.weights).float().requires_grad_()
    inputs = torch.tensor(case.inputs).float()
    with torch.inference_mode():
        expected = engine(weights, inputs)
    with ForbidHostCopies(), torch.autocast("cpu", torch.bfloat16):
        actual = engine(weights, inputs)
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-6)
    assert torch.autograd.grad(actual.sum(), weights)[0].any()
