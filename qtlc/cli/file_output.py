"""The `-o` option of the commands that produce one result, which is printed or written to a file."""

from collections.abc import Iterable
from pathlib import Path

import typer

from qtlc.diagnostics import UserError


def check_output_path(output_path: Path | None, input_paths: Iterable[Path]) -> None:
    """Raise `UserError` if `output_path` cannot be a file, or is one of `input_paths`.

    Commands call this before they start, so that neither their work nor an input is lost.
    """
    if output_path is None:
        return
    if output_path.is_dir():
        raise UserError(f"cannot write {output_path}: it is a directory")
    if not output_path.parent.is_dir():
        raise UserError(f"cannot write {output_path}: there is no {output_path.parent}")
    if output_path.exists() and any(path.exists() and output_path.samefile(path) for path in input_paths):
        raise UserError(f"{output_path} is one of the inputs, and would be overwritten; choose another name")


def write_result(content: str | bytes, output_path: Path | None) -> None:
    """Write `content` to `output_path`, or to standard output if that is None. An edited file is backed up first."""
    if output_path is None:
        typer.echo(content, nl=False)
        return
    from qtlc.store.output_files import write_output

    backup_path = write_output(output_path, content.encode() if isinstance(content, str) else content)
    if backup_path is not None:
        typer.echo(f"{output_path} was modified after qtlc wrote it, so it is kept as {backup_path.name}", err=True)
