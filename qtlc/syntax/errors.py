"""Turns a parser failure into a diagnostic, with a suggested fix for each common kind of syntax error."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from qtlc.diagnostics import Diagnostic, Span, suggest_name
from qtlc.syntax.tokens import CLOSING_BRACKETS, KEYWORDS, SourceText, Token, find_open_brackets, tokenize

_CONTEXT_LENGTH = 200  # The number of characters on each side of an error that the hint patterns search.
_LOOKAHEAD_LENGTH = 2000  # The number of characters that are searched for the next token after line breaks.

# Each key lists the characters that users type in place of one QTL symbol.
_CHARACTER_HINTS = {
    "−–—‐‑": "write the ASCII minus sign, `-`",
    "“”„«»‘’'`": 'strings go in straight double quotes: "text"',
    "×·⋅": "write `*` to multiply",
    "÷": "write `/` to divide",
    "…": "a range is written `a..b`",
    "≤≥≠": "write `<=`, `>=` or `!=`",
    "&": "write `and`",
    "|": "write `or`",
    "!": "write `not`",
    "\\": "a statement continues on the next line after a comma, or inside ( ) or [ ]",
}


class _ContextHint(NamedTuple):
    """A hint for errors whose surrounding text matches two regular expressions."""

    prefix_pattern: str  # Searched for in the line before the error.
    suffix_pattern: str  # Matched at the error.
    template: str  # Formatted with the groups of `prefix_pattern`.


_REMOVE_SPACE = "remove the space between `{0}` and `(`"
_CONTEXT_HINTS = (
    _ContextHint(r"", r"\*\*", "a power is written with `^`, as in `2^3`"),
    _ContextHint(r"(?:^|[\s;{}])$", r"//|/\*|%", "a comment starts with `#`"),
    _ContextHint(r"(\w+)\s+\([^()]*(?:\([^()]*\)[^()]*)*(?:\)\s*)?$", r"[\w,(]", _REMOVE_SPACE),
    _ContextHint(r"\b(?:model|part|block|data)\s+(\w+)\s+$", r"\(", _REMOVE_SPACE),
    _ContextHint(r"([^\W\d]\w*)\s+$", r"\(", _REMOVE_SPACE),
    _ContextHint(r"\d$", r"π", "write `* pi`"),
    _ContextHint(r"\b(\d+)$", r"[^\W\d]", "put `*` after `{0}` to multiply; a name cannot start with a digit"),
    _ContextHint(r"\b(?:if|for|else|model|part|block|study)\b[^{]*$", r":", "a body goes in braces: `{{ ... }}`"),
    _ContextHint(r"\bif\b[^{]*$", r"=", "write `==` to compare"),
    _ContextHint(r"\[[^\]]*\d\s*$", r":", "a range is written `a..b`"),
    _ContextHint(r"(?:\[|,|^)\s*(\w+)\s*$", r"=(?=[^(]*\])", "a label is followed by a colon: `{0}: value`"),
    _ContextHint(r"^\s*(\w+)\s*$", r"=", "write `let {0} = ...`"),
    _ContextHint(r"[(,]\s*(\w+)\s*$", r":", "a named argument is written `{0}=value`"),
    _ContextHint(r"\}\s*$", r"elif\b", "write `else if`"),
    _ContextHint(r"\b(?:let|sweep|tune|for)\b[^([{]*$", r",", "a list goes in brackets: `[1, 2]`"),
    _ContextHint(r"\.\.$", r"\.", "a range has two dots: `a..b`"),
    _ContextHint(r"[<>]=?[^<>]*$", r"[<>]", "compare two values at a time, and join the comparisons with `and`"),
    _ContextHint(r"", r"else\b", "`else` must follow the `}}` of an `if`"),
)

# If the parser expects several of these terminals, the message names the first.
_TERMINAL_DESCRIPTIONS = {"NUMBER": "a value", "NAME": "a name", "EQUAL": "`=`", "_IN": "`in`"}


def describe_syntax_error(source: SourceText, offset: int, expected_terminals: Collection[str]) -> Diagnostic:
    """Return the diagnostic for a parser failure.

    Args:
        source: The text that was parsed.
        offset: The character offset at which the parser stopped.
        expected_terminals: The names of the grammar's terminals that would have been valid there.
    """
    token = next(tokenize(source.text[offset : offset + _CONTEXT_LENGTH]), Token("end", "", 0))
    span = source.make_span_at(offset, max(1, len(token.text)))
    diagnostic = (
        _diagnose_character(token, span)
        or _diagnose_line_break(source, offset, token, span)
        or _diagnose_unbalanced_brackets(source, offset, token, span)
    )
    if diagnostic:
        return diagnostic
    prefix = span.text_before[-_CONTEXT_LENGTH:]
    suffix = span.line_text[span.column - 1 :][:_CONTEXT_LENGTH]
    if digits := re.match(r",([0-9]+)", suffix):
        digits_span = replace(span, column=span.column + 1, end_column=span.column + digits.end())
        hint = suggest_number_format(digits_span) or "a list goes in brackets: `[1, 2]`"
        return Diagnostic("unexpected `,`", span, hint)
    description = {"end": "end of file", "newline": "end of line"}.get(token.kind, f"`{token.text}`")
    context_hint = _find_context_hint(prefix, suffix) or _describe_expected_token(token, expected_terminals)
    return Diagnostic(f"unexpected {description}", span, context_hint)


def suggest_number_format(span: Span) -> str | None:
    """Return a hint if `span` holds the digits after a decimal comma or a thousands separator, as in `12,000`."""
    match = re.search(r"(?<![\w.])(\d{1,3}(?:,\d{3})*),$", span.text_before[-40:])
    if not (match and span.text.isdigit()):
        return None
    leading_digits = match[1].replace(",", "_")
    if leading_digits == "0" or len(span.text) != 3:
        return f"the decimal mark is a point: `{leading_digits}.{span.text}`"
    return f"a comma separates values; write `{leading_digits}_{span.text}`"


def clear_error_line(text: str, offset: int) -> str | None:
    """Replace the line of an error with spaces, so that the parser can look for further errors.

    The line's braces and the offsets of all other lines are preserved.

    Args:
        text: The text that failed to parse.
        offset: The character offset of the error.

    Returns:
        The new text, or None if errors after this line could be consequences of this one.
    """
    line_start = text.rfind("\n", 0, offset) + 1
    preceding_text = text[:line_start]
    line = text[line_start:].partition("\n")[0]
    token_texts = [token.text for token in tokenize(line) if token.kind != "comment"]
    is_balanced = all(token_texts.count(opener) == token_texts.count(CLOSING_BRACKETS[opener]) for opener in "([")
    is_complete = is_balanced and token_texts[-1:] != [","] and '"' not in token_texts
    is_continuation = preceding_text.rstrip().endswith(",") or _is_inside_expression(preceding_text)
    if is_continuation or not is_complete or text[offset:].lstrip().startswith(("{", "}")):
        return None
    # A `{` must follow a statement, so each one gets a placeholder `if`.
    braces = "".join(";if x{" if brace == "{" else brace for brace in token_texts if brace in "{}")
    cleared_line = braces.ljust(len(line))
    if len(braces) > len(line) or cleared_line == line:
        return None
    return preceding_text + cleared_line + text[line_start + len(line) :]


def _is_inside_expression(text: str) -> bool:
    """Return whether a `(` or a `[` is still open at the end of `text`."""
    return any(bracket.text != "{" for bracket in find_open_brackets(text))


def _list_code_tokens(text: str) -> list[Token]:
    return [token for token in tokenize(text) if token.kind not in ("newline", "comment")]


def _diagnose_character(token: Token, span: Span) -> Diagnostic | None:
    """Detect a character that QTL does not use, or an unterminated string."""
    if token.kind != "symbol":
        return None
    for characters, hint in _CHARACTER_HINTS.items():
        if token.text in characters:
            return Diagnostic(f"unexpected character `{token.text}`", span, hint)
    if token.text == '"':
        return Diagnostic("this string is never closed", span, 'end it with `"` on the same line')
    if not token.text.isprintable():
        name = unicodedata.name(token.text, "a control character").lower()
        return Diagnostic(f"unexpected invisible character U+{ord(token.text):04X} ({name})", span, "delete it")
    return None


def _diagnose_line_break(source: SourceText, offset: int, token: Token, span: Span) -> Diagnostic | None:
    """Detect a `{` at the start of a line, or a trailing comma that joins two statements."""
    text = source.text
    next_tokens = _list_code_tokens(text[offset : offset + _LOOKAHEAD_LENGTH])
    if next_tokens and next_tokens[0].text == "{" and (token.kind == "newline" or span.starts_line):
        brace_span = source.make_span_at(offset + next_tokens[0].start, 1)
        return Diagnostic("`{` cannot start a line", brace_span, "move it to the end of the line before")
    line_start = offset - span.column + 1
    previous_tokens = _list_code_tokens(text[:line_start])
    if not previous_tokens or previous_tokens[-1].text != "," or _is_inside_expression(text[:line_start]):
        return None
    line_tokens = [line_token.text for line_token in tokenize(text[line_start:offset])]
    follows_verb = len(line_tokens) <= 1 or (line_tokens[1] == "(" and line_tokens[-1] == ")")
    if follows_verb:
        comma_span = source.make_span_at(previous_tokens[-1].start, 1)
        return Diagnostic("this comma joins the next line to the statement", comma_span, "remove the comma")
    return None


def _diagnose_unbalanced_brackets(source: SourceText, offset: int, token: Token, span: Span) -> Diagnostic | None:
    """Detect a closing bracket without an opening one, or an opening bracket that is never closed."""
    open_brackets = find_open_brackets(source.text[:offset])
    is_closer = token.text in CLOSING_BRACKETS.values()
    unmatched_closer = Diagnostic(f"this `{token.text}` closes nothing", span, "remove it")
    if not open_brackets:
        return unmatched_closer if is_closer else None
    opener = open_brackets[-1]
    expected_closer = CLOSING_BRACKETS[opener.text]
    is_wrong_closer = is_closer and token.text != expected_closer
    if opener.text == "{" and is_wrong_closer:
        return unmatched_closer
    is_open_at_end = opener.text != "{" and opener in find_open_brackets(source.text)
    if token.kind == "end" or is_wrong_closer or is_open_at_end:
        opener_span = source.make_span_at(opener.start, 1)
        return Diagnostic(f"this `{opener.text}` is never closed", opener_span, f"add `{expected_closer}`")
    return None


def _find_context_hint(prefix: str, suffix: str) -> str | None:
    """Return the hint for an error between `prefix` and `suffix`, which are the two parts of its line."""
    statement_start = re.match(r"\s*([^\W\d]\w{2,})\s+\w+(?:\(.*\))?\s*$", prefix)
    if statement_start and statement_start[1] not in KEYWORDS and re.match(r"=|in\b", suffix):
        keyword_hint = suggest_name(statement_start[1], KEYWORDS)
        if keyword_hint:
            return keyword_hint
    for prefix_pattern, suffix_pattern, template in _CONTEXT_HINTS:
        match = re.match(suffix_pattern, suffix) and re.search(prefix_pattern, prefix)
        if match and not any(group in KEYWORDS for group in match.groups()):
            return template.format(*match.groups())
    return None


def _describe_expected_token(token: Token, expected_terminals: Collection[str]) -> str | None:
    """Return a hint that says what the parser expected in place of `token`."""
    if "COMMA" in expected_terminals and token.kind in ("name", "number", "string"):
        return "put a comma between values, and a new line or `;` between statements"
    if "_LET" in expected_terminals:
        return "expected a statement"
    if "LBRACE" in expected_terminals and token.kind in ("newline", "end"):
        return "expected `{`"
    for terminal, description in _TERMINAL_DESCRIPTIONS.items():
        if terminal in expected_terminals:
            return f"expected {description}"
    return None
