"""In-process mocks of the vendors' cloud services, with failure injection and cost accounting."""

import re
import struct
import sys
import uuid
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pyqir
import qiskit_ibm_runtime
from pytket.extensions.quantinuum import QuantinuumAPIOffline, QuantinuumBackend
from qiskit import QuantumCircuit
from qiskit.quantum_info import Statevector
from qiskit_ibm_runtime.fake_provider import FakeLimaV2


class ScriptKilled(BaseException):
    """Simulates the termination of the submission script."""


class MockCloud:
    """The state that both vendors' mocks share.

    Attributes:
        jobs: The accepted jobs, by id.
        shots: The number of shots that ran, by circuit name.
        total_cost: The amount billed so far.
        outcomes: The outcomes of the next jobs: "failed", "depleted", "killed" (after submission) or "rejected".
    """

    def __init__(self):
        self.jobs = {}
        self.shots = Counter()
        self.total_cost = 0.0
        self.outcomes = []

    def accept_job(self, name, cap):
        outcome = self.outcomes.pop(0) if self.outcomes else "done"
        if outcome == "rejected":
            raise ConnectionError
        job = SimpleNamespace(id=str(uuid.uuid4()), name=name, cap=cap, outcome=outcome)
        self.jobs[job.id] = job
        return job


class MockIbmCloud(MockCloud):
    """Runs the real client's sampler on a fake back end, and mocks only the service that looks up jobs."""

    def install(self, monkeypatch):
        cloud = self
        real_run = qiskit_ibm_runtime.SamplerV2.run

        def run(sampler, pubs, *, shots):
            assert len(pubs) * shots <= 10_000_000
            (name,) = sampler.options.environment.job_tags
            job = cloud.accept_job(name, sampler.options.max_execution_time)
            job.local = real_run(sampler, pubs, shots=shots)
            seconds = 2
            job.local.job_id = lambda: job.id
            if job.outcome == "failed":
                job.local.done = lambda: False
            else:
                cloud.shots["all"] += len(pubs) * shots
                seconds += int(0.0003 * len(pubs) * shots)
            job.local.metrics = lambda: {"usage": {"qpu_charge_time_seconds": seconds, "status": "complete"}}
            cloud.total_cost += seconds
            if job.outcome == "killed":
                raise ScriptKilled
            return job.local

        class Service:
            def backend(self, name):
                return FakeLimaV2()

            def job(self, job_id):
                return cloud.jobs[job_id].local

            def jobs(self, job_tags):
                return [job.local for job in cloud.jobs.values() if [job.name] == job_tags]

        monkeypatch.setattr(qiskit_ibm_runtime.SamplerV2, "run", run)
        monkeypatch.setattr(qiskit_ibm_runtime, "QiskitRuntimeService", Service)


class JobError(Exception):
    pass


class IncompleteJobItemRef(SimpleNamespace):
    pass


class MockNexusCloud(MockCloud):
    """Mocks qnexus, which requires an older pandas, with the same signatures. Circuits run on PECOS."""

    def __init__(self):
        super().__init__()
        self.backend = QuantinuumBackend("H2-1LE", api_handler=QuantinuumAPIOffline())
        self.functions = {
            "projects.get_or_create": lambda name: name,
            "circuits.upload": lambda circuit, project, name: SimpleNamespace(circuit=circuit, name=name),
            "qir.upload": lambda qir, name, project: SimpleNamespace(qir=qir, name=name),
            "QuantinuumConfig": lambda *, device_name: device_name,
            "HeliosConfig": lambda *, system_name, emulator_config=None: system_name,
            "compile": self.compile,
            "start_execute_job": self.start_execute_job,
            "jobs.get": lambda *, id: self.jobs[id],
            "jobs.get_all": lambda *, name_exact: (job for job in self.jobs.values() if job.name in name_exact),
            "jobs.wait_for": self.wait_for,
            "jobs.results": lambda job, allow_incomplete: job.items,
            "jobs.status": lambda job: SimpleNamespace(cost=job.cost),
        }

    def install(self, monkeypatch):
        client = SimpleNamespace(
            **{namespace: SimpleNamespace() for namespace in ("projects", "circuits", "qir", "jobs")}
        )
        for path, function in self.functions.items():
            namespace, _, name = path.rpartition(".")
            setattr(getattr(client, namespace) if namespace else client, name, function)
        references = SimpleNamespace(IncompleteJobItemRef=IncompleteJobItemRef, ResultVersions=SimpleNamespace(RAW=4))
        modules = {
            "qnexus": client,
            "qnexus.exceptions": SimpleNamespace(JobError=JobError),
            "qnexus.models": SimpleNamespace(HeliosEmulatorConfig=dict),
            "qnexus.models.references": references,
        }
        for name, module in modules.items():
            monkeypatch.setitem(sys.modules, name, module)

    def compile(self, programs, backend_config, name, *, project, timeout):
        compiled = self.backend.get_compiled_circuit
        return [SimpleNamespace(circuit=compiled(program.circuit), name=program.name) for program in programs]

    def start_execute_job(self, programs, n_shots, backend_config, name, *, project, max_cost, n_qubits=None):
        assert n_shots <= 10_000 and len(max_cost) == len(programs)
        job = self.accept_job(name, sum(cap or 0 for cap in max_cost))
        shots = {"failed": [], "depleted": [n_shots, n_shots // 4]}.get(job.outcome, [n_shots] * len(programs))
        job.items = [self._create_job_item(program, count) for program, count in zip(programs, shots, strict=False)]
        job.items += [IncompleteJobItemRef(last_status_detail=SimpleNamespace(status="ERROR"))] * (
            len(programs) - len(shots)
        )
        job.cost = sum(5 + count / 1000 for count in shots)
        self.total_cost += job.cost
        if job.outcome == "killed":
            raise ScriptKilled
        return job

    def wait_for(self, job, *, timeout):
        if job.outcome in ("failed", "depleted"):
            raise JobError(job.outcome)

    def _create_job_item(self, program, shots):
        self.shots[program.name] += shots
        if hasattr(program, "qir"):
            download = {4: _run_qir(program.qir, shots)}
            result = lambda version: download[version]  # noqa: E731
        else:
            result = lambda: self.backend.run_circuit(program.circuit, shots, seed=1)  # noqa: E731
        return SimpleNamespace(download_result=result, last_status_detail=SimpleNamespace(status="COMPLETED"))


def _run_qir(bitcode, shots):
    """Simulate the QIR program with Qiskit, and report each shot as an integer register, as Helios does."""
    text = str(pyqir.Module.from_bitcode(pyqir.Context(), bitcode))
    circuit = QuantumCircuit(int(re.search(r'required_num_qubits"="(\d+)', text)[1]))
    measured_qubits = []
    for gate, arguments in re.findall(r"call void @__quantum__qis__(\w+)__body\((.*)\)", text):
        values = list(map(_parse_qir_argument, arguments.split(", ")))
        if gate == "mz":
            measured_qubits.append(values[0])
        elif not gate.startswith("barrier"):
            {"rxy": circuit.r, "rz": circuit.rz, "rzz": circuit.rzz}[gate](*values)
    probabilities = Statevector(circuit).probabilities(sorted(measured_qubits))
    numbers = np.random.default_rng(1).choice(len(probabilities), shots, p=probabilities).tolist()
    return SimpleNamespace(results=[SimpleNamespace(entries=[("USER:INT:c", number)]) for number in numbers])


def _parse_qir_argument(argument):
    kind, literal = argument.split(" ", 1)
    if kind == "double":
        return struct.unpack(">d", bytes.fromhex(literal[2:].zfill(16)))[0] if "x" in literal else float(literal)
    return 0 if literal == "null" else int(literal.split()[2])
