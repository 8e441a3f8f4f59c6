"""Each precondition withholds a verdict that the test alone would give, in every kind of report."""

from dataclasses import replace

import numpy as np
import pytest

from qtlc.ir.reports import Compare, Controls, PositiveTransfer, Robustness, Scope
from qtlc.store import TestSet
from qtlc.store.packed import pack_array
from tests.report.synthetic import BuiltSection, make_fit, make_results, make_row_with_predictions

LABELS = np.arange(200) % 2


def create_rows(names=("a", "b"), seed_count=3, labels=LABELS, prefix=(), **fields):
    """Return rows in which the first of `names` is far more accurate than the second."""
    rows = []
    for name, skill in zip(names, (3.0, 0.3), strict=True):
        for seed in range(seed_count):
            margins = skill * (2 * labels - 1) + np.random.default_rng([seed, len(rows)]).normal(size=len(labels))
            rows.append(make_row_with_predictions([*prefix, name], seed, labels, margins, **fields))
    return rows


def build_conclusion(rows, scope=None, **fields):
    (conclusion,) = BuiltSection(make_results(["net"], rows, **fields), Compare(scope or Scope(), "net")).conclusions
    return conclusion


VIOLATIONS = {
    "2 seeds cannot measure": {"seed_count": 2, "is_random": True},
    "did not converge": {"fits": (make_fit("shared", converged=False),)},
    "validation samples also selected": {"is_selection_set": True},
    "5 independent units": {"unit_ids": np.arange(200) // 40},
}


@pytest.mark.parametrize("fields", [{}, {"seed_count": 1}, {"is_random": True}])
def test_verdict_is_issued_if_preconditions_hold(fields):
    assert build_conclusion(create_rows(**fields)).verdict == "a is better"


@pytest.mark.parametrize("reason", VIOLATIONS)
def test_compare_withholds_and_shows_no_p(reason):
    section = BuiltSection(make_results(["net"], create_rows(**VIOLATIONS[reason])), Compare(Scope(), "net"))
    (conclusion,) = section.conclusions
    assert (conclusion.verdict, conclusion.is_conclusive) == ("Withheld", False) and reason in conclusion.text
    assert section.get_value(["a − b"], "Holm p") is None and section.get_value(["a − b"], "Difference") > 0.2


@pytest.mark.parametrize("reason", VIOLATIONS)
def test_controls_withhold(reason):
    rows = create_rows(("model", "no_entanglement"), **VIOLATIONS[reason])
    conclusion = BuiltSection(make_results(["control"], rows), Controls(Scope())).conclusions[1]
    assert conclusion.verdict == "Withheld" and reason in conclusion.text


@pytest.mark.parametrize("reason", VIOLATIONS)
def test_drop_withholds(reason):
    large_rows = create_rows(prefix=["large"], **VIOLATIONS[reason])
    small_rows = create_rows(("b", "a"), prefix=["small"], **VIOLATIONS[reason])
    report = Robustness(Scope(), "drop", "size", "large", "small", columns="net", against="b")
    section = BuiltSection(make_results(["size", "net"], large_rows + small_rows), report)
    assert section.get_cell(["a − b"], "Verdict", table_index=-1).text == "withheld" and reason in section.text


@pytest.mark.parametrize(
    "scope", [Scope(best=("rate",), on_test=True), Scope(where=PositiveTransfer("rate", "2"))], ids=["best", "transfer"]
)
def test_selection_on_test_samples_withholds_verdict(scope):
    weak_rows = [
        make_row_with_predictions(["2", name], seed, LABELS, 0.5 - LABELS) for name in "ab" for seed in range(3)
    ]
    (conclusion,) = BuiltSection(
        make_results(["rate", "net"], create_rows(prefix=["1"]) + weak_rows), Compare(scope, "net")
    ).conclusions
    assert conclusion.verdict == "Withheld" and "test samples also selected" in conclusion.text


def test_classwise_metric_needs_two_units_of_each_class():
    rows = create_rows(labels=(np.arange(200) == 0).astype(int))
    assert build_conclusion(rows, Scope("auc")).verdict == "Withheld"
    assert build_conclusion(rows, Scope("accuracy")).verdict == "a is better"


def test_four_discordant_positives_are_inconclusive():
    labels = (np.arange(200) < 4).astype(int)
    rows = [
        make_row_with_predictions(["a"], 0, labels, labels - 0.5),
        make_row_with_predictions(["b"], 0, labels, np.full(200, -1.0)),
    ]
    assert build_conclusion(rows, Scope("sensitivity")).verdict == "Inconclusive"


def test_verdict_names_stated_budget():
    rows = create_rows()
    rows[:3] = [
        replace(row, fits=(make_fit("f", budget="300 steps"), make_fit("g", budget="2 epochs"))) for row in rows[:3]
    ]
    assert "300 steps, then 2 epochs for a." in build_conclusion(rows).text


def test_leave_one_out_withholds_verdict_between_models_at_chance():
    """A constant predictor of the training majority is always wrong when one sample of balanced data is held out."""
    labels = np.arange(40) % 2
    margins = {"guess": np.random.default_rng(0).normal(size=40), "constant": 0.5 - labels}
    rows = [
        make_row_with_predictions(
            [name], 0, labels[[fold]], model_values[[fold]], np.array([fold]), fold=fold, key=f"{name}{fold}"
        )
        for name, model_values in margins.items()
        for fold in range(40)
    ]
    conclusion = build_conclusion(rows, folds=40)
    assert conclusion.verdict == "Withheld" and "at chance" in conclusion.text


@pytest.mark.parametrize("persistence", [0, 0.9, 0.98])
def test_autocorrelated_errors_give_few_false_verdicts(persistence):
    from scipy.signal import lfilter

    generator = np.random.default_rng(0)
    indices = pack_array(np.arange(200), "<u4")
    test_set = TestSet(indices, pack_array(np.arange(200), "<u8"), time_indices=indices)

    def is_conclusive():
        noise = lfilter([np.sqrt(1 - persistence**2)], [1, -persistence], generator.normal(size=(2, 400)))[:, 200:]
        rows = [
            make_row_with_predictions([name], 0, LABELS, (2 * LABELS - 1) * (0.5 + model_values))
            for name, model_values in zip("ab", noise, strict=True)
        ]
        return build_conclusion([replace(row, test_set=test_set) for row in rows]).is_conclusive

    assert np.mean([is_conclusive() for _ in range(200)]) <= 0.07
