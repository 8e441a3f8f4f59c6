"""Reads spec files and parses them with the Lark grammar in `qtlc.grammar`."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.resources import files
from importlib.util import cache_from_source
from pathlib import Path
from typing import Literal, cast

from lark import Lark, Token, UnexpectedInput
from lark.lark import PostLex

from qtlc.diagnostics import Diagnostic, SpecError
from qtlc.syntax.errors import clear_error_line, describe_syntax_error
from qtlc.syntax.nodes import Body, Expression
from qtlc.syntax.tokens import SourceText
from qtlc.syntax.tree_builder import TreeBuilder

MAX_NESTING = 100
_MAX_ERRORS = 10
_MAX_REPARSED_CHARACTERS = 100_000  # Limits the total text that is parsed again to find further errors.


def read_spec(path: Path) -> str:
    """Return the text of the UTF-8 file `path`, without a byte-order mark.

    Raises:
        SpecError: If `path` is not a readable UTF-8 file.
    """
    if path.exists() and not path.is_file():
        raise SpecError(Diagnostic(f"{path} is not a file", hint="name a .qtl file"))
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SpecError(Diagnostic(f"{path} is not UTF-8 text", hint="save it with the encoding UTF-8")) from None
    except OSError as error:
        raise SpecError(Diagnostic(f"cannot read {path}: {error.strerror}")) from None


def parse_spec(text: str, file: str = "<spec>") -> Body:
    """Parse `text` into its top-level statements. `file` is the name that their spans show.

    Raises:
        SpecError: With a diagnostic for each syntax error that was found.
    """
    return cast(Body, _parse_source(SourceText(text, file), "spec"))


def parse_expression(text: str, file: str) -> Expression:
    """Parse `text` as a single expression. `file` is the name that its spans show.

    Raises:
        SpecError: If `text` has a syntax error.
    """
    return cast(Expression, _parse_source(SourceText(text.strip(), file), "expression"))


def get_terminal_types(text: str) -> dict[int, str]:
    """Map the start offset of each token of the valid spec `text` to the name of its terminal in the grammar."""
    return {token.start_pos or 0: token.type for token in _get_parser().parse_interactive(text, "spec").iter_parse()}


def _parse_source(source: SourceText, start_rule: Literal["spec", "expression"]) -> Body | Expression:
    """Parse `source`. After an error in a spec, clear that line and parse again, to report several errors at once."""
    errors: list[Diagnostic] = []
    text: str | None = source.text
    while text is not None:
        try:
            parse_tree = _get_parser().parse(text, start=start_rule)
        except _NestingDepthError as error:
            span = source.make_span_at(error.offset, 1)
            errors.append(Diagnostic(f"brackets nest more than {MAX_NESTING} deep", span, "name the parts with `let`"))
            break
        except UnexpectedInput as error:
            offset = _get_error_offset(error, text)
            errors.append(describe_syntax_error(source, offset, getattr(error, "expected", None) or ()))
            if start_rule != "spec" or len(errors) >= min(_MAX_ERRORS, _MAX_REPARSED_CHARACTERS // len(text)):
                break
            text = clear_error_line(text, offset)
        else:
            builder = TreeBuilder(source)
            syntax_tree = builder.transform(parse_tree)
            errors += builder.errors[:_MAX_ERRORS]
            if not errors:
                return syntax_tree
            break
    raise SpecError(*sorted(dict.fromkeys(errors), key=lambda error: error.span.line if error.span else 0))


def _get_error_offset(error: UnexpectedInput, text: str) -> int:
    token = getattr(error, "token", None)
    if token is None:
        return error.pos_in_stream or 0
    if token.type == "_ELSE":  # This terminal includes the whitespace and comments before the keyword.
        return token.end_pos - len("else")
    return len(text) if token.type == "$END" else token.start_pos


class _NestingDepthError(Exception):
    """The bracket at `offset` is nested more than `MAX_NESTING` deep."""

    def __init__(self, offset: int) -> None:
        self.offset = offset


class _LineJoiner(PostLex):
    """Drops the line breaks that do not end a statement, without lookahead, which the contextual lexer forbids."""

    always_accept = ("_NEWLINE",)

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        """Yield the tokens of `stream`, except line breaks after a comma or inside `( )` or `[ ]`."""
        open_brackets: list[str] = []
        previous_type = ""
        for token in stream:
            if token.type == "_NEWLINE":
                if previous_type == "COMMA" or (open_brackets and open_brackets[-1] != "LBRACE"):
                    continue
            elif token.type in ("LPAR", "LSQB", "LBRACE"):
                open_brackets.append(token.type)
                if len(open_brackets) > MAX_NESTING:
                    raise _NestingDepthError(token.start_pos or 0)
            elif token.type in ("RPAR", "RSQB", "RBRACE") and open_brackets:
                open_brackets.pop()
            previous_type = token.type
            yield token


@cache
def _get_parser() -> Lark:
    """Return the parser. Its tables take 0.08 s to build, so Lark caches them in the package's bytecode directory."""
    grammar = files("qtlc.grammar").joinpath("qtl.lark")
    cache_path = Path(cache_from_source(str(grammar))).with_suffix(".tables")
    with suppress(OSError):
        cache_path.parent.mkdir(exist_ok=True)
    return Lark(
        grammar.read_text(encoding="utf-8"),
        parser="lalr",
        start=["spec", "expression"],
        postlex=_LineJoiner(),
        propagate_positions=True,
        cache=str(cache_path) if os.access(cache_path.parent, os.W_OK) else False,
    )
