"""The truncated simulation, against exact values and against the definition of its approximation."""

from functools import cache, reduce
from itertools import combinations, pairwise, product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import qtlc
from qtlc.analysis.cuts import Segment
from qtlc.engine import Truncation, estimate_circuit_cost
from qtlc.engine.cpu import windows
from qtlc.engine.cpu.tape_function import TapeFunction
from qtlc.engine.planning import window_planner
from qtlc.engine.planning.cumulants import plan_cumulants
from qtlc.engine.planning.planner import lower_circuit
from qtlc.engine.threads import limit_threads
from qtlc.ir.devices import Channel, Simulator
from qtlc.ir.observables import PauliWord
from tests.engine.functions import CHANNEL_KINDS, create_native_circuit, create_torch_function
from tests.engine.reference_simulator import (
    assert_matches_expected,
    compute_reference,
    compute_value_and_gradients,
    simulate,
)
from tests.strategies import create_case, generate_cases

TWO_QUBIT_GATES = ["cx", "cz", "swap", "crx(t[0])", "rzz(input[1] * t[1])", "cry(0.7)", "su4", "so4", "zx"]
ONE_QUBIT_GATES = ["h", "u3(t)", "rx(input[0])", "rz(t[2] + 1)"]


def create_qcnn_case(qubit_count, closed, block="su4", seed=0, batch=8):
    levels = (
        f"for i in 1..ceil(log2({qubit_count})) {{ conv {block}, on=brick(closed={str(closed).lower()}); pool zx }}"
    )
    return create_case(
        f"model random {{ qubits {qubit_count}; encode angle(ry); {levels}; measure bloch(live) }}", seed, batch
    )


def has_cut(case, window, noise=()):
    passes = lower_circuit(case.circuit, noise, only=Truncation(window)).plan.passes
    return any(plan.num_direct_inputs for plan, _ in passes)


@settings(max_examples=12)
@given(generate_cases(max_qubits=5, encoders=("angle", "dense_angle", "iqp", "zz", "basis", "explicit")))
def test_window_that_covers_the_circuit_is_exact(case):
    truncation = Truncation(max(2, case.circuit.num_qubits))
    expected = compute_reference(case)
    for function in create_native_circuit(case, truncation), create_torch_function(case, truncation):
        assert_matches_expected(function, expected, case)


@settings(max_examples=8)
@given(st.randoms(use_true_random=True))
def test_correlations_within_a_window_are_exact_after_every_cut(random):
    """The qubits form independent groups, one of which may wrap around the ring. The circuit is cut twice."""
    window = random.randint(2, 4)
    qubit_count = random.randint(9, 11)
    shift = random.randint(0, 1)
    groups = [
        [(q - shift) % qubit_count for q in range(first, min(qubit_count, first + window))]
        for first in range(0, qubit_count, window)
    ]
    body = ["encode angle(ry)", "weights t[3]"]
    for _ in range(8):
        for group in (group for group in groups if len(group) > 1):
            body.append(f"{random.choice(TWO_QUBIT_GATES)} {', '.join(map(str, random.sample(group, 2)))}")
        body.append(f"{random.choice(ONE_QUBIT_GATES)} {random.randrange(qubit_count)}")
    measured = f'bloch([0, 4]), "Z1 Z2", "X0 Z3 Y{qubit_count - 1}", probs([5, 2]), "{" ".join(f"Z{q}" for q in range(qubit_count))}"'
    case = create_case(
        f"model random {{ qubits {qubit_count}; {'; '.join(body)}; measure {measured} }}", random.randrange(99)
    )
    noise = tuple(Channel(gate, random.choice(CHANNEL_KINDS), 0.1) for gate in random.sample(["cx", "ry", "crx"], 2))

    def split_into_thirds(factors, *_):
        boundaries = [len(factors) * third // 3 for third in range(4)]
        return [Segment(factors[start:stop], set()) for start, stop in pairwise(boundaries)]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(window_planner, "split_into_segments", split_into_thirds)
        assert has_cut(case, window, noise)
        exact = create_native_circuit(case, "pauli", noise=noise)
        expected = compute_value_and_gradients(exact, case.weights, case.inputs)
        for create_function in create_native_circuit, create_torch_function:
            assert_matches_expected(create_function(case, Truncation(window), noise=noise), expected, case)


@pytest.mark.parametrize(
    ("qubit_count", "closed", "window"), [(6, False, 2), (6, False, 3), (7, True, 3), (7, True, 4)]
)
def test_reconstructed_state_is_the_sum_over_interval_partitions_of_cumulants(qubit_count, closed, window, monkeypatch):
    layer = f"conv su4, on=brick(closed={str(closed).lower()})"
    case = create_case(
        f"model random {{ qubits {qubit_count}; encode angle(ry); {layer}; {layer}; measure Z(live) }}", batch=1
    )
    weights = torch.tensor(case.weights)
    inputs = torch.tensor(case.inputs)

    def create_word(sites, letters):
        terms = sorted((site, letters[site]) for site in sites if letters[site] != "I")
        return PauliWord(tuple(site for site, _ in terms), "".join(letter for _, letter in terms))

    def reconstruct_expectation(letters):
        @cache
        def compute_moment(sites):
            return simulate(case.circuit.replace_observables((create_word(sites, letters),)), weights, inputs).item()

        def compute_cumulant(sites):
            return compute_moment(sites) - sum(
                compute_cumulant(sites[:k]) * compute_moment(sites[k:]) for k in range(1, len(sites))
            )

        total = 0
        for cuts in (
            combination
            for count in range(1, qubit_count + 1)
            for combination in combinations(range(qubit_count), count)
        ):
            intervals = [
                tuple(site % qubit_count for site in range(a, b)) for a, b in pairwise([*cuts, cuts[0] + qubit_count])
            ]
            if max(map(len, intervals)) <= window and (closed or cuts[0] == 0):
                total += reduce(lambda value, interval: value * compute_cumulant(interval), intervals, 1)
        return total

    words = [letters[:qubit_count] for letters in ("ZXYZXYZ", "XIIZIYZ")]
    monkeypatch.setattr(
        window_planner, "split_into_segments", lambda factors, *_: [Segment(factors, set()), Segment([], set())]
    )
    monkeypatch.setattr(window_planner, "select_light_cone", lambda factors, _: factors)
    measured = case.circuit.replace_observables(tuple(create_word(range(qubit_count), letters) for letters in words))
    actual = qtlc.engine.NativeCircuit(measured, torch.float64, lowering=Truncation(window))(weights, inputs)
    np.testing.assert_allclose(actual[0], list(map(reconstruct_expectation, words)), atol=1e-12)


def test_weight_that_scales_an_input_has_a_gradient_without_input_gradients():
    case = create_case(
        "model random { qubits 3; encode angle(ry); weights t; rx(t * input[0]) 1; cx 1, 2; measure Z(live) }"
    )
    gradients = [
        create_native_circuit(case, lowering).compute_vjp(case.weights, case.inputs, False)[1](np.ones((2, 3)))[0]
        for lowering in (Truncation(3), "state")
    ]
    np.testing.assert_allclose(*gradients)


def compute_relative_errors(case, window, **options):
    """Return the error of the outputs relative to their variation between samples, and that of the weight gradient."""
    truncated, exact = (
        compute_value_and_gradients(create_native_circuit(case, lowering, **options), case.weights, case.inputs)[:2]
        for lowering in (Truncation(window), None)
    )
    scales = exact[0] - exact[0].mean(0), exact[1]
    return [
        np.linalg.norm(truncated_array - exact_array) / np.linalg.norm(scale)
        for truncated_array, exact_array, scale in zip(truncated, exact, scales, strict=True)
    ]


@pytest.mark.parametrize(
    ("qubit_count", "closed", "block", "noise"),
    [(40, False, "su4", ()), (28, True, "u_6", ()), (32, False, "so4", (Channel("cx", "amplitude_damping", 0.05),))],
)
def test_error_decreases_as_the_window_grows(qubit_count, closed, block, noise):
    cases = [create_qcnn_case(qubit_count, closed, block, seed) for seed in range(3)]
    errors = np.array(
        [[compute_relative_errors(case, window, noise=noise) for case in cases] for window in (2, 3, 4)]
    ).mean(axis=1)
    assert (errors[1:] < 0.75 * errors[:-1]).all()
    assert (errors[-1] > 1e-6).all() and (errors[-1] < 0.05).all()


def test_cost_is_linear_and_pass_count_is_logarithmic_in_the_width():
    narrow, medium, wide = (
        lower_circuit(create_qcnn_case(n, True).circuit, only=Truncation(3)).plan for n in (128, 256, 512)
    )
    for get_size in (lambda plan: plan.cost.multiply_adds), (lambda plan: plan.num_columns):
        assert get_size(wide) - get_size(medium) == pytest.approx(2 * (get_size(medium) - get_size(narrow)), rel=0.1)
    assert len(wide.passes) - len(medium.passes) == len(medium.passes) - len(narrow.passes) < 10


def test_float32_error_is_small_at_512_qubits():
    case = create_qcnn_case(512, True)
    float32_outputs, float64_outputs = (
        qtlc.engine.NativeCircuit(case.circuit, dtype, lowering=Truncation(2))(
            *map(torch.tensor, (case.weights, case.inputs))
        )
        for dtype in (torch.float32, torch.float64)
    )
    assert (float32_outputs - float64_outputs).abs().max() < 2e-6


def test_threads_and_recomputation_give_bit_identical_results(monkeypatch):
    case = create_qcnn_case(40, False, batch=37)
    circuit = create_native_circuit(case, Truncation(3))
    with limit_threads(1):
        expected = compute_value_and_gradients(circuit, case.weights, case.inputs)
    monkeypatch.setattr(windows, "MAX_SAVED_BYTES", 0)
    with limit_threads(3):
        for actual_array, expected_array in zip(
            compute_value_and_gradients(circuit, case.weights, case.inputs), expected, strict=True
        ):
            np.testing.assert_array_equal(actual_array, expected_array)
    assert circuit(torch.tensor(case.weights), torch.tensor(case.inputs[:0])).shape == (0, 3)


def test_product_state_has_only_first_order_cumulants():
    means = np.c_[np.ones(3), np.random.default_rng(0).uniform(-0.5, 0.5, (3, 3))]
    moments = np.array([[np.prod(entries) for entries in product(*means)]])
    actual = TapeFunction(plan_cumulants(3), moments.dtype).run_forward(np.zeros(0), moments, 0)[0][0]
    np.testing.assert_allclose(actual, np.r_[means[0, 1:], np.zeros(60)], atol=1e-15)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("encode angle(ry); apply cx, on=ring(stride=5)", "`cx` on qubits 0 and 5 spans 6 neighbours"),
        ("encode angle(ry); conv su4, on=all_pairs", "`cx` on qubits 0 and 4 spans 5"),
        ("encode amplitude; conv su4", "needs a product state"),
    ],
)
def test_unsupported_circuits_raise_an_error_with_the_reason(body, message):
    circuit = create_case(f"model random {{ qubits 12; {body}; measure Z(live) }}").circuit
    with pytest.raises(qtlc.SpecError, match=message):
        qtlc.QuantumLayer(circuit, run_on=Simulator(window=4))(torch.ones(1, circuit.num_inputs))


def test_oversized_window_is_rejected_before_planning():
    with pytest.raises(qtlc.SpecError, match=r"at a window of 12, .* GiB"):
        estimate_circuit_cost(create_qcnn_case(256, False).circuit, lowering=Truncation(12))


@pytest.mark.parametrize(("pattern", "applies"), [("brick", True), ("ring(stride=7)", False)])
def test_cost_limit_error_suggests_truncation_only_where_it_applies(pattern, applies, monkeypatch):
    monkeypatch.setenv("QTLC_MAX_SECONDS", "1e-9")
    circuit = create_case(
        f"model random {{ qubits 16; encode angle(ry); conv su4, on={pattern}; measure Z(live) }}"
    ).circuit
    with pytest.raises(qtlc.SpecError) as error:
        estimate_circuit_cost(circuit)
    assert ("truncated" in error.value.diagnostics[0].hint) == applies
