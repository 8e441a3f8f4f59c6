"""Tests of `barrier` in every consumer of a circuit."""

import numpy as np
import pytest
import torch

import qtlc
from qtlc.analysis.resources import count_resources
from qtlc.devices.emulation import estimate_device_cost
from qtlc.editor.entries import list_builtin_entries
from qtlc.ir.deferral import deferred
from qtlc.ir.devices import Channel, NamedDevice, Simulator
from qtlc.ir.records import from_json, to_json
from qtlc.model.controls.separable import remove_entanglement
from tests.devices.bundles import write_bundle
from tests.strategies import create_case
from tests.targets.routes import ROUTES, run_native

SOURCE = """
block with_barriers(a, b) { apply ry; barrier; cx a, b; barrier b }
model random {
  qubits 3; encode angle(ry); barrier
  conv with_barriers, on=chain; barrier 2, 0
  adjoint { crx(0.3) 0, 1; barrier [0, 1]; with_barriers 1, 2 }
  pool zx; barrier
  measure Z(live), "X1 Y2"
}
"""
FOLDED = "model random { qubits 2; encode angle(ry); cx 0, 1; for i in 1..2 { BARRIER; cx 0, 1; BARRIER; cx 0, 1 }; measure Z(1) }"


def remove_barriers(source):
    for statement in ("barrier 2, 0", "barrier [0, 1]", "barrier b", "barrier"):
        source = source.replace(f"; {statement}", "")
    return source


CASE = create_case(SOURCE)
PLAIN_CASE = create_case(remove_barriers(SOURCE))


def make_folded_case(has_barriers):
    return create_case(FOLDED.replace("BARRIER;", "barrier;" if has_barriers else ""), batch=1)


@pytest.mark.parametrize(("route", "option"), ROUTES)
def test_barriers_do_not_change_exact_outputs(route, option):
    np.testing.assert_allclose(route(CASE, option), run_native(PLAIN_CASE)[0], atol=1e-9)


@pytest.mark.parametrize(
    "device", [None, Simulator(window=3), Simulator(noise=(Channel("cx", "dephasing", 0.1),), compiled=True)]
)
def test_simulators_ignore_barriers(device):
    layers = [qtlc.QuantumLayer(case.circuit, run_on=device, seed=0) for case in (CASE, PLAIN_CASE)]
    torch.testing.assert_close(*(layer(torch.tensor(CASE.inputs).float()) for layer in layers))


def test_barrier_does_not_close_a_chain_or_copy_a_measured_qubit():
    from qtlc.analysis.cuts import is_ring

    assert not is_ring(
        create_case("model random { qubits 9; apply cx, on=chain; barrier 0, 8; measure Z(live) }").circuit, 4
    )
    dynamic = create_case("model random { qubits 2; h 0; if_measured 0 { x 1 }; barrier; measure Z(1) }").circuit
    assert deferred(dynamic).num_qubits == 2


@pytest.mark.parametrize(
    ("target", "text"),
    [
        ("qiskit", "qc.barrier("),
        ("pytket", "qc.add_barrier(["),
        ("pennylane", "qml.Barrier(wires="),
        ("qasm2", "barrier q[0], q[2];"),
        ("qasm3", "barrier q[0], q[2];"),
    ],
)
def test_every_target_keeps_barriers(target, text):
    assert text in qtlc.to_source(CASE.circuit, target, weights=CASE.weights, inputs=CASE.inputs[0])


def test_wide_pytket_module_skips_barriers():
    from tests.targets.routes import run_source

    case = create_case("model random { qubits 12; encode angle(ry); barrier; cx 0, 11; measure Z(11) }")
    np.testing.assert_allclose(run_source(case, "pytket"), run_native(case)[0], atol=1e-9)


@pytest.mark.parametrize("name", ["fake_manila", "H2-1", "Helios-1"])
def test_compilers_keep_folded_gates(name):
    def count_gates(has_barriers, **options):
        return estimate_device_cost(
            make_folded_case(has_barriers).circuit, NamedDevice(name, **options), 1
        ).two_qubit_gate_count

    assert count_gates(False) <= 1
    assert count_gates(True) == count_gates(False, optimization_level=0) == 5


def test_bundle_prices_folded_gates(tmp_path):
    case = make_folded_case(True)
    summary = write_bundle(tmp_path, case.circuit, case.weights, case.inputs, ["a"], NamedDevice("H2-1"))
    assert "two-qubit gates: about 5 in each" in summary


@pytest.mark.parametrize(("barrier_statement", "optimization_level"), [("barrier;", 2), ("", 0)])
def test_noise_grows_with_folding(barrier_statement, optimization_level):
    def measure(pair_count):
        source = FOLDED.replace("1..2", f"1..{pair_count}").replace("BARRIER;", barrier_statement)
        device = NamedDevice("fake_manila", 5000, optimization_level=optimization_level)
        layer = qtlc.QuantumLayer(create_case(source).circuit, run_on=device, seed=0)
        with torch.no_grad():
            return layer(torch.tensor([np.pi, 0.0])).item()

    assert -1 < measure(0) < measure(10) - 0.08


def test_emulator_runs_barriers(noiseless_device):
    layer = qtlc.QuantumLayer(CASE.circuit, run_on=noiseless_device, seed=0)
    with torch.no_grad():
        layer.weights.copy_(torch.tensor(CASE.weights))
        np.testing.assert_allclose(layer(torch.tensor(CASE.inputs[0]).float()), run_native(CASE)[0], atol=0.13)


def test_depth_and_gate_count_match_qiskit():
    resource_counts = count_resources(CASE.circuit)
    reference = qtlc.to_qiskit(CASE.circuit).circuit
    assert (resource_counts.depth, resource_counts.gates) == (reference.depth(), reference.size())


def test_drawings_show_barriers():
    circuit = create_case(
        "model random { qubits 3; h 0; barrier 0, 1; cx 1, 2; barrier 0, 2; measure Z(live) }"
    ).circuit
    assert [line.count("░") for line in qtlc.draw(circuit).splitlines()[:5]] == [2, 1, 1, 0, 1]
    assert qtlc.draw(circuit, "svg").count("stroke-dasharray") == 4


def test_barriers_survive_storage_and_controls():
    assert from_json(to_json(CASE.circuit)) == CASE.circuit
    control = remove_entanglement(qtlc.loads(SOURCE).model("random")).circuit
    assert sum(operation.is_barrier for operation in control.operations) == 4


def test_editor_offers_barrier():
    assert "barrier [qubits, ...]" in [entry.signature for entry in list_builtin_entries()]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("model m { qubits 2; if_measured 0 { barrier 1 }; measure Z(1) }", "cannot depend on a measurement"),
        ("model m { qubits 2; barrier 2; measure Z(1) }", "there is no qubit 2"),
        ("block barrier(a) { h a }", "built-in statement"),
    ],
)
def test_invalid_barriers_are_rejected(source, message):
    with pytest.raises(qtlc.SpecError, match=message):
        qtlc.loads(source)
