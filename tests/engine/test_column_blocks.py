"""Transfers in transposed blocks give the results of scalar transfers, and kernels restore the floating-point mode."""

import numpy as np
import pytest

from qtlc.engine import ArrayCircuit
from qtlc.engine.cpu.codegen.column_blocks import find_column_blocks
from qtlc.engine.cpu.instructions import UNUSED_COLUMN
from tests.model_helpers import parse_model

COLUMNS = {
    "consecutive": np.arange(3, 40),
    "alternate": np.arange(0, 64, 2),
    "repeated": np.arange(64) // 4 + 5,
    "sparse": np.arange(20) * 9,
    "narrow": np.arange(32) % 6,
}


@pytest.mark.parametrize(("name", "has_blocks"), list(zip(COLUMNS, [True, True, True, False, False], strict=True)))
def test_blocks_hold_each_covered_transfer_once_and_stay_in_bounds(name, has_blocks):
    rng = np.random.default_rng(0)
    columns = rng.permutation(COLUMNS[name])
    offsets = rng.permutation(len(columns))
    factors = rng.normal(size=len(columns))
    entries, block_factors, is_covered = find_column_blocks(columns, offsets, factors, 8)
    assert is_covered.any() == has_blocks
    assert ((entries[:, 0] >= columns.min()) & (entries[:, 0] + 7 <= columns.max())).all()
    blocks, lanes = np.nonzero(entries[:, 1:] != UNUSED_COLUMN)
    actual = zip(entries[blocks, 0] + lanes, entries[blocks, 1 + lanes], block_factors[blocks, lanes], strict=True)
    assert sorted(actual) == sorted(zip(columns[is_covered], offsets[is_covered], factors[is_covered], strict=True))


@pytest.mark.parametrize("lowering", ["state", "rotations"])
@pytest.mark.parametrize("ending", ["measure probs(live)", "measure state", "apply rz; measure state"])
def test_a_partial_tile_matches_single_samples(lowering, ending):
    circuit = parse_model(f"qubits 6; encode amplitude; apply ry; apply cx, on=ring; apply ry; {ending}").circuit
    function = ArrayCircuit(circuit, np.dtype(np.float64), lowering=lowering)
    rng = np.random.default_rng(0)
    weights = rng.normal(size=circuit.num_weights)
    inputs = rng.normal(size=(19, 64))
    cotangents = rng.normal(size=(19, circuit.num_outputs))
    outputs, vjp_function = function.compute_vjp(weights, inputs, True)
    grad_weights, grad_inputs = vjp_function(cotangents)
    for index in range(len(inputs)):  # a single sample fills the lanes with qubits, and is transferred as scalars
        expected, vjp_function = function.compute_vjp(weights, inputs[[index]], True)
        sample_grad_weights, sample_grad_inputs = vjp_function(cotangents[[index]])
        np.testing.assert_allclose(outputs[[index]], expected, atol=1e-12)
        np.testing.assert_allclose(grad_inputs[[index]], sample_grad_inputs, atol=1e-12)
        grad_weights -= sample_grad_weights
    np.testing.assert_allclose(grad_weights, 0, atol=1e-12)
    assert np.finfo(np.float64).tiny / len(inputs) > 0, "subnormal results are still flushed to zero"
