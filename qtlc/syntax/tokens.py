"""Source text and its tokens.

Unlike the grammar's lexer, this tokeniser accepts any text and preserves comments. Error hints, the formatter and the
language server use it.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from qtlc.diagnostics import Span

CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}
KEYWORDS = (
    "let",
    "sweep",
    "tune",
    "for",
    "in",
    "if",
    "else",
    "data",
    "block",
    "part",
    "model",
    "study",
    "hamiltonian",
    "and",
    "or",
    "not",
)

TOKEN_PATTERNS = {
    "comment": r"#[^\n]*",
    "string": r'"[^"\n]*"',
    "number": r"(?:[0-9][0-9_]*(?:\.(?!\.)[0-9_]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?",
    "name": r"[^\W\d]\w*",
    "newline": r"\n",
    "symbol": r"\.\.|\*\*|//|[=!<>]=|\S",
}
_TOKEN_REGEX = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in TOKEN_PATTERNS.items()))


class SourceText:
    """A spec's text, with normalised line endings and no byte-order mark, and the file name that its spans show."""

    def __init__(self, text: str, file: str) -> None:
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self.file = file
        self.lines = self.text.split("\n")

    def make_span(self, line: int, column: int, end_line: int, end_column: int) -> Span:
        """Return the span between two positions, counted from 1. A range of several lines is cut to its first."""
        line_text = self.lines[line - 1]
        if end_line != line:
            end_column = len(line_text.rstrip()) + 1
        return Span(self.file, line, column, end_column, line_text)

    def make_span_at(self, offset: int, length: int) -> Span:
        """Return the span of `length` characters that starts at the character `offset`."""
        line = self.text.count("\n", 0, offset) + 1
        column = offset - self.text.rfind("\n", 0, offset)
        return self.make_span(line, column, line, column + length)


class Token(NamedTuple):
    """A token, with its `kind`, which is a key of `TOKEN_PATTERNS`, and the character offset of its `start`."""

    kind: str
    text: str
    start: int

    @property
    def end(self) -> int:
        """The offset after the token's last character."""
        return self.start + len(self.text)


def tokenize(text: str) -> Iterator[Token]:
    """Yield the tokens of `text`, including comments and line breaks but no other whitespace."""
    for match in _TOKEN_REGEX.finditer(text):
        yield Token(str(match.lastgroup), match.group(), match.start())


def find_open_brackets(text: str) -> list[Token]:
    """Return the brackets that are still open at the end of `text`, outermost first."""
    stack: list[Token] = []
    for token in tokenize(text):
        if token.text in CLOSING_BRACKETS:
            stack.append(token)
        elif stack and token.text == CLOSING_BRACKETS[stack[-1].text]:
            stack.pop()
    return stack
