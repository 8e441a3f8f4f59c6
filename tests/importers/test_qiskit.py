"""Tests of `from_qiskit`, `from_qasm` and `qtlc import` against Qiskit's simulators."""

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit, qasm3, qpy
from qiskit.circuit import Gate, Parameter, ParameterVector
from qiskit.circuit.library import efficient_su2, zz_feature_map
from qiskit.quantum_info import SparsePauliOp, Statevector
from qiskit_aer import AerSimulator

import qtlc
from qtlc.importers import assembler
from tests.importers.comparison import assert_matches_numerical_function, compute_state, simulate_sample
from tests.importers.qiskit_library import CIRCUITS, STANDARD_GATES

# docs/importing.md lists these.
REJECTED = {
    "EvolvedOperatorAnsatz, noncommuting": "PauliEvolution",
    "PauliEvolutionGate, noncommuting": "PauliEvolution",
    "HamiltonianGate, symbolic": "hamiltonian",
    "RVGate, symbolic": "rv",
}
QASM3_HEADER = 'OPENQASM 3.0; include "stdgates.inc";\n'


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*STANDARD_GATES, *CIRCUITS])
def test_library_circuit_matches_qiskit_or_is_rejected_by_name(name):
    operation = (STANDARD_GATES | CIRCUITS)[name]()
    source = QuantumCircuit(max(1, operation.num_qubits))
    for qubit in range(source.num_qubits):
        source.u(0.5 + 0.4 * qubit, 0.3, 1.1 * qubit, qubit)
    source.append(operation, range(operation.num_qubits))
    if name in REJECTED:
        with pytest.raises(qtlc.UserError, match=f"cannot import the operation `{REJECTED[name]}`"):
            qtlc.from_qiskit(source)
        return
    circuit = qtlc.from_qiskit(source)
    weights = np.random.default_rng(0).uniform(-7, 7, circuit.num_weights)
    expected = Statevector(source.assign_parameters(weights)).reverse_qargs().data
    assert abs(np.vdot(expected, compute_state(circuit, weights))) == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("route", ["qiskit", "qasm3"])
def test_random_circuit_matches_in_outputs_and_gradients(route, seed):
    rng = np.random.default_rng(seed)
    x = ParameterVector("x", 2)
    w = ParameterVector("w", 11)
    angles = [*x, w[2], w[10], 0.4, w[0] * x[1] / 4, 1 - (w[3] + x[0]) / 3, w[1] / (9 + x[0])]
    if route == "qiskit":
        angles += [w[4].sin() * x[0].cos(), (w[5] ** 2 + 1).log(), (x[1] / 4).arcsin()]
    source = QuantumCircuit(3)
    for index, parameter in enumerate([*x, *w]):
        source.ry(parameter, index % 3)
    for name in rng.choice(sorted(set(STANDARD_GATES) - {"global_phase", "c3sx", "rcccx"}), 10):
        gate = STANDARD_GATES[name]()
        parameters = [angles[index] for index in rng.integers(len(angles), size=len(gate.params))]
        source.append(gate.base_class(*parameters), rng.permutation(3)[: gate.num_qubits].tolist())
    operators = [SparsePauliOp(["XIZ", "IYY", "III"], [0.5, -1, 0.25]), SparsePauliOp("IIX")]
    if route == "qiskit":
        circuit = qtlc.from_qiskit(source, inputs=x, observables=[*operators, [2, 0]])
    else:
        circuit = qtlc.from_qasm(qasm3.dumps(source), inputs="x", observables=[operators[0], "X0", [2, 0]])

    def run_qiskit(weights, sample):
        state = Statevector(source.assign_parameters({w: weights, x: sample}))
        return np.hstack(
            [*(state.expectation_value(operator).real for operator in operators), state.probabilities([2, 0])]
        )

    assert_matches_numerical_function(circuit, run_qiskit, seed)


def build_dynamic_circuit():
    """Return a circuit that reuses measured qubits, and has an `else`, an active reset, a loop and an unused result."""
    source = QuantumCircuit(3, 3)
    source.ry(1.1, [0, 1, 2])
    source.measure(0, 0)
    source.reset(0)
    with source.if_test((source.cregs[0], 1)) as otherwise:
        source.cry(0.9, 1, 0)
    with otherwise:
        source.rx(0.7, 1)
    source.measure(1, 1)
    with source.if_test((source.clbits[1], False)):
        source.h(1)
    source.measure(2, 2)
    with source.for_loop(range(1, 3)) as index:
        source.ry(0.3 * index, 2)
    return source


def test_dynamic_circuit_matches_aer_within_shot_noise():
    source = build_dynamic_circuit()
    source.measure([0, 1, 2], [0, 1, 2])
    circuit = qtlc.from_qiskit(source, observables=[[0, 1, 2]])
    counts = AerSimulator(seed_simulator=0, shot_branching_enable=True).run(source.decompose("cry"), shots=20_000)
    counts = counts.result().get_counts()
    expected = [counts.get(f"{index:03b}", 0) / 20_000 for index in range(8)]
    for converted in (
        circuit,
        qtlc.deferred(circuit),
        qtlc.loads(qtlc.to_source(circuit, "qtl")).model("circuit").circuit,
    ):
        np.testing.assert_allclose(simulate_sample(converted, torch.zeros(0), torch.zeros(0)), expected, atol=0.012)


def test_qasm2_keeps_a_definition_that_shadows_a_qiskit_gate():
    program = 'OPENQASM 2.0; include "qelib1.inc"; gate swap a, b { x b; } qreg a[1]; qreg b[1]; swap a, b; sx a; sx a;'
    circuit = qtlc.from_qasm(program)
    assert simulate_sample(circuit, torch.zeros(0), torch.zeros(0)).tolist() == pytest.approx([-1, -1])


def test_weights_follow_declaration_order_and_explicit_order():
    program = QASM3_HEADER + "input float b; input float x1; input float a; qubit[2] q; ry(a) q[0]; ry(b * x1) q[1];"
    weights = torch.tensor([0.3, 1.1], dtype=torch.float64)
    outputs = simulate_sample(qtlc.from_qasm(program, inputs="x"), weights, torch.tensor([2.0]).double())
    assert outputs.tolist() == pytest.approx(np.cos([1.1, 0.6]))
    circuit = qtlc.from_qiskit(qasm3.loads(program), inputs=["x1"], weights=["b", "a"])
    torch.testing.assert_close(simulate_sample(circuit, weights, torch.tensor([2.0]).double()), outputs)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("", "is empty"),
        ("OPENQASM 2.0; qreg q[1]; magic q[0];", "invalid OpenQASM 2: .*'magic' is not defined"),
        ("OPENQASM 2.0; opaque magic a; qreg q[1]; magic q[0];", "the operation `magic`"),
        ("OPENQASM 2.0; qreg q[1000000000];", "at most 99,999"),
        (QASM3_HEADER + "qubit q;\nh q q;", "line 3, column 5"),
        (QASM3_HEADER + "qubit q; bit c; while (c) { h q; }", "the operation `while_loop`"),
        (QASM3_HEADER + "qubit q; rx(9**9**9**9) q;", "finite real numbers"),
        (QASM3_HEADER + "qubit q; for int i in [0:2] { break; }", "the operation `break_loop`"),
        (QASM3_HEADER + "qubit q; def f() { }", "SubroutineDefinition"),
        (QASM3_HEADER + "input float a; qubit q; rx(floor(a)) q;", r"the expression `floor\(a\)`"),
        (
            QASM3_HEADER + "qubit[2] q; bit[2] c; c = measure q; if (c == 3) x q[0]; else x q[1];",
            "several measurements",
        ),
        (QASM3_HEADER + "qubit[2] q; bit c; c = measure q[0]; if (c) c = measure q[1];", "only gates, resets"),
        (QASM3_HEADER + "qubit q; for int i in [0:999999999] { x q; }", "more than 500 operations"),
    ],
)
def test_unsupported_program_is_rejected(monkeypatch, program, message):
    monkeypatch.setattr(assembler, "MAX_IMPORTED_OPERATIONS", 500)
    with pytest.raises(qtlc.UserError, match=message):
        qtlc.from_qasm(program)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": "y"}, "no parameter is named `y`"),
        ({"inputs": [Parameter("y")]}, "none of `inputs`"),
        ({"inputs": "x", "weights": "x"}, "listed twice"),
        ({"inputs": ["x[0]"], "weights": []}, r"x\[1\] are in neither"),
        ({"observables": "ZZZ"}, "has 3 qubits, and the circuit has 2"),
        ({"observables": "Z5"}, "qubit"),
        ({"observables": "Z0 X0"}, "not a Pauli word"),
        ({"observables": SparsePauliOp("ZZ", 1j)}, "finite real numbers"),
        ({"observables": []}, "at least one qubit and one observable"),
    ],
)
def test_invalid_arguments_are_rejected(options, message):
    with pytest.raises(qtlc.UserError, match=message):
        qtlc.from_qiskit(zz_feature_map(2), **options)


def test_custom_gate_with_a_standard_name_is_not_mistaken_for_it():
    source = QuantumCircuit(1)
    source.append(Gate("rx", 1, [0.3]), [0])
    with pytest.raises(qtlc.UserError, match="the operation `rx`"):
        qtlc.from_qiskit(source)


@pytest.mark.parametrize("file_name", ["dense.qpy", "My model.qasm"])
def test_import_command_writes_spec_that_trains_with_controls(run_qtlc, working_directory, file_name):
    source = zz_feature_map(2, reps=1).compose(efficient_su2(2, reps=1))
    with (working_directory / file_name).open("wb") as file:
        if file_name.endswith(".qpy"):
            qpy.dump(source, file)
        else:
            file.write(qasm3.dumps(source).encode("utf-8-sig"))
    run_qtlc("import", file_name, "--inputs", "x", "--observables", "Z0,X0 X1", "-o", "model.qtl")
    spec = qtlc.load("model.qtl")
    (name,) = spec.model_names
    circuit = spec.model(name).circuit
    assert (circuit.num_inputs, circuit.num_weights, circuit.num_outputs) == (2, 8, 2)
    text = (
        (working_directory / "model.qtl").read_text().replace("  qubits", "  features pca(2), minmax(0, 1)\n  qubits")
    )
    study = f"study s {{ start {name}; train digits(classes=[0, 1]), steps=5; test digits(classes=[0, 1]); controls }}"
    (working_directory / "study.qtl").write_text(text.removesuffix("}\n") + f"  head logistic\n}}\n{study}")
    assert "no errors" in run_qtlc("check", "study.qtl").out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"QISKIT\x0f\x00", "cannot read this QPY file"),
        (b"\xff\xfe\x00", "neither OpenQASM"),
        (b"import os", "invalid"),
    ],
)
def test_import_command_reports_unreadable_file(run_qtlc, working_directory, content, message):
    (working_directory / "circuit.qasm").write_bytes(content)
    error = run_qtlc("import", "circuit.qasm", "-o", "model.qtl", exit_code=2).err
    assert message in error and "circuit.qasm" in error
    assert not (working_directory / "model.qtl").exists()
    assert "missing.qasm" in run_qtlc("import", "missing.qasm", exit_code=2).err
