"""Both trainers, compared with a loop that uses torch's own layers, losses, optimisers and schedules."""

import numpy as np
import pytest
import torch
from torch import nn, optim

import qtlc
from qtlc.components.optimizers.adagrad import Adagrad
from qtlc.components.optimizers.adam import Adam, AdamW
from qtlc.components.optimizers.rmsprop import RmsProp
from qtlc.components.optimizers.sgd import Nesterov, Sgd
from qtlc.components.optimizers.spsa import Spsa
from qtlc.ir.model import Selector
from qtlc.ir.steps import RateSchedule
from qtlc.runtime.context import DivergenceError
from qtlc.training import torch_trainer, trainer
from qtlc.training.schedule import TrainingSchedule
from tests.model_helpers import (
    QCNN,
    evaluate_small_model,
    find_changed_arrays,
    make_blob_splits,
    start_small_model,
    train_small_model,
)

ACTIVATIONS = {"relu": nn.ReLU, "leaky_relu": nn.LeakyReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid, "gelu": nn.GELU}
OPTIMIZERS = [
    (Adam(0.02), lambda p: optim.Adam(p, 0.02)),
    (Adam(0.02, weight_decay=0.1), lambda p: optim.Adam(p, 0.02, weight_decay=0.1)),
    (AdamW(0.02, weight_decay=0.3), lambda p: optim.AdamW(p, 0.02, weight_decay=0.3)),
    (Sgd(0.2), lambda p: optim.SGD(p, 0.2)),
    (Sgd(0.2, 0.8, 0.1), lambda p: optim.SGD(p, 0.2, 0.8, weight_decay=0.1)),
    (Nesterov(0.2, 0.9), lambda p: optim.SGD(p, 0.2, 0.9, nesterov=True)),
    (RmsProp(0.01), lambda p: optim.RMSprop(p, 0.01)),
    (RmsProp(0.01, 0.5), lambda p: optim.RMSprop(p, 0.01, momentum=0.5)),
    (Adagrad(0.1, weight_decay=0.1), lambda p: optim.Adagrad(p, 0.1, weight_decay=0.1)),
]


@pytest.fixture(params=["numba", "torch"])
def each_trainer(request, monkeypatch):
    if request.param == "torch":
        monkeypatch.setattr(trainer, "supports_numba_training", lambda *_: False)
    else:
        monkeypatch.setattr(torch_trainer, "TorchTrainer", None)


def assert_matches_torch(
    body, layers, splits, compute_loss, make_optimizer=OPTIMIZERS[3][1], make_decay=None, **settings
):
    """Train `body`, and compare it with the torch `layers`, which are keyed by array prefix. Batches are full."""
    settings = {"optimizer": OPTIMIZERS[3][0], "epochs": 8, "batch": 1000} | settings
    initial, _ = train_small_model(start_small_model(body), splits, epochs=0)
    trained, history = train_small_model(initial, splits, **settings)
    network = nn.Sequential(*layers.values())
    for name, layer in layers.items():
        layer.load_state_dict({key: torch.tensor(array) for key, array in initial.get_arrays(name).items()})
    optimizer = make_optimizer(network.parameters())
    losses = []
    scheduler = make_decay and make_decay(optimizer)
    for _ in range(8):
        optimizer.zero_grad()
        losses.append(
            compute_loss(network(torch.tensor(splits.train.to_array()).float()), torch.tensor(splits.train.labels))
        )
        losses[-1].backward()
        optimizer.step()
        if scheduler:
            scheduler.step()
    np.testing.assert_allclose(history.curves["loss"], [value.item() for value in losses], atol=2e-5)
    for name, layer in layers.items():
        for key, tensor in layer.state_dict().items():
            np.testing.assert_allclose(trained.get_arrays(name)[key], tensor, atol=2e-5)


def create_mlp_layers(activation="tanh", outputs=3):
    return {"stages.0": nn.Linear(4, 5), "activation": ACTIVATIONS[activation](), "head": nn.Linear(5, outputs)}


@pytest.mark.parametrize(
    ("optimizer", "make_reference"), OPTIMIZERS, ids=[optimizer.word for optimizer, _ in OPTIMIZERS]
)
def test_optimizer_matches_torch(each_trainer, optimizer, make_reference):
    assert_matches_torch(
        "dense 5, tanh; head linear",
        create_mlp_layers(),
        make_blob_splits("abc"),
        nn.CrossEntropyLoss(),
        make_reference,
        optimizer=optimizer,
    )


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activation_matches_torch(each_trainer, activation):
    assert_matches_torch(
        f"dense 5, {activation}; head linear",
        create_mlp_layers(activation),
        make_blob_splits("abc"),
        nn.CrossEntropyLoss(),
    )


@pytest.mark.parametrize(
    ("decay", "make_reference"),
    [
        (RateSchedule("step", 3, 0.5), lambda optimizer: optim.lr_scheduler.StepLR(optimizer, 3, 0.5)),
        (RateSchedule("cosine"), lambda optimizer: optim.lr_scheduler.CosineAnnealingLR(optimizer, 8)),
    ],
)
def test_rate_schedule_matches_torch(decay, make_reference):
    loss = nn.CrossEntropyLoss()
    assert_matches_torch(
        "dense 5, tanh; head linear",
        create_mlp_layers(),
        make_blob_splits("abc"),
        loss,
        make_decay=make_reference,
        decay=decay,
    )


def test_rate_multipliers_match_torch_parameter_groups(each_trainer):
    def create_optimizer(parameters):
        weights = list(parameters)
        return optim.SGD([{"params": weights[:2]}, {"params": weights[2:], "lr": 0.6}], 0.2)

    rates = ((Selector("head"), 3.0),)
    assert_matches_torch(
        "dense 5, tanh; head linear",
        create_mlp_layers(),
        make_blob_splits("abc"),
        nn.CrossEntropyLoss(),
        create_optimizer,
        rates=rates,
    )


def test_batch_normalization_matches_torch(each_trainer):
    """The running statistics weight the first batches equally, as torch's do with `momentum=None`."""
    layers = {
        "stages.0": nn.Linear(4, 5),
        "activation": nn.Tanh(),
        "stages.1": nn.BatchNorm1d(5, momentum=None),
        "head": nn.Linear(5, 3),
    }
    body = "dense 5, tanh; batchnorm; head linear"
    assert_matches_torch(body, layers, make_blob_splits("abc"), nn.CrossEntropyLoss())


def test_logistic_head_matches_binary_cross_entropy(each_trainer):
    def compute_loss(logits, labels):
        return nn.functional.binary_cross_entropy_with_logits(logits[:, 0], labels.float())

    assert_matches_torch("dense 5, tanh; head logistic", create_mlp_layers(outputs=1), make_blob_splits(), compute_loss)


def test_mse_loss_matches_torch(each_trainer):
    def compute_loss(logits, labels):
        return nn.functional.mse_loss(logits.softmax(1), torch.eye(3)[labels])

    assert_matches_torch(
        "dense 5, tanh; head linear; loss mse", create_mlp_layers(), make_blob_splits("abc"), compute_loss
    )


def create_circuit_layer(body, measure):
    return qtlc.QuantumLayer(start_small_model(body.replace("bloch(live)", measure)).model.circuit)


def test_direct_head_uses_the_first_probabilities(each_trainer):
    def compute_loss(probabilities, labels):
        return nn.functional.nll_loss((probabilities[:, :3] / probabilities[:, :3].sum(1, keepdim=True)).log(), labels)

    body = QCNN.replace("bloch(live)", "probs([1, 3])")
    assert_matches_torch(
        body + "head direct", {"stages.0": create_circuit_layer(body, "")}, make_blob_splits("abc"), compute_loss
    )


@pytest.mark.parametrize(
    ("labelled", "classes", "codes"),
    [
        ("false", "abc", [[0] * 3] * 3),
        ("true", "ab", [[0] * 3, [1] * 3]),
        ("true", "abc", [[0] * 3, [1, 0, 1], [0, 1, 0]]),
    ],
)
def test_compress_loss_is_negative_log2_of_code_probability(each_trainer, labelled, classes, codes):
    def compute_loss(probabilities, labels):
        return -probabilities.reshape(-1, 3, 2).gather(2, torch.tensor(codes)[labels][:, :, None]).log2().mean()

    layers = {"stages.0": create_circuit_layer(QCNN, "probs([0]), probs([1]), probs([2])")}
    assert_matches_torch(
        QCNN + f"loss compress(discarded, labelled={labelled})", layers, make_blob_splits(classes), compute_loss
    )


def test_convolutions_match_torch():
    layers = {"stages.0": nn.Conv2d(1, 2, 3, 2, 1), "a": nn.ReLU(), "b": nn.MaxPool2d(2), "c": nn.Flatten()}
    layers["head"] = nn.Linear(8, 2)
    body = "conv2d 2, 3, relu, stride=2, padding=1; maxpool; head linear"
    assert_matches_torch(body, layers, make_blob_splits(shape=(9, 9)), nn.CrossEntropyLoss())
    layers = {"a": nn.Unflatten(1, (1, 9)), "stages.0": nn.Conv1d(1, 2, 2), "b": nn.MaxPool1d(2), "c": nn.Flatten()}
    layers["head"] = nn.Linear(8, 2)
    assert_matches_torch(
        "conv1d 2, 2; maxpool; head linear", layers, make_blob_splits(shape=(9,)), nn.CrossEntropyLoss()
    )


@pytest.mark.parametrize("unit", ["step", "epoch"])
def test_each_pass_visits_every_sample_once(unit):
    schedule = TrainingSchedule(10, Adam(), 4, 5000 if unit == "step" else 7, unit, RateSchedule("step", 2, 0.999))
    chunks = list(schedule.generate_chunks(1 << 12, np.random.default_rng(0)))
    passes = np.concatenate([chunk.sample_indices for chunk in chunks]).reshape(-1, 10)
    assert len(passes) == schedule.pass_count == (2000 if unit == "step" else 7)
    assert (np.sort(passes) == np.arange(10)).all()
    assert (passes[0] != passes[1]).any()
    rates = np.concatenate([chunk.updates["learning_rate"] for chunk in chunks])
    elapsed = np.arange(5000) if unit == "step" else np.arange(7).repeat(3)
    np.testing.assert_allclose(rates, 0.01 * 0.999 ** (elapsed // 2), rtol=1e-5)


def test_spsa_learns_without_gradients():
    checkpoint, history = train_small_model(
        start_small_model(QCNN + "head logistic"), make_blob_splits(), optimizer=Spsa(0.05), steps=600
    )
    assert history.curves["loss"][-1] < history.curves["loss"][0] / 2
    assert evaluate_small_model(checkpoint, make_blob_splits()).metrics["accuracy"] > 0.85


def test_dropout_depends_on_the_seed_and_preserves_torch_rng_state():
    def train_body(body):
        return train_small_model(start_small_model(body), make_blob_splits())[0]

    torch.manual_seed(1)
    state = torch.get_rng_state()
    first = train_body("dense 8; dropout 0.5; head linear")
    assert torch.equal(state, torch.get_rng_state())
    torch.manual_seed(2)
    assert not find_changed_arrays(first, train_body("dense 8; dropout 0.5; head linear"))
    assert find_changed_arrays(first, train_body("dense 8; dropout 0; head linear"))
    assert evaluate_small_model(first, make_blob_splits()) == evaluate_small_model(first, make_blob_splits())


def test_divergence_raises_divergence_error(each_trainer):
    with pytest.raises(DivergenceError, match=r"lower the rate of sgd\(1e\+20\)"):
        train_small_model(start_small_model("dense 4; dense 4; head linear"), make_blob_splits(), optimizer=Sgd(1e20))
