"""Which work `--gpu` moves to the GPU, and what the GPU's cost model and limits allow."""

from types import SimpleNamespace

import numpy as np
import pytest

from qtlc.diagnostics import SpecError
from qtlc.engine import estimate_circuit_cost
from qtlc.ir.devices import Simulator
from qtlc.model.shape_inference import TypedStage
from qtlc.runtime import device_selection
from qtlc.runtime.context import LazyGpu, RuntimeContext
from qtlc.runtime.fidelity_kernel import compute_fidelities
from tests.model_helpers import QCNN, make_blob_splits, parse_model, start_small_model, train_small_model
from tests.study_helpers import run_spec_text
from tests.training.fake_gpu import FakeGpu


def format_layered_circuit(qubit_count):
    return f"qubits {qubit_count}; encode angle(ry); strongly_entangling 8; measure Z(live)\n"


@pytest.mark.parametrize(
    ("qubit_count", "sample_count", "is_initialized", "expected"),
    [
        (4, 1e9, True, "cpu"),
        (18, 32, False, "cpu"),
        (18, 32, True, "cuda:0"),
        (18, 1e5, False, "cuda:0"),
        (28, 1, False, "cuda:0"),
    ],
    ids=["small", "short", "short after initialisation", "long", "past the CPU's limits"],
)
def test_work_moves_to_the_gpu_only_where_it_is_faster(qubit_count, sample_count, is_initialized, expected):
    stages = [TypedStage("stages.0", parse_model(format_layered_circuit(qubit_count)).circuit)]
    gpu = LazyGpu(lambda: "cuda:0", "cuda:0" if is_initialized else None)
    assert (
        device_selection.select_device_for_stages(RuntimeContext(gpu=gpu), stages, None, 32, sample_count).device
        == expected
    )
    assert (gpu.device is not None) == (is_initialized or expected != "cpu")
    assert device_selection.select_device_for_stages(RuntimeContext(), stages, None, 32, sample_count).device == "cpu"


def test_a_gpu_has_its_own_limits(monkeypatch):
    circuit = parse_model(format_layered_circuit(30)).circuit
    assert estimate_circuit_cost(circuit, batch_size=1, on_gpu=True).lowering == "rotations"
    with pytest.raises(SpecError, match="--gpu"):
        estimate_circuit_cost(circuit, batch_size=1)
    monkeypatch.setenv("QTLC_MAX_GPU_GIB", "8")
    with pytest.raises(SpecError, match=r"(?s)on a GPU.*18.0 GiB.*QTLC_MAX_GPU_GIB=19"):
        estimate_circuit_cost(circuit, batch_size=1, on_gpu=True)


def test_a_small_study_never_initializes_the_gpu(working_directory, monkeypatch):
    monkeypatch.setattr(
        "qtlc.study.execution.gpus.ctypes", SimpleNamespace(CDLL=lambda _: None)
    )  # the driver is installed
    monkeypatch.setattr(
        "qtlc.study.execution.gpus.select_cuda_device", lambda _: pytest.fail("the GPU was initialised")
    )
    spec = f"data d = digits(classes=[0, 1], train=20, test=20)\nmodel m {{ features pca(4); {QCNN}head logistic }}\nstudy s {{ start m; train d, steps=3; test d }}"
    assert run_spec_text(spec, out="gpu", gpu=True).loss[0] == run_spec_text(spec, out="cpu").loss[0]


@pytest.mark.parametrize("run_on", [None, Simulator(readout=0.1)], ids=["states", "overlaps"])
def test_a_fidelity_kernel_is_the_same_on_another_device(run_on, cache_directory):
    splits = make_blob_splits(count=6)
    checkpoint, _ = train_small_model(
        start_small_model("qubits 4; encode iqp; measure state; head svm(fidelity)"), splits
    )
    rows, columns = np.random.default_rng(0).normal(size=(2, 5, 4))
    for other_inputs in (None, columns):
        with FakeGpu() as device:
            actual = compute_fidelities(checkpoint, rows, other_inputs, RuntimeContext(device="cuda"), run_on, "test")
        assert device.operation_count > 10
        np.testing.assert_allclose(
            actual, compute_fidelities(checkpoint, rows, other_inputs, RuntimeContext(), run_on, "test"), atol=1e-12
        )
