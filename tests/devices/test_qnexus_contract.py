"""Tests a bundle's script against the real qnexus package, which needs its own environment for an older pandas."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from qtlc.ir.devices import NamedDevice
from tests.devices.bundles import read_counts, write_bundle
from tests.strategies import create_case

QNEXUS_PYTHON = os.environ.get("QTLC_QNEXUS_PYTHON")
CASE = create_case(
    "model random { qubits 3; encode angle(ry); cx 0, 1; barrier; if_measured 2 { x 1 }; reset 2; measure Z(live) }"
)


@pytest.mark.skipif(not QNEXUS_PYTHON, reason="QTLC_QNEXUS_PYTHON must name a Python with qnexus, as .ci/run does")
@pytest.mark.parametrize(("name", "config_type"), [("H2-1", "QuantinuumConfig"), ("Helios-1E", "HeliosConfig")])
def test_submit_script_runs_on_the_real_client(tmp_path, name, config_type):
    bundle_directory = tmp_path / "job"
    device = NamedDevice(name, shots=100, optimization_level=1)
    write_bundle(bundle_directory, CASE.circuit, CASE.weights, CASE.inputs, ["a", "b"], device)

    command = [QNEXUS_PYTHON, "-I", Path(__file__).with_name("qnexus_contract.py"), bundle_directory, "40"]
    process = subprocess.run(command, capture_output=True, text=True, env={"HOME": str(tmp_path)}, timeout=300)
    assert process.returncode == 0, process.stderr
    log = json.loads(process.stdout.splitlines()[-1])

    assert log["exit_codes"][0].startswith("150 shots did not run")
    assert log["exit_codes"][1] is None
    executions = [
        definition for definition in log["definitions"] if definition["job_definition_type"] == "execute_job_definition"
    ]
    assert [[item["n_shots"] for item in job["items"]] for job in executions] == [[100, 100], [50], [100]]
    assert sum(item["max_cost"] for item in executions[0]["items"]) == pytest.approx(40)
    assert {job["backend_config"]["type"] for job in executions} == {config_type}
    assert all(definition.get("optimisation_level", 1) == 1 for definition in log["definitions"])
    assert read_counts(bundle_directory, CASE.circuit, CASE.weights)[1].tolist() == [[-1, 1, 1]] * 2
