"""Tests of trained circuits on the emulated devices."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pytket import OpType
from qiskit.transpiler import CouplingMap
from qiskit_ibm_runtime.fake_provider import FakeLimaV2

import qtlc
from qtlc.data import SearchPaths, load_splits
from qtlc.devices import limits
from qtlc.devices.emulation import estimate_device_cost, run_on_device
from qtlc.devices.limits import check_emulation
from qtlc.devices.measurement_circuits import iterate_measurement_circuits
from qtlc.devices.vendors import create_emulator
from qtlc.diagnostics import SpecError
from qtlc.export import prepare_deployed_circuit
from qtlc.ir.devices import NamedDevice, create_named_device
from qtlc.store.checkpoint import load_checkpoint
from tests.strategies import create_case
from tests.targets.routes import parse_predictions, run_native

SOURCE = "mnist" if "QTLC_DATA" in os.environ else "digits"
TRANSFER = f"""
data source = {SOURCE}(classes=[1, 2], train=at_most(1000))
data target = {SOURCE}(classes=[0, 8], train=at_most(1000), test=40)
model qcnn {{
  features pca(8), minmax(0, pi)
  qubits 8
  encode angle(ry)
  for i in 1..3 {{ layer stage {{ conv su4; pool zx }} }}
  measure bloch(live)
  head svm
}}
study transfer {{
  sweep net = [qcnn]
  start net
  train source, optimizer=adam(0.02), steps=300
  freeze first(1)
  reinit features
  train target, optimizer=adam(0.02), steps=300
  test target
}}
"""


@pytest.fixture(scope="module")
def checkpoint_and_inputs(train_spec, tmp_path_factory):
    """Return the transferred QCNN's checkpoint, and a file with the first three zeros of its test set."""
    data = qtlc.loads(TRANSFER).study("transfer").cells[0].steps[-1].data
    test = load_splits(data, 0, SearchPaths(Path.cwd())).test
    zeros = tmp_path_factory.mktemp("zeros") / "zeros.npy"
    np.save(zeros, test.to_array()[test.labels == test.classes.index("0")][:3])
    return train_spec(TRANSFER, seeds=5)["qcnn"], zeros  # docs/devices.md reports this checkpoint


def compile_one_sample(checkpoint, device):
    deployed_model = prepare_deployed_circuit(load_checkpoint(checkpoint), 0)
    (measurement_circuit,) = iterate_measurement_circuits(
        deployed_model.circuit, deployed_model.weights, np.linspace(0.2, 3, 8)[None]
    )
    return create_emulator(deployed_model.circuit, device).compile_circuit(measurement_circuit)


def test_three_zeros_are_classified_within_sampling_error(checkpoint_and_inputs, noiseless_device, run_qtlc):
    _, exact = parse_predictions(run_qtlc("predict", *checkpoint_and_inputs).out)
    captured = run_qtlc(
        "predict", *checkpoint_and_inputs, "--device", noiseless_device.name, "--shots", 1000, "--no-noise"
    )
    labels, sampled = parse_predictions(captured.out)
    exact, sampled = exact[:, 2:], sampled[:, 2:]  # the folded qubit's P(0)
    print(f"{SOURCE}: exact {exact[:, 0].round(3)}, sampled {sampled[:, 0]}\n{captured.err}")
    assert labels == ["0"] * 3
    assert (abs(sampled - exact) < 3.5 * np.sqrt(exact * (1 - exact) / 1000)).all()
    np.testing.assert_allclose(sampled * 1000, np.round(sampled * 1000), atol=0.01)  # a fraction of 1,000 shots
    assert "circuits: 3 (1 for each of 3 samples)" in captured.err
    assert "shots: 3,000" in captured.err


def test_heavy_hex_layout_is_permuted_and_respects_coupling_map(checkpoint_and_inputs):
    compiled = compile_one_sample(checkpoint_and_inputs[0], NamedDevice("heavy-hex"))
    assert list(range(8)) != compiled.layout.initial_index_layout(True) != compiled.layout.final_index_layout()
    edges = {tuple(compiled.find_bit(qubit).index for qubit in gate.qubits) for gate in compiled.get_instructions("cz")}
    assert edges and edges <= set(CouplingMap.from_heavy_hex(3).get_edges())
    assert set(compiled.count_ops()) <= {"cz", "rz", "sx", "x", "measure"}


def test_quantinuum_compiles_to_native_gates_matching_cost_estimate(checkpoint_and_inputs):
    compiled = compile_one_sample(checkpoint_and_inputs[0], NamedDevice("H2-1"))
    operation_types = {command.op.type for command in compiled.get_commands()}
    assert operation_types == {OpType.PhasedX, OpType.Rz, OpType.ZZPhase, OpType.Measure}
    cost = estimate_device_cost(
        prepare_deployed_circuit(load_checkpoint(checkpoint_and_inputs[0]), 0).circuit, NamedDevice("H2-1"), 1
    )
    assert cost.two_qubit_gate_count == pytest.approx(compiled.n_2qb_gates(), rel=0.1)


def test_groups_and_copies_follow_output_order(noiseless_device):
    case = create_case(
        "model random { qubits 3; encode angle(ry); apply crot, on=chain; fixed shifts { apply rx, on=[[1]] }\n"
        'measure bloch([2, 1]), "Y0 X2", probs([2, 0]) }'
    )
    noiseless_device = replace(noiseless_device, shots=500)
    sampled = run_on_device(case.circuit, case.weights, case.inputs, noiseless_device, seed=0)
    np.testing.assert_allclose(sampled, run_native(case), atol=4 / np.sqrt(500))
    cost = estimate_device_cost(case.circuit, noiseless_device, 2)
    assert (cost.circuit_count, cost.shot_count) == (2 * 3 * 3, 2 * 3 * 3 * 500)


@pytest.mark.parametrize(
    ("device", "min_error_rate", "max_error_rate"),
    [
        (NamedDevice("H2-1", 2000), 0.001, 0.02),
        (NamedDevice("heavy-hex", 2000), 0.002, 0.1),
        (NamedDevice("H2-1", 600, noisy=False), 0, 0),
        (NamedDevice("heavy-hex", 2000, noisy=False), 0, 0),
        (NamedDevice("H2-1LE", 600), 0, 0),
    ],
)
def test_ghz_error_rate_is_near_published_rate(request, device, min_error_rate, max_error_rate):
    if device.name.startswith("H"):
        request.getfixturevalue("quantinuum_emulator")
    case = create_case("model random { qubits 5; h 0; apply cx, on=chain; measure probs(live) }", batch=1)
    probabilities = run_on_device(case.circuit, case.weights, case.inputs, device, seed=0)
    assert min_error_rate <= probabilities[0, 1:-1].sum() <= max_error_rate


def test_fake_backend_readout_error_matches_calibration():
    case = create_case("model random { qubits 1; x 0; measure probs(live) }", batch=1)
    device = NamedDevice("fake_lima", 20_000)
    (measurement_circuit,) = iterate_measurement_circuits(case.circuit, case.weights, case.inputs)
    qubit = create_emulator(case.circuit, device).compile_circuit(measurement_circuit).layout.final_index_layout()[0]
    rate = FakeLimaV2().target["measure"][qubit,].error
    assert run_on_device(case.circuit, case.weights, case.inputs, device, seed=0)[0, 0] == pytest.approx(rate, rel=0.25)


def test_gates_respect_custom_coupling_map():
    case = create_case("model random { qubits 4; encode angle(ry); apply crx, on=all_pairs; measure Z(live) }")
    device = create_named_device(None, 2000, False, [[1, 0], [1, 2], [3, 1]])
    compiled = create_emulator(case.circuit, device).compile_circuit(
        next(iterate_measurement_circuits(case.circuit, case.weights, case.inputs))
    )
    edges = {
        frozenset(compiled.find_bit(qubit).index for qubit in gate.qubits) for gate in compiled.get_instructions("cz")
    }
    assert edges == {frozenset({1, other}) for other in (0, 2, 3)}
    sampled = run_on_device(case.circuit, case.weights, case.inputs, device, seed=0)
    np.testing.assert_allclose(sampled, run_native(case), atol=4 / np.sqrt(2000))


def test_predict_takes_a_coupling_map(checkpoint_and_inputs, run_qtlc):
    chain_coupling = ",".join(f"{qubit}-{qubit + 1}" for qubit in range(7))
    assert (
        "your coupling map of 8 qubits"
        in run_qtlc("predict", *checkpoint_and_inputs, "--coupling", chain_coupling, "--shots", 10).err
    )
    assert "supports at most 2" in run_qtlc("predict", *checkpoint_and_inputs, "--coupling", "0-1", exit_code=2).err
    assert "such as 0-1,1-2" in run_qtlc("predict", *checkpoint_and_inputs, "--coupling", "0:1", exit_code=2).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("coupling=[[0, 1], [2, 3]]", "does not join qubit 2"),
        ("coupling=[[1, 2]]", "does not join qubit 1"),
        ("coupling=[[0, 1, 2]]", "not a pair"),
        ("coupling=[[0, 0.5]]", "not a pair"),
        ("coupling=[0, 1]", "list of pairs"),
        ('"H2-1", coupling=[[0, 1]]', "a name or a coupling map"),
    ],
)
def test_invalid_coupling_map_is_rejected(arguments, message):
    with pytest.raises(SpecError, match=message):
        qtlc.loads(
            f"model m {{ qubits 2; h 0; measure X(0) }}\nstudy s {{ start m; test digits, device=device({arguments}) }}"
        ).study("s")


@pytest.mark.parametrize("device", ['"heavy-hex"', '"fake_fez"', "coupling=[[0, 1]]"])
def test_study_evaluates_on_device(tmp_path, device):
    spec = qtlc.loads(f"""
        data d = digits(classes=[0, 1], test=10)
        model m {{ features pca(2), minmax(0, pi); qubits 2; encode angle(ry); conv su4; measure Z(live); head logistic }}
        study s {{ seeds 1; start m; train d, optimizer=adam(0.1), steps=60; test d, device=device({device}, shots=500) }}
    """)
    assert qtlc.run(spec, tmp_path, jobs=1, progress=False)["s"]["accuracy"][0] >= 0.9


@pytest.mark.parametrize(
    ("qubit_count", "device", "message"),
    [
        (2, NamedDevice("h2-1le"), "did you mean `H2-1LE`"),
        (2, NamedDevice("ibm_fez"), "--bundle"),
        (2, NamedDevice("fake_fex"), "did you mean `fake_fez`"),
        (6, NamedDevice("fake_lima"), "fake_lima supports at most 5"),
        (2, NamedDevice("heavy-hex", shots=0), "shots must be from 1"),
        (20, NamedDevice("heavy-hex-3"), "has 20 qubits, and heavy-hex-3 supports at most 19"),
        (32, NamedDevice("H2-1LE"), "the emulation of H2-1LE supports at most 24"),
        (2, NamedDevice("H2-1LE"), r"pip install \"pytket-quantinuum\[pecos\]\""),
    ],
)
def test_unsupported_device_configuration_is_rejected(monkeypatch, qubit_count, device, message):
    monkeypatch.setattr(limits, "find_spec", lambda name: None)
    with pytest.raises(SpecError, match=message):
        check_emulation(create_case(f"model random {{ qubits {qubit_count}; measure Z(live) }}").circuit, device)


def test_seeded_shots_are_independent_of_earlier_runs():
    pytest.importorskip("pytket_pecos")
    circuit = qtlc.loads("model m { qubits 4; encode angle(ry); conv so4; measure Z(live) }").model("m").circuit
    weights = np.linspace(0, 3, circuit.num_weights)
    inputs = np.ones((1, 4))
    results = [run_on_device(circuit, weights, inputs, NamedDevice("H2-1LE", 20), 7).tolist() for _ in range(6)]
    assert results == results[:1] * 6


def test_seeded_noise_is_independent_of_hash_seed(quantinuum_emulator):
    """The iteration order of a set of strings depends on PYTHONHASHSEED."""
    program = (
        "import numpy, qtlc; from qtlc.devices.emulation import NamedDevice, run_on_device\n"
        "spec = qtlc.loads('model m { qubits 3; encode angle(ry); strongly_entangling(20); measure probs(live) }')\n"
        "print(run_on_device(spec.model('m').circuit, numpy.ones(180), numpy.ones((1, 3)), NamedDevice('H2-1', 150), 7))"
    )
    first, second = (
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second
