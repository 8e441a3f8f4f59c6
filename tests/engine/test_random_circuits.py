"""Every lowering on the CPU executor and the torch executor, against the reference simulator on random specs.

`test_gpu_kernels` runs the same comparison for the Triton executor.
"""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from qtlc.engine.cpu import tape_function
from qtlc.ir.devices import Channel
from qtlc.ir.gates import GATES
from tests.engine.functions import CHANNEL_KINDS, EXACT_LOWERINGS, create_native_circuit, create_torch_function
from tests.engine.reference_simulator import assert_matches_expected, compute_reference, compute_value_and_gradients
from tests.strategies import create_case, generate_cases, generate_specs


@pytest.mark.parametrize("name", GATES)
def test_every_gate_matches_reference_with_weight_input_and_constant_angles(name):
    gate = GATES[name]
    wires = ", ".join("201"[: gate.num_wires])
    calls = [
        f"{name}({', '.join(angles[: gate.num_angles])}) {wires}" if gate.num_angles else f"{name} {wires}"
        for angles in (["t[0]", "t[1]", "0.7"], ["input[0]", "2 * t[2] + 1", "-input[1]"])
    ]
    body = "".join(f"apply u3, on=each; {call}; " for call in calls)
    case = create_case(f"model random {{ qubits 3; encode angle(ry); weights t[3]; {body}measure paulis(2) }}", batch=1)
    expected = compute_reference(case)
    for lowering in EXACT_LOWERINGS:
        assert_matches_expected(create_native_circuit(case, lowering), expected, case)


@settings(max_examples=30)
@given(generate_cases(max_qubits=5))
def test_every_lowering_matches_reference_on_cpu_and_torch_executors(case):
    expected = compute_reference(case)
    for lowering in EXACT_LOWERINGS:
        for function in create_native_circuit(case, lowering), create_torch_function(case, lowering):
            assert_matches_expected(function, expected, case)


@settings(max_examples=16)
@given(generate_specs(max_qubits=8, fixed=False), st.sampled_from([16, 32, 64]), st.sampled_from([1, 2, 19]))
def test_cpu_executor_matches_torch_for_every_vector_width_and_batch_size(text, vector_bytes, batch_size):
    """A small batch puts bits of the state in the lane index, and an odd batch leaves a tile partly empty."""
    case = create_case(text, batch=batch_size)
    expected = compute_value_and_gradients(create_torch_function(case, "state"), case.weights, case.inputs)
    lowerings = ("state", "rotations", "unitary") if case.circuit.amplitudes else EXACT_LOWERINGS
    vector_dtype = np.dtype([("lanes", np.float64, (vector_bytes // 8,))])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tape_function, "get_vector_dtype", lambda _: vector_dtype)
        for lowering in lowerings:
            assert_matches_expected(create_native_circuit(case, lowering), expected, case)


@settings(max_examples=30)
@given(generate_cases(max_qubits=4, batch=1), st.data())
def test_noise_and_readout_error_match_reference(case, data):
    gate_names = st.sampled_from(sorted({gate.name for gate in case.circuit.iter_gates()}))
    channels = st.builds(Channel, gate_names, st.sampled_from(CHANNEL_KINDS), st.sampled_from([0.13, 0.5, 1.0]))
    options = {"noise": tuple(data.draw(st.lists(channels, min_size=1, max_size=4))), "readout": 0.07}
    expected = compute_reference(case, **options)
    for function in (
        create_native_circuit(case, "pauli", **options),
        create_native_circuit(case, "heisenberg", **options),
        create_torch_function(case, "heisenberg", **options),
    ):
        assert_matches_expected(function, expected, case)


@settings(max_examples=20)
@given(generate_cases(max_qubits=6, batch=3), st.floats(0, 1), st.booleans())
def test_frozen_prefix_and_suffix_compose_to_the_circuit(case, frozen_fraction, uses_cpu_executor):
    is_frozen = np.arange(case.circuit.num_weights) < frozen_fraction * case.circuit.num_weights
    expected, expected_vjp = create_native_circuit(case).compute_vjp(case.weights, case.inputs, False)
    expected_gradient = expected_vjp(expected)[0]
    frozen_weights = torch.tensor(np.where(is_frozen, case.weights, np.nan))
    for lowering in EXACT_LOWERINGS:
        circuit = create_native_circuit(case, lowering)
        split = circuit.split_frozen_prefix(tuple(is_frozen))
        if split is None:
            continue
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.Tensor, "is_cpu", uses_cpu_executor)
            cached = circuit.run_prefix(split, frozen_weights, torch.tensor(case.inputs))
            assert cached.shape == (3, split.cached_width)
            outputs = circuit.run_suffix(split, torch.tensor(case.weights), cached)
            np.testing.assert_allclose(outputs, expected, atol=1e-9)
        outputs, vjp_function = circuit.get_suffix_pullback(split)(case.weights, cached.numpy(), False)
        np.testing.assert_allclose(outputs, expected, atol=1e-9)
        np.testing.assert_allclose(vjp_function(expected)[0][~is_frozen], expected_gradient[~is_frozen], atol=1e-9)
