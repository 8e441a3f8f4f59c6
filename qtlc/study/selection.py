"""Restricts studies to the cells and seeds that `--only` and `--seeds` select."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from qtlc.diagnostics import UserError, suggest_name
from qtlc.ir.study import Axis, Study

MAX_RUNS = 10**6


def select_studies(studies: Sequence[Study], only: Mapping[str, Collection[str]], seeds: int | None) -> list[Study]:
    """Return `studies` with only the selected cells and seeds. A study with no remaining cell is dropped.

    Args:
        studies: The studies of a spec.
        only: The labels to keep, by axis name. An axis filters only the studies that have it.
        seeds: The number of seeds, or None to keep each study's own.

    Raises:
        UserError: An axis or label is unknown, no cell matches, or a study would exceed `MAX_RUNS`.
    """
    labels_by_axis: dict[str, list[str]] = {}
    for study in studies:
        for axis in study.axes:
            labels_by_axis.setdefault(axis.name, []).extend(axis.labels)
    for name, requested_labels in only.items():
        require_known_name(name, labels_by_axis, "--only: there is no axis")
        known_labels = dict.fromkeys(labels_by_axis[name])
        for label in requested_labels:
            require_known_name(label, known_labels, f"--only: axis `{name}` has no label")
    filtered_studies = [_filter_study(study, only, seeds or study.seeds) for study in studies]
    selected_studies = [study for study in filtered_studies if study.cells]
    if not selected_studies:
        raise UserError("--only: no cell has all of these labels together")
    return selected_studies


def require_known_name(name: str, known_names: Collection[str], message_prefix: str) -> None:
    """Raise a UserError that begins with `message_prefix` and suggests a fix, unless `name` is in `known_names`."""
    if name not in known_names:
        choices = f"choose from {', '.join(list(known_names)[:30])}" if known_names else "the spec has none"
        raise UserError(f"{message_prefix} `{name}`; {suggest_name(name, known_names) or choices}")


def _filter_study(study: Study, only: Mapping[str, Collection[str]], seed_count: int) -> Study:
    """Return `study` with `seed_count` seeds, the cells that match `only`, and only the axis labels that they use."""
    filters = [(index, only[axis.name]) for index, axis in enumerate(study.axes) if axis.name in only]
    cells = tuple(cell for cell in study.cells if all(cell.labels[index] in labels for index, labels in filters))
    if (run_count := len(cells) * seed_count * (study.folds or 1)) > MAX_RUNS:
        raise UserError(f"--seeds: study `{study.name}` would have {run_count:,} runs; the limit is {MAX_RUNS:,}")
    axes = []
    for index, axis in enumerate(study.axes):
        remaining_labels = {cell.labels[index] for cell in cells}
        axes.append(Axis(axis.name, tuple(label for label in axis.labels if label in remaining_labels)))
    return replace(study, axes=tuple(axes), cells=cells, seeds=seed_count)
