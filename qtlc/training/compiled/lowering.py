"""Lowers stages and an objective to the arrays that the numba kernels run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import NamedTuple

import numpy as np

from qtlc.components.losses.pairs import PairLoss
from qtlc.engine.cpu.memory import allocate_aligned_rows
from qtlc.ir.base.component import Arrays, width_of
from qtlc.ir.base.expression_component import ExpressionComponent
from qtlc.ir.base.stage import (
    BlockMarker,
    FusedBatchNorm,
    FusedBranch,
    FusedDropout,
    FusedLayer,
    FusedRecurrence,
    FusedRecurrentLayers,
)
from qtlc.ir.circuit import Circuit
from qtlc.ir.expressions import OPCODES, differentiate_program, find_required_registers
from qtlc.model.shape_inference import TypedStage, iterate_stage_indices
from qtlc.runtime.objectives import ClassificationObjective, Objective, TargetObjective
from qtlc.training.compiled import layout
from qtlc.training.compiled.circuit_groups import group_circuits
from qtlc.training.compiled.layout import Extensions, Network
from qtlc.training.penalties import L2Penalty

_DROPOUT_COUNTER_RANGE = 1 << 52  # a float64 counts exactly from any start in this range

type _Record = dict[str, float]


class Slot(NamedTuple):
    """The `offset` and `width` of a matrix in the workspace, and whether a trainable weight affects its values."""

    offset: int
    width: int
    needs_gradient: bool


class CircuitCall(NamedTuple):
    """A circuit `stage`, the `operations` between the previous circuit and it, and its input and output slots."""

    operations: np.ndarray
    stage: TypedStage
    source: Slot
    target: Slot
    is_trainable: bool


class _OpenBlock(NamedTuple):
    shared_input: Slot
    branch_outputs: list[Slot]


@dataclass
class _OpenLoop:
    """A `recurrent` block that is being unrolled.

    Attributes:
        sequences: The block's input.
        step_count: The number of time steps in it.
        state_size: The width of the state.
        boundary_fields: The fields that the block's TIME_STEP operations share.
        next_step: The index of the first time step that has not been added.
    """

    sequences: Slot
    step_count: int
    state_size: int
    boundary_fields: _Record
    next_step: int = 0


class LoweredNetwork:
    """The compiled form of some stages and their objective. A `recurrent` block is unrolled over its time steps.

    Args:
        stages: The stages, each of which `supports_numba_training` accepts.
        arrays: Their initial arrays, by full name.
        multipliers: The factor on the learning rate by stage name, which is 0 where frozen.
        objective: What to minimise.
        penalties: The L2 penalties, by full array name.
        batch_size: The maximum number of samples in a batch.
        rng: The source of the dropout seeds.

    Attributes:
        network: The weights and the workspace.
        extensions: The arrays of the less common operations, or None if there are none.
        circuit_calls: The calls of circuits, in order, with one for each time step of a circuit inside `recurrent`.
        last_operations: The operations after the last circuit.
        losses: The terms of the loss.
        targets: The float32 table that the loss indexes by label.
        weight_columns: The columns of `network.parameters` that hold each array or `CircuitGroup`, by full name.
    """

    def __init__(
        self,
        stages: Sequence[TypedStage],
        arrays: Arrays,
        multipliers: Mapping[str, np.ndarray],
        objective: Objective,
        penalties: Mapping[str, L2Penalty],
        batch_size: int,
        rng: np.random.Generator,
    ) -> None:
        self.circuit_calls: list[CircuitCall] = []
        self.weight_columns: dict[str, slice] = {}
        self._arrays = arrays
        self._multipliers = dict(multipliers)
        self._rng = rng
        self._operations: list[_Record] = []
        self._open_blocks: list[_OpenBlock | _OpenLoop] = []
        self._program_indices: dict[str, int] = {}
        self._workspace_width = 0
        self._state: list[float] = []
        self._copied_slots: set[Slot] = set()
        self._result_registers: list[int] = []
        self._programs: list[_Record] = []
        self._instructions: list[tuple[int, int, int, float, bool]] = []
        self._expression_components: list[ExpressionComponent] = []
        self._batch_norm_state_offsets: dict[str, int] = {}
        stages, group_members = group_circuits(stages)
        weight_owners = [member for stage in stages for member in group_members.get(stage.name, [stage])]
        parameters = self._build_parameters(weight_owners, penalties)
        for name, members in group_members.items():
            self._register_group(name, members)
        slot = Slot(layout.INPUT_SLOT, width_of(stages[0].input_shape) or 0, needs_gradient=False)
        for index in iterate_stage_indices(stages, self._open_blocks):
            if isinstance(stages[index].stage, BlockMarker):
                slot = self._add_block_marker(stages, index, slot)
            else:
                slot = self._add_stage(stages[index], slot)
        self.last_operations = _to_record_array(self._operations, layout.OPERATION_DTYPE)
        self.targets = objective.targets if isinstance(objective, TargetObjective) else np.zeros((0, 0), np.float32)
        self.losses = _to_record_array(self._list_loss_terms(objective, slot, batch_size), layout.LOSS_DTYPE)
        self.network = Network(
            parameters,
            workspace=allocate_aligned_rows(layout.WORKSPACE_ROW_COUNT, batch_size * self._workspace_width, np.float32),
            scratch=np.zeros(self._compute_scratch_size(batch_size)),
        )
        self._extensions = Extensions(
            state=np.array(self._state, np.float64),
            programs=_to_record_array(self._programs, layout.PROGRAM_DTYPE),
            instructions=np.array(self._instructions, layout.INSTRUCTION_DTYPE),
            result_registers=np.array(self._result_registers, np.int64),
        )
        self.extensions = self._extensions if self._state or self._programs or self._copied_slots else None

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Return copies of the current weights and running statistics, by full name."""
        weights = self.network.parameters[layout.WEIGHTS]
        arrays = {
            name: weights[columns].reshape(self._arrays[name].shape).copy()
            for name, columns in self.weight_columns.items()
            if name in self._arrays
        }
        state = self._extensions.state
        for stage_name, offset in self._batch_norm_state_offsets.items():
            statistics = _get_batch_norm_statistics(state, offset, len(arrays[f"{stage_name}.weight"]))
            arrays[f"{stage_name}.running_mean"] = statistics[layout.RUNNING_MEAN].astype(np.float32)
            arrays[f"{stage_name}.running_var"] = statistics[layout.RUNNING_VARIANCE].astype(np.float32)
            arrays[f"{stage_name}.num_batches_tracked"] = np.array(state[offset + layout.BATCH_COUNT], np.int64)
        return arrays

    def check_expressions(self) -> None:
        """Raise the error of the first expression that has given a value or gradient that is not finite."""
        for component, has_failed in zip(
            self._expression_components, self._extensions.programs["has_failed"], strict=True
        ):
            if has_failed:
                component.raise_non_finite_error()

    def _build_parameters(self, stages: Sequence[TypedStage], penalties: Mapping[str, L2Penalty]) -> np.ndarray:
        stage_names = {f"{stage.name}.{name}": stage.name for stage in stages for name in stage.weight_shapes}
        weight_count = sum(self._arrays[name].size for name in stage_names)
        parameters = allocate_aligned_rows(layout.PARAMETER_ROW_COUNT, weight_count, np.float32)
        start = 0
        for name, stage_name in stage_names.items():
            weights = self._arrays[name].ravel()
            columns = slice(start, start + len(weights))
            penalty = penalties.get(name, L2Penalty())
            parameters[layout.WEIGHTS, columns] = weights
            parameters[layout.RATE_MULTIPLIERS, columns] = self._multipliers[stage_name]
            parameters[layout.PENALTIES, columns] = penalty.coefficient
            if penalty.is_anchored:
                parameters[layout.PENALTY_CENTERS, columns] = weights
            self.weight_columns[name] = columns
            start = columns.stop
        return parameters

    def _register_group(self, name: str, members: Sequence[TypedStage]) -> None:
        """Give the `CircuitGroup` stage `name` the consecutive weights of its `members`."""
        columns = [self.weight_columns[f"{member.name}.weights"] for member in members]
        self.weight_columns[f"{name}.weights"] = slice(columns[0].start, columns[-1].stop)
        self._multipliers[name] = np.array(any(self._multipliers[member.name].any() for member in members))

    def _add_stage(self, stage: TypedStage, source: Slot) -> Slot:
        """Add the operations of `stage`, which reads `source`, and return the slot of its outputs."""
        is_trainable = bool(self._multipliers[stage.name].any())
        fused_stage = None if isinstance(stage.stage, Circuit) else stage.stage.to_fused()
        if isinstance(fused_stage, FusedRecurrentLayers):
            return self._add_recurrent_layers(stage, fused_stage, source, is_trainable)
        target = self._allocate_slot(width_of(stage.output_shape) or 0, is_trainable or source.needs_gradient)
        if isinstance(stage.stage, Circuit):
            operations = _to_record_array(self._operations, layout.OPERATION_DTYPE)
            self.circuit_calls.append(CircuitCall(operations, stage, source, target, is_trainable))
            self._operations = []
        else:
            self._add_operation(source, target, {"is_trainable": is_trainable, **self._describe_layer(stage)})
        return target

    def _describe_layer(self, stage: TypedStage) -> _Record:
        """Return the fields of the operation of the classical `stage` that depend on its kind."""
        offsets = {
            "weight_offset": self._get_weight_offset(f"{stage.name}.weight"),
            "bias_offset": self._get_weight_offset(f"{stage.name}.bias"),
        }
        match stage.stage.to_fused():
            case FusedLayer(activation, factor):
                kind = layout.DENSE if stage.has_weights else layout.ELEMENTWISE
                return {"kind": kind, "activation": layout.ACTIVATIONS.index(activation), "factor": factor, **offsets}
            case FusedDropout(probability):
                self._state.append(int(self._rng.integers(_DROPOUT_COUNTER_RANGE)))
                return {"kind": layout.DROPOUT, "probability": probability, "state_offset": len(self._state) - 1}
            case FusedBatchNorm() as batch_norm:
                state_offset = self._add_batch_norm_state(stage.name)
                return {"kind": layout.BATCH_NORM, "state_offset": state_offset, **batch_norm._asdict(), **offsets}
        assert isinstance(stage.stage, ExpressionComponent)
        if stage.name not in self._program_indices:
            input_count = width_of(stage.input_shape) or 0
            self._program_indices[stage.name] = self._add_program(stage.stage, input_count, stage.num_weights or 0)
        program = self._program_indices[stage.name]
        weight_offset = self._get_weight_offset(f"{stage.name}.weights") if stage.has_weights else 0
        return {"kind": layout.EXPRESSION, "program": program, "weight_offset": weight_offset}

    def _add_recurrent_layers(
        self, stage: TypedStage, layers: FusedRecurrentLayers, sequences: Slot, is_trainable: bool
    ) -> Slot:
        """Add the `layers` of `stage`, which reads `sequences`, and return the slot of its last output."""
        step_count = stage.step_count
        column_count = sequences.width // step_count
        width = width_of(stage.output_shape) or 0
        source = self._allocate_slot(sequences.width, sequences.needs_gradient)
        for start in range(0, sequences.width, column_count):  # from sample-major to time-major order
            time_step = Slot(source.offset + start, column_count, source.needs_gradient)
            self._add_copy(sequences, range(start, start + column_count), time_step, target_column=0)
        for index in range(layers.layer_count):
            target = self._allocate_slot(step_count * width, is_trainable or source.needs_gradient)
            fields = {
                "kind": layout.RECURRENT_LAYER,
                "is_trainable": is_trainable,
                "weight_offset": self._get_weight_offset(f"{stage.name}.weight_ih_l{index}"),
                "bias_offset": self._get_weight_offset(f"{stage.name}.bias_ih_l{index}"),
                "cell": layout.CELLS.index(layers.cell),
                "gate_count": layers.gate_count,
                "step_count": step_count,
                "auxiliary": self._allocate_slot((layers.gate_count + 1) * target.width, needs_gradient=True).offset,
            }
            self._add_operation(source, target, fields)
            source = target
        return Slot(source.offset + source.width - width, width, source.needs_gradient)

    def _add_block_marker(self, stages: Sequence[TypedStage], index: int, source: Slot) -> Slot:
        """Add the marker `stages[index]`, which receives `source`, and return the slot that the next stage reads."""
        marker = stages[index].stage
        assert isinstance(marker, BlockMarker)
        if not isinstance(marker.to_fused(), FusedRecurrence):
            return self._add_branch_marker(marker, source)
        if marker.depth_change > 0:
            self._open_blocks.append(self._create_loop(stages[index:], source))
        loop = self._open_blocks[-1]
        assert isinstance(loop, _OpenLoop)
        if loop.next_step < loop.step_count:
            return self._add_time_step(loop, source if loop.next_step else None)
        self._open_blocks.pop()
        return source

    def _create_loop(self, stages: Sequence[TypedStage], sequences: Slot) -> _OpenLoop:
        """Return the `recurrent` block that `stages[0]` opens, and allocate the sums of its weight gradients."""
        body = list(takewhile(lambda stage: stage.time_loop is not None, stages))
        columns = [self.weight_columns[f"{stage.name}.{name}"] for stage in body for name in stage.weight_shapes]
        weight_count = columns[-1].stop - columns[0].start if columns else 0
        boundary_fields: _Record = {
            "kind": layout.TIME_STEP,
            "is_trainable": any(self._multipliers[stage.name].any() for stage in body),
            "weight_offset": columns[0].start if columns else 0,
            "column_count": weight_count,
            "state_offset": len(self._state),
        }
        self._state += [0.0] * weight_count
        assert stages[0].time_loop is not None
        return _OpenLoop(sequences, stages[0].step_count, stages[0].time_loop.state_size, boundary_fields)

    def _add_time_step(self, loop: _OpenLoop, state: Slot | None) -> Slot:
        """Return a slot with the next time step of `loop` and then `state`, which is None for the initial zeros."""
        column_count = loop.sequences.width // loop.step_count
        needs_gradient = loop.sequences.needs_gradient or (state is not None and state.needs_gradient)
        target = self._allocate_slot(column_count + loop.state_size, needs_gradient)
        self._add_operation(state or target, target, {**loop.boundary_fields, "is_first_step": state is None})
        start = loop.next_step * column_count
        self._add_copy(loop.sequences, range(start, start + column_count), target, target_column=0)
        if state is not None:
            self._add_copy(state, range(state.width), target, column_count)
        loop.next_step += 1
        return target

    def _add_branch_marker(self, marker: BlockMarker, source: Slot) -> Slot:
        """Open, divide or close a block of parallel branches, and return the slot that the next stage reads."""
        if marker.depth_change > 0:
            self._open_blocks.append(_OpenBlock(source, []))
            return source
        block = self._open_blocks[-1]
        assert isinstance(block, _OpenBlock)
        block.branch_outputs.append(source)
        if marker.depth_change == 0:
            # Each branch reads its own copy, so that only copies ever add to a shared gradient.
            branch = marker.to_fused()
            assert isinstance(branch, FusedBranch)
            columns = range(block.shared_input.width) if branch.inputs is None else branch.inputs
            target = self._allocate_slot(len(columns), block.shared_input.needs_gradient)
            self._add_copy(block.shared_input, columns, target, target_column=0)
            return target
        self._open_blocks.pop()
        outputs = block.branch_outputs[1:]  # the first entry is what the first branch marker received
        if len(outputs) == 1:
            return source
        target = self._allocate_slot(sum(slot.width for slot in outputs), any(slot.needs_gradient for slot in outputs))
        target_column = 0
        for slot in outputs:
            self._add_copy(slot, range(slot.width), target, target_column)
            target_column += slot.width
        return target

    def _add_copy(self, source: Slot, columns: Sequence[int], target: Slot, target_column: int) -> None:
        """Copy `columns` of `source` to `target` from `target_column` on, with one operation per consecutive range."""
        range_starts = [index for index in range(len(columns)) if not index or columns[index] != columns[index - 1] + 1]
        for start, stop in pairwise([*range_starts, len(columns)]):
            fields = {
                "kind": layout.COPY,
                "source_column": columns[start],
                "target_column": target_column + start,
                "column_count": stop - start,
                "is_first_copy": source not in self._copied_slots,
            }
            self._add_operation(source, target, fields)
            self._copied_slots.add(source)

    def _add_operation(self, source: Slot, target: Slot, fields: Mapping[str, float]) -> None:
        self._operations.append(
            {
                "source": source.offset,
                "source_width": source.width,
                "needs_source_gradient": source.needs_gradient,
                "target": target.offset,
                "target_width": target.width,
                **fields,
            }
        )

    def _add_batch_norm_state(self, stage_name: str) -> int:
        running_mean = self._arrays[f"{stage_name}.running_mean"]
        state = np.zeros(layout.BATCH_NORM_SCALAR_COUNT + layout.BATCH_NORM_ROW_COUNT * len(running_mean))
        state[layout.BATCH_COUNT] = self._arrays[f"{stage_name}.num_batches_tracked"].item()
        statistics = _get_batch_norm_statistics(state, 0, len(running_mean))
        statistics[layout.RUNNING_MEAN] = running_mean
        statistics[layout.RUNNING_VARIANCE] = self._arrays[f"{stage_name}.running_var"]
        self._batch_norm_state_offsets[stage_name] = len(self._state)
        self._state += state.tolist()
        return self._batch_norm_state_offsets[stage_name]

    def _add_program(self, component: ExpressionComponent, input_count: int, weight_count: int) -> int:
        """Add the value and gradient instructions of `component`, and return the index of their program."""
        program = component.program
        gradient_program = differentiate_program(program, input_count, weight_count)
        self._programs.append(
            {
                "instruction_start": len(self._instructions),
                "value_instruction_count": len(program.instructions),
                "instruction_count": len(gradient_program.instructions),
                "result_start": len(self._result_registers),
                "weight_count": weight_count,
            }
        )
        gradient_registers = find_required_registers(gradient_program)
        self._instructions += [
            (OPCODES.index(opcode), left, right, constant, register in gradient_registers)
            for register, (opcode, left, right, constant) in enumerate(gradient_program.instructions)
        ]
        self._result_registers += [*program.outputs, *gradient_program.outputs]
        self._expression_components.append(component)
        return len(self._programs) - 1

    def _list_loss_terms(self, objective: Objective, outputs: Slot, batch_size: int) -> list[_Record]:
        terms = [_describe_loss(objective, weight=1.0)]
        if isinstance(objective.loss, PairLoss):
            terms[0]["program"] = self._add_program(objective.loss, input_count=1, weight_count=0)
            slot_widths = {"argument_slot": 1, "basis_slot": 2 * outputs.width, "overlap_slot": 2 * batch_size}
            for field_name, width in slot_widths.items():
                terms[0][field_name] = self._allocate_slot(width, needs_gradient=True).offset
        elif isinstance(objective.loss, ExpressionComponent):
            terms[0]["program"] = self._add_program(objective.loss, outputs.width, weight_count=0)
            terms[0]["argument_slot"] = self._allocate_slot(self.targets.shape[1], needs_gradient=True).offset
            terms += [_describe_loss(term, weight) for weight, term in objective.extra_terms]
            if objective.classifier is not None and not objective.extra_terms:
                terms.append(_describe_loss(objective.classifier, weight=0.0))
        for index, term in enumerate(terms):
            gradient_slot = self._allocate_slot(outputs.width, needs_gradient=True) if index else outputs
            term.update(source=outputs.offset, source_width=outputs.width, target=gradient_slot.offset)
        return terms

    def _compute_scratch_size(self, batch_size: int) -> int:
        register_count = max((program["instruction_count"] for program in self._programs), default=0)
        class_count = self.losses["class_count"].max()
        return int(max(register_count * batch_size, layout.CLASS_LOSS_VECTOR_COUNT * class_count))

    def _allocate_slot(self, width: int, needs_gradient: bool) -> Slot:
        slot = Slot(self._workspace_width, width, needs_gradient)
        self._workspace_width += width
        return slot

    def _get_weight_offset(self, name: str) -> int:
        return self.weight_columns[name].start if name in self.weight_columns else layout.NO_PARAMETERS


def _get_batch_norm_statistics(state: np.ndarray, state_offset: int, width: int) -> np.ndarray:
    start = state_offset + layout.BATCH_NORM_SCALAR_COUNT
    return state[start : start + layout.BATCH_NORM_ROW_COUNT * width].reshape(-1, width)


def _describe_loss(objective: Objective, weight: float) -> _Record:
    record: _Record = {"kind": layout.LOSSES.index(objective.loss.fused_name), "weight": weight}
    if isinstance(objective, ClassificationObjective):
        record["class_count"] = objective.num_classes
        record["reads_probabilities"] = objective.head.fused_input == "probabilities"
    return record


def _to_record_array(records: Sequence[Mapping[str, float]], dtype: np.dtype) -> np.ndarray:
    """Return `records` as an array of `dtype`, in which each field that they omit is 0."""
    field_names = dtype.names or ()
    return np.array([tuple(record.get(name, 0) for name in field_names) for record in records], dtype)
