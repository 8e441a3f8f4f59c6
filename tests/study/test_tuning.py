"""`tune` matches scikit-learn's grid search, never reads test samples, and resumes after a kill."""

import json
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import kstest
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import qtlc
from qtlc.data import SearchPaths, load_splits
from qtlc.ir.data import Fold, InnerFold
from qtlc.store import load_results
from qtlc.store.checkpoint import load_checkpoint
from tests.study_helpers import is_chance_level, make_random_label_table, run_spec_text

SVM_MODEL = "model m(c, width=1) { features standardize; head svm(rbf, c, width=width) }"
PCA_MODEL = "model m(k) { features pca(k); head logistic }"


def load_study_results():
    return load_results(Path("runs/s"))


@pytest.mark.usefixtures("without_reports")
def test_nested_cross_validation_matches_scikit_learn(working_directory):
    grid = [0.03, 0.3, 3, 30, 300]
    text = f"data d = breast_cancer\n{SVM_MODEL}\nstudy s {{ folds 5; tune c = {grid}; start m(c); train d; test d }}"
    rows = run_spec_text(text)
    (samples, labels) = load_breast_cancer(return_X_y=True)
    data = qtlc.loads(text).study("s").cells[0].steps[1].data
    for fold in range(5):
        outer = replace(data, fold=Fold(fold, 5))
        splits = load_splits(outer, 0, SearchPaths(working_directory))
        inner = [
            load_splits(replace(outer, inner=InnerFold(outer, Fold(index, 3))), 0, SearchPaths(working_directory))
            for index in range(3)
        ]
        train = splits.train.indices
        test = splits.test.indices
        cv = [
            [np.searchsorted(train, split.indices) for split in (inner_splits.train, inner_splits.validation)]
            for inner_splits in inner
        ]
        search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": grid}, cv=cv).fit(
            samples[train], labels[train]
        )
        assert float(rows.c[fold]) == search.best_params_["svc__C"]
        assert rows.accuracy[fold] == pytest.approx(search.score(samples[test], labels[test]))
    assert rows.c.nunique() > 1


@pytest.mark.parametrize("split_arguments", ["", ", validation=40"])
@pytest.mark.usefixtures("without_reports")
def test_selection_is_independent_of_test_labels(working_directory, split_arguments):
    table = make_random_label_table(300, 8).assign(split=np.where(np.arange(300) < 200, "train", "test"))
    text = f"""data d = csv("d.csv", label="label"{split_arguments})\n{PCA_MODEL}
    study s {{ seeds 4; tune k = 1..8; start m(k); train d, monitor=true; test d }}"""
    runs = []
    for labels in (table.label, table.label.where(table.split == "train", table.label.map({"a": "b", "b": "a"}))):
        table.assign(label=labels).to_csv("d.csv", index=False)
        runs.append(run_spec_text(text, out=f"runs{len(runs)}"))
    assert list(runs[0].k) == list(runs[1].k) and runs[0].k.nunique() > 1
    assert list(runs[0].accuracy) == pytest.approx(list(1 - runs[1].accuracy))


@pytest.mark.usefixtures("without_reports")
def test_tuning_on_noise_scores_chance_and_only_the_best_candidate_is_tested(working_directory):
    make_random_label_table(400).to_csv("d.csv", index=False)
    rows = run_spec_text(
        f'data d = csv("d.csv", label="label")\n{PCA_MODEL}\nstudy s {{ folds 4; tune k = 1..20; start m(k); train d; test d }}'
    )
    assert is_chance_level(rows.accuracy.mean(), 400 / 2)
    records = [json.loads(path.read_text())["content"] for path in Path("runs/s/steps").iterdir()]
    assert sum(record["evaluation"] is not None for record in records) == 20 * 4 * 3 + 4  # the trials, and the winners


@pytest.mark.usefixtures("without_reports")
def test_pretraining_is_shared_unless_it_overlaps_an_inner_fold(working_directory):
    def count_checkpoints(classes):
        run_spec_text(
            f"""data d = digits(classes=[0, 8], train=30)\n{PCA_MODEL}
        study s {{ tune rate = [0.01, 0.1]; start m(3); train digits(classes={classes}); train d, optimizer=adam(rate); test d }}""",
            out=str(len(classes)),
        )
        return len(list(Path(f"{len(classes)}/s/checkpoints").iterdir()))

    assert count_checkpoints([1, 2]) == 1 + 2 * 3 + 1
    assert count_checkpoints([0, 1, 8]) == (3 + 1) + 2 * 3 + 1


@pytest.mark.usefixtures("without_reports")
def test_conditional_sweep_and_tune_apply_only_to_their_branch(working_directory):
    rows = run_spec_text(f"""{PCA_MODEL}\ndata d = digits(classes=[0, 8], train=30)
    study s {{
      sweep net = ["deep", "plain"]; seeds 1
      tuning trials=2, metric=loss
      if net == "deep" {{ sweep k = [2, 3]; tune rate = [0.001, 0.01, 0.1]; start m(k); train d, optimizer=adam(rate) }}
      else {{ start m(1); train d }}
      test d
    }}""")
    assert list(zip(rows.net, rows.k, rows.rate.isna(), strict=True)) == [
        ("deep", "2", False),
        ("deep", "3", False),
        ("plain", "n/a", True),
    ]
    assert (
        load_study_results().rows[0].tuned_values.candidate_count,
        load_study_results().rows[0].tuned_values.metric,
    ) == (
        2,
        "loss",
    )


def test_diverged_candidate_is_excluded_and_grid_edge_is_reported(working_directory):
    text = """data d = digits(classes=[3, 8], train=60)
    model m { dense 4; dense 4; head linear }
    study s { tune rate = RATES; start m; train d, optimizer=sgd(rate); test d }"""
    run_spec_text(text.replace("RATES", "[1e20, 0.1, 1e25]"))
    assert (
        load_study_results().rows[0].tuned_values.values,
        load_study_results().rows[0].tuned_values.failed_count,
    ) == ({"rate": "0.1"}, 2)
    assert "rate = 0.1 at the edge of the grid" in Path("runs/s/report.html").read_text()
    with pytest.warns(UserWarning, match="runs failed"):
        run_spec_text(text.replace("RATES", "[1e20, 1e25]"))
    assert "diverged" in load_study_results().failures[0].message


def test_controls_get_the_tuning_budget_of_the_model(working_directory):
    run_spec_text("""data d = digits(classes=[3, 8], train=30, test=20)
    model m { features pca(3); qubits 3; encode angle(ry); conv su4; measure Z(live); head logistic }
    study s { seeds 1; tune rate = [0.01, 0.1]; start m; train d, optimizer=adam(rate), epochs=2; test d; controls }""")
    rows = {row.labels[0]: row for row in load_study_results().rows}
    budgets = {"model": 2, "no_entanglement": 2, "no_circuit": 4, "rbf_svm": 12, "matched_mlp": 2, "low_weight": 4}
    assert {name: row.tuned_values.candidate_count for name, row in rows.items()} == budgets
    assert list(rows["rbf_svm"].tuned_values.values) == ["svm_c", "svm_width"]
    assert 0 <= rows["matched_mlp"].sizes["weights"] - rows["model"].sizes["weights"] < 5
    assert rows["low_weight"].sizes["weights"] == 2 * (3 * 3 + 3 * 9 + 1)
    assert list(Path("runs/s/figures").glob("circuit-*.svg")) == [Path("runs/s/figures/circuit-01.svg")]


def test_killed_tuning_resumes_on_workers_with_identical_outputs(working_directory):
    run_spec_text(
        f"data d = breast_cancer\n{SVM_MODEL}\nstudy s {{ folds 3; seeds 2; tune c = [0.1, 1, 10]; tune w = [1, 2]; start m(c, w); train d; test d }}"
    )
    command = [sys.executable, "-m", "qtlc", "run", "spec.qtl", "--out", "killed", "--jobs"]
    with subprocess.Popen([*command, "1"], stderr=subprocess.DEVNULL) as process:
        while len(list(Path("killed/s/steps").glob("*.json"))) < 50 and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert not Path("killed/s/report.html").exists()
    subprocess.run([*command, "2"], check=True, capture_output=True)
    for name in ("results.csv", *(row.checkpoint for row in load_study_results().rows)):
        assert Path("killed/s", name).read_bytes() == Path("runs/s", name).read_bytes()


@pytest.mark.usefixtures("without_reports")
def test_tuning_on_dask_matches_a_local_run(working_directory):
    from distributed import LocalCluster

    text = (
        f"data d = breast_cancer\n{SVM_MODEL}\nstudy s {{ folds 2; tune c = [0.1, 10]; start m(c); train d; test d }}"
    )
    run_spec_text(text)
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, dashboard_address=None) as cluster:
        qtlc.run("spec.qtl", "remote", scheduler=cluster.scheduler_address, progress=False)
    assert Path("remote/s/results.csv").read_bytes() == Path("runs/s/results.csv").read_bytes()


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ("tune k = 1..2; start m(k); test digits", "this cell has none"),
        (
            "tune k = 1..2; start m(2); train digits; test digits, corrupt=gaussian_noise(k / 10)",
            "follows the last `train`",
        ),
        ("tune k = 1..2; let d = digits(classes=[0, k]); start m(2); train d; test d", "choose among tasks"),
        ("tune k = 1..2; start m(k); train digits; test digits; report compare(k)", "`k` is tuned"),
        (
            "tune k = 1..2; let d = digits(classes=[0, 1], train=2); start m(1); train d, epochs=k; test d",
            "two training samples",
        ),
    ],
)
def test_invalid_tuning_is_rejected(working_directory, study, message):
    with pytest.raises(qtlc.SpecError, match=message):
        run_spec_text(f"{PCA_MODEL}\nstudy s {{ {study} }}")


def test_once_searches_on_the_first_seed_and_refits_every_seed(working_directory):
    make_random_label_table(200, 8).to_csv("d.csv", index=False)
    text = f"""data d = csv("d.csv", label="label", train=40)\n{PCA_MODEL}
    study s {{ seeds 4, first=2; tuning trials=5, once=ONCE; tune k = 1..8; start m(k); train d; test d }}"""
    separate_rows = run_spec_text(text.replace("ONCE", "false"), out="separate")
    rows = run_spec_text(text.replace("ONCE", "true"))
    assert separate_rows.k.nunique() > 1
    assert list(rows.k) == [separate_rows.k[0]] * 4
    assert rows.loss[0] == separate_rows.loss[0] and rows.loss.nunique() == 4
    assert len(list(Path("runs/s/steps").iterdir())) == 2 * (5 * 3 + 4)  # a fit and a test for each trial and seed
    assert len({row.test_set.sample_indices for row in load_study_results().rows}) == 1
    assert "every seed used that selection" in Path("runs/s/report.html").read_text()


def list_candidate_values(statements):
    text = f"{SVM_MODEL}\nstudy s {{ {statements} }}".replace("FIT", "start m(c, w); train digits; test digits")
    (cell,) = qtlc.loads(text).study("s").cells
    heads = [candidate.steps[0].model.head for candidate in cell.candidates]
    assert [float(dict(candidate.values)["c"]) for candidate in cell.candidates] == [head.c for head in heads]
    return np.array([(head.c, head.width) for head in heads])


def test_ranges_are_sampled_jointly_and_uniformly_in_the_logarithm():
    statements = "tune c = log_uniform(1e-3, 10); tune w = log_uniform(1e-30, 1e30); FIT; tuning trials="
    values = list_candidate_values(statements + "200")
    fractions = (np.log10(values) - [-3, -30]) / [4, 60]
    assert len(values) == 200 and (fractions >= 0).all() and (fractions <= 1).all()
    assert all(kstest(column, "uniform").pvalue > 0.01 for column in fractions.T)
    assert abs(np.corrcoef(fractions.T)[0, 1]) < 0.2
    np.testing.assert_array_equal(list_candidate_values(statements + "5"), values[:5])


@pytest.mark.usefixtures("without_reports")
def test_range_is_crossed_with_a_list_and_trials_limits_the_search(working_directory):
    statements = "tuning trials=3; tune w = [1, 2]; tune c = log_uniform(0.1, 10)"
    assert len(list_candidate_values(f"{statements}; FIT")) == 6
    data = "digits(classes=[3, 8], train=20, test=20)"
    rows = run_spec_text(f"{SVM_MODEL}\nstudy s {{ {statements}; start m(c, w); train {data}; test {data} }}")
    assert load_study_results().rows[0].tuned_values.candidate_count == 3
    assert load_checkpoint(rows.checkpoint[0]).model.head.c == rows.c[0]


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("tune c = log_uniform(1, 10)", "needs a number of trials"),
        ("tuning trials=2; sweep c = log_uniform(1, 10)", "only `tune` samples a range"),
        ("tuning trials=2; tune c = log_uniform(10, 1)", "`low` below `high`"),
        ("tuning trials=2; tune c = log_uniform(0, 1)", "above 0"),
        ("tuning trials=900_000_000; tune c = log_uniform(1, 10)", "steps"),
        ("tuning once=true; folds 3; tune c = [1, 10]", "other seeds' test samples"),
    ],
)
def test_invalid_search_is_rejected(statements, message):
    with pytest.raises(qtlc.SpecError, match=message):
        qtlc.loads(f"{SVM_MODEL}\nstudy s {{ {statements}; start m(c); train digits; test digits }}").study("s")
