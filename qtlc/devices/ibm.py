"""Emulates IBM devices offline: Qiskit lays out and routes the circuit, and Aer samples it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from copy import copy
from functools import lru_cache, partial
from math import inf

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit, qasm2
from qiskit.providers import BackendV2
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import CouplingMap, PassManager, Target, generate_preset_pass_manager
from qiskit.transpiler.passes import Optimize1qGatesDecomposition
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_aer.noise.device import basic_device_gate_errors, basic_device_readout_errors

from qtlc.devices.catalogue import HEAVY_HEX_QUBIT_COUNTS, find_stored_backend
from qtlc.devices.emulators import GateCalibration, RoutedCircuit
from qtlc.devices.measurement_circuits import Counts, get_measured_qubits
from qtlc.devices.routing import route_circuit
from qtlc.ir.circuit import Circuit
from qtlc.ir.devices import NamedDevice
from qtlc.targets.python_source import load_circuit_module

_NATIVE_GATES = ["cz", "rz", "sx", "x", "id"]
# The instructions of other machines that a routed circuit's gates stand for.
_ALTERNATIVE_INSTRUCTIONS = {"cx": "ecr", "sx": "u2", "x": "u3"}
_CALIBRATION_SEED = 0  # fixes the generic errors and the layout, so that only the shots differ between runs
_TYPICAL_REPETITION_DELAY = 250e-6  # in seconds, for a back end without a stored configuration


class IbmEmulator:
    """A `DeviceEmulator` for IBM's fake back ends, and for coupling maps and heavy-hex lattices with generic errors.

    Args:
        device: The device to emulate.
        num_qubits: The qubit count of the circuit, which selects the lattice size if `device` does not.
    """

    def __init__(self, device: NamedDevice, num_qubits: int) -> None:
        stored_backend = find_stored_backend(device)
        self._backend = stored_backend or _create_generic_backend(device, num_qubits)
        self._has_configuration = stored_backend is not None
        pass_manager = generate_preset_pass_manager(
            device.optimization_level, self._backend, seed_transpiler=_CALIBRATION_SEED
        )
        self._transpile: Callable[[QuantumCircuit], QuantumCircuit] = partial(
            transpile_circuit, pass_manager, self._backend, device.optimization_level
        )
        self._optimization_level = device.optimization_level
        self._is_noisy = device.noisy
        layout = device.name if device.is_fake or device.coupling else "a heavy-hex lattice"
        errors = "its calibrated errors" if device.is_fake else "Qiskit's generic gate and readout errors"
        noise = errors if device.noisy else "no noise"
        self.description = f"Aer on {layout} of {self._backend.num_qubits} qubits, with {noise}"

    def route_circuit(self, circuit: Circuit) -> RoutedCircuit:
        """Lay out, route and optimize `circuit` for the back end."""
        return route_circuit(circuit, self._transpile)

    def fix_layout(self, physical_qubits: Sequence[int]) -> IbmEmulator:
        """Return an emulator that only translates circuits, onto `physical_qubits`."""
        emulator = copy(self)
        pass_manager = create_fixed_layout_pass_manager(self._backend, physical_qubits, self._optimization_level)
        emulator._transpile = pass_manager.run
        return emulator

    def get_calibration(self, name: str, physical_qubits: tuple[int, ...]) -> GateCalibration:
        """Look up the instruction `name` on `physical_qubits` in the back end's target. Missing values are ideal."""
        target = self._backend.target
        if not target.instruction_supported(name, physical_qubits):
            name = _ALTERNATIVE_INSTRUCTIONS.get(name, name)
        properties = target[name].get(physical_qubits)
        if properties is None:
            return GateCalibration(0.0)
        relaxation_times = []
        for qubit in physical_qubits if properties.duration else ():
            t1 = target.qubit_properties[qubit].t1 or inf
            relaxation_times.append((t1, min(target.qubit_properties[qubit].t2 or inf, 2 * t1)))
        error = 0.0 if name == "reset" else properties.error or 0.0
        return GateCalibration(error, properties.duration or 0.0, tuple(relaxation_times))

    def compile_circuit(self, measurement_circuit: Circuit) -> QuantumCircuit:
        """Add the final measurements to `measurement_circuit`, and transpile it for the back end."""
        circuit = load_circuit_module(measurement_circuit, "qiskit").circuit()
        # Measure before layout and routing, so that the transpiler maps the measurements with their qubits.
        qubits = get_measured_qubits(measurement_circuit)
        register = ClassicalRegister(len(qubits), "c")
        circuit.add_register(register)
        circuit.measure(qubits, register)
        return self._transpile(circuit)

    def compile_program(self, program: str) -> QuantumCircuit:
        """Transpile the OpenQASM 2 `program` for the back end."""
        return self._transpile(qasm2.loads(program))

    def count_two_qubit_gates(self, compiled: QuantumCircuit) -> int:
        """Count the two-qubit gates in `compiled`, including those in every branch of a conditional."""
        gate_count = 0
        for instruction in compiled.data:
            if instruction.is_control_flow():
                gate_count += sum(map(self.count_two_qubit_gates, instruction.operation.blocks))
            elif not instruction.is_directive() and len(instruction.qubits) > 1:
                gate_count += 1
        return gate_count

    def estimate_shot_price(self, compiled: QuantumCircuit) -> float:
        """Estimate the QPU seconds that one shot of `compiled` takes."""
        delay = self._backend.configuration().default_rep_delay if self._has_configuration else None
        return estimate_shot_seconds(compiled, self._backend.target, delay or _TYPICAL_REPETITION_DELAY)

    def sample_counts(self, compiled: Sequence[QuantumCircuit], shots: int, rng: np.random.Generator) -> list[Counts]:
        """Run each circuit in `compiled` for `shots` shots on Aer, and return its counts.

        This does not use an estimator primitive, which would model neither discrete shots nor readout error.
        """
        seed = int(rng.integers(2**31))
        noise_model = _create_noise_model(self._backend, _list_active_qubits(compiled)) if self._is_noisy else None
        result = AerSimulator(noise_model=noise_model).run(list(compiled), shots=shots, seed_simulator=seed).result()
        counts_by_circuit = [Counter[str]() for _ in compiled]
        for index, counts in enumerate(counts_by_circuit):
            for outcome, count in sorted(result.get_counts(index).items()):
                counts[outcome.split()[0][::-1]] += count  # Qiskit writes the last register, `c`, first
        return list(counts_by_circuit)


@lru_cache(maxsize=16)
def _create_noise_model(backend: BackendV2, qubits: frozenset[int]) -> NoiseModel:
    """Return the errors of `NoiseModel.from_backend` that act on `qubits`.

    The whole model of a large machine takes seconds to build, and seconds to serialize for each run.
    """
    target = Target(num_qubits=backend.num_qubits, qubit_properties=backend.target.qubit_properties)
    for name, properties_by_qubits in backend.target.items():
        properties = {key: value for key, value in properties_by_qubits.items() if key and qubits.issuperset(key)}
        if properties:
            target.add_instruction(backend.target.operation_from_name(name), properties, name)
    noise_model = NoiseModel(basis_gates=backend.operation_names)
    for error_qubits, readout_error in basic_device_readout_errors(target=target):
        noise_model.add_readout_error(readout_error, error_qubits)
    for name, error_qubits, gate_error in basic_device_gate_errors(target=target):
        noise_model.add_quantum_error(gate_error, name, error_qubits)
    return noise_model


def _list_active_qubits(compiled: Sequence[QuantumCircuit]) -> frozenset[int]:
    return frozenset(
        circuit.find_bit(qubit).index
        for circuit in compiled
        for instruction in circuit.data
        for qubit in instruction.qubits
    )


def transpile_circuit(
    pass_manager: PassManager, backend: BackendV2, optimization_level: int, circuit: QuantumCircuit
) -> QuantumCircuit:
    """Transpile `circuit` with `pass_manager`, the preset for `backend` at `optimization_level`.

    Qiskit's layout search ignores conditional gates, and can put their qubits at opposite ends of the machine. If any
    of them acts on two qubits, the layout is therefore chosen for the same gates without their conditions.
    """
    if not any(instruction.is_control_flow() and len(instruction.qubits) > 1 for instruction in circuit.data):
        return pass_manager.run(circuit)
    unconditional = circuit.copy_empty_like()
    for instruction in circuit.data:
        if instruction.is_control_flow():
            unconditional.compose(instruction.operation.blocks[0], instruction.qubits, instruction.clbits, inplace=True)
        else:
            unconditional.append(instruction)
    layout = pass_manager.run(unconditional).layout.initial_index_layout(filter_ancillas=True)
    return generate_preset_pass_manager(optimization_level, backend, initial_layout=layout, seed_transpiler=0).run(
        circuit
    )


def create_fixed_layout_pass_manager(
    backend: BackendV2, physical_qubits: Sequence[int], optimization_level: int
) -> PassManager:
    """Return the passes that translate a routed circuit onto `physical_qubits` of `backend`.

    They keep every two-qubit gate. An `optimization_level` above 0 merges one-qubit gates between barriers.
    """
    pass_manager = generate_preset_pass_manager(0, backend, initial_layout=list(physical_qubits), routing_method="none")
    if optimization_level:
        pass_manager.optimization = PassManager([Optimize1qGatesDecomposition(target=backend.target)])
    return pass_manager


def estimate_shot_seconds(circuit: QuantumCircuit, target: Target, repetition_delay: float) -> float:
    """Estimate the seconds that one shot of the transpiled `circuit` takes on `target`.

    According to IBM's guide "Workload usage", a shot takes `repetition_delay` seconds, an initial reset that the
    circuit does not contain, and the circuit's duration.
    """
    resets = target["reset"].values() if "reset" in target else ()
    reset_seconds = max((reset.duration or 0.0 for reset in resets if reset), default=0.0)
    return repetition_delay + reset_seconds + estimate_duration(circuit, target, range(circuit.num_qubits))


def estimate_duration(circuit: QuantumCircuit, target: Target, physical_qubits: Sequence[int]) -> float:
    """Return the duration of the critical path of `circuit` on `target`, in seconds.

    `physical_qubits` maps the circuit's qubit indices to those of `target`. A conditional counts as its longest branch;
    Qiskit's own estimate does not support conditionals.
    """
    end_times: dict[object, float] = defaultdict(float)
    for instruction in circuit.data:
        qubits = tuple(physical_qubits[circuit.find_bit(qubit).index] for qubit in instruction.qubits)
        if instruction.is_control_flow():
            seconds = max(estimate_duration(block, target, qubits) for block in instruction.operation.blocks)
        else:
            properties = target[instruction.name].get(qubits) if instruction.name in target else None
            seconds = (properties and properties.duration) or 0.0
        bits = (*instruction.qubits, *instruction.clbits)
        end_times.update(dict.fromkeys(bits, seconds + max(end_times[bit] for bit in bits)))
    return max(end_times.values(), default=0.0)


def _create_generic_backend(device: NamedDevice, num_qubits: int) -> GenericBackendV2:
    """Create a back end on the device's coupling map, or on the smallest heavy-hex lattice with `num_qubits` qubits."""
    if device.coupling:
        lattice = CouplingMap(device.coupling)
        lattice.make_symmetric()
    else:
        distance = int(device.name[-1]) if device.name in HEAVY_HEX_QUBIT_COUNTS else 3
        while (lattice := CouplingMap.from_heavy_hex(distance)).size() < num_qubits:
            distance += 2
    return GenericBackendV2(
        lattice.size(), _NATIVE_GATES, coupling_map=lattice, control_flow=True, seed=_CALIBRATION_SEED
    )
