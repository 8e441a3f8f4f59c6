"""Syntax highlighting with Pygments."""

from typing import ClassVar

from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexer import RegexLexer, bygroups, default, include
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Text, Whitespace

from qtlc.syntax.tokens import TOKEN_PATTERNS

_NAME = TOKEN_PATTERNS["name"]


class QtlLexer(RegexLexer):
    """The Pygments lexer for QTL. Like the grammar, it treats the first word of each statement as the verb."""

    name = "QTL"
    aliases: ClassVar = ["qtl"]
    filenames: ClassVar = ["*.qtl"]

    tokens: ClassVar = {
        "root": [
            (r"\s+", Whitespace),
            (TOKEN_PATTERNS["comment"], Comment.Single),
            (r"[{};]", Punctuation),
            (r"else\b", Keyword),
            (
                rf"(data|block|part|model|study|hamiltonian)([ \t]+)({_NAME})",
                bygroups(Keyword, Whitespace, Name.Class),
                "statement",
            ),
            (r"(let|sweep|tune|for|if)\b", Keyword, "statement"),
            (_NAME, Name.Builtin, "statement"),
            default("statement"),
        ],
        "statement": [
            (r"\n", Whitespace, "#pop"),
            (r"[{};]", Punctuation, "#pop"),
            (r"(,)([ \t]*)(#[^\n]*)?(\n\s*)", bygroups(Punctuation, Whitespace, Comment.Single, Whitespace)),
            include("value"),
        ],
        "brackets": [(r"[)\]]", Punctuation, "#pop"), (r"\n", Whitespace), include("value")],
        "value": [
            (r"[^\S\n]+", Whitespace),
            (TOKEN_PATTERNS["comment"], Comment.Single),
            (TOKEN_PATTERNS["string"], String.Double),
            (r"\.\.", Operator),
            (TOKEN_PATTERNS["number"], Number),
            (r"(for|in|if)\b", Keyword),
            (r"(and|or|not)\b", Operator.Word),
            (r"(true|false|none|pi)\b", Keyword.Constant),
            (rf"{_NAME}(?=\()", Name.Function),
            (_NAME, Name),
            (r"[(\[]", Punctuation, "brackets"),
            (r"[-+*/%^<>=!]+", Operator),
            (r"[,:.]", Punctuation),
            (r".", Text),
        ],
    }


def highlight_as_html(text: str) -> str:
    """Return the spec `text` as highlighted HTML with inline styles."""
    return highlight(text, QtlLexer(), HtmlFormatter(noclasses=True, nobackground=True))
