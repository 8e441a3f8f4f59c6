"""Emulates Quantinuum devices offline: pytket-quantinuum compiles to native gates, and PECOS samples them."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pytket
from pytket.extensions.quantinuum import QuantinuumAPIOffline, QuantinuumBackend
from pytket.qasm import circuit_from_qasm_str
from qiskit.transpiler import generate_preset_pass_manager

from qtlc.devices.emulators import GateCalibration, RoutedCircuit
from qtlc.devices.measurement_circuits import Counts, get_measured_qubits
from qtlc.devices.routing import route_circuit
from qtlc.ir.circuit import Circuit
from qtlc.ir.devices import NamedDevice
from qtlc.targets.python_source import load_circuit_module

_NATIVE_INSTRUCTIONS = ["u", "rz", "rzz", "if_else"]  # `u` is one PhasedX gate and a frame change


class QuantinuumEmulator:
    """A `DeviceEmulator` for Quantinuum's machines.

    A `device` name that ends in LE selects the noiseless emulator. A machine's own name adds its published error rates.
    """

    def __init__(self, device: NamedDevice) -> None:
        machine_name = re.sub(r"L?E$", "", device.name)
        # Helios and the generic emulators have the same native gates as H2-1.
        compilation_target = machine_name if re.fullmatch(r"H\d-\d", machine_name) else "H2-1"
        self._backend = QuantinuumBackend(compilation_target, api_handler=QuantinuumAPIOffline())
        self._device = device
        self._is_noisy = device.noisy and machine_name == device.name
        noise = f"the published error rates of {machine_name}" if self._is_noisy else "no noise"
        self.description = f"Quantinuum's local emulator, with {noise}"

    def route_circuit(self, circuit: Circuit) -> RoutedCircuit:
        """Optimize `circuit` in gates that each compile to one native gate. All qubits are connected."""
        level = self._device.optimization_level
        pass_manager = generate_preset_pass_manager(level, basis_gates=_NATIVE_INSTRUCTIONS, seed_transpiler=0)
        return route_circuit(circuit, pass_manager.run)

    def fix_layout(self, physical_qubits: Sequence[int]) -> QuantinuumEmulator:
        """Return this emulator, because the machine's qubits are interchangeable."""
        return self

    def get_calibration(self, name: str, physical_qubits: tuple[int, ...]) -> GateCalibration:
        """Return the published error of the instruction `name`, which is the same on all qubits."""
        if name == "reset" or not self._is_noisy:
            return GateCalibration(0.0)
        rates = self._get_error_rates()
        if name == "measure":
            return GateCalibration(rates["p_meas"])
        dimension = 2 ** len(physical_qubits)
        return GateCalibration(rates[f"p{len(physical_qubits)}"] * dimension / (dimension + 1))

    def compile_circuit(self, measurement_circuit: Circuit) -> pytket.Circuit:
        """Add the final measurements to `measurement_circuit`, and compile it to native gates."""
        circuit = load_circuit_module(measurement_circuit, "pytket").circuit()
        # Measure first: compilation removes idle qubits and swaps, and remaps only existing measurements.
        qubits = get_measured_qubits(measurement_circuit)
        for qubit, bit in zip(qubits, circuit.add_c_register("c", len(qubits)), strict=True):
            circuit.Measure(pytket.Qubit(qubit), bit)
        return self._compile_to_native_gates(circuit)

    def compile_program(self, program: str) -> pytket.Circuit:
        """Compile the OpenQASM 2 `program` to native gates."""
        return self._compile_to_native_gates(circuit_from_qasm_str(program, maxwidth=63))

    def _compile_to_native_gates(self, circuit: pytket.Circuit) -> pytket.Circuit:
        if self._device.is_helios:
            return compile_for_helios(circuit, self._device.optimization_level)
        return self._backend.get_compiled_circuit(circuit, self._device.optimization_level)

    def count_two_qubit_gates(self, compiled: pytket.Circuit) -> int:
        """Count the ZZPhase and ZZMax gates in `compiled`, including conditional ones."""
        operation_counts = _count_operations(compiled)
        return operation_counts["ZZPhase"] + operation_counts["ZZMax"]

    def estimate_shot_price(self, compiled: pytket.Circuit) -> float:
        """Return the price of one shot of `compiled` in HQCs, by Quantinuum's formula.

        Rz gates are free, and a conditional gate counts as if it ran.
        """
        operation_counts = _count_operations(compiled)
        preparation_and_measurement_count = compiled.n_qubits + operation_counts["Measure"] + operation_counts["Reset"]
        weighted_gate_count = operation_counts["PhasedX"] + 10 * self.count_two_qubit_gates(compiled)
        return (weighted_gate_count + 5 * preparation_and_measurement_count) / 5000

    def sample_counts(self, compiled: Sequence[pytket.Circuit], shots: int, rng: np.random.Generator) -> list[Counts]:
        """Run each circuit in `compiled` for `shots` shots on PECOS, and return its counts."""
        # `QuantinuumBackend.process_circuits` runs the same emulator, but does not accept an error model.
        from pytket_pecos import Emulator

        counts_by_circuit: list[Counts] = []
        for circuit in compiled:
            seed = int(rng.integers(2**31))
            emulator = Emulator(circuit, error_model=self._create_error_model(), qsim="state-vector", seed=seed)
            emulator.phir = _sort_phir_operations(emulator.phir)
            final_bit_indices = [index for index, bit in enumerate(sorted(circuit.bits)) if bit.reg_name == "c"]
            readouts = emulator.run(shots).to_readouts()[:, final_bit_indices]
            counts_by_circuit.append(Counter("".join(map(str, bits)) for bits in readouts))
        return counts_by_circuit

    def _get_error_rates(self) -> dict[str, float]:
        """Return the probabilities of a Pauli error after each size of gate, and of a flipped outcome."""
        assert self._backend.backend_info is not None
        rates = self._backend.backend_info.misc["noise_specs"]
        return {
            "p1": rates["1q_gate_error"]["p1"],
            "p2": rates["2q_gate_error"]["p2"],
            "p_meas": (rates["spam_error"]["p_meas_0"] + rates["spam_error"]["p_meas_1"]) / 2,
        }

    def _create_error_model(self) -> Any:
        if not self._is_noisy:
            return None
        from pecos.error_models.generic_error_model import GenericErrorModel

        return GenericErrorModel(
            {
                **self._get_error_rates(),
                "p_init": 0.0,  # the published readout rates include preparation
                # PECOS's defaults are equal to these, but their order comes from a set and varies between processes.
                "p1_error_model": dict.fromkeys("XYZ", 1 / 3),
                "p2_error_model": dict.fromkeys([a + b for a in "IXYZ" for b in "IXYZ"][1:], 1 / 15),
            }
        )


def compile_for_helios(circuit: pytket.Circuit, optimization_level: int) -> pytket.Circuit:
    """Compile `circuit` in place to Helios's native gates, and return it.

    An `optimization_level` of 0 disables optimization. Swaps remain gates, because QIR has no implicit permutation.
    """
    from pytket import OpType, passes

    rotations = {OpType.PhasedX, OpType.Rz}
    passes.DecomposeBoxes().apply(circuit)
    if optimization_level:
        passes.FullPeepholeOptimise(allow_swaps=False, target_2qb_gate=OpType.TK2).apply(circuit)
    passes.AutoRebase({OpType.ZZPhase, *rotations}).apply(circuit)
    if optimization_level:
        passes.SequencePass([passes.AutoSquash(rotations), passes.RemoveRedundancies()]).apply(circuit)
    return circuit


def _count_operations(circuit: pytket.Circuit) -> Counter[str]:
    operations = (command.op.op if command.op.type == pytket.OpType.Conditional else command.op for command in circuit)
    return Counter(operation.type.name for operation in operations)


def _sort_phir_operations(phir: str) -> dict[str, Any]:
    """Parse the PHIR program `phir`, and sort its operations by depth and then by qubit.

    pytket-phir orders independent gates by a process-wide counter. Without sorting, seeded errors and measurements
    would depend on what the process ran before.
    """
    program = json.loads(phir)
    depths = Counter[tuple[str, int]]()
    entries = []
    for operation in program["ops"]:
        if "qop" not in operation and "block" not in operation:
            continue
        wires = list(_iterate_wires(operation))
        depth = 1 + max(depths[wire] for wire in wires)
        for wire in wires:
            depths[wire] = depth
        entries.append((depth, wires, operation))
    declarations = [operation for operation in program["ops"] if "data" in operation]
    entries.sort(key=lambda entry: entry[:2])
    return program | {"ops": declarations + [operation for _, _, operation in entries]}


def _iterate_wires(node: object) -> Iterator[tuple[str, int]]:
    """Yield the (register, index) of every qubit and bit in the PHIR `node`, recursively."""
    match node:
        case [str(register), int(index)]:
            yield register, index
        case list() | dict():
            for child in node.values() if isinstance(node, dict) else node:
                yield from _iterate_wires(child)
