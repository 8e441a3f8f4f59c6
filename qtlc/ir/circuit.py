"""A circuit: gates and blocks on numbered qubits, and the observables that are measured at its end."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod, tau
from typing import ClassVar, Literal

import numpy as np

from qtlc.diagnostics import Diagnostic, Span, SpecError, UserError
from qtlc.ir.angles import Angle, FixedWeight, Parameter, Variable, substitute_variables
from qtlc.ir.base.component import Arrays, Shape, ValueRange, width_of
from qtlc.ir.base.stage import WeightShapes
from qtlc.ir.ensembles import Ensemble, RandomEnsemble
from qtlc.ir.layers import Initializer, Layer
from qtlc.ir.matrix_product import MatrixProductLayout, infer_matrix_product_layout
from qtlc.ir.observables import Observable, State
from qtlc.ir.records import declare_added, declare_unhashed, record

ChannelKind = Literal["depolarizing", "amplitude_damping", "dephasing", "bit_flip"]

MAX_AMPLITUDE_QUBITS = 24
DEFAULT_INIT = Initializer("uniform", 0.0, tau)
_WEIGHTS_ARRAY = "weights"  # the name of a circuit's weight vector in checkpoints
_MIN_OUTPUT_SPREAD = 1e-3  # outputs that differ by less between samples count as constant

_svg_renderer: Callable[[Circuit], str] | None = None


def register_svg_renderer(renderer: Callable[[Circuit], str]) -> None:
    """Make `renderer` draw circuits in notebooks. The drawing code is in a higher layer, which the IR cannot import."""
    global _svg_renderer
    _svg_renderer = renderer


class _PickledWithoutCache:
    def __getstate__(self) -> dict[str, object]:
        """Omit cached properties, so that using a model does not change the pickle that scikit-learn hashes."""
        return {name: value for name, value in vars(self).items() if name in self.__dataclass_fields__}  # type: ignore[attr-defined]


@record("Block")
class Block(_PickledWithoutCache):
    """A composite gate.

    Attributes:
        name: Its name in specs and drawings.
        wires: The names of its wires.
        num_angles: The number of angles that it takes.
        body: Its operations. Their wires are indices into `wires`, and their variables are `Parameter`s.
    """

    name: str
    wires: tuple[str, ...]
    num_angles: int
    body: tuple[Operation, ...]

    @cached_property
    def has_measurement(self) -> bool:
        """Whether it is or contains a mid-circuit measurement or a reset."""
        return isinstance(self, Conditional | Reset) or any(operation.has_measurement for operation in self.body)

    @cached_property
    def has_barrier(self) -> bool:
        """Whether it is or contains a barrier."""
        return isinstance(self, Barrier) or any(operation.has_barrier for operation in self.body)


@record("Barrier")
class Barrier(Block):
    """A point across which a compiler may not move, merge or cancel gates. It has no body, so simulators ignore it."""


def make_barrier(wire_count: int) -> Barrier:
    """Return a barrier across `wire_count` wires."""
    return Barrier("barrier", tuple(f"q{index}" for index in range(wire_count)), 0, ())


@record("Conditional")
class Conditional(Block):
    """A measurement of the first wire, after which `body` is applied if the result is `outcome`."""

    outcome: int = 1


@record("Reset")
class Reset(Block):
    """A reset of one wire to the state 0."""


RESET = Reset("reset", ("q",), 0, ())


@dataclass(frozen=True)
class ChannelBlock(Block):
    """A noise channel at one point of a circuit. Only circuits that are lowered for the engine contain one.

    Attributes:
        kind: The kind of channel, as in `Channel`.
        probability: The probability of its error.
        is_controlled: Whether the first wire is a classical control, so that the channel acts on the others if it is 1.
    """

    kind: ChannelKind
    probability: float
    is_controlled: bool = False


@record("Operation")
class Operation:
    """One application of a gate or a block.

    Attributes:
        gate: A key of `GATES`, or a block.
        wires: The qubits that it acts on.
        angles: Its angle arguments.
        layer: The `layer` block that it belongs to.
        span: Its location in the spec.
    """

    gate: str | Block
    wires: tuple[int, ...]
    angles: tuple[Angle, ...] = ()
    layer: Layer | None = None
    span: Span | None = declare_unhashed(default=None)

    @property
    def name(self) -> str:
        """The name of the gate or block."""
        return self.gate if isinstance(self.gate, str) else self.gate.name

    @property
    def has_measurement(self) -> bool:
        """Whether it is or contains a mid-circuit measurement or a reset."""
        return isinstance(self.gate, Block) and self.gate.has_measurement

    @property
    def is_barrier(self) -> bool:
        """Whether it is a barrier."""
        return isinstance(self.gate, Barrier)

    @property
    def has_barrier(self) -> bool:
        """Whether it is or contains a barrier."""
        return isinstance(self.gate, Block) and self.gate.has_barrier

    @property
    def acts_on_measured_qubit(self) -> bool:
        """Whether it is a conditional whose body acts on the qubit that it measures."""
        return isinstance(self.gate, Conditional) and any(0 in operation.wires for operation in self.gate.body)

    def substitute_variables(self, get_value: Callable[[Variable], Angle]) -> Operation:
        """Return the operation with each variable in its angles replaced by `get_value(variable)`."""
        return replace(self, angles=tuple(substitute_variables(angle, get_value) for angle in self.angles))

    def unfold_block(self) -> Iterator[Operation]:
        """Yield the body of this operation's block, on this operation's wires and angles. Nested blocks stay."""
        assert isinstance(self.gate, Block)
        for inner in self.gate.body:
            wires = tuple(self.wires[wire] for wire in inner.wires)
            angles = tuple(substitute_variables(angle, self._resolve_parameter) for angle in inner.angles)
            yield Operation(inner.gate, wires, angles, self.layer, span=self.span)

    def iter_gates(self) -> Iterator[Operation]:
        """Yield this operation as gates of `GATES` and any channels. It drops barriers and measurements."""
        if isinstance(self.gate, str | ChannelBlock):
            yield self
        else:
            for inner in self.unfold_block():
                yield from inner.iter_gates()

    def _resolve_parameter(self, variable: Variable) -> Angle:
        return self.angles[variable.index] if isinstance(variable, Parameter) else variable


@record("Amplitudes")
class Amplitudes:
    """An amplitude encoding: `qubits` start in the normalized state that the sample describes.

    Attributes:
        qubits: The qubits that hold the state.
        is_complex: Whether the sample holds complex numbers.
        allows_padding: Whether a sample with too few amplitudes is padded with zeros.
        matrix_product: The layout of the sample, if it is a matrix-product state instead of a vector.
    """

    qubits: tuple[int, ...]
    is_complex: bool = False
    allows_padding: bool = True
    matrix_product: MatrixProductLayout | None = declare_added(default=None)


@record("WeightInfo")
class WeightInfo:
    """The layer, the initializer and the location in the spec of one trainable weight."""

    layer: Layer | None = None
    init: Initializer = DEFAULT_INIT
    span: Span | None = declare_unhashed(default=None)


@record("Circuit")
class Circuit(_PickledWithoutCache):
    """A parameterized quantum circuit that maps a sample to measured values.

    A circuit is also a stage of a model, so it has the attributes and the shape and weight methods of `Stage`.

    Attributes:
        num_qubits: The number of qubits.
        num_inputs: The number of inputs, or of amplitudes, that it reads from a sample.
        operations: The gates and blocks, in time order.
        observables: What is measured at the end.
        weights: An entry for each trainable weight.
        amplitudes: The amplitude encoding, if there is one. No angle reads an input then.
        ensembles: The values of the `FixedWeight`s, which are numbered through the ensembles in order.
        bit_inputs: The indices of the inputs of `encode basis`, which must be 0 or 1.
        span: The location of `qubits` in the spec.
        measure_span: The location of `measure` in the spec.
    """

    is_random: ClassVar[bool] = False
    is_pretrained: ClassVar[bool] = False
    accepts_any_image_size: ClassVar[bool] = False
    needs_unit_pixels: ClassVar[bool] = False
    extracts_patches: ClassVar[bool] = False
    seconds_per_sample: ClassVar[float] = 0.0
    layer: ClassVar[None] = None  # each weight has its own

    num_qubits: int
    num_inputs: int
    operations: tuple[Operation, ...]
    observables: tuple[Observable, ...]
    weights: tuple[WeightInfo, ...] = ()
    amplitudes: Amplitudes | None = None
    ensembles: tuple[Ensemble, ...] = ()
    bit_inputs: tuple[int, ...] = ()
    span: Span | None = declare_unhashed(default=None)
    measure_span: Span | None = declare_unhashed(default=None)

    @property
    def num_weights(self) -> int:
        """The number of trainable weights."""
        return len(self.weights)

    @property
    def has_weights(self) -> bool:
        """Whether it has any trainable weight."""
        return bool(self.weights)

    @property
    def matrix_product(self) -> MatrixProductLayout | None:
        """The layout of the matrix-product states that are its inputs, or None if it has other inputs."""
        return self.amplitudes.matrix_product if self.amplitudes else None

    @property
    def reads_amplitudes(self) -> bool:
        """Whether its inputs are the amplitudes of a state vector."""
        return self.amplitudes is not None and self.matrix_product is None

    @property
    def prepared_qubits(self) -> tuple[int, ...]:
        """The qubits that start in the sample's state. A padded matrix-product state fills only the last ones."""
        qubits = self.amplitudes.qubits if self.amplitudes else ()
        return qubits[-self.matrix_product.site_count :] if self.matrix_product else qubits

    @property
    def amplitude_value_count(self) -> int:
        """The number of real values in a sample's amplitudes, or 0 without an amplitude encoding."""
        if self.amplitudes is None:
            return 0
        return 2 * self.num_inputs if self.amplitudes.is_complex else self.num_inputs

    @property
    def pads_inputs(self) -> bool:
        """Whether a sample with fewer than `num_inputs` amplitudes is padded with zeros."""
        return self.amplitudes is not None and self.amplitudes.allows_padding and self.reads_amplitudes

    @property
    def accepts_states(self) -> bool:
        """Whether its inputs are quantum states, as with `encode state`."""
        return self.amplitudes is not None and (self.amplitudes.is_complex or not self.reads_amplitudes)

    @property
    def num_copies(self) -> int:
        """The number of circuits that its `fixed` blocks stand for."""
        return prod(ensemble.num_copies for ensemble in self.ensembles)

    @cached_property
    def num_outputs(self) -> int:
        """The number of values that it outputs for one sample, over all copies."""
        return self.num_copies * sum(observable.size for observable in self.observables)

    @cached_property
    def is_dynamic(self) -> bool:
        """Whether it measures or resets a qubit before its end."""
        return any(operation.has_measurement for operation in self.operations)

    @cached_property
    def has_channels(self) -> bool:
        """Whether it holds its noise and measurements as `ChannelBlock` operations, so that its state is mixed."""
        return any(isinstance(operation.gate, ChannelBlock) for operation in self.operations)

    @property
    def outputs_state(self) -> bool:
        """Whether it ends with `measure state`."""
        return bool(self.observables) and isinstance(self.observables[0], State)

    def iter_gates(self) -> Iterator[Operation]:
        """Yield every operation as gates of `GATES`, with blocks unfolded recursively."""
        for operation in self.operations:
            yield from operation.iter_gates()

    def iter_copies(self) -> Iterator[Circuit]:
        """Yield the circuits without ensembles that `fixed` stands for, in the order of the outputs."""
        if not self.ensembles:
            yield self
            return
        for values in self.iter_fixed_values():
            yield self._substitute_fixed_weights(values)

    def iter_fixed_values(self) -> Iterator[list[float]]:
        """Yield, for each copy, the values of all `FixedWeight`s."""
        for vectors in product(*(ensemble.iter_vectors() for ensemble in self.ensembles)):
            yield [value for vector in vectors for value in vector]

    def reseed_draws(self, seed: int) -> Circuit:
        """Return the circuit with the constants of each `fixed draw` drawn from `seed`."""
        ensembles = list(self.ensembles)
        for index, ensemble in enumerate(ensembles):
            if isinstance(ensemble, RandomEnsemble):
                ensembles[index] = replace(ensemble, seed=f"{seed}/{index}", choices=None)
        return replace(self, ensembles=tuple(ensembles))

    def replace_observables(self, observables: tuple[Observable, ...]) -> Circuit:
        """Return the circuit that measures `observables` instead."""
        return replace(self, observables=observables)

    def draw_initial_weights(self, rng: np.random.Generator) -> np.ndarray:
        """Draw every weight from its initializer with `rng`, and return a float64 array of shape (num_weights,)."""
        uniform = rng.random(self.num_weights)
        normal = rng.standard_normal(self.num_weights)
        values = np.empty(self.num_weights)
        for index, weight in enumerate(self.weights):
            values[index] = weight.init.transform_variate(uniform[index], normal[index])
        return values

    def output_shape(self, shape: Shape) -> Shape:
        """Return the shape of one sample's outputs, or raise `SpecError` if inputs of `shape` do not fit."""
        circuit = self.bind_input_shape(shape)
        input_count = width_of(shape)
        if input_count is not None and input_count != circuit.num_inputs:
            circuit._check_padding(input_count)
        return (self.num_outputs,)

    def bind_input_shape(self, shape: Shape) -> Circuit:
        """Return the circuit for samples of `shape`, which decides whether `encode state` reads vectors or tensors.

        Raises:
            SpecError: If the samples are states that this circuit cannot hold.
        """
        amplitudes = self.amplitudes
        if amplitudes is None or shape is None or not self.accepts_states:
            return self
        layout = infer_matrix_product_layout(shape)
        self._check_state_width(amplitudes, layout)
        if layout == self.matrix_product:
            return self
        circuit = replace(
            self,
            num_inputs=layout.value_count if layout else 2 ** len(amplitudes.qubits),
            amplitudes=replace(amplitudes, is_complex=layout is None, matrix_product=layout),
        )
        if self.outputs_state:
            circuit.reject_matrix_product("`measure state`", "measure observables instead")
        return circuit

    def reject_matrix_product(self, feature: str, hint: str) -> None:
        """Raise `SpecError`, with `hint`, if the inputs are matrix-product states, which `feature` cannot use."""
        if self.matrix_product:
            message = f"{feature} needs state vectors, and this circuit reads matrix-product states"
            raise SpecError(Diagnostic(message, self.span, f"{hint}, or use states of few qubits as vectors"))

    def resolve_output_shape(self, shape: Shape) -> Shape:
        """Return `output_shape(shape)`, which is always exact."""
        return self.output_shape(shape)

    def weight_shapes(self, shape: Shape) -> WeightShapes:
        """Return the shape of the weight vector by name. It does not depend on the input `shape`."""
        return {_WEIGHTS_ARRAY: (self.num_weights,)}

    def initialize_weights(self, shapes: WeightShapes, rng: np.random.Generator) -> Arrays:
        """Return the initial weight vector by name, drawn with `rng`."""
        return {_WEIGHTS_ARRAY: self.draw_initial_weights(rng)}

    def reinitialize_weights(self, shapes: WeightShapes, rng: np.random.Generator) -> Arrays:
        """Return the weight vector for `reinit` by name, drawn with `rng`."""
        return self.initialize_weights(shapes, rng)

    def to_fused(self) -> None:
        """Return None, because a circuit is neither a dense layer nor a constant factor."""

    def infer_output_range(self, input_range: ValueRange) -> ValueRange:
        """Return None, because a weighted sum of observables has no fixed range."""
        return None

    def diagnose_collapse(self, inputs: np.ndarray, outputs: np.ndarray, location: str) -> str | None:
        """Return an explanation if the `outputs` of some samples are almost constant although their `inputs` vary."""
        if compute_max_spread(outputs) < min(_MIN_OUTPUT_SPREAD, compute_max_spread(inputs) / 10):
            return "the circuit's outputs hardly depend on its inputs; check their range, or measure more"
        return None

    def _check_state_width(self, amplitudes: Amplitudes, layout: MatrixProductLayout | None) -> None:
        """Raise `SpecError` unless `amplitudes` can hold states of `layout`, or vectors if that is None."""
        qubit_count = len(amplitudes.qubits)
        hint = "give the circuit as many qubits as the states have"
        if layout is None and qubit_count > MAX_AMPLITUDE_QUBITS:
            message = f"`encode state` on {qubit_count:,} qubits takes matrix-product states, and is given vectors"
            raise SpecError(Diagnostic(message, self.span, f"{hint}; a vector fills at most {MAX_AMPLITUDE_QUBITS}"))
        if layout is None or layout.site_count == qubit_count:
            return
        if layout.site_count > qubit_count or not amplitudes.allows_padding:
            message = f"`encode state` takes states of {qubit_count:,} qubits here, and is given {layout.site_count:,}"
            raise SpecError(
                Diagnostic(message, self.span, f"{hint}; `encode state(pad=true)` starts extra qubits in 0")
            )

    def _check_padding(self, input_count: int) -> None:
        """Raise `SpecError` unless samples of `input_count` values can be padded to `num_inputs`."""
        expected_count = self.num_inputs
        if self.pads_inputs and input_count < expected_count:
            return
        if self.amplitudes and not self.pads_inputs:
            message = f"`encode state` takes states of {expected_count:,} amplitudes here, and is given {input_count:,}"
            hint = (
                "give the circuit as many qubits as the states have; `encode state(pad=true)` starts extra qubits in 0"
            )
        else:
            verb = "holds at most" if self.amplitudes else "reads"
            message = f"this circuit {verb} {expected_count:,} inputs, and is given {input_count:,}"
            hint = f"put `features pca({expected_count})` or `dense {expected_count}` before it, or change its size"
        raise SpecError(Diagnostic(message, self.span, hint if expected_count else None))

    def _repr_svg_(self) -> str | None:
        """Return the drawing that a notebook shows, or None if the circuit is too large to draw."""
        try:
            return _svg_renderer(self) if _svg_renderer else None
        except UserError:
            return None

    def _substitute_fixed_weights(self, values: list[float]) -> Circuit:
        def get_value(variable: Variable) -> Angle:
            return values[variable.index] if isinstance(variable, FixedWeight) else variable

        operations = tuple(operation.substitute_variables(get_value) for operation in self.operations)
        return replace(self, operations=operations, ensembles=())


def compute_max_spread(values: np.ndarray) -> float:
    """Return the largest range over the samples of any element of `values`, of shape (samples, ...)."""
    return float(np.ptp(values.real, axis=0).max())


def list_gate_names(circuits: Iterable[Circuit]) -> list[str]:
    """Return the keys of `GATES` that `circuits` use, inside blocks too, in breadth-first order."""
    names: dict[str, None] = {}
    visited_block_ids = set()
    pending_bodies = deque(circuit.operations for circuit in circuits)
    while pending_bodies:
        for operation in pending_bodies.popleft():
            if isinstance(operation.gate, str):
                names[operation.gate] = None
            elif id(operation.gate) not in visited_block_ids:
                visited_block_ids.add(id(operation.gate))
                pending_bodies.append(operation.gate.body)
    return list(names)
