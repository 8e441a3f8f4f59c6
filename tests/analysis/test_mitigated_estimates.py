"""Mitigated estimates from counts, against Mitiq's on the same counts."""

import json

import numpy as np
import pytest

from qtlc import UserError
from qtlc.analysis.measurement_groups import OutcomeCounts, group_observables, list_outcomes
from qtlc.analysis.mitigation import estimate_mitigated_outputs, estimate_readout_inverses
from qtlc.ir.mitigation import normalize_mitigation, plan_mitigation
from qtlc.ir.observables import PauliWord, Probabilities, WeightedSum
from tests.analysis.mitiq_reference import REFERENCE_PATH

REFERENCE = json.loads(REFERENCE_PATH.read_text())
QUBITS = (1, 4, 6)
OUTCOMES = list_outcomes(len(QUBITS))


@pytest.mark.parametrize("extrapolation", REFERENCE["distributions"])
def test_estimates_match_mitiq(extrapolation):
    words = (PauliWord((4,), "Z"), PauliWord(QUBITS, "ZZZ"))
    observables = (Probabilities(QUBITS), Probabilities((6, 1)), *words, WeightedSum((2.0, -0.5), words))
    calibration = [OutcomeCounts(OUTCOMES, np.array(counts)) for counts in REFERENCE["calibration_counts"]]
    actual = estimate_mitigated_outputs(
        observables,
        group_observables(observables),
        [[OutcomeCounts(OUTCOMES, np.array(counts))] for counts in REFERENCE["counts"]],
        plan_mitigation(normalize_mitigation(["readout", extrapolation]), 8000),
        estimate_readout_inverses(QUBITS, *calibration),
    )

    distribution = np.array(REFERENCE["distributions"][extrapolation])
    signs = 1 - 2 * OUTCOMES.astype(int)
    word_values = np.array([distribution @ signs[:, 1], distribution @ signs.prod(axis=1)])
    marginal = distribution.reshape(2, 2, 2).sum(axis=1).T.ravel()
    np.testing.assert_allclose(actual, [*distribution, *marginal, *word_values, word_values @ [2, -0.5]], atol=1e-12)


def test_singular_calibration_names_the_qubit():
    zeros_counts = OutcomeCounts(np.array([[0, 1]]), np.array([50]))
    ones_counts = OutcomeCounts(np.array([[1, 1]]), np.array([50]))
    with pytest.raises(UserError, match="qubit 7 is singular"):
        estimate_readout_inverses((3, 7), zeros_counts, ones_counts)
