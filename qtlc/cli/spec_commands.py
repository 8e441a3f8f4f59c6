"""The commands that work on the text of specs: `new`, `check`, `fmt` and `lsp`. The docstrings are their help."""

from pathlib import Path
from typing import Annotated

import typer

from qtlc.cli.options import OverridesOption, SpecArgument, parse_overrides
from qtlc.diagnostics import UserError


def create_example(
    example: Annotated[str, typer.Argument(metavar="[EXAMPLE]", help="The name of the example.")] = "quickstart",
    should_list: Annotated[bool, typer.Option("--list", help="List the examples instead.")] = False,
) -> None:
    """Write an example spec into the current directory."""
    from qtlc.api.examples import extract_first_sentence, load_examples, write_example

    if should_list:
        for name, text in load_examples().items():
            print(f"{name}\n    {extract_first_sentence(text)}")
    else:
        paths = write_example(example, Path())
        print(f"Wrote {', '.join(map(str, paths))}. Next: qtlc check {paths[0]}, then qtlc run {paths[0]}")


def check_spec(spec: SpecArgument, overrides: OverridesOption = None) -> None:
    """Find errors and methodological weaknesses in a spec, without reading any data."""
    from qtlc.cli.check_output import print_check_result

    print_check_result(spec, parse_overrides(overrides))


def format_specs(
    specs: Annotated[list[Path], typer.Argument(metavar="SPEC...", help=".qtl files.", show_default=False)],
    check: Annotated[bool, typer.Option("--check", help="Change nothing, and fail if anything would change.")] = False,
) -> None:
    """Format the indentation and spacing of specs, in place."""
    from qtlc.atomic import write_user_file
    from qtlc.syntax import read_spec
    from qtlc.syntax.formatter import format_text

    # Every file is formatted before any is written, so that an error in one changes none.
    original_texts = {path: read_spec(path) for path in specs}
    formatted_texts = {path: format_text(text, str(path)) for path, text in original_texts.items()}
    changed_paths = [path for path in original_texts if formatted_texts[path] != original_texts[path]]
    if check and changed_paths:
        raise UserError(f"`qtlc fmt` would change {', '.join(map(str, changed_paths))}")
    for path in changed_paths:
        write_user_file(path, formatted_texts[path].encode())
        print(f"formatted {path}")


def serve_language_server() -> None:
    """Serve an editor over the Language Server Protocol, on standard input and output."""
    from qtlc.editor.server import make_server

    make_server().start_io()
