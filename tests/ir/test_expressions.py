"""Expression programs and their derivatives, against torch's own functions and autograd on random expressions."""

import operator
import random

import numpy as np
import pytest
import torch

from qtlc.ir.angles import FUNCTIONS, Arithmetic, FunctionCall, Input, Parameter, Weight
from qtlc.ir.expressions import (
    STAGE_FUNCTIONS,
    compile_expressions,
    differentiate_program,
    run_expression_program,
)

TORCH_OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": operator.pow,
    "max": torch.maximum,
    "min": torch.minimum,
}
LEAVES = [
    Input(0),
    Input(1),
    Input(2),
    Weight(0),
    Weight(1),
    Parameter(0),
    0.5,
    2.0,
    3.0,
]


def generate_expression(rng, depth):
    if depth == 0 or rng.random() < 0.1:
        return rng.choice(LEAVES)
    if rng.random() < 0.45:
        return FunctionCall(
            rng.choice((*FUNCTIONS, *STAGE_FUNCTIONS)),
            generate_expression(rng, depth - 1),
        )
    left = generate_expression(rng, depth - 1)
    right = left if rng.random() < 0.1 else generate_expression(rng, depth - 1)
    return Arithmetic(rng.choice(list(TORCH_OPERATORS)), left, right)


def evaluate_tree(expression, tensors):
    """Evaluate `expression` recursively with torch's functions, without compiling it."""
    match expression:
        case FunctionCall("softplus", argument):
            return torch.nn.functional.softplus(evaluate_tree(argument, tensors), threshold=700)
        case FunctionCall(function, argument):
            return getattr(torch, function)(evaluate_tree(argument, tensors))
        case Arithmetic(symbol, left, right):
            return TORCH_OPERATORS[symbol](evaluate_tree(left, tensors), evaluate_tree(right, tensors))
        case Input(index) | Weight(index) | Parameter(index):
            return tensors[type(expression)][:, index]
    return torch.full_like(tensors[Input][:, 0], expression)


def compute_both_ways(expressions, inputs, weights, targets, output_gradient):
    """Return the values and gradients of each sample from autograd, and then those from the programs."""
    tensors = {
        Input: torch.tensor(inputs),
        Weight: torch.tensor(weights),
        Parameter: torch.tensor(targets),
    }
    leaves = [tensors[Input].requires_grad_(), tensors[Weight].requires_grad_()]
    outputs = torch.stack([evaluate_tree(expression, tensors) for expression in expressions], 1)
    total = (outputs * torch.tensor(output_gradient)).sum() + 0 * leaves[0].sum()
    gradients = torch.autograd.grad(total, leaves, materialize_grads=True)
    expected = torch.cat([outputs.detach(), *gradients], 1).numpy()

    program = compile_expressions(expressions)
    derivative = differentiate_program(program, inputs.shape[1], weights.shape[1])
    variables = {
        "input": inputs,
        "weight": weights,
        "target": targets,
        "output_gradient": output_gradient,
    }
    with np.errstate(all="ignore"):
        actual = np.hstack([run_expression_program(*compiled, variables, np) for compiled in (program, derivative)])
    return expected, actual


def test_values_and_gradients_match_autograd_on_random_expressions():
    compared_count = 0
    for seed in range(300):
        rng = random.Random(seed)
        expressions = [generate_expression(rng, depth=rng.randint(1, 4)) for _ in range(2)]
        arrays = [np.random.default_rng([seed, width]).uniform(-0.5, 1, (8, width)) for width in (3, 2, 1)]
        expected, actual = compute_both_ways(expressions, *arrays, np.random.default_rng(seed).normal(size=(8, 2)))
        is_defined = (np.abs(expected) < 1e6).all(axis=1)
        np.testing.assert_allclose(
            actual[is_defined],
            expected[is_defined],
            rtol=1e-7,
            atol=1e-8,
            err_msg=str(seed),
        )
        compared_count += is_defined.sum()
    assert compared_count > 1000


@pytest.mark.parametrize(
    "expression",
    [
        FunctionCall("abs", Input(0)),
        FunctionCall("relu", Input(0)),
        FunctionCall("sqrt", FunctionCall("relu", Input(0))),
        Arithmetic("max", Input(0), Weight(0)),
        Arithmetic("min", Input(0), 0.0),
        Arithmetic("^", Input(0), 3.0),
        Arithmetic("^", Input(0), Parameter(0)),
        Arithmetic("^", Input(0), Arithmetic("+", Weight(0), 2.0)),
    ],
)
def test_gradient_at_a_kink_or_a_zero_base_matches_autograd(expression):
    zeros = np.zeros((1, 1))
    expected, actual = compute_both_ways([expression], zeros, zeros, zeros, np.ones((1, 1)))
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(("function", "expected"), [("sigmoid", [0, 0, 1, 0]), ("softplus", [0, 0, 1e4, 1])])
def test_saturating_functions_do_not_overflow(function, expected):
    inputs = np.array([[-1e4], [1e4]])
    _, actual = compute_both_ways([FunctionCall(function, Input(0))], inputs, inputs, inputs, np.ones((2, 1)))
    np.testing.assert_allclose(actual[:, :2].ravel(), expected)


def test_repeated_subexpression_is_computed_once():
    shared = FunctionCall("exp", Arithmetic("*", Input(0), Weight(0)))
    program = compile_expressions([Arithmetic("+", shared, shared), shared])
    assert [instruction.opcode for instruction in program.instructions] == [
        "input",
        "weight",
        "*",
        "exp",
        "+",
    ]
