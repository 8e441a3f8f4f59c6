"""The array cache and the seeded random generators."""

import hashlib

import numpy as np
import pytest

from qtlc.runtime import rng_labels
from qtlc.runtime.context import ArrayCache, RuntimeContext


def test_cache_evicts_the_least_recently_used_array():
    cache = ArrayCache(max_bytes=160)
    computed_keys = []

    def compute_array(key):
        computed_keys.append(key)
        return np.zeros(10)

    for key in "abacab":
        cache.get_or_compute(key, lambda key=key: compute_array(key))
    assert computed_keys == ["a", "b", "c", "b"]


@pytest.mark.parametrize(
    ("label", "released_text"),
    [
        (rng_labels.WEIGHT_INITIALIZATION, "weights"),
        (rng_labels.BATCH_ORDER, "batches"),
        (rng_labels.TRAINER, "descent"),
        (rng_labels.RECONSTRUCTION_BATCH_ORDER, "autoencoder"),
        (rng_labels.GRADIENT_VARIANCE, "gradient variance"),
        (rng_labels.DEFAULT_SHOTS, "shots"),
        (rng_labels.format_split_shots_label("abc"), "shots on abc"),
        (rng_labels.format_trainer_shots_label(2), "shots of descent 2"),
        (rng_labels.format_curve_shots_label("test", 5, 2), "shots on test items at 5 of descent 2"),
    ],
)
def test_rng_labels_give_the_released_draws(label, released_text):
    digest = hashlib.sha256(repr((7, released_text)).encode()).digest()
    expected = np.random.default_rng(int.from_bytes(digest[:16])).random(3)
    np.testing.assert_array_equal(RuntimeContext(seed=7).create_rng(label).random(3), expected)
