"""Backbones against timm's own preprocessing, and their feature cache."""

import sqlite3
from contextlib import closing
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from safetensors.torch import save_file

import qtlc
from qtlc.components.backbones import networks
from qtlc.components.backbones.feature_cache import get_backbone_features
from qtlc.components.backbones.names import SHORT_NAMES, resolve_timm_name
from qtlc.components.features.pretrained import Pretrained
from qtlc.components.optimizers.adam import AdamW
from qtlc.data import SearchPaths, load_splits
from qtlc.data.lazy_array import LazyArray
from qtlc.data.sources.folder import Folder
from qtlc.export.inlining import inline_functions
from qtlc.ir.data import Corruption, Data
from qtlc.ir.model import Selector
from qtlc.ir.steps import LayerUpdate
from qtlc.runtime.context import RuntimeContext
from qtlc.store.checkpoint import Checkpoint
from qtlc.training import update_layers
from tests.model_helpers import evaluate_small_model, find_changed_arrays, start_small_model, train_small_model

pytestmark = pytest.mark.usefixtures("cache_directory")

SIZES = [(300, 200), (190, 260), (28, 28), (401, 333)]


def write_photo_splits(directory, mode="RGB"):
    """Write smooth images of several sizes to `directory`, and return their splits."""
    rng = np.random.default_rng(0)
    for split, name in np.ndindex(2, 2):
        class_directory = directory / ("train", "test")[split] / "ab"[name]
        class_directory.mkdir(parents=True)
        for index, size in enumerate(SIZES):
            coarse = Image.fromarray(rng.integers(0, 128, (5, 5, 3), np.uint8) + 127 * name)
            coarse.resize(size, Image.Resampling.BICUBIC).convert(mode).save(class_directory / f"{index}.png")
    return load_splits(Data(Folder(str(directory))), 0, SearchPaths(Path()))


def compute_timm_features(network, directory):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    images = torch.stack([transform(Image.open(path).convert("RGB")) for path in sorted(directory.glob("test/*/*"))])
    with torch.no_grad():
        return network.forward_head(network.forward_features(images), pre_logits=True).numpy()


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_features_from_a_local_file_match_timm(mode, tiny_network, tmp_path):
    network, path = tiny_network
    features = get_backbone_features(
        Pretrained("test_resnet", str(path)), LazyArray(write_photo_splits(tmp_path / "p", mode).test), "cpu"
    )
    expected = compute_timm_features(network, tmp_path / "p")
    assert np.abs(features - expected).max() < 0.03 * np.ptp(expected, axis=0).max()


def test_a_short_name_loads_the_published_weights(tmp_path):
    try:
        network = timm.create_model("resnet18.tv_in1k", pretrained=True).eval()
    except OSError:
        pytest.skip("the model hub cannot be reached")
    features = get_backbone_features(
        Pretrained("resnet18"), LazyArray(write_photo_splits(tmp_path / "p").test.select_samples([0, 5])), "cpu"
    )
    expected = compute_timm_features(network, tmp_path / "p")[[0, 5]]
    assert np.linalg.norm(features - expected) < 0.1 * np.linalg.norm(expected)


def test_short_names_exist_in_timm_and_feature_counts_match_the_outputs():
    assert set(SHORT_NAMES.values()) <= set(timm.list_pretrained())
    backbone = networks.get_architecture(Pretrained("mobilenetv3_small_050"))
    assert backbone(torch.rand(1, 1, 9, 9)).shape == (1, backbone.feature_count) == (1, 1024)


def test_each_image_is_computed_once_whatever_its_batch(tiny_network, tmp_path, cache_directory, monkeypatch):
    feature = Pretrained("test_resnet", str(tiny_network[1]))
    split = write_photo_splits(tmp_path / "p").test
    subset_features = get_backbone_features(feature, LazyArray(split.select_samples([6, 1, 3])), "cpu")
    all_features = get_backbone_features(feature, LazyArray(split), "cpu")
    noisy = get_backbone_features(
        feature, LazyArray(split.apply_corruption(Corruption("gaussian_noise", 0.3), 0)), "cpu"
    )
    assert np.array_equal(all_features[[6, 1, 3]], subset_features)
    assert (noisy != all_features).any(axis=1).all()
    with monkeypatch.context() as patch:
        patch.setattr(networks, "load_frozen_backbone", None)
        assert np.array_equal(get_backbone_features(feature, LazyArray(split), "cpu"), all_features)
    (path,) = cache_directory.glob("features/*")
    with closing(sqlite3.connect(path)) as store, store:
        store.execute("UPDATE features SET vector = zeroblob(length(vector))")
    assert np.array_equal(get_backbone_features(feature, LazyArray(split), "cpu"), all_features)
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(qtlc.UserError, match=f"{path.name}.*delete it"):
        get_backbone_features(feature, LazyArray(split), "cpu")


def test_other_weights_in_the_same_file_give_other_features(tiny_network, tmp_path):
    images = np.ones((1, 3, 8, 8), np.float32)
    path = tmp_path / "weights.pth"
    features = []
    for factor in (1, 2):
        torch.save({key: value * factor for key, value in tiny_network[0].state_dict().items()}, path)
        features.append(get_backbone_features(Pretrained("test_resnet", str(path)), images, "cpu"))
    assert not np.allclose(*features)


def test_a_network_without_its_weights_is_an_error(tiny_network, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    torch.save(dict(list(tiny_network[0].state_dict().items())[1:]), tmp_path / "part.pth")
    (tmp_path / "text.pth").write_text("no weights")
    torch.save({"conv1.0.weight": Path()}, tmp_path / "object.pth")
    for feature, message in [
        (Pretrained("test_resnet"), "cannot fetch the weights of `test_resnet`"),
        (Pretrained("resnet18.tv_in2k"), "did you mean `resnet18.tv_in1k`"),
        (Pretrained("test_vit", str(tiny_network[1])), "cannot load .*tiny.safetensors"),
        (Pretrained("test_resnet", str(tmp_path / "part.pth")), "cannot load .*part.pth"),
        (Pretrained("test_resnet", str(tmp_path / "text.pth")), "cannot load .*text.pth"),
        (Pretrained("test_resnet", str(tmp_path / "object.pth")), "cannot load .*object.pth"),
        (Pretrained("test_resnet", str(tmp_path / "absent.pth")), "cannot read .*absent.pth"),
    ]:
        with pytest.raises(qtlc.SpecError, match=message):
            get_backbone_features(feature, np.ones((1, 3, 8, 8), np.float32), "cpu")


def test_finetuning_trains_the_network_and_freezing_stops_its_statistics(tiny_network, tmp_path):
    network, path = tiny_network
    splits = write_photo_splits(tmp_path / "p")
    body = f'layer net {{ finetune "test_resnet", weights="{path}" }}; head linear'
    first, _ = train_small_model(start_small_model(body), splits, steps=0)
    assert np.array_equal(first.arrays["stages.0.network.bn1.weight"], network.bn1.weight.detach())
    tuned, history = train_small_model(first, splits, steps=5)
    assert find_changed_arrays(first, tuned) == first.arrays.keys()
    assert history.curves["loss"][-1] < history.curves["loss"][0]
    assert (
        history.trained_weight_count == sum(p.numel() for n, p in network.named_parameters() if "fc" not in n) + 97 * 2
    )
    frozen = update_layers(tuned, LayerUpdate("freeze", (Selector("first", 1),)), RuntimeContext())
    decaying = AdamW(weight_decay=0.1)
    for batch in (2, 8):  # too few samples for the frozen prefix to pay, and enough
        assert find_changed_arrays(
            tuned, train_small_model(frozen, splits, steps=1, batch=batch, optimizer=decaying)[0]
        ) == {
            "head.weight",
            "head.bias",
        }
    assert evaluate_small_model(Checkpoint.from_bytes(tuned.to_bytes()), splits) == evaluate_small_model(tuned, splits)


def test_the_cache_miss_rate_counts_only_uncached_images(tmp_path, tiny_network, cache_directory):
    train = write_photo_splits(tmp_path / "photos").train
    feature = Pretrained("test_resnet", str(tiny_network[1]))
    assert (
        feature.estimate_cache_miss_rate(LazyArray(train), "cpu") == 1 and not (cache_directory / "features").exists()
    )
    get_backbone_features(feature, LazyArray(train.select_samples([0, 1])), "cpu")
    assert feature.estimate_cache_miss_rate(LazyArray(train), "cpu") == 1 - 2 / len(train)


@pytest.mark.parametrize(
    "config",
    [
        {"crop_pct": 0.9},
        {"crop_mode": "squash", "input_size": (3, 96, 64), "interpolation": "bilinear"},
        {"crop_mode": "center", "input_size": (3, 64, 96), "crop_pct": 0.8},
        {"crop_mode": "border", "crop_pct": 0.95},
        {"crop_pct": 1.15},
    ],
)
def test_every_crop_mode_matches_timm(config, tmp_path):
    network = timm.create_model("test_resnet", num_classes=0, pretrained_cfg_overlay=config)
    backbone = networks.Backbone(network)
    _ = write_photo_splits(tmp_path)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network), normalize=False)
    for path in tmp_path.glob("test/a/*"):
        image = np.asarray(Image.open(path), np.float32).transpose(2, 0, 1)[None] / 255
        crop = backbone.crop_images(torch.from_numpy(image))
        np.testing.assert_allclose(crop[0], transform(Image.open(path)) / 255, atol=0.02)
        if config.get("crop_pct", 1) <= 1:
            np.testing.assert_allclose(
                backbone.crop_images(torch.from_numpy(backbone.resize_with_margin(image))), crop, atol=1e-6
            )


@pytest.mark.parametrize(
    ("name", "constructor", "suffix"),
    [
        ("mobilenet", "mobilenet_v2", "pth"),
        ("mobilenet", "mobilenet_v2", "safetensors"),
        ("regnety_004.tv2_in1k", "regnet_y_400mf", "pth"),
    ],
)
def test_torchvision_files_give_its_features_in_the_cache_and_in_an_export(name, constructor, suffix, tmp_path):
    torch.manual_seed(0)
    reference = getattr(torchvision.models, constructor)()
    path = tmp_path / f"net.{suffix}"
    images = torch.rand(2, 3, 32, 32)
    for module in reference.modules():
        module.momentum = 1.0
    with torch.no_grad():
        reference(torch.randn(4, 3, 64, 64))  # so that the running statistics are not all alike
        (torch.save if suffix == "pth" else save_file)(reference.eval().state_dict(), path)
        reference.classifier = reference.fc = torch.nn.Identity()
        crops = networks.get_architecture(feature := Pretrained(name, str(path))).crop_images(images)
        expected = reference(
            torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])(crops)
        ).numpy()
    np.testing.assert_allclose(
        get_backbone_features(feature, images.numpy(), "cpu"), expected, atol=1e-3 * expected.max()
    )
    source = inline_functions([networks.apply_pretrained_backbone])
    exported = {"np": np}
    exec("\n".join([*source.imports, source.code]), exported)
    features = exported["apply_pretrained_backbone"](images.numpy(), {}, resolve_timm_name(name), str(path))
    np.testing.assert_allclose(features, expected, atol=1e-3 * expected.max())


def test_finetuning_accepts_a_last_batch_of_one_image(tmp_path):
    """This network standardises after it has pooled each channel to one number."""
    save_file(timm.create_model("mobilenetv4_conv_small_050").state_dict(), path := tmp_path / "net.safetensors")
    first = start_small_model(f'finetune "mobilenetv4_conv_small_050", weights="{path}"; head linear')
    assert np.isfinite(
        train_small_model(first, write_photo_splits(tmp_path / "p"), epochs=1, batch=7)[1].curves["loss"]
    ).all()


def test_a_missing_backbone_is_found_before_any_training(tmp_path):
    spec = qtlc.loads("""
        model plain { head linear }
        model probe { features pretrained("resnet18.tv_in2k"); head linear }
        study s { sweep net = [plain, probe]; start net; train digits, steps=1; test digits }
    """)
    with pytest.raises(qtlc.SpecError, match="no pretrained network"):
        qtlc.run(spec, tmp_path / "out", progress=False)
    assert not (tmp_path / "out").exists()
