"""The `Backend` interface, its implementations, and the selection of one by name and device.

Checks and cost estimates import no SDK, so they can run before any training.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, assert_never

import numpy as np

from qtlc import engine
from qtlc.analysis.cuts import is_ring
from qtlc.analysis.measurement_groups import group_observables
from qtlc.backends.evaluator import Evaluator
from qtlc.devices.calibration import apply_calibration
from qtlc.devices.limits import check_emulation, check_qubit_count, estimate_emulation_seconds
from qtlc.diagnostics import Diagnostic, SpecError, UserError, suggest_name
from qtlc.engine.compilation import pause_garbage_collection
from qtlc.ir.base.component import Tensor
from qtlc.ir.circuit import Circuit
from qtlc.ir.deferral import deferred
from qtlc.ir.devices import Device, NamedDevice, Simulator
from qtlc.ir.folding import fold_circuit
from qtlc.ir.mitigation import list_scale_coefficients
from qtlc.ir.observables import WeightedSum, expand_sums, map_terms_to_outputs
from qtlc.ir.preparation import compute_preparation_angles
from qtlc.targets.dialects import DIALECTS, MAX_SIMULATED_QUBITS

if TYPE_CHECKING:
    import torch

_MAX_GROUP_QUBITS = 20  # shots are drawn from the full joint distribution of each measurement group
BACKEND_NAMES = ("native", *DIALECTS)
IDEAL_SIMULATOR = Simulator()
_SDK_SECONDS_PER_SAMPLE = 0.01


class SampleCost(NamedTuple):
    """The estimated cost of evaluating a circuit.

    Attributes:
        seconds: The time for one sample's outputs and gradient, on one core.
        memory_bytes: The working memory.
    """

    seconds: float
    memory_bytes: float = 0.0


class Backend(ABC):
    """A way to evaluate circuits. Use `get_backend` to obtain one."""

    @property
    def is_sampled(self) -> bool:
        """Whether the outputs are estimated from shots, so that two evaluations differ."""
        return False

    @property
    def supports_states(self) -> bool:
        """Whether the back end can evaluate a circuit that ends in `measure state`."""
        return False

    @abstractmethod
    def check_circuit(self, circuit: Circuit) -> None:
        """Raise `SpecError` if this back end cannot run `circuit`."""

    @abstractmethod
    def estimate_cost(self, circuit: Circuit, batch_size: int, on_gpu: bool = False) -> SampleCost:
        """Estimate the cost of one sample of `circuit` in a batch of `batch_size`, on the CPU or on a GPU.

        Raises:
            SpecError: If the circuit exceeds the engine's cost limit.
        """

    @abstractmethod
    def create_evaluator(self, circuit: Circuit, dtype: torch.dtype, rng: np.random.Generator) -> Evaluator:
        """Create a torch `Evaluator` of `circuit` with outputs of type `dtype`. Shots are drawn from `rng`."""

    def has_engine_circuit(self, circuit: Circuit) -> bool:
        """Return whether `create_engine_circuit` returns a circuit for `circuit`, without loading the engine."""
        return False

    def create_engine_circuit(self, circuit: Circuit, dtype_name: str = "float32") -> engine.ArrayCircuit | None:
        """Create the native engine's circuit at the precision `dtype_name`, as the numba trainer requires.

        Returns:
            The engine circuit, or None if the outputs do not come directly from the native engine.
        """
        return None


def get_backend(name: str, run_on: Device | None = None) -> Backend:
    """Return the back end that runs circuits with the simulator `name` on `run_on`.

    Args:
        name: One of `BACKEND_NAMES`. A `NamedDevice` always uses its vendor's SDK, regardless of `name`.
        run_on: The simulator settings or the named device. None selects exact, noise-free simulation.

    Raises:
        UserError: If `name` is unknown.
    """
    if name not in BACKEND_NAMES:
        hint = suggest_name(name, BACKEND_NAMES) or f"the back ends are {', '.join(BACKEND_NAMES)}"
        raise UserError(f"there is no back end `{name}`; {hint}")
    run_on = run_on or IDEAL_SIMULATOR
    match run_on:
        case NamedDevice():
            return _EmulatorBackend(run_on)
        case Simulator() if run_on.calibration:
            return _CalibratedBackend(run_on, name)
        case Simulator() if run_on.mitigation:
            return _LoweringBackend(_MitigationBackend(run_on, name), run_on, supports_channels=name == "native")
        case Simulator():
            exact = _NativeBackend(run_on) if name == "native" else _SdkBackend(run_on, name)
            inner = exact if run_on.shots is None else _SamplingBackend(exact)
            return _LoweringBackend(inner, run_on, supports_channels=name == "native")
        case _:
            assert_never(run_on)


@dataclass(frozen=True)
class _LoweringBackend(Backend):
    """Lowers circuits to the operations and plain observables that `inner` supports.

    Mid-circuit measurements are deferred or, if `supports_channels`, may become channels. Weighted sums are computed
    from their terms afterwards.
    """

    inner: Backend
    simulator: Simulator
    supports_channels: bool

    @property
    def is_sampled(self) -> bool:
        return self.inner.is_sampled

    @property
    def supports_states(self) -> bool:
        return isinstance(self.inner, _NativeBackend) and self.simulator.is_ideal

    def check_circuit(self, circuit: Circuit) -> None:
        self.inner.check_circuit(self._lower_circuit(circuit))

    def estimate_cost(self, circuit: Circuit, batch_size: int, on_gpu: bool = False) -> SampleCost:
        return self.inner.estimate_cost(self._lower_circuit(circuit), batch_size, on_gpu)

    def create_evaluator(self, circuit: Circuit, dtype: torch.dtype, rng: np.random.Generator) -> Evaluator:
        evaluator = self.inner.create_evaluator(self._lower_circuit(circuit), dtype, rng)
        if self.simulator.should_decompose_preparation(circuit):
            evaluator = partial(_run_on_preparation_angles, evaluator, circuit)
        return _WeightedSumEvaluator(evaluator, circuit) if _has_sums(circuit) else evaluator

    def has_engine_circuit(self, circuit: Circuit) -> bool:
        if _has_sums(circuit) or self.simulator.should_decompose_preparation(circuit):
            return False
        return self.inner.has_engine_circuit(circuit)

    def create_engine_circuit(self, circuit: Circuit, dtype_name: str = "float32") -> engine.ArrayCircuit | None:
        if not self.has_engine_circuit(circuit):
            return None
        return self.inner.create_engine_circuit(self._lower_circuit(circuit), dtype_name)

    def _lower_circuit(self, circuit: Circuit) -> Circuit:
        if circuit.outputs_state and not self.supports_states:
            raise _create_state_output_error(circuit)
        if self.simulator.mitigation:  # `inner` folds the gates that the noise follows, and lowers each result
            circuit = self.simulator.decompose_circuit(circuit)
        else:
            circuit = self.simulator.lower_circuit(circuit if self.supports_channels else deferred(circuit))
        return circuit.replace_observables(expand_sums(circuit.observables)) if _has_sums(circuit) else circuit


def _has_sums(circuit: Circuit) -> bool:
    return any(isinstance(observable, WeightedSum) for observable in circuit.observables)


class _WeightedSumEvaluator:
    """Combines the terms of weighted sums. Constants are cached, because copying them synchronizes a GPU."""

    def __init__(self, evaluator: Evaluator, circuit: Circuit) -> None:
        self._evaluator = evaluator
        self._circuit = circuit
        self._constants: dict[tuple[object, object], tuple[Tensor, Tensor]] = {}

    def __call__(self, weights: Tensor, inputs: Tensor) -> Tensor:
        terms = self._evaluator(weights, inputs)
        output_indices, coefficients = self._get_constants(terms)
        return terms.new_zeros(len(terms), self._circuit.num_outputs).index_add(1, output_indices, terms * coefficients)

    def _get_constants(self, terms: Tensor) -> tuple[Tensor, Tensor]:
        import torch

        from qtlc.engine.tracing import is_tracing

        # Tensors made under tracing or in inference mode cannot be used outside it.
        constants = {} if is_tracing() or torch.is_inference_mode_enabled() else self._constants
        key = (terms.device, terms.dtype)
        if key not in constants:
            observables = self._circuit.observables * self._circuit.num_copies
            output_indices, coefficients = map(terms.new_tensor, map_terms_to_outputs(observables))
            constants[key] = output_indices.long(), coefficients
        return constants[key]


def _run_on_preparation_angles(evaluator: Evaluator, circuit: Circuit, weights: Tensor, states: Tensor) -> Tensor:
    """Run `evaluator` with the rotation angles that prepare the amplitudes `states` as its inputs."""
    import torch

    from qtlc.engine.tracing import is_tracing

    assert circuit.amplitudes is not None
    if not is_tracing() and (states == 0).all(dim=1).any():
        raise UserError("an input is all zeros, which is not a quantum state")
    return evaluator(weights, compute_preparation_angles(states, circuit.amplitudes.is_complex, torch))


def _create_state_output_error(circuit: Circuit) -> SpecError:
    message = "only the exact native simulator gives a state vector, which is required to train an embedding"
    hint = "train the embedding there and `freeze` it; its kernel can then be fitted and tested on any device"
    return SpecError(Diagnostic(message, circuit.measure_span, hint))


@dataclass(frozen=True)
class _NativeBackend(Backend):
    """Runs circuits on qtlc's own engine, without shots."""

    simulator: Simulator

    def check_circuit(self, circuit: Circuit) -> None:
        """Check the connectivity that a window requires. The cost limit is checked later, by planning."""
        if self.simulator.window:
            is_ring(circuit, self.simulator.window)

    @property
    def _truncation(self) -> engine.Truncation | None:
        return engine.Truncation(self.simulator.window) if self.simulator.window else None

    def estimate_cost(self, circuit: Circuit, batch_size: int, on_gpu: bool = False) -> SampleCost:
        estimate = engine.estimate_circuit_cost(
            circuit, self.simulator.resolve_noise(circuit).noise, batch_size, self._truncation, on_gpu
        )
        return SampleCost(estimate.seconds, estimate.bytes)

    def create_evaluator(self, circuit: Circuit, dtype: torch.dtype, rng: np.random.Generator) -> Evaluator:
        return self._create_torch_circuit(circuit, dtype)

    def has_engine_circuit(self, circuit: Circuit) -> bool:
        return True

    def create_engine_circuit(self, circuit: Circuit, dtype_name: str = "float32") -> engine.ArrayCircuit:
        with pause_garbage_collection():
            from qtlc.engine import ArrayCircuit, needs_torch
        noise = self.simulator.resolve_noise(circuit).noise
        if not needs_torch(circuit, noise, self.simulator.readout):
            return ArrayCircuit(circuit, np.dtype(dtype_name), noise, self._truncation)
        import torch

        return self._create_torch_circuit(circuit, getattr(torch, dtype_name))

    def _create_torch_circuit(self, circuit: Circuit, dtype: torch.dtype) -> engine.NativeCircuit:
        with pause_garbage_collection():
            from qtlc.engine import NativeCircuit
        return NativeCircuit(
            circuit, dtype, self.simulator.resolve_noise(circuit).noise, self.simulator.readout, self._truncation
        )


@dataclass(frozen=True)
class _SdkBackend(Backend):
    """Runs the generated module on the exact simulator of the SDK `name`."""

    simulator: Simulator
    name: str

    def check_circuit(self, circuit: Circuit) -> None:
        if self.simulator.window:
            message = f"the {self.name} back end has no `truncated` simulator"
            raise SpecError(Diagnostic(message, self.simulator.span, "use the native back end"))
        if self.simulator.noise or self.simulator.readout:
            message = f"the {self.name} back end does not simulate `noise=` or `readout=`"
            hint = "use the native back end, which is exact with noise"
            raise SpecError(Diagnostic(message, self.simulator.span, hint))
        check_qubit_count(
            circuit, MAX_SIMULATED_QUBITS, f"the {self.name} back end", "the native back end has no such limit"
        )

    def estimate_cost(self, circuit: Circuit, batch_size: int, on_gpu: bool = False) -> SampleCost:
        return SampleCost(_SDK_SECONDS_PER_SAMPLE)

    def create_evaluator(self, circuit: Circuit, dtype: torch.dtype, rng: np.random.Generator) -> Evaluator:
        from qtlc.backends.sdk import SdkEvaluator

        self.check_circuit(circuit)
        return SdkEvaluator(circuit, self.name, dtype)


@dataclass(frozen=True)
class _SamplingBackend(Backend):
    """Estimates outputs from shots, drawn from the distributions that the back end `exact` computes."""

    exact: _NativeBackend | _SdkBackend
    is_sampled = True

    def check_circuit(self, circuit: Circuit) -> None:
        self.exact.check_circuit(circuit)

    def estimate_cost(self, circuit: Circuit, batch_size: int, on_gpu: bool = False) -> SampleCost:
        self._check_group_widths(circuit)
        return self.exact.estimate_cost(circuit, batch_size, on_gpu)

    def create_evaluator(self, circuit: Circuit, dtype: torch.dtype, rng: np.random.Generator) -> Evaluator:
        from qtlc.backends.shots import ShotEvaluator

        self._check_group_widths(circuit)
        # Resolve the noise against this circuit's gates, so that it does not apply to measurement basis changes.
        exact = replace(self.exact, simulator=self.exact.simulator.resolve_noise(circuit))
        return ShotEvaluator(
            circuit, exact.simulator, lambda measured: exact.create_evaluator(measured, dtype, rng), rng
        )

    def _check_group_widths(self, circuit: Circuit) -> None:
        """Raise `SpecError` if a measurement group of `circuit` has too many qubits for its joint distribution."""
        qubit_count = max((len(group.qubits) for group in group_observables(circuit.observables)), default=0)
        if qubit_count > _MAX_GROUP_QUBITS:
            message = f"`shots=` would read {qubit_count} qubits together, and the limit is {_MAX_GROUP_QUBITS}"
            hint = "measure fewer qubits, or leave out `shots=`"
            raise SpecError(Diagnostic(message, self.exact.simulator.span, hint))


@dataclass(frozen=True)
class _MitigationBackend(Backend):
    """Applies the mitigation of `simulator` to the outputs of the back end `name`."""

    simulator: Simulator
    name: str

    @property
    def is_sampled(self) -> bool:
        return self.simulator.shots is not None

    def check_circuit(self, circuit: Circuit) -> None:
        self.simulator.check_mitigation(circuit)
        self._get_unmitigated(self.simulator.shots).check_circuit(circuit)

    def estimate_cost(self, circuit: Circuit, batch_size: int, on_gpu: bool = False) -> SampleCost:
        backend = self._get_unmitigated(self.simulator.shots)
        costs = [
            backend.estimate_cost(fold_circuit(circuit, scale), batch_size, on_gpu)
            for scale in list_scale_coefficients(self.simulator.mitigation)
        ]
        return SampleCost(sum(cost.seconds for cost in costs), sum(cost.memory_bytes for cost in costs))

    def create_evaluator(self, circuit: Circuit, dtype: torch.dtype, rng: np.random.Generator) -> Evaluator:
        from qtlc.backends.mitigation import MitigatedExactEvaluator, MitigatedShotEvaluator

        self.simulator.check_mitigation(circuit)
        create_unmitigated = partial(self._create_unmitigated_evaluator, dtype, rng)
        if self.is_sampled:
            return MitigatedShotEvaluator(circuit, self.simulator, create_unmitigated, rng)
        return MitigatedExactEvaluator(circuit, self.simulator, create_unmitigated)

    def _get_unmitigated(self, shots: int | None) -> Backend:
        return get_backend(self.name, replace(self.simulator, shots=shots, mitigation=()))

    def _create_unmitigated_evaluator(
        self, dtype: torch.dtype, rng: np.random.Generator, circuit: Circuit, shots: int | None
    ) -> Evaluator:
        return self._get_unmitigated(shots).create_evaluator(circuit, dtype, rng)


@dataclass(frozen=True)
class _CalibratedBackend(Backend):
    """Compiles circuits for `simulator.calibration`, and runs them on the back end `name` with that device's noise."""

    simulator: Simulator
    name: str

    @property
    def is_sampled(self) -> bool:
        return self.simulator.shots is not None

    def check_circuit(self, circuit: Circuit) -> None:
        backend, routed = self._compile_circuit(circuit)
        backend.check_circuit(routed)

    def estimate_cost(self, circuit: Circuit, batch_size: int, on_gpu: bool = False) -> SampleCost:
        backend, routed = self._compile_circuit(circuit)
        return backend.estimate_cost(routed, batch_size, on_gpu)

    def create_evaluator(self, circuit: Circuit, dtype: torch.dtype, rng: np.random.Generator) -> Evaluator:
        backend, routed = self._compile_circuit(circuit)
        evaluator = backend.create_evaluator(routed, dtype, rng)
        return partial(_run_on_preparation_angles, evaluator, circuit) if circuit.amplitudes else evaluator

    def has_engine_circuit(self, circuit: Circuit) -> bool:
        backend, routed = self._compile_circuit(circuit)
        return not circuit.amplitudes and backend.has_engine_circuit(routed)

    def create_engine_circuit(self, circuit: Circuit, dtype_name: str = "float32") -> engine.ArrayCircuit | None:
        backend, routed = self._compile_circuit(circuit)
        return None if circuit.amplitudes else backend.create_engine_circuit(routed, dtype_name)

    def _compile_circuit(self, circuit: Circuit) -> tuple[Backend, Circuit]:
        """Return a back end with the device's noise, and `circuit` in the device's gates."""
        if circuit.outputs_state:
            raise _create_state_output_error(circuit)
        if self.name != "native":
            message = f"the {self.name} back end does not simulate `calibration=`"
            raise SpecError(Diagnostic(message, self.simulator.span, "use the native back end"))
        routed, simulator = apply_calibration(circuit, self.simulator)
        return get_backend(self.name, simulator), routed


@dataclass(frozen=True)
class _EmulatorBackend(Backend):
    """Runs circuits on the local emulator of a named device. It provides no gradients."""

    device: NamedDevice
    is_sampled = True

    def check_circuit(self, circuit: Circuit) -> None:
        if circuit.outputs_state:
            raise _create_state_output_error(circuit)
        check_emulation(circuit, self.device)

    def estimate_cost(self, circuit: Circuit, batch_size: int, on_gpu: bool = False) -> SampleCost:
        # `SampleCost.seconds` includes a gradient, counted here as two further forward passes.
        return SampleCost(3 * estimate_emulation_seconds(circuit, self.device))

    def create_evaluator(self, circuit: Circuit, dtype: torch.dtype, rng: np.random.Generator) -> Evaluator:
        import torch

        from qtlc.devices.emulation import run_on_device

        if circuit.outputs_state:
            raise _create_state_output_error(circuit)

        def evaluate_on_device(weights: Tensor, inputs: Tensor) -> Tensor:
            if torch.is_grad_enabled() and (weights.requires_grad or inputs.requires_grad):
                name = self.device.name
                raise UserError(f"the device {name} gives no gradients; call the layer under `torch.no_grad()`")
            seed = int(rng.integers(1 << 31))
            outputs = run_on_device(circuit, weights.numpy(force=True), inputs.numpy(force=True), self.device, seed)
            return weights.new_tensor(outputs)

        return evaluate_on_device
