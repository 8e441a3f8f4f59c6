"""The format of a bundle's `job.json`, and the migration of its earlier versions."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qtlc.devices.measurement_circuits import ProgramInfo, list_programs
from qtlc.diagnostics import UserError
from qtlc.ir.circuit import Circuit
from qtlc.ir.mitigation import MitigationPlan, normalize_mitigation, plan_mitigation
from qtlc.ir.records import compute_content_key

BUNDLE_FORMAT = 2


class TrainedCircuit(NamedTuple):
    """One circuit of a model, as a device runs it.

    Attributes:
        circuit: The circuit.
        weights: Its weights, with shape (num_weights,).
        output_count: The number of its leading outputs that the model reads, or None for all.
    """

    circuit: Circuit
    weights: np.ndarray
    output_count: int | None = None


@dataclass(frozen=True)
class StoredCall:
    """One call of a circuit by the model's forward pass. The field names are the stored keys.

    Attributes:
        index: Its index among all calls of the forward pass.
        circuit: The index of its circuit among those of the model.
        rows_per_sample: The number of input rows for each sample.
        mid_circuit_bits: The number of mid-circuit registers in each program, or None if the circuit determines it.
    """

    index: int
    circuit: int
    rows_per_sample: int
    mid_circuit_bits: int | None

    def list_programs(self, circuit: Circuit, sample_count: int, plan: MitigationPlan) -> list[ProgramInfo]:
        """Return its programs for `sample_count` samples, with names that no other call uses."""
        prefix = f"call{self.index}_" if self.index else ""
        programs = list_programs(circuit, sample_count, self.rows_per_sample, plan)
        return [program._replace(name=prefix + program.name) for program in programs]


@dataclass(frozen=True)
class HardwareJob:
    """The contents of `job.json`. The field names are the stored keys, so they must not change.

    Attributes:
        format: The version of the bundle format.
        id: A hash of the job. `counts.json` repeats it, so that counts of another job are detected.
        model: A hash of the model's circuits and their weights.
        checkpoint: A hash of all arrays of the checkpoint, or None if it is unknown.
        device: The device name.
        shots: The number of shots for each circuit, which mitigation divides among several programs.
        mitigation: The mitigation methods, as `--mitigation` takes them.
        samples: The sample names, in input order.
        input_shape: The shape of one sample at the first stage that is or contains a circuit.
        calls: The circuit calls that the programs evaluate.
        earlier_outputs: The outputs that earlier jobs measured, by call index.
        circuits: The names of the files in `circuits/`, without the `.qasm` extension.
        circuit_shots: The number of shots for each of `circuits`.
    """

    format: int
    id: str
    model: str
    checkpoint: str | None
    device: str
    shots: int
    mitigation: str
    samples: list[str]
    input_shape: list[int]
    calls: list[StoredCall]
    earlier_outputs: dict[str, list[list[float]]]
    circuits: list[str]
    circuit_shots: list[int]

    def plan_mitigation(self) -> MitigationPlan:
        """Return the division of `shots` that `mitigation` makes."""
        return plan_mitigation(normalize_mitigation(self.mitigation), self.shots)


def compute_model_key(circuits: Sequence[TrainedCircuit]) -> str:
    """Hash the qubit count, observables and weights of each of `circuits`.

    Counts may arrive weeks later, so the hash covers only values that are equal across releases and machines.
    """
    values: list[object] = []
    for circuit, weights, _ in circuits:
        values += [circuit.num_qubits, tuple(map(str, circuit.observables)), tuple(weights.tolist())]
    return compute_content_key(*values)


def write_job(path: Path, job: HardwareJob) -> None:
    """Write `job` to the file `path`."""
    path.write_text(json.dumps(asdict(job), indent=1) + "\n", encoding="utf-8")


def read_job(path: Path) -> HardwareJob:
    """Read the file `path`, in any format so far, or raise `UserError` if it is missing or malformed."""
    document = read_json(path)
    if document.get("format") not in range(1, BUNDLE_FORMAT + 1):
        raise UserError(f"{path} has format {document.get('format')}, and this qtlc reads formats 1 to {BUNDLE_FORMAT}")
    try:
        if document["format"] == 1:
            document = _migrate_format_1(document)
        document["calls"] = [StoredCall(**call) for call in document["calls"]]
        job = HardwareJob(**document)
        integers = [job.shots, *job.input_shape]
        for call in job.calls:
            integers += [call.index, call.circuit, call.rows_per_sample, call.mid_circuit_bits or 0]
        is_valid = all(isinstance(value, int) and value >= 0 for value in integers) and isinstance(job.samples, list)
        if is_valid and all(
            np.array(rows, float).ndim == 2 and key.isdecimal() for key, rows in job.earlier_outputs.items()
        ):
            return job
    except AttributeError, KeyError, TypeError, ValueError:
        pass
    raise UserError(f"{path} is corrupt; write the bundle again, and copy the counts into it")


def _migrate_format_1(document: dict[str, Any]) -> dict[str, Any]:
    """Add the keys of format 2. A job of format 1 runs the model's only circuit once for each sample."""
    return document | {
        "checkpoint": None,
        "mitigation": "",
        "input_shape": [1],
        "calls": [asdict(StoredCall(index=0, circuit=0, rows_per_sample=1, mid_circuit_bits=None))],
        "earlier_outputs": {},
        "circuit_shots": [document["shots"]] * len(document["circuits"]),
    }


def read_json(path: Path) -> dict[str, Any]:
    """Read the JSON object in the bundle's file `path`, or raise `UserError`."""
    try:
        document = json.loads(path.read_bytes())
    except FileNotFoundError:
        hint = "a bundle holds job.json, and its submit.py adds counts.json once every shot has run"
        raise UserError(f"there is no {path}; {hint}") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not JSON: {error}") from None
    if not isinstance(document, dict):
        raise UserError(f"{path} must hold one JSON object")
    return document
