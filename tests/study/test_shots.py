"""Shot accounting, `max_shots`, SPSA gradient estimates and the report on mitigation, through whole studies."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

import qtlc
from qtlc.backends.shots import ShotEvaluator
from qtlc.data.paths import SearchPaths
from qtlc.report.document import Conclusion
from qtlc.report.runs import RunSet
from qtlc.report.sections.shots import build_mitigation_section, build_shots_section
from qtlc.report.statistics.differences import compute_difference
from qtlc.store import load_results
from qtlc.study.plan import plan_study
from qtlc.study.settings import RunSettings
from qtlc.study.task_graph import TaskGraph
from tests.study_helpers import run_spec_text

pytestmark = pytest.mark.usefixtures("working_directory")

DATA = "data d = digits(classes=[0, 1], train=6, validation=2, test=4)"
CIRCUIT = "qubits 2; encode angle(ry); weights w[2]; ry(w[0]) 0; crx(w[1]) 0, 1; measure Z(1), X(1)"
PLAIN = f"features pca(2); {CIRCUIT}; head linear"
DEVICE = "device=simulator(shots=50)"
MITIGATED = "device=simulator(shots=50, readout=0.02, mitigation=zne)"


def format_spec(model, statements):
    return f"{DATA}\nmodel m {{ {model} }}\nstudy s {{ seeds 1; start m; {statements} }}"


def plan_shots():
    plan = plan_study(TaskGraph(qtlc.load("spec.qtl").study("s"), RunSettings(SearchPaths(Path()))))
    return sum(sum(step.task_shots) for step in plan.step_shots)


def load_study_results():
    return load_results(next(Path().rglob("record.json")).parent)


@pytest.fixture
def drawn_shots(monkeypatch):
    """The shots that the simulator draws, with an entry for each call of its sampler."""
    counts = []
    sample_outputs = ShotEvaluator._sample_outputs

    def count_and_sample(self, probabilities_by_group, *arguments):
        row_count = np.prod(probabilities_by_group[0].shape[:-1])
        counts.append(row_count * len(self.groups) * self.circuit.num_copies * self.simulator.shots)
        return sample_outputs(self, probabilities_by_group, *arguments)

    monkeypatch.setattr(ShotEvaluator, "_sample_outputs", count_and_sample)
    return counts


@pytest.mark.parametrize(
    ("model", "training"),
    [
        (PLAIN, f"steps=3, batch=5, {DEVICE}"),
        (PLAIN, f"epochs=2, batch=5, {MITIGATED}"),
        (PLAIN, f"steps=3, gradient=spsa, {DEVICE}"),
        (PLAIN, f"steps=2, optimizer=cobyla, {DEVICE}"),
        (f"features pca(2); {CIRCUIT}; head svm", f"epochs=2, best=accuracy, {DEVICE}"),
        (
            f"features pca(2); parallel {{ branch {{ dense 2; {CIRCUIT} }}; branch {{ {CIRCUIT} }} }}; head linear",
            f"steps=1, {DEVICE}",
        ),
        ("features pca(2); qubits 2; encode angle(ry); measure Z(live); head logistic", DEVICE),
    ],
)
def test_plan_and_results_count_the_drawn_shots(drawn_shots, model, training):
    rows = run_spec_text(format_spec(model, f"train d, {training}; test d, {DEVICE}"))
    assert rows.total_shots[0] == sum(drawn_shots) == plan_shots()
    assert rows["shots: train d"][0] + rows["shots: test"][0] == rows.total_shots[0]


def test_kernel_shots_count_overlap_circuits():
    model = "features pca(2); qubits 2; encode angle(ry); measure state; head svm(kernel=fidelity)"
    rows = run_spec_text(format_spec(model, f"train d, steps=0, {DEVICE}; test d"))
    sample_count = load_study_results().rows[0].fits[0].history.sample_count
    assert rows.total_shots[0] == 50 * sample_count * (sample_count - 1) // 2 == plan_shots()


def test_frozen_angles_are_not_shifted():
    model = "features pca(2); qubits 2; encode angle(ry); layer a { apply ry, on=each }; layer b { apply rx, on=each }"
    spec = format_spec(f"{model}; measure Z(0); head svm", f"freeze a; train d, steps=1, batch=2, {DEVICE}; test d")
    rows = run_spec_text(spec)
    assert rows.total_shots[0] == 50 * (2 * (1 + 2 * 2) + load_study_results().rows[0].fits[0].history.sample_count)


@pytest.mark.parametrize("budget", ["", "steps=1000,", "epochs=1000,", "optimizer=cobyla,"])
def test_max_shots_ends_training_within_the_budget(drawn_shots, budget):
    rows = run_spec_text(format_spec(PLAIN, f"train d, {budget} max_shots=30_000, {DEVICE}; test d"))
    assert 15_000 < rows.total_shots[0] == sum(drawn_shots) <= 30_000
    history = load_study_results().rows[0].fits[0].history
    assert (history.budget, history.converged) == ("30,000 shots", None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"max_shots=100, {DEVICE}", "one step of this `train` takes .* shots, and `max_shots` is 100"),
        ("max_shots=100", "takes no shots"),
        ("gradient=adam", "`gradient` takes `spsa`"),
        ("gradient=spsa(0.2)", "without a learning rate"),
        ("gradient=spsa, optimizer=spsa", "reads no gradients"),
        ("gradient=spsa, optimizer=lbfgs", "cannot use SPSA"),
    ],
)
def test_invalid_training_is_rejected_before_any_shot(drawn_shots, arguments, message):
    with pytest.raises(qtlc.SpecError, match=message):
        run_spec_text(format_spec(PLAIN, f"train d, {arguments}; test d"))
    assert not drawn_shots


def test_spsa_estimates_feed_the_stated_optimizer():
    statements = """sweep method = [plain: spsa(0.05), descent: sgd(0.05), adam: adam(0.05)]
        if method == spsa(0.05) { train d, optimizer=method, steps=60 }
        else { train d, optimizer=method, gradient=spsa, steps=60 }
        test d"""
    plain, descent, adam = run_spec_text(format_spec(PLAIN, statements)).loss
    assert descent == pytest.approx(plain, abs=1e-5)
    assert adam != pytest.approx(plain, abs=1e-3)


def test_report_compares_mitigation_at_equal_shots():
    run_spec_text("""
        data d = fourier([1], train=40, test=40)
        model m { qubits 1; encode angle(ry); apply ry, on=each; measure Z(0); head linear }
        study s {
          seeds 4; sweep readout = [0, 0.15]; start m; train d, optimizer=adam(0.1), steps=100
          test d, device=simulator(shots=2000, readout=readout), name="raw"
          test d, device=simulator(shots=2000, readout=readout, mitigation=readout), name="corrected"
          test d, device=simulator(shots=1000, readout=readout, mitigation=zne), name="fewer shots"
        }""")
    runs = RunSet.from_results(load_study_results())
    conclusion, table, note = build_mitigation_section(runs).blocks
    assert isinstance(conclusion, Conclusion)
    assert (conclusion.question, conclusion.verdict) == ("Did mitigation help at equal shots?", "In some settings")
    assert [row[-1].text for row in table.rows] == ["inconclusive", "mitigated is better"]
    assert note.text.startswith("2 of 4 mitigated results are not compared")
    assert [row[-1].text for row in build_shots_section(runs).blocks[0].rows] == ["80,000", "80,000", "40,000"]


def test_mitigation_without_noise_or_shots_changes_no_metric():
    statements = 'train d, steps=5; test d; test d, device=simulator(mitigation=[readout, zne]), name="mitigated"'
    plain, mitigated = run_spec_text(format_spec(PLAIN, statements)).loss
    assert mitigated == pytest.approx(plain, rel=1e-5)


def test_shared_calibration_error_gives_no_excess_of_false_verdicts():
    """The cells are one deterministic model. Their circuits' stage indices differ, and so do their shots."""
    run_spec_text("""
        data d = fourier([1], sines=[0.5])
        model m(variant) { for i in 1..variant { scale 1 }; qubits 1; encode angle(ry); measure Z(0); head linear }
        study s {
          seeds 3; sweep variant = 1..14; start m(variant); train d
          test d, device=simulator(shots=1000, readout=0.1, mitigation=readout(calibration=0.02))
        }""")
    runs = RunSet.from_results(load_study_results())
    assert all(run.row.is_random for run in runs.members)
    pairs = combinations(runs.group_by_label("variant").values(), 2)
    p_values = [compute_difference(*pair, "variant", "rmse").p_value for pair in pairs]
    assert len(set(p_values)) == len(p_values)
    assert np.mean(np.array(p_values) < 0.05) <= 0.08


def test_device_note_and_shot_total_agree():
    Path("spec.qtl").write_text(
        format_spec(PLAIN, 'train d, gradient=spsa, max_shots=9000, device=device("heavy-hex", shots=50); test d')
    )
    plan = plan_study(TaskGraph(qtlc.load("spec.qtl").study("s"), RunSettings(SearchPaths(Path()))))
    assert 0 < plan_shots() <= 9000
    assert f"shots: {plan_shots():,} " in plan.notes[-1]
