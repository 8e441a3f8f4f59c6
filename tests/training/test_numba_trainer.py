"""The numba trainer, compared with the torch trainer on models that combine its operations."""

import numpy as np
import pytest

from qtlc.components.optimizers.sgd import Sgd
from qtlc.ir.devices import Channel, Simulator
from qtlc.ir.model import Selector
from qtlc.ir.steps import LayerUpdate
from qtlc.runtime.context import RuntimeContext
from qtlc.training import torch_trainer, trainer, update_layers
from qtlc.training.compiled import layout, steps
from tests.model_helpers import QCNN, assert_checkpoints_close, make_blob_splits, start_small_model, train_small_model

CIRCUIT = "qubits 2; encode angle(ry); conv su4; measure Z(live)"


def assert_trainers_agree(checkpoint, monkeypatch, splits=None, **settings):
    splits = splits or make_blob_splits()
    settings = {"optimizer": Sgd(0.1), "epochs": 3, "batch": 20} | settings
    with monkeypatch.context() as patch:
        patch.setattr(torch_trainer, "TorchTrainer", None)
        actual, actual_history = train_small_model(checkpoint, splits, **settings)
    with monkeypatch.context() as patch:
        patch.setattr(trainer, "supports_numba_training", lambda *_: False)
        expected, expected_history = train_small_model(checkpoint, splits, **settings)
    assert_checkpoints_close(actual, expected)
    assert actual_history.curves.keys() == expected_history.curves.keys()
    for name, curve in expected_history.curves.items():
        np.testing.assert_allclose(actual_history.curves[name], curve, atol=1e-4, err_msg=name)


MODELS = {
    "two circuits": "scale 2; qubits 4; encode iqp; apply ry; measure Z(live)\n"
    "qubits 2; encode dense_angle; conv su4\nmeasure X(live); head linear",
    "amplitudes": "dense 4; qubits 2; encode amplitude; conv so4; measure Z(live); head linear",
    "fixed": "dense 2; qubits 2; encode angle(ry); fixed shifts { apply rx }; measure paulis(2); head linear",
    "batchnorm": f"batchnorm; dense 2, tanh; {CIRCUIT}; batchnorm; dropout 0; head logistic",
    "branches on the inputs": f"parallel {{\nbranch inputs=[3, 1] {{ {CIRCUIT} }}\nbranch {{ dense 3, relu }}\n"
    "branch inputs=[0] { scale 2 }\n}\nhead linear",
    "nested branches": "dense 4, tanh\nparallel {\nbranch { parallel {\nbranch inputs=[0, 1] { dense 2 }\n"
    f"branch inputs=[1, 2] {{ {CIRCUIT} }}\n}}\nbatchnorm }}\nbranch {{ scale 1 }}\n}}\nhead linear",
}


@pytest.mark.parametrize("name", MODELS)
def test_trainers_agree(name, monkeypatch):
    assert_trainers_agree(start_small_model(MODELS[name]), monkeypatch)


def test_trainers_agree_on_a_noisy_dressed_circuit(monkeypatch):
    body = f"dense 4, tanh; scale pi / 2; {QCNN} dense 3, gelu; scale 2; head logistic"
    device = Simulator(noise=(Channel("cx", "amplitude_damping", 0.05),))
    assert_trainers_agree(start_small_model(body), monkeypatch, device=device)


@pytest.mark.parametrize("batch_size", [1, 47], ids=["single samples", "a last batch of one"])
def test_trainers_agree_on_batch_normalization_of_one_sample(batch_size, monkeypatch):
    checkpoint = start_small_model("dense 3, tanh; batchnorm epsilon=0.1; head logistic")
    assert_trainers_agree(checkpoint, monkeypatch, batch=batch_size, optimizer=Sgd(0.01), epochs=2)


def test_trainers_agree_with_frozen_stages_between_trained_ones(monkeypatch):
    body = f"dense 4, tanh; layer middle {{ batchnorm; dense 2; {CIRCUIT} }}; head linear"
    checkpoint, _ = train_small_model(start_small_model(body), make_blob_splits())
    freeze = LayerUpdate("freeze", (Selector("name", name="middle"),))
    assert_trainers_agree(update_layers(checkpoint, freeze, RuntimeContext()), monkeypatch)


@pytest.mark.parametrize("probability", [0.1, 0.5, 0.9])
def test_dropout_masks_are_independent_bernoulli_draws(probability):
    sample_count, width = 64, 256
    operations = np.zeros(1, layout.OPERATION_DTYPE)
    operations[["kind", "source", "target_width", "probability"]] = (
        layout.DROPOUT,
        layout.INPUT_SLOT,
        width,
        probability,
    )
    network = layout.Network(
        np.zeros((layout.PARAMETER_ROW_COUNT, 0), np.float32),
        np.zeros((layout.WORKSPACE_ROW_COUNT, sample_count * width), np.float32),
        scratch=np.zeros(0),
    )
    extensions = layout.Extensions(
        np.zeros(1), np.zeros(0, layout.PROGRAM_DTYPE), np.zeros(0, layout.INSTRUCTION_DTYPE), np.zeros(0, np.int64)
    )
    masks = np.empty((40, sample_count, width))
    for mask in masks:
        steps.run_forward(operations, network, extensions, np.ones((sample_count, width), np.float32))
        mask[:] = network.workspace[layout.VALUES].reshape(mask.shape)
    np.testing.assert_allclose(np.unique(masks), [0, 1 / (1 - probability)], rtol=1e-6)
    z_scores = (masks - 1) / np.sqrt(probability / (1 - probability))
    limit = 4.5 / np.sqrt(masks.size)
    assert abs(z_scores.mean()) < limit
    for axis in range(3):
        assert abs((z_scores * np.roll(z_scores, 1, axis)).mean()) < limit
