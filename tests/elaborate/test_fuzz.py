"""Fuzz tests: any text either loads or raises a `SpecError` whose diagnostics all have a location."""

import json
import random

import pytest

from qtlc.diagnostics import SpecError
from qtlc.elaborate import loads
from qtlc.ir.records import from_json, to_json
from qtlc.syntax.formatter import format_text
from qtlc.syntax.tokens import tokenize
from tests.elaborate.fuzzing import generate_statement, mutate_tokens, shuffle_lines


@pytest.mark.parametrize(
    ("generate_spec", "count"), [(mutate_tokens, 80), (shuffle_lines, 25), (generate_statement, 350)]
)
def test_spec_loads_or_raises_errors_with_locations(generate_spec, count):
    loaded_count = 0
    for seed in range(count):
        text = generate_spec(random.Random(seed))
        try:
            spec = loads(text)
        except SpecError as error:
            assert all(
                diagnostic.span and str(diagnostic.span.line) in str(error) for diagnostic in error.diagnostics
            ), text
            continue
        loaded_count += 1
        assert all(warning.span for warning in spec.warnings()), text
        for study in map(spec.study, spec.study_names):
            assert from_json(json.loads(json.dumps(to_json(study.cells[0]), allow_nan=False))) == study.cells[0]
    assert 0 < loaded_count < count


def test_formatting_preserves_tokens_and_is_idempotent():
    def list_token_texts(text):
        return [token.text.rstrip() for token in tokenize(text.removeprefix("\ufeff")) if token.kind != "newline"]

    formatted_count = 0
    for seed in range(100):
        text = [generate_statement, generate_statement, mutate_tokens][seed % 3](random.Random(seed))
        try:
            formatted_text = format_text(text, "fuzz")
        except SpecError:
            continue
        formatted_count += 1
        assert list_token_texts(formatted_text) == list_token_texts(text)
        assert format_text(formatted_text, "fuzz") == formatted_text
    assert formatted_count > 33
