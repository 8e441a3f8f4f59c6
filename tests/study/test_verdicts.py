"""End-to-end checks that default settings give neither a false verdict nor a wrong metric."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import balanced_accuracy_score, r2_score, roc_auc_score
from sklearn.model_selection import LeaveOneGroupOut, LeaveOneOut, cross_val_predict

import qtlc
from benchmarks.calibration import run_study
from benchmarks.controls import get_answers
from qtlc.report.document import Conclusion
from qtlc.report.runs import RunSet
from qtlc.report.sections.outline import build_sections
from qtlc.report.sections.problems import describe_flagged_results
from qtlc.report.statistics.contrasts import estimate_metric_mean
from qtlc.store import load_results
from qtlc.store.results_table import build_result_table

pytestmark = pytest.mark.usefixtures("working_directory")
KERNEL = "features pca(8), minmax(0, pi{}); qubits 8; encode angle(ry); measure state; head svm(kernel=fidelity)"


def run_spec(text):
    Path("spec.qtl").write_text(text)
    return run_study(Path("spec.qtl").absolute())


def list_blocks(results, block_type):
    return [block for section in build_sections(results) for block in section.blocks if isinstance(block, block_type)]


def get_mean(results, metric):
    return estimate_metric_mean(RunSet.from_results(results), metric).value


def test_default_linear_probe_is_not_worse_than_a_quantum_kernel():
    results = run_spec(f"""
        model quantum {{ {KERNEL.format("")} }}
        model probe {{ features pca(8), minmax(0, pi); head logistic }}
        data pair = digits(classes=[3, 8], train=40)
        study s {{ sweep net = [quantum, probe]; start net; train pair; test pair }}""")
    assert [verdict.verdict for verdict in list_blocks(results, Conclusion)] == ["Inconclusive"]
    assert min(row.evaluation.metrics["accuracy"] for row in results.rows) > 0.85
    header, *rows = build_result_table(results)
    assert {row[header.index("converged")] for row in rows} == {True}


@pytest.mark.parametrize(
    ("body", "data", "expected"),
    [
        ("head ridge", "digits(classes=[3, 8])", "2 is better"),
        ("head logistic", "digits(classes=[3, 8])", "2 is better"),
        ("head ridge", "digits(classes=[3, 8], train=100)", "Withheld"),
        ("dense 4; head logistic", "digits(classes=[3, 8])", "Withheld"),
    ],
)
def test_one_seed_gives_a_verdict_only_if_no_fit_is_random(body, data, expected):
    results = run_spec(f"""
        model m(k) {{ parallel {{ branch inputs=0..63 * (k - 1) {{ }} }}; {body} }}
        study s {{ seeds 1; sweep k = [1, 2]; start m(k); train {data}; test {data} }}""")
    assert list_blocks(results, Conclusion)[0].verdict == expected


def test_unconverged_fit_withholds_the_verdict():
    results = run_spec("""
        model m(width) { features pca(4); dense width, tanh; head logistic }
        study s {
          sweep width = [2, 4]; start m(width)
          train digits(classes=[3, 8]), stop=convergence(max_steps=100); test digits(classes=[3, 8])
        }""")
    (verdict,) = list_blocks(results, Conclusion)
    assert verdict.verdict == "Withheld" and "10 of 10 fits did not converge" in verdict.text
    assert {row.converged for row in results.rows} == {False}


@pytest.mark.parametrize(
    ("selection", "is_withheld"),
    [
        ("tune rate = [0.01, 0.1]; train d, optimizer=adam(rate), steps=5", True),
        ("train d, epochs=3, best=accuracy", True),
        ("train d, stop=early_stopping(epochs=2)", True),
        ("train d, steps=5", False),
    ],
)
def test_validation_samples_that_selected_the_model_give_no_verdict(selection, is_withheld):
    results = run_spec(f"""
        data d = digits(classes=[3, 8], validation=40)
        model m(k) {{ features pca(k); head logistic }}
        study s {{ seeds 3; sweep k = [2, 3]; start m(k); {selection}; test d, on=validation }}""")
    assert (list_blocks(results, Conclusion)[0].verdict == "Withheld") == is_withheld


def test_leave_one_out_regression_matches_scikit_learns_pooled_r2():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(20, 2))
    targets = features[:, 0] + 0.4 * rng.normal(size=20)
    np.savez("d.npz", X=features, y=targets)
    text = (
        'data d = arrays("d.npz", value=true)\nmodel m { head ridge }\nstudy s { folds 20; start m; train d; test d }'
    )
    expected = r2_score(targets, cross_val_predict(Ridge(), features, targets, cv=LeaveOneOut()))
    assert get_mean(run_spec(text), "r2") == pytest.approx(expected, abs=1e-5)


def test_leave_one_group_out_classification_matches_scikit_learns_pooled_metrics():
    groups = np.arange(40) // 5
    labels = groups % 2
    features = np.random.default_rng(0).normal(size=(40, 2)) + labels[:, None]
    np.savez("d.npz", X=features, y=labels, subject=groups)
    results = run_spec("""
        data d = arrays("d.npz", group="subject")
        model m { head logistic }
        study s { folds 8; start m; train d; test d }""")
    arguments = {"groups": groups, "cv": LeaveOneGroupOut(), "method": "decision_function"}
    margins = cross_val_predict(LogisticRegression(tol=1e-8), features, labels, **arguments)
    assert get_mean(results, "auc") == pytest.approx(roc_auc_score(labels, margins))
    assert get_mean(results, "balanced_accuracy") == pytest.approx(balanced_accuracy_score(labels, margins > 0))


def test_leave_one_group_out_counts_the_variance_between_groups():
    """A fold with one group has no between-group variance, so only the pooled predictions show that variance."""
    rng = np.random.default_rng(0)
    groups = np.arange(80) // 10
    np.savez("d.npz", X=rng.normal(size=(80, 2)), y=rng.normal(size=80), subject=groups)
    results = run_spec("""
        data d = arrays("d.npz", value=true, group="subject")
        model m(k) { parallel { branch inputs=[k] { } }; head ridge }
        study s { seeds 1; folds 8; sweep k = [0, 1]; start m(k); train d; test d; report compare(k, metric=mae) }""")
    assert [verdict.verdict for verdict in list_blocks(results, Conclusion)] == ["Inconclusive"]


def test_imbalanced_classes_are_compared_and_tuned_by_balanced_accuracy():
    labels = (np.arange(1200) % 10 == 0).astype(int)
    np.savez("d.npz", X=np.random.default_rng(0).normal(size=(1200, 4)) + 0.6 * labels[:, None], y=labels)
    text = """
        model m {{ head logistic }}
        study s {{ seeds 1; {} b = [false, true]; start m; train arrays("d.npz"), balance=b; test arrays("d.npz") }}"""
    (verdict,) = list_blocks(run_spec(text.format("sweep")), Conclusion)
    assert verdict.verdict != "false is better" and "balanced accuracy" in verdict.text
    (row,) = run_spec(text.format("tune")).rows
    assert (row.tuned_values.values, row.tuned_values.metric) == ({"b": "true"}, "balanced_accuracy")


def test_concentrated_kernel_is_not_reported_as_a_collapse():
    results = run_spec(f"""
        model m {{ {KERNEL.format(", per_feature=true")} }}
        study s {{ start m; train digits(classes=[0, 1], train=10); test digits(classes=[0, 1]) }}""")
    assert describe_flagged_results(results) == "1 of 1 result had a concentrated kernel."


@pytest.mark.parametrize(("task", "expected"), [("product_state", ("Inconclusive", "No")), ("parity", ("Yes",))])
def test_entanglement_is_credited_only_where_the_task_needs_it(working_directory, task, expected):
    assert get_answers(task, "qcnn", 0, working_directory, "no_entanglement")["Did entanglement help?"] in expected


def test_the_circuit_is_not_credited_on_linear_data(working_directory):
    assert get_answers("linear", "layered", 0, working_directory, "no_circuit")["Did the circuit help?"] in (
        "Inconclusive",
        "No",
    )


def test_controls_run_where_only_the_circuit_trains():
    results = run_spec("""
        data d = digits(classes=[3, 8], train=30, test=30)
        model m { features pca(2), minmax(0, pi); qubits 2; encode angle(ry); real_amplitudes; measure Z(1); head linear }
        study s { seeds 1; start m; train d, steps=5; freeze head; train d, steps=5; test d; controls }""")
    assert not results.failures and {"no_circuit", "low_weight"} <= {row.labels[0] for row in results.rows}


def test_spec_copy_in_the_run_directory_reproduces_the_results(working_directory):
    (working_directory / "project/studies").mkdir(parents=True)
    (working_directory / "project/base.qtl").write_text("let width = 3")
    (working_directory / "project/models.qtl").write_text('use "base.qtl"\nmodel m { features pca(width); head svm }')
    study = "study s { start m; train digits(classes=[0, 1], train=20); test digits(classes=[0, 1]) }"
    (working_directory / "project/studies/main.qtl").write_text(f'use "../models.qtl"\n{study}')
    qtlc.run("project/studies/main.qtl", "first", progress=False)
    shutil.rmtree("project")
    rerun_results = qtlc.run("first/s/spec/studies/main.qtl", "second", progress=False)
    pd.testing.assert_frame_equal(rerun_results["s"], pd.read_csv("first/s/results.csv"), check_dtype=False)
    results = load_results(working_directory / "first/s")
    assert {"numpy", "pandas", "pillow", "scikit-learn", "cotengra"} <= results.provenance.versions.keys()
    (methods,) = (section.blocks[0].text for section in build_sections(results) if section.title == "Methods")
    assert f"qtlc {qtlc.__version__}" in methods and "1 seed" in methods and "Holm" in methods


def test_modified_spec_copy_is_backed_up():
    text = "model m { head ridge }\nstudy s { start m; train digits(train=20); test digits(test=20) }"
    run_spec(text)
    Path("s/spec/spec.qtl").write_text("# my notes")
    run_spec(text)
    assert Path("s/spec/spec.edited.qtl").read_text() == "# my notes" and Path("s/spec/spec.qtl").read_text() == text
