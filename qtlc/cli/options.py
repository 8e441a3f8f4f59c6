"""The arguments and options that several commands share, and the parsers of option values."""

from pathlib import Path
from typing import Annotated, Any

import typer

from qtlc.diagnostics import UserError

SpecArgument = Annotated[Path, typer.Argument(metavar="SPEC", help="A .qtl file.", show_default=False)]
OverridesOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Override a top-level `let`. Repeatable.")
]
BackendOption = Annotated[
    str, typer.Option("--backend", metavar="B", help="The simulator: native, pennylane, qiskit or pytket.")
]


def parse_overrides(assignments: list[str] | None) -> dict[str, str]:
    """Return the QTL text of each name in the values of `--set`."""
    return dict(_parse_assignment(assignment, "--set", "NAME=VALUE") for assignment in assignments or ())


def parse_label_filters(assignments: list[str] | None) -> dict[str, list[str]]:
    """Return the labels of each axis in the values of `--only`."""
    labels_by_axis: dict[str, list[str]] = {}
    for assignment in assignments or ():
        axis, label = _parse_assignment(assignment, "--only", "AXIS=LABEL")
        labels_by_axis.setdefault(axis, []).append(label)
    return labels_by_axis


def _parse_assignment(assignment: str, option: str, syntax: str) -> tuple[str, str]:
    """Split `assignment` at its first `=`. `option` and `syntax` are for the error message."""
    name, _, value = (part.strip() for part in assignment.partition("="))
    if not name or not value:
        raise UserError(f"{option} takes {syntax}, not `{assignment}`")
    return name, value


def parse_numbers(text: str | None, option: str) -> list[Any] | None:
    """Return the real or complex numbers in `text`, which is the value of `option`, or None if it was not given."""
    if text is None:
        return None
    tokens = text.strip("[] ").replace(",", " ").split()
    try:
        return [complex(token) if "j" in token else float(token) for token in tokens]
    except ValueError:
        raise UserError(f"{option} takes comma-separated numbers such as 0.1,2.5, not `{text}`") from None


def parse_coupling(text: str) -> list[list[int]]:
    """Return the pairs of qubits in `text`, which is the value of `--coupling`."""
    try:
        return [[int(qubit) for qubit in pair.split("-")] for pair in text.split(",") if pair.strip()]
    except ValueError:
        raise UserError(f"--coupling takes pairs of qubits such as 0-1,1-2, not `{text}`") from None


def parse_sheet(text: str) -> int | str:
    """Return the value of `--sheet` as an index if it has at most three digits. A sheet may be named after a year."""
    return int(text) if text.isdecimal() and len(text) < 4 else text
