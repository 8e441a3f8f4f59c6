"""Writes job bundles for real hardware.

A bundle is a directory with OpenQASM 2 programs, `job.json`, and a script that submits them with the vendor's client.
"""

import ast
import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from math import ceil
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qtlc.analysis.measurement_groups import group_observables
from qtlc.devices.catalogue import find_stored_backend, get_device_entry
from qtlc.devices.emulation import DeviceCost
from qtlc.devices.job_file import BUNDLE_FORMAT, HardwareJob, StoredCall, TrainedCircuit, compute_model_key, write_job
from qtlc.devices.limits import check_job, check_program_count
from qtlc.devices.measurement_circuits import ProgramInfo, list_programs
from qtlc.devices.pricing import VENDOR_PRICING, Pricing, estimate_circuit_price, split_into_jobs
from qtlc.devices.program_costs import ProgramCost, estimate_program_costs
from qtlc.devices.workloads import DeviceWorkload
from qtlc.diagnostics import UserError
from qtlc.ir.devices import NamedDevice
from qtlc.ir.mitigation import format_mitigation, plan_mitigation
from qtlc.ir.records import compute_content_key
from qtlc.targets.qasm import generate_qasm_source, list_outcome_registers
from qtlc.targets.templating import render_template

_MAX_REGISTER_BITS = 63  # the largest classical register that Quantinuum accepts


class BundleModel(NamedTuple):
    """The circuits of a model, and a hash of all arrays of its checkpoint."""

    circuits: Sequence[TrainedCircuit]
    checkpoint_key: str


class CircuitCallInputs(NamedTuple):
    """The inputs of one call of a circuit by a model's forward pass.

    Attributes:
        call_index: The index of the call among all calls of the forward pass.
        circuit_index: The index of its circuit among those of the model.
        rows: The circuit's inputs, with shape (rows, num_inputs). Each sample has equally many consecutive rows.
    """

    call_index: int
    circuit_index: int
    rows: np.ndarray


@dataclass(frozen=True, eq=False)
class BundleRequest:
    """The work of one job.

    Attributes:
        sample_names: The name of each sample.
        input_shape: The shape of one sample at the first stage that is or contains a circuit.
        calls: The circuit calls to run.
        earlier_outputs: The outputs that earlier jobs measured, by call index, each with shape (rows, outputs).
    """

    sample_names: list[str]
    input_shape: Sequence[int]
    calls: Sequence[CircuitCallInputs]
    earlier_outputs: Mapping[int, np.ndarray]


class _PricedProgram(NamedTuple):
    info: ProgramInfo
    source: str
    cost: ProgramCost


def write_bundle(directory: Path, model: BundleModel, request: BundleRequest, device: NamedDevice) -> str:
    """Write a job bundle that runs the calls of `request` on `device`.

    Args:
        directory: The bundle directory. It must be empty or not exist.
        model: The circuits to run.
        request: Their inputs.
        device: The vendor's machine, the shot count and the mitigation.

    Returns:
        A one-line summary of the job's size and estimated price.

    Raises:
        UserError: If `device` does not accept jobs or cannot run a circuit of `model`, or if `directory` is not empty.
    """
    _check_bundle_request(directory, model, request, device)
    entry = get_device_entry(device)
    sample_count = len(request.sample_names)
    stored_calls = []
    programs: list[_PricedProgram] = []
    for call in request.calls:
        stored_call, call_programs = _build_programs(model.circuits[call.circuit_index], call, sample_count, device)
        stored_calls.append(stored_call)
        programs += call_programs

    pricing = VENDOR_PRICING[entry.vendor]
    shot_counts = {program.info.name: program.info.shots for program in programs}
    if entry.is_charged:
        shot_prices = {program.info.name: program.cost.shot_price for program in programs}
    else:
        pricing = replace(pricing, job_fee=0, circuit_fee=0)
        shot_prices = dict.fromkeys(shot_counts, 0.0)

    (directory / "circuits").mkdir(parents=True)
    for program in programs:
        (directory / "circuits" / f"{program.info.name}.qasm").write_text(program.source, encoding="utf-8")
    (directory / "submit.py").write_text(_render_script(device, pricing, shot_prices), encoding="utf-8")
    model_key = compute_model_key(model.circuits)
    job = HardwareJob(
        format=BUNDLE_FORMAT,
        id=compute_content_key(model_key, device, *(call.rows.tobytes().hex() for call in request.calls)),
        model=model_key,
        checkpoint=model.checkpoint_key,
        device=device.name,
        shots=device.shots,
        mitigation=format_mitigation(device.mitigation),
        samples=request.sample_names,
        input_shape=list(request.input_shape),
        calls=stored_calls,
        earlier_outputs={str(index): outputs.tolist() for index, outputs in request.earlier_outputs.items()},
        circuits=list(shot_counts),
        circuit_shots=list(shot_counts.values()),
    )
    write_job(directory / "job.json", job)

    lowest_scale = job.plan_mitigation().scales[0]
    gate_counts = [program.cost.two_qubit_gate_count for program in programs if program.info.scale == lowest_scale]
    circuits_per_sample = len(gate_counts) // sample_count
    cost = DeviceCost(
        sample_count, circuits_per_sample, max(gate_counts, default=0), device.shots, "", device.mitigation
    )
    price = _describe_price(device, pricing, shot_counts, shot_prices) if entry.is_charged else ""
    return f"{device.name}: {cost}{price}"


def _build_programs(
    trained: TrainedCircuit, call: CircuitCallInputs, sample_count: int, device: NamedDevice
) -> tuple[StoredCall, list[_PricedProgram]]:
    """Return the record of `call` in `job.json`, and its programs."""
    workload = DeviceWorkload(trained.circuit, trained.weights, device)
    mid_circuit_bit_count = len(list_outcome_registers(workload.program_template))
    stored_call = StoredCall(call.call_index, call.circuit_index, len(call.rows) // sample_count, mid_circuit_bit_count)
    infos = stored_call.list_programs(trained.circuit, sample_count, workload.plan)
    sources_by_scale: dict[int | None, dict[str, str]] = defaultdict(dict)
    for info, measured in zip(infos, workload.iterate_programs(call.rows), strict=True):
        sources_by_scale[info.scale][info.name] = generate_qasm_source(measured, "qasm2", info.name)
    costs: dict[str, ProgramCost] = {}
    for sources in sources_by_scale.values():  # a program that is not compiled gets the highest cost of its own scale
        costs |= estimate_program_costs(workload.emulator, sources)
    return stored_call, [
        _PricedProgram(info, sources_by_scale[info.scale][info.name], costs[info.name]) for info in infos
    ]


def _check_bundle_request(directory: Path, model: BundleModel, request: BundleRequest, device: NamedDevice) -> None:
    """Raise `UserError` unless `device` can run every circuit of `model`, and `directory` is empty."""
    entry = get_device_entry(device)
    if not entry.accepts_jobs:
        raise UserError(f"`{device.name}` is a simulation; a bundle needs a real machine's name, such as ibm_fez")
    plan = plan_mitigation(device.mitigation, device.shots, device.span)
    for circuit, _, _ in model.circuits:
        register_size = max((program.register_size for program in list_programs(circuit, 1, 1, plan)), default=0)
        if entry.vendor == "quantinuum" and register_size > _MAX_REGISTER_BITS:
            raise UserError(
                f"a circuit for {device.name} can measure at most {_MAX_REGISTER_BITS} qubits; measure fewer qubits"
            )
        check_job(circuit, device)
    program_count = 0
    for call in request.calls:
        circuit = model.circuits[call.circuit_index].circuit
        program_count += len(call.rows) * circuit.num_copies * len(group_observables(circuit.observables))
    check_program_count(program_count * len(plan.scales))
    if directory.exists() and any(directory.iterdir()):
        raise UserError(f"{directory} is not empty and may hold another job's counts; choose a new directory")


def _describe_price(
    device: NamedDevice, pricing: Pricing, shot_counts: dict[str, int], shot_prices: dict[str, float]
) -> str:
    jobs = split_into_jobs(pricing, shot_counts, shot_prices)
    description = f"; price: about {ceil(sum(job['price'] for job in jobs)):,} {pricing.unit}"
    if get_device_entry(device).vendor == "ibm" and find_stored_backend(device) is None:
        description += " on a typical back end; submit.py prices it on the real one, which can cost many times more"
    return description


def _render_script(device: NamedDevice, pricing: Pricing, shot_prices: dict[str, float]) -> str:
    """Render `submit.py` for the vendor of `device`.

    The script embeds the source of the functions that priced the bundle, so the two prices cannot disagree.
    """
    functions: list[Callable[..., object]] = [estimate_circuit_price, split_into_jobs]
    client = "helios" if device.is_helios else get_device_entry(device).vendor
    if client == "ibm":
        from qtlc.devices import ibm

        compile_function = ibm.create_fixed_layout_pass_manager if device.mitigation else ibm.transpile_circuit
        functions += [ibm.estimate_duration, ibm.estimate_shot_seconds, compile_function]
    elif client == "helios":
        from qtlc.devices.quantinuum import compile_for_helios

        functions.append(compile_for_helios)
    return render_template(
        f"submit_{client}.py.jinja",
        "qtlc.devices",
        pricing=asdict(pricing),
        shot_prices=shot_prices,
        is_routed=bool(device.mitigation),
        optimization_level=int(device.optimization_level),
        functions=[_remove_annotations(inspect.getsource(function)) for function in functions],
    )


def _remove_annotations(source: str) -> str:
    """Remove the type annotations from a function's signature, since the script does not import those types."""
    function = ast.parse(source).body[0]
    assert isinstance(function, ast.FunctionDef)
    parameters = ", ".join(argument.arg for argument in function.args.args)
    body = source.splitlines()[function.body[0].lineno - 1 :]
    return "\n".join([f"def {function.name}({parameters}):", *body])
