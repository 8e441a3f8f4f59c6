"""The table of commands, and the Typer application that dispatches to them."""

from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from qtlc import __version__
from qtlc.cli import model_commands, spec_commands, study_commands

COMMANDS: dict[str, Callable[..., None]] = {
    "new": spec_commands.create_example,
    "check": spec_commands.check_spec,
    "plan": study_commands.plan_spec,
    "run": study_commands.run_spec,
    "report": study_commands.rebuild_study_reports,
    "draw": model_commands.draw_circuit,
    "compile": model_commands.compile_source,
    "import": model_commands.import_circuit,
    "predict": model_commands.predict_inputs,
    "strip": model_commands.strip_checkpoint,
    "fmt": spec_commands.format_specs,
    "lsp": spec_commands.serve_language_server,
}


def create_typer_app(arguments: Sequence[str]) -> typer.Typer:
    """Return the application for the command-line `arguments`.

    If they start with a command, only that one is registered, because Typer inspects each command at start-up.
    """
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_parse_global_options)
    for name in arguments[:1] if arguments and arguments[0] in COMMANDS else COMMANDS:
        app.command(name)(COMMANDS[name])
    return app


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"qtlc {__version__}")
        raise typer.Exit


def _parse_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Compile and run quantum transfer-learning studies."""
