"""The post-variational specs have the published circuit sizes, and every study runs at reduced size on a tiny
backbone.
"""

from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import qtlc
from qtlc.analysis.resources import count_resources
from qtlc.components.backbones import networks
from qtlc.components.features.pretrained import Pretrained
from tests.api.trained_models import assert_loads_and_trains_further
from tests.components.test_hub_encoders import MINI_LM, require_model

pytestmark = pytest.mark.usefixtures("cache_directory", "without_reports")

SPECS = files("qtlc.specs")


def test_output_counts_and_depths_match_the_paper():
    spec = qtlc.load(SPECS / "post_variational_ablations.qtl")
    modified = [spec.model("pvcqtl", locality=locality, n=8).circuit for locality in (1, 2, 3)]
    full = [spec.model("ablated", locality=locality, n=8, words="all").circuit for locality in (1, 2, 3)]
    assert [circuit.num_outputs for circuit in modified + full] == [24, 66, 102, 25, 277, 1789]
    assert count_resources(spec.model("pvcqtl").circuit).depth == 5
    for strategy in ("hybrid", "variational"):
        assert count_resources(spec.model("pvcqtl", strategy=strategy).circuit).ansatz_depth == 7


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory):
    """A directory with a dark and a light class of noise images, as a quoted DSL string."""
    directory = tmp_path_factory.mktemp("pictures")
    rng = np.random.default_rng(0)
    for name, level in (("dark", 0), ("light", 100)):
        (directory / name).mkdir()
        for index in range(20):
            Image.fromarray(rng.integers(level, level + 150, (20, 24, 3), np.uint8)).save(
                directory / name / f"{index}.png"
            )
    return f'"{directory.as_posix()}"'


@pytest.mark.parametrize(
    ("name", "settings", "only", "study_count"),
    [
        ("ants_and_bees", {"photos": ..., "views": 2}, None, 1),
        ("post_variational", {"photos": ...}, {"locality": 1}, 1),
        ("post_variational_datasets", {"photos": ..., "long_epochs": 2}, {"task": "ants/bees", "locality": 2}, 2),
        ("post_variational_deepfake", {"faces": ..., "images": 20, "epochs": 1, "qubit_count": 3}, None, 4),
        ("post_variational_ablations", {"photos": ..., "epochs": 1, "noise_levels": [0.1], "localities": [1]}, None, 6),
    ],
)
def test_every_study_runs_at_reduced_size(
    name, settings, only, study_count, image_directory, tiny_network, tmp_path, monkeypatch
):
    tiny_backbone = networks.load_backbone(Pretrained("test_resnet", str(tiny_network[1])))
    monkeypatch.setattr(networks, "_load_pretrained", lambda *_: tiny_backbone)
    monkeypatch.setattr(networks, "_build_architecture", lambda *_: tiny_backbone)
    settings = {key: image_directory if value is ... else value for key, value in settings.items()}
    results = qtlc.run(SPECS / f"{name}.qtl", tmp_path, set=settings, only=only, seeds=1, jobs=1, progress=False)
    assert len(results) == study_count
    assert results.failures.empty
    assert all(len(frame) and frame["accuracy"].between(0, 1).all() for frame in results.values())
    for study, frame in results.items():
        assert_loads_and_trains_further(results.folders[study] / frame["checkpoint"].iloc[0])


def test_sentiment_study_separates_synthetic_reviews(tmp_path):
    require_model(MINI_LM)
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, 1800)
    texts = [
        f"{('awful', 'great')[label]} film {number}"
        for number, label in zip(rng.permutation(1800), labels, strict=True)
    ]
    path = tmp_path / "reviews.csv"
    pd.DataFrame({"text": texts, "label": labels}).to_csv(path, index=False)
    settings = {"sentences": f'"{path.as_posix()}"'}
    results = qtlc.run(SPECS / "sentiment.qtl", tmp_path, set=settings, seeds=1, jobs=1, progress=False)
    assert results.failures.empty
    assert list(results["sentiment"]["accuracy"] > 0.9) == [True] * 3
