"""The noise of `corrupt=`, and its preview."""

import io

import numpy as np
import pytest
from PIL import Image

from qtlc.data import render_preview
from qtlc.diagnostics import UserError
from qtlc.ir.data import Corruption
from tests.data.in_memory import create_split

GAUSSIAN_NOISE = Corruption("gaussian_noise", 0.1)
SALT_AND_PEPPER = Corruption("salt_and_pepper", 0.2)


@pytest.fixture
def gray_split():
    return create_split(np.linspace(0.49, 0.51, 8)[:, None, None, None] * np.ones((3, 64, 64)), [0, 1] * 4, ("a", "b"))


def test_gaussian_noise_has_the_requested_standard_deviation(gray_split):
    noise = gray_split.apply_corruption(GAUSSIAN_NOISE, 0).to_array() - gray_split.to_array()
    assert noise.std() == pytest.approx(0.1, rel=0.01)
    assert noise.mean() == pytest.approx(0, abs=0.002)
    assert abs(np.corrcoef(noise[0].ravel(), noise[1].ravel())[0, 1]) < 0.05


def test_noisy_pixels_stay_between_0_and_1(gray_split):
    noisy = gray_split.apply_corruption(Corruption("gaussian_noise", 2.0), 0).to_array()
    assert (noisy.min(), noisy.max()) == (0, 1)


def test_salt_and_pepper_replaces_the_requested_fraction_of_pixels(gray_split):
    noisy = gray_split.apply_corruption(SALT_AND_PEPPER, 0).to_array()
    assert (noisy == 1).all(axis=1).mean() == pytest.approx(0.1, abs=0.01)
    assert (noisy == 0).all(axis=1).mean() == pytest.approx(0.1, abs=0.01)
    assert (noisy == gray_split.to_array()).all(axis=1).mean() == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize("corruption", [GAUSSIAN_NOISE, SALT_AND_PEPPER])
def test_noise_depends_only_on_the_image_and_the_seed(gray_split, corruption):
    noisy = gray_split.apply_corruption(corruption, 1)
    np.testing.assert_array_equal(np.concatenate(list(noisy.iterate_batches(3))), noisy.to_array())
    np.testing.assert_array_equal(noisy.select_samples([5, 2]).to_array(), noisy.to_array()[[5, 2]])
    assert noisy.select_samples([5]).compute_sample_keys() == noisy.compute_sample_keys()[5:6]
    other_splits = [gray_split, gray_split.apply_corruption(corruption, 2)]
    assert all(
        other.key != noisy.key and not set(other.compute_sample_keys()) & set(noisy.compute_sample_keys())
        for other in other_splits
    )
    assert not np.array_equal(other_splits[1].to_array(), noisy.to_array())


def test_corruption_requires_images_with_unit_pixels():
    with pytest.raises(UserError, match="holds no images"):
        create_split(np.eye(3)).apply_corruption(GAUSSIAN_NOISE, 0)
    with pytest.raises(UserError, match=r"needs pixels in \[0, 1\]"):
        create_split(-np.ones((2, 4, 4))).apply_corruption(GAUSSIAN_NOISE, 0).to_array()


def test_preview_does_not_smooth_the_noise(gray_split):
    clean, noisy = (
        np.asarray(Image.open(io.BytesIO(render_preview(split))))
        for split in (gray_split, gray_split.apply_corruption(SALT_AND_PEPPER, 0))
    )
    assert (clean == 0).mean() == 0
    assert (noisy == 0).mean() == pytest.approx(0.1, abs=0.015)
