"""Completion and hover. In each text, `|` marks the cursor."""

import pytest

from qtlc.editor.assistance import get_hover_text, list_completions


def call_at_cursor(function, marked_text):
    return function(marked_text.replace("|", ""), marked_text.index("|"))


@pytest.mark.parametrize(
    ("marked_text", "expected", "unexpected"),
    [
        ("mo|", {"model", "use"}, {"qubits", "train"}),
        ("block f(a) { }\nmodel m {\n  layer { co|", {"conv", "cx", "su4", "f", "for"}, {"train", "adam", "study"}),
        ("model m { }\nstudy s { start m; |", {"train", "sweep"}, {"conv", "cx"}),
        ("model m { conv su4, |", {"on=", "shared="}, {"gate="}),
        ("let mine = ring\nmodel m { conv su4, on=|", {"brick", "ring", "mine"}, {"adam", "shared="}),
        ("model m { dense 4,\n  |", {"relu", "tanh"}, {"sin", "dense"}),
        ("data d = digits\nstudy s { train |", {"d", "mnist"}, {"pca"}),
        ("study s { train d, optimizer=adam(0.1, |", {"weight_decay="}, {"batch="}),
        ("# mo|", set(), {"model"}),
    ],
)
def test_completions_depend_on_the_context_and_the_parameter_type(marked_text, expected, unexpected):
    texts = {completion.text for completion in call_at_cursor(list_completions, marked_text)}
    assert expected <= texts
    assert not unexpected & texts


@pytest.mark.parametrize(
    ("marked_text", "expected"),
    [
        ("model m { |head linear }", "End the model"),
        ("study s { freeze |head }", "Select the head."),
        ("model m { conv s|u4 }", "15 angles"),
        ("study s { train d, ba|tch=4 }", "`batch=32`: a whole number"),
        ("# Two by two.\nmodel small(k=2) { }\nlet a = sm|all", "model small(k=2)\n```\nTwo by two."),
    ],
)
def test_hover_shows_the_documentation(marked_text, expected):
    assert expected in call_at_cursor(get_hover_text, marked_text)


def test_every_offset_of_an_invalid_text_is_handled():
    text = 'model m { ) conv su4(, on=[ } "x\n} } = ; adam(rate=1'
    results = [(list_completions(text, offset), get_hover_text(text, offset)) for offset in range(len(text) + 1)]
    assert any(hover for _, hover in results)
    assert all(completions for completions, _ in results[:30])
