"""Expressibility, entangling capability and effective dimension agree with independent values."""

from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.circuit_descriptors import (
    PUBLISHED_DESCRIPTORS,
    compute_exact_capability,
    measure_descriptors,
    measure_effective_dimensions,
)
from qtlc.evaluate.state_ensembles import compute_meyer_wallach
from tests.study_helpers import run_spec_text

STUDY_SPEC = """
data d = digits(classes=[0, 1], train=16, test=8)
model product { features pca(2); qubits 2; encode angle(ry); apply ry, on=each; measure Z(live); head linear }
model fitted { features pca(2); qubits 2; encode amplitude; apply ry, on=each; cx 0, 1; measure Z(live); head svm }
model classical { features pca(2); head linear }
study s {
  seeds 1
  sweep m = [product, fitted, classical]
  start m; train d, steps=1; test d
  report expressibility, entangling_capability, effective_dimension
}
"""


# In circuit 2 the mean squared Bloch vectors of the four qubits are 40/64, 22/64, 13/64 and 22/64.
@pytest.mark.parametrize(("circuit_number", "exact_capability"), [(1, 0), (2, 1 - 97 / 256), (9, 1)])
def test_exact_capability_matches_closed_form(circuit_number, exact_capability):
    assert compute_exact_capability(circuit_number) == pytest.approx(exact_capability, abs=1e-9)


@pytest.mark.parametrize("circuit_number", [1, 2, 3, 9, 15, 19])
def test_descriptors_match_published_expressibility_and_exact_capability(circuit_number):
    expected = (PUBLISHED_DESCRIPTORS[circuit_number].expressibility, compute_exact_capability(circuit_number))
    np.testing.assert_allclose(measure_descriptors(circuit_number), expected, atol=0.02)


def test_meyer_wallach_measure_of_product_ghz_and_w_states():
    states = np.zeros((3, 8), complex)
    states[0] = 8**-0.5
    states[1, [0, 7]] = 2**-0.5
    states[2, [1, 2, 4]] = 3**-0.5
    np.testing.assert_allclose(compute_meyer_wallach(states), [0, 1, 8 / 9], atol=1e-12)


def test_effective_dimension_matches_qiskit_machine_learning():
    expected = [7.568352, 7.920914, 8.158926]  # from `measure_qiskit_effective_dimensions`, with version 0.9.1
    np.testing.assert_allclose(measure_effective_dimensions(), expected, rtol=1e-4)


@pytest.mark.usefixtures("working_directory")
def test_report_tabulates_descriptors_and_explains_skipped_models():
    run_spec_text(STUDY_SPEC)
    tables = [path.read_text() for path in sorted(Path("runs/s/tables").glob("*.csv"))]
    _, capabilities = [pd.read_csv(StringIO(text), index_col="m") for text in tables if "Ansatz" in text]
    assert capabilities.loc["product", ["Ansatz", "With data"]].max() < 1e-5
    assert capabilities.loc["fitted", "Ansatz"] == pytest.approx(1 / 4, abs=0.02)  # the mean of sin²(a) cos²(b)
    (dimensions,) = [pd.read_csv(StringIO(text), index_col="m") for text in tables if "n = 10,000" in text]
    assert list(dimensions.index) == ["product", "classical"]
    assert "fitted, because its head is fitted by a solver" in Path("runs/s/report.html").read_text()
