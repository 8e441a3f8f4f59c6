"""Merges the equal circuits that begin the branches of a `parallel` inside `recurrent`, such as the gates of a QLSTM.

One call then runs them all, and computes the sines and cosines of their inputs once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import NamedTuple

from qtlc.components.stages.branches import Branch, Parallel
from qtlc.ir.angles import Angle, Variable, Weight
from qtlc.ir.circuit import Circuit
from qtlc.model.shape_inference import TypedStage


@dataclass(frozen=True)
class CircuitGroup(Circuit):
    """`member_count` copies of a circuit on the same inputs, each with its own consecutive range of `weights`."""

    member_count: int = 1

    @property
    def num_copies(self) -> int:
        return self.member_count

    def iter_copies(self) -> Iterator[Circuit]:
        for member_index in range(self.member_count):
            yield self._shift_weights(member_index * self.num_weights // self.member_count)

    def _shift_weights(self, offset: int) -> Circuit:
        def shift_weight(variable: Variable) -> Angle:
            return Weight(variable.index + offset) if isinstance(variable, Weight) else variable

        operations = tuple(operation.substitute_variables(shift_weight) for operation in self.operations)
        return replace(self, operations=operations, member_count=1)


class GroupedStages(NamedTuple):
    """Stages with `CircuitGroup`s, and the original circuit stages of each group by the group's stage name."""

    stages: list[TypedStage]
    members: dict[str, list[TypedStage]]


def group_circuits(stages: Sequence[TypedStage]) -> GroupedStages:
    """Return `stages` with a `CircuitGroup` before each `parallel` whose branches it can begin."""
    grouped = GroupedStages(list(stages), {})
    for index in reversed(range(len(stages))):  # a replacement leaves the earlier indices unchanged
        if isinstance(stages[index].stage, Parallel) and stages[index].time_loop is not None:
            _group_block(grouped, index)
    return grouped


def _group_block(grouped: GroupedStages, start: int) -> None:
    """Merge the leading circuits of the `parallel` block that opens at the index `start`, if they are equal."""
    stages = grouped.stages
    depth = stages[start].depth
    end = next(index for index in range(start, len(stages)) if stages[index].depth < depth)
    starts = [i for i in range(start, end) if isinstance(stages[i].stage, Branch) and stages[i].depth == depth]
    branches = [stages[first:stop] for first, stop in pairwise([*starts, end])]
    if len(branches) < 2 or any(len(branch) < 2 or branch[0].stage != Branch() for branch in branches):
        return
    members = [branch[1] for branch in branches]
    group = _create_group([member.stage for member in members])
    if group is None:
        return
    name = f"{members[0].name}.group"
    grouped.members[name] = members
    replacement = [replace(members[0], name=name, stage=group, output_shape=(group.num_outputs,), depth=depth - 1)]
    if any(len(branch) > 2 for branch in branches):
        replacement.append(stages[start])
        width = group.num_outputs // group.member_count
        for index, (marker, _, *later_stages) in enumerate(branches):
            columns = tuple(range(index * width, (index + 1) * width))
            replacement += [replace(marker, stage=Branch(columns)), *later_stages]
        replacement.append(stages[end])
    stages[start : end + 1] = replacement


def _create_group(circuits: Sequence[object]) -> CircuitGroup | None:
    """Return the group of `circuits`, or None unless they are static circuits that differ only in their weights."""
    first = circuits[0]
    if not isinstance(first, Circuit) or first.num_copies > 1 or first.ensembles or first.is_dynamic:
        return None
    for circuit in circuits:
        if not isinstance(circuit, Circuit) or circuit.num_weights != first.num_weights:
            return None
        if replace(circuit, weights=first.weights) != first:
            return None
    field_values = {field.name: getattr(first, field.name) for field in fields(Circuit)}
    return replace(CircuitGroup(**field_values), weights=first.weights * len(circuits), member_count=len(circuits))
