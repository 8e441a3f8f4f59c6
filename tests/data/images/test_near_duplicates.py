"""Recompressed and resized copies are detected, and images that are merely similar are not."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

import qtlc
from qtlc.data.images.near_duplicates import compute_thumbnails, find_near_duplicates
from tests.study_helpers import run_spec_text


def create_photograph(seed):
    """Return a smooth random image with fine noise."""
    rng = np.random.default_rng(seed)
    smooth_image = Image.fromarray(rng.integers(30, 220, (7, 7, 3), np.uint8)).resize(
        (72, 60), Image.Resampling.BICUBIC
    )
    return Image.fromarray((np.asarray(smooth_image) + rng.normal(0, 5, (60, 72, 3))).clip(0, 255).astype(np.uint8))


def recompress_jpeg(image, quality):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


COPY_TRANSFORMS = {
    "JPEG 95": lambda image: recompress_jpeg(image, 95),
    "JPEG 50": lambda image: recompress_jpeg(image, 50),
    "halved": lambda image: image.resize((36, 30)),
    "enlarged and squashed": lambda image: image.resize((224, 224)),
}


def save_image(image, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


@pytest.mark.parametrize("transform_name", COPY_TRANSFORMS)
def test_near_duplicate_of_a_test_image_is_excluded_from_training(load_data, working_directory, transform_name):
    for index in range(40):
        save_image(create_photograph(index), f"p/train/{index % 2}/{index}.png")
    for index in range(10):
        save_image(COPY_TRANSFORMS[transform_name](create_photograph(index)), f"p/test/{index % 2}/{index}.png")
    splits = load_data("folder", "p")
    assert sorted(int(Path(splits.train.get_sample_name(index)).stem) for index in range(len(splits.train))) == list(
        range(10, 40)
    )
    assert "is a near duplicate of" in splits.notes[0]
    assert len(load_data("folder", "p", near_copies=False).train) == 40


def test_near_duplicates_stay_in_one_split(load_data, working_directory):
    for index in range(40):
        save_image(create_photograph(index), f"p/{index % 2}/{index}.png")
        save_image(create_photograph(index), f"p/{index % 2}/{index} copy.jpg")
    splits = load_data("folder", "p", validation=10)
    all_splits = splits.train, splits.validation, splits.test
    stems_by_split = [
        {Path(split.get_sample_name(index)).stem.split()[0] for index in range(len(split))} for split in all_splits
    ]
    assert sum(map(len, stems_by_split)) == 40


def test_near_duplicates_across_sources_are_rejected_in_studies_and_checkpoints(working_directory):
    for index in range(24):
        save_image(create_photograph(index), f"first/{index % 2}/{index}.png")
        save_image(create_photograph(index + 100), f"second/train/{index % 2}/{index}.png")
        save_image(create_photograph(index), f"second/test/{index % 2}/{index}.jpg")
    model = "model m { features resize(4, 4); head logistic }"
    results = run_spec_text(f'{model}\nstudy s {{ start m; train folder("first"), steps=1; test folder("first") }}')
    shutil.copy(results.checkpoint[0], "m.safetensors")
    shutil.copy(f"{results.checkpoint[0]}.fingerprints", "m.safetensors.fingerprints")
    for steps in ('start m; train folder("first")', 'start saved("m.safetensors")'):
        with pytest.raises(qtlc.SpecError, match=r"trained on \d+ test samples"):
            run_spec_text(f'{model}\nstudy s {{ {steps}; test folder("second") }}')


def test_masks_beside_their_images_are_rejected(load_data, working_directory):
    for index in range(12):
        save_image(create_photograph(index), f"p/{index % 2}/{index}.png")
        save_image(
            create_photograph(index).convert("L").point(lambda value: 255 * (value > 128)),
            f"p/{index % 2}/{index}_mask.png",
        )
    with pytest.raises(qtlc.UserError, match=r'drop=\["\*_mask\.\*"\]'):
        load_data("folder", "p")
    assert "12 images" in load_data("folder", "p", drop=("*_mask.*",)).summary


def test_similar_images_are_not_near_duplicates():
    scene = np.asarray(create_photograph(0)).transpose(2, 0, 1) / 255
    fixed_camera_images = scene + np.random.default_rng(0).normal(0, 0.02, (300, *scene.shape))
    for images in (fixed_camera_images, load_digits().images[:, None] / 16):
        assert not len(find_near_duplicates(compute_thumbnails(images.astype(np.float32))))


def test_mnist_and_cifar_have_no_false_matches(load_data, image_sets):
    mnist = load_data("mnist", data_directory=image_sets)
    cifar = load_data("arrays", "cifar10-cats-dogs.npz", data_directory=image_sets)
    assert not len(find_near_duplicates(mnist.train.store.compute_thumbnails()))
    assert (len(cifar.train), len(cifar.test), cifar.notes) == (6000, 2000, ())
