"""Every target agrees with the native engine on random specs that cover the circuit language."""

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings

from qtlc.engine import NativeCircuit
from qtlc.targets import dialects, python_source
from tests.strategies import generate_cases
from tests.targets.routes import ROUTES, SDKS, create_sdk_evaluator, run_native


def assert_routes_agree(case):
    expected = run_native(case)[0]
    for route, target in ROUTES:
        actual = route(case, target)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-9, err_msg=f"{route.__name__}: {target}")


@settings(max_examples=30)
@given(generate_cases(batch=1))
def test_objects_source_and_qasm_match_native_engine(case):
    assert_routes_agree(case)


def compute_outputs_and_gradients(evaluate, case):
    weights, inputs = (torch.tensor(array, requires_grad=True) for array in (case.weights, case.inputs))
    outputs = evaluate(weights, inputs)
    grad_outputs = torch.tensor(np.random.default_rng(0).normal(size=outputs.shape))
    return outputs.detach(), *torch.autograd.grad(outputs, (weights, inputs), grad_outputs, materialize_grads=True)


@settings(max_examples=30)
@given(generate_cases(batch=3))
def test_outputs_and_gradients_match_across_backends(case):
    expected = compute_outputs_and_gradients(NativeCircuit(case.circuit, dtype=torch.float64), case)
    for sdk in SDKS:
        actual = compute_outputs_and_gradients(create_sdk_evaluator(case.circuit, sdk, torch.float64), case)
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-9, msg=lambda text, sdk=sdk: f"{sdk}: {text}")


def reverse_bit_order(monkeypatch):
    format_observable = dialects.QiskitDialect.format_observable

    def format_in_reverse_order(self, observable, num_qubits):
        opening, _, rest = format_observable(self, observable, num_qubits).partition('"')
        return f'{opening}"{rest[:-2][::-1]}")' if rest else opening

    monkeypatch.setattr(dialects.QiskitDialect, "format_observable", format_in_reverse_order)


def skip_half_turn_conversion(monkeypatch):
    monkeypatch.setattr(dialects.PytketDialect, "convert_angle", lambda self, angle: angle)


def bind_alphabetically(monkeypatch):
    render = python_source.render_template
    positional_arguments = "(list(values.values())[: qc.num_parameters])"
    monkeypatch.setattr(
        python_source,
        "render_template",
        lambda *arguments, **options: render(*arguments, **options).replace(
            "(values, strict=False)", positional_arguments
        ),
    )


@pytest.mark.parametrize(
    ("inject_fault", "failing_route"),
    [
        (reverse_bit_order, "qiskit"),
        (skip_half_turn_conversion, "pytket"),
        (bind_alphabetically, "symbolic_objects: qiskit"),
    ],
)
def test_property_detects_injected_fault(monkeypatch, inject_fault, failing_route):
    inject_fault(monkeypatch)
    search = settings(max_examples=60, phases=[Phase.generate], report_multiple_bugs=False)
    with pytest.raises(AssertionError, match=failing_route):
        search(given(generate_cases(batch=1))(assert_routes_agree))()
