"""Generates the language reference. Run `python -m qtlc.editor.reference docs/reference.md` to update it."""

import sys
from collections.abc import Sequence
from pathlib import Path

from qtlc.editor.entries import ReferenceEntry, list_builtin_entries

# The title and the introduction of each section, in order.
_SECTIONS = {
    "Circuit statements": "These statements build a circuit inside a `model`. Most are also allowed in a `block`.",
    "The current circuit": "These values describe the most recent circuit of the enclosing model.",
    "Gates": "Write a gate as a statement, as shown, or pass its name to `apply`, `conv` or `pool`.",
    "Standard library": "These blocks, parts and Hamiltonians are written in QTL, and are available in every spec.",
    "Encoders": "An encoder is the argument of `encode`.",
    "Patterns": "A pattern is the argument `on=` of `apply`. Its numbers are indices into the list of live qubits.",
    "Observables": "These are the arguments of `measure`.",
    "Initialisers": "An initialiser is the argument `init=` of a statement that creates weights.",
    "Constants for `fixed`": "These are the arguments of `fixed`, for [post-variational models](post-variational.md).",
    "Model statements": "These statements add classical stages and structure to a `model`.",
    "Features": "These preprocessing transforms are the arguments of `features`.",
    "Heads": "A head is the argument of `head`.",
    "Losses": "A loss is the argument of `loss`.",
    "Data sets": "A data source is the value of a `data` declaration. [Data](data.md) explains the arguments.",
    "Hamiltonian statements": "These statements form a `hamiltonian`. [Quantum data](quantum-data.md) explains them.",
    "Sample counts": "A sample count is the argument `train=`, `test=` or `validation=` of a data set.",
    "Augmentations": "Pass these to `train` as `augment=`. They transform only the training images.",
    "Corruptions": "A corruption is the argument `corrupt=` of `test`.",
    "Study statements": "These statements are allowed in a `study`. [Studies](studies.md) explains how they run.",
    "Search ranges": "A search range is the value of a `tune` statement.",
    "Selections of layers": "These, and layer names, are the arguments of `freeze`, `thaw`, `reinit` and `keep=`.",
    "Stored models": "A stored model is an argument of `start` or `teacher`.",
    "Distillation losses": "A distillation loss is the argument `distill=` of `train`.",
    "Optimisers": "An optimiser is the argument `optimizer=` of `train`.",
    "Learning-rate schedules": "A schedule is the argument `decay=` of `train`.",
    "Stopping criteria": "A stopping criterion is the argument `stop=` of `train`.",
    "Devices": "A device is the argument `device=` of `train` or `test`. See [Devices](devices.md).",
    "Noise channels": "These are the values in the list `noise=` of a simulator.",
    "Error mitigation": "These are the elements of a device's `mitigation=`.",
    "Reports": "These are the arguments of `report`. [Reports](reports.md) explains the shared arguments.",
    "Selections of cells": "A selection of cells is the argument `where=` of a report.",
    "Other statements": "These statements concern the spec itself.",
    "Constants": "These names have fixed values.",
    "Functions": "These functions can be used in any expression.",
    "Option names": "These names can be written without quotes, and can be stored by `let` or swept.",
}
_INTRODUCTION = """# Language reference

<!-- Generated from the registered built-ins by `python -m qtlc.editor.reference docs/reference.md`. -->

This page lists every statement and value of QTL, with its parameters and defaults. [The language](language.md) explains
how they fit together. If all the parameters of a value have defaults, its `()` can be omitted."""


def render_reference() -> str:
    """Return the reference page as Markdown."""
    entries_by_section: dict[str, list[ReferenceEntry]] = {title: [] for title in _SECTIONS}
    for entry in list_builtin_entries():
        entries_by_section[entry.section].append(entry)
    sections = [_render_section(title, entries) for title, entries in entries_by_section.items()]
    return "\n\n".join([_INTRODUCTION, *sections]) + "\n"


def _render_section(title: str, entries: Sequence[ReferenceEntry]) -> str:
    """Render a table of `entries`. The parameters that all of them have are listed once, below it."""
    shared_descriptions = _find_shared_parameters(entries)
    rows = [["Syntax", "Description", "Arguments"], ["---", "---", "---"]]
    has_arguments = False
    for entry in entries:
        descriptions = [line for line in entry.parameter_descriptions if line not in shared_descriptions]
        has_arguments = has_arguments or bool(descriptions)
        rows.append([f"`{entry.signature}`", entry.summary, "<br>".join(descriptions)])
    column_count = 3 if has_arguments else 2
    lines = [f"## {title}", "", _SECTIONS[title], ""]
    lines += [f"| {' | '.join(row[:column_count])} |" for row in rows]
    if shared_descriptions:
        lines += ["", "All of these take:", ""]
        lines += [f"- {description}" for description in shared_descriptions]
    return "\n".join(lines)


def _find_shared_parameters(entries: Sequence[ReferenceEntry]) -> list[str]:
    """Return the parameter descriptions that all of `entries` have, or none if there is only one entry."""
    first_entry, *other_entries = entries
    if not other_entries:
        return []
    return [
        description
        for description in first_entry.parameter_descriptions
        if all(description in entry.parameter_descriptions for entry in other_entries)
    ]


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(render_reference(), encoding="utf-8")
