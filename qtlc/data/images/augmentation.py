"""Augmented views of training images, made with torchvision's transforms.

A view is one random transformation of one image. It depends only on that image, the transforms, the seed and the view's
index, so it is the same in every process, and a frozen backbone's features of it can be cached.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from qtlc.data.hashing import compute_digest, pack_digests, split_digests
from qtlc.data.sample_stores import SampleStore
from qtlc.data.splits import Split
from qtlc.diagnostics import UserError
from qtlc.ir.data import Augmentation, InputSchema
from qtlc.ir.records import compute_content_key

if TYPE_CHECKING:
    import torch

_MAX_ASPECT_CHANGE = 4 / 3  # torchvision's default


def create_augmented_split(split: Split, augmentations: tuple[Augmentation, ...], view_count: int, seed: int) -> Split:
    """Return `view_count` views of each of the N images of `split`. View v of image i is at index v N + i.

    No image is read or transformed until its view is.

    Args:
        split: The training images.
        augmentations: The transforms, in the order in which they are applied.
        view_count: The number of views of each image.
        seed: The seed of the random transforms.
    """
    digests = []
    for view in range(view_count):
        prefix = compute_content_key(augmentations, seed, view).encode()
        digests += [compute_digest(prefix, digest) for digest in split.digests.tolist()]
    view_digests = pack_digests(digests)
    views = split.select_samples(np.tile(np.arange(len(split)), view_count))
    store = _AugmentedStore(split.store, views.indices, split_digests(view_digests)[:, 0], augmentations)
    return replace(views, store=store, indices=np.arange(len(views)), digests=view_digests, sample_names=None)


def check_augmentable(split: Split, augmentations: tuple[Augmentation, ...]) -> None:
    """Raise a `UserError` if one of `augmentations` cannot be applied to the images of `split`."""
    if not any(augmentation.kind == "color_jitter" for augmentation in augmentations):
        return
    channel_count = split.schema.shape[0]
    if channel_count not in (1, 3):
        raise UserError(
            f"`color_jitter` takes grey or RGB images, and those of {split.name} have {channel_count} channels; "
            "remove it from `augment=`"
        )
    split.check_unit_pixels("`color_jitter`")


@dataclass(frozen=True, eq=False)
class _AugmentedStore:
    """A `SampleStore` whose sample i is image `source_indices[i]` of `source`, transformed with `seeds[i]`."""

    source: SampleStore
    source_indices: np.ndarray
    seeds: np.ndarray
    augmentations: tuple[Augmentation, ...]

    @property
    def schema(self) -> InputSchema:
        return self.source.schema

    @property
    def value_range(self) -> tuple[float, float]:
        minimum, maximum = self.source.value_range
        return min(minimum, 0.0), max(maximum, 1.0)

    def get_shape(self, index: int) -> tuple[int, ...]:
        return self.source.get_shape(self.source_indices[index])

    def read_samples(self, indices: np.ndarray) -> np.ndarray:
        import torch

        batch = self.source.read_samples(self.source_indices[indices])
        transforms = [_create_transform(augmentation, *batch.shape[2:]) for augmentation in self.augmentations]
        with torch.random.fork_rng([]):  # torchvision samples from the global generator
            for image, seed in zip(batch, self.seeds[indices].tolist(), strict=True):
                torch.default_generator.manual_seed(seed)
                tensor = torch.from_numpy(image)
                for transform in transforms:
                    tensor = transform(tensor)
                image[:] = tensor.numpy()
        return batch

    def extract_subset(self, indices: np.ndarray) -> _AugmentedStore:
        source = self.source.extract_subset(self.source_indices[indices])
        return _AugmentedStore(source, np.arange(len(indices)), self.seeds[indices], self.augmentations)


@lru_cache(maxsize=64)
def _create_transform(augmentation: Augmentation, height: int, width: int) -> Callable[[torch.Tensor], torch.Tensor]:
    """Return the torchvision transform for `augmentation`. It maps a (C, `height`, `width`) image to the same shape."""
    from torchvision.transforms import InterpolationMode, v2

    amount = augmentation.amount
    match augmentation.kind:
        case "random_crop":
            aspect_ratios = (width / height / _MAX_ASPECT_CHANGE, width / height * _MAX_ASPECT_CHANGE)
            return v2.RandomResizedCrop((height, width), scale=(amount, 1.0), ratio=aspect_ratios)
        case "horizontal_flip":
            return v2.RandomHorizontalFlip(amount)
        case "vertical_flip":
            return v2.RandomVerticalFlip(amount)
        case "random_rotation":
            return v2.RandomRotation(amount, InterpolationMode.BILINEAR)
        case "random_shift":
            return v2.RandomAffine(0, translate=(amount, amount))
        case "color_jitter":
            return v2.ColorJitter(brightness=amount, contrast=amount, saturation=amount)
