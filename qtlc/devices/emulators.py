"""The interface to a vendor's offline compiler, calibration and simulator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from qtlc.devices.measurement_circuits import Counts
from qtlc.ir.circuit import Circuit

PHYSICAL_GATES = frozenset({"sx", "x", "u3", "cx", "cz", "rzz"})
"""The gates of a routed circuit that have errors. Its other gates are frame changes, or part of an ECR gate."""


@dataclass(frozen=True)
class RoutedCircuit:
    """A circuit in native gates, each of which acts on connected qubits.

    Attributes:
        circuit: The circuit, with the weights and observables of the original. Each original qubit ends on the wire of
            its own index. The inputs of an amplitude encoding are replaced by `compute_preparation_angles`.
        physical_qubits: The device's qubit for each wire.
    """

    circuit: Circuit
    physical_qubits: tuple[int, ...]


class GateCalibration(NamedTuple):
    """The calibration of one instruction on certain qubits.

    Attributes:
        error: The average infidelity of a gate, or the probability that a measurement reports the wrong bit.
        duration: Its duration in seconds.
        relaxation_times: T1 and T2 of each of its qubits in seconds, or nothing if relaxation is not modelled.
    """

    error: float
    duration: float = 0.0
    relaxation_times: tuple[tuple[float, float], ...] = ()


class DeviceEmulator[NativeCircuitT](Protocol):
    """A vendor's offline compiler and simulator. `NativeCircuitT` is the circuit type of the vendor's SDK.

    Attributes:
        description: The simulator and its noise model, for messages.
    """

    description: str

    def route_circuit(self, circuit: Circuit) -> RoutedCircuit:
        """Compile `circuit` to the device's native gates and connectivity, with its angles left symbolic."""

    def fix_layout(self, physical_qubits: Sequence[int]) -> DeviceEmulator[NativeCircuitT]:
        """Return an emulator that compiles routed circuits onto `physical_qubits`, without routing them again."""

    def get_calibration(self, name: str, physical_qubits: tuple[int, ...]) -> GateCalibration:
        """Return the calibration of a routed circuit's gate `name`, or of "reset" or "measure"."""

    def compile_circuit(self, measurement_circuit: Circuit) -> NativeCircuitT:
        """Compile a circuit from `iterate_measurement_circuits` to native gates, with final measurements."""

    def compile_program(self, program: str) -> NativeCircuitT:
        """Compile a bundle's OpenQASM 2 `program` in the same way as its submission will."""

    def count_two_qubit_gates(self, compiled: NativeCircuitT) -> int:
        """Count the native two-qubit gates in `compiled`, including conditional ones."""

    def estimate_shot_price(self, compiled: NativeCircuitT) -> float:
        """Estimate the price of one shot of `compiled`, in the vendor's unit."""

    def sample_counts(self, compiled: Sequence[NativeCircuitT], shots: int, rng: np.random.Generator) -> list[Counts]:
        """Run each circuit in `compiled` for `shots` shots, seeded from `rng`, and return its counts."""
