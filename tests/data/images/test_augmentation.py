"""Augmented views of training images, and the `augment=` argument of `train`."""

import numpy as np
import pytest
import torch

import qtlc
from qtlc.data.images.augmentation import create_augmented_split
from qtlc.ir.data import Augmentation
from tests.data.in_memory import create_split
from tests.study_helpers import run_spec_text

pytestmark = pytest.mark.usefixtures("working_directory")
IMAGES = np.random.default_rng(0).random((6, 3, 12, 16), np.float32)
KINDS = ["random_crop", "horizontal_flip", "vertical_flip", "random_rotation", "random_shift", "color_jitter"]


@pytest.mark.parametrize("kind", KINDS)
def test_view_depends_only_on_the_image_the_seed_and_its_index(kind):
    augmentations = (Augmentation(kind, 30 if kind == "random_rotation" else 0.5),)
    split = create_split(IMAGES)
    torch_state = torch.get_rng_state()
    views = create_augmented_split(split, augmentations, 3, seed=0).to_array().reshape(3, *IMAGES.shape)
    assert torch.equal(torch.get_rng_state(), torch_state)
    subset_views = create_augmented_split(split.select_samples([4, 1]), augmentations, 2, seed=0).to_array()
    np.testing.assert_array_equal(subset_views, np.concatenate(views[:2, [4, 1]]))
    assert not np.array_equal(views[0], views[1])
    assert not np.array_equal(create_augmented_split(split, augmentations, 1, seed=1).to_array(), views[0])
    np.testing.assert_array_equal(split.to_array(), IMAGES)


def test_flip_mirrors_about_half_of_the_views():
    views = create_augmented_split(create_split(IMAGES[:1]), (Augmentation("horizontal_flip", 0.5),), 200, 0).to_array()
    is_mirrored = (views == IMAGES[0, :, :, ::-1]).all(axis=(1, 2, 3))
    assert (views[~is_mirrored] == IMAGES[0]).all()
    assert 80 < is_mirrored.sum() < 120


def test_flips_teach_an_invariance_that_the_training_images_lack():
    # The class is the bright row. It is bright on the left in training, and on the right in the test.
    labels = np.arange(80) % 2
    images = 0.1 * np.random.default_rng(0).random((80, 4, 4))
    images[np.arange(40), labels[:40], 0] = 1
    images[np.arange(40, 80), labels[40:], 3] = 1
    np.savez("d.npz", x_train=images[:40], y_train=labels[:40], x_test=images[40:], y_test=labels[40:])
    results = run_spec_text("""model m { head linear }
        study s {
          sweep probability = [0, 0.5]
          seeds 1
          start m
          train arrays("d.npz"), optimizer=adam(0.05), epochs=40, augment=horizontal_flip(probability)
          test arrays("d.npz")
        }""")
    assert results.loss[0] > 0.2
    assert results.loss[1] < 0.1


@pytest.mark.parametrize(
    ("head", "arguments", "message"),
    [
        ("linear", "breast_cancer, augment=random_crop", "holds none"),
        ("linear", "digits, views=3", "needs `augment`"),
        ("linear", "digits, optimizer=lbfgs, augment=random_crop", "same samples at every step"),
        ("linear", "digits, augment=random_crop(0)", "above 0"),
        ("svm", "digits, augment=random_crop", "would have no effect"),
    ],
)
def test_inapplicable_augmentation_is_rejected(head, arguments, message):
    with pytest.raises(qtlc.SpecError, match=message):
        qtlc.loads(f"model m {{ head {head} }}\nstudy s {{ start m; train {arguments} }}")
