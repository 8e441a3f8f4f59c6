"""Estimates circuit outputs from the counts that the submission of a bundle produced."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from qtlc.devices.bundle import BundleModel
from qtlc.devices.counts import parse_counts
from qtlc.devices.job_file import HardwareJob, StoredCall, compute_model_key, read_job, read_json
from qtlc.devices.limits import MAX_PROGRAM_COUNT
from qtlc.devices.measurement_circuits import Counts, ProgramInfo, iterate_output_rows
from qtlc.diagnostics import UserError
from qtlc.targets.qasm import list_outcome_registers

BIT_ORDERS = ("c[0] first", "c[0] last")


@dataclass(frozen=True, eq=False)
class BundleResults:
    """The outputs that a bundle's job and the jobs before it measured.

    Attributes:
        sample_names: The name of each sample.
        input_shape: The shape of one sample at the first stage that is or contains a circuit.
        measured_outputs: Each call of this job, with its outputs of shape (rows, outputs).
        earlier_outputs: The outputs of the calls of earlier jobs, by call index.
    """

    sample_names: list[str]
    input_shape: tuple[int, ...]
    measured_outputs: list[tuple[StoredCall, np.ndarray]]
    earlier_outputs: dict[int, np.ndarray]


def read_bundle_results(path: Path, model: BundleModel) -> BundleResults:
    """Read the bundle directory `path`, or the counts file inside it, which was written for `model`.

    Raises:
        UserError: If a file is missing or malformed, or belongs to another job or checkpoint.
    """
    if path.is_dir():
        path = path / "counts.json"
    job = read_job(path.with_name("job.json"))
    document = read_json(path)
    programs_by_call = _list_programs_by_call(job, model)
    if programs_by_call is None:
        raise UserError(
            f"{path.parent} was written for another checkpoint; pass the checkpoint that created the bundle"
        )
    if document.get("id") != job.id:
        raise UserError(f'{path} holds the counts of another job: its "id" must be "{job.id}", as in job.json')
    if document.get("bit_order") not in BIT_ORDERS:
        raise UserError(
            f'{path}: "bit_order" must be "{BIT_ORDERS[0]}", as in pytket, or "{BIT_ORDERS[1]}", as in Qiskit'
        )
    measured_outputs = []
    for call, programs in zip(job.calls, programs_by_call, strict=True):
        circuit, _, output_count = model.circuits[call.circuit]
        bit_count = len(list_outcome_registers(circuit)) if call.mid_circuit_bits is None else call.mid_circuit_bits
        counts = (_read_program_counts(document, program, bit_count, path) for program in programs)
        rows = iterate_output_rows(circuit, len(job.samples) * call.rows_per_sample, job.plan_mitigation(), counts)
        measured_outputs.append((call, np.array([row[:output_count].copy() for row in rows])))
    earlier_outputs = {int(index): np.array(rows, float) for index, rows in job.earlier_outputs.items()}
    return BundleResults(job.samples, tuple(job.input_shape), measured_outputs, earlier_outputs)


def _list_programs_by_call(job: HardwareJob, model: BundleModel) -> list[list[ProgramInfo]] | None:
    """Return the programs of each call of `job`, or None if `job` was not written for `model`."""
    if job.model != compute_model_key(model.circuits) or job.checkpoint not in (None, model.checkpoint_key):
        return None
    programs_by_call = []
    for call in job.calls:
        if call.circuit >= len(model.circuits) or len(job.samples) * call.rows_per_sample > max(
            len(job.circuits), MAX_PROGRAM_COUNT
        ):
            return None
        circuit = model.circuits[call.circuit].circuit
        programs_by_call.append(call.list_programs(circuit, len(job.samples), job.plan_mitigation()))
    names = [program.name for programs in programs_by_call for program in programs]
    return programs_by_call if names == job.circuits else None


def _read_program_counts(
    document: dict[str, Any], program: ProgramInfo, mid_circuit_bit_count: int, path: Path
) -> Counts:
    tables = document.get("counts")
    table = tables.get(program.name) if isinstance(tables, dict) else None
    if not isinstance(table, dict):
        raise UserError(f'{path}: "counts" has no table for the circuit "{program.name}"')
    extra_bit_count = 0 if program.scale is None else mid_circuit_bit_count
    is_reversed = document["bit_order"] == BIT_ORDERS[1]
    return parse_counts(table, program.register_size, extra_bit_count, is_reversed, f'{path}: "{program.name}"')
