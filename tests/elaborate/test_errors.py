"""Errors and limits. Each spec in bad/ has a .txt file with the exact message that `qtlc check` prints for it."""

from pathlib import Path

import pytest

from qtlc.cli import main
from qtlc.diagnostics import SpecError
from qtlc.elaborate import load, loads

INVALID_SPECS = sorted(Path(__file__).with_name("bad").glob("*/*.qtl"))


@pytest.mark.parametrize("path", INVALID_SPECS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_invalid_spec_prints_its_message_and_exits_2(path, capsys, monkeypatch):
    monkeypatch.chdir(path.parent)
    assert main(["check", path.name]) == 2
    assert capsys.readouterr() == ("", path.with_suffix(".txt").read_text(encoding="utf-8"))


def make_definition_chain(first, template, length):
    return "\n".join([first, *(template.format(new=index, old=index - 1) for index in range(1, length))])


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (
            make_definition_chain("part p0 { }", "part p{new} {{ p{old}; p{old} }}", 50) + "\nmodel m { p49 }",
            "evaluation steps",
        ),
        (make_definition_chain("block b0(q) { }", "block b{new}(q) {{ b{old} q; b{old} q }}", 50), "gates"),
        (make_definition_chain("block b0(q) { }", "block b{new}(q) {{ b{old} q }}", 120), "nests"),
        (make_definition_chain("part p0 { }", "part p{new} {{ p{old} }}", 120) + "\nmodel m { p119 }", "nests"),
        (make_definition_chain("let a0 = []", "let a{new} = [a{old}]", 120), "nests"),
        (make_definition_chain("let a0 = []", "let a{new} = [a{old}, a{old}]", 50), "list items"),
        (make_definition_chain('let a0 = "x"', "let a{new} = a{old} + a{old}", 50), "characters"),
        ("for i in 1..2 {" * 60 + "}" * 60, "evaluation steps"),
        ("for i in 1..10^5 { for j in 1..i { } }", "evaluation steps"),
        ("let a = " + "-" * 2000 + "1", "nests"),
    ],
    ids=range(10),
)
def test_unbounded_growth_exceeds_a_limit(text, limit):
    with pytest.raises(SpecError, match=limit):
        loads(text)


@pytest.mark.parametrize(
    "text",
    [
        "let a = 1..10^6",
        "let a = " + "[" * 100 + "]" * 100,
        "if true {" * 99 + "}" * 99,
        "let a = " + " + ".join(["1"] * 500),
        "for i in 1..1000 { if i == 1 { for j in 1..40_000 { } } }",
        "model m { qubits 1024; encode angle; conv su4; measure Z(live) }",
    ],
    ids=range(6),
)
def test_spec_within_the_limits_loads(text):
    assert loads(text).text == text


def test_error_does_not_cause_dependent_errors():
    with pytest.raises(SpecError) as caught:
        loads("let n = 1 / 0\nmodel m { qubits n; h 0; measure Z(live) }\nstudy s { start m; train digits }")
    assert [diagnostic.message for diagnostic in caught.value.diagnostics] == ["this divides by zero"]


def test_error_names_an_unreadable_file(tmp_path):
    (tmp_path / "wide.qtl").write_text("let a = 1", encoding="utf-16")
    for name, cause in [("wide.qtl", "not UTF-8"), ("absent.qtl", "cannot read"), ("", "not a file")]:
        with pytest.raises(SpecError, match=cause) as caught:
            load(tmp_path / name)
        assert str(tmp_path / name) in str(caught.value)


def test_excerpt_of_a_long_line_shows_the_error_location():
    with pytest.raises(SpecError) as caught:
        loads("let a = [" + "1, " * 500 + "oops]")
    excerpt, carets = str(caught.value).splitlines()[1:3]
    assert len(excerpt) < 200
    assert excerpt[carets.index("^") :] == "oops]"
