"""Builds a model stage by stage, and tracks the shape of the values that pass between the stages."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from qtlc.components.defaults import get_default_loss
from qtlc.diagnostics import Span
from qtlc.elaborate.builder import Builder
from qtlc.elaborate.circuit_builder import CircuitBuilder
from qtlc.elaborate.errors import DependentError, SemanticError, convert_to_dependent_error
from qtlc.elaborate.limits import EvaluationBudget
from qtlc.elaborate.loss_terms import LossTerm, combine_loss_terms
from qtlc.ir.base.component import Shape, width_of
from qtlc.ir.base.feature import Feature
from qtlc.ir.base.head import DescendedHead, Head
from qtlc.ir.base.loss import CircuitLoss
from qtlc.ir.base.sample_loss import Loss, SampleLoss
from qtlc.ir.base.stage import BlockMarker, Stage
from qtlc.ir.circuit import Circuit
from qtlc.ir.layers import Layer
from qtlc.ir.model import Model
from qtlc.ir.observables import Observable
from qtlc.model.shape_inference import infer_output_shape
from qtlc.syntax import nodes

_MEASURE_HINT = "end it with a statement such as `measure Z(live)`"
_MOVE_OUT_HINT = "move it below the closing brace"


class ModelBuilder(Builder):
    """Builds the `model` declaration `node`. Each method reports its errors at its `span` argument.

    Attributes:
        layer: The enclosing `layer` statement's layer.
        shape: The shape of one sample at the input of the next stage, or None if it depends on the data.
        circuit: The most recent circuit, which `live` and `discarded` still describe after it has been measured.
        has_open_circuit: Whether `circuit` has not been measured yet.
        block_stack: The shape-inference state of each open `parallel`, `patches` or `recurrent` statement.
        is_between_branches: Whether the next statement is directly inside `parallel`, where only `branch` is allowed.
    """

    context = "model"

    def __init__(self, node: nodes.Declaration, budget: EvaluationBudget) -> None:
        super().__init__()
        self.node = node
        self.budget = budget
        self.features: list[Feature] = []
        self.stages: list[Stage | Circuit] = []
        self.head: Head | None = None
        self.loss_terms: list[LossTerm] = []
        self.layers: list[Layer] = []
        self.layer: Layer | None = None
        self.shape: Shape = None
        self.circuit: CircuitBuilder | None = None
        self.has_open_circuit = False
        self.circuit_count = 0
        self.block_stack: list[Any] = []
        self.is_between_branches = False
        self._layer_counts: Counter[str] = Counter()

    def get_open_circuit(self, span: Span) -> CircuitBuilder:
        """Return the circuit that has been opened and not yet measured, set to the current layer."""
        if self.circuit is None:
            raise DependentError("this needs a circuit", span, "open one first with `qubits n`")
        if not self.has_open_circuit:
            hint = "move this above `measure`, or open another circuit"
            raise DependentError("the circuit has been measured", span, hint)
        self.circuit.layer = self.layer
        return self.circuit

    def open_circuit(self, num_qubits: int, span: Span) -> None:
        """Start a circuit of `num_qubits` qubits, whose inputs are the outputs of the previous stage."""
        self.check_can_append(span)
        self.circuit = CircuitBuilder(num_qubits, width_of(self.shape), self.budget, span)
        self.has_open_circuit = True
        self.circuit_count += 1

    def insert_encoder_stage(self, stage: Stage) -> None:
        """Insert `stage` before the open circuit, which then takes its outputs as inputs."""
        assert self.circuit is not None
        with convert_to_dependent_error():
            self.shape = infer_output_shape(stage, self.shape, self.block_stack)
        self.stages.append(stage)
        self.circuit.input_count = width_of(self.shape)

    def measure_circuit(self, observables: tuple[Observable, ...], span: Span) -> None:
        """Finish the open circuit with `observables`, and append it as a stage."""
        circuit = self.get_open_circuit(span)
        if circuit.is_inside_fixed:
            raise SemanticError("`measure` cannot be inside `fixed`", span, _MOVE_OUT_HINT)
        self.has_open_circuit = False
        self.add_stage(circuit.finish(observables, span), span)

    def add_feature(self, feature: Feature, span: Span) -> None:
        """Append the preprocessing transform `feature`, which must precede every stage."""
        if self.stages or self.circuit or self.head:
            hint = "they are fitted outside gradient descent; move this line up"
            raise DependentError("`features` must come before every other stage", span, hint)
        if feature.accepts_missing_values and self.features:
            hint = "the others do not accept missing values"
            raise DependentError(f"`{feature.word}` must be the first of the features", feature.span, hint)
        for earlier in self.features:
            if feature.on and earlier.is_fitted and not earlier.on:
                message = f"`{feature.word}` is fitted on `{feature.on.name}`, before `{earlier.word}` has been fitted"
                raise DependentError(message, feature.span, f"give `{earlier.word}` an `on=` too")
        with convert_to_dependent_error():
            self.shape = infer_output_shape(feature, self.shape)
        self.features.append(feature)

    def add_stage(self, stage: Stage | Circuit, span: Span) -> None:
        """Check that `stage` accepts the current shape, and append it."""
        self.check_can_append(span)
        with convert_to_dependent_error():
            self.shape = infer_output_shape(stage, self.shape, self.block_stack)
        self.stages.append(stage)

    @contextmanager
    def enter_block(self, start_marker: BlockMarker, end_marker: BlockMarker, span: Span) -> Iterator[None]:
        """Put the stages that are added inside the context between `start_marker` and `end_marker`."""
        depth = len(self.block_stack)
        self.add_stage(start_marker, span)
        try:
            yield
            self.check_circuit_is_measured(span)
            self.add_stage(end_marker, span)
        finally:
            del self.block_stack[depth:]  # elaboration continues after an error, outside this block

    def check_circuit_is_measured(self, span: Span) -> None:
        """Check that no circuit is open at the end of the nested block or the branch at `span`."""
        if self.has_open_circuit:
            raise DependentError("the circuit inside is never measured", span, _MEASURE_HINT)

    def set_head(self, head: Head, span: Span) -> None:
        """Check that `head` accepts the output of the last stage, and end the model with it."""
        self.check_can_append(span, reads_state=head.uses_fidelity_kernel)
        if self.block_stack:
            raise SemanticError("a head cannot be inside `branch`, `patches` or `recurrent`", span, _MOVE_OUT_HINT)
        with convert_to_dependent_error():
            head.check_input(self.stages[-1] if self.stages else None, self.shape, None)
        self.head = head

    def count_outputs(self) -> int | None:
        """Return the number of outputs of the head or, without one, of the last stage, if the spec determines it."""
        return None if self._has_head_layer else width_of(self.shape)

    def add_loss(self, loss: Loss, weight: float, span: Span) -> None:
        """Add `loss` times `weight` to the model's loss. It reads the latest circuit, stage or head."""
        loss = replace(loss, span=span)
        if isinstance(loss, CircuitLoss):
            if self.circuit is None:
                raise DependentError("this needs a circuit", span, "open one first with `qubits n`")
            loss = replace(loss, circuit=self.circuit_count - 1)
        elif isinstance(loss, SampleLoss) and not isinstance(self.head, DescendedHead):
            if self.has_open_circuit or self.block_stack or not self.stages:
                hint = "move it below the stage or the head whose outputs it reads, outside any nested block"
                raise DependentError(f"`{loss.word}` has no outputs to read here", span, hint)
            loss = replace(loss, stage_index=len(self.stages) - 1)
        self.loss_terms.append(LossTerm(weight, loss))

    @contextmanager
    def enter_layer(self, name: str, span: Span) -> Iterator[None]:
        """Assign the weights that are created inside the context to a new layer called `name`."""
        if self.layer is not None:
            raise SemanticError(f"this layer is inside the layer `{self.layer.name}`", span, "layers do not nest")
        self.layer = Layer(name, self._layer_counts[name])
        self._layer_counts[name] += 1
        self.layers.append(self.layer)
        try:
            yield
        finally:
            self.layer = None

    def finish(self) -> Model:
        """Validate and return the model."""
        if self.circuit and self.has_open_circuit:
            raise DependentError("this circuit is never measured", self.circuit.span, _MEASURE_HINT)
        terms = [LossTerm(weight, self._resolve_loss(loss)) for weight, loss in self.loss_terms]
        loss = combine_loss_terms(terms) if terms else get_default_loss(self._outputs_state)
        if isinstance(loss, CircuitLoss) and loss.circuit == self.circuit_count - 1:
            loss = replace(loss, circuit=-1)  # The canonical index of the last circuit.
        return Model(
            tuple(self.features),
            tuple(self.stages),
            self.head,
            loss,
            tuple(self.layers),
            name=self.node.name,
            span=self.node.span,
        )

    @property
    def _has_head_layer(self) -> bool:
        """Whether the head has a layer of weights, and so outputs that differ from those of the last stage."""
        return isinstance(self.head, DescendedHead) and self.head.last_layer(2) is not None

    def _resolve_loss(self, loss: Loss) -> Loss:
        """Validate `loss`, and give a `SampleLoss` the canonical index of the stage that it reads."""
        self._check_loss(loss)
        if not isinstance(loss, SampleLoss) or loss.stage_index is None:
            return loss
        stage_index = loss.stage_index - len(self.stages)
        reads_head = stage_index == -1 and isinstance(self.head, DescendedHead) and not self._has_head_layer
        return replace(loss, stage_index=None if reads_head else stage_index)

    @property
    def _outputs_state(self) -> bool:
        """Whether the last stage is a circuit that ends with `measure state`."""
        last_stage = self.stages[-1] if self.stages else None
        return isinstance(last_stage, Circuit) and last_stage.outputs_state

    def _check_loss(self, loss: Loss) -> None:
        if not isinstance(loss, CircuitLoss):
            if self._outputs_state:
                hint = f"use `loss {get_default_loss(outputs_state=True).word}`"
                raise DependentError(f"`{loss.word}` cannot train a state", loss.span, hint)
            return
        circuits = [(index, stage) for index, stage in enumerate(self.stages) if isinstance(stage, Circuit)]
        stage_index, circuit = circuits[loss.circuit]
        nesting_depth = sum(stage.depth_change for stage in self.stages[:stage_index] if isinstance(stage, BlockMarker))
        if nesting_depth:
            message = f"`{loss.word}` cannot read a circuit inside `branch`, `patches` or `recurrent`"
            raise DependentError(message, loss.span)
        if loss.compares_states and not circuit.outputs_state:
            raise DependentError(f"`{loss.word}` compares states", loss.span, "end the circuit with `measure state`")

    def check_can_append(self, span: Span, reads_state: bool = False) -> None:
        """Check that a stage or a head can follow here. `reads_state` is whether its input must be a quantum state."""
        if self.is_between_branches:
            raise SemanticError("`parallel` contains only branches", span, "put this inside a `branch { }`")
        if self.head is not None:
            assert self.head.span is not None
            raise DependentError(f"the model ended with its head, on line {self.head.span.line}", span)
        if self.has_open_circuit:
            raise DependentError("the circuit is still open", span, "close it with `measure` first")
        if self._outputs_state != reads_state:
            hint = "end the model with `measure state`, and then a head with `kernel=fidelity`"
            raise DependentError("only a fidelity kernel reads a state, and it reads nothing else", span, hint)
