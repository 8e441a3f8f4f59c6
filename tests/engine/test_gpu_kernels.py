"""The Triton executor against the reference simulator: on a GPU, or without one in Triton's interpreter."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings

from qtlc.engine import NativeCircuit, dispatch
from tests.engine.reference_simulator import assert_same_function, compute_value_and_gradients, simulate
from tests.strategies import create_case, generate_cases

triton = pytest.importorskip("triton")

from qtlc.engine.gpu import executor, program  # noqa: E402
from qtlc.engine.gpu.schedule import TileShape  # noqa: E402

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
runs_kernels = pytest.mark.skipif(
    not HAS_GPU and not triton.knobs.runtime.interpret, reason="test_kernels_pass_in_the_interpreter runs it"
)
LAYERED = "qubits 3; encode angle(ry); strongly_entangling 1; measure Z(live), X(0)"


def create_function(case, lowering, dtype=torch.float64):
    engine = NativeCircuit(case.circuit, dtype, lowering=lowering)

    def run_circuit(weights, inputs):
        with pytest.MonkeyPatch.context() as patch:
            if not HAS_GPU:
                patch.setattr(torch.Tensor, "is_cpu", False)
                patch.setattr(dispatch, "select_executor", executor.TritonExecutor)
            return engine(weights.to(DEVICE), inputs.to(DEVICE)).cpu()

    return run_circuit


def create_case_from_body(body, batch=1):
    return create_case(f"model random {{ {body} }}", batch=batch)


@pytest.mark.skipif(HAS_GPU or triton.knobs.runtime.interpret, reason="the other tests run in this process")
def test_kernels_pass_in_the_interpreter():
    """Triton reads TRITON_INTERPRET when it is imported, so this needs a new process."""
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", __file__]
    result = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert result.returncode == 0 and " passed, 1 skipped" in result.stdout, result.stdout


@runs_kernels
@settings(max_examples=60 if HAS_GPU else 3)
@given(generate_cases(max_qubits=6 if HAS_GPU else 2, batch=3 if HAS_GPU else 1))
def test_random_circuits_match_the_reference(case):
    expected = compute_value_and_gradients(partial(simulate, case.circuit), case.weights, case.inputs)
    for lowering in ("rotations", "state", "unitary", "heisenberg")[: 4 if HAS_GPU else 1]:
        actual = compute_value_and_gradients(create_function(case, lowering), case.weights, case.inputs)
        for actual_array, expected_array in zip(actual, expected, strict=True):
            np.testing.assert_allclose(actual_array, expected_array, rtol=1e-9, atol=1e-9)


@runs_kernels
@pytest.mark.parametrize(
    ("body", "lowering"),
    [
        ("qubits 2; encode angle(rx); ry(0.3) 0; apply rxx, on=chain; measure state", "state"),
        ("qubits 2; encode angle(ry); h 0; cx 0, 1; apply rz; measure state", "rotations"),
        ("qubits 2; encode amplitude; apply ryy, on=chain; measure probs([1, 0]), Y(0)", "state"),
        ("qubits 2; encode amplitude; apply rx; cx 0, 1; measure probs([1]), Z(0)", "rotations"),
        ("qubits 1; encode angle(ry); apply rx; apply ry; measure Z(0)", "unitary"),
    ],
)
def test_states_distributions_and_tables_match_the_cpu_kernel(body, lowering):
    case = create_case_from_body(body)
    assert_same_function(create_function(case, lowering), NativeCircuit(case.circuit, torch.float64), case)


@runs_kernels
def test_a_state_of_several_tiles_matches_the_cpu_kernel(monkeypatch):
    """Two warps, and the float32 layout of 32 registers."""
    monkeypatch.setattr(program, "select_tile_shape", lambda *_: TileShape(11, 5, 4))
    case = create_case_from_body(
        "qubits 11; encode angle(ry); apply cx, on=ring; apply rx; apply cz, on=ring; measure X(3), Z(10), Y(0)"
    )
    expected = compute_value_and_gradients(NativeCircuit(case.circuit, torch.float64), case.weights, case.inputs)
    actual = compute_value_and_gradients(create_function(case, "rotations", torch.float32), case.weights, case.inputs)
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_array, expected_array, atol=1e-5)


@runs_kernels
def test_chunks_repeated_backward_passes_and_second_derivatives(monkeypatch):
    case = create_case_from_body("qubits 1; encode angle(ry); apply rx; measure Y(0)", batch=2)
    weights = torch.tensor(case.weights, requires_grad=True)
    inputs = torch.tensor(case.inputs, requires_grad=True)

    def compute_derivatives(function):
        value = function(weights, inputs).square().sum()
        first, second = (torch.autograd.grad(value, (weights, inputs), retain_graph=True) for _ in range(2))
        (differentiable,) = torch.autograd.grad(value, weights, create_graph=True)
        return first, second, torch.autograd.grad(differentiable.sum(), weights)

    expected = compute_derivatives(partial(simulate, case.circuit))
    torch.testing.assert_close(compute_derivatives(create_function(case, "rotations")), expected)
    monkeypatch.setattr(executor, "MAX_CHUNK_BYTES", 0)
    torch.testing.assert_close(compute_derivatives(create_function(case, "rotations")), expected)


@runs_kernels
def test_an_empty_batch_has_a_zero_gradient():
    case = create_case_from_body(LAYERED)
    weights = torch.tensor(case.weights, requires_grad=True)
    outputs = create_function(case, "rotations")(weights, torch.zeros(0, 3, dtype=torch.float64))
    assert outputs.shape == (0, 4) and not torch.autograd.grad(outputs.sum(), weights)[0].any()
