"""Any report on results with any runs missing is well formed."""

from dataclasses import replace
from itertools import product
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from qtlc.ir import reports
from qtlc.report.rendering.tables import render_csv
from tests.report.synthetic import BuiltSection, make_results, make_row

LABELS = {"a": ("0", "1"), "b": ("0", "1", "2"), "control": ("model", "scratch"), "test": ("0", "1")}
RUNS = list(product(*LABELS.values(), range(3)))


@st.composite
def generate_report(draw):
    first, second, third, fourth = draw(st.permutations(list(LABELS)))
    second, third = (draw(st.sampled_from([axis, None])) for axis in (second, third))
    where = draw(
        st.sampled_from(
            [(), (("a", ("1",)),), reports.PositiveTransfer("b", "a", True), reports.PositiveTransfer("b", "2")]
        )
    )
    scope = reports.Scope(
        draw(st.sampled_from(["accuracy", "loss", "auc", "weights"])), draw(st.sampled_from([(), (fourth,)])), where
    )
    if not scope.by and fourth != "test" and draw(st.booleans()):
        scope = replace(scope, best=(fourth,))
    large, small = LABELS[first][:2]
    choices = [
        reports.Table(replace(scope, best=draw(st.sampled_from([(first,), ()]))), second, third),
        reports.Compare(scope, first, draw(st.sampled_from([large, None]))),
        reports.Controls(reports.Scope(scope.metric)),
        *(reports.Robustness(scope, kind, first, large, small, second, third) for kind in ("drop", "retention")),
        *(reports.Plot(scope, kind, second) for kind in ("curves", "boxes", "confusion")),
    ]
    return draw(st.sampled_from(choices))


@settings(max_examples=300)
@given(generate_report(), st.integers(0, 10**6), st.sampled_from([0.05, 0.5, 1]))
def test_section_is_non_empty_and_its_tables_are_rectangular(report, seed, finished_probability):
    random = Random(seed)
    runs = [run for run in RUNS if random.random() < finished_probability] or RUNS[:1]
    section = BuiltSection(
        make_results(
            ["a", "b", "control"], [make_row(run[:3], run[4], random.choice([0, 0.5, 1]), run[3]) for run in runs]
        ),
        report,
    )
    assert section.tables or section.figures or section.notes
    assert all(figure.panels for figure in section.figures)
    for table in section.tables:
        assert {len(row) for row in table.rows} == {len(table.header)}
        assert "nan" not in render_csv(table)
