"""Formats diagnostics, and the counts, lists and spelling suggestions in their messages."""

from collections.abc import Iterable
from difflib import get_close_matches

from qtlc.diagnostics.records import Diagnostic, Span

_EXCERPT_WIDTH = 160
_MAX_LISTED_NAMES = 12


def render_diagnostic(diagnostic: Diagnostic) -> str:
    """Format `diagnostic` as its location and message, the underlined source line, the hint and the notes."""
    label = f"{diagnostic.severity}[{diagnostic.code}]" if diagnostic.code else diagnostic.severity
    span = diagnostic.span
    if span is None:
        lines = [f"{label}: {diagnostic.message}"]
    else:
        margin = " " * len(str(span.line))
        excerpt, carets = _format_excerpt(span)
        lines = [
            f"{span.file}:{span.line}:{span.column}: {label}: {diagnostic.message}",
            f"  {span.line} | {excerpt}",
            f"  {margin} | {carets}",
        ]
    if diagnostic.hint:
        lines.append(f"  hint: {diagnostic.hint}")
    lines.extend(f"  note: {note}" for note in diagnostic.notes)
    return "\n".join(lines)


def _format_excerpt(span: Span) -> tuple[str, str]:
    """Return the source line, shortened around `span` if it is long, and the carets that underline `span`."""
    start = 0 if span.column < _EXCERPT_WIDTH else span.column - _EXCERPT_WIDTH // 2
    characters = span.line_text[start : start + _EXCERPT_WIDTH]
    excerpt = "".join(character if character.isprintable() else " " for character in characters)
    offset = span.column - 1 - start
    caret_count = max(1, min(span.end_column - span.column, len(excerpt) - offset))
    return excerpt.rstrip(), " " * offset + "^" * caret_count


def suggest_name(name: str, known_names: Iterable[str]) -> str | None:
    """Return a "did you mean" hint with the entry of `known_names` closest to `name`, or None if none is similar."""
    names_by_lower_case = {known_name.lower(): known_name for known_name in known_names}
    matches = get_close_matches(name[:100].lower(), names_by_lower_case)
    matches.sort(key=lambda match: match[:1] != name[:1].lower())  # The first letter is rarely mistyped.
    return f"did you mean `{names_by_lower_case[matches[0]]}`?" if matches else None


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or the regular plural of `noun`, as in "1 qubit" or "1,024 qubits"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_names(names: Iterable[object], conjunction: str = "or") -> str:
    """Join `names` in backticks, with `conjunction` before the last. A long list is abbreviated with "..."."""
    quoted_names = [f"`{name}`" for name in names]
    if not quoted_names:
        return "none"
    *leading_names, last_name = quoted_names
    if len(quoted_names) > _MAX_LISTED_NAMES:
        leading_names = [*leading_names[: _MAX_LISTED_NAMES - 2], "..."]
    return f"{', '.join(leading_names)} {conjunction} {last_name}" if leading_names else last_name
