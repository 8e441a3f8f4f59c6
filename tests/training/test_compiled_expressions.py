"""Written stages and losses in the numba trainer, compared with torch autograd and with built-in equivalents."""

import random

import numpy as np
import pytest
import torch

import qtlc
from qtlc.backends.dispatch import get_backend
from qtlc.components.optimizers.sgd import Sgd
from qtlc.components.stages.compute import Compute
from qtlc.ir.angles import Arithmetic, Input, Parameter, Weight, iter_variables
from qtlc.ir.base.sample_loss import SampleLoss
from qtlc.ir.layers import Initializer
from qtlc.model.shape_inference import infer_stage_shapes
from qtlc.runtime.objectives import TargetObjective
from qtlc.training import trainer
from qtlc.training.compiled import layout
from qtlc.training.compiled.lowering import LoweredNetwork
from qtlc.training.numba_trainer import NumbaTrainer
from qtlc.training.update_rule import build_update_table
from tests.ir.test_expressions import evaluate_tree, generate_expression
from tests.model_helpers import (
    assert_checkpoints_close,
    make_blob_splits,
    parse_model,
    start_small_model,
    train_small_model,
)

SAMPLE_COUNT = 3
STATES = "dense 4, tanh; qubits 2; encode dense_angle; strongly_entangling; encode dense_angle; measure state"
ZERO = Initializer("constant", 0.0)
SHIFT = Compute(tuple(Arithmetic("+", Input(index), Weight(index)) for index in range(3)), (ZERO,) * 3)


def generate_without(rng, variable_type):
    """Return a random expression that has no variable of `variable_type`."""
    while True:
        expression = generate_expression(rng, depth=3)
        if not any(isinstance(variable, variable_type) for variable in iter_variables(expression)):
            return expression


def differentiate_in_torch(outputs, loss, inputs, weights, targets):
    """Return the mean `loss` after SHIFT and the stage `outputs`, followed by the gradients of both stages' weights."""
    shifts = torch.zeros(3, dtype=torch.float64, requires_grad=True)
    weight_tensor = torch.tensor(weights, dtype=torch.float64, requires_grad=True)
    tensors = {Input: torch.tensor(inputs) + shifts, Weight: weight_tensor.expand(SAMPLE_COUNT, -1)}
    values = torch.stack([evaluate_tree(expression, tensors) for expression in outputs], 1)
    mean_loss = evaluate_tree(loss, {Input: values, Parameter: torch.tensor(targets).double()}).mean()
    gradients = torch.autograd.grad(mean_loss + 0 * values.sum(), (shifts, weight_tensor), materialize_grads=True)
    return torch.cat([mean_loss[None], *gradients]).detach().numpy()


def differentiate_in_numba(outputs, loss, inputs, weights, targets):
    stages = infer_stage_shapes([("shift", SHIFT), ("stage", Compute(outputs, (ZERO,) * 2))], (3,))
    arrays = {"shift.weights": np.zeros(3, np.float32), "stage.weights": weights}
    multipliers = dict.fromkeys(("shift", "stage"), np.ones(()))
    objective = TargetObjective(SampleLoss(loss), targets)
    network = LoweredNetwork(stages, arrays, multipliers, objective, {}, SAMPLE_COUNT, np.random.default_rng(0))
    updates = build_update_table(Sgd(), np.arange(1), np.zeros(1))
    loss_sum, _ = NumbaTrainer(network, get_backend("native")).run_steps(
        inputs, np.arange(SAMPLE_COUNT), np.ones(SAMPLE_COUNT), SAMPLE_COUNT, updates
    )
    gradients = network.network.parameters[layout.WEIGHT_GRADIENTS]
    return np.r_[loss_sum / SAMPLE_COUNT, *(gradients[network.weight_columns[name]] for name in arrays)]


def test_random_stages_and_losses_match_autograd():
    compared_count = 0
    for seed in range(200):
        rng = random.Random(seed)
        outputs = (Input(0), generate_without(rng, Parameter), generate_without(rng, Parameter))
        loss = Arithmetic("+", generate_without(rng, Weight), Arithmetic("*", Input(1), Input(2)))
        values = np.random.default_rng(seed).uniform(-0.3, 0.9, (SAMPLE_COUNT, 5)).astype(np.float32)
        arguments = (outputs, loss, values[:, :3], values[:2, 3].copy(), values[:, 4:].copy())
        expected = differentiate_in_torch(*arguments)
        if np.all(np.abs(expected) < 100):  # larger values amplify the float32 rounding between the stages
            actual = differentiate_in_numba(*arguments)
            np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4, err_msg=f"seed {seed}")
            compared_count += 1
    assert compared_count > 30


@pytest.fixture(params=["numba", "torch"])
def each_trainer(request, monkeypatch):
    if request.param == "torch":
        monkeypatch.setattr(trainer, "supports_numba_training", lambda *_: False)
    else:
        monkeypatch.setattr("qtlc.training.torch_trainer.TorchTrainer", None)


@pytest.mark.parametrize(
    "losses",
    [
        "loss per_sample(softplus((1 - 2 * target) * output[0]))",
        "loss per_sample(softplus((1 - 2 * target) * output[0])), weight=0.25; loss cross_entropy, weight=0.75",
    ],
    ids=["alone", "in a weighted sum"],
)
def test_written_cross_entropy_trains_like_the_built_in_loss(losses, each_trainer):
    body = "dense 2, tanh; qubits 2; encode angle(ry); conv su4; measure Z(live); head logistic"
    settings = {"optimizer": Sgd(0.3), "epochs": 3, "batch": 20}
    actual, actual_history = train_small_model(start_small_model(f"{body}; {losses}"), make_blob_splits(), **settings)
    expected, expected_history = train_small_model(start_small_model(body), make_blob_splits(), **settings)
    assert_checkpoints_close(actual, expected)
    for name in ("loss", "accuracy"):
        np.testing.assert_allclose(actual_history.curves[name], expected_history.curves[name], atol=1e-5)


def test_written_squared_error_trains_like_the_default_regression_loss(each_trainer):
    features = np.random.default_rng(0).normal(size=(40, 3))
    targets = 1e6 * np.sin(features[:, 0])
    losses = "loss per_sample((output[0] - target)^2), weight=0.5; loss mse, weight=0.5"
    actual, expected = (
        qtlc.Regressor(parse_model(f"dense 4, tanh; head linear; {loss}"), epochs=3).fit(features, targets).checkpoint_
        for loss in (losses, "")
    )
    assert_checkpoints_close(actual, expected)


@pytest.mark.parametrize(
    ("body", "keyword"),
    [
        ("dense 2\ncompute { output log(input[0]) }\nhead logistic", "compute"),
        ("dense 2\ncompute { output sqrt(input[0] - input[0] * 1 + 0 * input[1]) }\nhead logistic", "compute"),
        ("head logistic\nloss per_sample(log(output[0]))", "per_sample"),
        (f"{STATES}\nloss per_pair(log(fidelity - same_class)); head svm(kernel=fidelity)", "per_pair"),
    ],
    ids=["stage value", "stage gradient", "loss", "pair loss"],
)
def test_non_finite_expression_is_reported_at_its_line(body, keyword, each_trainer):
    with pytest.raises(qtlc.SpecError, match=f"(?s)this `{keyword}` gives a value or a gradient.*3"):
        train_small_model(start_small_model(body), make_blob_splits())


@pytest.mark.parametrize("batch", [20, 49], ids=["short last batch", "last batch of one sample"])
def test_pair_loss_trains_like_torch_autograd(batch, monkeypatch):
    body = f"{STATES}; loss per_pair((fidelity - same_class)^2 + sin(fidelity)); head nearest_centroid(kernel=fidelity)"
    settings = {"optimizer": Sgd(0.3), "epochs": 3, "batch": batch, "balance": True}
    with monkeypatch.context() as patches:
        patches.setattr("qtlc.training.torch_trainer.TorchTrainer", None)
        actual, actual_history = train_small_model(start_small_model(body), make_blob_splits("abc", 50), **settings)
    monkeypatch.setattr(trainer, "supports_numba_training", lambda *_: False)
    expected, expected_history = train_small_model(start_small_model(body), make_blob_splits("abc", 50), **settings)
    assert_checkpoints_close(actual, expected)
    np.testing.assert_allclose(actual_history.curves["loss"], expected_history.curves["loss"], atol=1e-5)
