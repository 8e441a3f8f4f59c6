"""Loading spec files, and instantiating their models."""

import json
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

from qtlc.diagnostics import SpecError
from qtlc.elaborate import load, loads

CIRCUITS = files("qtlc.specs") / "circuits.qtl"
REFERENCE = json.loads((Path(__file__).parents[1] / "fixtures/reference-values.json").read_text())


@pytest.fixture(scope="module")
def spec():
    return load(CIRCUITS)


@pytest.mark.parametrize("case", REFERENCE, ids=lambda case: case["model"])
def test_reference_circuits_have_the_expected_sizes(spec, case):
    circuit = spec.model(case["model"], **case["arguments"]).circuit
    sizes = len(case["weights"]), len(case["inputs"][0]), len(case["outputs"][0])
    assert (circuit.num_weights, circuit.num_inputs, circuit.num_outputs) == sizes


def test_python_arguments_and_expression_text_give_the_same_model(spec):
    assert spec.model("qcnn", n=np.int64(4), pooling="generalized") == spec.evaluate_model_expression(
        "qcnn(4, generalized)"
    )
    assert spec.evaluate_model_expression("qcnn") == spec.model("qcnn", n=8)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("qcn", {}, "did you mean `qcnn`"),
        ("qcnn", {"pool": None}, "did you mean `pooling`"),
        ("qcnn", {"pooling": "generalised"}, "did you mean `generalized`"),
        ("qcnn", {"n": 0}, "from 1 to 1,024"),
        ("qcnn", {"n": float("nan")}, "too large"),
        ("qcnn", {"n": 10**400}, "too large"),
        ("qcnn", {"n": range(10**30)}, "list items"),
        ("qcnn", {"n": object()}, "Python object cannot be converted"),
    ],
)
def test_invalid_model_request_always_raises_and_leaves_the_spec_usable(spec, name, arguments, message):
    for _ in range(2):
        with pytest.raises(SpecError, match=message):
            spec.model(name, **arguments)
    assert spec.model("qcnn", n=2).circuit.num_weights == 17


def test_overrides_replace_top_level_lets():
    text = 'let n = 2\nlet wide = 2 * n\nlet net = "a"\nmodel m { finetune net; dense wide }'
    stages = loads(text, {"n": "1 + 2", "net": r"C:\my nets"}).model("m").stages
    assert (stages[0].name, stages[1].width) == (r"C:\my nets", 6)
    with pytest.raises(SpecError, match="did you mean `wide`"):
        loads(text, {"wid": "1"})
    with pytest.raises(SpecError, match="--set n:1:4"):
        loads(text, {"n": "1 +"})


def test_use_imports_declarations_but_not_studies(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/base.qtl").write_text("let width = 2\nblock f(q) { x q }")
    (tmp_path / "lib/nets.qtl").write_text('use "base.qtl"\nmodel net { dense width }\nstudy broken { train digits }')
    (tmp_path / "main.qtl").write_text(
        'use "lib/nets.qtl"; use "lib\\base.qtl"\nmodel m { qubits 1; f 0; measure Z(0) }'
    )
    spec = load(tmp_path / "main.qtl", {"width": "5"})
    assert (spec.model_names, spec.study_names, spec.directory) == (("m", "net"), (), tmp_path)
    assert spec.model("net").stages[0].width == 5
    assert [gate.name for gate in spec.model("m").circuit.iter_gates()] == ["x"]


def test_error_in_an_imported_file_has_that_location(tmp_path):
    (tmp_path / "other.qtl").write_text("\nlet a = 2**3")
    with pytest.raises(SpecError, match=r"other\.qtl:2:10"):
        loads('use "other.qtl"', path=tmp_path / "main.qtl")


@pytest.mark.parametrize("newline", ["\r\n", "\r", " \t\n\n"])
def test_line_endings_and_whitespace_do_not_change_the_model(spec, tmp_path, newline):
    text = "\ufeff" + spec.text.replace("\n", newline).replace("  ", "\u00a0\t")
    (tmp_path / "saved.qtl").write_bytes(text.encode())
    assert load(tmp_path / "saved.qtl").model("qcnn") == loads(text).model("qcnn") == spec.model("qcnn")


def test_notebook_html_escapes_the_source_and_shows_warnings():
    html = loads("# <script>\nmodel m { qubits 1; measure X(0) }")._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html
    assert "1 model" in html
    assert "identically zero" in html


def test_check_imports_no_heavy_library():
    program = "import sys, qtlc.cli; print(qtlc.cli.main(['check', sys.argv[1]]), *sys.modules)"
    result = subprocess.run([sys.executable, "-c", program, str(CIRCUITS)], capture_output=True, text=True, check=True)
    summary, module_names = result.stdout.splitlines()
    assert summary.endswith("4 models; no errors, no warnings")
    assert module_names.startswith("0 ")
    assert not {"torch", "numba", "sklearn", "scipy", "pandas", "matplotlib", "qiskit"} & set(module_names.split())
