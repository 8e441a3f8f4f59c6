"""The checks of a `truncated` simulation that do not rely only on comparison with the next window."""

from dataclasses import replace

import numpy as np
import pytest

import qtlc
from qtlc.backends.truncation_reference import get_correlation_span
from qtlc.ir.devices import Simulator
from qtlc.report.statistics.truncation import explain_unbounded_error
from qtlc.store import Evaluation, load_results
from qtlc.store.outcomes import TruncationEstimate

# `scramble` followed by its adjoint is the identity, so every depth is the same model.
ECHO = """
acknowledge unread_inputs
part scramble(depth) { apply cx, on=pairs; for i in 1..depth { apply iswap, on=brick(closed=false) } }
model echo(depth) {
  qubits 66; encode angle(ry); scramble(depth); adjoint { scramble(depth) }; measure Z(33); head ridge(penalty=0.001)
}
study depths {
  sweep depth = [0, 4]
  seeds 1
  let rows = arrays("rows.npz", value=true)
  start echo(depth)
  train rows, device=truncated(3)
  test rows, device=truncated(3), name="truncated"
  test rows, name="exact"
}
"""


def test_truncation_error_is_measured_against_the_exact_light_cone(tmp_path):
    rng = np.random.default_rng(0)
    features = rng.uniform(0, np.pi, size=(100, 66))
    np.savez(tmp_path / "rows.npz", X=features, y=np.cos(features[:, 33]) + 0.05 * rng.normal(size=100))
    (tmp_path / "spec.qtl").write_text(ECHO)
    directory = qtlc.run(tmp_path / "spec.qtl", tmp_path / "runs", jobs=1, progress=False).folders["depths"]
    evaluations = [row.evaluation for row in load_results(directory).rows]
    shallow = [evaluation for evaluation in evaluations if evaluation.truncation.change_rms <= 0.1]
    deep = [evaluation for evaluation in evaluations if evaluation.truncation.change_rms > 0.1]
    assert [explain_unbounded_error(evaluation) for evaluation in shallow] == [None, None]
    assert len(deep) == 2 and all("is wrong by" in explain_unbounded_error(evaluation) for evaluation in deep)
    assert {evaluation.truncation.reference_window for evaluation in evaluations} == {None}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("conv su4", 0),
        ("for i in 1..6 { conv su4; pool zx }", 5),
        ("for i in 1..5 { conv so4 }", 18),
    ],
)
def test_correlation_span_follows_the_wiring(body, expected):
    circuit = qtlc.loads(f"model m {{ qubits 64; encode angle(ry); {body}; measure Z(live) }}").model("m").circuit
    assert get_correlation_span(circuit, Simulator(window=2)) == expected


SMALL_ERROR = TruncationEstimate(4, 5, 32, 1e-3, 1e-5, 0, {"accuracy": 0.0}, max_output_error=0.02, correlation_span=5)
UNRECORDED_FIELDS = {"max_output_error": None, "correlation_span": None}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, None),
        ({"correlation_span": 0, "signal_rms": 0.0, "change_rms": 0.0}, None),
        ({"correlation_span": 12, "reference_window": None}, None),
        ({"correlation_span": 6, "change_rms": 0.0}, "ends of 6 or more"),
        ({"signal_rms": 0.0, "change_rms": 0.0}, "constant at both windows"),
        ({"max_output_error": 0.6}, "wrong by 60%"),
        ({"max_output_error": 0.0, "signal_rms": 2e-6, "change_rms": 8e-7}, "wrong by 40%"),
        (UNRECORDED_FIELDS, "run the study again"),
        (UNRECORDED_FIELDS | {"reference_window": None}, None),
        (UNRECORDED_FIELDS | {"reference_window": None, "change_rms": 5e-4}, "wrong by 50%"),
    ],
)
def test_reason_for_withholding_a_verdict(changes, expected):
    stored = {
        name: value
        for name, value in replace(SMALL_ERROR, **changes).to_json().items()
        if name not in UNRECORDED_FIELDS or value is not None
    }
    reason = explain_unbounded_error(Evaluation({}, [], [], diagnostics={"truncation": stored}))
    assert reason is None if expected is None else expected in reason
    assert explain_unbounded_error(Evaluation({}, [], [])) is None
