"""The body of `qtlc check`. It is separate from the command, so that it can run without loading Typer."""

import sys
from collections.abc import Mapping
from pathlib import Path

from qtlc.diagnostics import format_count, render_diagnostic
from qtlc.elaborate import load


def print_check_result(path: Path, overrides: Mapping[str, str]) -> None:
    """Check the spec at `path` with `overrides`, and print its warnings and a summary. An error raises `SpecError`."""
    spec = load(path, overrides)
    warnings = spec.warnings()
    for warning in warnings:
        print(render_diagnostic(warning), end="\n\n", file=sys.stderr)
    warning_count = format_count(len(warnings), "warning") if warnings else "no warnings"
    print(f"{spec}; no errors, {warning_count}")
