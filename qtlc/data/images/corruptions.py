"""The noise that `test ..., corrupt=` adds to images."""

import numpy as np

from qtlc.ir.data import Corruption


def corrupt_image(image: np.ndarray, corruption: Corruption, rng: np.random.Generator) -> None:
    """Apply `corruption` in place to one float32 (C, H, W) `image`, with noise from `rng`. Pixels stay in [0, 1]."""
    match corruption.kind:
        case "gaussian_noise":
            image += corruption.amount * rng.standard_normal(image.shape, np.float32)
            image.clip(0, 1, out=image)
        case "salt_and_pepper":
            # One random number decides all channels of a pixel. Half of the affected pixels become black.
            uniform = rng.random(image.shape[1:], np.float32)
            image[:, uniform < corruption.amount] = 1
            image[:, uniform < corruption.amount / 2] = 0
