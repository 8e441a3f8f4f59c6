"""Tests of bundle prices and limits against the vendors' formulas, applied to the submitted programs."""

import json
import re
import runpy
from math import ceil
from types import SimpleNamespace

import numpy as np
import pytest
import qiskit_ibm_runtime
from pytket import OpType
from pytket.extensions.quantinuum import QuantinuumAPIOffline, QuantinuumBackend
from pytket.qasm import circuit_from_qasm
from qiskit import qasm2, transpile
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime.fake_provider import FakeLimaV2, FakeMiami

from qtlc.backends.dispatch import get_backend
from qtlc.devices import program_costs
from qtlc.devices.pricing import VENDOR_PRICING, split_into_jobs
from qtlc.diagnostics import UserError
from qtlc.ir.devices import NamedDevice
from tests.devices.bundles import read_counts, write_bundle
from tests.devices.mock_vendors import MockNexusCloud
from tests.devices.test_bundles import run_submit_script
from tests.strategies import create_case

ANGLES = "qubits 3; encode angle(ry); conv su4, on=chain; measure Z(live)"
CONDITIONAL = "qubits 3; encode angle(ry); cx 0, 1; if_measured 0 { ry(0.4) 1; cx 1, 2 }; measure Z(1), Z(2)"
REUSE = "qubits 2; ry(input[0]) 0; for i in 1..4 { ry(input[i]) 1; cx 1, 0; reset 1 }; measure Z(0)"
SWAPS = "qubits 4; encode angle(ry); cx 0, 1; swap 1, 2; cx 2, 3; swap 0, 3; measure Z(live)"


def write_case(directory, body, name, shots=1000, sample_count=1):
    case = create_case(f"model random {{ {body} }}", batch=sample_count)
    samples = list(map(str, range(sample_count)))
    summary = write_bundle(directory, case.circuit, case.weights, case.inputs, samples, NamedDevice(name, shots))
    return case, summary


def parse_price(summary):
    return int(re.search(r"price: about ([\d,]+)", summary)[1].replace(",", ""))


class MeteredIbm:
    """Records each job's limit, and its usage by IBM's formula with Qiskit's own estimate of the duration."""

    def __init__(self, monkeypatch, backend):
        self.jobs = []
        service = SimpleNamespace(backend=lambda name: backend, job=lambda job_id: self.jobs[int(job_id)])
        monkeypatch.setattr(qiskit_ibm_runtime, "QiskitRuntimeService", lambda: service)
        monkeypatch.setattr(qiskit_ibm_runtime.SamplerV2, "run", lambda *args, shots: self.run_job(*args, shots))
        self.backend = backend

    def run_job(self, sampler, circuits, shots):
        delay = self.backend.configuration().default_rep_delay
        job_id = str(len(self.jobs))
        usage = 2 + sum(shots * (delay + circuit.estimate_duration(self.backend.target)) for circuit in circuits)
        register = SimpleNamespace(get_counts=lambda: {"0" * circuits[0].num_clbits: shots})
        job = SimpleNamespace(
            usage=usage,
            limit=sampler.options.max_execution_time,
            job_id=lambda: job_id,
            wait_for_final_state=lambda: None,
            done=lambda: True,
            result=lambda: [SimpleNamespace(data=SimpleNamespace(c=register))] * len(circuits),
            metrics=lambda: {"usage": {"status": "complete", "qpu_charge_time_seconds": usage}},
        )
        self.jobs.append(job)
        return job


@pytest.mark.filterwarnings("ignore:Properties of fake_")
@pytest.mark.parametrize(
    ("name", "backend_type", "body", "shots", "sample_count"),
    [
        ("ibm_miami", FakeMiami, ANGLES, 50_000, 2),  # a repetition delay of 4 ms
        ("ibm_lima", FakeLimaV2, "qubits 5; encode amplitude; measure Z(0)", 100_000, 1),  # a long circuit
        ("ibm_lima", FakeLimaV2, ANGLES, 100_100, 1),  # a second job of 100 shots
    ],
)
def test_ibm_jobs_fit_their_limits_at_the_lowest_cap(
    tmp_path, monkeypatch, name, backend_type, body, shots, sample_count
):
    cloud = MeteredIbm(monkeypatch, backend_type())
    price = parse_price(write_case(tmp_path, body, name, shots, sample_count)[1])
    assert run_submit_script(tmp_path, price - 1).startswith(f"Nothing was sent. Give a cap of {price} ")
    assert run_submit_script(tmp_path, price) is None
    assert all(job.usage <= job.limit <= 1.03 * job.usage + 1 for job in cloud.jobs)
    assert sum(job.limit for job in cloud.jobs) == price


@pytest.mark.filterwarnings("ignore:Properties of fake_")
def test_script_prices_and_checks_the_live_backend(tmp_path, monkeypatch):
    cloud = MeteredIbm(monkeypatch, FakeMiami())
    summary = write_case(tmp_path / "static", ANGLES, "ibm_unreleased", 100_000)[1]
    assert parse_price(summary) < 30 and "typical back end" in summary
    assert "Give a cap of 403 " in run_submit_script(tmp_path / "static", 100)
    write_case(tmp_path / "dynamic", CONDITIONAL, "ibm_unreleased")
    assert "ibm_unreleased cannot run sample0_circuit0" in run_submit_script(tmp_path / "dynamic", 100)
    assert not cloud.jobs


def test_jobs_are_split_below_ibm_three_hour_limit():
    shot_counts = {"fast": 10**6, "slow": 10**6}
    jobs = split_into_jobs(VENDOR_PRICING["ibm"], shot_counts, {"fast": 0.004, "slow": 0.2})
    assert max(job["price"] for job in jobs) < 3 * 3600
    assert {
        name: sum(job["shots"] * job["circuits"].count(name) for job in jobs) for name in shot_counts
    } == shot_counts


def compute_hqcs(program, shots):
    operation_types = [
        command.op.op.type if command.op.type == OpType.Conditional else command.op.type for command in program
    ]
    measurements = program.n_qubits + operation_types.count(OpType.Measure) + operation_types.count(OpType.Reset)
    return (
        5
        + shots
        * (operation_types.count(OpType.PhasedX) + 10 * operation_types.count(OpType.ZZPhase) + 5 * measurements)
        / 5000
    )


@pytest.mark.parametrize("body", [CONDITIONAL, REUSE, SWAPS, 'qubits 2; encode angle(ry); measure "Z0", "X0 X1"'])
def test_h2_price_matches_compiled_programs(tmp_path, body):
    summary = write_case(tmp_path, body, "H2-1", 10_000, sample_count=2)[1]
    backend = QuantinuumBackend("H2-1", api_handler=QuantinuumAPIOffline())
    programs = [backend.get_compiled_circuit(circuit_from_qasm(path)) for path in tmp_path.glob("circuits/*")]
    assert parse_price(summary) == ceil(sum(compute_hqcs(program, 10_000) for program in programs) - 1e-9)


def test_helios_price_counts_the_swaps_in_its_qir(tmp_path, monkeypatch):
    import pyqir

    MockNexusCloud().install(monkeypatch)
    summary = write_case(tmp_path, SWAPS, "Helios-1", 5000)[1]
    bitcode = runpy.run_path(str(tmp_path / "submit.py"))["convert_to_qir"](
        circuit_from_qasm(next(tmp_path.glob("circuits/*")))
    )
    calls = re.findall(
        r"call void @__quantum__qis__(\w+)__body", str(pyqir.Module.from_bitcode(pyqir.Context(), bitcode))
    )
    assert calls.count("rzz") > 2
    assert parse_price(summary) == 5 + calls.count("rxy") + 10 * calls.count("rzz") + 5 * (4 + calls.count("mz"))


def test_program_cap_covers_its_estimate(tmp_path, monkeypatch):
    MockNexusCloud().install(monkeypatch)
    write_case(tmp_path, 'qubits 4; encode angle(ry); measure "Z0", "X0 X1 X2 X3"', "H2-1", 10_000)
    script = runpy.run_path(str(tmp_path / "submit.py"))
    (job,) = script["plan_remaining_jobs"](script["merge_counts"]([]))
    caps = [script["get_program_cap"](job | {"cap": job["price"]}, name) for name in job["circuits"]]
    backend = QuantinuumBackend("H2-1", api_handler=QuantinuumAPIOffline())
    programs = [
        backend.get_compiled_circuit(circuit_from_qasm(script["get_circuit_path"](name))) for name in job["circuits"]
    ]
    assert caps == pytest.approx([compute_hqcs(program, 10_000) for program in programs])
    assert caps[0] != caps[1]


def test_programs_beyond_the_compilation_limit_are_not_underpriced(tmp_path, monkeypatch):
    circuit = create_case("model random { qubits 3; encode angle(ry); apply cx, on=chain; measure Z(live) }").circuit
    inputs = np.array([[0, 0, 0], [0.3, 0.5, 0.7], [0, 0.2, 0]])
    device = NamedDevice("H2-1", 10_000)
    exact = parse_price(write_bundle(tmp_path / "exact", circuit, np.zeros(0), inputs, list("abc"), device))
    monkeypatch.setattr(program_costs, "MAX_COMPILED_PROGRAMS", 1)
    assert parse_price(write_bundle(tmp_path / "bound", circuit, np.zeros(0), inputs, list("abc"), device)) > exact


@pytest.mark.parametrize(
    ("name", "body", "message"),
    [
        *(
            (name, "qubits 48; encode angle(ry); measure Z(47)", "48 qubits")
            for name in ("H2-Emulator", "H2-1LE", "H2-1E", "Helios-1E")
        ),
        ("ibm_lima", "qubits 6; encode angle(ry); measure Z(5)", "ibm_lima supports at most 5"),
        ("ibm_miami", CONDITIONAL, "cannot act on a measurement"),
    ],
)
def test_bundle_is_rejected_if_device_cannot_run_circuit(tmp_path, name, body, message):
    with pytest.raises(UserError, match=message):
        write_case(tmp_path, body, name)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("bit_order", "format_outcome"),
    [("c[0] last", str), ("c[0] last", lambda key: key.replace(" ", "")), ("c[0] first", lambda key: key[::-1])],
)
def test_counts_may_include_mid_circuit_registers(tmp_path, bit_order, format_outcome):
    import torch

    case, _ = write_case(tmp_path, CONDITIONAL, "ibm_fez")
    simulator = AerSimulator(seed_simulator=0)
    program = transpile(qasm2.load(tmp_path / "circuits" / "sample0_circuit0.qasm"), simulator)
    counts = simulator.run(program, shots=4000).result().get_counts()
    assert all(" " in key for key in counts)
    document = {"id": json.loads((tmp_path / "job.json").read_text())["id"], "bit_order": bit_order}
    document["counts"] = {"sample0_circuit0": {format_outcome(key): count for key, count in counts.items()}}
    (tmp_path / "counts.json").write_text(json.dumps(document))
    expected = get_backend("native").create_evaluator(case.circuit, torch.float64, None)(
        *map(torch.tensor, (case.weights, case.inputs))
    )
    np.testing.assert_allclose(read_counts(tmp_path, case.circuit, case.weights)[1], expected, atol=0.06)

    document["counts"] = {"sample0_circuit0": {format_outcome("0 1")[:1] + " 0 0": 5}}
    (tmp_path / "counts.json").write_text(json.dumps(document))
    with pytest.raises(UserError, match="for the register `c`"):
        read_counts(tmp_path, case.circuit, case.weights)
