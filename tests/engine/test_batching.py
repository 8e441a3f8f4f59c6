"""Batch tables, cache blocking and threads: their results match the reference simulator."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from qtlc import elaborate
from qtlc.engine import NativeCircuit, estimate_circuit_cost
from qtlc.engine.cpu import tape_function
from qtlc.engine.cpu.codegen import cache_blocking
from qtlc.engine.cpu.kernels.simd import get_vector_dtype
from qtlc.engine.planning import planner
from qtlc.engine.threads import limit_threads
from qtlc.ir.devices import Channel
from tests.engine.functions import EXACT_LOWERINGS, create_native_circuit
from tests.engine.reference_simulator import (
    assert_matches_expected,
    compute_reference,
    compute_value_and_gradients,
    simulate,
)
from tests.strategies import create_case, generate_specs

SPEC = elaborate.load(Path(__file__).parents[2] / "benchmarks/families.qtl")
NOISE = (Channel("cx", "depolarizing", 0.01),)
DERIVED_ANGLE_SPEC = """model random {
  qubits 2; weights t[2]; encode angle(ry)
  rx(t[0] * input[0] + t[1]) 0; cx 0, 1; ry(sin(t[0] * t[1])) 1; rx(input[1] * input[1] / (2 + cos(t[1]))) 1
  measure Z(live)
}"""
LAYERED_SPEC = "model random { qubits %d; encode angle(ry); strongly_entangling %d; measure Z(live), probs([0, 2]) }"


@pytest.mark.parametrize(
    ("model", "noise", "batch_size", "lowering"),
    [
        ("entangling(6, 40)", (), 32, "rotations"),
        ("entangling(6, 40)", (), 1024, "unitary"),
        ("entangling(5, 30)", (), 4096, "unitary"),
        ("entangling(3, 8)", (), 256, "unitary"),
        ("entangling(8, 8)", (), 4096, "unitary"),
        ("entangling(8, 20, true)", (), 4096, "unitary"),
        ("reuploading(6, 10)", (), 1024, "rotations"),
        ("entangling(8, 2)", NOISE, 1, "pauli"),
        ("entangling(8, 4)", NOISE, 1024, "heisenberg"),
        ("entangling(10, 8)", NOISE, 32, "heisenberg"),
    ],
)
def test_selected_lowering_depends_on_batch_size(model, noise, batch_size, lowering):
    assert estimate_circuit_cost(SPEC.evaluate_model_expression(model).circuit, noise, batch_size).lowering == lowering


def test_selected_plan_does_not_depend_on_earlier_batch_sizes():
    circuit = SPEC.evaluate_model_expression("entangling(6, 3)").circuit

    def estimate_in_order(batch_sizes):
        planner._get_planner.cache_clear()
        return {batch_size: estimate_circuit_cost(circuit, NOISE, batch_size) for batch_size in batch_sizes}

    estimates = estimate_in_order([1, 4, 32, 256, 4096])
    assert estimates == estimate_in_order(reversed(estimates))
    assert len({estimate.lowering for estimate in estimates.values()}) == 2


@pytest.mark.parametrize("kind", ["depolarizing", "amplitude_damping", "dephasing"])
@pytest.mark.parametrize("probability", [0.02, 0.3, 1.0])
def test_float32_gradients_stay_accurate_when_deep_noise_is_inverted(kind, probability, monkeypatch):
    monkeypatch.setattr("qtlc.engine.cpu.codegen.state_tape._MAX_SAVED_STATES_BYTES", 0)
    case = create_case(LAYERED_SPEC % (5, 12), batch=1)
    noise = (Channel("cx", kind, probability),)
    circuit = NativeCircuit(case.circuit, noise=noise, lowering="heisenberg")
    actual = compute_value_and_gradients(circuit, case.weights, case.inputs)
    for actual_array, expected_array in zip(actual, compute_reference(case, noise), strict=True):
        np.testing.assert_allclose(actual_array, expected_array, atol=2e-5 * max(1e-2, np.abs(expected_array).max()))


@pytest.mark.parametrize("lowering", ["unitary", "heisenberg"])
def test_cached_table_is_recomputed_when_weights_change(lowering):
    case = create_case(LAYERED_SPEC % (3, 2))
    engine = NativeCircuit(case.circuit, torch.float64, lowering=lowering)
    inputs = torch.tensor(case.inputs)
    weights = torch.tensor(case.weights)
    for change in 0, 0, 1:
        weights += change
        np.testing.assert_allclose(engine(weights, inputs), simulate(case.circuit, weights, inputs), atol=1e-9)


@settings(max_examples=25)
@given(generate_specs(max_qubits=7, fixed=False), st.sampled_from([2, 4, 16]), st.sampled_from([1, 3, 9]))
def test_cache_blocking_matches_reference(text, block_size, batch_size):
    case = create_case(text, batch=batch_size)
    expected = compute_reference(case)
    block_bytes = block_size * get_vector_dtype(np.dtype(np.float64)).itemsize
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cache_blocking, "BLOCK_BYTES", block_bytes)
        patch.setattr(cache_blocking, "MIN_BLOCKED_BYTES", 2 * block_bytes)
        for lowering in "rotations", "state":
            assert_matches_expected(create_native_circuit(case, lowering), expected, case)


@pytest.fixture(scope="module")
def large_batch():
    """A case of 150 samples, and its reference outputs and gradients."""
    case = create_case(LAYERED_SPEC % (4, 2), batch=150)
    return case, compute_reference(case)


@pytest.mark.parametrize("lowering", EXACT_LOWERINGS)
@pytest.mark.parametrize("max_saved_bytes", [0, 1 << 30])
def test_results_are_bit_identical_for_any_thread_count(lowering, max_saved_bytes, large_batch, monkeypatch):
    monkeypatch.setattr(tape_function, "MIN_CHUNK_COST", 1)
    monkeypatch.setattr(tape_function, "_MIN_CHUNK_SETUP_RATIO", 0)
    monkeypatch.setattr(tape_function, "_RECOMPUTED_BYTES", 0)
    monkeypatch.setattr(tape_function, "MAX_SAVED_BYTES", max_saved_bytes)
    case, expected = large_batch
    circuit = NativeCircuit(case.circuit, lowering=lowering)
    results = []
    for thread_count in 1, 2, 3, 7:
        with limit_threads(thread_count):
            results.append(compute_value_and_gradients(circuit, case.weights, case.inputs))
    for result in results[1:]:
        assert all(map(np.array_equal, results[0], result, strict=True))
    for actual_array, expected_array in zip(results[0], expected, strict=True):
        np.testing.assert_allclose(actual_array, expected_array, atol=1e-5 * np.abs(expected_array).max())


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 7e-8), (torch.float64, 5e-16)])
def test_sine_and_cosine_are_accurate_for_any_angle_magnitude(dtype, tolerance):
    circuit = create_case('model random { qubits 1; encode angle(ry); measure "X0", "Z0" }').circuit
    generator = np.random.default_rng(0)
    angles = np.concatenate(
        [np.arange(-9, 9) * np.pi / 2, generator.normal(size=999) * 10 ** generator.uniform(-9, 20, 999)]
    )
    angles = torch.tensor(angles, dtype=dtype)[:, None]
    outputs = NativeCircuit(circuit, dtype, lowering="pauli")(torch.zeros(0, dtype=dtype), angles)
    float64_angles = angles.double().numpy()
    np.testing.assert_allclose(
        outputs, np.hstack([np.sin(float64_angles), np.cos(float64_angles)]), rtol=tolerance, atol=1e-24
    )


def test_derived_angles_match_reference_across_blocks_of_samples():
    case = create_case(DERIVED_ANGLE_SPEC, batch=35)
    assert_matches_expected(create_native_circuit(case), compute_reference(case), case)
