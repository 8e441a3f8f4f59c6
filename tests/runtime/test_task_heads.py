"""A head and its target scaling belong to a task, and an untrained head is never tested."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import qtlc
from qtlc.components.registry import find_component
from qtlc.ir.base.source import Source
from qtlc.ir.tasks import get_task
from qtlc.store import load_results
from tests.model_helpers import run_study_steps
from tests.study_helpers import run_spec_text

pytestmark = pytest.mark.usefixtures("working_directory")
NETWORK = "model m { layer body { dense 16, tanh }; head logistic }\n"
DIGITS = f"{NETWORK}data source = digits(classes=[1, 2], train=20)\ndata target = digits(classes=[0, 8], train=20)"


@pytest.fixture
def archives(working_directory):
    """Write two unrelated binary tasks, a relabelled copy of the second, and more samples of the first."""
    source, target, external = np.random.default_rng(0).normal(size=(3, 400, 4))
    np.savez("source.npz", X=source, y=(source[:, 0] > 0).astype(int))
    np.savez("external.npz", X=external, y=(external[:, 0] > 0).astype(int))
    np.savez("target.npz", X=target, y=(target[:, 1] > 0).astype(int))
    np.savez("renamed.npz", X=target, y=np.where(target[:, 1] > 0, "yes", "no"))


@pytest.mark.usefixtures("archives")
@pytest.mark.parametrize("frozen", ["all", "body"])
def test_transfer_does_not_depend_on_the_spelling_of_labels(frozen):
    rows = run_spec_text(f"""{NETWORK}study s {{
      sweep path = ["target.npz", "renamed.npz"]; seeds 1
      start m; train arrays("source.npz"), steps=100; test arrays("source.npz"), name="before"
      freeze {frozen}; train arrays(path); test arrays(path), name="target"; test arrays("./source.npz"), name="after"
    }}""")
    losses = rows.pivot(index="path", columns="test", values="loss")
    np.testing.assert_allclose(losses.loc["target.npz"], losses.loc["renamed.npz"], rtol=1e-4)
    np.testing.assert_array_equal(losses.before, losses.after)
    assert rows.accuracy.min() > 0.85


@pytest.mark.usefixtures("archives")
def test_external_validation_uses_the_latest_matching_head_and_names_its_task():
    rows = run_spec_text(f"""{NETWORK}study s {{
      start m; train arrays("source.npz"), steps=100
      test arrays("source.npz"), name="own"; test arrays("external.npz"), name="external"
    }}""")
    assert rows.accuracy.min() > 0.9
    assert [row.evaluation.diagnostics.get("head_task") for row in load_results(Path("runs/s")).rows] == [
        None,
        "source.npz",
    ]


def test_each_label_column_has_its_own_head():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["a", "b"])
    table.assign(first=table.a > 0, second=table.b > 0).to_csv("t.csv", index=False)
    rows = run_spec_text("""model m { head logistic }
    data first = csv("t.csv", label="first", drop="second")
    data second = csv("t.csv", label="second", drop="first")
    study s { start m; train first; train second; test first; test second }""")
    assert rows.accuracy.min() > 0.9
    for path, column in zip(rows.checkpoint, "ab", strict=True):
        assert (qtlc.load_model(path).predict(table).astype(str) == (table[column] > 0).astype(str)).mean() > 0.9


def test_regression_targets_in_other_units_get_their_own_scaling():
    source, target = np.random.default_rng(0).normal(size=(2, 200, 3))
    np.savez("source.npz", X=source, y=source[:, 0] + 0.5 * source[:, 1])
    np.savez("target.npz", X=target, y=50_000 + 1000 * target[:, 0])
    rows = run_spec_text("""model m { features standardize; head linear }
    data source = arrays("source.npz", value=true)
    data target = arrays("target.npz", value=true)
    study s { start m; train source; train target; test source; test target }""")
    assert rows.r2.min() > 0.99
    regressor = qtlc.Regressor(qtlc.loads("model m { head linear }").model("m"), epochs=40, warm_start=True)
    regressor.fit(source, source[:, 0]).fit(target, 50_000 + 1000 * target[:, 0])
    assert regressor.score(target, 50_000 + 1000 * target[:, 0]) > 0.95


def test_generator_size_does_not_change_the_task():
    ising, fourier = (find_component(Source, word) for word in ("ising", "fourier"))
    assert get_task(ising(4)) == get_task(ising(8))
    assert get_task(fourier((1.0,))) != get_task(fourier((0.0, 1.0)))


@pytest.mark.parametrize(
    "steps",
    [
        "freeze all; train target, steps=0; test target",
        "train target, epochs=0; test target",
        "reinit head; test source",
        "reinit all; test source",
        "reinit head; start m, keep=all; test source",
    ],
)
def test_testing_an_untrained_head_is_rejected(steps):
    with pytest.raises(qtlc.SpecError, match="has not been trained"):
        run_spec_text(f"{DIGITS}\nstudy s {{ start m; train source, steps=3; {steps} }}")


def test_a_frozen_head_trains_after_reinit():
    steps = "start m; train source, steps=100; freeze all; reinit head; train source, steps=100; test source"
    assert run_study_steps(DIGITS, steps)[-1][1].metrics["accuracy"] > 0.9


@pytest.mark.parametrize("steps", ["freeze all; train source", "freeze body, head; train source, steps=5"])
def test_training_with_nothing_trainable_is_rejected(steps):
    with pytest.raises(qtlc.SpecError, match="nothing to train"):
        run_spec_text(f"{DIGITS}\nstudy s {{ start m; train source, steps=3; {steps}; test source }}")
