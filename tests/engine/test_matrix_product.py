"""Circuits on matrix-product states, against the same states as dense vectors."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import qtlc
from qtlc.data.matrix_product_states import MatrixProductStates
from qtlc.diagnostics import SpecError
from qtlc.engine import Truncation, estimate_circuit_cost
from qtlc.engine.planning.planner import lower_circuit
from qtlc.ir.circuit import list_gate_names
from qtlc.ir.devices import Channel
from qtlc.ir.matrix_product import MatrixProductLayout
from tests.engine.functions import CHANNEL_KINDS, create_native_circuit, create_torch_function
from tests.engine.reference_simulator import compute_value_and_gradients, simulate
from tests.matrix_product_helpers import contract_chain, draw_chain
from tests.strategies import create_case, generate_cases

TOLERANCE = 1e-10


def draw_state_cases(case, is_complex, max_bond=5, site_count=None):
    """Return `case` on two random states with ragged bonds: as vectors, and as matrix-product states."""
    rng = np.random.default_rng(case.seed)
    site_count = site_count or len(case.circuit.amplitudes.qubits)
    chains = [draw_chain(rng, rng.integers(1, max_bond + 1, site_count - 1), is_complex) for _ in range(2)]
    vectors = np.array([contract_chain(chain) for chain in chains])
    vectors = np.pad(vectors, [(0, 0), (0, case.circuit.num_inputs - vectors.shape[1])])
    samples = MatrixProductStates(chains).pack_samples(dtype=np.float64)
    circuit = case.circuit.bind_input_shape(samples.shape[1:])
    return replace(case, inputs=vectors), replace(case, circuit=circuit, inputs=samples.reshape(2, -1))


def evaluate_case(function, case):
    return compute_value_and_gradients(function, case.weights, case.inputs, needs_input_gradient=False)


def assert_results_equal(actual, expected):
    for name, actual_array, expected_array in zip(("outputs", "gradient"), actual, expected, strict=True):
        np.testing.assert_allclose(actual_array, expected_array, rtol=0, atol=TOLERANCE, err_msg=name)


def create_qcnn_case(qubit_count, level_count, closed="false"):
    levels = f"for i in 1..{level_count} {{ conv su4, on=brick(closed={closed}); pool zx }}"
    return create_case(f"model random {{ qubits {qubit_count}; encode state; {levels}; measure Z(live) }}", batch=1)


@settings(max_examples=20)
@given(generate_cases(max_qubits=6, encoders=("state",)), st.booleans())
def test_values_and_gradients_match_dense_states(case, is_complex):
    assume(len(case.circuit.amplitudes.qubits) > 1)
    dense, chain = draw_state_cases(case, is_complex)
    expected = evaluate_case(partial(simulate, dense.circuit), dense)
    for function in create_native_circuit(chain), create_torch_function(chain, None):
        assert_results_equal(evaluate_case(function, chain), expected)


@settings(max_examples=6)
@given(generate_cases(max_qubits=4, encoders=("state",)), st.booleans(), st.sampled_from(CHANNEL_KINDS))
def test_noisy_values_and_gradients_match_dense_states(case, is_complex, kind):
    assume(len(case.circuit.amplitudes.qubits) > 1)
    dense, chain = draw_state_cases(case, is_complex)
    options = {"noise": tuple(Channel(name, kind, 0.1) for name in list_gate_names([case.circuit])), "readout": 0.05}
    expected = evaluate_case(partial(simulate, dense.circuit, **options), dense)
    assert_results_equal(evaluate_case(create_native_circuit(chain, **options), chain), expected)


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("max_bond", [1, 6])
def test_qcnn_matches_dense_states_with_and_without_cached_prefix(is_complex, max_bond):
    dense, chain = draw_state_cases(create_qcnn_case(12, 2, closed="true"), is_complex, max_bond)
    expected = evaluate_case(create_native_circuit(dense), dense)
    circuit = create_native_circuit(chain)
    assert_results_equal(evaluate_case(circuit, chain), expected)

    is_frozen = np.arange(len(chain.weights)) < 17
    split = circuit.split_frozen_prefix(tuple(is_frozen))
    cached = replace(chain, inputs=circuit.compute_prefix(split, chain.weights, chain.inputs))
    outputs, gradient = evaluate_case(partial(circuit.run_suffix, split), cached)
    assert_results_equal((outputs, gradient[~is_frozen]), (expected[0], expected[1][~is_frozen]))


def test_padded_state_fills_the_last_qubits():
    case = create_case("model random { qubits 5; encode state(pad=true); conv su4; measure bloch(live) }")
    dense, chain = draw_state_cases(case, is_complex=True, site_count=3)
    expected = evaluate_case(partial(simulate, dense.circuit), dense)
    for lowering in None, Truncation(5):
        assert_results_equal(evaluate_case(create_native_circuit(chain, lowering), chain), expected)


@pytest.mark.parametrize("is_complex", [False, True])
def test_truncation_error_decreases_with_the_window(is_complex):
    dense, chain = draw_state_cases(create_qcnn_case(16, 3), is_complex, max_bond=3)
    expected = evaluate_case(create_native_circuit(dense), dense)
    errors = []
    for window in 2, 4:
        results = evaluate_case(create_native_circuit(chain, Truncation(window)), chain)
        errors.append([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(results, expected, strict=True)])
    assert np.all(np.less(errors[1], errors[0]))
    assert 0 < max(errors[1]) < 0.1
    assert lower_circuit(chain.circuit, only=Truncation(4)).plan.correlation_span > 5


def test_ghz_state_keeps_its_correlations_across_200_qubits():
    copy = np.zeros((2, 2, 2))
    copy[0, 0, 0] = copy[1, 1, 1] = 1
    samples = MatrixProductStates([[np.diag([1, 1j]), *[copy] * 198, np.eye(2)]]).pack_samples(dtype=np.float64)
    parity = " ".join(["Y0", *(f"X{qubit}" for qubit in range(1, 200))])
    case = create_case(
        f'model random {{ qubits 200; encode state; weights t; rz(t) 7; measure "Z0 Z199", Z(9), "{parity}" }}'
    )
    circuit = create_native_circuit(replace(case, circuit=case.circuit.bind_input_shape(samples.shape[1:])))
    outputs = circuit(torch.tensor([0.3], dtype=torch.float64), torch.from_numpy(samples).flatten(1))
    np.testing.assert_allclose(outputs[0], [1, 0, np.cos(0.3)], atol=TOLERANCE)


def estimate_qcnn_cost(qubit_count, level_count, bond_dimension):
    shape = MatrixProductLayout(qubit_count, bond_dimension).sample_shape
    return estimate_circuit_cost(create_qcnn_case(qubit_count, level_count).circuit.bind_input_shape(shape))


def test_cost_is_linear_in_the_chain_length():
    short, long = (estimate_qcnn_cost(qubit_count, 1, 4) for qubit_count in (40, 160))
    assert 3.5 < long.multiply_adds / short.multiply_adds < 5
    assert 3.5 < long.bytes / short.bytes < 5


def test_too_large_bond_dimension_is_rejected_with_a_fix(monkeypatch):
    monkeypatch.setenv("QTLC_MAX_GIB", "0.001")
    with pytest.raises(SpecError, match="too costly to simulate") as error:
        estimate_qcnn_cost(20, 1, 8)
    assert "bond dimension of 8" in error.value.diagnostics[0].hint


@pytest.mark.parametrize(("qubit_count", "depth"), [(21, 1), (45, 2)])
def test_exact_qcnn_corrects_a_bit_flip_of_the_cluster_state(qubit_count, depth):
    """Cong, Choi and Lukin construct their QCNN so that no single X error changes its output."""
    tensor = np.array([[[1, 0], [0, 1]], [[1, 0], [0, -1]]])
    chains = []
    for flipped_site in range(qubit_count // 2 - 7, qubit_count // 2 + 8):
        tensors = [tensor[:, ::-1] if site == flipped_site else tensor for site in range(qubit_count)]
        chains.append([tensors[0][0], *tensors[1:-1], tensors[-1].sum(axis=2)])
    spec = qtlc.load(Path(__file__).parents[2] / "benchmarks" / "cluster_qcnn.qtl")
    states = MatrixProductStates(chains)
    corrected, uncorrected = (
        qtlc.QuantumLayer(spec.model("exact", n=qubit_count, depth=level_count).circuit)(states).detach()
        for level_count in (depth, 0)
    )
    np.testing.assert_allclose(corrected, 1, atol=1e-5)
    assert (uncorrected < 0).sum() == 2
