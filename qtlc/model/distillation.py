"""The steps that produce a teacher, and their position in a cell that distils from it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from qtlc.ir.steps import Start, Step, Test, Train


class TeacherMarker(NamedTuple):
    """Marks the point in a sequence of steps at which the current model is the teacher that `steps` produce."""

    steps: tuple[Step, ...]


def has_distillation(steps: Sequence[Step]) -> bool:
    """Return whether any of `steps` distils from a teacher."""
    return any(isinstance(step, Train) and step.distill is not None for step in steps)


def split_lineages(steps: Sequence[Step]) -> list[list[Step]]:
    """Split `steps` before each `Start` without `keep`, so that no weights pass from one part to another."""
    lineages: list[list[Step]] = []
    for step in steps:
        if not lineages or (isinstance(step, Start) and not step.keep):
            lineages.append([])
        lineages[-1].append(step)
    return lineages


def select_teacher_steps(steps: Sequence[Step]) -> tuple[Step, ...]:
    """Return the steps that produce the current model after `steps`, without tests or monitoring."""
    if not steps:
        return ()
    selected_steps = (step for step in split_lineages(steps)[-1] if not isinstance(step, Test))
    return tuple(replace(step, monitor=False) if isinstance(step, Train) else step for step in selected_steps)


def insert_teacher_steps(lineage: Sequence[Step]) -> Iterator[Step | TeacherMarker]:
    """Yield `lineage` after the steps of its teachers, with a `TeacherMarker` where each teacher is complete.

    A teacher that is an earlier state of the student is only marked, so that its steps are not repeated.
    """
    teachers = dict.fromkeys(step.distill.teacher for step in lineage if isinstance(step, Train) and step.distill)
    if not teachers:
        yield from lineage
        return
    prefixes = [select_teacher_steps(lineage[: index + 1]) for index in range(len(lineage))]
    for teacher in teachers:
        if teacher not in prefixes:
            yield from insert_teacher_steps(teacher)
            yield TeacherMarker(teacher)
    for step, prefix in zip(lineage, prefixes, strict=True):
        yield step
        if prefix in teachers:
            yield TeacherMarker(prefix)


def select_student_steps(steps: tuple[Step, ...]) -> tuple[Step, ...]:
    """Return `steps` from the `Start` of the first student on, or all of them if none distils."""
    start_index = 0
    for lineage in split_lineages(steps):
        if has_distillation(lineage):
            return steps[start_index:]
        start_index += len(lineage)
    return steps


def remove_distillation(steps: tuple[Step, ...]) -> tuple[Step, ...]:
    """Return `steps` with every `Train` on the labels alone."""
    return tuple(replace(step, distill=None) if isinstance(step, Train) else step for step in steps)
