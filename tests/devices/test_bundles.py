"""Tests of job bundles, which their own scripts submit to mock vendors."""

import json
import re
import runpy
import shutil
import sqlite3
import sys
from pathlib import Path

import numpy as np
import pytest

from qtlc.diagnostics import SpecError, UserError
from qtlc.ir.devices import NamedDevice
from tests.devices.bundles import read_counts, write_bundle
from tests.devices.mock_vendors import MockIbmCloud, MockNexusCloud, ScriptKilled
from tests.strategies import create_case
from tests.targets.routes import parse_predictions, run_native

FORMAT_1_BUNDLE = Path(__file__).parent / "bundle_v1"
ASYMMETRIC_CASE = create_case("""model random {
  qubits 3; encode angle(ry); apply crx, on=chain; swap 0, 2; measure Z(live), "X0 Y1", probs([2, 0])
}""")
CIRCUIT_COUNT = 4  # two samples, in two settings


class Bundle:
    def __init__(self, directory, name, shots):
        self.directory = directory
        case = ASYMMETRIC_CASE
        self.summary = write_bundle(
            directory, case.circuit, case.weights, case.inputs, ["a", "b"], NamedDevice(name, shots)
        )

    def submit(self, *arguments):
        return run_submit_script(self.directory, *arguments)

    def parse_price(self):
        return int(re.search(r"price: about ([\d,]+)", self.summary)[1].replace(",", ""))

    def read_outputs(self):
        return read_counts(self.directory, ASYMMETRIC_CASE.circuit, ASYMMETRIC_CASE.weights)[1]

    def count_shots(self):
        return [
            sum(table.values()) for table in json.loads((self.directory / "counts.json").read_text())["counts"].values()
        ]


def run_submit_script(directory, *arguments):
    """Run the bundle's `submit.py` with `arguments`, and return its exit code or message."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["submit.py", *map(str, arguments)])
        try:
            runpy.run_path(str(directory / "submit.py"), run_name="__main__")
        except SystemExit as exit_error:
            return exit_error.code


@pytest.fixture
def install_mock_cloud(request, monkeypatch):
    def install_for_device(name):
        if name.startswith("H") and not name.startswith("Helios"):
            request.getfixturevalue("quantinuum_emulator")
        cloud = MockIbmCloud() if name.startswith("ibm") else MockNexusCloud()
        cloud.install(monkeypatch)
        return cloud

    return install_for_device


@pytest.mark.parametrize("name", ["ibm_fez", "H2-1", "H2-Emulator", "Helios-1", "Helios-1E"])
def test_counts_use_vendor_bit_order_and_job_is_submitted_once(install_mock_cloud, tmp_path, name):
    cloud = install_mock_cloud(name)
    bundle = Bundle(tmp_path, name, 1000)
    assert bundle.submit(100) is bundle.submit(100) is bundle.submit() is None
    assert len(cloud.jobs) == 1
    assert ("price" in bundle.summary) == (name != "H2-Emulator")
    np.testing.assert_allclose(
        bundle.read_outputs(), run_native(ASYMMETRIC_CASE), atol=0.25 if name == "ibm_fez" else 0.13
    )


@pytest.mark.parametrize("name", ["ibm_lima", "Helios-1"])
def test_cap_below_price_submits_nothing(install_mock_cloud, tmp_path, name):
    cloud = install_mock_cloud(name)
    bundle = Bundle(tmp_path, name, 25_000)
    price = bundle.parse_price()
    assert (
        bundle.submit()
        == bundle.submit(price - 1)
        == f"Nothing was sent. Give a cap of {price} or more: python submit.py CAP"
    )
    assert "usage" in bundle.submit("nan")
    assert not cloud.jobs
    assert bundle.submit(price) is None
    assert price - len(cloud.jobs) <= sum(job.cap for job in cloud.jobs.values()) <= price + 1e-9


def test_quantinuum_price_matches_published_formula(tmp_path):
    """The circuit compiles to four PhasedX gates, one ZZPhase gate, two preparations and two measurements."""
    case = create_case("model random { qubits 2; encode angle(ry); rzz(0.3) 0, 1; apply rx; measure Z(live) }")
    summary = write_bundle(tmp_path, case.circuit, case.weights, case.inputs[:1], ["a"], NamedDevice("H2-1", 50_000))
    assert summary.endswith(f"price: about {5 * 5 + 50_000 * (4 + 10 + 5 * 4) // 5000} HQCs")


def test_shots_over_job_limit_are_split_and_merged(install_mock_cloud, tmp_path):
    cloud = install_mock_cloud("Helios-1")
    bundle = Bundle(tmp_path, "Helios-1", 25_000)
    assert bundle.submit(5000) is None
    assert [len(job.items) for job in cloud.jobs.values()] == [2 * CIRCUIT_COUNT, CIRCUIT_COUNT]
    assert bundle.count_shots() == [25_000] * CIRCUIT_COUNT
    np.testing.assert_allclose(bundle.read_outputs(), run_native(ASYMMETRIC_CASE), atol=4 / np.sqrt(10_000))


def test_forty_million_executions_make_four_jobs_for_ibm(install_mock_cloud, tmp_path):
    install_mock_cloud("ibm_fez")
    inputs = np.tile(ASYMMETRIC_CASE.inputs, (10, 1))
    names = list(map(str, range(20)))
    summary = write_bundle(
        tmp_path, ASYMMETRIC_CASE.circuit, ASYMMETRIC_CASE.weights, inputs, names, NamedDevice("ibm_fez", 10**6)
    )
    script = runpy.run_path(str(tmp_path / "submit.py"))
    jobs = script["plan_remaining_jobs"](script["merge_counts"]([]))
    assert [job["shots"] * len(job["circuits"]) for job in jobs] == [10**7] * 4
    price = int(re.search(r"about ([\d,]+) QPU", summary)[1].replace(",", ""))
    assert 4 * 2 + 4e7 * 250e-6 < price < 4 * 2 + 4e7 * 260e-6  # the repetition delay, and a few microseconds


@pytest.mark.parametrize(("name", "outcome"), [("ibm_fez", "failed"), ("H2-1", "failed"), ("H2-1", "depleted")])
def test_rerun_after_failure_submits_only_missing_shots(install_mock_cloud, tmp_path, name, outcome):
    cloud = install_mock_cloud(name)
    bundle = Bundle(tmp_path, name, 400)
    cloud.outcomes = [outcome]
    missing_shots = {"failed": 1600, "depleted": 1100}[outcome]
    assert bundle.submit(100).startswith(f"{missing_shots:,} shots did not run")
    with pytest.raises(UserError, match="once every shot has run"):
        bundle.read_outputs()
    assert bundle.submit(100) is None
    assert bundle.count_shots() == [400] * CIRCUIT_COUNT
    assert cloud.shots.total() == 400 * CIRCUIT_COUNT


def test_cap_includes_cost_of_earlier_runs(install_mock_cloud, tmp_path):
    cloud = install_mock_cloud("Helios-1")
    bundle = Bundle(tmp_path, "Helios-1", 400)
    price = bundle.parse_price()
    cloud.outcomes = ["depleted"]
    bundle.submit(price)
    assert bundle.submit(price - 5).startswith("Nothing was sent")
    spent = cloud.total_cost
    assert bundle.submit(100) is None
    assert sum(job.cap for job in list(cloud.jobs.values())[1:]) == pytest.approx(100 - spent)


@pytest.mark.parametrize("name", ["ibm_fez", "Helios-1"])
@pytest.mark.parametrize(("outcome", "error"), [("killed", ScriptKilled), ("rejected", ConnectionError)])
def test_interrupted_submission_is_billed_once(install_mock_cloud, tmp_path, name, outcome, error):
    cloud = install_mock_cloud(name)
    bundle = Bundle(tmp_path, name, 100)
    cloud.outcomes = [outcome]
    with pytest.raises(error):
        bundle.submit(100)
    assert bundle.submit(100) is None
    assert (len(cloud.jobs), bundle.count_shots()) == (1, [100] * CIRCUIT_COUNT)


def test_concurrent_script_submits_nothing(install_mock_cloud, tmp_path):
    cloud = install_mock_cloud("Helios-1")
    bundle = Bundle(tmp_path, "Helios-1", 100)
    bundle.submit()
    lock_connection = sqlite3.connect(tmp_path / "sent" / "lock")
    lock_connection.execute("BEGIN EXCLUSIVE")
    assert "already running" in bundle.submit(100)
    assert not cloud.jobs
    lock_connection.close()


@pytest.mark.parametrize(
    ("name", "message"), [("H9-9E", "no device"), ("H2-1SC", "measures nothing"), ("fake_fez", "is a simulation")]
)
def test_bundle_rejects_unknown_or_simulated_device(tmp_path, name, message):
    with pytest.raises((SpecError, UserError), match=message):
        Bundle(tmp_path, name, 100)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(("head", "circuit_count"), [("svm", 6), ("logistic", 18)])
def test_predict_writes_a_bundle_and_reads_its_counts(
    qcnn_checkpoints, digit_files, run_qtlc, install_mock_cloud, tmp_path, head, circuit_count
):
    install_mock_cloud("Helios-1")
    bundle_arguments = [
        "predict",
        qcnn_checkpoints[head],
        *digit_files,
        "--device",
        "Helios-1",
        "--shots",
        4000,
        "--bundle",
        tmp_path,
    ]
    assert re.search(f"circuits: {circuit_count} .* HQCs", run_qtlc(*bundle_arguments).err)
    assert (
        "submit.py adds counts.json"
        in run_qtlc("predict", qcnn_checkpoints[head], "--counts", tmp_path, exit_code=2).err
    )
    run_submit_script(tmp_path, 10_000)
    labels, sampled = parse_predictions(run_qtlc("predict", qcnn_checkpoints[head], "--counts", tmp_path).out)
    exact_labels, exact = parse_predictions(run_qtlc("predict", qcnn_checkpoints[head], *digit_files).out)
    assert labels == exact_labels
    np.testing.assert_allclose(sampled, exact, atol=0.04)

    other = qcnn_checkpoints["svm" if head == "logistic" else "logistic"]
    assert "another checkpoint" in run_qtlc("predict", other, "--counts", tmp_path, exit_code=2).err
    assert (
        "other inputs"
        in run_qtlc("predict", qcnn_checkpoints[head], digit_files[0], "--counts", tmp_path, exit_code=2).err
    )
    assert "not empty" in run_qtlc(*bundle_arguments, exit_code=2).err


def read_format_1_bundle(directory):
    circuit = create_case('model random { qubits 2; weights t[1]; ry(t[0]) 0; measure Z(live), "X0" }').circuit
    return read_counts(directory, circuit, np.array([0.5]))


def test_format_1_bundle_is_readable():
    samples, outputs = read_format_1_bundle(FORMAT_1_BUNDLE)
    assert (samples, outputs.tolist()) == (["zero.png"], [[0.75, 1.0, 0.5]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"id": "other"}, "counts of another job"),
        ({"bit_order": None}, '"bit_order" must be'),
        ({"counts": []}, 'no table for the circuit "sample0_circuit0"'),
        ({"counts": {"sample0_circuit0": {"00": 1}}}, 'no table for the circuit "sample0_circuit1"'),
        ({"counts": {"sample0_circuit0": {"0x3": 1}}}, 'outcome "0x3", where 2 digits'),
        ({"counts": {"sample0_circuit0": {"00": 0.5}}}, "0.5 shots"),
        ({"counts": {"sample0_circuit0": {"00": -1}}}, "-1 shots"),
        ({"counts": {"sample0_circuit0": {}}}, "has no shots"),
    ],
)
def test_malformed_counts_are_rejected(tmp_path, change, message):
    shutil.copy(FORMAT_1_BUNDLE / "job.json", tmp_path)
    (tmp_path / "counts.json").write_text(
        json.dumps(json.loads((FORMAT_1_BUNDLE / "counts.json").read_text()) | change)
    )
    with pytest.raises(UserError, match=message):
        read_format_1_bundle(tmp_path)


def test_counts_accept_byte_order_mark_and_integral_floats(tmp_path):
    shutil.copy(FORMAT_1_BUNDLE / "job.json", tmp_path)
    text = (FORMAT_1_BUNDLE / "counts.json").read_text().replace(": 7,", ": 7.0,")
    (tmp_path / "counts.json").write_text(text, encoding="utf-8-sig")
    assert read_format_1_bundle(tmp_path)[1].tolist() == [[0.75, 1.0, 0.5]]
