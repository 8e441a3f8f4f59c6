"""Source locations, errors and warnings, and the functions that format them as text."""

from qtlc.diagnostics.errors import SpecError, UserError
from qtlc.diagnostics.records import Diagnostic, Span
from qtlc.diagnostics.rendering import format_count, format_names, render_diagnostic, suggest_name

__all__ = [
    "Diagnostic",
    "Span",
    "SpecError",
    "UserError",
    "format_count",
    "format_names",
    "render_diagnostic",
    "suggest_name",
]
