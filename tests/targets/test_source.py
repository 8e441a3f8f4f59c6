"""Tests of the structure of generated source, and of SDK objects in the SDKs' own tools."""

import ast
from dataclasses import replace
from importlib.resources import files

import numpy as np
import openqasm3
import pennylane as qml
import pytest
import torch
from qiskit import qasm2, qasm3
from qiskit.primitives import StatevectorEstimator

import qtlc
from qtlc.diagnostics import UserError
from qtlc.ir.circuit import Block, Operation
from qtlc.ir.layers import Layer
from qtlc.targets import to_source
from tests.strategies import create_case
from tests.targets.routes import ROUTES, SDKS, compute_qiskit_state, execute_source, measure_state, run_native

CIRCUITS = files("qtlc.specs") / "circuits.qtl"
QCNN = "model random { qubits 4; encode angle(ry); layer { conv su4; pool zx }; conv su4; measure bloch([3]) }"
NONLINEAR_ANGLE = "model random { qubits 1; weights t[1]; ry(asin(input[0] / 4) * tanh(t[0])) 0; measure Z(live) }"


@pytest.mark.parametrize("sdk", SDKS)
def test_module_has_block_functions_layer_comments_and_no_qtlc_import(run_qtlc, sdk):
    text = run_qtlc("compile", CIRCUITS, "--model", "qcnn(n=16, pooling=generalized)", "--to", sdk).out
    nodes = ast.parse(text).body
    assert {"su4", "generalized", "circuit", "run"} <= {node.name for node in nodes if type(node) is ast.FunctionDef}
    imports = [
        getattr(node, "module", node.names[0].name) for node in nodes if type(node) in (ast.Import, ast.ImportFrom)
    ]
    assert {name.partition(".")[0] for name in imports} - {"sympy"} == {"numpy", sdk}
    assert all(f"# Layer stage[{i}]" in text for i in range(4))
    assert text.count("su4(") == 1 + 4
    assert max(map(len, text.splitlines())) <= 120


def test_repeated_gate_sequence_becomes_one_loop(run_qtlc):
    text = run_qtlc("compile", CIRCUITS, "--model", "local_paulis", "--to", "qiskit").out
    assert "for q in range(8):\n        qc.rx(weights[3 * q], q)\n        qc.ry(weights[1 + 3 * q], q)\n" in text


@pytest.mark.parametrize(
    "name", ["lambda", "run", "cx", "q", "np", "x0", "Größe", "量子", "a\nraise SystemExit #", '"""']
)
def test_block_wire_and_layer_names_are_sanitized(name):
    case = create_case("model random { qubits 2; encode angle(ry); measure bloch(live) }")
    inner = Block(name, (name, "t"), 0, (Operation("ch", (1, 0)), Operation("cx", (0, 1))))
    outer = Block(name, ("pi", "qc"), 0, (Operation(inner, (1, 0)), Operation("sx", (0,))))
    added = [Operation(outer, wires, layer=Layer(name)) for wires in ((0, 1), (1, 0))]
    case = replace(case, circuit=replace(case.circuit, operations=(*case.circuit.operations, *added)))
    for route, target in ROUTES:
        np.testing.assert_allclose(route(case, target), run_native(case)[0], atol=1e-9)
    ast.parse(to_source(case.circuit, "qiskit", name=name))


def test_symbolic_qasm3_binds_to_the_same_circuit():
    case = create_case(QCNN)
    circuit = qasm3.loads(to_source(case.circuit, "qasm3"))
    values = {f"x{i}": x for i, x in enumerate(case.inputs[0])} | {f"w{i:02}": w for i, w in enumerate(case.weights)}
    state = compute_qiskit_state(circuit.assign_parameters(values))
    np.testing.assert_allclose(measure_state(state, case.circuit), run_native(case)[0], atol=1e-9)


def test_fully_bound_qasm2_matches_native_engine():
    case = create_case(NONLINEAR_ANGLE.replace("asin", "sqrt").replace("/ 4", "^ 2 + 1"))
    text = to_source(case.circuit, "qasm2", inputs=case.inputs[0], weights=case.weights)
    np.testing.assert_allclose(
        measure_state(compute_qiskit_state(qasm2.loads(text)), case.circuit), run_native(case)[0], atol=1e-9
    )


def test_qasm3_keeps_functions_and_copies_symbolic():
    text = to_source(
        create_case(NONLINEAR_ANGLE.replace("measure", "fixed shifts { apply rx, on=each }; measure")).circuit, "qasm3"
    )
    openqasm3.parse(text)
    assert all(part in text for part in ("arcsin(x0 / 4)", "input float[64] f0;", "rx(f0) q[0];", "// -pi / 2"))


def test_qiskit_objects_work_in_statevector_estimator():
    case = create_case(QCNN)
    compiled = qtlc.to_qiskit(case.circuit, weights=torch.tensor(case.weights, requires_grad=True))
    assert ([symbol.name for symbol in compiled.inputs], compiled.weights) == (["x[0]", "x[1]", "x[2]", "x[3]"], ())
    job = StatevectorEstimator().run([(compiled.circuit, compiled.observables, {compiled.inputs: case.inputs[0]})])
    np.testing.assert_allclose(job.result()[0].data.evs, run_native(case)[0], atol=1e-9)


def test_qnode_works_in_pennylane_torch_layer():
    case = create_case(QCNN)
    qnode = qtlc.to_pennylane(case.circuit).circuit
    layer = qml.qnn.TorchLayer(qnode, {"weights": case.circuit.num_weights}, {"weights": torch.tensor(case.weights)})
    np.testing.assert_allclose(layer(torch.tensor(case.inputs)).detach(), run_native(case), atol=1e-6)


@pytest.mark.parametrize("convert", [qtlc.to_pennylane, qtlc.to_qiskit, qtlc.to_pytket])
def test_ensemble_converts_to_list_of_copies(convert):
    spec = qtlc.load(files("qtlc.specs") / "post_variational.qtl")
    assert len(convert(spec.model("pvcqtl", strategy="hybrid").circuit)) == 33


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda amplitudes, _: qtlc.to_qiskit(amplitudes), "Qiskit has no symbolic amplitudes"),
        (lambda amplitudes, _: qtlc.to_pytket(amplitudes), "pytket has no symbolic amplitudes"),
        (lambda amplitudes, _: to_source(amplitudes, "qasm3"), "OpenQASM has no symbolic amplitudes"),
        (
            lambda _, nonlinear: to_source(nonlinear, "qasm2"),
            "give its 1 input with --inputs and its 1 weight with --weights",
        ),
        (lambda _, nonlinear: to_source(nonlinear, "qasm2", inputs=[5]), "no value at these inputs"),
        (lambda _, nonlinear: qtlc.to_qiskit(nonlinear, weights=[1, 2]), "list of 1 weights"),
        (lambda _, nonlinear: qtlc.to_pytket(nonlinear, inputs=[np.nan]), "finite real numbers"),
    ],
)
def test_unsupported_conversion_raises_user_error(convert, message):
    with pytest.raises(UserError, match=message):
        convert(qtlc.load(CIRCUITS).model("qcnn_amplitude", n=2).circuit, create_case(NONLINEAR_ANGLE).circuit)


@pytest.mark.parametrize("sdk", SDKS)
def test_module_raises_before_allocating_oversized_state(run_qtlc, sdk):
    module = execute_source(run_qtlc("compile", CIRCUITS, "--model", "qcnn(n=64)", "--to", sdk).out)
    with pytest.raises(MemoryError, match="a state vector of 64 qubits"):
        module["run"](np.zeros(64), np.zeros(module["NUM_WEIGHTS"]))
