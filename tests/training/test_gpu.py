"""Tests that need a real GPU: its values, its precision and its reproducibility."""

import warnings
from functools import partial

import numpy as np
import pytest
import timm
import torch
from hypothesis import given, settings
from PIL import Image
from safetensors.torch import save_file

import qtlc
from qtlc.engine import NativeCircuit
from qtlc.engine.planning.planner import Truncation
from qtlc.ir.devices import Channel, Simulator
from qtlc.runtime.context import LazyGpu, RuntimeContext
from qtlc.runtime.fidelity_kernel import compute_fidelities
from qtlc.store.checkpoint import load_checkpoint
from tests.engine.reference_simulator import assert_same_function, simulate
from tests.model_helpers import QCNN, make_blob_splits, parse_model, start_small_model, train_small_model
from tests.strategies import create_case, generate_cases
from tests.study_helpers import run_spec_text
from tests.training.fake_gpu import needs_gpu

pytestmark = needs_gpu

NOISE = (Channel("cx", "depolarizing", 0.05),)
LAYERED = "model random { qubits 4; encode angle(ry); strongly_entangling 3; measure Z(live), probs([0, 2]) }"
CHAIN = "model random { qubits 4; encode angle(ry); apply su4, on=brick(closed=false); measure Z(live) }"


def assert_gpu_matches_reference(case, lowering, noise=()):
    engine = NativeCircuit(case.circuit, torch.float64, noise, lowering=lowering)
    expected = partial(simulate, case.circuit, noise=noise)
    assert_same_function(lambda weights, inputs: engine(weights.cuda(), inputs.cuda()).cpu(), expected, case)


@pytest.mark.parametrize("lowering", ["pauli", "state", "rotations"])
@settings(max_examples=25)
@given(generate_cases(max_qubits=4))
def test_gpu_matches_reference_for_random_circuits(lowering, case):
    assert_gpu_matches_reference(case, lowering)


@pytest.mark.parametrize(
    ("text", "lowering", "noise"),
    [(LAYERED, "unitary", ()), (LAYERED, "heisenberg", NOISE), (LAYERED, "pauli", NOISE), (CHAIN, Truncation(4), ())],
)
def test_gpu_matches_reference_for_unitary_noisy_and_truncated_plans(text, lowering, noise):
    assert_gpu_matches_reference(create_case(text), lowering, noise)


@pytest.fixture
def train_on_images(working_directory):
    """Return a function that trains a model on random images with a random ResNet18, and returns its arrays."""
    torch.manual_seed(0)
    save_file(timm.create_model("resnet18", zero_init_last=False).state_dict(), "w.safetensors")
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (24, 8, 8, 3), np.uint8)):
        (directory := working_directory / "photos" / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize((64, 64)).save(directory / f"{index}.png")

    def train_arrays(body, output_directory, gpu):
        steps = "start m; train d, optimizer=sgd(0.01), batch=8, steps=2; test d"
        rows = run_spec_text(
            f'data d = folder("photos")\nmodel m {{ {body} }}\nstudy s {{ {steps} }}', out=output_directory, gpu=gpu
        )
        return load_checkpoint(rows.checkpoint[0]).arrays

    return train_arrays


def test_frozen_backbone_has_full_float32_precision(train_on_images):
    """cuDNN's default, TF32, has errors of 1e-4 or more."""
    body = 'features pretrained("resnet18", weights="w.safetensors"), standardize; head linear'
    fitted = train_on_images(body, "gpu", gpu=True), train_on_images(body, "cpu", gpu=False)
    actual, expected = (
        -arrays["features.1.bias"] / arrays["features.1.weight"] for arrays in fitted
    )  # the features' means
    np.testing.assert_allclose(actual, expected, atol=1e-5 * expected.max())


def test_fine_tuning_is_bit_reproducible(train_on_images):
    body = 'finetune "resnet18", weights="w.safetensors"; dropout 0.2; head linear'
    np.testing.assert_equal(
        dict(train_on_images(body, "first", gpu=True)), dict(train_on_images(body, "second", gpu=True))
    )


def create_layer(body, batch_size, dtype=torch.float32, run_on=None):
    layer = qtlc.QuantumLayer(parse_model(body).circuit, dtype=dtype, seed=0, run_on=run_on)
    generator = torch.Generator().manual_seed(0)
    return layer, 3 * torch.rand(batch_size, layer.circuit.num_inputs, generator=generator).to(dtype)


def compute_gradients(layer, inputs):
    inputs = inputs.clone().requires_grad_()
    outputs = layer(inputs)
    return outputs, *torch.autograd.grad(outputs.square().sum(), (layer.weights, inputs))


@pytest.mark.parametrize(
    "body",
    [
        "qubits 10; encode angle(ry); strongly_entangling 8; measure Z(live)",
        "qubits 17; encode angle(ry); strongly_entangling 6; measure Z(live), X(0), Y(16)",
        "qubits 18; apply h; encode angle(ry); for i in 1..6 { apply cx, on=ring; apply ry }; measure Z(live)",
        "qubits 16; encode angle(rx); for i in 1..3 { apply su4, on=brick; apply rzz, on=all_pairs }; measure probs([1, 9]), Z(3)",
        "qubits 15; encode amplitude; strongly_entangling 3; measure state",
    ],
    ids=["one tile", "several tiles", "real amplitudes", "dense blocks", "whole state"],
)
def test_wide_circuits_match_the_cpu_kernel_and_repeat_bit_for_bit(body):
    expected = compute_gradients(*create_layer(body, 3, torch.float64))
    layer, inputs = create_layer(body, 3)
    first, second = (compute_gradients(layer.cuda(), inputs.cuda()) for _ in range(2))
    for actual, repeated, reference in zip(first, second, expected, strict=True):
        assert torch.equal(actual, repeated)
        assert (actual.cpu() - reference).norm() <= 1e-4 * reference.norm()


@pytest.mark.parametrize("run_on", [None, Simulator(noise=NOISE, readout=0.02)], ids=["exact", "noisy"])
def test_training_steps_do_not_synchronize_with_the_host(run_on):
    """A fit synchronises when it copies a chunk of batches, so twice the steps must not add a synchronisation."""
    body = "dense 4, tanh; qubits 4; encode angle(ry); strongly_entangling 2; measure Z(live); batchnorm; head linear"

    def count_synchronizations(batch_size):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                train_small_model(
                    start_small_model(body),
                    make_blob_splits(),
                    RuntimeContext(device="cuda"),
                    epochs=1,
                    batch=batch_size,
                    device=run_on,
                )
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sum("synchronizing" in str(warning.message) for warning in caught)

    count_synchronizations(8)
    assert count_synchronizations(6) == count_synchronizations(8) > 0


def test_autocast_does_not_lower_the_precision():
    layer, inputs = create_layer(QCNN, 4, run_on=Simulator(noise=NOISE))
    expected = layer(inputs)
    with torch.autocast("cuda", torch.float16):
        torch.testing.assert_close(layer.cuda()(inputs.cuda()).cpu(), expected)


def test_a_large_fidelity_kernel_moves_to_the_gpu(monkeypatch):
    monkeypatch.setattr("qtlc.runtime.device_selection._MIN_CPU_SECONDS", 0)
    checkpoint, _ = train_small_model(
        start_small_model("qubits 14; encode iqp; measure state; head svm(fidelity)"),
        make_blob_splits(count=6, shape=(14,)),
    )
    rows = np.random.default_rng(0).normal(size=(300, 14)) / 8
    gpu = LazyGpu(lambda: "cuda")
    actual = compute_fidelities(checkpoint, rows, None, RuntimeContext(gpu=gpu), None, "test")
    assert gpu.device == "cuda"
    np.testing.assert_allclose(
        actual, compute_fidelities(checkpoint, rows, None, RuntimeContext(), None, "test"), atol=1e-12
    )


@pytest.fixture
def large_memory():
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 20 << 30:
        pytest.skip("it needs 20 GiB of free GPU memory")
    yield
    torch.cuda.empty_cache()


def test_thirty_qubits_match_the_pauli_network(large_memory):
    """The circuit is shallow, so the CPU contracts each output's light cone exactly."""
    body = (
        "qubits 30; encode angle(ry); for i in 1..2 { apply rot; apply cx, on=brick }; apply rot; measure Z(live), X(0)"
    )
    layer, inputs = create_layer(body, 1)
    expected = compute_gradients(layer, inputs)
    engine = NativeCircuit(layer.circuit, lowering="rotations")
    assert engine.get_runner(1, on_gpu=True).plan.copies[0].bits == 31
    weights = layer.weights.detach().cuda().requires_grad_()
    outputs = engine(weights, inputs.cuda())
    actual = outputs, *torch.autograd.grad(outputs.square().sum(), weights)
    for actual_tensor, expected_tensor in zip(actual, expected[:2], strict=True):
        assert (actual_tensor.cpu() - expected_tensor).norm() <= 1e-4 * expected_tensor.norm()


def test_a_study_trains_thirty_qubits(working_directory, large_memory):
    circuit = "qubits 30; encode angle(ry); strongly_entangling 6; measure Z(live)"
    spec = f"""data d = breast_cancer(train=4, test=2)
    model m {{ features minmax(0, 0.3); {circuit}; head linear }}
    study s {{ start m; train d, optimizer=adam(0.01), batch=2, steps=3; test d }}"""
    rows = run_spec_text(spec, gpu=True)
    assert np.isfinite(rows.loss[0]) and load_checkpoint(rows.checkpoint[0]).step_count
