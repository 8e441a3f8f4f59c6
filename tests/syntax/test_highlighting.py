"""The Pygments lexer and the TextMate grammar, which must agree with the language's grammar."""

import json
import re
from importlib.resources import files
from pathlib import Path

from pygments.token import Comment, Error, Keyword, Name, Number, String, Text

from qtlc.syntax.highlighting import QtlLexer
from qtlc.syntax.tokens import KEYWORDS, TOKEN_PATTERNS

TEXTMATE = Path(__file__).parents[2] / "editors/vscode/qtl.tmLanguage.json"


def test_pygments_distinguishes_verbs_from_values_by_position():
    text = 'model m { conv conv,\n  on=ring(2); test "#" }  # note\nfor data in 0..9 { }'
    kinds = [(kind, token_text) for kind, token_text in QtlLexer().get_tokens(text) if re.search(r"[\w#]", token_text)]
    assert kinds == [
        *[(Keyword, "model"), (Name.Class, "m"), (Name.Builtin, "conv"), (Name, "conv"), (Name, "on")],
        *[(Name.Function, "ring"), (Number, "2"), (Name.Builtin, "test"), (String.Double, '"#"')],
        *[(Comment.Single, "# note"), (Keyword, "for"), (Name, "data"), (Keyword, "in"), (Number, "0"), (Number, "9")],
    ]


def test_pygments_classifies_every_character_of_the_shipped_specs():
    for path in Path(str(files("qtlc.specs"))).glob("*.qtl"):
        text = path.read_text(encoding="utf-8")
        tokens = list(QtlLexer().get_tokens(text))
        assert "".join(token_text for _, token_text in tokens) == text
        assert not {Error, Text} & {kind for kind, _ in tokens}


def test_keywords_match_the_grammar():
    grammar = files("qtlc.grammar").joinpath("qtl.lark").read_text(encoding="utf-8")
    keyword_patterns = re.findall(r"\(?([a-z|]+)\)?\\b[/(]", grammar)
    assert sorted("|".join(keyword_patterns).split("|")) == sorted(KEYWORDS)


def test_textmate_has_every_keyword_and_the_same_tokens():
    def iterate_patterns(node):
        if isinstance(node, dict):
            yield from (node[key] for key in ("match", "begin", "end") if key in node)
            node = list(node.values())
        for child in node if isinstance(node, list) else ():
            yield from iterate_patterns(child)

    patterns = list(iterate_patterns(json.loads(TEXTMATE.read_text())))
    assert set(KEYWORDS) <= set(re.findall("[a-z]+", " ".join(patterns)))
    assert {TOKEN_PATTERNS["number"], TOKEN_PATTERNS["string"], TOKEN_PATTERNS["name"]} <= set(patterns)
