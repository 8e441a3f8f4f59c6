"""The Language Server Protocol (LSP) server, which provides diagnostics, completion, hover and formatting.

pygls passes the server to a handler whose first parameter is named `ls`.
"""

import io
from contextlib import suppress
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.workspace import TextDocument

from qtlc import __version__
from qtlc.diagnostics import Diagnostic, Span, SpecError, UserError
from qtlc.editor.assistance import get_hover_text, list_completions
from qtlc.elaborate import loads
from qtlc.elaborate.builtins.components import register_plug_ins
from qtlc.syntax.formatter import format_text

_SEVERITIES = {"error": types.DiagnosticSeverity.Error, "warning": types.DiagnosticSeverity.Warning}
_DOCUMENT_START = types.Position(0, 0)


def make_server() -> LanguageServer:
    """Return a language server with all handlers registered, which has not been started."""
    # pygls also splits lines at a form feed or U+2028. The protocol does not, so edits would be applied elsewhere.
    TextDocument.lines = property(_split_protocol_lines)  # type: ignore[method-assign, assignment]
    with suppress(UserError):  # An invalid plug-in is reported in the diagnostics of a spec.
        register_plug_ins()
    server = LanguageServer("qtlc", __version__)
    for event in (types.TEXT_DOCUMENT_DID_OPEN, types.TEXT_DOCUMENT_DID_CHANGE, types.TEXT_DOCUMENT_DID_SAVE):
        server.feature(event)(_publish_diagnostics)
    server.feature(types.TEXT_DOCUMENT_DID_CLOSE)(_clear_diagnostics)
    completion_options = types.CompletionOptions(trigger_characters=["(", "="])
    server.feature(types.TEXT_DOCUMENT_COMPLETION, completion_options)(_handle_completion)
    server.feature(types.TEXT_DOCUMENT_HOVER)(_handle_hover)
    server.feature(types.TEXT_DOCUMENT_FORMATTING)(_handle_formatting)
    return server


def _split_protocol_lines(document: TextDocument) -> list[str]:
    """Split `document` only at CR, LF and CRLF, and keep the line endings."""
    return io.StringIO(document.source, newline="").readlines()


def _publish_diagnostics(ls: LanguageServer, params: types.DidOpenTextDocumentParams) -> None:
    document = ls.workspace.get_text_document(params.text_document.uri)
    try:
        diagnostics = loads(document.source, path=document.path).warnings()
    except SpecError as error:
        diagnostics = error.diagnostics
    except UserError as error:
        diagnostics = (Diagnostic(str(error)),)
    converted = [_convert_diagnostic(diagnostic, document) for diagnostic in diagnostics]
    ls.text_document_publish_diagnostics(types.PublishDiagnosticsParams(document.uri, converted, document.version))


def _clear_diagnostics(ls: LanguageServer, params: types.DidCloseTextDocumentParams) -> None:
    ls.text_document_publish_diagnostics(types.PublishDiagnosticsParams(params.text_document.uri, []))


def _handle_completion(ls: LanguageServer, params: types.CompletionParams) -> list[types.CompletionItem]:
    document = ls.workspace.get_text_document(params.text_document.uri)
    return [
        types.CompletionItem(completion.text, detail=completion.detail, documentation=_make_markup(completion.markdown))
        for completion in list_completions(document.source, _to_text_offset(document, params.position))
    ]


def _handle_hover(ls: LanguageServer, params: types.HoverParams) -> types.Hover | None:
    document = ls.workspace.get_text_document(params.text_document.uri)
    markdown = get_hover_text(document.source, _to_text_offset(document, params.position))
    return types.Hover(_make_markup(markdown)) if markdown else None


def _handle_formatting(ls: LanguageServer, params: types.DocumentFormattingParams) -> list[types.TextEdit]:
    document = ls.workspace.get_text_document(params.text_document.uri)
    try:
        formatted_text = format_text(document.source, document.path)
    except SpecError:
        return []  # The published diagnostics already report the syntax error.
    return [types.TextEdit(types.Range(_DOCUMENT_START, types.Position(len(document.lines), 0)), formatted_text)]


def _to_text_offset(document: TextDocument, position: types.Position) -> int:
    """Convert `position`, whose column is in the client's code units, to a character offset in `document`."""
    lines = [*document.lines, ""]
    line_index = min(position.line, len(lines) - 1)
    line = lines[line_index].rstrip("\r\n")
    column = 0
    unit_count = 0
    while column < len(line) and unit_count < position.character:
        unit_count += document.position_codec.client_num_units(line[column])
        column += 1
    return sum(map(len, lines[:line_index])) + column


def _to_range(span: Span, document: TextDocument) -> types.Range:
    """Convert `span` to a range in the client's code units."""
    count_units = document.position_codec.client_num_units
    start = types.Position(span.line - 1, count_units(span.text_before))
    end = types.Position(span.line - 1, count_units(span.line_text[: span.end_column - 1]))
    return types.Range(start, end)


def _make_markup(markdown: str) -> types.MarkupContent:
    return types.MarkupContent(types.MarkupKind.Markdown, markdown)


def _convert_diagnostic(diagnostic: Diagnostic, document: TextDocument) -> types.Diagnostic:
    """Convert `diagnostic`. One from an imported file is shown at the start of `document`, with its file and line."""
    span = diagnostic.span
    message = "\n".join(filter(None, (diagnostic.message, diagnostic.hint, *diagnostic.notes)))
    text_range = types.Range(_DOCUMENT_START, _DOCUMENT_START)
    if span and span.file == str(Path(document.path)):
        text_range = _to_range(span, document)
    elif span:
        message = f"{span.file}:{span.line}: {message}"
    return types.Diagnostic(text_range, message, _SEVERITIES[diagnostic.severity], diagnostic.code, source="qtlc")
