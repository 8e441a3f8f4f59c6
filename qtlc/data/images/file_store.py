"""A sample store that decodes image files on demand."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qtlc.data.hashing import compute_digest, encode_digest_prefix
from qtlc.data.images.decoding import decode_image
from qtlc.data.images.near_duplicates import compute_thumbnails
from qtlc.data.images.pixels import convert_channels, scale_decoded_image
from qtlc.diagnostics import UserError
from qtlc.ir.data import InputSchema, PixelScale

THUMBNAIL_DTYPE = np.dtype("<f2")


class ImageMetadata(NamedTuple):
    """The properties of an image file that are kept after it has been decoded once.

    Attributes:
        shape: The decoded shape, (C, H, W).
        white_level: The maximum of the decoded dtype, 255 or 65535.
        digest: The digest of the decoded pixels, which is the same in every lossless format.
        thumbnail: The thumbnail for near-duplicate detection, as the bytes of a `THUMBNAIL_DTYPE` array.
    """

    shape: tuple[int, ...]
    white_level: int
    digest: bytes
    thumbnail: bytes


def read_image_metadata(path: str) -> ImageMetadata:
    """Decode the image file at `path`, and return its metadata."""
    image = decode_image(path)
    thumbnail = compute_thumbnails(scale_decoded_image(image, None, None, path)[None])
    return ImageMetadata(
        shape=image.shape,
        white_level=int(np.iinfo(image.dtype).max),
        digest=_hash_pixels(image),
        thumbnail=thumbnail.astype(THUMBNAIL_DTYPE).tobytes(),
    )


@dataclass(frozen=True, eq=False)
class ImageFileStore:
    """A `SampleStore` of image files, which are decoded each time that they are read.

    Attributes:
        files: The path of each file.
        metadata: The metadata of each file.
        schema: The schema of the samples. Its height and width are None if the images differ in size.
        pixel_range: The user's `pixels=` range, which replaces each file's bit depth.
        contents: The bytes of each file, in a store that `extract_subset` has made independent of the file system.
    """

    files: tuple[str, ...]
    metadata: tuple[ImageMetadata, ...]
    schema: InputSchema
    pixel_range: PixelScale | None = None
    contents: tuple[bytes, ...] | None = None
    value_range = (0.0, 1.0)

    @classmethod
    def from_files(
        cls,
        files: Sequence[str],
        metadata: Sequence[ImageMetadata],
        channel_count: int,
        pixel_range: PixelScale | None = None,
    ) -> ImageFileStore:
        """Create a store that reads `files` with `channel_count` channels, and infer its schema from `metadata`."""
        sizes = {entry.shape[1:] for entry in metadata}
        size = sizes.pop() if len(sizes) == 1 else (None, None)
        pixels = pixel_range or PixelScale("whole", float(max(entry.white_level for entry in metadata)))
        schema = InputSchema("image", (channel_count, *size), pixels=pixels)
        return cls(tuple(files), tuple(metadata), schema, pixel_range)

    def get_shape(self, index: int) -> tuple[int, ...]:
        """Return the shape of the image at `index`."""
        return (self.schema.shape[0] or 3, *self.metadata[index].shape[1:])

    def read_samples(self, indices: np.ndarray) -> np.ndarray:
        """Decode and scale the images at `indices`, which must have one size.

        Raises:
            UserError: If a file has changed, since a result would then be cached under the key of its old pixels.
        """
        batch = np.empty((len(indices), *self.get_shape(indices[0])), np.float32)
        for output, index in zip(batch, indices.tolist(), strict=True):
            path = self.files[index]
            image = decode_image(path, None if self.contents is None else self.contents[index])
            if _hash_pixels(image) != self.metadata[index].digest:
                raise UserError(f"{path} changed while it was in use; run the same command again")
            output[:] = convert_channels(scale_decoded_image(image, None, self.pixel_range, path), len(output))
        return batch

    def extract_subset(self, indices: np.ndarray) -> ImageFileStore:
        """Return a store that holds the bytes of the files at `indices`."""
        index_list = indices.tolist()
        return replace(
            self,
            files=tuple(self.files[index] for index in index_list),
            metadata=tuple(self.metadata[index] for index in index_list),
            contents=tuple(map(self._read_bytes, index_list)),
        )

    def _read_bytes(self, index: int) -> bytes:
        return self.contents[index] if self.contents else Path(self.files[index]).read_bytes()


def _hash_pixels(image: np.ndarray) -> bytes:
    return compute_digest(encode_digest_prefix(image.shape, image.dtype, np.iinfo(image.dtype).max), image.data)
