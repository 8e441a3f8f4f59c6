"""Computes gradients by the parameter-shift rule, which evaluates the circuit with one gate angle shifted at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from qtlc.analysis.shift_rules import ShiftTerms, get_shift_terms
from qtlc.analysis.variables import AngleSlot
from qtlc.diagnostics import Diagnostic, SpecError
from qtlc.diagnostics.errors import reject_second_derivatives
from qtlc.engine.linearization import AngleShift
from qtlc.engine.torch_ops.derived_angles import DerivedAngles
from qtlc.ir.angles import Angle, FixedWeight, Input, Parameter, Weight, iter_variables
from qtlc.ir.circuit import Block, Circuit, Operation, WeightInfo


class _ShiftRule(NamedTuple):
    """The derivative by angle i is the sum of `factors` × the outputs under `shifts`, from `first_indices[i]` on."""

    shifts: list[AngleShift]
    factors: np.ndarray
    first_indices: list[int]


class ShiftableEvaluator(Protocol):
    """An `Evaluator` without gradients that can also evaluate many shifted copies of its circuit."""

    def __call__(self, weights: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor: ...

    def iterate_shifted_outputs(
        self, weights: torch.Tensor, inputs: torch.Tensor, shifts: Sequence[AngleShift]
    ) -> Iterator[np.ndarray]:
        """Yield the outputs under each of `shifts` alone, in order, in chunks of shape (shifts, samples, outputs)."""


class ParameterShiftEvaluator:
    """An `Evaluator` whose gradients come from the parameter-shift rule.

    The circuit is rewritten so that every variable gate angle is a separate weight or input, which can be shifted
    alone. Autograd then differentiates those angles with respect to the original weights and inputs.

    Args:
        circuit: The circuit to differentiate.
        create_evaluator: Creates an evaluator, which needs no gradients, for the rewritten circuit.

    Attributes:
        shared_angles: The expression and rule of each angle that depends only on weights.
        per_sample_angles: The expression and rule of each angle that depends on inputs.
    """

    def __init__(self, circuit: Circuit, create_evaluator: Callable[[Circuit], ShiftableEvaluator]) -> None:
        self.circuit = circuit
        self.shared_angles: list[tuple[Angle, ShiftTerms]] = []
        self.per_sample_angles: list[tuple[Angle, ShiftTerms]] = []
        self._angle_functions: dict[torch.device, list[DerivedAngles]] = {}
        operations = tuple(self._register_operations(circuit.operations))
        shiftable_circuit = replace(
            circuit, operations=operations, weights=(WeightInfo(),) * len(self.shared_angles), bit_inputs=()
        )
        self.evaluate = create_evaluator(
            shiftable_circuit
            if circuit.amplitudes
            else replace(shiftable_circuit, num_inputs=len(self.per_sample_angles))
        )

    def __call__(self, weights: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
        if self.circuit.amplitudes and inputs.requires_grad:
            message = "shots give no gradient through an amplitude encoding"
            raise SpecError(Diagnostic(message, self.circuit.span, "freeze what feeds the circuit, or omit `shots=`"))
        if inputs.device not in self._angle_functions:
            with torch.inference_mode(False):  # autograd cannot save an index that was created in inference mode
                self._angle_functions[inputs.device] = [
                    DerivedAngles([angle for angle, _ in angles], inputs.device)
                    for angles in (self.shared_angles, self.per_sample_angles)
                ]
        shared_function, per_sample_function = self._angle_functions[inputs.device]
        shared = shared_function.append_angles(weights[:0], weights, inputs)
        if not self.circuit.amplitudes:
            inputs = per_sample_function.append_angles(inputs[:, :0], weights, inputs)
        return _ParameterShiftFunction.apply(self, shared, inputs)

    @cached_property
    def shared_rule(self) -> _ShiftRule:
        """The rule for the gradient with respect to `shared_angles`."""
        return _create_shift_rule(self.shared_angles, per_sample=False)

    @cached_property
    def per_sample_rule(self) -> _ShiftRule:
        """The rule for the gradient with respect to `per_sample_angles`."""
        return _create_shift_rule(self.per_sample_angles, per_sample=True)

    def _register_operations(self, operations: Iterable[Operation]) -> Iterator[Operation]:
        """Yield `operations` with their variable angles registered. Only the blocks that measure remain blocks."""
        for operation in operations:
            if operation.has_measurement:
                yield _replace_body(operation, self._register_operations(operation.unfold_block()))
                continue
            for gate in operation.iter_gates():
                yield replace(
                    gate, angles=tuple(self._register_angle(gate, index) for index in range(len(gate.angles)))
                )

    def _register_angle(self, gate: Operation, angle_index: int) -> Angle:
        """Record a variable angle of `gate`, and return the weight or input that replaces it."""
        angle = gate.angles[angle_index]
        variable_types = {type(variable) for variable in iter_variables(angle)}
        if not variable_types - {FixedWeight}:
            return angle
        if FixedWeight in variable_types:
            message = "training with shots cannot shift an angle that mixes `fixed` weights with others"
            raise SpecError(Diagnostic(message, gate.span, "write the two as separate gates"))
        angles, variable_type = (
            (self.per_sample_angles, Input) if Input in variable_types else (self.shared_angles, Weight)
        )
        angles.append((angle, get_shift_terms(gate.name, angle_index)))
        return variable_type(len(angles) - 1)


class _ParameterShiftFunction(torch.autograd.Function):
    """Evaluates the rewritten circuit of a `ParameterShiftEvaluator`, and shifts its angles in the backward pass."""

    @staticmethod
    def forward(
        ctx: Any, evaluator: ParameterShiftEvaluator, shared: torch.Tensor, per_sample: torch.Tensor
    ) -> torch.Tensor:
        ctx.evaluator = evaluator
        ctx.save_for_backward(shared, per_sample)
        return evaluator.evaluate(shared, per_sample)

    @staticmethod
    def backward(ctx: Any, grad_outputs: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        reject_second_derivatives(torch.is_grad_enabled())
        evaluator = ctx.evaluator
        shared, per_sample = ctx.saved_tensors
        _, needs_shared_grad, needs_per_sample_grad = ctx.needs_input_grad

        def compute_gradients(rule: _ShiftRule, sums_samples: bool) -> torch.Tensor:
            """Return the gradient for the angles of `rule`, with shape (angles,) or (samples, angles)."""
            if not rule.shifts:
                return grad_outputs.new_zeros(0 if sums_samples else (len(grad_outputs), 0))
            cotangents = grad_outputs.numpy(force=True).astype(np.float64)
            projections = [
                np.tensordot(outputs, cotangents) if sums_samples else np.einsum("sbo,bo->sb", outputs, cotangents)
                for outputs in evaluator.evaluate.iterate_shifted_outputs(shared, per_sample, rule.shifts)
            ]
            terms = np.concatenate(projections).T * rule.factors
            return grad_outputs.new_tensor(np.add.reduceat(terms, rule.first_indices, axis=-1))

        grad_shared = compute_gradients(evaluator.shared_rule, True) if needs_shared_grad else None
        grad_per_sample = compute_gradients(evaluator.per_sample_rule, False) if needs_per_sample_grad else None
        return None, grad_shared, grad_per_sample


def _replace_body(operation: Operation, unfolded_body: Iterable[Operation]) -> Operation:
    """Return the block `operation` with a new body, which is given as `Operation.unfold_block` yields it."""
    assert isinstance(operation.gate, Block)
    angles: list[Angle] = []
    body = []
    for inner in unfolded_body:
        parameters = tuple(Parameter(len(angles) + index) for index in range(len(inner.angles)))
        body.append(replace(inner, wires=tuple(map(operation.wires.index, inner.wires)), angles=parameters))
        angles += inner.angles
    block = replace(operation.gate, num_angles=len(angles), body=tuple(body))
    return replace(operation, gate=block, angles=tuple(angles))


def _create_shift_rule(angles: list[tuple[Angle, ShiftTerms]], per_sample: bool) -> _ShiftRule:
    """Return the rule for `angles`, which are the inputs of the rewritten circuit if `per_sample`, else its weights."""
    shifts: list[AngleShift] = []
    factors = []
    first_indices = []
    for column, (_, terms) in enumerate(angles):
        first_indices.append(len(shifts))
        slot = AngleSlot(per_sample, column)
        for offset, factor in terms:
            shifts += [AngleShift(slot, offset), AngleShift(slot, -offset)]
            factors += [factor, -factor]
    return _ShiftRule(shifts, np.array(factors), first_indices)
