"""Tests of bundles for whole models, with kernels, branches, patches, chained circuits and mitigation."""

import json
import runpy
from collections import Counter

import numpy as np
import pytest
from qiskit import qasm2
from qiskit.quantum_info import Statevector

import qtlc
from qtlc.devices.pricing import VENDOR_PRICING
from qtlc.devices.quantinuum import QuantinuumEmulator
from qtlc.ir.devices import NamedDevice
from tests.devices.bundles import read_counts, write_bundle
from tests.devices.mock_vendors import MockIbmCloud, MockNexusCloud
from tests.devices.test_bundles import run_submit_script
from tests.devices.test_pricing import parse_price
from tests.strategies import create_case
from tests.targets.routes import parse_predictions, run_native

CIRCUIT = "qubits 2; encode angle(ry); apply crx, on=chain"
MODELS = {
    "kernel": "qubits 2; encode zz; measure state; head svm(fidelity)",
    "patches": f"patches 2 {{ dense 2; {CIRCUIT}; measure Z(live), X(1) }}; head linear",
    "branches": f"parallel {{ branch {{ {CIRCUIT}; measure Z(1) }}; branch {{ {CIRCUIT}; measure X(0) }} }}; head linear",
    "bypass": f"parallel {{ branch {{ {CIRCUIT}; measure Z(1) }}; branch {{ dense 2, relu }} }}; head linear",
    "chain": f"{CIRCUIT}; measure Z(live); dense 2, tanh; {CIRCUIT}; measure bloch(1); head svm",
    "recurrent": f"recurrent state=2 {{ dense 2; {CIRCUIT}; measure Z(live) }}; head linear",
}
SAMPLE_SHAPES = {"patches": (4, 4), "recurrent": (2, 1)}
RING_CASE = create_case('model random { qubits 3; encode angle(ry); apply crx, on=ring; measure Z(live), "X0" }')
PAIR_CASE = create_case("model random { qubits 2; encode angle(ry); rzz(0.3) 0, 1; cx 1, 0; measure Z(0) }")
pytestmark = pytest.mark.filterwarnings("ignore:.*as its kernel's vectors")


def save_model(name, directory):
    """Fit the model `name`, and return the paths of its checkpoint and of two samples."""
    inputs = np.random.default_rng(0).uniform(0, 1, (8, *SAMPLE_SHAPES.get(name, (2,))))
    model = qtlc.loads(f"model m {{ {MODELS[name]} }}").model("m")
    qtlc.Classifier(model, steps=2).fit(inputs, np.arange(8) % 2).save(directory / "model.safetensors")
    np.save(directory / "inputs.npy", inputs[:2])
    return directory / "model.safetensors", directory / "inputs.npy"


def write_exact_counts(directory):
    """Write counts in proportion to Qiskit's exact probabilities for each program of the bundle `directory`."""
    job = json.loads((directory / "job.json").read_text())
    counts = {}
    for name in job["circuits"]:
        program = qasm2.load(directory / "circuits" / f"{name}.qasm")
        qubits = [program.find_bit(instruction.qubits[0]).index for instruction in program.get_instructions("measure")]
        probabilities = Statevector(program.remove_final_measurements(inplace=False)).probabilities_dict(qubits)
        counts[name] = {outcome: round(1e12 * probability) for outcome, probability in probabilities.items()}
    (directory / "counts.json").write_text(json.dumps({"id": job["id"], "bit_order": "c[0] last", "counts": counts}))
    return job


@pytest.mark.parametrize(
    ("name", "job_count"),
    [("kernel", 1), ("patches", 1), ("branches", 1), ("bypass", 1), ("chain", 2), ("recurrent", 2)],
)
def test_bundles_reproduce_exact_predictions(tmp_path, run_qtlc, name, job_count):
    checkpoint, inputs = save_model(name, tmp_path)
    options = ["--device", "Helios-1", "--include-training-data"]
    counts_options = []
    for job_index in range(job_count):
        if counts_options:
            assert "later circuits" in run_qtlc("predict", checkpoint, *counts_options, exit_code=2).err
        directory = tmp_path / f"job{job_index}"
        summary = run_qtlc("predict", checkpoint, inputs, *options, *counts_options, "--bundle", directory).err
        assert ("write the next job" in summary) == (job_index < job_count - 1)
        assert f"circuits: {len(write_exact_counts(directory)['circuits'])} " in summary
        counts_options = ["--counts", directory]
    if name == "bypass":
        assert "give the bundle's inputs" in run_qtlc("predict", checkpoint, *counts_options, exit_code=2).err
        counts_options.append(inputs)
    _, actual = parse_predictions(run_qtlc("predict", checkpoint, *counts_options).out)
    _, expected = parse_predictions(run_qtlc("predict", checkpoint, inputs).out)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_kernel_bundle_needs_consent_and_prices_every_pair(tmp_path, run_qtlc):
    checkpoint, inputs = save_model("kernel", tmp_path)
    arguments = ["predict", checkpoint, inputs, "--device", "H2-1", "--bundle", tmp_path / "job"]
    assert "--include-training-data" in run_qtlc(*arguments, exit_code=2).err
    assert "too few" in run_qtlc(*arguments, "--shots", 3, "--mitigation", "readout, zne", exit_code=2).err
    assert not (tmp_path / "job").exists()
    summary = run_qtlc(*arguments, "--include-training-data").err
    emulator = QuantinuumEmulator(NamedDevice("H2-1"))
    programs = [emulator.compile_program(path.read_text()) for path in (tmp_path / "job" / "circuits").iterdir()]
    price = sum(VENDOR_PRICING["quantinuum"].circuit_fee + 1000 * emulator.estimate_shot_price(p) for p in programs)
    assert price <= parse_price(summary) <= 1.05 * price


def test_mitigated_ibm_bundle_spends_the_stated_shots_and_reduces_the_error(tmp_path, monkeypatch):
    case = RING_CASE
    errors = []
    for mitigation in "", "readout, zne":
        directory = tmp_path / str(len(errors))
        cloud = MockIbmCloud()
        cloud.install(monkeypatch)
        device = NamedDevice("ibm_lima", 20_000, mitigation=mitigation)
        summary = write_bundle(directory, case.circuit, case.weights, case.inputs, ["a", "b"], device)
        assert run_submit_script(directory, parse_price(summary)) is None
        assert cloud.shots.total() == 4 * 20_000
        errors.append(np.linalg.norm(read_counts(directory, case.circuit, case.weights)[1] - run_native(case)))
        monkeypatch.undo()
    assert errors[1] < errors[0] / 2


def test_mitigated_helios_bundle_runs_as_qir(tmp_path, monkeypatch):
    case = PAIR_CASE
    MockNexusCloud().install(monkeypatch)
    device = NamedDevice("Helios-1", 10_000, mitigation="readout, zne")
    summary = write_bundle(tmp_path, case.circuit, case.weights, case.inputs[:1], ["a"], device)
    assert run_submit_script(tmp_path, parse_price(summary)) is None
    np.testing.assert_allclose(read_counts(tmp_path, case.circuit, case.weights)[1], run_native(case)[:1], atol=0.08)


@pytest.mark.parametrize("name", ["ibm_lima", "H2-1", "Helios-1"])
def test_folded_gates_survive_the_vendor_compiler(tmp_path, monkeypatch, name):
    case = RING_CASE if name == "ibm_lima" else PAIR_CASE
    device = NamedDevice(name, mitigation="readout, zne(scales=[1, 3, 5])")
    write_bundle(tmp_path, case.circuit, case.weights, case.inputs[:1], ["a"], device)
    names = ["sample0_circuit0", "sample0_circuit0_scale3", "sample0_circuit0_scale5"]
    if name == "ibm_lima":
        MockIbmCloud().install(monkeypatch)
        compile_circuit = runpy.run_path(str(tmp_path / "submit.py"))["compile_circuit"]
        gate_counts = [compile_circuit(program).count_ops()["cx"] for program in names]
        layouts = Counter(
            tuple(compile_circuit(program).layout.final_index_layout()) for program in [*names, "calibration1"]
        )
        assert len(layouts) == 1
    else:
        emulator = QuantinuumEmulator(device)
        sources = [(tmp_path / "circuits" / f"{program}.qasm").read_text() for program in names]
        gate_counts = [emulator.count_two_qubit_gates(emulator.compile_program(source)) for source in sources]
    assert gate_counts == [scale * gate_counts[0] for scale in (1, 3, 5)]
