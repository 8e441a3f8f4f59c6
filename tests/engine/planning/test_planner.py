"""Plan selection, cost estimates and cost limits."""

from pathlib import Path

import pytest
import torch

from qtlc import elaborate
from qtlc.diagnostics import SpecError, UserError
from qtlc.engine import NativeCircuit, estimate_circuit_cost
from qtlc.engine.planning import paths, planner
from qtlc.ir.devices import Channel
from tests.engine.reference_simulator import assert_same_function
from tests.strategies import create_case

ROOT = Path(__file__).parents[3]
SPEC = elaborate.load(ROOT / "benchmarks/families.qtl")


def build_circuit(text):
    return SPEC.evaluate_model_expression(text).circuit


@pytest.mark.parametrize(
    ("model", "lowering", "max_multiply_adds"),
    [
        ("qcnn(16)", "pauli", 2.1e6),
        ("qcnn_marginals(16)", "pauli", 2.2e6),
        ("local_paulis(8)", "pauli", 4e4),
        ("qcnn(64, closed=false)", "pauli", 2e7),
        ("qcnn_amplitude(8)", "state", 7e4),
        ("hardware_efficient(10)", "rotations", 7.6e5),  # the first of 10 layers meets a small state
        ("dressed(10)", "rotations", 1.2e5),  # real, and its Clifford gates are free
        ("iqp_kernel(12)", "rotations", 2e6),  # most of the encoding meets a small state
    ],
)
def test_cheapest_lowering_is_selected(model, lowering, max_multiply_adds):
    estimate = estimate_circuit_cost(build_circuit(model))
    assert estimate.lowering == lowering
    assert 0 < estimate.multiply_adds < max_multiply_adds


def test_planning_is_deterministic():
    def plan_without_cache():
        for cached in planner._get_planner, paths.find_quick_path, paths.find_best_path:
            cached.cache_clear()
        return [
            (node.shape, node.multiply_adds)
            for node in planner.lower_circuit(build_circuit("qcnn_marginals(12)")).plan.nodes
        ]

    assert plan_without_cache() == plan_without_cache()


def test_ensemble_cost_is_proportional_to_distinct_outputs():
    hybrid = elaborate.load(ROOT / "specs/post_variational.qtl").model("pvcqtl", strategy="hybrid", locality=3, n=8)
    assert hybrid.circuit.num_outputs == 65 * 102
    assert (
        estimate_circuit_cost(hybrid.circuit).multiply_adds
        < 2 * len(planner.lower_circuit(hybrid.circuit).plan.readouts)
        < 2000
    )


def test_frozen_prefix_of_16_qubit_qcnn_caches_256_entries():
    qcnn = build_circuit("qcnn(16)")
    split = NativeCircuit(qcnn).split_frozen_prefix(tuple(weight.layer.index < 2 for weight in qcnn.weights))
    assert split.cached_width == 256
    assert split.saved_fraction > 0.95


def test_frozen_prefix_after_amplitude_encoding_caches_the_state():
    qcnn = build_circuit("qcnn_amplitude(8)")
    split = NativeCircuit(qcnn).split_frozen_prefix(tuple(weight.layer.index < 2 for weight in qcnn.weights))
    assert split.cached_width == 2 * 2**8
    assert split.saved_fraction > 0.7


@pytest.mark.parametrize(
    ("model", "noise", "message"),
    [
        (
            "hardware_efficient(40, 20)",
            (),
            r"40 qubits is too costly.* no plan was found within 100 times the limit of 2 s",
        ),
        ("qcnn(64)", (), r"would need \d+\.\d GiB.*\n.*\n.*\n.*QTLC_MAX_GIB="),
        ("hardware_efficient(18)", (Channel("cx", "dephasing", 0.1),), "leave out the noise"),
        ("qcnn_amplitude(12)", (Channel("cx", "dephasing", 0.1),), "limited to 10 qubits"),
    ],
)
def test_circuit_over_the_limits_raises_error_with_hint(model, noise, message):
    with pytest.raises(SpecError, match=message) as error_info:
        estimate_circuit_cost(build_circuit(model), noise)
    assert "hint: use fewer qubits" in str(error_info.value)


def test_environment_variables_in_the_hint_raise_the_limits(monkeypatch):
    wide = build_circuit("entangling(24)")
    with pytest.raises(SpecError, match=r"takes about 2\.\d+ s a sample(.|\n)*set QTLC_MAX_SECONDS=3 in"):
        estimate_circuit_cost(wide)
    monkeypatch.setenv("QTLC_MAX_SECONDS", "3")
    assert estimate_circuit_cost(wide).lowering == "rotations"
    monkeypatch.setenv("QTLC_MAX_GIB", "0.5")
    with pytest.raises(SpecError, match="set QTLC_MAX_GIB=2 in"):
        estimate_circuit_cost(wide)
    monkeypatch.setenv("QTLC_MAX_GIB", "lots")
    with pytest.raises(UserError, match="QTLC_MAX_GIB is `lots`"):
        estimate_circuit_cost(wide)


def test_dense_pauli_set_is_read_from_one_network():
    case = create_case("model random { qubits 6; encode iqp; apply ry; measure paulis(5), probs([1]) }", batch=1)
    assert len(planner.lower_circuit(case.circuit, only="pauli").plan.readouts) == 2
    assert_same_function(
        NativeCircuit(case.circuit, torch.float64, lowering="pauli"),
        NativeCircuit(case.circuit, torch.float64, lowering="state"),
        case,
    )
