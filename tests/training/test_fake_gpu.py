"""The code paths of `.to("cuda")` and `--gpu`, run on a fake GPU and compared with the CPU."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from hypothesis import given, settings

import qtlc
from qtlc import evaluate
from qtlc.components.optimizers.sgd import Sgd
from qtlc.components.optimizers.spsa import Spsa
from qtlc.engine import NativeCircuit
from qtlc.ir.devices import Channel, Simulator
from qtlc.ir.model import Selector
from qtlc.ir.steps import LayerUpdate, Test
from qtlc.runtime.context import RuntimeContext
from qtlc.training import update_layers
from tests.components.test_backbones import write_photo_splits
from tests.model_helpers import (
    PLACEHOLDER_DATA,
    QCNN,
    assert_checkpoints_close,
    make_blob_splits,
    parse_model,
    start_small_model,
    train_small_model,
)
from tests.strategies import generate_cases
from tests.training.fake_gpu import FakeGpu, is_on_fake_gpu

pytestmark = pytest.mark.usefixtures("cache_directory")

NOISY = Simulator(noise=(Channel("cx", "depolarizing", 0.05),), readout=0.02)
EMBEDDING = "qubits 4; encode angle(ry); layer a { conv su4 }; layer b { conv su4 }; encode angle(ry)\n"
SGD = Sgd(0.1)  # Adam would magnify the rounding in gradients that are zero


@contextmanager
def use_fake_gpu():
    with FakeGpu() as device:
        yield RuntimeContext(device="cuda")
    assert device.operation_count > 10


def test_fake_gpu_rejects_mixed_devices():
    with FakeGpu():
        cpu_tensor = torch.ones(2)
        gpu_tensor = torch.ones(2).to("cuda")
        assert ((gpu_tensor * cpu_tensor[0]).cpu() + cpu_tensor).tolist() == [2, 2]
        for invalid_operation in (
            lambda: cpu_tensor + gpu_tensor.sin(),
            gpu_tensor.numpy,
            lambda: cpu_tensor[gpu_tensor.long()],
        ):
            with pytest.raises((RuntimeError, TypeError), match=r"two devices|to numpy"):
                invalid_operation()


@settings(max_examples=12)
@given(generate_cases(max_qubits=4))
def test_every_lowering_stays_on_the_device(case):
    weights = torch.tensor(case.weights)
    inputs = torch.tensor(case.inputs)
    for lowering in ("pauli", "state", "rotations"):
        evaluator = NativeCircuit(case.circuit, torch.float64, readout=0.1, lowering=lowering)
        with FakeGpu():
            actual = evaluator(weights.to("cuda"), inputs.to("cuda"))
        assert is_on_fake_gpu(actual)
        torch.testing.assert_close(actual, evaluator(weights, inputs))


@pytest.mark.parametrize("run_on", [None, NOISY, Simulator(shots=50)], ids=["exact", "noisy", "shots"])
def test_layer_moves_to_the_gpu_and_back(run_on):
    def compute_gradients(layer, inputs):
        outputs, vjp_function = layer.vjp(inputs)
        autograd_gradient = torch.autograd.grad(layer(inputs).sum(), layer.weights)[0]
        return outputs, vjp_function(torch.ones_like(outputs))[0], autograd_gradient

    cpu_layer, moved_layer = (
        qtlc.QuantumLayer(parse_model(QCNN).circuit, dtype=torch.float64, run_on=run_on, seed=0) for _ in range(2)
    )
    inputs = torch.linspace(0, 3, 8).view(2, 4)
    with use_fake_gpu():
        actual = compute_gradients(moved_layer.to("cuda"), inputs.to("cuda"))
        moved_layer.cpu()
    assert is_on_fake_gpu(actual[0])
    torch.testing.assert_close(actual, compute_gradients(cpu_layer, inputs))
    torch.testing.assert_close(compute_gradients(moved_layer, inputs), compute_gradients(cpu_layer, inputs))


@pytest.mark.parametrize(
    ("body", "options"),
    [
        (f"dense 4, tanh; {QCNN}head logistic", {"optimizer": SGD}),
        (f"features autoencoder(4); {QCNN}loss compress(discarded); head svm", {"optimizer": SGD}),
        (f"{QCNN}head logistic", {"optimizer": Spsa(0.05), "device": NOISY}),
        (f"{QCNN.replace('zx', 'measured')}head logistic", {"optimizer": SGD}),
        (f"{QCNN}head logistic", {"optimizer": SGD, "device": Simulator(window=2)}),
        (f"{EMBEDDING}measure state; loss alignment; head svm(fidelity)", {"optimizer": SGD}),
        (f"parallel {{\nbranch {{ {QCNN} }}\nbranch {{ dense 3 }}\n}}\nbatchnorm; head linear", {"optimizer": SGD}),
    ],
    ids=["dressed", "autoencoder and svm", "spsa with noise", "measured", "truncated", "kernel", "branches"],
)
def test_transfer_on_the_gpu_matches_the_cpu(body, options, monkeypatch):
    monkeypatch.setattr("qtlc.evaluate.diagnostics._GRADIENT_INITIALIZATION_COUNT", 2)

    def run_transfer(context):
        splits = make_blob_splits(validation=True)
        source, _ = train_small_model(start_small_model(body), splits, context, steps=3, **options)
        frozen = update_layers(source, LayerUpdate("freeze", (Selector("first", 1),)), context)
        target, _ = train_small_model(frozen, splits, context, steps=3, **options)
        return target, evaluate.evaluate_model(target, Test(PLACEHOLDER_DATA, "t"), splits, context, ("gradients",))

    with use_fake_gpu() as context:
        actual, scores = run_transfer(context)
    expected, expected_scores = run_transfer(RuntimeContext())
    assert_checkpoints_close(actual, expected, 1e-3)
    np.testing.assert_equal(scores.metrics["accuracy"], expected_scores.metrics["accuracy"])


@pytest.mark.parametrize(
    "stage", ['features pretrained("test_resnet", weights="{}")', 'finetune "test_resnet", weights="{}"']
)
def test_backbones_run_on_the_device(stage, tiny_network, tmp_path):
    splits = write_photo_splits(tmp_path / "p")
    body = f"{stage.format(tiny_network[1])}; head linear"
    with use_fake_gpu() as context:
        actual, _ = train_small_model(start_small_model(body), splits, context, steps=2, optimizer=SGD)
    assert_checkpoints_close(
        actual, train_small_model(start_small_model(body), splits, steps=2, optimizer=SGD)[0], 1e-3
    )
