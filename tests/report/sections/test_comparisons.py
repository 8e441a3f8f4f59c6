"""Paired comparisons and the answers of controls, against SciPy's t-tests."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from qtlc.ir.reports import Compare, Controls, Scope
from tests.report.synthetic import (
    BuiltSection,
    generate_noise,
    make_fit,
    make_results,
    make_row,
    make_row_with_predictions,
    make_sweep_results,
)

COMPARE_NETS = Compare(Scope(), "net")


def generate_paired_accuracy(net, seed):
    """Return an accuracy whose seed effect is shared by all models, and far exceeds their differences."""
    return 0.7 + 0.05 * generate_noise(seed) + 0.002 * generate_noise(net, seed) + {"a": 0.01}.get(net, 0)


def test_differences_are_paired_by_seed_and_corrected():
    results = make_sweep_results(6, generate_paired_accuracy, net="abc")
    section = BuiltSection(replace(results, rows=results.rows[::-1]), COMPARE_NETS)
    values = {net: [generate_paired_accuracy(net, seed) for seed in range(6)] for net in "abc"}
    tests = {f"{x} − {y}": stats.ttest_rel(values[x], values[y]) for x, y in ("ab", "ac", "bc")}
    for pair, test in tests.items():
        assert section.get_value([pair], "p") == pytest.approx(test.pvalue)
        assert tuple(section.get_cell([pair], "95% interval").values.values()) == pytest.approx(
            test.confidence_interval()
        )
    most_significant_pair = min(tests, key=lambda pair: tests[pair].pvalue)
    assert section.get_value([most_significant_pair], "Holm p") == pytest.approx(
        3 * tests[most_significant_pair].pvalue
    )
    assert [conclusion.verdict for conclusion in section.conclusions] == ["a is better", "a is better", "Inconclusive"]


def test_verdict_uses_corrected_p_value():
    gains = {"base": [0] * 4, "a": [2, 3, 4, 6], "b": [1, -1, 2, 0], "c": [0, 1, -2, 1]}
    results = make_sweep_results(4, lambda net, seed: 0.8 + gains[net][seed] / 100, net=gains)
    section = BuiltSection(results, Compare(Scope(), "net", against="base"))
    assert len(section.tables[0].rows) == 3
    assert section.get_value(["a − base"], "p") < 0.05 < section.get_value(["a − base"], "Holm p")
    assert section.get_cell(["a − base"], "Verdict").text == "inconclusive"


def test_lower_loss_is_better():
    true_labels = np.arange(100) % 2
    rows = [
        make_row_with_predictions([net], 0, true_labels, confidence * (2.0 * true_labels - 1) + np.sin(np.arange(100)))
        for net, confidence in (("a", 3), ("b", 2))
    ]
    section = BuiltSection(make_results(["net"], rows), Compare(Scope("loss"), "net"))
    assert section.get_value(["a − b"], "Difference") < 0
    assert section.conclusions[0].verdict == "a is better"


def test_baseline_outside_a_sweep_is_compared_with_each_label():
    cells = {("a", "1"): 0.5, ("a", "2"): 0.7, ("b", "n/a"): 0.4}
    results = make_sweep_results(3, lambda net, depth, seed: cells.get((net, depth)), net="ab", depth=["1", "2", "n/a"])
    section = BuiltSection(results, Compare(Scope(by=("depth",)), "net"))
    assert [section.get_value([depth], "Difference") for depth in "12"] == pytest.approx([0.1, 0.3])


def test_failed_run_removes_its_seed_from_the_pair():
    results = make_sweep_results(
        6, lambda net, seed: None if (net, seed) == ("b", 2) else generate_paired_accuracy(net, seed), net="ab"
    )
    paired_values = [[generate_paired_accuracy(net, seed) for seed in (0, 1, 3, 4, 5)] for net in "ab"]
    section = BuiltSection(results, COMPARE_NETS)
    assert section.get_value(["a − b"], "Seeds") == 5
    assert section.get_value(["a − b"], "p") == pytest.approx(stats.ttest_rel(*paired_values).pvalue)


def test_axis_with_shared_runs_changes_neither_p_value_nor_correction():
    rows = [
        make_row((k, net), s, generate_paired_accuracy(net, s), key=f"{net}{s}")
        for k in "123"
        for net in "ab"
        for s in range(4)
    ]
    expected_p_value = BuiltSection(make_sweep_results(4, generate_paired_accuracy, net="ab"), COMPARE_NETS).get_value(
        ["a − b"], "p"
    )
    results = make_results(["k", "net"], rows)
    assert BuiltSection(results, COMPARE_NETS).get_value(["a − b"], "p") == pytest.approx(expected_p_value)
    assert BuiltSection(results, Compare(Scope(by=("k",)), "net")).get_value(["2", "a − b"], "Holm p") == pytest.approx(
        expected_p_value
    )
    assert BuiltSection(results, Compare(Scope(), "k")).get_cell(["1 − 2"], "Verdict").text == "the same runs"


def test_ragged_axis_is_compared_on_common_cells():
    results = make_sweep_results(
        3, lambda n, m, seed: None if m > n else 0.2 * int(m) + 0.01 * int(n), n="34", m="1234"
    )
    assert BuiltSection(results, Compare(Scope(), "n")).get_value(["3 − 4"], "Difference") == pytest.approx(-0.01)


def test_labels_with_disjoint_sweeps_are_compared_on_their_means():
    cells = {("a", "1"): 0.5, ("a", "2"): 0.7, ("b", "9"): 0.4}
    results = make_sweep_results(3, lambda net, rate, seed: cells.get((net, rate)), net="ab", rate="129")
    assert BuiltSection(results, COMPARE_NETS).get_value(["a − b"], "Difference") == pytest.approx(0.2)


def test_different_tests_are_never_pooled():
    advantages = {"clean": 0.1, "noisy": -0.3}
    rows = [
        make_row([net], s, 0.5 + advantage * (net == "a"), test)
        for net in "ab"
        for s in range(3)
        for test, advantage in advantages.items()
    ]
    section = BuiltSection(make_results(["net"], rows), COMPARE_NETS)
    assert [section.get_value(["a − b"], "Difference", table) for table in (0, 1)] == pytest.approx([0.1, -0.3])
    assert BuiltSection(make_results(["net"], rows), Compare(Scope(), "test")).get_value(
        ["clean − noisy"], "Difference"
    ) == pytest.approx(0.2)


def test_note_reports_training_samples_shared_by_all_seeds():
    true_labels = np.arange(10) % 2
    rows = [make_row_with_predictions([net], seed, true_labels, true_labels - 0.5) for net in "ab" for seed in range(3)]
    shared_data_rows = [replace(row, fits=(make_fit(row.key),)) for row in rows]
    assert [
        "same training samples" in BuiltSection(make_results(["net"], study_rows), COMPARE_NETS).text
        for study_rows in (rows, shared_data_rows)
    ] == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("advantages", "verdicts"),
    [
        ((0.1, 0.1, 0, -0.1, -0.1), ["Yes", "Inconclusive", "No"]),
        ((0.1, 0, 0.1, 0.1, -0.1), ["Inconclusive", "Yes", "Mixed"]),
        ((-0.1, 0, None, None, 0.1), ["No", "Not tested", "Yes"]),
    ],
)
def test_controls_answer_three_questions(advantages, verdicts):
    controls = ("scratch", "random_frozen", "no_entanglement", "no_circuit", "rbf_svm")
    deficits = {"model": 0} | dict(zip(controls, advantages, strict=True))

    def get_accuracy(control, seed):
        noise = 0.01 * np.sign(seed - 2.5) * (control != "model")
        return None if deficits[control] is None else 0.8 - deficits[control] + noise

    conclusions = BuiltSection(make_sweep_results(6, get_accuracy, control=deficits), Controls(Scope())).conclusions
    assert [conclusion.verdict for conclusion in conclusions] == verdicts
    assert conclusions[0].question == "Did transfer help?"
    low, high = stats.t.interval(0.95, 5, 100 * advantages[0], stats.sem([1, -1] * 3))
    assert f"95% interval {low:+.1f} to {high:+.1f}".replace("-", "−") in conclusions[0].text
