"""Intervals and tests against SciPy, closed forms and simulations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import f1_score, roc_auc_score

from qtlc.ir.reports import Compare, Robustness, Scope, Table
from qtlc.report.runs import RunSet
from qtlc.report.statistics.contrasts import estimate_metric_mean
from qtlc.report.statistics.estimates import (
    VarianceEstimate,
    add_seed_variance,
    apply_holm_correction,
    estimate_seed_variance,
    estimate_unit_variance,
    make_t_estimate,
)
from tests.report.synthetic import BuiltSection, make_results, make_row, make_row_with_predictions

TRUE_LABELS = np.arange(200) % 2


def generate_margins(seed, skill=1.0, size=200):
    return skill * (2 * (np.arange(size) % 2) - 1) + np.random.default_rng(seed).normal(size=size)


def make_run_set(*rows):
    return RunSet.from_results(make_results([], rows))


def estimate_single_run(metric, scores, true_labels=TRUE_LABELS, units=None):
    return estimate_metric_mean(make_run_set(make_row_with_predictions([], 0, true_labels, scores, units)), metric)


@pytest.mark.parametrize("seeds", [2, 3, 8, 50])
def test_means_over_seeds_match_scipys_t_test(seeds):
    values = np.random.default_rng(seeds).normal(0.3, 1, seeds)
    actual = make_t_estimate(values.mean(), seeds, estimate_seed_variance(values))
    expected = stats.ttest_1samp(values, 0)
    assert (actual.t_statistic, actual.p_value, *actual.interval) == pytest.approx(
        (*expected, *expected.confidence_interval())
    )


@pytest.mark.parametrize("skill", [0.2, 2, 50])
def test_single_seed_gets_wilson_interval_even_without_errors(skill):
    actual = estimate_single_run("accuracy", generate_margins(0, skill))
    wilson = stats.binomtest(round(actual.value * 200), 200).proportion_ci(method="wilson")
    assert actual.interval == pytest.approx(wilson, abs=1e-3) and actual.interval[1] <= 1


@pytest.mark.parametrize(
    ("metric", "score"), [("auc", roc_auc_score), ("f1", lambda y, m: f1_score(y, m > 0, average="macro"))]
)
def test_errors_match_a_jackknife_of_scikit_learns_metric(metric, score):
    true_labels = (np.arange(120) % 4 == 1).astype(int)
    scores = generate_margins(1, size=120)
    leave_one_out_scores = [score(np.delete(true_labels, index), np.delete(scores, index)) for index in range(120)]
    assert estimate_single_run(metric, scores, true_labels).standard_error == pytest.approx(
        np.std(leave_one_out_scores) * 119**0.5, rel=0.03
    )


def test_repeated_rows_of_a_group_and_repeated_seeds_add_no_evidence():
    scores = generate_margins(2)
    reference = estimate_single_run("accuracy", scores)
    grouped = estimate_single_run("accuracy", scores.repeat(5), TRUE_LABELS.repeat(5), np.arange(200).repeat(5))
    reseeded = estimate_metric_mean(
        make_run_set(*(make_row_with_predictions([], seed, TRUE_LABELS, scores) for seed in range(10))), "accuracy"
    )
    assert grouped.interval == pytest.approx(reference.interval) == reseeded.interval


def test_seeds_with_new_test_samples_reduce_standard_error():
    rows = [
        make_row_with_predictions([], seed, TRUE_LABELS, generate_margins(2), 200 * seed + np.arange(200))
        for seed in range(4)
    ]
    assert estimate_metric_mean(make_run_set(*rows), "accuracy").standard_error == pytest.approx(
        estimate_single_run("accuracy", generate_margins(2)).standard_error / 2, rel=0.01
    )


def test_difference_on_one_test_set_approximates_mcnemar_test():
    scores = {"a": generate_margins(3, 1.0), "b": generate_margins(4, 0.6)}
    section = BuiltSection(
        make_results(
            ["net"],
            [make_row_with_predictions([net], 0, TRUE_LABELS, net_margins) for net, net_margins in scores.items()],
        ),
        Compare(Scope(), "net"),
    )
    first, second = ((net_margins > 0) == TRUE_LABELS for net_margins in scores.values())
    assert section.get_value(["a − b"], "t") == pytest.approx(
        (first.sum() - second.sum()) / (first != second).sum() ** 0.5, rel=0.03
    )


def test_standard_error_matches_simulated_variance_over_seeds_and_samples():
    def simulate_estimate(generator):
        sample_effects = generator.normal(size=200)
        rows = [
            make_row_with_predictions(
                [],
                seed,
                TRUE_LABELS,
                (2 * TRUE_LABELS - 1) * (1 + 0.2 * generator.normal() + sample_effects + generator.normal(size=200)),
            )
            for seed in range(6)
        ]
        return estimate_metric_mean(make_run_set(*rows), "accuracy")

    outcomes = [simulate_estimate(np.random.default_rng(trial)) for trial in range(300)]
    assert np.mean([outcome.standard_error**2 for outcome in outcomes]) == pytest.approx(
        np.var([outcome.value for outcome in outcomes]), rel=0.2
    )


@pytest.mark.parametrize("seed_effect", [0, 0.2, 0.8])
def test_three_seeds_keep_false_positive_rate_for_any_seed_variance(seed_effect):
    generator = np.random.default_rng(0)
    outcomes = []
    for _ in range(1500):
        skill = 0.8 + seed_effect * generator.normal(size=(2, 3, 1)) + 0.9 * generator.normal(size=(2, 1, 200))
        first, second = (skill + 0.4 * generator.normal(size=(2, 3, 200)) > 0).astype(float)
        seed_values = (first - second).mean(axis=1)
        units = estimate_unit_variance((first - second - seed_values[:, None]) / 200)
        variance = add_seed_variance(
            seed_values, VarianceEstimate(units.variance, units.degrees_of_freedom), units.seed_overlap
        )
        outcomes.append(make_t_estimate(seed_values.mean(), 3, variance).p_value < 0.05)
    assert np.mean(outcomes) < 0.07


def test_folds_widen_the_error_by_nadeau_and_bengios_factor():
    scores = generate_margins(5)
    rows = [
        make_row_with_predictions([], 0, TRUE_LABELS[indices], scores[indices], indices, fold=fold)
        for fold, indices in enumerate(np.arange(200).reshape(5, -1))
    ]
    folded = estimate_metric_mean(RunSet.from_results(make_results([], rows, folds=5)), "accuracy")
    assert (folded.standard_error / estimate_single_run("accuracy", scores).standard_error) ** 2 == pytest.approx(
        5 * (1 / 5 + 1 / 4), rel=0.03
    )
    assert estimate_metric_mean(RunSet.from_results(make_results([], rows[1:], folds=5)), "accuracy") is None


def test_results_without_predictions_use_binomial_variance_of_test_counts():
    def build_comparison(sample_count):
        rows = [
            make_row([net], seed, value, sample_count=sample_count)
            for net, value in (("a", 0.8), ("b", 0.75))
            for seed in range(10)
        ]
        return BuiltSection(make_results(["net"], rows), Compare(Scope(), "net"))

    assert [build_comparison(sample_count).conclusions[0].verdict for sample_count in (80, 4000)] == [
        "Inconclusive",
        "a is better",
    ]
    assert build_comparison(80).get_value(["a − b"], "t") == pytest.approx(
        0.05 / ((0.8 * 0.2 + 0.75 * 0.25) / 80) ** 0.5, rel=0.05
    )


@pytest.mark.parametrize(
    ("kind", "column", "true_value"), [("drop", "Absolute drop (points)", 0), ("retention", "Retention", 1)]
)
def test_noise_alone_shows_no_drop(kind, column, true_value):
    def is_covered(trial):
        rows = [
            make_row_with_predictions(
                [str(task), size],
                0,
                TRUE_LABELS,
                generate_margins([trial, task, len(size)]),
                200 * task + np.arange(200),
            )
            for task in range(8)
            for size in ("large", "few")
        ]
        cell = BuiltSection(
            make_results(["task", "size"], rows), Robustness(Scope(), kind, "size", "large", "few")
        ).get_cell([], column)
        return cell.values["low"] <= true_value <= cell.values["high"]

    assert np.mean([is_covered(trial) for trial in range(60)]) >= 0.9


def test_best_random_model_scores_chance_unless_selected_on_test():
    def get_best_accuracy(trial, on_test):
        rows = [
            make_row_with_predictions([str(k), j], 0, TRUE_LABELS, generate_margins([trial, k, ord(j)], 0))
            for k in range(10)
            for j in "xyz"
        ]
        section = BuiltSection(make_results(["k", "j"], rows), Table(Scope(best=("k", "j"), on_test=on_test)))
        assert ("selected on test data" in section.text) == on_test
        return section.get_value([], "Accuracy (%)")

    assert np.mean([get_best_accuracy(trial, False) for trial in range(30)]) == pytest.approx(0.5, abs=0.02)
    assert np.mean([get_best_accuracy(trial, True) for trial in range(30)]) > 0.56


def test_verdict_names_averaged_axes_and_best_can_reverse_it():
    skills = {("a", "1"): 0, ("a", "2"): 3, ("b", "1"): 1.1, ("b", "2"): 1.1}
    results = make_results(
        ["net", "rate"],
        [
            make_row_with_predictions(cell, 0, TRUE_LABELS, generate_margins(n, skill))
            for n, (cell, skill) in enumerate(skills.items())
        ],
    )
    (averaged,), (tuned,) = (
        BuiltSection(results, Compare(Scope(best=get_best_accuracy), "net")).conclusions
        for get_best_accuracy in ((), ("rate",))
    )
    assert averaged.verdict == "b is better" and "averaged over rate" in averaged.text
    assert tuned.verdict == "a is better" and "with the best rate, selected on each half" in tuned.text


def test_mean_counts_runs_at_chance():
    rows = [
        make_row_with_predictions([], seed, TRUE_LABELS, generate_margins(seed, skill))
        for seed, skill in enumerate([2, 2, 0, 2])
    ]
    assert "1/4 at chance" in str(BuiltSection(make_results([], rows), Table(Scope())).get_cell([], "Accuracy (%)"))


def test_holm_on_a_worked_example():
    assert apply_holm_correction([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert apply_holm_correction([]) == []


@given(st.lists(st.floats(0, 1), max_size=8), st.floats(0.001, 0.99))
def test_holm_rejects_what_the_sequential_procedure_rejects(p_values, level):
    rejected = []
    for p in sorted(p_values):
        if p * (len(p_values) - len(rejected)) >= level:
            break
        rejected.append(p)
    assert (
        sorted(p for p, adjusted in zip(p_values, apply_holm_correction(p_values), strict=True) if adjusted < level)
        == rejected
    )
