"""Studies on ground states: planning, workers, leakage, shadow controls, phase diagrams and deployment."""

import pickle
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure as MatplotlibFigure

import qtlc
from benchmarks.calibration import run_study
from benchmarks.ground_states import run_null_study
from qtlc.api.request import make_request
from qtlc.api.studies import plan_studies
from qtlc.components.features.shadows import Shadows
from qtlc.data.spin import dmrg_solver
from qtlc.diagnostics import UserError
from qtlc.export.standalone_module import generate_standalone_module
from qtlc.ir.steps import Start, Train
from qtlc.report.runs import RunSet
from qtlc.report.sections.outline import build_report_section
from qtlc.store import load_results
from qtlc.store.checkpoint import load_checkpoint
from qtlc.study.execution import ground_state_solving
from qtlc.study.execution.pool import WorkerLostError
from qtlc.study.execution.scheduler import WorkerOptions
from qtlc.study.observer import ProgressObserver
from qtlc.study.runner import StudyRunner
from tests.data.spin.hamiltonians import read_dataset
from tests.study_helpers import run_spec_text
from tests.targets.routes import execute_source

pytestmark = pytest.mark.usefixtures("working_directory")

PROBE = "model probe(copies=none) { features shadows(copies, 3, average=true), standardize; head linear }"
PLANE = "ground_states(cluster_ising, n=5, h1=[0.1, 0.2, 1.8, 1.9], holdout=[h1: [0, 0.3, 2], h2: [-0.05, 0.05]])"


def write_spec(data, steps="start probe; train d; test d"):
    Path("spec.qtl").write_text(f"{PROBE}\ndata d = {data}\nstudy s {{ seeds 1; {steps} }}")
    return Path("spec.qtl").absolute()


def draw_phase_diagram(results):
    """Return the matplotlib axes of the first panel of the first report of `results`."""
    axes = MatplotlibFigure().add_subplot()
    build_report_section(RunSet.from_results(results), results.reports[0]).blocks[0].panels[0].draw(axes)
    return axes


def test_plan_counts_the_missing_states_and_solves_none(cache_directory):
    request = make_request(write_spec(PLANE))
    assert "10 ground states to compute and cache: 10 exactly and 0 by DMRG" in plan_studies(request)[0].notes
    assert not list(cache_directory.glob("ground_states/*"))
    run_study(Path("spec.qtl"))
    assert not plan_studies(request)[0].notes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("n=40, bond_dimension=256", "core-hours, and the limit is 2;"), ("n=17", r"need TeNPy: .*qtlc\[dmrg\]")],
)
def test_plan_refuses_what_cannot_be_solved(arguments, message, monkeypatch):
    monkeypatch.setattr(dmrg_solver, "find_spec", lambda name: None if "TeNPy" in message else name)
    monkeypatch.setattr("qtlc.study.ground_states._MAX_CORE_HOURS", 2)
    with pytest.raises(UserError, match=message):
        plan_studies(make_request(write_spec(f"ground_states(xxz, delta=linspace(-2, 2, 30), {arguments})")))


class UnreliablePool:
    """Two workers in this process, which receive pickled calls. The first call is lost."""

    def __init__(self, worker_count):
        self.call_count = 0

    def list_workers(self):
        return ["first", "second"]

    def submit_call(self, worker, function):
        future = Future()
        self.call_count += 1
        if self.call_count == 1:
            future.set_exception(WorkerLostError("exit code -9"))
        else:
            future.set_result(pickle.loads(pickle.dumps(function))())
        return future

    def close(self):
        assert self.call_count == 11


def test_workers_fill_the_cache_although_one_is_lost(cache_directory, monkeypatch):
    monkeypatch.setattr(ground_state_solving, "ProcessPool", UnreliablePool)
    qtlc.run(write_spec(PLANE), jobs=2, progress=False)
    assert len(list(cache_directory.glob("ground_states/*"))) == 10
    for problem in read_dataset(PLANE).raw.store.problems:
        np.testing.assert_array_equal(problem.load_sample(), problem.compute_sample())


def test_unconverged_state_stops_the_study_and_is_named():
    with pytest.raises(UserError, match=r"xxz\(n=8, delta=[\d.]+\): DMRG did not converge"):
        run_study(write_spec("ground_states(xxz, n=8, delta=[0, 0.5, 2, 3], solver=dmrg, bond_dimension=2)"))


def test_testing_on_states_of_another_declarations_training_is_refused():
    other = "ground_states(cluster_ising, n=5, h1=[0.5, 1.5], holdout=[h1: [0.2, 1.7]], solver=dmrg)"
    with pytest.raises(UserError, match="would be trained on 1 test sample"):
        run_study(write_spec(PLANE, f"start probe; train d; test {other}"))


def test_phase_diagram_shows_each_test_state_at_its_couplings():
    run_study(write_spec(PLANE, "start probe; train d; test d; report phase_diagram(h1, h2)"))
    axes = draw_phase_diagram(load_results(Path("s")))
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("h1", "h2")
    topological, trivial = (line.get_xydata().tolist() for line in axes.lines)
    assert topological == [[0, -0.05], [0, 0.05], [0.3, -0.05], [0.3, 0.05]]
    assert trivial == [[2, -0.05], [2, 0.05]]
    colors = axes.collections[0].get_array()
    assert (colors[..., 2] > colors[..., 0]).tolist() == [[True, True, False]] * 2  # blue is the first class


def test_phase_diagram_of_a_regression_pools_the_folds():
    data = "ground_states(transverse_ising, n=3, h=linspace(0.5, 1.5, 12), target=h)"
    axes = draw_phase_diagram(
        run_study(write_spec(data, "folds 3; start probe; train d; test d; report phase_diagram(h)"))
    )
    fields, predictions = axes.collections[0].get_offsets().T
    np.testing.assert_allclose(fields, np.linspace(0.5, 1.5, 12))
    np.testing.assert_allclose(predictions, fields, atol=0.15)


@pytest.mark.parametrize(("data", "message"), [(PLANE, "no parameter `h3`"), ("ising(3)", "no parameter `h1`")])
def test_phase_diagram_over_an_unknown_parameter_is_rejected(data, message):
    with pytest.raises(UserError, match=message):
        qtlc.load(write_spec(data, "start probe; train d; test d; report phase_diagram(h1, h3)"))


def test_shadow_controls_get_the_copies_that_the_model_measures_and_each_of_its_training_sets():
    study = qtlc.loads("""
        data chain(n) = ground_states(cluster_ising, n=n, h1=linspace(0, 2, 8))
        model m(n) { qubits n; encode state; layer tied { conv su4 }; measure bloch(1); head linear }
        study s {
          start m(4); train chain(4); start m(20), keep=[tied]; train chain(20)
          test chain(20), name="exact"; test chain(20), device=simulator(shots=50), name="sampled"
          controls [shadows, pretrained_shadows]
        }""").study("s")
    for cell, qubit_count in zip(study.cells[1:], (20, 4), strict=True):
        steps = cell.candidates[-1].steps
        features = [step.model.features for step in steps if isinstance(step, Start)]
        assert features == [(Shadows(copies, 3, qubit_count == 4),) for copies in (None, 150)]
        assert {step.data.source.grid.qubit_count for step in steps if isinstance(step, Train)} == {qubit_count}


def test_shadow_control_can_train_on_exact_features_and_is_tested_on_sampled_ones():
    model = "model m { qubits 5; encode state; measure Z(0); head linear }"
    steps = "start m; train d; test d, device=simulator(shots=90); controls [shadows]"
    study = qtlc.loads(f"{model}\ndata d = {PLANE}\nstudy s {{ seeds 1; {steps} }}").study("s")
    candidate = study.cells[1].candidates[0]
    assert dict(candidate.values)["shadow_training"] == "exact"
    assert [step.model.features[0].copies for step in candidate.steps if isinstance(step, Start)] == [None, 90]
    control = replace(study, cells=(replace(study.cells[1], candidates=(candidate,)),), reports=())
    request = make_request(write_spec(PLANE))
    Path("control").mkdir()
    results = StudyRunner(control, request.settings, Path("control")).run(
        WorkerOptions(1), request.provenance, ProgressObserver()
    )
    heads = [load_checkpoint(path).get_arrays("head") for path in Path("control/checkpoints").glob("*.safetensors")]
    assert len(heads) == 2 and heads[0]
    np.testing.assert_equal(*heads)
    assert results.rows[0].metrics["accuracy"] == 1


def test_each_seed_measures_new_copies():
    rows = run_spec_text(f"{PROBE}\ndata d = {PLANE}\nstudy s {{ seeds 2; start probe(30); train d; test d }}")
    assert rows.loss[0] != rows.loss[1]


def test_reflecting_and_rescaling_the_hamiltonian_changes_no_result():
    def measure_loss(site, scale):
        declaration = f"""hamiltonian ramp(h) {{
          for i in 0..2 {{ term -{scale}, "ZZ", i }}
          for i in 0..3 {{ term -{scale} * h * (1 + i / 4), "X", {site} }}
          label h < 0.7
        }}"""
        data = "ground_states(ramp, h=linspace(0.1, 1.3, 7), holdout=[h: [0.4, 0.6, 1]])"
        model = "model m { features shadows(none, average=true); head linear }"
        return run_spec_text(f"{declaration}\n{model}\nstudy s {{ start m; train {data}; test {data} }}").loss[0]

    assert measure_loss("i", 1) == pytest.approx(measure_loss("3 - i", 1e6), rel=1e-5)


def test_equally_good_shadow_models_get_no_winner():
    outcomes = [run_null_study(index) for index in range(2)]
    assert outcomes == ["inconclusive"] * 2


def test_shadow_model_predicts_alike_as_a_checkpoint_an_export_and_an_estimator():
    rows = run_spec_text(f"{PROBE}\ndata d = {PLANE}\nstudy s {{ start probe(100); train d; test d }}")
    dataset = read_dataset(PLANE)
    states = dataset.raw.store.read_samples(np.arange(10))
    expected = qtlc.load_model(rows.checkpoint[0]).predict_proba(states)
    module = execute_source(generate_standalone_module(load_checkpoint(rows.checkpoint[0]), "qiskit"))
    np.testing.assert_allclose(module["predict_proba"](states), expected, atol=1e-4)
    classifier = qtlc.Classifier(qtlc.load("spec.qtl").model("probe")).fit(states[:4], dataset.labels[:4])
    np.testing.assert_array_equal(classifier.predict(states), dataset.labels)
