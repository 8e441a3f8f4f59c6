"""List the example specs that ship with qtlc, and copy them for `qtlc new`."""

import re
from importlib.resources import files
from itertools import takewhile
from pathlib import Path

from qtlc.atomic import write_atomically
from qtlc.diagnostics import UserError, suggest_name

_USE_STATEMENT = re.compile(r'^use "([^"]+)\.qtl"', re.MULTILINE)


def load_examples() -> dict[str, str]:
    """Return the text of each example spec, by name."""
    entries = sorted(files("qtlc.specs").iterdir(), key=lambda entry: entry.name)
    return {
        entry.name.removesuffix(".qtl"): entry.read_text("utf-8") for entry in entries if entry.name.endswith(".qtl")
    }


def extract_first_sentence(spec_text: str) -> str:
    """Return the first sentence of the comment that opens `spec_text`, without its full stop."""
    comment_lines = takewhile(lambda line: line.startswith("#"), spec_text.splitlines())
    comment = " ".join(line.lstrip("# ") for line in comment_lines)
    return comment.split(". ")[0].rstrip(".")


def write_example(name: str, directory: Path) -> list[Path]:
    """Write the example `name` and the specs that it imports into `directory`, and return their paths in that order.

    Raises:
        UserError: If there is no such example, or a file exists with different content. Nothing is written then.
    """
    examples = load_examples()
    example_name = name.removesuffix(".qtl")
    if example_name not in examples:
        hint = suggest_name(example_name, examples) or "see `qtlc new --list`"
        raise UserError(f"there is no example `{name}`; {hint}")
    required_names = [example_name]
    for required_name in required_names:  # the list grows during the loop, so indirect imports are included
        imported_names = _USE_STATEMENT.findall(examples[required_name])
        required_names += [imported for imported in imported_names if imported not in required_names]
    contents = {directory / f"{required}.qtl": examples[required].encode() for required in required_names}
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content:
            raise UserError(f"{path} exists, and differs from the example; move it, or work in another directory")
    for path, content in contents.items():
        if not path.exists():
            write_atomically(path, content)
    return list(contents)
