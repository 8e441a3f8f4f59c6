"""Every shipped spec passes `qtlc check`, and runs at reduced size on synthetic data."""

import struct
from dataclasses import replace

import numpy as np
import pytest

import qtlc
from qtlc.api.examples import load_examples
from qtlc.api.request import make_request
from qtlc.api.studies import run_studies
from qtlc.cli import main
from qtlc.components.features.autoencoder import Autoencoder
from qtlc.ir.data import SampleCount
from qtlc.ir.devices import NamedDevice
from qtlc.ir.model import Model
from qtlc.ir.steps import Convergence, Start, Test, Train
from qtlc.study.execution.scheduler import WorkerOptions
from qtlc.study.observer import ProgressObserver
from tests.api.trained_models import assert_loads_and_trains_further
from tests.training.fake_gpu import needs_gpu

# These need a pretrained encoder and the user's data, so tests/study/test_paper_specs.py runs them on synthetic data.
BACKBONE_SPECS = [
    name for name in load_examples() if name.startswith(("post_variational", "ants_and_bees", "sentiment"))
]
RUNNABLE_SPECS = sorted(load_examples().keys() - {"circuits", "bowles_models", "fellner_models", *BACKBONE_SPECS})

# Values of `--set` for specs that take seconds to elaborate at full size.
OVERRIDES = {"bowles": {"max_features": "2"}, "phase_transfer": {"longer_sizes": "[]", "width": "8"}}

# Values of `--only` that exclude the slowest cells.
CELL_FILTERS = {
    "barren_plateaus": {"n": [4]},
    "bowles": {"classifier": ["tree_tensor", "svc"]},
    "device_transfer": {"shots": [100], "adaptation": ["head", "mitigation"]},
    "fellner": {"series": ["henon"], "network": ["qrnn", "lstm"], "control": ["model"]},
    "low_data": {"task": ["III", "VII"], "n": [3]},
    "low_data_readings": {
        "task": ["III"],
        "n": [3],
        "m": [2],
        "size": [40],
        "pair": ["0/8"],
        "fitted": ["pair"],
        "range": ["pi"],
    },
    "low_data_controls": {"pair": ["0/8"], "steps": [200], "rate": [0.03]},
    "phase_transfer": {"control": ["model", "pretrained_shadows"]},
    "spin_chain": {"n": [8]},
    "very_wide_qcnn": {"side": ["64"]},
}


@pytest.fixture(scope="session")
def synthetic_mnist(tmp_path_factory):
    """A data directory with MNIST and Fashion-MNIST files of noise, in which a bright row encodes the class."""
    root = tmp_path_factory.mktemp("synthetic-mnist")
    rng = np.random.default_rng(0)
    for name in ("MNIST", "FashionMNIST"):
        (root / name / "raw").mkdir(parents=True)
        for split_name, count in (("train", 400), ("t10k", 100)):
            labels = np.arange(count, dtype=np.uint8) % 10
            images = rng.integers(0, 100, (count, 28, 28), np.uint8)
            images[np.arange(count), 4 + 2 * labels] = 255
            for kind, values in (("images-idx3", images), ("labels-idx1", labels)):
                header = struct.pack(f">{values.ndim + 1}I", 0x800 + values.ndim, *values.shape)
                (root / name / "raw" / f"{split_name}-{kind}-ubyte").write_bytes(header + values.tobytes())
    return root


def reduce_step(step):
    """Return `step` with two optimiser steps or one epoch, and no more samples than the synthetic data have."""
    if isinstance(step, Start) and isinstance(step.model, Model):
        return replace(step, model=replace(step.model, features=tuple(map(reduce_feature, step.model.features))))
    if not isinstance(step, Train | Test):
        return step
    step = replace(step, data=reduce_data(step.data))
    if isinstance(step, Train) and isinstance(step.stop, Convergence):
        step = replace(step, stop=replace(step.stop, window=1, max_steps=2))
    if isinstance(step.device, NamedDevice):
        step = replace(step, device=None)  # its emulator is an extra
    return replace(step, steps=step.steps and 2, epochs=step.epochs and 1) if isinstance(step, Train) else step


def reduce_feature(feature):
    feature = replace(feature, steps=2) if isinstance(feature, Autoencoder) else feature
    return replace(feature, on=reduce_data(feature.on)) if feature.on else feature


def reduce_data(data):
    counts = {
        split: SampleCount(min(count.number, max_count), at_most=True)
        for split, max_count in (("train", 80), ("test", 20), ("validation", 10))
        if (count := getattr(data, split))
    }
    return replace(data, **counts)


def reduce_cell(cell):
    return replace(
        cell,
        candidates=tuple(
            replace(candidate, steps=tuple(map(reduce_step, candidate.steps))) for candidate in cell.candidates[:2]
        ),
    )


@pytest.mark.parametrize("name", load_examples())
def test_spec_written_by_new_passes_check(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["new", name]) == 0
    options = [f"--set={variable}={value}" for variable, value in OVERRIDES.get(name, {}).items()]
    assert main(["check", f"{name}.qtl", *options]) == 0


def run_reduced(name, synthetic_mnist, output_directory, gpu=False):
    """Run the spec `name` at reduced size, and return each study with its run directory and results."""
    request = make_request(
        qtlc.load(f"{name}.qtl", OVERRIDES.get(name)), synthetic_mnist, only=CELL_FILTERS.get(name), seeds=1, gpu=gpu
    )
    studies = [
        replace(study, cells=tuple(map(reduce_cell, study.cells)), tuning=replace(study.tuning, folds=2))
        for study in request.studies
    ]
    study_results = run_studies(
        replace(request, studies=studies), output_directory, WorkerOptions(jobs=1), ProgressObserver()
    )
    return [(study, *pair) for study, pair in zip(studies, study_results, strict=True)]


@pytest.mark.parametrize("name", RUNNABLE_SPECS)
def test_spec_runs_at_reduced_size(name, synthetic_mnist, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("QTLC_CACHE", str(tmp_path / "cache"))
    main(["new", name])
    for study, directory, results in run_reduced(name, synthetic_mnist, tmp_path):
        test_count = sum(isinstance(step, Test) for cell in study.cells for step in cell.candidates[0].steps)
        assert not results.failures
        assert len(results.rows) == (study.folds or 1) * test_count
        assert (directory / "report.html").exists()
        for checkpoint in {(row.model, *row.sizes.items()): row.checkpoint for row in results.rows}.values():
            assert_loads_and_trains_further(directory / checkpoint, window=4 if name == "very_wide_qcnn" else None)


@needs_gpu
@pytest.mark.parametrize("name", RUNNABLE_SPECS)
def test_gpu_results_are_deterministic_and_match_the_cpu(name, synthetic_mnist, working_directory, monkeypatch):
    def compute_losses(output_directory, gpu):
        studies = [
            results for _, _, results in run_reduced(name, synthetic_mnist, working_directory / output_directory, gpu)
        ]
        assert not [failure for results in studies for failure in results.failures]
        metrics = (row.evaluation.metrics for results in studies for row in results.rows)
        return np.array([row_metrics.get("loss", row_metrics.get("rmse")) for row_metrics in metrics], float)

    main(["new", name])
    monkeypatch.setattr(
        "qtlc.runtime.device_selection.is_faster_on_gpu", lambda *_: True
    )  # these sizes would stay on the CPU
    gpu_losses = compute_losses("first", gpu=True)
    np.testing.assert_array_equal(gpu_losses, compute_losses("second", gpu=True))
    # Adam and hard margins magnify rounding in a few runs.
    assert np.isclose(gpu_losses, compute_losses("cpu", gpu=False), rtol=0.01, atol=1e-3, equal_nan=True).mean() >= 0.9
