"""Builds the float64 function of a test case on the CPU executor or on the torch executor."""

import pytest
import torch

from qtlc.engine import NativeCircuit

EXACT_LOWERINGS = ("pauli", "state", "rotations", "unitary", "heisenberg")
CHANNEL_KINDS = ("depolarizing", "amplitude_damping", "dephasing", "bit_flip")


def create_native_circuit(case, lowering=None, **options):
    return NativeCircuit(case.circuit, torch.float64, lowering=lowering, **options)


def create_torch_function(case, lowering, **options):
    """Return a function that runs `case` with the torch executor, by making CPU tensors report another device."""
    circuit = create_native_circuit(case, lowering, **options)

    def run_circuit(weights, inputs):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.Tensor, "is_cpu", False)
            return circuit(weights, inputs)

    return run_circuit
