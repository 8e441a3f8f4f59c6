"""The entry points of the `qtlc` executable. Only this module converts errors to messages and exit codes."""

import gc
import io
import os
import sys
import threading
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from qtlc.diagnostics import SpecError, UserError

EXIT_SUCCESS = 0
EXIT_FAILURE = 1
EXIT_USER_ERROR = 2
_GC_THRESHOLD = 100_000  # at Python's default threshold, garbage collection takes a tenth of the import time
_PATH_ERRORS = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError)


def run_program() -> NoReturn:
    """Run the command in `sys.argv` with process-wide settings, and exit with its code."""
    gc.set_threshold(_GC_THRESHOLD)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    exit_code = main()
    if exit_code == EXIT_FAILURE and any(thread.name == "qtlc step" for thread in threading.enumerate()):
        # An interrupted step is still running native code, whose resources a normal shutdown would free.
        sys.stdout.flush()
        os._exit(exit_code)
    sys.exit(exit_code)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command that `arguments` name, or the one in `sys.argv` if they are None, and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # the code page of a pipe on Windows has no minus sign
    try:
        _dispatch_command(list(sys.argv[1:] if arguments is None else arguments))
    except SystemExit as exit_request:
        return exit_request.code if exit_request.code in (EXIT_SUCCESS, EXIT_USER_ERROR) else EXIT_FAILURE
    except KeyboardInterrupt:
        return EXIT_FAILURE
    except SpecError as error:
        print(error, file=sys.stderr)
        return EXIT_USER_ERROR
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return EXIT_USER_ERROR
    except OSError as error:
        location = f"{error.filename}: " if error.filename else ""
        print(
            f"error: {location}{error.strerror or error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr
        )
        return EXIT_USER_ERROR if isinstance(error, _PATH_ERRORS) else EXIT_FAILURE
    return EXIT_SUCCESS


def _dispatch_command(arguments: list[str]) -> None:
    match arguments:
        case ["check", path] if not path.startswith("-"):
            # Editors run this on every save, and loading Typer would take a third of its time.
            from qtlc.cli.check_output import print_check_result

            print_check_result(Path(path), {})
        case _:
            from qtlc.cli.commands import create_typer_app

            create_typer_app(arguments)(arguments, prog_name="qtlc")
