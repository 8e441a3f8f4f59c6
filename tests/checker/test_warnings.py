"""Each of the checker's warnings, on specs that should and should not trigger it."""

from importlib.resources import files

import pytest

from qtlc.checker.budgets import count_weights
from qtlc.cli import main
from qtlc.elaborate import load, loads

SPECS = files("qtlc.specs")


def list_warnings(text):
    """Return the code, the source text and the message of each warning about the spec `text`."""
    return [(warning.code, warning.span.text, warning.message) for warning in loads(text).warnings()]


def list_warning_codes(text):
    return [code for code, _, _ in list_warnings(text)]


def make_model_source(*lines):
    return "model m {\n" + "\n".join(lines) + "\n}\n"


@pytest.mark.parametrize("name", ["quickstart", "circuits"])
def test_valid_shipped_spec_has_no_warnings(name):
    assert load(SPECS / f"{name}.qtl").warnings() == ()


def test_the_post_variational_circuit_has_72_zero_outputs():
    measure = "measure paulis(3, adjacent=true, distinct=true)"
    text = make_model_source("qubits 8", "encode angle(ry)", "apply cz, on=ring", measure)
    assert list_warnings(text) == [("zero_outputs", measure, "72 of 102 outputs are identically zero")]


def test_duplicate_outputs_are_reported():
    [(code, _, message)] = list_warnings(make_model_source("qubits 2", "ry(input[0]) 0", "cx 0, 1", "measure Z(live)"))
    assert (code, message[:14]) == ("duplicate_outputs", "1 of 2 outputs")


def test_the_last_pooling_gets_no_gradient_under_compress_alone():
    lines = ["qubits 8", "encode angle", "for i in 1..3 { layer stage { conv su4; pool zx } }", "measure bloch(live)"]
    message = "2 of the circuit's 51 weights, in stage[2], can get no gradient"
    assert list_warnings(make_model_source(*lines, "loss compress(discarded)", "head svm")) == [
        ("dead_weights", "pool zx", message)
    ]
    assert list_warnings(make_model_source(*lines, "head svm")) == []


def test_dead_weights_are_reported_for_whole_gates_or_unused_weights():
    start = ["qubits 2", "encode angle"]
    assert list_warnings(make_model_source(*start, "apply rz", "measure Z(live)"))[0][:2] == (
        "dead_weights",
        "apply rz",
    )
    assert list_warnings(make_model_source(*start, "weights spare[3]", "measure Z(live)"))[0][:2] == (
        "dead_weights",
        "weights spare[3]",
    )
    assert list_warnings(make_model_source(*start, "conv su4", "measure Z(live)")) == []


def test_inputs_outside_every_light_cone_are_reported():
    text = make_model_source("qubits 4", "encode angle", "apply cx, on=pairs", "measure Z(1)")
    assert list_warnings(text) == [("unread_inputs", "qubits 4", "2 of 4 inputs are outside every output's light cone")]
    assert list_warning_codes(make_model_source("dense 1", "qubits 1", "apply ry", "measure Z(0)")) == ["unread_inputs"]
    assert list_warning_codes(make_model_source("qubits 1", "apply ry", "measure Z(0)", "head linear")) == [
        "unread_inputs"
    ]


@pytest.mark.parametrize(
    ("preceding_stages", "gates", "expected_location"),
    [
        ("features minmax(0, pi)", "encode angle", None),
        ("features minmax(0, 6.2)", "encode angle", None),
        ("features minmax(0, 2 * pi)", "encode angle", "minmax(0, 2 * pi)"),
        ("dense 1, tanh; scale pi / 2", "encode angle", None),
        ("dense 1, tanh; scale -4", "encode angle", "scale -4"),
        ("features minmax(0, 9); dense 1", "encode angle", None),
        ("features minmax(0, pi)", "ry(3 * input[0]) 0", "ry(3 * input[0]) 0"),
        ("features minmax(0, pi)", "ry(input[0]) 0; rx(3 * input[0]) 0", None),
        ("features minmax(0, 9)", "weights w; ry(w * input[0]) 0", None),
        ("features minmax(0, 9)", "ry(atan(input[0])) 0", None),
    ],
)
def test_range_that_wraps_an_angle_is_reported(preceding_stages, gates, expected_location):
    warnings = [
        warning[:2] for warning in list_warnings(make_model_source(preceding_stages, "qubits 1", gates, "measure Z(0)"))
    ]
    assert warnings == ([("wrapped_angle", expected_location)] if expected_location else [])


MODELS_SOURCE = """
model small(k=2) { features pca(4); dense k; head logistic }
model other(k=2) { features pca(4); dense k, tanh; head logistic }
"""


def make_study_source(sweep, report="compare(net)", data="digits(classes=[0, 1])", extra_statements=""):
    return f"{MODELS_SOURCE}study s {{ {extra_statements}; sweep net = {sweep}; start net; train {data}; test {data}; report {report} }}"


def test_selection_on_test_data_is_reported():
    report = "table(where=positive_transfer(net, scratch=small))"
    assert list_warning_codes(make_study_source("[small, other]", report=report)) == ["test_selection"]
    assert list_warning_codes(make_study_source("[small, other]", report="table(best=net)")) == []
    assert list_warning_codes(make_study_source("[small, other]", report=report, data="digits(validation=50)")) == []


def test_unequal_budgets_are_reported():
    assert list_warnings(make_study_source("[small, other(100)]")) == [
        ("unequal_budgets", "compare(net)", "this compares `other`, with 601 weights, and `small`, with 13")
    ]
    assert list_warning_codes(make_study_source("[small, other(3)]")) == []
    assert list_warning_codes(make_study_source("[small(2), small(100)]")) == []
    pairs = (
        "study s { sweep run = [a: [small, 10], b: [other, 500]]; start run[0]; %s; test digits; report compare(run) }"
    )
    for training, unit in [("digits, epochs=run[1]", "500 epochs"), ("digits(train=run[1])", "500 training samples")]:
        assert unit in list_warnings(MODELS_SOURCE + pairs % f"train {training}")[0][2]


def test_weights_are_counted_as_the_low_data_paper_counts_them():
    spec = load(SPECS / "low_data.qtl")
    data = spec.study("low_data").cells[0].steps[-1].data
    arguments = [(3, [4, 2], 8), (4, [8, 4, 2], 16), (3, [100, 100], 16), (4, [100, 100, 100], 16)]
    models = [spec.model("ccnn", depth=depth, widths=widths, inputs=inputs) for depth, widths, inputs in arguments]
    assert [count_weights(model, data) for model in models] == [49, 185, 11_901, 22_001]
    assert {warning.code for warning in spec.warnings()} == {"dead_weights", "test_selection", "unequal_budgets"}


def test_acknowledge_applies_only_to_its_declaration():
    lines = ["features pca(1)", "qubits 1", "encode angle", "measure bloch(0)", "head linear"]
    flawed = make_model_source(*lines)
    acknowledged = make_model_source(*lines, "acknowledge zero_outputs")
    assert list_warning_codes(acknowledged) == list_warning_codes(flawed + "acknowledge zero_outputs") == []
    assert (
        list_warning_codes(flawed + "acknowledge dead_weights")
        == list_warning_codes(acknowledged + flawed.replace(" m ", " n "))
        == ["zero_outputs"]
    )
    study_source = "study a { acknowledge zero_outputs; start m; test digits }\n"
    assert list_warning_codes(flawed + study_source) == []
    assert list_warning_codes(flawed + study_source + "study b { start m; test digits }") == ["zero_outputs"]
    assert (
        list_warning_codes(make_study_source("[small, other(100)]", extra_statements="acknowledge unequal_budgets"))
        == []
    )


def test_controls_and_unused_defaults_are_not_checked():
    text = (SPECS / "quickstart.qtl").read_text(encoding="utf-8").replace("seeds 5", "controls")
    assert list_warning_codes(text) == []
    unused = "model m(sets=bloch) { dense 1; qubits 1; encode angle; measure sets(0); head linear }"
    assert list_warning_codes(unused + "\nstudy s { start m(Z); test digits }") == []


def test_circuit_that_is_too_large_is_reported_as_unchecked():
    assert list_warning_codes(make_model_source("qubits 200", "fixed shifts { apply ry }", "measure Z(live)")) == [
        "unchecked"
    ]


def test_check_prints_warnings_and_succeeds(tmp_path, capsys):
    (tmp_path / "a.qtl").write_text(
        "let n = 1\n" + make_model_source("qubits n", "encode angle", "measure bloch(live)")
    )
    assert main(["check", str(tmp_path / "a.qtl"), "--set", "n=2"]) == 0
    out, err = capsys.readouterr()
    assert out.endswith("no errors, 1 warning\n")
    assert "a.qtl:5:1: warning[zero_outputs]: 2 of 6 outputs are identically zero" in err


REFIT_TEMPLATE = """data a = digits(classes=[0, 1]); data b = digits(classes=[2, 3])
model m(k=4, on=none) { features pca(k, on=on); layer one { dense 3 }; head logistic }
model other { features autoencoder(4); layer one { dense 3 }; head logistic }
study s { %s; test b }"""


@pytest.mark.parametrize(
    ("steps", "expected_location"),
    [
        ("start m; train a; freeze one; reinit features; train b", "reinit features"),
        ("start m; train a; reinit features; freeze all; train b", "reinit features"),
        ("start m; train a; start other, keep=one; freeze one; train b", "start other, keep=one"),
        ("start m; train a; freeze one; train b", None),
        ("start m; train a; reinit features; train b", None),
        ("start m; train a; reinit features; train b; freeze one; train b", None),
        ("start m; train b; freeze one; reinit features; train b", None),
        ("start m; freeze one; train a; reinit features; train b", None),
        ("start m; train a; freeze one; reinit features, one; train b", None),
        ("start m(on=digits); train a; freeze one; reinit features; train b", None),
        ("start m; train a; start m, keep=one; freeze one; train b", None),
    ],
)
def test_features_refitted_before_frozen_layers_are_reported(steps, expected_location):
    warnings = [(code, location) for code, location, _ in list_warnings(REFIT_TEMPLATE % steps)]
    assert warnings == ([("refitted_features", expected_location)] if expected_location else [])


@pytest.mark.parametrize("report", ["table(rows=size)", "drop(size, large=200, small=20)", "compare(size)"])
def test_sizes_compared_at_equal_epochs_are_reported(report):
    text = f"""model m {{ head logistic }}
    study s {{ sweep size = [200, 20]; start m; train digits(train=size), batch=10, %s; test digits; report {report} }}"""
    [(code, _, message)] = list_warnings(text % "epochs=3")
    assert code == "equal_epochs" and "200 samples get 60 steps and 20 get 6" in message
    assert not list_warning_codes(text % "steps=60") and not list_warning_codes(text % "epochs=600 // size")


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("start probe; train digits, optimizer=adam(0.1)", ["unused_optimizer"]),
        ("start network; freeze all; train digits, batch=8", ["unused_optimizer"]),
        ("start probe; train digits", []),
        ("start probe; train digits, optimizer=adam(0.1), steps=5", []),
        ("sweep net = [probe, network]; start net; train digits, optimizer=adam(0.1)", []),
    ],
)
def test_optimizer_settings_for_a_solved_head_are_reported(steps, expected):
    models = "model probe { head linear }\nmodel network { dense 4; head linear }"
    assert list_warning_codes(f"{models}\nstudy s {{ {steps} }}") == expected
