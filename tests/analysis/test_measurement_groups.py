"""Grouping of observables and estimation of outputs from counts."""

from itertools import combinations, product

import numpy as np
import pytest
import torch
from hypothesis import given, settings

from qtlc.analysis.measurement_groups import (
    OutcomeCounts,
    estimate_outputs_from_counts,
    group_observables,
    list_outcomes,
)
from qtlc.engine import NativeCircuit
from qtlc.ir.observables import PauliWord, Probabilities
from tests.strategies import generate_cases


@settings(max_examples=20)
@given(generate_cases(max_qubits=4, fixed=False))
def test_exact_frequencies_reproduce_exact_outputs(case):
    def compute_outputs(circuit):
        return NativeCircuit(circuit, dtype=torch.float64)(
            torch.tensor(case.weights), torch.tensor(case.inputs)
        ).numpy()

    observables = case.circuit.observables
    groups = group_observables(observables)
    group_counts = [
        OutcomeCounts(
            list_outcomes(len(group.qubits)), 500 * compute_outputs(group.build_measurement_circuit(case.circuit))
        )
        for group in groups
    ]
    np.testing.assert_allclose(
        estimate_outputs_from_counts(observables, groups, group_counts), compute_outputs(case.circuit), atol=1e-9
    )


@pytest.mark.parametrize(
    ("observables", "expected_group_count"),
    [
        ([PauliWord((q,), letter) for q in range(8) for letter in "XYZ"], 3),
        ([PauliWord((0, 1), "".join(letters)) for letters in product("XYZ", repeat=2)], 9),
        ([PauliWord(pair, "ZZ") for pair in combinations(range(5), 2)] + [Probabilities((4, 0))], 1),
        ([PauliWord((0, 1), "XX"), PauliWord((0, 1), "ZZ")], 2),  # they commute, but not qubit by qubit
        ([PauliWord((), "")], 0),
    ],
)
def test_qubitwise_commuting_observables_share_a_group(observables, expected_group_count):
    assert len(group_observables(observables)) == expected_group_count


def test_counts_yield_parities_and_marginals_in_observable_order():
    observables = [PauliWord((1, 5), "ZZ"), PauliWord((), ""), Probabilities((5, 1))]
    outcome_counts = OutcomeCounts(np.array([[0, 1], [1, 1]]), np.array([3, 1]))
    outputs = estimate_outputs_from_counts(observables, group_observables(observables), [outcome_counts])
    assert outputs.tolist() == [-0.5, 1, 0, 0, 0.75, 0.25]
