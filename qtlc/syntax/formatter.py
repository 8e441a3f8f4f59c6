"""Normalises the indentation and spacing of a spec, and preserves its line breaks and comments."""

from dataclasses import dataclass

from qtlc.syntax.parser import get_terminal_types, parse_spec
from qtlc.syntax.tokens import CLOSING_BRACKETS, SourceText, Token, tokenize

INDENT = "  "
_VALUE_END_TERMINALS = ("NAME", "NUMBER", "STRING", "RPAR", "RSQB")
_BINDING_TERMINALS = ("_LET", "_SWEEP", "_TUNE", "_DATA")
_NO_SPACE_BEFORE = (")", "]", ",", ";", ":", ".", "..", "^")
_NO_SPACE_AFTER = ("(", "[", ".", "..", "^", "**", "=")


def format_text(text: str, file: str) -> str:
    """Return the spec `text` with normalised indentation and spacing.

    Args:
        text: The spec's source.
        file: The file name to show in error messages.

    Raises:
        SpecError: If `text` has a syntax error.
    """
    parse_spec(text, file)
    return _Formatter(SourceText(text, file).text).format_source()


@dataclass
class _OpenBracket:
    """A bracket that has not been closed yet."""

    text: str
    indent_level: int  # Of the line that contains the bracket.
    belongs_to_verb: bool  # Whether it is the `(` directly after a statement's verb, as in `rx(t) 0`.


class _Formatter:
    """Rebuilds a syntactically valid text line by line, choosing the space before each token."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.terminal_types = get_terminal_types(text)
        self.lines: list[str] = []
        self.open_brackets: list[_OpenBracket] = []
        self.indent_level = 0
        self.previous_token = Token("newline", "", 0)  # Ignores comments and line breaks.
        self.is_statement_start = True
        self.follows_verb = False
        self.follows_value = False
        self.suppresses_space = False
        self.expects_binding = False  # Whether the `=` of a `let`, `sweep`, `tune` or `data` is still to come.

    def format_source(self) -> str:
        """Return the formatted text, which ends with one line break unless it is empty."""
        line: list[Token] = []
        for token in tokenize(self.text + "\n"):
            if token.kind != "newline":
                line.append(token)
            elif line:
                self._add_line(line)
                line = []
            else:
                self._add_blank_line()
        return "\n".join(self.lines).rstrip() + "\n" if self.lines else ""

    @property
    def _is_inside_expression_brackets(self) -> bool:
        return bool(self.open_brackets) and self.open_brackets[-1].text != "{"

    def _add_blank_line(self) -> None:
        """Add a blank line, unless it would come first, after another blank line or after an opening bracket."""
        if self.lines and self.lines[-1] and not self.lines[-1].endswith(("{", "[", "(")):
            self.lines.append("")

    def _add_line(self, line: list[Token]) -> None:
        is_continuation = self.previous_token.text == "," and not self._is_inside_expression_brackets
        self.is_statement_start = not (self._is_inside_expression_brackets or is_continuation)
        if line[0].text in CLOSING_BRACKETS.values():
            self.indent_level = self.open_brackets[-1].indent_level
            if not self.lines[-1]:
                self.lines.pop()
        else:
            self.indent_level = self.open_brackets[-1].indent_level + 1 if self.open_brackets else 0
            if is_continuation:
                self.indent_level += 1
        fragments = [INDENT * self.indent_level]
        for index, token in enumerate(line):
            if index > 0:
                fragments.append(self._get_spacing(line[index - 1], token))
            fragments.append(token.text.rstrip())
            if token.kind != "comment":
                self._update_state(token)
        self.lines.append("".join(fragments))

    def _get_spacing(self, left: Token, right: Token) -> str:
        """Return the spaces between two tokens. Extra spaces that align comments or labelled values are preserved."""
        original_width = right.start - left.end
        if right.kind == "comment":
            return " " * max(original_width, 2)
        if left.text == ":":
            return " " * max(original_width, 1)
        if left.kind == "number" and right.text[0] == "." and (right.text == "." or left.text.endswith(".")):
            return " "  # Without a space, the dot would be read as part of another token.
        is_call = self.terminal_types.get(left.start) == "CALLEE"
        is_subscript = right.text == "[" and self.follows_value
        is_named_argument = right.text == "=" and not self._is_binding()
        if self.suppresses_space or is_call or is_subscript or is_named_argument or right.text in _NO_SPACE_BEFORE:
            return ""
        return " "

    def _is_binding(self) -> bool:
        """Return whether an `=` at this point belongs to a `let`, `sweep`, `tune` or `data` statement."""
        return self.expects_binding and not self._is_inside_expression_brackets

    def _update_state(self, token: Token) -> None:
        """Record how `token` affects the spacing and indentation of what follows it."""
        terminal = self.terminal_types.get(token.start)
        text = token.text
        is_sign = text in ("+", "-") and not self.follows_value
        is_binding = text == "=" and self._is_binding()
        self.suppresses_space = is_sign or (text in _NO_SPACE_AFTER and not is_binding)
        self.expects_binding = terminal in _BINDING_TERMINALS or (self.expects_binding and not is_binding)
        is_verb = self.is_statement_start and terminal in ("NAME", "CALLEE")
        if text in CLOSING_BRACKETS:
            self.open_brackets.append(_OpenBracket(text, self.indent_level, self.follows_verb))
        elif text in CLOSING_BRACKETS.values():
            is_verb = self.open_brackets.pop().belongs_to_verb
        self.follows_verb = is_verb and terminal == "CALLEE"
        self.follows_value = terminal in _VALUE_END_TERMINALS and not is_verb
        self.is_statement_start = text in ("{", ";")
        self.previous_token = token
